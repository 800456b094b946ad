//! cudaimg and its sandbox exchange lines of JSON over a socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::runner::daemonless::CannotExecute;

/// cudaimg runs as the helper under this name. The only argument is the socket's descriptor.
pub const HELPER: &str = "cudaimg-sandbox";
/// The sandbox writes the collected files to this archive in the job's scratch folder.
pub const COLLECTED: &str = "collected.tar";

pub struct Channel(BufReader<UnixStream>);

#[derive(Serialize, Deserialize)]
enum Reply {
    Done,
    Failed(String),
    CannotExecute(CannotExecute),
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line)? > 0, "the sandbox has ended without a word");
        Ok(serde_json::from_str(&line)?)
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
