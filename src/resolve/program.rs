//! Reads the program or folder that `--app` names.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::search_path::{self, Binary};
use crate::cache::Store;
use crate::model::{APP_FOLDER, ImagePath, Local, Program, Sha256};
use crate::oci::{ElfInfo, Kind};
use crate::sources::{Listing, OwnFiles};

pub fn read_program(path: &Path, output: Option<&Path>, store: &Store) -> Result<Program> {
    let listing = OwnFiles::of_app(path, output, store)?.listing;
    let name = path.file_name().filter(|_| !path.is_dir()).unwrap_or_default();
    let to = ImagePath::new(APP_FOLDER)?.join(name.as_bytes())?;
    let mut binaries = BTreeMap::new();
    for (inside, _) in listing.entries().filter(|(_, meta)| matches!(meta.kind, Kind::File { .. })) {
        let file = listing.on_disk(inside);
        if let Some(elf) = ElfInfo::of_file(&file)? {
            ensure!(!elf.partial, "{} is cut short or damaged; compile or copy it again", file.display());
            binaries.insert(to.join(inside.as_bytes())?, Binary { file, elf });
        }
    }
    ensure!(
        !binaries.is_empty(),
        "--app takes a compiled Linux program, and {} {}; for scripts and data, use `files` in a recipe",
        path.display(),
        if path.is_dir() { "holds none" } else { "is not one" }
    );
    let is_bundled = |name: &str| listing.entries().any(|(inside, _)| inside.name() == name.as_bytes());
    let libraries = search_path::find(binaries.values().cloned().collect(), is_bundled)?;
    let needed = binaries.values().chain(libraries.values()).flat_map(|binary| binary.elf.needed.clone());
    let mut needed = BTreeSet::from_iter(needed);
    needed.retain(|name| !is_bundled(name) && !libraries.contains_key(name));
    let programs = binaries.into_iter().filter(|(_, binary)| binary.elf.is_program);
    Ok(Program {
        path: path.to_owned(),
        to,
        libraries: libraries.into_iter().map(|(name, library)| (name, library.file)).collect(),
        needed,
        programs: programs.map(|(path, binary)| (path, binary.elf.platform())).collect(),
    })
}

/// The program's libraries by their paths in the image. Their places on disk are added to `local`.
pub fn library_inputs(
    program: &Program,
    store: &Store,
    local: &mut BTreeMap<Sha256, PathBuf>,
) -> Result<BTreeMap<ImagePath, Local>> {
    let mut inputs = BTreeMap::new();
    for (name, file) in &program.libraries {
        let sha256 = Listing::of(file)?.fingerprint(store)?;
        local.insert(sha256, file.clone());
        inputs.insert(ImagePath::new(APP_FOLDER)?.join(name)?, Local { sha256 });
    }
    Ok(inputs)
}
