//! `[conda]` and `[python] version`: files of packages, solving, and what is installed.

use serde_json::json;

use crate::support::conda::{LOCK_CONDA, PLACEHOLDER, Package};
use crate::support::file_server::FileServer;
use crate::support::python::Wheel;
use crate::support::{BUILD_ON_SYSTEM, BuiltImage, Elf, Item, Sandbox, sha256};

const BASE: &str = "flavor = 'base'";
const SITE_PACKAGES: &str = "opt/venv/lib/python3.6/site-packages";
const ENVIRONMENT: &str = "[conda]\nenvironment = 'environment.yml'";

fn with_python(more: impl IntoIterator<Item = Package>) -> Vec<Package> {
    Package::python("3.6.15").into_iter().chain(more).collect()
}

fn sandbox_of(specs: &str, packages: &[Package]) -> Sandbox {
    Sandbox::with_conda(BASE, &format!("[conda]\npackages = [{specs}]"), packages)
}

fn content<'a>(image: &'a BuiltImage, path: &str) -> &'a [u8] {
    match image.open(path) {
        Some(Item::File { content, .. }) => content,
        other => panic!("{path} is {other:?}"),
    }
}

#[test]
fn an_environment_works_with_no_activation() {
    let link = json!({ "noarch": { "type": "python", "entry_points": ["tool = tool.cli:main"] }, "package_metadata_version": 1 });
    let tool = Package::new("tool 1.0 py_0", &["python", "native"])
        .noarch()
        .file("site-packages/tool/cli.py", "def main(): pass")
        .file("python-scripts/other", format!("#!{PLACEHOLDER}/bin/python\n"))
        .file("info/link.json", link.to_string());
    let native = Package::new("native 2 h0_0", &[])
        .bzip2()
        .file("lib/data.bin", format!("\0{PLACEHOLDER}/share\0end"))
        .file("lib/libcuda.so.1", Elf::library("libcuda.so.1").bytes())
        .file("lib/old.pyc", b"\x33\x0d\r\nTIMEsizecode")
        .file("lib/new.pyc", b"\x55\x0d\r\n\0\0\0\0TIMEsize")
        .file("etc/conda/env_vars.d/native.json", r#"{"NATIVE_HOME": "/opt/venv"}"#)
        .file("bin/.native-post-link.sh", "echo \"Mind the licence.\" >> $PREFIX/.messages.txt\n");
    let sandbox = Sandbox::with_conda(BASE, ENVIRONMENT, &with_python([tool, native]));
    sandbox.write(
        "environment.yml",
        "name: a\ndependencies: [python=3.6, tool]\nvariables: {PRICE: $5}\nprefix: /home/a\n",
    );
    let image = sandbox.build_conda();

    assert_eq!(image.text(&format!("{SITE_PACKAGES}/tool/cli.py")), "def main(): pass");
    assert!(
        image
            .text("opt/venv/bin/tool")
            .starts_with("#!/opt/venv/bin/python\nimport sys\nfrom tool.cli import main")
    );
    assert_eq!(image.text("opt/venv/bin/other"), "#!/opt/venv/bin/python\n");
    assert!(matches!(image.open("opt/venv/bin/python"), Some(Item::File { mode: 0o755, .. })));
    let padding = "\0".repeat(PLACEHOLDER.len() - "/opt/venv".len());
    assert_eq!(image.text("opt/venv/lib/data.bin"), format!("\0/opt/venv/share{padding}\0end"));
    let time = 315_619_200_u32.to_le_bytes();
    assert_eq!(
        (&content(&image, "opt/venv/lib/old.pyc")[4..8], &content(&image, "opt/venv/lib/new.pyc")[8..12]),
        (&time[..], &time[..])
    );
    assert!(image.open("opt/venv/lib/libcuda.so.1").is_none() && image.open("opt/venv/info").is_none());
    assert!(image.text("opt/venv/conda-meta/native-2-h0_0.json").contains(r#""channel":"conda-forge""#));
    assert!(image.env("PATH").unwrap().contains("/opt/venv/bin:/usr/local/sbin"));
    let variables = ["CONDA_PREFIX", "NATIVE_HOME", "PRICE"].map(|name| image.env(name).unwrap());
    assert_eq!(variables, ["/opt/venv", "/opt/venv", "$5"]);

    sandbox
        .ok("sbom oci:out")
        .says("pkg:conda/native@2?build=h0_0&channel=conda-forge&subdir=linux-64&type=tar.bz2");
    sandbox.ok("fetch recipe.toml --lock fixture.lock --mirror mirror --offline -o fetched");
    sandbox.ok("verify oci:out --recipe recipe.toml --lock fixture.lock --mirror fetched --offline --cache-dir empty");
}

#[test]
fn locking_again_keeps_versions_and_a_failure_keeps_the_lock() {
    let release = |version: &str| Package::new(&format!("a {version} 0"), &[]).file("a", version);
    let newer_glibc = Package::new("c 1 0", &["__glibc >=2.99"]);
    let sandbox = sandbox_of("'a'", &[release("1")]);
    sandbox.build_conda();
    std::fs::rename(sandbox.path("out"), sandbox.path("old")).unwrap();
    sandbox.publish_channel(
        "mirror/conda-forge",
        &[release("1"), release("2"), Package::new("b 1 0", &[]), newer_glibc],
    );
    sandbox.edit("recipe.toml", "['a']", "['a', 'b']");
    sandbox.fails(BUILD_ON_SYSTEM).says("does not pin these conda packages");
    assert_eq!(sandbox.build_conda().text("opt/venv/a"), "1");
    sandbox.ok("diff oci:old oci:out").says("conda package b");

    let lock = sandbox.read("fixture.lock");
    sandbox.edit("recipe.toml", "'b']", "'c']");
    sandbox.fails(LOCK_CONDA).says("cannot be solved for linux/amd64 with glibc 2.36").says("__glibc >=2.99");
    assert_eq!(sandbox.read("fixture.lock"), lock);
}

#[test]
fn a_gpu_build_wins_over_a_newer_cpu_build_and_another_cuda_is_refused() {
    let packages = [
        Package::new("cuda-version 13.5 0", &[]),
        Package::new("cuda-version 12.4 0", &[]),
        Package::new("pytorch 1 cuda124_0", &["cuda-version 12.4.*", "__cuda"]),
        Package::new("pytorch 2 cuda135_0", &["cuda-version 13.5.*", "__cuda"]).file("kind", "gpu"),
        Package::new("pytorch 3 cpu_0", &[]).file("kind", "cpu"),
        Package::new("pytorch 1 cpu_0", &[]),
    ];
    assert_eq!(sandbox_of("'pytorch'", &packages).build_conda().text("opt/venv/kind"), "gpu");
    assert_eq!(sandbox_of("'pytorch=*=cpu*'", &packages).build_conda().text("opt/venv/kind"), "cpu");
    for specs in ["'pytorch=1'", "'cuda-version=12.4'"] {
        sandbox_of(specs, &packages).fails(LOCK_CONDA).says("write `extends = \"12.4\"`");
    }
    sandbox_of("'pytorch=3'", &packages).ok(LOCK_CONDA).says("pytorch 3 is a CPU build");
}

#[test]
fn each_framework_gets_a_gpu_build_if_it_can() {
    let packages = [
        Package::new("pytorch 2 cuda135_0", &[]).file("kind", "gpu"),
        Package::new("pytorch 3 cpu_0", &[]).file("kind", "cpu"),
        Package::new("tensorflow 1 cpu_0", &[]),
    ];
    for specs in ["'pytorch', 'tensorflow'", "'pytorch', 'tensorflow=*=cpu*'"] {
        assert_eq!(sandbox_of(specs, &packages).build_conda().text("opt/venv/kind"), "gpu");
    }
}

#[test]
fn an_address_names_one_build_and_cudart_outranks_cuda_version() {
    let packages = [
        Package::new("a 1 old_0", &[]).file("a", "old"),
        Package::new("a 2 new_0", &[]).file("a", "new"),
        Package::new("cuda-cudart 13.5.1 0", &[]),
        Package::new("cuda-version 13.9 0", &[]),
    ];
    let specs =
        "'http://127.0.0.1:1/conda-forge/linux-64/a-1-old_0.conda', 'cuda-cudart=13.5', 'cuda-version=13.9'";
    sandbox_of(specs, &packages).ok(LOCK_CONDA).says("+ a 1");
}

#[test]
fn channels_come_from_the_file_and_from_condarc_and_no_host_or_token_is_locked() {
    let sandbox = Sandbox::with_conda(BASE, ENVIRONMENT, &[]);
    let package = |name: &str, channel: &str| Package::new(&format!("{name} 1 0"), &[]).file(name, channel);
    sandbox.publish_channel("site/t/hush/team", &[package("a", "team"), package("b", "team")]);
    sandbox.publish_channel("site/all/second", &[package("a", "second"), package("b", "second")]);
    sandbox.publish_channel("site/all/main", &[package("c", "main")]);
    sandbox.publish_channel("own", &[package("d", "own")]);
    std::fs::remove_dir_all(sandbox.path("site/all/second/noarch")).unwrap();
    let url = FileServer::start(sandbox.path("site")).url;
    sandbox.write("home/.condarc", format!("channel_alias: {url}/all\ndefault_channels: [main]\n"));
    let channels = format!("channels: ['{url}/t/hush/team', second, defaults, ./own]");
    sandbox.write("environment.yml", format!("{channels}\ndependencies: [a, 'second::b', c, d]"));
    let online = |command: &str| command.replace(" --offline", "");
    sandbox.ok(&online(LOCK_CONDA));
    sandbox.ok(&online(BUILD_ON_SYSTEM));
    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| image.text(&format!("opt/venv/{name}"))),
        ["team", "second", "main", "own"]
    );
    let stored = sandbox.read("fixture.lock") + &image.config.to_string();
    assert!(
        stored.contains("team/linux-64/a-1-0.conda")
            && !stored.contains("hush")
            && !stored.contains("127.0.0.1")
    );

    std::fs::remove_dir_all(sandbox.path("site/t")).unwrap();
    let ran = sandbox.fails(&format!("{} --cache-dir empty", online(BUILD_ON_SYSTEM))).says("/t/.../team");
    assert!(!ran.stderr.contains("hush"), "{}", ran.stderr);
    sandbox.edit("environment.yml", "[a,", "[a=1,");
    sandbox.fails(&online(LOCK_CONDA)).says("the channel team is not found");
}

#[test]
fn every_kind_of_file_gives_the_same_packages_however_it_was_saved() {
    let package = Package::new("a 1 0", &[]).file("a", "content");
    let (url, hash) = (format!("http://127.0.0.1:1/conda-forge/{}", package.path()), sha256(package.bytes()));
    let md5 = hex::encode(<md5::Md5 as md5::Digest>::digest(package.bytes()));
    let files = [
        "dependencies:\n  - a=1=0\n".to_owned(),
        "# platform: linux-64\na=1=0\n".to_owned(),
        format!("# platform: linux-64\n\n@EXPLICIT\n{url}#{md5}\n\n"),
        format!(
            "version: 6\nenvironments:\n  default:\n    channels:\n    - url: http://127.0.0.1:1/conda-forge/\n    packages:\n      \
             linux-64:\n      - conda: {url}\npackages:\n- conda: {url}\n  sha256: {hash}\n"
        ),
        format!(
            "version: 1\nmetadata:\n  content_hash:\n    linux-64: {hash}\n  channels:\n  - url: conda-forge\n    used_env_vars: []\n  \
             platforms: [linux-64]\n  sources: []\npackage:\n- name: a\n  version: '1'\n  manager: conda\n  platform: linux-64\n  \
             dependencies: {{}}\n  url: {url}\n  hash:\n    md5: {md5}\n    sha256: {hash}\n  category: main\n  optional: false\n"
        ),
    ];
    let (sandbox, mut layers) = (Sandbox::with_conda(BASE, "[conda]\nlock = 'file'", &[package]), Vec::new());
    for text in files {
        sandbox.write("file", &text);
        layers.push(sandbox.build_conda().layer_digests().join(" "));
        let as_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        sandbox.write("file", Vec::from_iter(as_windows.encode_utf16().flat_map(u16::to_le_bytes)));
        sandbox.ok(&format!("{LOCK_CONDA} --check"));
    }
    assert!(layers.iter().all(|own| *own == layers[0]), "{layers:#?}");

    for (text, message) in [
        (format!("@EXPLICIT\n{}", url.replace("linux-64", "win-64")), "is for win-64"),
        (format!("@EXPLICIT\n{url}#{}", "0".repeat(32)), "does not match its pin"),
        (format!("dependencies: {}", "[".repeat(100_000)), "nested over the limit"),
        ("dependencies:\n- pip: [a]\n- npm: [b]".to_owned(), "entry 2 of `dependencies`"),
        ("name: a\ndependancies: [a]".to_owned(), "missing field `dependencies`"),
        (String::new(), "lists no package"),
    ] {
        sandbox.write("file", text);
        sandbox.fails(LOCK_CONDA).says(message);
    }
}

#[test]
fn packages_that_meet_at_a_path_give_what_conda_would() {
    // These names fall into different layers, in both orders.
    for (first, last) in [("a", "b"), ("b", "a")] {
        let lower = Package::new(&format!("{first} 1 0"), &[])
            .file("same", "first")
            .file("real/own", "")
            .link("alias", "real");
        let upper =
            Package::new(&format!("{last} 1 0"), &[first]).file("same", "last").file("alias/added", "added");
        let image = sandbox_of(&format!("'{last}'"), &[lower, upper]).build_conda();
        assert_eq!([image.text("opt/venv/same"), image.text("opt/venv/real/added")], ["last", "added"]);
        assert_eq!(image.files["opt/venv/alias"], Item::Symlink("real".into()));
    }
}

#[test]
fn a_wheel_replaces_the_modules_of_a_conda_package() {
    let old = Package::new("py-a 1 0", &["python"])
        .file("lib/python3.6/site-packages/a-1.dist-info/METADATA", "Name: a")
        .file("lib/python3.6/site-packages/only_in_old.py", "")
        .file("lib/liba.txt", "stays");
    let sections = "[conda]\npackages = ['py-a']\n[python]\nlock = 'pylock.toml'";
    let sandbox = Sandbox::with_conda(BASE, sections, &with_python([old]));
    sandbox.write_pylock("http://127.0.0.1:1", &[Wheel::module("a", "2")]);
    let image = sandbox.build_conda();
    assert_eq!(image.text(&format!("{SITE_PACKAGES}/a.py")), "VERSION = \"2\"\n");
    assert!(!image.files.keys().any(|path| path.contains("only_in_old") || path.contains("a-1.dist-info")));
    assert_eq!(image.text("opt/venv/lib/liba.txt"), "stays");
}

#[test]
fn python_version_takes_the_interpreter_from_conda() {
    let packages = [Package::python("3.6.15"), Package::python("3.10.4"), Package::python("3.1.4")].concat();
    let sandbox = Sandbox::with_conda(BASE, "[python]\nversion = 3.10", &packages);
    let image = sandbox.build_conda();
    assert!(image.open("opt/venv/bin/python3.10").is_some() && image.open("usr/bin/python3.11").is_none());
    assert!(image.open("opt/venv/lib/python3.10/site-packages/pip/__init__.py").is_some());
    sandbox.edit("recipe.toml", "3.10", "3.1");
    sandbox.fails(LOCK_CONDA).says("is 2.7, or 3.6 and later, not 3.1");
}

#[test]
fn a_bad_package_is_refused() {
    let good = Package::new("a 1 0", &[]).file("a", "content");
    let mut huge = tar::Header::new_gnu();
    huge.set_path("info/index.json").unwrap();
    huge.set_size(2 << 30);
    huge.set_mode(0o644);
    huge.set_cksum();
    let huge =
        crate::support::zip_of([("info-a.tar.zst", zstd::encode_all(&huge.as_bytes()[..], 1).unwrap())]);
    for (bytes, message) in [
        (good.bytes()[..200].to_vec(), "cannot unpack a-1-0.conda"),
        (huge, "times its size, which is the limit"),
        (Package::new("b 1 0", &[]).bytes(), "it is the package \"b\", not a"),
        (good.clone().link("out", "/etc").file("out/passwd", "").bytes(), "out of /opt/venv"),
    ] {
        let sandbox = sandbox_of("'a'", std::slice::from_ref(&good));
        sandbox.write("mirror/conda-forge/linux-64/a-1-0.conda", &bytes);
        let index = "mirror/conda-forge/linux-64/repodata.json";
        sandbox.edit(index, &sha256(good.bytes()), &sha256(&bytes));
        sandbox.edit(
            index,
            &format!("\"size\":{}", good.bytes().len()),
            &format!("\"size\":{}", bytes.len()),
        );
        sandbox.ok(LOCK_CONDA);
        sandbox.fails(BUILD_ON_SYSTEM).says(message);
    }
}

fn of_cuda(version: &str, recipe: &str, sections: &str, packages: &[Package]) -> Sandbox {
    let sandbox = Sandbox::with_conda(recipe, sections, packages);
    sandbox.edit("recipe.toml", "'current'", &format!("'{version}'"));
    sandbox
}

/// The real files with this name in the image.
fn copies<'a>(image: &'a BuiltImage, name: &str) -> Vec<&'a str> {
    let files =
        image.files.iter().filter(|(path, item)| path.ends_with(name) && matches!(item, Item::File { .. }));
    files.map(|(path, _)| path.as_str()).collect()
}

#[test]
fn cudatoolkit_is_the_toolkit_with_or_without_an_environment() {
    let library = |package: Package, name: &str| {
        let soname = format!("{name}.so.10");
        package
            .file(&format!("lib/{soname}.2"), Elf::library(&soname).bytes())
            .link(&format!("lib/{soname}"), &format!("{soname}.2"))
    };
    let cudatoolkit =
        ["libcudart", "libcublas"].into_iter().fold(Package::new("cudatoolkit 10.2.89 0", &[]), library);
    let packages = [cudatoolkit, Package::new("cudatoolkit 11.8.0 0", &[])];
    let recipe = "flavor = 'runtime'\ncomponents = ['cublas']";
    for (recipe, sections, home) in [
        (&*format!("{recipe}\nsource = 'conda'"), "", "usr/local/cuda-10.2/targets/x86_64-linux"),
        (recipe, "[conda]\npackages = ['cudatoolkit']", "opt/venv"),
    ] {
        let image = of_cuda("10.2", recipe, sections, &packages).build_conda();
        assert_eq!(copies(&image, "libcublas.so.10.2"), [format!("{home}/lib/libcublas.so.10.2")]);
        assert!(image.cached_libraries().contains(&"/usr/local/cuda-10.2/lib64/libcublas.so.10".to_owned()));
    }
}

#[test]
fn the_packages_of_cuda_12_make_a_toolkit_and_an_environment_shares_them() {
    let package = |name: &str, series: &str| {
        Package::new(&format!("{name} {series}.1 0"), &[&format!("cuda-version {series}.*")])
    };
    let target = "targets/x86_64-linux";
    let mut packages = Vec::new();
    for series in ["12.4", "12.6"] {
        packages.extend([
            Package::new(&format!("cuda-version {series} 0"), &[]),
            package("cuda-cudart_linux-64", series)
                .file(&format!("{target}/lib/libcudart.so.12"), Elf::library("libcudart.so.12").bytes()),
            package("cuda-cudart", series)
                .link("lib/libcudart.so.12", &format!("../{target}/lib/libcudart.so.12")),
            package("cuda-cudart-dev_linux-64", series)
                .file(&format!("{target}/include/cuda_runtime.h"), series),
            package("cuda-driver-dev_linux-64", series)
                .file(&format!("{target}/lib/stubs/libcuda.so"), Elf::library("libcuda.so.1").bytes()),
            // Some records of conda-forge have no space after the name.
            Package::new(&format!("cuda-nvcc-tools {series}.1 0"), &[&format!("cuda-version=={series}")])
                .file("bin/nvcc", series)
                .file("bin/nvcc.profile", "")
                .file("bin/ptxas", ""),
        ]);
    }
    for (sections, home) in [
        ("", "usr/local/cuda-12.4"),
        ("[conda]\npackages = ['cuda-cudart_linux-64', 'cuda-cudart']", "opt/venv"),
    ] {
        let image =
            of_cuda("12.4", "source = 'conda'\ncomponents = ['nvcc']", sections, &packages).build_conda();
        assert_eq!(copies(&image, "libcudart.so.12"), [format!("{home}/{target}/lib/libcudart.so.12")]);
        assert_eq!(
            ["bin/nvcc", "include/cuda_runtime.h"]
                .map(|path| content(&image, &format!("usr/local/cuda/{path}"))),
            [b"12.4"; 2]
        );
        assert!(
            ["libcudart.so", "stubs/libcuda.so.1"]
                .iter()
                .all(|name| image.open(&format!("usr/local/cuda/lib64/{name}")).is_some())
        );
    }
    of_cuda("12.5", "", "", &packages)
        .fails(&format!("{LOCK_CONDA} --source conda"))
        .says("conda-forge has no CUDA 12.5");
}
