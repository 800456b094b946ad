//! Plans the Python packages that are built from source.

use anyhow::{Context, Result, ensure};

use super::origins::OriginPlanner;
use crate::model::python::{LockedPackages, LockedSource, SourcePlace};
use crate::model::{ImageRequest, Lock, PythonSource, SourceCode};
use crate::util::secrets::holds_secret;

pub fn plan_sources(
    request: &ImageRequest,
    lock: &Lock,
    origins: &mut OriginPlanner,
) -> Result<Vec<PythonSource>> {
    let (Some(python), locked) = (&request.python, LockedPackages::read(request.python_pins(lock))?.sources)
    else {
        return Ok(Vec::new());
    };
    let locations = if locked.is_empty() { Vec::new() } else { python.sources(request.platform) };
    let plan = |LockedSource { build, location: key, archive, .. }| {
        let mut options = python.build_options(&build.name, key.as_deref());
        ensure!(
            !options.settings.iter().any(|setting| holds_secret(setting)),
            "anyone with the image could read the password or token in the settings of {}; take it out",
            build.name
        );
        let location = locations.iter().find(|location| Some(&location.key) == key.as_ref());
        options.subdirectory = location.map(|own| own.subdirectory.clone()).unwrap_or_default();
        let code = match location.map(|own| &own.place) {
            Some(SourcePlace::Origin(origin)) => Some(SourceCode::Origin(origins.pin(origin)?)),
            _ => archive.map(SourceCode::Archive),
        };
        let code = code.with_context(|| request.not_pinned(format_args!("the source of {}", build.name)))?;
        Ok(PythonSource { build, code, options })
    };
    locked.into_iter().map(plan).collect()
}
