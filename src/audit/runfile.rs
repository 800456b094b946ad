//! Every path of a runfile, and what a recipe's rules do with it.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::Regex;
use serde::Serialize;

use crate::assemble::{Owners, Placement, Rules, UNPLACED};
use crate::model::lock::role;
use crate::model::{ImagePath, Layout, LoadedRecipe, Platform, SAMPLES, claims_of, recipe, toolkit_root};
use crate::oci::{Entry, Kind, driver_guard};
use crate::resolve::planner;
use crate::sources::Runfile;
use crate::util::{Exit, report};

#[derive(Serialize)]
pub struct RunfilePaths {
    pub recipe: String,
    pub role: &'static str,
    pub paths: Vec<Member>,
}

#[derive(Serialize)]
pub struct Member {
    pub path: String,
    pub size: u64,
    pub link: Option<String>,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Action {
    Placed { to: String, component: String },
    Dropped { why: String },
    Driver { why: &'static str },
    Unplaced { to: String },
}

impl RunfilePaths {
    pub fn read(path: &Path, recipe: Option<&str>, platform: Option<Platform>) -> Result<Self> {
        let file = Runfile::open(path, path.display())?;
        let role = file.role()?;
        let loaded = match recipe {
            Some(recipe) => recipe::load(recipe)?,
            None => recipe_of(&file, path, role)?,
        };
        let is_sbsa = path.file_name().is_some_and(|name| name.to_string_lossy().contains("sbsa"));
        let platform = platform.unwrap_or(if is_sbsa { Platform::Arm64 } else { Platform::Amd64 });
        let paths = members(&file, role, &loaded, platform)?;
        Ok(Self { recipe: loaded.name, role, paths })
    }
}

/// A toolkit states its version inside; a patch or an SDK only in its file name.
fn recipe_of(file: &Runfile, path: &Path, role: &str) -> Result<LoadedRecipe> {
    let inside = if role == role::TOOLKIT { file.version()? } else { None };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let in_name = Regex::new(r"\d+\.\d+")?.find(&name).map(|found| found.as_str().to_owned());
    let series = inside.map(|version| version.series()).or(in_name).with_context(|| {
        Exit::Usage(format!("{} does not tell its CUDA version; name it with --recipe", path.display()))
    })?;
    recipe::load(&series)
}

/// The files and links, sorted.
fn members(file: &Runfile, role: &str, loaded: &LoadedRecipe, platform: Platform) -> Result<Vec<Member>> {
    let layout: Layout = planner::filled_for(&loaded.recipe.runfile.layout, &loaded.version, platform)?;
    let claims = claims_of(&planner::filled_for(&loaded.components(), &loaded.version, platform)?);
    let (rules, owners) = (Rules::new(&layout)?, Owners::new(&claims, &layout.links)?);
    let root = ImagePath::new(toolkit_root(&loaded.version))?;
    let only_component = (role == role::SDK).then_some(SAMPLES);
    let action = |path: &ImagePath| {
        let placement = rules.place(path, "")?;
        let checked_path =
            if let Placement::Placed(to, _) = &placement { &root.join(to.as_bytes())? } else { path };
        anyhow::Ok(match (driver_guard::driver_part(checked_path), placement) {
            (Some(why), _) => Action::Driver { why },
            (_, Placement::Dropped { why }) => Action::Dropped { why: why.to_owned() },
            (_, Placement::NoRule) => Action::Unplaced { to: format!("{UNPLACED}/{path}") },
            (_, Placement::Placed(to, component)) => Action::Placed {
                component: only_component.or(component).unwrap_or_else(|| owners.component(&to)).to_owned(),
                to: to.to_string(),
            },
        })
    };

    let mut members = Vec::new();
    let mut visit = |Entry { path, meta, .. }: Entry| {
        let link = match &meta.kind {
            Kind::Dir => return Ok(()),
            Kind::File { .. } => None,
            Kind::Symlink(target) => Some(target.to_string()),
            Kind::Hardlink(first) => Some(first.to_string()),
        };
        members.push(Member { path: path.to_string(), size: meta.size(), link, action: action(&path)? });
        Ok(())
    };
    let progress = report::progress("reading", role, Some(file.size()));
    if role == role::PATCH {
        let manifest = file.patch_manifest()?;
        manifest.skipped.iter().for_each(|line| report::warn(format_args!("the manifest's line {line}")));
        file.read_patch(&manifest, &progress, &mut visit)?;
    } else {
        file.read(&layout.nested, &progress, &mut visit)?;
    }
    Ok(members.into_iter().sorted_by(|a, b| a.path.cmp(&b.path)).collect())
}

impl Member {
    /// The folders above this member, outermost first, each with a trailing slash.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.path.match_indices('/').map(|(slash, _)| &self.path[..=slash])
    }

    /// Describes what happens to the parent folder in which this member has the path `inside`.
    /// `None` if a rule changes that path.
    pub fn folder_action(&self, inside: &str) -> Option<String> {
        let folder =
            |to: &'_ str| to.strip_suffix(inside).map(|to| if to.is_empty() { "./" } else { to }.to_owned());
        Some(match &self.action {
            Action::Placed { to, component } => format!("{} ({component})", folder(to)?),
            Action::Dropped { why } => format!("dropped: {why}"),
            Action::Driver { why } => format!("left out: {why}"),
            Action::Unplaced { to } => format!("NO RULE: kept as {}", folder(to)?),
        })
    }
}
