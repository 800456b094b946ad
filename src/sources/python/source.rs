//! A package that is built from source, while it is being locked. Its code runs only in a builder.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pep508_rs::pep440_rs;

use super::build_wheels::BuildWheels;
use super::project::{Hook, Project};
use super::wheel_pins::{FilePinner, pins_of};
use crate::model::python::{
    Headers, LockedSource, OfferedFile, ProjectMetadata, SourceLocation, SourcePlace, check_python,
};
use crate::model::{BuildOptions, ImageRequest, Lock, Origin, Pin, RemoteKind, Sha256, SourceBuild};
use crate::net::Network;
use crate::oci::Visit;
use crate::sources::build_backend::{BackendCall, CallBackend};
use crate::sources::origin::read_unplanned;
use crate::sources::remote::read_archive;

/// What all the sources of one image share.
pub struct Workshop<'a> {
    pub request: &'a ImageRequest,
    pub pinner: FilePinner<'a>,
    pub network: Network<'a>,
    pub call_backend: Option<&'a CallBackend>,
    pub build_wheels: BuildWheels<'a>,
    /// The lock so far, and the pins of the builders.
    pub lock: Lock,
    pub earlier: Vec<LockedSource>,
}

pub struct Source {
    pub location: Option<SourceLocation>,
    pub archive: Option<OfferedFile>,
    /// Unknown until the backend has told it, unless the project's files state it.
    pub metadata: Option<ProjectMetadata>,
    /// The name is empty until it is known.
    pub build: SourceBuild,
    code: Code,
    project: Project,
    /// Whether the project's files state its dependencies.
    is_static: bool,
}

enum Code {
    Archive(PathBuf),
    Origin(Origin),
}

impl Source {
    /// An index's source archive.
    pub fn of_sdist(file: OfferedFile, workshop: &Workshop) -> Result<Self> {
        let file = workshop.pinner.complete(vec![file])?.remove(0);
        let (code, pin) = (Code::Archive(workshop.pinner.fetch(&file)?), file.pin.clone());
        Self::scan(code, None, Some(file), &pin, workshop).with_context(|| format!("cannot use {}", pin.file))
    }

    /// `named` has the package's name and version, as far as they are known.
    pub fn at(location: SourceLocation, named: &Pin, workshop: &Workshop) -> Result<Self> {
        let (code, archive) = match &location.place {
            SourcePlace::Origin(origin) => (Code::Origin(origin.clone()), None),
            SourcePlace::Archive(path) => {
                let (sha256, size) =
                    Sha256::of_file(path).with_context(|| format!("cannot read {}", path.display()))?;
                let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let pin = Pin { file, size: Some(size), sha256: Some(sha256), ..named.clone() };
                (Code::Archive(path.clone()), Some(OfferedFile { pin, address: None }))
            }
        };
        Self::scan(code, Some(location), archive, named, workshop)
    }

    fn scan(
        code: Code,
        location: Option<SourceLocation>,
        archive: Option<OfferedFile>,
        named: &Pin,
        workshop: &Workshop,
    ) -> Result<Self> {
        let subdirectory = location.as_ref().map(|own| own.subdirectory.clone()).unwrap_or_default();
        let project =
            Project::scan(&|visit| code.read(&workshop.lock, workshop.network, visit), &subdirectory)?;
        let is_folder = location.as_ref().is_some_and(|own| own.folder().is_some());
        let stated = project.stated_metadata(!is_folder)?;
        let mut build =
            SourceBuild { name: named.name.clone(), tools: project.tools(), ..SourceBuild::default() };
        if project.asks_git() && stated.as_ref().is_none_or(|metadata| metadata.version.is_none()) {
            build.git_version = Some(git_version(named, location.as_ref(), &workshop.earlier));
        }
        let mut source =
            Self { location, archive, metadata: None, build, code, project, is_static: stated.is_some() };
        if let Some(metadata) = stated {
            source.learn(metadata, workshop)?;
        }
        Ok(source)
    }

    pub fn key(&self) -> Option<&str> {
        self.location.as_ref().map(|location| location.key.as_str())
    }

    /// The metadata that a resolver can work with for now. An index's archive has at least a name and a version.
    pub fn known_metadata(&self) -> Option<ProjectMetadata> {
        let of_index =
            self.archive.as_ref().filter(|_| self.location.is_none()).map(|file| ProjectMetadata {
                name: file.pin.name.clone(),
                version: Some(file.pin.version.clone()),
                requires_python: None,
                needs: Vec::new(),
                extras: Vec::new(),
            });
        self.metadata.clone().or(of_index).filter(|metadata| metadata.version.is_some())
    }

    /// Chooses the wheels of the build. With `needs_metadata`, the backend is asked for what the files do not state.
    pub fn prepare(
        &mut self,
        image: &[OfferedFile],
        needs_metadata: bool,
        workshop: &mut Workshop,
    ) -> Result<()> {
        let mut prepare = || {
            let tools = self.build.tools;
            self.build.wheels = workshop.build_wheels.choose(&self.project, tools, "", image)?;
            if !self.project.is_plain() {
                let asked = self.call(Hook::Requirements, image, workshop)?;
                self.build.wheels = workshop.build_wheels.choose(&self.project, tools, &asked, image)?;
            }
            let is_complete =
                self.is_static && self.metadata.as_ref().is_some_and(|own| own.version.is_some());
            if needs_metadata && !is_complete {
                let metadata = Headers::parse(&self.call(Hook::Metadata, image, workshop)?).project()?;
                self.build.needs_digest =
                    (self.is_folder() && !self.is_static).then(|| metadata.needs_digest());
                self.learn(metadata, workshop)?;
            }
            anyhow::Ok(())
        };
        prepare().with_context(|| match (&self.archive, self.key()) {
            (Some(OfferedFile { pin, .. }), None) => {
                format!(
                    "cannot build {} {} from source for {} (another `version` of Python may have a wheel)",
                    pin.name, pin.version, workshop.pinner.target
                )
            }
            _ => format!("cannot build {} from source", self.label()),
        })
    }

    pub fn into_locked(self) -> LockedSource {
        let is_dynamic = self.is_folder()
            && (!self.is_static || self.project.has_setup_py() || self.build.git_version.is_some());
        let version = self.metadata.and_then(|metadata| metadata.version).unwrap_or_default();
        let archive = self.archive.map(|file| {
            let version = if file.pin.version.is_empty() { version } else { file.pin.version };
            Pin { name: self.build.name.clone(), version, ..file.pin }
        });
        LockedSource {
            build: self.build,
            location: self.location.map(|location| location.key),
            archive,
            is_dynamic,
        }
    }

    fn is_folder(&self) -> bool {
        self.location.as_ref().is_some_and(|location| location.folder().is_some())
    }

    fn label(&self) -> String {
        match self.build.name.as_str() {
            "" => format!("the project at {}", self.key().unwrap_or_default()),
            name => name.to_owned(),
        }
    }

    fn learn(&mut self, mut metadata: ProjectMetadata, workshop: &Workshop) -> Result<()> {
        let (named, own) = (&self.build.name, &metadata.name);
        ensure!(named.is_empty() || named == own, "it holds the package {own}, and not {named}");
        check_python(metadata.requires_python.as_deref(), own, workshop.pinner.target)?;
        // A backend may add a local version, which the index's listing does not have.
        let listed =
            self.archive.as_ref().filter(|_| self.location.is_none()).map(|file| file.pin.version.clone());
        metadata.version = listed.or(metadata.version).or(self.build.git_version.clone());
        self.build.name.clone_from(&metadata.name);
        self.metadata = Some(metadata);
        Ok(())
    }

    fn call(&self, hook: Hook, image: &[OfferedFile], workshop: &mut Workshop) -> Result<String> {
        let Workshop { request, pinner, network, call_backend, .. } = *workshop;
        let call_backend = call_backend.context("only `cudaimg lock` can do that")?;
        let subdirectory = self.location.as_ref().map(|own| own.subdirectory.clone()).unwrap_or_default();
        let options =
            BuildOptions { subdirectory, ..pinner.request.build_options(&self.build.name, self.key()) };
        let (build, lock) = (SourceBuild { name: self.label(), ..self.build.clone() }, workshop.lock.clone());
        let call = BackendCall {
            command: self.project.command(
                hook,
                &SourceBuild { name: String::new(), ..build.clone() },
                &options,
            ),
            build: &build,
            read: &|visit| self.code.read(&lock, network, visit),
            content: self.project.content,
        };
        let builder =
            request.python_builder(build.tools, pinner.target.python.series().parse()?, &pins_of(image))?;
        call_backend(builder, &mut workshop.lock, &call, network)
    }
}

impl Code {
    fn read(&self, lock: &Lock, network: Network, visit: Visit) -> Result<()> {
        match self {
            Self::Archive(file) => read_archive(file, true, network.store, visit),
            Self::Origin(origin) => read_unplanned(origin, lock, network, visit),
        }
    }
}

/// The version that a lock file, a reference or the nearest tag gives. A shallow clone keeps the earlier version.
fn git_version(named: &Pin, location: Option<&SourceLocation>, earlier: &[LockedSource]) -> String {
    let of_reference = || match &location?.remote()?.kind {
        RemoteKind::Git { reference, .. } => reference.clone().filter(|name| name.contains('.')),
        RemoteKind::File { .. } => {
            let name = location?.remote()?.file_name();
            Some(name.trim_end_matches(".zip").split(".tar").next()?.to_owned())
                .filter(|name| name.contains('.'))
        }
    };
    let nearest_tag = || {
        let mut git = Command::new("git");
        git.args(["describe", "--tags", "--abbrev=0", "--match=*[0-9]*"]).current_dir(location?.folder()?);
        String::from_utf8(git.output().ok()?.stdout).ok()
    };
    let of_earlier = || {
        let same = earlier.iter().find(|source| source.location.as_ref() == location.map(|own| &own.key));
        same?.build.git_version.clone()
    };
    let parse = |name: String| {
        name.trim().trim_start_matches(|c: char| !c.is_ascii_digit()).parse::<pep440_rs::Version>().ok()
    };
    let found = [Some(named.version.clone()), of_reference(), nearest_tag(), of_earlier()]
        .into_iter()
        .flatten()
        .find_map(parse);
    found.map_or("0.0.0".to_owned(), |version| version.to_string())
}
