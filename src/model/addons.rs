//! Which release of each add-on an image gets, and which GPUs that release supports.

use std::fmt;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::lock::{self, Lock, Pin, Table};
use super::recipe::{Component, Support};
use super::request::ImageRequest;
use super::version::Version;

/// An add-on that needs a higher compute capability than its toolkit does.
#[derive(Clone, Debug)]
pub struct Narrowing {
    pub addon: String,
    pub release: Version,
    pub cc_min: Version,
    pub toolkit_cc_min: Version,
    /// The newest pinned release that supports older GPUs, and its lowest compute capability.
    pub wider: Option<(Version, Version)>,
}

impl fmt::Display for Narrowing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { addon, release, cc_min, toolkit_cc_min, wider } = self;
        write!(f, "{addon} {release} leaves out cards below capability {cc_min}, ")?;
        write!(f, "which the toolkit serves from {toolkit_cc_min} on")?;
        match wider {
            Some((release, cc_min)) => write!(f, "; --with {addon}={release} starts at {cc_min}"),
            None => Ok(()),
        }
    }
}

impl ImageRequest {
    /// The name of the lock's set that holds an add-on's wheels.
    pub fn addon_set(&self, addon: &str) -> String {
        let (version, platform) = (&self.loaded.version, self.platform);
        match self.releases.get(addon) {
            Some(release) => lock::addon_release_set(version, platform, addon, release),
            None => lock::addon_set(version, platform),
        }
    }

    /// The pin of an add-on that comes as an archive: the newest that matches the requested release.
    pub fn archive<'a>(&self, addon: &str, lock: &'a Lock) -> Result<&'a Pin> {
        let (pinned, requested) = (self.archives(addon, lock), self.releases.get(addon));
        let matches = |release: &Version| requested.is_none_or(|requested| release.starts_with(requested));
        pinned.iter().rfind(|(release, _)| matches(release)).map(|(_, pin)| *pin).with_context(|| {
            let (series, platform) = (self.loaded.version.series(), self.platform);
            let others = pinned.iter().map(|(release, _)| release).join(", ");
            match requested {
                Some(requested) if !pinned.is_empty() => format!(
                    "no {addon} {requested} is pinned for CUDA {series}; the pinned releases are {others}"
                ),
                _ => format!(
                    "no {addon} is pinned for CUDA {series} on {platform}; add your copy with `files`"
                ),
            }
        })
    }

    /// The pin that determines an add-on's release.
    pub fn addon_pin<'a>(&self, name: &str, addon: &Component, lock: &'a Lock) -> Option<&'a Pin> {
        if addon.archive_url.is_some() {
            return self.archive(name, lock).ok();
        }
        let python_set = self.python_set().map(|set| lock.set(Table::Python, &set));
        let sets = python_set.into_iter().chain([lock.set(Table::Wheels, &self.addon_set(name))]);
        sets.flat_map(|set| &set.pins).find(|pin| addon.wheels.contains(&pin.name))
    }

    /// The toolkit's supported range, narrowed by the selected add-ons.
    pub fn support(&self, lock: &Lock) -> Support {
        let toolkit = self.loaded.support.clone();
        let narrowest = self.narrowings(lock).into_iter().map(|narrowing| narrowing.cc_min).max();
        Support { cc_min: narrowest.unwrap_or(toolkit.cc_min), ..toolkit }
    }

    pub fn narrowings(&self, lock: &Lock) -> Vec<Narrowing> {
        let components = self.loaded.components();
        self.components.iter().filter_map(|name| self.narrowing(name, &components[name], lock)).collect()
    }

    /// How an add-on would narrow the supported range, whether or not it is selected.
    pub fn narrowing(&self, name: &str, addon: &Component, lock: &Lock) -> Option<Narrowing> {
        let toolkit_cc_min = self.loaded.support.cc_min.clone();
        let cc_min_of = |release: &Version| {
            let own = addon.cc_min.range(..=release).next_back().map(|(_, cc_min)| cc_min);
            own.map(|own| own.max(&toolkit_cc_min).clone())
        };
        // A post-release such as `9.1.0.70.post1` counts as its base release.
        let numbers = self.addon_pin(name, addon, lock)?.version.split('.');
        let release = numbers.take_while(|part| part.parse::<u32>().is_ok()).join(".").parse().ok()?;
        let cc_min = cc_min_of(&release).filter(|cc_min| *cc_min > toolkit_cc_min)?;
        let others = self.archives(name, lock).into_iter().map(|(release, _)| release);
        let others = others.chain(addon.older_releases.iter().cloned());
        let wider = others.filter_map(|other| Some((other.clone(), cc_min_of(&other)?)));
        let wider = wider.filter(|(_, other)| *other < cc_min).max();
        Some(Narrowing { addon: name.to_owned(), release, cc_min, toolkit_cc_min, wider })
    }

    /// An add-on's pinned archives, oldest first.
    fn archives<'a>(&self, addon: &str, lock: &'a Lock) -> Vec<(Version, &'a Pin)> {
        let set = lock.set(Table::Archives, &lock::runfile_set(&self.loaded.version, self.platform));
        let pins = set.pins.iter().filter(|pin| pin.name == addon && pin.sha256.is_some());
        let releases = pins.filter_map(|pin| Some((pin.version.parse::<Version>().ok()?, pin)));
        releases.sorted_by(|a, b| a.0.cmp(&b.0)).collect()
    }
}
