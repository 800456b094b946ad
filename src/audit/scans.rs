use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use oci_spec::image::Descriptor;
use rayon::prelude::*;

use super::scan::Scan;
use crate::cache::Store;
use crate::oci::Image;

/// The scans of sound layers, by digest.
#[derive(Default)]
pub struct Scans(HashMap<String, Scan>);

impl Scans {
    pub fn remember(&mut self, store: &Store, image: &Image, layers: &[Descriptor]) -> Result<()> {
        let unread = layers
            .iter()
            .unique_by(|layer| layer.digest().to_string())
            .filter(|layer| self.get(layer).is_none());
        let scan =
            |layer: &Descriptor| Ok((layer.digest().to_string(), Scan::remembered(store, image, layer)?));
        let scans: Vec<_> = unread.collect_vec().into_par_iter().map(scan).collect::<Result<_>>()?;
        self.0.extend(scans);
        Ok(())
    }

    pub fn get(&self, layer: &Descriptor) -> Option<&Scan> {
        self.0.get(layer.digest().as_ref())
    }

    pub fn of(&self, layers: &[Descriptor]) -> Vec<&Scan> {
        layers.iter().filter_map(|layer| self.get(layer)).collect()
    }
}
