//! Recognising passwords and tokens in text that an image would publish.

use itertools::Itertools;

use super::pattern;

// Matches the tokens of Hugging Face, GitHub, GitLab, PyPI, npm, NGC, Docker Hub, OpenAI, Anthropic, Slack, W&B
// and AWS.
pattern!(ISSUED_TOKEN = r"(?-u)\b(?:(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{30,}\b"
    r"|(?:github_pat_|glpat-|pypi-AgE|nvapi-|dckr_pat_|sk-proj-|sk-ant-|xox[abp]-)[\w-]{20,}"
    r"|wandb login (?:--\w+ )*[0-9a-f]{40}"
    r#"|(?i:aws_secret_access_key)["' ]*[=:]["' ]*[A-Za-z0-9/+]{40})"#);
// A body must follow the header, because source code that reads keys contains the header too.
pattern!(PRIVATE_KEY = r"(?-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
    r#"(?:\s|\\[rn]|["'+,]|[A-Za-z-]+: [ -~]*\r?\n)*[A-Za-z0-9+/]{60}"#);
pattern!(LOGIN = r#"(?<scheme>[A-Za-z][A-Za-z0-9+]*)://[^\s:/@"']*:(?<password>[^\s/"']+)@"#);
// Some package indexes take a token in place of the user's name.
pattern!(USER_ONLY = r#"https?://(?<user>[^\s:/@"']+):?@"#);
pattern!(CHPASSWD = r#"\w:(?<value>[^\s"'|]+)["']? *\| *chpasswd"#);
pattern!(
    ASSIGNMENT = r#"(?<name>[A-Za-z][A-Za-z0-9_.-]*)(?:=|["']: *)(?<value>"[^"]*"|'[^']*'|[^\s"'&;,}?]*)"#
);
pattern!(
    AUTHORIZATION = r#"(?i-u)\b(?:authorization: *(?:bearer|basic|token)|x-api-key:|curl [ -~]*?(?:-u|--user) [\w.@-]+:) *(?<value>[!#-&(-~]+)"#
);

// The next patterns match a name written as lower-case words joined by `_`.
pattern!(SECRET_NAME = r"(?:password|passwd|passphrase|apikey|authtoken|secretkey|requirepass|_pwd)$"
    r"|(?:^|_)(?:secret|token|secret_key_base)$"
    r"|(?:^|_)(?:api|secret|access|account|private|license|licence|master|signing|encryption|openai|wandb|kaggle)_key$"
    r"|(?:^|_)(?:db|pg|mysql|redis|smtp|mail|ftp|proxy|admin|root|user|default|auth)_pass$"
    r"|^(?:sig|x_amz_signature|(?:gh|github|gitlab)_pat)$");
// These names are often harmless, as in `CACHE_KEY`, so they count only with a random value.
pattern!(WEAK_NAME = r"(?:^|_)(?:keys?|tokens|secrets|pw|pass|pat|auth|credentials?)$");
pattern!(QUALIFIER = r"(?:_?\d+|_(?:prod|production|dev|development|test|staging|local|old|new|backup))+$");
// Matches a switch, a public key, or the name of a Kubernetes secret.
pattern!(HARMLESS_NAME = r"(?:^|_)(?:use|no|ask|prompt|allow|require|disable|enable|skip|show|print|generate)_"
    r"|(?:^|_)(?:(?:pub|public|publishable)_keys?|(?:pull|tls)_secrets?)$");
pattern!(LANGUAGE_TOKEN = r"(?:^|_)(?:[be]os|eot|pad|padding|unk|sep|cls|mask|stop|start|end|special|image|video|audio"
    r"|think|placeholder|trigger|instance|class|initializer|max|min|num|per|first|last|next)_token$");
// Matches a boolean, a reference to a variable or a file, or a placeholder.
pattern!(NOT_A_SECRET = r"(?i-u)^(?:|[01]|true|false|yes|no|on|off|none|null|auto|empty|dummy|unused|not[_ -]needed|x+|\*+|\.+)$"
    r"|^(?:\$+[{(A-Z_]|[<\[{]|%\(|[.~]*/|file:|your[_ -])");

/// Whether a value or a command line has a token, a key, a login, or a secret's name with a value.
pub fn holds_secret(text: &str) -> bool {
    let words = shlex::split(text).unwrap_or_default();
    let is_secret_option = |(option, value): (&String, &String)| {
        option.starts_with('-')
            && !option.contains('=')
            && !value.starts_with(['-', '&', '|'])
            && is_secret(option, value)
    };
    has_token(text)
        || has_private_key(text)
        || LOGIN.captures_iter(text).any(|login| is_real(&login["password"]))
        || has_token_as_user(text)
        || AUTHORIZATION
            .captures_iter(text)
            .chain(CHPASSWD.captures_iter(text))
            .any(|found| is_real(&found["value"]))
        || has_secret_assignment(text)
        || words.iter().tuple_windows().any(is_secret_option)
}

fn has_secret_assignment(text: &str) -> bool {
    ASSIGNMENT.captures_iter(text).any(|found| {
        let value = found["value"].trim_matches(['"', '\'']);
        // The value may be an assignment itself, as in `--env=HF_TOKEN=…`.
        is_secret(&found["name"], value)
            || value.split_once('=').is_some_and(|(name, value)| is_secret(name, value))
    })
}

/// Whether `text` has a token in the form of a known service. Examples such as `hf_xxxx…` do not count.
pub fn has_token(text: &str) -> bool {
    ISSUED_TOKEN.find_iter(text).map(|token| token.as_str()).any(|token| {
        token.bytes().rev().take(20).unique().count() >= 8 && !token.to_lowercase().contains("example")
    })
}

pub fn has_private_key(text: &str) -> bool {
    PRIVATE_KEY.is_match(text)
}

/// Whether `text` has a web address with a password that is not one of a manual's examples.
pub fn has_web_login(text: &str) -> bool {
    LOGIN.captures_iter(text).any(|login| {
        let password = login["password"].to_lowercase();
        login["scheme"].contains("http")
            && is_real(&password)
            && !["pass", "password", "token"].contains(&password.as_str())
    }) || has_token_as_user(text)
}

fn has_token_as_user(text: &str) -> bool {
    USER_ONLY.captures_iter(text).any(|login| login["user"].len() >= 16 && looks_random(&login["user"]))
}

pub fn is_secret(name: &str, value: &str) -> bool {
    pattern!(WORD_BREAK = r"(?<end>[a-z0-9])(?<start>[A-Z])|[^A-Za-z0-9]+");
    let name = WORD_BREAK.replace_all(name, "${end}_${start}").to_lowercase();
    let name = QUALIFIER.replace(&name, "");
    let is_count = name.ends_with("token") && value.len() < 6 && value.parse::<i32>().is_ok();
    (SECRET_NAME.is_match(&name) || WEAK_NAME.is_match(&name) && value.split([':', ',']).any(looks_random))
        && !HARMLESS_NAME.is_match(&name)
        && !LANGUAGE_TOKEN.is_match(&name)
        && !is_count
        && is_real(value)
}

/// Whether a value is no placeholder, path or switch. A generated secret may start like one by chance.
pub fn is_real(value: &str) -> bool {
    !NOT_A_SECRET.is_match(value.trim()) || looks_random(value)
}

/// Generated text changes between capitals, small letters and digits far more often than names and paths do.
fn looks_random(word: &str) -> bool {
    let class =
        |byte: u8| byte.is_ascii_alphanumeric().then_some((byte.is_ascii_digit(), byte.is_ascii_uppercase()));
    let pairs = word.bytes().map(class).tuple_windows();
    let changes = pairs.filter(|(a, b)| a.is_some() && b.is_some() && a != b).count();
    word.len() >= 8
        && !word.contains(' ')
        && word.contains(char::is_uppercase)
        && word.contains(char::is_lowercase)
        && changes * 5 >= word.len() * 2
}
