//! A toolkit that is already installed: NVIDIA's own tree, or CUDA's packages in a conda prefix.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;

use super::listing::Listing;
use super::runfile::version_in;
use super::source::{Components, FetchedInput, Inputs, Pinner, Sink, Source};
use crate::cache::Store;
use crate::model::{ImagePath, ImageRequest, Input, Local, Lock, Platform, SourceKind, Version};
use crate::oci::Kind;
use crate::util::{pattern, report};

// The conda packages that belong to the toolkit. The prefix `libcu` alone would match libcurl.
pattern!(CUDA_PACKAGE = "^(cuda-|cudatoolkit|nsight-|gds-tools|lib(cublas|cufft|cufile|curand|cusolver|cusparse"
    "|npp|nvfatbin|nvjitlink|nvjpeg|nvptxcompiler|nvvm)($|[-_]))");

/// The files that state the version, most reliable first, each with a pattern for it.
const VERSION_FILES: [(&str, &str); 4] = [
    ("version.json", r#""cuda"\s*:\s*\{[^}]*"version"\s*:\s*"(\d+)\.(\d+)"#),
    ("version.txt", r"CUDA Version (\d+)\.(\d+)"),
    ("include/cuda.h", r"#define\s+CUDA_VERSION\s+(\d+)(\d\d)\d\b"),
    ("targets/*/include/cuda.h", r"#define\s+CUDA_VERSION\s+(\d+)(\d\d)\d\b"),
];

pub struct InstalledToolkit;

impl Source for InstalledToolkit {
    fn pinner(&self) -> Option<&dyn Pinner> {
        None
    }

    fn inputs(&self, request: &ImageRequest, _: &Components, _: &Lock, store: &Store) -> Result<Inputs> {
        let folder = request.from.first().context("name the installed toolkit with --from")?;
        let (found, series) = (version(folder)?, request.loaded.version.series());
        ensure!(
            found.series() == series,
            "{} holds CUDA {found}, not {series}; build it with the recipe {found}",
            folder.display()
        );
        let listing = listing(folder)?;
        let (links, sha256) = (links(&listing, request.platform)?, listing.fingerprint(store)?);
        let input =
            Input { folder: Some(Local { sha256 }), ..Input::new(SourceKind::Folder, None, Vec::new()) };
        Ok(Inputs { inputs: vec![input], local: [(sha256, folder.clone())].into(), links })
    }

    fn read<'a>(&self, fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()> {
        let FetchedInput { plan, input, store, .. } = fetched;
        let folder = input.folder.context("the record names no installed toolkit")?;
        let listing = Listing::list_planned(plan, folder, listing, store)?;
        let progress =
            report::progress("reading", &plan.path_of(folder)?.display().to_string(), Some(listing.size()));
        listing.read(&mut |entry| {
            progress.inc(entry.meta.size());
            sink.add(entry)
        })
    }
}

/// The toolkit's files in `folder`, which may be a link.
fn listing(folder: &Path) -> Result<Listing> {
    let Some(owned) = conda_paths(folder)? else {
        // Otherwise `--from /usr` would copy the whole system.
        ensure!(
            !folder.join("sbin").exists(),
            "{} holds a whole system, not a toolkit; name the toolkit's own folder, such as /usr/local/cuda",
            folder.display()
        );
        return Listing::of(folder)?.with_relative_links();
    };
    Listing::filtered(folder, |path| owned.contains(path))?.with_relative_links()
}

/// The major and minor version of the toolkit in `folder`.
pub fn version(folder: &Path) -> Result<Version> {
    for (name, pattern) in VERSION_FILES {
        let pattern = Regex::new(pattern)?;
        for platform in Platform::ALL {
            let path = folder.join(name.replace('*', platform.cuda_target()));
            let text = std::fs::read(path).unwrap_or_default();
            if let Some(found) = pattern.captures(&String::from_utf8_lossy(&text)) {
                let (_, [major, minor]) = found.extract();
                return format!("{major}.{}", minor.parse::<u32>()?).parse();
            }
        }
    }
    // A toolkit with neither those files nor headers still has its runtime library.
    let targets = Platform::ALL.map(|platform| format!("targets/{}/lib", platform.cuda_target()));
    for libraries in ["lib64", "lib"].into_iter().chain(targets.iter().map(String::as_str)) {
        for file in std::fs::read_dir(folder.join(libraries)).into_iter().flatten() {
            let path = ImagePath::new(libraries)?.join(file?.file_name().as_encoded_bytes())?;
            if let Some(version) = version_in(&path) {
                return version.series().parse();
            }
        }
    }
    bail!(
        "{} holds no CUDA toolkit: it has no version.json, version.txt, include/cuda.h or libcudart",
        folder.display()
    )
}

/// The links that point `include` and `lib64` at this toolkit's headers and libraries.
fn links(listing: &Listing, platform: Platform) -> Result<BTreeMap<String, String>> {
    let has_folder = |name: &str| {
        listing.entries().any(|(path, meta)| path.as_bytes() == name.as_bytes() && meta.kind == Kind::Dir)
    };
    let target = |platform: Platform| format!("targets/{}", platform.cuda_target());
    let (own, libraries) = (target(platform), platform.cuda_lib());
    if has_folder(&own) {
        return Ok(
            [("include".into(), format!("{own}/include")), (libraries.into(), format!("{own}/lib"))].into()
        );
    }
    if let Some(other) = Platform::ALL.into_iter().find(|&other| has_folder(&target(other))) {
        bail!("the installed toolkit is for {other}, not {platform}; add --platform {other}");
    }
    Ok((!has_folder(libraries)).then(|| (libraries.into(), "lib".into())).into_iter().collect())
}

/// The files of CUDA's conda packages, and the folders above them; `None` if this is no conda prefix.
fn conda_paths(prefix: &Path) -> Result<Option<BTreeSet<ImagePath>>> {
    #[derive(Deserialize)]
    struct Package {
        name: String,
        files: Vec<String>,
    }

    let records = prefix.join("conda-meta");
    if !records.is_dir() {
        return Ok(None);
    }
    // Conda links `lib/` and `include/` into `targets/`. In an image those links would point to themselves.
    let is_alias = |file: &str| {
        (file.starts_with("lib/") || file.starts_with("include/"))
            && prefix.join(file).read_link().is_ok_and(|target| target.iter().any(|part| part == "targets"))
    };
    let mut owned = BTreeSet::new();
    for record in fs_err::read_dir(records)? {
        let path = record?.path();
        if path.extension().is_none_or(|extension| extension != "json") {
            continue;
        }
        let package: Package = serde_json::from_slice(&fs_err::read(&path)?)
            .with_context(|| format!("{} is not a conda package's record", path.display()))?;
        if CUDA_PACKAGE.is_match(&package.name) {
            for file in package.files.iter().filter(|file| !is_alias(file)) {
                owned.extend(ImagePath::new(file)?.prefixes());
            }
        }
    }
    Ok(Some(owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        dir
    }

    #[test]
    fn any_of_several_files_tells_the_version() {
        for (name, text, expected) in [
            ("version.json", r#"{"cuda" : {"name" : "CUDA SDK", "version" : "12.4.1"}}"#, "12.4"),
            ("version.txt", "CUDA Version 9.1.85\r\n", "9.1"),
            ("include/cuda.h", "#define CUDA_VERSION 3000 /* 3.0 */", "3.0"),
            ("targets/sbsa-linux/include/cuda.h", "#define CUDA_VERSION 12100\n", "12.10"),
            ("targets/x86_64-linux/lib/libcudart.so.13.0.96", "", "13.0"),
        ] {
            assert_eq!(version(folder(&[(name, text)]).path()).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn only_cudas_packages_are_taken_from_conda() {
        let prefix = folder(&[
            ("conda-meta/a.json", r#"{"name": "libcurand-dev", "files": ["lib/libcurand.so"]}"#),
            ("conda-meta/b.json", r#"{"name": "libcurl", "files": ["lib/libcurl.so"]}"#),
            ("conda-meta/history", ""),
            ("lib/libcurand.so", ""),
            ("lib/libcurl.so", ""),
        ]);
        let listing = listing(prefix.path()).unwrap();
        let paths: Vec<_> = listing.entries().map(|(path, _)| path.to_string()).collect();
        assert_eq!(paths, ["", "lib", "lib/libcurand.so"]);
        assert_eq!(links(&listing, Platform::Amd64).unwrap()["lib64"], "lib");
    }
}
