//! The real wheels of every CUDA 12, which have the libraries and no compiler.

use super::{Loaded, cudaimg, in_container, tool};
use crate::support::{Sandbox, run};

/// Each version has a cache of its own, of about 3 GB, which goes when the version is done.
#[test]
#[ignore = "needs Docker, and downloads 12 GB"]
fn slow_every_library_of_the_wheels_of_cuda_12_loads() {
    for version in ["12.0", "12.1", "12.2", "12.3", "12.4", "12.5", "12.6", "12.8", "12.9"] {
        let sandbox = Sandbox::new();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/runtime/load.c");
        tool(&format!("gcc -o '{}' '{source}' -ldl", sandbox.path("load").display()));
        // libcufile_rdma is a plug-in for InfiniBand, whose libraries are the system's.
        let recipe = format!(
            "extends = '{version}'\nsource = 'wheels'\nflavor = 'runtime'\npackages = ['ibverbs-providers', 'librdmacm1']"
        );
        sandbox.write("wheels.toml", recipe);
        run(cudaimg("lock wheels.toml").current_dir(sandbox.path(""))).exits(0);
        let mut build = cudaimg("build wheels.toml -t cudaimg-e2e:wheels");
        build.current_dir(sandbox.path(""));
        let image = Loaded::by(build.env("CUDAIMG_CACHE", sandbox.path("cache")));
        assert!(!image.built.stderr.contains("warning"), "{version}: {}", image.built.stderr);

        // One process for each, so that no library leans on one that was loaded before it.
        let script = "for library in /usr/local/cuda/lib64/*.so*; do /load ${library##*/}; done";
        let mount = format!("-v '{}:/load:ro'", sandbox.path("load").display());
        in_container(&mount, &image.name, script).exits(0).says("libcusolver.so.11: loads");
    }
}
