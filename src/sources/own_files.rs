//! A user's own files and folders, as `files` and `--app` copy them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};

use super::listing::Listing;
use crate::model::{Globs, ImagePath, Local, Plan, text};
use crate::oci::{self, Kind};
use crate::store::Store;

/// Names under which people keep logins, keys and history.
static PRIVATE: LazyLock<Globs<()>> = LazyLock::new(|| {
    let names = "**/{.env,.env.*,.git,.hg,.svn,.ssh,.gnupg,.aws,.docker,.kube,.netrc,.npmrc,.pypirc,.git-credentials,id_rsa,id_ecdsa,id_ed25519}";
    Globs::new([(names, ())]).expect("the glob is valid")
});

pub struct OwnFiles {
    pub listing: Listing,
    /// What cudaimg itself has written there, and so left out.
    outputs: BTreeSet<String>,
}

impl OwnFiles {
    /// Lists `from` less what `exclude` names, and less the cache, `output` and the images of earlier builds.
    pub fn list(from: &Path, exclude: &[String], output: Option<&Path>, store: &Store) -> Result<Self> {
        let globs = exclude.iter().map(|glob| {
            let glob = glob.trim_end_matches('/');
            (
                if glob.contains('/') {
                    glob.trim_start_matches("./").trim_start_matches('/').into()
                } else {
                    format!("**/{glob}")
                },
                (),
            )
        });
        let (root, excluded) =
            (fs_err::canonicalize(from)?, Globs::new(globs).context("cannot read `exclude`")?);
        let written = Vec::from_iter(output.into_iter().chain([store.root()]).filter_map(real_path));
        let found = RefCell::new(Vec::new());
        let mut listing = Listing::filtered(from, |path| {
            let on_disk = root.join(path.as_path());
            if excluded.matches(path).next().is_some() || path.name().starts_with(oci::TEMP_PREFIX.as_bytes())
            {
                return false;
            }
            let is_output = written.contains(&on_disk) || oci::is_own_output(&on_disk);
            found.borrow_mut().extend(is_output.then(|| on_disk.clone()));
            !is_output
        })?;
        let found = found.into_inner();
        // A folder that is there only to hold them would make the second build differ from the first.
        listing.drop_empty_folders(|path| {
            found.iter().chain(&written).any(|output| output.starts_with(root.join(path.as_path())))
        });
        let earlier = found.iter().filter(|path| !written.contains(path));
        Ok(Self { listing, outputs: earlier.map(|path| path.display().to_string()).collect() })
    }

    /// Lists a local input of `plan` again.
    pub fn again(plan: &Plan, input: Local, exclude: &[String], store: &Store) -> Result<Listing> {
        let list =
            |from: &Path| Ok(Self::list(from, exclude, plan.locations.output.as_deref(), store)?.listing);
        Listing::again(plan, input, list, store)
    }

    /// What the user may not expect. `remedy` says how to leave something out.
    pub fn warnings(&self, to: &ImagePath, remedy: &str) -> Vec<String> {
        let is_shared = |path: &ImagePath| {
            self.listing.on_disk(path).metadata().is_ok_and(|file| file.mode() & 0o044 != 0)
        };
        // Under a strict umask nothing is shared, and that says nothing of one file.
        let is_telling = is_shared(&ImagePath::default());
        let entries = self
            .listing
            .entries()
            .filter(|(path, meta)| !path.is_root() && !matches!(meta.kind, Kind::Symlink(_)));
        let mut private: Vec<&ImagePath> = Vec::new();
        for (path, _) in entries {
            let is_named_already = private.last().is_some_and(|folder| path.strip_prefix(folder).is_some());
            if !is_named_already && (PRIVATE.matches(path).next().is_some() || is_telling && !is_shared(path))
            {
                private.push(path);
            }
        }
        let private = BTreeSet::from_iter(private.iter().map(ToString::to_string));
        let private = (!private.is_empty())
            .then(|| format!("anyone with the image can read {} in /{to}; {remedy}", text::listed(&private)));
        let outputs = (!self.outputs.is_empty()).then(|| {
            format!("left out of /{to}, as images that cudaimg wrote: {}; one that `files` names itself is copied", text::listed(&self.outputs))
        });
        private.into_iter().chain(outputs).collect()
    }
}

/// With the links followed in the part of it that exists.
fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|start| {
        Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?).components().collect())
    })
}
