//! The last layer's files, each of which depends on all the layers below.

use anyhow::{Context, Result};

use super::{account, discovery, linker, login};
use crate::model::{ImagePath, Plan, VENV};
use crate::oci::layer::LayerFiles;
use crate::oci::{Layer, LayerWriter, Meta, RootFs};
use crate::sources::{UnpackedGroup, configure_packages, linker_files};

pub struct State {
    /// The folders in the linker's cache.
    pub folders: Vec<String>,
    /// The home folder of the recipe's `user`.
    pub home: Option<String>,
    pub warnings: Vec<String>,
}

/// Adds the user's account, the base's links, the packages' state, the linker's files and the login environment.
/// `copies` are the top layers of `layers`, which hold the recipe's `files`.
/// The toolkit's own links must be in `writer` already.
pub fn write_state(
    writer: &mut LayerWriter,
    plan: &Plan,
    files: &dyn LayerFiles,
    (layers, copies): (&[Layer], &[Layer]),
    installed: &[UnpackedGroup],
    env: &[(String, String)],
) -> Result<State> {
    let mut texts = linker_files(installed);
    for (path, _) in copies.iter().flat_map(|copy| &copy.nodes) {
        texts.remove(path);
    }
    let mut root = RootFs::new(files, layers, texts);
    writer.own().iter().for_each(|(path, node)| root.tree.insert(path.clone(), node.clone()));

    let (mut home, mut warnings) = (None, Vec::new());
    if plan.app.is_none()
        && let Some(account) = account::provide(writer, &mut root, plan)?
    {
        if !account.own_folders(writer, &mut root, &plan.settings, &layers[..layers.len() - copies.len()])? {
            let folder = plan.settings.workdir.as_deref().unwrap_or_default();
            warnings.push(format!(
                "`user` cannot write in {folder}, which is the system's; name a new folder as `workdir`"
            ));
        }
        if plan.python.is_some() || plan.conda.is_some() {
            account.own_all_folders(writer, &mut root, ImagePath::new(VENV)?)?;
        }
        home = account.home;
    }
    for volume in plan.settings.volumes.iter().filter(|volume| !root.exists(volume)) {
        let made = writer.add_bodiless(ImagePath::lexical(volume), Meta::dir());
        made.with_context(|| format!("cannot make the folder of the volume {volume}"))?;
    }
    // The base's links go before dpkg's alternatives, since the first link at a path stays.
    for (path, target) in &plan.system.links {
        let from_root = if target.starts_with('/') { target.clone() } else { format!("{path}/../{target}") };
        if root.exists(&from_root) && !root.exists(path) {
            root.link(writer, path, target).with_context(|| format!("cannot make the base's link {path}"))?;
        }
    }
    configure_packages(writer, &mut root, installed, plan)?;
    discovery::write(writer, &mut root, plan)?;
    let folders = linker::configure(writer, &mut root, plan)?;
    if !plan.system.is_scratch() {
        login::configure(writer, &mut root, env)?;
    }
    Ok(State { folders, home, warnings })
}
