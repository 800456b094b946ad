//! The runner for clusters that have Apptainer, which works where user namespaces are forbidden.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::daemonless::{Bind, Launcher, Process, Spec, Streams, write_tar};
use super::host::signals::Tracked;
use super::job::create_mount_point;
use super::job::files::Files;
use crate::model::ImagePath;
use crate::oci::Kind;
use crate::oci::layer::Unpacker;
use crate::util::{Exit, printable, report};

const PROGRAMS: [&str; 2] = ["apptainer", "singularity"];

pub struct Apptainer {
    program: &'static str,
    version: String,
}

impl Apptainer {
    pub fn find() -> Result<Self> {
        let version_of = |program| Some((program, Command::new(program).arg("--version").output().ok()?));
        let found = PROGRAMS.into_iter().find_map(version_of);
        let (program, output) =
            found.context("Apptainer is not on PATH; on a cluster, try `module load apptainer`")?;
        let text = |bytes| printable(String::from_utf8_lossy(bytes).trim());
        ensure!(output.status.success(), "`{program} --version` fails: {}", text(&output.stderr));
        Ok(Self { program, version: text(&output.stdout).replace(" version", "") })
    }
}

impl Launcher for Apptainer {
    fn start(&self, spec: &Spec, streams: Streams) -> Result<Tracked<Process>> {
        if spec.shm_size.is_some() {
            report::warn("Apptainer has no --shm-size; /dev/shm may take half of the memory");
        }
        let (root, mounts) = (root_of(spec), assemble(spec)?);
        let mut command = Command::new(self.program);
        command.args(["--silent", "exec", "--contain", "--no-home", "--cleanenv", "--no-eval", "--pid"]);
        command.args(["--no-mount", "tmp,cwd,hostfs,bind-paths", "--pwd"]).arg(&spec.folder);
        command.args(spec.own_ipc.then_some("--ipc")).arg("--no-privs");
        command.args(spec.own_network.then_some(["--net", "--network", "none"]).into_iter().flatten());
        for Bind { source, target, read_only } in mounts {
            let mode = if read_only { ",readonly" } else { "" };
            let (source, target) =
                (field("source", &source.unwrap_or_default())?, field("destination", &target)?);
            command.arg("--mount").arg(format!("type=bind,{source},{target}{mode}"));
        }
        // The site's and the user's own settings would add mounts and variables that no other runner has.
        let is_setting =
            |name: &String| PROGRAMS.iter().any(|program| name.starts_with(&program.to_uppercase()));
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_setting) {
            command.env_remove(name);
        }
        command.arg(&root).args(&spec.command);
        streams.spawn(command, spec, !spec.terminal)
    }

    fn changes_user(&self) -> bool {
        false
    }

    fn failure_status(&self) -> Option<i64> {
        Some(255)
    }

    fn collect(&self, spec: &Spec, path: &Path, into: &mut dyn Write) -> Result<()> {
        let place = root_of(spec).join(path.strip_prefix("/")?);
        ensure!(fs_err::canonicalize(&place)? == place, "a link leads to it");
        Ok(write_tar(&place, into)?)
    }
}

impl fmt::Display for Apptainer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.version)
    }
}

fn root_of(spec: &Spec) -> PathBuf {
    spec.scratch.join("root")
}

/// Merges the layers and archives into one folder, and returns the job's mounts. The files are hard links
/// into the cache, so the folder is read-only, except for /tmp and the top-level folders that archives add.
fn assemble(spec: &Spec) -> Result<Vec<Bind>> {
    let root = root_of(spec);
    fs_err::create_dir(&root)?;
    let mut unpacker = Unpacker::new(root.clone());
    spec.layers.iter().try_for_each(|layer| unpacker.add_tree(layer))?;
    let of_image = unpacker.tree().clone();
    for archive in &spec.archives {
        unpacker.add_tar(&mut fs_err::File::open(archive)?)?;
    }
    let top = ImagePath::default();
    let added = unpacker.tree().children(&top).filter(|(path, node)| {
        node.meta.kind == Kind::Dir && of_image.get(path).is_none() && path.as_bytes() != b"etc"
    });
    let mut mounts =
        added.map(|(path, _)| bind(&root.join(path.as_path()), format!("/{path}"))).collect_vec();
    // Apptainer's own /tmp would be as small as its session folder.
    mounts.push(Bind { source: None, target: "/tmp".into(), read_only: false });
    if !spec.own_ipc {
        // Apptainer keeps a /dev/shm of its own unless the source lies outside /dev.
        let link = spec.scratch.join("shm");
        fs_err::os::unix::fs::symlink("/dev/shm", &link)?;
        mounts.push(bind(&link, "/dev/shm"));
    }
    mounts.extend(spec.devices.iter().map(|node| bind(node, node)));
    mounts.extend(spec.mounts.iter().cloned());

    // Apptainer creates no mount point inside a mount, and a site may forbid it to create any.
    let (mut missing, mut empty) = (Files::default(), Vec::<(ImagePath, PathBuf)>::new());
    for (index, Bind { source, target, .. }) in mounts.iter_mut().enumerate() {
        let (text, is_folder) = (target.to_string_lossy(), source.as_deref().is_none_or(Path::is_dir));
        let target = ImagePath::new(text.as_bytes())?;
        let in_empty =
            |(path, folder): &(_, PathBuf)| Some(folder.join(target.strip_prefix(path)?.as_path()));
        match empty.iter().rev().find_map(in_empty) {
            Some(point) => create_mount_point(&point, is_folder)?,
            None if unpacker.tree().open(&target).is_some() => {}
            None if is_folder => missing.add_folder(&text)?,
            None => missing.add(&text, "", false)?,
        }
        if source.is_none() {
            let folder = source.insert(spec.scratch.join(format!("empty-{index}")));
            fs_err::create_dir(&folder)?;
            empty.push((target, folder.clone()));
        }
    }
    ["/proc", "/sys", "/dev"].into_iter().try_for_each(|folder| missing.add_folder(folder))?;
    missing.add("/.singularity.d/env/99-cudaimg.sh", exports(spec)?, true)?;
    unpacker.add_tar(&mut missing.tar()?.as_ref())?;
    Ok(mounts)
}

/// Apptainer refuses some variables from outside, such as HOME, but takes all from an image's script.
fn exports(spec: &Spec) -> Result<String> {
    let mut script = "unset PROMPT_COMMAND PS1 LANG\n".to_owned();
    for (name, value) in &spec.env {
        ensure!(
            !name.starts_with(|c: char| c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
            Exit::NotTried(format!(
                "Apptainer cannot set a variable named {name:?}; rename it, or choose another --runner"
            ))
        );
        script += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    Ok(script)
}

fn bind(source: &Path, target: impl Into<PathBuf>) -> Bind {
    Bind { source: Some(source.to_owned()), target: target.into(), read_only: false }
}

/// Quotes one field of `--mount`, whose value is a line of CSV.
fn field(name: &str, path: &Path) -> Result<String> {
    let path =
        path.to_str().with_context(|| format!("Apptainer cannot mount {path:?}, whose name is not UTF-8"))?;
    Ok(format!("\"{name}={}\"", path.replace('"', "\"\"")))
}
