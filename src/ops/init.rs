use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::model::recipe;
use crate::util::files;

const TEMPLATE: &str = include_str!("init.toml");

/// The files that list Python packages, the most exact first, each with its key in `[python]`.
const PYTHON_FILES: [(&str, &str); 2] = [("pylock.toml", "lock"), ("requirements.txt", "requirements")];

pub struct Started {
    /// The version that the recipe extends.
    pub version: String,
    /// The file beside the recipe that lists its Python packages.
    pub python: Option<&'static str>,
}

/// Writes a recipe to start from.
pub fn init(path: &Path, extends: &str) -> Result<Started> {
    // The recipe names a version, since `current` would change the user's image with each release.
    let loaded = recipe::load(extends)?;
    let (version, source) = (loaded.version.series(), loaded.recipe.best_source().name());
    let name = path.display();
    let python = PYTHON_FILES.into_iter().find(|(file, _)| path.with_file_name(file).is_file());
    let section = match python {
        Some((file, key)) => format!("[python]\n{key} = \"{file}\""),
        None => "#[python]\n#requirements = [\"torch\"]".to_owned(),
    };
    let text =
        TEMPLATE.replace("{version}", &version).replace("{source}", source).replace("{python}", &section);
    let write = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut file = files::scratch(&folder, files::SCRATCH_PREFIX)?;
        file.write_all(text.as_bytes())?;
        file.persist_noclobber(path).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {name}; name a new file in a folder that exists"))?;
    Ok(Started { version, python: python.map(|(file, _)| file) })
}
