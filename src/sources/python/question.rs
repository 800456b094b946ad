//! What uv and pip are asked, as the files that both read.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow};
use itertools::Itertools;

use crate::model::python::{OWN_WHEEL, PythonTarget, Required, Requirement, Requirements};
use crate::model::{Pin, text, without_secrets};
use crate::net::{ClientError, Fetcher};

const MAX_QUOTED_LINES: usize = 12;

pub struct Question<'a> {
    pub requirements: &'a Requirements,
    pub target: &'a PythonTarget,
    /// The recipe's folder.
    pub folder: &'a Path,
    pub fetcher: &'a Fetcher,
    /// The versions to take where they are allowed: the toolkit's, and then those of an earlier lock.
    pub preferred: [Vec<Pin>; 2],
}

impl Question<'_> {
    pub fn packages(&self) -> Vec<Requirement> {
        self.that_apply(&self.requirements.packages)
    }

    pub fn constraints(&self) -> Vec<Requirement> {
        self.that_apply(&self.requirements.constraints)
    }

    /// A requirements file of these packages, which looks in the mirrors too.
    pub fn text(&self, packages: &[Requirement]) -> String {
        let is_offline = self.fetcher.is_offline();
        let own = self.requirements.index_options.iter();
        let own = own.filter(|line| !is_offline || line.starts_with("--find-links file:")).cloned();
        let mirrors = &self.fetcher.mirrors;
        let folders = mirrors.folders.iter().filter_map(|folder| reqwest::Url::from_file_path(folder).ok());
        let links =
            folders.map(String::from).chain(mirrors.servers.iter().map(|server| server.expose().into()));
        own.chain(links.map(|link| format!("--find-links {link}")))
            .chain(is_offline.then(|| "--no-index".to_owned()))
            .chain(packages.iter().map(Requirement::to_string))
            .join("\n")
    }

    /// A client's failure, in its own words.
    pub fn refusal(&self, client: &str, error: anyhow::Error) -> anyhow::Error {
        let Some(ClientError(said)) = error.downcast_ref() else { return error };
        let lines = said.lines().filter(|line| !line.trim().is_empty()).tail(MAX_QUOTED_LINES);
        anyhow!(
            "{client} found no set of wheels for {}:\n{}\nIf a package has no wheel for that, {OWN_WHEEL}.",
            self.target,
            lines.map(|line| format!("  {:.600}", text::printable(&without_secrets(line)))).join("\n")
        )
    }

    /// Without their markers, which pip would judge by this machine.
    fn that_apply(&self, all: &[Required]) -> Vec<Requirement> {
        let applying = all.iter().filter(|it| it.requirement.marker.evaluate(&self.target.markers, &[]));
        applying.map(|it| Requirement { marker: Default::default(), ..it.requirement.clone() }).collect()
    }
}

/// Writes a file into `folder`, and names it as the command's next argument. Logins thus stay off the command line.
pub fn pass_file(command: &mut Command, folder: &Path, text: &str) -> Result<()> {
    let (mut file, path) = tempfile::Builder::new().suffix(".txt").tempfile_in(folder)?.keep()?;
    command.arg(path);
    Ok(file.write_all(text.as_bytes())?)
}
