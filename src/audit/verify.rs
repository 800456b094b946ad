//! Holds an image against a fresh build of its plan. Nothing that the image says of itself is trusted.

use anyhow::Result;
use itertools::{Itertools, izip};
use oci_spec::image::Descriptor;
use rayon::prelude::*;
use serde::Serialize;

use super::compare::{Differences, LayerChange, Side, layer_changes, unshared};
use super::file_system::FileSystem;
use super::files::{self, Change};
use super::packages;
use super::scan::{self, Scan};
use super::scans::Scans;
use super::settings::SettingChange;
use crate::cache::Store;
use crate::model::RECORD_FIELD;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The same digest, and every blob is what its digest says.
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
    /// The layers are of another format or compression, so files were compared in place of digests.
    pub across_formats: bool,
    /// What turns the rebuilt image into the one that was given.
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
    let is_sound =
        faults.is_empty() && ambiguities.is_empty() && given.layers().len() == given.diff_ids().len();
    if is_sound && settings.is_empty() && config(rebuilt) == config(given) {
        let identical = rebuilt.variant.descriptor.digest() == given.variant.descriptor.digest();
        let verdict = if identical { Verdict::Identical } else { Verdict::Repacked };
        return Ok(Verification { verdict, across_formats: !identical, differences: Differences::default() });
    }

    let mut scans = Scans::default();
    scans.remember(store, rebuilt.image, rebuilt.layers())?;
    let read =
        given.layers().iter().zip(read).map(|(layer, read)| completed(read, scans.get(layer))).collect_vec();
    let (expected, found) = (FileSystem::of(scans.of(rebuilt.layers()))?, FileSystem::of(&read)?);
    // What is ambiguous in a pinned base image belongs to the recipe.
    ambiguities.extend(unshared(&found.ambiguities, &expected.ambiguities));
    let files = files::changes(&expected, &found, true);
    let mut layers = layer_changes(rebuilt, given);
    if across_formats {
        layers.clear();
        settings.retain(|setting| !is_about_compression(setting) && setting.name != "history");
    }
    layers.retain(|layer| {
        layer.change != Change::Added || faults.iter().all(|(place, _)| place + 1 != layer.number)
    });
    let damaged =
        |(place, fault)| LayerChange { fault: Some(fault), ..given.layer_change(place, Change::Changed) };
    layers.extend(faults.into_iter().map(damaged));
    let differences = Differences {
        layers,
        settings,
        python_packages: packages::changes(&files),
        files,
        ambiguities,
        ..Differences::default()
    };
    let same_files = across_formats && is_sound && !differences.in_content();
    Ok(Verification {
        verdict: if same_files { Verdict::SameFiles } else { Verdict::Differs },
        across_formats,
        differences,
    })
}

/// `None` for a layer whose bytes are those of a rebuilt one: it needs no unpacking.
fn read_layer(rebuilt: Side, given: Side, layer: &Descriptor) -> Result<Option<Scan>> {
    let is_expected = rebuilt.layers().iter().any(|expected| expected.digest() == layer.digest());
    if is_expected && scan::is_intact(given.image, layer)? {
        return Ok(None);
    }
    Scan::of(given.image, layer).map(Some)
}

/// The places of the layers that are not what the manifest or the configuration says, and why.
fn faults(rebuilt: Side, given: Side, read: &[Option<Scan>]) -> Vec<(usize, String)> {
    let fault = |place: usize, layer: &Descriptor, read: &Option<Scan>| {
        let diff_id = match read {
            Some(Scan { fault: Some(fault), .. }) => return Some(fault.clone()),
            Some(scan) => scan.diff_id?.prefixed(),
            None => {
                let twin = rebuilt.layers().iter().position(|twin| twin.digest() == layer.digest())?;
                rebuilt.diff_ids().get(twin)?.clone()
            }
        };
        let is_listed = given.diff_ids().get(place) == Some(&diff_id);
        (!is_listed)
            .then(|| format!("it unpacks to {diff_id}, which the configuration does not list in its place"))
    };
    let layers = izip!(0.., given.layers(), read);
    layers.filter_map(|(place, layer, read)| Some((place, fault(place, layer, read)?))).collect()
}

/// What lies past the point where a blob broke off is unknown, and so is not reported as removed.
fn completed(read: Option<Scan>, expected: Option<&Scan>) -> Scan {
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
