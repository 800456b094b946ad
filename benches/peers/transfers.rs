//! The sections in which the network counts.

use anyhow::Result;

use crate::measure::{Way, can_run, compare, shell, size_of};
use crate::servers::{self, Registry};
use crate::setup::{Setup, app_on};

const RATE: f64 = 100e6;

/// A cold build, whose inputs take longer to come than to pack.
pub fn download(setup: &Setup) -> Result<()> {
    let (recipe, inputs) = (setup.prepare("13.0")?, setup.from(&servers::mirror(RATE)?));
    let ways = [
        Way::new("cudaimg fetch: the download alone", format!("cudaimg fetch {recipe} {inputs}")),
        Way::new("cudaimg build", format!("cudaimg build {recipe} {inputs} -o out")),
    ];
    let (speed, least) = (RATE / 1e6, size_of("mirror/") / RATE);
    compare(
        &format!("{recipe} devel from a mirror at {speed} MB/s, which needs {least:.2} s"),
        &ways,
        setup.runs,
    )
}

/// One file has changed, and the cache is empty.
pub fn cache_from(setup: &Setup) -> Result<()> {
    if !can_run("the section cache-from", &["docker-registry"]) {
        return Ok(());
    }
    let (recipe, registry) = (setup.prepare("13.0")?, Registry::on_a_free_port()?);
    let image = format!("{}/cuda:bench", servers::relay(registry.0)?);
    let push =
        format!("cudaimg push app.toml {image} {}", setup.online_from(&servers::mirror(f64::INFINITY)?));
    let way = |name, options: &str| Way::new(name, format!("{push} {options}")).after(app_on(&recipe));
    let ways = [way("cudaimg push --cache-from", &format!("--cache-from {image}")), way("cudaimg push", "")];
    shell(&format!("cd kept\n{}", registry.start()))?;
    let title = format!("One file changed on {recipe} devel, pushed from an empty cache");
    let outcome = shell(&format!("cd kept\n{}\nCUDAIMG_CACHE=cache {push}; rm -r cache", app_on(&recipe)))
        .and_then(|()| compare(&title, &ways, setup.runs));
    outcome.and(shell(&format!("cd kept; {}", Registry::STOP)))
}
