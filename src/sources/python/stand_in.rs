//! Wheels that hold only metadata. uv resolves with these in place of source code, which it would run.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use itertools::{Itertools, chain};
use pep508_rs::pep440_rs::Version;
use url::Url;
use zip::write::SimpleFileOptions;

use crate::model::python::ProjectMetadata;

/// The end of a stand-in's file name. The build tag tells it from a real wheel.
pub const SUFFIX: &str = "-0source-py2.py3-none-any.whl";

pub struct StandIn {
    pub metadata: ProjectMetadata,
    /// The key of the source's location, unless the source is from an index.
    pub location: Option<String>,
}

impl StandIn {
    /// Writes the wheel into `folder`, and returns its address.
    pub fn write(&self, folder: &Path) -> Result<Url> {
        let ProjectMetadata { name, version, needs, extras, .. } = &self.metadata;
        let version = version.as_deref().unwrap_or_default();
        let version: Version =
            version.parse().with_context(|| format!("{version:?} is not a version of {name}"))?;
        let stem = format!("{}-{version}", name.replace('-', "_"));
        let mut lines = chain!(
            [format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}")],
            extras.iter().map(|extra| format!("Provides-Extra: {extra}")),
            needs.iter().map(|need| format!("Requires-Dist: {need}")),
        );
        let path = folder.join(format!("{stem}{SUFFIX}"));
        let mut wheel = zip::ZipWriter::new(fs_err::File::create(&path)?);
        for (file, text) in
            [("METADATA", &*lines.join("\n")), ("WHEEL", "Wheel-Version: 1.0"), ("RECORD", "")]
        {
            wheel.start_file(format!("{stem}.dist-info/{file}"), SimpleFileOptions::default())?;
            writeln!(wheel, "{text}")?;
        }
        wheel.finish()?;
        Url::from_file_path(&path).map_err(|()| anyhow!("{} is not an absolute path", path.display()))
    }
}
