//! Keeps, copies or refuses each symbolic link in a user's folder.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::model::{ImagePath, OwnPath};
use crate::sources::listing::WalkAction;

/// An absolute link into one of these folders means the image's file, never this machine's.
const SYSTEM_FOLDERS: [&str; 11] =
    ["/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr"];
/// Both the image and this machine use these folders, so the recipe's `outside` decides which is meant.
const SHARED_FOLDERS: [&str; 2] = ["/opt", "/var"];

pub struct Links<'a> {
    /// The folder that is copied.
    pub root: &'a Path,
    /// The folder within which links may be followed; `None` allows any link.
    pub within: Option<&'a Path>,
}

impl Links<'_> {
    /// Keeps a link that has the same target in the image, and replaces any other by a copy.
    pub fn action(&self, path: &ImagePath) -> Result<WalkAction> {
        let link = self.root.join(path.as_path());
        let (target, folder) = (fs_err::read_link(&link)?, self.root.join(path.parent().as_path()));
        if stays_inside(path, &target) && fs_err::canonicalize(&folder)? == folder {
            return Ok(WalkAction::Keep);
        }
        let shown = format!("{} is a link to {}", link.display(), target.display());
        let Ok(real) = link.canonicalize() else {
            ensure!(
                target.is_absolute(),
                "{shown}, which does not exist; mend the link, or list it in `exclude` or .dockerignore"
            );
            return Ok(WalkAction::Keep);
        };
        if let Ok(inside) = real.strip_prefix(self.root) {
            return Ok(WalkAction::Relink(
                path.link_to(&ImagePath::new(inside.as_os_str().as_encoded_bytes())?),
            ));
        }
        let is_in = |folders: &[&str]| folders.iter().any(|folder| target.starts_with(folder));
        match self.within {
            Some(within) if real.starts_with(within) => {}
            _ if is_in(&SYSTEM_FOLDERS) => return Ok(WalkAction::Keep),
            Some(_) if is_in(&SHARED_FOLDERS) => return Ok(WalkAction::Keep),
            Some(_) => bail!(
                "{shown}, outside the recipe's folder; {} to copy what it leads to, \
                 or list it in `exclude` or .dockerignore",
                OwnPath::HOW_TO_LEAVE
            ),
            None => {}
        }
        let mut above = folder.ancestors().flat_map(Path::canonicalize);
        ensure!(
            !above.any(|above| above.starts_with(&real)),
            "{shown}, which holds the link itself; list it in `exclude` or .dockerignore"
        );
        Ok(WalkAction::Follow)
    }
}

/// Whether the folder is a virtual environment whose Python no image has, such as uv's or conda's.
pub fn is_local_venv(folder: &Path, root: &Path) -> bool {
    let is_elsewhere = |python: PathBuf| !python.starts_with(root) && !python.starts_with("/usr");
    folder.join("pyvenv.cfg").exists() && folder.join("bin/python").canonicalize().is_ok_and(is_elsewhere)
}

fn stays_inside(link: &ImagePath, target: &Path) -> bool {
    let depth = target.components().try_fold(link.parent().parts().count(), |depth, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    });
    depth.is_some()
}
