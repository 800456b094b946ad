//! Where another source would serve better.

use crate::model::{Flavor, ImageRequest, SourceKind, other_sources};

/// One line, if a whole `devel` image is less than a whole toolkit.
pub fn what_is_lacking(wanted: &ImageRequest) -> Option<String> {
    let lacks = &wanted.loaded.recipe.wheels.lacks;
    let applies = wanted.source == SourceKind::Wheels && wanted.flavor == Flavor::Devel && !lacks.is_empty();
    let others = other_sources(&wanted.loaded, wanted.source, |_| true);
    (applies && wanted.is_whole).then(|| format!("NVIDIA's wheels have no {lacks}; {others} has them."))
}
