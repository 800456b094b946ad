//! How the configurations of two images differ.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::model::{PinnedRemote, RECORD_FIELD, Record, Sha256};
use crate::oci::{Image, Variant};

#[derive(Debug, Serialize)]
pub struct SettingChange {
    /// A path in the configuration, such as `config.Env.PATH`.
    pub name: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// An image's configuration and annotations by dotted name, without the list of layers.
pub struct ConfigFields(BTreeMap<String, Value>);

impl ConfigFields {
    /// Reads the raw JSON, so that fields unknown to `oci-spec` are compared too.
    pub fn of(image: &Image, variant: &Variant) -> Result<Self> {
        let mut settings = Self(BTreeMap::new());
        let fields: serde_json::Map<_, _> = image.parse(variant.manifest.config())?;
        for (name, value) in fields {
            match (name.as_str(), value) {
                ("rootfs", _) => {}
                ("history", steps) => settings.add(name, short_hash(steps)),
                (RECORD_FIELD, json @ Value::Object(_)) => {
                    // Converts to the current format, so that two formats of one record compare equal.
                    let record = Record::read(&json);
                    for PinnedRemote { pin, .. } in record.iter().flat_map(Record::remote_inputs) {
                        let commit = Some(pin.version.clone()).filter(|commit| !commit.is_empty());
                        let content = commit.or(pin.sha256.map(|sha256| sha256.prefixed()));
                        settings.put(format!("input.{}", pin.name), content.into());
                    }
                    let record = record.map_or(Ok(json), serde_json::to_value)?;
                    for (part, value) in record.as_object().into_iter().flatten() {
                        settings.add(format!("{name}.{part}"), short_hash(value.clone()));
                    }
                }
                (_, value) => settings.add(quoted_if_ambiguous(&name), value),
            }
        }
        settings.add("annotations".into(), serde_json::to_value(variant.manifest.annotations())?);
        Ok(settings)
    }

    pub fn changes_to(&self, new: &Self) -> Vec<SettingChange> {
        let names = self.0.keys().merge(new.0.keys()).dedup();
        let changed = names.filter(|name| self.0.get(*name) != new.0.get(*name));
        let change = |name: &String| SettingChange {
            name: name.clone(),
            old: self.0.get(name).cloned(),
            new: new.0.get(name).cloned(),
        };
        changed.map(change).collect()
    }

    fn add(&mut self, name: String, value: Value) {
        match value {
            Value::Null => {}
            // `Volumes` and `ExposedPorts` are sets, written as tables of empty tables.
            Value::Object(fields) if fields.is_empty() && name.matches('.').count() > 1 => {
                self.put(name, true.into())
            }
            Value::Object(fields) => {
                for (field, value) in fields {
                    let field = if name == "config" { quoted_if_ambiguous(&field) } else { field };
                    self.add(format!("{name}.{field}"), value)
                }
            }
            Value::Array(variables) if name == "config.Env" => {
                for variable in variables.iter().filter_map(Value::as_str) {
                    // A name with no `=` is not an empty variable, but one to remove.
                    let (variable, value) = variable
                        .split_once('=')
                        .map_or((variable, Value::Null), |(name, value)| (name, value.into()));
                    self.put(format!("{name}.{variable}"), value);
                }
            }
            value => self.put(name, value),
        }
    }

    /// A name that comes twice keeps both values, so that neither hides the other.
    fn put(&mut self, name: String, value: Value) {
        let merged = match self.0.remove(&name) {
            None => value,
            Some(Value::Array(earlier)) => earlier.into_iter().chain([value]).collect(),
            Some(earlier) => vec![earlier, value].into(),
        };
        self.0.insert(name, merged);
    }
}

/// Replaces a list or table by a short hash, because the changed files show its effect better.
fn short_hash(mut value: Value) -> Value {
    if !value.is_array() && !value.is_object() {
        return value;
    }
    value.sort_all_objects();
    format!("({:.16})", Sha256::of(value.to_string()).to_string()).into()
}

/// Quotes a field named `config.User`, so that it is not confused with the `User` of `config`.
fn quoted_if_ambiguous(field: &str) -> String {
    if field.contains('.') || field == "annotations" { format!("{field:?}") } else { field.to_owned() }
}
