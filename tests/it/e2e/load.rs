//! `--load` of an image that a real engine has most of.

use super::engines::Bench;
use crate::support::run;

#[test]
#[ignore = "needs Docker and the real toolkit"]
fn a_changed_file_is_loaded_without_the_lower_layers_on_docker() {
    sends_only_what_changed(Bench::docker());
}

#[test]
#[ignore = "needs Podman and the real toolkit"]
fn a_changed_file_is_loaded_without_the_lower_layers_on_podman() {
    sends_only_what_changed(Bench::podman());
}

fn sends_only_what_changed(bench: Bench) {
    bench.sandbox.write("work/note", "first");
    let mut bench = bench.with_image("load", "flavor = 'base'\nfiles = [{ from = 'note', to = '/note' }]");
    bench.sandbox.write("work/note", "second");
    bench.will_remove("cudaimg-load:second");
    bench.will_remove("cudaimg-load:other");
    let loaded =
        run(&mut bench.command("build load.toml --load -t cudaimg-load:second -t cudaimg-load:other"))
            .exits(0);
    // The search ends once little is left, so the engine's other images decide whether cudart goes too.
    let sent = loaded.stderr.lines().find(|line| line.starts_with("Loading")).unwrap();
    let is_small = sent.ends_with(" kB)") || sent.ends_with(" B)");
    assert!(is_small && !loaded.stderr.contains("did not take"), "{}", loaded.stderr);

    let next = loaded.stderr.split_once("Next: cudaimg ").unwrap().1;
    let script = "cat /note && test -e /usr/local/cuda/lib64/libcudart.so.13";
    let ran = run(&mut bench.command(&format!("{next} --network none -- sh -c '{script}'"))).exits(0);
    assert_eq!(ran.stdout, "second");
    run(&mut bench.command("verify engine:cudaimg-load:other --recipe load.toml")).exits(0);
}
