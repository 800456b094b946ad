//! An image of conda's PyTorch, beside the Dockerfile that people write for one.

use std::net::TcpListener;

use anyhow::Result;

use crate::measure::{can_run, compare, shell};
use crate::servers::Registry;
use crate::setup::Setup;

/// The peer's base: the same system, and micromamba. It is in the engine before the clock starts.
const BASE: &str = "cudaimg-bench:micromamba";
const START: &str = "extends = '11.8'\nflavor = 'base'\n";

pub fn pytorch(setup: &Setup) -> Result<()> {
    if !can_run("the section conda", &["docker-registry", "micromamba"]) {
        return Ok(());
    }
    fs_err::write("conda.toml", format!("{START}[conda]\npackages = ['python=3.10', 'pytorch=2.1.0']\n"))?;
    fs_err::write(
        "micromamba.toml",
        format!("{START}files = [{{ from = 'micromamba', to = '/usr/local/bin/' }}]\n"),
    )?;
    shell(&format!(
        r#"cp "$(command -v micromamba)" .; cudaimg lock conda.toml {0}; cudaimg lock micromamba.toml {0}"#,
        setup.options
    ))?;
    setup.prepare_several("conda.toml", &["conda.toml".into(), "micromamba.toml".into()])?;

    let registry = Registry::on_a_free_port()?;
    let (name, port) = (registry.name(), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
    // The peer solves nothing either, and gets the packages over loopback, since a context would be copied.
    let before = format!(
        r#"cudaimg build ../micromamba.toml {} --load -t {BASE}
        mkdir context
        (echo @EXPLICIT; cd ../mirror; find conda-forge -type f | sort | sed 's|^|http://127.0.0.1:{port}/|') > context/list.txt
        printf '%s\n' 'FROM {BASE}' 'COPY list.txt /' \
            'RUN micromamba create -qy -r /tmp/mamba -p /opt/venv -f /list.txt && rm -r /tmp/mamba' > context/Dockerfile
        python3 -m http.server -b 127.0.0.1 -d ../mirror {port} > packages.log 2>&1 & echo $! > packages.pid
        {}"#,
        setup.on_disk(),
        registry.start()
    );
    let docker = format!(
        "DOCKER_BUILDKIT=1 docker build -q --no-cache --pull=false --network host -t {name} context && docker push -q {name}"
    );
    let clean_up = format!("kill $(cat packages.pid); docker rmi {name} {BASE}");
    let peer = registry.around("BuildKit with micromamba, docker push", docker, &clean_up).after(before);
    let ours = format!("cudaimg build ../conda.toml {} --push -t {name}", setup.on_disk());
    let ways = [registry.around("cudaimg", ours, ""), peer.needing(&["docker", "python3"])];
    // The peer alone takes minutes.
    compare("conda's pytorch 2.1.0 from packages to a registry on loopback", &ways, 1)
}
