//! Tiny conda packages, and channels of them.

use std::io::Write;

use serde_json::{Value, json};

use super::{BUILD_ON_SYSTEM, BuiltImage, Elf, Sandbox, sha256, zip_of};

pub const LOCK_CONDA: &str = "lock recipe.toml --lock fixture.lock --mirror mirror --offline";
/// The folder that the packages were built in. Files that hold it are listed for replacement.
pub const PLACEHOLDER: &str = "/build/placeholder_placeholder_placeholder";

#[derive(Clone)]
pub struct Package {
    index: Value,
    /// Each path with its content, or with `Err` for the target of a link.
    members: Vec<(String, Result<Vec<u8>, String>)>,
    is_bzip2: bool,
}

impl Package {
    /// Takes `NAME VERSION BUILD`.
    pub fn new(words: &str, depends: &[&str]) -> Self {
        let words = Vec::from_iter(words.split(' '));
        let index = json!({
            "name": words[0], "version": words[1], "build": words[2], "build_number": 0,
            "depends": depends, "subdir": "linux-64", "license": "MIT",
        });
        Self { index, members: Vec::new(), is_bzip2: false }
    }

    /// An interpreter, and the pip that conda adds to each.
    pub fn python(version: &str) -> [Self; 2] {
        let series = version.rsplit_once('.').unwrap().0;
        let python = Self::new(&format!("python {version} 0"), &[])
            .file(&format!("bin/python{series}"), Elf::program().bytes())
            .link("bin/python", &format!("python{series}"));
        [python, Self::new("pip 20 py_0", &["python"]).noarch().file("site-packages/pip/__init__.py", "")]
    }

    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.index[key] = value;
        self
    }

    pub fn noarch(self) -> Self {
        self.with("noarch", "python".into()).with("subdir", "noarch".into())
    }

    pub fn bzip2(self) -> Self {
        Self { is_bzip2: true, ..self }
    }

    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.members.push((path.into(), Ok(content.as_ref().into())));
        self
    }

    pub fn link(mut self, path: &str, target: &str) -> Self {
        self.members.push((path.into(), Err(target.into())));
        self
    }

    /// `SUBDIR/NAME`.
    pub fn path(&self) -> String {
        let [subdir, name, version, build] =
            ["subdir", "name", "version", "build"].map(|key| self.index[key].as_str().unwrap());
        format!("{subdir}/{name}-{version}-{build}.{}", if self.is_bzip2 { "tar.bz2" } else { "conda" })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (mut info, files): (Vec<_>, Vec<_>) =
            self.members.iter().cloned().partition(|(path, _)| path.starts_with("info/"));
        let listed = files.iter().map(|(path, content)| {
            let Ok(content) = content else { return json!({ "_path": path, "path_type": "softlink" }) };
            let mut entry = json!({ "_path": path, "path_type": "hardlink", "sha256": sha256(content) });
            if String::from_utf8_lossy(content).contains(PLACEHOLDER) {
                entry["prefix_placeholder"] = PLACEHOLDER.into();
                entry["file_mode"] = if content.contains(&0) { "binary" } else { "text" }.into();
            }
            entry
        });
        let paths = json!({ "paths_version": 1, "paths": Vec::from_iter(listed) });
        info.push(("info/index.json".into(), Ok(self.index.to_string().into())));
        info.push(("info/paths.json".into(), Ok(paths.to_string().into())));
        if self.is_bzip2 {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
            encoder.write_all(&tar_of(&[files, info].concat())).unwrap();
            return encoder.finish().unwrap();
        }
        let compressed = |members: &[_]| zstd::encode_all(&tar_of(members)[..], 1).unwrap();
        zip_of([("info-a.tar.zst", compressed(&info)), ("pkg-a.tar.zst", compressed(&files))])
    }
}

fn tar_of(members: &[(String, Result<Vec<u8>, String>)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_mode(if path.starts_with("bin/") { 0o700 } else { 0o600 });
        header.set_size(content.as_ref().map_or(0, |content| content.len() as u64));
        match content {
            Ok(content) => tar.append_data(&mut header, path, &content[..]).unwrap(),
            Err(target) => {
                header.set_entry_type(tar::EntryType::Symlink);
                tar.append_link(&mut header, path, target).unwrap();
            }
        }
    }
    tar.into_inner().unwrap()
}

impl Sandbox {
    /// As `with_system`, with these sections after the recipe, and these packages as the mirror's conda-forge.
    pub fn with_conda(recipe: &str, sections: &str, packages: &[Package]) -> Self {
        let sandbox = Self::with_system(recipe, &[]);
        sandbox.write("recipe.toml", format!("{}glibc = '2.36'\n{sections}\n", sandbox.read("recipe.toml")));
        sandbox.publish_channel("mirror/conda-forge", packages);
        sandbox
    }

    pub fn publish_channel(&self, folder: &str, packages: &[Package]) {
        for subdir in ["linux-64", "noarch"] {
            let mut repodata = json!({ "packages": {}, "packages.conda": {} });
            for package in packages.iter().filter(|package| package.index["subdir"] == subdir) {
                let (path, bytes) = (package.path(), package.bytes());
                let record =
                    package.clone().with("size", bytes.len().into()).with("sha256", sha256(&bytes).into());
                let table = if package.is_bzip2 { "packages" } else { "packages.conda" };
                repodata[table][&path[subdir.len() + 1..]] = record.index;
                self.write(format!("{folder}/{path}"), bytes);
            }
            self.write(format!("{folder}/{subdir}/repodata.json"), repodata.to_string());
        }
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "{name} has no {old:?}");
        self.write(name, self.read(name).replace(old, new));
    }

    #[track_caller]
    pub fn build_conda(&self) -> BuiltImage {
        self.ok(LOCK_CONDA);
        let _ = std::fs::remove_dir_all(self.path("out"));
        self.ok(BUILD_ON_SYSTEM);
        BuiltImage::read(self.path("out"))
    }
}
