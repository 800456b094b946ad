//! Loads each version's image, and frees its disk space afterwards.

use anyhow::Result;

use crate::model::{LayerForm, LoadedRecipe, Plan, Selection};
use crate::ops::load::load_resolved;
use crate::ops::session::Session;
use crate::runner::{Runner, Target};
use crate::util::report;

pub struct Images<'a> {
    pub session: &'a Session,
    pub runner: &'a dyn Runner,
    pub selection: &'a Selection,
    pub max_cache: Option<u64>,
}

pub struct Loaded {
    pub plan: Plan,
    pub target: Target,
    /// Whether the runner got the image only for this command.
    is_new: bool,
}

impl Images<'_> {
    pub fn load(&self, recipe: &LoadedRecipe) -> Result<Loaded> {
        let resolved = self.session.resolve(recipe, self.selection)?;
        let is_new = !self.runner.keeps(resolved.name.distinct());
        let target = load_resolved(self.session, self.runner, &resolved, LayerForm::Tree)?;
        Ok(Loaded { plan: resolved.native().clone(), target, is_new })
    }

    /// Enforces `--max-cache`, but keeps the layers of the next image. No job or fetch may be running.
    pub fn make_room(&self, finished: Option<&Loaded>, next: Option<&Loaded>) {
        let Some(max_size) = self.max_cache else { return };
        if let Some(Loaded { target, is_new: true, .. }) = finished
            && next.is_none_or(|next| next.target.name != target.name)
            && let Err(error) = self.runner.discard(&target.name)
        {
            report::warn(format_args!("cannot remove {} from {}: {error:#}", target.name, self.runner));
        }
        let spared = next.map_or(&[][..], |next| &next.target.image.layers);
        match self.session.store.shrink(max_size, spared) {
            Ok(true) => {}
            Ok(false) => report::warn("--max-cache cannot prune while another command has the cache open"),
            Err(error) => report::warn(format_args!("--max-cache is not kept: {error:#}")),
        }
    }
}
