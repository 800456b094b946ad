//! Resolves requirements to wheels with uv.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::checks::{applicable, check_is_wheel};
use super::held_back::{HeldBack, held_back, source_only};
use super::origin::wheel_download;
use super::pip_config::PIP_CONFIG;
use super::uv::Uv;
use crate::model::python::{
    Indexes, OWN_WHEEL, Pylock, PythonRequest, PythonTarget, Requirement, Requirements,
};
use crate::model::{Pin, Platform};
use crate::net::download::client::private_file;
use crate::net::{ClientError, Download, Fetcher};
use crate::sources::wheels::pip;
use crate::util::{Address, report, text, without_secrets};

const MAX_QUOTED_LINES: usize = 12;

pub struct Resolver<'a> {
    pub request: &'a PythonRequest,
    pub target: &'a PythonTarget,
    pub fetcher: &'a Fetcher,
    /// The versions to take where they are allowed.
    pub preferred: Vec<Pin>,
}

pub struct Resolution {
    pub pylock: Pylock,
    /// The indexes that uv searched.
    pub indexes: Indexes,
    /// The excluded packages that are needed and have no wheel.
    pub left_out: BTreeSet<String>,
    /// uv's warnings and debug messages.
    log: String,
}

impl Resolver<'_> {
    /// Downloads the included files that are on servers, and adds their requirements.
    pub fn with_remote_files(&self, requirements: &Requirements) -> Result<Requirements> {
        let mut all = requirements.clone();
        while let Some((url, is_constraint)) = all.remote_files.pop().filter(|_| all.obstacle.is_none()) {
            let address = Address::from(url.to_string());
            let failure = format!("cannot read the requirements file {address}");
            let download = Download::new(&Pin::new("requirements", "", address.file_name()), Some(address));
            let copy = self.fetcher.fetch_unpinned(&[download]).context(failure)?.remove(0);
            all.add_file(&url, &copy.path, is_constraint)?;
        }
        if let Some(obstacle) = &all.obstacle {
            bail!("{obstacle}");
        }
        all.warnings.iter().for_each(report::warn);
        Ok(all)
    }

    pub fn resolve(&self, requirements: &Requirements) -> Result<Resolution> {
        let (mut packages, mut constraints, mut left_out) = (Vec::new(), Vec::new(), BTreeSet::new());
        for required in applicable(requirements, &self.target.markers) {
            let line = Requirement { marker: Default::default(), ..required.requirement.clone() }.to_string();
            match check_is_wheel(required) {
                Err(_) if self.request.exclude.contains(required.name()) => {
                    left_out.insert(required.name().to_owned());
                }
                _ if required.is_constraint => constraints.push(line),
                Ok(()) => packages.push(line),
                Err(error) => return Err(error),
            }
        }
        let scratch = self.fetcher.store.scratch()?;
        let uv = self.uv(&scratch)?;
        let (own, mirrors) = (requirements.indexes.over(PIP_CONFIG.indexes()), pip::mirrors(self.fetcher));
        let mut indexes = mirrors.over(own);
        if self.fetcher.is_offline() {
            indexes.find_links.retain(|url| url.scheme() == "file" || mirrors.find_links.contains(url));
        }

        let _busy = report::busy(format!("resolving the packages for {}", self.target));
        let compile = |indexes: &Indexes, without_wheel: &BTreeSet<String>, extra_line: &str| {
            let target = (&self.target.python, self.target.platform, self.target.glibc.minor());
            let lines = format!("{}\n{extra_line}", packages.join("\n"));
            let mut command = uv.compile_command(&lines, indexes, target, &scratch)?;
            command.current_dir(&self.request.folder);
            command.arg("--constraint").arg(private_file(&scratch, &constraints.join("\n"))?);
            command.args(requirements.prereleases.iter().map(prerelease_option));
            let has_no_server = self.fetcher.is_offline() && self.fetcher.mirrors.servers.is_empty();
            command.args(has_no_server.then_some("--offline"));
            if !without_wheel.is_empty() {
                command.arg("--excludes").arg(private_file(&scratch, &without_wheel.iter().join("\n"))?);
            }
            Uv::run(&mut command, &scratch, &self.preferred)
        };
        let mut without_wheel = BTreeSet::new();
        // After a failure, uv runs again without unusable mirrors and excluded packages that have no wheel.
        loop {
            let before = (indexes.find_links.len(), without_wheel.len());
            let log = match compile(&indexes, &without_wheel, "") {
                Ok((pylock, log)) => {
                    let attempt = |line: &str| compile(&indexes, &without_wheel, line).err()?.downcast().ok();
                    let held_back = held_back(&pylock, &log, attempt);
                    let source_only = held_back.iter().map(|package| package.source_only.clone());
                    without_wheel.extend(source_only.filter(|name| self.request.exclude.contains(name)));
                    if without_wheel.len() > before.1 {
                        continue;
                    }
                    held_back.iter().try_for_each(|package| self.report_held_back(package, requirements))?;
                    left_out.extend(without_wheel);
                    return Ok(Resolution { pylock, indexes, left_out, log });
                }
                Err(error) => error.downcast::<ClientError>()?.0,
            };
            // A mirror's server may have no file listing, and uv cannot use such a mirror.
            let is_unlisted = |url: &reqwest::Url| {
                let address = Address::from(url.to_string()).to_string();
                mirrors.find_links.contains(url) && log.contains("--find-links") && log.contains(&address)
            };
            indexes.find_links.retain(|url| !is_unlisted(url));
            // An excluded package's dependencies stay, unless the package has no wheel to read them from.
            let lacks_wheel = |name: &&String| {
                source_only(&log).contains(&name.as_str()) || log.contains(&format!(" {name} was not found"))
            };
            without_wheel.extend(self.request.exclude.iter().filter(lacks_wheel).cloned());
            if before == (indexes.find_links.len(), without_wheel.len()) {
                return Err(self.failure(&log));
            }
        }
    }

    /// A held-back version is an error for a package that the user named, and a warning for a dependency.
    fn report_held_back(&self, held_back: &HeldBack, requirements: &Requirements) -> Result<()> {
        let HeldBack { name, best, chosen, source_only } = held_back;
        let message = format!(
            "{name} {best} needs {source_only}, which has no wheel for {}, and only {name} {chosen} does without. \
             Write `{name}=={chosen}` if that will do; or leave {source_only} out with `exclude`; or {OWN_WHEEL}",
            self.target
        );
        if !self.request.exclude.contains(name) {
            let mut lines = applicable(requirements, &self.target.markers);
            ensure!(!lines.any(|line| !line.is_constraint && line.name() == name), message);
            report::warn(message);
        }
        Ok(())
    }

    /// The machine's uv, or else the pinned one.
    fn uv(&self, scratch: &Path) -> Result<Uv> {
        if let Some(uv) = Uv::installed() {
            return Ok(uv);
        }
        let pin = Uv::pin()?;
        // The requirements' own index is asked only if the machine's has no uv.
        let fetch = |request| {
            self.fetcher.fetch(&[wheel_download(&pin, &self.target.python, Platform::host(), request)])
        };
        let wheel = fetch(None).or_else(|error| fetch(Some(self.request)).map_err(|_| error));
        let remedy = format!(
            "locking requirements takes uv; install it, or put {} where pip or --mirror finds it",
            pin.file
        );
        // Offline, the cause is dropped, because it advises `cudaimg fetch`, which does not copy uv.
        match wheel {
            Ok(wheel) => Uv::unpack(&wheel[0], scratch),
            Err(_) if self.fetcher.is_offline() => bail!(remedy),
            Err(error) => Err(error.context(remedy)),
        }
    }

    fn failure(&self, log: &str) -> anyhow::Error {
        let lines = log.lines().filter(|line| {
            !line.trim().is_empty() && !line.starts_with("warning:") && !line.starts_with("DEBUG")
        });
        let quoted = |line| format!("  {:.600}", text::printable(&without_secrets(line)));
        let remedy = if log.contains("No solution found") || log.contains("incompatible") {
            format!("If a package has no wheel for that, leave it out with `exclude`, or {OWN_WHEEL}")
        } else {
            "uv asks every index that the requirements, its own settings or `pip config list` name".to_owned()
        };
        let quoted = lines.tail(MAX_QUOTED_LINES).map(quoted).join("\n");
        anyhow!("uv found no set of wheels for {}:\n{quoted}\n{remedy}.", self.target)
    }
}

impl Resolution {
    /// Whether uv has warned that the pinned version has no such extra.
    pub fn lacks_extra(&self, pin: &Pin, extra: &str) -> bool {
        let is_about_pin =
            |line: &str| ["==", " @"].iter().any(|sign| line.contains(&format!("`{}{sign}", pin.name)));
        self.log.lines().any(|line| is_about_pin(line) && line.contains(&format!("an extra named `{extra}`")))
    }

    pub fn warn_of_yanked(&self) {
        let warnings = self.log.lines().filter_map(|line| line.strip_prefix("warning: "));
        for line in warnings.filter(|line| line.contains("is yanked")) {
            report::warn(text::printable(line));
        }
    }
}

fn prerelease_option((package, &is_allowed): (&String, &bool)) -> String {
    let mode = if is_allowed { "allow" } else { "disallow" };
    match package.as_str() {
        ":all:" => format!("--prerelease={mode}"),
        _ => format!("--prerelease-package={package}={mode}"),
    }
}
