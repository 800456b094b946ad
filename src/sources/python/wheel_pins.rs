//! Turns the files that an index or a lock file offers into pins.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::checks;
use super::origin::PythonWheel;
use super::resolver::Resolution;
use super::stand_in::{self, StandIn};
use crate::model::Pin;
use crate::model::python::{Offer, OfferedFile, PythonRequest, PythonTarget, Requirements};
use crate::net::{Download, Fetcher};

#[derive(Clone, Copy)]
pub struct FilePinner<'a> {
    pub request: &'a PythonRequest,
    pub target: &'a PythonTarget,
    pub fetcher: &'a Fetcher,
    /// The packages that conda has installed.
    pub present: &'a [StandIn],
}

impl FilePinner<'_> {
    /// The best file of each package, or else the one whose hash the requirements list.
    pub fn choose(
        &self,
        offers: Vec<Offer>,
        resolution: &Resolution,
        requirements: &Requirements,
    ) -> Vec<OfferedFile> {
        let is_listed = |pin: &Pin| {
            let mut lines = checks::applicable(requirements, &self.target.markers);
            lines.all(|line| line.name() != pin.name || checks::has_listed_hash(pin, line))
        };
        let best = |offer| match offer {
            Offer::Wheels(wheels) => wheels.into_iter().find_or_first(|wheel| is_listed(&wheel.pin)),
            Offer::Sdist(file) => Some(file),
            Offer::Source(..) => None,
        };
        let with_login = |file: OfferedFile| OfferedFile {
            address: file.address.map(|url| resolution.indexes.with_login(url)),
            ..file
        };
        offers.into_iter().filter_map(best).map(with_login).collect()
    }

    /// Checks the hashes and the extras that the requirements name.
    pub fn check(
        &self,
        file: &OfferedFile,
        resolution: &Resolution,
        requirements: &Requirements,
    ) -> Result<()> {
        let pin = &file.pin;
        let lines =
            checks::applicable(requirements, &self.target.markers).filter(|line| line.name() == pin.name);
        let lines = lines.collect_vec();
        checks::check_pin(pin, &lines, requirements, &|| self.fetch(file))?;
        for line in lines.iter().filter(|_| is_wheel(file)) {
            let extras = line.requirement.extras.iter().map(AsRef::as_ref);
            for extra in extras.filter(|extra| resolution.lacks_extra(pin, extra)) {
                checks::report_unknown_extra(extra, pin, line, &checks::extras_of(&self.fetch(file)?)?)?;
            }
        }
        Ok(())
    }

    /// Completes the pins, and downloads the files whose size or hash is unknown.
    pub fn complete(&self, mut files: Vec<OfferedFile>) -> Result<Vec<OfferedFile>> {
        let incomplete =
            files.iter().positions(|file| file.pin.size.and(file.pin.sha256).is_none()).collect_vec();
        let downloads = incomplete.iter().map(|&index| self.download(&files[index])).collect_vec();
        for (index, fetched) in incomplete.into_iter().zip(self.fetcher.fetch_unpinned(&downloads)?) {
            files[index].pin = fetched.complete_pin(&files[index].pin);
        }
        Ok(files)
    }

    pub fn fetch(&self, file: &OfferedFile) -> Result<PathBuf> {
        Ok(self.fetcher.fetch_unpinned(&[self.download(file)])?.remove(0).path)
    }

    fn download(&self, OfferedFile { pin, address }: &OfferedFile) -> Download {
        let (python, platform) = (self.target.python.clone(), self.target.platform);
        let indexes = self.request.indexes();
        PythonWheel { pin: pin.clone(), python, platform, indexes, address: address.clone() }.into_download()
    }
}

pub fn is_wheel(file: &OfferedFile) -> bool {
    file.pin.file.ends_with(".whl") && !file.pin.file.ends_with(stand_in::SUFFIX)
}

pub fn pins_of(files: &[OfferedFile]) -> Vec<Pin> {
    files.iter().map(|file| file.pin.clone()).collect()
}
