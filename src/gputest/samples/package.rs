//! NVIDIA's samples from the pinned Debian package.

use std::path::Path;

use anyhow::{Context, Result};

use super::catalogue::{CATALOGUE, CatalogueEntry};
use super::nvidia::NVIDIA_FOLDER;
use super::own;
use crate::cache::Store;
use crate::model::{ImagePath, PackageArchive, Sha256, Version};
use crate::net::Fetcher;
use crate::oci::{Kind, tarball};
use crate::sources::debian::deb;
use crate::sources::package_download;

const HEADERS: &str = "Common";
const RECORD: &str = "samples";

/// Writes the chosen samples that the toolkit can compile. Each gets a new makefile, since
/// NVIDIA's ask for architectures and a C++ standard that later toolkits refuse.
pub fn write(
    dir: &Path,
    chosen: &[&CatalogueEntry],
    toolkit: &Version,
    store: &Store,
    fetcher: &Fetcher,
) -> Result<()> {
    let chosen: Vec<_> = chosen.iter().filter(|listed| listed.compiles_from_package(toolkit)).collect();
    if chosen.is_empty() {
        return Ok(());
    }
    let dir = dir.join(NVIDIA_FOLDER);
    let excerpt = fs_err::File::open(store.blob_path(excerpt(store, fetcher)?))?;
    tarball::read(excerpt, &mut |entry| {
        let mut folders = chosen.iter().map(|listed| listed.name.as_str()).chain([HEADERS]);
        if folders.any(|folder| entry.path.as_path().starts_with(folder)) {
            let path = dir.join(entry.path.as_path());
            fs_err::create_dir_all(dir.join(entry.path.parent().as_path()))?;
            fs_err::write(path, entry.read_all()?)?;
        }
        Ok(())
    })?;
    fs_err::write(dir.join("Makefile"), own::FOLDERS_MAKEFILE)?;
    for CatalogueEntry { name, libraries, arguments, gl, package_includes, .. } in chosen {
        for (file, header) in package_includes {
            let path = dir.join(name).join(file);
            let added = format!("#include <{header}> // Added by cudaimg, for later toolkits.\n");
            fs_err::write(&path, [added.into_bytes(), fs_err::read(&path)?].concat())?;
        }
        let makefile = format!(
            "PROGRAM := {name}\nSOURCES := $(wildcard *.cu *.cpp)\nFLAGS := -I../{HEADERS}\n\
             LIBRARIES := {libraries}\nARGUMENTS := {}\nNEEDS_GL := {gl}\ninclude ../../common/sample.mk\n",
            arguments.join(" ")
        );
        fs_err::write(dir.join(name).join("Makefile"), makefile)?;
    }
    Ok(())
}

/// Caches a tar archive of only the listed samples, which is a thirtieth of the package and quick to read.
fn excerpt(store: &Store, fetcher: &Fetcher) -> Result<Sha256> {
    let package = &CATALOGUE.package;
    let folders: Vec<_> = CATALOGUE.nvidia.iter().map(|listed| &listed.in_package).collect();
    let key = Sha256::of_json(&(env!("CARGO_PKG_VERSION"), package.pin.sha256, folders))?;
    if let Some(known) = store.record(RECORD, key).filter(|&digest| store.holds_intact(digest)) {
        return Ok(known);
    }
    let archive = PackageArchive { urls: package.urls.clone(), ..PackageArchive::default() };
    let paths =
        fetcher.fetch(&[package_download(&package.pin, &archive)]).context("fetching NVIDIA's samples")?;
    let top = ImagePath::new(&package.folder)?;
    let mut tar = tar::Builder::new(store.blob_writer()?);
    for path in paths {
        tarball::read(deb::data(&path)?, &mut |entry| {
            let place = entry.path.strip_prefix(&top).and_then(|path| place(&path));
            if let (Some(place), Kind::File { size }) = (place, &entry.meta.kind) {
                let mut header = tar::Header::new_gnu();
                header.set_size(*size);
                header.set_mode(0o644);
                tar.append_data(&mut header, place.as_path(), entry.body.reader())?;
            }
            Ok(())
        })?;
    }
    let (digest, _) = store.commit(tar.into_inner()?)?;
    store.put_record(RECORD, key, &digest)?;
    Ok(digest)
}

/// Returns the path in the excerpt for a file of the package, or `None` if no sample needs the file.
fn place(path: &ImagePath) -> Option<ImagePath> {
    if path.parent().as_bytes() == HEADERS.as_bytes() {
        return Some(path.clone());
    }
    let (listed, inside) = CATALOGUE
        .nvidia
        .iter()
        .find_map(|listed| Some((listed, path.strip_prefix(&ImagePath::new(&listed.in_package).ok()?)?)))?;
    let unused = ["doc", "Makefile", "findgllib.mk", "NsightEclipse.xml"];
    let is_used = !unused.iter().any(|name| inside.as_path().starts_with(name));
    ImagePath::new(&listed.name).ok()?.join(inside.as_bytes()).ok().filter(|_| is_used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_samples_and_their_headers_are_taken() {
        let place = |path| place(&ImagePath::new(path).unwrap()).map(|place| place.to_string());
        assert_eq!(place("Common/helper_cuda.h").unwrap(), "Common/helper_cuda.h");
        assert_eq!(place("Samples/4_CUDA_Libraries/randomFog/data/a.bin").unwrap(), "randomFog/data/a.bin");
        for path in [
            "Common/data/a.raw",
            "Samples/0_Introduction/vectorAddDrv/a.cu",
            "Samples/0_Introduction/vectorAdd/doc/a",
        ] {
            assert_eq!(place(path), None);
        }
    }
}
