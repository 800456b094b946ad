//! Runs the scripts that conda would run when it links packages.

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::activation;
use crate::assemble::builder::Builder;
use crate::assemble::executor::{Capture, Executor, Step};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::conda::build_of;
use crate::model::{Conda, ImagePath, Pin, Plan, VENV};
use crate::oci::{Encoding, LayerWriter};
use crate::sources::conda::InstalledConda;
use crate::util::{pattern, text};

/// Adds a layer with what the scripts change, unless no package has one.
pub fn run(
    stack: &mut Stack,
    builder: &Builder,
    plan: &Plan,
    conda: &Conda,
    installed: &[InstalledConda],
) -> Result<()> {
    let (mut lines, mut names) = (Vec::new(), Vec::new());
    for package in installed {
        let Some(pin @ Pin { name, version, .. }) = conda.package(&package.name) else { continue };
        for action in ["pre", "post"] {
            let is_own = |(path, script): &&(_, String)| {
                *path == ImagePath::lexical(&format!("{VENV}/bin/.{name}-{action}-link.sh"))
                    && !only_prints(script)
            };
            let Some((path, _)) = package.scripts.iter().find(is_own) else { continue };
            let number = build_of(pin).rsplit('_').next().unwrap_or_default();
            let [name, version, number, path] =
                [name, version, number, &format!("/{}", path.as_bytes().to_str_lossy())].map(text::quoted);
            lines.push(format!(
                "PKG_NAME={name} PKG_VERSION={version} PKG_BUILDNUM={number} /bin/bash {path}"
            ));
            names.push(name);
        }
    }
    if lines.is_empty() {
        return Ok(());
    }
    // Python would otherwise add bytecode for whatever a script imports.
    let own = [("PREFIX", VENV), ("ROOT_PREFIX", VENV), ("PYTHONDONTWRITEBYTECODE", "1")];
    let script = format!("set -ex\n{}\nrm -f \"$PREFIX/.messages.txt\"", lines.join("\n"));
    let step = Step {
        name: format!("the link script of conda's {}", names.iter().dedup().join(", ")),
        platform: plan.platform,
        root: stack.layers_of(|role| !matches!(role, LayerRole::Toolkit(..))).collect(),
        inputs: Vec::new(),
        command: vec!["/bin/bash".into(), "-c".into(), script],
        env: own
            .map(|(name, value)| (name.into(), value.into()))
            .into_iter()
            .chain(activation::initial())
            .collect(),
        folder: "/",
        capture: Capture::Changes,
        network: false,
        kept: None,
    };
    let (key, name) = (Encoding::of(plan).key(&step.cache_key()?)?, LayerRole::CondaScripts.name());
    let built = match builder.cached_layer(key, &name) {
        Some(built) => built,
        None => {
            let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
            Executor::open(builder)?.run(&step, &mut |entry| writer.add_change(entry))?;
            let layer = writer.finish()?;
            builder.store_layer(key, &name, Some(layer).filter(|layer| !layer.nodes.is_empty()), ())?
        }
    };
    stack.push_built(LayerRole::CondaScripts, built);
    Ok(())
}

/// Whether a script only leaves a message for conda to show, as those of `cudatoolkit` and `cudnn` do. Running
/// such a script would unpack gigabytes for nothing.
fn only_prints(script: &str) -> bool {
    pattern!(MESSAGES = r#"^(?:\s+|(?:echo +(?:"[^"`$]*"|'[^']*') *>>? *\S*\.messages\.txt"?\s)"#
        r#"|cat *(?:<< *EOF *>>? *\S*\.messages\.txt"?|>>? *\S*\.messages\.txt"? *<< *EOF) *\n(?:(?:[^E`$\n][^`$\n]*)?\n)*EOF\s)*$"#);
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    MESSAGES.is_match(&format!("{}\n", lines.format("\n")))
}

#[cfg(test)]
mod tests {
    use super::only_prints;

    #[test]
    fn runs_every_script_that_does_more_than_print() {
        let message = "#!/bin/bash\necho \"Mind the licence.\" >> $PREFIX/.messages.txt\n";
        let block = "cat << EOF >> ${PREFIX}/.messages.txt\n\nSet a variable.\nEOF";
        assert!(only_prints(message) && only_prints(block));
        for more in ["touch x", "echo \"$(touch x)\" >> $PREFIX/.messages.txt", "echo 'a' > $PREFIX/qt.conf"]
        {
            assert!(
                !only_prints(&format!("{message}{more}"))
                    && !only_prints(&format!("{block}\n{more}\n{block}"))
            );
        }
    }
}
