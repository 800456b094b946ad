//! Connects a container to this process's stdin, stdout, terminal and signals.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::thread;

use anyhow::{Context, Result};
use bollard::container::LogOutput;
use bollard::models::ContainerCreateBody;
use futures_util::TryStreamExt;
use rustix::termios::tcgetwinsize;
use signal_hook::consts::{SIGPIPE, SIGTERM};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Engine;
use super::container::Running;
use crate::runner::host::console::{Console, RawMode};

pub fn configure(console: Console, body: &mut ContainerCreateBody) {
    body.tty = Some(console.terminal);
    (body.open_stdin, body.attach_stdin, body.stdin_once) =
        (Some(console.stdin), Some(console.stdin), Some(console.stdin));
    (body.attach_stdout, body.attach_stderr) = (Some(true), Some(true));
    // A later resize comes too late for a program that asks at once. Engines before API 1.42 ignore this field.
    let size = tcgetwinsize(io::stdout()).ok().filter(|_| console.terminal);
    body.host_config.get_or_insert_default().console_size =
        size.map(|size| vec![size.ws_row.into(), size.ws_col.into()]);
}

impl Running {
    /// Connects the container to this process until it ends, and returns its exit status.
    pub fn interact(self, console: Console) -> Result<i64> {
        let Self { container, mut streams } = self;
        let (engine, id) = (&container.engine, &container.id);
        container.take_signals();
        let _raw = console.terminal.then(RawMode::enter).transpose()?;
        if console.terminal {
            engine.resize(id);
        }
        if console.stdin {
            let engine = engine.clone();
            thread::spawn(move || copy_stdin(&engine, streams.input));
        }
        let mut pipe_broke = false;
        while let Some(chunk) = engine.call(streams.output.try_next())? {
            match print(&chunk) {
                // The program ends as it would under `| head`.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    engine.signal(id, if pipe_broke { SIGTERM } else { SIGPIPE });
                    pipe_broke = true;
                }
                other => other.context("cannot pass on the command's output")?,
            }
        }
        engine.call(container.status())
    }
}

pub fn print(chunk: &LogOutput) -> io::Result<()> {
    match chunk {
        LogOutput::StdErr { message } => io::stderr().write_all(message),
        other => io::stdout().write_all(other.as_ref()).and_then(|()| io::stdout().flush()),
    }
}

/// Copies stdin to the container, and then closes the container's.
pub fn copy_stdin(engine: &Engine, mut input: Pin<Box<dyn AsyncWrite + Send>>) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
        engine.runtime.block_on(input.write_all(&buffer[..count]))?;
    }
    engine.runtime.block_on(input.shutdown())
}
