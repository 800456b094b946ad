//! The sections that need Docker's engine. They tidy up through its API, since a host may have no client.

use anyhow::Result;
use bollard::Docker;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};

use crate::measure::{Way, compare, is_on_path, shell};
use crate::setup::{EDIT, Setup, app_on};

/// The benchmark's images have this time, which tells their layers from the engine's others.
pub const EPOCH: i64 = 1_234_567;
const IMAGE: &str = "cudaimg-bench:toolkit";
pub const REMOVE_IMAGES: &str = r#""$BENCH" remove-images"#;

/// One file of a recipe has changed.
pub fn load(setup: &Setup) -> Result<()> {
    let (recipe, inputs) = (setup.prepare("13.0")?, setup.on_disk());
    let build = |what: &str| in_kept(&format!("cudaimg build {what} {inputs} --load"));
    let ours = build("app.toml -t cudaimg-bench:ours");
    let dockerfile = format!("FROM {IMAGE}\\nCOPY main.py /app/main.py\\n");
    let ways = [
        Way::new("cudaimg build --load", &ours).after(in_kept(EDIT)),
        Way::new("docker build", "docker build -q --pull=false --network none -t cudaimg-bench:peer context")
            .needing(&["docker"])
            .after(format!("mkdir context; cd context; {EDIT}; printf '{dockerfile}' > Dockerfile"))
            .then("docker rmi cudaimg-bench:peer"),
    ];
    tidily(|| {
        let toolkit = build(&format!("{recipe} -t {IMAGE}"));
        shell(&format!("cd kept\n{}\n{toolkit}\n{ours}", app_on(&recipe)))?;
        compare(&format!("One file changed on {recipe} devel, into the engine"), &ways, setup.runs)
    })
}

/// From inputs on disk to `nvcc --version`, and the same again.
pub fn sandbox(setup: &Setup) -> Result<()> {
    let (recipe, inputs) = (setup.prepare("current")?, setup.on_disk());
    let run = |what: &str| format!("cudaimg run {what} --gpus none --network none -- nvcc --version");
    let sandbox = format!("XDG_DATA_HOME=$PWD/data {}", run(&format!("{recipe} {inputs} --runner sandbox")));
    let load = format!("SOURCE_DATE_EPOCH={EPOCH} cudaimg build {recipe} {inputs} --load -t {IMAGE}");
    let (client, engine) = if is_on_path("docker") {
        ("docker run", format!("docker run --rm --pull never --network none {IMAGE} nvcc --version"))
    } else {
        ("cudaimg run --runner engine", run(&format!("engine:{IMAGE} --runner engine")))
    };
    let first = [
        Way::new("cudaimg run --runner sandbox", &sandbox),
        Way::new(format!("cudaimg build --load, {client}"), format!("{load}\n{engine}")).after(REMOVE_IMAGES),
    ];
    let second = [Way::new("cudaimg run --runner sandbox", in_kept(&sandbox)), Way::new(client, engine)];
    tidily(|| {
        compare(&format!("The first nvcc --version in {recipe}"), &first, setup.runs)?;
        shell(&format!("cd kept\n{}", in_kept(&sandbox)))?;
        compare("The second", &second, 2 * setup.runs + 1)
    })
}

pub fn in_kept(script: &str) -> String {
    format!("cd ../kept; export CUDAIMG_CACHE=$PWD/cache SOURCE_DATE_EPOCH={EPOCH}\n{script}")
}

pub fn tidily(section: impl FnOnce() -> Result<()>) -> Result<()> {
    remove_images()?;
    section().and(remove_images())
}

pub fn remove_images() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let docker = Docker::connect_with_defaults()?.negotiate_version().await?;
        for image in docker.list_images(None::<ListImagesOptions>).await? {
            if image.created == EPOCH && image.labels.keys().any(|key| key.starts_with("cudaimg.")) {
                let options = RemoveImageOptions { force: true, ..Default::default() };
                docker.remove_image(&image.id, Some(options), None).await?;
            }
        }
        Ok(())
    })
}
