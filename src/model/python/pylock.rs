//! `pylock.toml`, the lock format of PEP 751.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use pep508_rs::pep440_rs::VersionSpecifiers;
use regex::Captures;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use url::Url;

use super::OWN_WHEEL;
use super::indexes::path_of;
use super::syntax::{marker, package_name};
use super::target::PythonTarget;
use super::wheel_name::{WheelName, file_name};
use crate::model::digest::Sha256;
use crate::model::lock::Pin;
use crate::util::{Address, files, pattern};

const MAX_BYTES: u64 = 16 << 20;

/// Only the fields that decide the choice of wheels are serialized.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Pylock {
    lock_version: String,
    requires_python: Option<String>,
    environments: Option<Vec<String>>,
    #[serde(default)]
    default_groups: Vec<String>,
    #[serde(default)]
    packages: Vec<Package>,
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Package {
    name: String,
    marker: Option<String>,
    requires_python: Option<String>,
    #[serde(default)]
    wheels: Vec<File>,
    archive: Option<File>,
    #[serde(skip_serializing)]
    vcs: Option<IgnoredAny>,
    #[serde(skip_serializing)]
    directory: Option<IgnoredAny>,
}

#[derive(Debug, Deserialize, Serialize)]
struct File {
    name: Option<String>,
    #[serde(skip_serializing)]
    url: Option<Address>,
    #[serde(skip_serializing)]
    path: Option<PathBuf>,
    size: Option<u64>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

/// A wheel that is compatible with the image. The pin may still lack the size or the hash.
#[derive(Clone)]
pub struct OfferedWheel {
    pub pin: Pin,
    pub address: Option<Url>,
}

impl Pylock {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, MAX_BYTES)?;
        let lock: Self = toml::from_str(&text).map_err(|error| {
            // The parser's own error would quote the line, which may hold a login.
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow::anyhow!("{}:{line}: it is no pylock.toml: {}", path.display(), error.message())
        })?;
        ensure!(
            lock.lock_version.split('.').next() == Some("1"),
            "{} has lock-version {:?}, and this cudaimg reads version 1",
            path.display(),
            lock.lock_version
        );
        Ok(Self { folder: std::path::absolute(path)?.with_file_name(""), ..lock })
    }

    /// Returns the compatible wheels, best first, of each package that applies to `target` and is not excluded.
    pub fn wheels(
        &self,
        target: &PythonTarget,
        exclude: &BTreeSet<String>,
    ) -> Result<Vec<Vec<OfferedWheel>>> {
        check_python(self.requires_python.as_deref(), "it", target)?;
        if let Some(environments) = self.environments.as_ref().filter(|all| !all.is_empty()) {
            let fits: Vec<_> =
                environments.iter().map(|marker| self.evaluate(marker, target)).try_collect()?;
            ensure!(fits.contains(&true), "none of its `environments` is {target}; write it again for that");
        }
        let mut chosen = BTreeMap::new();
        for package in &self.packages {
            let name = package_name(&package.name)?;
            let applies = || package.marker.as_ref().map_or(Ok(true), |marker| self.evaluate(marker, target));
            if exclude.contains(&name) || !applies()? {
                continue;
            }
            check_python(package.requires_python.as_deref(), &name, target)?;
            let wheels = self.wheels_of(package, &name, target)?;
            ensure!(chosen.insert(name.clone(), wheels).is_none(), "it lists {name} twice for {target}");
        }
        Ok(chosen.into_values().collect())
    }

    /// The names of all packages, whatever their markers.
    pub fn names(&self) -> BTreeSet<String> {
        self.packages.iter().filter_map(|package| package_name(&package.name).ok()).collect()
    }

    /// The local files for which the lock lists no hash.
    pub fn unhashed_paths(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.packages.iter().flat_map(Package::files).filter(|file| file.hashes.is_empty());
        files.filter_map(|file| path_of(&self.address_of(file)?))
    }

    /// The URL of the file with this name.
    pub fn address(&self, name: &str) -> Option<Url> {
        let mut files = self.packages.iter().flat_map(Package::files);
        self.address_of(files.find(|file| file.name() == name)?)
    }

    fn wheels_of(&self, package: &Package, name: &str, target: &PythonTarget) -> Result<Vec<OfferedWheel>> {
        let remedy = format!("leave it out with `exclude`, or {OWN_WHEEL}");
        ensure!(
            package.vcs.is_none(),
            "{name} is in version control, and cudaimg installs only wheels; {remedy}"
        );
        ensure!(
            package.directory.is_none(),
            "{name} is an editable package or a folder of source code; copy it with `files` and {remedy}"
        );
        let mut ranked = Vec::new();
        for file in package.files().filter(|file| file.name().ends_with(".whl")) {
            let wheel = WheelName::parse(&file.name())?;
            ensure!(wheel.name == name, "{} is listed as a wheel of {name}", wheel.file);
            let Some(rank) = target.rank(&wheel) else { continue };
            let sha256 = file.hashes.get("sha256").map(|hash| hash.parse::<Sha256>()).transpose()?;
            ensure!(sha256.is_some() || file.hashes.is_empty(), "{} has hashes, but no SHA-256", wheel.file);
            let pin = Pin { size: file.size, sha256, ..Pin::new(name, &wheel.version, &wheel.file) };
            ranked.push((rank, OfferedWheel { pin, address: self.address_of(file) }));
        }
        ensure!(!ranked.is_empty(), "{name} has no wheel for {target}; {OWN_WHEEL}");
        ranked.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
        Ok(ranked.into_iter().map(|(_, wheel)| wheel).collect())
    }

    fn address_of(&self, file: &File) -> Option<Url> {
        let on_disk = file.path.as_ref().and_then(|path| Url::from_file_path(self.folder.join(path)).ok());
        on_disk.or_else(|| file.url())
    }

    /// Evaluates a marker with no extras and with the default dependency groups.
    fn evaluate(&self, text: &str, target: &PythonTarget) -> Result<bool> {
        // `pep508_rs` does not know `extras` and `dependency_groups`, so each test of those is replaced
        // by a marker that is always true or always false.
        pattern!(IN_SET = r#"['"]([\w.-]*)['"]\s*(not\s+)?in\s+(extras|dependency_groups)\b"#);
        let rewritten = IN_SET.replace_all(text, |found: &Captures| {
            let group = package_name(&found[1]).ok();
            let is_default = self.default_groups.iter().any(|default| package_name(default).ok() == group);
            let is_in = &found[3] != "extras" && is_default;
            if is_in == found.get(2).is_none() { "os_name == 'posix'" } else { "os_name != 'posix'" }
        });
        Ok(marker(&rewritten)?.evaluate(&target.markers, &[]))
    }
}

impl Package {
    fn files(&self) -> impl Iterator<Item = &File> {
        self.wheels.iter().chain(&self.archive)
    }
}

impl File {
    fn url(&self) -> Option<Url> {
        Url::parse(self.url.as_ref()?.expose()).ok()
    }

    fn name(&self) -> String {
        let of_path = || Some(self.path.as_ref()?.file_name()?.to_string_lossy().into_owned());
        self.name.clone().or_else(of_path).or_else(|| self.url().as_ref().map(file_name)).unwrap_or_default()
    }
}

fn check_python(required: Option<&str>, subject: &str, target: &PythonTarget) -> Result<()> {
    let Some(required) = required else { return Ok(()) };
    let versions = required.parse::<VersionSpecifiers>().ok().filter(|_| required.is_ascii());
    let versions = versions.with_context(|| format!("{required:?} is not a range of Python versions"))?;
    ensure!(
        versions.contains(&target.markers.python_full_version().version),
        "{subject} requires Python {versions}, and the base has {0}; write the lock for Python {0}, or choose another `base`",
        target.python
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::platform::Platform;

    fn chosen(text: &str) -> Result<Vec<String>> {
        let lock: Pylock = toml::from_str(&format!("lock-version = '1.0'\n{text}"))?;
        let target = PythonTarget::new("3.11.2".parse()?, "2.36".parse()?, Platform::Amd64)?;
        Ok(lock.wheels(&target, &BTreeSet::new())?.into_iter().map(|all| all[0].pin.file.clone()).collect())
    }

    fn package(name: &str, marker: &str) -> String {
        format!(
            "[[packages]]\nname = '{name}'\nmarker = {marker:?}\nwheels = [{{ path = '{name}-1-py3-none-any.whl' }}]\n"
        )
    }

    #[test]
    fn markers_see_the_image_no_extra_and_the_default_groups() {
        let packages = [
            package("a", "sys_platform == 'linux' and python_full_version < '3.11.3'"),
            package("b", "sys_platform == 'win32'"),
            package("c", "'gpu' in extras"),
            package("d", "'gpu' not in extras and \"Main\" in dependency_groups"),
            package("e", "'dev' in dependency_groups"),
        ];
        let files = chosen(&format!("default-groups = ['main']\n{}", packages.concat())).unwrap();
        assert_eq!(files, ["a-1-py3-none-any.whl", "d-1-py3-none-any.whl"]);
    }

    #[test]
    fn a_lock_for_something_else_is_refused() {
        for (text, cause) in [
            ("requires-python = '>=3.12'".to_owned(), "requires Python >=3.12, and the base has 3.11.2"),
            ("environments = [\"sys_platform == 'darwin'\"]".to_owned(), "none of its `environments`"),
            (package("a", "os_name == 'posix'").repeat(2), "lists a twice"),
            (package("a", "os_name == 'posix'").replace("a-1", "b-1"), "listed as a wheel of a"),
            (package("a", &"(".repeat(5000)), "over the limit"),
        ] {
            let error = format!("{:#}", chosen(&text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded(1000))]

        #[test]
        fn no_marker_range_or_file_name_panics(
            text in r#"([a1.é*_-]{1,3}|[ (),=<>~!+"]| or | in |extras|python_version|"3\.1"|-py3-none-any\.whl){0,10}"#
        ) {
            let _ = chosen(&package("a", &text));
            let _ = chosen(&format!("requires-python = {text:?}"));
            let _ = WheelName::parse(&text);
        }
    }
}
