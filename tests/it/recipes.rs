//! A user's own recipe.

use std::os::unix::fs::symlink;

use crate::support::*;

/// Of format 1, which every later release must open as it stands.
const RECIPE: &str = r#"format = 1
extends = "current"
components = ["nvcc"]
files = [{ from = "a.txt", to = "/opt/app/" }, { from = "src", to = "/usr/local/cuda/src" }]
user = 1000
workdir = "/opt/app"
entrypoint = ["/opt/app/serve", "$(not a shell)"]

[env]
PATH = "/opt/app:$PATH"
NOTE = """
two
lines"""

[labels]
team = "vision"
"#;

fn project(recipe: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("app/recipe.toml", recipe);
    sandbox.write("app/a.txt", "a");
    sandbox.write("app/src/b.cu", "b");
    sandbox
}

fn build() -> String {
    format!("build app/recipe.toml {FIXTURE}")
}

#[test]
fn a_recipe_adds_files_and_settings() {
    let sandbox = project(RECIPE);
    sandbox.ok(&format!("{} -o out", build()));
    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!([image.text("opt/app/a.txt"), image.text("usr/local/cuda-13.5/src/b.cu")], ["a", "b"]);
    assert!(image.env("PATH").unwrap().starts_with("/opt/app:/usr/local/nvidia/bin:"));
    let config = &image.config["config"];
    assert_eq!(
        [&config["User"], &config["WorkingDir"], &config["Labels"]["team"]],
        ["1000", "/opt/app", "vision"]
    );
    assert_eq!(config["Entrypoint"], serde_json::json!(["/opt/app/serve", "$(not a shell)"]));
    assert!(!image.config.to_string().contains(sandbox.path("").to_str().unwrap()));
}

#[test]
fn changing_one_file_makes_one_layer_again() {
    let sandbox = project(RECIPE);
    sandbox.ok(&build());
    sandbox.write("app/a.txt", "changed");
    let report = sandbox.ok(&format!("{} --json", build())).json();
    let layers = report[0]["platforms"][0]["layers"].as_array().unwrap();
    let made = layers.iter().filter(|layer| layer["cached"] == false).map(|layer| &layer["name"]);
    assert_eq!(Vec::from_iter(made), ["/opt/app/a.txt"]);
}

#[test]
fn the_way_that_an_editor_saves_it_does_not_matter() {
    let saved = [RECIPE.to_owned(), format!("\u{feff}{RECIPE}"), RECIPE.replace('\n', "\r\n")];
    let [clean, bom, crlf] = saved.map(|recipe| project(&recipe).ok(&build()).stdout);
    assert_eq!([&bom, &crlf], [&clean, &clean]);

    let sandbox = project("");
    let lock = std::fs::read_to_string(sandbox.path("fixture.lock")).unwrap();
    for (name, text) in [("app/recipe.toml", RECIPE), ("fixture.lock", &lock)] {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        sandbox.write(name, Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    }
    assert_eq!(sandbox.ok(&build()).stdout, clean);
    sandbox.write("app/recipe.toml", b"# caf\xe9");
    sandbox.fails(&build()).says("save it as UTF-8");
}

#[test]
fn an_endless_device_or_an_idle_pipe_is_refused_wherever_text_is_read() {
    let sandbox = project("extends = 'current'\nfiles = [{ from = '.', to = '/app' }]");
    symlink("/dev/zero", sandbox.path("zero.toml")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, sandbox.path("pipe.toml"), rustix::fs::Mode::RWXU).unwrap();
    for (name, why) in [("zero.toml", "over the limit of"), ("pipe.toml", "nothing writes to")] {
        sandbox.write("extends.toml", format!("extends = '{name}'"));
        sandbox.write("python.toml", format!("extends = 'current'\npython.requirements = '{name}'"));
        for input in [name, "extends.toml", "python.toml", &format!("current --lock {name}")] {
            sandbox.fails(&format!("build {input} --offline")).says(name).says(why);
        }
    }
    symlink("/dev/zero", sandbox.path("app/.dockerignore")).unwrap();
    sandbox.fails(&build()).says("over the limit of 1 MiB");
}

#[test]
fn a_recipe_stands_on_one_toolkit() {
    for recipe in [
        "extends = '13.5'\nversion = '13.0'",
        "extends = ['13.5', '13.0']",
        "extends = 'a.toml'\nversion = 13.0",
    ] {
        let sandbox = project(recipe);
        sandbox.write("app/a.toml", "version = 13.5");
        sandbox.fails(&build()).says("names both CUDA 13.5 and 13.0");
    }
}

#[test]
fn only_a_users_keys_are_suggested() {
    for line in
        ["python.fold = 1", "python.folder = '/'", "python.zzz = 1", "files = [{ fold = 1 }]", "zzz = 1"]
    {
        let said =
            project(&format!("extends = 'current'\n{line}")).fails(&build()).says("unknown key").stderr;
        let (_, advice) = said.lines().next().unwrap().split_once(';').unwrap();
        assert!(!advice.contains("folder") && !advice.contains("tried"), "{said}");
    }
}

#[test]
fn a_bare_version_is_read_as_it_is_written() {
    project("version = 9.1").fails(&format!("{} --source wheels", build())).says("CUDA 9.1 has no wheels");
    project("version = 12.10").fails(&build()).says("app/recipe.toml:1:11").says("12.10");
}

#[test]
fn mistakes_are_shown_where_they_are() {
    let cases = [
        ("extends = 'current'\npakages = []", "2:1: unknown key `pakages`; did you mean `packages`?"),
        (
            "extends = 'current'\ncomponents = ['nvcc', 'cuft']",
            "2:23: unknown component `cuft`; did you mean `cufft`?",
        ),
        ("extends = 'current'\nflavor = 'dev'", "2:10: unknown value `dev`"),
        ("extends = 'current'\nfiles = [{ from = 'gone', to = '/x' }]", "2:10: "),
        ("format = 2", "1:10: this cudaimg reads recipes of format 1"),
        ("format = '1'", "1:10: invalid type: string"),
        ("extends = [", "1:12: "),
    ];
    let sandbox = project("");
    for (recipe, message) in cases {
        sandbox.write("app/recipe.toml", recipe);
        sandbox.fails(&build()).says(&format!("app/recipe.toml:{message}"));
    }
}

#[test]
fn a_cycle_is_named() {
    let sandbox = project("extends = 'other.toml'");
    sandbox.write("app/other.toml", "extends = 'recipe.toml'");
    sandbox.fails(&build()).says("cycle: app/recipe.toml -> other.toml -> app/recipe.toml");
}

#[test]
fn size_and_nesting_have_limits() {
    project(&"#\n".repeat(600_000)).fails(&build()).says("limit of 1 MiB");
    project(&format!("cmd = {}", "[".repeat(100_000))).fails(&build()).says("app/recipe.toml:1:");
    let sandbox = project("extends = '0.toml'");
    (0..20).for_each(|depth| {
        drop(sandbox.write(format!("app/{depth}.toml"), format!("extends = '{}.toml'", depth + 1)))
    });
    sandbox.fails(&build()).says("limit of 16");
}

#[test]
fn files_cannot_bring_in_the_driver() {
    let sandbox = project(RECIPE);
    sandbox.write("app/src/libcuda.so.1", "x");
    sandbox.fails(&build()).says("libcuda.so.1").says("part of NVIDIA's driver");

    // The stub has the driver's soname, which is how a renamed driver library is known.
    sandbox.ok(&format!("build current {FIXTURE} -o out"));
    let image = BuiltImage::read(sandbox.path("out"));
    let Item::File { content, .. } =
        &image.files["usr/local/cuda-13.5/targets/x86_64-linux/lib/stubs/libcuda.so"]
    else {
        panic!()
    };
    std::fs::remove_file(sandbox.path("app/src/libcuda.so.1")).unwrap();
    sandbox.write("app/src/libinnocent.so", content);
    sandbox.fails(&build()).says("libinnocent.so").says("under another name");
}

#[test]
fn files_outside_the_recipes_folder_must_be_declared() {
    let recipe = |file: &str| format!("extends = 'current'\nfiles = [{{ {file}, to = '/x' }}]");
    let sandbox = project("");
    symlink(sandbox.write("secret", "s"), sandbox.path("app/link")).unwrap();
    for from in ["../secret", "link"] {
        sandbox.write("app/recipe.toml", recipe(&format!("from = '{from}'")));
        sandbox.fails(&build()).says("add `outside = true`");
    }
    sandbox.write("app/recipe.toml", recipe("from = '../secret', outside = true"));
    sandbox.ok(&format!("{} -o out", build()));
    assert_eq!(BuiltImage::read(sandbox.path("out")).text("x"), "s");
}

#[test]
fn init_writes_a_recipe_that_builds_and_overwrites_nothing() {
    let sandbox = Sandbox::with_wheels();
    sandbox.ok("init");
    sandbox.ok(&format!("build cudaimg.toml {FIXTURE}"));
    sandbox.write("cudaimg.toml", "mine");
    sandbox.fails("init");
    assert_eq!(std::fs::read_to_string(sandbox.path("cudaimg.toml")).unwrap(), "mine");
}

#[test]
fn the_schema_describes_the_keys() {
    let schema = Sandbox::new().ok("init --schema").json();
    assert_eq!(schema["additionalProperties"], false);
    assert!(schema["properties"]["packages"]["description"].is_string());
}
