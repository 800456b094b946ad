//! Compares an image with a fresh build of its plan. None of the image's digests is trusted.

use anyhow::Result;
use itertools::{Itertools, izip};
use oci_spec::image::Descriptor;
use rayon::prelude::*;
use serde::Serialize;

use super::compare::{Differences, LayerChange, Side, layer_changes, surplus};
use super::file_system::FileSystem;
use super::files::{self, Change};
use super::scan::{self, Scan, Scans};
use super::settings::SettingChange;
use super::{packages, record};
use crate::assemble::LayerTag;
use crate::cache::Store;
use crate::model::RECORD_FIELD;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The same digest, and every blob matches its digest.
    Identical,
    /// The same configuration and uncompressed layers, as after `docker save` or recompression.
    Repacked,
    /// Another compression, with the same files and settings.
    SameFiles,
    Differs,
}

#[derive(Serialize)]
pub struct Verification {
    pub verdict: Verdict,
    /// The layers are of another format or compression, so files were compared instead of digests.
    pub across_formats: bool,
    /// The changes from the rebuilt image to the given one.
    #[serde(flatten)]
    pub differences: Differences,
}

pub fn verify(store: &Store, rebuilt: Side, given: Side) -> Result<Verification> {
    let read: Vec<_> =
        given.layers().par_iter().map(|layer| read_layer(rebuilt, given, layer)).collect::<Result<_>>()?;
    let faults = faults(rebuilt, given, &read);
    let mut settings = rebuilt.settings()?.changes_to(&given.settings()?);
    let across_formats = settings.iter().any(is_about_compression);
    // Engines drop a manifest's annotations.
    settings.retain(|setting| !(setting.name.starts_with("annotations.") && setting.new.is_none()));

    let config = |side: Side| side.variant.manifest.config().digest().clone();
    let mut ambiguities = given.image.ambiguities(given.variant)?;
    let is_intact =
        faults.is_empty() && ambiguities.is_empty() && given.layers().len() == given.diff_ids().len();
    if is_intact && settings.is_empty() && config(rebuilt) == config(given) {
        let identical = rebuilt.variant.descriptor.digest() == given.variant.descriptor.digest();
        let verdict = if identical { Verdict::Identical } else { Verdict::Repacked };
        return Ok(Verification { verdict, across_formats: !identical, differences: Differences::default() });
    }

    let mut scans = Scans::default();
    scans.add(store, rebuilt.image, rebuilt.layers())?;
    let read = given
        .layers()
        .iter()
        .zip(read)
        .map(|(layer, read)| fill_unread(read, scans.get(layer)))
        .collect_vec();
    let (expected, found) = (FileSystem::of(scans.of(rebuilt.layers()))?, FileSystem::of(&read)?);
    // The rebuilt image shares the ambiguities of a pinned base image, so those are not reported.
    ambiguities.extend(surplus(&found.ambiguities, &expected.ambiguities));
    let files = files::changes(&expected, &found, true);
    let mut layers = layer_changes(rebuilt, given);
    if across_formats {
        layers.clear();
        settings.retain(|setting| !is_about_compression(setting) && setting.name != "history");
    }
    layers.retain(|layer| {
        layer.change != Change::Added || faults.iter().all(|(index, _)| index + 1 != layer.number)
    });
    let damaged =
        |(index, fault)| LayerChange { fault: Some(fault), ..given.layer_change(index, Change::Changed) };
    layers.extend(faults.into_iter().map(damaged));
    let differences = Differences {
        layers,
        settings,
        python_packages: packages::python_changes(&files),
        conda_packages: packages::conda_changes(&files),
        files,
        ambiguities,
        ..Differences::default()
    };
    let same_files = across_formats && is_intact && !differences.in_content();
    let verdict = if same_files { Verdict::SameFiles } else { Verdict::Differs };
    Ok(Verification { verdict, across_formats, differences })
}

/// The names of the steps' layers that differ between two images of one record.
pub fn unsteady_steps(rebuilt: Side, given: Side) -> Result<Vec<String>> {
    if record::record_json(rebuilt)? != record::record_json(given)? {
        return Ok(Vec::new());
    }
    let layers = LayerTag::of_layers(rebuilt.image, rebuilt.variant)?.into_iter().zip(rebuilt.diff_ids());
    let differing =
        layers.filter(|(_, diff_id)| !given.diff_ids().contains(diff_id)).filter_map(|((_, tag), _)| tag);
    Ok(differing.filter(LayerTag::is_of_step).map(|tag| tag.name).collect())
}

/// `None` for a layer with the same bytes as a rebuilt one, which needs no unpacking.
fn read_layer(rebuilt: Side, given: Side, layer: &Descriptor) -> Result<Option<Scan>> {
    let is_expected = rebuilt.layers().iter().any(|expected| expected.digest() == layer.digest());
    if is_expected && scan::is_intact(given.image, layer)? {
        return Ok(None);
    }
    Scan::of(given.image, layer).map(Some)
}

/// The index and the fault of each layer that does not match the manifest or the configuration.
fn faults(rebuilt: Side, given: Side, read: &[Option<Scan>]) -> Vec<(usize, String)> {
    let fault = |index: usize, layer: &Descriptor, read: &Option<Scan>| {
        let diff_id = match read {
            Some(Scan { fault: Some(fault), .. }) => return Some(fault.clone()),
            Some(scan) => scan.diff_id?.prefixed(),
            None => {
                let same = rebuilt.layers().iter().position(|same| same.digest() == layer.digest())?;
                rebuilt.diff_ids().get(same)?.clone()
            }
        };
        let is_listed = given.diff_ids().get(index) == Some(&diff_id);
        (!is_listed)
            .then(|| format!("it unpacks to {diff_id}, which the configuration does not list in its place"))
    };
    let layers = izip!(0.., given.layers(), read);
    layers.filter_map(|(index, layer, read)| Some((index, fault(index, layer, read)?))).collect()
}

/// Fills a truncated scan with the expected entries, so that unread files are not reported as removed.
fn fill_unread(read: Option<Scan>, expected: Option<&Scan>) -> Scan {
    let mut scan = read.unwrap_or_default();
    if scan.diff_id.is_none() {
        let unread = expected.into_iter().flat_map(|expected| &expected.entries).skip(scan.entries.len());
        scan.entries.extend(unread.cloned());
    }
    scan
}

fn is_about_compression(setting: &SettingChange) -> bool {
    let is_known = |value: &serde_json::Value| *value == "gzip" || *value == "zstd";
    setting.name.strip_prefix(RECORD_FIELD) == Some(".compression")
        && [&setting.old, &setting.new].into_iter().all(|value| value.as_ref().is_some_and(is_known))
}
