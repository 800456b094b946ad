//! Finds a base image's package archive in its apt sources.

use deb822_fast::Deb822;
use itertools::Itertools;

use crate::model::PackageArchive;
use crate::util::Address;

/// The files that name the system's archive. Other files in that folder name third parties.
pub const FILES: [&str; 3] = [
    "etc/apt/sources.list.d/debian.sources",
    "etc/apt/sources.list.d/ubuntu.sources",
    "etc/apt/sources.list",
];

/// One suite of one archive.
pub struct Source {
    url: String,
    suite: String,
    sections: Vec<String>,
    keyrings: Vec<String>,
}

/// Parses the deb822 form for a `.sources` file, and otherwise the one-line form.
pub fn parse(file: &str, text: &str) -> Vec<Source> {
    if file.ends_with(".sources") { stanzas(text) } else { text.lines().filter_map(line).collect() }
}

fn line(line: &str) -> Option<Source> {
    let rest = line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim();
    let (options, rest) = rest.strip_prefix('[').map_or(Some(("", rest)), |rest| rest.split_once(']'))?;
    let keyrings = options.split_whitespace().filter_map(|option| option.strip_prefix("signed-by="));
    let mut words = rest.split_whitespace().map(str::to_owned);
    let keyrings = keyrings.flat_map(|paths| paths.split(',')).map(str::to_owned).collect();
    Some(Source { url: words.next()?, suite: words.next()?, sections: words.collect(), keyrings })
}

fn stanzas(text: &str) -> Vec<Source> {
    let text = text.lines().filter(|line| !line.starts_with('#')).join("\n");
    let mut sources = Vec::new();
    for stanza in text.trim().parse::<Deb822>().iter().flat_map(Deb822::iter) {
        let words = |field| {
            let words = stanza.get(field).unwrap_or_default().split([' ', '\t', '\n', ',']);
            words.filter(|word| !word.is_empty()).map(str::to_owned).collect_vec()
        };
        if words("Types").contains(&"deb".into()) && words("Enabled") != ["no"] {
            for (url, suite) in words("URIs").into_iter().cartesian_product(words("Suites")) {
                sources.push(Source {
                    url,
                    suite,
                    sections: words("Components"),
                    keyrings: words("Signed-By"),
                });
            }
        }
    }
    sources
}

/// The first archive, with its updates and its security archive. `trusted` are the keyrings for a source with
/// no `Signed-By`.
pub fn archive(mut sources: Vec<Source>, trusted: &[String]) -> Option<PackageArchive> {
    let is_security = |source: &Source| source.suite.ends_with("-security");
    // apt installs backports only on request, and a flat repository is never the system's archive.
    let is_plain = |suite: &str| suite.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    let is_optional = |suite: &str| suite.ends_with("-backports") || suite.ends_with("-proposed");
    sources.retain(|source| is_plain(&source.suite) && !is_optional(&source.suite));
    let first = sources.iter().find(|source| !is_security(source))?;
    let main = sources.iter().filter(|source| source.url == first.url && !is_security(source)).collect_vec();
    let security =
        sources.iter().filter(|source| source.suite == format!("{}-security", first.suite)).collect_vec();
    let urls = |sources: &[&Source]| {
        let urls = sources.iter().map(|source| &source.url).filter(|url| url.starts_with("http")).unique();
        urls.map(|url| Address::from(url.clone())).collect()
    };
    let suites = |sources: &[&Source]| sources.iter().map(|source| source.suite.clone()).unique().collect();
    let all = [&main[..], &security[..]].concat();
    let keyrings =
        all.iter().flat_map(|source| if source.keyrings.is_empty() { trusted } else { &source.keyrings });
    let of_release = main.iter().filter(|source| source.suite == first.suite);
    Some(PackageArchive {
        urls: urls(&main),
        // The security suite is included, because new packages must match the image's installed updates.
        suites: suites(&all),
        sections: of_release.flat_map(|source| source.sections.clone()).unique().collect(),
        security_urls: urls(&security),
        security_suites: suites(&security),
        apt_keyrings: keyrings.filter(|path| path.starts_with('/')).unique().cloned().collect(),
        ..PackageArchive::default()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    #[test]
    fn both_forms_give_the_systems_archive_and_no_other() {
        let list = "# old\r\ndeb-src http://a.test/u jammy main\r\n\
            deb [arch=amd64 signed-by=/k.gpg] http://a.test/u jammy main # note\r\n\
            deb [signed-by=/k.gpg] http://a.test/u jammy universe\n\
            deb [signed-by=/k.gpg] http://a.test/u jammy-updates main universe\n\
            deb http://a.test/u jammy-backports main\n\
            deb [signed-by=/k.gpg] http://s.test/u jammy-security main universe\n\
            deb http://editor.test/u jammy main\ndeb http://flat.test/ ./\n";
        let stanzas = "## About\n\nTypes: deb deb-src\n# http://elsewhere.test\nURIs: http://a.test/u\n\
            Suites: jammy jammy-updates jammy-backports\nComponents: main universe\nSigned-By: /k.gpg\n\n\
            Types: deb\nURIs: http://off.test/u\nSuites: jammy-security\nEnabled: no\n\n## More\n\
            Types: deb\nURIs: http://s.test/u\nSuites: jammy-security\nComponents: main universe\nSigned-By: /k.gpg\n";
        let expected = PackageArchive {
            urls: vec!["http://a.test/u".to_owned().into()],
            suites: ["jammy", "jammy-updates", "jammy-security"].map(String::from).into(),
            sections: ["main", "universe"].map(String::from).into(),
            security_urls: vec!["http://s.test/u".to_owned().into()],
            security_suites: vec!["jammy-security".into()],
            apt_keyrings: vec!["/k.gpg".into()],
            ..PackageArchive::default()
        };
        for sources in [parse("sources.list", list), parse("ubuntu.sources", stanzas)] {
            assert_eq!(archive(sources, &["/trusted.gpg".into()]).unwrap(), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_list_gives_a_suite_that_leaves_its_folder(
            text in "(deb |\\[|\\] |http://a |\\.\\./|é|x |#|\n|Types: deb\n|URIs: |Suites: ){0,16}",
            file in "a\\.(list|sources)",
        ) {
            let suites = archive(parse(&file, &text), &[]).unwrap_or_default().suites;
            prop_assert!(suites.iter().all(|suite| !suite.is_empty() && !suite.contains(['/', '.'])));
        }
    }
}
