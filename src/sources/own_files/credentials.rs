//! Recognises the files in which people keep logins, keys and shell history.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use crate::util::{files, pattern, secrets};

/// A larger file is taken for data, and is not searched.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
/// A notebook is code, but its pictures make it large, so it has a higher limit.
const MAX_NOTEBOOK_BYTES: u64 = 64 << 20;

static VERSION_CONTROL: LazyLock<GlobSet> =
    LazyLock::new(|| at_any_depth(".git .hg .svn .bzr .jj .pijul _darcs"));

/// Folders such as `.aws` and `.docker` also hold a project's scripts, so only their logins are named.
static CREDENTIALS: LazyLock<GlobSet> = LazyLock::new(|| {
    at_any_depth(
        ".env{,rc,s} .env[._~-]* ..env*.sw? *.env .secrets .{,*_}history .ssh .gnupg id_{rsa,dsa,ecdsa,ed25519}{,_sk} *.{p12,pfx,ppk,kdbx} \
         .env?copy* #.env*# env.{local,dev,development,staging,prod,production} *accessKeys*.csv \
         {*.env,?netrc,.pgpass,.pypirc,.npmrc,.git-credentials}{~,.bak,.backup,.old,.orig,.save} \
         [._]netrc .git-credentials .pgpass .my.cnf .htpasswd .vault-token .vault_pass* \
         .pypirc .npmrc .cargo/credentials{,.toml} .gem/credentials .m2/settings.xml pypoetry/auth.toml \
         .dockercfg .docker/config.json containers/auth.json .kube kubeconfig \
         .aws/{credentials,config,sso,cli} .azure/{accessTokens.json,msal_*,service_principal_*} .s3cfg .boto \
         .config/{gcloud,gh,rclone} rclone.conf .terraformrc *.tfstate{,.backup} .databrickscfg \
         {.,}huggingface/{token,stored_tokens} kaggle.json .ngc/config .dvc/config.local .modal.toml .comet.config \
         {,.}{secret,secrets,credentials}.{json,yaml,yml,toml,ini} client_secret*.json",
    )
});
static TEMPLATES: LazyLock<GlobSet> = LazyLock::new(|| {
    at_any_depth("{,*[._-]}{example,sample,template,tmpl,tpl,dist,default,defaults,schema}{,.env,.local}")
});
/// Settings files, which count as credentials if any setting is a secret.
static SETTINGS: LazyLock<GlobSet> = LazyLock::new(|| {
    at_any_depth(
        "pip.{conf,ini} uv.toml .condarc .yarnrc{,.yml} .wgetrc .curlrc auth.conf *.tfvars credentials {,*_}token.json",
    )
});
/// Files that count as credentials if they hold a single word.
static BARE_SECRETS: LazyLock<GlobSet> =
    LazyLock::new(|| at_any_depth("{,.,*[_-]}{token,password,secret,api_key,apikey,api-key}{,.txt}"));
/// Files that name the indexes and repositories of a project's packages.
static ADDRESS_LISTS: LazyLock<GlobSet> = LazyLock::new(|| {
    at_any_depth(
        "*{requirements,constraints}*.{txt,in} requirements/*.txt *.{toml,lock} Pipfile environment*.{yml,yaml} .gitmodules .git/config",
    )
});
/// Installed packages are not searched, because their keys and tokens are public test data.
static INSTALLED: LazyLock<GlobSet> =
    LazyLock::new(|| at_any_depth("{site-packages,dist-packages,node_modules}/**"));

fn at_any_depth(globs: &str) -> GlobSet {
    let globs = globs.split_whitespace().map(|glob| {
        let glob = format!("**/{glob}");
        GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).case_insensitive(true).build()
    });
    globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new).expect("the globs are valid")
}

/// The way in which a file holds a secret.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Secret {
    /// The file is only a credential, so the project works without it.
    WholeFile,
    /// The file has other uses, so it can be neither packed nor left out.
    Embedded,
}

pub fn is_version_control(path: &Path) -> bool {
    VERSION_CONTROL.is_match(path)
}

pub fn has_credential_name(path: &Path) -> bool {
    // `.env` is also a common name for a virtual environment.
    CREDENTIALS.is_match(path) && !TEMPLATES.is_match(path) && !path.join("pyvenv.cfg").exists()
}

/// Whether a file is a credential by name or content. Folders with no `exclude`, such as samples, use this.
pub fn is_credential(path: &Path) -> bool {
    has_credential_name(path) || path.is_file() && matches!(secret_in(path), Ok(Some(Secret::WholeFile)))
}

pub fn secret_in(path: &Path) -> Result<Option<Secret>> {
    pattern!(
        KEY_FILE = r"(?-u)\A\s*(?:(?:Bag Attributes|Key Attributes|Certificate:|#|[ \t]+[!-~])[ -~]*\s+)*-----BEGIN "
    );
    pattern!(KEY_HEADER = r"(?m)^-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----");
    // These are PuTTY's and age's keys, a Google login, a kubeconfig, Docker's config and `.netrc`.
    pattern!(LOGIN_FILE = r#"(?-u)\APuTTY-User-Key-File-|\A(?:#[ -~]*\s+)*AGE-SECRET-KEY-1"#
        r#"|\A\s*\{[ -z\s]*"(?:private_key": *"-----BEGIN|type": *"authorized_user")"#
        r"|\AapiVersion: v1\s+clusters:[[:ascii:]]*\s(?:client-key-data|token|password): [!-~]"
        r#"|\A\s*\{\s*"auths": *\{[[:ascii:]]*"auth": *"\w|\Amachine [!-~]+\s+login [!-~]+\s+password "#);
    pattern!(SPACED_EQUALS = r"[ \t]*=[ \t]*");

    let is_notebook = path.extension().is_some_and(|ending| ending == "ipynb");
    let max_bytes = if is_notebook { MAX_NOTEBOOK_BYTES } else { MAX_SEARCHED_BYTES };
    if INSTALLED.is_match(path) || fs_err::metadata(path)?.len() > max_bytes {
        return Ok(None);
    }
    let content = fs_err::read(path)?;
    let text = files::decode(&content);
    if text.contains('\0') {
        return Ok(None);
    }
    let uncommented = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let is_one_word = text.split_whitespace().take(2).count() == 1;
    let (has_key, has_token) = (secrets::has_private_key(&text), secrets::has_token(&text));
    let is_credential = KEY_FILE.is_match(&text) && KEY_HEADER.is_match(&text)
        || LOGIN_FILE.is_match(&text)
        || is_one_word
            && (BARE_SECRETS.is_match(path) && secrets::is_real(&text) || has_token && text.len() < 256)
        || SETTINGS.is_match(path)
            && uncommented().any(|line| secrets::holds_secret(&SPACED_EQUALS.replace_all(line, "=")))
        || has_key
            && path.extension().is_none_or(|ending| ending == "pem" || ending == "key")
            && !text.starts_with("#!");
    let is_embedded =
        has_key || has_token || ADDRESS_LISTS.is_match(path) && uncommented().any(secrets::has_web_login);
    Ok(if is_credential { Some(Secret::WholeFile) } else { is_embedded.then_some(Secret::Embedded) })
}
