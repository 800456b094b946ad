//! The locks that apply to a recipe, and their precedence.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};

use super::{Lock, PinSet, PinSets, release_set, runfile_set};
use crate::model::platform::Platform;
use crate::model::recipe::{self, LoadedRecipe};
use crate::model::source_kind::SourceKind;
use crate::model::version::Version;
use crate::util::report;

/// The recipe's own lock overrides the shipped lock, which overrides the user's lock of first-use pins.
pub struct Locks {
    user: Lock,
    pub own: Option<OwnLock>,
    pub locked: bool,
    /// Sets of system packages that `--packages` has extended, which override all the others.
    pub extended: PinSets,
    /// Whether the lock of a project keeps the user's pins out of the merged lock.
    ignores_user: bool,
    /// The merged lock is cached, because merging copies every shipped pin.
    merged: OnceLock<Lock>,
}

/// The file of `--lock`, or the one beside a user's recipe.
pub struct OwnLock {
    pub path: PathBuf,
    pub lock: Lock,
    pub is_beside_recipe: bool,
}

impl Locks {
    pub fn open(loaded: &LoadedRecipe, lock_flag: Option<&Path>, locked: bool) -> Result<Self> {
        // A mistyped `--lock` must not quietly build from the shipped pins.
        if let Some(path) = lock_flag.filter(|path| !path.exists()) {
            let (path, recipe) = (path.display(), &loaded.name);
            bail!("there is no lock {path}; `cudaimg lock {recipe} --lock {path}` makes it");
        }
        let mut locks = Self::for_writing(Some(loaded), lock_flag, locked)?;
        // The user's pins differ between machines, so they must not fill the gaps of a project's lock.
        locks.ignores_user = locks.beside_recipe().is_some() || locked && lock_flag.is_some();
        if locks.ignores_user {
            locks.user = Lock::default();
        }
        Ok(locks)
    }

    /// Like `open`, but the own lock need not exist yet. With no recipe, the user's lock is not read.
    pub fn for_writing(
        loaded: Option<&LoadedRecipe>,
        lock_flag: Option<&Path>,
        locked: bool,
    ) -> Result<Self> {
        let beside = loaded.and_then(|loaded| Some(loaded.path.as_ref()?.with_extension("lock")));
        let own = lock_flag.map(Path::to_owned).or(beside).map(|path| {
            let lock = Lock::read_or_empty(&path)?;
            anyhow::Ok(OwnLock { lock, path, is_beside_recipe: lock_flag.is_none() })
        });
        let user = user_lock_path().ok().filter(|_| loaded.is_some()).map(|path| Lock::read_or_empty(&path));
        let user = user.transpose()?.unwrap_or_default();
        let (extended, ignores_user, merged) = Default::default();
        Ok(Self { user, own: own.transpose()?, locked, extended, ignores_user, merged })
    }

    /// The file of `--lock`, or where the lock beside a user's recipe would be.
    pub fn own_path(&self) -> Option<&Path> {
        self.own.as_ref().map(|own| own.path.as_path())
    }

    /// The lock beside a user's recipe, if that file exists.
    pub fn beside_recipe(&self) -> Option<&OwnLock> {
        self.own.as_ref().filter(|own| own.is_beside_recipe && own.path.exists())
    }

    /// The sources from which the own lock pins the toolkit, or else the runfiles that a user's recipe names.
    pub fn preferred_sources(&self, loaded: &LoadedRecipe) -> Vec<SourceKind> {
        let pinned = self.pinned_sources(&loaded.version);
        if pinned.is_empty() && names_own_runfiles(loaded) { vec![SourceKind::Runfile] } else { pinned }
    }

    fn pinned_sources(&self, version: &Version) -> Vec<SourceKind> {
        let Some(OwnLock { lock, .. }) = &self.own else { return Vec::new() };
        let sets = Platform::ALL.into_iter().flat_map(|platform| {
            [
                (SourceKind::Runfile, &lock.runfiles, runfile_set(version, platform)),
                (SourceKind::Wheels, &lock.wheels, release_set(version, platform)),
                (SourceKind::Redist, &lock.redist, release_set(version, platform)),
                (SourceKind::Conda, &lock.conda, release_set(version, platform)),
            ]
        });
        sets.filter(|(_, table, set)| table.contains_key(set)).map(|(source, ..)| source).collect()
    }

    pub fn merged(&self) -> &Lock {
        self.merged.get_or_init(|| self.merge())
    }

    pub fn user(&self) -> &Lock {
        &self.user
    }

    pub fn user_mut(&mut self) -> &mut Lock {
        self.merged.take();
        &mut self.user
    }

    /// Puts a set of system packages in place of the locks' own, for this build.
    pub fn override_with(&mut self, name: &str, set: PinSet) {
        if self.ignores_user {
            self.user = Lock::default();
        }
        self.merged.take();
        self.extended.insert(name.to_owned(), set);
    }

    fn merge(&self) -> Lock {
        // The user's lock only adds a SHA-256 to runfiles that another lock pins.
        let mut merged = Lock { runfiles: PinSets::new(), ..self.user.clone() };
        merged.overlay(Lock::shipped());
        merged.overlay(self.own.as_ref().map(|own| own.lock.clone()).unwrap_or_default());
        merged.debs.extend(self.extended.clone());
        let runfiles = merged.runfiles.values_mut().flat_map(|set| &mut set.pins);
        for pin in runfiles.filter(|pin| pin.sha256.is_none()) {
            let mut recorded = self.user.runfiles.values().flat_map(|set| &set.pins);
            if let Some(known) = recorded.find(|known| known.file == pin.file && known.md5 == pin.md5) {
                (pin.sha256, pin.size) = (known.sha256, known.size.or(pin.size));
            }
        }
        merged
    }

    /// Keeps other processes from changing the user's lock until the returned file is dropped.
    pub fn claim_user_lock(&mut self) -> Result<File> {
        let path = user_lock_path()?;
        let claim = || {
            fs_err::create_dir_all(path.parent().unwrap_or(&path))?;
            let file = File::create(path.with_extension("claim"))?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                report::note("Waiting for another cudaimg to record its pins");
                file.lock()?;
            }
            std::io::Result::Ok(file)
        };
        let claim = claim().with_context(|| {
            let path = path.display();
            format!("cannot record pins in {path}; set XDG_DATA_HOME, or use `cudaimg lock --lock FILE`")
        })?;
        *self.user_mut() = Lock::read_or_empty(&path)?;
        Ok(claim)
    }
}

fn names_own_runfiles(loaded: &LoadedRecipe) -> bool {
    let is_other = |shipped: LoadedRecipe| shipped.recipe.runfile.urls != loaded.recipe.runfile.urls;
    loaded.path.is_some() && recipe::load(&loaded.version.series()).is_ok_and(is_other)
}

pub fn user_lock_path() -> Result<PathBuf> {
    let folder = dirs::data_dir().context("there is no home folder for your lock; set XDG_DATA_HOME")?;
    Ok(folder.join("cudaimg/pins.lock"))
}
