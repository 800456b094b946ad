//! Finds ambiguities: parts of an image that two engines could read differently.
//!
//! Engines parse with Go's libraries, each in its own way. Instead of modelling them all, these checks accept
//! only the forms that all engines agree on, and report anything else.

use std::collections::HashSet;
use std::fmt;
use std::io::Read;

use anyhow::Result;
use bstr::ByteSlice;
use oci_spec::image::{Descriptor, MediaType};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use tar::EntryType;

use super::image::{Image, Variant, is_index};
use crate::model::RECORD_FIELD;

/// The allowed fields of indexes, manifests and Docker's `manifest.json`. `urls` is left out, because it
/// sends an engine to another server.
const LIST_FIELDS: &str = "schemaVersion mediaType artifactType config layers manifests subject annotations \
    digest size data platform architecture os os.version os.features variant features \
    Config RepoTags Layers Parent LayerSources";
/// Objects whose keys are user data, and so are case-sensitive.
const FREE_FORM_OBJECTS: [&str; 6] =
    ["annotations", "LayerSources", "Labels", "Volumes", "ExposedPorts", RECORD_FIELD];
const PAX_FIELDS: [&str; 10] =
    ["path", "linkpath", "size", "uid", "gid", "uname", "gname", "mtime", "atime", "ctime"];
pub const XATTR: &str = "SCHILY.xattr.";
const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";
/// Annotations that make an engine fetch a layer's files by a table of contents, and not read its tar.
const LAZY_PULLS: [&str; 4] = ["stargz", "zstd-chunked", "nydus", "overlaybd"];

impl Image {
    /// The ambiguities in an archive's index files, and in the documents from the root down to `variant`.
    pub fn ambiguities(&self, variant: &Variant) -> Result<Vec<String>> {
        let mut found = self.blobs.ambiguities(&self.root)?;
        let mut documents = vec![variant.descriptor.clone()];
        documents.extend(self.indexes()?);
        for document in &documents {
            let (json, name) =
                (self.read(document)?, if is_index(document) { "an index" } else { "the manifest" });
            found.extend(in_list(name, &json)?);
            let fields: Value = serde_json::from_slice(&json)?;
            let other_kinds_field = if is_index(document) { "layers" } else { "manifests" };
            if fields.get(other_kinds_field).is_some()
                || fields.get("mediaType").is_some_and(|own| own != document.media_type().as_ref())
            {
                found.push(format!("{name} can be read as another kind of document"));
            }
        }
        let config = variant.manifest.config();
        found.extend(in_json("the configuration", &self.read(config)?, None)?);
        if !is_configuration(config) {
            found.push(format!("the configuration has the type {}", config.media_type()));
        }
        for (number, layer) in (1..).zip(variant.manifest.layers()) {
            let kinds =
                ["application/vnd.oci.image.layer.v1.tar", "application/vnd.docker.image.rootfs.diff.tar"];
            let compression = kinds.iter().find_map(|kind| layer.media_type().as_ref().strip_prefix(kind));
            if !matches!(compression, Some("" | "+gzip" | "+zstd" | ".gzip" | ".zstd")) {
                found.push(format!("layer {number} has the type {}", layer.media_type()));
            }
            let mut names = layer.annotations().iter().flat_map(|annotations| annotations.keys());
            if names.any(|name| LAZY_PULLS.iter().any(|lazy| name.contains(lazy))) {
                found.push(format!(
                    "layer {number} has a table of contents, which some engines read in place of it"
                ));
            }
        }
        Ok(found)
    }
}

pub(super) fn is_configuration(blob: &Descriptor) -> bool {
    *blob.media_type() == MediaType::ImageConfig || blob.media_type().as_ref() == DOCKER_CONFIG
}

/// The ambiguities in an index, a manifest or Docker's `manifest.json`.
pub(super) fn in_list(name: &str, json: &[u8]) -> Result<Vec<String>> {
    in_json(name, json, Some(LIST_FIELDS))
}

/// Go matches field names in any letter case, and of duplicate fields takes the last or merges them.
fn in_json(name: &str, json: &[u8], known: Option<&str>) -> Result<Vec<String>> {
    let (mut found, top): (_, Keys) = (Vec::new(), serde_json::from_slice(json)?);
    let mut pending = vec![(top, false)];
    while let Some((Keys(fields), is_free_form)) = pending.pop() {
        let mut seen = HashSet::new();
        for (key, inner) in fields {
            let opens_free_form = key.as_deref().is_some_and(|key| FREE_FORM_OBJECTS.contains(&key));
            pending.push((inner, is_free_form || opens_free_form));
            let Some(key) = key else { continue };
            // Go folds `ſ` to `s`, which only the round trip through upper case does.
            if !seen.insert(if is_free_form { key.clone() } else { key.to_uppercase().to_lowercase() }) {
                found.push(format!("{name} has the field {key:?} twice"));
            } else if !is_free_form && known.is_some_and(|known| !known.split(' ').any(|field| field == key))
            {
                found.push(format!("{name} has the field {key:?}, which only some engines read"));
            }
        }
    }
    Ok(found)
}

/// Why Go's tar reader could parse this member differently, if it could.
pub fn in_tar_header(member: &mut tar::Entry<impl Read>) -> Result<Option<&'static str>> {
    use EntryType::*;
    let header = member.header().clone();
    let mut seen = HashSet::new();
    let kind = header.entry_type();
    if !matches!(kind, Regular | Directory | Symlink | Link | Char | Block | Fifo) {
        return Ok(Some("is of a rare type"));
    }
    for record in member.pax_extensions()?.into_iter().flatten() {
        let Ok(record) = record else { return Ok(Some("has a damaged extended header")) };
        let (key, value) = (record.key_bytes().to_str_lossy().into_owned(), record.value_bytes());
        let is_plain = match key.as_str() {
            // The header's own size field holds up to 8 GiB.
            "size" => value.to_str().is_ok_and(|size| {
                size.parse().is_ok_and(|size: u64| size >= 8 << 30 || Some(size) == header.entry_size().ok())
            }),
            "uid" | "gid" => value.to_str().is_ok_and(|id| id.parse::<u32>().is_ok()),
            key => key.starts_with(XATTR) || PAX_FIELDS.contains(&key) && !value.is_empty(),
        };
        if !is_plain || !seen.insert(key) {
            return Ok(Some("has an extended header that readers apply differently"));
        }
    }
    let is_common_form = header.as_ustar().is_some() || header.as_gnu().is_some() && is_plain_gnu(&header);
    Ok(if !is_common_form {
        Some("has a header of a rare form")
    } else if kind != Regular && member.size() > 0 {
        Some("is no file, yet has content")
    } else if kind != Directory && member.path_bytes().ends_with(b"/") {
        Some("is named as a folder, yet is none")
    } else {
        None
    })
}

/// Go reads a GNU header's access time as a prefix of the name, unless it is a number.
fn is_plain_gnu(header: &tar::Header) -> bool {
    header.as_bytes()[345..369].iter().all(|byte| matches!(byte, 0 | b' ' | b'0'..=b'7'))
}

/// The keys of a JSON value as written, including duplicates. Array items have the key `None`.
#[derive(Default)]
struct Keys(Vec<(Option<String>, Keys)>);

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E>(self, $(_: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push((None, item));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry()? {
            self.0.push((Some(key), value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_counts_twice_in_any_letter_case_but_a_label_does_not() {
        let count = |json: &str| in_json("it", json.as_bytes(), None).unwrap().len();
        assert_eq!(
            count(
                r#"{"config": {"User": "1", "Labels": {"a": "", "A": ""}}, "n": [1, -1, 0.5, null, true]}"#
            ),
            0
        );
        for twice in [
            r#""User":1,"User":2"#,
            r#""User":1,"user":null"#,
            r#""User":1,"U\u017fer":2"#,
            r#""Labels":{"a":1,"a":2}"#,
        ] {
            assert_eq!(count(&format!(r#"[{{"config": {{{twice}}}}}]"#)), 1, "{twice}");
        }
    }

    #[test]
    fn only_plain_tar_headers_pass() {
        let judge = |kind, name: &str, size, records: &[(&str, &str)]| {
            let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
            tar.append_pax_extensions(records.iter().map(|(key, value)| (*key, value.as_bytes()))).unwrap();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_size(size);
            header.set_cksum();
            tar.append(&header, &vec![0; size as usize][..]).unwrap();
            let bytes = tar.into_inner().unwrap();
            let mut archive = tar::Archive::new(&bytes[..]);
            in_tar_header(&mut archive.entries().unwrap().next().unwrap().unwrap()).unwrap()
        };
        assert_eq!(
            judge(EntryType::Regular, "a", 1, &[("path", "b"), ("mtime", "1.5"), ("size", "1")]),
            None
        );
        assert!(judge(EntryType::Directory, "a/", 512, &[]).is_some());
        assert!(judge(EntryType::Regular, "a/", 0, &[]).is_some());
        assert!(judge(EntryType::Continuous, "a", 0, &[]).is_some());
        for records in [
            &[("path", "b"), ("path", "c")][..],
            &[("path", "")],
            &[("size", "0")],
            &[("GNU.sparse.name", "b")],
        ] {
            assert!(judge(EntryType::Regular, "a", 1, records).is_some(), "{records:?}");
        }
    }
}
