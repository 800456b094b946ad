//! What an image is called when `-t` does not say.

use std::path::Path;

use itertools::Itertools;

use crate::model::{ImageRequest, Platform, Selection};

/// Docker allows 128.
const MAX_TAG_CHARS: usize = 100;

/// Tells selections apart, so that a reduced image never takes the tag of the whole one.
pub fn default_name(wanted: &ImageRequest, selection: &Selection) -> String {
    let stem = |path: &Path| Some(path.file_stem()?.to_string_lossy().into_owned());
    let mut words = vec![wanted.loaded.version.series(), wanted.flavor.name().to_owned()];
    words.extend(wanted.loaded.path.as_deref().and_then(stem));
    words.extend(selection.components.iter().chain(&selection.with).cloned());
    words.extend(
        selection
            .source
            .filter(|&source| source != wanted.loaded.recipe.default_source())
            .map(|source| source.name().to_owned()),
    );
    words.extend(selection.from.iter().any(|path| path.is_dir()).then(|| "installed".to_owned()));
    words.extend(selection.base.is_some().then(|| wanted.base.name.to_string()));
    words.extend(selection.app.as_deref().and_then(stem));
    if let [only] = selection.platforms[..]
        && only != Platform::host()
    {
        words.push(only.oci_arch().to_string());
    }
    let tag = words.iter().join("-").replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    format!("cudaimg:{tag:.MAX_TAG_CHARS$}")
}
