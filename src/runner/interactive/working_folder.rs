//! Mounts the working folder in a job.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::runner::interface::ImageFiles;
use crate::runner::job::Job;
use crate::runner::view::View;

/// Marks the top of a tree of samples, whose makefiles reach above their own folder.
pub const ROOT_MARKER: &str = ".cudaimg-root";

/// The working folder is never mounted inside these folders, which the runner fills or programs search.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const FALLBACK_FOLDER: &str = "/workspace";

/// Returns the working folder, or the marked parent folder that a sample's makefile reaches up to.
pub fn shared_folder() -> Result<PathBuf> {
    let here = std::env::current_dir().context("the working folder is gone")?;
    here.to_str().with_context(|| format!("cannot mount {here:?}, whose name is not UTF-8"))?;
    Ok(here.ancestors().find(|folder| folder.join(ROOT_MARKER).is_file()).unwrap_or(&here).into())
}

/// Mounts the working folder, and returns its path in the container.
pub fn mount(job: &mut Job, image: &dyn ImageFiles, view: Option<&View>) -> Result<PathBuf> {
    let (shared, here) = (shared_folder()?, std::env::current_dir()?);
    let target = mount_target(&shared, |place| image.occupies(place))?;
    job.bind(view.map_or(&shared, View::path), &target.to_string_lossy(), false);
    if view.is_some() && shared.join(".git").exists() {
        // Builds ask git for their version, and a history is too large to copy.
        job.bind(&shared.join(".git"), &target.join(".git").to_string_lossy(), true);
    }
    job.folder = Some(target.join(here.strip_prefix(shared)?).components().as_path().display().to_string());
    Ok(target)
}

/// An image whose own program is `./NAME` starts in its own folder, since the program is not found elsewhere.
pub fn keep_for_own_program(job: &mut Job, files: &dyn ImageFiles) -> Result<()> {
    let image = job.image;
    let default_command = image.cmd.first().filter(|_| job.command.is_none());
    let program = image.entrypoint.first().or(default_command).filter(|_| job.entrypoint.is_none());
    if let Some((program, folder)) = program.zip(image.folder.as_ref())
        && program.find('/').is_some_and(|position| position > 0)
        && files.occupies(Path::new(folder).join(program).components().collect::<PathBuf>().as_path())?
    {
        job.folder = Some(folder.clone());
    }
    Ok(())
}

/// Keeps the folder's own path if that hides nothing of the image, since compiler messages and build files name it.
fn mount_target(folder: &Path, is_occupied: impl Fn(&Path) -> Result<bool>) -> Result<PathBuf> {
    let is_system =
        folder.parent().is_none() || SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system));
    let own_path = (!is_system).then(|| folder.to_owned());
    let numbered = (2..10).map(|number| format!("{FALLBACK_FOLDER}-{number}").into());
    for place in own_path.into_iter().chain([FALLBACK_FOLDER.into()]).chain(numbered) {
        if !is_occupied(&place)? {
            return Ok(place);
        }
    }
    bail!(
        "the image leaves no place for the working folder, not even {FALLBACK_FOLDER}; run from another folder"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_working_folder_never_hides_the_image() {
        let place = |folder: &str, occupied: &[&str]| {
            mount_target(folder.as_ref(), |path| Ok(occupied.iter().any(|other| path == Path::new(other))))
                .unwrap()
        };
        assert_eq!(place("/opt/mine", &["/opt"]), Path::new("/opt/mine"));
        for folder in ["/", "/usr/local/src", "/opt"] {
            assert_eq!(place(folder, &["/opt"]), Path::new("/workspace"));
        }
        assert_eq!(place("/opt", &["/opt", "/workspace"]), Path::new("/workspace-2"));
    }
}
