//! For `test` and `run`: loads the image into a runner.

use anyhow::{Result, ensure};

use super::session::Session;
use super::subject::Subject;
use crate::cache::Check;
use crate::model::{Flavor, ImageName, LayerForm, Plan, Platform, Selection, ToolkitLabels, Version, recipe};
use crate::oci::Image;
use crate::resolve::Resolved;
use crate::runner::{ChosenRunner, ImageToolkit, LoadedImage, Runner, RunnerKind, Target};
use crate::util::{Exit, report};

pub struct TargetRequest {
    /// A recipe or an image.
    pub name: String,
    pub selection: Selection,
}

/// How much of an image a command needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Files,
    /// The files and the digest, for which the layers must be compressed.
    Digest,
}

/// With no `kind`, opens the first runner that works here.
pub(super) fn open_runner(kind: Option<RunnerKind>, session: &Session) -> Result<Box<dyn Runner>> {
    let ChosenRunner { runner, fallback } = ChosenRunner::open(kind, &|| Ok(session.store.clone()))?;
    fallback.iter().for_each(|fallback| report::note(fallback.news));
    Ok(runner)
}

impl TargetRequest {
    /// Finds the mistakes that need no runner to be seen.
    pub fn check(&self) -> Result<()> {
        let Self { name, selection } = self;
        ensure!(
            selection.platforms.len() < 2,
            Exit::Usage("a container has one platform; give --platform only that one".to_owned())
        );
        if let Subject::Recipe(name) = Subject::parse(name)? {
            return recipe::load(name).map(drop);
        }
        ensure!(
            *selection == Selection { platforms: selection.platforms.clone(), ..Default::default() },
            Exit::Usage(format!(
                "{name} is an image, which is built already; of the selection, only --platform applies"
            ))
        );
        Ok(())
    }

    /// Builds or pulls the image as far as need be, and gives it to the runner.
    pub fn load(&self, session: &Session, runner: &dyn Runner, needs: Needs) -> Result<Target> {
        let name = &self.name;
        let image = match Subject::parse(name)? {
            Subject::Recipe(recipe) => return build(session, runner, recipe, &self.selection, needs),
            Subject::Image(ImageName::Engine(name)) => {
                let loaded = runner.image(&name)?;
                return Ok(target(&name, loaded.id.clone(), loaded));
            }
            Subject::Image(name) => session.open_image(&name)?,
        };
        let platform = match (self.selection.platforms.first(), &image.manifests()?[..]) {
            (Some(&asked), _) => asked,
            (None, [only]) => image.variant(only)?.config.architecture().to_string().parse()?,
            (None, _) => Platform::host(),
        };
        Ok(target(name, image.root.digest().to_string(), runner.load(&image, platform, &[])?))
    }

    /// The image itself, with every blob checked.
    pub fn image(&self, session: &Session) -> Result<Image> {
        match Subject::parse(&self.name)? {
            Subject::Recipe(recipe) => {
                let resolved = session.resolve(&recipe::load(recipe)?, &self.selection)?;
                Ok(session.assemble(std::slice::from_ref(resolved.native()), Check::Hash)?.image)
            }
            Subject::Image(name) => session.open_image(&name),
        }
    }

    /// For an image with no nvcc: one that has it, and the headers of the same components.
    pub fn load_compiler(
        &self,
        session: &Session,
        runner: &dyn Runner,
        of: &Target,
        toolkit: &ImageToolkit,
    ) -> Result<Target> {
        let mut selection = self.selection.clone();
        selection.flavor = Some(Flavor::Devel);
        selection.platforms = vec![of.image.platform];
        if !toolkit.components.is_empty() {
            selection.components = [toolkit.components.as_slice(), &["nvcc".to_owned()]].concat();
        }
        let recipe = match Subject::parse(&self.name)? {
            Subject::Recipe(recipe) => recipe.to_owned(),
            Subject::Image(_) => toolkit.version.series(),
        };
        let loaded = recipe::load(&recipe)?.recipe;
        if selection
            .source
            .or(loaded.source)
            .is_some_and(|source| loaded.fullest_flavor(source) < Flavor::Devel)
        {
            selection.source = Some(loaded.best_source());
        }
        build(session, runner, &recipe, &selection, Needs::Files)
    }
}

fn build(
    session: &Session,
    runner: &dyn Runner,
    recipe: &str,
    selection: &Selection,
    needs: Needs,
) -> Result<Target> {
    load_resolved(session, runner, &session.resolve(&recipe::load(recipe)?, selection)?, needs)
}

pub(super) fn load_resolved(
    session: &Session,
    runner: &dyn Runner,
    resolved: &Resolved,
    needs: Needs,
) -> Result<Target> {
    let as_trees = runner.runs_from_trees() && needs == Needs::Files;
    let form = if as_trees { LayerForm::Tree } else { LayerForm::Blob };
    let plan = Plan { form, ..resolved.native().clone() };
    let image = session.assemble(std::slice::from_ref(&plan), Check::Stamp)?.image;
    let loaded = session.load(runner, &image, &plan, std::slice::from_ref(resolved.name.distinct()))?;
    Ok(target(resolved.name.distinct(), image.root.digest().to_string(), loaded))
}

fn target(name: &str, digest: String, image: LoadedImage) -> Target {
    let ours = ToolkitLabels::from_labels(&image.labels).map(
        |ToolkitLabels { version, support, components, .. }| ImageToolkit { version, support, components },
    );
    // NVIDIA's own images say this much.
    let foreign = || {
        let version: Version = image.env.get("CUDA_VERSION")?.parse().ok()?;
        Some(ImageToolkit {
            support: recipe::load(&version.series()).ok()?.support,
            version,
            components: Vec::new(),
        })
    };
    Target { name: name.to_owned(), digest, toolkit: ours.or_else(foreign), image }
}
