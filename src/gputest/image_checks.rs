//! Checks of an image that need no GPU: nvcc is on PATH, libraries resolve, and no driver file is inside.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::results::{Outcome, TestResult};
use super::samples::CompilerImage;
use crate::model::ImagePath;
use crate::oci::driver_guard;
use crate::runner::{Collect, Files, ImageToolkit, Job, Runner, Target};

const FOLDER: &str = "/checks";
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// Plug-ins for InfiniBand need the host's network stack, and are loaded only where it exists.
const HOST_LIBRARIES: [&str; 3] = ["libibverbs.so", "libmlx5.so", "librdmacm.so"];

/// The output of `image_checks.sh`.
#[derive(Default)]
pub struct ImageChecks {
    nvcc: Option<String>,
    files: String,
    cache: String,
    libraries: String,
    library_path: String,
}

impl ImageChecks {
    pub fn of(runner: &dyn Runner, target: &Target) -> Result<Self> {
        let job = Job::script(&target.image, include_str!("image_checks.sh"), &[], FOLDER)?;
        let mut archive = Vec::new();
        let finished = runner.run(&job, TIME_LIMIT, Some(Collect { path: FOLDER, into: &mut archive }));
        let finished = finished.map_err(anyhow::Error::from).with_context(|| {
            format!("cannot start a shell in {}; `cudaimg run` starts an image that has none", target.name)
        })?;
        ensure!(
            finished.status == Some(0),
            "the shell of {} does not work here; `cudaimg doctor` may say why\n{}",
            target.name,
            finished.output
        );
        let facts = Files::from_archive(&archive, FOLDER)?;
        let text = |name| {
            facts.get(&format!("{FOLDER}/{name}")).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        Ok(Self {
            nvcc: text("nvcc"),
            files: text("files").unwrap_or_default(),
            cache: text("cache").unwrap_or_default(),
            libraries: text("libraries").unwrap_or_default(),
            library_path: target.image.env.get("LD_LIBRARY_PATH").cloned().unwrap_or_default(),
        })
    }

    pub fn has_nvcc(&self) -> bool {
        self.nvcc.is_some()
    }

    pub fn has_module(&self, name: &str) -> bool {
        let end = format!("-packages/{name}/__init__.py");
        self.files.lines().any(|path| path.ends_with(&end))
    }

    pub fn as_compiler(&self) -> CompilerImage {
        let is_sample =
            |path: &str| path.starts_with("/usr/local/cuda") && path.split('/').nth(4) == Some("samples");
        CompilerImage {
            has_samples: self.files.lines().any(is_sample),
            has_cmake: self.files.lines().any(|path| path.ends_with("/bin/cmake")),
        }
    }

    pub fn results(&self, toolkit: &ImageToolkit) -> Vec<TestResult> {
        let checks = [
            ("nvcc on PATH", self.nvcc_on_path(toolkit)),
            ("libraries resolve", self.libraries_resolve()),
            ("no driver file", self.no_driver_file()),
            ("no stub at run time", self.no_stub()),
        ];
        checks.into_iter().map(|(name, (outcome, detail))| TestResult::new(name, outcome, detail)).collect()
    }

    fn nvcc_on_path(&self, toolkit: &ImageToolkit) -> (Outcome, String) {
        let release = format!("release {},", toolkit.version.series());
        let Some(output) = &self.nvcc else {
            let outcome = if toolkit.has_nvcc() { Outcome::Failed } else { Outcome::Skipped };
            return (outcome, "the image has no nvcc".to_owned());
        };
        match output.lines().find(|line| line.contains("release ")) {
            Some(line) if line.contains(&release) => (Outcome::Passed, line.to_owned()),
            Some(line) => (Outcome::Failed, format!("it is not CUDA {}'s: {line}", toolkit.version)),
            None => (Outcome::Failed, output.trim().to_owned()),
        }
    }

    fn libraries_resolve(&self) -> (Outcome, String) {
        let (mut count, mut library, mut problems) = (0, "", Vec::new());
        for line in self.libraries.lines() {
            if let Some(path) = line.strip_suffix(':').filter(|path| path.starts_with('/')) {
                (count, library) = (count + 1, path.rsplit('/').next().unwrap_or(path));
            } else if let Some(needed) = line.trim().strip_suffix(" => not found") {
                let is_from_host =
                    is_driver_part(needed) || HOST_LIBRARIES.iter().any(|name| needed.starts_with(name));
                // NVSHMEM's plug-ins are loaded only beside the MPI or fabric that they are for.
                let is_plugin = !library.starts_with("lib");
                problems.extend((!is_from_host && !is_plugin).then(|| format!("{library} needs {needed}")));
            } else if line.contains("ldd: not found") || line.contains("ldd: command not found") {
                return (Outcome::Skipped, "the image has no ldd".to_owned());
            } else if line.contains("not found") {
                // The line names a missing symbol version, such as GLIBC_2.34.
                problems.push(line.trim().to_owned());
            }
        }
        match count {
            0 => (Outcome::Skipped, "the image has no CUDA library".to_owned()),
            _ => judge(problems, format!("{count} checked")),
        }
    }

    fn no_driver_file(&self) -> (Outcome, String) {
        let found = self.files.lines().filter(|path| is_driver_part(path)).map(str::to_owned).collect();
        match self.files.lines().count() {
            0 => (Outcome::Skipped, "the image has no `find`".to_owned()),
            count => judge(found, format!("{count} files checked")),
        }
    }

    fn no_stub(&self) -> (Outcome, String) {
        let is_stubs = |text: &&str| text.split('/').any(|part| part == "stubs");
        let on_path = self
            .library_path
            .split(':')
            .filter(is_stubs)
            .map(|folder| format!("LD_LIBRARY_PATH has {folder}"));
        let lines = self.cache.lines().chain(self.libraries.lines()).filter(is_stubs);
        let loaded = lines.map(|line| format!("the loader finds {}", line.trim()));
        judge(on_path.chain(loaded).collect(), String::new())
    }
}

fn is_driver_part(path: &str) -> bool {
    ImagePath::new(path).is_ok_and(|path| driver_guard::driver_part(&path).is_some())
}

fn judge(problems: Vec<String>, passed_detail: String) -> (Outcome, String) {
    if problems.is_empty() {
        return (Outcome::Passed, passed_detail);
    }
    (Outcome::Failed, problems.iter().unique().take(5).join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_host_brings_may_be_missing() {
        let mut libraries = "/usr/local/cuda/lib64/libcuinj64.so.9.1:\n\tlibcuda.so.1 => not found\n\
                             \tlibc.so.6 => /lib/libc.so.6 (0x1)\n"
            .to_owned();
        let check = |libraries: &str| {
            ImageChecks { libraries: libraries.into(), ..Default::default() }.libraries_resolve()
        };
        assert_eq!(check(&libraries), (Outcome::Passed, "1 checked".into()));
        libraries += "/usr/local/cuda/lib64/nvshmem_bootstrap_mpi.so.3:\n\tlibmpi.so.40 => not found\n";
        assert_eq!(check(&libraries), (Outcome::Passed, "2 checked".into()));
        libraries += "/usr/local/cuda/lib64/libcublas.so.13.1:\n\tlibcublasLt.so.13 => not found\n";
        assert_eq!(check(&libraries), (Outcome::Failed, "libcublas.so.13.1 needs libcublasLt.so.13".into()));
        assert_eq!(check("").0, Outcome::Skipped);
    }

    #[test]
    fn a_stub_may_lie_in_the_image_but_not_on_its_path() {
        let stub = "/usr/local/cuda/lib64/stubs/libcuda.so";
        let mut facts = ImageChecks { files: format!("/bin/sh\n{stub}\n"), ..Default::default() };
        assert_eq!((facts.no_driver_file().0, facts.no_stub().0), (Outcome::Passed, Outcome::Passed));
        facts.cache = format!("\tlibcuda.so.1 (libc6,x86-64) => {stub}\n");
        assert_eq!(facts.no_stub().0, Outcome::Failed);
        (facts.cache, facts.library_path) = (String::new(), "/a:/usr/local/cuda/lib64/stubs".into());
        assert_eq!(facts.no_stub().0, Outcome::Failed);
        facts.files += "/usr/lib/libcuda.so.580.65.06\n";
        assert_eq!(facts.no_driver_file(), (Outcome::Failed, "/usr/lib/libcuda.so.580.65.06".into()));
    }
}
