//! The record that an image carries. Anyone can write a record, so nothing is built from one.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::compare::Side;
use crate::model::{
    BaseName, ImageRequest, Input, LAYER_FORMAT, LoadedRecipe, Lock, Plan, RECORD_FIELD, Record, Selection,
    SourceKind, Version, recipe,
};
use crate::util::{Exit, text};

/// `None` for an image that another tool made, even on a base that cudaimg built.
pub fn recorded_plan(side: Side) -> Result<Option<Plan>> {
    let plan = record_json(side)?.map(Plan::of_record).transpose();
    plan.map_err(|error| anyhow::anyhow!(text::printable(&error.to_string())))
        .context("the image's record of its recipe is damaged, or from a later cudaimg")
}

pub(super) fn record_json(side: Side) -> Result<Option<Value>> {
    let mut config: serde_json::Map<_, _> = side.image.parse(side.variant.manifest.config())?;
    Ok(config.remove(RECORD_FIELD))
}

/// Fails for an image of another layer format, which this release cannot rebuild.
pub fn ensure_own_format(side: Side) -> Result<()> {
    let release = match record_json(side)?.and_then(|record| record["layer_format"].as_u64()) {
        Some(1 | 2) => "cudaimg 0.1.0",
        Some(format) if format > LAYER_FORMAT.into() => "a later cudaimg",
        _ => return Ok(()),
    };
    bail!(Exit::NotTried(format!(
        "the image says that {release} built it, and only that release rebuilds its layers. \
         Verify it with that release, or build it again with this one"
    )))
}

/// The selection from a shipped recipe that comes nearest to the records, one for each platform.
/// The user's options win. A record only chooses among the recipe's own names and the lock's pins.
pub fn nearest_selection(
    records: &[Record],
    loaded: &LoadedRecipe,
    lock: &Lock,
    given: &Selection,
) -> Result<Selection> {
    let (record, given) = (&records[0], given.clone());
    let base = record.system.name.to_string();
    let is_shipped =
        record.system.name == BaseName::Scratch || recipe::shipped_base_names().contains(&base.as_str());
    let source = records.iter().map(|record| record.toolkit.source).all_equal_value().ok();
    let mut selection = Selection {
        flavor: given.flavor.or(Some(record.flavor)),
        source: given
            .source
            .or(source.filter(|source| *source != SourceKind::Folder && given.from.is_empty())),
        base: given.base.or(is_shipped.then_some(base)),
        compression: given.compression.or(Some(record.compression)),
        with: Vec::new(),
        architectures: if given.architectures.is_empty() {
            record.architectures.clone()
        } else {
            given.architectures
        },
        ..given
    };
    let plain = ImageRequest::all(loaded, &selection)?.remove(0);
    let known = loaded.components();
    let mut selected: BTreeSet<_> = record.toolkit.selected.keys().cloned().collect();
    selected.retain(|name| known.contains_key(name));
    let argument = |name: &String| match record.toolkit.own_input(name) {
        Some(input) if known[name].is_addon() => addon_argument(name, input, &plain, lock),
        _ => name.clone(),
    };
    if let Some(app) = &record.app {
        selection.with = app.opens.intersection(&selected).map(argument).collect();
    } else if plain.components.is_subset(&selected) {
        selection.with = selected.difference(&plain.components).map(argument).collect();
    } else if selection.components.is_empty() {
        let needed: BTreeSet<_> = selected.iter().flat_map(|name| known[name].needs.clone()).collect();
        selection.components = selected.difference(&needed).map(argument).collect();
    }
    selection.with.extend(given.with);
    Ok(selection)
}

/// The value for `--with`: `cudnn`, or `cudnn=9.10` if the lock pins the recorded file under that release.
fn addon_argument(name: &str, input: &Input, request: &ImageRequest, lock: &Lock) -> String {
    let addon = &request.loaded.components()[name];
    let is_recorded = |request: &ImageRequest| {
        request.addon_pin(name, addon, lock).is_some_and(|pin| input.pins.contains(pin))
    };
    let numbers = input.pins.first().map_or(Vec::new(), |pin| pin.version.split('.').take(4).collect());
    let mut releases = (1..=numbers.len()).filter_map(|count| numbers[..count].join(".").parse().ok());
    let pinned = releases.find(|release: &Version| {
        let mut chosen = request.clone();
        chosen.releases.insert(name.to_owned(), release.clone());
        is_recorded(&chosen)
    });
    pinned.filter(|_| !is_recorded(request)).map_or(name.to_owned(), |release| format!("{name}={release}"))
}

/// The fields, up to two levels deep, in which an image's record differs from the planned one.
pub fn departures(planned: &Record, recorded: &Record) -> Result<Vec<String>> {
    let planned = Record { compression: recorded.compression, epoch: recorded.epoch, ..planned.clone() };
    let mut fields = Vec::new();
    differing_fields("", &serde_json::to_value(planned)?, &serde_json::to_value(recorded)?, &mut fields);
    Ok(fields)
}

fn differing_fields(name: &str, planned: &Value, recorded: &Value, fields: &mut Vec<String>) {
    match planned.as_object().zip(recorded.as_object()) {
        _ if planned == recorded => {}
        Some((ours, theirs)) if !name.contains('.') => {
            for field in ours.keys().chain(theirs.keys()).unique() {
                let name = format!("{name}.{field}");
                differing_fields(name.trim_start_matches('.'), &planned[field], &recorded[field], fields);
            }
        }
        _ => fields.push(name.into()),
    }
}
