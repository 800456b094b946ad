//! Neither a damaged tree nor a lack of memory changes the bytecode of an image.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::cudaimg;
use crate::support::python::{SITE_PACKAGES, Wheel};
use crate::support::*;

/// A recipe with bytecode on the real base, whose inputs all lie in `mirror`.
fn project(wheel: Wheel) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(wheel.file_name(), wheel.bytes());
    let python = format!("[python]\nrequirements = ['./{}']\nbytecode = true", wheel.file_name());
    sandbox
        .write("r.toml", format!("extends = 'current'\nflavor = 'base'\nsecurity_updates = false\n{python}"));
    for command in ["lock r.toml", "fetch r.toml -o mirror"] {
        run(cudaimg(command).current_dir(sandbox.path(""))).exits(0);
    }
    sandbox
}

const BUILD: &str = "build r.toml --offline --mirror mirror -o out --runner sandbox";

fn in_trees(sandbox: &Sandbox, path: &str) -> PathBuf {
    let trees = sandbox.path("cache/trees/v1").read_dir().unwrap();
    trees.map(|tree| tree.unwrap().path().join("files").join(path)).find(|file| file.exists()).unwrap()
}

/// Only the records of the whole image and of its bytecode go, so that the rest need not be packed again.
fn forget_bytecode(sandbox: &Sandbox) {
    std::fs::remove_dir_all(sandbox.path("cache/v1/records/images")).unwrap();
    for record in sandbox.path("cache/v1/records/layers").read_dir().unwrap() {
        let record = record.unwrap().path();
        if std::fs::read_to_string(&record).unwrap().contains("alpha.cpython") {
            std::fs::remove_file(record).unwrap();
        }
    }
}

#[test]
#[ignore = "needs user namespaces, uv or pip, and the real wheels and packages"]
fn a_damaged_tree_is_found_and_never_compiled() {
    let wheel =
        Wheel::module("alpha", "1").file("beta.py", "x = 1").file("later.py", "def (").file("nul.py", "\0");
    let sandbox = project(wheel);
    let digest = sandbox.ok(BUILD).stdout;
    let image = BuiltImage::read(sandbox.path("out"));
    let is_compiled =
        |name| image.open(&format!("{SITE_PACKAGES}/__pycache__/{name}.cpython-311.pyc")).is_some();
    assert_eq!(["beta", "later", "nul"].map(is_compiled), [true, false, false]);

    let damages: [fn(&Path); 4] = [
        |file| std::fs::remove_file(file).unwrap(),
        |file| std::fs::write(file.with_file_name("added.py"), "").unwrap(),
        |file| std::fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap(),
        |file| {
            let time = file.metadata().unwrap().modified().unwrap();
            std::fs::write(file, "x = 2").unwrap();
            std::fs::File::open(file).unwrap().set_modified(time).unwrap();
        },
    ];
    for damage in damages {
        damage(&in_trees(&sandbox, &format!("{SITE_PACKAGES}/beta.py")));
        sandbox.fails("cache check").says("1 damaged");
        forget_bytecode(&sandbox);
        assert_eq!(sandbox.ok(BUILD).stdout, digest);
    }

    std::fs::remove_file(in_trees(&sandbox, &format!("{SITE_PACKAGES}/beta.py"))).unwrap();
    sandbox.ok("run oci:out --runner sandbox --gpus none -- python -c 'import beta'");
}

#[test]
#[ignore = "needs user namespaces, uv or pip, and the real wheels and packages"]
fn a_module_that_there_is_no_memory_for_stops_the_build() {
    let sandbox = project(Wheel::module("alpha", "1").file("large.py", "x = [1, 2, 3]\n".repeat(600_000)));
    let mut build = sandbox.command_after("ulimit -v 900000", &format!("{BUILD} -j 1"));
    run(build.env("MALLOC_ARENA_MAX", "1")).exits(1).says("large.py: MemoryError");
    assert!(!sandbox.path("out").exists());
}
