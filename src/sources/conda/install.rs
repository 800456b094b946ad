//! Installs one conda package into the environment, as conda links it.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use itertools::Itertools;
use rattler_conda_types::package::{LinkJson, NoArchLinks, PackageFile};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::package::Package;
use crate::model::conda::split_file;
use crate::model::python::PackageFacts;
use crate::model::{Conda, ImagePath, Pin, VENV};
use crate::oci::{Body, Entry, Kind, LayerWriter, Meta};
use crate::sources::python::scripts::launcher;
use crate::util::{first_bytes, pattern};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InstalledConda {
    pub name: String,
    pub facts: PackageFacts,
    /// The package's files and links, each with a checksum, even where the layer has another package's.
    pub files: Vec<(ImagePath, u32)>,
    /// The link scripts and the files for activation, each with its text.
    pub scripts: Vec<(ImagePath, String)>,
}

pub struct Installer<'a, 'w> {
    pub conda: &'a Conda,
    /// The time of the image's files.
    pub epoch: u64,
    /// The paths to install, if not all.
    pub only: Option<&'a BTreeSet<ImagePath>>,
    pub writer: &'a mut LayerWriter<'w>,
}

impl Installer<'_, '_> {
    pub fn install(&mut self, file: &Path, pin: &Pin) -> Result<InstalledConda> {
        pattern!(
            SCRIPT =
                r"^(bin/\.[^/]+-(pre|post)-link\.sh|etc/conda/(activate\.d/[^/]+\.sh|env_vars\.d/[^/]+))$"
        );
        let (package, root) = (Package::open(file, pin)?, ImagePath::new(VENV)?);
        let site_packages = self.conda.site_packages().filter(|_| package.is_noarch_python());
        ensure!(
            site_packages.is_some() || !package.is_noarch_python(),
            "{} is a Python package, and the environment has no python",
            pin.name
        );
        let destination = |path: &ImagePath| match (path.as_bytes().split_once_str("/"), &site_packages) {
            (Some((b"site-packages", rest)), Some(folder)) => folder.join(rest),
            (Some((b"python-scripts", rest)), Some(_)) => root.join("bin")?.join(rest),
            _ => root.join(path.as_bytes()),
        };
        let licence = package.index.get("license").and_then(Value::as_str).map(str::to_owned);
        let facts = PackageFacts { licence, ..PackageFacts::default() };
        let mut installed = InstalledConda { name: pin.name.clone(), facts, ..InstalledConda::default() };

        package.read(VENV, &mut |mut entry| {
            if entry.meta.kind == Kind::Dir && site_packages.is_some()
                || entry.path.parts().next() == Some(b"info")
            {
                return Ok(());
            }
            let own = entry.path.clone();
            entry.path = destination(&own)?;
            if let Kind::Hardlink(first) = &mut entry.meta.kind {
                *first = destination(first)?;
            }
            if entry.meta.kind != Kind::Dir {
                let checksum = package.paths.get(&own).map_or(0, |listed| listed.checksum);
                installed.files.push((entry.path.clone(), checksum));
            }
            if !matches!(entry.meta.kind, Kind::File { .. }) {
                self.add(entry)
            } else if own.name().ends_with(b".pyc") && !has_changed_source(&package, &own) {
                self.add_bytecode(entry)
            } else if own.as_bytes().to_str().is_ok_and(|path| SCRIPT.is_match(path)) {
                let (path, meta, content) = (entry.path.clone(), entry.meta.clone(), entry.read_all()?);
                installed.scripts.push((path.clone(), content.to_str_lossy().into_owned()));
                self.add(Entry { path, meta, body: Body::Plain(&mut &content[..]) })
            } else {
                self.add(entry)
            }
        })?;

        for (name, text) in entry_points(&package)? {
            let path = root.join("bin")?.join(name)?;
            installed.files.push((path.clone(), crc32fast::hash(text.as_bytes())));
            self.add_file(path, text.as_bytes(), true)?;
        }
        let (channel, subdir, name) = split_file(pin);
        let files = installed.files.iter().filter_map(|(path, _)| path.strip_prefix(&root));
        let files = files.map(|path| path.to_string()).sorted().collect_vec();
        let mut record = package.index.clone();
        let origin = json!({ "channel": channel, "subdir": subdir, "fn": name, "size": pin.size, "sha256": pin.sha256, "files": files });
        record.extend(origin.as_object().cloned().into_iter().flatten());
        let stem = name.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let text = crate::oci::canonical_json(&record)?;
        self.add_file(root.join(format!("conda-meta/{stem}.json"))?, &text, false)?;
        Ok(installed)
    }

    /// Python ignores a `.pyc` that states another time than its source has, and every file of an image has the
    /// same time. So the `.pyc` gets that time.
    fn add_bytecode(&mut self, Entry { path, meta, body }: Entry) -> Result<()> {
        /// The magic numbers of Python 3.7 and later, whose header has flags before the time.
        const WITH_FLAGS: std::ops::Range<u16> = 3392..20_000;
        let mut body = body.reader();
        let mut header = first_bytes(&mut body, 12)?;
        let time = match header[..] {
            [low, high, b'\r', b'\n', flags, _, _, _, _, _, _, _] => {
                if WITH_FLAGS.contains(&u16::from_le_bytes([low, high])) {
                    (flags == 0).then_some(8..12)
                } else {
                    Some(4..8)
                }
            }
            _ => None,
        };
        time.into_iter().for_each(|time| header[time].copy_from_slice(&(self.epoch as u32).to_le_bytes()));
        self.add(Entry { path, meta, body: Body::Plain(&mut header.as_slice().chain(body)) })
    }

    fn add_file(&mut self, path: ImagePath, mut content: &[u8], executable: bool) -> Result<()> {
        self.add(Entry {
            path,
            meta: Meta::file(content.len() as u64, executable),
            body: Body::Plain(&mut content),
        })
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        if self.only.is_some_and(|only| !only.contains(&entry.path)) {
            return Ok(());
        }
        let real = self.writer.real_path(&entry.path)?;
        ensure!(
            real.strip_prefix(&ImagePath::new(VENV)?).is_some(),
            "a link leads /{} out of {VENV}",
            entry.path
        );
        self.writer.add(entry)
    }
}

/// Whether the prefix is replaced in the source of a `.pyc`, which then is out of date.
fn has_changed_source(package: &Package, pyc: &ImagePath) -> bool {
    let folder = if pyc.parent().name() == b"__pycache__" { pyc.parent().parent() } else { pyc.parent() };
    let module = pyc.name().split_str(".").next().unwrap_or_default();
    let source = folder.join([module, b".py"].concat()).ok();
    source.and_then(|source| package.paths.get(&source)).is_some_and(|listed| listed.placeholder.is_some())
}

/// The name and text of each program that a package for any Python declares.
fn entry_points(package: &Package) -> Result<Vec<(String, String)>> {
    let Some(text) = package.link_json()? else { return Ok(Vec::new()) };
    let link = LinkJson::from_slice(&text).context("a package's info/link.json is damaged")?;
    let NoArchLinks::Python(python) = link.noarch else { return Ok(Vec::new()) };
    Ok(python
        .entry_points
        .into_iter()
        .map(|point| (point.command, launcher(&point.module, &point.function)))
        .collect())
}
