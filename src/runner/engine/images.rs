//! Moves images into and out of an engine.

use std::io::{self, BufWriter, Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use bollard::errors::Error;
use bollard::models::ImageInspect;
use bollard::query_parameters::{ImportImageOptions, RemoveImageOptions, TagImageOptions};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use itertools::Itertools;
use oci_spec::image::Descriptor;
use rayon::prelude::*;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;

use super::Engine;
use crate::cache::Store;
use crate::model::Healthcheck;
use crate::oci::{self, Blobs, Image, Name, Variant};
use crate::runner::job::LoadedImage;
use crate::util::{locked, printable, report};

const CHUNK: usize = 1 << 20;

impl Engine {
    pub(super) fn load_variant(
        &self,
        image: &Image,
        variant: Variant,
        names: &[String],
    ) -> Result<LoadedImage> {
        let parsed = Name::parse_all(names)?;
        if let Some(existing) = self.find_variant(&variant)? {
            parsed.iter().try_for_each(|name| self.tag(&existing.id, name))?;
            return Ok(existing);
        }
        // Podman reads an archive with several names in Docker's format, in which no layer may be left out.
        let first_name = &names[..names.len().min(1)];
        let failure = || format!("cannot load the image into {}", self.info);
        // Podman finds a health check only in Docker's format.
        let docker_only =
            self.info.podman && Healthcheck::in_config(&image.parse(variant.manifest.config())?).is_some();
        let send = |layers| self.send(image, &variant, first_name, layers, docker_only).with_context(failure);
        let all = variant
            .manifest
            .layers()
            .iter()
            .unique_by(|layer| layer.digest().as_ref())
            .cloned()
            .collect_vec();
        let missing = if docker_only { all.clone() } else { self.missing_layers(image, &variant, &parsed) };
        let mut sent = send(&missing)?;
        if sent.is_err() && missing.len() < all.len() {
            report::note(format_args!("{} did not take the new layers alone.", self.info));
            sent = send(&all)?;
        }
        sent.with_context(failure)?;
        let unlisted = || format!("{} took the image, but does not list it", self.info);
        let loaded = self.find_variant(&variant)?.with_context(unlisted)?;
        parsed.iter().skip(1).try_for_each(|name| self.tag(&loaded.id, name))?;
        Ok(loaded)
    }

    pub(super) fn named(&self, name: &str) -> Result<LoadedImage> {
        let missing = || format!("{} holds no image named `{name}`; `docker images` lists them", self.info);
        self.find(name)?.with_context(missing)
    }

    /// Copies an image into the cache's scratch folder, where it stays until it is dropped.
    pub fn save(&self, name: &str, store: &Store) -> Result<Image> {
        let existing = self.named(name)?;
        let file = store.writing(NamedTempFile::new_in(store.temp_dir()))?;
        let progress = report::progress("Reading", name, None);
        self.receive(self.docker.export_image(&existing.id), progress.wrap_write(file.as_file()))
            .with_context(|| format!("cannot copy `{name}` into {}", store.temp_dir().display()))?;
        let Image { root, blobs } = oci::open_local(&file.path().to_string_lossy())?;
        Ok(Image { root, blobs: Arc::new(Saved { blobs, _file: file }) })
    }

    /// An image's ID is its configuration's digest, or with containerd's store its manifest's.
    fn find_variant(&self, variant: &Variant) -> Result<Option<LoadedImage>> {
        match self.find(variant.manifest.config().digest().as_ref())? {
            None => self.find(variant.descriptor.digest().as_ref()),
            found => Ok(found),
        }
    }

    fn find(&self, name: &str) -> Result<Option<LoadedImage>> {
        self.inspect(name)?.map(LoadedImage::from_reply).transpose()
    }

    pub(super) fn inspect(&self, name: &str) -> Result<Option<ImageInspect>> {
        // The name becomes part of the request's path.
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        ensure!(
            name.chars().all(plain) && !name.split('/').any(|part| matches!(part, "" | "." | "..")),
            "{name:?} is not the name of an image"
        );
        self.call(async {
            match self.docker.inspect_image(name).await {
                Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
                reply => reply.map(Some),
            }
        })
    }

    fn tag(&self, id: &str, name: &Name) -> Result<()> {
        let repository = name.familiar().rsplit_once(':').map(|(repository, _)| repository.to_owned());
        let options = TagImageOptions { repo: repository, tag: Some(name.tag().to_owned()) };
        self.call(self.docker.tag_image(id, Some(options)))
            .with_context(|| format!("cannot name the image `{name}`"))
    }

    /// Loads an archive that holds only `layers`. The inner error is the engine's, the outer this machine's.
    fn send(
        &self,
        image: &Image,
        variant: &Variant,
        names: &[String],
        layers: &[Descriptor],
        docker_only: bool,
    ) -> Result<Result<()>> {
        layers.par_iter().try_for_each(|layer| image.blobs.pull_into_cache(layer))?;
        let single = Image { root: variant.descriptor.clone(), blobs: image.blobs.clone() };
        let (count, all) = (layers.len(), variant.manifest.layers().len());
        let size = layers.iter().map(Descriptor::size).fold(0, u64::saturating_add);
        let what = format!("{count} of {all} layers into {}", self.info);
        let reply = self.import(|pipe| {
            let progress = report::progress("Loading", &what, Some(size));
            oci::write_thin_archive(&single, names, layers, docker_only, progress.wrap_write(pipe))
        })?;
        // containerd's store reports this failure as a progress message.
        let failure = match reply {
            Ok(lines) => lines.into_iter().find(|line| line.starts_with("Error unpacking image")),
            Err(error) => return Ok(Err(error)),
        };
        let Some(failure) = failure else { return Ok(Ok(())) };
        // The engine keeps the broken image, and the next load would take it for complete.
        if let Some(broken) = self.find_variant(variant)? {
            let options = RemoveImageOptions { force: true, ..Default::default() };
            let _ = self.call(self.docker.remove_image(&broken.id, Some(options), None));
        }
        Ok(Err(anyhow!("{}; its disk may be full", printable(failure.trim()))))
    }

    /// Streams an archive to the engine without writing it to disk, and returns the reply.
    fn import(&self, write: impl FnOnce(&mut dyn Write) -> Result<()> + Send) -> Result<Result<Vec<String>>> {
        let (sender, receiver) = mpsc::channel(4);
        let receiver = Arc::new(Mutex::new(receiver));
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let mut pipe = BufWriter::with_capacity(CHUNK, Pipe(sender.clone()));
                let written = write(&mut pipe).and_then(|()| Ok(pipe.flush()?));
                // An error aborts the request, so the engine never accepts a truncated archive.
                let aborted =
                    written.is_err() && sender.blocking_send(Err(io::ErrorKind::Other.into())).is_ok();
                drop(sender);
                // An engine unpacks only after it has read the whole archive, and unpacking takes most of the time.
                let waiting = || report::busy(format!("Waiting for {} to unpack", self.info));
                if aborted { written.map(|()| None) } else { Ok(written.is_ok().then(waiting)) }
            });
            let source = receiver.clone();
            let body = stream::poll_fn(move |context| locked(&source).poll_recv(context));
            let options = ImportImageOptions { quiet: true, platform: None };
            // A failure may be the reply's last message.
            let reply =
                self.call(self.docker.import_image_stream(options, body, None).try_collect::<Vec<_>>());
            // An engine that refuses early would leave the writer waiting.
            locked(&receiver).close();
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(reply.map(|lines| lines.into_iter().filter_map(|line| line.stream).collect()))
        })
    }
}

impl LoadedImage {
    fn from_reply(reply: ImageInspect) -> Result<Self> {
        let config = reply.config.unwrap_or_default();
        let variables = config.env.iter().flatten().filter_map(|variable| variable.split_once('='));
        let diff_ids = reply.root_fs.and_then(|root| root.layers).unwrap_or_default();
        Ok(Self {
            id: reply.id.context("the engine gave no ID for the image")?,
            platform: reply.architecture.unwrap_or_default().parse()?,
            env: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            labels: config.labels.into_iter().flatten().collect(),
            user: config.user.filter(|user| !user.is_empty()),
            entrypoint: config.entrypoint.unwrap_or_default(),
            cmd: config.cmd.unwrap_or_default(),
            folder: config.working_dir.filter(|folder| !folder.is_empty()),
            layers: diff_ids.iter().map(|id| id.parse()).collect::<Result<_>>()?,
        })
    }
}

struct Pipe(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps an archive on disk for as long as its blobs are in use.
struct Saved {
    blobs: Arc<dyn Blobs>,
    _file: NamedTempFile,
}

impl Blobs for Saved {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        self.blobs.open(blob)
    }
}
