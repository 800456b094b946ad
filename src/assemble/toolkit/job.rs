//! The jobs that build a toolkit's layers, each of which reads one input once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::owner::{Part, PartKind};
use super::packer::Packer;
use super::patches::Patches;
use crate::assemble::notes::Notes;
use crate::cache::Store;
use crate::model::{ImagePath, Input, Pin, Plan, Sha256, SourceKind};
use crate::oci::{Encoding, Entry, Kind, Layer, Meta, Tree};
use crate::sources::{Content, FetchedInput, Sink, UnusablePatch, source_of};

/// One input, and the parts that the image takes from it.
pub struct PackJob<'a> {
    plan: &'a Plan,
    pub input: &'a Input,
    /// The base's entries that can affect the toolkit's layers.
    lower: Tree,
    pub parts: BTreeSet<Part>,
}

impl<'a> PackJob<'a> {
    pub fn all(plan: &'a Plan, base: &Tree) -> Result<Vec<Self>> {
        let lower = around_toolkit(plan, base)?;
        let job = |input| {
            let parts =
                plan.toolkit.components_of(input).flat_map(|component| Part::selected(plan, component));
            let is_own = |part: &Part| {
                let has_own_input =
                    part.kind == PartKind::Runtime && plan.toolkit.libraries_input(&part.component).is_some();
                has_own_input == input.libraries_only
            };
            Self { plan, input, lower: lower.clone(), parts: parts.filter(is_own).collect() }
        };
        Ok(plan.toolkit.inputs.iter().map(job).collect())
    }

    pub fn label(&self) -> String {
        self.input.component.clone().unwrap_or_else(|| format!("CUDA {}", self.plan.version))
    }

    /// The cache key of one part's layer, which is the same whatever else is selected.
    pub fn key(&self, part: &Part) -> Result<Sha256> {
        let (Input { source, pins, folder, component, .. }, toolkit) = (self.input, &self.plan.toolkit);
        let feeds = |pin: &&Pin| {
            source_of(*source).contributes_to(pin, &part.component, part.kind == PartKind::Runtime)
        };
        let files = Vec::from_iter(pins.iter().filter(feeds).map(|pin| (&pin.name, pin.sha256)));
        let place = (self.plan.root(), self.plan.platform, Vec::from_iter(self.lower.iter()));
        let claims = component.is_none().then(|| toolkit.claims_on([&part.component]));
        let selected = &toolkit.selected[&part.component];
        let rules =
            (toolkit.layout(*source), toolkit.links(), claims, selected.flavor, &selected.runtime_files);
        let key = Encoding::of(self.plan).key(&(part, source, files, folder, place, rules))?;
        let linked =
            Vec::from_iter(pins.iter().filter_map(|pin| Some((&pin.name, self.plan.installed_in(pin)?))));
        if linked.is_empty() { Ok(key) } else { Sha256::of_json(&(key, linked)) }
    }

    /// Builds the layers of `self.parts` from the input's downloads.
    pub fn run(&self, store: &Store, files: &[PathBuf]) -> Result<BTreeMap<Part, (Option<Layer>, Notes)>> {
        let layout = self.plan.toolkit.layout(self.input.source);
        let mut packer = Packer::new(self.plan, layout, store, &self.lower, &self.parts)?;
        for part in self.parts.iter().filter(|_| self.input.source == SourceKind::Wheels) {
            packer.wheel_keys.insert(part.clone(), self.key(part)?);
        }
        let (patches, input) = (Patches::default(), self.input);
        let mut sink = PatchingSink { packer, patches, input, content: Content::Toolkit };
        source_of(input.source).read(FetchedInput { plan: self.plan, input, files, store }, &mut sink)?;
        sink.begin(Content::Toolkit)?;
        sink.patches.finish(&mut sink.packer)?;
        sink.packer.finish()
    }
}

struct PatchingSink<'a> {
    packer: Packer<'a>,
    patches: Patches,
    input: &'a Input,
    content: Content<'a>,
}

impl<'a> Sink<'a> for PatchingSink<'a> {
    fn begin(&mut self, content: Content<'a>) -> Result<()> {
        if let Content::Patch(name) = std::mem::replace(&mut self.content, content)
            && !self.patches.end_patch()
        {
            let cause = "neither a manifest nor a rule gives its files a place. `cudaimg inspect` shows them";
            bail!(UnusablePatch { name: name.to_owned(), cause: cause.to_owned() });
        }
        self.packer.package = None;
        let mut pin = self.input.pins.first();
        if let Content::Component { name, package } = content {
            pin = self.input.pins.iter().find(|pin| pin.name == package);
            self.packer.package = Some((package, name));
        }
        self.packer.installed_in = pin.and_then(|pin| self.packer.plan.installed_in(pin));
        Ok(())
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        match self.content {
            Content::Patch(name) => self.patches.add(&mut self.packer, name, entry),
            _ => self.patches.add_unpatched(&mut self.packer, entry),
        }
    }

    fn warn(&mut self, message: String) {
        self.packer.notes.warnings.insert(message);
    }
}

/// The base's links and unusual folders on the way to the toolkit. Nearly every base has none, so the
/// toolkit's layers are the same on all such bases.
fn around_toolkit(plan: &Plan, base: &Tree) -> Result<Tree> {
    let mut around = Tree::default();
    for passed in base.visited_paths(&ImagePath::new(plan.root())?)? {
        let unusual = base.get(&passed).filter(|node| node.meta != Meta::dir());
        if let Some(node) = unusual {
            ensure!(
                !matches!(node.meta.kind, Kind::File { .. }),
                "the base has a file at /{passed}, where the toolkit needs a folder"
            );
            around.insert(passed, node.clone());
        }
    }
    Ok(around)
}
