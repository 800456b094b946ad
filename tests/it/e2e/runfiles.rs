//! Runfiles made by the real makeself, served as NVIDIA would, and holding a real compiler.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use bstr::ByteSlice;

use super::{cudaimg, in_container, shared_cache, tool};
use crate::support::foreign::Editable;
use crate::support::makeself::{Member, Payload};
use crate::support::{BuiltImage, RealRegistry, Reply, Sandbox, Setup, ranged, run, runfile, serve_http};

/// Writes a payload to a folder and packs it with `makeself`, which takes these options.
fn makeself(payload: &Payload, options: &[&str]) -> Vec<u8> {
    let sandbox = Sandbox::new();
    let mut folders = BTreeSet::new();
    for (name, member) in &payload.0 {
        let path = sandbox.path("pkg").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        folders.extend(name.match_indices('/').map(|(slash, _)| format!("./{}", &name[..slash])));
        match member {
            Member::File { content, executable } => {
                std::fs::write(&path, content).unwrap();
                let mode = if *executable { 0o750 } else { 0o640 };
                std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
            }
            Member::Dir => std::fs::create_dir(path).unwrap(),
            Member::Link(target) => symlink(target, path).unwrap(),
            Member::Runfile(inner) => std::fs::write(path, makeself(inner, options)).unwrap(),
        }
    }
    let mut command = Command::new("makeself");
    command.current_dir(sandbox.path("")).arg("--quiet").args(options);
    if options.contains(&"gnu") {
        let folders = Vec::from_iter(folders).join(" ");
        command.arg("--tar-extra").arg(format!("--owner=1042 --group=30 --no-recursion . {folders}"));
    }
    run(command.args(["pkg", "made.run", "NVIDIA CUDA", "./install-linux.pl"])).exits(0);
    std::fs::read(sandbox.path("made.run")).unwrap()
}

/// As NVIDIA's are: GNU's format with every folder listed, and the header's length in each command.
fn makeself_as_nvidia(payload: &Payload) -> Vec<u8> {
    let made = makeself(payload, &["--tar-format", "gnu"]);
    let skip = made.lines().find(|line| line.starts_with(b"skip=")).unwrap();
    let lines = skip[5..].trim_with(|c| c == '"');
    let length =
        made.lines_with_terminator().take(lines.to_str().unwrap().parse().unwrap()).flatten().count();
    let (header, packed) = made.split_at(length);
    [&header.replace(skip, "").replace("\"$skip\"", lines), packed].concat()
}

/// The files and links that a runfile's own script unpacks, as `path size` or `path target`.
fn unpacked_by_itself(file: &Path, prefix: &str) -> BTreeSet<String> {
    let sandbox = Sandbox::new();
    let mut shell = Command::new("sh");
    shell.arg(file).args(["--noexec", "--target"]).arg(sandbox.path("pkg")).current_dir(sandbox.path(""));
    run(&mut shell).exits(0);
    let mut found = BTreeSet::new();
    for entry in walkdir::WalkDir::new(sandbox.path("pkg")).into_iter().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.path().strip_prefix(sandbox.path("pkg")).unwrap().display());
        if let Ok(target) = entry.path().read_link() {
            found.insert(format!("{name} {}", target.display()));
        } else if prefix.is_empty() && name.starts_with("run_files/cuda") {
            found.extend(unpacked_by_itself(entry.path(), &format!("{name}/")));
        } else if entry.file_type().is_file() {
            found.insert(format!("{name} {}", entry.metadata().unwrap().len()));
        }
    }
    found
}

fn listed_by_cudaimg(sandbox: &Sandbox, name: &str) -> BTreeSet<String> {
    let listing = sandbox.ok(&format!("inspect {name} --json")).json();
    let line = |member: &serde_json::Value| {
        let detail = member["link"].as_str().map_or(member["size"].to_string(), String::from);
        // The patches of the fixtures install each file under the name that it has in `payload/`.
        format!("{} {detail}", member["path"].as_str().unwrap().replace("CUDADIR/", "payload/"))
    };
    listing["paths"].as_array().unwrap().iter().map(line).collect()
}

#[test]
#[ignore = "needs makeself"]
fn every_era_is_read_as_its_own_script_unpacks_it() {
    for (fixture, platform) in runfile::every_era() {
        let made = fixture.packed(makeself_as_nvidia);
        fixture.check(platform, &made);
        for (name, bytes) in made.into_iter().chain(fixture.packed(Payload::runfile)) {
            let sandbox = Sandbox::new();
            let expected = unpacked_by_itself(&sandbox.write(&name, bytes), "");
            assert_eq!(listed_by_cudaimg(&sandbox, &name), expected, "{name}");
        }
    }
}

#[test]
#[ignore = "needs makeself"]
fn todays_makeself_is_read_with_each_compressor() {
    let fixture = runfile::builds("13.5");
    for compressor in ["--gzip", "--nocomp", "--bzip2", "--xz", "--zstd"] {
        let made = fixture.packed(|payload| makeself(payload, &[compressor, "--tar-format", "posix"]));
        fixture.check("linux/amd64", &made);
    }
}

#[test]
#[ignore = "needs docker-registry and skopeo"]
fn cuda_9_1_goes_from_download_to_one_digest_over_a_dropped_connection() {
    let (sandbox, fixture) = (Sandbox::new(), runfile::nested());
    let files = fixture.packed(Payload::runfile);
    sandbox.pin_runfiles("9.1", "linux/amd64", &files);
    std::fs::remove_dir_all(sandbox.path("mirror")).unwrap();

    let registry = RealRegistry::start(Setup::Anonymous);
    Editable::create(&sandbox.path("base"), &[&["usr/", "usr/bin/", "usr/bin/gcc=5.4"]]);
    let (layout, digest) = (sandbox.path("base"), sandbox.path("digest"));
    tool(&format!(
        "skopeo copy --dest-tls-verify=false --format v2s2 --digestfile {} oci:{} docker://{}/xenial",
        digest.display(),
        layout.display(),
        registry.host
    ));
    let base = format!("{}/xenial@{}", registry.host, std::fs::read_to_string(digest).unwrap());

    let ranges = Arc::new(Mutex::new(Vec::new()));
    let (seen, half) = (ranges.clone(), files[0].1.len() / 2);
    let nvidia = serve_http(move |call, _| {
        let Some(place) = files.iter().position(|(name, _)| call.path() == format!("/{name}")) else {
            return Some(Reply::new(404));
        };
        let mut seen = seen.lock().unwrap();
        seen.extend((place == 0).then(|| call.header("range").to_owned()));
        let cut_after = (place == 0 && seen.len() == 1).then_some(half);
        Some(Reply { cut_after, ..ranged(call, &files[place].1) })
    });

    let build = format!("build 9.1 --lock runfiles.lock --mirror http://{nvidia} --base {base}");
    let first = sandbox.ok(&format!("{build} -o out")).stdout;
    assert_eq!(*ranges.lock().unwrap(), [String::new(), format!("bytes={half}-")]);
    assert_eq!(sandbox.ok(&format!("{build} --cache-dir another")).stdout, first);
    assert_eq!(ranges.lock().unwrap().len(), 3);

    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!(image.text("usr/bin/gcc"), "5.4");
    assert_eq!(image.toolkit("9.1")["bin/ptxas"], fixture.installed["bin/ptxas"]);
}

/// The compiler and runtime of CUDA 12.4, from conda-forge.
fn conda_prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = shared_cache().join("conda-cuda-12.4");
        let verb = if prefix.join("conda-meta").exists() { "install" } else { "create" };
        let packages = "cuda-version=12.4 cuda-nvcc-impl cuda-driver-dev";
        tool(&format!(
            "micromamba {verb} --yes --quiet --prefix {} -c conda-forge {packages}",
            prefix.display()
        ));
        prefix
    });
    &PREFIX
}

/// Loads an image of the compiler alone, and compiles the example of the old paper in it.
#[track_caller]
fn compiles(sandbox: &Sandbox, arguments: &str) {
    let image = format!("cudaimg-e2e:runfile-{}", fastrand::u32(..));
    let mut build = cudaimg(&format!("build {arguments} --components nvcc --load -t {image}"));
    let ran = run(build.current_dir(sandbox.path(""))).exits(0);
    assert!(!ran.stderr.contains("no rule"), "{}", ran.stderr);
    let paper = format!("-v {}/examples/old-paper/src:/paper:ro -w /tmp", env!("CARGO_MANIFEST_DIR"));
    let script = r#"cp /paper/* . && make && test -x experiment
        printf '#include <cuda.h>\nint main() { return cuInit(0); }' > driver.c
        nvcc driver.c -lcuda --cudart shared -Xlinker --no-as-needed && ldd a.out"#;
    let ran = in_container(&paper, &image, script);
    tool(&format!("docker rmi {image}"));
    ran.exits(0).says("libcuda.so.1 => not found").says("libcudart.so.12 => /usr/local/cuda");
}

#[test]
#[ignore = "needs Docker, makeself and micromamba"]
fn a_real_compiler_works_from_conda_and_from_the_old_layout() {
    compiles(&Sandbox::new(), &format!("12.4 --from {}", conda_prefix().display()));
    compiles_from_a_runfile("nested", "9.1");
}

/// `repacked.rs` has this layout with a later compiler.
#[test]
#[ignore = "needs Docker, makeself and micromamba"]
fn slow_a_real_compiler_works_from_the_new_layout() {
    compiles_from_a_runfile("builds", "12.4");
}

fn compiles_from_a_runfile(layout: &str, version: &str) {
    let (sandbox, script) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/pack-runfile"));
    let (prefix, file) = (conda_prefix().display(), sandbox.path(layout));
    tool(&format!("{script} {layout} {prefix} {} --zstd --complevel 1", file.display()));
    let own = format!("{version} --from {layout} --lock own.lock");
    sandbox.ok(&format!("lock {own} --offline"));
    compiles(&sandbox, &format!("{own} --base debian12"));
}
