//! A folder of the user's own samples.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::Sample;
use super::discover::{self, Build, CMAKE_LISTS, UserSample};
use crate::oci::Kind;
use crate::sources::{Listing, is_credential};
use crate::util::{Exit, report, text};

/// The size is limited because the folder is sent to the engine, and ends up in the test image.
const MAX_BYTES: u64 = 256 << 20;
/// The script that `cmake.sh` writes.
const CMAKE_PROGRAM: &str = ".run";
const NO_CMAKE: &str =
    "the image has no cmake; test a recipe with packages = ['cmake'], as `cudaimg init` writes one";

/// Copies `folder` to `place` below `dir`, and lists its samples.
pub fn stage(folder: &Path, dir: &Path, place: &str, has_cmake: bool) -> Result<Vec<Sample>> {
    let copy = dir.join(place);
    copy_folder(folder, &copy)?;
    let name = fs_err::canonicalize(folder)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let found = discover::samples_in(&copy, &name, has_cmake)?;
    let unused = discover::unused(&copy, &found)?;
    if !unused.is_empty() {
        let is_for_cmake = !has_cmake && unused.iter().any(|path| path.ends_with(CMAKE_LISTS));
        let why = if is_for_cmake { NO_CMAKE } else { "add a Makefile that builds what you need of them" };
        let paths = unused.iter().map(|path| text::printable(&folder.join(path).to_string_lossy())).collect();
        report::warn(format_args!("no sample is built from {}: {why}", text::listed(&paths)));
    }
    ensure!(
        !found.is_empty(),
        Exit::Usage(format!(
            "{} holds no sample: no .cu file, Makefile or {CMAKE_LISTS}, nor a subfolder with one",
            folder.display()
        ))
    );
    found.into_iter().map(|found| sample(found, place, has_cmake)).collect()
}

fn sample(UserSample { name, folder, build }: UserSample, place: &str, has_cmake: bool) -> Result<Sample> {
    let program = if build == Build::Cmake { CMAKE_PROGRAM.to_owned() } else { name.clone() };
    let compile = match build {
        // Build products in the copy may come from another toolkit.
        Build::Make => "make --always-make".to_owned(),
        Build::Cmake if has_cmake => include_str!("cmake.sh").to_owned(),
        Build::Cmake => format!("echo {}; exit 1", text::quoted(NO_CMAKE)),
        Build::Nvcc(sources) => nvcc(&name, &sources)?,
    };
    let folder = Path::new(place).join(folder).components().as_path().display().to_string();
    Ok(Sample { name, folder, compile, program, ..Sample::default() })
}

fn nvcc(program: &str, sources: &[String]) -> Result<String> {
    // nvcc knows only `.cu` in lower case.
    let is_unknown = |source: &String| discover::is_cuda(source) && !source.ends_with(".cu");
    let language = if sources.iter().any(is_unknown) { " -x cu" } else { "" };
    let files = std::iter::once(program).chain(sources.iter().map(String::as_str));
    let files: Vec<_> = files.map(|file| quote(&format!("./{file}"))).try_collect()?;
    Ok(format!(
        "{}nvcc $ARCH_FLAGS{language} -o {} $LIBRARIES",
        include_str!("libraries.sh"),
        files.join(" ")
    ))
}

/// nvcc hands file names to a shell of its own, in double quotes.
fn quote(name: &str) -> Result<String> {
    let safe = !name.contains(['$', '`', '"', '\\', '\n']);
    ensure!(safe, "nvcc cannot take a file called {name:?}; rename it");
    Ok(shlex::try_quote(name)?.into_owned())
}

/// Hidden files, such as `.git`, and credentials are not copied.
fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    let listing = Listing::filtered(from, |path| {
        !path.name().starts_with(b".") && !is_credential(&from.join(path.as_path()))
    })?;
    let (size, limit) = (text::bytes(listing.size()), text::bytes(MAX_BYTES));
    ensure!(
        listing.size() <= MAX_BYTES,
        "{} holds {size}, over the limit of {limit} for samples",
        from.display()
    );
    let copied = listing.read(&mut |entry| {
        let path = to.join(entry.path.as_path());
        match &entry.meta.kind {
            Kind::Dir => fs_err::create_dir_all(path)?,
            Kind::Symlink(target) => fs_err::os::unix::fs::symlink(target.as_path(), path)?,
            Kind::Hardlink(first) => fs_err::hard_link(to.join(first.as_path()), path)?,
            Kind::File { .. } => {
                let mut file = fs_err::File::create(path)?;
                file.set_permissions(PermissionsExt::from_mode(entry.meta.mode))?;
                io::copy(&mut entry.body.reader(), &mut file)?;
            }
        }
        Ok(())
    });
    copied.with_context(|| format!("copying the samples in {}", from.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn staged(files: &[&str]) -> Result<Vec<[String; 3]>> {
        let temp = tempfile::tempdir().unwrap();
        for path in files.iter().map(|file| temp.path().join("mine").join(file)) {
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(path, "").unwrap();
        }
        let samples = stage(&temp.path().join("mine"), &temp.path().join("staged"), "u", false)?;
        let last_line = |sample: &Sample| sample.compile.lines().last().unwrap().to_owned();
        Ok(samples.iter().map(|one| [one.program.clone(), one.folder.clone(), last_line(one)]).collect())
    }

    #[test]
    fn each_sample_gets_its_command_and_hidden_files_stay_behind() {
        let found = staged(&["it's; a.cu", "two/a.CU", "two/b.cpp", "made/Makefile", ".git/a.cu"]);
        let expected = [
            ["made", "u/made", "make --always-make"],
            ["two", "u/two", "nvcc $ARCH_FLAGS -x cu -o ./two ./a.CU ./b.cpp $LIBRARIES"],
            ["it's; a", "u", r#"nvcc $ARCH_FLAGS -o "./it's; a" "./it's; a.cu" $LIBRARIES"#],
        ];
        assert_eq!(found.unwrap(), expected);
    }

    #[test]
    fn folders_that_cannot_be_compiled_are_refused() {
        assert!(staged(&["notes.txt"]).unwrap_err().to_string().contains("holds no sample"));
        assert!(staged(&["$(id).cu"]).unwrap_err().to_string().contains("rename it"));
    }
}
