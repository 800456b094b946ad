//! Runs cudaimg and its peers in turn on the same inputs, and prints Markdown tables.
//!
//!     cargo bench [-- wheels push runfile larger cores]
//!
//! It needs root, Docker, 55 GB of disk, and what `.ci/install` installs.

mod floor;
mod larger;
mod measure;

use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use anyhow::{Result, ensure};
use larger::Growth;
use measure::{Way, compare, shell};

const SECTIONS: [&str; 5] = ["wheels", "push", "runfile", "larger", "cores"];
const RUNS: usize = 3;
/// On no base, since the peers put the toolkit on none.
const BUILD: &str = "cudaimg build 13.0 --offline --mirror ../inputs --base scratch";
const ON_DEBIAN: &str = "cudaimg build 13.0 --offline --mirror ../inputs";
/// On all cores. The folders come first, since two `unzip`s would race to make them.
const UNZIP: &str = r#"ls ../inputs/*.whl | xargs -n 1 unzip -Z1 | sed -n "s|/[^/]*$||p" | sort -u | sed "s|^|$tree/|" | xargs mkdir -p
    ls -S ../inputs/*.whl | xargs -P "$(nproc)" -n 1 unzip -qo -d "$tree""#;
/// buildah's quickest way: the files go straight into the container's own folder.
const MOUNT: &str = r#"buildah() { command buildah --root "$PWD/storage" --runroot "$PWD/state" "$@"; }
    tree=$(buildah mount "$(buildah from --name peer scratch)")"#;
const COMMIT: &str = "buildah commit -q --rm --disable-compression=false peer oci:out";

fn main() -> Result<()> {
    let mut asked: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if asked == ["floor"] {
        return floor::run(Path::new("../inputs"));
    }
    ensure!(asked.iter().all(|name| SECTIONS.contains(&name.as_str())), "the sections are {SECTIONS:?}");
    if asked.is_empty() {
        asked = SECTIONS.map(String::from).into();
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    fs_err::create_dir_all(&folder)?;
    std::env::set_current_dir(folder)?;
    shell("test -d inputs || { cudaimg fetch 13.0 -o inputs.new && mv inputs.new inputs; }")?;
    asked.iter().try_for_each(|section| match section.as_str() {
        "wheels" => wheels(),
        "push" => push(),
        "runfile" => runfile(),
        "larger" => larger(),
        _ => cores(),
    })
}

fn wheels() -> Result<()> {
    let ways = [
        Way::new("cudaimg", format!("{BUILD} -o out")),
        Way::new("unzip, buildah commit", format!("{MOUNT}\n{UNZIP}\n{COMMIT}")),
        Way::new("the floor", r#""$BENCH" floor"#),
        Way::new("cudaimg, on Debian 12", format!("{ON_DEBIAN} -o out")),
        Way::new("cudaimg, on Debian 12, nothing changed", ON_DEBIAN).after(ON_DEBIAN),
    ];
    compare("13.0 devel from wheels to a layout", &ways, RUNS)
}

/// Debian's `docker-registry`, on loopback.
struct Registry(SocketAddr);

impl Registry {
    fn on_a_free_port() -> Result<Self> {
        Ok(Self(TcpListener::bind("127.0.0.1:0")?.local_addr()?))
    }

    fn name(&self) -> String {
        format!("{}/cuda:bench", self.0)
    }

    /// A way that finds the registry running and empty.
    fn around(&self, name: &str, timed: String, clean_up: &str) -> Way {
        let start = format!(
            "echo '{{version: 0.1, storage: {{filesystem: {{rootdirectory: registry}}}}, http: {{addr: \"{}\"}}}}' > registry.yml
            docker-registry serve registry.yml > registry.log 2>&1 & echo $! > registry.pid
            until grep -q listening registry.log; do kill -0 $!; sleep 0.1; done",
            self.0
        );
        Way::new(name, timed).after(start).then(format!("kill $(cat registry.pid); {clean_up}"))
    }
}

fn push() -> Result<()> {
    let registry = Registry::on_a_free_port()?;
    let name = registry.name();
    let docker = format!(
        "tree=context/cuda; mkdir -p $tree; {UNZIP}
        printf 'FROM scratch\\nCOPY cuda /usr/local/cuda\\n' > context/Dockerfile
        docker build -q --no-cache -t {name} context && docker push -q {name}"
    );
    let ways = [
        registry.around("cudaimg", format!("{BUILD} --push -t {name}"), ""),
        registry.around("unzip, docker build, docker push", docker, &format!("docker rmi {name}")),
    ];
    compare("The same, to a registry on loopback", &ways, RUNS)
}

fn runfile() -> Result<()> {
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
    compare(&title, &[Way::new("cudaimg", build), Way::new("--noexec --target, buildah commit", peer)], RUNS)
}

fn larger() -> Result<()> {
    let sizes = [
        ("13.0 as it is", 1, 0),
        ("Ten times the files", 10, 64 << 10),
        ("A hundred times the files", 100, 64 << 10),
        ("Ten times the bytes", 10, u64::MAX),
    ];
    let build = BUILD.replace("../inputs", "../larger --lock ../larger/larger.lock");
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
            larger::write(Path::new("inputs"), Path::new("larger"), Growth { copies, largest_repeated })?;
        compare(&format!("{title} ({files} files)"), &ways, 1)?;
    }
    shell("rm -r larger")
}

fn cores() -> Result<()> {
    let present = std::thread::available_parallelism()?.get();
    let counts = [1, 2, 4, 8, 16].into_iter().filter(|&count| count <= present);
    let way =
        |count: usize| Way::new(format!("{count}"), format!("taskset -c 0-{} {ON_DEBIAN} -o out", count - 1));
    compare("13.0 devel, by cores", &counts.map(way).collect::<Vec<_>>(), RUNS)
}
