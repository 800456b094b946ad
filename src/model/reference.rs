//! Image references. `oci-spec` has a parser too, but its errors do not say which part is wrong.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::digest::Sha256;
use crate::util::serde_as_text;

pub const DOCKER_HUB: &str = "docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

/// `[HOST[:PORT]/]REPOSITORY[:TAG][@sha256:HEX]`, with Docker's defaults filled in: `ubuntu:16.04` prints as
/// `docker.io/library/ubuntu:16.04`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Sha256>,
}

serde_as_text!(Reference);

impl Reference {
    /// The registry and the repository, with neither tag nor digest.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// The manifest to request: the digest, else the tag, else `latest`.
    pub fn target(&self) -> String {
        self.digest.map(|digest| digest.prefixed()).or(self.tag.clone()).unwrap_or("latest".into())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name())?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        self.digest.map_or(Ok(()), |digest| write!(f, "@{}", digest.prefixed()))
    }
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // The causes are joined into one message, because clap prints only the outermost error.
        parse(text).map_err(|why| {
            // The text before an `@` may be a password.
            let shown = match text.rsplit_once('@') {
                Some((_, rest)) if !rest.starts_with("sha") => format!("...@{rest}"),
                _ => text.chars().take(400).collect(),
            };
            anyhow::anyhow!("{shown:?} is not an image reference (REGISTRY/REPOSITORY:TAG): {why}")
        })
    }
}

fn parse(text: &str) -> Result<Reference> {
    ensure!(!text.contains("://"), "leave out the scheme; for a registry without TLS, give --plain-http");
    let (rest, digest) = text.rsplit_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
    ensure!(
        digest.is_none_or(|digest| !digest.contains('/')),
        "credentials do not go in a reference; use `docker login`"
    );
    let digest = digest.map(parse_digest).transpose()?;
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, None),
    };
    ensure!(
        tag.is_none_or(is_tag),
        "a tag is 1 to {MAX_TAG_BYTES} letters, digits, `_`, `.` and `-`, and starts with neither `.` nor `-`"
    );
    let names_host = |part: &str| part.contains(['.', ':']) || part.eq_ignore_ascii_case("localhost");
    let (registry, path) = match name.split_once('/') {
        Some((host, path)) if names_host(host) => (registry_name(host), path),
        _ => (DOCKER_HUB.to_owned(), name),
    };
    ensure!(is_host(&registry), "{registry:?} is not a host name with an optional port");
    ensure!(!path.is_empty(), "it has no repository");
    ensure!(!path.contains(|c: char| c.is_ascii_uppercase()), "write the repository in lower case");
    ensure!(
        path.split('/').all(is_path_component),
        "each part of a repository is letters and digits, joined by `.`, `_`, `__` or hyphens"
    );
    let official = registry == DOCKER_HUB && !path.contains('/');
    let repository = if official { format!("library/{path}") } else { path.to_owned() };
    let reference = Reference { registry, repository, tag: tag.map(str::to_owned), digest };
    ensure!(reference.name().len() <= MAX_NAME_BYTES, "the name is over {MAX_NAME_BYTES} characters long");
    Ok(reference)
}

/// Normalises a registry's name, which users also write as `https://Host/`.
pub fn registry_name(text: &str) -> String {
    let text = text.trim();
    let without_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let host = without_scheme.split('/').next().unwrap_or_default().to_ascii_lowercase();
    if ["index.docker.io", "registry-1.docker.io"].contains(&host.as_str()) {
        DOCKER_HUB.into()
    } else {
        host
    }
}

fn parse_digest(text: &str) -> Result<Sha256> {
    let digest = text.strip_prefix("sha256:").filter(|hex| hex.len() == 64).and_then(|hex| hex.parse().ok());
    digest.context("a digest is `sha256:` and 64 hex digits")
}

fn is_tag(tag: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn is_host(registry: &str) -> bool {
    let (host, port) = match registry.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (registry, None),
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
        && bracketed.map_or_else(|| host.split('.').all(is_label), |ip| ip.parse::<Ipv6Addr>().is_ok())
}

fn is_path_component(part: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| [".", "_", "__"].contains(&run) || run.bytes().all(|byte| byte == b'-');
    part.starts_with(is_alphanumeric)
        && part.ends_with(is_alphanumeric)
        && part.split(is_alphanumeric).all(is_separator)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    #[test]
    fn references_are_completed_as_docker_does() {
        let digest = Sha256::of("").prefixed();
        for (given, whole, target) in [
            ("ubuntu", "docker.io/library/ubuntu", "latest"),
            ("my.app:1", "docker.io/library/my.app:1", "1"),
            ("registry-1.docker.io/i386/ubuntu:10.04", "docker.io/i386/ubuntu:10.04", "10.04"),
            ("localhost/a__b/c--d", "localhost/a__b/c--d", "latest"),
            ("Example.COM:5000/cuda:V_1", "example.com:5000/cuda:V_1", "V_1"),
            ("[::1]:5000/cuda", "[::1]:5000/cuda", "latest"),
            (&format!("gcc:4.9@{digest}"), &format!("docker.io/library/gcc:4.9@{digest}"), &digest),
        ] {
            let reference: Reference = given.parse().unwrap();
            assert_eq!((reference.to_string().as_str(), reference.target().as_str()), (whole, target));
        }
    }

    #[test]
    fn the_error_names_the_malformed_part() {
        for (given, fault) in [
            ("example.com/", "no repository"),
            ("example.com/a//b", "each part"),
            ("example.com/a/../b", "each part"),
            ("example.com/a___b", "each part"),
            ("example.com:99999/a", "host name"),
            ("-x.com/a", "host name"),
            ("example.com/a:-1", "a tag is"),
            ("example.com/a@sha512:00", "a digest is"),
            (&format!("example.com/{}", "a".repeat(244)), "over 255"),
        ] {
            let error = given.parse::<Reference>().unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }

    #[test]
    fn a_password_in_a_reference_is_not_repeated() {
        for given in
            ["me:hunter2@example.com/a", "https://me:hunter2@example.com/a", "me:hunter2@example.com"]
        {
            let error = given.parse::<Reference>().unwrap_err().to_string();
            assert!(!error.contains("hunter2") && error.contains("example.com"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn the_parts_of_a_valid_reference_come_back(
            registry in r"[a-z0-9]{1,5}(-[a-z0-9])?\.[a-z]{3}(:[1-9][0-9]{0,3})?",
            repository in r"[a-z0-9]{1,4}((/|\.|_|__|-{1,3})[a-z0-9]{1,4}){0,4}",
            tag in proptest::option::of("[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"),
            content in proptest::option::of(any::<[u8; 1]>()),
        ) {
            let reference = Reference { registry, repository, tag, digest: content.map(Sha256::of) };
            prop_assert_eq!(reference.to_string().parse::<Reference>().unwrap(), reference);
        }

        #[test]
        fn what_is_accepted_is_safe_in_a_url_and_prints_as_itself(
            text in r"([a-c0-9]{1,3}|[./:_-]|[./:@ ?#%Aé\[\]\n]|localhost|docker\.io){0,8}",
        ) {
            if let Ok(reference) = text.parse::<Reference>() {
                let path = format!("/v2/{}/manifests/{}", reference.repository, reference.target());
                let url = url::Url::parse(&format!("https://example.com{path}")).unwrap();
                prop_assert_eq!(url.path(), path);
                prop_assert_eq!(reference.to_string().parse::<Reference>().unwrap(), reference);
            }
        }
    }
}
