//! The interpreter and the system that wheels are chosen for.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use pep508_rs::{MarkerEnvironment, MarkerEnvironmentBuilder};
use uv_platform_tags::{Arch, Os, TagCompatibility, TagPriority, Tags, TagsOptions};

use super::wheel_name::WheelName;
use crate::model::platform::Platform;
use crate::model::version::Version;

pub struct PythonTarget {
    /// The interpreter's version, with the patch number if that is known.
    pub python: Version,
    pub glibc: Version,
    pub platform: Platform,
    pub markers: MarkerEnvironment,
    tags: Tags,
}

impl PythonTarget {
    pub fn new(python: Version, glibc: Version, platform: Platform) -> Result<Self> {
        let arch = match platform {
            Platform::Amd64 => Arch::X86_64,
            Platform::Arm64 => Arch::Aarch64,
            Platform::I386 => bail!("`[python]` is for linux/amd64 and linux/arm64, not {platform}"),
        };
        let os = Os::Manylinux { major: glibc.major().try_into()?, minor: glibc.minor().try_into()? };
        let system = uv_platform_tags::Platform::new(os, arch);
        let series = (python.major().try_into()?, python.minor().try_into()?);
        let options = TagsOptions { manylinux_compatible: true, ..TagsOptions::default() };
        let tags = Tags::from_env(system, series, "cpython", series, options)?;
        let markers = markers(&python, platform)?;
        Ok(Self { python, glibc, platform, markers, tags })
    }

    /// A wheel's priority, where higher is better. Returns `None` for an incompatible wheel.
    pub fn rank(&self, wheel: &WheelName) -> Option<(TagPriority, u64)> {
        fn known<T: FromStr>(tags: &str) -> Vec<T> {
            tags.split('.').filter_map(|tag| tag.parse().ok()).collect()
        }
        // Python 2.7 has wide characters on Linux, but uv's tags are those of a narrow build.
        let abi = match wheel.abi.as_str() {
            "cp27mu" => "cp27m",
            "cp27m" => return None,
            other => other,
        };
        let (python, abi, platform) = (known(&wheel.python), known(abi), known(&wheel.platform));
        match self.tags.compatibility(python.iter(), abi.iter(), platform.iter()) {
            TagCompatibility::Compatible(priority) => Some((priority, wheel.build)),
            TagCompatibility::Incompatible(_) => None,
        }
    }
}

impl fmt::Display for PythonTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Python {} on {} with glibc {}", self.python.series(), self.platform, self.glibc)
    }
}

/// The environment in which an image's markers are evaluated.
pub fn markers(python: &Version, platform: Platform) -> Result<MarkerEnvironment> {
    let full_version = python.to_string();
    Ok(MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full_version,
        os_name: "posix",
        platform_machine: machine(platform),
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: "Linux",
        platform_version: "",
        python_full_version: &full_version,
        python_version: &python.series(),
        sys_platform: if python.major() == 2 { "linux2" } else { "linux" },
    })?)
}

/// The processor's name in wheel tags and markers.
pub fn machine(platform: Platform) -> &'static str {
    match platform {
        Platform::Amd64 => "x86_64",
        Platform::Arm64 => "aarch64",
        Platform::I386 => "i686",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_wheel_that_runs_ranks_highest() {
        let target =
            PythonTarget::new("3.11.2".parse().unwrap(), "2.36".parse().unwrap(), Platform::Amd64).unwrap();
        let rank = |tags: &str| target.rank(&WheelName::parse(&format!("a-1-{tags}.whl")).unwrap());
        let best_first = [
            "1-cp311-cp311-manylinux_2_28_x86_64",
            "cp311-cp311-manylinux_2_28_x86_64",
            "cp311-cp311-manylinux2014_x86_64.manylinux_2_17_x86_64",
            "cp38-abi3-manylinux_2_28_x86_64",
            "py3-none-manylinux1_x86_64",
            "py2.py3-none-any",
        ];
        assert!(best_first.map(|tags| rank(tags).unwrap()).is_sorted_by(|a, b| a > b));
        for tags in [
            "cp312-cp312-manylinux_2_28_x86_64",
            "cp311-cp311-manylinux_2_39_x86_64",
            "cp311-cp311-manylinux_2_28_aarch64",
            "cp311-cp311-musllinux_1_2_x86_64",
            "py2-none-any",
        ] {
            assert_eq!(rank(tags), None, "{tags}");
        }
    }
}
