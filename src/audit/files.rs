//! How two file systems differ.

use std::fmt::{self, Display};

use itertools::{EitherOrBoth, Itertools};
use serde::Serialize;

use super::file_system::FileSystem;
use super::scan::File;
use crate::model::{ImagePath, Sha256};
use crate::oci::{Kind, Meta};
use crate::util::text;

#[derive(Debug, Serialize)]
pub struct FileChange {
    pub path: String,
    pub change: Change,
    /// The aspects that differ, where the path is on both sides.
    pub differs: Vec<&'static str>,
    pub old: Option<FileState>,
    pub new: Option<FileState>,
    /// The Debian package that the file belongs to, if that package has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "+",
            Self::Removed => "-",
            Self::Changed => "~",
        })
    }
}

/// A report's line for a named value, such as `~ setting config.User: "a" -> "b"`.
pub fn change_line<T: Display>(kind: &str, name: &str, old: &Option<T>, new: &Option<T>) -> String {
    let change = match (old, new) {
        (None, _) => Change::Added,
        (_, None) => Change::Removed,
        _ => Change::Changed,
    };
    format!("{change} {kind} {name}: {}", old.iter().chain(new).format(" -> "))
}

/// A file as reports show it.
#[derive(Debug, Serialize)]
pub struct FileState {
    #[serde(rename = "type")]
    pub kind: String,
    pub size: u64,
    pub sha256: Option<Sha256>,
    pub target: Option<String>,
    pub mode: String,
    pub owner: String,
    pub mtime: u64,
}

/// Every path that differs, sorted. Modification times are compared only with `times`.
pub fn changes(old: &FileSystem, new: &FileSystem, times: bool) -> Vec<FileChange> {
    let pairs = old.iter().merge_join_by(new.iter(), |(old, _), (new, _)| old.cmp(new));
    let change = |pair: EitherOrBoth<(&ImagePath, &File)>| {
        let (change, differs) = match &pair {
            EitherOrBoth::Left(_) => (Change::Removed, Vec::new()),
            EitherOrBoth::Right(_) => (Change::Added, Vec::new()),
            EitherOrBoth::Both((_, old), (_, new)) => (Change::Changed, aspects(old, new, times)),
        };
        (change != Change::Changed || !differs.is_empty()).then(|| FileChange {
            path: format!("/{}", pair.into_left().0),
            change,
            differs,
            old: pair.as_ref().left().map(|(_, file)| FileState::of(file)),
            new: pair.as_ref().right().map(|(_, file)| FileState::of(file)),
            package: None,
        })
    };
    pairs.filter_map(change).collect()
}

fn aspects(old: &File, new: &File, times: bool) -> Vec<&'static str> {
    let (before, after) = (&old.meta, &new.meta);
    if std::mem::discriminant(&before.kind) != std::mem::discriminant(&after.kind)
        || old.special != new.special
    {
        return vec!["type"];
    }
    let is_link = matches!(before.kind, Kind::Symlink(_) | Kind::Hardlink(_));
    let aspects = [
        ("content", old.sha256 != new.sha256),
        ("target", is_link && before.kind != after.kind),
        // Linux ignores a link's own mode.
        ("mode", !is_link && before.mode != after.mode),
        ("owner", (before.uid, before.gid) != (after.uid, after.gid)),
        ("xattrs", old.xattrs != new.xattrs),
        ("mtime", times && old.mtime != new.mtime),
    ];
    aspects.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
}

impl FileState {
    fn of(file: &File) -> Self {
        let (kind, target) = match &file.meta.kind {
            Kind::File { .. } => (file.special.as_deref().unwrap_or("file"), None),
            Kind::Dir => ("folder", None),
            Kind::Symlink(target) => ("link", Some(target.to_string())),
            Kind::Hardlink(first) => ("broken hard link", Some(format!("/{first}"))),
        };
        let File { sha256, mtime, meta: Meta { mode, uid, gid, .. }, .. } = *file;
        let (mode, owner) = (format!("{mode:04o}"), format!("{uid}:{gid}"));
        Self { kind: kind.into(), size: file.meta.size(), sha256, target, mode, owner, mtime }
    }
}

impl FileChange {
    /// Describes the file, or its change, in a few words.
    pub fn summary(&self) -> String {
        let (old, new) = match (&self.old, &self.new) {
            (Some(old), Some(new)) => (old, new),
            (Some(only), _) | (_, Some(only)) => {
                return match &only.target {
                    Some(target) => format!("{} to {target}", only.kind),
                    None if only.sha256.is_some() => text::bytes(only.size).to_string(),
                    None => only.kind.clone(),
                };
            }
            (None, None) => return String::new(),
        };
        let describe = |aspect: &&str| {
            let value = |file: &FileState| match *aspect {
                "type" => file.kind.clone(),
                "content" => format!("{} bytes", file.size),
                "target" => file.target.clone().unwrap_or_default(),
                "mode" => file.mode.clone(),
                "owner" => file.owner.clone(),
                "mtime" => file.mtime.to_string(),
                _ => String::new(),
            };
            let (before, after) = (value(old), value(new));
            if before == after { aspect.to_string() } else { format!("{aspect} {before} -> {after}") }
        };
        self.differs.iter().map(describe).join(", ")
    }
}
