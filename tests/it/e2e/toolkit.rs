//! The real toolkit compiles and links in real Docker, and other tools accept its image.

use std::io::Read;
use std::path::Path;

use super::engines::Bench;
use super::testing::outcomes;
use super::{Loaded, cudaimg, current_image, in_container, nvcc_image, tool};
use crate::support::{Sandbox, run};

const PROGRAMS: &str = concat!("-v '", env!("CARGO_MANIFEST_DIR"), "/tests/it/e2e/programs:/src:ro' -w /tmp");

fn size_of(selection: &str) -> u64 {
    let report = run(&mut cudaimg(&format!("build current {selection} --json"))).exits(0).json();
    report[0]["platforms"][0]["size"].as_u64().unwrap()
}

/// A folder on the cache's disk, where layouts cost no space.
fn scratch() -> tempfile::TempDir {
    std::fs::create_dir_all(super::shared_cache()).unwrap();
    tempfile::tempdir_in(super::shared_cache()).unwrap()
}

#[test]
#[ignore = "end to end"]
fn nvcc_links_every_library_for_any_user_through_lib_and_lib64() {
    let script = "nvcc -c /src/libraries.cu
        for lib in /usr/local/cuda/lib64 /usr/local/cuda/lib; do
            nvcc libraries.o -L$lib -lcublas -lcufft -lcurand -lnvrtc; ./a.out
            nvcc /src/driver.c -lcuda -lnvidia-ml
            gcc /src/driver.c -I/usr/local/cuda/include -L$lib/stubs -lcuda -lnvidia-ml
            readelf -d a.out
        done";
    let ran = in_container(&format!("{PROGRAMS} --user 54321"), current_image(), script).exits(0);
    for text in ["cudart 13050, cuBLAS 13", "[libcuda.so.1]", "[libnvidia-ml.so.1]"] {
        assert_eq!(ran.stdout.matches(text).count(), 2, "{}", ran.stdout);
    }
}

#[test]
#[ignore = "end to end"]
fn a_users_samples_link_libraries_and_add_ons_and_cmake_needs_no_hints() {
    // Docker then has all but the last layers.
    current_image();
    let bench = Bench::on_docker("cmake", "with = ['cudnn', 'nccl']\npackages = ['cmake']");
    let mine = bench.sandbox.path("work/mine");
    let blas = "#include <cublas_v2.h>\nint main() { int v; return cublasGetProperty(MAJOR_VERSION, &v); }";
    bench.sandbox.write(mine.join("blas.cu"), blas);
    bench.sandbox.write(mine.join("add_ons.cu"), include_str!("programs/add_ons.cu"));
    bench.sandbox.write(mine.join("unlinked.cpp"), "void absent();\nint main() { absent(); }");
    for (name, content) in [
        ("CMakeLists.txt", include_str!("programs/CMakeLists.txt")),
        ("kernel.cu", include_str!("programs/kernel.cu")),
        ("driver.c", include_str!("programs/driver.c")),
    ] {
        bench.sandbox.write(mine.join("project").join(name), content);
    }
    let test = format!("test engine:{} --samples ./mine --json", bench.image);
    let ran = run(&mut bench.command_with_gpu(&test)).exits(1);
    let expected = ["project: passed", "add_ons: passed", "blas: passed", "unlinked: failed"];
    assert_eq!(outcomes(&ran.json()["samples"]), expected, "{ran:?}");
    let ran = ran.says("The project's compiler is NVIDIA 13.5").says("cuDNN 9, NCCL 2");
    ran.says("0 tests failed out of 1").says("it does not compile: undefined reference to `absent()'");
}

#[test]
#[ignore = "end to end"]
fn nvcc_alone_compiles_in_a_fifth_of_the_size() {
    in_container(PROGRAMS, nvcc_image(), "nvcc /src/kernel.cu && ./a.out").exits(0);
    assert!(size_of("--components nvcc") * 5 <= size_of(""));
}

/// The whole toolkit would hide a component that they need and do not name.
#[test]
#[ignore = "end to end"]
fn slow_cudnn_and_nccl_link_with_only_what_they_need() {
    let image = Loaded::by(&mut cudaimg("build current --components nvcc --with cudnn,nccl"));
    let script = "nvcc /src/add_ons.cu -lcudnn -lnccl && ./a.out";
    in_container(PROGRAMS, &image.name, script).exits(0).says("cuDNN 9, NCCL 2");
}

#[test]
#[ignore = "end to end"]
fn docker_and_skopeo_accept_the_archive() {
    let folder = scratch();
    let archive = folder.path().join("base.tar").display().to_string();
    let digest =
        run(cudaimg("build 13.0 --flavor base -t cudaimg-e2e:archive -o").arg(&archive)).exits(0).stdout;
    tool(&format!("docker load -i '{archive}'"));
    in_container("", "cudaimg-e2e:archive", "ls /usr/local/cuda/lib64").exits(0).says("libcudart.so.13");
    tool("docker rmi cudaimg-e2e:archive");
    tool(&format!("skopeo inspect 'oci-archive:{archive}'")).says(&digest);
    tool(&format!("skopeo copy 'docker-archive:{archive}' 'dir:{archive}.copy'"));
}

#[test]
#[ignore = "end to end"]
fn the_arm64_image_is_all_arm64_and_its_nvcc_runs() {
    let folder = scratch();
    let at = folder.path().display();
    run(&mut cudaimg(&format!(
        "build current --components nvcc --platform linux/arm64 -t arm -o '{at}/layout'"
    )))
    .exits(0);
    tool(&format!("umoci raw unpack --rootless --image '{at}/layout:latest' '{at}/root'"));

    const AARCH64: u16 = 183;
    let files = walkdir::WalkDir::new(folder.path().join("root")).into_iter().map(Result::unwrap);
    let files = files.filter(|entry| entry.file_type().is_file());
    let elves = Vec::from_iter(files.filter_map(|file| Some((elf_machine(file.path())?, file.into_path()))));
    assert!(elves.len() > 100);
    assert_eq!(elves.iter().find(|(machine, _)| *machine != AARCH64), None);
    let nvcc = format!("{at}/root/usr/local/cuda-13.5/bin/nvcc");
    tool(&format!("qemu-aarch64 -L '{at}/root' '{nvcc}' --version")).says("release 13.5");
}

#[test]
#[ignore = "end to end"]
fn vector_instructions_do_not_change_the_digest() {
    for compression in ["gzip", "zstd"] {
        let sandbox = Sandbox::with_wheels();
        let program = std::fs::read(env!("CARGO_BIN_EXE_cudaimg")).unwrap();
        sandbox.write("data", &program[..6 << 20]);
        sandbox.write(
            "recipe.toml",
            "extends = 'current'\nflavor = 'base'\nfiles = [{ from = 'data', to = '/data' }]",
        );
        let build = format!("build recipe.toml {} --compression {compression}", crate::support::FIXTURE);
        let native = sandbox.ok(&build).stdout;
        // The first has nothing past SSE2; the second has AVX2, but no SHA or AVX-512.
        for processor in ["qemu64", "Haswell"] {
            let mut emulated = std::process::Command::new("qemu-x86_64");
            emulated.args(["-cpu", processor, env!("CARGO_BIN_EXE_cudaimg"), "--cache-dir", processor]);
            emulated.args(build.split(' ')).current_dir(sandbox.path(""));
            assert_eq!(run(&mut emulated).exits(0).stdout, native, "{compression} on {processor}");
        }
    }
}

fn elf_machine(file: &Path) -> Option<u16> {
    let mut header = [0; 20];
    std::fs::File::open(file).unwrap().read_exact(&mut header).ok()?;
    header.starts_with(b"\x7fELF").then(|| u16::from_le_bytes([header[18], header[19]]))
}
