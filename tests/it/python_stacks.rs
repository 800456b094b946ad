//! What real stacks of wheels do: they overlap, lie in odd folders, and load libraries that they do not bring.

use crate::support::deb::Deb;
use crate::support::python::*;
use crate::support::*;

const BASE: &str = "flavor = 'base'";
const MODULE: &str = "cpython-311-x86_64-linux-gnu.so";

fn installed(image: &BuiltImage, path: &str) -> String {
    image.text(&format!("{SITE_PACKAGES}/{path}"))
}

fn build(sandbox: &Sandbox, wheels: &[Wheel]) -> Ran {
    sandbox.lock_wheels(wheels);
    let _ = std::fs::remove_dir_all(sandbox.path("out"));
    run(&mut sandbox.command(BUILD_ON_SYSTEM))
}

/// A wheel with an extension module for each list of libraries.
fn linking(name: &str, modules: &[&str]) -> Wheel {
    modules.iter().enumerate().fold(Wheel::new(name, "1"), |wheel, (number, needs)| {
        let file = format!("part{number}.{MODULE}");
        wheel.file(&format!("{}/{file}", name.replace('-', "_")), Elf::library(&file).needs(needs).bytes())
    })
}

fn has_library(image: &BuiltImage, stem: &str) -> bool {
    image.files.keys().any(|path| path.starts_with("usr/local/cuda") && path.contains(&format!("/{stem}.so")))
}

#[test]
fn of_two_files_at_one_path_the_image_has_the_one_that_pip_installs_last() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let wheel = |name: &str| Wheel::new(name, "1").file("cv2/__init__.py", name).file("cv2/same.py", "");
    // `j` shares the layer of `a`, and `b` has another.
    for other in ["j", "b"] {
        for (its_metadata, winner) in [
            ("Summary: independent", "a"),
            ("Requires-Dist: A", other),
            ("Requires-Python: >=3", other),
            ("Requires-Dist: a; extra == 'all'\nRequires-Dist: a; os_name == 'nt'", "a"),
        ] {
            let built = build(&sandbox, &[wheel("a"), wheel(other).says(its_metadata)]).exits(0);
            built.says("different files at cv2/__init__.py.").says(&format!("has those of {winner},"));
            assert_eq!(installed(&BuiltImage::read(sandbox.path("out")), "cv2/__init__.py"), winner);
        }
    }
}

#[test]
fn overlapping_wheels_give_one_digest_and_say_so_from_the_cache_too() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let wheel = |name: &str, needs: &str| Wheel::new(name, "1").says(needs).file("build_backend.py", name);
    // The large wheel's layer is the lowest, and two of the wheels need each other.
    let large = wheel("large", "Requires-Dist: a").large();
    let built =
        build(&sandbox, &[wheel("a", "Requires-Dist: b"), wheel("b", "Requires-Dist: a"), large]).exits(0);
    assert_eq!(installed(&BuiltImage::read(sandbox.path("out")), "build_backend.py"), "large");
    assert_eq!(sandbox.ok(BUILD_ON_SYSTEM).says("large and b have different files").stdout, built.stdout);
    assert_eq!(sandbox.ok(&format!("{BUILD_ON_SYSTEM} --cache-dir empty")).stdout, built.stdout);
}

#[test]
fn equal_files_need_no_note_and_a_file_cannot_be_a_folder() {
    for other in ["j", "b"] {
        let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
        let pair = |first: &str, second: &str| {
            build(&sandbox, &[Wheel::new("a", "1").file(first, ""), Wheel::new(other, "1").file(second, "")])
        };
        assert!(!pair("space/__init__.py", "space/__init__.py").exits(0).stderr.contains("different files"));
        pair("cv2", "cv2/gapi/__init__.py").exits(1).says("a has a file at").says("`exclude`");
        pair("cv2/__init__.py", "cv2").exits(1).says("site-packages/cv2, where a has a folder");
        sandbox.write("recipe.toml", sandbox.read("recipe.toml") + "exclude = ['A']");
        pair("cv2", "cv2/__init__.py").exits(0);
    }
}

#[test]
fn a_file_of_the_data_folder_replaces_its_twin_as_with_pip() {
    let wheel = Wheel::new("a", "1").file("a.py", "root").file("{data}/purelib/a.py", "data");
    assert_eq!(installed(&Sandbox::with_python(BASE, FROM_PYLOCK).build_wheels(&[wheel]), "a.py"), "data");
}

#[test]
fn an_add_on_in_an_unknown_folder_is_still_installed() {
    let library = "elsewhere/lib/libcusparseLt.so.0";
    let wheel =
        Wheel::new("nvidia-cusparselt-cu13", "9").file(library, Elf::library("libcusparseLt.so.0").bytes());
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    build(&sandbox, &[wheel]).exits(0).says("lacks main files of cusparselt");
    assert!(BuiltImage::read(sandbox.path("out")).open(&format!("{SITE_PACKAGES}/{library}")).is_some());
}

#[test]
fn the_image_has_the_components_that_its_packages_load() {
    let cupy = [Wheel::module("cupy-cuda13x", "14")];
    let whole = Sandbox::with_python(BASE, FROM_PYLOCK).build_wheels(&cupy);
    assert!(has_library(&whole, "libnvrtc") && has_library(&whole, "libcublas"));
    assert!(whole.open("usr/local/cuda/include/cuda_runtime.h").is_some());
    assert!(!has_library(&whole, "libcudnn"));

    let narrow =
        Sandbox::with_python("flavor = 'base'\ncomponents = ['cudart']", FROM_PYLOCK).build_wheels(&cupy);
    assert!(has_library(&narrow, "libnvrtc") && !has_library(&narrow, "libcublas"));

    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    assert!(has_library(&sandbox.build_wheels(&[Wheel::module("onnxruntime-gpu", "1")]), "libcudnn"));
    assert!(has_library(&sandbox.build_wheels(&[Wheel::module("numba-cuda", "1")]), "libnvvm"));
    assert!(!has_library(&sandbox.build_wheels(&[Wheel::module("numpy", "1")]), "libnvrtc"));
}

#[test]
fn the_lock_beside_a_recipe_pins_the_add_ons_that_its_packages_load() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let cudnn_set = "cuda13 linux/amd64";
    std::fs::rename(sandbox.path("fixture.lock"), sandbox.path("recipe.lock")).unwrap();
    let lock = |name: &str| {
        sandbox.write_pylock("http://127.0.0.1:1", &[Wheel::module(name, "1")]);
        sandbox.ok("lock recipe.toml --mirror mirror --offline");
        sandbox.ok("lock recipe.toml --check");
        sandbox.ok("build recipe.toml --locked --mirror mirror --offline");
        sandbox.read("recipe.lock")
    };
    assert!(lock("onnxruntime-gpu").contains(cudnn_set));
    assert!(!lock("onnxruntime").contains(cudnn_set));
}

#[test]
fn a_package_that_compiles_as_it_runs_is_named_where_there_is_no_compiler() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let [torch, triton] = ["torch", "triton"].map(|name| Wheel::module(name, "1"));
    build(&sandbox, std::slice::from_ref(&triton)).exits(0).says("no compiler, which triton will need");
    assert!(!build(&sandbox, &[torch, triton]).exits(0).stderr.contains("no compiler"));
}

#[test]
fn a_package_that_cannot_be_imported_stops_the_build_with_the_remedy() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let bundled = Elf::library("libQt5Gui-1.so.5").needs("libGL.so.1 libglib-2.0.so.0").bytes();
    let opencv = Wheel::new("opencv", "1").file("opencv.libs/libQt5Gui-1.so.5", bundled).file(
        "cv2/cv2.abi3.so",
        Elf::library("cv2.abi3.so").needs("libQt5Gui-1.so.5").rpath("$ORIGIN/../opencv.libs").bytes(),
    );
    build(&sandbox, std::slice::from_ref(&opencv))
        .exits(1)
        .says("opencv cannot be imported without libGL.so.1, libglib-2.0.so.0")
        .says(r#"add "libgl1", "libglib2.0-0" to `packages`"#);
    assert!(!sandbox.path("out").exists());
    build(&sandbox, &[linking("fft", &["libcufft.so.12"])]).exits(1).says(r#"add "cufft" to `with`"#);
    build(&sandbox, &[linking("nets", &["libcudnn.so.9"])]).exits(1).says(r#"add "cudnn" to `with`"#);
    build(&sandbox, &[linking("old", &["libcudart.so.11.0"])]).exits(1).says("for the same CUDA");
    build(&sandbox, &[linking("onnxruntime-gpu", &["", "libcublas.so.12"])])
        .exits(1)
        .says("for the same CUDA");

    for name in ["libGL.so.1", "libglib-2.0.so.0"] {
        sandbox.write(format!("own/{name}"), Elf::library(name).bytes());
    }
    let own = "files = [{ from = 'own', to = '/own' }]\nenv.LD_LIBRARY_PATH = '/own'\n";
    sandbox.write("recipe.toml", own.to_owned() + &sandbox.read("recipe.toml"));
    build(&sandbox, &[opencv]).exits(0);
}

#[test]
fn plug_ins_and_libraries_of_the_host_or_another_wheel_are_no_fault() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let torch = Wheel::new("torch", "1").file("torch/lib/libtorch.so", Elf::library("libtorch.so").bytes());
    let quiet = [
        linking("every-cuda", &["libcudart.so.13", "libcudart.so.12"]),
        linking("numba", &["", "libtbb.so.12", "libnccl.so.2"]),
        Wheel::of_nvidia("cuda-runtime", "13.5.9", "lib/libcudart.so.13"),
        torch,
        linking("vision", &["libtorch.so libcuda.so.1"]),
    ];
    let built = build(&sandbox, &quiet).exits(0);
    assert!(!built.stderr.contains("which the image lacks"), "{}", built.stderr);

    build(&sandbox, &[linking("gui", &["", "libGL.so.1"]), linking("mpi", &["libmpi.so.40"])])
        .exits(0)
        .says("parts of gui cannot be loaded without libGL.so.1")
        .says("mpi cannot be imported without libmpi.so.40");
}

#[test]
fn the_systems_python_packages_come_after_the_wheels() {
    let path_file = format!("{SITE_PACKAGES}/system-packages.pth");
    let wheels = [Wheel::module("a", "1")];
    assert!(Sandbox::with_python(BASE, FROM_PYLOCK).build_wheels(&wheels).open(&path_file).is_none());

    let yaml = Deb::new("python3-yaml", "6").file("usr/lib/python3/dist-packages/yaml/__init__.py", "");
    let image = Sandbox::with_wheels().and_python_with(BASE, FROM_PYLOCK, vec![yaml]).build_wheels(&wheels);
    assert!(image.text(&path_file).contains("/usr/lib/python3/dist-packages"));
}
