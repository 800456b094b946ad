//! The image names given to `--push` and `--cache-from`.

use anyhow::{Result, ensure};

use crate::model::{Flavor, Reference, Version};
use crate::util::Exit;

/// An image's name with its placeholders filled in.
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
