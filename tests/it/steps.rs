//! Mistakes in `[[steps]]`, which are found before anything is downloaded.

use crate::support::Sandbox;

#[test]
fn a_mistake_names_its_remedy() {
    let step = "[[steps]]\nname = 'a'\nrun = 'make'\n";
    let cases = [
        ("run = 'make'".to_owned(), "commands belong in a step"),
        ("RUN = 'make'".into(), "[[steps]]"),
        (format!("{step}{step}"), "two steps are named `a`"),
        ("[[steps]]\nname = 'a b'\nrun = 'make'".into(), "a step's name has up to 40 letters"),
        ("[[steps]]\nname = 'a'\nrun = ' '".into(), "has no command"),
        (format!("{step}in_image = true\npackages = ['git']"), "to the top of the recipe"),
        (format!("{step}in_image = true\nship = false"), "always shipped"),
        (format!("{step}components = ['nvc']"), "did you mean `nvcc`"),
        (format!("{step}from = '..'"), "`from = { path = \"...\", outside = true }`"),
        (format!("{step}flavor = 'runtime'"), "move it above the first [[steps]]"),
        (format!("{step}env = {{ API_TOKEN = 'a8Zk29dLq0Pw7Xv3' }}"), "password or token in the step `a`"),
        (format!("architectures = [50]\n{step}"), "cannot compile for sm_50"),
        (format!("architectures = ['hopper']\n{step}"), "expected 90, 9.0 or sm_90"),
        ("app = '/usr/bin/tool'".into(), "that a step makes"),
    ];
    for (body, message) in cases {
        let sandbox = Sandbox::new();
        sandbox.write("r.toml", format!("extends = '13.0'\n{body}\n"));
        sandbox.fails("build r.toml --offline").says(message);
    }
}

#[test]
fn the_shipped_lock_pins_a_builder_and_offline_names_its_files() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "r.toml",
        "extends = '13.0'\nflavor = 'base'\n[[steps]]\nname = 'a'\nrun = 'make'\ncomponents = ['nvcc']\n",
    );
    sandbox.fails("fetch r.toml --offline").says("ccache_").says("nvidia_cuda_nvcc-");
}
