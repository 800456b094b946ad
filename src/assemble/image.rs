//! Builds an image from its layers: the configuration, the manifests and the report.

use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use oci_spec::image::{Descriptor, ImageIndexBuilder, MediaType, Os, PlatformBuilder};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::app::{self, AppReport};
use super::builder::Builder;
use super::layers::stack_of;
use super::notes::Notes;
use super::stack::LayerReport;
use super::{config, start};
use crate::model::{LayerForm, Plan, Platform, Sha256};
use crate::oci::{self, Encoding, Image, Layer};
use crate::sources::UnusablePatch;

/// Docker's classic store allows 125 layers, and users need room to build on top.
const MAX_LAYERS: usize = 100;

pub struct BuiltImage {
    pub image: Image,
    /// A report for each platform.
    pub reports: Vec<BuildReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BuildReport {
    pub platform: Platform,
    pub manifest: Descriptor,
    pub config: Sha256,
    pub layers: Vec<LayerReport>,
    pub notes: Notes,
    /// The path of NVIDIA's licence in the image.
    pub licence: Option<String>,
    pub app: Option<AppReport>,
}

impl Builder<'_> {
    pub(super) fn build(&self, plans: &[Plan]) -> Result<BuiltImage> {
        let mut reports = Vec::new();
        for plan in plans {
            let mut report = self.build_platform(plan)?;
            report.notes.warnings.extend(plan.warnings.clone());
            reports.push(report);
        }
        let root = match reports.as_slice() {
            [only] => only.manifest.clone(),
            several => {
                let manifests: Vec<_> = several.iter().map(|report| report.manifest.clone()).collect();
                let index =
                    ImageIndexBuilder::default().schema_version(2_u32).media_type(MediaType::ImageIndex);
                self.put(MediaType::ImageIndex, &index.manifests(manifests).build()?)?
            }
        };
        Ok(BuiltImage { image: Image { root, blobs: Arc::new(self.network.cache.clone()) }, reports })
    }

    fn build_platform(&self, plan: &Plan) -> Result<BuildReport> {
        let selected = plan.components.iter().filter(|(name, _)| plan.toolkit.selected.contains_key(*name));
        let checks = selected.map(|(_, spec)| (&spec.expect, &spec.main_files, &spec.plugins)).collect_vec();
        let key = Encoding::of(plan).key(&(&plan.record, checks, &plan.named))?;
        // A push needs each layer's record, which is collected only when that layer is looked up.
        if !self.network.cache.collects_records()
            && !plan.reruns_steps
            && let Some(report) = self.cached(key)?
        {
            return Ok(report);
        }
        let report = self.assemble(plan).or_else(|error| self.build_without(plan, &error.downcast()?))?;
        if !self.network.cache.has_used_remote() && !plan.reruns_steps {
            self.store.put_record(self.record_kind(), key, &report)?;
        }
        Ok(report)
    }

    /// Builds again without a patch. The record omits the patch too, so that `inspect` and the SBOM do.
    fn build_without(&self, plan: &Plan, patch: &UnusablePatch) -> Result<BuildReport> {
        let mut plan = plan.clone();
        for input in &mut plan.record.toolkit.inputs {
            input.pins.retain(|pin| pin.file_name() != patch.name);
        }
        let mut report = self.build_platform(&plan)?;
        report.notes.warnings.insert(patch.to_string());
        Ok(report)
    }

    fn assemble(&self, plan: &Plan) -> Result<BuildReport> {
        let (mut stack, app) = match &plan.app {
            Some(program) => app::stack(self, plan, program).map(|(stack, report)| (stack, Some(report)))?,
            None => (stack_of(self, plan)?, None),
        };
        let count = stack.layers.len();
        ensure!(
            count <= MAX_LAYERS,
            "the image would have {count} layers, over the limit of {MAX_LAYERS}; gather `files` into folders"
        );

        let config = config::of(plan, &stack)?;
        let settings = serde_json::from_value(config["config"].clone())?;
        let warnings = start::check(plan, &stack, &settings, self.network.cache)?;
        stack.notes.warnings.extend(warnings);
        let config = self.put(MediaType::ImageConfig, &config)?;
        let layers = stack.layers.iter().map(Layer::descriptor).collect();
        let mut manifest = self.put_manifest(config.clone(), layers)?;
        let platform = PlatformBuilder::default().os(Os::Linux).architecture(plan.platform.oci_arch());
        manifest.set_platform(Some(platform.build()?));

        Ok(BuildReport {
            platform: plan.platform,
            manifest,
            config: oci::digest_of(&config)?,
            licence: stack.licence(plan)?,
            layers: stack.reports(),
            notes: stack.notes,
            app,
        })
    }

    fn cached(&self, key: Sha256) -> Result<Option<BuildReport>> {
        let Some(mut report) = self.store.record::<BuildReport>(self.record_kind(), key) else {
            return Ok(None);
        };
        let documents = [report.config, oci::digest_of(&report.manifest)?];
        report.layers.iter_mut().for_each(|layer| layer.cached = true);
        let is_complete = match self.form {
            LayerForm::Blob => {
                let blobs = report.layers.iter().map(|layer| layer.digest).chain(documents).collect_vec();
                blobs.par_iter().with_max_len(1).all(|&blob| self.store.holds(blob, self.check))
            }
            LayerForm::Tree => {
                let image = Image { root: report.manifest.clone(), blobs: self.store.clone() };
                let diff_ids = image.variant(&image.root).and_then(|variant| variant.diff_ids());
                diff_ids.is_ok_and(|ids| ids.into_par_iter().all(|id| self.store.tree(id).is_some()))
            }
        };
        Ok(is_complete.then_some(report))
    }

    fn record_kind(&self) -> &'static str {
        match self.form {
            LayerForm::Blob => "images",
            LayerForm::Tree => "tree-images",
        }
    }
}
