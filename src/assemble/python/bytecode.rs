//! The layer of `.pyc` files, which the image's own interpreter compiles.

use anyhow::{Context, Result, ensure};

use crate::assemble::builder::{Builder, BuiltLayer};
use crate::assemble::executor::{Capture, Executor, Step};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::{Plan, Python};
use crate::oci::{Encoding, Entry, Kind, Layer, LayerWriter};

const SCRIPT: &str = include_str!("compile.py");
const OUTPUT: &str = "/tmp/bytecode";

pub fn layer(builder: &Builder, plan: &Plan, python: &Python, stack: &Stack) -> Result<BuiltLayer<()>> {
    let folders = [format!("/usr/lib/{}", python.name()), format!("/{}", python.site_packages())];
    // With -S Python reads no `.pth` file, so nothing of the wheels is run.
    let command =
        [&python.interpreter(), "-S", "-B", "-Xutf8", "-c", SCRIPT, OUTPUT, &folders[0], &folders[1]];
    let is_system = |role: &LayerRole| matches!(role, LayerRole::BaseImage | LayerRole::Packages(..));
    let step = Step {
        name: "the bytecode compiler".to_owned(),
        platform: plan.platform,
        root: stack.layers_of(is_system).collect(),
        inputs: stack.layers_of(|role| matches!(role, LayerRole::Wheels(_))).filter(has_sources).collect(),
        command: command.map(str::to_owned).into(),
        env: [("PYTHONHASHSEED".to_owned(), "0".to_owned())].into(),
        folder: "/",
        capture: Capture::Folder(OUTPUT),
        network: false,
        kept: None,
    };
    let (key, name) = (Encoding::of(plan).key(&step.cache_key()?)?, LayerRole::Bytecode.name());
    if let Some(built) = builder.cached_layer(key, &name) {
        return Ok(built);
    }
    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    let mut add = |entry: Entry| {
        // The writer gives folders the modes that they have in the lower layers.
        if entry.meta.kind == Kind::Dir {
            return Ok(());
        }
        let is_bytecode =
            matches!(entry.meta.kind, Kind::File { .. }) && entry.path.name().ends_with(b".pyc");
        ensure!(is_bytecode, "the image's Python made /{}, which is no bytecode", entry.path);
        writer.add(entry)
    };
    Executor::open(builder).and_then(|executor| executor.run(&step, &mut add)).context(
        "cannot compile bytecode with the image's Python; without `bytecode = true` a build runs nothing",
    )?;
    builder.store_layer(key, &name, Some(writer.finish()?), ())
}

/// NVIDIA's wheels have nothing to compile, and would be gigabytes to unpack.
fn has_sources(layer: &&Layer) -> bool {
    layer.nodes.iter().any(|(path, node)| path.name().ends_with(b".py") && node.meta.size() > 0)
}
