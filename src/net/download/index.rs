//! Indexes and manifests. They change under their names, so a bad copy only sends us to the next place.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use super::check::check;
use super::errors::{Miss, Missing, NotFound};
use super::fetcher::Fetcher;
use super::origin::Download;
use super::partial::Partial;
use super::progress::DownloadProgress;
use super::transfer::Transfer;

const MAX_RELEASE_BYTES: u64 = 16 << 20;

type Answer<T> = Result<T, Miss>;
type Get<'a> = &'a dyn Fn(usize) -> Result<Answer<Vec<u8>>>;

/// A suite's `Release` file, not yet checked.
pub enum Signed {
    Inline(Vec<u8>),
    Detached { text: Vec<u8>, signature: Vec<u8> },
}

impl Fetcher {
    /// The first `InRelease`, or `Release` with `Release.gpg`, that `accept` takes. Fails with `NotFound` if no
    /// place has one. Each is asked for both forms, so that a mirror of an old archive is not passed over.
    pub fn signed_release<T>(&self, files: [Download; 3], accept: impl Fn(Signed) -> Result<T>) -> Result<T> {
        self.first_accepted(&files, &|place, get| release_at(place, get, &accept))
    }

    /// The first copy of a small file with no pin that `accept` takes. Fails with `NotFound` if no place has one.
    pub fn document<T>(&self, file: Download, accept: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        self.first_accepted(&[file], &|place, get| {
            Ok(get(0)?.and_then(|text| accept(&text).map_err(wrong_at(place))))
        })
    }

    /// Lets `judge` get any of `files`, by their numbers, from each place in turn.
    fn first_accepted<T>(
        &self,
        files: &[Download],
        judge: &dyn Fn(&str, Get) -> Result<Answer<T>>,
    ) -> Result<T> {
        let mut answers = NotFound::default();
        let mut ask = |place: String, get: Get| {
            let answer = judge(&place, get)?.inspect(|_| answers.warn_of_wrong_bytes());
            anyhow::Ok(answer.map_err(|miss| answers.0.push((place, miss))).ok())
        };
        for folder in &self.mirrors.folders {
            let get = |number: usize| {
                let path = folder.join(files[number].name());
                Ok(if path.is_file() { read(&path) } else { Err(Miss::Gone(anyhow!("it has no such file"))) })
            };
            if let Some(accepted) = ask(folder.display().to_string(), &get)? {
                return Ok(accepted);
            }
        }
        let (partial, meter) = (&Partial::claim(&self.store, &files[0])?, &DownloadProgress::hidden());
        let places: Vec<_> =
            files.iter().map(|file| self.mirrors.places(file, self.is_offline())).try_collect()?;
        let count = places.iter().map(Vec::len).min().unwrap_or(0);
        for (place, shown) in places[files.len() / 2].iter().enumerate().take(count) {
            let (max_bytes, is_last_resort) = (MAX_RELEASE_BYTES, place + 1 == count);
            let transfer = Transfer { max_bytes, is_last_resort, partial, store: &self.store, meter };
            let get = |number: usize| {
                // No part of an earlier file is of use.
                self.store.writing(partial.clear())?;
                let content = self.copy(&places[number][place], &transfer)?.and_then(|file| read(&file));
                self.store.writing(partial.clear())?;
                Ok(content)
            };
            if let Some(accepted) = ask(shown.to_string(), &get)? {
                return Ok(accepted);
            }
        }
        Err(answers.into())
    }

    /// Where one of the `forms` of an index lies, checked. A `Release` lists forms that no server keeps.
    pub fn index(&self, forms: &[Download]) -> Result<PathBuf> {
        let first = forms.first().context("the index has no form")?;
        if let Some(file) = forms.iter().find_map(|form| self.cached(form)) {
            return Ok(file.path);
        }
        let mut answers = NotFound::default();
        let in_folders = itertools::iproduct!(&self.mirrors.folders, forms);
        for (path, form) in in_folders.map(|(folder, form)| (folder.join(form.name()), form)) {
            let place = path.display().to_string();
            match path.is_file().then(|| check(form, &path, None, &place)) {
                Some(Ok(_)) => {
                    answers.warn_of_wrong_bytes();
                    return Ok(path);
                }
                Some(Err(error)) => answers.0.push((place, Miss::Wrong(error))),
                None => {}
            }
        }
        for form in forms.iter().filter(|_| !self.is_offline() || !self.mirrors.servers.is_empty()) {
            match self.download(form, &DownloadProgress::alone(form.name(), form.pin.size)) {
                Ok(file) => {
                    answers.warn_of_wrong_bytes();
                    return Ok(file.path);
                }
                Err(error) => answers.0.extend(error.downcast::<NotFound>()?.0),
            }
        }
        if self.is_offline() && !answers.met_wrong_bytes() {
            return Err(Missing::of([first]).into());
        }
        Err(answers.explain(first))
    }
}

/// Tries both forms at one place, whose `InRelease`, `Release` and `Release.gpg` are `get` of 0, 1 and 2.
fn release_at<T>(place: &str, get: Get, accept: impl Fn(Signed) -> Result<T>) -> Result<Answer<T>> {
    let accept = |signed| accept(signed).map_err(wrong_at(place));
    let detached = || {
        anyhow::Ok(match get(1)? {
            Ok(text) => get(2)?.and_then(|signature| accept(Signed::Detached { text, signature })),
            Err(miss) => Err(miss),
        })
    };
    Ok(match get(0)?.and_then(|inline| accept(Signed::Inline(inline))) {
        Ok(release) => Ok(release),
        // A bad file says more than the lack of the other form.
        Err(wrong @ Miss::Wrong(_)) => detached()?.or(Err(wrong)),
        Err(_) => detached()?,
    })
}

fn wrong_at(place: &str) -> impl Fn(anyhow::Error) -> Miss {
    move |error| Miss::Wrong(error.context(place.to_owned()))
}

fn read(file: &Path) -> Result<Vec<u8>, Miss> {
    let read = || {
        let is_small = fs_err::metadata(file)?.len() <= MAX_RELEASE_BYTES;
        ensure!(is_small, "{} is larger than {} MiB", file.display(), MAX_RELEASE_BYTES >> 20);
        Ok(fs_err::read(file)?)
    };
    read().map_err(Miss::Wrong)
}
