//! The variables that `conda activate` would set, which become the image's own.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use itertools::Itertools;

use crate::assemble::builder::Builder;
use crate::assemble::executor::{Capture, Executor, Step};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::{Plan, VENV};
use crate::oci::{Encoding, Kind, Layer, LayerWriter, Tree};
use crate::sources::conda::InstalledConda;

const OUTPUT: &str = "/tmp/activation";
/// conda sources the scripts in the order of their names, and ignores their status.
const SCRIPT: &str = r#"for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; set +eu; done
/usr/bin/env -0 > "$0/env""#;
/// Of a larger layer the scripts see only the folders, which saves unpacking gigabytes of GPU libraries.
const MAX_LAYER_BYTES: u64 = 400_000_000;
/// The shell and the runners set these variables.
const OF_THE_RUN: [&str; 10] =
    ["_", "HOME", "HOSTNAME", "LOGNAME", "OLDPWD", "PWD", "SHLVL", "TERM", "USER", "container"];

/// The variables with which activation and link scripts start.
pub fn initial() -> BTreeMap<String, String> {
    let path = format!("{VENV}/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    [("PATH", path.as_str()), ("CONDA_PREFIX", VENV)].map(|(name, value)| (name.into(), value.into())).into()
}

pub fn variables(
    stack: &Stack,
    builder: &Builder,
    plan: &Plan,
    installed: &[InstalledConda],
) -> Result<BTreeMap<String, String>> {
    let files = installed.iter().flat_map(|package| &package.scripts).sorted().collect_vec();
    let mut variables = BTreeMap::new();
    for (path, text) in files.iter().filter(|(path, _)| path.parent().name() == b"env_vars.d") {
        let listed: BTreeMap<String, String> =
            serde_json::from_str(text).with_context(|| format!("cannot read /{path}"))?;
        variables.extend(listed);
    }
    let scripts = files.iter().filter(|(path, _)| path.parent().name() == b"activate.d").collect_vec();
    if scripts.is_empty() {
        return Ok(variables);
    }
    let is_conda = |role: &LayerRole| matches!(role, LayerRole::Conda(_) | LayerRole::CondaScripts);
    let (large, mut inputs): (Vec<&Layer>, Vec<_>) =
        stack.layers_of(is_conda).partition(|layer| layer.unpacked_size > MAX_LAYER_BYTES);
    let empty = Tree::default();
    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &empty)?;
    for (path, node) in
        large.iter().flat_map(|layer| &layer.nodes).filter(|(_, node)| node.meta.kind == Kind::Dir)
    {
        writer.add_bodiless(path.clone(), node.meta.clone())?;
    }
    for (path, text) in &scripts {
        writer.add_file(path.clone(), text.as_bytes(), false)?;
    }
    let outline = writer.finish()?;
    inputs.insert(0, &outline);
    let step = Step {
        name: "the activation of the conda environment".into(),
        platform: plan.platform,
        root: stack.layers_of(LayerRole::is_system).collect(),
        inputs,
        command: ["/bin/bash", "-c", SCRIPT, OUTPUT].map(str::to_owned).into(),
        env: variables.clone().into_iter().chain(initial()).collect(),
        folder: "/",
        capture: Capture::Folder(OUTPUT),
        network: false,
        kept: None,
    };
    let key = Encoding::of(plan).key(&step.cache_key()?)?;
    let built = match builder.cached_layer(key, "activation") {
        Some(built) => built,
        None => {
            let names = scripts.iter().map(|(path, _)| path.name().as_bstr()).join(", ");
            let set = run(builder, &step)
                .with_context(|| format!("cannot run conda's activation scripts ({names})"))?;
            builder.store_layer(key, "activation", None, set)?
        }
    };
    Ok(built.detail)
}

fn run(builder: &Builder, step: &Step) -> Result<BTreeMap<String, String>> {
    let mut listing = Vec::new();
    Executor::open(builder)?.run(step, &mut |entry| {
        listing = entry.read_all()?;
        Ok(())
    })?;
    ensure!(!listing.is_empty(), "one of them ended the shell");
    let pairs = listing.to_str_lossy();
    let pairs = pairs.split('\0').filter_map(|pair| pair.split_once('='));
    // Only `conda deactivate` reads the backups.
    let is_kept = |name: &str| {
        !OF_THE_RUN.contains(&name) && !name.contains("BACKUP") && !name.starts_with("BASH_FUNC_")
    };
    Ok(pairs.filter(|(name, _)| is_kept(name)).map(|(name, value)| (name.into(), value.into())).collect())
}
