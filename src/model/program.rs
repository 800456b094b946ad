//! The program that `--app` names, and the components that provide its libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use bstr::ByteSlice;
use itertools::Itertools;

use super::globs::Globs;
use super::path::ImagePath;
use super::platform::Platform;
use super::recipe::Component;
use super::record::Settings;

pub const GLIBC: &[&str] = &["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
pub const APP_FOLDER: &str = "/app";
/// The user and group that containers run as; distroless images use the same number.
pub const APP_USER: u64 = 65532;

/// A compiled program, or a folder that contains one.
#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    /// The destination of `path` in the image.
    pub to: ImagePath,
    /// The libraries outside `path` that are found through RPATH or RUNPATH, by their `DT_NEEDED` names.
    pub libraries: BTreeMap<String, PathBuf>,
    /// The needed libraries that the image must provide.
    pub needed: BTreeSet<String>,
    /// The executables by their paths in the image. The platform is `None` if CUDA does not support it.
    pub programs: BTreeMap<ImagePath, Option<Platform>>,
}

impl Program {
    /// The platform of the first executable that has one.
    pub fn platform(&self) -> Option<Platform> {
        self.programs.values().find_map(|platform| *platform)
    }

    /// The components that provide a library in `needed`.
    pub fn components(&self, known: &BTreeMap<String, Component>) -> Result<Vec<String>> {
        let globs = Self::toolkit_paths(known)?;
        let paths = self.needed.iter().map(|name| ImagePath::lexical(&format!("lib64/{name}"))).collect_vec();
        Ok(paths.iter().flat_map(|path| globs.matches(path)).map(|&name| name.clone()).collect())
    }

    /// Maps the toolkit's paths to their components, assuming that libraries are in `lib64`.
    pub fn toolkit_paths(known: &BTreeMap<String, Component>) -> Result<Globs<&String>> {
        Globs::new(known.iter().flat_map(|(name, component)| {
            let globs = component.paths.iter().chain(&component.expect);
            globs.map(move |glob| (glob.replace("{lib}", "lib64"), name))
        }))
    }

    /// The recipe's settings, with the program as entry point and a user other than root.
    pub fn settings(&self, own: Settings, platform: Platform) -> Result<Settings> {
        let entrypoint = match own.entrypoint {
            Some(entrypoint) => entrypoint,
            None => vec![self.only_program(platform)?],
        };
        Ok(Settings {
            entrypoint: Some(entrypoint),
            user: own.user.or_else(|| Some(format!("{APP_USER}:{APP_USER}"))),
            workdir: own.workdir.or_else(|| Some(APP_FOLDER.to_owned())),
            ..own
        })
    }

    fn only_program(&self, platform: Platform) -> Result<String> {
        let given = self.path.display();
        let native = self.programs.iter().filter(|(_, own)| **own == Some(platform)).map(|(path, _)| path);
        match (&native.collect_vec()[..], self.platform()) {
            ([only], _) => match only.as_bytes().to_str() {
                Ok(path) => Ok(format!("/{path}")),
                Err(_) => bail!("rename /{only}: an entry point's name must be UTF-8"),
            },
            ([], Some(other)) => bail!("{given} is compiled for {other}, not {platform}; change --platform"),
            ([], None) if !self.programs.is_empty() => {
                bail!("{given} is compiled for a processor that CUDA has no toolkit for")
            }
            ([], None) => bail!("--app takes a program, and {given} has only libraries or object files"),
            (several, _) => bail!(
                "{given} holds several programs ({}); choose one in a recipe, as in entrypoint = [\"/{}\"]",
                several.iter().map(|path| format!("/{path}")).join(", "),
                several[0]
            ),
        }
    }
}
