//! Gives a job this machine's proxies, certificates and package indexes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use configparser::ini::Ini;
use itertools::Itertools;
use url::Url;

use crate::net::http::is_loopback;
use crate::runner::interface::{ImageFiles, Runner};
use crate::runner::job::Job;
use crate::runner::job::files::Files;
use crate::util::{files, pattern, report};

/// The settings' files and mounts all lie in this folder, which no image may get.
pub const SITE_FOLDER: &str = "/.cudaimg-site";

// These variables name servers, and mean the same in a job.
pattern!(PASSED_ON = r"^(?i:(?:https?|ftp|all|no)_proxy|npm_config_registry)$"
    r"|^UV_(?:DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|INSECURE_HOST|HTTP_TIMEOUT)$"
    r"|^(?:CONDA_CHANNEL_ALIAS|GOPROXY|HF_ENDPOINT|RUSTUP_DIST_SERVER)$");
/// Each of these variables names the bundle of trusted certificates for some programs.
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
];
/// pip's settings that hold addresses or paths.
const PIP_PLACES: [&str; 4] = ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CLIENT_CERT"];
const PIP_OTHERS: [&str; 6] =
    ["PIP_NO_INDEX", "PIP_TRUSTED_HOST", "PIP_PROXY", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES"];

/// This machine's variables, and pip's settings under the names of their variables.
pub struct SiteSettings {
    variables: BTreeMap<String, String>,
    /// The certificates that the image trusts, which the machine's would otherwise replace.
    of_image: String,
}

impl SiteSettings {
    pub fn of_this_machine() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        // Asking pip would take several times as long as starting a sandbox.
        let texts = pip_files().filter_map(|path| files::read_text(&path, files::MAX_KEY_FILE_BYTES).ok());
        let variables = pip_settings(texts).chain(variables.filter(|(_, value)| !value.is_empty())).collect();
        Self { variables, of_image: String::new() }
    }

    pub fn with_certificates_of(self, image: &dyn ImageFiles) -> Self {
        Self { of_image: image.read_text("/etc/ssl/certs/ca-certificates.crt"), ..self }
    }

    /// Call this once the job has its network and variables. A variable that the job or its image sets stays.
    pub fn share(&self, job: &mut Job, runner: &dyn Runner) -> Result<()> {
        if job.network.as_deref() == Some("none") {
            return Ok(());
        }
        let mut variables = BTreeMap::new();
        for (name, value) in
            self.variables.iter().filter(|(name, _)| job.variable(name).is_none()).collect_vec()
        {
            if PIP_PLACES.contains(&name.as_str()) {
                let places = value.split_whitespace().filter_map(|place| reachable(place, job, runner));
                variables.insert(name.as_str(), places.collect_vec().join(" "));
            } else if PASSED_ON.is_match(name) || PIP_OTHERS.contains(&name.as_str()) {
                variables.insert(name, value.clone());
            }
        }
        variables.retain(|name, value| !value.is_empty() && reach_loopback(name, value, job, runner));

        let bundle = self.certificates();
        if !bundle.is_empty() {
            let (path, apt) = (format!("{SITE_FOLDER}/certificates.pem"), format!("{SITE_FOLDER}/apt.conf"));
            let mut files = Files::default();
            files.add(&path, bundle, false)?;
            files.add(&apt, format!("Acquire::https::CaInfo \"{path}\";\n"), false)?;
            job.archives.push(files.tar()?);
            variables.extend(BUNDLE_VARIABLES.map(|name| (name, path.clone())));
            variables.insert("APT_CONFIG", apt);
        }
        for (name, value) in variables {
            if job.variable(name).is_none() {
                job.set(name, value);
            }
        }
        Ok(())
    }

    /// Joins the system's bundle with the image's, and with those that the settings name.
    fn certificates(&self) -> String {
        let named =
            BUNDLE_VARIABLES.iter().filter_map(|name| self.variables.get(*name)).map(|path| expanded(path));
        let paths = openssl_probe::probe().cert_file.into_iter().chain(named).unique();
        let texts = paths.filter_map(|path| files::read(&path, files::MAX_KEY_FILE_BYTES).ok());
        certificates_in(
            &texts.map(|text| files::decode(&text).into_owned()).chain([self.of_image.clone()]).join("\n"),
        )
    }
}

/// Keeps each certificate once. A private key that shares their file is left out.
fn certificates_in(text: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.trim()));
    bodies.unique().map(|body| format!("{BEGIN}\n{body}\n{END}\n")).join("")
}

/// Lists pip's files in the order in which they override each other.
fn pip_files() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let named = variable("PIP_CONFIG_FILE");
    let shared = std::env::var_os("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into());
    let system = std::env::split_paths(&shared).map(|folder| folder.join("pip")).chain(["/etc".into()]);
    let user =
        [dirs::home_dir().map(|home| home.join(".pip")), dirs::config_dir().map(|top| top.join("pip"))];
    let user = user.into_iter().flatten().filter(|_| !named.as_deref().is_some_and(Path::exists));
    let folders = system.chain(user).chain(variable("VIRTUAL_ENV").or(variable("CONDA_PREFIX")));
    let is_enabled = named.as_deref() != Some("/dev/null".as_ref());
    let found = folders.map(|folder| folder.join("pip.conf")).collect_vec();
    found.into_iter().chain(named).filter(move |_| is_enabled)
}

fn pip_settings(texts: impl Iterator<Item = String>) -> impl Iterator<Item = (String, String)> {
    let mut reader = Ini::new();
    reader.set_multiline(true);
    reader.set_inline_comment_symbols(Some(&[]));
    let files = texts.filter_map(|text| reader.read(text).ok()).collect_vec();
    let sections = ["global", "install"].into_iter().cartesian_product(files);
    let settings = sections.filter_map(|(section, mut file)| file.remove(section)).flatten();
    settings.filter_map(|(key, value)| {
        let name = key.trim_start_matches('-').replace('-', "_").to_uppercase();
        Some((format!("PIP_{name}"), value?.split_whitespace().join(" ")))
    })
}

fn expanded(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(dirs::home_dir()).map_or(path.into(), |(rest, home)| home.join(rest))
}

/// Returns a server's address as it is, and mounts a path of this machine.
fn reachable(place: &str, job: &mut Job, runner: &dyn Runner) -> Option<String> {
    let url = Url::parse(place).ok();
    let path = match &url {
        Some(url) if url.scheme() == "file" => url.to_file_path().ok()?,
        Some(_) => return Some(place.to_owned()),
        None => expanded(place),
    };
    let path = path.canonicalize().ok().filter(|_| runner.sees_host_files())?;
    let target = Url::from_file_path(format!("{SITE_FOLDER}{}", path.to_str()?)).ok()?;
    job.bind(&path, target.to_file_path().ok()?.to_str()?, true);
    Some(if url.is_none() && !target.path().contains('%') { target.path().into() } else { target.into() })
}

/// A server on this machine's loopback needs this machine's network. Returns whether the job can use the setting.
fn reach_loopback(name: &str, value: &str, job: &mut Job, runner: &dyn Runner) -> bool {
    let url =
        |word: &str| Url::parse(&if word.contains("://") { word.into() } else { format!("http://{word}") });
    let names_server = !name.eq_ignore_ascii_case("no_proxy") && !name.ends_with("_HOST");
    let mut servers = value.split([' ', ',']).filter(|word| names_server && !word.starts_with('/'));
    if !servers.any(|word| url(word).is_ok_and(|url| is_loopback(&url))) {
        return true;
    }
    if runner.sees_host_files() && runner.check_options(Some("host"), None, &job.ports).is_ok() {
        job.network.get_or_insert("host".into());
    }
    let is_reached = job.network.as_deref() == Some("host");
    if !is_reached {
        report::warn(format_args!("{name} is not passed on, since it needs this machine's own network"));
    }
    is_reached
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pips_later_files_and_its_install_section_win() {
        let system = "[global]\nindex-url = https://a.test/simple\ntimeout: 9\n[install]\nproxy = p.test:1\n";
        let user = "# mine\n[global]\nindex_url = https://me:a#b;c@b.test/simple\nproxy = q.test:1\n\
                    find-links =\n    /wheels\n    https://c.test/\n";
        let settings = BTreeMap::from_iter(pip_settings([system, user].map(String::from).into_iter()));
        assert_eq!(
            settings.iter().map(|(name, value)| format!("{name}={value}")).collect_vec(),
            [
                "PIP_FIND_LINKS=/wheels https://c.test/",
                "PIP_INDEX_URL=https://me:a#b;c@b.test/simple",
                "PIP_PROXY=p.test:1",
                "PIP_TIMEOUT=9"
            ]
        );
    }

    #[test]
    fn a_bundle_has_each_certificate_once_and_no_key() {
        let root = include_str!("../../../tests/data/root.crt");
        let key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
        assert_eq!(certificates_in(&format!("# Mine\n{root}{key}{root}")), root);
    }
}
