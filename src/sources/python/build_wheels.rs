//! Chooses the wheels that a package is built with: its build requirements, and those of the image that it uses.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::project::Project;
use super::resolver::{Outcome, Resolver};
use super::wheel_pins::{FilePinner, is_wheel, pins_of};
use crate::model::python::{Headers, Indexes, OfferedFile, Requirements, requirement};
use crate::model::{BuildTools, Pin};
use crate::sources::wheels::metadata;

/// Compiled code works only with the version of these that it was built against, so the image's version is taken
/// whatever a project asks for.
const SHARED: [&str; 5] = ["torch", "numpy", "tensorflow", "jax", "jaxlib"];

pub struct BuildWheels<'a> {
    pinner: FilePinner<'a>,
    /// The build requirements of the earlier lock.
    earlier: Vec<Pin>,
    /// The result of each list of requirements, since most projects have the same.
    resolved: BTreeMap<Vec<String>, Vec<OfferedFile>>,
}

impl<'a> BuildWheels<'a> {
    pub fn new(pinner: FilePinner<'a>, earlier: Vec<Pin>) -> Self {
        Self { pinner, earlier, resolved: BTreeMap::new() }
    }

    /// `asked` are the requirements that the backend has added to the declared ones.
    pub fn choose(
        &mut self,
        project: &Project,
        tools: BuildTools,
        asked: &str,
        image: &[OfferedFile],
    ) -> Result<Vec<Pin>> {
        let in_image = |name: &str| image.iter().find(|file| file.pin.name == name);
        let is_shared = |name: &str| SHARED.contains(&name) && in_image(name).is_some();
        let (mut lines, mut used) = (BTreeSet::new(), project.imports());
        // Extensions often import these in a helper of setup.py, and build for the CPU if that fails.
        used.extend((tools != BuildTools::Python).then(|| "numpy".to_owned()));
        used.extend((tools == BuildTools::Cuda).then(|| "torch".to_owned()));
        for line in project.pyproject.build_requirements().iter().map(String::as_str).chain(asked.lines()) {
            let need =
                requirement(line).with_context(|| format!("cannot read its build requirement {line:?}"))?;
            let name = need.name.as_ref().trim_start_matches("oldest-supported-");
            match is_shared(name) {
                true => used.insert(name.to_owned()),
                false => lines.insert(need.to_string()),
            };
        }
        // setuptools 82 has dropped pkg_resources, and torch compiles one file at a time without ninja.
        lines.extend(used.contains("pkg-resources").then(|| "setuptools<81".to_owned()));
        lines.extend((tools == BuildTools::Cuda && is_shared("torch")).then(|| "ninja".to_owned()));

        let mut wheels = BTreeMap::new();
        for OfferedFile { pin, .. } in self.resolve(Vec::from_iter(lines), image)? {
            if in_image(&pin.name).is_some_and(|own| is_shared(&pin.name) || own.pin.version == pin.version) {
                used.insert(pin.name);
            } else {
                wheels.insert(pin.name.clone(), pin);
            }
        }
        let (mut waiting, mut seen) =
            (used.into_iter().map(|name| (name, Vec::new())).collect_vec(), BTreeSet::new());
        while let Some((name, extras)) = waiting.pop() {
            let Some(file) = in_image(&name).filter(|_| seen.insert((name.clone(), extras.clone()))) else {
                continue;
            };
            if *wheels.entry(name).or_insert_with(|| file.pin.clone()) == file.pin {
                let text = metadata::read(&self.pinner.fetch(file)?)?;
                let headers = Headers::parse(&text);
                let needs = headers.all("Requires-Dist").filter_map(|line| requirement(line).ok());
                let needs = needs.filter(|need| need.marker.evaluate(&self.pinner.target.markers, &extras));
                waiting.extend(needs.map(|need| (need.name.to_string(), need.extras)));
            }
        }
        Ok(wheels.into_values().collect())
    }

    fn resolve(&mut self, lines: Vec<String>, image: &[OfferedFile]) -> Result<Vec<OfferedFile>> {
        if let Some(files) = self.resolved.get(&lines) {
            return Ok(files.clone());
        }
        let FilePinner { request, target, fetcher, present } = self.pinner;
        let mut requirements =
            Requirements::of_lines(&[lines.join("\n"), "--only-binary :all:".into()], &request.folder)?;
        if let Some(line) = requirements.all.iter().find(|line| line.address().is_some()) {
            bail!(
                "its build requirement {} is at an address, and only wheels from an index can be pinned",
                line.name()
            );
        }
        requirements.indexes =
            request.requirements().map_or_else(Indexes::default, |own| own.indexes.clone());
        let (exclude, preferred) = (&BTreeSet::new(), [pins_of(image), self.earlier.clone()].concat());
        let resolver = Resolver { request, target, fetcher, exclude, present, preferred };
        let outcome =
            resolver.resolve(&requirements, &[]).context("cannot resolve its build requirements")?;
        let Outcome::Resolved(resolution) = outcome else { bail!("a build requirement has no wheel") };
        let offers = resolution.pylock.offers(target, exclude)?;
        let wheels = self.pinner.choose(offers, &resolution, &requirements).into_iter().filter(is_wheel);
        let files = self.pinner.complete(wheels.collect())?;
        self.resolved.insert(lines, files.clone());
        Ok(files)
    }
}
