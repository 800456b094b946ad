//! Opens an image on disk: a layout folder, an OCI archive, or what `docker save` wrote.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use oci_spec::image::{
    Descriptor, ImageConfiguration, ImageIndex, ImageManifest, ImageManifestBuilder, MediaType,
};
use serde::de::DeserializeOwned;

use super::archive::{DOCKER_MANIFEST_FILE, DockerEntry, is_archive_name};
use super::copy::{INDEX_FILE, MARKER_FILE, blob_name};
use super::files::ImageFiles;
use super::image::{
    Blobs, Image, MAX_DOCUMENT_BYTES, canonical_json, describe, describe_bytes, digest_of, is_image, is_index,
};
use super::name::{Name, short_name};
use super::strict;
use crate::model::{RECORD_FIELD, Sha256, TEST_LABEL};
use crate::util::{first_bytes, unknown_name};

/// Opens `PATH`, or `PATH:TAG` where it holds several images. `TAG` may be a whole name or a digest.
pub fn open_local(place: &str) -> Result<Image> {
    let splits = place.rmatch_indices(':').map(|(colon, _)| (&place[..colon], Some(&place[colon + 1..])));
    let mut candidates = std::iter::once((place, None)).chain(splits);
    let (path, tag) = candidates.find(|(path, _)| Path::new(path).exists()).with_context(|| {
        format!("there is no layout or archive at {place:?}; `cudaimg build -o PATH` writes one")
    })?;
    open(Path::new(path), tag).with_context(|| format!("cannot open the image in {path}"))
}

fn open(path: &Path, tag: Option<&str>) -> Result<Image> {
    let mut local = LocalImage::at(path, tag.is_some())?;
    let root = if local.files.has(INDEX_FILE) {
        local.root_in_index(tag)?
    } else if local.files.has(DOCKER_MANIFEST_FILE) {
        local.root_in_docker_manifest(tag)?
    } else {
        bail!("it has neither the index.json of an OCI layout nor the manifest.json of `docker save`")
    };
    Ok(Image { root, blobs: Arc::new(local) })
}

struct LocalImage {
    files: ImageFiles,
    /// The files of blobs that are not stored under their digests.
    file_names: HashMap<Sha256, String>,
    /// A generated manifest, for an old `docker save`, which writes none.
    generated: Option<(Sha256, Vec<u8>)>,
    /// Without a tag, any other image in the same layout or archive is an ambiguity.
    is_chosen_by_tag: bool,
}

impl Blobs for LocalImage {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        let digest = digest_of(blob)?;
        Ok(match (&self.generated, self.file_names.get(&digest)) {
            (Some((generated, manifest)), _) if *generated == digest => {
                Box::new(Cursor::new(manifest.clone()))
            }
            (_, Some(name)) => Box::new(self.files.open(name)?),
            _ => Box::new(self.files.open(&blob_name(blob)?)?),
        })
    }

    /// Docker's classic store reads only `manifest.json`, and most other tools only `index.json`.
    fn ambiguities(&self, root: &Descriptor) -> Result<Vec<String>> {
        let mut found = self.files.ambiguities().to_vec();
        for list in [INDEX_FILE, DOCKER_MANIFEST_FILE].into_iter().filter(|list| self.files.has(list)) {
            found.extend(strict::in_list(list, &self.files.read(list)?)?);
        }
        if !self.files.has(INDEX_FILE) {
            return Ok(found);
        }
        let index: ImageIndex = serde_json::from_slice(&self.files.read(INDEX_FILE)?)?;
        let is_whole_index = self.file_names.contains_key(&digest_of(root)?);
        let is_own = |entry: &&Descriptor| {
            entry.digest() == root.digest() || is_whole_index && entry.artifact_type().is_none()
        };
        let (own, others): (Vec<_>, Vec<_>) = index.manifests().iter().partition(is_own);
        let names = own.into_iter().filter_map(Name::of_entry).collect_vec();
        for other in others {
            let shares_name = Name::of_entry(other).is_some_and(|name| names.contains(&name));
            if (shares_name || !self.is_chosen_by_tag)
                && self.manifest(other).is_none_or(|manifest| strict::is_configuration(manifest.config()))
            {
                found.push(format!("index.json also lists the image {}", other.digest()));
            }
        }
        if self.files.has(DOCKER_MANIFEST_FILE) && self.docker_manifest_disagrees(root, &names)? {
            found
                .push("manifest.json, which `docker load` reads, names another image than index.json".into());
        }
        Ok(found)
    }
}

impl LocalImage {
    fn at(path: &Path, is_chosen_by_tag: bool) -> Result<Self> {
        let files = ImageFiles::at(path)?;
        Ok(Self { files, file_names: HashMap::new(), generated: None, is_chosen_by_tag })
    }

    /// Whether `docker load` could load another image than `root`, which `index.json` lists under `names`.
    fn docker_manifest_disagrees(&self, root: &Descriptor, names: &[Name]) -> Result<bool> {
        let json = self.files.read(DOCKER_MANIFEST_FILE)?;
        let entries: Vec<DockerEntry> = serde_json::from_slice(&json).unwrap_or_default();
        let (same, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| self.describes(entry, root, 0));
        let mut other_tags = others.iter().flat_map(|entry| entry.repo_tags.iter().flatten());
        let shares_name = other_tags.any(|tag| tag.parse().is_ok_and(|name| names.contains(&name)));
        Ok(same.is_empty() || shares_name || !self.is_chosen_by_tag && !others.is_empty())
    }

    fn document<T: DeserializeOwned>(&self, blob: &Descriptor) -> Option<T> {
        serde_json::from_slice(&first_bytes(self.open(blob).ok()?, MAX_DOCUMENT_BYTES).ok()?).ok()
    }

    fn manifest(&self, blob: &Descriptor) -> Option<ImageManifest> {
        self.document(blob).filter(|_| !is_index(blob))
    }

    /// Whether Docker's entry names exactly the blobs of the manifest `root`, or of a manifest that `root`
    /// lists.
    fn describes(&self, entry: &DockerEntry, root: &Descriptor, depth: usize) -> bool {
        let Some(manifest) = self.manifest(root) else {
            let index: Option<ImageIndex> = self.document(root).filter(|_| depth < 2);
            let mut images = index.iter().flat_map(|index| index.manifests()).filter(|child| is_image(child));
            return images.any(|child| self.describes(entry, child, depth + 1));
        };
        let blobs =
            std::iter::once(manifest.config()).chain(manifest.layers()).map(|blob| blob_name(blob).ok());
        blobs.eq(std::iter::once(&entry.config).chain(&entry.layers).cloned().map(Some))
    }

    fn root_in_index(&mut self, tag: Option<&str>) -> Result<Descriptor> {
        let json = self.files.read(INDEX_FILE)?;
        let index: ImageIndex = serde_json::from_slice(&json).context("its index.json is damaged")?;
        let is_candidate = |entry: &&Descriptor| tag.is_some() || entry.artifact_type().is_none();
        let entries = index.manifests().iter().filter(is_candidate).collect_vec();
        let is_platform = |entry: &&Descriptor| entry.platform().is_some() && short_name(entry).is_none();
        if tag.is_none() && entries.len() > 1 && entries.iter().all(is_platform) {
            return self.register(INDEX_FILE, describe_bytes(MediaType::ImageIndex, &json));
        }
        let names = |entry: &&Descriptor| {
            let names =
                [short_name(entry).map(str::to_owned), Name::of_entry(entry).map(|name| name.to_string())];
            names.into_iter().flatten().chain([entry.digest().to_string()]).collect()
        };
        let entry = choose(&entries, tag, names, |entry| entry.digest().to_string())?;
        Ok((*entry).clone().set_annotations(None).clone())
    }

    fn root_in_docker_manifest(&mut self, tag: Option<&str>) -> Result<Descriptor> {
        let entries: Vec<DockerEntry> = serde_json::from_slice(&self.files.read(DOCKER_MANIFEST_FILE)?)
            .context("its manifest.json is not that of `docker save`")?;
        let names = |entry: &DockerEntry| {
            let names = entry.repo_tags.iter().flatten().filter_map(|name| name.parse::<Name>().ok());
            names.flat_map(|name| [name.familiar(), name.to_string(), name.tag().into()]).collect()
        };
        let entry = choose(&entries, tag, names, |entry| entry.config.clone())?;
        let json = self.files.read(&entry.config)?;
        let config: ImageConfiguration =
            serde_json::from_slice(&json).context("its configuration is damaged")?;
        let diff_ids = config.rootfs().diff_ids();
        ensure!(diff_ids.len() == entry.layers.len(), "its manifest and configuration list different layers");
        let layers =
            entry.layers.iter().zip(diff_ids).map(|(name, diff_id)| self.register_layer(name, diff_id));
        let manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .layers(layers.collect::<Result<Vec<_>>>()?)
            .config(self.register(&entry.config, describe_bytes(MediaType::ImageConfig, &json))?);
        let manifest = canonical_json(&manifest.build()?)?;
        let (digest, size) = (Sha256::of(&manifest), manifest.len() as u64);
        self.generated = Some((digest, manifest));
        Ok(describe(MediaType::ImageManifest, digest, size))
    }

    fn register_layer(&mut self, name: &str, diff_id: &str) -> Result<Descriptor> {
        let file = self.files.open(name)?;
        let size = file.limit();
        let media_type = match first_bytes(file, 4)?[..] {
            [0x1f, 0x8b, ..] => MediaType::ImageLayerGzip,
            [0x28, 0xb5, 0x2f, 0xfd] => MediaType::ImageLayerZstd,
            _ => return self.register(name, describe(MediaType::ImageLayer, diff_id.parse()?, size)),
        };
        let (digest, _) = Sha256::of_reader(self.files.open(name)?)?;
        self.register(name, describe(media_type, digest, size))
    }

    /// Records that the file `name` holds `blob`.
    fn register(&mut self, name: &str, blob: Descriptor) -> Result<Descriptor> {
        self.file_names.insert(digest_of(&blob)?, name.into());
        Ok(blob)
    }
}

/// The image named `tag`, or else the only image.
fn choose<'a, T>(
    entries: &'a [T],
    tag: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
    identity: impl Fn(&T) -> String,
) -> Result<&'a T> {
    ensure!(!entries.is_empty(), "it holds no image");
    let matching =
        |tag: &str| entries.iter().filter(|entry| names(entry).iter().any(|name| name == tag)).collect_vec();
    let found = match tag {
        None => entries.iter().collect(),
        Some(tag) => match (matching(tag), tag.parse::<Name>()) {
            (found, Ok(whole)) if found.is_empty() => matching(&whole.to_string()),
            (found, _) => found,
        },
    };
    let mut offered =
        entries.iter().filter_map(|entry| Some(names(entry).first()?.escape_debug().to_string()));
    match found.into_iter().unique_by(|entry| identity(entry)).at_most_one() {
        Ok(Some(entry)) => Ok(entry),
        Ok(None) => bail!(unknown_name("tag", tag.unwrap_or_default(), offered)),
        Err(_) => bail!("it holds several images; add a colon and one of {}", offered.join(", ")),
    }
}

/// Whether this is a layout or an archive whose first image cudaimg made.
pub fn is_own_output(path: &Path) -> bool {
    let holds_ours = || {
        let index: ImageIndex =
            serde_json::from_slice(&ImageFiles::at(path).ok()?.read(INDEX_FILE).ok()?).ok()?;
        is_own_image(path, index.manifests().first()?)
    };
    (is_archive_name(path) || path.join(MARKER_FILE).is_file()) && holds_ours() == Some(true)
}

/// Whether cudaimg made this image of a layout or an archive. `None` if the image cannot be read.
pub fn is_own_image(path: &Path, entry: &Descriptor) -> Option<bool> {
    let local = LocalImage::at(path, false).ok()?;
    let mut entry = entry.clone();
    if is_index(&entry) {
        entry = local.document::<ImageIndex>(&entry)?.manifests().first()?.clone();
    }
    let config: serde_json::Value = local.document(local.manifest(&entry)?.config())?;
    Some(config.get(RECORD_FIELD).or(config["config"]["Labels"].get(TEST_LABEL)).is_some())
}
