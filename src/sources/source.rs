//! The interface of a source: pins in, entries out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::cache::Store;
use crate::model::{
    Component, ImageRequest, Input, Lock, Pin, PinSet, Plan, Platform, Recipe, Sha256, Table,
};
use crate::net::{Download, Fetcher};
use crate::oci::Entry;
use crate::util::Address;

/// Components with their names.
pub type Components = [(String, Component)];

/// One of the forms in which NVIDIA ships a toolkit.
pub trait Source: Sync {
    /// The source's pinner; `None` if the source has no downloads.
    fn pinner(&self) -> Option<&dyn Pinner>;

    /// The inputs that supply the `chosen` components, using only pins that `lock` already has.
    fn inputs(
        &self,
        request: &ImageRequest,
        chosen: &Components,
        lock: &Lock,
        store: &Store,
    ) -> Result<Inputs>;

    /// The address that the recipe gives for a pinned file.
    fn address(&self, _pin: &Pin, _recipe: &Recipe, _platform: Platform) -> Option<Address> {
        None
    }

    fn download(&self, pin: &Pin, address: Option<Address>, _platform: Platform) -> Download {
        Download::new(pin, address)
    }

    /// Whether a pinned file can contribute to a component's runtime layer or, without `is_runtime`, to its
    /// development layer.
    fn contributes_to(&self, _pin: &Pin, _component: &str, _is_runtime: bool) -> bool {
        true
    }

    /// Passes the input's entries to `sink`.
    fn read<'a>(&self, fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()>;
}

/// An input of a plan, ready to be read.
#[derive(Clone, Copy)]
pub struct FetchedInput<'a> {
    pub plan: &'a Plan,
    pub input: &'a Input,
    /// The verified download of each of the input's pins.
    pub files: &'a [PathBuf],
    pub store: &'a Store,
}

/// Adds a source's downloads to a lock.
pub trait Pinner: Sync {
    fn table(&self) -> Table;

    /// The pin sets that `components` need from that table.
    fn needs(&self, request: &ImageRequest, components: &Components) -> Vec<SetNeed>;

    /// Describes the pins that `set` lacks, as a phrase to follow "the lock lacks".
    fn missing(&self, need: &SetNeed, set: &PinSet) -> Option<(String, Reason)>;

    /// Returns `set` with the missing pins added.
    fn resolve(&self, need: &SetNeed, set: &PinSet, fetcher: &Fetcher) -> Result<PinSet>;

    /// The origin of a pin made on first use, as a phrase to follow the pin's name.
    fn pin_origin(&self) -> &'static str {
        ""
    }

    /// Whether `lock --update` can find newer versions.
    fn can_update(&self) -> bool {
        false
    }

    /// Updates `set` to match the recipe, without using the network.
    fn tidy(&self, _need: &SetNeed, set: &PinSet) -> PinSet {
        set.clone()
    }
}

/// The pins that one set of a lock must hold. Needs for the same set are merged.
#[derive(Clone, Debug)]
pub struct SetNeed {
    pub set: String,
    /// The names of the pins.
    pub names: BTreeSet<String>,
    /// The add-on that the set is for; `None` for the toolkit.
    pub addon: Option<String>,
    pub request: ImageRequest,
}

impl SetNeed {
    pub fn not_in(&self, set: &PinSet) -> Vec<&str> {
        self.names.iter().map(String::as_str).filter(|name| !set.has(name)).collect()
    }
}

/// The reason why a lock lacks a pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The recipe and the lock disagree.
    Missing,
    /// The first build pins the file, by design.
    FirstUse,
    /// No checksum is public, and only `cudaimg lock RECIPE` records one.
    Unpublished,
}

impl Reason {
    /// A phrase such as "the wheels a, b"; `None` if there are no names.
    pub fn of(self, noun: &str, names: &[&str]) -> Option<(String, Self)> {
        (!names.is_empty()).then(|| (format!("{noun} {}", names.join(", ")), self))
    }
}

/// The pins for `names`, skipping any that NVIDIA does not publish. `kind` is the noun for errors.
pub fn pins_named(request: &ImageRequest, set: &PinSet, kind: &str, names: &[String]) -> Result<Vec<Pin>> {
    if let Some(name) = names.iter().find(|name| !set.has(name)) {
        anyhow::bail!(request.not_pinned(format_args!("the {kind} {name}")));
    }
    Ok(names.iter().filter_map(|name| set.get(name)).cloned().collect())
}

/// A source's part of a plan.
#[derive(Default)]
pub struct Inputs {
    pub inputs: Vec<Input>,
    /// The paths of local inputs, by their hashes.
    pub local: BTreeMap<Sha256, PathBuf>,
    /// Links to add to those of the source's layout.
    pub links: BTreeMap<String, String>,
}

/// Receives entries, with their paths in the download. Of two entries for one path, the first wins.
pub trait Sink<'a> {
    /// Declares the content of the next entries. The default is `Content::Toolkit`.
    fn begin(&mut self, content: Content<'a>) -> Result<()>;
    fn add(&mut self, entry: Entry) -> Result<()>;
    /// Warns now, and in every later build that reuses these layers.
    fn warn(&mut self, message: String);
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    /// Several components, told apart by their `paths`.
    Toolkit,
    /// One component alone. `package` fills in a rule's `{wheel}`.
    Component { name: &'a str, package: &'a str },
    /// The patch of this name, which overrides all later entries.
    Patch(&'a str),
}
