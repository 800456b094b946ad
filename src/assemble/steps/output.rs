//! A step's output: cached as the step made it, and then placed on an image.

use anyhow::Result;

use crate::assemble::builder::{Builder, BuiltLayer};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::cache::Check;
use crate::model::{Compression, DEFAULT_EPOCH, LayerForm, Plan, PlannedStep};
use crate::net::NotInImage;
use crate::oci::{Encoding, Kind, Layer, LayerWriter, Tree};

pub struct Output<'a> {
    pub step: &'a PlannedStep,
    /// The layer may be known only by its record, from `--cache-from`.
    pub built: BuiltLayer<()>,
}

impl Output<'_> {
    /// One output of a builder's step serves `build` and `run`, and every compression and time.
    pub fn encoding(plan: &Plan, step: &PlannedStep) -> Encoding {
        let own = Encoding { form: LayerForm::Blob, ..Encoding::of(plan) };
        match step.builder {
            Some(_) => Encoding { compression: Compression::Gzip, epoch: DEFAULT_EPOCH, ..own },
            None => own,
        }
    }

    /// Adds the output to `stack`. `made_for` is the plan of the step.
    pub fn push(&self, stack: &mut Stack, builder: &Builder, plan: &Plan, made_for: &Plan) -> Result<()> {
        let Some(layer) = &self.built.layer else { return Ok(()) };
        let role = LayerRole::Step(self.step.name.clone(), self.step.run.clone());
        let (name, encoding, own) = (role.name(), Encoding::of(plan), Self::encoding(made_for, self.step));
        let is_encoded = (own.compression, own.epoch) == (encoding.compression, encoding.epoch);
        if self.step.builder.is_none() || is_encoded && fits(layer, &stack.tree) {
            anyhow::ensure!(builder.network.cache.holds(layer, &name, Check::Stamp), NotInImage);
            (builder.on_layer)(layer, &name);
            stack.push_built(role, self.built.clone());
            return Ok(());
        }
        let key = encoding.key(&("placed", layer.diff_id, stack.tree.shape()))?;
        let built = match builder.cached_layer(key, &name) {
            Some(built) => built,
            None => {
                let mut writer = LayerWriter::new(builder.store, encoding, &stack.tree)?;
                builder.visit_layer(layer, &mut |entry| writer.add(entry))?;
                builder.store_layer(key, &name, Some(writer.finish()?), ())?
            }
        };
        stack.push_built(role, built);
        Ok(())
    }
}

/// Whether the layer can be stacked as it is. It cannot if it has a folder such as `/lib`, where the image has a link.
fn fits(layer: &Layer, lower: &Tree) -> bool {
    layer.nodes.iter().all(|(path, node)| match lower.get(path) {
        Some(old) if old.meta.kind == Kind::Dir || node.meta.kind == Kind::Dir => old.meta == node.meta,
        _ => true,
    })
}
