//! Small signed package archives.

use pgp::composed::{
    ArmorOptions, CleartextSignedMessage, DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedSecretKey,
};
use pgp::crypto::hash::HashAlgorithm;
use pgp::types::Password;
use rand::thread_rng;

use super::deb::Deb;
use super::foreign::gzipped;
use super::{Sandbox, sha256};

/// The archive in a sandbox's `archive`, whose public key is in `archive.asc`.
pub struct Archive<'a> {
    sandbox: &'a Sandbox,
    folder: &'a str,
    pub key: SignedSecretKey,
}

impl<'a> Archive<'a> {
    /// Each has a new key.
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self::named(sandbox, "archive")
    }

    /// An archive in another folder, whose key is in `FOLDER.asc`.
    pub fn named(sandbox: &'a Sandbox, folder: &'a str) -> Self {
        let mut params = SecretKeyParamsBuilder::default();
        params.key_type(KeyType::Ed25519).can_sign(true).primary_user_id("cudaimg tests".into());
        let key = params.build().unwrap().generate(thread_rng()).unwrap();
        sandbox.write(
            format!("{folder}.asc"),
            key.to_public_key().to_armored_bytes(ArmorOptions::default()).unwrap(),
        );
        Self { sandbox, folder, key }
    }

    /// Makes these the packages of a suite that has an `InRelease`.
    pub fn publish(&self, suite: &str, packages: &[Deb]) {
        self.sign(&format!("dists/{suite}/InRelease"), &self.index(suite, packages));
    }

    /// Makes these the packages of a flat repository, whose `Release` starts with `fields`.
    pub fn publish_flat(&self, fields: &str, packages: &[Deb]) {
        let index = gzipped(self.stanzas("./", packages).as_bytes());
        self.sign(
            "InRelease",
            &format!("{fields}\nSHA256:\n {} {} Packages.gz\n", sha256(&index), index.len()),
        );
        self.write("Packages.gz", index);
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        self.sandbox.write(format!("{}/{path}", self.folder), content);
    }

    fn sign(&self, path: &str, release: &str) {
        let signed = CleartextSignedMessage::sign(thread_rng(), release, &*self.key, &Password::empty());
        let signed = signed.unwrap().to_armored_bytes(ArmorOptions::default()).unwrap();
        self.write(path, signed);
    }

    /// As `publish`, with the `Release` and `Release.gpg` of old archives.
    pub fn publish_detached(&self, suite: &str, packages: &[Deb]) {
        let (release, hash) = (self.index(suite, packages), HashAlgorithm::Sha256);
        let signature = DetachedSignature::sign_binary_data(
            thread_rng(),
            &*self.key,
            &Password::empty(),
            hash,
            release.as_bytes(),
        );
        let signature = signature.unwrap().to_armored_bytes(ArmorOptions::default()).unwrap();
        self.write(&format!("dists/{suite}/Release.gpg"), signature);
        self.write(&format!("dists/{suite}/Release"), release);
    }

    /// Writes the packages, and gives their index.
    fn stanzas(&self, pool: &str, packages: &[Deb]) -> String {
        let stanza = |package: &Deb| {
            let (file, bytes) = (format!("{pool}{}", package.file_name()), package.bytes());
            self.write(&file, &bytes);
            format!(
                "{}Filename: {file}\nSize: {}\nSHA256: {}\n\n",
                package.control(),
                bytes.len(),
                sha256(&bytes)
            )
        };
        packages.iter().map(stanza).collect()
    }

    /// Writes the packages and their index, and gives the text to sign.
    fn index(&self, suite: &str, packages: &[Deb]) -> String {
        let plain = self.stanzas("pool/main/", packages);
        let index = gzipped(plain.as_bytes());
        let mut release = format!("Codename: {suite}\nValid-Until: Fri, 08 Jan 2010 00:00:00 UTC\nSHA256:\n");
        for architecture in ["amd64", "arm64"] {
            let path = format!("main/binary-{architecture}/Packages.gz");
            self.write(&format!("dists/{suite}/{path}"), &index);
            release += &format!(" {} {} {path}\n", sha256(&index), index.len());
            // Real archives list this form too, and do not keep it.
            release += &format!(" {} {} main/binary-{architecture}/Packages\n", sha256(&plain), plain.len());
        }
        release
    }
}

/// A package with one file, `usr/bin/NAME`, that holds its version.
pub fn tool(name: &str, version: &str) -> Deb {
    Deb::new(name, version).file(&format!("usr/bin/{name}"), version)
}
