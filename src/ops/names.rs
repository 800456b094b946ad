//! The names of recipes and images on the command line.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::model::{Flavor, ImageName, Reference, Version, recipe};
use crate::oci;
use crate::util::Exit;

/// The argument of a command that takes a recipe or an image.
pub enum Subject<'a> {
    Recipe(&'a str),
    Image(ImageName),
}

impl<'a> Subject<'a> {
    pub fn parse(name: &'a str) -> Result<Self> {
        let (file, _) = recipe::split_version(name);
        let is_file = file.to_lowercase().ends_with(".toml") || Path::new(file).is_file();
        let is_shipped = name.eq_ignore_ascii_case("current") || name.parse::<Version>().is_ok();
        let is_image = name.starts_with("oci:") || is_saved_image(name);
        if is_shipped || !is_image && (is_file || !name.contains([':', '/', '@'])) {
            return Ok(Self::Recipe(name));
        }
        image_name(name).map(Self::Image)
    }
}

/// Parses an image's name. Rejects valid registry references that are surely mistakes, such as `out.tar`.
pub fn image_name(name: &str) -> Result<ImageName> {
    let mistake = match name.parse() {
        Ok(local @ (ImageName::Layout(_) | ImageName::Engine(_))) => return Ok(local),
        _ if is_saved_image(name) => format!("for an image on disk, write oci:{name}"),
        _ if name == "current" || name.parse::<Version>().is_ok() || name.ends_with(".toml") => {
            format!("{name} is a recipe; run `cudaimg build {name} -o out`, and name oci:out")
        }
        _ if name.starts_with("cudaimg:") => format!("for an image in Docker or Podman, write engine:{name}"),
        remote => return remote,
    };
    bail!(Exit::Usage(mistake))
}

fn is_saved_image(name: &str) -> bool {
    let path = Path::new(name);
    path.join("oci-layout").is_file() || path.is_file() && oci::is_archive_name(path)
}

/// Fills in the `{version}` and `{flavor}` of an image's name.
pub fn filled(name: &str, version: &Version, flavor: Flavor) -> String {
    name.replace("{version}", &version.series()).replace("{flavor}", flavor.name())
}

pub fn in_registry(name: &str) -> Result<Reference> {
    let reference: Reference = name.parse().map_err(|error| Exit::Usage(format!("{error}")))?;
    // Users cannot push to Docker Hub's `library`, so the name must lack a registry or a repository.
    ensure!(
        !reference.name().starts_with("docker.io/library/"),
        Exit::Usage(format!("{name:?} lacks a registry or a repository; write REGISTRY/REPOSITORY:TAG"))
    );
    Ok(reference)
}
