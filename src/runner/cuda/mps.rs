//! Joins this machine's Multi-Process Service. A client that MPS refuses waits for ever, and a client
//! that cannot find MPS silently runs alone, so both cases are checked first.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::runner::job::Job;
use crate::util::Exit;

const VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
const DEFAULT_PIPES: &str = "/tmp/nvidia-mps";

pub struct Mps {
    pipes: PathBuf,
}

struct Process {
    uid: u32,
    arguments: Vec<String>,
}

impl Mps {
    /// Finds the daemon that would serve this user.
    pub fn find() -> Result<Self> {
        let pipes = std::path::absolute(std::env::var_os(VARIABLE).unwrap_or_else(|| DEFAULT_PIPES.into()))?;
        match obstacle(&pipes, rustix::process::getuid().as_raw(), &processes()) {
            Some(why) => bail!(Exit::NotTried(format!("cannot join MPS: {why}"))),
            None => Ok(Self { pipes }),
        }
    }

    pub fn join(&self, job: &mut Job) {
        job.bind(&self.pipes, DEFAULT_PIPES, false);
        job.set(VARIABLE, DEFAULT_PIPES);
        job.ipc = Some("host".to_owned());
    }
}

fn obstacle(pipes: &Path, uid: u32, processes: &[Process]) -> Option<String> {
    let control = pipes.join("control");
    // A live socket of another type gives another error.
    match UnixStream::connect(&control).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Some(format!(
                "no daemon listens in {}; start one with `nvidia-cuda-mps-control -d`, or set {VARIABLE}",
                pipes.display()
            ));
        }
        Err(ErrorKind::PermissionDenied) => return Some(format!("you may not open {}", control.display())),
        _ => {}
    }
    user_conflict(control.metadata().ok()?.uid(), uid, processes)
}

/// A daemon serves only its owner. Root's daemon serves everyone, but one user at a time.
fn user_conflict(owner: u32, uid: u32, processes: &[Process]) -> Option<String> {
    if owner != 0 {
        return (owner != uid).then(|| {
            format!("the daemon serves only its owner, uid {owner}; start your own under another {VARIABLE}")
        });
    }
    let running = |name| processes.iter().filter(move |process| process.is(name));
    let mut options = running("nvidia-cuda-mps-control").flat_map(|daemon| &daemon.arguments);
    if options.any(|option| option == "-M" || option.ends_with("-multiuser-server"))
        || running("nvidia-cuda-mps-server").any(|server| server.uid == uid)
    {
        return None;
    }
    running("nvidia-cuda-mps-server").next().map(|server| {
        format!(
            "the server now belongs to uid {}, and you would wait until that user is done; \
             run without --mps, or have the daemon started with -multiuser-server",
            server.uid
        )
    })
}

impl Process {
    fn is(&self, program: &str) -> bool {
        self.arguments.first().is_some_and(|path| Path::new(path).ends_with(program))
    }
}

fn processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let line = std::fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let arguments = line.split('\0').map(String::from).collect();
        Some(Process { uid: entry.metadata().ok()?.uid(), arguments })
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    fn process(uid: u32, line: &str) -> Process {
        Process { uid, arguments: line.split(' ').map(String::from).collect() }
    }

    #[test]
    fn a_missing_or_dead_daemon_is_an_obstacle() {
        let pipes = tempfile::tempdir().unwrap();
        let obstacle = || obstacle(pipes.path(), rustix::process::getuid().as_raw(), &[]);
        assert!(obstacle().unwrap().contains("no daemon listens"));
        let daemon = UnixListener::bind(pipes.path().join("control")).unwrap();
        assert_eq!(obstacle(), None);
        drop(daemon);
        assert!(obstacle().unwrap().contains("no daemon listens"));
    }

    #[test]
    fn another_users_daemon_or_server_is_an_obstacle() {
        assert!(user_conflict(1001, 1000, &[]).unwrap().contains("uid 1001"));
        assert_eq!(user_conflict(1000, 1000, &[]), None);
        let mut running = vec![process(1001, "/usr/bin/nvidia-cuda-mps-server")];
        assert!(user_conflict(0, 1000, &running).unwrap().contains("uid 1001"));
        assert_eq!(user_conflict(0, 1001, &running), None);
        running.push(process(0, "nvidia-cuda-mps-control -d -multiuser-server"));
        assert_eq!(user_conflict(0, 1000, &running), None);
    }
}
