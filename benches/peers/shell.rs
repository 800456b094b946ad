//! `import torch` under `cudaimg run`, beside a virtual environment that uv has made.

use anyhow::Result;

use crate::engine::in_kept;
use crate::measure::{Way, can_run, compare, shell};
use crate::setup::Setup;

const TORCH: &str = "torch==2.11.0";
const IMPORT: &str = "-c 'import torch'";
/// Every run starts with the caches and the home in its own folder, and may write bytecode.
const OWN_FOLDERS: &str =
    "export XDG_DATA_HOME=$PWD/data UV_CACHE_DIR=$PWD/uv; unset PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX";

/// Both start from the same wheels on disk. uv's Python is this machine's, which must be 3.11 like the image's.
pub fn import_torch(setup: &Setup) -> Result<()> {
    if !can_run("the section shell", &["uv", "python3.11"]) {
        return Ok(());
    }
    fs_err::write(
        "shell.toml",
        format!("extends = '13.0'\nflavor = 'base'\n[python]\nrequirements = ['{TORCH}']\n"),
    )?;
    shell(&format!("cudaimg lock shell.toml {}", setup.options))?;
    setup.prepare_own("shell.toml")?;

    let run = format!(
        "{OWN_FOLDERS}\ncudaimg run ../shell.toml {} --runner sandbox -- python {IMPORT}",
        setup.on_disk()
    );
    let import = format!("{OWN_FOLDERS}\n.venv/bin/python {IMPORT}");
    let install = format!(
        "{OWN_FOLDERS}\nuv venv -q --offline --python python3.11\n\
         uv pip install -q --offline --python .venv --no-index --find-links ../mirror {TORCH}\n{import}"
    );
    let first = [Way::new("uv venv, uv pip install, python", &install), Way::new("cudaimg run", &run)];
    compare("The first import torch", &first, setup.runs)?;

    shell(&format!("cd kept\n{}\n{install}", in_kept(&run)))?;
    let second = [Way::new("python", in_kept(&import)), Way::new("cudaimg run", in_kept(&run))];
    compare("The second", &second, 2 * setup.runs + 1)
}
