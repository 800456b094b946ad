//! Lists a folder's source files, without the products of earlier builds.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::util::{Exit, GitFiles, first_bytes, printable, text};

const MAX_BYTES: u64 = 4_000_000_000;
const MAX_FILES: usize = 500_000;
/// The magic bytes of an ELF file, an archive of objects, a thin archive, a fatbin and a precompiled header.
const COMPILED_MAGIC: [&[u8]; 5] = [b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"\x50\xed\x55\xba", b"gpch"];
const COMPILED_EXTENSIONS: [&str; 5] = ["o", "ptx", "cubin", "fatbin", "optixir"];
/// CMake and Meson record the compiler under these names.
const BUILD_STATE: [&str; 3] = ["CMakeCache.txt", "CMakeFiles", "meson-private"];

pub struct Sources {
    folder: PathBuf,
    /// Each folder comes before its contents.
    entries: Vec<(PathBuf, Kind)>,
    pub left_out: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Folder,
    Link,
    File,
    /// A compiled file that git tracks may be a third party's library. The copy is dated before any source.
    TrackedCompiled,
}

impl Sources {
    /// `own` are cudaimg's own folders, by their real paths.
    pub fn of(folder: &Path, own: &[PathBuf]) -> Result<Self> {
        let mut sources = Self { folder: folder.into(), entries: Vec::new(), left_out: BTreeSet::new() };
        let (mut git, mut bytes) = (GitFiles::default(), 0);
        let not_tried = |error| Exit::NotTried(format!("{error:#}; mend that, or give --in-place"));
        git.add(folder).map_err(not_tried)?;
        let mut walk = WalkDir::new(folder).min_depth(1).into_iter();
        while let Some(entry) = walk.next() {
            let entry = entry.context("cannot read the folder; --in-place needs no copy of it")?;
            let (path, is_folder) = (entry.path(), entry.file_type().is_dir());
            let name = path.strip_prefix(folder)?;
            let is_own = entry.file_name() == ".git" || own.iter().any(|own| own == path);
            let Some(kind) = (if is_own { None } else { kind_of(&entry, &git)? }) else {
                sources.left_out.extend((!is_own).then(|| printable(&name.to_string_lossy())));
                if is_folder {
                    walk.skip_current_dir();
                }
                continue;
            };
            if is_folder && path.join(".git").exists() {
                git.add(path).map_err(not_tried)?;
            }
            bytes += entry.metadata()?.len();
            sources.entries.push((name.into(), kind));
            ensure!(
                bytes <= MAX_BYTES && sources.entries.len() <= MAX_FILES,
                "{} is over the limit of {} or {MAX_FILES} files for a clean view; let git ignore the data \
                 and mount it with -v, or use --in-place",
                folder.display(),
                text::bytes(MAX_BYTES)
            );
        }
        Ok(sources)
    }

    pub(super) fn copy_to(&self, view: &Path) -> io::Result<()> {
        for (name, kind) in &self.entries {
            let (from, to) = (self.folder.join(name), view.join(name));
            match copy(&from, &to, *kind) {
                // An editor's scratch file may have gone since.
                Err(_) if from.symlink_metadata().is_err() => {}
                copied => copied?,
            }
        }
        Ok(())
    }
}

/// Returns `None` for an entry that is left out of the view.
fn kind_of(entry: &DirEntry, git: &GitFiles) -> io::Result<Option<Kind>> {
    let (path, kind) = (entry.path(), entry.file_type());
    let is_tracked = git.tracked.contains(path);
    let is_built = || {
        let has_state = kind.is_dir() && BUILD_STATE.iter().any(|name| path.join(name).exists());
        BUILD_STATE.iter().any(|name| entry.file_name() == *name)
            || has_state && !path.join("CMakeLists.txt").exists()
    };
    Ok(if !is_tracked && (git.ignored.contains(path) || is_built()) {
        None
    } else if kind.is_dir() {
        Some(Kind::Folder)
    } else if kind.is_symlink() {
        Some(Kind::Link)
    } else if kind.is_file() && is_compiled(path)? {
        is_tracked.then_some(Kind::TrackedCompiled)
    } else {
        kind.is_file().then_some(Kind::File)
    })
}

fn is_compiled(path: &Path) -> io::Result<bool> {
    let start = first_bytes(fs_err::File::open(path)?, 8)?;
    Ok(COMPILED_MAGIC.iter().any(|magic| start.starts_with(magic))
        || path
            .extension()
            .is_some_and(|extension| COMPILED_EXTENSIONS.iter().any(|known| extension == *known)))
}

/// Files keep their times, or make would regenerate files that a project ships.
fn copy(from: &Path, to: &Path, kind: Kind) -> io::Result<()> {
    let time = match kind {
        Kind::Folder => return fs_err::create_dir(to),
        Kind::Link => return fs_err::os::unix::fs::symlink(fs_err::read_link(from)?, to),
        Kind::File => fs_err::metadata(from)?.modified()?,
        Kind::TrackedCompiled => SystemTime::UNIX_EPOCH + Duration::from_secs(crate::model::DEFAULT_EPOCH),
    };
    fs_err::copy(from, to)?;
    std::fs::File::open(to)?.set_modified(time)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use itertools::Itertools;

    use super::*;

    /// Lists the view of a folder that `script` fills. Backdated files get a star.
    fn view_of(script: &str) -> String {
        let (folder, view) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("elf() {{ printf '\\177ELF' >$1; }}; {script}")]).current_dir(&folder);
        assert!(shell.output().unwrap().status.success());
        Sources::of(folder.path(), &[folder.path().join("logs")]).unwrap().copy_to(view.path()).unwrap();
        let entries = WalkDir::new(&view).sort_by_file_name().into_iter().map(Result::unwrap);
        let shown = |entry: DirEntry| {
            let age = entry.metadata().unwrap().modified().unwrap().elapsed().unwrap_or_default();
            let star = if age > Duration::from_secs(1 << 30) { "*" } else { "" };
            format!("{}{star}", entry.path().strip_prefix(&view).unwrap().display())
        };
        entries.filter(|entry| !entry.file_type().is_dir()).map(shown).join(" ")
    }

    #[test]
    fn what_a_compiler_or_cmake_made_stays_out() {
        let script = "mkdir -p out lib/CMakeFiles logs; elf app; echo '!<arch>' >lib/a.a; mkfifo pipe
            touch a.cu a.o a.ptx out/CMakeCache.txt out/Makefile logs/1.log; ln -s a.cu link
            touch lib/CMakeLists.txt lib/CMakeCache.txt lib/CMakeFiles/state";
        assert_eq!(view_of(script), "a.cu lib/CMakeLists.txt link");
    }

    #[test]
    fn git_says_what_is_ignored_and_what_must_stay() {
        let script = "git init -q; mkdir data new sub; printf 'data\\n*.stamp\\n' >.gitignore
            touch a.cu gone.cu kept.stamp; elf vendor.so; git add -f .; rm gone.cu; elf app
            touch data/big a.stamp new/b.cu new/b.stamp
            cd sub; git init -q; echo made >.gitignore; touch made c.cu";
        assert_eq!(view_of(script), ".gitignore a.cu kept.stamp new/b.cu sub/.gitignore sub/c.cu vendor.so*");
    }

    #[test]
    fn a_folder_over_the_limit_is_refused_before_any_copy() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::File::create(folder.path().join("data")).unwrap().set_len(MAX_BYTES + 1).unwrap();
        assert!(Sources::of(folder.path(), &[]).err().unwrap().to_string().contains("--in-place"));
    }
}
