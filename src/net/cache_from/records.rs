//! The cache's records about an image's layers, as one document.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Read};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use oci_spec::image::{Descriptor, ImageManifest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::model::Sha256;
use crate::net::registry::Referrer;
use crate::oci::Image;

/// A later format gets another version number, so this release ignores it.
const MEDIA_TYPE: &str = "application/vnd.cudaimg.layer-records.v1+gzip";
/// The annotation with cudaimg's version. Record keys include the version, so only that version can use them.
const MADE_BY: &str = "cudaimg.made-by";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_PACKED_BYTES: u64 = 8 << 20;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;
const TOO_LARGE: &str = "its layer records are over the limit of 8 MiB, or 64 MiB unpacked";
/// An upper bound for the JSON around one record: its key, punctuation and the kind's name.
const KEY_BYTES: usize = 100;

/// The kinds of the cache's records that spare a build from reading a layer or its inputs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    /// The layer that was built from given inputs.
    Layers,
    /// The entries of a base image's layer.
    Index,
    /// The text of a file in a layer.
    File,
    /// The files of a layer that the SBOM needs.
    Excerpts,
    /// The description of a base image's system.
    Systems,
}

impl RecordKind {
    pub(super) fn folder(self) -> &'static str {
        match self {
            Self::Layers => "layers",
            Self::Index => "index",
            Self::File => "file",
            Self::Excerpts => "excerpts",
            Self::Systems => "systems",
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Records(BTreeMap<RecordKind, BTreeMap<Sha256, Box<RawValue>>>);

impl Records {
    /// A damaged record reads as `None`, as in the local cache.
    pub fn get<T: DeserializeOwned>(&self, kind: RecordKind, key: Sha256) -> Option<T> {
        serde_json::from_str(self.0.get(&kind)?.get(&key)?.get()).ok()
    }

    pub fn insert(&mut self, kind: RecordKind, key: Sha256, record: &impl Serialize) {
        self.0.entry(kind).or_default().extend(to_raw_value(record).map(|text| (key, text)));
    }

    pub fn extend(&mut self, other: Self) {
        other.0.into_iter().for_each(|(kind, records)| self.0.entry(kind).or_default().extend(records));
    }

    /// The same records give the same bytes, so a repeated push adds nothing.
    pub fn referrer(&self, subject: &Descriptor) -> Result<Referrer> {
        let mut text = BufWriter::new(GzEncoder::new(Vec::new(), flate2::Compression::default()));
        serde_json::to_writer(&mut text, self)?;
        let packed = text.into_inner().map_err(|failed| failed.into_error())?.finish()?;
        let texts = self.0.values().flat_map(BTreeMap::values);
        let unpacked: usize = texts.map(|text| text.get().len() + KEY_BYTES).sum();
        ensure!(packed.len() as u64 <= MAX_PACKED_BYTES && (unpacked as u64) < MAX_UNPACKED_BYTES, TOO_LARGE);
        let annotations = [(MADE_BY.into(), VERSION.into())].into();
        Referrer::new(subject, MEDIA_TYPE, "layer-records.json.gz", packed, annotations)
    }

    pub fn are_in(referrer: &Descriptor) -> bool {
        referrer.artifact_type().as_ref().is_some_and(|kind| kind.as_ref() == MEDIA_TYPE)
    }

    /// `None` if another version of cudaimg wrote the records.
    pub fn read(image: &Image, referrer: &Descriptor) -> Result<Option<Self>> {
        let manifest: ImageManifest = image.parse(referrer)?;
        if manifest.annotations().as_ref().and_then(|all| all.get(MADE_BY)).is_none_or(|own| own != VERSION) {
            return Ok(None);
        }
        let blob = manifest.layers().first().context("its layer records are damaged")?;
        ensure!(blob.size() <= MAX_PACKED_BYTES, TOO_LARGE);
        let packed = image.read(blob)?;
        let mut text = GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES);
        let records = serde_json::from_reader(BufReader::new(&mut text));
        ensure!(text.limit() > 0, TOO_LARGE);
        // The parser's error is dropped, because it would quote untrusted data.
        records.ok().context("its layer records are damaged").map(Some)
    }
}
