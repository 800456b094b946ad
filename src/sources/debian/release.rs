//! A suite's `Release` file and its signature.
//!
//! Dates are not checked, because a frozen archive's keys and files expired long ago. Trust comes from the
//! keyring that the recipe names.

use anyhow::{Context, Result, ensure};
use deb822_fast::Paragraph;
use itertools::Itertools;
use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::packet::Signature;

use crate::model::Pin;
use crate::net::Signed;
use crate::util::{files, printable};

/// The file endings of an index, most compact first.
const ENDINGS: [&str; 4] = [".xz", ".bz2", ".gz", ""];

#[derive(Default)]
pub struct Keyring(Vec<SignedPublicKey>);

impl Keyring {
    /// Reads keys in binary or armoured form.
    pub fn add(&mut self, bytes: &[u8]) -> Result<()> {
        // An armoured file may have a byte order mark, and a block for each key.
        let text = files::decode(bytes);
        let blocks = text.match_indices("-----BEGIN PGP PUBLIC").map(|(start, _)| text[start..].as_bytes());
        let blocks = blocks.pad_using(1, |_| bytes);
        let read = |block| SignedPublicKey::from_reader_many(block)?.0.collect::<Result<Vec<_>, _>>();
        let keys =
            blocks.map(read).flatten_ok().collect::<Result<Vec<_>, _>>().ok().filter(|keys| !keys.is_empty());
        self.0.extend(keys.context("it holds no OpenPGP public keys; `gpg --export` writes such a file")?);
        Ok(())
    }

    /// Verifies a release in either form, and returns its signed text.
    pub fn check_either(&self, signed: Signed) -> Result<String> {
        match signed {
            Signed::Inline(inline) => self.check_inline(&inline),
            Signed::Detached { text, signature } => self.check_detached(&text, &signature),
        }
    }

    /// Verifies an `InRelease` file, and returns its signed text.
    pub fn check_inline(&self, in_release: &[u8]) -> Result<String> {
        let (message, _) = CleartextSignedMessage::from_armor(in_release)
            .context("its InRelease is not a signed message")?;
        let text = message.signed_text();
        self.check(text.as_bytes(), message.signatures())?;
        Ok(text.replace("\r\n", "\n"))
    }

    /// Verifies `Release` against `Release.gpg`, and returns its text.
    pub fn check_detached(&self, release: &[u8], signatures: &[u8]) -> Result<String> {
        // Old archives join one armoured block for each key.
        let blocks = signatures.split_inclusive(|&byte| byte == b'\n').collect_vec();
        let blocks = blocks.split_inclusive(|line| line.starts_with(b"-----END")).map(<[_]>::concat);
        let in_block = |block: Vec<u8>| {
            let (found, _) = DetachedSignature::from_reader_many(&block[..]).ok()?;
            Some(found.map_while(Result::ok).map(|detached| detached.signature).collect_vec())
        };
        let signatures = blocks.filter_map(in_block).flatten().collect_vec();
        ensure!(!signatures.is_empty(), "its Release.gpg holds no signature");
        self.check(release, &signatures)?;
        Ok(String::from_utf8_lossy(release).into_owned())
    }

    fn check(&self, text: &[u8], signatures: &[Signature]) -> Result<()> {
        let is_valid = |(signature, key): (&Signature, &SignedPublicKey)| {
            signature.verify(&key.primary_key, text).is_ok()
                || key.public_subkeys.iter().any(|subkey| signature.verify(&subkey.key, text).is_ok())
        };
        ensure!(
            signatures.iter().cartesian_product(&self.0).any(is_valid),
            "its Release file has no valid signature by a key that the recipe names for it: \
             it was altered, or it is another archive's (it names the keys {})",
            signatures.iter().flat_map(Signature::issuer_key_id).join(", ")
        );
        Ok(())
    }
}

pub struct Release {
    suite: String,
    names: Vec<String>,
    /// The name of the archive's maker.
    pub origin: Option<String>,
    /// Whether apt takes the archive's newer versions unasked, which it does not for backports.
    pub is_automatic: bool,
    /// The listed files, with paths relative to the suite's folder.
    files: Vec<Pin>,
}

impl Release {
    pub fn parse(text: &str, suite: &str) -> Result<Self> {
        let release = Self::parse_any(text)?;
        // One key signs many suites, so a server could pass off an older suite as this one.
        ensure!(
            release.names.iter().contains(&suite.to_owned()),
            "its Release file is that of the suite {}",
            release.names.join(" or ")
        );
        Ok(Self { suite: suite.to_owned(), ..release })
    }

    /// Does not check the suite's name, which third parties often leave out or get wrong, and apt then accepts.
    pub fn parse_any(text: &str) -> Result<Self> {
        let fields: Paragraph = text.parse().context("its Release file cannot be parsed")?;
        let values = |names: [&str; 2]| {
            names.into_iter().filter_map(|name| fields.get(name)).map(printable).collect_vec()
        };
        let file = |line: &str| {
            let (sha256, size, path) = line.split_whitespace().collect_tuple()?;
            let (sha256, size) = (Some(sha256.parse().ok()?), Some(size.parse().ok()?));
            Some(Pin { file: path.trim_start_matches("./").to_owned(), sha256, size, ..Pin::default() })
        };
        let lines = fields.get("SHA256").context("its Release file lists no SHA-256 values")?.lines();
        Ok(Self {
            suite: String::new(),
            names: values(["Suite", "Codename"]),
            origin: values(["Origin", "Label"]).into_iter().find(|name| !name.is_empty()),
            is_automatic: fields.get("NotAutomatic") != Some("yes"),
            files: lines.filter_map(file).collect(),
        })
    }

    /// The listed compressions of a file, most compact first.
    pub fn forms(&self, path: &str) -> Vec<Pin> {
        let listed = |ending| self.files.iter().find(|pin| pin.file == format!("{path}{ending}")).cloned();
        ENDINGS.iter().filter_map(listed).collect()
    }

    /// The files that hold a section's package index, most compact first.
    pub fn packages(&self, section: &str, architecture: &str) -> Result<Vec<Pin>> {
        let mut forms = self.forms(&format!("{section}/binary-{architecture}/Packages"));
        forms.iter_mut().for_each(|pin| pin.file = format!("dists/{}/{}", self.suite, pin.file));
        ensure!(!forms.is_empty(), "the suite {} has no section {section} for {architecture}", self.suite);
        Ok(forms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::recipe;

    // GnuPG made these files as in 2010: an expired 1024-bit DSA key with trust packets, which signs with
    // SHA-1. The first of the two signatures is by another key.
    const KEYS: &[u8] = include_bytes!("../../../tests/data/old-archive/keyring.gpg");
    const RELEASE: &str = include_str!("../../../tests/data/old-archive/Release");
    const SIGNATURES: &[u8] = include_bytes!("../../../tests/data/old-archive/Release.gpg");
    const IN_RELEASE: &str = include_str!("../../../tests/data/old-archive/InRelease");

    fn keyring(keys: &[u8]) -> Keyring {
        let mut keyring = Keyring::default();
        keyring.add(keys).unwrap();
        keyring
    }

    #[test]
    fn an_old_expired_key_still_verifies() {
        assert_eq!(keyring(KEYS).check_detached(RELEASE.as_bytes(), SIGNATURES).unwrap(), RELEASE);
        assert_eq!(keyring(KEYS).check_inline(IN_RELEASE.as_bytes()).unwrap(), RELEASE.trim_end());
    }

    #[test]
    fn every_shipped_keyring_reads_and_refuses_other_signers() {
        for (name, keys) in [("debian12", 3), ("debian-old", 3), ("ubuntu", 2)] {
            let keyring = keyring(recipe::shipped_file(&format!("keys/{name}.pgp")).unwrap());
            assert_eq!(keyring.0.len(), keys);
            assert!(keyring.check_detached(RELEASE.as_bytes(), SIGNATURES).is_err());
        }
    }

    #[test]
    fn only_signed_text_counts() {
        let (keyring, more) = (keyring(KEYS), "Suite: forged\n");
        assert!(keyring.check_detached(RELEASE.replace("main", "evil").as_bytes(), SIGNATURES).is_err());
        assert!(keyring.check_inline(IN_RELEASE.replace("main", "evil").as_bytes()).is_err());
        for around in [format!("{more}\n{IN_RELEASE}"), format!("{IN_RELEASE}{more}")] {
            assert!(!keyring.check_inline(around.as_bytes()).unwrap_or_default().contains("forged"));
        }
    }

    #[test]
    fn the_smallest_form_of_an_index_is_taken_from_the_named_suite() {
        let release = Release::parse(RELEASE, "frozen").unwrap();
        assert_eq!(
            release.packages("main", "i386").unwrap()[0].file,
            "dists/frozen/main/binary-i386/Packages.bz2"
        );
        assert!(release.packages("main", "arm64").is_err());
        assert!(Release::parse(RELEASE, "frozen-security").is_err());
    }

    #[test]
    fn no_cut_of_a_signed_file_panics_or_gives_other_text() {
        let keyring = keyring(KEYS);
        for length in (0..IN_RELEASE.len()).step_by(7) {
            let text = keyring.check_inline(&IN_RELEASE.as_bytes()[..length]);
            assert!(text.ok().is_none_or(|text| text == RELEASE.trim_end()));
        }
    }
}
