//! Checks that Python packages are built for the recipe's CUDA version.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::model::lock::Pin;
use crate::model::recipe;
use crate::model::version::Version;
use crate::util::{pattern, report};

/// The wheels whose versions name the CUDA release, most reliable first. nvJitLink is often newer than the rest.
const RELEASE_WHEELS: [&str; 3] = ["nvidia-cuda-runtime", "nvidia-cuda-nvrtc", "nvidia-cuda-nvcc"];

/// Fails if the packages are all built for another CUDA version, and names the recipe for that version.
pub fn check_fit(pins: &[Pin], toolkit: &Version) -> Result<()> {
    let pins_named = |name| pins.iter().filter_map(|pin| Some((pin, series_of(pin, name)?))).collect_vec();
    let release_pins = RELEASE_WHEELS.into_iter().map(pins_named).find(|found| !found.is_empty());
    let built_for =
        release_pins.unwrap_or_else(|| pins.iter().filter_map(|pin| Some((pin, major_of(pin)?))).collect());
    let Some((pin, cuda)) = built_for.first() else { return Ok(()) };
    if built_for.iter().any(|(_, cuda)| toolkit.starts_with(cuda)) {
        warn_of_newer_tools(pins, toolkit);
        return Ok(());
    }
    let remedy = match recipe::versions().into_iter().rfind(|version| version.starts_with(cuda)) {
        Some(version) => format!("write `extends = \"{version}\"`, or choose packages"),
        None => format!("there is no recipe for CUDA {cuda}, so choose packages"),
    };
    let series = toolkit.series();
    bail!(
        "{} {} is for CUDA {cuda}, and the recipe is for {series}; {remedy} that are built for CUDA {series}",
        pin.name,
        pin.version
    )
}

/// The compiler and the profiler of a later CUDA may need a later driver than the image asks for.
fn warn_of_newer_tools(pins: &[Pin], toolkit: &Version) {
    for (pin, name) in pins.iter().cartesian_product(["nvidia-cuda-nvcc", "nvidia-cuda-cupti"]) {
        if let Some(cuda) =
            series_of(pin, name).filter(|cuda| cuda.major() == toolkit.major() && cuda > toolkit)
        {
            report::warn(format_args!(
                "the packages need {} {}, of CUDA {cuda}, and so perhaps its driver; `extends = \"{cuda}\"` matches them",
                pin.name, pin.version
            ));
        }
    }
}

/// 12.8 for `NAME` or `NAME-cu12` in version 12.8.90.
fn series_of(pin: &Pin, name: &str) -> Option<Version> {
    let rest = pin.name.strip_prefix(name)?;
    let series = pin.version.split('.').take(2).join(".").parse().ok();
    series.filter(|_| rest.is_empty() || rest.starts_with("-cu"))
}

/// 12 for `cupy-cuda12x`, `jax-cuda12-plugin` and `nvidia-cudnn-cu12`.
fn major_of(pin: &Pin) -> Option<Version> {
    pattern!(MAJOR = "-cu(?:da)?(1[0-9])x?(?:-|$)");
    MAJOR.captures(&pin.name)?[1].parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(packages: &str, toolkit: &str) -> Option<String> {
        let pins =
            packages.split(' ').tuples().map(|(name, version)| Pin::new(name, version, "")).collect_vec();
        check_fit(&pins, &toolkit.parse().unwrap()).err().map(|error| error.to_string())
    }

    #[test]
    fn the_runtime_decides_and_else_the_names() {
        for (packages, toolkit, expected) in [
            ("nvidia-cuda-runtime-cu12 12.8.90", "13.0.2", "extends = \"12.8\""),
            ("nvidia-cuda-runtime 13.0.96 nvidia-cudnn-cu13 9.19", "13.5.0", "extends = \"13.0\""),
            ("cupy-cuda12x 14.2.0", "13.0.2", "extends = \"12.9\""),
            ("nvidia-cuda-nvrtc 19.1.0", "13.0.2", "no recipe for CUDA 19.1"),
        ] {
            assert!(advice(packages, toolkit).unwrap().contains(expected), "{packages}");
        }
        for packages in [
            "numpy 2.4.6",
            "cupy-cuda12x 14.2.0",
            "nvidia-cuda-runtime-cu12 12.1.105 nvidia-nvjitlink-cu12 12.9.86",
            "nvidia-cuda-runtime 13.0.96 nvidia-cuda-runtime-cu12 12.1.105",
        ] {
            assert_eq!(advice(packages, "12.1.1"), None);
        }
    }
}
