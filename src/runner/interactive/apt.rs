//! Prepares apt for root's use in a container whose changes do not last.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use regex::Captures;
use url::Url;

use crate::model::PackageArchive;
use crate::net::http::is_loopback;
use crate::runner::interface::ImageFiles;
use crate::runner::job::Job;
use crate::runner::job::files::Files;
use crate::sources::debian::apt_sources::{self, FILES};
use crate::util::{files, pattern};

const ADVICE: &str = "/cudaimg/keep-packages";
const SETTINGS: &str = "/etc/apt/apt.conf.d/99cudaimg";

/// Gives apt this machine's proxy and mirror, and makes it say how to keep what it has installed.
/// `recipe` is the user's recipe file. `has_loopback` says whether the job is on this machine's network.
pub fn prepare(
    job: &mut Job,
    image: &dyn ImageFiles,
    recipe: Option<&str>,
    has_loopback: bool,
) -> Result<()> {
    let mut lists = FILES.into_iter().map(|file| (format!("/{file}"), image.read_text(&format!("/{file}"))));
    let Some((path, list)) = lists.find(|(path, list)| archive_in(path, list).is_some()) else {
        return Ok(());
    };
    if [ADVICE, SETTINGS, &path].into_iter().any(|path| job.has_mount_over(path)) {
        return Ok(());
    }
    let is_reached = |url: &str| has_loopback || !Url::parse(url).is_ok_and(|url| is_loopback(&url));
    let recipe = shlex::try_quote(recipe.unwrap_or_default())?;
    // The sandbox has no second user for apt's downloads. In the hook's shell, the parent is apt.
    let own = format!("APT::Sandbox::User \"root\";\nDPkg::Post-Invoke {{ \"{ADVICE} $PPID || true\"; }};\n");
    let parts =
        std::fs::read_dir("/etc/apt/apt.conf.d").into_iter().flatten().flatten().map(|part| part.path());
    let of_machine =
        parts.sorted().chain([PathBuf::from("/etc/apt/apt.conf")]).map(|path| read(&path)).join("\n");

    let mut files = Files::default();
    files.add(ADVICE, include_str!("keep_packages.sh").replace("@RECIPE@", &recipe), true)?;
    files.add(SETTINGS, own + &proxies(&of_machine, is_reached), false)?;
    let sources =
        FILES.into_iter().flat_map(|file| apt_sources::parse(file, &read(&Path::new("/").join(file))));
    let mirror = apt_sources::archive(sources.collect(), &[]);
    if let Some(mirror) = mirror.filter(|mirror| mirror.urls.iter().all(|url| is_reached(url.expose()))) {
        files.add(&path, with_mirror(&path, &list, &mirror), false)?;
    }
    job.archives.push(files.tar()?);
    Ok(())
}

fn read(path: &Path) -> String {
    files::read_text(path, files::MAX_KEY_FILE_BYTES).unwrap_or_default()
}

fn archive_in(path: &str, list: &str) -> Option<PackageArchive> {
    apt_sources::archive(apt_sources::parse(path, list), &[])
}

fn proxies(settings: &str, is_reached: impl Fn(&str) -> bool) -> String {
    pattern!(PROXY = r#"(?mi)^\s*(?<setting>Acquire::https?::Proxy(?:::\S+)?\s+"(?<url>[^"\n]*)";)"#);
    let found = PROXY.captures_iter(settings).filter(|found| is_reached(&found["url"]));
    found.map(|found| format!("{}\n", &found["setting"])).join("")
}

/// Puts the mirror's addresses into a list of sources, if the mirror is for the same release.
fn with_mirror(path: &str, list: &str, mirror: &PackageArchive) -> String {
    pattern!(ADDRESS = r"https?://\S+");
    let own =
        archive_in(path, list).filter(|own| own.suites.first() == mirror.suites.first()).unwrap_or_default();
    let pairs = [(&own.urls, &mirror.urls), (&own.security_urls, &mirror.security_urls)];
    let replaced = ADDRESS.replace_all(list, |found: &Captures| {
        let pair = pairs.iter().find(|(own, _)| own.iter().any(|url| url.expose() == &found[0]));
        pair.and_then(|(_, mirrors)| mirrors.first()).map_or(&found[0], |url| url.expose()).to_owned()
    });
    replaced.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mirror_of_the_same_release_is_used() {
        let list = |host: &str, suite: &str| {
            format!("deb http://{host}/d {suite} main\ndeb http://{host}/d-security {suite}-security main\n")
        };
        let own = list("own.test", "bookworm");
        let changed =
            |suite| with_mirror("a.list", &own, &archive_in("a.list", &list("site.test", suite)).unwrap());
        assert_eq!(changed("bookworm"), list("site.test", "bookworm"));
        assert_eq!(changed("noble"), own);
    }

    #[test]
    fn only_proxies_that_the_job_can_reach_are_passed_on() {
        let settings = "Acquire::http::Proxy \"http://p.test:1\";\n// Acquire::https::Proxy \"http://old.test\";\n\
                        Acquire::https::Proxy \"http://far.test\";\nDPkg::Pre-Invoke { \"hook\"; };\n";
        assert_eq!(
            proxies(settings, |url| !url.contains("far")),
            "Acquire::http::Proxy \"http://p.test:1\";\n"
        );
    }
}
