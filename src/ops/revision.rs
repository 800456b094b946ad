//! Tells whether an image's recipe or pins differ from those at a git revision.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bstr::{ByteSlice, ByteVec};

use crate::model::{ImageRequest, Lock, Origin, OwnPath, Recipe, RecipeFile, recipe};
use crate::resolve::Need;
use crate::sources::{IGNORE_FILES, base_image};
use crate::util::{files, report};

/// A checkout of cudaimg keeps the built-in recipes and lock at these paths.
const SHIPPED_RECIPES: &str = "recipes";
const SHIPPED_LOCK: &str = "toolkits.lock";

/// A commit of the repository around the current folder.
pub struct Revision {
    top: PathBuf,
    commit: String,
    /// Only cudaimg's own repository has the history of the shipped recipes.
    has_shipped: bool,
    files: HashMap<PathBuf, Option<Vec<u8>>>,
    /// The pins at the revision and now, for each user lock that overrides the shipped pins.
    locks: HashMap<Option<PathBuf>, (Lock, Lock)>,
}

impl Revision {
    pub fn open(revision: &str) -> Result<Self> {
        let top = git(Path::new("."), &["rev-parse", "--show-toplevel"])
            .context("--changed-since works only inside a git repository")?;
        let top = fs_err::canonicalize(top.trim_end().to_vec().into_path_buf()?)?;
        let name = format!("{revision}^{{commit}}");
        let commit = git(&top, &["rev-parse", "--verify", "--end-of-options", &name]).with_context(|| {
            format!("git knows no commit {revision:?}; in a shallow clone, fetch it first")
        })?;
        let has_shipped = top.join(SHIPPED_LOCK).is_file() && top.join(SHIPPED_RECIPES).is_dir();
        if !has_shipped {
            report::note(
                "the recipes and pins built into cudaimg are not in this repository, and count as unchanged",
            );
        }
        let commit = commit.trim().to_str()?.to_owned();
        Ok(Self { top, commit, has_shipped, files: HashMap::new(), locks: HashMap::new() })
    }

    /// Whether a recipe file, a file that it copies, or a set of pins that `request` draws on has changed.
    pub fn has_changed(&mut self, request: &ImageRequest, user_lock: Option<&Path>) -> Result<bool> {
        for origin in &request.loaded.origins {
            let (path, now) = match origin {
                RecipeFile::File(path) => (path.clone(), fs_err::read(path)?),
                RecipeFile::Shipped(_) if !self.has_shipped => continue,
                RecipeFile::Shipped(name) => (
                    self.top.join(SHIPPED_RECIPES).join(name),
                    recipe::shipped_file(name).unwrap_or_default().into(),
                ),
            };
            if self.file(&path).map(normalized) != Some(normalized(&now)) {
                return Ok(true);
            }
        }
        let layout = base_image::path_of(&request.base.image).and_then(Path::to_str);
        // A layout's tag follows its last colon.
        let layout = layout.map(|place| place.rsplit_once(':').map_or(place, |(path, _)| path));
        let Recipe { files, steps, .. } = &request.loaded.recipe;
        let copies = files.iter().chain(steps.iter().flat_map(|step| &step.files)).map(|file| &file.origin);
        let projects =
            request.python.iter().flat_map(|python| python.sources(request.platform)).collect::<Vec<_>>();
        let mut inputs = copies
            .chain(steps.iter().flat_map(|step| &step.from))
            .chain(projects.iter().filter_map(|project| project.origin()))
            .filter_map(Origin::own_path)
            .flat_map(inputs_of)
            .chain(layout.map(PathBuf::from));
        if inputs.any(|input| self.differs_on_disk(&input.to_string_lossy())) {
            return Ok(true);
        }
        let key = user_lock.map(Path::to_owned);
        if !self.locks.contains_key(&key) {
            let locks = self.read_locks(user_lock)?;
            self.locks.insert(key.clone(), locks);
        }
        let (then, now) = &self.locks[&key];
        let needs = Need::all([request]);
        let has_steps = !request.loaded.recipe.steps.is_empty();
        Ok(Need::excerpt(&needs, then) != Need::excerpt(&needs, now) || has_steps && then.steps != now.steps)
    }

    fn read_locks(&mut self, user_lock: Option<&Path>) -> Result<(Lock, Lock)> {
        let mut now = Lock::shipped();
        let mut then = if self.has_shipped { self.lock(&self.top.join(SHIPPED_LOCK)) } else { now.clone() };
        if let Some(path) = user_lock {
            now.overlay(Lock::read_or_empty(path)?);
            // The file itself may have been deleted since.
            let mut folder = std::path::absolute(path)?;
            folder.pop();
            let real = fs_err::canonicalize(folder)?.join(path.file_name().unwrap_or_default());
            then.overlay(self.lock(&real));
        }
        Ok((then, now))
    }

    /// A lock that was absent or unreadable pinned nothing.
    fn lock(&mut self, path: &Path) -> Lock {
        self.file(path).and_then(|content| Lock::parse(&files::decode(content)).ok()).unwrap_or_default()
    }

    /// A file's content at the revision, if it was there.
    fn file(&mut self, path: &Path) -> Option<&[u8]> {
        let read = || {
            let mut name = OsStr::new(&self.commit).to_owned();
            name.extend([OsStr::new(":"), path.strip_prefix(&self.top).ok()?.as_os_str()]);
            git(&self.top, &[OsStr::new("cat-file"), OsStr::new("blob"), &name]).ok()
        };
        self.files.entry(path.to_owned()).or_insert_with(read).as_deref()
    }

    /// A path that is untracked, ignored or outside the repository counts as changed.
    fn differs_on_disk(&self, path: &str) -> bool {
        let is_empty = |arguments: &[&str]| git(&self.top, arguments).is_ok_and(|names| names.is_empty());
        !(is_empty(&["diff", "--name-only", &self.commit, "--", path])
            && is_empty(&["ls-files", "--others", "--", path]))
    }
}

/// The paths that decide what an entry of `files` copies.
fn inputs_of(file: &OwnPath) -> impl Iterator<Item = PathBuf> {
    let links =
        walkdir::WalkDir::new(&file.from).into_iter().flatten().filter(|entry| entry.path_is_symlink());
    let followed = links.flat_map(|link| link.path().canonicalize());
    let followed = followed
        .filter(|real| !real.starts_with(&file.from) && (file.outside || real.starts_with(&file.folder)));
    let ignore_files =
        Path::new(&file.from).is_dir().then(|| IGNORE_FILES.map(|name| file.folder.join(name)));
    followed.chain(ignore_files.into_iter().flatten()).chain([PathBuf::from(&file.from)])
}

/// A recipe without its comments and line ends. Numbers stay as written, so that 12.1 and 12.10 differ.
fn normalized(content: &[u8]) -> Option<serde_json::Value> {
    use toml::de::DeValue;

    fn plain(value: &DeValue) -> serde_json::Value {
        match value {
            DeValue::Table(table) => {
                table.iter().map(|(key, value)| (key.get_ref().to_string(), plain(value.get_ref()))).collect()
            }
            DeValue::Array(items) => items.iter().map(|item| plain(item.get_ref())).collect(),
            scalar => format!("{scalar:?}").into(),
        }
    }
    let text = files::decode(content).replace("\r\n", "\n");
    Some(plain(&DeValue::Table(toml::de::DeTable::parse(&text).ok()?.into_inner())))
}

fn git(folder: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let output = Command::new("git").arg("--literal-pathspecs").args(arguments).current_dir(folder).output();
    let output = output.context("cannot run git; is it installed?")?;
    ensure!(output.status.success(), "{}", output.stderr.trim().as_bstr());
    Ok(output.stdout)
}
