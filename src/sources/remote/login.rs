//! The login for an address: from the address itself, from environment variables, or from `.netrc`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::model::Remote;
use crate::util::{files, pattern};

/// The address with each `${NAME}` replaced by that environment variable.
pub fn expanded(remote: &Remote) -> Result<Url> {
    pattern!(VARIABLE = r"\$\{(\w+)\}");
    let mut text = remote.url.expose().to_owned();
    for found in VARIABLE.captures_iter(remote.url.expose()) {
        let value = std::env::var(&found[1]).ok().filter(|value| !value.is_empty());
        let value = value
            .with_context(|| format!("the address {remote} needs the variable {}; set it", &found[1]))?;
        text = text.replace(&found[0], &encoded(&value));
    }
    Url::parse(&text).with_context(|| format!("{remote} is not an http or https address"))
}

/// Like `expanded`, with the login from `.netrc` if the address has none.
pub fn for_download(remote: &Remote) -> Result<Url> {
    let mut url = expanded(remote)?;
    let netrc =
        std::env::var_os("NETRC").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".netrc")));
    if let Some(path) =
        netrc.filter(|path| path.is_file() && url.username().is_empty() && url.password().is_none())
    {
        let text = files::read_text(&path, files::MAX_KEY_FILE_BYTES)?;
        if let Some((user, password)) = netrc_login(&text, url.host_str().unwrap_or_default()) {
            // Both calls fail only for an address with no host.
            let _ = (url.set_username(&encoded(&user)), url.set_password(Some(&encoded(&password))));
        }
    }
    Ok(url)
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// The `default` entry is not used, because it would send a password to any host that a recipe names.
fn netrc_login(text: &str, host: &str) -> Option<(String, String)> {
    pattern!(IGNORED = r"(?m)^\s*#.*|^\s*macdef\s.*(?:\n.+)*");
    pattern!(WORD = r#""((?:[^"\\]|\\.)*)"|(\S+)"#);
    pattern!(ESCAPE = r"\\(.)");
    let text = IGNORED.replace_all(text, "");
    let mut words = WORD.captures_iter(&text).map(|word| match word.get(1) {
        Some(quoted) => ESCAPE.replace_all(quoted.as_str(), "$1").into_owned(),
        None => word[0].to_owned(),
    });
    let (mut is_host, mut user, mut password) = (false, String::new(), None);
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if is_host => break,
            "machine" => is_host = words.next()?.eq_ignore_ascii_case(host),
            "login" => user = words.next().filter(|_| is_host).unwrap_or_default(),
            "password" => password = words.next().filter(|_| is_host),
            "account" => drop(words.next()),
            _ => {}
        }
    }
    Some((user, password?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn netrc_gives_a_host_only_its_own_login(password in "[ -~]{0,12}", gap in "[ \t\n]{1,2}") {
            let quoted = password.replace('\\', "\\\\").replace('"', "\\\"");
            let text = format!(
                "# machine b password old\nmachine a login x password machine\nmacdef init\nmachine b\n\n\
                 machine B{gap}password{gap}\"{quoted}\"{gap}login me\ndefault login any password all"
            );
            prop_assert_eq!(netrc_login(&text, "b"), Some(("me".to_owned(), password)));
            prop_assert_eq!(netrc_login(&text, "c"), None);
        }
    }
}
