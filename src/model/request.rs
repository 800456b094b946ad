//! The image that the user asks for on one platform, before any pin is looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::arch::Arch;
use super::base_request::BaseRequest;
use super::builder::BuilderExtras;
use super::components::{ComponentRequest, ComponentSet, other_sources};
use super::conda::CondaRequest;
use super::lock;
use super::path::ImagePath;
use super::platform::Platform;
use super::program::Program;
use super::python::PythonRequest;
use super::recipe::{Component, Flavor, LoadedRecipe, Repository};
use super::record::Python;
use super::remote::Remote;
use super::selection::{Compression, Selection};
use super::source_kind::SourceKind;
use super::version::Version;
use crate::util::Exit;

/// The component that holds an SDK. The SDK is downloaded only if this component is selected.
pub const SAMPLES: &str = "samples";

#[derive(Clone, Debug)]
pub struct ImageRequest {
    pub loaded: Arc<LoadedRecipe>,
    pub platform: Platform,
    pub flavor: Flavor,
    pub source: SourceKind,
    /// The runfiles, or the one folder, that `--from` gave.
    pub from: Vec<PathBuf>,
    /// The components and add-ons, with their dependencies.
    pub components: BTreeSet<String>,
    /// The components whose headers are read at run time.
    pub headers: BTreeSet<String>,
    /// The components, and parts of components, that were asked for by name.
    pub named: BTreeSet<String>,
    /// Whether the image also gets every component of the flavour.
    pub is_whole: bool,
    /// The add-ons whose release is chosen.
    pub releases: BTreeMap<String, Version>,
    pub base: BaseRequest,
    /// The packages of `--packages`, which `loaded` lists after the recipe's own.
    pub added_packages: Vec<String>,
    pub python: Option<Arc<PythonRequest>>,
    pub conda: Option<Arc<CondaRequest>>,
    /// The interpreter and wheels of a builder of Python packages, which the lock's sets do not decide.
    pub given_python: Option<Python>,
    /// The selection that the request was made from.
    pub selection: Selection,
    pub compression: Compression,
    pub output: Option<PathBuf>,
    /// The program of `--app`, and the named components, whose libraries the program is assumed to `dlopen`.
    pub app: Option<(Program, BTreeSet<String>)>,
    /// The same for an app that steps make, by its path in the image.
    pub built_app: Option<(ImagePath, BTreeSet<String>)>,
    /// The cards that the image is for, oldest first; empty for all that the toolkit knows.
    pub architectures: Vec<Arch>,
    /// The systems that compile the user's code, each by the name of its step.
    pub builders: BTreeMap<String, Self>,
}

impl ImageRequest {
    /// Returns one request for each platform.
    pub fn all(loaded: &LoadedRecipe, selection: &Selection) -> Result<Vec<Self>> {
        Self::for_program(loaded, selection, None)
    }

    /// Like `all`, with the program that `selection.app` names.
    pub fn for_program(
        loaded: &LoadedRecipe,
        selection: &Selection,
        app: Option<&Program>,
    ) -> Result<Vec<Self>> {
        if !loaded.recipe.has_conda_packages() {
            return Self::with_conda(loaded, selection, app, None);
        }
        // A conda lock has other packages for pip on each platform.
        let for_platform = |platform| {
            let mut loaded = loaded.clone();
            let conda = Some(Arc::new(CondaRequest::take_from(&mut loaded, platform)?));
            Self::with_conda(
                &loaded,
                &Selection { platforms: vec![platform], ..selection.clone() },
                app,
                conda,
            )
        };
        platforms(loaded, selection, Platform::host()).into_iter().map(for_platform).flatten_ok().collect()
    }

    fn with_conda(
        loaded: &LoadedRecipe,
        selection: &Selection,
        app: Option<&Program>,
        conda: Option<Arc<CondaRequest>>,
    ) -> Result<Vec<Self>> {
        let added =
            selection.packages.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        let (added_packages, mut loaded) = (added.sorted().dedup().collect_vec(), loaded.clone());
        let new = added_packages
            .iter()
            .filter(|name| !loaded.recipe.packages.contains(name))
            .cloned()
            .collect_vec();
        loaded.recipe.packages.extend(new);
        let shared = Arc::new(loaded);
        let loaded = &*shared;
        let flavor = selection.flavor_of(&loaded.recipe);
        let requested_source = requested_source(selection)?;
        let named = named_components(loaded, selection).map(|name| loaded.component_named(name));
        let named: BTreeSet<_> = named.collect::<Result<_>>()?;
        let platforms =
            platforms(loaded, selection, app.and_then(Program::platform).unwrap_or(Platform::host()));
        ensure!(
            requested_source != Some(SourceKind::Folder) || platforms.len() == 1,
            Exit::Usage("an installed toolkit is for one platform; name only that one".into())
        );
        let is_whole = selection.components.is_empty() && loaded.recipe.components.is_empty();
        let without_release =
            |word: &String| word.split('=').next().unwrap_or_default().trim().to_lowercase();
        let base = selection.base.as_deref().or(loaded.recipe.base.as_deref());
        let python = loaded.recipe.python.as_ref();
        let built_app = built_app(loaded, selection)?;
        let architectures = architectures(loaded, selection)?;
        ensure!(
            python.is_none() && conda.is_none() || app.is_none() && built_app.is_none(),
            Exit::Usage(
                "--app is for a compiled program, and keeps no Python or conda environment; copy yours with `files`".into()
            )
        );
        let python = python.map(|section| PythonRequest::read(section, loaded).map(Arc::new)).transpose()?;
        let for_platform = |platform| {
            let default_source = loaded.recipe.source_for(flavor, platform, &selection.preferred_sources);
            let source = requested_source.unwrap_or(default_source);
            ensure_offered(loaded, source, flavor, platform)?;
            let ComponentSet { components, headers } =
                ComponentRequest { loaded, flavor, source, named: &named, is_whole, app }.resolve()?;
            let builders = BuilderExtras::of_steps(loaded).into_iter().map(|(name, extras)| {
                let builder = extras
                    .derive(loaded, selection, platform)
                    .and_then(|(loaded, selection)| Ok(Self::all(&loaded, &selection)?.remove(0)));
                Ok((name.clone(), builder.with_context(|| format!("in the step `{name}`"))?))
            });
            Ok(Self {
                loaded: shared.clone(),
                platform,
                flavor,
                source,
                from: selection.from.clone(),
                components: components.clone(),
                headers,
                is_whole,
                named: named_components(loaded, selection).map(without_release).collect(),
                releases: releases(loaded, named_components(loaded, selection))?,
                base: BaseRequest::new(loaded, base, platform, flavor, &components)?,
                added_packages: added_packages.clone(),
                python: python.clone(),
                conda: conda.clone(),
                given_python: None,
                selection: selection.clone(),
                compression: selection.compression.unwrap_or_default(),
                output: selection.output.clone(),
                app: app.map(|program| (program.clone(), named.clone())),
                built_app: built_app.clone().map(|path| (path, named.clone())),
                architectures: architectures.clone(),
                builders: builders.collect::<Result<_>>()?,
            })
        };
        platforms.into_iter().map(for_platform).collect()
    }

    /// This request and those of its builders, at any depth.
    pub fn with_builders(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.builders.values().flat_map(Self::with_builders)).collect()
    }

    /// The toolkit's source and those of the add-ons, each with the components that it gives.
    pub fn components_by_source(&self) -> BTreeMap<SourceKind, Vec<(String, Component)>> {
        let mut by_source = BTreeMap::from([(self.source, Vec::new())]);
        let mut components = self.loaded.components();
        components.retain(|name, _| self.components.contains(name));
        for (name, component) in components {
            let source = component.own_source().unwrap_or(self.source);
            by_source.entry(source).or_default().push((name, component));
        }
        by_source
    }

    /// The addresses that the lock must pin.
    pub fn addresses(&self) -> Vec<Remote> {
        let mut addresses =
            self.base.repositories.iter().filter_map(Repository::key_address).cloned().collect_vec();
        addresses.extend(self.loaded.recipe.files.iter().filter_map(|file| file.origin.remote()).cloned());
        addresses
            .extend(self.loaded.recipe.steps.iter().filter_map(|step| step.from.as_ref()?.remote()).cloned());
        let sources = self.python.iter().flat_map(|python| python.sources(self.platform));
        addresses.extend(sources.filter_map(|source| source.remote().cloned()));
        addresses
    }

    /// The name of the lock's set that holds the Debian packages.
    pub fn deb_set(&self) -> String {
        let BaseRequest { name, repositories, .. } = &self.base;
        let repositories = (!repositories.is_empty()).then(|| Repository::fingerprint(repositories));
        lock::deb_set(name, self.loaded.recipe.security_updates == Some(true), repositories, self.platform)
    }

    /// The name of the lock's set that holds the Python packages, if there are any.
    pub fn python_set(&self) -> Option<String> {
        Some(lock::python_set(&self.base.name, self.python.as_ref()?.fingerprint, self.platform))
    }

    /// The name of the lock's set that holds the conda environment, if there is one.
    pub fn conda_set(&self) -> Option<String> {
        Some(lock::python_set(&self.base.name, self.conda.as_ref()?.fingerprint, self.platform))
    }

    pub fn not_pinned(&self, what: impl std::fmt::Display) -> String {
        format!("the lock does not pin {what} for {}; run `cudaimg lock {}`", self.platform, self.loaded.name)
    }
}

/// The source that `--source` or `--from` names.
fn requested_source(selection: &Selection) -> Result<Option<SourceKind>> {
    for path in &selection.from {
        fs_err::metadata(path)?;
    }
    let usage = |message: &str| Err(Exit::Usage(message.to_owned()).into());
    match (selection.from.as_slice(), selection.source) {
        ([], requested) => Ok(requested),
        ([_, ..], Some(SourceKind::Wheels | SourceKind::Redist | SourceKind::Conda)) => usage(
            "--from takes runfiles or an installed toolkit; for a folder of wheels or archives, use --mirror",
        ),
        ([folder], _) if folder.is_dir() => Ok(Some(SourceKind::Folder)),
        (paths, _) if paths.iter().any(|path| path.is_dir()) => {
            usage("--from takes either runfiles or one folder")
        }
        _ => Ok(Some(SourceKind::Runfile)),
    }
}

fn built_app(loaded: &LoadedRecipe, selection: &Selection) -> Result<Option<ImagePath>> {
    let Some(path) = selection.built_app(&loaded.recipe) else { return Ok(None) };
    ensure!(
        path.is_absolute() && path.parent().is_some() && !loaded.recipe.steps.is_empty(),
        "`app` names a program or folder that a step makes, as in \"/usr/local/bin/server\"; \
         for one on this machine, use --app"
    );
    ImagePath::new(path.as_os_str().as_encoded_bytes()).map(Some)
}

fn architectures(loaded: &LoadedRecipe, selection: &Selection) -> Result<Vec<Arch>> {
    let own = &loaded.recipe.architectures;
    let chosen = if selection.architectures.is_empty() { own } else { &selection.architectures };
    let oldest = Arch::from(loaded.support.cc_min.clone());
    if let Some(arch) = chosen.iter().find(|arch| **arch < oldest) {
        let series = loaded.version.series();
        bail!(
            "CUDA {series} cannot compile for {arch}; its oldest architecture is {oldest}, so choose an older CUDA"
        );
    }
    Ok(chosen.iter().cloned().sorted().dedup().collect())
}

fn platforms(loaded: &LoadedRecipe, selection: &Selection, default: Platform) -> BTreeSet<Platform> {
    let requested =
        [&selection.platforms, &loaded.recipe.platforms].into_iter().find(|list| !list.is_empty());
    requested.map_or([default].into(), |requested| requested.iter().copied().collect())
}

fn ensure_offered(
    loaded: &LoadedRecipe,
    source: SourceKind,
    flavor: Flavor,
    platform: Platform,
) -> Result<()> {
    if source == SourceKind::Folder {
        return Ok(());
    }
    let (series, name) = (loaded.version.series(), source.name());
    let (offered, fullest) = (loaded.recipe.platforms_of(source), loaded.recipe.fullest_flavor(source));
    ensure!(!offered.is_empty(), "CUDA {series} has no {name}; leave out --source");
    ensure!(
        offered.contains(&platform),
        "CUDA {series} has no {name} for {platform}; its platforms are {}. Choose one with --platform",
        offered.iter().join(", ")
    );
    ensure!(
        flavor <= fullest,
        "--source {name} has no nvcc for CUDA {series}; add --flavor {}, or take {}",
        fullest.name(),
        other_sources(loaded, source, |_| true)
    );
    Ok(())
}

fn named_components<'a>(
    loaded: &'a LoadedRecipe,
    selection: &'a Selection,
) -> impl Iterator<Item = &'a String> {
    let only =
        if selection.components.is_empty() { &loaded.recipe.components } else { &selection.components };
    only.iter().chain(&loaded.recipe.with).chain(&selection.with)
}

/// The releases that the recipe and `words` such as `cudnn=9.10` choose. The last choice counts.
fn releases<'a>(
    loaded: &LoadedRecipe,
    words: impl Iterator<Item = &'a String>,
) -> Result<BTreeMap<String, Version>> {
    let components = loaded.components();
    let recipe_releases =
        components.iter().filter_map(|(name, addon)| Some((name.clone(), addon.release.clone()?)));
    let mut releases = BTreeMap::from_iter(recipe_releases);
    for (word, (_, release)) in words.filter_map(|word| Some((word, word.split_once('=')?))) {
        let name = loaded.component_named(word)?;
        let addon = &components[&name];
        ensure!(
            addon.own_source().is_some(),
            Exit::Usage(format!("`{name}` has no releases of its own; leave out the `=`"))
        );
        // `cudnn==9.10` is accepted too, because pip's users write that.
        let release = release.trim_start_matches('=').trim().parse();
        releases.insert(name, release.map_err(|error| Exit::Usage(format!("in `{word}`: {error}")))?);
    }
    Ok(releases)
}
