use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

/// How a registry asks its clients to log in.
#[derive(Clone, Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer(TokenService),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenService {
    pub realm: String,
    pub service: Option<String>,
    /// The scopes that the rejected request needed.
    pub scopes: Vec<String>,
}

impl Challenge {
    /// Prefers a Bearer challenge, which sends the password to fewer servers.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(parse).min_by_key(|challenge| *challenge == Self::Basic)
    }
}

fn parse(header: &str) -> impl Iterator<Item = Challenge> {
    http_auth::ChallengeParser::new(header).map_while(Result::ok).filter_map(|challenge| {
        let parameter = |key: &str| {
            let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
            found.map(|(_, value)| value.to_unescaped())
        };
        match challenge.scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Challenge::Basic),
            "bearer" => Some(Challenge::Bearer(TokenService {
                realm: parameter("realm")?,
                service: parameter("service"),
                scopes: parameter("scope").unwrap_or_default().split_whitespace().map(Into::into).collect(),
            })),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn best(values: &[&str]) -> Option<Challenge> {
        Challenge::of(&values.iter().map(|value| (WWW_AUTHENTICATE, value.parse().unwrap())).collect())
    }

    #[test]
    fn bearer_wins_wherever_it_stands() {
        let service = TokenService { realm: "r".into(), service: None, scopes: Vec::new() };
        let bearer = Some(Challenge::Bearer(service));
        assert_eq!(best(&[r#"Basic realm="x", BEARER Realm=r"#]), bearer);
        assert_eq!(best(&[r#"Basic realm="x""#, r#"Bearer realm="r""#]), bearer);
        assert_eq!(best(&["Negotiate", "Bearer service=s", "basic"]), Some(Challenge::Basic));
        assert_eq!(best(&["Negotiate"]), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn quoted_values_come_back_in_any_order(
            realm in "[ -~]{0,30}",
            service in "[ -~]{0,10}",
            scopes in proptest::collection::vec("repository:[a-z/]{1,8}:pull(,push)?", 0..3),
            order in Just([0, 1, 2]).prop_shuffle(),
            comma in " ?, ?",
        ) {
            let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let fields = [("realm", &realm), ("service", &service), ("scope", &scopes.join(" "))];
            let fields = order.map(|index| format!("{}={}", fields[index].0, quoted(fields[index].1)));
            let expected = Challenge::Bearer(TokenService { realm, service: Some(service), scopes });
            prop_assert_eq!(best(&[&format!("Bearer {}", fields.join(&comma))]), Some(expected));
        }

        #[test]
        fn a_token_service_comes_only_from_a_bearer_challenge_with_a_realm(
            header in r#"(Bearer |Basic |realm=|scope=|["\\,= a]){0,12}"#,
        ) {
            let is_bearer = matches!(best(&[&header]), Some(Challenge::Bearer(_)));
            prop_assert!(!is_bearer || header.contains("Bearer ") && header.contains("realm="));
        }
    }
}
