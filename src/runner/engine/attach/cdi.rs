//! The names by which the Container Device Interface knows NVIDIA's cards.

use std::sync::LazyLock;

use regex::Regex;

use crate::gpu::Card;
use crate::runner::engine::info::EngineInfo;

const KIND: &str = "nvidia.com/gpu";
/// Podman reads specifications from these folders, but its API does not list them.
const PODMAN_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// Specifications are JSON or YAML, and only devices have a `name`.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\bname"?\s*:\s*["']?([\w:.-]+)"#).expect("the pattern is valid"));

/// Lists the devices that the engine knows.
pub fn devices(engine: &EngineInfo) -> Vec<String> {
    if !engine.cdi_devices.is_empty() || !engine.local {
        return engine.cdi_devices.clone();
    }
    let folders =
        if engine.podman { PODMAN_FOLDERS.map(String::from).to_vec() } else { engine.cdi_folders.clone() };
    let files = folders.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let specifications =
        files.filter(|path| path.extension().is_some_and(|end| end == "json" || end == "yaml"));
    specifications.flat_map(std::fs::read_to_string).flat_map(|text| declared(&text)).collect()
}

/// Returns a name for each card, or no names if any card lacks one.
pub fn names(devices: &[String], cards: &[Card], every_card: bool) -> Vec<String> {
    let listed = |name: String| Some(format!("{KIND}={name}")).filter(|name| devices.contains(name));
    let by_uuid = cards.iter().map(|card| listed(card.uuid.clone()?)).collect::<Option<_>>();
    let all = || Some(vec![listed("all".to_owned()).filter(|_| every_card)?]);
    let by_index = || cards.iter().map(|card| listed(card.number())).collect();
    by_uuid.or_else(all).or_else(by_index).unwrap_or_default()
}

fn declared(specification: &str) -> Vec<String> {
    let names = NAME.captures_iter(specification).filter(|_| specification.contains(KIND));
    names.map(|name| format!("{KIND}={}", &name[1])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_read_from_yaml_and_json() {
        let yaml = "kind: nvidia.com/gpu\ndevices:\n- name: \"0\"\n  containerEdits:\n    hooks:\n    \
                    - hookName: createContainer\n- containerEdits: {}\n  name: GPU-a1\n";
        let json = r#"{"kind":"nvidia.com/gpu","devices":[{"name":"0"},{"name":"GPU-a1"}]}"#;
        for text in [yaml, json] {
            assert_eq!(declared(text), ["nvidia.com/gpu=0", "nvidia.com/gpu=GPU-a1"]);
        }
        assert!(declared("kind: amd.com/gpu\ndevices:\n- name: all").is_empty());
    }

    #[test]
    fn uuids_are_preferred_and_all_is_only_for_every_card() {
        let card = [Card { index: 1, uuid: Some("GPU-b".into()), ..Default::default() }];
        let known = |names: &[&str]| names.iter().map(|name| format!("{KIND}={name}")).collect::<Vec<_>>();
        assert_eq!(names(&known(&["1", "GPU-b", "all"]), &card, true), known(&["GPU-b"]));
        assert_eq!(names(&known(&["1", "all"]), &card, true), known(&["all"]));
        assert_eq!(names(&known(&["1", "all"]), &card, false), known(&["1"]));
        assert!(names(&known(&["0", "all"]), &card, false).is_empty());
    }
}
