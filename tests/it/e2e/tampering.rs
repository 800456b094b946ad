//! Whatever Docker sees changed, `verify` rejects.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::Command;

use serde_json::Value;

use super::tool;
use crate::support::foreign::Editable;
use crate::support::tampering::BY_FILES;
use crate::support::{Sandbox, run};

/// The files and settings of a container; `None` if Docker refuses the image.
fn dockers_view(sandbox: &Sandbox, image: &Editable) -> Option<(BTreeMap<String, String>, Value)> {
    let (archive, name) = (sandbox.path("saved.tar"), format!("cudaimg-tampered:{}", std::process::id()));
    image.docker_save(&archive, &name);
    let docker = |arguments: &[&str]| {
        Some(run(Command::new("docker").args(arguments))).filter(|ran| ran.status == Some(0))
    };
    docker(&["load", "-i", archive.to_str()?])?;
    let settings = tool(&format!("docker image inspect {name}")).json()[0]["Config"].take();
    let container = docker(&["create", "--pull=never", "--network=none", &name, "/x"]).map(|ran| ran.stdout);
    let exported = container.as_ref().and_then(|id| docker(&["export", "-o", archive.to_str()?, id]));
    container.iter().for_each(|id| drop(tool(&format!("docker rm -v {id}"))));
    tool(&format!("docker rmi {name}"));
    exported?;
    let mut files = BTreeMap::<String, String>::new();
    for entry in tar::Archive::new(std::fs::File::open(archive).unwrap()).entries().unwrap() {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        let header = entry.header();
        let state =
            (header.entry_type(), header.mode().ok(), header.uid().ok(), entry.link_name().ok(), content);
        files.insert(entry.path().unwrap().display().to_string(), format!("{state:?}"));
    }
    Some((files, settings))
}

#[test]
#[ignore = "needs Docker"]
fn whatever_docker_sees_changed_is_rejected() {
    let sandbox = Sandbox::with_small_image();
    let sound = dockers_view(&sandbox, &sandbox.add_layers(&[])).unwrap();
    let seeds = std::env::var("CUDAIMG_TAMPERINGS").map_or(30, |count| count.parse().unwrap());
    let (mut changed, mut verified) = (0, 0);
    for seed in 0..seeds {
        let (image, edit) = sandbox.tamper(seed);
        let ran = run(&mut sandbox.command(&format!("verify oci:out {BY_FILES}")));
        assert!(matches!(ran.status, Some(0 | 1)), "seed {seed}: {ran:?}");
        let passes = ran.status == Some(0);
        let is_changed = dockers_view(&sandbox, &image).as_ref() != Some(&sound);
        assert!(!(passes && is_changed), "seed {seed}: {edit}");
        changed += u64::from(is_changed);
        verified += u64::from(passes);
    }
    println!("of {seeds} edits, Docker saw {changed} and verify passed {verified}");
    assert!(changed > seeds / 3 && verified > 0);
}
