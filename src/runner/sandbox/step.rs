//! A step's sandbox, seen from cudaimg. Process 1 stays after the command, and answers requests.

use std::collections::BTreeMap;
use std::io::{self, PipeReader, Read, Write};
use std::process::Stdio;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

use super::channel::{Channel, Request};
use crate::cache::Scratch;
use crate::model::ImagePath;
use crate::runner::daemonless::{Process, Spec, Streams};
use crate::runner::host::console::{Console, RawMode};
use crate::runner::host::signals::Tracked;
use crate::runner::step::{EndedStep, Found};

pub struct SandboxStep {
    channel: Channel,
    status: i64,
    env: BTreeMap<String, String>,
    _process: Tracked<Process>,
    _scratch: Scratch,
}

impl SandboxStep {
    pub fn run(
        start: impl FnOnce(Streams) -> Result<(Tracked<Process>, Channel)>,
        spec: &Spec,
        scratch: Scratch,
        log: &mut dyn Write,
    ) -> Result<Self> {
        // The command gets only the pipe. Process 1 keeps the other two streams for a shell.
        let (output, pipe) = io::pipe()?;
        let (process, mut channel) = start(Streams([Stdio::inherit(), Stdio::inherit(), pipe.into()]))?;
        channel.send(&Request::Run {
            command: spec.command.clone(),
            env: spec.env.clone(),
            console: None,
        })?;
        copy_until_reply(output, &channel, log)?;
        let status = channel.answer()?;
        Ok(Self { channel, status, env: spec.env.clone(), _process: process, _scratch: scratch })
    }
}

/// Process 1 replies after every other process has ended, so the pipe then holds all output.
fn copy_until_reply(mut output: PipeReader, channel: &Channel, log: &mut dyn Write) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut waited = [PollFd::new(channel, PollFlags::IN), PollFd::new(&output, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waited, None))?;
        let count = if waited[1].revents().is_empty() { 0 } else { output.read(&mut buffer)? };
        if count == 0 {
            return Ok(());
        }
        log.write_all(&buffer[..count])?;
    }
}

impl EndedStep for SandboxStep {
    fn status(&self) -> i64 {
        self.status
    }

    fn interact(&mut self, command: &[String]) -> Result<()> {
        let console = Console::of_this_process();
        let _raw = console.terminal.then(RawMode::enter).transpose()?;
        let (command, env) = (command.to_vec(), self.env.clone());
        self.channel.send(&Request::Run { command, env, console: Some(console) })?;
        self.channel.answer::<i64>().map(drop)
    }

    fn list(&mut self, top: &ImagePath, skipped: &[ImagePath]) -> Result<Vec<Found>> {
        self.channel.send(&Request::List { top: top.clone(), skipped: skipped.to_vec() })?;
        std::iter::from_fn(|| self.channel.answer::<Option<Found>>().transpose()).collect()
    }

    fn open(&mut self, file: &Found) -> Result<Box<dyn Read + '_>> {
        self.channel.send(&Request::Read(file.path.clone()))?;
        self.channel.answer::<()>()?;
        Ok(Box::new(self.channel.bytes().take(file.meta.size())))
    }
}
