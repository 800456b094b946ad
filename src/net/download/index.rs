//! Package indexes and manifests. Their content changes over time, so a bad copy is skipped, not fatal.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use itertools::Itertools;

use super::check::check;
use super::errors::{Missing, NotFound, PlaceError};
use super::fetcher::Fetcher;
use super::origin::Download;
use super::partial::Partial;
use super::progress::DownloadProgress;
use super::transfer::Transfer;

const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

/// Reads the file with this position in a list, from one place.
type ReadFile<'a> = &'a dyn Fn(usize) -> Result<Vec<u8>>;

/// A suite's `Release` file, with its signature not yet checked.
pub enum Signed {
    Inline(Vec<u8>),
    Detached { text: Vec<u8>, signature: Vec<u8> },
}

impl Fetcher {
    /// The first release that `accept` takes, or `NotFound`. `files` are `InRelease`, `Release` and
    /// `Release.gpg`. Each place is asked for both forms, because old archives have no `InRelease`.
    pub fn signed_release<T>(&self, files: [Download; 3], accept: impl Fn(Signed) -> Result<T>) -> Result<T> {
        self.first_accepted(&files, |place, read| {
            let accept = |signed| accept(signed).map_err(|error| mismatch(place, error));
            let inline_error = match read(0).and_then(|text| accept(Signed::Inline(text))) {
                Ok(release) => return Ok(release),
                Err(error) => error.downcast::<PlaceError>()?,
            };
            let detached = read(1).and_then(|text| accept(Signed::Detached { text, signature: read(2)? }));
            detached.map_err(|error| match inline_error {
                // A bad `InRelease` explains more than a missing `Release`.
                PlaceError::Mismatch(_) if error.is::<PlaceError>() => inline_error.into(),
                _ => error,
            })
        })
    }

    /// The first copy of a small, unpinned file that `accept` takes, or `NotFound`.
    pub fn document<T>(&self, file: Download, accept: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        self.first_accepted(&[file], |place, read| accept(&read(0)?).map_err(|error| mismatch(place, error)))
    }

    /// Calls `try_place` for each mirror folder and then each other place, until it succeeds.
    fn first_accepted<T>(
        &self,
        files: &[Download],
        try_place: impl Fn(&str, ReadFile) -> Result<T>,
    ) -> Result<T> {
        let mut failures = NotFound::default();
        let mut attempt = |place: String, read: ReadFile| failures.record(&place, try_place(&place, read));
        for folder in &self.mirrors.folders {
            let read = |file: usize| {
                let path = folder.join(files[file].name());
                ensure!(path.is_file(), PlaceError::Absent(anyhow!("it has no such file")));
                read_document(&path)
            };
            if let Some(accepted) = attempt(folder.display().to_string(), &read)? {
                return Ok(accepted);
            }
        }
        let (partial, progress) = (&Partial::lock(&self.store, &files[0])?, &DownloadProgress::hidden());
        let places: Vec<_> =
            files.iter().map(|file| self.mirrors.places(file, self.is_offline())).try_collect()?;
        let count = places.iter().map(Vec::len).min().unwrap_or(0);
        // Messages name a release by its middle file, `Release`.
        for (place, name) in places[files.len() / 2].iter().enumerate().take(count) {
            let (max_bytes, is_last_resort) = (MAX_DOCUMENT_BYTES, place + 1 == count);
            let transfer = Transfer { max_bytes, is_last_resort, partial, store: &self.store, progress };
            let read = |file: usize| {
                // Without a checksum, a download must not resume.
                self.store.writing(partial.clear())?;
                let content =
                    self.copy(&places[file][place], &transfer).and_then(|path| read_document(&path));
                self.store.writing(partial.clear())?;
                content
            };
            if let Some(accepted) = attempt(name.to_string(), &read)? {
                return Ok(accepted);
            }
        }
        Err(failures.into())
    }

    /// The path of a verified copy of an index, in any of its `forms`: a `Release` lists more compressions
    /// than servers keep.
    pub fn index(&self, forms: &[Download]) -> Result<PathBuf> {
        self.find_index(forms)?.map_err(|failures| failures.explain(&forms[0]))
    }

    /// Like `index`, but `None` if every place answers that it has no such index.
    pub fn index_if_published(&self, forms: &[Download]) -> Result<Option<PathBuf>> {
        match self.find_index(forms)? {
            Ok(path) => Ok(Some(path)),
            Err(NotFound(all)) if all.iter().all(|(_, error)| matches!(error, PlaceError::Absent(_))) => {
                Ok(None)
            }
            Err(failures) => Err(failures.explain(&forms[0])),
        }
    }

    fn find_index(&self, forms: &[Download]) -> Result<Result<PathBuf, NotFound>> {
        let first = forms.first().context("the index has no form")?;
        if let Some(path) = forms.iter().find_map(|form| form.given.clone()) {
            return Ok(Ok(path));
        }
        if let Some(file) = forms.iter().find_map(|form| self.cached(form)) {
            return Ok(Ok(file.path));
        }
        let mut failures = NotFound::default();
        let in_folders = itertools::iproduct!(&self.mirrors.folders, forms);
        let in_folders = in_folders.map(|(folder, form)| (folder.join(form.name()), form));
        for (path, form) in in_folders.filter(|(path, _)| path.is_file()) {
            let place = path.display().to_string();
            let checked =
                check(form, &path, None, &place).map_err(|error| PlaceError::Mismatch(error).into());
            if failures.record(place, checked)?.is_some() {
                return Ok(Ok(path));
            }
        }
        for form in forms.iter().filter(|_| !self.is_offline() || !self.mirrors.servers.is_empty()) {
            match self.download(form, &DownloadProgress::single(form.name(), form.pin.size)) {
                Ok(file) => {
                    failures.warn_of_mismatches();
                    return Ok(Ok(file.path));
                }
                Err(error) => failures.0.extend(error.downcast::<NotFound>()?.0),
            }
        }
        ensure!(!self.is_offline() || failures.has_mismatch(), Missing::of([first]));
        Ok(Err(failures))
    }
}

fn mismatch(place: &str, error: Error) -> Error {
    PlaceError::Mismatch(error.context(place.to_owned())).into()
}

fn read_document(file: &Path) -> Result<Vec<u8>> {
    let read = || {
        let is_small = fs_err::metadata(file)?.len() <= MAX_DOCUMENT_BYTES;
        ensure!(is_small, "{} is larger than {} MiB", file.display(), MAX_DOCUMENT_BYTES >> 20);
        Ok(fs_err::read(file)?)
    };
    Ok(read().map_err(PlaceError::Mismatch)?)
}
