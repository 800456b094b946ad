//! The samples under `samples/`, which are built into the binary.

use std::path::Path;

use anyhow::Result;
use include_dir::{Dir, include_dir};

use super::Sample;
use super::catalogue::CatalogueEntry;
use super::sample::Expected;

static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/samples");

pub const FOLDERS_MAKEFILE: &str = include_str!("../../../samples/Makefile");

/// Writes the chosen samples and the files that all samples share.
pub fn write(dir: &Path, chosen: &[&CatalogueEntry]) -> Result<()> {
    fs_err::write(dir.join("Makefile"), FOLDERS_MAKEFILE)?;
    let names = chosen.iter().map(|listed| listed.name.as_str()).chain(["common"]);
    for folder in names.filter_map(|name| SOURCES.get_dir(name)) {
        fs_err::create_dir_all(dir.join(folder.path()))?;
        folder.extract(dir)?;
    }
    Ok(())
}

pub fn sample(listed: &CatalogueEntry) -> Sample {
    let expected = Expected { pass: vec!["(?m)^PASSED$".into()], ..Expected::default() };
    Sample { expected, ..Sample::listed(listed, listed.name.clone(), "make") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gputest::samples::catalogue::CATALOGUE;

    #[test]
    fn every_listed_sample_has_a_makefile_that_builds_it() {
        for CatalogueEntry { name, .. } in &CATALOGUE.own {
            let makefile = SOURCES.get_file(format!("{name}/Makefile")).unwrap().contents_utf8().unwrap();
            assert!(makefile.starts_with(&format!("PROGRAM := {name}\n")));
        }
        assert_eq!(SOURCES.dirs().count(), CATALOGUE.own.len() + 1);
    }
}
