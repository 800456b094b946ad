//! Fetches everything that a list of plans is built from.

use anyhow::Result;
use itertools::Itertools;

use super::base_image;
use super::catalog::all_downloads;
use crate::cache::Check;
use crate::model::Plan;
use crate::net::{Checked, Download, Missing, Network};

/// The verified inputs of a list of plans.
pub struct Fetched {
    pub downloads: Vec<Download>,
    /// The file of each download.
    pub files: Vec<Checked>,
    pub bases: Vec<base_image::Pulled>,
}

/// Fetches the inputs. Offline, the error lists every missing one.
pub fn fetch_inputs(plans: &[Plan], network: Network) -> Result<Fetched> {
    let (mut bases, mut missing) = (Vec::new(), Missing::default());
    let plans = plans.iter().flat_map(Plan::with_builders).collect_vec();
    for plan in &plans {
        bases.extend(missing.note(base_image::of_plan(plan, network, Check::Hash))?.flatten());
    }
    let downloads = plans
        .into_iter()
        .flat_map(all_downloads)
        .unique_by(|download| download.pin.file.clone())
        .collect_vec();
    let files = missing.note(network.fetcher.fetch_unpinned(&downloads))?.unwrap_or_default();
    missing.into_result()?;
    Ok(Fetched { downloads, files, bases })
}
