//! What an image lacks that users may expect, and how to get it.

use super::pins::first_use::lock_command;
use crate::model::{Flavor, ImageRequest, Locks, SourceKind, Table, other_sources};
use crate::sources::{Packages, SYSTEM_PACKAGES};

/// One line, if a `devel` image from wheels lacks what its maths libraries or a whole toolkit usually have.
pub fn what_is_lacking(wanted: &ImageRequest) -> Option<String> {
    let (lacks, known) = (&wanted.loaded.recipe.wheels.lacks, wanted.loaded.components());
    let applies = wanted.source == SourceKind::Wheels && wanted.flavor == Flavor::Devel && !lacks.is_empty();
    let has_libraries = wanted.components.iter().any(|name| known[name].flavor == Some(Flavor::Runtime));
    let others = other_sources(&wanted.loaded, wanted.source, |_| true);
    (applies && has_libraries).then(|| format!("NVIDIA's wheels have no {lacks}; {others} has them."))
}

/// One line, if the system's packages are pinned without their security updates.
pub fn missing_security_updates(wanted: &ImageRequest, locks: &Locks) -> Option<String> {
    let name = SYSTEM_PACKAGES.set_name(wanted)?;
    if !Packages::of(wanted).lacks_security_updates(locks.merged().set(Table::Debs, &name)) {
        return None;
    }
    let command = lock_command(locks, wanted);
    let remedy = match &locks.own {
        Some(own) if own.lock.debs.contains_key(&name) => format!("run `{command} --update`"),
        Some(_) => format!("run `{command}`"),
        None => format!("run `{command} --lock cudaimg.lock`, and build with `--lock cudaimg.lock`"),
    };
    Some(format!("The packages of {} have no security updates. To get them, {remedy}.", wanted.base.name))
}
