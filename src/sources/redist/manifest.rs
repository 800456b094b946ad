//! `redistrib_RELEASE.json`, which lists an archive for each component and platform.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::model::{Pin, PinSet, Platform, Version};
use crate::util::files;

/// The pins of the archives with these `keys`. Keys that the release lacks go in `without_file`.
pub fn pins<'a>(
    manifest: &[u8],
    release: &Version,
    platform: Platform,
    keys: impl IntoIterator<Item = &'a String>,
) -> Result<PinSet> {
    let manifest: Map<String, Value> =
        serde_json::from_str(&files::decode(manifest)).context("it is not one of NVIDIA's manifests")?;
    // The oldest manifests have neither field.
    let release = release.to_string();
    let product = manifest.get("release_product").and_then(Value::as_str).unwrap_or("cuda");
    let label = manifest.get("release_label").and_then(Value::as_str).unwrap_or(&release);
    ensure!(
        product == "cuda" && label == release,
        "it is the manifest of {product:?} {label:?}, not of CUDA {release}"
    );
    let mut set = PinSet::default();
    for key in keys {
        let entry = manifest.get(key).unwrap_or(&Value::Null);
        if let Some(archive) = entry.get(platform_key(platform)) {
            let pin = pin(key, &entry["version"], archive);
            set.pins.push(pin.with_context(|| format!("its entry {key} is malformed"))?);
        } else {
            set.without_file.insert(key.clone(), Vec::new());
        }
    }
    ensure!(!set.pins.is_empty(), "it lists no archive of the toolkit for {platform}");
    Ok(set)
}

/// Deserialises the pin like a lock's, which validates its name and path.
fn pin(key: &str, version: &Value, archive: &Value) -> Result<Pin> {
    let size: u64 = archive["size"].to_string().trim_matches('"').parse().context("it has no size")?;
    let pin: Pin = serde_json::from_value(json!({
        "name": key, "version": version, "file": archive["relative_path"], "size": size, "sha256": archive["sha256"],
    }))?;
    ensure!(pin.sha256.is_some() && !pin.file.is_empty(), "it has no path or no SHA-256");
    Ok(pin)
}

/// Arm servers are `linux-sbsa`; `linux-aarch64` would be Jetson.
fn platform_key(platform: Platform) -> &'static str {
    match platform {
        Platform::Amd64 => "linux-x86_64",
        Platform::Arm64 => "linux-sbsa",
        Platform::I386 => "linux-x86",
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn an_entry_is_refused_or_gives_a_whole_pin_inside_the_archive_folder(
            path in "(a|/|\\.\\.|b\\.tar\\.xz){0,4}",
            size in prop_oneof![Just(json!("12")), Just(json!(12)), Just(json!("-1")), Just(json!(null))],
            sha256 in prop_oneof![Just(json!("ab".repeat(32))), Just(json!("ab")), Just(json!(null))],
        ) {
            let archive = json!({ "relative_path": path, "size": size, "sha256": sha256 });
            let manifest = json!({ "a": { "version": "1.2", "linux-sbsa": archive } }).to_string();
            let keys = ["a".to_owned(), "b".to_owned()];
            if let Ok(set) = pins(manifest.as_bytes(), &"12.8.1".parse().unwrap(), Platform::Arm64, &keys) {
                let pin = &set.pins[0];
                prop_assert!(pin.size == Some(12) && pin.sha256.is_some() && set.without_file.contains_key("b"));
                prop_assert!(pin.file.split('/').all(|part| !matches!(part, "" | "..")));
            }
        }
    }
}
