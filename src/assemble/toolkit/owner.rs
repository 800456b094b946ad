//! Assigns each path to a layer. The assignment never depends on which components are selected.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use bstr::ByteSlice;
use serde::Serialize;

use crate::model::{Claims, FALLBACK_COMPONENT, Flavor, Globs, ImagePath, Plan};
use crate::oci::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum PartKind {
    Runtime,
    Development,
}

/// The content of one layer: a component's runtime files or its development files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Part {
    pub component: String,
    #[serde(rename = "half")]
    pub kind: PartKind,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.component, if self.kind == PartKind::Development { "-dev" } else { "" })
    }
}

impl Part {
    /// The parts that an image holds of a selected component.
    pub fn selected(plan: &Plan, component: &str) -> Vec<Self> {
        let part = |kind| Self { component: component.to_owned(), kind };
        let has_development = plan.flavor == Flavor::Devel || has_run_time_headers(plan, component);
        let runtime = has_runtime_part(plan, component).then(|| part(PartKind::Runtime));
        runtime.into_iter().chain(has_development.then(|| part(PartKind::Development))).collect()
    }

    pub fn of(plan: &Plan, component: &str, path: &ImagePath, kind: &Kind) -> Self {
        let mut listed =
            plan.toolkit.selected.get(component).into_iter().flat_map(|found| &found.runtime_files);
        let is_listed = listed.any(|name| name.as_bytes() == path.name());
        let runs = has_runtime_part(plan, component) && (is_listed || is_needed_to_run(path, kind));
        Self {
            component: component.to_owned(),
            kind: if runs { PartKind::Runtime } else { PartKind::Development },
        }
    }

    /// The smallest flavour that holds this part. An add-on has none.
    pub fn flavor(&self, plan: &Plan) -> Option<Flavor> {
        let least = plan.toolkit.selected.get(&self.component)?.flavor?;
        Some(match self.kind {
            PartKind::Runtime => least,
            PartKind::Development if has_run_time_headers(plan, &self.component) => Flavor::Runtime,
            PartKind::Development => Flavor::Devel,
        })
    }
}

fn has_run_time_headers(plan: &Plan, component: &str) -> bool {
    plan.toolkit.selected.get(component).is_some_and(|component| component.has_run_time_headers)
}

fn has_runtime_part(plan: &Plan, component: &str) -> bool {
    plan.toolkit.selected.get(component).is_some_and(|component| component.flavor != Some(Flavor::Devel))
}

/// Running needs shared libraries under the names that the loader asks for, and their licences.
fn is_needed_to_run(path: &ImagePath, kind: &Kind) -> bool {
    let name = path.name().to_ascii_lowercase();
    let is_library =
        name.contains_str(".so.") || (name.ends_with(b".so") && matches!(kind, Kind::File { .. }));
    let is_licence = name.starts_with(b"eula")
        || name.starts_with(b"license")
        || path.as_bytes().starts_with(b"licenses/");
    (is_library && path.parent().name() != b"stubs") || is_licence
}

/// Finds components by their `paths`.
pub struct Owners<'a> {
    /// Each glob's length and component. The longest glob wins.
    globs: Globs<(usize, &'a str)>,
    links: Vec<(ImagePath, ImagePath)>,
}

impl<'a> Owners<'a> {
    pub fn new(claims: &'a Claims, links: &BTreeMap<String, String>) -> Result<Self> {
        let globs = claims
            .iter()
            .flat_map(|(name, globs)| globs.iter().map(move |glob| (glob, (glob.len(), name.as_str()))));
        let links = links.iter().map(|(link, target)| Ok((ImagePath::new(link)?, ImagePath::new(target)?)));
        Ok(Self { globs: Globs::new(globs)?, links: links.collect::<Result<_>>()? })
    }

    /// The component that owns `path`, which is relative to the toolkit's root.
    pub fn component(&self, path: &ImagePath) -> &'a str {
        let claims =
            self.aliases(path).filter_map(|path| self.globs.covering(&path).map(|(&claim, _)| claim).max());
        claims.max().map_or(FALLBACK_COMPONENT, |(_, component)| component)
    }

    /// Whether any component names the path.
    pub fn claims(&self, path: &ImagePath) -> bool {
        self.component(path) != FALLBACK_COMPONENT
    }

    /// A real path, and the same through the layout's links: `lib64/x` for `targets/x86_64-linux/lib/x`.
    pub fn aliases(&self, path: &ImagePath) -> impl Iterator<Item = ImagePath> {
        let through_link =
            |(link, target): &(ImagePath, ImagePath)| link.join(path.strip_prefix(target)?.as_bytes()).ok();
        std::iter::once(path.clone()).chain(self.links.iter().filter_map(through_link))
    }
}
