//! The toolkit's part of a record.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::model::image_name::Local;
use crate::model::lock::Pin;
use crate::model::recipe::{Component, Flavor, Layout};
use crate::model::source_kind::SourceKind;

/// The component that gets the paths that no other component claims.
pub const FALLBACK_COMPONENT: &str = "misc";
/// At most this many pairs of braces in a glob are expanded. The rest of the glob is treated as a wildcard.
const MAX_BRACES: usize = 4;

/// Globs of paths below the toolkit's root, by the component that claims them.
pub type Claims = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toolkit {
    /// The source of every component but the add-ons.
    pub source: SourceKind,
    pub inputs: Vec<Input>,
    /// The layouts of the sources in use, with their placeholders filled in.
    pub layouts: BTreeMap<SourceKind, Layout>,
    pub selected: BTreeMap<String, Selected>,
    /// The claims that divide an input that holds many components.
    pub claims: Claims,
}

/// Files that are read together, in one pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub source: SourceKind,
    /// The component that gets the whole input. With `None`, the input is shared by the components that have
    /// no input of their own.
    pub component: Option<String>,
    pub pins: Vec<Pin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<Local>,
    /// Whether the input gives only the component's run-time layer. The toolkit's source gives the rest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub libraries_only: bool,
}

/// The settings that split a component into its run-time and development layers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selected {
    /// `None` for an add-on.
    pub flavor: Option<Flavor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runtime_files: Vec<String>,
    /// Whether the development layer is needed at run time too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_run_time_headers: bool,
}

impl Input {
    pub fn new(source: SourceKind, component: Option<&str>, pins: Vec<Pin>) -> Self {
        Self { source, component: component.map(str::to_owned), pins, folder: None, libraries_only: false }
    }
}

impl Toolkit {
    /// Keeps only the parts of `layouts` and `components` that can change a file.
    pub fn new(
        source: SourceKind,
        mut inputs: Vec<Input>,
        mut layouts: BTreeMap<SourceKind, Layout>,
        components: &BTreeMap<String, Component>,
        selected: &BTreeSet<String>,
        headers: &BTreeSet<String>,
    ) -> Self {
        inputs.sort_by(|a, b| a.component.cmp(&b.component));
        layouts.retain(|kind, _| *kind == source || inputs.iter().any(|input| input.source == *kind));
        for layout in layouts.values_mut() {
            layout.rules.iter_mut().flat_map(|rule| &mut rule.drop).for_each(String::clear);
            layout.edits.iter_mut().for_each(|edit| edit.why.clear());
        }
        let mut described = BTreeMap::new();
        for (name, component) in components.iter().filter(|(name, _)| selected.contains(*name)) {
            let (flavor, runtime_files) = (component.flavor, component.runtime_files.clone());
            let has_run_time_headers = headers.contains(name);
            described.insert(name.clone(), Selected { flavor, runtime_files, has_run_time_headers });
        }
        let all = Self { source, inputs, layouts, selected: described, claims: claims_of(components) };
        let shared = all.inputs.iter().filter(|input| input.component.is_none());
        Self { claims: all.claims_on(shared.flat_map(|input| all.components_of(input))), ..all }
    }

    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.inputs.iter().flat_map(|input| &input.pins)
    }

    pub fn layout(&self, source: SourceKind) -> &Layout {
        &self.layouts[&source]
    }

    /// The links to folders that every image of this toolkit has.
    pub fn links(&self) -> &BTreeMap<String, String> {
        &self.layout(self.source).links
    }

    pub fn own_input(&self, component: &str) -> Option<&Input> {
        self.inputs
            .iter()
            .find(|input| input.component.as_deref() == Some(component) && !input.libraries_only)
    }

    /// The input that gives only a component's run-time layer, if there is one.
    pub fn libraries_input(&self, component: &str) -> Option<&Input> {
        let mut inputs = self.inputs.iter().rev().filter(|input| input.libraries_only);
        let is_addon = self.selected.get(component).is_some_and(|selected| selected.flavor.is_none());
        // The shared input is sorted first, and so is found last.
        inputs.find(|input| input.component.as_deref().map_or(!is_addon, |own| own == component))
    }

    /// The selected components that come from `input`.
    pub fn components_of<'a>(&'a self, input: &'a Input) -> impl Iterator<Item = &'a String> {
        self.selected.keys().filter(|name| match &input.component {
            Some(own) => own == *name,
            None if input.libraries_only => {
                self.libraries_input(name).is_some_and(|own| own.component.is_none())
            }
            None => self.own_input(name).is_none(),
        })
    }

    /// The claims of these components, and the overlapping claims that could win. The longest glob wins a path.
    pub fn claims_on<'a>(&self, components: impl IntoIterator<Item = &'a String>) -> Claims {
        let components = components.into_iter().collect_vec();
        let own = components.iter().filter_map(|name| self.claims.get(*name)).flatten();
        let own = own.map(|glob| (glob.len(), self.prefixes(glob))).collect_vec();
        let has_fallback = components.iter().any(|name| *name == FALLBACK_COMPONENT);
        let competes = |glob: &String| {
            let theirs = self.prefixes(glob);
            let beaten = own.iter().filter(|(length, _)| *length <= glob.len()).flat_map(|(_, ours)| ours);
            beaten.cartesian_product(&theirs).any(|(a, b)| a.starts_with(b) || b.starts_with(a))
        };
        let mut claims = self.claims.clone();
        claims.values_mut().for_each(|globs| globs.retain(|glob| has_fallback || competes(glob)));
        claims.retain(|_, globs| !globs.is_empty());
        claims
    }

    /// Every path that `glob` claims starts with one of these prefixes, before or after links are followed.
    fn prefixes(&self, glob: &str) -> Vec<String> {
        let written = literal_prefixes(glob, MAX_BRACES);
        let linked = written.iter().cartesian_product(self.links()).filter_map(|(prefix, (link, target))| {
            let rest = prefix.strip_prefix(link.as_str()).or(link.starts_with(prefix).then_some(""))?;
            Some(format!("{target}{rest}"))
        });
        linked.chain(written.clone()).collect()
    }
}

pub fn claims_of(components: &BTreeMap<String, Component>) -> Claims {
    components.iter().map(|(name, component)| (name.clone(), component.paths.clone())).collect()
}

fn literal_prefixes(glob: &str, braces: usize) -> Vec<String> {
    let (start, rest) = glob.split_at(glob.find(['*', '?', '[', '{', '\\']).unwrap_or(glob.len()));
    match rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        Some((choices, end)) if braces > 0 && !choices.contains(['{', '[', '\\']) && choices.len() < 200 => {
            let expanded = choices.split(',').map(|choice| format!("{start}{choice}{end}"));
            expanded.unique().flat_map(|glob| literal_prefixes(&glob, braces - 1)).unique().collect()
        }
        _ => vec![start.to_owned()],
    }
}
