//! The Debian, conda and Python packages that differ between two images, read from their files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;

use anyhow::Result;
use bstr::ByteSlice;
use itertools::{EitherOrBoth, Itertools};
use oci_spec::image::Descriptor;
use serde::Serialize;

use super::file_system::FileSystem;
use super::files::{Change, FileChange};
use super::scan::Scans;
use crate::model::ImagePath;
use crate::model::python::package_name;
use crate::oci::{Image, tarball};
use crate::sources::InstalledPackage;
use crate::util::files;

const DPKG: &str = "var/lib/dpkg/";
const MAX_DATABASE_FILE_BYTES: u64 = 32 << 20;

#[derive(Debug, Default, Serialize)]
pub struct PackageChange {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// The version of each Debian package of an image, and the package of each file.
#[derive(Default)]
pub struct DebianPackages {
    versions: BTreeMap<String, String>,
    owners: HashMap<String, String>,
}

impl DebianPackages {
    /// Reads dpkg's database from the layers that `system` was built from.
    pub fn of(image: &Image, layers: &[Descriptor], scans: &Scans, system: &FileSystem) -> Result<Self> {
        let is_status = |path: &str| path == "status" || path.starts_with("status.d/");
        let in_database = |path: &ImagePath| Some(path.to_string().strip_prefix(DPKG)?.to_owned());
        let is_needed = |path: &ImagePath| {
            in_database(path).is_some_and(|path| is_status(&path) || path.ends_with(".list"))
        };
        let needed: BTreeSet<_> =
            system.iter().map(|(path, _)| path).filter(|path| is_needed(path)).collect();
        let holds_any = |layer: &&Descriptor| {
            scans.get(layer).is_some_and(|scan| scan.entries.iter().any(|(path, _)| needed.contains(path)))
        };
        let mut texts = BTreeMap::new();
        for layer in layers.iter().filter(holds_any) {
            tarball::read(image.blobs.open(layer)?.take(layer.size()), &mut |entry| {
                if let Some(name) = in_database(&entry.path).filter(|_| needed.contains(&entry.path)) {
                    texts.insert(name, files::first_bytes(entry.body.reader(), MAX_DATABASE_FILE_BYTES)?);
                }
                Ok(())
            })?;
        }

        let mut packages = Self::default();
        for (name, text) in &texts {
            let text = text.to_str_lossy();
            if let Some(id) = name.strip_prefix("info/").and_then(|name| name.strip_suffix(".list")) {
                let package = id.split(':').next().unwrap_or_default();
                let paths =
                    text.lines().map(|path| format!("/{}", system.real_path(ImagePath::lexical(path))));
                packages.owners.extend(paths.map(|path| (path, package.to_owned())));
            } else {
                let installed = text.split("\n\n").filter_map(InstalledPackage::parse);
                packages.versions.extend(installed.map(|package| (package.name, package.version)));
            }
        }
        Ok(packages)
    }

    /// The packages that differ in `new`. Also sets `package` in each of `files` that belongs to one.
    pub fn changes_to(&self, new: &Self, files: &mut [FileChange]) -> Vec<PackageChange> {
        let pairs = self.versions.iter().merge_join_by(&new.versions, |(old, _), (new, _)| old.cmp(new));
        let change = |pair: EitherOrBoth<(&String, &String)>| {
            let name = pair.into_left().0.clone();
            let (old, new) = pair.map_any(|(_, old)| old.clone(), |(_, new)| new.clone()).left_and_right();
            (old != new).then_some(PackageChange { name, old, new })
        };
        let changes = pairs.filter_map(change).collect_vec();
        let changed: BTreeSet<_> = changes.iter().map(|change| change.name.as_str()).collect();
        for file in files {
            let listed_by =
                [new, self].into_iter().filter_map(|side| side.owners.get(&file.path)).map(String::as_str);
            let mut owners = listed_by.chain(owner_of_generated(&file.path));
            file.package = owners.find(|name| changed.contains(name)).map(str::to_owned);
        }
        changes
    }
}

/// The package that owns a generated file, such as `/var/lib/dpkg/info/libc6:amd64.md5sums`.
fn owner_of_generated(path: &str) -> Option<&str> {
    if path.starts_with("/etc/ssl/certs/") || path == "/etc/ca-certificates.conf" {
        return Some("ca-certificates");
    }
    let (id, _) = path.strip_prefix("/var/lib/dpkg/info/")?.rsplit_once('.')?;
    id.split(':').next()
}

/// The Python packages whose `RECORD` is among `files`.
pub fn python_changes(files: &[FileChange]) -> Vec<PackageChange> {
    changes_of_records(files, parse_record_path)
}

/// The conda packages whose `conda-meta/NAME-VERSION-BUILD.json` is among `files`.
pub fn conda_changes(files: &[FileChange]) -> Vec<PackageChange> {
    changes_of_records(files, |path| {
        let (_, stem) = path.strip_suffix(".json")?.rsplit_once("/conda-meta/")?;
        let (build, version, name) = stem.rsplitn(3, '-').next_tuple()?;
        Some((name.to_owned(), format!("{version} {build}")))
    })
}

fn changes_of_records(
    files: &[FileChange],
    name_and_version: fn(&str) -> Option<(String, String)>,
) -> Vec<PackageChange> {
    let mut changes = BTreeMap::<String, PackageChange>::new();
    for file in files {
        let Some((name, version)) = name_and_version(&file.path) else { continue };
        let change =
            changes.entry(name.clone()).or_insert(PackageChange { name, ..PackageChange::default() });
        if file.change != Change::Added {
            change.old = Some(version.clone());
        }
        if file.change != Change::Removed {
            change.new = Some(version);
        }
    }
    changes.into_values().collect()
}

/// The name and version in `…/site-packages/NAME-VERSION.dist-info/RECORD`.
fn parse_record_path(path: &str) -> Option<(String, String)> {
    let (_, folder) = path.strip_suffix(".dist-info/RECORD")?.rsplit_once("-packages/")?;
    let (name, version) = folder.rsplit_once('-')?;
    Some((package_name(name).ok()?, version.to_owned()))
}
