//! Reads a wheel's `METADATA`, and the wheels that `cuda-toolkit` requires in it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::pip;
use crate::model::Platform;
use crate::model::python::{Headers, markers};
use crate::util::files;

const MAX_METADATA_BYTES: u64 = 4 << 20;

pub fn read(wheel: &Path) -> Result<String> {
    let mut wheel = zip::ZipArchive::new(fs_err::File::open(wheel)?)?;
    for member in 0..wheel.len() {
        let member = wheel.by_index(member)?;
        // Some wheels, such as setuptools, bundle other packages with their own `METADATA`.
        let is_own = member.name_raw().iter().filter(|&&byte| byte == b'/').count() == 1;
        if is_own && member.name_raw().ends_with(b".dist-info/METADATA") {
            return Ok(files::decode(&files::first_bytes(member, MAX_METADATA_BYTES)?).into_owned());
        }
    }
    anyhow::bail!("it has no METADATA")
}

/// The versions allowed for each wheel of the extra `all` on Linux for `platform`.
/// pip would evaluate the markers for this machine, whatever platform it is asked for.
pub fn requirements(metadata: &str, platform: Platform) -> Result<BTreeMap<String, String>> {
    let (markers, extras) = (markers(&pip::PYTHON.parse()?, platform)?, ["all".parse()?]);
    let needs =
        Headers::parse(metadata).needs()?.into_iter().filter(|need| need.marker.evaluate(&markers, &extras));
    Ok(needs
        .filter_map(|need| Some((need.name.to_string(), need.version_or_url?.to_string().replace(' ', ""))))
        .collect())
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    #[test]
    fn markers_are_evaluated_for_the_asked_platform() {
        let metadata = "Name: cuda-toolkit\n\
            Requires-Dist: both==1.0.*; (sys_platform == 'linux' or sys_platform == 'win32') and extra == 'all'\n\
            Requires-Dist: intel<14,>=13.5; (sys_platform == 'linux' and platform_machine == 'x86_64' \
            or sys_platform == 'win32' and platform_machine == 'ARM64') and extra == 'all'\n\
            Requires-Dist: Not_Intel (==2); platform_machine != \"x86_64\"\n\
            Requires-Dist: windows==1; (sys_platform == 'win32') and extra == 'all'\n\
            Requires-Dist: other-extra==1; extra == 'nvcc'\n";
        let on = |platform| {
            requirements(metadata, platform).unwrap().iter().map(|(n, v)| format!("{n}{v}")).join(" ")
        };
        assert_eq!(on(Platform::Amd64), "both==1.0.* intel>=13.5,<14");
        assert_eq!(on(Platform::Arm64), "both==1.0.* not-intel==2");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn no_requirement_panics(line in "[aé()<=!;' ]{0,24}") {
            let _ = requirements(&format!("Requires-Dist:{line}"), Platform::Amd64);
        }
    }
}
