//! Resolves requirements with uv, which sees only wheels and so runs no package's code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use pep508_rs::VersionOrUrl;
use serde_json::json;

use super::checks::applicable;
use super::origin::wheel_download;
use super::pip_config::PIP_CONFIG;
use super::python2::{Choice, Chooser};
use super::stand_in::StandIn;
use super::uv::Uv;
use super::uv_log::{HeldBack, held_back, passed_over, source_only, without_wheel};
use crate::model::python::{
    Indexes, Offer, OfferedFile, PYPROJECT, Pylock, PythonRequest, PythonTarget, Requirement, Requirements,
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
    pub exclude: &'a BTreeSet<String>,
    /// The packages that conda has installed. As with pip, each stays unless a requirement rules it out.
    pub present: &'a [StandIn],
    /// The versions to take where they are allowed.
    pub preferred: Vec<Pin>,
}

pub enum Outcome {
    Resolved(Box<Resolution>),
    /// A package has no wheel. The resolver needs a stand-in for this archive of it.
    NeedsSource(Box<OfferedFile>),
}

pub struct Resolution {
    pub pylock: Pylock,
    /// The indexes that uv searched.
    pub indexes: Indexes,
    /// The excluded packages that are needed and have no wheel.
    pub left_out: BTreeSet<String>,
    pub warnings: Vec<String>,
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

    pub fn resolve(&self, requirements: &Requirements, stand_ins: &[StandIn]) -> Result<Outcome> {
        let scratch = self.fetcher.store.scratch()?;
        if self.target.python.major() == 2 {
            return self.resolve_for_python_2(requirements, stand_ins, &scratch);
        }
        let (links, mut addresses) = (scratch.join("sources"), Vec::new());
        fs_err::create_dir(&links)?;
        let mut preferred = Vec::new();
        for stand_in @ StandIn { metadata, .. } in self.present {
            stand_in.write(&links)?;
            preferred.push(Pin::new(&metadata.name, metadata.version.as_deref().unwrap_or_default(), ""));
        }
        preferred.extend(self.preferred.clone());
        for stand_in in stand_ins {
            addresses.push((stand_in, stand_in.write(&links)?));
        }
        let (mut packages, mut constraints, mut left_out) = (Vec::new(), Vec::new(), BTreeSet::new());
        // A source whose version is not known yet is left out, even if another package needs it.
        let mut optional = self.exclude.clone();
        for required in applicable(requirements, &self.target.markers) {
            let mut line = Requirement { marker: Default::default(), ..required.requirement.clone() };
            if required.address().is_some_and(|url| !url.path().ends_with(".whl")) {
                let key = required.location(&self.request.folder).ok().flatten().map(|location| location.key);
                let Some((stand_in, url)) =
                    addresses.iter().find(|(own, _)| key.is_some() && own.location == key)
                else {
                    left_out.insert(required.name().to_owned());
                    optional.insert(required.name().to_owned());
                    continue;
                };
                (line.name, line.version_or_url) =
                    (stand_in.metadata.name.parse()?, Some(VersionOrUrl::Url(url.clone())));
            }
            if required.is_constraint { &mut constraints } else { &mut packages }.push(line.to_string());
        }
        let (uv, mut indexes, mirrors) =
            (self.uv(&scratch)?, self.indexes(requirements), pip::mirrors(self.fetcher));
        indexes.find_links.extend(
            reqwest::Url::from_file_path(&links).ok().filter(|_| stand_ins.len() + self.present.len() > 0),
        );

        let _busy = report::busy(format!("resolving the packages for {}", self.target));
        let compile = |indexes: &Indexes, skipped: &BTreeSet<String>, extra_line: &str| {
            let lines = format!("{}\n{extra_line}", packages.join("\n"));
            let mut command = self.command(&uv, &lines, requirements, indexes, &scratch)?;
            command.args(self.index_choices(requirements, &scratch)?);
            command.arg("--constraint").arg(private_file(&scratch, &constraints.join("\n"))?);
            if !skipped.is_empty() {
                command.arg("--excludes").arg(private_file(&scratch, &skipped.iter().join("\n"))?);
            }
            Uv::run(&mut command, &scratch, &preferred)
        };
        let source_for = |log: &str, indexes: &Indexes| {
            let is_known = |pin: &Pin| {
                let mut known = stand_ins.iter().filter(|own| own.metadata.name == pin.name);
                known.any(|own| own.location.is_some() || own.metadata.version.as_ref() == Some(&pin.version))
            };
            let mut searches = without_wheel(log);
            searches.retain(|(name, _)| {
                !self.exclude.contains(*name) && requirements.is_from_source(name) != Some(false)
            });
            let mut found = searches
                .iter()
                .filter_map(|(name, line)| self.look_up(&uv, name, line, requirements, indexes, &scratch));
            found.find(|file| !is_known(&file.pin))
        };
        let mut skipped = BTreeSet::new();
        // After a failure, uv runs again without unusable mirrors and optional packages that have no wheel.
        loop {
            let before = (indexes.find_links.len(), skipped.len());
            let log = match compile(&indexes, &skipped, "") {
                Ok((pylock, log)) => {
                    let attempt = |line: &str| compile(&indexes, &skipped, line).err()?.downcast().ok();
                    let mut held_back = held_back(&pylock, &log, attempt);
                    let source_only = held_back.iter().map(|package| package.source_only.clone());
                    skipped.extend(source_only.filter(|name| optional.contains(name)));
                    if skipped.len() > before.1 {
                        continue;
                    }
                    held_back.retain(|package| !self.exclude.contains(&package.name));
                    if let Some(file) =
                        held_back.iter().find_map(|package| source_for(&package.log, &indexes))
                    {
                        return Ok(Outcome::NeedsSource(file.into()));
                    }
                    let warnings = held_back
                        .iter()
                        .filter_map(|package| self.held_back_warning(package, requirements).transpose());
                    let mut warnings: Vec<_> = warnings.try_collect()?;
                    for (name, line) in passed_over(&log).into_iter().unique_by(|(name, _)| *name) {
                        let newest = || self.look_up(&uv, name, &line, requirements, &indexes, &scratch);
                        let newest = self.is_named(name, requirements).then(newest).flatten();
                        warnings.extend(newest.and_then(|file| self.older_wheel_warning(&file.pin, &pylock)));
                    }
                    left_out.extend(skipped);
                    return Ok(Outcome::Resolved(
                        Resolution { pylock, indexes, left_out, warnings, log }.into(),
                    ));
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
            skipped.extend(optional.iter().filter(lacks_wheel).cloned());
            if before == (indexes.find_links.len(), skipped.len()) {
                return source_for(&log, &indexes)
                    .map(|file| Outcome::NeedsSource(file.into()))
                    .ok_or_else(|| self.failure(&log));
            }
        }
    }

    fn resolve_for_python_2(
        &self,
        requirements: &Requirements,
        stand_ins: &[StandIn],
        scratch: &Path,
    ) -> Result<Outcome> {
        let (Self { request, target, fetcher, preferred, .. }, indexes) = (self, self.indexes(requirements));
        let _busy = report::busy(format!("resolving the packages for {target}"));
        let (named, of_index): (Vec<_>, Vec<_>) = stand_ins.iter().partition(|own| own.location.is_some());
        let stand_ins = named.into_iter().chain(self.present).chain(of_index).collect();
        let chooser = Chooser { request, target, fetcher, indexes: &indexes, stand_ins, preferred };
        match chooser.choose(requirements, self.exclude)? {
            Choice::Made(text, left_out) => {
                let (pylock, warnings, log) =
                    (Pylock::read(&private_file(scratch, &text)?)?, Vec::new(), String::new());
                Ok(Outcome::Resolved(Resolution { pylock, indexes, left_out, warnings, log }.into()))
            }
            Choice::NoWheel(name, line) => {
                let sdist = self.look_up(&self.uv(scratch)?, &name, &line, requirements, &indexes, scratch);
                let sdist = sdist.filter(|_| requirements.is_from_source(&name) != Some(false));
                sdist.map(|file| Outcome::NeedsSource(file.into())).with_context(|| {
                    format!("no release meets `{line}` for {target}; change the requirements, or leave it out with `exclude`")
                })
            }
        }
    }

    /// The source archive of a wheel's version.
    pub fn sdist(
        &self,
        requirements: &Requirements,
        indexes: &Indexes,
        pin: &Pin,
    ) -> Result<Option<OfferedFile>> {
        let (scratch, line) = (self.fetcher.store.scratch()?, format!("{}=={}", pin.name, pin.version));
        Ok(self.look_up(&self.uv(&scratch)?, &pin.name, &line, requirements, indexes, &scratch))
    }

    /// With `--no-deps`, uv needs no metadata, and reads only the index's listing.
    fn look_up(
        &self,
        uv: &Uv,
        name: &str,
        line: &str,
        requirements: &Requirements,
        indexes: &Indexes,
        scratch: &Path,
    ) -> Option<OfferedFile> {
        let mut command = self.command(uv, line, requirements, indexes, scratch).ok()?;
        command.args(["--no-deps", "--no-binary", name]);
        let file = Uv::run(&mut command, scratch, &self.preferred).ok()?.0.sdists(name).pop()?;
        Some(OfferedFile { address: file.address.map(|url| indexes.with_login(url)), ..file })
    }

    fn indexes(&self, requirements: &Requirements) -> Indexes {
        let mirrors = pip::mirrors(self.fetcher);
        let mut indexes = mirrors.over(requirements.indexes.over(PIP_CONFIG.indexes()));
        if self.fetcher.is_offline() {
            indexes.find_links.retain(|url| url.scheme() == "file" || mirrors.find_links.contains(url));
        }
        indexes
    }

    fn command(
        &self,
        uv: &Uv,
        lines: &str,
        requirements: &Requirements,
        indexes: &Indexes,
        scratch: &Path,
    ) -> Result<Command> {
        let target = (&self.target.python, self.target.platform, self.target.glibc.minor());
        let mut command = uv.compile_command(lines, indexes, target, scratch)?;
        command.current_dir(&self.request.folder);
        command.args(requirements.prereleases.iter().map(prerelease_option));
        let has_no_server = self.fetcher.is_offline() && self.fetcher.mirrors.servers.is_empty();
        command.args(has_no_server.then_some("--offline"));
        Ok(command)
    }

    /// Only a pyproject.toml can tell uv to take a package from one index, so this writes one.
    fn index_choices(&self, requirements: &Requirements, scratch: &Path) -> Result<Option<PathBuf>> {
        let chosen = requirements
            .from_index
            .iter()
            .filter(|(need, _)| need.marker.evaluate(&self.target.markers, &[]));
        let chosen = chosen.unique_by(|(need, _)| &need.name).collect_vec();
        if chosen.is_empty() || self.fetcher.is_offline() {
            return Ok(None);
        }
        let sources =
            chosen.iter().map(|(need, index)| (need.name.to_string(), json!({ "index": index.name })));
        let indexes = chosen.iter().map(|(_, index)| index).unique_by(|index| &index.name).map(|index| {
            let format = index.format.as_deref().unwrap_or("simple");
            json!({ "name": index.name, "url": index.url, "format": format, "explicit": true })
        });
        let names = chosen.iter().map(|(need, _)| need.name.to_string()).collect_vec();
        let project = json!({
            "project": { "name": "cudaimg-index-choices", "version": "0", "dependencies": names },
            "tool": { "uv": { "sources": serde_json::Map::from_iter(sources), "index": indexes.collect_vec(), "workspace": {} } },
        });
        fs_err::write(scratch.join(PYPROJECT), toml::to_string(&project)?)?;
        Ok(Some(scratch.join(PYPROJECT)))
    }

    fn is_named(&self, name: &str, requirements: &Requirements) -> bool {
        applicable(requirements, &self.target.markers).any(|line| !line.is_constraint && line.name() == name)
    }

    /// With `--only-binary`, a held-back version is an error for a package that the user named.
    fn held_back_warning(&self, held_back: &HeldBack, requirements: &Requirements) -> Result<Option<String>> {
        let HeldBack { name, best, chosen, source_only, log } = held_back;
        if requirements.is_from_source(source_only) != Some(false) || !log.contains("Wheels are required") {
            return Ok(None);
        }
        let message = format!(
            "{name} {best} needs {source_only}, which has no wheel for {}, and only {name} {chosen} does without. \
             Write `{name}=={chosen}` if that will do; or leave {source_only} out with `exclude`",
            self.target
        );
        ensure!(!self.is_named(name, requirements), message);
        Ok(Some(message))
    }

    fn older_wheel_warning(&self, newest: &Pin, pylock: &Pylock) -> Option<String> {
        let Pin { name, version, .. } = newest;
        let chosen =
            pylock.offers(self.target, self.exclude).ok()?.into_iter().find_map(|offer| match offer {
                Offer::Wheels(wheels) => Some(wheels[0].pin.clone()).filter(|pin| pin.name == *name),
                _ => None,
            })?;
        let parsed = |version: &str| version.parse::<pep508_rs::pep440_rs::Version>().ok();
        (parsed(&chosen.version) < parsed(version)).then(|| {
            format!(
                "{name} {version} has no wheel for {}, so the lock has {name} {}; `{name}=={version}` is built from source",
                self.target, chosen.version
            )
        })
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
            "If a package has neither a wheel for that nor source code, leave it out with `exclude`"
                .to_owned()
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
