//! Makes nvcc compile for the attached cards by default.

use anyhow::Result;
use itertools::Itertools;

use crate::gpu::{self, Card};
use crate::model::{Arch, toolkit_root};
use crate::runner::job::Job;
use crate::runner::job::files::Files;
use crate::runner::target::Target;

/// By default nvcc makes code that the card gets only as PTX, which an older driver refuses.
/// `NVCC_APPEND_FLAGS` would override or clash with the user's own `-arch`, and old toolkits lack it.
pub fn wrap(job: &mut Job, target: &Target, cards: &[Card]) -> Result<Vec<Arch>> {
    let Some(toolkit) = target.toolkit.as_ref().filter(|toolkit| toolkit.has_nvcc()) else {
        return Ok(Vec::new());
    };
    let architectures = gpu::architectures(&toolkit.support, cards);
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

fn nvcc_script(real: &str, architectures: &[Arch]) -> String {
    include_str!("nvcc.sh")
        .replace("@REAL@", real)
        .replace("@FLAGS@", &Arch::flags(architectures))
        .replace("@OLDEST@", &architectures.iter().take(1).join(""))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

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
