//! Where a recipe takes files from: a path, a download or a git repository.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::path::ImagePath;
use super::remote::Remote;
use crate::util::Address;

#[derive(Clone, Debug)]
pub enum Origin {
    Path(OwnPath),
    Remote(RemoteOrigin),
}

/// A file or folder on the user's disk.
#[derive(Clone, Debug, Default)]
pub struct OwnPath {
    pub from: String,
    pub outside: bool,
    pub exclude: Vec<String>,
    /// The folder of the recipe that names the path.
    pub folder: PathBuf,
    /// Whether the files are compiled, and not shipped. A fresh clone then gives the same files.
    pub is_source: bool,
    /// The recipe's own files, which are no part of a source.
    pub recipes: Vec<PathBuf>,
    /// Whether a pin is named after these files. A lock among them would then be stale as soon as it is written.
    pub decides_a_pin: bool,
}

impl OwnPath {
    /// The remedy for a path or a link that leaves the recipe's folder.
    pub const HOW_TO_LEAVE: &str =
        "add `outside = true` (in a step, `from = { path = \"...\", outside = true }`)";
}

#[derive(Clone, Debug)]
pub struct RemoteOrigin {
    pub remote: Remote,
    pub shape: Shape,
    pub exclude: Vec<String>,
}

/// How a download becomes entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Shape {
    /// One file. If `name` is not the root, the file has that name in an otherwise empty folder.
    File {
        name: ImagePath,
        executable: bool,
    },
    /// The members of an archive, with `strip` without their single top folder.
    Archive {
        strip: bool,
    },
    Git,
    /// The output of a step that uses the network.
    Output,
}

/// An entry of `files`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Keys")]
pub struct CopiedFile {
    pub origin: Origin,
    pub to: String,
}

/// Files from a path, a download or a git repository.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    /// A path relative to the recipe's folder.
    #[serde(alias = "path")]
    from: Option<String>,
    /// The http or https address of a file. `${NAME}` in its login or query is an environment variable.
    url: Option<Address>,
    /// The address of a git repository.
    git: Option<Address>,
    /// The path in the image. With a final `/`, a file keeps its name inside that folder.
    to: Option<String>,
    /// Globs of paths below the folder to leave out. One with no `/` inside matches a name at any depth.
    exclude: Vec<String>,
    /// Allow the path, and what its links lead to, to lie outside the recipe's folder.
    outside: Option<bool>,
    /// The SHA-256 that the download must have. Without it, the lock pins what the server sends first.
    sha256: Option<String>,
    /// Whether the download is a tar or zip archive to unpack: by default in a step, and not in `files`.
    unpack: Option<bool>,
    /// Whether an archive loses its single top folder: by default in a step, and not in `files`.
    strip: Option<bool>,
    /// Make the downloaded file executable.
    executable: Option<bool>,
    /// A tag, a branch or a commit; by default the repository's HEAD.
    #[serde(rename = "ref")]
    reference: Option<String>,
    /// Whether the repository's submodules come too, as they do by default.
    submodules: Option<bool>,
}

impl Keys {
    /// An origin with no `to` is a step's working folder.
    fn into_origin(self) -> Result<Origin> {
        let (is_folder, exclude) = (self.to.is_none(), self.exclude);
        let unpack = self.url.is_some() && self.unpack.unwrap_or(is_folder || self.strip == Some(true));
        let is_file = self.url.is_some() && !unpack;
        let misplaced = [
            ("outside", self.outside.is_some(), self.from.is_some(), "a path"),
            ("sha256", self.sha256.is_some(), self.url.is_some(), "`url`"),
            ("unpack", self.unpack.is_some(), self.url.is_some(), "`url`"),
            ("strip", self.strip.is_some(), unpack, "a `url` that is unpacked"),
            ("executable", self.executable.is_some(), is_file, "a `url` that is not unpacked"),
            ("exclude", !exclude.is_empty(), !is_file, "a folder, or a `url` that is unpacked"),
            ("ref", self.reference.is_some(), self.git.is_some(), "`git`"),
            ("submodules", self.submodules.is_some(), self.git.is_some(), "`git`"),
        ];
        let (remote, shape) = match (self.from, self.url, self.git) {
            (Some(_), None, None) | (None, Some(_), None) | (None, None, Some(_))
                if let Some((key, .., place)) =
                    misplaced.iter().find(|(_, is_set, fits, _)| *is_set && !fits) =>
            {
                bail!("`{key}` goes only with {place}")
            }
            (Some(from), None, None) => {
                ensure!(!from.contains("://"), "a path cannot be an address; use the key `url` or `git`");
                let outside = self.outside.unwrap_or(false);
                return Ok(Origin::Path(OwnPath { from, outside, exclude, ..OwnPath::default() }));
            }
            (None, Some(url), None) => {
                let remote = Remote::file(url, self.sha256.map(|text| text.parse()).transpose()?)?;
                let name = if is_folder && is_file { file_name(&remote)? } else { String::new() };
                let file =
                    Shape::File { name: ImagePath::new(name)?, executable: self.executable == Some(true) };
                (
                    remote,
                    if unpack { Shape::Archive { strip: self.strip.unwrap_or(is_folder) } } else { file },
                )
            }
            (None, None, Some(url)) => (
                Remote::git(url, self.reference, self.submodules != Some(false), exclude.clone())?,
                Shape::Git,
            ),
            _ => bail!("give one of `{}`, `url` and `git`", if is_folder { "path" } else { "from" }),
        };
        Ok(Origin::Remote(RemoteOrigin { remote, shape, exclude }))
    }
}

fn file_name(remote: &Remote) -> Result<String> {
    let name = Some(remote.file_name()).filter(|name| !name.is_empty());
    name.with_context(|| format!("{remote} ends in no file's name; give the whole path in `to`"))
}

impl Origin {
    pub fn git(remote: Remote) -> Self {
        Self::Remote(RemoteOrigin { remote, shape: Shape::Git, exclude: Vec::new() })
    }

    /// An archive's members, without their single top folder.
    pub fn archive(remote: Remote) -> Self {
        Self::Remote(RemoteOrigin { remote, shape: Shape::Archive { strip: true }, exclude: Vec::new() })
    }

    pub fn remote(&self) -> Option<&Remote> {
        if let Self::Remote(origin) = self { Some(&origin.remote) } else { None }
    }

    pub fn own_path(&self) -> Option<&OwnPath> {
        if let Self::Path(own) = self { Some(own) } else { None }
    }

    /// Makes a path absolute. `folder` is the canonical folder of the recipe that names the path.
    pub fn anchored(&self, folder: &Path) -> Result<Self> {
        let Self::Path(own) = self else { return Ok(self.clone()) };
        let real = fs_err::canonicalize(folder.join(&own.from))?;
        ensure!(
            own.outside || real.starts_with(folder),
            "`{}` lies outside the recipe's folder; if that is meant, {}",
            own.from,
            OwnPath::HOW_TO_LEAVE
        );
        Ok(Self::Path(OwnPath { from: real.display().to_string(), folder: folder.to_owned(), ..own.clone() }))
    }
}

impl CopiedFile {
    /// Makes a path absolute, and adds a single file's name to a `to` that ends with `/`.
    pub fn anchored(&self, folder: &Path) -> Result<Self> {
        let name = match &self.origin {
            _ if !self.to.ends_with('/') => String::new(),
            Origin::Path(own) if !folder.join(&own.from).is_dir() => {
                Path::new(&own.from).file_name().unwrap_or_default().display().to_string()
            }
            Origin::Remote(RemoteOrigin { remote, shape: Shape::File { .. }, .. }) => file_name(remote)?,
            _ => String::new(),
        };
        Ok(Self { origin: self.origin.anchored(folder)?, to: format!("{}{name}", self.to) })
    }
}

impl TryFrom<Keys> for CopiedFile {
    type Error = anyhow::Error;

    fn try_from(keys: Keys) -> Result<Self> {
        Ok(Self { to: keys.to.clone().context("missing field `to`")?, origin: keys.into_origin()? })
    }
}

/// An untagged enum would lose the place and the name of a mistaken key.
impl<'de> Deserialize<'de> for Origin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrKeys;

        impl<'de> Visitor<'de> for PathOrKeys {
            type Value = Origin;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a path, or a table with `path`, `url` or `git`")
            }

            fn visit_str<E: Error>(self, path: &str) -> Result<Origin, E> {
                Keys { from: Some(path.to_owned()), ..Keys::default() }.into_origin().map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Origin, A::Error> {
                match Keys::deserialize(MapAccessDeserializer::new(map))? {
                    Keys { to: Some(_), .. } => Err(Error::custom("`to` goes only in `files`")),
                    keys => keys.into_origin().map_err(Error::custom),
                }
            }
        }
        deserializer.deserialize_any(PathOrKeys)
    }
}

impl JsonSchema for Origin {
    fn schema_name() -> Cow<'static, str> {
        "Origin".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut table = Keys::json_schema(generator);
        if let Some(keys) = table.get_mut("properties").and_then(|keys| keys.as_object_mut()) {
            keys.remove("to");
            let path = keys.remove("from");
            keys.insert("path".into(), path.into());
        }
        json_schema!({ "anyOf": [{ "type": "string" }, table] })
    }
}

impl JsonSchema for CopiedFile {
    fn schema_name() -> Cow<'static, str> {
        "CopiedFile".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut table = Keys::json_schema(generator);
        table.insert("required".into(), vec!["to"].into());
        table
    }
}
