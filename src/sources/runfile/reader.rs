//! NVIDIA's runfiles as a source of entries: runfiles inside runfiles, and patches.

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bstr::ByteSlice;
use indicatif::ProgressBar;

use super::makeself::{self, Expansion};
use super::patch::{self, PatchManifest};
use crate::model::lock::role;
use crate::model::{Globs, ImagePath, Version};
use crate::oci::{Body, Entry, Kind, Meta, Visit};
use crate::util::{files, pattern};

/// NVIDIA's runfiles nest only one level deep.
const MAX_NESTING: usize = 3;

// The paths that hold the toolkit's version: the runtime library, and the toolkit's inner runfile.
// Other folders, such as Nsight's, have runtimes of other versions.
pattern!(VERSIONED = r"^(?:builds/(?:cuda-toolkit|cuda_cudart)/)?(?:targets/[^/]+/)?lib(?:64)?"
    r"/libcudart\.so\.(\d+\.\d+\.\d+)$"
    r"|^run_files/cuda(?:toolkit_|-linux\.|-linux\d*-rel-)(\d+\.\d+\.\d+)[^/]*$");

/// A runfile on disk with a valid header.
pub struct Runfile<'a> {
    path: &'a Path,
    name: String,
    size: u64,
}

impl<'a> Runfile<'a> {
    /// Checks the header, and refuses a truncated file, a web page or a driver's installer. Messages call the
    /// file `name`.
    pub fn open(path: &'a Path, name: impl ToString) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        let (name, size) = (name.to_string(), file.metadata()?.len());
        makeself::Header::read(&name, &mut BufReader::new(file), size)?;
        Ok(Self { path, name, size })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Visits the payload. A member that matches a glob of `nested` appears as a folder.
    pub fn read(&self, nested: &[String], progress: &ProgressBar, visit: Visit) -> Result<()> {
        let nested = Globs::new(nested.iter().map(|glob| (glob, ())))?;
        let walk = Walk { nested, expansion: Expansion::of_file(self.size) };
        let mut file = progress.wrap_read(fs_err::File::open(self.path)?);
        walk.read(&self.name, &mut file, self.size, &ImagePath::default(), 0, visit)
    }

    /// Parses a patch's manifest. The whole patch is read, because the manifest may follow the files it
    /// names.
    pub fn patch_manifest(&self) -> Result<PatchManifest> {
        let (mut text, mut members) = (Vec::new(), Vec::new());
        self.read(&[], &ProgressBar::hidden(), &mut |entry| {
            members.extend((entry.meta.kind != Kind::Dir).then(|| entry.path.clone()));
            if entry.path.as_bytes() == patch::MANIFEST.as_bytes() {
                text = entry.read_all()?;
            }
            Ok(())
        })?;
        Ok(PatchManifest::parse(&text, &members))
    }

    /// Visits a patch. The files that its manifest installs appear at their destinations below `CUDADIR/`.
    pub fn read_patch(&self, manifest: &PatchManifest, progress: &ProgressBar, visit: Visit) -> Result<()> {
        self.read(&[], progress, &mut |entry| {
            visit(renamed(entry, |path| Ok(manifest.destination(&path)?.unwrap_or(path)))?)
        })
    }

    /// Tells by the content whether the runfile is a toolkit, a patch, an SDK or tools.
    pub fn role(&self) -> Result<&'static str> {
        let mut has_builds = false;
        let found = self.find(|path| {
            let top = path.parts().next().unwrap_or_default();
            has_builds |= top == b"builds";
            match top {
                b"payload" => Some(role::PATCH),
                b"sdk" | b"install-sdk-linux.pl" => Some(role::SDK),
                b"CUPTI" | b"Debugger" | b"NVML" => Some(role::TOOLS),
                b"run_files" => Some(role::TOOLKIT),
                _ => (path.name() == b"nvcc" || version_in(path).is_some()).then_some(role::TOOLKIT),
            }
        })?;
        // From 10.1 on, a patch is laid out as a toolkit with no compiler and no runtime.
        found.or(has_builds.then_some(role::PATCH)).with_context(|| {
            format!("{} is a makeself archive, but holds no CUDA toolkit, patch, SDK or tools", self.name)
        })
    }

    /// The toolkit's version, from the first path that holds one.
    pub fn version(&self) -> Result<Option<Version>> {
        self.find(version_in)
    }

    /// Fails if the payload is damaged or is of another version.
    pub fn diagnose(&self, expected: &Version) -> Result<()> {
        let mut checked = false;
        self.read(&[], &ProgressBar::hidden(), &mut |entry| {
            checked = checked || self.check_version(&entry.path, expected)?;
            Ok(())
        })
    }

    /// Whether the member's path holds the expected version. Another version is an error.
    pub fn check_version(&self, member: &ImagePath, expected: &Version) -> Result<bool> {
        let Some(found) = version_in(member) else { return Ok(false) };
        let (name, found, expected) = (&self.name, found.series(), expected.series());
        ensure!(
            found == expected,
            "{name} is the runfile of CUDA {found}, not of {expected}; build it with the recipe {found}"
        );
        Ok(true)
    }

    /// Returns the first result of `test`, and stops reading there.
    fn find<T>(&self, mut test: impl FnMut(&ImagePath) -> Option<T>) -> Result<Option<T>> {
        let mut answer = None;
        let outcome = self.read(&[], &ProgressBar::hidden(), &mut |entry| {
            answer = test(&entry.path);
            if answer.is_some() { Err(anyhow!("found")) } else { Ok(()) }
        });
        if answer.is_some() { Ok(answer) } else { outcome.map(|()| None) }
    }
}

/// The toolkit's version, if the path holds one.
pub fn version_in(path: &ImagePath) -> Option<Version> {
    let path = path.as_bytes().to_str().ok()?;
    let (_, [version]) = VERSIONED.captures(path)?.extract();
    version.parse().ok()
}

/// Reads a runfile and the runfiles inside it.
struct Walk {
    nested: Globs<()>,
    expansion: Expansion,
}

impl Walk {
    fn read(
        &self,
        name: &str,
        stream: &mut dyn Read,
        size: u64,
        folder: &ImagePath,
        depth: usize,
        visit: Visit,
    ) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "{name} is nested deeper than the limit of {MAX_NESTING} runfiles");
        makeself::read(name, stream, size, &self.expansion, &mut |entry| {
            let entry = renamed(entry, |path| folder.join(path.as_bytes()))?;
            match entry.meta.kind {
                Kind::File { size } if self.nested.matches(&entry.path).next().is_some() => {
                    let Entry { path, meta, body } = entry;
                    let inner = format!("{path} in {name}");
                    let mut rest = body.reader();
                    let start = files::first_bytes(&mut rest, makeself::MAX_HEADER_BYTES)?;
                    let is_runfile = makeself::Header::read(&inner, &mut &start[..], size).is_ok();
                    let mut whole = start.chain(rest);
                    // Only a damaged toolkit stops the build. Any other file is later reported as having no
                    // rule.
                    if !is_runfile && version_in(&path).is_none() {
                        return visit(Entry { path, meta, body: Body::Plain(&mut whole) });
                    }
                    visit(Entry { path: path.clone(), meta: Meta::dir(), body: Body::Empty })?;
                    self.read(&inner, &mut whole, size, &path, depth + 1, visit)
                }
                _ => visit(entry),
            }
        })
    }
}

fn renamed<'e>(mut entry: Entry<'e>, rename: impl Fn(ImagePath) -> Result<ImagePath>) -> Result<Entry<'e>> {
    entry.path = rename(entry.path)?;
    if let Kind::Hardlink(target) = entry.meta.kind {
        entry.meta.kind = Kind::Hardlink(rename(target)?);
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::runfile::makeself::runfile;

    fn with_runfile<T>(bytes: &[u8], work: impl FnOnce(Runfile) -> Result<T>) -> Result<T> {
        let file = tempfile::NamedTempFile::new()?;
        fs_err::write(file.path(), bytes)?;
        work(Runfile::open(file.path(), "x.run")?)
    }

    #[test]
    fn nesting_has_a_limit() {
        let nest = |depth| (0..depth).fold(runfile(&[]), |inner, _| runfile(&[("a.run", &inner)]));
        let count_members = |file: Runfile| {
            let mut count = 0;
            file.read(&["**".into()], &ProgressBar::hidden(), &mut |_| {
                count += 1;
                Ok(())
            })?;
            Ok(count)
        };
        assert_eq!(with_runfile(&nest(3), count_members).unwrap(), 3);
        assert!(
            with_runfile(&nest(4), count_members).unwrap_err().to_string().contains("limit of 3 runfiles")
        );
    }

    #[test]
    fn roles_are_told_by_content() {
        for (member, expected) in [
            ("bin/nvcc", role::TOOLKIT),
            ("run_files/getpass", role::TOOLKIT),
            ("builds/cuda_nvcc/bin/nvcc", role::TOOLKIT),
            ("builds/cublas/lib64/libcublas.so", role::PATCH),
            ("payload/install_manifest", role::PATCH),
            ("sdk/C/Makefile", role::SDK),
            ("NVML/nvml.h", role::TOOLS),
        ] {
            let file = runfile(&[("README", b""), (member, b"")]);
            assert_eq!(with_runfile(&file, |file| file.role()).unwrap(), expected);
        }
        assert!(with_runfile(&runfile(&[("game", b"")]), |file| file.role()).is_err());
    }

    #[test]
    fn names_tell_the_version() {
        let of = |path| version_in(&ImagePath::new(path).unwrap()).map(|version| version.to_string());
        assert_eq!(of("lib/libcudart.so.3.0.14").unwrap(), "3.0.14");
        assert_eq!(of("run_files/cuda-linux64-rel-8.0.61-21551265.run").unwrap(), "8.0.61");
        assert_eq!(of("run_files/cuda-linux.9.1.85-23083092.run").unwrap(), "9.1.85");
        assert_eq!(of("builds/cuda_cudart/targets/x86_64-linux/lib/libcudart.so.11.0"), None);
        assert_eq!(of("builds/cuda_cudart/targets/sbsa-linux/lib/libcudart.so.13.5.37").unwrap(), "13.5.37");
        assert_eq!(of("builds/nsight_systems/lib/libcudart.so.10.0.130"), None);
    }
}
