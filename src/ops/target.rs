//! The recipe or image that `test` and `run` are given.

use std::path::Path;

use anyhow::{Result, ensure};

use super::load::{describe, load_resolved};
use super::names::Subject;
use super::session::Session;
use crate::cache::Check;
use crate::model::{ImageName, LayerForm, Platform, Selection, recipe};
use crate::oci::Image;
use crate::runner::{Runner, Target};
use crate::util::Exit;

pub struct TargetRequest {
    /// A recipe or an image.
    pub name: String,
    pub selection: Selection,
}

impl TargetRequest {
    /// Finds the usage errors that show without a runner.
    pub fn check(&self) -> Result<()> {
        let Self { name, selection } = self;
        container_platform(selection)?;
        if let Subject::Recipe(name) = Subject::parse(name)? {
            return recipe::load(name).map(drop);
        }
        let only_platform = Selection { platforms: selection.platforms.clone(), ..Default::default() };
        let message =
            format!("{name} is an image, which is built already; of the selection, only --platform applies");
        ensure!(*selection == only_platform, Exit::Usage(message));
        Ok(())
    }

    /// The path of the user's recipe, if the target is one.
    pub fn recipe_file(&self) -> Result<Option<String>> {
        let Subject::Recipe(name) = Subject::parse(&self.name)? else { return Ok(None) };
        let (file, _) = recipe::split_version(name);
        Ok(Path::new(file).is_file().then(|| file.to_owned()))
    }

    /// Builds or pulls the image, and loads it into the runner.
    pub fn load(&self, session: &Session, runner: &dyn Runner, form: LayerForm) -> Result<Target> {
        let name = &self.name;
        let image = match Subject::parse(name)? {
            Subject::Recipe(recipe) => {
                return load_resolved(
                    session,
                    runner,
                    &session.load_and_resolve(recipe, &self.selection)?,
                    form,
                );
            }
            Subject::Image(ImageName::Engine(name)) => {
                let loaded = runner.image(&name)?;
                return Ok(describe(&name, loaded.id.clone(), loaded));
            }
            Subject::Image(name) => session.open_image(&name)?,
        };
        let platform = match (self.selection.platforms.first(), &image.manifests()?[..]) {
            (Some(&platform), _) => platform,
            (None, [only]) => image.variant(only)?.config.architecture().to_string().parse()?,
            (None, _) => Platform::host(),
        };
        Ok(describe(name, image.root.digest().to_string(), runner.load(&image, platform, &[])?))
    }

    /// Builds or opens the image without a runner. Every built blob is verified.
    pub fn image(&self, session: &Session) -> Result<Image> {
        match Subject::parse(&self.name)? {
            Subject::Recipe(recipe) => {
                let resolved = session.load_and_resolve(recipe, &self.selection)?;
                Ok(session.assemble(std::slice::from_ref(resolved.native()), Check::Hash)?.image)
            }
            Subject::Image(name) => session.open_image(&name),
        }
    }
}

/// The platform that `--platform` names, if any.
pub fn container_platform(selection: &Selection) -> Result<Option<Platform>> {
    ensure!(
        selection.platforms.len() < 2,
        Exit::Usage("a container has one platform; give --platform only that one".into())
    );
    Ok(selection.platforms.first().copied())
}
