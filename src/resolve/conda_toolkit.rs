//! Keeps one copy of CUDA: NVIDIA's packages in the conda environment replace the toolkit's own downloads.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::{Component, Conda, Flavor, ImageRequest, Input, Python, SourceKind};
use crate::sources::conda::{CUDATOOLKIT, is_for_development, package_names};

/// Puts the environment's packages into `inputs`. A component that wheels supply stays with those.
pub fn use_conda_packages(
    inputs: &mut Vec<Input>,
    conda: &Conda,
    python: Option<&Python>,
    request: &ImageRequest,
    components: &BTreeMap<String, Component>,
) {
    if let Some(pin) = conda.package(CUDATOOLKIT) {
        let shared = Input::new(SourceKind::Conda, None, vec![pin.clone()]);
        match inputs.iter_mut().find(|input| input.source == SourceKind::Conda) {
            Some(input) => *input = shared,
            None => inputs.push(Input { libraries_only: true, ..shared }),
        }
    }
    for (name, component) in components.iter().filter(|(name, _)| request.components.contains(*name)) {
        let names = package_names(component, request.platform);
        let installed = names.iter().filter_map(|name| conda.package(name)).cloned().collect_vec();
        if installed.is_empty()
            || component.wheels.iter().any(|wheel| python.and_then(|own| own.wheel(wheel)).is_some())
        {
            continue;
        }
        let has_libraries = installed.iter().any(|pin| !is_for_development(&pin.name));
        let of_environment = Input::new(SourceKind::Conda, Some(name), installed);
        match inputs.iter_mut().find(|input| input.component.as_ref() == Some(name)) {
            Some(input) if input.source == SourceKind::Conda => {
                input.pins.iter_mut().for_each(|pin| *pin = conda.package(&pin.name).unwrap_or(pin).clone());
            }
            Some(input) if component.is_addon() => *input = of_environment,
            // The other sources keep their headers, static libraries and tools.
            _ if has_libraries && component.flavor != Some(Flavor::Devel) => {
                inputs.push(Input { libraries_only: true, ..of_environment });
            }
            _ => {}
        }
    }
}
