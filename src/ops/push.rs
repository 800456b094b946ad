//! Pushes an image, with its SBOM and provenance.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use oci_spec::image::{Digest, MediaType};
use serde::Serialize;

use super::cache_from;
use super::images::open_selected;
use super::names::{Subject, filled, in_registry};
use super::session::Session;
use crate::assemble::{BuiltImage, LayerTag, assemble};
use crate::audit::RecordedImage;
use crate::cache::Check;
use crate::model::{ImageName, Plan, Reference, Selection};
use crate::net::Push;
use crate::net::registry::{self, BlobCounts};
use crate::oci::{self, Image, Layer};
use crate::util::{Exit, report};

#[derive(Serialize)]
pub struct Pushed {
    pub digest: Digest,
    pub references: Vec<String>,
    pub blobs: BlobCounts,
    pub attestations: Vec<Attestation>,
}

#[derive(Serialize)]
pub struct Attestation {
    r#type: Option<MediaType>,
    digest: Digest,
    subject: Digest,
}

pub fn push(
    session: &mut Session,
    name: &str,
    selection: &Selection,
    names: &[String],
    cache_from: Option<&str>,
    attest: bool,
) -> Result<Pushed> {
    match Subject::parse(name)? {
        Subject::Recipe(recipe) => {
            let pushes_records = attest || cache_from.is_some();
            let plans = cache_from::resolve(session, recipe, selection, cache_from, pushes_records)?.plans;
            let names =
                names.iter().map(|name| filled(name, &plans[0].version, plans[0].flavor)).collect_vec();
            Ok(build_and_push(session, &plans, &names, attest)?.1)
        }
        Subject::Image(name) => {
            let message = format!("{name} is an image, which is built already; --cache-from is for a recipe");
            ensure!(cache_from.is_none(), Exit::Usage(message));
            let references = parse(names)?;
            let image = open_selected(session, &name, selection)?;
            if let ImageName::Registry { reference, .. } = &name {
                for blob in image.all_blobs()? {
                    registry::remember(&session.store, oci::digest_of(&blob)?, reference);
                }
            }
            finish(session, session.registry.start_push(&references, &session.store)?, &image, attest)
        }
    }
}

/// Uploads each layer as soon as it is built.
pub(super) fn build_and_push(
    session: &Session,
    plans: &[Plan],
    names: &[String],
    attest: bool,
) -> Result<(BuiltImage, Pushed)> {
    let push = session.registry.start_push(&parse(names)?, &session.store)?;
    let cache = Arc::new(session.cache.clone());
    let on_layer = |layer: &Layer, name: &str| push.add(cache.clone(), oci::titled(layer.descriptor(), name));
    let built = assemble(plans, session.network(), Check::Hash, session.config.steps, &on_layer)?;
    let pushed = finish(session, push, &built.image, attest)?;
    Ok((built, pushed))
}

fn parse(names: &[String]) -> Result<Vec<Reference>> {
    names.iter().map(|name| in_registry(name)).process_results(|references| references.unique().collect())
}

/// The names that the image's history gives its layers, for progress.
fn layer_names(image: &Image) -> HashMap<String, String> {
    let mut names = HashMap::new();
    // An image whose configuration cannot be parsed is still pushed.
    for variant in image.variants().unwrap_or_default() {
        let layers = LayerTag::of_layers(image, &variant).unwrap_or_default().into_iter();
        names.extend(layers.filter_map(|(layer, tag)| Some((layer.digest().to_string(), tag?.name))));
    }
    names
}

pub(super) fn finish(session: &Session, push: Push, image: &Image, attest: bool) -> Result<Pushed> {
    push.add_image(image, &layer_names(image))?;
    let mut referrers = Vec::new();
    for manifest in if attest { image.manifests()? } else { Vec::new() } {
        if let Some(subject) = RecordedImage::of(image, image.variant(&manifest)?)? {
            referrers.extend(subject.referrers(&session.cache)?.map(Arc::new));
        }
    }
    let references = push.references().iter().map(Reference::to_string).collect();
    match session.cache.referrer(&image.root) {
        // The layer records only speed up later builds.
        Some(Ok(mut records)) => {
            records.is_optional = true;
            referrers.push(Arc::new(records));
        }
        Some(Err(error)) => report::warn(format_args!("the image will not serve --cache-from: {error:#}")),
        None => {}
    }
    let (blobs, attached) = push.finish(image, &referrers)?;
    let attestations = attached.iter().map(|referrer| Attestation {
        r#type: referrer.descriptor.artifact_type().clone(),
        digest: referrer.descriptor.digest().clone(),
        subject: referrer.subject.digest().clone(),
    });
    Ok(Pushed {
        digest: image.root.digest().clone(),
        references,
        blobs,
        attestations: attestations.collect(),
    })
}
