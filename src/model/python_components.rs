//! The toolkit's components that an image gets because its Python packages load them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::components::{ComponentRequest, other_sources};
use super::lock::{Lock, Pin, PinSet, Table};
use super::python::loaded_components;
use super::recipe::Flavor;
use super::request::ImageRequest;

impl ImageRequest {
    /// The lock's set of Python packages, which is empty if the request has none.
    pub fn python_pins<'a>(&self, lock: &'a Lock) -> &'a PinSet {
        self.python_set().map_or(PinSet::EMPTY, |set| lock.set(Table::Python, &set))
    }

    /// Adds the builders of the locked Python packages, and the components that the packages load but do not
    /// install as wheels.
    pub fn with_python_components(&self, lock: &Lock) -> Result<Self> {
        let mut request = self.with_python_builders(self.python_pins(lock))?;
        for builder in request.builders.values_mut() {
            *builder = builder.with_python_components(lock)?;
        }
        let Some(set) = self.python_set() else { return Ok(request) };
        let (packages, known) = (lock.set(Table::Python, &set), self.loaded.components());
        let (loaded, flavor, source) = (&*self.loaded, self.flavor, self.source);
        let is_installed = |wheel: &str| packages.get(wheel).is_some();
        let is_lacking = |name: &String| {
            known.get(name).is_some_and(|component| component.wheels.iter().all(|wheel| !is_installed(wheel)))
        };
        let needed = loaded_components(&packages.pins, &loaded.version, false);
        if let Some(name) = needed.iter().find(|name| is_lacking(name) && !known[*name].is_in(source)) {
            let needs_component =
                |pin: &&Pin| loaded_components(&[(*pin).clone()], &loaded.version, false).contains(name);
            bail!(
                "{} needs {name}, which --source {} lacks for CUDA {}; ask for the package's extra that \
                 brings CUDA, as in `numba-cuda[cu12]` or `jax[cuda12]`, or add {}",
                packages.pins.iter().filter(needs_component).map(|pin| &pin.name).join(" and "),
                source.name(),
                loaded.version.series(),
                other_sources(loaded, source, |other| known[name].is_in(other))
            );
        }
        let mut lacking = loaded_components(&packages.pins, &loaded.version, self.is_whole);
        lacking.retain(|name| is_lacking(name) && known[name].is_in(source));

        // A component of `devel` has only a development layer, which the image then holds for run time.
        let (devel_only, named): (BTreeSet<_>, _) =
            lacking.into_iter().partition(|name| known[name].flavor == Some(Flavor::Devel));
        let chosen = ComponentRequest { loaded, flavor, source, named: &named, is_whole: false, app: None }
            .resolve()?;
        request.components.extend(chosen.components.into_iter().chain(devel_only.clone()));
        request.headers.extend(chosen.headers);
        request.headers.extend(devel_only.into_iter().filter(|_| flavor != Flavor::Devel));
        Ok(request)
    }
}
