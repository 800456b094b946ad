//! A recipe's `[conda]` and `[python] version`, with their files read.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::channel::{CONDA_FORGE, Channel, subdir};
use super::file::CondaFile;
use super::spec::Spec;
use crate::model::digest::Sha256;
use crate::model::lock::Pin;
use crate::model::platform::Platform;
use crate::model::recipe::{CondaSection, LoadedRecipe, OneOrMany, Recipe};
use crate::model::version::Version;
use crate::util::unknown_name;

#[derive(Debug)]
pub struct CondaRequest {
    /// The packages to solve for; empty if another tool's lock gives `pins`.
    pub specs: Vec<Spec>,
    pub pins: Vec<Pin>,
    /// The first channel has the highest priority.
    pub channels: Vec<Channel>,
    /// The hash in the name of the lock's set. Computing it differently would make every user's lock stale.
    pub fingerprint: Sha256,
}

impl CondaRequest {
    /// Also moves the environment's `pip:` list into the recipe's `[python]`, and its variables into `env`.
    pub fn take_from(loaded: &mut LoadedRecipe, platform: Platform) -> Result<Self> {
        let recipe = &mut loaded.recipe;

        let mut section =
            recipe.conda.take().unwrap_or(CondaSection { is_only_python: true, ..CondaSection::default() });
        let mut file = read_file(&section, subdir(platform)?)?;
        // A builder's recipe derives from the image's, which is merged already.
        if !std::mem::replace(&mut section.is_merged, true) {
            add_to_recipe(recipe, &file, &section)?;
            let python = recipe.python.as_ref().and_then(|python| python.version.as_ref());
            section.packages.extend(python.map(python_spec).transpose()?);
        }
        let section = recipe.conda.insert(section);
        let added = &section.packages;
        if file.pins.is_empty() {
            file.specs.extend(added.iter().map(|text| Spec::parse(text)).try_collect::<_, Vec<_>, _>()?);
            file.specs.extend(file.pip.first().map(|_| Spec::parse("pip")).transpose()?);
            ensure!(
                !file.specs.is_empty(),
                "`[conda]` names no package; give `environment`, `packages` or `lock`"
            );
            choose_channels(&mut file, section)?;
        } else {
            ensure!(
                added.is_empty() && section.channels.is_empty(),
                "a conda lock is taken as it is; remove `packages`, `channels` and Python's `version`"
            );
        }
        Self::of(file, &loaded.version)
    }

    fn of(CondaFile { specs, pins, channels, .. }: CondaFile, cuda: &Version) -> Result<Self> {
        let written = specs.iter().map(Spec::to_string).sorted().dedup().collect_vec();
        let locked = pins.iter().map(|pin| (&pin.file, pin.sha256, &pin.md5)).sorted().collect_vec();
        let searched = channels.iter().filter(|_| pins.is_empty()).map(|channel| &channel.name).collect_vec();
        let fingerprint = Sha256::of_json(&(written, locked, searched, cuda.series()))?;
        Ok(Self { specs, pins, channels, fingerprint })
    }
}

fn read_file(section: &CondaSection, subdir: &str) -> Result<CondaFile> {
    let mut file = match (&section.environment, &section.lock) {
        (Some(_), Some(_)) => bail!("`[conda]` takes either `environment` or `lock`"),
        (Some(path), None) | (None, Some(path)) => {
            CondaFile::read(&section.folder.join(path), subdir, section.pixi_environment.as_deref())?
        }
        (None, None) => CondaFile::default(),
    };
    for name in section.exclude.iter().map(|name| name.to_lowercase()) {
        let known = file.specs.iter().map(|spec| &spec.name).chain(file.pins.iter().map(|pin| &pin.name));
        if !known.clone().contains(&name) {
            return Err(anyhow::anyhow!(unknown_name("package", &name, known)))
                .context("`exclude` in `[conda]` names packages of the file; `[python]` has one for pip's");
        }
        file.specs.retain(|spec| spec.name != name);
        file.pins.retain(|pin| pin.name != name);
    }
    Ok(file)
}

fn python_spec(version: &Version) -> Result<String> {
    ensure!(
        version.series() == "2.7" || version.major() == 3 && version.minor() >= 6,
        "`version` in `[python]` is 2.7, or 3.6 and later, not {version}"
    );
    Ok(format!("python {version}.*"))
}

/// conda-forge takes the place that conda gives to `defaults`, which is used only where it is named.
fn choose_channels(file: &mut CondaFile, section: &CondaSection) -> Result<()> {
    let has = |channels: &[Channel], name: &str| channels.iter().any(|channel| channel.name == name);
    if !section.channels.is_empty() {
        let chosen = section.channels.iter().map(|text| Channel::parse(text.expose(), &section.folder));
        file.channels = chosen.try_collect()?;
        for spec in &mut file.specs {
            spec.channel.take_if(|channel| !has(&file.channels, &channel.name));
        }
    } else if file.channels.iter().all(|channel| channel.name == "nodefaults")
        || ["defaults", "nodefaults", CONDA_FORGE].iter().all(|name| !has(&file.channels, name))
    {
        file.channels.push(Channel::named(CONDA_FORGE));
    }
    let named = file.channels.iter().chain(file.specs.iter().flat_map(|spec| &spec.channel));
    let distinct = named.unique_by(|channel| &channel.name).filter(|channel| channel.name != "nodefaults");
    file.channels = distinct.cloned().collect();
    Ok(())
}

fn add_to_recipe(recipe: &mut Recipe, file: &CondaFile, section: &CondaSection) -> Result<()> {
    for (name, value) in &file.variables {
        recipe.env.entry(name.clone()).or_insert_with(|| value.replace('$', "$$"));
    }
    if file.pip.is_empty() && recipe.python.is_none() {
        return Ok(());
    }
    let python = recipe.python.get_or_insert_default();
    if python.lock.is_some() {
        ensure!(
            file.pip.is_empty(),
            "the conda environment has packages for pip, so `[python]` takes no `lock`"
        );
        return Ok(());
    }
    let mut lines = match python.requirements.clone() {
        Some(_) if file.pip.is_empty() => return Ok(()),
        Some(OneOrMany::One(path)) => vec![format!("-r {}", crate::util::text::quoted(path))],
        Some(OneOrMany::Many(lines)) => lines,
        None => {
            if let Some(path) = section.environment.as_ref().or(section.lock.as_ref()) {
                python.folder = section.folder.join(path).with_file_name("");
            }
            Vec::new()
        }
    };
    lines.extend(file.pip.clone());
    python.requirements = Some(OneOrMany::Many(lines));
    Ok(())
}
