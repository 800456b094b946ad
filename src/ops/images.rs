//! `inspect`, `diff` and `sbom`.

use std::cmp::Ordering;

use anyhow::{Context, Result, ensure};
use itertools::{EitherOrBoth, Itertools};
use oci_spec::image::Digest;
use serde::Serialize;
use serde_json::Value;

use super::names::{Subject, image_name};
use super::session::Session;
use crate::audit::{self, Description, Differences, RecordedImage, Side};
use crate::cache::Check;
use crate::model::{ImageName, Platform, Selection};
use crate::oci::{Image, Variant};
use crate::util::Exit;

#[derive(Serialize)]
pub struct Inspected {
    pub digest: Digest,
    pub platforms: Vec<Description>,
    #[serde(skip)]
    pub is_index: bool,
}

#[derive(Serialize)]
pub struct Diff {
    pub same: bool,
    old: Digest,
    new: Digest,
    pub removed_platforms: Vec<String>,
    pub added_platforms: Vec<String>,
    pub platforms: Vec<Compared>,
}

#[derive(Serialize)]
pub struct Compared {
    pub platform: String,
    #[serde(flatten)]
    pub differences: Differences,
}

impl Diff {
    pub fn is_single(&self) -> bool {
        self.platforms.len() + self.removed_platforms.len() + self.added_platforms.len() == 1
    }
}

pub fn inspect(session: &Session, name: &str, platform: Option<Platform>) -> Result<Inspected> {
    let image = session.open_image(&image_name(name)?)?;
    let (variants, digest) = (variants(&image, platform)?, image.root.digest().clone());
    let platforms = variants.iter().map(|(_, variant)| Description::of(Side { image: &image, variant }));
    let is_index = variants.iter().all(|(_, variant)| *variant.descriptor.digest() != digest);
    Ok(Inspected { digest, platforms: platforms.collect(), is_index })
}

pub fn diff(
    session: &Session,
    old: &str,
    new: &str,
    platform: Option<Platform>,
    times: bool,
) -> Result<Diff> {
    let old_image = session.open_image(&image_name(old)?)?;
    let new_image = session.open_image(&image_name(new)?)?;
    let (old, new) = (variants(&old_image, platform)?, variants(&new_image, platform)?);
    // Two single-platform images are compared even if their platforms differ.
    let single = old.len() == 1 && new.len() == 1;
    let pairs = old
        .iter()
        .merge_join_by(&new, |(old, _), (new, _)| if single { Ordering::Equal } else { old.cmp(new) });

    let (mut platforms, mut removed_platforms, mut added_platforms) = (Vec::new(), Vec::new(), Vec::new());
    for pair in pairs {
        match pair {
            EitherOrBoth::Left((platform, _)) => removed_platforms.push(platform.clone()),
            EitherOrBoth::Right((platform, _)) => added_platforms.push(platform.clone()),
            EitherOrBoth::Both((_, old), (platform, new)) => {
                let old = Side { image: &old_image, variant: old };
                let new = Side { image: &new_image, variant: new };
                let differences = audit::diff(&session.store, old, new, times)?;
                platforms.push(Compared { platform: platform.clone(), differences });
            }
        }
    }
    let same = removed_platforms.is_empty()
        && added_platforms.is_empty()
        && !platforms.iter().any(|one| one.differences.in_content());
    let (old, new) = (old_image.root.digest().clone(), new_image.root.digest().clone());
    Ok(Diff { same, old, new, removed_platforms, added_platforms, platforms })
}

/// The SBOM or the provenance of one platform.
pub fn sbom(session: &Session, name: &str, selection: &Selection, provenance: bool) -> Result<Value> {
    ensure!(
        selection.platforms.len() <= 1,
        Exit::Usage("an SBOM describes one platform; name only one".into())
    );
    let image = match Subject::parse(name)? {
        Subject::Recipe(recipe) => {
            session.assemble(&session.load_and_resolve(recipe, selection)?.plans, Check::Stamp)?.image
        }
        Subject::Image(name) => open_selected(session, &name, selection)?,
    };
    let variant = match image.manifests()?.as_slice() {
        [only] => image.variant(only)?,
        _ => image.for_platform(Platform::host()).context("choose a platform with --platform")?,
    };
    let recorded = RecordedImage::of(&image, variant)?.with_context(|| {
        format!("{name} records no plan, so cudaimg did not build it; a scanner such as syft can describe it")
    })?;
    if provenance { recorded.provenance() } else { recorded.sbom(&session.cache) }
}

/// Opens an image, or the one platform of it that `selection` names.
pub(super) fn open_selected(session: &Session, name: &ImageName, selection: &Selection) -> Result<Image> {
    let platform = selection.platforms.first().copied();
    ensure!(
        *selection == Selection { platforms: Vec::from_iter(platform), ..Selection::default() },
        Exit::Usage(format!("{name} is an image, not a recipe, so the only selection is one --platform"))
    );
    let image = session.open_image(name)?;
    let Some(platform) = platform else { return Ok(image) };
    Ok(Image { root: image.for_platform(platform)?.descriptor, ..image })
}

/// Each variant with its platform's name, sorted by that name.
fn variants(image: &Image, only: Option<Platform>) -> Result<Vec<(String, Variant)>> {
    let variants = match only {
        Some(platform) => vec![image.for_platform(platform)?],
        None => image.variants()?,
    };
    let named = variants.into_iter().map(|variant| (audit::platform_name(&variant), variant));
    Ok(named.sorted_by(|(a, _), (b, _)| a.cmp(b)).collect())
}
