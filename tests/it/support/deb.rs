//! Tiny Debian packages.

use std::io::Write;

use tar::{EntryType, Header};

/// A package to build: `Deb::new("a", "1.0").field("Depends", "b").file("usr/bin/a", "#!").bytes()`.
#[derive(Clone)]
pub struct Deb {
    pub name: String,
    pub version: String,
    pub architecture: String,
    fields: String,
    control_files: Vec<Member>,
    data: Vec<Member>,
}

#[derive(Clone)]
struct Member {
    path: String,
    kind: EntryType,
    /// A file's bytes, or a link's target.
    content: Vec<u8>,
}

impl Deb {
    /// An empty package for all architectures.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            architecture: "all".into(),
            fields: String::new(),
            control_files: Vec::new(),
            data: Vec::new(),
        }
    }

    pub fn architecture(self, architecture: &str) -> Self {
        Self { architecture: architecture.into(), ..self }
    }

    /// Adds a field such as `Depends`, `Provides` or `Essential`.
    pub fn field(mut self, name: &str, value: &str) -> Self {
        self.fields += &format!("{name}: {value}\n");
        self
    }

    /// Adds a file, and the folders above it. Scripts and ELF files are executable.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.member(path, EntryType::Regular, content.as_ref())
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.member(path, EntryType::Symlink, target.as_bytes())
    }

    pub fn hard_link(self, path: &str, first: &str) -> Self {
        self.member(path, EntryType::Link, format!("./{first}").as_bytes())
    }

    /// Adds `postinst`, `conffiles` or the like.
    pub fn control_file(mut self, name: &str, content: &str) -> Self {
        self.control_files.push(Member {
            path: name.into(),
            kind: EntryType::Regular,
            content: content.into(),
        });
        self
    }

    /// The package's `control` file, which is also the start of its stanza in a `Packages` index.
    pub fn control(&self) -> String {
        let Self { name, version, architecture, fields, .. } = self;
        format!(
            "Package: {name}\nVersion: {version}\nArchitecture: {architecture}\n\
             Maintainer: cudaimg tests\n{fields}Description: a test package\n"
        )
    }

    pub fn file_name(&self) -> String {
        let without_epoch = self.version.rsplit(':').next().unwrap();
        format!("{}_{without_epoch}_{}.deb", self.name, self.architecture)
    }

    /// The package's pin, as a lock in JSON or TOML holds it.
    pub fn pin(&self) -> serde_json::Value {
        let bytes = self.bytes();
        serde_json::json!({
            "name": self.name,
            "version": self.version,
            "file": format!("pool/main/{}", self.file_name()),
            "size": bytes.len(),
            "sha256": super::sha256(&bytes),
        })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let control = self.clone().control_file("control", &self.control()).control_files;
        let mut archive = ar::Builder::new(Vec::new());
        for (name, content) in [
            ("debian-binary", b"2.0\n".to_vec()),
            ("control.tar.gz", tar_gz(&control)),
            ("data.tar.gz", tar_gz(&self.data)),
        ] {
            archive.append(&ar::Header::new(name.into(), content.len() as u64), &content[..]).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn member(mut self, path: &str, kind: EntryType, content: &[u8]) -> Self {
        for (end, _) in path.match_indices('/') {
            if !self.data.iter().any(|member| member.path == path[..end]) {
                self.data.push(Member {
                    path: path[..end].into(),
                    kind: EntryType::Directory,
                    content: Vec::new(),
                });
            }
        }
        self.data.push(Member { path: path.into(), kind, content: content.into() });
        self
    }
}

fn tar_gz(members: &[Member]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for Member { path, kind, content } in members {
        let mut header = Header::new_gnu();
        let body = if kind.is_file() { &content[..] } else { &[] };
        let is_plain = kind.is_file() && !body.starts_with(b"#!") && !body.starts_with(b"\x7fELF");
        header.set_entry_type(*kind);
        header.set_size(body.len() as u64);
        header.set_mode(if is_plain { 0o644 } else { 0o755 });
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        // The setters would refuse the bad names that some tests need.
        let name = format!("./{path}");
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !kind.is_file() {
            header.as_old_mut().linkname[..content.len()].copy_from_slice(content);
        }
        header.set_cksum();
        archive.append(&header, body).unwrap();
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&archive.into_inner().unwrap()).unwrap();
    gzip.finish().unwrap()
}
