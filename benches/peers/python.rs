//! A PyTorch image, beside the Dockerfile that people write for one.

use anyhow::Result;

use crate::measure::{can_run, compare, shell};
use crate::servers::{self, Registry};
use crate::setup::{EDIT, Setup};

const RECIPE: &str = r#"extends = "13.0"
flavor = "base"
files = [{ from = "main.py", to = "/app/" }]

[python]
requirements = ["torch==2.11.0"]
"#;

/// Its base has the same interpreter and an empty environment, and is in the engine before the clock starts.
const DOCKERFILE: &str = "FROM cudaimg:bench-python
RUN --mount=source=inputs,target=/inputs /inputs/uv pip install -q --no-cache --no-index -f /inputs torch==2.11.0
COPY main.py /app/
";

pub fn torch(setup: &Setup) -> Result<()> {
    if !can_run("the section torch", &["docker-registry", "uv"]) {
        return Ok(());
    }
    fs_err::write("torch.toml", RECIPE)?;
    fs_err::write("python.toml", RECIPE.replace(r#""torch==2.11.0""#, "").replace("files =", "# files ="))?;
    fs_err::write("Dockerfile", DOCKERFILE)?;
    shell(&format!("{EDIT}; cudaimg lock torch.toml {0}; cudaimg lock python.toml {0}", setup.options))?;
    setup.prepare_own("torch.toml")?;

    let registry = Registry::on_a_free_port()?;
    let push = |name: &str| format!("cudaimg build ../torch.toml {} --push -t {name}", setup.on_disk());
    let name = registry.name();
    let before = format!(
        "cudaimg build ../python.toml {} --load -t cudaimg:bench-python
        mkdir -p context/inputs; cp ../Dockerfile ../main.py context; cp ../mirror/*.whl \"$(command -v uv)\" context/inputs
        {}",
        setup.online_from("../mirror"),
        registry.start()
    );
    let docker = format!(
        "DOCKER_BUILDKIT=1 docker build -q --no-cache --network none -t {name} context && docker push -q {name}"
    );
    let peer = registry.around(
        "docker build with uv, docker push",
        docker,
        &format!("docker rmi {name} cudaimg:bench-python"),
    );
    let ways = [registry.around("cudaimg", push(&name), ""), peer.after(before).needing(&["docker"])];
    compare("torch 2.11.0 from wheels to a registry on loopback", &ways, setup.runs)?;

    let counted = push(&format!("{}/cuda:bench", servers::relay(registry.0)?));
    let again = registry.around("cudaimg", counted.clone(), "");
    let again = again.after(format!("{}\n{counted}\n(cd ..; {EDIT})", registry.start()));
    compare("The same after one changed line", &[again], setup.runs)
}
