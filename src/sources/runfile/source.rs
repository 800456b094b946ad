use std::error::Error;
use std::io;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::origin::RunfileOrigin;
use super::own_files::{has_own_runfiles, pair_with_pins};
use super::patch::UnusablePatch;
use super::reader::Runfile;
use crate::cache::Store;
use crate::model::lock::{self, role};
use crate::model::{
    Flavor, ImageRequest, Input, Lock, Pin, PinSet, Platform, Recipe, RunfileUrls, SAMPLES, SourceKind,
    Strength, Table,
};
use crate::net::{Download, Fetcher};
use crate::sources::source::{
    Components, Content, FetchedInput, Inputs, Pinner, Reason, SetNeed, Sink, Source,
};
use crate::util::{Address, report};

/// One runfile holds the whole toolkit. Patches, tools and an SDK may come beside it.
pub struct Runfiles;

impl Source for Runfiles {
    fn pinner(&self) -> Option<&dyn Pinner> {
        Some(self)
    }

    fn inputs(&self, request: &ImageRequest, _: &Components, lock: &Lock, _: &Store) -> Result<Inputs> {
        let version = &request.loaded.version;
        let pins = &lock.set(Table::Runfiles, &lock::runfile_set(version, request.platform)).pins;
        ensure!(!pins.is_empty(), request.not_pinned(format_args!("the runfiles of CUDA {version}")));
        let paths = pair_with_pins(&request.from, pins)?;
        let local = pins.iter().zip(paths).filter_map(|(pin, path)| pin.sha256.zip(path)).collect();
        let needed = pins.iter().filter(|pin| is_needed(request, &pin.name)).cloned().collect();
        Ok(Inputs { inputs: vec![Input::new(SourceKind::Runfile, None, needed)], local, ..Inputs::default() })
    }

    fn address(&self, pin: &Pin, recipe: &Recipe, platform: Platform) -> Option<Address> {
        recipe.runfile.urls.get(&platform)?.of_file(pin.file_name())
    }

    fn download(&self, pin: &Pin, address: Option<Address>, _: Platform) -> Download {
        Download::new(pin, RunfileOrigin(address))
    }

    /// The SDK and the tools come only with some selections, and feed only their own layers.
    fn contributes_to(&self, pin: &Pin, component: &str, is_runtime: bool) -> bool {
        match pin.name.as_str() {
            role::SDK => component == SAMPLES,
            role::TOOLS => !is_runtime,
            _ => true,
        }
    }

    fn read<'a>(&self, fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()> {
        let FetchedInput { plan, input, files, .. } = fetched;
        let (patches, others): (Vec<_>, Vec<_>) =
            input.pins.iter().zip(files).partition(|(pin, _)| pin.name == role::PATCH);
        // The first entry for a path wins, so the last patch goes first.
        for (pin, path) in patches.into_iter().rev() {
            read_patch(path, pin.file_name(), sink)?;
        }
        for (pin, path) in others.into_iter().sorted_by_key(|(pin, _)| pin.name == role::SDK) {
            let file = Runfile::open(path, pin.file_name())?;
            let progress = report::progress("reading", pin.file_name(), Some(file.size()));
            let sdk = Content::Component { name: SAMPLES, package: role::SDK };
            sink.begin(if pin.name == role::SDK { sdk } else { Content::Toolkit })?;
            let mut version_checked = pin.name != role::TOOLKIT;
            file.read(&plan.toolkit.layout(input.source).nested, &progress, &mut |entry| {
                version_checked = version_checked || file.check_version(&entry.path, &plan.version)?;
                sink.add(entry)
            })?;
        }
        Ok(())
    }
}

impl Pinner for Runfiles {
    fn table(&self) -> Table {
        Table::Runfiles
    }

    fn needs(&self, request: &ImageRequest, _: &Components) -> Vec<SetNeed> {
        let set = lock::runfile_set(&request.loaded.version, request.platform);
        let names =
            role::ALL.into_iter().filter(|role| is_needed(request, role)).map(str::to_owned).collect();
        vec![SetNeed { set, names, addon: None, request: request.clone() }]
    }

    fn missing(&self, need: &SetNeed, set: &PinSet) -> Option<(String, Reason)> {
        if set.pins.is_empty() {
            return Reason::Missing.of("the runfiles of", &[&need.set]);
        }
        // A user's recipe may name other files than the shipped one does.
        let is_in = |file: &str, set: &PinSet| set.pins.iter().any(|pin| is_pin_of(pin, file));
        let unpinned = recipe_files(need)
            .map(|(_, file)| file)
            .filter(|file| !has_own_runfiles(set) && !is_in(file, set));
        let unknown = unpinned.filter(|file| !Lock::shipped().runfiles.values().any(|set| is_in(file, set)));
        let incomplete = set.pins.iter().filter(|pin| is_incomplete(need, pin));
        let has_md5 = Strength::of(incomplete.clone()) == Strength::Md5;
        let reason = if has_md5 { Reason::FirstUse } else { Reason::Unpublished };
        let incomplete = reason.of("the SHA-256 of", &incomplete.map(|pin| pin.file.as_str()).collect_vec());
        Reason::Missing.of("the runfiles", &unknown.collect_vec()).or(incomplete)
    }

    fn pin_origin(&self) -> &'static str {
        ", which matches NVIDIA's MD5,"
    }

    /// Fetches each needed file that has no SHA-256, checks it against its pin, and completes the pin.
    fn resolve(&self, need: &SetNeed, set: &PinSet, fetcher: &Fetcher) -> Result<PinSet> {
        let ImageRequest { loaded, platform, from, .. } = &need.request;
        let mut pins = set.pins.clone();
        let paths = pair_with_pins(from, &pins)?;
        let incomplete = pins.iter_mut().zip(paths).filter(|(pin, _)| is_incomplete(need, pin)).collect_vec();
        let downloads = incomplete.iter().map(|(pin, path)| Download {
            given: path.clone(),
            ..self.download(pin, self.address(pin, &loaded.recipe, *platform), *platform)
        });
        let files = fetcher.fetch_unpinned(&downloads.collect_vec())?;
        for ((pin, _), file) in incomplete.into_iter().zip(files) {
            if pin.md5.is_none() {
                Runfile::open(&file.path, &pin.file)?.diagnose(&loaded.version)?;
            }
            *pin = file.complete_pin(pin);
        }
        Ok(PinSet::of(pins))
    }

    /// A pin for each of the recipe's addresses, taken from `set` where that has one.
    fn tidy(&self, need: &SetNeed, set: &PinSet) -> PinSet {
        let pin = |(role, file)| {
            let known = set.pins.iter().find(|pin| is_pin_of(pin, file) && pin.name == role);
            known.cloned().unwrap_or_else(|| Pin::new(role, &need.request.loaded.version, file))
        };
        if has_own_runfiles(set) { set.clone() } else { PinSet::of(recipe_files(need).map(pin).collect()) }
    }
}

/// Whether the request needs the runfile of this role.
fn is_needed(request: &ImageRequest, role: &str) -> bool {
    match role {
        role::SDK => request.components.contains(SAMPLES),
        role::TOOLS => request.flavor == Flavor::Devel,
        _ => true,
    }
}

/// Compares the names without the query that some addresses end in.
fn is_pin_of(pin: &Pin, file: &str) -> bool {
    pin.file.split('?').next() == Some(file)
}

fn is_incomplete(need: &SetNeed, pin: &Pin) -> bool {
    pin.sha256.is_none() && need.names.contains(&pin.name)
}

/// The role and file name of each of the recipe's addresses.
fn recipe_files(need: &SetNeed) -> impl Iterator<Item = (&'static str, &str)> {
    let urls = need.request.loaded.recipe.runfile.urls.get(&need.request.platform);
    urls.into_iter().flat_map(RunfileUrls::by_role).map(|(role, url)| (role, url.file_name()))
}

fn read_patch<'a>(path: &Path, name: &'a str, sink: &mut dyn Sink<'a>) -> Result<()> {
    let unusable = |cause| UnusablePatch { name: name.to_owned(), cause };
    let opened = Runfile::open(path, name).and_then(|file| Ok((file.patch_manifest()?, file)));
    let (manifest, file) = match opened {
        Ok(opened) => opened,
        Err(error) if is_machine_error(&error) => return Err(error),
        Err(error) => bail!(unusable(format!("{error:#}"))),
    };
    // A skipped line may be the one that should install the file.
    if let ([line, ..], [file, ..]) = (&manifest.skipped[..], &manifest.unnamed[..]) {
        bail!(unusable(format!("nothing installs its {file}, and the manifest's line {line}")));
    }
    for line in &manifest.skipped {
        sink.warn(format!("in the patch {name}, the manifest's line {line}"));
    }
    let progress = report::progress("reading", name, Some(file.size()));
    sink.begin(Content::Patch(name))?;
    file.read_patch(&manifest, &progress, &mut |entry| sink.add(entry))
}

/// Whether the error is the machine's, not the patch's. Skipping a patch for such an error would make the
/// image depend on the machine.
fn is_machine_error(error: &anyhow::Error) -> bool {
    let is_xz_memory =
        |cause: &(dyn Error + 'static)| cause.downcast_ref() == Some(&liblzma::stream::Error::Mem);
    error.chain().any(|cause| match cause.downcast_ref::<io::Error>() {
        Some(cause) => {
            cause.raw_os_error().is_some()
                || cause.kind() == io::ErrorKind::OutOfMemory
                || cause.get_ref().is_some_and(|inner| is_xz_memory(inner))
        }
        None => is_xz_memory(cause),
    })
}
