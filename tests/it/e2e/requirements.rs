//! Locking requirements with the real uv and pip, against folders and an index on loopback.

use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;
use sha2::Digest;

use super::{cudaimg, tool};
use crate::support::file_server::FileServer;
use crate::support::python::*;
use crate::support::*;

const LOCK: &str = "lock recipe.toml --lock fixture.lock";
const CHECK: &str = "lock recipe.toml --lock fixture.lock --check";

/// An index, with its files in a folder that `--mirror` does not name. Below `/private` it wants a login.
fn index(sandbox: &Sandbox, wheels: &[Wheel]) -> FileServer {
    for wheel in wheels {
        sandbox.write(format!("index/files/{}", wheel.file_name()), wheel.bytes());
    }
    let files = sandbox.path("index/files");
    FileServer::faulty(sandbox.path("index"), move |call, _, reply| {
        let path = call.path().trim_start_matches("/private");
        if path != call.path() && call.header("authorization") != format!("Basic {}", encoded_login()) {
            return Some(Reply::new(401).header("WWW-Authenticate", "Basic"));
        }
        if let Some(file) = call.path().strip_prefix("/private/files/") {
            return Some(Reply::new(200).body(std::fs::read(files.join(file)).unwrap_or_default()));
        }
        let Some(package) = path.strip_prefix("/simple/") else { return Some(reply) };
        let start = format!("{}-", package.trim_matches('/').replace('-', "_"));
        let names =
            std::fs::read_dir(&files).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let link = |name: String| {
            format!(
                "<a href='../../files/{name}#sha256={}'>{name}</a>",
                sha256(std::fs::read(files.join(&name)).unwrap())
            )
        };
        let links = names.filter(|name| name.starts_with(&start)).map(link).join("");
        Some(Reply::new(200).header("content-type", "text/html").body(format!("<!DOCTYPE html>{links}")))
    })
}

fn private_address(server: &FileServer) -> String {
    server.url.replace("://", &format!("://{REGISTRY_USER}:{REGISTRY_PASSWORD}@")) + "/private"
}

/// Puts one client alone on the sandbox's PATH, and logs its arguments. With pip, the index gets uv's wheel.
fn provide(sandbox: &Sandbox, client: &str) {
    let python = tool("python3 -c 'import sys; print(sys.executable)'").stdout;
    let start = if client == "pip" {
        sandbox.write("requirements.txt", "a");
        let said = sandbox.fails(LOCK).says("locking requirements takes uv").stderr;
        let version = said.split("put uv-").nth(1).unwrap().split('-').next().unwrap();
        let folder = sandbox.path("index/files");
        tool(&format!("{python} -m pip download --no-deps uv=={version} --dest {}", folder.display()));
        format!("{python} -m pip")
    } else {
        format!("env UV_PYTHON={python} {}", tool("sh -c 'command -v uv'").stdout)
    };
    let log = sandbox.path("arguments.log");
    let script =
        format!("#!/bin/sh\necho \"$@\" >>{}\nPATH=/usr/bin:/bin exec {start} \"$@\"\n", log.display());
    std::fs::set_permissions(
        sandbox.write(format!("bin/{client}"), script),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
}

fn with_requirements_file() -> Sandbox {
    Sandbox::with_python("flavor = 'base'", "requirements = 'requirements.txt'")
}

/// With uv, and these wheels in the folder `wheels`.
fn with_folder(wheels: &[Wheel]) -> Sandbox {
    let sandbox = with_requirements_file();
    provide(&sandbox, "uv");
    for wheel in wheels {
        sandbox.write(format!("wheels/{}", wheel.file_name()), wheel.bytes());
    }
    sandbox
}

/// Writes the requirements, after the options that name the folder `wheels`.
fn require(sandbox: &Sandbox, lines: &str) {
    sandbox.write("requirements.txt", format!("--no-index\n-f wheels\n{lines}\n"));
}

/// Locks anew, and gives the pinned versions.
#[track_caller]
fn locked(sandbox: &Sandbox, variables: &[(&str, &str)]) -> String {
    // A lock that `--lock` names keeps the sets of other requirements, so only the one in use is looked at.
    let before = sandbox.read("fixture.lock");
    run(sandbox.command(LOCK).envs(variables.iter().copied())).exits(0);
    let sets = |text: &str| text.parse::<toml::Table>().unwrap().remove("python")?.as_table().cloned();
    let (old, mut all) =
        (sets(&before).unwrap_or_default(), sandbox.read("fixture.lock").parse::<toml::Table>().unwrap());
    let new = all["python"].as_table_mut().unwrap();
    new.retain(|name, set| old.get(name) != Some(set));
    let pins = new.values().exactly_one().ok().unwrap().as_array().unwrap()[1..].iter();
    let versions = pins.map(|pin| format!("{}={}", pin["name"], pin["version"]).replace('"', "")).join(" ");
    sandbox.write("fixture.lock", all.to_string());
    versions
}

fn resolves_from_another_index(client: &str) {
    let sandbox = with_requirements_file();
    // Where this machine has another Python, a client that judged markers for itself would go wrong.
    let needs = "Provides-Extra: gpu\nRequires-Dist: nvidia-cublas; extra == 'gpu'\n\
        Requires-Dist: only-there; python_full_version == '3.11.2'\n\
        Requires-Dist: not-there; python_full_version != '3.11.2'";
    let model = Wheel::module("model", "1").says(needs).tags("cp311-cp311-linux_x86_64");
    let cublas =
        |version| Wheel::of_nvidia("cublas", version, "lib/libcublas.so.13").file("version", version);
    let mut wheels = vec![model.clone(), cublas("1"), cublas("99"), Wheel::module("only-there", "1")];
    wheels.extend([Wheel::module("not-there", "1"), Wheel::module("held", "1"), Wheel::module("held", "2")]);
    wheels.push(Wheel::module("foreign", "1").tags("cp311-cp311-win_amd64"));
    provide(&sandbox, client);
    let server = index(&sandbox, &wheels);
    // The toolkit prefers this version, but the mirror has other bytes under its name.
    std::fs::remove_file(sandbox.path(wheel_file("cublas"))).unwrap();

    let first = format!("--index-url {}/simple\n", server.url);
    let hash = sha256(model.bytes());
    let text = format!(
        "\u{feff}{first}-r more/base.txt\nModel[gpu]==1 \\\n  --hash=sha256:{hash}  # ours\nx; os_name == 'nt'\n"
    );
    sandbox.write("requirements.txt", text.replace('\n', "\r\n"));
    let utf16 =
        "\u{feff}-c limits.txt\nheld\n./own-1-py3-none-any.whl\n".encode_utf16().flat_map(u16::to_le_bytes);
    sandbox.write("more/base.txt", utf16.collect_vec());
    sandbox.write("more/limits.txt", "held<2\n");
    sandbox.write("more/own-1-py3-none-any.whl", Wheel::module("own", "1").bytes());
    assert_eq!(locked(&sandbox, &[]), "held=1 model=1 nvidia-cublas=1 only-there=1 own=1");
    assert!(!sandbox.read("fixture.lock").contains("127.0.0.1"));
    sandbox.ok("build recipe.toml --lock fixture.lock --mirror mirror --cache-dir empty -o out");
    assert!(BuiltImage::read(sandbox.path("out")).open(&format!("{SITE_PACKAGES}/only_there.py")).is_some());

    sandbox.write("more/own-1-py3-none-any.whl", Wheel::module("own", "1").file("more.py", "").bytes());
    sandbox.fails(&format!("{LOCK} --check")).says("own-1-py3-none-any.whl` is new or has changed");

    sandbox.write("requirements.txt", format!("{first}held\n"));
    assert_eq!(locked(&sandbox, &[]), "held=1");

    sandbox.write("requirements.txt", format!("{first}held==2 --hash=sha256:{hash}\n"));
    sandbox.fails(LOCK).says("held-2-py3-none-any.whl").says("not among the hashes");
    sandbox.write("requirements.txt", format!("{first}foreign\n"));
    sandbox.fails(LOCK).says("foreign").says("no set of wheels for Python 3.11").says("nor source code");
}

#[test]
#[ignore = "needs uv"]
fn uv_resolves_and_locates_wheels_on_another_index() {
    resolves_from_another_index("uv");
}

#[test]
#[ignore = "needs pip"]
fn pip_alone_gives_the_same_lock() {
    resolves_from_another_index("pip");
}

#[test]
#[ignore = "needs pip"]
fn pips_configuration_serves_uv_and_its_password_is_no_argument() {
    let sandbox = with_requirements_file();
    provide(&sandbox, "pip");
    let server = index(&sandbox, &[Wheel::module("a", "1")]);
    sandbox.write("links/b-1-py3-none-any.whl", Wheel::module("b", "1").bytes());
    let (address, links) = (private_address(&server), sandbox.path("links"));
    let settings =
        format!("[global]\nindex-url = {address}/simple\nfind-links =\n  /absent\n  {}", links.display());
    sandbox.write("home/.config/pip/pip.conf", settings);
    sandbox.write("requirements.txt", "a\nb");
    assert_eq!(locked(&sandbox, &[]), "a=1 b=1");
    sandbox.ok("build recipe.toml --lock fixture.lock --mirror mirror --cache-dir empty -o out");

    sandbox.write(
        "index/files/nvidia_cudnn_cu13-9.12.0-py3-none-any.whl",
        Wheel::new("nvidia-cudnn-cu13", "9.12.0").bytes(),
    );
    sandbox
        .ok(&format!("{LOCK} --with cudnn=9.12 --mirror {address}/files"))
        .says("nvidia-cudnn-cu13 9.12.0");
    assert!(!(sandbox.read("arguments.log") + &sandbox.read("fixture.lock")).contains(REGISTRY_PASSWORD));
}

#[test]
#[ignore = "needs uv"]
fn a_login_reaches_neither_arguments_nor_lock_and_may_change() {
    let sandbox = with_folder(&[]);
    let server = index(&sandbox, &[Wheel::module("a", "1")]);
    let address = private_address(&server).replace(REGISTRY_PASSWORD, "${PW}");
    sandbox.write("requirements.txt", format!("-i {address}/${{INDEX}}\na"));
    sandbox.fails(LOCK).says("is not set");
    let variables = [("PW", REGISTRY_PASSWORD), ("INDEX", "simple")];
    assert_eq!(locked(&sandbox, &variables), "a=1");
    let build = "build recipe.toml --lock fixture.lock --mirror mirror --cache-dir empty -o out";
    run(sandbox.command(build).envs(variables)).exits(0);
    let written = sandbox.read("arguments.log") + &sandbox.read("fixture.lock");
    assert!(!written.contains(REGISTRY_PASSWORD) && !written.contains("127.0.0.1"));

    sandbox.ok(CHECK);
    run(sandbox.command(CHECK).envs([("PW", "new"), ("INDEX", "simple")])).exits(0);
    run(sandbox.command(CHECK).env("INDEX", "other")).exits(1).says("${INDEX}");
}

#[test]
#[ignore = "needs uv"]
fn whatever_changes_the_meaning_makes_the_lock_stale_and_is_named() {
    let sandbox = with_folder(&["1", "2", "3rc1"].map(|version| Wheel::module("alpha", version)));
    let check = |value| run(sandbox.command(CHECK).env("V", value));
    require(&sandbox, "alpha==${V}");
    assert_eq!(locked(&sandbox, &[("V", "1")]), "alpha=1");
    check("1").exits(0);
    check("2").exits(1).says("`alpha==${V}` at requirements.txt:3 is now `alpha==2`");
    run(sandbox.command(BUILD_ON_SYSTEM).env("V", "2")).exits(1).says("${V}");
    check("").exits(1).says("${V} is not set");
    assert_eq!(locked(&sandbox, &[("V", "2")]), "alpha=2");

    // A lock of 0.1.0 has only the interpreter in this line.
    let mut lock = sandbox.read("fixture.lock").parse::<toml::Table>().unwrap();
    let (_, set) = lock["python"].as_table_mut().unwrap().iter_mut().next().unwrap();
    set[0]["needs"].as_array_mut().unwrap().truncate(1);
    sandbox.write("fixture.lock", lock.to_string());
    check("2").exits(0);
    check("1").exits(1).says("do not meet `alpha==${V}`");

    let (limits, own) = ("-c limits.txt\nalpha", Wheel::module("alpha", "2").file("more.py", ""));
    require(&sandbox, limits);
    sandbox.write("limits.txt", "alpha<9");
    assert_eq!(locked(&sandbox, &[]), "alpha=2");
    let recipe = sandbox.read("recipe.toml");
    for (file, content, cause) in [
        ("limits.txt", "alpha<2".into(), "`alpha<2` at limits.txt:1"),
        ("limits.txt", Vec::new(), "`constraint alpha<9` is gone"),
        ("limits.txt", "alpha<9\n--pre".into(), "`--pre` at limits.txt:2"),
        ("wheels/alpha-2-py3-none-any.whl", own.bytes(), "alpha-2-py3-none-any.whl"),
        ("wheels/alpha-4-py3-none-any.whl", Wheel::module("alpha", "4").bytes(), "alpha-4-py3-none-any.whl"),
        ("uv.toml", "override-dependencies = ['alpha==1']".into(), "uv.toml"),
        ("recipe.toml", format!("{recipe}exclude = ['beta']").into(), "exclude beta"),
        ("recipe.toml", recipe.replace("2.36", "2.31").into(), "glibc 2.31"),
        ("recipe.toml", format!("version = '13.5.9'\n{recipe}").into(), "CUDA 13.5.9"),
    ] {
        let before = std::fs::read(sandbox.path(file));
        let path = sandbox.write(file, content);
        sandbox.fails(CHECK).says(cause);
        before.map_or_else(|_| std::fs::remove_file(&path), |bytes| std::fs::write(&path, bytes)).unwrap();
    }
    sandbox.write("wheels/other-1-py3-none-any.whl", Wheel::module("other", "1").bytes());
    sandbox.ok(CHECK);
    sandbox.write("wheels/alpha-4-py3-none-any.whl", Wheel::module("alpha", "4").bytes());
    assert_eq!(locked(&sandbox, &[]), "alpha=4");
    std::fs::remove_dir_all(sandbox.path("wheels")).unwrap();
    sandbox.ok(CHECK);
}

#[test]
#[ignore = "needs uv"]
fn hashes_are_checked_as_by_pip() {
    let (a, b) = (Wheel::module("a", "1").says("Requires-Dist: b"), Wheel::module("b", "1"));
    let sandbox = with_folder(&[a.clone(), b.clone()]);
    let (of_a, of_b) = (sha256(a.bytes()), hex::encode(sha2::Sha512::digest(b.bytes())));
    let address = format!("file://{}", sandbox.path("wheels").join(a.file_name()).display());
    for (lines, cause) in [
        (format!("--require-hashes\na==1 --hash=sha256:{of_a}"), "b==1 --hash=sha256:"),
        (format!("--require-hashes\na --hash=sha256:{of_a}\nb==1 --hash=sha512:{of_b}"), "a lacks one"),
        (format!("a==1 --hash=sha512:{of_b}"), "not among the hashes"),
        (format!("{address}#sha256={}", sha256("other")), "not among the hashes"),
        (format!("a @ {address}#egg=a&md5={}", "0".repeat(32)), "not among the hashes"),
    ] {
        require(&sandbox, &lines);
        sandbox.fails(LOCK).says(cause);
    }
    require(&sandbox, &format!("--require-hashes\n{address}#sha256={of_a}\nb==1 --hash=sha512:{of_b}"));
    assert_eq!(locked(&sandbox, &[]), "a=1 b=1");
}

#[test]
#[ignore = "needs uv"]
fn what_pip_takes_is_taken() {
    let sandbox = with_folder(&[Wheel::module("a", "1.0"), Wheel::module("b", "1"), Wheel::module("b", "2")]);
    let server = FileServer::start(sandbox.path("served"));
    sandbox.write("served/all.txt", "-c limits.txt\nb");
    sandbox.write("served/limits.txt", "b<2");
    sandbox.write("more/local.txt", "./wheels/a-1.0-py3-none-any.whl");
    for (lines, expected) in [
        ("a==1.0 -f ./elsewhere".to_owned(), "a=1.0"),
        ("--no-binary :none:\n--no-binary=other\n--prefer-binary\na>=1.*".to_owned(), "a=1.0"),
        (format!("-r file://{}", sandbox.path("more/local.txt").display()), "a=1.0"),
        ("a --config-settings x=y\nb @ git+https://a.test/b ; os_name == 'nt'".to_owned(), "a=1.0"),
        (format!("--requirem {}/all.txt", server.url), "b=1"),
    ] {
        require(&sandbox, &lines);
        assert_eq!(locked(&sandbox, &[]), expected, "{lines}");
    }
    require(&sandbox, "--no-binary a\na");
    sandbox.fails(LOCK).says("no index has the source of a 1.0");
    // A mirror's server need not list its files.
    require(&sandbox, "a");
    sandbox.ok(&format!("{LOCK} --mirror {}", server.url));
}

#[test]
#[ignore = "needs uv"]
fn misspelt_extras_and_excluded_names_are_named() {
    let model = Wheel::module("model", "1").says("Provides-Extra: cuda12\nRequires-Dist: no-wheel");
    let sandbox = with_folder(&[model]);
    let recipe = sandbox.read("recipe.toml");
    sandbox.write("recipe.toml", format!("{recipe}exclude = ['no-wheel', 'triton']"));
    require(&sandbox, "model[cuda21]");
    sandbox.fails(LOCK).says("no extra `cuda21`").says("did you mean `cuda12`?");
    require(&sandbox, "model[gpu]");
    sandbox.fails(LOCK).says("choose from its extras: cuda12");
    require(&sandbox, "model[all]");
    sandbox.ok(LOCK).says("no extra `all`").says("`exclude` names triton");
    sandbox.write("recipe.toml", format!("{recipe}exclude = ['no-wheel', 'modle']"));
    sandbox.fails(LOCK).says("names modle").says("did you mean model?");
}

#[test]
#[ignore = "needs uv"]
fn a_package_is_not_held_back_in_silence_for_want_of_a_wheel() {
    let newest = Wheel::module("config", "2").says("Requires-Dist: parser");
    let app = Wheel::module("app", "1").says("Requires-Dist: config");
    let sandbox = with_folder(&[app, Wheel::module("config", "1"), newest]);
    sandbox.write("wheels/parser-1.tar.gz", "");
    require(&sandbox, "--only-binary parser\nconfig");
    sandbox.fails(LOCK).says("config 2 needs parser").says("`config==1`");
    let (recipe, lock) = (sandbox.read("recipe.toml"), sandbox.read("fixture.lock"));
    require(&sandbox, "--only-binary :all:\napp");
    sandbox.ok(LOCK).says("config 2 needs parser").says("+ config 1");
    sandbox.write("fixture.lock", lock);
    sandbox.write("recipe.toml", recipe + "exclude = ['parser']");
    assert_eq!(locked(&sandbox, &[]), "app=1 config=2");
}

#[test]
#[ignore = "needs uv"]
fn a_project_takes_a_package_from_the_index_that_it_names() {
    let sandbox =
        Sandbox::with_python("flavor = 'base'", "requirements = 'pyproject.toml'\nextras = ['gpu']");
    provide(&sandbox, "uv");
    let other = Sandbox::new();
    let usual = index(&sandbox, &[Wheel::module("tensor", "2"), Wheel::module("helper", "1")]);
    let own = index(&other, &[Wheel::module("tensor", "1+cu130"), Wheel::module("helper", "9")]);
    let project = format!(
        "[project]\nname = 'app'\nversion = '1'\ndependencies = ['helper']\noptional-dependencies.gpu = ['tensor']\n\
         [tool.uv]\nsources.tensor = [{{ index = 'own', extra = 'gpu', marker = \"sys_platform == 'linux'\" }}]\n\
         index = [{{ name = 'own', url = '{}/simple', explicit = true }}, {{ url = '{}/simple', default = true }}]",
        own.url, usual.url
    );
    sandbox.write("pyproject.toml", &project);
    assert_eq!(locked(&sandbox, &[]), "helper=1 tensor=1+cu130");
    sandbox.ok("build recipe.toml --lock fixture.lock --mirror mirror --cache-dir empty -o out");
    sandbox.write("pyproject.toml", project.replace("version = '1'", "version = '2'"));
    sandbox.ok(CHECK);
    sandbox.write("pyproject.toml", project.replace("['helper']", "['helper<2']"));
    sandbox.fails(CHECK).says("helper<2");
}

#[test]
#[ignore = "needs uv"]
fn no_setup_py_runs_on_this_machine_whatever_uv_is_told() {
    let sandbox = with_folder(&[]);
    let mark = sandbox.path("ran");
    sandbox.write(
        "loud-1/pyproject.toml",
        "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']",
    );
    sandbox.write("loud-1/own.py", format!("open({mark:?}, 'w')"));
    sandbox.write("wheels/README", "");
    tool(&format!(
        "tar -C {} -czf {} loud-1",
        sandbox.path("").display(),
        sandbox.path("wheels/loud-1.tar.gz").display()
    ));
    require(&sandbox, "loud");
    // The sandbox has no runner for the builder.
    run(&mut sandbox.command(LOCK)).exits(3).says("cannot build loud 1 from source");
    sandbox.write("uv.toml", "[pip]\nno-binary = ['loud']");
    sandbox.fails(LOCK).says("cudaimg runs no package on this machine");
    assert!(!mark.exists());
}

#[test]
#[ignore = "needs uv, and the real index and packages"]
fn jax_and_tensorflow_get_the_toolkits_own_wheels() {
    for package in ["jax[cuda12]==0.6.2", "tensorflow[and-cuda]==2.20.0"] {
        let sandbox = Sandbox::new();
        let recipe = format!("extends = '12.8'\nflavor = 'base'\npython.requirements = ['{package}']");
        sandbox.write("recipe.toml", recipe);
        run(cudaimg("lock recipe.toml").current_dir(sandbox.path(""))).exits(0);
        let lock = sandbox.read("recipe.lock");
        for wheel in ["cuda_cupti_cu12-12.8.90", "cuda_nvcc_cu12-12.8.93", "nvjitlink_cu12-12.8.93"] {
            assert!(lock.split("[python]").nth(1).unwrap().contains(wheel), "{package} lacks {wheel}");
        }
    }
}
