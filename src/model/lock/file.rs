//! The lock as a file: TOML with one pin a line, so that a diff shows each changed pin.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Lock;
use crate::util::files;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 16 << 20;
const HEADING: &str = "# The pinned inputs of cudaimg. `cudaimg lock` writes this file.";

/// `build.rs` turns `toolkits.lock` into JSON, which is several times quicker to parse.
static SHIPPED: LazyLock<Lock> = LazyLock::new(|| {
    let json = include_str!(concat!(env!("OUT_DIR"), "/toolkits.json"));
    serde_json::from_str(json).expect("a test parses the shipped lock")
});

impl Lock {
    /// The lock that is built into the program.
    pub fn shipped() -> Self {
        SHIPPED.clone()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&files::read_text(path, MAX_BYTES)?);
        read().with_context(|| format!("cannot read the lock {}", path.display()))
    }

    /// Whether `write` wrote this file.
    pub fn is_at(path: &Path) -> bool {
        let start = || std::fs::File::open(path).and_then(|file| files::first_bytes(file, 512));
        path.extension().is_some_and(|extension| extension == "lock")
            && path.is_file()
            && start().is_ok_and(|start| files::decode(&start).starts_with(HEADING))
    }

    /// Like `read`, but a missing file is an empty lock.
    pub fn read_or_empty(path: &Path) -> Result<Self> {
        if path.exists() { Self::read(path) } else { Ok(Self::default()) }
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }

        let parsed = toml::from_str::<Self>(text);
        // A later format may have unknown keys. An error about the format helps more than one about a key.
        let format = match &parsed {
            Ok(lock) => lock.format,
            Err(_) => toml::from_str(text).map_or(FORMAT, |Format { format }| format),
        };
        match format {
            FORMAT => Ok(parsed?),
            0 if text.trim().is_empty() => Ok(parsed?),
            0 => bail!("it has no line `format = {FORMAT}`"),
            _ => bail!("it has format {format}, and this cudaimg reads format {FORMAT}; upgrade cudaimg"),
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::replace(path, self.to_text()?.as_bytes())
            .with_context(|| format!("cannot write the lock {}", path.display()))
    }

    fn to_text(&self) -> Result<String> {
        let mut text = format!("{HEADING}\nformat = {FORMAT}\n");
        if !self.images.is_empty() {
            text += &format!("\n[images]\n{}", toml::to_string(&self.images)?);
        }
        for (table, sets) in self.tables().into_iter().filter(|(_, sets)| !sets.is_empty()) {
            text += &format!("\n[{table}]\n");
            for (set, pins) in sets {
                // A JSON string is always a valid TOML key. The TOML writer may choose a multi-line string, which is not.
                text += &format!("{} = [\n", serde_json::to_string(set)?);
                for line in pins.lines() {
                    text += &format!("  {},\n", inline(&line)?);
                }
                text += "]\n";
            }
        }
        Ok(text)
    }
}

fn inline(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    value.serialize(toml::ser::ValueSerializer::new(&mut text))?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::digest::Sha256;
    use crate::model::lock::pins::{Pin, PinSet};
    use crate::util::seeded;

    fn failure(text: &str) -> String {
        Lock::parse(text).unwrap_err().to_string()
    }

    #[test]
    fn the_shipped_lock_is_in_the_form_that_is_written() {
        assert!(Lock::shipped().to_text().unwrap() == include_str!("../../../toolkits.lock"));
    }

    /// The fixture is never edited: users have committed locks like it.
    #[test]
    fn a_lock_of_format_1_still_opens() {
        let lock = Lock::parse(include_str!("../../../tests/data/format-1.lock")).unwrap();
        assert!(lock.images["ubuntu:16.04"].prefixed().starts_with("sha256:1f1a2d56"));
        let [toolkit, tools, _] = &lock.runfiles["4.0 linux/386"].pins[..] else { panic!("{lock:?}") };
        assert_eq!((toolkit.name.as_str(), toolkit.size), ("toolkit", Some(143_474_501)));
        assert!(toolkit.sha256.is_some() && tools.sha256.is_none() && tools.md5.is_some());
        let wheels = &lock.wheels["13.5.0 linux/arm64"];
        assert!(wheels.without_file.len() == 1 && wheels.pins[0].version == "13.5.37");
        let libc = lock.debs["debian12 linux/amd64"].get("libc6").unwrap();
        assert!(libc.file.starts_with("pool/main/g/glibc/libc6_") && libc.needs == ["libgcc-s1"]);
    }

    #[test]
    fn the_format_is_checked_before_the_keys() {
        assert!(failure("format = 2\n[conda]\n").contains("upgrade cudaimg"));
        assert!(failure("[debs]\n").contains("format = 1"));
    }

    #[test]
    fn a_bad_value_is_shown_at_its_line_and_column() {
        for (field, cause) in [
            (r#"file = "../../etc/passwd""#, "relative path"),
            (r#"file = "/etc/passwd""#, "relative path"),
            (r#"version = "--index-url=x""#, "a name or a version"),
            (r#"sha256 = "abc""#, "64 hex digits"),
            (r#"md5 = "abc""#, "32 hex digits"),
            (r#"sha = "abc""#, "unknown field"),
        ] {
            let message = failure(&format!("format = 1\n[wheels]\nset = [{{ name = \"a\", {field} }}]\n"));
            assert!(message.contains("line 3, column") && message.contains(cause), "{message}");
        }
    }

    fn pin() -> impl Strategy<Value = Pin> {
        let word = "[a-z0-9][a-z0-9+.:~-]{0,8}";
        let file = "([a-z\"'\\\\ é\n]{1,5}/){0,2}[a-z]{1,5}";
        let needs = prop::collection::vec(word, 0..3);
        (word, word, file, any::<Option<u32>>(), needs).prop_map(|(name, version, file, size, needs)| {
            let sha256 = size.map(|_| Sha256::of(&file));
            Pin { name, version, file, size: size.map(u64::from), sha256, needs, ..Pin::default() }
        })
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn what_is_written_reads_back(
            debs in prop::collection::btree_map("[ -~]{0,12}", prop::collection::vec(pin(), 0..4).prop_map(PinSet::of), 0..3),
        ) {
            let images = debs.keys().map(|name| (name.clone(), Sha256::of(name))).collect();
            let lock = Lock { format: FORMAT, images, debs, ..Lock::default() };
            prop_assert_eq!(Lock::parse(&lock.to_text().unwrap()).unwrap(), lock);
        }

        #[test]
        fn a_lock_cut_inside_a_set_is_refused(pins in prop::collection::vec(pin(), 1..4), cut in 2..40_usize) {
            let text = Lock { debs: [("set".to_owned(), PinSet::of(pins))].into(), ..Lock::default() }.to_text().unwrap();
            prop_assert!(Lock::parse(&text[..text.floor_char_boundary(text.len() - cut)]).is_err());
        }
    }
}
