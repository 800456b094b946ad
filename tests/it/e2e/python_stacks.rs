//! Real GPU packages: each stack is locked, built and imported, with no GPU.
//!
//! The large stacks are tens of gigabytes. To try only some:
//! `CUDAIMG_STACKS=vllm,cudf cargo test --test it -- --ignored slow_large_stacks`

use itertools::Itertools;
use serde::Deserialize;

use super::{cudaimg, tool};
use crate::support::python::*;
use crate::support::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stack {
    #[serde(default)]
    large: bool,
    cuda: String,
    #[serde(default)]
    packages: Vec<String>,
    requirements: Vec<String>,
    /// Python code that must succeed in the image.
    script: String,
}

fn try_stacks(large: bool) {
    let stacks: toml::Table = toml::from_str(include_str!("python_stacks.toml")).unwrap();
    let named = std::env::var("CUDAIMG_STACKS").ok().filter(|_| large);
    let names = named
        .as_ref()
        .map_or_else(|| stacks.keys().map(String::as_str).collect_vec(), |names| names.split(',').collect());
    for name in names {
        let stack: Stack = stacks[name].clone().try_into().unwrap();
        if stack.large != large && named.is_none() {
            continue;
        }
        let sandbox = sandbox_for(&stack.cuda, &stack.packages, &stack.requirements);
        sandbox.write("script.py", stack.script);
        let ok = |arguments: &str| run(cudaimg(arguments).current_dir(sandbox.path(""))).exits(0);
        ok("lock recipe.toml");
        let ran = ok("run recipe.toml --locked --runner sandbox --gpus none -- python script.py");
        assert!(!ran.stderr.contains("which the image lacks"), "{name}: {}", ran.stderr);
    }
}

fn sandbox_for(cuda: &str, packages: &[String], requirements: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    let recipe = format!(
        "extends = '{cuda}'\nflavor = 'base'\npackages = {packages:?}\n[python]\nrequirements = {requirements:?}\n"
    );
    sandbox.write("recipe.toml", recipe);
    sandbox
}

#[test]
#[ignore = "needs user namespaces, and the real wheels and packages"]
fn small_stacks_import() {
    try_stacks(false);
}

#[test]
#[ignore = "needs user namespaces, and the real wheels and packages"]
fn slow_large_stacks_import() {
    try_stacks(true);
}

#[test]
#[ignore = "needs the real wheels and packages"]
fn opencv_stops_the_build_for_want_of_libgl() {
    let sandbox = sandbox_for("13.0", &[], &["opencv-python==5.1.0.95".into()]);
    let ran = |arguments: &str| run(cudaimg(arguments).current_dir(sandbox.path("")));
    ran("lock recipe.toml").exits(0);
    ran("build recipe.toml").exits(1).says("without libGL.so.1").says(r#"add "libgl1", "libglib2.0-0""#);
}

#[test]
#[ignore = "needs pip"]
fn overlapping_files_are_those_that_pip_leaves() {
    const COUNT: usize = 9;
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut names = Vec::from_iter((0..COUNT).map(|number| format!("w{number}")));
        random.shuffle(&mut names);
        // Each pair of wheels shares a file, so the files tell the whole order.
        let pairs = names.iter().array_combinations().map(|[a, b]| format!("{a}-{b}.txt")).collect_vec();
        let wheel = |(place, name): (usize, &String)| {
            let mut wheel = Wheel::new(name, "1").says("Provides-Extra: more");
            wheel = if random.bool() { wheel.says("Requires-Python: >=3") } else { wheel };
            for earlier in &names[..place] {
                if let Some(form) = ["", "[more]", "; extra == 'more'"].get(random.usize(..10)) {
                    wheel = wheel.says(&format!("Requires-Dist: {earlier}{form}"));
                }
            }
            pairs.iter().filter(|file| file.contains(name)).fold(wheel, |wheel, file| wheel.file(file, name))
        };
        let wheels = names.iter().enumerate().map(wheel).collect_vec();
        let sandbox = Sandbox::with_python("flavor = 'base'", FROM_PYLOCK);
        let image = sandbox.build_wheels(&wheels);

        let (mirror, target) = (sandbox.path("mirror"), sandbox.path("by-pip"));
        let (mirror, target, names) = (mirror.display(), target.display(), names.join(" "));
        tool(&format!("python3 -m pip install --no-index -f {mirror} --target {target} {names}"));
        for file in &pairs {
            let by_pip = sandbox.read(&format!("by-pip/{file}"));
            assert_eq!(image.text(&format!("{SITE_PACKAGES}/{file}")), by_pip, "{file} of seed {seed}");
        }
    }
}
