//! A user's own files and folders, as `files` and `--app` copy them.

mod credentials;
mod dockerignore;
mod exclude;
mod links;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::listing::{Listing, Step};
use crate::cache::Store;
use crate::model::recipe::CopiedFile;
use crate::model::{ImagePath, Local, Plan};
use crate::oci::{self, Kind};
use crate::util::{files, text};
use credentials::Secret;
pub use credentials::is_credential;
use dockerignore::DockerIgnore;
pub use dockerignore::IGNORE_FILES;
use exclude::Exclude;
use links::Links;

pub struct OwnFiles {
    pub listing: Listing,
    left_out: BTreeMap<Reason, BTreeSet<String>>,
}

/// Why something is left out that `exclude` does not name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Credential,
    VersionControl,
    Ignored,
    LocalVenv,
    EarlierImage,
}

impl OwnFiles {
    /// Lists what an entry of `files` copies. Nothing of the cache or of `output` is listed.
    pub fn list(file: &CopiedFile, output: Option<&Path>, store: &Store) -> Result<Self> {
        let root = fs_err::canonicalize(&file.from)?;
        let exclude = Exclude::new(&file.exclude)?;
        let contexts = [&file.folder, &root].into_iter().dedup().filter(|_| root.is_dir());
        let ignores: Vec<_> =
            contexts.map(|folder| DockerIgnore::read(folder, &root)).flatten_ok().try_collect()?;
        let links = Links { root: &root, within: (!file.outside).then_some(&file.folder) };
        let own_folders = store.folders().into_iter().chain([store.view_dir()]).chain(output.map(Into::into));
        let written: Vec<_> = own_folders.map(|path| files::real_path(&path)).try_collect()?;

        let mut left_out = Vec::new();
        let mut listing = Listing::walk(&root, |path, kind| {
            let on_disk = root.join(path.as_path());
            if exclude.matches(path)
                || path.name().starts_with(oci::TEMP_PREFIX.as_bytes())
                || written.contains(&on_disk)
            {
                return Ok(Step::Skip);
            }
            let is_ignored = ignores
                .iter()
                .any(|rules| rules.ignores(path) && !(kind.is_dir() && rules.may_keep_below(path)));
            let mut reason = reason_to_leave_out(&on_disk, &root).or(is_ignored.then_some(Reason::Ignored));
            let step = if reason.is_none() && kind.is_symlink() { links.step(path)? } else { Step::Keep };
            if matches!(step, Step::Follow) {
                let real = fs_err::canonicalize(&on_disk)?;
                reason = written
                    .contains(&real)
                    .then_some(Reason::EarlierImage)
                    .or(reason_to_leave_out(&real, &root));
            }
            left_out.extend(reason.map(|reason| (reason, path.clone())));
            Ok(if reason.is_some() { Step::Skip } else { step })
        })?;
        exclude.check_spelling(&root, &listing)?;
        if root.is_dir() {
            left_out.extend(
                drop_credentials(&mut listing, store)?.into_iter().map(|path| (Reason::Credential, path)),
            );
        }

        // A folder that is there only to hold an image would make the second build differ from the first.
        let images = left_out.iter().filter(|(reason, _)| *reason == Reason::EarlierImage);
        let outputs = images.map(|(_, path)| root.join(path.as_path())).chain(written).collect_vec();
        listing.drop_empty_folders(|path| {
            ignores.iter().any(|rules| rules.ignores(path))
                || outputs.iter().any(|output| output.starts_with(root.join(path.as_path())))
        });

        let mut own = Self { listing, left_out: BTreeMap::new() };
        for (reason, path) in left_out {
            own.left_out.entry(reason).or_default().insert(path.to_string());
        }
        ensure!(
            own.left_out.is_empty() || own.listing.entries().count() > 1,
            "all that {} holds is left out, {}",
            root.display(),
            own.reasons().join(", and ")
        );
        Ok(own)
    }

    /// Lists what `--app` names, whose links may lead anywhere.
    pub fn of_app(path: &Path, output: Option<&Path>, store: &Store) -> Result<Self> {
        let folder = fs_err::canonicalize(path).context("cannot read what --app names")?;
        let from = folder
            .to_str()
            .with_context(|| format!("the name of {} is not UTF-8; rename it", path.display()))?;
        let file =
            CopiedFile { from: from.into(), to: String::new(), outside: true, exclude: Vec::new(), folder };
        Self::list(&file, output, store)
    }

    /// Lists a local input of `plan` again, which must still be what was planned.
    pub fn again(plan: &Plan, input: Local, store: &Store) -> Result<Listing> {
        let entries = plan.locations.recipe.iter().flat_map(|loaded| &loaded.recipe.files);
        let entry = plan.files.iter().zip(entries).find(|(planned, _)| planned.from.sha256 == input.sha256);
        let output = plan.locations.output.as_deref();
        let list = |path: &Path| match entry {
            Some((_, file)) => Self::list(file, output, store),
            None => Self::of_app(path, output, store),
        };
        Listing::again(plan, input, |path| Ok(list(path)?.listing), store)
    }

    /// Names the files left out of the folder that becomes `to`, and those that only their owner can read here.
    pub fn warnings(&self, to: &ImagePath) -> Vec<String> {
        let is_shared = |path: &ImagePath| {
            self.listing.on_disk(path).metadata().is_ok_and(|file| file.mode() & 0o044 != 0)
        };
        let files = self
            .listing
            .entries()
            .filter(|(path, meta)| !path.is_root() && matches!(meta.kind, Kind::File { .. }));
        // Under a strict umask nothing is shared, which says nothing of one file.
        let is_telling = is_shared(&ImagePath::default());
        let private = BTreeSet::from_iter(
            files.filter(|(path, _)| is_telling && !is_shared(path)).map(|(path, _)| path.to_string()),
        );
        let private = (!private.is_empty()).then(|| {
            format!(
                "anyone with the image can read {} in /{to}, which only you can read here",
                text::listed(&private)
            )
        });
        self.reasons().map(|reason| format!("left out of /{to}, {reason}")).chain(private).collect()
    }

    fn reasons(&self) -> impl Iterator<Item = String> {
        self.left_out.iter().map(|(reason, paths)| {
            let (listed, remedy) =
                (text::listed(paths), "an entry of `files` that names one itself packs it");
            match reason {
                Reason::Credential => format!("as credentials: {} ({remedy})", paths.iter().join(", ")),
                Reason::VersionControl => format!("as version control: {listed}"),
                Reason::Ignored => format!("as .dockerignore lists them: {listed}"),
                Reason::LocalVenv => format!("as environments of this machine's Python: {listed}"),
                Reason::EarlierImage => format!("as images that cudaimg wrote: {listed} ({remedy})"),
            }
        })
    }
}

fn reason_to_leave_out(path: &Path, root: &Path) -> Option<Reason> {
    if credentials::is_version_control(path) {
        Some(Reason::VersionControl)
    } else if credentials::has_credential_name(path) {
        Some(Reason::Credential)
    } else if !path.is_dir() && !oci::is_archive_name(path) {
        None
    } else if links::is_local_venv(path, root) {
        Some(Reason::LocalVenv)
    } else {
        oci::is_own_output(path).then_some(Reason::EarlierImage)
    }
}

/// Drops and returns the files whose content is a credential. Fails at a secret inside any other file.
fn drop_credentials(listing: &mut Listing, store: &Store) -> Result<Vec<ImagePath>> {
    let found = listing.search("secrets", store, credentials::secret_in)?;
    let embedded = found.iter().filter(|(_, secret)| *secret == Secret::Embedded);
    let embedded = BTreeSet::from_iter(embedded.map(|(path, _)| listing.on_disk(path).display().to_string()));
    ensure!(
        embedded.is_empty(),
        "anyone with the image could read the key, token or login in {}; take it out, and pass it with \
         `cudaimg run -e NAME`, or list the file in `exclude` or .dockerignore. An entry of `files` that names the file itself packs it",
        text::printable(&text::listed(&embedded))
    );
    let paths = BTreeSet::from_iter(found.into_iter().map(|(path, _)| path));
    listing.retain(|path| !paths.contains(path));
    Ok(paths.into_iter().collect())
}
