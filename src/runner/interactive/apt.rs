//! Prepares apt for root's use in a container whose changes do not last.

use anyhow::Result;

use crate::runner::job::Job;
use crate::runner::job::files::Files;

const ADVICE: &str = "/cudaimg/keep-packages";
const SETTINGS: &str = "/etc/apt/apt.conf.d/99cudaimg";

/// Makes apt say how to keep what it has installed. `recipe` is the user's recipe file, if there is one.
pub fn prepare(job: &mut Job, recipe: Option<&str>) -> Result<()> {
    if job.has_mount_over(SETTINGS) || job.has_mount_over(ADVICE) {
        return Ok(());
    }
    let script =
        include_str!("keep_packages.sh").replace("@RECIPE@", &shlex::try_quote(recipe.unwrap_or_default())?);
    // The sandbox has no second user for apt's downloads. In the hook's shell, the parent is apt.
    let settings =
        format!("APT::Sandbox::User \"root\";\nDPkg::Post-Invoke {{ \"{ADVICE} $PPID || true\"; }};\n");
    let mut files = Files::default();
    files.add(ADVICE, script, true)?;
    files.add(SETTINGS, settings, false)?;
    job.archives.push(files.tar()?);
    Ok(())
}
