//! The Python packages of a bill of materials.

use itertools::Itertools;

use super::spdx::{SpdxDocument, SpdxPackage, purl};
use crate::model::python::PackageFacts;
use crate::model::{Pin, Python};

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
