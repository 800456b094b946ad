//! Loads a built image into a runner.

use std::slice;

use anyhow::Result;

use super::session::Session;
use crate::cache::Check;
use crate::model::{LayerForm, Plan, ToolkitLabels, Version, recipe};
use crate::oci::{DamagedBlob, Image};
use crate::resolve::Resolved;
use crate::runner::{ImageToolkit, LoadedImage, Runner, Target};
use crate::util::report;

/// Builds and loads an image. `LayerForm::Tree` skips compression, if the runner can run unpacked layers.
pub fn load_resolved(
    session: &Session,
    runner: &dyn Runner,
    resolved: &Resolved,
    form: LayerForm,
) -> Result<Target> {
    let form = if runner.runs_from_trees() { form } else { LayerForm::Blob };
    let (plan, name) = (Plan { form, ..resolved.native().clone() }, resolved.name.distinct());
    let image = session.assemble(slice::from_ref(&plan), Check::Stamp)?.image;
    let loaded = load_image(session, runner, &image, &plan, slice::from_ref(name))?;
    Ok(describe(name, image.root.digest().to_string(), loaded))
}

/// Loads the image of `plan`. Only the layers that are read are hashed, and a damaged one is built again.
pub fn load_image(
    session: &Session,
    runner: &dyn Runner,
    image: &Image,
    plan: &Plan,
    names: &[String],
) -> Result<LoadedImage> {
    match runner.load(image, plan.platform, names) {
        Err(error) if error.is::<DamagedBlob>() => {
            report::note("A layer in the cache is damaged, and is made again.");
            runner.load(&session.assemble(slice::from_ref(plan), Check::Hash)?.image, plan.platform, names)
        }
        loaded => loaded,
    }
}

/// Identifies the image's toolkit by cudaimg's labels, or else by the `CUDA_VERSION` of NVIDIA's images.
pub fn describe(name: &str, digest: String, image: LoadedImage) -> Target {
    let from_env = || {
        let version: Version = image.env.get("CUDA_VERSION")?.parse().ok()?;
        let support = recipe::load(&version.series()).ok()?.support;
        Some(ImageToolkit { version, support, components: Vec::new() })
    };
    let toolkit = match ToolkitLabels::from_labels(&image.labels) {
        Some(ToolkitLabels { version, support, components, .. }) => {
            Some(ImageToolkit { version, support, components })
        }
        None => from_env(),
    };
    Target { name: name.to_owned(), digest, toolkit, image }
}
