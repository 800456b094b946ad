//! The user's own libraries that a program finds through its RPATH or RUNPATH.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use crate::model::{GLIBC, ImagePath, Program, recipe};
use crate::oci::{ElfInfo, driver_guard};

/// The image gets the libraries of these folders from its packages and its toolkit.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/usr/lib", "/usr/local/cuda", "/usr/local/nvidia"];

/// An ELF file on this machine.
#[derive(Clone)]
pub struct Binary {
    pub file: PathBuf,
    pub elf: ElfInfo,
}

/// Finds the libraries that `binaries` load from their search paths, directly or indirectly, by name.
pub fn find(binaries: Vec<Binary>, is_bundled: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Binary>> {
    let components = recipe::load("current")?.components();
    let of_toolkit = Program::toolkit_paths(&components)?;
    let is_provided = |name: &str| {
        let path = ImagePath::lexical(&format!("lib64/{name}"));
        GLIBC.contains(&name)
            || name.starts_with("ld-linux")
            || of_toolkit.matches(&path).next().is_some()
            || driver_guard::driver_part(&path).is_some()
    };
    let mut found = BTreeMap::new();
    let mut pending = VecDeque::from_iter(binaries.into_iter().map(|binary| (binary, Vec::new())));
    while let Some((binary, inherited)) = pending.pop_front() {
        let folders = [folders_of(&binary)?, inherited].concat();
        for name in &binary.elf.needed {
            if name.contains('/') || found.contains_key(name) || is_bundled(name) || is_provided(name) {
                continue;
            }
            let library = folders.iter().find_map(|folder| library_at(&folder.join(name), &binary.elf));
            if let Some(library) = library {
                found.insert(name.clone(), library.clone());
                pending.push_back((library, folders.clone()));
            }
        }
    }
    Ok(found)
}

fn folders_of(Binary { file, elf }: &Binary) -> Result<Vec<PathBuf>> {
    let origin = file.parent().unwrap_or(file);
    let project = std::env::current_dir()?;
    let mut folders = Vec::new();
    for entry in elf.runpath.iter().chain(&elf.rpath).take(1).flat_map(|list| list.split(':')) {
        let from_origin = ["$ORIGIN", "${ORIGIN}"].iter().find_map(|token| entry.strip_prefix(token));
        match from_origin {
            Some(rest) => folders.push(origin.join(rest.trim_start_matches('/'))),
            None if is_system_path(Path::new(entry)) => {}
            None if elf.needed.iter().any(|name| Path::new(entry).join(name).exists()) => {
                folders.push(entry.into())
            }
            None => folders.extend(relocated(Path::new(entry), origin, &project)),
        }
    }
    Ok(folders)
}

/// Guesses where a build folder is now, if the program was linked in a container or on another machine.
/// Each suffix of its path is tried, longest first, below each folder of the project that holds the program.
fn relocated(folder: &Path, origin: &Path, project: &Path) -> Vec<PathBuf> {
    let names = folder.components().filter(|part| matches!(part, Component::Normal(_))).collect_vec();
    let suffixes = (0..names.len()).map(|start| PathBuf::from_iter(&names[start..]));
    let roots = origin.ancestors().filter(|root| *root == origin || root.starts_with(project));
    let candidates = suffixes.cartesian_product(roots).map(|(suffix, root)| root.join(suffix));
    candidates.chain([origin.to_owned()]).collect()
}

fn library_at(path: &Path, loader: &ElfInfo) -> Option<Binary> {
    let file = path.canonicalize().ok().filter(|file| file.is_file() && !is_system_path(file))?;
    let elf = ElfInfo::of_file(&file).ok()??;
    (elf.platform() == loader.platform()).then_some(Binary { file, elf })
}

/// Whether the path is in a system folder, or in a variant such as `/usr/lib64` or `/usr/local/cuda-13.0`.
fn is_system_path(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let mut rests = SYSTEM_FOLDERS.iter().filter_map(|folder| path.strip_prefix(folder));
    rests.any(|rest| !rest.starts_with(char::is_alphabetic))
}
