//! Add-ons that come as one tar archive each, as cuDNN did before CUDA 11.

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::expansion;
use super::source::{Components, Content, FetchedInput, Inputs, Pinner, Reason, SetNeed, Sink, Source};
use crate::cache::Store;
use crate::model::{ImageRequest, Input, Lock, Pin, PinSet, Platform, Recipe, SourceKind, Table, lock};
use crate::net::Fetcher;
use crate::oci::tarball;
use crate::util::Address;

pub struct Archives;

impl Source for Archives {
    fn pinner(&self) -> Option<&dyn Pinner> {
        Some(self)
    }

    fn inputs(&self, request: &ImageRequest, chosen: &Components, lock: &Lock, _: &Store) -> Result<Inputs> {
        let mut inputs = Vec::new();
        for (name, _) in chosen {
            let pin = request.archive(name, lock)?.clone();
            inputs.push(Input::new(SourceKind::Archive, Some(name), vec![pin]));
        }
        Ok(Inputs { inputs, ..Inputs::default() })
    }

    fn address(&self, pin: &Pin, recipe: &Recipe, _: Platform) -> Option<Address> {
        let folder = recipe.component.get(&pin.name)?.archive_url.as_ref()?;
        Some(folder.join(&pin.file))
    }

    fn read<'a>(&self, fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()> {
        read_archives(fetched, sink)
    }
}

/// Reads the tar files of one component.
pub fn read_archives<'a>(fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()> {
    let FetchedInput { input, files, .. } = fetched;
    let name = input.component.as_deref().context("the record has archives of no component")?;
    for (pin, file) in input.pins.iter().zip(files) {
        sink.begin(Content::Component { name, package: &pin.name })?;
        let file = fs_err::File::open(file)?;
        let mut bytes_left = expansion::limit(file.metadata()?.len());
        let read = tarball::read(tarball::decompress_on_all_cores(file)?, &mut |entry| {
            bytes_left = bytes_left.checked_sub(entry.meta.size()).with_context(|| {
                format!("it unpacks to over {} times its size, which is the limit", expansion::MAX_FACTOR)
            })?;
            sink.add(entry)
        });
        read.with_context(|| {
            format!("cannot unpack {}, though it is the file that the lock pins", pin.file_name())
        })?;
    }
    Ok(())
}

impl Pinner for Archives {
    fn table(&self) -> Table {
        Table::Archives
    }

    fn needs(&self, request: &ImageRequest, components: &Components) -> Vec<SetNeed> {
        let set = lock::runfile_set(&request.loaded.version, request.platform);
        let names = components.iter().map(|(name, _)| name.clone()).collect();
        vec![SetNeed { set, names, addon: None, request: request.clone() }]
    }

    fn missing(&self, need: &SetNeed, set: &PinSet) -> Option<(String, Reason)> {
        Reason::Missing.of("an archive of", &need.not_in(set))
    }

    /// No index lists these archives, so no new pin can be resolved.
    fn resolve(&self, need: &SetNeed, set: &PinSet, _: &Fetcher) -> Result<PinSet> {
        let addons = need.not_in(set).iter().join(" or ");
        bail!("no checksum is known of a {addons} for CUDA {}; add your copy with `files`", need.set)
    }
}
