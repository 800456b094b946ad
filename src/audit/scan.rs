//! Reads a layer once, and records each entry's attributes and hash.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use itertools::Itertools;
use oci_spec::image::Descriptor;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use crate::cache::Store;
use crate::model::{HashingReader, ImagePath, Sha256};
use crate::net::registry;
use crate::oci::{Image, Kind, Member, Meta, digest_of, strict, tarball};
use crate::util::text;

const RECORD_KIND: &str = "strict-scans";
/// Entries are held in memory. A whole toolkit with its system has about twenty thousand.
const MAX_ENTRIES: usize = 2_000_000;

/// One entry of a layer, with its content as a hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub meta: Meta,
    pub sha256: Option<Sha256>,
    pub mtime: u64,
    /// The description of a device or a pipe, whose `meta` is that of an empty file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub special: Option<String>,
    /// A hash of the extended attributes, such as capabilities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xattrs: Option<Sha256>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scan {
    pub entries: Vec<(ImagePath, File)>,
    /// The hash of the uncompressed tar, if it could be read to its end.
    pub diff_id: Option<Sha256>,
    /// Why the blob does not match its descriptor, or is not a valid tar.
    pub fault: Option<String>,
    /// The entries whose headers engines could read differently.
    #[serde(default)]
    pub ambiguities: Vec<String>,
}

/// The scans of intact layers, by digest.
#[derive(Default)]
pub struct Scans(HashMap<String, Scan>);

impl Scans {
    /// Scans the layers that are not here yet.
    pub fn add(&mut self, store: &Store, image: &Image, layers: &[Descriptor]) -> Result<()> {
        let unique = layers.iter().unique_by(|layer| layer.digest().to_string());
        let unread = unique.filter(|layer| self.get(layer).is_none()).collect_vec();
        let scan = |layer: &Descriptor| Ok((layer.digest().to_string(), Scan::cached(store, image, layer)?));
        let scans: Vec<_> = unread.into_par_iter().map(scan).collect::<Result<_>>()?;
        self.0.extend(scans);
        Ok(())
    }

    pub fn get(&self, layer: &Descriptor) -> Option<&Scan> {
        self.0.get(layer.digest().as_ref())
    }

    pub fn of(&self, layers: &[Descriptor]) -> Vec<&Scan> {
        layers.iter().filter_map(|layer| self.get(layer)).collect()
    }
}

impl File {
    /// The folder that an unpacker creates where a layer lists none.
    pub fn plain_folder() -> Self {
        Self { meta: Meta::dir(), sha256: None, mtime: 0, special: None, xattrs: None }
    }

    pub fn is_plain_folder(&self) -> bool {
        self.meta == Meta::dir() && self.xattrs.is_none()
    }
}

impl Scan {
    /// Reads the blob up to its end or its first fault, and ignores the cache.
    pub fn of(image: &Image, layer: &Descriptor) -> Result<Self> {
        let mut blob = HashingReader::new(open(image, layer)?);
        let mut scan = Self::default();
        let read = read_entries(&mut blob, &mut scan);
        let mismatch = mismatch(layer, blob.finish()?)?;
        // The tar crate's messages quote raw bytes of the input.
        let read_error = read.as_ref().err().map(|error| text::printable(&format!("{error:#}")));
        let fault = [mismatch, read_error].into_iter().flatten().reduce(|a, b| format!("{a}; {b}"));
        Ok(Self { diff_id: read.ok(), fault, ..scan })
    }

    /// The scan of an intact blob with this digest. The blob is read only if the cache has no scan.
    fn cached(store: &Store, image: &Image, layer: &Descriptor) -> Result<Self> {
        let key = digest_of(layer)?;
        if let Some(scan) = store.record(RECORD_KIND, key) {
            return Ok(scan);
        }
        // The scans of cudaimg 0.1.0 lack the ambiguities, so they are used only if the blob is gone.
        let scan = match Self::of(image, layer) {
            Ok(scan) => scan,
            Err(error) => return store.record("scans", key).ok_or(error),
        };
        if let Some(fault) = &scan.fault {
            bail!("the layer {} is damaged: {fault}", layer.digest());
        }
        // A read-only cache costs only time.
        let _ = store.put_record(RECORD_KIND, key, &scan);
        Ok(scan)
    }
}

/// Hashes a blob without unpacking it.
pub fn is_intact(image: &Image, blob: &Descriptor) -> Result<bool> {
    Ok(mismatch(blob, Sha256::of_reader(open(image, blob)?)?)?.is_none())
}

fn open(image: &Image, blob: &Descriptor) -> Result<impl Read> {
    let stream =
        image.blobs.open(blob).with_context(|| format!("cannot read the layer {}", blob.digest()))?;
    // Reading past the stated size finds the file that made a blob longer. The limit stops an endless blob.
    let limit = blob.size().saturating_mul(2).saturating_add(1 << 20);
    Ok(registry::progress("reading", blob).wrap_read(stream.take(limit)))
}

fn mismatch(blob: &Descriptor, (digest, size): (Sha256, u64)) -> Result<Option<String>> {
    let matches = digest == digest_of(blob)? && size == blob.size();
    Ok((!matches).then(|| format!("its blob has {size} bytes with the digest sha256:{digest}")))
}

fn read_entries(blob: &mut dyn Read, Scan { entries, ambiguities, .. }: &mut Scan) -> Result<Sha256> {
    let mut plain = HashingReader::new(tarball::decompress(blob)?);

    let read = tarball::members(&mut plain, &mut |path, member| {
        ensure!(entries.len() < MAX_ENTRIES, "it is over the limit of {MAX_ENTRIES} entries");
        ambiguities.extend(strict::in_tar_header(member)?.map(|why| format!("/{path} {why}")));
        if member.header().entry_type() == EntryType::XGlobalHeader {
            return Ok(());
        }
        let xattrs = xattrs(member)?;
        if xattrs.keys().any(|name| name.contains(".overlay.")) {
            ambiguities.push(format!("/{path} has attributes that steer the overlay file system"));
        }
        let file = file_of(member, xattrs).with_context(|| format!("it cannot be read in /{path}"))?;
        if !path.is_root() {
            entries.push((path, file));
        } else if !file.is_plain_folder() {
            ambiguities.push("the root has attributes, which only some engines apply".into());
        }
        Ok(())
    });
    match (read, entries.last()) {
        (Ok(()), _) => Ok(plain.finish()?.0),
        (Err(error), Some((last, _))) => bail!("{error:#} (the last entry read is /{last})"),
        (Err(error), None) => Err(error),
    }
}

fn xattrs(member: &mut Member) -> Result<BTreeMap<String, Vec<u8>>> {
    let records = member.pax_extensions()?.into_iter().flatten().flatten();
    let records =
        records.map(|record| (record.key_bytes().as_bstr().to_string(), record.value_bytes().to_vec()));
    Ok(records.filter(|(name, _)| name.starts_with(strict::XATTR)).collect())
}

fn file_of(member: &mut Member, xattrs: BTreeMap<String, Vec<u8>>) -> Result<File> {
    let mut records = member.pax_extensions()?.into_iter().flatten().flatten();
    let exact_time = records.find(|record| record.key_bytes() == b"mtime");
    let exact_time = exact_time.and_then(|record| record.value().ok()?.split('.').next()?.parse().ok());
    let xattrs = (!xattrs.is_empty()).then(|| Sha256::of_json(&xattrs)).transpose()?;
    let header = member.header();
    let mtime = exact_time.or(header.mtime().ok()).unwrap_or(0);
    let Some(meta) = tarball::meta_of(member)? else {
        let number = |number: io::Result<Option<u32>>| number.ok().flatten().unwrap_or(0);
        let device = format!("{}:{}", number(header.device_major()), number(header.device_minor()));
        let special = Some(match header.entry_type() {
            EntryType::Char => format!("character device {device}"),
            EntryType::Block => format!("block device {device}"),
            EntryType::Fifo => "pipe".into(),
            other => format!("tar entry of type {}", other.as_byte()),
        });
        let (uid, gid) = (header.uid().unwrap_or(0), header.gid().unwrap_or(0));
        let meta = Meta { kind: Kind::File { size: 0 }, mode: header.mode()? & 0o7777, uid, gid };
        return Ok(File { meta, sha256: None, mtime, special, xattrs });
    };
    let (sha256, size) = Sha256::of_reader(member)?;
    let is_file = matches!(meta.kind, Kind::File { .. });
    ensure!(!is_file || size == meta.size(), "it ends after {size} of its {} bytes", meta.size());
    Ok(File { meta, sha256: is_file.then_some(sha256), mtime, special: None, xattrs })
}
