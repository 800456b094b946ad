//! Runs programs during a build: a step goes in, and the files that it wrote come out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use oci_spec::image::MediaType;
use rayon::prelude::*;

use super::builder::Builder;
use super::config;
use crate::model::{ImagePath, LayerForm, Platform, Sha256};
use crate::oci::{Body, Entry, Image, Layer, Visit, tarball};
use crate::runner::{ChosenRunner, Collect, Job, Runner, RunnerKind};
use crate::util::text;

/// Under emulation, a large step takes many minutes.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// A command that runs with no network, no GPU and none of the host's files.
pub struct Step<'a> {
    pub platform: Platform,
    /// The layers of the system that the command runs in.
    pub root: Vec<&'a Layer>,
    /// The layers that the command works on, which lie over `root`.
    pub inputs: Vec<&'a Layer>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The folder whose content is the step's result.
    pub capture: &'a str,
}

impl Step<'_> {
    /// The key covers everything that the step's result can depend on.
    pub fn cache_key(&self) -> Result<Sha256> {
        let layers = self.layers().map(|layer| layer.diff_id).collect_vec();
        Sha256::of_json(&(self.platform, layers, &self.command, &self.env, self.capture))
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.root.iter().chain(&self.inputs).copied()
    }
}

pub struct Executor<'a> {
    builder: &'a Builder<'a>,
    runner: Box<dyn Runner>,
}

impl<'a> Executor<'a> {
    /// Prefers the sandbox, which loads no image into an engine. Every runner gives the same entries.
    pub fn open(builder: &'a Builder) -> Result<Self> {
        let open = |kind| ChosenRunner::open(kind, &|| Ok(builder.store.clone()));
        Ok(Self { builder, runner: open(Some(RunnerKind::Sandbox)).or_else(|_| open(None))?.runner })
    }

    /// Passes the captured folder's entries to `visit`: relative to that folder, sorted, and owned by root.
    pub fn run(&self, step: &Step, visit: Visit) -> Result<()> {
        self.check_trees(step)?;
        let image = self.runner.load(&self.image_of(step)?, step.platform, &[])?;
        let job = Job { env: step.env.clone(), ..Job::isolated(&image, step.command.clone(), "/") };
        let mut archive = self.temporary_file()?;
        let collect = Collect { path: step.capture, into: &mut archive };
        let finished = self.runner.run(&job, TIME_LIMIT, Some(collect))?;
        let last_line = text::printable(finished.output.trim_end().lines().last().unwrap_or_default());
        match finished.status {
            Some(0) => self.visit_sorted(archive, visit),
            Some(status) => bail!("it exited with status {status}: {last_line}"),
            None => bail!("it did not end within {} s", TIME_LIMIT.as_secs()),
        }
    }

    /// The step's result goes into the digest, so every unpacked file that it can read is checked first.
    fn check_trees(&self, step: &Step) -> Result<()> {
        let Builder { store, check, form, .. } = *self.builder;
        let layers = step.layers().collect_vec();
        layers.par_iter().try_for_each(|layer| store.discard_damaged_tree(layer.diff_id))?;
        let is_cached =
            |layer: &&Layer| store.tree(layer.diff_id).is_some() || store.holds(layer.digest, check);
        ensure!(
            form == LayerForm::Blob || layers.iter().all(is_cached),
            "an unpacked layer in the cache was damaged, and has been discarded; run the command again"
        );
        Ok(())
    }

    fn image_of(&self, step: &Step) -> Result<Image> {
        let config = config::with_layers(step.platform, step.layers())?.build()?;
        let config = self.builder.put(MediaType::ImageConfig, &config)?;
        let root = self.builder.put_manifest(config, step.layers().map(Layer::descriptor).collect())?;
        Ok(Image { root, blobs: Arc::new(self.builder.network.cache.clone()) })
    }

    /// A runner archives files in its file system's order, which must not reach a layer.
    fn visit_sorted(&self, mut archive: File, visit: Visit) -> Result<()> {
        archive.rewind()?;
        let (mut bodies, mut entries) = (self.temporary_file()?, BTreeMap::new());
        tarball::read(archive, &mut |Entry { path, meta, body }| {
            // The first part of each path is the captured folder's own name.
            if let Some(inside) = path.as_bytes().splitn(2, |&byte| byte == b'/').nth(1) {
                entries.insert(ImagePath::new(inside)?, (meta.normalized(), bodies.stream_position()?));
                self.builder.store.writing(io::copy(&mut body.reader(), &mut bodies))?;
            }
            Ok(())
        })?;
        for (path, (meta, offset)) in entries {
            bodies.seek(SeekFrom::Start(offset))?;
            visit(Entry { body: Body::Plain(&mut (&bodies).take(meta.size())), path, meta })?;
        }
        Ok(())
    }

    fn temporary_file(&self) -> Result<File> {
        self.builder.store.writing(tempfile::tempfile_in(self.builder.store.temp_dir()))
    }
}
