//! Finds and runs uv, which resolves for any Python and platform.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::pip_config::PIP_CONFIG;
use crate::model::python::{Indexes, Pylock, WheelName, machine};
use crate::model::{Pin, Platform, Sha256, Version};
use crate::net::download::client::private_file;
use crate::net::{ClientError, DownloadProgress};
use crate::sources::wheels::pip;

/// The first version of uv that writes `pylock.toml`.
const OLDEST_VERSION: &str = "0.6.15";
/// The version that a machine without uv downloads through pip.
const PINNED_VERSION: &str = "0.13.15";
/// The minor versions of glibc that uv accepts in `--python-platform`.
const GLIBCS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];
const OUTPUT: &str = "pylock.toml";
/// uv's own settings can exempt a package from `--only-binary`, and uv then runs its code with `python -c`.
const NO_BUILDS: &str = "import os, sys\n\
    if getattr(sys, 'argv', ['-c'])[0] == '-c':\n    \
    os.write(2, b'cudaimg runs no package on this machine; take no-binary out of the settings of uv')\n    \
    os._exit(1)\n";

pub struct Uv {
    program: PathBuf,
    /// pip's interpreter. uv starts only if it finds an interpreter, and none may be on PATH.
    python: Option<String>,
}

impl Uv {
    /// The uv on PATH, unless it is too old.
    pub fn installed() -> Option<Self> {
        let log = String::from_utf8(Command::new("uv").arg("--version").output().ok()?.stdout).ok()?;
        let version: Version = log.split_whitespace().nth(1)?.parse().ok()?;
        (version >= OLDEST_VERSION.parse().ok()?).then(|| Self { program: "uv".into(), python: None })
    }

    /// The uv on PATH, or else the pinned one, which pip downloads into the empty `folder`.
    pub fn installed_or_from_pip(folder: &Path) -> Result<Self> {
        if let Some(uv) = Self::installed() {
            return Ok(uv);
        }
        let pin = Self::pin()?;
        let tags = Vec::from_iter(WheelName::parse(&pin.file)?.platform.split('.').map(str::to_owned));
        let progress = DownloadProgress::hidden();
        let wheel = pip::download_pinned(&pin, &Indexes::default(), (pip::PYTHON, &tags), folder, &progress)?;
        ensure!(
            Some(Sha256::of_file(&wheel)?.0) == pin.sha256,
            "pip gave another {} than the pinned one",
            pin.file
        );
        Self::unpack(&wheel, folder)
    }

    /// uv's wheel for this machine.
    pub fn pin() -> Result<Pin> {
        let (tags, size, sha256) = match Platform::host() {
            Platform::Amd64 => (
                "manylinux2014_x86_64.manylinux_2_17_x86_64",
                18_220_893,
                "58264a947daa2a6da71cd7d63542c0cb3369e70aec905fa13d936d7c67c93b28",
            ),
            Platform::Arm64 => (
                "manylinux_2_28_aarch64",
                17_477_544,
                "7f8d136d62775710dbcf4b00b784ffbee59151d6f6a68e5dc832505290fb4086",
            ),
            other => bail!("no wheel of uv is pinned for {other}"),
        };
        let pin = Pin::new("uv", PINNED_VERSION, &format!("uv-{PINNED_VERSION}-py3-none-{tags}.whl"));
        Ok(Pin { size: Some(size), sha256: Some(sha256.parse()?), ..pin })
    }

    /// Unpacks the program of the pinned wheel into `scratch`.
    pub fn unpack(wheel: &Path, scratch: &Path) -> Result<Self> {
        let (mut wheel, program) = (zip::ZipArchive::new(fs_err::File::open(wheel)?)?, scratch.join("uv"));
        let mut file = std::fs::File::options().write(true).create_new(true).mode(0o700).open(&program)?;
        std::io::copy(&mut wheel.by_name(&format!("uv-{PINNED_VERSION}.data/scripts/uv"))?, &mut file)?;
        drop(file);
        Ok(Self { program, python: interpreter_of_pip() })
    }

    /// A `uv pip compile` command for these lines of a requirements file. `scratch` is a private folder.
    pub fn compile_command(
        &self,
        requirements: &str,
        indexes: &Indexes,
        (python, platform, glibc): (&Version, Platform, u32),
        scratch: &Path,
    ) -> Result<Command> {
        let glibc = GLIBCS.into_iter().rfind(|&known| known <= glibc).unwrap_or(GLIBCS[0]);
        let mut uv = Command::new(&self.program);
        uv.args(["pip", "compile", "--color=never", "--no-header", "--only-binary=:all:"]);
        let strategy = if indexes.is_ordered { "first-index" } else { "unsafe-best-match" };
        uv.args(["--index-strategy", strategy, "--format=pylock.toml"]);
        fs_err::write(scratch.join("sitecustomize.py"), NO_BUILDS)?;
        uv.env("PYTHONPATH", scratch);
        uv.arg(format!("--python-version={python}"));
        // uv refuses to search for an interpreter of Python 2.
        let interpreter = self.python.clone().or_else(|| (python.major() == 2).then(interpreter_of_pip)?);
        uv.args(interpreter.map(|path| format!("--python={path}")));
        uv.arg(format!("--python-platform={}-manylinux_2_{glibc}", machine(platform)));
        // uv ignores --trusted-host in a file.
        uv.args(indexes.trusted_hosts.iter().map(|host| format!("--allow-insecure-host={host}")));
        uv.arg("--output-file").arg(scratch.join(OUTPUT)).env("TMPDIR", scratch);
        uv.arg(private_file(scratch, &format!("{}\n{requirements}", indexes.lines()))?);
        PIP_CONFIG.pass_connection(&mut uv, scratch)?;
        Ok(uv)
    }

    /// Runs uv, and returns the packages and uv's log. Of several `preferred` pins for one package, the first
    /// counts.
    pub fn run(command: &mut Command, scratch: &Path, preferred: &[Pin]) -> Result<(Pylock, String)> {
        // uv prefers the versions that are already in its output file.
        let entry = |pin: &Pin| format!("{{ name = {:?}, version = {:?} }},\n", pin.name, pin.version);
        let entries = preferred.iter().unique_by(|pin| &pin.name).map(entry).join("");
        let path = scratch.join(OUTPUT);
        let preferences = format!("lock-version = '1.0'\ncreated-by = 'cudaimg'\npackages = [{entries}]");
        fs_err::write(&path, preferences)?;
        command.envs([("RUST_LOG", "uv_resolver::resolver=debug"), ("UV_NO_WRAP", "1")]);
        let output = command.stdout(Stdio::null()).output().context("cannot start uv")?;
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), ClientError(log));
        Ok((Pylock::read(&path)?, log))
    }
}

fn interpreter_of_pip() -> Option<String> {
    pip::output(&["debug"])?.lines().find_map(|line| line.strip_prefix("sys.executable: ")).map(str::to_owned)
}
