//! The name of an image that has no `-t`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;

use crate::model::{ImageRequest, Platform, Selection, Sha256};

/// Leaves space for the folder's name and the hash within Docker's limit of 128.
const MAX_TAG_CHARS: usize = 100;
const MAX_FOLDER_CHARS: usize = 18;
const HASH_CHARS: usize = 8;

pub struct DefaultName {
    /// The name is the same in every folder, so that scripts can rely on it: `cudaimg:9.1-devel`.
    pub plain: String,
    /// For a user's recipe or program: `plain` plus its folder's name and a hash of its path.
    pub of_project: Option<String>,
}

impl DefaultName {
    pub fn of(request: &ImageRequest, selection: &Selection) -> Self {
        let plain = format!("cudaimg:{:.MAX_TAG_CHARS$}", as_tag(&words(request, selection).join("-")));
        let own_files = [&request.loaded.path, &selection.app].into_iter().flatten();
        let own_files = own_files.filter_map(|path| path.canonicalize().ok()).collect_vec();
        let of_project = own_files.first().map(|first| {
            let folder = first.parent().and_then(Path::file_name).unwrap_or_default();
            let paths = own_files.iter().map(|path| path.as_os_str().as_bytes()).collect_vec();
            let (folder, hash) = (as_tag(&folder.to_string_lossy()), Sha256::of(paths.join(&0)).to_string());
            format!("{plain}-{folder:.MAX_FOLDER_CHARS$}-{hash:.HASH_CHARS$}")
        });
        Self { plain, of_project }
    }

    /// A name that no other project's image replaces.
    pub fn distinct(&self) -> &String {
        self.of_project.as_ref().unwrap_or(&self.plain)
    }
}

/// The parts of the tag. Each selection adds one, so that a reduced image never takes the full image's tag.
fn words(request: &ImageRequest, selection: &Selection) -> Vec<String> {
    let stem = |path: &Path| Some(path.file_stem()?.to_string_lossy().into_owned());
    let mut words = vec![request.loaded.version.series(), request.flavor.name().to_owned()];
    words.extend(request.loaded.path.as_deref().and_then(stem));
    words.extend(selection.components.iter().chain(&selection.with).chain(&request.added_packages).cloned());
    let usual =
        request.loaded.recipe.source_for(request.flavor, request.platform, &selection.preferred_sources);
    words.extend(selection.source.filter(|&source| source != usual).map(|source| source.name().to_owned()));
    words.extend(selection.from.iter().any(|path| path.is_dir()).then(|| "installed".to_owned()));
    words.extend(selection.base.is_some().then(|| request.base.name.to_string()));
    words.extend(selection.app.as_deref().and_then(stem));
    words.extend(selection.architectures.iter().map(|arch| format!("sm{}", arch.number())));
    if let [only] = selection.platforms[..]
        && only != Platform::host()
    {
        words.push(only.oci_arch().to_string());
    }
    words
}

fn as_tag(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
}
