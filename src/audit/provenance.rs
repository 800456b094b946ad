//! An image's plan, restated as SLSA provenance.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::recorded_image::RecordedImage;
use crate::model::{BaseImage, Pin, PinnedRemote, Plan, Python, RECORD_FORMAT, Sha256, Shape};
use crate::oci;
use crate::sources::address_of;
use crate::util::without_secrets;

pub fn of(subject: &RecordedImage) -> Result<Value> {
    let digest = oci::digest_of(&subject.variant.descriptor)?;
    let mut plan = serde_json::to_value(&subject.plan.record)?;
    hide_secrets(&mut plan);
    Ok(json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [resource(&subject.name(), digest)],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": format!("urn:cudaimg:plan:v{RECORD_FORMAT}"),
                "externalParameters": { "plan": plan },
                "resolvedDependencies": inputs(&subject.plan),
            },
            "runDetails": { "builder": { "id": "urn:cudaimg" } },
        },
    }))
}

fn inputs(plan: &Plan) -> Vec<Value> {
    let mut inputs = Vec::from_iter(plan.system.image.iter().map(|base| match base {
        BaseImage::Registry(pinned) => resource(&pinned.reference.name(), pinned.digest),
        BaseImage::Layout(local) => resource("base image", local.sha256),
    }));
    inputs.extend(plan.system.pins().map(download));
    for input in &plan.toolkit.inputs {
        inputs.extend(input.folder.map(|folder| listing("installed toolkit", folder.sha256)));
        inputs.extend(input.pins.iter().filter(|pin| plan.installing(pin).is_none()).map(|pin| {
            let mut file = download(pin);
            address_of(plan, input, pin).into_iter().for_each(|url| file["uri"] = json!(url));
            file
        }));
    }
    inputs.extend(plan.conda_pins().map(download));
    inputs.extend(plan.python_pins().chain(plan.python.iter().flat_map(Python::build_pins)).map(download));
    let projects = plan
        .python_sources()
        .filter_map(|source| Some((&source.build.name, source.origin()?.fingerprint()?)));
    inputs.extend(projects.map(|(name, fingerprint)| listing(&format!("source of {name}"), fingerprint)));
    inputs.extend(plan.remote_inputs().into_iter().map(remote));
    inputs.extend(
        plan.files
            .iter()
            .filter_map(|file| Some(listing(&format!("/{}", file.to), file.from.fingerprint()?))),
    );
    let sources = plan.steps.iter().filter_map(|step| Some((&step.name, step.from.as_ref()?.fingerprint()?)));
    inputs.extend(sources.map(|(name, fingerprint)| listing(&format!("source of {name}"), fingerprint)));
    inputs.extend(plan.app.iter().filter_map(|app| Some(listing("app", app.from?.sha256))));
    inputs.extend(plan.builders.values().flat_map(self::inputs));
    inputs.into_iter().unique().collect()
}

fn resource(name: &str, sha256: Sha256) -> Value {
    json!({ "name": name, "digest": { "sha256": sha256 } })
}

fn download(pin: &Pin) -> Value {
    let digest = pin.sha256.map_or_else(|| json!({ "md5": pin.md5 }), |sha256| json!({ "sha256": sha256 }));
    json!({ "name": pin.file_name(), "digest": digest })
}

fn remote(input: &PinnedRemote) -> Value {
    let mut resource = download(&input.pin);
    resource["name"] = json!(input.pin.name);
    if input.shape == Shape::Git {
        resource["digest"]["gitCommit"] = json!(input.pin.version);
    }
    resource
}

/// A local input's hash also covers names and modes, so it must not be labelled as a file's SHA-256.
fn listing(name: &str, fingerprint: Sha256) -> Value {
    json!({ "name": name, "digest": { "cudaimgListing": fingerprint } })
}

fn hide_secrets(json: &mut Value) {
    match json {
        Value::String(text) => *text = without_secrets(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(hide_secrets),
        Value::Object(fields) => fields.values_mut().for_each(hide_secrets),
        _ => {}
    }
}
