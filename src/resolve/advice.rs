//! Advice on what an image lacks that users may expect.

use super::pins::first_use::lock_command;
use crate::model::{Flavor, ImageRequest, Locks, SourceKind, Table, other_sources};
use crate::sources::{Packages, SYSTEM_PACKAGES};

/// Advises if a `devel` image from wheels lacks what its maths libraries or a full toolkit usually have.
pub fn what_is_lacking(request: &ImageRequest) -> Option<String> {
    let (lacks, known) = (&request.loaded.recipe.wheels.lacks, request.loaded.components());
    let applies =
        request.source == SourceKind::Wheels && request.flavor == Flavor::Devel && !lacks.is_empty();
    let has_libraries = request.components.iter().any(|name| known[name].flavor == Some(Flavor::Runtime));
    let others = other_sources(&request.loaded, request.source, |_| true);
    (applies && has_libraries).then(|| format!("NVIDIA's wheels have no {lacks}; {others} has them."))
}

/// Advises if the system's packages are pinned without their security updates.
pub fn missing_security_updates(request: &ImageRequest, locks: &Locks) -> Option<String> {
    let name = SYSTEM_PACKAGES.set_name(request)?;
    if !Packages::of(request).lacks_security_updates(locks.merged().set(Table::Debs, &name)) {
        return None;
    }
    let command = lock_command(locks, request);
    let remedy = match &locks.own {
        Some(own) if own.lock.debs.contains_key(&name) => format!("run `{command} --update`"),
        Some(_) => format!("run `{command}`"),
        None => format!("run `{command} --lock cudaimg.lock`, and build with `--lock cudaimg.lock`"),
    };
    Some(format!("The packages of {} have no security updates. To get them, {remedy}.", request.base.name))
}
