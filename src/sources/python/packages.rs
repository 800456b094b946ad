//! Finds the wheels and the sources that requirements or a lock file come to.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use pep508_rs::VersionOrUrl;

use super::checks;
use super::resolver::{Outcome, Resolution, Resolver};
use super::source::{Source, Workshop};
use super::stand_in::{self, StandIn};
use super::wheel_pins::{is_wheel, pins_of};
use crate::model::Pin;
use crate::model::python::{
    LockedPackages, Offer, OfferedFile, Pylock, Required, Requirements, SourceLocation, UNNAMED, check_fit,
};
use crate::util::report;

/// Each round adds a source or learns a source's metadata.
const MAX_ROUNDS: usize = 200;

pub fn of_lock_file(pylock: &Pylock, workshop: &mut Workshop) -> Result<LockedPackages> {
    let (python, mut wheels, mut sources) = (workshop.pinner.request, Vec::new(), Vec::new());
    checks::check_exclude(&python.exclude, &pylock.names())?;
    for offer in pylock.offers(workshop.pinner.target, &python.exclude)? {
        match offer {
            Offer::Wheels(all) => wheels.extend(all.into_iter().next()),
            Offer::Sdist(file) => sources.push(Source::of_sdist(file, workshop)?),
            Offer::Source(named, url) => {
                let location =
                    SourceLocation::of(&url, &python.folder).and_then(|own| own.context("it is no source"));
                let source = location.and_then(|location| Source::at(location, &named, workshop));
                sources.push(source.with_context(|| format!("cannot use the source of {}", named.name))?);
            }
        }
    }
    let wheels = pinned(wheels, workshop)?;
    sources.iter_mut().try_for_each(|source| source.prepare(&wheels, false, workshop))?;
    Ok(locked(&wheels, sources))
}

/// A source's metadata may need the image's torch, and may change which torch that is. So the requirements are
/// resolved again until all metadata stays the same.
pub fn of_requirements(
    resolver: &Resolver,
    requirements: &Requirements,
    workshop: &mut Workshop,
) -> Result<LockedPackages> {
    let (pinner, mut sources) = (workshop.pinner, named_sources(requirements, workshop)?);
    for _ in 0..MAX_ROUNDS {
        let stand_ins: Vec<_> =
            sources.iter().map(|source| stand_in(source, requirements, workshop)).try_collect()?;
        let resolution =
            match resolver.resolve(requirements, &stand_ins.into_iter().flatten().collect_vec())? {
                Outcome::Resolved(resolution) => resolution,
                Outcome::NeedsSource(file) => {
                    sources.push(Source::of_sdist(*file, workshop)?);
                    continue;
                }
            };
        let files = pinner.choose(
            resolution.pylock.offers(pinner.target, resolver.exclude)?,
            &resolution,
            requirements,
        );
        let (wheels, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_wheel);
        let is_used = |source: &Source| match source.known_metadata() {
            Some(metadata) => others.iter().any(|OfferedFile { pin, .. }| {
                let version =
                    source.archive.as_ref().filter(|_| source.key().is_none()).map(|file| &file.pin.version);
                pin.name == metadata.name && version.is_none_or(|version| *version == pin.version)
            }),
            None => true,
        };
        let wheels = pinned(wheels, workshop)?;
        let mut has_changed = false;
        for source in sources.iter_mut().filter(|source| is_used(source)) {
            let before = source.known_metadata();
            source.prepare(&wheels, true, workshop)?;
            has_changed |= source.known_metadata() != before;
        }
        if !has_changed {
            sources.retain(is_used);
            let unbuilt = others.into_iter().filter(|file| !file.pin.file.ends_with(stand_in::SUFFIX));
            let rest = Rest { resolver, requirements, resolution: &resolution };
            return rest.finish(wheels, sources, unbuilt.collect(), workshop);
        }
    }
    bail!("the packages that are built from source keep changing their dependencies; pin those with `==`")
}

/// The work that follows the last round.
struct Rest<'a> {
    resolver: &'a Resolver<'a>,
    requirements: &'a Requirements,
    resolution: &'a Resolution,
}

impl Rest<'_> {
    /// `sdists` are the archives that uv chose itself, as its own settings can make it.
    fn finish(
        &self,
        mut wheels: Vec<OfferedFile>,
        mut sources: Vec<Source>,
        mut sdists: Vec<OfferedFile>,
        workshop: &mut Workshop,
    ) -> Result<LockedPackages> {
        let Self { resolver, requirements, resolution } = *self;
        checks::check_exclude(resolver.exclude, &(&resolution.pylock.names() | &resolution.left_out))?;
        resolution.warn_of_yanked();
        resolution.warnings.iter().for_each(report::warn);
        for OfferedFile { pin, .. } in
            wheels.extract_if(.., |file| requirements.is_from_source(&file.pin.name) == Some(true))
        {
            let sdist = resolver.sdist(requirements, &resolution.indexes, &pin)?;
            sdists.push(sdist.with_context(|| {
                format!(
                    "--no-binary covers {0}, and no index has the source of {0} {1}",
                    pin.name, pin.version
                )
            })?);
        }
        for file in sdists {
            let mut source = Source::of_sdist(file, workshop)?;
            source.prepare(&wheels, false, workshop)?;
            sources.push(source);
        }
        for file in wheels.iter().chain(sources.iter().filter_map(|source| source.archive.as_ref())) {
            workshop.pinner.check(file, resolution, requirements)?;
        }
        for source in &sources {
            check_lines(source, requirements, workshop)?;
        }
        Ok(locked(&wheels, sources))
    }
}

/// The sources that the requirements name by their addresses.
fn named_sources(requirements: &Requirements, workshop: &Workshop) -> Result<Vec<Source>> {
    let (python, mut sources) = (workshop.pinner.request, Vec::<Source>::new());
    let lines = checks::applicable(requirements, &workshop.pinner.target.markers);
    for line in lines.filter(|line| !python.exclude.contains(line.name())) {
        let named = Pin::new(if line.name() == UNNAMED { "" } else { line.name() }, "", "");
        let mut add = || {
            let location = line.location(&python.folder)?;
            if let Some(location) =
                location.filter(|own| sources.iter().all(|source| source.key() != Some(&own.key)))
            {
                sources.push(Source::at(location, &named, workshop)?);
            }
            anyhow::Ok(())
        };
        add().with_context(|| format!("cannot use {}", line.origin))?;
    }
    Ok(sources)
}

fn lines_of<'a>(source: &Source, requirements: &'a Requirements, workshop: &Workshop) -> Vec<&'a Required> {
    let is_own =
        |line: &&Required| line.is_about(&source.build.name, source.key(), &workshop.pinner.request.folder);
    let applies = |line: &&Required| line.requirement.marker.evaluate(&workshop.pinner.target.markers, &[]);
    requirements.all.iter().filter(applies).filter(is_own).collect()
}

/// A build finds an address only in the user's own files, since locks name no host.
fn stand_in(source: &Source, requirements: &Requirements, workshop: &Workshop) -> Result<Option<StandIn>> {
    let Some(mut metadata) = source.known_metadata() else { return Ok(None) };
    let extras =
        lines_of(source, requirements, workshop).into_iter().flat_map(|line| line.requirement.extras.clone());
    for need in metadata.needs_with(&extras.collect_vec()) {
        let Some(VersionOrUrl::Url(url)) = &need.version_or_url else { continue };
        let is_listed = requirements
            .all
            .iter()
            .any(|line| line.address().is_some() && [need.name.as_ref(), UNNAMED].contains(&line.name()));
        ensure!(
            is_listed
                || workshop.pinner.request.exclude.contains(need.name.as_ref())
                || !need.marker.evaluate(&workshop.pinner.target.markers, &[]),
            "{} needs {1} from an address, which a lock cannot hold; add `{1} @ {2}` to `requirements`",
            metadata.name,
            need.name,
            crate::util::without_secrets(url.as_str())
        );
    }
    for need in &mut metadata.needs {
        need.version_or_url.take_if(|own| matches!(own, VersionOrUrl::Url(_)));
    }
    Ok(Some(StandIn { metadata, location: source.key().map(str::to_owned) }))
}

/// Checks the extras and hashes that the requirements name for a source.
fn check_lines(source: &Source, requirements: &Requirements, workshop: &Workshop) -> Result<()> {
    let (Some(metadata), lines) = (&source.metadata, lines_of(source, requirements, workshop)) else {
        return Ok(());
    };
    let mut pin = Pin::new(&metadata.name, metadata.version.clone().unwrap_or_default(), &metadata.name);
    for line in &lines {
        let extras = line.requirement.extras.iter().map(ToString::to_string);
        for extra in extras.filter(|extra| !metadata.extras.contains(extra)) {
            checks::report_unknown_extra(&extra, &pin, line, &metadata.extras)?;
        }
    }
    let of_remote = source.location.as_ref().and_then(|location| location.remote()?.pin_in(&workshop.lock));
    pin.sha256 = of_remote.or(source.archive.as_ref().map(|file| &file.pin)).and_then(|pin| pin.sha256);
    if let Some(line) =
        lines.iter().find(|line| source.key().is_some() && !checks::has_listed_hash(&pin, line))
    {
        bail!("the source of {} has none of the SHA-256 hashes of {}", metadata.name, line.origin);
    }
    Ok(())
}

fn pinned(wheels: Vec<OfferedFile>, workshop: &Workshop) -> Result<Vec<OfferedFile>> {
    check_fit(&pins_of(&wheels), &workshop.request.loaded.version)?;
    workshop.pinner.complete(wheels)
}

fn locked(wheels: &[OfferedFile], sources: Vec<Source>) -> LockedPackages {
    LockedPackages {
        wheels: pins_of(wheels),
        sources: sources.into_iter().map(Source::into_locked).collect(),
    }
}
