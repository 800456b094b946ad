//! Finds the samples in a user's folder, and the files that make each one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use regex::bytes::Regex;

pub const CMAKE_LISTS: &str = "CMakeLists.txt";
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const SOURCE_EXTENSIONS: [&str; 5] = ["cu", "cpp", "cc", "cxx", "c"];
/// No sample can be built from files with these extensions, so the user is warned of them.
const FOREIGN_EXTENSIONS: [&str; 8] = ["cuf", "f90", "py", "rs", "jl", "build", "bazel", "vcxproj"];

static MAIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m-u)^[^/*\n]*\bmain\s*\(").expect("it is valid"));
static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?-u)#\s*include\s*"(?:\./)?([^"]+)""#).expect("it is valid"));

#[derive(Debug, PartialEq)]
pub enum Build {
    Make,
    Cmake,
    /// nvcc compiles these source files.
    Nvcc(Vec<String>),
}

#[derive(Debug)]
pub struct UserSample {
    pub name: String,
    /// The path is relative to the user's folder.
    pub folder: PathBuf,
    pub build: Build,
}

/// The direct children of a folder.
struct Contents {
    names: Vec<String>,
    /// The source files that no other source includes, with `.cu` files first.
    sources: Vec<String>,
    with_main: Vec<String>,
}

/// `name` is the folder's name, which a sample made of the whole folder takes.
pub fn samples_in(top: &Path, name: &str, has_cmake: bool) -> Result<Vec<UserSample>> {
    let contents = Contents::of(top)?;
    let mut found = Vec::new();
    for child in contents.names.iter().filter(|child| top.join(child).is_dir()) {
        let build = Contents::of(&top.join(child))?.build(has_cmake);
        found.extend(build.map(|build| UserSample { name: child.clone(), folder: child.into(), build }));
    }
    let at_top = |name: &str, build| UserSample { name: name.to_owned(), folder: PathBuf::new(), build };
    let is_whole = match contents.build(has_cmake) {
        Some(Build::Make) => found.is_empty() || !contents.programs().is_empty(),
        Some(Build::Cmake) => has_cmake || found.iter().all(|sample| sample.build != Build::Make),
        _ => false,
    };
    if let Some(build) = contents.build(has_cmake).filter(|_| is_whole) {
        return Ok(vec![at_top(name, build)]);
    }
    let programs = contents.programs();
    let shared = contents.sources.iter().filter(|source| !programs.contains(source)).collect_vec();
    for &program in programs.iter().unique_by(|program| stem(program)) {
        let sources = std::iter::once(program).chain(shared.iter().copied()).cloned().collect();
        found.push(at_top(stem(program), Build::Nvcc(sources)));
    }
    Ok(found)
}

/// Lists the code and build files below `top` that none of `samples` reads.
pub fn unused(top: &Path, samples: &[UserSample]) -> Result<Vec<PathBuf>> {
    let is_built = |path: &Path| {
        samples.iter().any(|UserSample { folder, build, .. }| match build {
            Build::Nvcc(sources) => sources.iter().any(|source| folder.join(source) == path),
            Build::Make | Build::Cmake => path.starts_with(folder),
        })
    };
    let (mut code, mut included) = (Vec::new(), Vec::new());
    for entry in walkdir::WalkDir::new(top).sort_by_file_name() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let is_build_file =
            [CMAKE_LISTS].iter().chain(&MAKEFILES).any(|known| known.eq_ignore_ascii_case(&name));
        if entry.file_type().is_file() && has_extension(&name, &SOURCE_EXTENSIONS) {
            included.extend(includes(&fs_err::read(entry.path())?));
        }
        if is_build_file
            || has_extension(&name, &SOURCE_EXTENSIONS)
            || has_extension(&name, &FOREIGN_EXTENSIONS)
        {
            code.extend((!entry.file_type().is_dir()).then_some(entry.path().strip_prefix(top)?.to_owned()));
        }
    }
    let is_included =
        |path: &Path| included.iter().any(|name| path.ends_with(name.trim_start_matches("../")));
    Ok(code.into_iter().filter(|path| !is_built(path) && !is_included(path)).collect())
}

impl Contents {
    fn of(folder: &Path) -> Result<Self> {
        let names =
            fs_err::read_dir(folder)?.map_ok(|entry| entry.file_name().to_string_lossy().into_owned());
        let names: Vec<_> = names.process_results(|names| names.sorted().collect())?;
        let (mut sources, mut with_main, mut included) = (Vec::new(), Vec::new(), Vec::new());
        for name in
            names.iter().filter(|name| has_extension(name, &SOURCE_EXTENSIONS) && folder.join(name).is_file())
        {
            let text = fs_err::read(folder.join(name))?;
            included.extend(includes(&text));
            with_main.extend(MAIN.is_match(&text).then(|| name.clone()));
            sources.push(name.clone());
        }
        sources.retain(|name| !included.contains(name) || with_main.contains(name));
        sources.sort_by_key(|name| !is_cuda(name));
        Ok(Self { names, sources, with_main })
    }

    /// If no source defines `main`, a macro or a header may, so every `.cu` file counts as a program.
    fn programs(&self) -> Vec<&String> {
        let is_program = |name: &&String| match self.with_main.is_empty() {
            true => is_cuda(name),
            false => self.with_main.contains(name),
        };
        self.sources.iter().filter(is_program).collect()
    }

    /// Chooses how to build the folder as one sample.
    fn build(&self, has_cmake: bool) -> Option<Build> {
        let has = |name: &str| self.names.iter().any(|other| other == name);
        let has_program = !self.programs().is_empty();
        // A makefile that CMake wrote holds another machine's paths.
        if MAKEFILES.into_iter().any(has) && !has("CMakeCache.txt") {
            Some(Build::Make)
        } else if has(CMAKE_LISTS) && (has_cmake || !has_program) {
            Some(Build::Cmake)
        } else {
            has_program.then(|| Build::Nvcc(self.sources.clone()))
        }
    }
}

pub fn is_cuda(name: &str) -> bool {
    has_extension(name, &["cu"])
}

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, end)| extensions.iter().any(|known| end.eq_ignore_ascii_case(known)))
}

fn stem(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

fn includes(source: &[u8]) -> Vec<String> {
    INCLUDE.captures_iter(source).map(|found| String::from_utf8_lossy(&found[1]).into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name that ends with `!` gets a `main`. A name that ends with `<OTHER` also includes OTHER.
    fn found(files: &str, has_cmake: bool) -> String {
        let top = tempfile::tempdir().unwrap();
        for file in files.split(' ') {
            let (name, content) = match file.split_once(['!', '<']) {
                Some((name, other)) => {
                    (name, format!("\u{feff}#include \"{other}\"\r\nint main (void) {{}}"))
                }
                None => (file, "// called by main()".to_owned()),
            };
            fs_err::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
            fs_err::write(top.path().join(name), content).unwrap();
        }
        let samples = samples_in(top.path(), "mine", has_cmake).unwrap();
        let left = unused(top.path(), &samples).unwrap();
        let samples = samples.iter().map(|UserSample { name, build, .. }| match build {
            Build::Nvcc(sources) => format!("{name}={}", sources.join("+")),
            tool => format!("{name}={tool:?}"),
        });
        samples.chain(left.iter().map(|path| format!("-{}", path.display()))).join(" ")
    }

    #[test]
    fn each_program_and_each_subfolder_is_a_sample() {
        for (files, expected) in [
            ("a.cu b.cu data.txt", "a=a.cu b=b.cu"),
            ("a.cu! B.CU! host.cpp!", "B=B.CU a=a.cu host=host.cpp"),
            ("main.cc! kernel.cu", "main=main.cc+kernel.cu"),
            ("a.cu<kernel.cu kernel.cu", "a=a.cu"),
            ("two/a.cu two/b.cxx made/makefile common/a.h", "made=Make two=a.cu+b.cxx"),
            ("Makefile a.cu b.cu", "mine=Make"),
            ("GNUmakefile main.cpp! src/k.cu", "mine=Make"),
        ] {
            assert_eq!(found(files, false), expected, "{files}");
        }
    }

    #[test]
    fn code_that_no_sample_reads_is_named() {
        for (files, expected) in [
            ("Makefile a/Makefile", "a=Make -Makefile"),
            ("a.cu! a.cpp! check.py meson.build", "a=a.cu -a.cpp -check.py -meson.build"),
            ("a/a.cu! a/deep/b.cu group/c/c.cu!", "a=a.cu -a/deep/b.cu -group/c/c.cu"),
            ("a.cu! cmakelists.txt", "a=a.cu -cmakelists.txt"),
        ] {
            assert_eq!(found(files, true), expected, "{files}");
        }
    }

    #[test]
    fn a_cmake_project_is_one_sample_unless_only_nvcc_can_build_it() {
        for (files, with_cmake, without) in [
            ("CMakeLists.txt src/a.cu! build/Makefile build/CMakeCache.txt", "mine=Cmake", "mine=Cmake"),
            ("CMakeLists.txt a.cu!", "mine=Cmake", "a=a.cu -CMakeLists.txt"),
            ("CMakeLists.txt a/Makefile", "mine=Cmake", "a=Make -CMakeLists.txt"),
            ("CMakeLists.txt CMakeCache.txt Makefile src/a.cu", "mine=Cmake", "mine=Cmake"),
            ("a.cu p/CMakeLists.txt p/src/b.cu", "p=Cmake a=a.cu", "p=Cmake a=a.cu"),
        ] {
            assert_eq!([found(files, true), found(files, false)], [with_cmake, without], "{files}");
        }
    }
}
