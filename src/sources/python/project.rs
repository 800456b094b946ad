//! What the files of a Python project tell without being run, and the command that calls its build backend.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use crate::model::python::{Headers, PYPROJECT, ProjectMetadata, Pyproject, package_name};
use crate::model::{BuildOptions, BuildTools, ImagePath, Sha256, SourceBuild, VENV};
use crate::oci::Kind;
use crate::sources::build_backend::ReadSource;
use crate::util::{files, pattern, text};

const SCRIPT: &str = include_str!("backend.py");
const SETUP_PY: &str = "setup.py";
const PKG_INFO: &str = "PKG-INFO";
/// The files that say how a project is built.
const BUILD_FILES: [&str; 6] =
    [PYPROJECT, SETUP_PY, "setup.cfg", "hatch.toml", "CMakeLists.txt", "meson.build"];

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Requirements,
    Metadata,
    Wheel,
}

pub struct Project {
    pub pyproject: Pyproject,
    /// The hash of the whole source.
    pub content: Sha256,
    texts: BTreeMap<String, String>,
    has_native_code: bool,
    has_cuda_code: bool,
}

impl Project {
    pub fn scan(read: ReadSource, subdirectory: &ImagePath) -> Result<Self> {
        pattern!(NATIVE = r"\.(c|cc|cpp|cxx|cu|pyx|f|f90|F90|rs)$");
        let (mut texts, mut hashes, mut has_native_code, mut has_cuda_code) =
            (BTreeMap::new(), Vec::new(), false, false);
        read(&mut |entry| {
            let described = (entry.path.clone(), entry.meta.clone());
            let inside =
                entry.path.strip_prefix(subdirectory).map(|path| path.to_string()).unwrap_or_default();
            has_native_code |= NATIVE.is_match(&inside);
            has_cuda_code |= inside.ends_with(".cu");
            let is_file = matches!(entry.meta.kind, Kind::File { .. });
            let hash = if is_file && (BUILD_FILES.contains(&inside.as_str()) || inside == PKG_INFO) {
                let content = entry.read_all()?;
                texts.insert(inside, files::decode(&content).into_owned());
                Sha256::of(content)
            } else {
                Sha256::of_reader(entry.body.reader())?.0
            };
            hashes.push((described, hash));
            Ok(())
        })?;
        ensure!(
            texts.contains_key(PYPROJECT) || texts.contains_key(SETUP_PY),
            "it has neither {PYPROJECT} nor {SETUP_PY}; for a project in a folder of its own, add `#subdirectory=FOLDER`"
        );
        let pyproject =
            Pyproject::parse(texts.get(PYPROJECT).map_or("", String::as_str), Path::new(PYPROJECT))?;
        Ok(Self { pyproject, content: Sha256::of_json(&hashes)?, texts, has_native_code, has_cuda_code })
    }

    pub fn has_setup_py(&self) -> bool {
        self.texts.contains_key(SETUP_PY)
    }

    /// Whether the backend only copies files, and so needs no more than the declared build requirements.
    pub fn is_plain(&self) -> bool {
        self.pyproject.only_copies(self.has_setup_py() || self.texts.contains_key("hatch.toml"))
    }

    pub fn tools(&self) -> BuildTools {
        pattern!(
            COMPILES = r"Extension\(|\b(ext.modules|cffi_modules|cythonize|mypycify|scikit.build|skbuild|mesonpy|maturin)\b"
        );
        pattern!(CUDA = r"(?i)cuda|nvcc|find_package\s*\(\s*torch");
        if self.is_plain() || !self.has_native_code && !self.mentions(&COMPILES) {
            BuildTools::Python
        } else if self.has_cuda_code || self.mentions(&CUDA) {
            BuildTools::Cuda
        } else {
            BuildTools::Compiler
        }
    }

    /// Whether the backend would ask git for the version or the files. A source archive from an index has both.
    pub fn asks_git(&self) -> bool {
        pattern!(SCM = r"setuptools[-_]scm|use_scm_version|hatch[-_]vcs|dynamic.versioning|\bpbr\b");
        !self.texts.contains_key(PKG_INFO) && (self.mentions(&SCM) || self.pyproject.has_pdm_scm_version())
    }

    /// The modules that `setup.py` imports, spelled as packages are.
    pub fn imports(&self) -> BTreeSet<String> {
        pattern!(IMPORT = r"(?m)^\s*(?:from\s+(\w+)|import\s+([\w. ,]+))");
        let script = self.texts.get(SETUP_PY).map_or("", String::as_str);
        let lists =
            IMPORT.captures_iter(script).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
        let modules =
            lists.flat_map(|list| list.split(',')).filter_map(|item| item.trim().split(['.', ' ']).next());
        modules.filter_map(|module| package_name(module).ok()).collect()
    }

    /// The metadata that the files state. Only a source archive's `PKG-INFO` is sure to be up to date.
    pub fn stated_metadata(&self, is_archive: bool) -> Result<Option<ProjectMetadata>> {
        let info = Headers::parse(self.texts.get(PKG_INFO).filter(|_| is_archive).map_or("", String::as_str));
        if let Some(mut metadata) = self.pyproject.metadata()? {
            metadata.version = metadata.version.or(info.all("Version").next().map(str::to_owned));
            return Ok(Some(metadata));
        }
        // Before version 2.2 of the format, any field could change with the machine that builds.
        let is_recent = info.all("Metadata-Version").any(|version| version >= "2.2");
        let is_fixed =
            is_recent && !info.all("Dynamic").any(|field| field.eq_ignore_ascii_case("Requires-Dist"));
        is_fixed.then(|| info.project()).transpose()
    }

    /// The shell command that leaves the result of `hook` in `$DESTDIR`.
    pub fn command(&self, hook: Hook, build: &SourceBuild, options: &BuildOptions) -> String {
        let job = json!({
            "hook": hook,
            "name": build.name,
            "tools": build.tools,
            "backend": self.pyproject.backend(),
            "backend_path": self.pyproject.backend_path(),
            "asks_git": self.asks_git(),
            "git_version": build.git_version,
            "subdirectory": options.subdirectory.to_string(),
            "settings": options.settings,
            "cpu_only": options.cpu_only,
        });
        format!("exec {VENV}/bin/python -c {}", [SCRIPT, &job.to_string()].map(text::quoted).iter().join(" "))
    }

    /// The hash of the code that calls a backend, for cache keys.
    pub fn script_hash() -> Sha256 {
        Sha256::of(SCRIPT)
    }

    fn mentions(&self, pattern: &regex::Regex) -> bool {
        self.texts.iter().any(|(name, text)| name != PKG_INFO && pattern.is_match(text))
    }
}
