//! Downloads from a package archive through the machine's apt, which knows the site's mirror, proxy and
//! credentials.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use itertools::Itertools;

use super::superseded;
use crate::model::{PackageArchive, Pin};
use crate::net::download::client;
use crate::net::{Download, DownloadProgress, Origin, PackageClient, Place, http, url_below};
use crate::util::Address;

/// The suites that apt is set up for, each with its archive's address. The list is empty without apt.
static SOURCES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    // Without `--no-release-info`, apt lists nothing until `apt-get update` has run.
    let options = ["--no-release-info", "--format", "$(RELEASE) $(REPO_URI)", "Created-By: Packages"];
    let output = Command::new("apt-get").arg("indextargets").args(options).output();
    let output = output.map(|output| output.stdout).unwrap_or_default();
    let source = |(suite, uri): (&str, &str)| (suite.to_owned(), uri.trim_end_matches('/').to_owned());
    String::from_utf8_lossy(&output).lines().filter_map(|line| line.split_once(' ')).map(source).collect()
});

/// The places of a package or an index: the machine's apt first, then the distribution's own servers.
struct ArchiveOrigin {
    archive: PackageArchive,
    is_index: bool,
}

pub fn package_download(pin: &Pin, archive: &PackageArchive) -> Download {
    Download::new(pin, ArchiveOrigin { archive: archive.clone(), is_index: false })
}

pub fn index_download(pin: &Pin, archive: &PackageArchive) -> Download {
    Download::new(pin, ArchiveOrigin { archive: archive.clone(), is_index: true })
}

impl Origin for ArchiveOrigin {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        let (archive, path) = (&self.archive, &pin.file);
        let in_security_suite =
            archive.security_suites.iter().any(|suite| path.starts_with(&format!("dists/{suite}/")));
        // Debian keeps security updates in an archive of their own, with this pool. Ubuntu does not.
        let is_security = in_security_suite || path.starts_with("pool/updates/");
        let (suites, urls) = if is_security && !archive.security_urls.is_empty() {
            (&archive.security_suites, &archive.security_urls)
        } else {
            (&archive.suites, &archive.urls)
        };
        let copies = matching(&SOURCES, suites, urls).into_iter();
        let through_apt = copies.map(|uri| Ok(Place::Client(Arc::new(Apt(format!("{uri}/{path}"))))));
        let direct = urls.iter().dedup().map(|url| url_below(url, path).map(Place::Http));
        let superseded = if self.is_index { Vec::new() } else { superseded::places(pin, archive)? };
        through_apt.chain(direct).chain(superseded.into_iter().map(Ok)).collect()
    }

    fn is_index(&self) -> bool {
        self.is_index
    }
}

/// The addresses of apt's sources for this archive. A machine on another release has other suites, so the
/// archive's folder name counts as a match too.
fn matching(sources: &[(String, String)], suites: &[String], urls: &[Address]) -> Vec<String> {
    let folders = urls.iter().flat_map(|url| url.expose().split('/').skip(3)).collect_vec();
    let by_suite = sources.iter().filter(|(suite, _)| suites.contains(suite));
    let by_folder =
        sources.iter().filter(|(_, uri)| uri.rsplit('/').next().is_some_and(|f| folders.contains(&f)));
    by_suite.chain(by_folder).map(|(_, uri)| uri.clone()).unique().collect()
}

/// Downloads the file at this address with apt.
struct Apt(String);

impl PackageClient for Apt {
    fn name(&self) -> String {
        let url = reqwest::Url::parse(&self.0).ok().filter(reqwest::Url::has_host);
        url.map_or("apt".into(), |url| format!("apt ({})", http::server(&url)))
    }

    /// The source may be a third party's archive of the same name.
    fn tolerates_mismatch(&self) -> bool {
        true
    }

    fn download(&self, folder: &Path, progress: &DownloadProgress) -> Result<PathBuf> {
        let folders = env::var_os("PATH").into_iter().flat_map(|path| env::split_paths(&path).collect_vec());
        let path = env::join_paths(folders.chain(["/usr/lib/apt".into()]))?;
        let file = folder.join("file");
        let mut helper = Command::new("apt-helper");
        helper.env("PATH", path).args(["-o", "Acquire::Retries=3"]);
        let mut address = self.0.clone();
        // Every user can read a command's arguments, so a login goes into a file in the form of auth.conf.
        if let Some(mut url) = reqwest::Url::parse(&address).ok().filter(|url| !url.username().is_empty()) {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned());
            let _ = (url.set_username(""), url.set_password(None));
            let server = format!("{}://{}", url.scheme(), url.authority());
            let login = format!("machine {server} login {user} password {password}\n");
            helper.arg(format!("-oDir::Etc::netrc={}", client::private_file(folder, &login)?.display()));
            address = url.into();
        }
        helper.arg("download-file").arg(address).arg(&file);
        client::run(&mut helper, folder, progress)?;
        // For a `file:` source apt leaves a link, and the cache must hold the bytes.
        if file.is_symlink() {
            let copy = folder.join("copy");
            fs_err::copy(file, &copy)?;
            return Ok(copy);
        }
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_match_by_suite_first_and_then_by_folder() {
        let sources = [
            ("trixie", "http://a.test/debian"),
            ("trixie-security", "http://a.test/debian-security"),
            ("stable", "http://b.test/editor"),
            ("bookworm", "http://c.test/remote"),
            ("trixie-updates", "http://a.test/debian"),
        ];
        let sources = sources.map(|(suite, uri)| (suite.to_owned(), uri.to_owned()));
        let found = matching(
            &sources,
            &["bookworm".into()],
            &["http://d.test/archive/debian/2026".to_owned().into()],
        );
        assert_eq!(found, ["http://c.test/remote", "http://a.test/debian"]);
    }
}
