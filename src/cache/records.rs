//! Records: small JSON results, each stored under a hash of its inputs.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::store::{Store, mark_used};
use crate::model::Sha256;

impl Store {
    /// A record that is missing or damaged reads as `None`, so its result is computed again.
    pub fn record<T: DeserializeOwned>(&self, kind: &str, key: Sha256) -> Option<T> {
        let path = self.record_path(kind, key);
        mark_used(&path, SystemTime::now());
        serde_json::from_str(unseal(&std::fs::read(&path).ok()?, &path)?).ok()
    }

    pub fn put_record(&self, kind: &str, key: Sha256, record: &impl Serialize) -> Result<()> {
        // The JSON is streamed, because the index of a layer can take tens of megabytes.
        let sealed = Sealed { key: Some(key), sha256: Sha256::of_json(record)?, record };
        let file = self.temp_file()?;
        let mut text = BufWriter::new(file.as_file());
        self.writing(serde_json::to_writer(&mut text, &sealed).map_err(io::Error::from))?;
        self.writing(text.flush())?;
        drop(text);
        self.writing(fs_err::create_dir_all(self.root.join("records").join(kind)))?;
        self.writing(file.persist(self.record_path(kind, key)).map_err(|error| error.error))?;
        Ok(())
    }

    fn record_path(&self, kind: &str, key: Sha256) -> PathBuf {
        self.root.join("records").join(kind).join(format!("{key}.json"))
    }
}

/// A record with its key and its own hash, so that an altered or misplaced one cannot change an image.
#[derive(Serialize, Deserialize)]
struct Sealed<T> {
    /// Records of cudaimg 0.1.0 have no key.
    key: Option<Sha256>,
    sha256: Sha256,
    record: T,
}

pub fn unseal<'a>(stored: &'a [u8], path: &Path) -> Option<&'a str> {
    let Sealed::<&RawValue> { key, sha256, record } = serde_json::from_slice(stored).ok()?;
    let is_in_place = key.is_none_or(|key| path.ends_with(format!("{key}.json")));
    (is_in_place && Sha256::of(record.get()) == sha256).then(|| record.get())
}
