use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::util::text;

/// Linux's `PATH_MAX`: nothing longer can be unpacked.
const MAX_PATH_BYTES: usize = 4096;

/// A path below the root of an archive or image: bytes, with no `.`, `..` or empty part.
/// The default value is the root itself. Clones share their bytes, because many trees hold the same path.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ImagePath(#[serde(with = "bytes_as_text")] Arc<[u8]>);

/// The target of a symbolic link, byte for byte.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkTarget(#[serde(with = "bytes_as_text")] pub Vec<u8>);

impl ImagePath {
    /// Normalises a name; a leading `/` or `./` means the root. `..` is an error.
    pub fn new(name: impl AsRef<[u8]>) -> Result<Self> {
        Self::default().join(name)
    }

    /// Like `new`, but `..` removes the previous part, and stops at the root.
    pub fn lexical(name: &str) -> Self {
        let mut path = Self::default();
        for part in name.split('/') {
            match part {
                "" | "." => {}
                ".." => path = path.parent(),
                _ => path.push(part.as_bytes()),
            }
        }
        path
    }

    pub fn join(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        let name = name.as_ref().as_bstr();
        ensure!(
            self.0.len() + name.len() < MAX_PATH_BYTES,
            "a path that starts {:?} is longer than the limit of {MAX_PATH_BYTES} bytes",
            name[..name.len().min(60)].as_bstr()
        );
        ensure!(!name.contains(&0), "the path {name:?} holds a NUL byte");
        let parts = name.split_str("/").filter(|part| !matches!(*part, b"" | b"."));
        ensure!(parts.clone().all(|part| part != b".."), "the path {name:?} would leave the image's root");
        Ok(Self(bstr::join("/", self.parts().chain(parts)).into()))
    }

    /// Appends one part of another `ImagePath`.
    pub fn push(&mut self, part: &[u8]) {
        self.0 = if self.is_root() { part.into() } else { [&self.0, part].join(&b'/').into() };
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|part| !part.is_empty())
    }

    /// The last part; empty for the root.
    pub fn name(&self) -> &[u8] {
        self.parts().next_back().unwrap_or_default()
    }

    /// The folder that holds this path; the root is its own parent.
    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.rfind_byte(b'/').unwrap_or(0)].into())
    }

    /// `a`, `a/b`, `a/b/c` for `a/b/c`.
    pub fn prefixes(&self) -> impl Iterator<Item = Self> {
        self.parts().scan(Self::default(), |prefix, part| {
            prefix.push(part);
            Some(prefix.clone())
        })
    }

    /// The path relative to `folder`, or `None` if the path lies outside `folder`.
    pub fn strip_prefix(&self, folder: &Self) -> Option<Self> {
        match self.0.strip_prefix(folder.as_bytes())? {
            rest if rest.is_empty() || folder.is_root() => Some(Self(rest.into())),
            rest => Some(Self(rest.strip_prefix(b"/")?.into())),
        }
    }

    /// A relative link target that leads from a link at this path to `target`.
    pub fn link_to(&self, target: &Self) -> LinkTarget {
        let folder = self.parent();
        let shared = folder.parts().zip(target.parts()).take_while(|(a, b)| a == b).count();
        let up = folder.parts().skip(shared).map(|_| b"..".as_slice());
        let relative = bstr::join("/", up.chain(target.parts().skip(shared)));
        LinkTarget(if relative.is_empty() { b".".to_vec() } else { relative })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The relative `Path`, for globs and for joining to a folder on disk.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl LinkTarget {
    pub fn new(target: impl AsRef<[u8]>) -> Self {
        Self(target.as_ref().to_vec())
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

/// Names come from untrusted archives, so control characters must not reach the terminal.
macro_rules! print_as_text {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&text::printable(&self.0.to_str_lossy()))
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.as_bstr().fmt(f)
            }
        }
    )*};
}
print_as_text!(ImagePath, LinkTarget);

/// JSON holds only Unicode, so the bytes are stored as Latin-1.
mod bytes_as_text {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&bytes.iter().copied().map(char::from).collect::<String>())
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromIterator<u8>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.chars().map(u8::try_from).collect::<Result<_, _>>().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(name: &str) -> ImagePath {
        ImagePath::new(name).unwrap()
    }

    #[test]
    fn names_are_cleaned_and_cannot_climb() {
        assert_eq!(path("./a//b/./c/").as_bytes(), b"a/b/c");
        assert_eq!(path("/a"), path("a"));
        assert!(ImagePath::new("a/../../b").is_err());
        assert!(ImagePath::new("a".repeat(5000)).is_err());
    }

    #[test]
    fn prefixes_are_whole_parts() {
        assert_eq!(path("lib/a").strip_prefix(&path("lib")), Some(path("a")));
        assert_eq!(path("lib64/a").strip_prefix(&path("lib")), None);
    }

    #[test]
    fn links_are_relative() {
        assert_eq!(path("a/b/link").link_to(&path("a/c/file")), LinkTarget::new("../c/file"));
    }

    #[test]
    fn bytes_that_are_not_utf8_survive_json() {
        let odd = ImagePath::new(b"caf\xe9/\xff").unwrap();
        let json = serde_json::to_string(&odd).unwrap();
        assert_eq!(serde_json::from_str::<ImagePath>(&json).unwrap(), odd);
    }
}
