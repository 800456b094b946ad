//! Reads the record of an image, in any format. A record is untrusted input, so it is validated.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::{RECORD_FORMAT, Record};
use super::toolkit::{Input, Toolkit};
use crate::model::image_name::Local;
use crate::model::lock::Pin;
use crate::model::recipe::{Component, Layout, PackageArchive};
use crate::model::source_kind::SourceKind;

impl Record {
    pub fn read(json: &Value) -> Result<Self> {
        let record: Self = match json.get("format") {
            None => from_format_1(json.clone())?,
            Some(format) if *format == RECORD_FORMAT => Self::deserialize(json)?,
            Some(format) => bail!("it has format {format}, and this cudaimg reads up to {RECORD_FORMAT}"),
        };
        record.check()?;
        Ok(record)
    }

    fn check(&self) -> Result<()> {
        let Toolkit { source, inputs, layouts, .. } = &self.toolkit;
        let has_input_layouts = inputs.iter().all(|input| layouts.contains_key(&input.source));
        ensure!(has_input_layouts && layouts.contains_key(source), "it lacks the layout of a source");
        self.builders.values().try_for_each(Self::check)
    }
}

/// Format 1, of cudaimg 0.1.0, held whole parts of the recipe.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Toolkit1 {
    source: Source1,
    layout: Layout,
    wheel_layout: Layout,
    components: BTreeMap<String, Component>,
    /// The selected components, each with its wheels.
    selected: BTreeMap<String, Vec<Pin>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source1 {
    Wheels,
    Runfiles(Vec<Runfile1>),
    Folder(Local),
}

#[derive(Deserialize)]
struct Runfile1 {
    pin: Pin,
}

fn from_format_1(mut json: Value) -> Result<Record> {
    let old = Toolkit1::deserialize(&json["toolkit"])?;
    if let Some(name) = old.selected.keys().find(|name| !old.components.contains_key(*name)) {
        bail!("the component {name:?} is selected but not described");
    }
    let shared_input = match old.source {
        Source1::Wheels => None,
        Source1::Runfiles(files) => {
            Some(Input::new(SourceKind::Runfile, None, files.into_iter().map(|file| file.pin).collect()))
        }
        Source1::Folder(folder) => {
            Some(Input { folder: Some(folder), ..Input::new(SourceKind::Folder, None, Vec::new()) })
        }
    };
    let source = shared_input.as_ref().map_or(SourceKind::Wheels, |input| input.source);
    let wheels = old.selected.iter().filter(|(_, pins)| !pins.is_empty());
    let wheels = wheels.map(|(name, pins)| Input::new(SourceKind::Wheels, Some(name), pins.clone()));
    let inputs = wheels.chain(shared_input).collect();
    let layouts = [(SourceKind::Wheels, old.wheel_layout), (source, old.layout)].into();
    let selected = old.selected.keys().cloned().collect();
    json["toolkit"] =
        json!(Toolkit::new(source, inputs, layouts, &old.components, &selected, &BTreeSet::new()));

    let system = json["system"].as_object_mut().context("it has no system")?;
    system.remove("security_updates");
    let archive: Option<PackageArchive> =
        serde_json::from_value(system.remove("archive").unwrap_or_default())?;
    system.insert("suites".into(), archive.unwrap_or_default().suites.into());
    if let Some(app) = json["app"].as_object_mut() {
        let loads: Vec<_> = old.components.values().flat_map(|component| &component.loads).collect();
        app.insert("loads".into(), json!(loads));
    }
    json["format"] = RECORD_FORMAT.into();
    Ok(serde_json::from_value(json)?)
}
