//! The Python and conda packages of a bill of materials.

use itertools::Itertools;

use super::spdx::{SpdxDocument, SpdxPackage, purl};
use crate::model::conda::{build_of, split_file};
use crate::model::python::PackageFacts;
use crate::model::{Pin, Python, PythonSource};

/// Common names that mean exactly one licence. "BSD License" is absent because it can mean several.
const SPELLINGS: [(&str, &str); 4] = [
    ("MIT License", "MIT"),
    ("ISC License (ISCL)", "ISC"),
    ("Mozilla Public License 2.0 (MPL 2.0)", "MPL-2.0"),
    ("Apache 2.0", "Apache-2.0"),
];

pub fn package(document: &mut SpdxDocument, python: &Python, pin: &Pin, facts: PackageFacts) -> SpdxPackage {
    let folder = format!("its .dist-info folder in /{}", python.site_packages());
    SpdxPackage {
        purl: purl("pypi", &pin.name, &pin.version, &[("file_name", pin.file_name())]),
        supplier: facts.supplier,
        licence: facts.licence.map(|stated| licence(document, &pin.name, &stated, &folder)),
        ..SpdxPackage::of_download(pin)
    }
}

/// Adds a package that was built from source, with its archive and its build requirements.
pub fn add_built(
    document: &mut SpdxDocument,
    image: &str,
    python: &Python,
    source: &PythonSource,
    facts: PackageFacts,
) {
    let pin = Pin::new(&source.build.name, facts.version.clone().unwrap_or_default(), "");
    let mut built = SpdxPackage {
        file_name: None,
        comment: Some("Built from source.".into()),
        ..package(document, python, &pin, facts)
    };
    // The name of a user's own project says nothing of the index's package of that name.
    if source.origin().is_some_and(|origin| origin.remote().is_none()) {
        built.purl = purl("generic", &pin.name, &pin.version, &[]);
    }
    let id = document.add(image, "CONTAINS", built);
    // These get no package URL, or scanners would count them as installed.
    source
        .archive()
        .into_iter()
        .for_each(|pin| drop(document.add(&id, "GENERATED_FROM", SpdxPackage::of_download(pin))));
    source
        .build
        .wheels
        .iter()
        .for_each(|pin| drop(document.add(&id, "HAS_PREREQUISITE", SpdxPackage::of_download(pin))));
}

pub fn conda_package(document: &mut SpdxDocument, pin: &Pin, facts: PackageFacts) -> SpdxPackage {
    let (channel, subdir, file) = split_file(pin);
    let kind = if file.ends_with(".conda") { "conda" } else { "tar.bz2" };
    let qualifiers = [("build", build_of(pin)), ("channel", channel), ("subdir", subdir), ("type", kind)];
    SpdxPackage {
        purl: purl("conda", &pin.name, &pin.version, &qualifiers),
        licence: facts
            .licence
            .map(|stated| licence(document, &pin.name, &stated, "the package's info/licenses")),
        ..SpdxPackage::of_download(pin)
    }
}

/// A licence that is not on SPDX's list is declared as the package's own.
fn licence(document: &mut SpdxDocument, package: &str, stated: &str, folder: &str) -> String {
    let named = SPELLINGS.iter().find(|(words, _)| *words == stated).map_or(stated, |(_, spdx)| spdx);
    if ::spdx::Expression::parse(named).is_ok() && !named.contains("Ref-") {
        return named.split_whitespace().join(" ");
    }
    let name = format!("{package} {}", stated.replace("LicenseRef-", ""));
    let text = format!("{package} calls its licence {stated:?}. Any text that it ships is in {folder}.");
    document.licence(&name, text)
}
