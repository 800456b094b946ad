//! The compile scripts and pass patterns of NVIDIA's samples, for each era of toolkits.

use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::catalogue::{CATALOGUE, CatalogueEntry, Helper};
use super::sample::{Expected, Sample, unavailable};
use crate::model::Version;

/// NVIDIA's samples go in this subfolder of the staged folder.
pub const NVIDIA_FOLDER: &str = "nvidia";
const EXIT_WAIVED: i64 = 2;

/// Describes a sample from the pinned package. `package::write` writes its makefile.
pub fn in_package(listed: &CatalogueEntry, toolkit: &Version) -> Sample {
    let sample = nvidia_sample(listed, "make");
    if listed.compiles_from_package(toolkit) {
        return sample;
    }
    let why = format!("it makes calls that CUDA {} no longer has", toolkit.major());
    Sample { compile: unavailable(&why), ..sample }
}

/// Describes a sample that came with the toolkit. NVIDIA's makefiles build it in a tree of links to
/// the toolkit's `samples`, and the script then copies out the program and its data.
pub fn in_image(listed: &CatalogueEntry, toolkit: &Version, image_has_samples: bool) -> Sample {
    let Some(era) = CATALOGUE.era_of(toolkit).filter(|_| image_has_samples) else {
        let why = "the image was built without the samples component";
        return Sample { compile: unavailable(why), ..nvidia_sample(listed, "") };
    };
    let (name, make) = (&listed.name, &era.make);
    let helper = |Helper { folder, makefile, needed_by }: &Helper| {
        format!(
            r#"if [ -f "$tree/{folder}/{makefile}" ] && grep -qF '{needed_by}' "$makefile"; then
  (cd "$tree/{folder}" && {make} -f {makefile})
fi"#
        )
    };
    let helpers = era.helpers.iter().map(helper).join("\n");
    let absent = unavailable("it is not among the samples of this toolkit");
    let build = format!(
        r#"here=$PWD tree=$(mktemp -d)
cp -Rs "$cuda/samples/." "$tree"
makefile=$(find "$tree" -path '*/{name}/Makefile' | sort | head -n 1)
[ -n "$makefile" ] || {{ {absent}; }}
{helpers}
cd "${{makefile%/*}}"
{make}
program=$(find "$tree" -type f -name {name} | head -n 1)
[ -n "$program" ] || {{ echo "make succeeded, but built no {name}"; exit 1; }}
cp "$program" "$here"
[ ! -d data ] || cp -RL data "$here"
"#
    );
    let sample = nvidia_sample(listed, &build);
    if !era.sdk {
        return sample;
    }
    let pass = listed.sdk_pass.iter().cloned().chain([r"\bPASSED\b".into()]).collect();
    Sample {
        // Without an argument, the SDK's samples wait for Enter.
        arguments: listed.sdk_arguments.clone().unwrap_or_else(|| vec!["-noprompt".into()]),
        expected: Expected { pass, waived_status: None, ..sample.expected.clone() },
        ..sample
    }
}

/// An SDK's sample fails to link until its helper libraries are built. So each sample in `tree` gets
/// a `GNUmakefile` that builds them first; make prefers that file to the `Makefile` beside it.
pub fn build_helpers_first(tree: &Path, toolkit: &Version) -> Result<()> {
    let helpers = CATALOGUE.era_of(toolkit).into_iter().flat_map(|era| &era.helpers);
    let helpers =
        helpers.filter(|helper| tree.join(&helper.folder).join(&helper.makefile).is_file()).collect_vec();
    let groups = helpers.iter().map(|helper| tree.join(&helper.folder).with_file_name("src")).unique();
    for sample in groups.filter_map(|group| group.read_dir().ok()).flatten() {
        let folder = sample?.path();
        if !folder.join("Makefile").is_file() || folder.join("GNUmakefile").exists() {
            continue;
        }
        let original = fs_err::read(folder.join("Makefile"))?;
        let steps = helpers
            .iter()
            .filter(|helper| original.contains_str(&helper.needed_by))
            .map(|Helper { folder, makefile, .. }| format!("\t$(MAKE) -C ../../../{folder} -f {makefile}\n"))
            .join("");
        let makefile = format!(
            "# Added by cudaimg: the SDK's helper libraries first, then NVIDIA's Makefile.\n\
             all:\n{steps}\t$(MAKE) -f Makefile\n\n.DEFAULT:\n\t$(MAKE) -f Makefile $@\n"
        );
        fs_err::write(folder.join("GNUmakefile"), makefile)?;
    }
    Ok(())
}

fn nvidia_sample(listed: &CatalogueEntry, build: &str) -> Sample {
    let expected =
        Expected { pass: listed.pass.clone(), fail: listed.fail.clone(), waived_status: Some(EXIT_WAIVED) };
    Sample { expected, ..Sample::listed(listed, format!("{NVIDIA_FOLDER}/{}", listed.name), build) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;

    use super::*;
    use crate::gputest::samples::UNAVAILABLE;

    /// Runs vectorAdd's script on a toolkit that has `files`. The shell script `make` replaces make.
    fn compile(toolkit: &str, files: &[&str], make: &str) -> (tempfile::TempDir, i64, String) {
        let temp = tempfile::tempdir().unwrap();
        for path in files.iter().chain(&["bin/make", "work/.keep"]).map(|file| temp.path().join(file)) {
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(&path, format!("#!/bin/sh\n{make}")).unwrap();
            fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let listed = CATALOGUE.nvidia.iter().find(|listed| listed.name == "vectorAdd").unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", &in_image(listed, &toolkit.parse().unwrap(), true).compile]);
        shell.env("PATH", format!("{}/bin:/usr/bin:/bin", temp.path().display()));
        shell.envs([("CUDA_HOME", temp.path()), ("TMPDIR", temp.path())]);
        let output = shell.current_dir(temp.path().join("work")).output().unwrap();
        (temp, output.status.code().unwrap().into(), String::from_utf8(output.stdout).unwrap())
    }

    #[test]
    fn an_sdk_sample_is_built_after_its_helpers_and_comes_back_with_its_data() {
        let files = [
            "samples/C/common/Makefile",
            "samples/C/src/vectorAdd/Makefile",
            "samples/C/src/vectorAdd/data/a",
        ];
        let make = r#"if [ "${PWD##*/}" = common ]; then touch libcutil.a; else mkdir ../../bin; cp ../../common/libcutil.a ../../bin/vectorAdd; fi"#;
        let (temp, status, _) = compile("4.2", &files, make);
        assert_eq!(status, 0);
        assert!(["work/vectorAdd", "work/data/a"].iter().all(|file| temp.path().join(file).is_file()));
        assert!(!temp.path().join("samples/C/bin").exists());
    }

    #[test]
    fn a_graphical_helper_is_built_only_for_a_sample_that_names_it() {
        let files = [
            "samples/C/common/Makefile_paramgl",
            "samples/C/common/Makefile_rendercheckgl",
            "samples/C/src/vectorAdd/Makefile",
        ];
        // The samples' makefiles hold this text too.
        let (_, status, output) = compile("4.0", &files, "echo $3; touch vectorAdd # USERENDERCHECKGL");
        assert_eq!((status, output.trim()), (0, "Makefile_rendercheckgl"));
    }

    #[test]
    fn a_build_that_makes_nothing_fails_and_an_absent_sample_is_not_tried() {
        let (_, status, output) = compile("9.1", &["samples/0_Simple/vectorAdd/Makefile"], "true");
        assert_eq!((status, output.trim()), (1, "make succeeded, but built no vectorAdd"));
        assert_eq!(compile("9.1", &["samples/0_Simple/vectorAddDrv/Makefile"], "true").1, UNAVAILABLE);
    }
}
