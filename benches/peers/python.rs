//! A PyTorch image, beside the Dockerfile that people write for one.

use std::net::TcpListener;

use anyhow::Result;

use crate::measure::{can_run, compare, shell};
use crate::servers::{self, Registry};
use crate::setup::{EDIT, Setup};

/// The peer's base: the same interpreter, an empty environment and uv. It is in the engine before the clock starts.
const BASE: &str = "cudaimg-bench:python";

fn recipe(file: &str, to: &str, requirements: &[&str]) -> String {
    format!(
        "extends = '13.0'\nflavor = 'base'\nfiles = [{{ from = '{file}', to = '{to}' }}]\n\
         [python]\nrequirements = {requirements:?}\n"
    )
}

pub fn torch(setup: &Setup) -> Result<()> {
    if !can_run("the section torch", &["docker-registry", "uv"]) {
        return Ok(());
    }
    fs_err::write("torch.toml", recipe("main.py", "/app/", &["torch==2.11.0"]))?;
    fs_err::write("python.toml", recipe("uv", "/usr/local/bin/", &[]))?;
    shell(&format!(
        r#"{EDIT}; cp "$(command -v uv)" .; cudaimg lock torch.toml {0}; cudaimg lock python.toml {0}"#,
        setup.options
    ))?;
    setup.prepare_own("torch.toml")?;

    let registry = Registry::on_a_free_port()?;
    let push = |name: &str| format!("cudaimg build ../torch.toml {} --push -t {name}", setup.on_disk());
    let (name, port) = (registry.name(), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
    // The wheels come over loopback, since in the context they would be copied, and without BuildKit be a layer too.
    let before = format!(
        r#"cudaimg build ../python.toml {} --load -t {BASE}
        mkdir context; cp ../main.py context; packages=$(cd ../mirror; ls *.whl | cut -d- -f1 | xargs)
        printf '%s\n' 'FROM {BASE}' "RUN uv pip install -q --no-cache --no-deps --no-index -f http://127.0.0.1:{port} $packages" \
            'COPY main.py /app/' > context/Dockerfile
        python3 -m http.server -b 127.0.0.1 -d ../mirror {port} > wheels.log 2>&1 & echo $! > wheels.pid
        {}"#,
        setup.on_disk(),
        registry.start()
    );
    let docker = format!(
        "docker build -q --no-cache --pull=false --network host -t {name} context && docker push -q {name}"
    );
    let clean_up = format!("kill $(cat wheels.pid); docker rmi {name} {BASE}");
    let peer = registry.around("docker build with uv, docker push", docker, &clean_up).after(before);
    let ways = [registry.around("cudaimg", push(&name), ""), peer.needing(&["docker", "python3"])];
    compare("torch 2.11.0 from wheels to a registry on loopback", &ways, setup.runs)?;

    let counted = push(&format!("{}/cuda:bench", servers::relay(registry.0)?));
    let edited = format!("{}\n{counted}\n(cd ..; {EDIT})", registry.start());
    compare(
        "The same after one changed line",
        &[registry.around("cudaimg", counted, "").after(edited)],
        setup.runs,
    )
}
