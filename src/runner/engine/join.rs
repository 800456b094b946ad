//! Finds and joins the container of a `cudaimg run`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use bollard::models::ExecConfig;
use bollard::query_parameters::ListContainersOptions;

use super::{Engine, terminal};
use crate::runner::host::console::{Console, RawMode};
use crate::runner::host::shell_mark::ShellMark;
use crate::runner::job::second_command::SecondCommand;

impl Engine {
    /// Lists the containers that `run` has started for a project that holds `folder`, by their IDs.
    pub fn shells(&self, folder: &Path) -> Result<Vec<(ShellMark, String)>> {
        let filters = Some(HashMap::from([("label".to_owned(), vec!["cudaimg.pid".to_owned()])]));
        let running = self.call(
            self.docker.list_containers(Some(ListContainersOptions { filters, ..Default::default() })),
        )?;
        let marked = running.into_iter().filter_map(|container| {
            let id = container.id?;
            // The container may have ended since.
            let variables = self.call(self.docker.inspect_container(&id, None)).ok()?.config?.env?;
            Some((variables.iter().find_map(|variable| ShellMark::read(variable, folder, true))?, id))
        });
        Ok(marked.collect())
    }

    /// Returns the command's exit status.
    pub fn join(&self, container: &str, second: &SecondCommand) -> Result<i64> {
        let console = Console::of_this_process();
        let command = ExecConfig {
            env: Some(
                second.variables(console.terminal).map(|(name, value)| format!("{name}={value}")).collect(),
            ),
            cmd: Some(second.command.clone()),
            user: second.as_root.then(|| "0:0".to_owned()),
            ..ExecConfig::default()
        };
        let _raw = console.terminal.then(RawMode::enter).transpose()?;
        self.execute(container, command, console, &mut terminal::print)
    }
}
