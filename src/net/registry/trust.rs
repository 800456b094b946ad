//! Which certificates are trusted, and which URLs a registry may redirect to.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Url};

use crate::net::http::{ip_address, is_loopback};
use crate::util::files;

/// The authorities in `given`, and those that Docker and Podman trust for this registry.
pub fn authorities(given: &[PathBuf], registry: &str) -> Result<Vec<Certificate>> {
    let user =
        dirs::config_dir().into_iter().flat_map(|config| [config.join("containers"), config.join("docker")]);
    let installed = user
        .chain(["/etc/containers", "/etc/docker"].map(PathBuf::from))
        .filter_map(|folder| std::fs::read_dir(folder.join("certs.d").join(registry)).ok())
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.path()))
        .filter(|path| path.extension().is_some_and(|extension| extension == "crt"));
    let mut authorities = Vec::new();
    for path in given.iter().cloned().chain(installed) {
        let pem = files::read(&path, files::MAX_KEY_FILE_BYTES)?;
        let found = Certificate::from_pem_bundle(files::decode(&pem).as_bytes());
        let path = path.display();
        let problem =
            || format!("{path} holds no PEM certificate; one starts with -----BEGIN CERTIFICATE-----");
        authorities.extend(found.ok().filter(|found| !found.is_empty()).with_context(problem)?);
    }
    Ok(authorities)
}

/// Resolves and checks a URL that the registry at `base` names: a redirect, an upload or a token service.
pub fn resolve(base: &Url, from: &Url, target: &str) -> Result<Url> {
    let url = from.join(target).context("the registry named an address that is no URL")?;
    let (registry, shown) = (base.authority(), url.origin().ascii_serialization());
    ensure!(
        url.scheme() == "https" || url.scheme() == base.scheme(),
        "{registry} points to {shown}, which has no TLS; if it is behind a proxy, that must send X-Forwarded-Proto"
    );
    let is_local = is_loopback(&url) || ip_address(&url).is_some_and(|ip| ip.is_unspecified());
    let link_local = match ip_address(&url) {
        Some(IpAddr::V4(ip)) => ip.is_link_local(),
        Some(IpAddr::V6(ip)) => ip.is_unicast_link_local(),
        None => false,
    };
    ensure!(
        url.host() == base.host() || !(link_local || is_local && !is_loopback(base)),
        "{registry} points to {shown}, an address local to this machine; its administrator must mend that"
    );
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(base: &str, target: &str) -> String {
        let base = Url::parse(base).unwrap();
        resolve(&base, &base, target).map_or_else(|error| error.to_string(), String::from)
    }

    #[test]
    fn a_location_is_resolved_and_keeps_its_query() {
        assert_eq!(resolved("https://a.test/v2/", "x?s=a%2Bb"), "https://a.test/v2/x?s=a%2Bb");
        assert_eq!(resolved("https://a.test/v2/", "https://b.test/t"), "https://b.test/t");
        assert_eq!(resolved("http://localhost:1/v2/", "http://127.0.0.1:2/t"), "http://127.0.0.1:2/t");
    }

    #[test]
    fn a_registry_cannot_take_tls_away_or_point_inward() {
        assert!(resolved("https://a.test/v2/", "http://a.test/t").contains("has no TLS"));
        for inward in
            ["localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "169.254.7.7", "[fe80::7]"]
        {
            let outcome = resolved("https://a.test/v2/", &format!("https://{inward}/t"));
            assert!(outcome.contains("local to this machine"), "{outcome}");
        }
    }
}
