//! dpkg's database. A package whose script has work left is recorded as unpacked, so the first
//! `apt-get install` in a derived image runs it.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use deb822_fast::Paragraph;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::alternatives::{self, Alternative};
use super::deb::ControlFiles;
use super::index::Index;
use crate::model::{ImagePath, Platform};
use crate::oci::{LayerWriter, RootFs};
use crate::util::pattern;

pub const STATUS: &str = "var/lib/dpkg/status";
const UNPACKED: &str = "\nStatus: install ok unpacked\n";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnpackedPackage {
    pub name: String,
    architecture: String,
    /// The package's paragraph in `status`.
    stanza: String,
    /// The package's trigger interests: a file under `triggers/`, and the line for that file.
    interests: Vec<(String, String)>,
    pub(super) alternatives: Vec<Alternative>,
    /// The real paths of the package's shared libraries.
    pub libraries: Vec<ImagePath>,
    #[serde(default)]
    pub(super) has_script: bool,
    /// Whether a first installation runs nothing but `ldconfig`.
    #[serde(default)]
    pub(super) is_idle: bool,
}

impl UnpackedPackage {
    pub(super) fn mark_installed(&mut self) {
        self.stanza = self.stanza.replace(UNPACKED, "\nStatus: install ok installed\n");
    }

    /// The package's lines in `triggers/File`.
    pub(super) fn file_interests(&self) -> impl Iterator<Item = &str> {
        self.interests.iter().filter(|(file, _)| file == "File").map(|(_, line)| line.as_str())
    }

    /// Lists the package in `status.d`, which scanners read in an image without dpkg.
    pub fn record_for_scanners(&self, writer: &mut LayerWriter) -> Result<()> {
        writer.add_file(ImagePath::new(format!("{STATUS}.d/{}", self.name))?, self.stanza.as_bytes(), false)
    }
}

/// The packages with their relations, for finding dependencies and conflicts.
pub fn index_of<'a>(
    packages: impl Iterator<Item = &'a UnpackedPackage>,
    platform: Platform,
) -> Result<Index> {
    let mut index = Index::default();
    for package in packages {
        index.add_status(&package.stanza, platform.debian_arch())?;
    }
    Ok(index)
}

/// A package that is being unpacked.
pub struct Control {
    files: ControlFiles,
    fields: Paragraph,
    /// The configuration files, each with the MD5 by which dpkg detects changes.
    conffiles: BTreeMap<ImagePath, Option<String>>,
    list: Vec<u8>,
}

impl Control {
    pub fn new(files: ControlFiles) -> Result<Self> {
        let fields: Paragraph = paragraph(&files).parse().context("its control file is damaged")?;
        let is_name = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte))
        };
        for field in ["Package", "Architecture"] {
            ensure!(fields.get(field).is_some_and(is_name), "its control file has no valid {field} field");
        }
        ensure!(fields.get("Status").is_none(), "its control file has a Status field, which is dpkg's own");
        let conffiles = text_of(&files, "conffiles");
        let conffiles = conffiles.lines().filter(|line| line.starts_with('/'));
        let conffiles =
            conffiles.map(|line| Ok((ImagePath::new(line.trim_end())?, None))).collect::<Result<_>>()?;
        Ok(Self { files, fields, conffiles, list: b"/.\n".to_vec() })
    }

    pub fn list(&mut self, path: &ImagePath) {
        self.list.extend([b"/", path.as_bytes(), b"\n"].concat());
    }

    pub fn is_conffile(&self, path: &ImagePath) -> bool {
        self.conffiles.contains_key(path)
    }

    pub fn hash_conffile(&mut self, path: &ImagePath, content: &[u8]) {
        if let Some(hash) = self.conffiles.get_mut(path) {
            *hash = Some(hex::encode(Md5::digest(content)));
        }
    }

    /// Writes the package's files under `info/`.
    pub fn register(self, writer: &mut LayerWriter, libraries: Vec<ImagePath>) -> Result<UnpackedPackage> {
        let field = |name| self.fields.get(name).unwrap_or_default().to_owned();
        let (name, architecture) = (field("Package"), field("Architecture"));
        let id = if field("Multi-Arch") == "same" { format!("{name}:{architecture}") } else { name.clone() };
        let info = |kind: &str| ImagePath::new(format!("var/lib/dpkg/info/{id}.{kind}"));
        writer.add_file(info("list")?, &self.list, false)?;
        for (kind, file) in self.files.iter().filter(|(kind, _)| *kind != "control") {
            writer.add_file(info(kind)?, &file.content, file.executable)?;
        }
        // `dpkg --audit` expects this file for every package. The package's own file comes first, and wins.
        writer.add_file(info("md5sums")?, b"", false)?;

        let stanza = self.stanza();
        let interests =
            text_of(&self.files, "triggers").lines().filter_map(|line| interest(line, &id)).collect();
        let alternatives = alternatives::declared_in(&text_of(&self.files, "postinst"));
        let has_script = self.files.contains_key("postinst");
        let is_idle =
            ["preinst", "postinst", "triggers"].iter().all(|name| is_idle(&text_of(&self.files, name)));
        Ok(UnpackedPackage {
            name,
            architecture,
            stanza,
            interests,
            alternatives,
            libraries,
            has_script,
            is_idle,
        })
    }

    fn stanza(&self) -> String {
        let mut stanza = paragraph(&self.files) + &UNPACKED[1..];
        let hashed = self.conffiles.iter().filter_map(|(path, hash)| Some((path, hash.as_ref()?)));
        let lines: String = hashed.map(|(path, hash)| format!(" /{path} {hash}\n")).collect();
        if !lines.is_empty() {
            stanza.extend(["Conffiles:\n", &lines]);
        }
        stanza
    }
}

/// The control file up to its first blank line, which in `status` would start another package.
fn paragraph(files: &ControlFiles) -> String {
    let control = text_of(files, "control");
    let lines = control.trim().lines().map(str::trim_end).take_while(|line| !line.is_empty());
    lines.map(|line| format!("{line}\n")).collect()
}

fn text_of(files: &ControlFiles, name: &str) -> String {
    files.get(name).map(|file| file.content.to_str_lossy().into_owned()).unwrap_or_default()
}

/// Whether a script, or a list of triggers, does nothing on a first installation but run `ldconfig`.
fn is_idle(script: &str) -> bool {
    pattern!(IDLE = r#"^(#.*|set -eu?|exit 0|fi|if \[ "\$1" = "?configure"? \]; then"#
        r#"|(activate(-noawait)? )?ldconfig|dpkg-maintscript-helper [^;&|`(]* -- "\$@"|)$"#);
    script.lines().all(|line| IDLE.is_match(line.trim()))
}

/// Parses a trigger interest. Without these records, later installs would not run `ldconfig`.
fn interest(line: &str, package: &str) -> Option<(String, String)> {
    let (directive, trigger) = line.trim().split_once(char::is_whitespace)?;
    let package = match directive {
        "interest" | "interest-await" => package.to_owned(),
        "interest-noawait" => format!("{package}/noawait"),
        _ => return None,
    };
    Some(match trigger.trim() {
        path if path.starts_with('/') => ("File".to_owned(), format!("{path} {package}")),
        name => (name.to_owned(), package),
    })
}

/// Writes `status` and the triggers: the base image's, and those of `packages`.
pub fn write_database(writer: &mut LayerWriter, root: &RootFs, packages: &[UnpackedPackage]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let status = merged_status(&root.read(STATUS)?, packages);
    writer.add_file(ImagePath::new(STATUS)?, status.as_bytes(), false)?;

    let mut triggers = BTreeMap::<&str, Vec<&str>>::new();
    for (file, line) in packages.iter().flat_map(|package| &package.interests) {
        triggers.entry(file).or_default().push(line);
    }
    for (file, lines) in triggers {
        let path = format!("var/lib/dpkg/triggers/{file}");
        let mut text = root.read(&path)?;
        for line in lines {
            if !text.lines().any(|known| known == line) {
                writeln!(text, "{line}")?;
            }
        }
        writer.add_file(ImagePath::new(path)?, text.as_bytes(), false)?;
    }
    Ok(())
}

fn merged_status(base: &str, packages: &[UnpackedPackage]) -> String {
    fn field<'a>(stanza: &'a str, name: &str) -> &'a str {
        stanza.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
    }
    let mut stanzas = BTreeMap::new();
    for stanza in base.split("\n\n").map(str::trim).filter(|stanza| !stanza.is_empty()) {
        stanzas.insert((field(stanza, "Package"), field(stanza, "Architecture")), format!("{stanza}\n"));
    }
    for UnpackedPackage { name, architecture, stanza, .. } in packages {
        // A package may go from one architecture to all, or back, between versions.
        let is_replaced = |key: &(&str, &str), _: &mut String| {
            key.0 == name && (key.1 == architecture || key.1 == "all" || architecture == "all")
        };
        let mut stanza = stanza.clone();
        if let Some((_, old)) = stanzas.extract_if(.., is_replaced).last()
            && field(&old, "Status").ends_with(" installed")
            && stanza.contains(UNPACKED)
        {
            // This field makes the package's script see an upgrade, not a first installation.
            stanza += &format!("Config-Version: {}\n", field(&old, "Version"));
        }
        stanzas.insert((name, architecture), stanza);
    }
    stanzas.into_values().map(|stanza| stanza + "\n").collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sources::debian::deb::ControlFile;
    use crate::util::seeded;

    fn package(control: &str) -> Result<UnpackedPackage> {
        let file = ControlFile { content: control.into(), executable: false };
        let control = Control::new([("control".into(), file)].into())?;
        Ok(UnpackedPackage {
            name: control.fields.get("Package").unwrap().into(),
            architecture: control.fields.get("Architecture").unwrap().into(),
            stanza: control.stanza(),
            ..UnpackedPackage::default()
        })
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_control_file_is_refused_or_makes_one_stanza(
            mut lines in prop::collection::vec("(Description: ä|Status: x|Package: (b|\\.\\.|)| more| \\.|\t|#|:|)\r?", 0..5),
            at in 0..5usize,
        ) {
            lines.insert(at.min(lines.len()), "Package: a\nArchitecture: all".into());
            if let Ok(package) = package(&lines.join("\n")) {
                prop_assert!(["a", "b"].contains(&&*package.name));
                let status: deb822_fast::Deb822 = merged_status("", std::slice::from_ref(&package)).parse().unwrap();
                let stanzas = status.iter().map(|stanza| (stanza.get("Package"), stanza.get("Status")));
                prop_assert_eq!(Vec::from_iter(stanzas), [(Some(&*package.name), Some("install ok unpacked"))]);
            }
        }

        #[test]
        fn status_has_each_package_once_whatever_the_order(
            in_base in prop::collection::btree_set("[a-d]{1,2}", 0..8),
            added in prop::collection::btree_set("[a-d]{1,2}", 0..8),
        ) {
            let named = |name: &String| package(&format!("Package: {name}\nArchitecture: all")).unwrap();
            let base: String = in_base.iter().rev().map(|name| named(name).stanza + "\n").collect();
            let packages = Vec::from_iter(added.iter().rev().map(named));
            let status = merged_status(&base, &packages);
            let names = status.lines().filter_map(|line| line.strip_prefix("Package: "));
            prop_assert_eq!(Vec::from_iter(names), Vec::from_iter(in_base.union(&added)));
        }
    }

    #[test]
    fn an_added_package_replaces_only_its_own_older_version() {
        let stanza = |arch| {
            format!("Package: libc6\nStatus: install ok installed\nArchitecture: {arch}\nVersion: 1\n")
        };
        let newer = package("Package: libc6\nArchitecture: amd64\nVersion: 2").unwrap();
        let foreign = stanza("i386");
        let base = format!("{foreign}\n{}\n", stanza("amd64"));
        let expected = format!("{}Config-Version: 1\n\n{foreign}\n", newer.stanza);
        assert_eq!(merged_status(&base, &[newer]), expected);
    }

    #[test]
    fn only_upgrades_and_ldconfig_count_as_idle() {
        let upgrade = "#!/bin/sh\nset -e\ndpkg-maintscript-helper rm_conffile /etc/a 1\\~ -- \"$@\"\n";
        let library = "if [ \"$1\" = \"configure\" ]; then\n\tldconfig\nfi\n";
        assert!(["", upgrade, library, "activate-noawait ldconfig\n"].into_iter().all(is_idle));
        assert!(
            !["ldconfig; adduser a", "activate update-sgmlcatalog", "interest /a"].into_iter().any(is_idle)
        );
    }

    #[test]
    fn interests_go_to_the_file_of_their_trigger() {
        let line = |text| interest(text, "p").map(|(file, line)| format!("{file}: {line}"));
        assert_eq!(line("interest-await ldconfig").unwrap(), "ldconfig: p");
        assert_eq!(line("interest-noawait  /usr/share/fonts").unwrap(), "File: /usr/share/fonts p/noawait");
        assert_eq!(line("activate-noawait ldconfig"), None);
    }
}
