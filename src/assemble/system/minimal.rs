//! The minimal system around an `--app` program, which has no packages and no shell.

use std::collections::BTreeMap;

use anyhow::Result;

use super::linker;
use crate::model::{APP_USER, ImagePath, Settings};
use crate::oci::{LayerWriter, Meta, Node, RootFs};

/// Writes `links`, a user with a home and volumes, and a linker cache of those `folders` that exist.
pub fn write(
    writer: &mut LayerWriter,
    mut root: RootFs,
    links: &BTreeMap<ImagePath, &Node>,
    folders: &[String],
    Settings { user, volumes, .. }: &Settings,
) -> Result<()> {
    for (path, node) in links {
        writer.add_bodiless(path.clone(), node.meta.clone())?;
        root.copy_nodes(writer, path);
    }
    writer.add_bodiless(ImagePath::new("tmp")?, Meta { mode: 0o1777, ..Meta::dir() })?;
    // The driver keeps the kernels that it compiles under the home folder.
    let home = Meta { uid: APP_USER, gid: APP_USER, ..Meta::dir() };
    writer.add_bodiless(ImagePath::new("home/nonroot")?, home)?;
    // A new volume gets the owner of the image's folder.
    let mut ids = user.iter().flat_map(|user| user.split(':')).map(|id| id.parse().unwrap_or(APP_USER));
    let uid = ids.next().unwrap_or(APP_USER);
    let owned = Meta { uid, gid: ids.next().unwrap_or(uid), ..Meta::dir() };
    for volume in volumes.iter().filter(|volume| !root.exists(volume)) {
        writer.set_folder(ImagePath::lexical(volume), owned.clone())?;
    }

    let users =
        [("root", 0, "/root"), ("nonroot", APP_USER, "/home/nonroot"), ("nobody", 65534, "/nonexistent")];
    let passwd = users.map(|(name, id, home)| format!("{name}:*:{id}:{id}::{home}:/sbin/nologin\n"));
    let group = users.map(|(name, id, _)| format!("{name}:*:{id}:\n"));
    // NVIDIA's container toolkit makes the cache again from this list when it mounts the driver.
    let existing = folders.iter().map(String::as_str).filter(|folder| root.exists(folder));
    let conf = linker::DRIVER_FOLDERS.into_iter().chain(existing).map(|folder| format!("{folder}\n"));
    let conf = format!("include /etc/ld.so.conf.d/*.conf\n{}", conf.collect::<String>());
    let files = [("/etc/passwd", passwd.concat()), ("/etc/group", group.concat()), ("/etc/ld.so.conf", conf)];
    for (path, text) in files {
        // A recipe's `files` may have brought its own.
        if !root.exists(path) {
            root.write(writer, path, text)?;
        }
    }
    linker::write_cache(writer, &mut root, folders)
}
