//! Keeps one copy of CUDA: NVIDIA's wheels among the Python packages replace the toolkit's own downloads.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::model::{
    Component, Flavor, ImageRequest, Input, Lock, Pin, Python, SourceKind, Table, Version, lock,
};

/// Puts the Python packages' NVIDIA wheels into `inputs`, and returns all the components of the image.
pub fn use_python_wheels(
    inputs: &mut Vec<Input>,
    python: &Python,
    request: &ImageRequest,
    components: &BTreeMap<String, Component>,
    lock: &Lock,
) -> BTreeSet<String> {
    let mut selected = request.components.clone();
    let toolkit_wheels =
        lock.set(Table::Wheels, &lock::release_set(&request.loaded.version, request.platform));
    for (name, component) in components {
        let installed =
            component.wheels.iter().filter_map(|wheel| python.wheel(wheel)).cloned().collect_vec();
        let is_for_building = component.flavor == Some(Flavor::Devel);
        if installed.is_empty()
            || is_for_building && request.flavor != Flavor::Devel && !selected.contains(name)
        {
            continue;
        }
        if selected.insert(name.clone()) {
            inputs.push(Input::new(SourceKind::Wheels, Some(name), installed));
            continue;
        }
        let pin_of = |wheel: &String| python.wheel(wheel).or(toolkit_wheels.get(wheel)).cloned();
        let wheels =
            Input::new(SourceKind::Wheels, Some(name), component.wheels.iter().filter_map(pin_of).collect());
        // The other sources have more development files than the wheels, such as static libraries, so those stay.
        let is_from_wheels = component.own_source().unwrap_or(request.source) == SourceKind::Wheels;
        let has_libraries = !component.loads.is_empty();
        if is_from_wheels || is_for_building && has_libraries {
            inputs.retain(|input| input.component.as_ref() != Some(name));
            inputs.push(wheels);
        } else if !is_for_building {
            inputs.push(Input { libraries_only: true, ..wheels });
        }
    }
    selected
}

/// Warns of each add-on whose chosen release the Python packages override.
pub fn overruled_releases(
    python: &Python,
    request: &ImageRequest,
    components: &BTreeMap<String, Component>,
) -> Vec<String> {
    let warning = |(addon, release): (&String, &Version)| {
        let Pin { name, version, .. } =
            components.get(addon)?.wheels.iter().find_map(|wheel| python.wheel(wheel))?;
        let is_met = format!("{version}.").starts_with(&format!("{release}."));
        (!is_met).then(|| {
            format!("the image has {addon} {version}, not {release}, since the Python packages pin {name}")
        })
    };
    request.releases.iter().filter(|(addon, _)| request.named.contains(*addon)).filter_map(warning).collect()
}
