//! Pins that cannot be shipped are made by the first build that needs them, in the user's lock.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::need::{MissingPins, Need};
use crate::model::{
    BaseName, BaseRequest, Flavor, ImageRequest, Lock, Locks, Platform, SourceKind, user_lock_path,
};
use crate::net::{Missing, Network, NotFound, registry};
use crate::sources::Reason;
use crate::util::report;

/// Pins the request's needs that `select` accepts, unless they are pinned already.
/// Offline, the result lists the files that were missing for a pin.
pub fn pin_on_first_use(
    locks: &mut Locks,
    request: &ImageRequest,
    select: fn(&Need) -> bool,
    network: Network,
) -> Result<Missing> {
    let needs = Need::all([request]).into_iter().filter(select).collect_vec();
    if unpinned_needs(&needs, locks, request)?.is_empty() {
        return Ok(Missing::default());
    }
    let _claim = locks.claim_user_lock()?;
    let path = user_lock_path()?;
    // Another build may have recorded some pins while this one waited for the file.
    let mut missing = Missing::default();
    for (need, gap) in unpinned_needs(&needs, locks, request)? {
        let mut lock = locks.merged().clone();
        match need.resolve(&mut lock, network, false) {
            Ok(()) => {}
            Err(error) if network.fetcher.is_offline() && is_caused_by_offline(&error) => {
                let pins = || format!("pins for {} (add --lock DIR/pins.lock)", gap.what);
                missing.0.extend(error.downcast().map_or_else(|_| [pins()].into(), |Missing(files)| files));
                continue;
            }
            Err(error) => return Err(error),
        }
        need.copy(&lock, locks.user_mut());
        locks.user().write(&path)?;
        let origin = match need {
            Need::Toolkit(pinner, _) => pinner.pin_origin(),
            _ if need.is_system_packages() => " from the archive's signed index",
            _ => "",
        };
        report::note(format_args!("First use: recorded {}{origin} in {}", gap.what, path.display()));
    }
    Ok(missing)
}

pub(super) fn is_caused_by_offline(error: &anyhow::Error) -> bool {
    error.is::<Missing>()
        || error.downcast_ref().is_some_and(|answers: &NotFound| !answers.has_mismatch())
        || error.is::<registry::Offline>()
}

/// Returns all the pins of the requests, if any comes from the user's lock, which no other machine has.
pub fn private_pins(locks: &Locks, requests: &[ImageRequest], step_sets: &[String]) -> Option<Lock> {
    let needs = Need::all(requests);
    let is_private = !locks.extended.is_empty()
        || needs.iter().any(|need| need.is_in(locks.user()))
        || step_sets.iter().any(|set| locks.user().steps.contains_key(set));
    let mut steps = locks.merged().steps.clone();
    steps.retain(|set, _| step_sets.contains(set));
    is_private.then(|| Lock { steps, ..Need::excerpt(&needs, locks.merged()) })
}

/// Warns of pins that come from the shipped lock instead of the recipe's own, since a later cudaimg may move them.
pub fn warn_of_stale_lock(locks: &Locks, request: &ImageRequest) {
    let needs = Need::all([request]);
    let Some(own) = locks.beside_recipe().filter(|_| !locks.locked) else { return };
    let lacking = needs.iter().filter(|need| !need.is_in(&own.lock)).map(Need::name).collect_vec();
    if !lacking.is_empty() {
        let (path, command) = (own.path.display(), lock_command(locks, request));
        report::warn(format_args!("{path} has no pins for {}; `{command}` adds them", lacking.join(", ")));
    }
}

/// The unpinned needs. Fails if one of them may not be pinned on first use.
fn unpinned_needs<'a>(
    needs: &'a [Need],
    locks: &Locks,
    request: &ImageRequest,
) -> Result<Vec<(&'a Need, MissingPins)>> {
    // With `--locked`, the lock beside a recipe has to be enough by itself.
    let alone = locks.own.as_ref().filter(|own| locks.locked && own.is_beside_recipe);
    let lock = alone.map_or_else(|| locks.merged(), |own| &own.lock);
    let mut unpinned = Vec::new();
    for need in needs {
        let Some(gap) = need.missing(lock)? else { continue };
        // The recipe's own lock overrides the user's lock, which therefore cannot add packages to its sets.
        let is_hidden = need.is_system_packages() && locks.own.iter().any(|own| need.is_in(&own.lock));
        let (what, command) = (&gap.what, lock_command(locks, request));
        match gap.why {
            _ if locks.locked => bail!("--locked, and the lock lacks {what}; run `{command}`"),
            Reason::FirstUse if !is_hidden && locks.beside_recipe().is_none() => unpinned.push((need, gap)),
            Reason::Unpublished => bail!(
                "no checksum is public, so the lock lacks {what}. `{command}` downloads the file and \
                 records it; with `--mirror DIR` it takes a copy that you trust"
            ),
            _ => bail!("the lock does not pin {what} for {}; run `{command}`", request.platform),
        }
    }
    Ok(unpinned)
}

/// The command that pins a request.
pub fn lock_command(locks: &Locks, request: &ImageRequest) -> String {
    let (loaded, recipe) = (&request.loaded, &request.loaded.recipe);
    let mut words = vec!["cudaimg".to_owned(), "lock".to_owned(), loaded.name.clone()];
    let mut add = |flag: &str, value: String| words.extend([flag.to_owned(), value]);
    if request.platform != Platform::host() && !recipe.platforms.contains(&request.platform) {
        add("--platform", request.platform.to_string());
    }
    let mut flavor = recipe.flavor.unwrap_or(Flavor::Devel);
    if flavor < request.flavor || flavor > recipe.fullest_flavor(request.source) {
        flavor = request.flavor;
        add("--flavor", flavor.name().to_owned());
    }
    let usual = recipe.source_for(flavor, request.platform, &locks.preferred_sources(loaded));
    if ![usual, SourceKind::Folder].contains(&request.source) {
        add("--source", request.source.name().to_owned());
    }
    let components = loaded.components();
    for name in request.components.iter().filter(|name| components[*name].is_addon()) {
        let release =
            request.releases.get(name).filter(|&chosen| components[name].release.as_ref() != Some(chosen));
        let word = release.map_or(name.clone(), |release| format!("{name}={release}"));
        if !recipe.with.contains(&word) {
            add("--with", word);
        }
    }
    if !request.added_packages.is_empty() {
        add("--packages", request.added_packages.join(","));
    }
    let base = match &request.base {
        BaseRequest { name: BaseName::Custom, image: Some(image), .. } => image.to_string(),
        named => named.name.to_string(),
    };
    if base != recipe.base.clone().unwrap_or(BaseName::Scratch.to_string()) {
        add("--base", base);
    }
    if let Some(own) = locks.own.as_ref().filter(|own| !own.is_beside_recipe) {
        add("--lock", own.path.display().to_string());
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
