//! Does the work of `update-ca-certificates`: the bundle, and the links by which OpenSSL finds a root.

use anyhow::{Context, Result};
use base64::Engine;
use bstr::ByteSlice;
use der::asn1::AnyRef;
use der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};
use itertools::Itertools;
use sha1::{Digest, Sha1};

use super::deb::SmallFiles;
use crate::model::{ImagePath, LinkTarget};
use crate::oci::{Kind, LayerWriter, Meta, RootFs, Tree};
use crate::util::files;

/// Other packages' roots stay untrusted until an administrator enables them.
const SHIPPED: &[u8] = b"usr/share/ca-certificates/mozilla/";
const LISTED_FROM: &[u8] = b"usr/share/ca-certificates/";
const LOCAL: &str = "usr/local/share/ca-certificates";
const BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

pub fn is_certificate(path: &ImagePath) -> bool {
    path.as_bytes().starts_with(SHIPPED) && path.name().ends_with(b".crt")
}

/// Trusts the roots that a group of packages ships.
pub fn install(writer: &mut LayerWriter, small_files: &SmallFiles) -> Result<()> {
    let (mut bundle, mut list) = (Vec::new(), Vec::new());
    for (path, pem) in small_files.iter().filter(|(path, _)| is_certificate(path)) {
        link(writer, &Tree::default(), path, pem)?;
        bundle.extend([pem.trim_end(), b"\n"].concat());
        list.extend([&path.as_bytes()[LISTED_FROM.len()..], b"\n"].concat());
    }
    if !bundle.is_empty() {
        writer.add_file(ImagePath::new(BUNDLE)?, &bundle, false)?;
        writer.add_file(ImagePath::new("etc/ca-certificates.conf")?, &list, false)?;
    }
    Ok(())
}

/// Trusts the roots that `files` or a package put into the folder for local certificates.
pub fn install_local(writer: &mut LayerWriter, root: &mut RootFs) -> Result<()> {
    let local = ImagePath::new(LOCAL)?;
    let is_file = |path| root.tree.open(path).is_some_and(|(_, node)| node.meta.kind != Kind::Dir);
    let paths = root.tree.below(&local).map(|(path, _)| path);
    let paths: Vec<_> = paths.filter(|path| path.name().ends_with(b".crt") && is_file(path)).collect();
    if paths.is_empty() {
        return Ok(());
    }
    let bundle = root.read(BUNDLE)?;
    let mut added = String::new();
    for path in paths {
        let pem = root.read_path(path)?;
        let pem = files::decode(pem.as_bytes());
        let pem = pem.trim_end();
        // A base image's own roots are in the bundle already.
        if pem.is_empty() || !bundle.contains(pem) {
            link(writer, &root.tree, path, pem.as_bytes())?;
            added.extend([pem, "\n"]);
        }
    }
    if added.is_empty() { Ok(()) } else { root.write(writer, BUNDLE, bundle + &added) }
}

/// Links a root by its name, and by its hash with the first free number.
fn link(writer: &mut LayerWriter, lower: &Tree, path: &ImagePath, pem: &[u8]) -> Result<()> {
    let hash = subject_hash(pem).with_context(|| {
        format!("/{path} is not a certificate in PEM form; `openssl x509 -inform der` converts a binary one")
    })?;
    let folder = ImagePath::new(BUNDLE)?.parent();
    let stem = &path.name()[..path.name().len() - ".crt".len()];
    let stem = stem.replace(" ", "_").replace(",", "_").replace("(", "=").replace(")", "=");
    let name = [&stem, &b".pem"[..]].concat();
    let target = LinkTarget([b"/", path.as_bytes()].concat());
    writer.add_bodiless(folder.join(&name)?, Meta::symlink(target))?;

    let mut numbered = (0..).map(|number| ImagePath::lexical(&format!("{folder}/{hash:08x}.{number}")));
    let free = numbered.find(|path| lower.get(path).or(writer.own().get(path)).is_none());
    writer.add_bodiless(free.expect("the numbers do not end"), Meta::symlink(LinkTarget(name)))
}

/// Computes `openssl x509 -hash`: the SHA-1 of the subject in its canonical form.
fn subject_hash(pem: &[u8]) -> Option<u32> {
    let lines = pem.lines().skip_while(|line| !line.starts_with(b"-----BEGIN")).skip(1);
    let base64 = bstr::concat(lines.take_while(|line| !line.starts_with(b"-----")).map(<[u8]>::trim));
    let der = base64::engine::general_purpose::STANDARD.decode(base64).ok()?;
    let signed = *items(AnyRef::from_der(&der).ok()?)?.first()?;
    // After the optional version come the serial number, algorithm, issuer and validity.
    let subject = items(signed)?.into_iter().skip_while(|field| field.tag().is_context_specific()).nth(4)?;

    let mut sha1 = Sha1::new();
    for part in items(subject)? {
        let mut attributes = items(part)?.into_iter().map(canonical_attribute).collect::<Option<Vec<_>>>()?;
        attributes.sort();
        sha1.update(encode(Tag::Set, &attributes.concat())?);
    }
    Some(u32::from_le_bytes(*sha1.finalize().first_chunk()?))
}

fn canonical_attribute(attribute: AnyRef) -> Option<Vec<u8>> {
    let [name, value] = items(attribute)?[..] else { return None };
    let bytes = value.value();
    let text = match value.tag() {
        Tag::Utf8String => String::from_utf8(bytes.to_vec()).ok(),
        Tag::PrintableString | Tag::Ia5String | Tag::TeletexString | Tag::VisibleString => {
            Some(bytes.iter().copied().map(char::from).collect())
        }
        Tag::BmpString => char::decode_utf16(bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes))
            .map(Result::ok)
            .collect(),
        _ => None,
    };
    let value = match text {
        Some(text) => {
            let canonical = text.to_ascii_lowercase().split_ascii_whitespace().join(" ");
            encode(Tag::Utf8String, canonical.as_bytes())?
        }
        None => value.to_der().ok()?,
    };
    encode(Tag::Sequence, &[name.to_der().ok()?, value].concat())
}

fn items(collection: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(collection.value()).ok()?;
    let mut items = Vec::new();
    while !reader.is_finished() {
        items.push(reader.decode().ok()?);
    }
    Some(items)
}

fn encode(tag: Tag, content: &[u8]) -> Option<Vec<u8>> {
    AnyRef::new(tag, content).ok()?.to_der().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made by `openssl req -x509 -newkey ed25519 -utf8 -subj '/C=DE/O=  Größe   Test /CN=ROOT'`.
    const ROOT: &str = include_str!("../../../tests/data/root.crt");

    #[test]
    fn the_hash_is_the_one_that_openssl_prints() {
        assert_eq!(subject_hash(ROOT.as_bytes()), Some(0x2df3bad8));
        assert_eq!(subject_hash(ROOT.replace('\n', "\r\n").as_bytes()), Some(0x2df3bad8));
    }

    #[test]
    fn a_certificate_that_is_cut_short_has_no_hash() {
        assert!((0..ROOT.len() - 40).all(|length| subject_hash(&ROOT.as_bytes()[..length]).is_none()));
    }
}
