//! Licences, from Debian's machine-readable copyright files.

use itertools::Itertools;

/// Debian's short names that stand for one text, with their SPDX names. Others, such as `MIT` and `Artistic`,
/// are ambiguous.
const SPDX_NAMES: [(&str, &str); 8] = [
    ("apache-2", "Apache-2.0"),
    ("bsd-2-clause", "BSD-2-Clause"),
    ("bsd-3-clause", "BSD-3-Clause"),
    ("cc0-1", "CC0-1.0"),
    ("expat", "MIT"),
    ("isc", "ISC"),
    ("mpl-2", "MPL-2.0"),
    ("zlib", "Zlib"),
];
const GNU_LICENCES: [&str; 8] =
    ["GPL-1.0", "GPL-2.0", "GPL-3.0", "LGPL-2.0", "LGPL-2.1", "LGPL-3.0", "GFDL-1.2", "GFDL-1.3"];

/// The distinct licences of the `Files` paragraphs; none for a free-form file. The parser is lenient, because
/// real files often break the format.
pub fn licences(copyright: &str) -> Vec<String> {
    fn field<'a>(lines: &[&'a str], name: &str) -> Option<&'a str> {
        let mut fields = lines.iter().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
    let lines = copyright.lines().collect_vec();
    let mut paragraphs =
        lines.split(|line| line.trim().is_empty()).filter(|lines| !lines.is_empty()).peekable();
    if paragraphs.peek().and_then(|header| field(header, "Format")).is_none() {
        return Vec::new();
    }
    let of_files = paragraphs.filter(|lines| field(lines, "Files").is_some());
    let names = of_files.filter_map(|lines| field(lines, "License")).filter(|name| !name.is_empty());
    names.map(|name| name.split_whitespace().join(" ")).unique().collect()
}

/// Joins `licences` into one SPDX expression. `custom` names a licence that has no certain SPDX name.
pub fn expression(licences: &[String], mut custom: impl FnMut(&str) -> String) -> Option<String> {
    let terms = licences.iter().map(|licence| {
        // A comma changes which operator binds first.
        if licence.contains(',') {
            return custom(licence);
        }
        let mut name = |short: &str| spdx_name(short).unwrap_or_else(|| custom(short));
        let choices = licence
            .split(" or ")
            .map(|choice| choice.split(" and ").map(&mut name).join(" AND "))
            .join(" OR ");
        if choices.contains(" OR ") { format!("({choices})") } else { choices }
    });
    Some(terms.sorted().dedup().join(" AND ")).filter(|all| !all.is_empty())
}

fn spdx_name(short: &str) -> Option<String> {
    let (short, suffix) = short.strip_suffix('+').map_or((short, "only"), |short| (short, "or-later"));
    let matches = |name: &str| name.trim_end_matches(".0").eq_ignore_ascii_case(short.trim_end_matches(".0"));
    let gnu = GNU_LICENCES.into_iter().find(|name| matches(name)).map(|name| format!("{name}-{suffix}"));
    gnu.or_else(|| {
        SPDX_NAMES
            .into_iter()
            .find(|(name, _)| matches(name) && suffix == "only")
            .map(|(_, spdx)| spdx.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_licences_of_files_count() {
        let text = "Format: x\r\n\r\nFiles: *\r\nlicense: GPL-2+  or Artistic\r\n Some text\r\n License: no\r\n \t\r\n\
                    Files: a\r\nLicense: Expat\r\n\r\nFiles: b\r\nLicense: Expat\r\n\r\nLicense: unused\r\n";
        assert_eq!(licences(text), ["GPL-2+ or Artistic", "Expat"]);
        assert_eq!(licences("This is free software.\n\nFiles: *\nLicense: GPL-2"), [""; 0]);
    }

    #[test]
    fn a_name_is_translated_only_where_it_is_sure() {
        for (names, expected) in [
            ("GPL-2+ or Artistic; Expat", "(GPL-2.0-or-later OR <Artistic>) AND MIT"),
            ("lgpl-2.1; Apache-2.0; GPL-3.0+", "Apache-2.0 AND GPL-3.0-or-later AND LGPL-2.1-only"),
            ("GPL-3+ with Bison exception; MIT", "<GPL-3+ with Bison exception> AND <MIT>"),
            ("GPL-2 or ISC, and Zlib", "<GPL-2 or ISC, and Zlib>"),
        ] {
            let names = names.split("; ").map(String::from).collect_vec();
            assert_eq!(expression(&names, |name| format!("<{name}>")).unwrap(), expected);
        }
        assert_eq!(expression(&[], str::to_owned), None);
    }
}
