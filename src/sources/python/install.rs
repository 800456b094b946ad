//! Installs a wheel into the virtual environment, following PyPA's specification of the binary format.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use itertools::Itertools;
use sha2::Digest;

use super::scripts;
use crate::model::python::{Headers, package_name};
use crate::model::{ImagePath, Pin, Python, VENV};
use crate::oci::{Body, Entry, Meta};
use crate::sources::wheels::wheel::{self, Archive};
use crate::util::first_bytes;

/// The callback that receives each file, with the CRC-32 of its content.
type VisitFile<'v> = &'v mut dyn FnMut(Entry<'_>, u32) -> Result<()>;

/// A hash and a size, as `RECORD` has them.
type Row = [String; 2];

struct Installer<'a> {
    pin: &'a Pin,
    python: &'a Python,
    site_packages: ImagePath,
    bin: ImagePath,
    /// The new `RECORD`.
    rows: BTreeMap<ImagePath, Row>,
    visit: VisitFile<'a>,
}

/// Installs the wheel, and returns its `METADATA`. Only scripts change; other members stay deflated.
pub fn install<'a>(file: &Path, pin: &'a Pin, python: &'a Python, visit: VisitFile<'a>) -> Result<Headers> {
    let mut archive = wheel::open(file)?;
    let names: Vec<_> = (0..archive.len()).map(|index| member_name(&archive, index)).try_collect()?;
    let info = dist_info(&names, pin)?;
    let mut text_of = |file: &str| -> Result<String> {
        let path = info.join(file)?;
        let Some(index) = names.iter().position(|name| name.as_ref() == Some(&path)) else {
            return Ok(String::new());
        };
        wheel::with_member(&mut archive, index, |entry, _| Ok(entry.read_all()?.to_str_lossy().into_owned()))
    };
    let format = Headers::parse(&text_of("WHEEL")?).all("Wheel-Version").join("");
    ensure!(format.starts_with("1."), "its Wheel-Version is {format:?}, and cudaimg installs version 1");
    let metadata = Headers::parse(&text_of("METADATA")?);
    let launchers = scripts::launchers(&text_of("entry_points.txt")?)?;
    let mut recorded = read_record(&text_of("RECORD")?)?;

    let (site_packages, bin) = (python.site_packages(), ImagePath::new(VENV)?.join("bin")?);
    let installed_info = site_packages.join(info.as_bytes())?;
    let record = installed_info.join("RECORD")?;
    let rows = BTreeMap::from([(record.clone(), Row::default())]);
    let mut installer = Installer { pin, python, site_packages, bin, rows, visit };
    // The installer's own files come first, because they replace members of the same path.
    installer.add_new(installed_info.join("INSTALLER")?, b"cudaimg\n", false)?;
    for (name, text) in launchers {
        installer.add_new(installer.bin.join(name)?, text.as_bytes(), true)?;
    }
    let members = names.iter().enumerate().filter_map(|(index, name)| Some((index, name.as_ref()?)));
    // pip unpacks the `.data` folder last, so its files replace others of the same destination.
    let mut by_destination = BTreeMap::new();
    for (index, name) in members.sorted_by_key(|(_, name)| is_in_data(name)) {
        by_destination.insert(installer.destination(name)?.0, (index, name));
    }
    for (index, name) in by_destination.into_values().sorted() {
        installer.add_member(&mut archive, index, name, recorded.remove(name).unwrap_or_default())?;
    }
    let text = installer.record()?;
    installer.emit(record, &text, false)?;
    Ok(metadata)
}

impl Installer<'_> {
    fn add_member(&mut self, archive: &mut Archive, index: usize, name: &ImagePath, row: Row) -> Result<()> {
        let (path, is_script) = self.destination(name)?;
        let start =
            |entry: Entry, _| Ok(first_bytes(entry.body.reader(), scripts::PLACEHOLDER.len() as u64)?);
        if is_script && wheel::with_member(archive, index, start)? == scripts::PLACEHOLDER {
            let script = wheel::with_member(archive, index, |entry, _| entry.read_all())?;
            return self.add_new(path, &scripts::with_interpreter(&script), true);
        }
        if !self.claim(&path, row) {
            return Ok(());
        }
        wheel::with_member(archive, index, |entry, crc32| {
            let meta = if is_script { Meta::file(entry.meta.size(), true) } else { entry.meta };
            (self.visit)(Entry { path, meta, body: entry.body }, crc32)
        })
    }

    /// The member's destination, and whether the member is a script.
    fn destination(&self, name: &ImagePath) -> Result<(ImagePath, bool)> {
        if !is_in_data(name) {
            return Ok((self.site_packages.join(name.as_bytes())?, false));
        }
        let parts = name.parts().collect_vec();
        let folder = match parts[1] {
            _ if parts.len() == 2 => bail!("its member {name} is in no folder of an installation scheme"),
            b"purelib" | b"platlib" => self.site_packages.clone(),
            b"scripts" => self.bin.clone(),
            b"headers" => {
                ImagePath::new(format!("{VENV}/include/site/{}/{}", self.python.name(), self.pin.name))?
            }
            b"data" => ImagePath::new(VENV)?,
            _ => bail!("its member {name} is in none of purelib, platlib, scripts, headers and data"),
        };
        Ok((folder.join(bstr::join("/", &parts[2..]))?, parts[1] == b"scripts"))
    }

    fn add_new(&mut self, path: ImagePath, content: &[u8], executable: bool) -> Result<()> {
        let hash = BASE64_URL_SAFE_NO_PAD.encode(sha2::Sha256::digest(content));
        if self.claim(&path, [format!("sha256={hash}"), content.len().to_string()]) {
            self.emit(path, content, executable)?;
        }
        Ok(())
    }

    /// Adds the path to `RECORD`, and returns whether the path was still free.
    fn claim(&mut self, path: &ImagePath, row: Row) -> bool {
        !self.rows.contains_key(path) && self.rows.insert(path.clone(), row).is_none()
    }

    fn emit(&mut self, path: ImagePath, mut content: &[u8], executable: bool) -> Result<()> {
        let (meta, crc32) = (Meta::file(content.len() as u64, executable), crc32fast::hash(content));
        (self.visit)(Entry { path, meta, body: Body::Plain(&mut content) }, crc32)
    }

    /// The text of `RECORD`, whose paths are relative to site-packages.
    fn record(&self) -> Result<Vec<u8>> {
        let inside = self.site_packages.join("RECORD")?;
        let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
        let rows = self.rows.iter().map(|(path, row)| (inside.link_to(path).0, row));
        for (path, [hash, size]) in rows.sorted() {
            writer.write_record([&path[..], hash.as_bytes(), size.as_bytes()])?;
        }
        Ok(writer.into_inner()?)
    }
}

fn is_in_data(name: &ImagePath) -> bool {
    name.parent().parts().next().is_some_and(|top| top.ends_with(b".data"))
}

/// The member's checked path; `None` for a folder.
fn member_name(archive: &Archive, index: usize) -> Result<Option<ImagePath>> {
    let member = archive.by_index_data(index)?;
    let name = member.name_raw();
    ensure!(
        !name.starts_with(b"/") && name.split_str("/").all(|part| part != b".."),
        "its member {:?} would leave the environment; do not trust this wheel",
        name.as_bstr()
    );
    Ok(Some(ImagePath::new(name)?).filter(|path| !member.is_dir() && !path.is_root()))
}

fn dist_info(names: &[Option<ImagePath>], pin: &Pin) -> Result<ImagePath> {
    let folders = names.iter().flatten().filter_map(|name| name.prefixes().next());
    let found = folders.filter(|folder| folder.name().ends_with(b".dist-info")).unique().exactly_one();
    let folder = found.ok().context("it has no .dist-info folder, or several")?;
    let stem = folder.to_string().replace(".dist-info", "");
    let named = stem.rsplit_once('-').and_then(|(name, _)| package_name(name).ok());
    ensure!(named.as_ref() == Some(&pin.name), "it holds {folder}, which is not the package {}", pin.name);
    Ok(folder)
}

fn read_record(text: &str) -> Result<BTreeMap<ImagePath, Row>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
    let row = |row: csv::Result<csv::StringRecord>| {
        let row = row.context("cannot read its RECORD")?;
        let field = |column| row.get(column).unwrap_or_default().to_owned();
        Ok((ImagePath::lexical(&field(0)), [field(1), field(2)]))
    };
    reader.records().map(row).collect()
}
