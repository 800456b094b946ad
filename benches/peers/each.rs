//! One small program, compiled with six versions.

use anyhow::Result;

use crate::engine::{EPOCH, REMOVE_IMAGES, in_kept, tidily};
use crate::measure::{Way, can_run, compare, shell};
use crate::setup::Setup;

const VERSIONS: [&str; 6] = ["13.0", "13.1", "13.2", "13.3", "13.4", "13.5"];
const PROGRAM: &str = "__global__ void nothing() {}\nint main() { nothing<<<1, 1>>>(); }\n";
const COMPILE: &str = "nvcc -o /tmp/app app.cu";

pub fn six_versions(setup: &Setup) -> Result<()> {
    if !can_run("the section each", &["docker"]) {
        return Ok(());
    }
    setup.prepare_several("each", &VERSIONS.map(|version| format!("{version} --source wheels")))?;
    fs_err::create_dir("kept/project")?;
    fs_err::write("kept/project/app.cu", PROGRAM)?;

    let (versions, inputs) = (VERSIONS.join(" "), setup.from("../../mirror"));
    let in_project = |script: String| format!("cd ../kept/project\n{script}");
    let each = |selection: &str| {
        let options = "--source wheels --runner sandbox --gpus none --network none --logs ../logs";
        in_project(format!("cudaimg each {versions} {selection} {inputs} {options} -- {COMPILE}"))
    };
    let for_each = |command: String| in_project(format!("for version in {versions}; do {command}; done"));
    let image = "cudaimg-bench:$version";
    let load = for_each(format!(
        "SOURCE_DATE_EPOCH={EPOCH} cudaimg build $version --source wheels {inputs} --load -t {image}"
    ));
    let docker = r#"docker run --rm --pull never --network none -v "$PWD:/project:ro" -w /project"#;

    let cold = [
        Way::new("cudaimg each", each("")),
        Way::new("cudaimg each --components nvcc", each("--components nvcc")),
        Way::new("six times cudaimg build --load, and no run", load).after(REMOVE_IMAGES),
    ];
    let warm = [
        Way::new("cudaimg each", in_kept(&each(""))),
        Way::new("six times docker run", for_each(format!("{docker} {image} {COMPILE}"))),
    ];
    tidily(|| {
        compare("One file compiled with 13.0 to 13.5, from an empty cache", &cold, setup.runs)?;
        shell(&format!("cd kept\n{}", in_kept(&each(""))))?;
        compare("The same with the images at hand", &warm, setup.runs)
    })
}
