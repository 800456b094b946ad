//! cudaimg and its sandbox exchange lines of JSON over a socket.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::syscalls;
use crate::model::ImagePath;
use crate::runner::daemonless::{CannotExecute, Process, Spec, Streams};
use crate::runner::host::console::Console;
use crate::runner::host::signals::Tracked;

/// cudaimg runs as the helper under this name. The first argument is the socket's descriptor.
pub const HELPER: &str = "cudaimg-sandbox";
/// The sandbox writes the collected files to this archive in the job's scratch folder.
pub const COLLECTED: &str = "collected.tar";

pub struct Channel(BufReader<UnixStream>);

/// What cudaimg asks of a step's sandbox.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With no console, all output goes to the sandbox's stderr. The answer is the exit status.
    Run {
        command: Vec<String>,
        env: BTreeMap<String, String>,
        console: Option<Console>,
    },
    List {
        top: ImagePath,
        skipped: Vec<ImagePath>,
    },
    /// The file's bytes follow the answer.
    Read(ImagePath),
}

pub type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
enum Reply {
    Done,
    Failed(String),
    CannotExecute(CannotExecute),
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket().as_fd()
    }
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    /// Starts the helper. With `joined`, a process's folder in `/proc`, the helper enters that process's namespaces.
    pub fn to_helper(
        joined: Option<&Path>,
        spec: &Spec,
        streams: Streams,
    ) -> Result<(Tracked<Process>, Self)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut helper = Command::new("/proc/self/exe");
        helper.arg0(HELPER).arg(theirs.as_raw_fd().to_string()).args(joined);
        syscalls::pass_descriptor(&mut helper, theirs.into());
        Ok((streams.spawn(helper, spec, true)?, Self::new(ours)))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line)? > 0, "the sandbox has ended without a word");
        Ok(serde_json::from_str(&line)?)
    }

    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive::<Answer<T>>()?.map_err(|why| anyhow!(why))
    }

    pub fn bytes(&mut self) -> &mut impl Read {
        &mut self.0
    }

    pub fn socket(&self) -> &UnixStream {
        self.0.get_ref()
    }

    /// Reports a step's outcome to the launcher. Returns the step's value if the next step may run.
    pub fn reply<T>(&mut self, step: Result<T>) -> Option<T> {
        let (reply, result) = match step.map_err(anyhow::Error::downcast) {
            Ok(result) => (Reply::Done, Some(result)),
            Err(Ok(error)) => (Reply::CannotExecute(error), None),
            Err(Err(other)) => (Reply::Failed(format!("{other:#}")), None),
        };
        self.send(&reply).ok().and(result)
    }

    pub fn await_step(&mut self) -> Result<()> {
        match self.receive()? {
            Reply::Done => Ok(()),
            Reply::Failed(why) => Err(anyhow!(why)),
            Reply::CannotExecute(error) => Err(anyhow!(error)),
        }
    }
}
