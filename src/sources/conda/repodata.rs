//! The indexes of channels. Only the records that some requirement can lead to are parsed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rattler_conda_types::{Matches, PackageName, PackageRecord, RepoDataRecord};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::config::CondaConfig;
use super::origin::download;
use crate::model::conda::{Channel, Spec, pin_of, subdir};
use crate::model::{Pin, Platform};
use crate::net::Fetcher;
use crate::oci::tarball;
use crate::util::{files, locked, report};

/// conda-forge's largest index has about 400 MB.
const MAX_BYTES: u64 = 2 << 30;

/// Each index is downloaded once by a command, which may solve for several builders and the toolkit.
static DOWNLOADED: LazyLock<Mutex<HashMap<String, Option<PathBuf>>>> = LazyLock::new(Mutex::default);

/// One subdir of one channel.
struct Index {
    /// The name by which the user asked for the channel, such as `defaults`.
    asked_as: String,
    channel: String,
    subdir: &'static str,
    text: String,
}

#[derive(Deserialize)]
struct Listing<'a> {
    #[serde(borrow, default)]
    packages: HashMap<String, &'a RawValue>,
    #[serde(borrow, default, rename = "packages.conda")]
    conda: HashMap<String, &'a RawValue>,
}

/// The records that `specs` name, by index, and with `follows_needs` those that they may need.
pub fn records(
    channels: &[Channel],
    platform: Platform,
    specs: &[Spec],
    follows_needs: bool,
    fetcher: &Fetcher,
) -> Result<Vec<Vec<RepoDataRecord>>> {
    let indexes = fetch_indexes(channels, platform, fetcher)?;
    let _busy = report::busy("reading the channels' indexes".into());
    let mut by_name = HashMap::<String, Vec<_>>::new();
    for (position, Index { channel, subdir, text, .. }) in indexes.iter().enumerate() {
        let listing: Listing = serde_json::from_str(text)
            .with_context(|| format!("the index of {channel}/{subdir} is damaged"))?;
        for (file, json) in listing.packages.into_iter().chain(listing.conda) {
            let name = file.rsplitn(3, '-').last().unwrap_or_default().to_lowercase();
            by_name.entry(name).or_default().push((position, file, json));
        }
    }
    let mut found = vec![Vec::new(); indexes.len()];
    let mut pending = BTreeSet::from_iter(specs.iter().map(|spec| spec.name.clone()));
    while let Some(name) = pending.pop_first() {
        let own_specs = specs.iter().filter(|spec| spec.name == name).collect_vec();
        // The solver breaks ties by the order of the records.
        for (position, file, json) in
            by_name.remove(&name).into_iter().flatten().sorted_by(|a, b| a.1.cmp(&b.1))
        {
            let index = &indexes[position];
            let is_elsewhere =
                own_specs.iter().flat_map(|spec| &spec.channel).any(|own| own.name != index.asked_as);
            // As in conda, one faulty record does not spoil a channel.
            let Some(record) = index.record(&file, json).filter(|_| !is_elsewhere) else { continue };
            if follows_needs && own_specs.iter().all(|spec| spec.matcher.matches(&record.package_record)) {
                let needs = record.package_record.depends.iter();
                let needs = needs.map(|spec| PackageName::normalized_name_from_matchspec_str(spec));
                pending.extend(needs.filter(|name| by_name.contains_key(&**name)).map(String::from));
            }
            found[position].push(record);
        }
    }
    Ok(found)
}

pub fn pin_of_record(record: &RepoDataRecord) -> Result<Pin> {
    let (channel, subdir) = (record.channel.as_deref().unwrap_or_default(), &record.package_record.subdir);
    pin_of(&record.package_record, &format!("{channel}/{subdir}/{}", record.identifier))
}

impl Index {
    fn record(&self, file: &str, json: &RawValue) -> Option<RepoDataRecord> {
        let mut package_record: PackageRecord = serde_json::from_str(json.get()).ok()?;
        package_record.subdir = self.subdir.to_owned();
        // conda adds pip to every Python, and environments rely on that.
        if package_record.name.as_normalized() == "python" {
            package_record.depends.push("pip".into());
        }
        let url = format!("conda:/{}/{}/{file}", self.channel, self.subdir).parse().ok()?;
        Some(RepoDataRecord {
            package_record,
            identifier: file.parse().ok()?,
            url,
            channel: Some(self.channel.clone()),
        })
    }
}

fn fetch_indexes(channels: &[Channel], platform: Platform, fetcher: &Fetcher) -> Result<Vec<Index>> {
    let (config, mut indexes) = (CondaConfig::read()?, Vec::<Index>::new());
    for asked in channels {
        for member in config.members(asked)? {
            let count = indexes.len();
            for subdir in [subdir(platform)?, "noarch"] {
                let text = index_text(&member, subdir, fetcher)
                    .with_context(|| format!("cannot read the index of the channel {}", member.name))?;
                let (asked_as, channel) = (asked.name.clone(), member.name.clone());
                indexes.extend(text.map(|text| Index { asked_as, channel, subdir, text }));
            }
            ensure!(
                indexes.len() > count,
                "the channel {} is not found, or needs a login; `channels` in `[conda]` chooses other channels",
                member.name
            );
        }
    }
    Ok(indexes)
}

/// A channel need not have every subdir.
fn index_text(channel: &Channel, subdir: &str, fetcher: &Fetcher) -> Result<Option<String>> {
    let folder = format!("{}/{subdir}", channel.name);
    let known = locked(&DOWNLOADED).get(&folder).cloned();
    let path = match known {
        Some(path) => path,
        None => {
            let form = |name| {
                download(
                    &Pin::new("repodata", "", &format!("{folder}/{name}")),
                    std::slice::from_ref(channel),
                )
            };
            fetcher.index_if_published(&["repodata.json.zst", "repodata.json"].map(form))?
        }
    };
    locked(&DOWNLOADED).insert(folder, path.clone());
    let Some(path) = path else { return Ok(None) };
    let text = files::first_bytes(tarball::decompress(fs_err::File::open(path)?)?, MAX_BYTES + 1)?;
    ensure!(text.len() as u64 <= MAX_BYTES, "it is over the limit of 2 GiB");
    Ok(Some(String::from_utf8(text)?))
}
