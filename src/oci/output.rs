//! Saves an image for `-o`, and refuses to replace what cudaimg did not write.

use std::path::Path;

use anyhow::{Result, ensure};

use super::archive::{has_own_header, is_archive_name, save_archive};
use super::image::Image;
use super::layout::{check_folder, read_index, write_layout};
use super::local::{is_own_image, is_own_output};
use super::name::{self, Name};
use crate::util::Exit;

const UNSUPPORTED_EXTENSIONS: [&str; 13] =
    ["gz", "tgz", "zst", "tzst", "xz", "txz", "bz2", "tbz2", "zip", "7z", "sif", "sqsh", "img"];

/// Writes an archive or a layout, as the path's name says.
pub fn save(image: &Image, names: &[String], path: &Path) -> Result<()> {
    check_output(path)?;
    if is_archive_name(path) {
        return save_archive(image, names, path);
    }
    check_tags(image, names, path)?;
    write_layout(image, path, names)
}

/// Refuses a path at which an image would replace something that cudaimg did not make.
pub fn check_output(path: &Path) -> Result<()> {
    check_output_name(path)?;
    let Ok(found) = path.metadata() else { return Ok(()) };
    if found.is_dir() && !is_archive_name(path) {
        return check_folder(path);
    }
    // `mktemp` leaves an empty file.
    let is_replaceable = found.is_file()
        && is_archive_name(path)
        && (found.len() == 0 || has_own_header(path)? && is_own_output(path));
    ensure!(
        is_replaceable,
        "{} exists, and is not an image that cudaimg wrote; remove it, or give -o another name",
        path.display()
    );
    Ok(())
}

/// Refuses to take the last tag of another tool's image, which would lose that image.
fn check_tags(image: &Image, names: &[String], layout: &Path) -> Result<()> {
    let before = read_index(layout)?;
    let mut after = before.manifests().clone();
    name::list(&mut after, &image.root, &Name::parse_all(names)?);
    for entry in before.manifests() {
        ensure!(
            after.iter().any(|kept| kept.digest() == entry.digest())
                || is_own_image(layout, entry) != Some(false),
            "the tag {:?} belongs to an image that cudaimg did not make; choose another tag or folder",
            name::short_name(entry).unwrap_or_default()
        );
    }
    Ok(())
}

/// Refuses a name such as `x.tar.gz` or `-`, for which a user does not expect a folder.
pub fn check_output_name(path: &Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_file_name = path == Path::new("-") || UNSUPPORTED_EXTENSIONS.contains(&extension.as_str());
    ensure!(
        !is_file_name || path.is_dir(),
        Exit::Usage(format!(
            "-o {}: cudaimg writes a folder, or with FILE.tar an image's archive, whose layers are compressed already",
            path.display()
        ))
    );
    Ok(())
}
