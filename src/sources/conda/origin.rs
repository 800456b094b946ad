//! The places of a channel's files.

use anyhow::Result;
use reqwest::Url;

use super::config::CondaConfig;
use crate::model::conda::{Channel, split_file};
use crate::model::{Pin, Plan};
use crate::net::{Download, Origin, Place, url_below};

/// The channels that the user's files name.
struct ChannelFile(Vec<Channel>);

pub fn conda_download(plan: &Plan, pin: &Pin) -> Download {
    download(pin, plan.locations.conda.as_ref().map_or(&[], |request| &request.channels))
}

pub fn download(pin: &Pin, channels: &[Channel]) -> Download {
    let origin = ChannelFile(channels.to_vec());
    // `places` reports faulty settings, if the file has to be downloaded at all.
    let urls = origin.urls(pin).unwrap_or_default().into_iter().filter(|url| url.scheme() == "file");
    let given = urls.filter_map(|url| url.to_file_path().ok()).find(|path| path.is_file());
    Download { given, ..Download::new(pin, origin) }
}

impl ChannelFile {
    fn urls(&self, pin: &Pin) -> Result<Vec<Url>> {
        let (channel, subdir, name) = split_file(pin);
        let addresses = CondaConfig::read()?.addresses(channel, &self.0)?;
        addresses.iter().map(|address| url_below(address, &format!("{subdir}/{name}"))).collect()
    }
}

impl Origin for ChannelFile {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        Ok(self.urls(pin)?.into_iter().filter(|url| url.scheme() != "file").map(Place::Http).collect())
    }

    /// Two platforms may have different packages of one name.
    fn keeps_its_path(&self) -> bool {
        true
    }

    fn remedy(&self, _: &Pin, is_gone: bool) -> Option<String> {
        is_gone.then(|| "`cudaimg lock --update` takes the packages that the channel has now.".into())
    }
}
