//! The sections that start from inputs on disk and end in a layout or a registry.

use std::path::Path;

use anyhow::Result;

use crate::larger::{self, Growth};
use crate::measure::{Way, compare, shell};
use crate::servers::Registry;
use crate::setup::Setup;

/// On all cores. The folders come first, since two `unzip`s would race to make them.
const UNZIP: &str = r#"ls ../mirror/*.whl | xargs -n 1 unzip -Z1 | sed -n "s|/[^/]*$||p" | sort -u | sed "s|^|$tree/|" | xargs mkdir -p
    ls -S ../mirror/*.whl | xargs -P "$(nproc)" -n 1 unzip -qo -d "$tree""#;
/// buildah's quickest way: the files go straight into the container's own folder.
const MOUNT: &str = r#"buildah() { command buildah --root "$PWD/storage" --runroot "$PWD/state" "$@"; }
    tree=$(buildah mount "$(buildah from --name peer scratch)")"#;
const COMMIT: &str = "buildah commit -q --rm --disable-compression=false peer oci:out";

pub fn wheels(setup: &Setup) -> Result<()> {
    let recipe = setup.prepare("13.0")?;
    let build = format!("cudaimg build {recipe} {}", setup.on_disk());
    let ways = [
        // On no base, since the peers put the toolkit on none.
        Way::new("cudaimg", format!("{build} --base scratch -o out")),
        Way::new("unzip, buildah commit", format!("{MOUNT}\n{UNZIP}\n{COMMIT}"))
            .needing(&["unzip", "buildah"]),
        Way::new("the floor", r#""$BENCH" floor"#),
        Way::new("cudaimg, on Debian 12", format!("{build} -o out")),
        Way::new("cudaimg, on Debian 12, nothing changed", &build).after(&build),
    ];
    compare(&format!("{recipe} devel from wheels to a layout"), &ways, setup.runs)
}

pub fn push(setup: &Setup) -> Result<()> {
    let (recipe, registry) = (setup.prepare("13.0")?, Registry::on_a_free_port()?);
    let name = registry.name();
    let ours = format!("cudaimg build {recipe} {} --base scratch --push -t {name}", setup.on_disk());
    let docker = format!(
        "tree=context/cuda; mkdir -p $tree; {UNZIP}
        printf 'FROM scratch\\nCOPY cuda /usr/local/cuda\\n' > context/Dockerfile
        docker build -q --no-cache -t {name} context && docker push -q {name}"
    );
    let peer = registry.around("unzip, docker build, docker push", docker, &format!("docker rmi {name}"));
    let ways = [registry.around("cudaimg", ours, ""), peer.needing(&["unzip", "docker", "docker-registry"])];
    compare(&format!("{recipe} devel from wheels to a registry on loopback"), &ways, setup.runs)
}

pub fn runfile(setup: &Setup) -> Result<()> {
    let pack = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/pack-runfile");
    shell(&format!(
        "test -f runfile.lock && exit; rm -rf toolkit
        cudaimg export 13.5 toolkit --with cudnn && '{pack}' builds toolkit cuda.run && rm -r toolkit
        cudaimg lock 13.5 --from cuda.run --lock runfile.lock"
    ))?;
    let build =
        "cudaimg build 13.5 --from ../cuda.run --lock ../runfile.lock --offline --base scratch -o out";
    let peer = format!("{MOUNT}\nsh ../cuda.run --quiet --nox11 --noexec --target \"$tree/cuda\"\n{COMMIT}");
    let title =
        format!("A runfile of {:.2} GB to a layout", fs_err::metadata("cuda.run")?.len() as f64 / 1e9);
    compare(
        &title,
        &[
            Way::new("cudaimg", build),
            Way::new("--noexec --target, buildah commit", peer).needing(&["buildah"]),
        ],
        setup.runs,
    )
}

pub fn larger(setup: &Setup) -> Result<()> {
    setup.prepare("13.0")?;
    let sizes = [
        ("13.0 as it is", 1, 0),
        ("Ten times the files", 10, 64 << 10),
        ("A hundred times the files", 100, 64 << 10),
        ("Ten times the bytes", 10, u64::MAX),
    ];
    let build = "cudaimg build 13.0 --offline --mirror ../larger --lock ../larger/larger.lock --base scratch";
    let as_runfile = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/layers-as-runfile");
    let registry = Registry::on_a_free_port()?;
    let ways = [
        Way::new("wheels to a layout", format!("{build} -o out")),
        Way::new("copying the wheels with cp", "cp -r --reflink=never ../larger out"),
        registry.around("wheels to a registry", format!("{build} --push -t {}", registry.name()), ""),
        Way::new("a runfile to a layout", "cudaimg build recipe.toml --from cuda.run --offline -o out")
            .after(format!("{build} -o out; '{as_runfile}'; rm -r out cache")),
    ];
    for (title, copies, largest_repeated) in sizes {
        let files =
            larger::write(Path::new("mirror"), Path::new("larger"), Growth { copies, largest_repeated })?;
        compare(&format!("{title} ({files} files)"), &ways, 1)?;
    }
    shell("rm -r larger")
}

pub fn cores(setup: &Setup) -> Result<()> {
    let recipe = setup.prepare("13.0")?;
    let build = format!("cudaimg build {recipe} {}", setup.on_disk());
    let present = std::thread::available_parallelism()?.get();
    let counts = [1, 2, 4, 8, 16].into_iter().filter(|&count| count <= present);
    let way =
        |count: usize| Way::new(format!("{count}"), format!("taskset -c 0-{} {build} -o out", count - 1));
    compare(&format!("{recipe} devel, by cores"), &counts.map(way).collect::<Vec<_>>(), setup.runs)
}
