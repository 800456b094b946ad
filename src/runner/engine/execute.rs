//! Runs a further command in a running container.

use std::io;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use futures_util::TryStreamExt;
use signal_hook::consts::SIGWINCH;
use signal_hook::iterator::Signals;

use super::container::DETACH_KEYS;
use super::{Engine, terminal};
use crate::runner::host::console::Console;

impl Engine {
    /// Passes the command's output to `write`, and returns its exit status.
    pub(super) fn execute(
        &self,
        container: &str,
        command: ExecConfig,
        console: Console,
        write: &mut dyn FnMut(&LogOutput) -> io::Result<()>,
    ) -> Result<i64> {
        let config = ExecConfig {
            attach_stdin: Some(console.stdin),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(console.terminal),
            detach_keys: Some(DETACH_KEYS.to_owned()),
            ..command
        };
        let id = self.call(self.docker.create_exec(container, config))?.id;
        let options = StartExecOptions { tty: console.terminal, ..Default::default() };
        let StartExecResults::Attached { mut output, input } =
            self.call(self.docker.start_exec(&id, Some(options)))?
        else {
            bail!("{self} does not show the command's output");
        };
        if console.terminal {
            let (engine, id, mut changes) = (self.clone(), id.clone(), Signals::new([SIGWINCH])?);
            self.resize_command(&id);
            thread::spawn(move || changes.forever().for_each(|_| engine.resize_command(&id)));
        }
        if console.stdin {
            let engine = self.clone();
            thread::spawn(move || terminal::copy_stdin(&engine, input));
        }
        while let Some(chunk) = self.call(output.try_next())? {
            write(&chunk)?;
        }
        loop {
            // The output can end a moment before the engine knows the status.
            let state = self.call(self.docker.inspect_exec(&id)).context("the container has ended")?;
            if state.running != Some(true) {
                return state.exit_code.context("the engine gave no exit status");
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// The only error is that the command has ended, which is harmless.
    fn resize_command(&self, id: &str) {
        if let Ok(size) = rustix::termios::tcgetwinsize(io::stdout()) {
            let size = ResizeExecOptions { h: size.ws_row.into(), w: size.ws_col.into() };
            let _ = self.call(self.docker.resize_exec(id, size));
        }
    }
}
