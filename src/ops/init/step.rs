//! The step that compiles a project with a Makefile or a CMakeLists.txt.

use std::path::Path;

use anyhow::Result;

use crate::util::{files, pattern};

pub const BUILD_FILES: [&str; 4] = ["CMakeLists.txt", "GNUmakefile", "makefile", "Makefile"];
pub const EXAMPLE: &str = "#[[steps]]\n#name = \"build\"\n#from = \".\"\n#run = \"make && make install\"";
const MAX_BYTES: u64 = 16 << 20;
/// A data set beside the code may have millions of files.
const MAX_SEARCHED: usize = 100_000;

pub fn has_cuda_sources(folder: &Path) -> bool {
    let is_own = |entry: &walkdir::DirEntry| {
        let is_environment = ["pyvenv.cfg", "conda-meta"].iter().any(|sign| entry.path().join(sign).exists());
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".") && !is_environment
    };
    let entries =
        walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_own).flatten();
    entries
        .take(MAX_SEARCHED)
        .any(|entry| entry.path().extension().is_some_and(|extension| extension == "cu"))
}

/// A project that cannot install itself gets the programs and libraries that its build made.
pub fn of(folder: &Path, build_file: &str) -> Result<String> {
    pattern!(CMAKE_INSTALL = r"(?mi)^\s*install\s*\(");
    pattern!(MAKE_INSTALL = r"(?m)^install\s*:");
    let text = files::decode(&files::read(&folder.join(build_file), MAX_BYTES)?).into_owned();
    let (packages, build, install) = if build_file == BUILD_FILES[0] {
        let build = "cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build -j \"$(nproc)\"";
        ("packages = [\"cmake\"]\n", build, CMAKE_INSTALL.is_match(&text).then_some("cmake --install build"))
    } else {
        (
            "",
            "make",
            (MAKE_INSTALL.is_match(&text) && text.contains("DESTDIR"))
                .then_some("make install DESTDIR=\"$DESTDIR\""),
        )
    };
    let new = format!("find . -name CMakeFiles -prune -o -newer {build_file} ! -type d");
    let copy = format!(
        "{new} -name '*.so*' -exec install -D -t \"$DESTDIR/usr/local/lib\" {{}} +\n\
         {new} ! -name '*.so*' -executable -exec install -D -t \"$DESTDIR/usr/local/bin\" {{}} +"
    );
    let install = install.unwrap_or(&copy);
    Ok(format!(
        "[[steps]]\nname = \"build\"\nfrom = \".\"\n{packages}run = '''\n{}\n{install}\n'''",
        build.replace(" && ", "\n")
    ))
}
