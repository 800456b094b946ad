//! The test image: the compiled samples, on the libraries that they load or on the whole image.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oci_spec::image::{
    ConfigBuilder, Descriptor, ImageConfigurationBuilder, ImageManifestBuilder, MediaType, Os, RootFsBuilder,
};

use super::suite::Suite;
use crate::cache::Store;
use crate::model::{Compression, DEFAULT_EPOCH, ImagePath, LAYER_FORMAT, TEST_LABEL, recipe};
use crate::oci::{self, Blobs, Body, Encoding, Entry, Image, Kind, Layer, LayerWriter, Meta, Tree, tarball};
use crate::runner::{Collect, Job, Runner, Target};
use crate::util::report;

/// Raise the format when another release would misread a `Suite` written by this one.
const FORMAT: u32 = 1;
const FORMAT_LABEL: &str = "cudaimg.test.format";
const TIME_LIMIT: Duration = Duration::from_secs(600);

impl Suite {
    /// Reads the suite from a test image's labels, or returns `None` for any other image.
    pub fn carried_by(labels: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let Some(json) = labels.get(TEST_LABEL) else { return Ok(None) };
        let format = labels.get(FORMAT_LABEL).map_or("unknown", String::as_str);
        ensure!(
            format == FORMAT.to_string(),
            "the test image has format {format:?}, and this cudaimg reads {FORMAT}; \
             use the same release of cudaimg to save it and to run it"
        );
        serde_json::from_str(json).context("the test image is damaged; save it again with `cudaimg test -o`")
    }

    /// Whether the samples may need anything of the image, and not only the libraries that they load.
    pub fn needs_whole_image(&self) -> bool {
        self.samples.iter().any(|(sample, _)| sample.reads_any_file())
    }

    /// Puts the samples on top of `whole`, or without it on only the libraries that they load.
    pub fn test_image(
        &self,
        runner: &dyn Runner,
        target: &Target,
        whole: Option<Image>,
        store: &Arc<Store>,
    ) -> Result<Image> {
        let layer = self.layer(whole.is_none().then_some((runner, target)), store)?;
        let below = whole.as_ref().map(|image| image.for_platform(target.image.platform)).transpose()?;
        let (mut layers, mut diff_ids) = below
            .map(|below| (below.manifest.layers().clone(), below.config.rootfs().diff_ids().clone()))
            .unwrap_or_default();
        layers.push(layer.descriptor());
        diff_ids.push(layer.diff_id.prefixed());
        let env: Vec<_> = target.image.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let labels = HashMap::from([
            (TEST_LABEL.to_owned(), serde_json::to_string(self)?),
            (FORMAT_LABEL.to_owned(), FORMAT.to_string()),
        ]);
        let mut settings = ConfigBuilder::default().env(env).labels(labels).build()?;
        settings.set_user(target.image.user.clone());
        let config = ImageConfigurationBuilder::default()
            .architecture(target.image.platform.oci_arch())
            .os(Os::Linux)
            .config(settings)
            .rootfs(RootFsBuilder::default().typ("layers").diff_ids(diff_ids).build()?)
            .build()?;
        let put = |media_type, content: Vec<u8>| {
            anyhow::Ok(oci::describe(media_type, store.put_blob(&content)?, content.len() as u64))
        };
        let manifest = ImageManifestBuilder::default()
            .schema_version(2_u32)
            .media_type(MediaType::ImageManifest)
            .config(put(MediaType::ImageConfig, oci::canonical_json(&config)?)?)
            .layers(layers)
            .build()?;
        Ok(Image {
            root: put(MediaType::ImageManifest, oci::canonical_json(&manifest)?)?,
            blobs: match whole {
                Some(image) => Arc::new(StackedBlobs { store: store.clone(), below: image.blobs }),
                None => store.clone(),
            },
        })
    }

    fn layer(&self, libraries_of: Option<(&dyn Runner, &Target)>, store: &Store) -> Result<Layer> {
        let (compression, form) = (Compression::Gzip, Default::default());
        let encoding = Encoding { format: LAYER_FORMAT, compression, epoch: DEFAULT_EPOCH, form };
        let empty_tree = Tree::default();
        let mut layer = LayerWriter::new(store, encoding, &empty_tree)?;
        if let Some((runner, target)) = libraries_of {
            layer.add_bodiless(ImagePath::new("tmp")?, Meta { mode: 0o1777, ..Meta::dir() })?;
            let closure = ImagePath::new("closure")?;
            tarball::read(self.libraries(runner, target, store)?, &mut |entry| {
                let path = entry.path.strip_prefix(&closure).unwrap_or_default();
                layer.add(Entry { path, meta: entry.meta.normalized(), body: entry.body })
            })?;
        }
        for (path, meta, content) in self.files.values().flat_map(|files| files.iter()) {
            let mut content = content.as_ref();
            let body =
                if matches!(meta.kind, Kind::File { .. }) { Body::Plain(&mut content) } else { Body::Empty };
            layer.add(Entry { path: path.clone(), meta: meta.clone(), body })?;
        }
        layer.finish()
    }

    /// Returns a tar archive of the samples' libraries, as the image's own loader finds them.
    fn libraries(&self, runner: &dyn Runner, target: &Target, store: &Store) -> Result<std::fs::File> {
        let mut rules = Vec::new();
        let components = recipe::load(&self.toolkit.version.series())?.components();
        for (library, opened) in components.values().flat_map(|component| &component.loads) {
            rules.extend(opened.iter().map(|glob| format!("{library} {glob}")));
        }
        let mut job = Job::script(&target.image, include_str!("closure.sh"), &rules, "/gather")?;
        for files in self.files.values() {
            job.archives.push(files.tar()?);
        }
        let mut archive = store.writing(tempfile::tempfile_in(store.temp_dir()))?;
        let into = &mut report::progress("Packing", "the test image", None).wrap_write(&archive);
        let finished = runner.run(&job, TIME_LIMIT, Some(Collect { path: "/gather/closure", into }))?;
        ensure!(finished.status == Some(0), "cannot gather the samples' libraries:\n{}", finished.output);
        archive.rewind()?;
        Ok(archive)
    }
}

/// Reads the test image's new blobs from the cache, and the others from the image below.
struct StackedBlobs {
    store: Arc<Store>,
    below: Arc<dyn Blobs>,
}

impl Blobs for StackedBlobs {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        Blobs::open(&*self.store, blob).or_else(|_| self.below.open(blob))
    }
}
