//! The layer of `.pyc` files, which the image's own interpreter compiles.

use std::io::Seek;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use oci_spec::image::{ImageConfigurationBuilder, ImageManifestBuilder, MediaType, Os, RootFsBuilder};
use rayon::prelude::*;

use crate::build::builder::{Builder, CachedLayer, Computation};
use crate::build::role::LayerRole;
use crate::model::{LayerForm, Plan, Python, report};
use crate::oci::{Encoding, Entry, Image, Kind, Layer, LayerWriter, Tree, tarball};

const SCRIPT: &str = include_str!("compile.py");
const RESULT: &str = "/tmp/bytecode.tar";

/// Whether a layer of wheels has anything to compile. NVIDIA's have not, and are gigabytes to unpack.
pub fn has_sources(layer: &Layer) -> bool {
    layer.nodes.iter().any(|(path, node)| path.name().ends_with(b".py") && node.meta.size() > 0)
}

/// `layers` are the system's and those with sources, and `lower` is the whole image so far.
pub fn layer(
    builder: &Builder,
    plan: &Plan,
    python: &Python,
    layers: &[&Layer],
    lower: &Tree,
) -> Result<CachedLayer<()>> {
    let diff_ids = layers.iter().map(|layer| layer.diff_id.prefixed()).collect_vec();
    let (key, name) =
        (Encoding::of(plan).key(&(SCRIPT, &python.version, &diff_ids))?, LayerRole::Bytecode.name());
    if let Some(made) = builder.cached_layer(key, &name) {
        return Ok(made);
    }
    // The compiler reads the layers' trees, and its output goes into the digest.
    layers.par_iter().try_for_each(|layer| builder.store.discard_damaged_tree(layer.diff_id))?;
    ensure!(
        builder.form == LayerForm::Blob
            || layers.iter().all(|layer| {
                builder.store.tree(layer.diff_id).is_some()
                    || builder.store.holds(layer.digest, builder.check)
            }),
        "an unpacked layer in the cache was damaged, and has been discarded; run the command again"
    );
    let config = ImageConfigurationBuilder::default()
        .os(Os::Linux)
        .architecture(plan.platform.oci_arch())
        .rootfs(RootFsBuilder::default().typ("layers").diff_ids(diff_ids).build()?);
    let manifest = ImageManifestBuilder::default()
        .schema_version(2_u32)
        .media_type(MediaType::ImageManifest)
        .config(builder.put(MediaType::ImageConfig, &config.build()?)?)
        .layers(layers.iter().map(|layer| layer.descriptor()).collect_vec());
    let root = builder.put(MediaType::ImageManifest, &manifest.build()?)?;

    // With -S Python reads no `.pth` file, so nothing of the wheels is run.
    let folders = [format!("/usr/lib/{}", python.name()), format!("/{}", python.site_packages())];
    let command =
        [&python.interpreter(), "-S", "-B", "-Xutf8", "-c", SCRIPT, RESULT, &folders[0], &folders[1]];
    let computation = Computation {
        image: Image { root, blobs: Arc::new(builder.network.cache.clone()) },
        platform: plan.platform,
        command: command.map(str::to_owned).into(),
        env: [("PYTHONHASHSEED".to_owned(), "0".to_owned())].into(),
        result: RESULT,
    };
    let _busy = report::busy("compiling bytecode".into());
    let mut collected = builder.store.writing(tempfile::tempfile_in(builder.store.temp_dir()))?;
    (builder.compute)(&computation, &mut collected).context(
        "cannot compile bytecode with the image's Python; without `bytecode = true` a build runs nothing",
    )?;
    collected.rewind()?;

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), lower)?;
    tarball::read(collected, &mut |result| {
        tarball::read(result.body.reader(), &mut |entry| {
            let is_bytecode =
                matches!(entry.meta.kind, Kind::File { .. }) && entry.path.name().ends_with(b".pyc");
            ensure!(is_bytecode, "the image's Python made /{}, which is no bytecode", entry.path);
            writer.add(Entry { meta: entry.meta.normalized(), ..entry })
        })
    })?;
    builder.keep(key, &name, Some(writer.finish()?), ())
}
