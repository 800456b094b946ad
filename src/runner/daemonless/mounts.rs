//! Resolves a job's mounts to paths of this machine, and keeps the job from writing to the cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::spec::Bind;
use crate::cache::Store;
use crate::runner::job::{Mount, MountKind};

pub fn resolve(mounts: &[Mount], store: &Store) -> Result<Vec<Bind>> {
    let binds = mounts.iter().map(bind).try_collect()?;
    let real = |folder: PathBuf| fs_err::create_dir_all(&folder).and_then(|()| fs_err::canonicalize(folder));
    let cache: Vec<_> = store.writing(store.folders().into_iter().map(real).try_collect())?;
    Ok(protect_cache(binds, &cache))
}

fn bind(mount: &Mount) -> Result<Bind> {
    let source = match (mount.kind, mount.source.as_deref()) {
        (MountKind::Bind, Some(path)) => Some(fs_err::canonicalize(path)?),
        (MountKind::Volume, Some(name)) => Some(volume(name)?),
        _ => None,
    };
    Ok(Bind { source, target: mount.target.clone().into(), read_only: mount.read_only })
}

fn volume(name: &str) -> Result<PathBuf> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain),
        "{name:?} is not the name of a volume, which has letters, digits and `_.-`"
    );
    let folder =
        dirs::data_dir().context("there is no home folder for volumes")?.join("cudaimg/volumes").join(name);
    fs_err::create_dir_all(&folder)?;
    Ok(fs_err::canonicalize(folder)?)
}

/// Makes the cache read-only wherever a mount exposes it. The cache's parent folders are mounted on
/// themselves, so that the job cannot rename them either.
fn protect_cache(mut binds: Vec<Bind>, cache: &[PathBuf]) -> Vec<Bind> {
    binds.sort_by_key(|bind| bind.target.components().count());
    let mut guards = Vec::new();
    for (bind, folder) in binds.iter().cartesian_product(cache) {
        let Some(source) = &bind.source else { continue };
        if source.starts_with(folder) {
            guards.push(Bind { read_only: true, ..bind.clone() });
        } else if let Ok(inside) = folder.strip_prefix(source) {
            let is_visible = |path: &&Path| {
                let target = bind.target.join(path);
                binds.iter().rfind(|other| target.starts_with(&other.target)) == Some(bind)
            };
            let parents = inside.ancestors().filter(|path| !path.as_os_str().is_empty()).filter(is_visible);
            guards.extend(parents.map(|path| Bind {
                source: Some(source.join(path)),
                target: bind.target.join(path),
                read_only: bind.read_only || path == inside,
            }));
        }
    }
    let all = guards.into_iter().chain(binds).unique_by(|bind| bind.target.clone());
    all.sorted_by_key(|bind| bind.target.components().count()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(mounts: &[(&str, &str)]) -> Vec<String> {
        let bind = |&(source, target): &(&str, &str)| Bind {
            source: Some(source.into()),
            target: target.into(),
            read_only: false,
        };
        let cache = ["/home/c/v1", "/home/c/trees"].map(PathBuf::from);
        let line =
            |bind: Bind| format!("{}{}", bind.target.display(), if bind.read_only { ":ro" } else { "" });
        protect_cache(mounts.iter().map(bind).collect(), &cache).into_iter().map(line).collect()
    }

    #[test]
    fn no_mount_opens_the_cache() {
        assert_eq!(shown(&[("/home", "/h")]), ["/h", "/h/c", "/h/c/v1:ro", "/h/c/trees:ro"]);
        assert_eq!(shown(&[("/home/c/trees/v1", "/t"), ("/home/code", "/w")]), ["/t:ro", "/w"]);
        assert_eq!(shown(&[("/other", "/h/c"), ("/home", "/h")]), ["/h", "/h/c"]);
    }
}
