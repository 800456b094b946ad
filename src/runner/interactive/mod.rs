//! A container to work in: the caller's folder, uid and terminal, and the machine's GPUs.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::arch::Arch;
use super::blocked::BlockedLibraries;
use super::display::Display;
use super::files::Files;
use super::interface::Runner;
use super::job::{GpuRequest, Job, Mount};
use super::mps::Mps;
use super::options::EnvOption;
use super::port::Port;
use super::target::Target;
use super::view::View;
use crate::gpu::VISIBLE_DEVICES;
use crate::model::toolkit_root;
use crate::util::{Exit, report};

/// Marks the top of a tree of samples, whose makefiles reach above their own folder.
pub const ROOT_MARKER: &str = ".cudaimg-root";

/// The working folder is never mounted inside these folders, which the runner fills or programs search.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const FALLBACK_FOLDER: &str = "/workspace";

/// The user's options for a job have the same meanings as Docker's.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub mounts: Vec<Mount>,
    pub env: Vec<EnvOption>,
    pub network: Option<String>,
    pub ports: Vec<Port>,
    pub ipc: Option<String>,
    pub shm_size: Option<u64>,
}

impl RunOptions {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.ports.is_empty() || self.network.as_deref() != Some("none"),
            Exit::Usage("-p needs a network; leave out `--network none`".to_owned())
        );
        Ok(())
    }

    /// The user's options are applied last, so that they override cudaimg's own.
    fn apply(&self, job: &mut Job) {
        self.mounts.iter().for_each(|mount| job.mount(mount.clone()));
        // The host's list has already picked the cards, and its numbers mean other cards in the container.
        let host_list =
            std::env::var(VISIBLE_DEVICES).ok().filter(|_| job.gpus.is_some_and(|gpus| gpus.ordered));
        for EnvOption { name, value } in &self.env {
            if name != VISIBLE_DEVICES || *value != host_list {
                value.iter().for_each(|value| job.set(name, value));
            }
        }
        job.network = self.network.clone().or(job.network.take());
        job.ipc = self.ipc.clone().or(job.ipc.take());
        (job.ports, job.shm_size) = (self.ports.clone(), self.shm_size);
        if job.shm_size.is_some() && job.ipc.as_deref() == Some("host") {
            report::warn("the command shares this machine's /dev/shm, so --shm-size does nothing");
        }
    }
}

pub struct InteractiveRun<'a> {
    pub command: &'a [String],
    pub options: &'a RunOptions,
    pub gpus: GpuRequest<'a>,
    pub blocked: BlockedLibraries,
    pub mps: Option<&'a Mps>,
    pub display: Option<&'a Display>,
}

impl InteractiveRun<'_> {
    /// Runs the command to its end, and returns its exit status.
    pub fn run(&self, runner: &dyn Runner, target: &Target) -> Result<i64> {
        let (job, architectures) = self.job(runner, target, None)?;
        runner.interact(&job, &|attached| {
            let Some(method) = attached else { return };
            let mut note = format!("Attached {} {method}", self.gpus.cards.iter().join(", "));
            if !architectures.is_empty() {
                note += &format!("; without -arch, nvcc compiles for {}", architectures.iter().join(", "));
            }
            report::note(note);
        })
    }

    /// Runs the command with no terminal and no input. A view takes the place of the working folder.
    pub fn run_logged(
        &self,
        runner: &dyn Runner,
        target: &Target,
        view: Option<&View>,
        log: &mut (dyn Write + Send),
    ) -> Result<i64> {
        runner.run_logged(&self.job(runner, target, view)?.0, log)
    }

    fn job<'a>(
        &'a self,
        runner: &dyn Runner,
        target: &'a Target,
        view: Option<&View>,
    ) -> Result<(Job<'a>, Vec<Arch>)> {
        let image = &target.image;
        if self.command.is_empty() && image.cmd.is_empty() && image.entrypoint.is_empty() {
            bail!(Exit::Usage(format!("{} has no command of its own; give one after `--`", target.name)));
        }
        let command = Some(self.command.to_vec()).filter(|command| !command.is_empty());
        let mut job = Job { command, ..Job::new(image) };
        job.attach(self.gpus);
        job.set("HOME", "/tmp");
        let place =
            runner.sees_host_files().then(|| share_working_folder(&mut job, runner, view)).transpose()?;
        if place.is_none() {
            report::warn("the engine is reached over the network, so the working folder is not mounted");
        }
        self.mps.iter().for_each(|mps| mps.join(&mut job));
        self.display.iter().for_each(|display| display.share(&mut job));
        self.options.apply(&mut job);
        self.blocked.apply(&mut job)?;
        if let Some((view, place)) = view.zip(place) {
            view.make_mount_points(&place, &job.mounts)?;
        }
        let architectures = self.wrap_nvcc(&mut job, target)?;
        Ok((job, architectures))
    }

    /// By default nvcc makes code that the card gets only as PTX, which an older driver refuses.
    /// `NVCC_APPEND_FLAGS` would override or clash with the user's own `-arch`, and old toolkits lack it.
    fn wrap_nvcc(&self, job: &mut Job, target: &Target) -> Result<Vec<Arch>> {
        let Some(toolkit) = target.toolkit.as_ref().filter(|toolkit| toolkit.has_nvcc()) else {
            return Ok(Vec::new());
        };
        let architectures = Arch::of_cards(&toolkit.support, self.gpus.cards);
        let nvcc = format!("{}/bin/nvcc", toolkit_root(&toolkit.version));
        if job.has_mount_over(&nvcc) || job.has_mount_over("/usr/local/cuda/bin/nvcc") {
            return Ok(Vec::new());
        }
        if !architectures.is_empty() {
            let real = format!("{nvcc}.real");
            // The wrapper replaces nvcc, since makefiles call nvcc by its path and CMake finds the toolkit by it.
            let mut files = Files::default();
            files.link(&real, &nvcc)?;
            files.add(&nvcc, nvcc_script(&real, &architectures), true)?;
            job.archives.push(files.tar()?);
        }
        Ok(architectures)
    }
}

fn nvcc_script(real: &str, architectures: &[Arch]) -> String {
    include_str!("nvcc.sh")
        .replace("@REAL@", real)
        .replace("@FLAGS@", &Arch::flags(architectures))
        .replace("@OLDEST@", &architectures.iter().take(1).join(""))
}

/// Returns the working folder, or the marked parent folder that a sample's makefile reaches up to.
pub fn shared_folder() -> Result<PathBuf> {
    let here = std::env::current_dir().context("the working folder is gone")?;
    here.to_str().with_context(|| format!("cannot mount {here:?}, whose name is not UTF-8"))?;
    Ok(here.ancestors().find(|folder| folder.join(ROOT_MARKER).is_file()).unwrap_or(&here).into())
}

/// Mounts the working folder, and returns its path in the container.
fn share_working_folder(job: &mut Job, runner: &dyn Runner, view: Option<&View>) -> Result<PathBuf> {
    let (shared, here) = (shared_folder()?, std::env::current_dir()?);
    let target = mount_target(&shared, |place| runner.occupies(job.image, place))?;
    job.bind(view.map_or(&shared, View::path), &target.to_string_lossy(), false);
    if view.is_some() && shared.join(".git").exists() {
        // Builds ask git for their version, and a history is too large to copy.
        job.bind(&shared.join(".git"), &target.join(".git").to_string_lossy(), true);
    }
    job.folder = Some(target.join(here.strip_prefix(shared)?).components().as_path().display().to_string());
    Ok(target)
}

/// Keeps the folder's own path if that hides nothing of the image, since compiler messages and build files name it.
fn mount_target(folder: &Path, is_occupied: impl Fn(&Path) -> Result<bool>) -> Result<PathBuf> {
    let is_system =
        folder.parent().is_none() || SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system));
    let own_path = (!is_system).then(|| folder.to_owned());
    let numbered = (2..10).map(|number| format!("{FALLBACK_FOLDER}-{number}").into());
    for place in own_path.into_iter().chain([FALLBACK_FOLDER.into()]).chain(numbered) {
        if !is_occupied(&place)? {
            return Ok(place);
        }
    }
    bail!(
        "the image leaves no place for the working folder, not even {FALLBACK_FOLDER}; run from another folder"
    )
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_working_folder_never_hides_the_image() {
        let place = |folder: &str, occupied: &[&str]| {
            mount_target(folder.as_ref(), |path| Ok(occupied.iter().any(|other| path == Path::new(other))))
                .unwrap()
        };
        assert_eq!(place("/opt/mine", &["/opt"]), Path::new("/opt/mine"));
        for folder in ["/", "/usr/local/src", "/opt"] {
            assert_eq!(place(folder, &["/opt"]), Path::new("/workspace"));
        }
        assert_eq!(place("/opt", &["/opt", "/workspace"]), Path::new("/workspace-2"));
    }

    #[test]
    fn nvcc_gets_the_cards_architecture_only_if_the_user_names_none() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("nvcc");
        let cards = ["86", "90"].map(|arch| arch.parse().unwrap());
        std::fs::write(&script, nvcc_script("echo", &cards)).unwrap();
        let nvcc = |arguments: &str, appended: &str| {
            let mut shell = Command::new("/bin/sh");
            shell.arg(&script).args(arguments.split(' ')).env("NVCC_APPEND_FLAGS", appended);
            String::from_utf8(shell.output().unwrap().stdout).unwrap()
        };
        assert_eq!(nvcc("code.cu -o my-arch", ""), Arch::flags(&cards) + " code.cu -o my-arch\n");
        assert_eq!(nvcc("-cubin code.cu", ""), "-arch=sm_86 -cubin code.cu\n");
        assert_eq!(nvcc("-dlto -arch=sm_80", ""), "-dlto -arch=sm_80\n");
        for own in
            ["-arch=sm_80", "-arch sm_80", "--gpu-architecture=native", "-gencode=arch=compute_80", "-ptx"]
        {
            assert_eq!(nvcc(&format!("code.cu {own}"), ""), format!("code.cu {own}\n"));
            assert_eq!(nvcc("code.cu", own), "code.cu\n");
        }
    }
}
