//! Writing SPDX 2.3 and package URLs.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::model::{Pin, Sha256};

const UNKNOWN: &str = "NOASSERTION";
pub const DOCUMENT_ID: &str = "SPDXRef-DOCUMENT";
pub const OPERATING_SYSTEM: &str = "OPERATING_SYSTEM";

#[derive(Default)]
pub struct SpdxPackage {
    pub name: String,
    pub version: String,
    /// One of SPDX's primary purposes, such as `CONTAINER`.
    pub purpose: Option<&'static str>,
    pub supplier: Option<String>,
    pub purl: String,
    pub file_name: Option<String>,
    pub url: Option<String>,
    pub sha256: Option<Sha256>,
    /// An SPDX licence expression.
    pub licence: Option<String>,
    pub comment: Option<String>,
    /// The name and version of the source package.
    pub source: Option<String>,
}

impl SpdxPackage {
    pub fn of_download(pin: &Pin) -> Self {
        Self {
            name: pin.name.clone(),
            version: pin.version.clone(),
            file_name: Some(pin.file_name().into()),
            sha256: pin.sha256,
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct SpdxDocument {
    ids: HashSet<String>,
    packages: Vec<Value>,
    relationships: Vec<Value>,
    licences: BTreeMap<String, Value>,
}

impl SpdxDocument {
    /// Adds a package as the object of a relationship, and gives its identifier.
    pub fn add(&mut self, parent: &str, relationship: &str, package: SpdxPackage) -> String {
        // Trivy finds the operating system by its identifier, and a source package by "built package from".
        let kind = if package.purpose == Some(OPERATING_SYSTEM) { "OperatingSystem" } else { "Package" };
        let source = package.source.map(|source| format!("built package from: {source}"));
        let link = json!({ "referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": package.purl });
        let mut id = format!("SPDXRef-{kind}-{}", identifier(&package.name));
        if !self.ids.insert(id.clone()) {
            id = format!("{id}.{}", self.packages.len());
        }
        let supplier = package.supplier.map(|name| format!("Organization: {name}"));
        let mut entry = json!({
            "SPDXID": id,
            "name": package.name,
            "versionInfo": (!package.version.is_empty()).then_some(package.version),
            "primaryPackagePurpose": package.purpose,
            "supplier": supplier.as_deref().unwrap_or(UNKNOWN),
            "packageFileName": package.file_name,
            "downloadLocation": package.url.as_deref().unwrap_or(UNKNOWN),
            "filesAnalyzed": false,
            "checksums": package.sha256.map(|value| [json!({ "algorithm": "SHA256", "checksumValue": value })]),
            "licenseDeclared": package.licence.as_deref().unwrap_or(UNKNOWN),
            "licenseConcluded": UNKNOWN,
            "copyrightText": UNKNOWN,
            "comment": package.comment,
            "sourceInfo": source,
            "externalRefs": (!package.purl.is_empty()).then_some([link]),
        });
        if let Value::Object(fields) = &mut entry {
            fields.retain(|_, value| !value.is_null());
        }
        self.packages.push(entry);
        self.relate(parent, relationship, &id);
        id
    }

    pub fn relate(&mut self, from: &str, relationship: &str, to: &str) {
        self.relationships.push(
            json!({ "spdxElementId": from, "relationshipType": relationship, "relatedSpdxElement": to }),
        );
    }

    /// Declares a licence that SPDX's list lacks, and gives its identifier.
    pub fn licence(&mut self, name: &str, where_to_read: String) -> String {
        let id = format!("LicenseRef-{}", identifier(name));
        self.licences
            .insert(id.clone(), json!({ "licenseId": id, "name": name, "extractedText": where_to_read }));
        id
    }

    pub fn finish(self, name: &str, digest: Sha256, created: &str) -> Value {
        let version = env!("CARGO_PKG_VERSION");
        json!({
            "spdxVersion": "SPDX-2.3",
            "dataLicense": "CC0-1.0",
            "SPDXID": DOCUMENT_ID,
            "name": name,
            // SPDX offers this namespace to creators with no site of their own; nothing is served there.
            "documentNamespace": format!("https://spdx.org/spdxdocs/cudaimg-{version}-{digest}"),
            "creationInfo": { "created": created, "creators": [format!("Tool: cudaimg-{version}")] },
            "packages": self.packages,
            "relationships": self.relationships,
            "hasExtractedLicensingInfos": self.licences.into_values().collect_vec(),
        })
    }
}

/// `pkg:KIND/NAME@VERSION?QUALIFIERS`; `kind` includes any namespace. Empty parts are left out.
pub fn purl(kind: &str, name: &str, version: &str, qualifiers: &[(&str, &str)]) -> String {
    let qualifiers = qualifiers.iter().filter(|(_, value)| !value.is_empty()).sorted();
    let qualifiers = qualifiers.map(|(key, value)| format!("{key}={}", escaped(value))).join("&");
    let part = |mark: &str, text: String| if text.is_empty() { text } else { format!("{mark}{text}") };
    format!("pkg:{kind}/{}{}{}", escaped(name), part("@", escaped(version)), part("?", qualifiers))
}

pub fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// SPDX's identifiers have only letters, digits, `.` and `-`.
fn identifier(name: &str) -> String {
    name.replace('+', "-plus").replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purl_escapes_its_parts_and_sorts_its_qualifiers() {
        let qualifiers = [("upstream", "gcc-12"), ("distro", ""), ("arch", "amd64")];
        assert_eq!(
            purl("deb/debian", "g++", "4:12.2.0-3+b1", &qualifiers),
            "pkg:deb/debian/g%2B%2B@4:12.2.0-3%2Bb1?arch=amd64&upstream=gcc-12"
        );
        assert_eq!(purl("generic", "a b?#@/", "", &[]), "pkg:generic/a%20b%3F%23%40%2F");
    }

    #[test]
    fn packages_of_one_name_get_different_identifiers() {
        let mut document = SpdxDocument::default();
        let mut add = |name: &str| {
            document.add(DOCUMENT_ID, "CONTAINS", SpdxPackage { name: name.into(), ..SpdxPackage::default() })
        };
        assert_eq!(
            [add("libc6"), add("libc6"), add("g++")],
            ["SPDXRef-Package-libc6", "SPDXRef-Package-libc6.1", "SPDXRef-Package-g-plus-plus"]
        );
    }
}
