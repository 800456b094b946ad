//! Detects a base image's compiler, glibc and package archive.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{apt_sources, dpkg};
use crate::model::{BaseImage, Globs, ImagePath, PackageArchive, Platform, Sha256, Version, recipe};
use crate::net::{Network, RecordKind};
use crate::oci::RootFs;
use crate::sources::base_image;
use crate::util::{pattern, text};

#[derive(Serialize, Deserialize)]
pub struct ImageSystem {
    /// The `PRETTY_NAME` in `os-release`.
    name: Option<String>,
    /// The version of the compiler that `g++` starts.
    pub gcc: Option<Version>,
    pub glibc: Option<Version>,
    pub has_make: bool,
    has_dpkg: bool,
    /// The archive, without logins, because the cache keeps this record.
    pub archive: Option<PackageArchive>,
}

impl ImageSystem {
    pub fn of(
        image: &BaseImage,
        on_disk: Option<&Path>,
        platform: Platform,
        network: Network,
    ) -> Result<Self> {
        let key = Sha256::of_json(&(env!("CARGO_PKG_VERSION"), image.digest(), platform))?;
        if let Some(system) = network.cache.record(RecordKind::Systems, key) {
            return Ok(system);
        }
        let layers = base_image::fetch(image, on_disk, platform, network)?.layers;
        let system = Self::read(&RootFs::new(&**network.store, &layers, BTreeMap::new()), platform)?;
        network.cache.put_record(RecordKind::Systems, key, &system)?;
        // Serialising drops the logins, so the first build sees the same record as later ones.
        Ok(serde_json::from_value(serde_json::to_value(system)?)?)
    }

    fn read(root: &RootFs, platform: Platform) -> Result<Self> {
        let release = root.read("etc/os-release")?;
        let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let has_dpkg = root.exists(dpkg::STATUS);
        Ok(Self {
            name: name.map(|name| text::printable(name.trim_matches('"'))),
            gcc: gcc(root)?,
            glibc: glibc(root, platform)?,
            has_make: program(root, "make").is_some(),
            has_dpkg,
            archive: if has_dpkg { archive(root, &release)? } else { None },
        })
    }

    /// Says why no package can be added.
    pub fn no_archive(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let lacks = if self.has_dpkg { "names no archive in its apt sources" } else { "has no dpkg" };
        format!("the base image{name} {lacks}")
    }

    pub fn refusal_of_packages(&self) -> anyhow::Error {
        anyhow!(
            "{}, so `packages` cannot be added; choose a Debian or Ubuntu image, or install them in the base",
            self.no_archive()
        )
    }
}

fn program<'a>(root: &'a RootFs, name: &str) -> Option<&'a ImagePath> {
    let open = |folder| root.tree.open(&ImagePath::lexical(&format!("{folder}/{name}")));
    ["usr/local/bin", "usr/bin", "bin"].into_iter().find_map(open).map(|(real, _)| real)
}

fn matching<'a>(root: &'a RootFs, glob: &str) -> Result<Vec<&'a ImagePath>> {
    let glob = Globs::new([(glob, ())])?;
    Ok(root.tree.iter().map(|(path, _)| path).filter(|path| glob.matches(path).next().is_some()).collect())
}

/// Debian's `g++` has its version in its name. Elsewhere the newest `cc1plus` gives the version.
fn gcc(root: &RootFs) -> Result<Option<Version>> {
    let Some(real) = program(root, "g++") else { return Ok(None) };
    let named = real.to_string().rsplit_once("g++-").and_then(|(_, version)| version.parse().ok());
    let compilers = matching(root, "usr/{,local/}lib{,64,exec}/gcc/*/*/cc1plus")?;
    let versions =
        compilers.iter().filter_map(|path| str::from_utf8(path.parent().name()).ok()?.parse().ok());
    Ok(named.or(versions.max()))
}

fn glibc(root: &RootFs, platform: Platform) -> Result<Option<Version>> {
    pattern!(BANNER = r"release version ([0-9]+\.[0-9]+)");
    let is_native = |path: &&ImagePath| {
        root.tree.open(path).and_then(|(_, node)| node.elf.as_deref()?.platform()) == Some(platform)
    };
    let libc = matching(root, "{,usr/}lib{,64}/{,*/}libc.so.6")?.into_iter().find(is_native);
    let libc = libc.map(|path| root.read_path(path)).transpose()?.unwrap_or_default();
    Ok(BANNER.captures(&libc).and_then(|found| found[1].parse().ok()))
}

fn archive(root: &RootFs, os_release: &str) -> Result<Option<PackageArchive>> {
    let mut sources = Vec::new();
    for file in apt_sources::FILES {
        sources.extend(apt_sources::parse(file, &root.read(file)?));
    }
    let trusted = matching(root, "etc/apt/trusted.gpg{,.d/*.gpg,.d/*.asc}")?;
    let trusted = trusted.into_iter().map(|path| format!("/{path}")).collect_vec();
    let Some(mut archive) = apt_sources::archive(sources, &trusted) else { return Ok(None) };
    // A live archive drops the versions that it has replaced, and a snapshot keeps them.
    let shipped = recipe::shipped_archive(&archive.suites)?.unwrap_or_default();
    archive.urls.extend(shipped.urls);
    archive.security_urls.extend(shipped.security_urls);
    let shipped_suite = os_release.lines().find_map(|line| match line {
        "ID=debian" => Some("bookworm"),
        "ID=ubuntu" => Some("noble"),
        _ => None,
    });
    // The snapshot service and Launchpad serve every release, so any shipped suite gives their addresses.
    if let Some(suite) = shipped_suite {
        let shipped = recipe::shipped_archive(&[suite.into()])?.unwrap_or_default();
        (archive.snapshot_url, archive.launchpad_url) = (shipped.snapshot_url, shipped.launchpad_url);
    }
    Ok(Some(archive))
}
