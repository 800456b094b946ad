//! The errors of a download.

use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow};
use itertools::Itertools;

use super::origin::Download;
use crate::net::registry::Offline;
use crate::util::{report, text};

/// Why one place did not supply a file. Any other error is this machine's, and ends the search.
#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    /// The request failed or broke off.
    #[error("{0:#}")]
    Unavailable(Error),
    /// The place does not have the file, or denies access to it.
    #[error("{0:#}")]
    Absent(Error),
    /// The content was wrong. The message names the place.
    #[error("{0:#}")]
    Mismatch(Error),
}

/// No place supplied a file. Holds the name and the error of each place.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", self.describe())]
pub struct NotFound(pub(super) Vec<(String, PlaceError)>);

/// The files that could not be downloaded because of `--offline`.
#[derive(Debug, Default, thiserror::Error)]
#[error(
    "--offline, and these are in neither the cache nor a --mirror:\n  {}\n\
     On a machine with a network, `cudaimg fetch RECIPE -o DIR` makes a folder for --mirror.",
    .0.iter().join("\n  ")
)]
pub struct Missing(pub BTreeSet<String>);

impl NotFound {
    /// Whether some place had the wrong content, in which case a network would not help.
    pub fn has_mismatch(&self) -> bool {
        self.0.iter().any(|(_, error)| matches!(error, PlaceError::Mismatch(_)))
    }

    /// Records a `PlaceError` and gives `None`. On success, warns of the bad copies that were skipped.
    pub(super) fn record<T>(&mut self, place: impl ToString, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => {
                self.warn_of_mismatches();
                Ok(Some(value))
            }
            Err(error) => {
                self.0.push((place.to_string(), error.downcast()?));
                Ok(None)
            }
        }
    }

    pub(super) fn warn_of_mismatches(&self) {
        for (_, error) in self.0.iter().filter(|(_, error)| matches!(error, PlaceError::Mismatch(_))) {
            let cause = error.to_string();
            report::warn(format_args!("{}; took another copy", cause.lines().next().unwrap_or_default()));
        }
    }

    /// The error to show, with its remedy.
    pub(super) fn explain(&self, download: &Download) -> Error {
        let mut text = format!(
            "cannot download {}: {self}\nPut the file in a folder and name that with --mirror.",
            download.name()
        );
        if let Some((place, PlaceError::Absent(_))) = self.0.last()
            && download.origin.places(&download.pin).iter().flatten().any(|own| own.to_string() == *place)
        {
            text.extend(download.origin.remedy(&download.pin, true).map(|remedy| format!("\n{remedy}")));
        }
        anyhow!(text)
    }

    fn describe(&self) -> String {
        let summary = if self.has_mismatch() {
            "no place has a good copy"
        } else {
            "it is in neither the cache nor a --mirror folder"
        };
        let lines = self.0.iter().map(|(place, error)| match error {
            PlaceError::Mismatch(_) => error.to_string().replace('\n', "\n  "),
            _ => format!("{place}: {error}"),
        });
        std::iter::once(summary.to_owned()).chain(lines).join("\n  ")
    }
}

impl Missing {
    /// Records the files that are missing because of `--offline`, and gives `None`. Returns other errors.
    pub fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result.map_err(Error::downcast) {
            Ok(value) => return Ok(Some(value)),
            Err(Ok(Self(files))) => self.0.extend(files),
            Err(Err(error)) => {
                self.0.insert(format!("the base image {}", error.downcast::<Offline>()?.0));
            }
        }
        Ok(None)
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }

    pub(super) fn of<'a>(downloads: impl IntoIterator<Item = &'a Download>) -> Self {
        let line = |download: &Download| match download.pin.size {
            Some(size) => format!("{} ({})", download.name(), text::bytes(size)),
            None => download.name().to_owned(),
        };
        Self(downloads.into_iter().map(line).collect())
    }
}
