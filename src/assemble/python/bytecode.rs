//! The layer of `.pyc` files, which the image's own interpreter compiles.

use anyhow::{Context, Result, ensure};

use crate::assemble::builder::{Builder, BuiltLayer};
use crate::assemble::executor::{Capture, Executor, Step};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::{Plan, Python, VENV};
use crate::oci::{Encoding, Entry, Kind, Layer, LayerWriter};

const SCRIPT: &str = include_str!("compile.py");
const OLD_SCRIPT: &str = include_str!("compile_old.py");
const OUTPUT: &str = "/tmp/bytecode";

pub fn layer(builder: &Builder, plan: &Plan, python: &Python, stack: &Stack) -> Result<BuiltLayer<()>> {
    // conda's interpreter needs libraries of other packages, though none of the largest.
    let conda = stack.layers_of(|role| matches!(role, LayerRole::Conda(_) | LayerRole::CondaScripts));
    let conda = conda.filter(|layer| has_sources(layer) || layer.unpacked_size < 400_000_000);
    let wheels = stack.layers_of(|role| matches!(role, LayerRole::Wheels(_))).filter(has_sources);
    let step = Step {
        name: "the bytecode compiler".to_owned(),
        platform: plan.platform,
        root: stack.layers_of(LayerRole::is_system).collect(),
        inputs: conda.chain(wheels).collect(),
        command: command(plan, python),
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

fn command(plan: &Plan, python: &Python) -> Vec<String> {
    let (name, time) = (python.name(), plan.epoch.to_string());
    let (interpreter, folders) = match plan.conda {
        Some(_) => (format!("{VENV}/bin/{name}"), vec![format!("{VENV}/lib/{name}")]),
        None => {
            (python.interpreter(), vec![format!("/usr/lib/{name}"), format!("/{}", python.site_packages())])
        }
    };
    let is_old = (python.version.major(), python.version.minor()) < (3, 7);
    let script = if is_old { ["-c", OLD_SCRIPT, OUTPUT, &time] } else { ["-Xutf8", "-c", SCRIPT, OUTPUT] };
    // With -S Python reads no `.pth` file, so nothing of the wheels is run.
    [&interpreter, "-S", "-B"].into_iter().chain(script).map(str::to_owned).chain(folders).collect()
}

/// NVIDIA's wheels have nothing to compile, and would be gigabytes to unpack.
fn has_sources(layer: &&Layer) -> bool {
    layer.nodes.iter().any(|(path, node)| path.name().ends_with(b".py") && node.meta.size() > 0)
}
