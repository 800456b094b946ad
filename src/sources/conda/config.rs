//! The settings of this machine's conda that say where channels are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use serde::Deserialize;

use crate::model::conda::Channel;
use crate::util::{Address, files};

const MAX_BYTES: u64 = 1 << 20;
/// A later file overrides an earlier one. A relative path starts in the user's home.
const FILES: [&str; 8] = [
    "/etc/conda/.condarc",
    "/etc/conda/condarc",
    ".config/conda/.condarc",
    ".config/conda/condarc",
    ".conda/.condarc",
    ".conda/condarc",
    ".condarc",
    ".mambarc",
];

#[derive(Default, Deserialize)]
pub struct CondaConfig {
    channel_alias: Option<String>,
    default_channels: Option<Vec<String>>,
    /// The address below which a channel of this name lies.
    custom_channels: Option<BTreeMap<String, String>>,
    /// mamba's list of the addresses of a channel.
    mirrored_channels: Option<BTreeMap<String, Vec<String>>>,
}

impl CondaConfig {
    pub fn read() -> Result<Self> {
        let (home, variable) = (dirs::home_dir().unwrap_or("/".into()), std::env::var_os);
        let installation =
            variable("CONDA_EXE").and_then(|exe| Some(Path::new(&exe).ancestors().nth(2)?.join(".condarc")));
        let paths = installation.into_iter().chain(FILES.map(|file| home.join(file)));
        let paths = paths.chain(["CONDARC", "MAMBARC"].into_iter().filter_map(variable).map(PathBuf::from));
        let mut config = Self::default();
        for path in paths.filter(|path| path.is_file()) {
            let own: Option<Self> =
                serde_yaml::from_str(&files::read_text(&path, MAX_BYTES)?).map_err(|error| {
                    // The parser's own error may quote a login.
                    let line = error.location().map_or(1, |place| place.line());
                    anyhow!("{}:{line}: conda's settings are not valid", path.display())
                })?;
            let own = own.unwrap_or_default();
            config.channel_alias = own.channel_alias.or(config.channel_alias);
            config.default_channels = own.default_channels.or(config.default_channels);
            config.custom_channels.get_or_insert_default().extend(own.custom_channels.into_iter().flatten());
            config
                .mirrored_channels
                .get_or_insert_default()
                .extend(own.mirrored_channels.into_iter().flatten());
        }
        let alias = std::env::var("CONDA_CHANNEL_ALIAS").ok().filter(|alias| !alias.is_empty());
        Ok(Self { channel_alias: alias.or(config.channel_alias), ..config })
    }

    /// The channels that a name stands for, which are several for `defaults`.
    pub fn members(&self, channel: &Channel) -> Result<Vec<Channel>> {
        match &self.default_channels {
            _ if *channel != Channel::named("defaults") => Ok(vec![channel.clone()]),
            Some(listed) => listed.iter().map(|text| Channel::parse(text, Path::new("."))).collect(),
            None => Ok(["main", "r"].map(Channel::named).into()),
        }
    }

    /// The addresses of the channel with this name in a lock. `written` are the channels of the user's files.
    pub fn addresses(&self, name: &str, written: &[Channel]) -> Result<Vec<Address>> {
        let defaults = self.members(&Channel::named("defaults"))?;
        let named = written.iter().chain(&defaults).filter(|channel| channel.name == name);
        let given =
            named.filter_map(|channel| channel.address.clone()).unique_by(|url| url.expose().to_owned());
        let given = given.collect_vec();
        if !given.is_empty() {
            return Ok(given);
        }
        let alias = self.channel_alias.clone().unwrap_or_else(|| Channel::default_alias().into());
        let custom = self.custom_channels.as_ref().and_then(|all| all.get(name.split('/').next()?));
        let below = format!("{}/{name}", custom.unwrap_or(&alias).trim_end_matches('/'));
        let mirrors = self.mirrored_channels.as_ref().and_then(|all| all.get(name)).cloned();
        let address = |text: String| {
            let channel =
                Channel::parse(&text, Path::new(".")).context("conda's settings name no address")?;
            Ok(channel.address.unwrap_or(text.into()))
        };
        mirrors.unwrap_or(vec![below]).into_iter().map(address).collect()
    }
}
