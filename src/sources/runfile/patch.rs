//! The manifests of NVIDIA's patches for CUDA 8.0 to 9.2: lines of `copy SOURCE CUDADIR DESTINATION`.

use anyhow::{Result, bail};
use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;

use crate::model::ImagePath;
use crate::util::files;

pub const MANIFEST: &str = "payload/install_manifest";
/// The manifests' name for the toolkit's root. A patch's installed files appear in a folder of this name.
const ROOT: &str = "CUDADIR";

#[derive(Default)]
pub struct PatchManifest {
    copies: Vec<CopyRule>,
    /// The lines that have no effect, each with the reason.
    pub skipped: Vec<String>,
    /// The files of the payload that no line installs.
    pub unnamed: Vec<ImagePath>,
}

/// A patch that cannot be applied whole. The toolkit works without it, so the image is built without it.
#[derive(Debug, thiserror::Error)]
#[error("the patch {name} was not applied: {cause}")]
pub struct UnusablePatch {
    pub name: String,
    pub cause: String,
}

struct CopyRule {
    source: GlobMatcher,
    destination: ImagePath,
    into_folder: bool,
}

impl PatchManifest {
    /// Parses a manifest. An unknown line is no error, because NVIDIA has not documented the format.
    /// `members` are the patch's files and links.
    pub fn parse(text: &[u8], members: &[ImagePath]) -> Self {
        let mut manifest = Self::default();
        let text = files::decode(text);
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match CopyRule::parse(line) {
                Ok(copy) if members.iter().any(|member| copy.source_of(member).is_some()) => {
                    manifest.copies.push(copy)
                }
                Ok(_) => manifest.skipped.push(format!("{line:?} names no file of the patch")),
                Err(error) => manifest.skipped.push(format!("{line:?} is skipped: {error}")),
            }
        }
        let is_named = |member| manifest.copies.iter().any(|copy| copy.source_of(member).is_some());
        let payload = members.iter().filter(|member| member.as_bytes().starts_with(b"payload/"));
        let unnamed = payload.filter(|&member| member.as_bytes() != MANIFEST.as_bytes() && !is_named(member));
        manifest.unnamed = unnamed.cloned().collect();
        manifest
    }

    /// The destination of a member, if the manifest names the member or a folder above it.
    pub fn destination(&self, member: &ImagePath) -> Result<Option<ImagePath>> {
        for copy in self.copies.iter().rev() {
            let Some(source) = copy.source_of(member) else { continue };
            let name = if copy.into_folder { source.name() } else { b"" };
            let inside = member.strip_prefix(&source).unwrap_or_default();
            return copy.destination.join(name)?.join(inside.as_bytes()).map(Some);
        }
        Ok(None)
    }
}

impl CopyRule {
    fn source_of(&self, member: &ImagePath) -> Option<ImagePath> {
        member.prefixes().find(|path| self.source.is_match(path.as_path()))
    }

    fn parse(line: &str) -> Result<Self> {
        let (source, destination) = match line.split_whitespace().collect_vec()[..] {
            ["copy", source, ROOT, destination] => (source, destination),
            ["copy", source, ROOT] => (source, "."),
            _ => bail!("the only known operation is `copy SOURCE {ROOT} DESTINATION`"),
        };
        let pattern = ImagePath::new("payload")?.join(source)?;
        let target = ImagePath::new(ROOT)?.join(destination)?;
        // `cp` would check whether the target is a folder. The toolkit is read later, so the names decide.
        let names_a_file = target.name() == pattern.name()
            || target.name().contains(&b'.')
            || target.parent().name() == b"bin";
        let into_folder =
            source.contains(['*', '?', '[', '{']) || destination.ends_with('/') || !names_a_file;
        let glob = GlobBuilder::new(&pattern.to_string()).literal_separator(true).build()?;
        Ok(Self { source: glob.compile_matcher(), destination: target, into_folder })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn destination(manifest: &str, member: &str) -> Result<Option<String>> {
        let members = [ImagePath::new(member)?];
        let found = PatchManifest::parse(manifest.as_bytes(), &members).destination(&members[0])?;
        Ok(found.map(|path| path.to_string()))
    }

    #[test]
    fn a_destination_is_a_folder_or_a_file() {
        for (line, member, expected) in [
            ("copy lib64/* CUDADIR lib64", "lib64/libcublas.so", "lib64/libcublas.so"),
            ("copy lib64/* CUDADIR lib64/", "lib64/stubs/libcublas.so", "lib64/stubs/libcublas.so"),
            ("copy\tptxas  CUDADIR bin\r\n", "ptxas", "bin/ptxas"),
            ("# fix\n\ncopy bin/ptxas CUDADIR bin/ptxas", "bin/ptxas", "bin/ptxas"),
            ("copy new.h CUDADIR include/old.h", "new.h", "include/old.h"),
            ("copy a.h CUDADIR include/crt", "a.h", "include/crt/a.h"),
            ("copy cuda/* CUDADIR", "cuda/bin/ptxas", "bin/ptxas"),
            ("\u{feff}copy a CUDADIR bin\nremove b CUDADIR", "a", "bin/a"),
            ("copy version.txt CUDADIR .", "version.txt", "version.txt"),
        ] {
            let found = destination(line, &format!("payload/{member}")).unwrap();
            assert_eq!(found, Some(format!("CUDADIR/{expected}")), "{line}");
        }
        assert_eq!(destination("copy lib64/* CUDADIR lib64", "install_patch.pl").unwrap(), None);
    }

    #[test]
    fn a_line_with_no_effect_is_named() {
        let members = [ImagePath::new("payload/a").unwrap()];
        for line in
            ["remove a CUDADIR b", "copy a HOME b", "copy a", "copy a CUDADIR ../../etc", "copy b CUDADIR"]
        {
            let manifest = PatchManifest::parse(line.as_bytes(), &members);
            assert!(manifest.copies.is_empty() && manifest.skipped[0].contains(line), "{line}");
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn no_line_leads_out_of_the_toolkit(source in "[a*./\\[{]{1,4}", target in "[a./]{1,8}") {
            if let Ok(Some(path)) = destination(&format!("copy {source} CUDADIR {target}"), "payload/a/a") {
                prop_assert!(path.starts_with("CUDADIR") && !path.split('/').any(|part| part == ".."));
            }
        }
    }
}
