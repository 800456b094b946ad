//! Covers the files of a library that gives wrong results, since `LD_PRELOAD` does not reach a program that opens
//! one by its full path, or that is started without that variable.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cache::Store;
use crate::gpu::WrongLibrary;
use crate::model::{FORWARD_FOLDER, Forwarding, VENV, toolkit_root};
use crate::oci::elf::{write_forwarder, write_stub};
use crate::runner::interface::Runner;
use crate::runner::job::LoadedImage;
use crate::runner::target::ImageToolkit;

/// The place of conda in most images that cudaimg did not build.
const USUAL_CONDA: &str = "/opt/conda";

pub struct Originals<'a> {
    pub store: &'a Store,
    pub runner: &'a dyn Runner,
    pub image: &'a LoadedImage,
    pub toolkit: &'a ImageToolkit,
}

impl Originals<'_> {
    /// Returns each file to mount, and the path that it covers. A mount follows links to the real file.
    pub fn covers(
        &self,
        library: &WrongLibrary,
        forwarding: Option<&Forwarding>,
    ) -> Result<Vec<(PathBuf, String)>> {
        if !self.runner.sees_host_files() {
            return Ok(Vec::new());
        }
        let (version, files) = (&self.toolkit.version, self.runner.files_of(self.image)?);
        let (root, soname) =
            (toolkit_root(version), format!("lib{}.so.{}", library.prefix, version.series()));
        let forwarded = forwarding.and_then(|forwarding| {
            Some((forwarding.forwarded().find(|own| own.prefix == library.prefix)?, forwarding))
        });
        let content = match forwarded {
            Some((library, forwarding)) => write_forwarder(library, forwarding, FORWARD_FOLDER)?,
            // The linker needs the library's symbols, which a stub lacks.
            None if files.occupies(Path::new(&format!("{root}/bin/nvcc")))? => return Ok(Vec::new()),
            None => write_stub(&soname, &[], 0, self.image.platform)?,
        };
        let mut covers = Vec::new();
        for folder in [format!("{root}/lib64"), format!("{VENV}/lib"), format!("{USUAL_CONDA}/lib")] {
            let path = format!("{folder}/{soname}");
            if files.occupies(Path::new(&path))? {
                covers.push((self.store.blob_path(self.store.put_blob(&content)?), path));
            }
        }
        Ok(covers)
    }
}
