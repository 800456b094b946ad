//! Reads an image's Debian packages from its files, because the plan has neither their licences nor the base
//! image's packages.

use std::collections::HashMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use oci_spec::image::Descriptor;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::copyright;
use super::dpkg::STATUS;
use crate::model::python::PackageList;
use crate::model::{HashingReader, ImagePath, Sha256};
use crate::net::{BuildCache, RecordKind};
use crate::oci::{self, Image, Kind, Node, Tree, tarball};
use crate::util::files;

/// An image without dpkg, such as an `--app` one, has a file for each package in this folder.
const STATUS_FOLDER: &str = "var/lib/dpkg/status.d";
const OS_RELEASE: &str = "etc/os-release";
const DOCS: &str = "usr/share/doc";
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The few files of an image that describe its system.
#[derive(Default)]
pub struct Inventory {
    tree: Tree,
    texts: HashMap<ImagePath, String>,
}

pub struct InstalledPackage {
    pub name: String,
    pub version: String,
    pub architecture: String,
    /// The source package as `NAME` or `NAME@VERSION`, if it differs. Security advisories use this name.
    pub source: String,
}

impl InstalledPackage {
    /// Parses a paragraph of dpkg's `status`; `None` for a removed package.
    pub fn parse(stanza: &str) -> Option<Self> {
        let field = |name| value(stanza, name, ':').to_owned();
        let is_present =
            !["not-installed", "config-files"].iter().any(|gone| field("Status").ends_with(gone));
        let package = Self {
            name: field("Package"),
            version: field("Version"),
            architecture: field("Architecture"),
            source: field("Source").replace(" (", "@").replace(')', ""),
        };
        (is_present && !package.name.is_empty()).then_some(package)
    }
}

/// One layer's part of an `Inventory`. A copyright file is reduced to its licences, one a line.
#[derive(Default, Serialize, Deserialize)]
struct Excerpt {
    nodes: Vec<(ImagePath, Node)>,
    texts: Vec<(ImagePath, String)>,
}

impl Inventory {
    pub fn of(image: &Image, layers: &[&Descriptor], cache: &BuildCache) -> Result<Self> {
        let excerpts: Result<Vec<_>> =
            layers.par_iter().map(|layer| Excerpt::of(image, layer, cache)).collect();
        let mut inventory = Self::default();
        for excerpt in excerpts? {
            inventory.tree.apply(&excerpt.nodes);
            inventory.texts.extend(excerpt.texts);
        }
        Ok(inventory)
    }

    pub fn packages(&self) -> impl Iterator<Item = InstalledPackage> {
        let separate = self.tree.iter().map(|(path, _)| path).filter(|path| is_in_status_folder(path));
        let separate = separate.map(|path| self.read(&path.to_string()));
        self.read(STATUS).split("\n\n").chain(separate).filter_map(InstalledPackage::parse)
    }

    /// The distribution's name and release, such as `debian` and `12`.
    pub fn distribution(&self) -> (String, &str) {
        // Ubuntu has had os-release only since 12.04, so lsb-release is read too.
        let lookup = |os_key, lsb_key| {
            let values = [
                value(self.read(OS_RELEASE), os_key, '='),
                value(self.read("etc/lsb-release"), lsb_key, '='),
            ];
            values.into_iter().find(|value| !value.is_empty())
        };
        let name = lookup("ID", "DISTRIB_ID").unwrap_or("debian");
        let release = lookup("VERSION_ID", "DISTRIB_RELEASE");
        (name.to_lowercase(), release.unwrap_or_default())
    }

    /// The real path of a package's copyright file, and the licences that it declares.
    pub fn copyright(&self, package: &str) -> Option<(&ImagePath, Vec<String>)> {
        let path = format!("{DOCS}/{package}/copyright");
        let (real, _) = self.tree.open(&ImagePath::lexical(&path))?;
        Some((real, self.read(&path).lines().map(str::to_owned).collect()))
    }

    /// The text of a file that describes the system or lists the Python packages; empty for any other.
    pub fn read(&self, path: &str) -> &str {
        let text = self.tree.open(&ImagePath::lexical(path)).and_then(|(real, node)| match &node.meta.kind {
            Kind::Hardlink(first) => self.texts.get(first),
            _ => self.texts.get(real),
        });
        text.map_or("", String::as_str)
    }
}

fn is_in_status_folder(path: &ImagePath) -> bool {
    path.parent().as_bytes() == STATUS_FOLDER.as_bytes()
}

fn value<'a>(text: &'a str, name: &str, separator: char) -> &'a str {
    let found = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(separator));
    found.unwrap_or_default().trim().trim_matches(['"', '\''])
}

impl Excerpt {
    fn of(image: &Image, layer: &Descriptor, cache: &BuildCache) -> Result<Self> {
        let key = Sha256::of_json(&(env!("CARGO_PKG_VERSION"), STATUS_FOLDER, layer.digest()))?;
        if let Some(excerpt) = cache.record(RecordKind::Excerpts, key) {
            return Ok(excerpt);
        }
        let excerpt = Self::read(image, layer).with_context(|| {
            format!(
                "cannot read the layer {} for the SBOM; build the image again, or use an intact copy",
                layer.digest()
            )
        })?;
        // The excerpt can be read again, so a read-only cache is no error.
        let _ = cache.put_record(RecordKind::Excerpts, key, &excerpt);
        Ok(excerpt)
    }

    fn read(image: &Image, layer: &Descriptor) -> Result<Self> {
        let mut blob = HashingReader::new(image.blobs.open(layer)?.take(layer.size()));
        let mut excerpt = Self::default();
        let read = tarball::read(&mut blob, &mut |entry| {
            let (path, meta) = (entry.path.clone(), entry.meta.clone());
            let in_docs = path.as_bytes().starts_with(DOCS.as_bytes());
            let is_copyright = in_docs && path.name() == b"copyright";
            let is_text = is_copyright
                || path.as_bytes() == STATUS.as_bytes()
                || path.as_bytes() == PackageList::PATH.as_bytes()
                || path.as_bytes() == PackageList::CONDA_PATH.as_bytes()
                || is_in_status_folder(&path)
                || path.name().ends_with(b"-release");
            if is_text && matches!(meta.kind, Kind::File { .. }) {
                let content = files::first_bytes(entry.body.reader(), MAX_FILE_BYTES)?;
                let text = content.to_str_lossy();
                let text = if is_copyright { copyright::licences(&text).join("\n") } else { text.into() };
                excerpt.texts.push((path.clone(), text));
            }
            if is_text || in_docs || oci::layer::is_whiteout(&path) {
                excerpt.nodes.push((path, meta.into()));
            }
            Ok(())
        });
        ensure!(blob.finish()?.0 == oci::digest_of(layer)?, "it does not match its digest");
        read.map(|()| excerpt)
    }
}
