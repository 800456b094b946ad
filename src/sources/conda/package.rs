//! Reads a conda package: a `.tar.bz2`, or a `.conda`, which is a zip of two zstd tars.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use itertools::Itertools;
use rattler_conda_types::PackageName;
use rattler_conda_types::package::{FileMode, HasPrefix, PackageFile, PathType, PathsJson};
use serde_json::{Map, Value};

use super::prefix::{BinaryReplacer, Placeholder};
use crate::model::python::package_name;
use crate::model::{ImagePath, Pin};
use crate::oci::{Body, Entry, Kind, Meta, Visit, tarball};
use crate::sources::expansion;

/// The largest real packages have under 100,000 files.
const MAX_ENTRIES: usize = 500_000;
const DESCRIPTIONS: [&str; 4] = ["info/index.json", "info/paths.json", "info/files", "info/has_prefix"];

pub struct Package<'a> {
    file: &'a Path,
    pin: &'a Pin,
    /// The content of `info/index.json`.
    pub index: Map<String, Value>,
    /// The files and links that the package lists.
    pub paths: BTreeMap<ImagePath, Listed>,
}

#[derive(Default)]
pub struct Listed {
    pub placeholder: Option<Placeholder>,
    /// The start of the file's SHA-256; 0 in a package that lists none.
    pub checksum: u32,
}

/// Ends the reading of a `.tar.bz2`, whose descriptions usually come first.
#[derive(Debug, thiserror::Error)]
#[error("the package is described")]
struct Described;

impl<'a> Package<'a> {
    /// Reads only the package's description.
    pub fn open(file: &'a Path, pin: &'a Pin) -> Result<Self> {
        let mut package = Self { file, pin, index: Map::new(), paths: BTreeMap::new() };
        package.describe().with_context(|| package.failure())?;
        Ok(package)
    }

    /// Passes on each entry, `info/` included, with `prefix` in place of the folder that it was built in.
    pub fn read(&self, prefix: &str, visit: Visit) -> Result<()> {
        let read = self.read_tar("pkg-", &mut |entry| {
            let placeholder = self.paths.get(&entry.path).and_then(|listed| listed.placeholder.as_ref());
            let (path, meta) = (entry.path.clone(), entry.meta.clone().normalized());
            match placeholder.filter(|_| matches!(meta.kind, Kind::File { .. })) {
                None => visit(Entry { meta, ..entry }),
                Some(Placeholder { text, is_binary: true }) => {
                    let mut replaced = BinaryReplacer::new(entry.body.reader(), text, prefix)?;
                    visit(Entry { path, meta, body: Body::Plain(&mut replaced) })
                }
                Some(Placeholder { text, .. }) => {
                    let content = entry.read_all()?.replace(text, prefix);
                    let meta = Meta { kind: Kind::File { size: content.len() as u64 }, ..meta };
                    visit(Entry { path, meta, body: Body::Plain(&mut &content[..]) })
                }
            }
        });
        read.with_context(|| self.failure())
    }

    pub fn needs(&self) -> Vec<String> {
        let specs = self
            .index
            .get("depends")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let names = specs.map(|spec| PackageName::normalized_name_from_matchspec_str(spec).into_owned());
        names.filter(|name| !name.starts_with("__")).sorted().dedup().collect()
    }

    /// Whether the package suits any Python, and so leaves the place of its modules to the installer.
    pub fn is_noarch_python(&self) -> bool {
        self.index.get("noarch").is_some_and(|kind| kind == "python" || kind["type"] == "python")
    }

    /// The content of `info/link.json`, which only a package for any Python needs.
    pub fn link_json(&self) -> Result<Option<Vec<u8>>> {
        let mut text = None;
        if self.is_noarch_python() {
            self.read_tar("info-", &mut |entry| {
                if entry.path.as_bytes() == b"info/link.json" {
                    text = Some(entry.read_all()?);
                }
                Ok(())
            })?;
        }
        Ok(text)
    }

    fn failure(&self) -> String {
        format!("cannot unpack {}, though it is the file that the lock pins", self.pin.file_name())
    }

    fn describe(&mut self) -> Result<()> {
        let mut texts = BTreeMap::new();
        let read = self.read_tar("info-", &mut |entry| {
            if let Some(name) = DESCRIPTIONS.into_iter().find(|name| entry.path.as_bytes() == name.as_bytes())
            {
                texts.insert(name, entry.read_all()?);
            }
            ensure!(!DESCRIPTIONS[..2].iter().all(|name| texts.contains_key(name)), Described);
            Ok(())
        });
        read.or_else(|error| if error.is::<Described>() { Ok(()) } else { Err(error) })?;
        let [index, paths, files, has_prefix] = DESCRIPTIONS.map(|name| texts.remove(name));
        self.index = serde_json::from_slice(&index.context("it has no info/index.json")?)
            .context("its info/index.json is damaged")?;
        let name = self.index.get("name").and_then(Value::as_str).unwrap_or_default();
        ensure!(
            name.eq_ignore_ascii_case(&self.pin.name),
            "it is the package {name:?}, not {}",
            self.pin.name
        );

        let path_of = |path: &Path| ImagePath::new(path.as_os_str().as_encoded_bytes());
        let placeholder = |text: String, mode| Placeholder { text, is_binary: mode == FileMode::Binary };
        if let Some(paths) = paths {
            let listed = PathsJson::from_slice(&paths).context("its info/paths.json is damaged")?.paths;
            for entry in listed.into_iter().filter(|entry| entry.path_type != PathType::Directory) {
                let checksum =
                    entry.sha256.map_or(0, |hash| u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]));
                let placeholder =
                    entry.prefix_placeholder.map(|old| placeholder(old.placeholder, old.file_mode));
                self.paths.insert(path_of(&entry.relative_path)?, Listed { placeholder, checksum });
            }
        } else {
            for line in files.unwrap_or_default().lines() {
                self.paths.insert(ImagePath::new(line)?, Listed::default());
            }
            for entry in HasPrefix::from_slice(&has_prefix.unwrap_or_default())?.files {
                let listed = self.paths.entry(path_of(&entry.relative_path)?).or_default();
                listed.placeholder = Some(placeholder(entry.prefix.into(), entry.file_mode));
            }
        }
        let mut placeholders = self.paths.values().flat_map(|listed| &listed.placeholder);
        ensure!(placeholders.all(|old| !old.text.is_empty()), "it lists an empty prefix to replace");
        Ok(())
    }

    /// `part` starts the name of the tar inside a `.conda`.
    fn read_tar(&self, part: &str, visit: Visit) -> Result<()> {
        let file = fs_err::File::open(self.file)?;
        let (mut bytes_left, mut count) = (expansion::limit(file.metadata()?.len()), 0);
        let mut read = |stream: &mut dyn Read| {
            tarball::read(stream, &mut |entry| {
                count += 1;
                ensure!(count <= MAX_ENTRIES, "it has more files than the limit of {MAX_ENTRIES}");
                bytes_left = bytes_left.checked_sub(entry.meta.size()).with_context(|| {
                    format!("it unpacks to over {} times its size, which is the limit", expansion::MAX_FACTOR)
                })?;
                visit(entry)
            })
        };
        if !self.pin.file.ends_with(".conda") {
            return read(&mut { file });
        }
        let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index)?;
            if member.name_raw().starts_with_str(part) && member.name_raw().ends_with_str(".tar.zst") {
                return read(&mut member);
            }
        }
        bail!("it has no {part}*.tar.zst")
    }
}

/// The name and version of the Python distribution whose metadata lies at or above `path`, as in
/// `site-packages/torch-1.10.0.dist-info/RECORD`.
pub fn distribution_of(path: &ImagePath) -> Option<(String, Option<&str>)> {
    let folder = path.parts().skip_while(|part| *part != b"site-packages").nth(1)?.to_str().ok()?;
    let stem = [".dist-info", ".egg-info", ".egg"].iter().find_map(|ending| folder.strip_suffix(ending))?;
    let mut words = stem.split('-');
    Some((package_name(words.next()?).ok()?, words.next()))
}
