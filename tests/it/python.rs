//! `[python]`: wheels in a virtual environment, with one copy of CUDA.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::support::python::*;
use crate::support::*;

const BASE: &str = "flavor = 'base'";
const OFFLINE: &str = "--mirror mirror --offline";

fn tool() -> Wheel {
    Wheel::module("my-tool", "1.0")
        .says("Author-email: Tool Makers <makers@example.com>\nLicense-Expression: MIT OR Apache-2.0")
        .file(
            "{info}/entry_points.txt",
            "[console_scripts]\r\ntool = my_tool:Cli.main [extra]\r\n[other]\r\na = b\r\n",
        )
        .file("{data}/scripts/script", "#!pythonw -u\r\nprint(1)\n")
        .file("{data}/scripts/shell", "#!/bin/sh\n")
        .file("{data}/platlib/fast.so", "fast")
        .file("{data}/headers/tool.h", "header")
        .file("{data}/data/share/a, b.txt", "data")
        .file("package/.data/kept", "kept")
}

fn cuda_wheels() -> [Wheel; 3] {
    [
        Wheel::of_nvidia("cublas", "13.9", "lib/libcublas.so.13 include/cublas.h"),
        Wheel::of_nvidia(
            "cuda-runtime",
            "13.5.9",
            "lib/libcudart.so.13 include/cuda_runtime.h include/cuda.h",
        ),
        Wheel::of_nvidia("cudnn-cu13", "9.19", "lib/libcudnn.so.9 include/cudnn.h"),
    ]
}

fn copies<'a>(image: &'a BuiltImage, name: &str) -> Vec<&'a str> {
    let files = image.layers.iter().flatten().filter(|(_, item)| matches!(item, Item::File { .. }));
    files.map(|(path, _)| path.as_str()).filter(|path| path.ends_with(name)).collect()
}

#[test]
fn a_wheel_is_installed_as_the_specification_says() {
    let image = Sandbox::with_python(BASE, FROM_PYLOCK).build_wheels(&[tool()]);
    assert!(image.env("PATH").unwrap().starts_with("/opt/venv/bin:"));
    assert!(image.text("opt/venv/pyvenv.cfg").starts_with("home = /usr/bin\n"));
    assert_eq!(image.files["opt/venv/bin/python3.11"], Item::Symlink("/usr/bin/python3.11".into()));
    assert!(image.text(&format!("{SITE_PACKAGES}/system-pip.pth")).contains("/pip-23-py3-none-any.whl"));

    assert!(image.text("opt/venv/bin/tool").contains("from my_tool import Cli\n"));
    assert!(image.text("opt/venv/bin/tool").contains("sys.exit(Cli.main())"));
    assert_eq!(image.text("opt/venv/bin/script"), "#!/opt/venv/bin/python\nprint(1)\n");
    for program in ["tool", "script", "shell", "pip"] {
        assert!(matches!(image.files[&format!("opt/venv/bin/{program}")], Item::File { mode: 0o755, .. }));
    }

    let record = image.text(&format!("{SITE_PACKAGES}/my_tool-1.0.dist-info/RECORD"));
    let mut rows = csv::ReaderBuilder::new().has_headers(false).from_reader(record.as_bytes());
    let rows = rows.deserialize::<(String, String, String)>().map(Result::unwrap).collect_vec();
    let expected = "../../../bin/script|../../../bin/shell|../../../bin/tool|\
        ../../../include/site/python3.11/my-tool/tool.h|../../../share/a, b.txt|fast.so|\
        INSTALLER|METADATA|RECORD|WHEEL|entry_points.txt|my_tool.py|package/.data/kept";
    assert_eq!(rows.iter().map(|(path, ..)| path.replace("my_tool-1.0.dist-info/", "")).join("|"), expected);
    for (path, hash, size) in rows.iter().filter(|(path, ..)| !path.ends_with("RECORD")) {
        let Some(Item::File { content, .. }) = image.open(&format!("{SITE_PACKAGES}/{path}")) else {
            panic!("{path}")
        };
        assert_eq!((hash, size), (&record_hash(content), &content.len().to_string()), "{path}");
    }
}

#[test]
fn nvidias_wheels_are_the_toolkits_libraries() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    for name in ["cublas", "cuda-runtime", "cudnn-cu13"] {
        std::fs::remove_file(sandbox.path(wheel_file(name))).unwrap();
    }
    let base = sandbox.build_wheels(&cuda_wheels());
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    let devel = sandbox.build_on_system("--flavor devel --with cudnn");
    for (image, library) in
        [&base, &devel].into_iter().cartesian_product(["cublas.so.13", "cudart.so.13", "cudnn.so.9"])
    {
        let installed = format!("{SITE_PACKAGES}/nvidia/cu13/lib/lib{library}");
        assert_eq!(copies(image, library), [&installed]);
        assert_eq!(image.open(&format!("usr/local/cuda/lib64/lib{library}")), image.files.get(&installed));
        assert!(image.cached_libraries().iter().any(|path| path.ends_with(library)));
    }
    for path in ["lib64/libcublas.so", "include/cudnn.h", "lib64/stubs/libcuda.so"] {
        assert!(devel.open(&format!("usr/local/cuda/{path}")).is_some(), "{path}");
    }
    assert_eq!(copies(&devel, "/cudnn.h").len(), 1);
    assert!(devel.text("usr/share/pkgconfig/cublas-13.5.pc").contains("-lcublas"));
}

#[test]
fn another_source_keeps_what_is_for_building() {
    let sandbox = Sandbox::with_redist();
    let wheels = Sandbox::with_python("source = 'redist'\ncomponents = ['nvcc', 'cublas']", FROM_PYLOCK);
    for file in std::fs::read_dir(sandbox.path("archives")).unwrap().map(Result::unwrap) {
        std::fs::rename(file.path(), wheels.path("mirror").join(file.file_name())).unwrap();
    }
    let image = wheels.build_wheels(&cuda_wheels());
    for library in ["libcublas.so.13", "libcudart.so.13"] {
        let installed = format!("{SITE_PACKAGES}/nvidia/cu13/lib/{library}");
        let real_files = image.files.iter().filter(|(_, item)| matches!(item, Item::File { .. }));
        assert_eq!(real_files.filter(|(path, _)| path.contains(library)).count(), 1);
        assert_eq!(
            image.open(&format!("usr/local/cuda/lib64/{}", &library[..library.len() - 3])),
            image.files.get(&installed)
        );
    }
    assert!(copies(&image, "/cuda_runtime.h").iter().any(|path| path.starts_with("usr/local/cuda-13.5/")));
}

#[test]
fn an_update_changes_few_layers_and_a_large_wheel_has_one_layer_everywhere() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let mut wheels = Vec::from_iter((0..20).map(|number| Wheel::module(&format!("small{number}"), "1")));
    wheels.push(Wheel::module("large", "1").large());
    let old = sandbox.build_wheels(&wheels);
    std::fs::rename(sandbox.path("out"), sandbox.path("old")).unwrap();
    wheels[3] = Wheel::module("small3", "2");
    let new = sandbox.build_wheels(&wheels);
    let layers =
        |image: &BuiltImage| BTreeSet::from_iter(image.layer_digests().into_iter().map(str::to_owned));
    assert_eq!((&layers(&new) - &layers(&old)).len(), 1);
    sandbox.ok("diff oci:old oci:out").says("~ Python package small3: 1 -> 2");

    let other = Sandbox::with_python("flavor = 'runtime'", FROM_PYLOCK).build_wheels(&wheels[20..]);
    let place =
        other.layers.iter().position(|layer| layer.keys().any(|path| path.ends_with("large.py"))).unwrap();
    assert!(layers(&new).contains(other.layer_digests()[place]));
}

#[test]
fn an_image_is_described_verified_and_rebuilt_offline() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let own_terms = Wheel::module("other", "2+cu130").says("Maintainer: Others\nLicense: Our own terms");
    sandbox.build_wheels(&[&cuda_wheels()[..], &[tool(), own_terms]].concat());
    sandbox.ok("inspect oci:out").says("3.11, with 5 packages").says("my-tool");
    sandbox
        .ok(&format!("verify oci:out --recipe recipe.toml --lock fixture.lock {OFFLINE} --cache-dir empty"))
        .says("verified: ");
    sandbox.ok("sbom oci:out --provenance").says("my_tool-1.0-py3-none-any.whl");

    let sbom = sandbox.ok("sbom oci:out --cache-dir unused").json();
    let package = |name: &str| {
        sbom["packages"].as_array().unwrap().iter().filter(|it| it["name"] == name).exactly_one().unwrap()
    };
    assert_eq!(package("my-tool")["supplier"], "Organization: Tool Makers");
    assert_eq!(package("my-tool")["licenseDeclared"], "MIT OR Apache-2.0");
    assert_eq!(package("other")["licenseDeclared"], "LicenseRef-other-Our-own-terms");
    assert!(
        package("other")["externalRefs"][0]["referenceLocator"]
            .to_string()
            .contains("pkg:pypi/other@2%2Bcu130")
    );
    assert_eq!(package("nvidia-cublas")["versionInfo"], "13.9");

    let build = "build recipe.toml --lock fixture.lock";
    let digest = sandbox.ok(build).stdout;
    sandbox.ok(&format!("fetch recipe.toml --lock fixture.lock {OFFLINE} -o site"));
    sandbox.fails(&format!("{build} --offline --cache-dir a")).says("my_tool-1.0-py3-none-any.whl");
    assert_eq!(sandbox.ok(&format!("{build} --offline --mirror site --cache-dir b -j 1")).stdout, digest);
}

#[test]
fn cache_from_needs_no_wheel() {
    let (registry, files) = (Registry::start(), "files = [{ from = 'train.py', to = '/app/' }]");
    let sandbox = Sandbox::with_python(&format!("{BASE}\n{files}"), FROM_PYLOCK);
    let image = format!("{}/team/model:1", registry.host);
    let push = |options: &str| {
        let mut push = sandbox.command(&format!("push recipe.toml --lock fixture.lock {image} {options}"));
        run(push.envs(login_variables(&registry.host))).exits(0).stdout
    };
    sandbox.write("train.py", "first");
    sandbox.lock_wheels(&[&cuda_wheels()[..], &[tool()]].concat());
    push("--mirror mirror");
    sandbox.write("train.py", "second");
    assert_eq!(push(&format!("--cache-from {image} --cache-dir empty")), push("--mirror mirror"));
}

#[test]
fn a_wheel_that_cannot_be_installed_is_named_with_the_cause() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let scripts = |line: &str| ("{info}/entry_points.txt", format!("[gui_scripts]\n{line}\n"));
    for ((path, content), cause) in [
        (("../../../../etc/passwd", String::new()), "would leave the environment"),
        (("/etc/passwd", String::new()), "would leave the environment"),
        (("{data}/data/../../x", String::new()), "would leave the environment"),
        (("{data}/other/x", String::new()), "none of purelib"),
        (("b-1.dist-info/METADATA", String::new()), "no .dist-info folder, or several"),
        (scripts("../x = a:b"), "would leave /opt/venv/bin"),
        (scripts("x = a:b; import os"), "names no Python function"),
    ] {
        sandbox.lock_wheels(&[Wheel::new("a", "1").file(path, content)]);
        sandbox.fails(BUILD_ON_SYSTEM).says("cannot install a-1-py3-none-any.whl").says(cause);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn what_has_no_place_for_python_says_so() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    sandbox.lock_wheels(&[tool()]);
    sandbox.fails(&format!("{BUILD_ON_SYSTEM} --base scratch")).says("takes its interpreter from the base");
    sandbox.write("program", Elf::program().bytes());
    run(&mut sandbox.command(&format!("{BUILD_ON_SYSTEM} --app program"))).exits(2).says("keeps no Python");
    sandbox
        .ok(&format!("export recipe.toml folder --lock fixture.lock {OFFLINE}"))
        .says("the Python packages");
}
