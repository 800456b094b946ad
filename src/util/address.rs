//! Addresses that may hold a password or a token.

use std::borrow::Cow;
use std::fmt;

use regex::Captures;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::pattern;

/// A URL as a user wrote it. Printed or stored, it has no login and no query; only `expose` gives those.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Address(String);

impl Address {
    /// The full URL, only for making a request.
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn file_name(&self) -> &str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    /// The address of a file below this one, with the same login and query.
    pub fn join(&self, file: &str) -> Self {
        let path = self.path();
        Self(format!("{}/{file}{}", path.trim_end_matches('/'), &self.0[path.len()..]))
    }

    fn path(&self) -> &str {
        self.0.split(['?', '#']).next().unwrap_or_default()
    }
}

impl From<String> for Address {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, rest) = self.0.split_at(self.0.find("://").map_or(0, |start| start + 3));
        // A password may hold any character, so everything before the last `@` is dropped.
        let after_login = rest.rsplit('@').next().unwrap_or_default();
        write!(f, "{scheme}{}", after_login.split(['?', '#']).next().unwrap_or_default())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Redacts the login and the query of each URL in `text`.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    pattern!(ADDRESS = r#"(?:(?<scheme>\w+://)(?:(?<login>[^\s"`]*)@)?|(?<bare>[\w.%+-]+:[^\s"'`/]+)@)"#
        r#"(?<rest>[^\s"'`?]*)(?<query>\?[^\s"'`]+)?"#);
    ADDRESS.replace_all(text, |found: &Captures| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let login = [part("login"), part("bare")].concat();
        // `IMAGE:TAG@sha256:…` only looks like a login.
        if part("rest").starts_with("sha256:") && !login.contains('@') {
            return found[0].to_owned();
        }
        let hidden = |text: &str, mark| if text.is_empty() { "" } else { mark };
        [part("scheme"), hidden(&login, "...@"), part("rest"), hidden(part("query"), "?...")].concat()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    #[test]
    fn a_query_is_no_part_of_a_files_name() {
        let folder = Address::from("https://name:word@host/a/?token=x/y".to_owned());
        let file = folder.join("t.run");
        assert_eq!(file.expose(), "https://name:word@host/a/t.run?token=x/y");
        assert_eq!((file.file_name(), file.to_string().as_str()), ("t.run", "https://host/a/t.run"));
    }

    #[test]
    fn text_with_no_secret_stays() {
        let text =
            "see https://host:1/a, ubuntu:16.04@sha256:00, docker://a/b@sha256:00 or oci:/home/a@b/out. Why?";
        assert_eq!(without_secrets(text), text);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_password_or_token_is_shown(symbols in "[a-z:/@?#%$&=+']{0,6}") {
            let text = format!("https://name:SECRET{symbols}SECRET@host/file?token=SECRET");
            let address = Address::from(text.clone());
            let shown = format!("{address} {address:?} {} {}", serde_json::json!(address), without_secrets(&text));
            prop_assert!(!shown.contains("SECRET"), "{shown}");
        }
    }
}
