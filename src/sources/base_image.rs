//! Fetches base images into the cache, with their layers unchanged.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, ImageConfiguration, MediaType, Os};
use rayon::prelude::*;
use serde_json::Value;

use crate::cache::{Check, Store};
use crate::model::{BaseImage, Healthcheck, ImageName, ImagePath, Local, Lock, Plan, Platform, Sha256};
use crate::net::{BuildCache, Network, RecordKind, registry};
use crate::oci::{self, Blobs, Image, Layer, Variant, layer};
use crate::util::{files, locked, report};

/// The OCI layout inside a mirror folder.
const MIRROR_LAYOUT: &str = "images";
/// The name shown for each layer of a base image.
pub const NAME: &str = "base image";
const OCI_LAYER_TYPES: [MediaType; 3] =
    [MediaType::ImageLayer, MediaType::ImageLayerGzip, MediaType::ImageLayerZstd];

pub struct Pulled {
    pub config: ImageConfiguration,
    pub healthcheck: Option<Healthcheck>,
    pub layers: Vec<Layer>,
    /// The digest of the pinned manifest or index.
    root: Sha256,
    /// The manifest for the platform.
    manifest: Descriptor,
}

/// The image with its digest; `None` for a tag that the lock does not pin.
pub fn pinned(image: &ImageName, lock: &Lock) -> Result<Option<BaseImage>> {
    let text = match image {
        ImageName::Layout(place) => {
            let sha256 = oci::digest_of(&oci::open_local(place)?.root)?;
            return Ok(Some(BaseImage::Layout(Local { sha256 })));
        }
        ImageName::Engine(_) => {
            bail!("a base cannot be {image}; write it to a file with `docker save`, and name oci:FILE")
        }
        ImageName::Registry { text, reference } if reference.digest.is_some() => Some(text.clone()),
        ImageName::Registry { text, .. } => {
            lock.images.get(text).map(|digest| format!("{text}@{}", digest.prefixed()))
        }
    };
    text.map(|text| text.parse().map(BaseImage::Registry)).transpose()
}

/// The path of a base image that is on the user's disk.
pub fn path_of(image: &Option<ImageName>) -> Option<&Path> {
    if let Some(ImageName::Layout(place)) = image { Some(Path::new(place)) } else { None }
}

/// The base image of a plan, if any. Layers that `--cache-from` has are not downloaded.
pub fn of_plan(plan: &Plan, network: Network, check: Check) -> Result<Option<Pulled>> {
    let on_disk = |base: &BaseImage| plan.locations.local.get(&base.digest()).map(PathBuf::as_path);
    let get = |base| get(base, on_disk(base), plan.platform, network, check);
    plan.system.image.as_ref().map(get).transpose()
}

/// A base image with every layer on disk and checked.
pub fn fetch(
    base: &BaseImage,
    on_disk: Option<&Path>,
    platform: Platform,
    network: Network,
) -> Result<Pulled> {
    get(base, on_disk, platform, Network { cache: &BuildCache::new(network.store), ..network }, Check::Hash)
}

/// Takes each blob from the cache, else from a mirror folder, else from the image's origin.
fn get(
    base: &BaseImage,
    on_disk: Option<&Path>,
    platform: Platform,
    network: Network,
    check: Check,
) -> Result<Pulled> {
    let blobs = Arc::new(BlobSources {
        store: network.store.clone(),
        cache: network.cache.clone(),
        check,
        mirrors: network.fetcher.mirrors.folders.iter().map(|folder| blob_folder(folder)).collect(),
        base: base.clone(),
        on_disk: on_disk.map(Path::to_owned),
        registry: network.registry.clone(),
        origin: Mutex::default(),
    });
    let pulled = blobs.pull(base.digest(), platform).with_context(|| match base {
        BaseImage::Registry(pinned) => format!("cannot get the base image {pinned}"),
        BaseImage::Layout(local) => format!("cannot read the base image {}", local.sha256.prefixed()),
    })?;
    if let BaseImage::Registry(pinned) = base {
        for layer in &pulled.layers {
            registry::remember(network.store, layer.digest, &pinned.reference);
        }
    }
    Ok(pulled)
}

impl Pulled {
    /// Adds the image to a mirror folder, from which `fetch` can take it with no network.
    pub fn save_in_mirror(&self, store: &Arc<Store>, folder: &Path) -> Result<()> {
        let image = Image { root: self.manifest.clone(), blobs: store.clone() };
        oci::write_layout(&image, &folder.join(MIRROR_LAYOUT), &[])?;
        // The lock pins the index, so the mirror needs the index too.
        let index = fs_err::read(store.blob_path(self.root))?;
        files::replace(&blob_folder(folder).join(self.root.to_string()), &index)
    }
}

fn blob_folder(mirror: &Path) -> PathBuf {
    mirror.join(MIRROR_LAYOUT).join("blobs/sha256")
}

/// An image's blobs. Each is copied into the cache when first opened.
struct BlobSources {
    store: Arc<Store>,
    cache: BuildCache,
    check: Check,
    mirrors: Vec<PathBuf>,
    base: BaseImage,
    on_disk: Option<PathBuf>,
    registry: registry::Client,
    /// The image in its registry or layout, opened only if a blob is nowhere else.
    origin: Mutex<Option<Image>>,
}

impl Blobs for BlobSources {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        self.ensure_cached(blob)?;
        Blobs::open(&*self.store, blob)
    }
}

impl BlobSources {
    fn pull(self: &Arc<Self>, root: Sha256, platform: Platform) -> Result<Pulled> {
        let image = Image { root: self.describe_root(root)?, blobs: self.clone() };
        let may_be_mislabelled = image.manifests()?.len() == 1 && platform == Platform::I386;
        let (Variant { descriptor, manifest, config }, wrong_platform) = match image.for_platform(platform) {
            Ok(variant) => (variant, None),
            // Old 32-bit images were built on 64-bit machines, and their configuration says amd64.
            Err(error) if may_be_mislabelled && let Ok(variant) = image.for_platform(Platform::Amd64) => {
                (variant, Some(error))
            }
            Err(error) => return Err(error),
        };
        ensure!(*config.os() == Os::Linux, "it is an image of {}, not of Linux", config.os());
        let diff_ids = config.rootfs().diff_ids();
        ensure!(
            diff_ids.len() == manifest.layers().len(),
            "its manifest and configuration list different layers"
        );
        let layers = manifest.layers().par_iter().zip(diff_ids).map(|(blob, diff_id)| {
            let oci_blob =
                Descriptor::new(layer_type(blob.media_type())?, blob.size(), blob.digest().clone());
            let layer = self.layer(&oci_blob)?;
            ensure!(
                layer.diff_id.prefixed() == *diff_id,
                "its layer {} does not unpack to what its configuration says",
                blob.digest()
            );
            Ok(layer)
        });
        let layers: Vec<_> = layers.collect::<Result<_>>()?;
        let healthcheck = Healthcheck::in_config(&image.parse(manifest.config())?);
        match wrong_platform {
            Some(error) if platform_of_shell(&layers) != Some(platform) => Err(error),
            _ => Ok(Pulled { layers, config, healthcheck, root, manifest: descriptor }),
        }
    }

    fn layer(&self, blob: &Descriptor) -> Result<Layer> {
        let key = layer::index_key(blob)?;
        let is_cached =
            |layer: &Layer| layer.descriptor() == *blob && self.cache.holds(layer, NAME, self.check);
        if let Some(layer) = self.cache.record(RecordKind::Index, key).filter(is_cached) {
            return Ok(layer);
        }
        self.ensure_cached(&oci::titled(blob.clone(), NAME))?;
        layer::index(&self.store, blob).inspect(|layer| self.cache.collect(RecordKind::Index, key, layer))
    }

    /// A pin is a digest alone, so the type and size come from the document itself.
    fn describe_root(&self, digest: Sha256) -> Result<Descriptor> {
        let copies = std::iter::once(self.store.blob_path(digest)).chain(self.in_mirrors(digest));
        let Some(content) =
            copies.filter_map(|path| std::fs::read(path).ok()).find(|content| Sha256::of(content) == digest)
        else {
            let root = self.origin()?.root;
            ensure!(
                oci::digest_of(&root)? == digest,
                "the image there is {}; supply the one that was used",
                root.digest()
            );
            return Ok(root);
        };
        let document: Value =
            serde_json::from_slice(&content).context("its digest is not that of a manifest")?;
        let implied =
            if document["manifests"].is_array() { MediaType::ImageIndex } else { MediaType::ImageManifest };
        let media_type = document["mediaType"].as_str().map_or(implied, MediaType::from);
        Ok(oci::describe(media_type, digest, content.len() as u64))
    }

    fn ensure_cached(&self, blob: &Descriptor) -> Result<()> {
        let digest = oci::digest_of(blob)?;
        if self.store.holds(digest, Check::Hash) {
            return Ok(());
        }
        for path in self.in_mirrors(digest).filter(|path| path.exists()) {
            if self.copy_in(fs_err::File::open(&path)?, blob, "copying")? {
                return Ok(());
            }
            report::warn(format_args!("{} does not match its digest, and is passed over", path.display()));
        }
        let verb = if matches!(self.base, BaseImage::Registry(_)) { "pulling" } else { "copying" };
        ensure!(
            self.copy_in(self.origin()?.blobs.open(blob)?, blob, verb)?,
            "its blob {} does not match its digest; have the image pushed or saved again, or give an intact copy with --mirror",
            blob.digest()
        );
        Ok(())
    }

    /// Copies `source` into the cache, and returns whether the content matches `blob`.
    fn copy_in(&self, source: impl Read, blob: &Descriptor, verb: &str) -> Result<bool> {
        let mut source = registry::progress(verb, blob).wrap_read(source.take(blob.size().saturating_add(1)));
        let mut writer = self.store.blob_writer()?;
        let mut buffer = vec![0; 256 << 10];
        while let count @ 1.. = source.read(&mut buffer)? {
            self.store.writing(writer.write_all(&buffer[..count]))?;
        }
        let (digest, size) = self.store.commit(writer)?;
        Ok((digest, size) == (oci::digest_of(blob)?, blob.size()))
    }

    fn in_mirrors(&self, digest: Sha256) -> impl Iterator<Item = PathBuf> {
        self.mirrors.iter().map(move |folder| folder.join(digest.to_string()))
    }

    fn origin(&self) -> Result<Image> {
        let mut origin = locked(&self.origin);
        let image = match (origin.take(), &self.base) {
            (Some(image), _) => image,
            (None, BaseImage::Registry(pinned)) => self.registry.open(&pinned.reference).context(
                "it is neither in the cache nor in a --mirror folder, which `cudaimg fetch -o DIR` makes",
            )?,
            (None, BaseImage::Layout(_)) => oci::open_local(
                &self.on_disk.as_ref().context("supply it again with --base")?.to_string_lossy(),
            )?,
        };
        Ok(origin.insert(image).clone())
    }
}

fn platform_of_shell(layers: &[Layer]) -> Option<Platform> {
    layer::stack(layers).open(&ImagePath::lexical("bin/sh"))?.1.elf.as_deref()?.platform()
}

/// Converts Docker's media types to OCI's, because one manifest must not mix the two.
fn layer_type(media_type: &MediaType) -> Result<MediaType> {
    Ok(match media_type.as_ref() {
        "application/vnd.docker.image.rootfs.diff.tar.gzip" => MediaType::ImageLayerGzip,
        "application/vnd.docker.image.rootfs.diff.tar.zstd" => MediaType::ImageLayerZstd,
        "application/vnd.docker.image.rootfs.diff.tar" => MediaType::ImageLayer,
        _ if OCI_LAYER_TYPES.contains(media_type) => media_type.clone(),
        other => bail!("it has a layer of type {other:?}, which cannot be built on; choose another base"),
    })
}
