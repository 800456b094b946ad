//! Does the work of `ldconfig` from the index of the layers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use super::ld_cache::{self, Library};
use crate::model::{ImagePath, Plan, Platform};
use crate::oci::{ElfInfo, Kind, LayerWriter, RootFs, Tree};

const CONF: &str = "/etc/ld.so.conf";
const OUR_CONF: &str = "/etc/ld.so.conf.d/cuda.conf";
const MAX_CONF_FILES: usize = 1000;
/// Some hosts, GKE among them, mount the driver here.
pub const DRIVER_FOLDERS: [&str; 2] = ["/usr/local/nvidia/lib", "/usr/local/nvidia/lib64"];
/// The toolkit's library folders. `stubs` must never be among them, or a stub would hide the driver.
const TOOLKIT_FOLDERS: [&str; 5] = ["lib64", "lib", "extras/CUPTI/lib64", "extras/CUPTI/lib", "nvvm/lib64"];

/// Writes the toolkit's part of `ld.so.conf`, missing soname links and the cache. Returns the cache's folders.
pub fn configure(writer: &mut LayerWriter, root: &mut RootFs, plan: &Plan) -> Result<Vec<String>> {
    let ours = DRIVER_FOLDERS.map(String::from).into_iter().chain(toolkit_folders(&root.tree, plan));
    root.write(writer, OUR_CONF, ours.map(|folder| folder + "\n").collect())?;
    let mut conf = Conf::default();
    conf.read(root, CONF)?;
    if !conf.files.contains(OUR_CONF) {
        root.write(writer, CONF, format!("include {OUR_CONF}\n{}", root.read(CONF)?))?;
    }

    let folders = search_folders(root, plan)?;
    write_cache(writer, root, &folders)?;
    Ok(folders)
}

pub fn write_cache(writer: &mut LayerWriter, root: &mut RootFs, folders: &[String]) -> Result<()> {
    let (libraries, files): (Vec<_>, Vec<_>) = libraries(&root.tree, folders).into_iter().unzip();
    for (library, file) in libraries.iter().zip(files) {
        if !root.exists(&library.path) {
            root.link(writer, &library.path, &file)?;
        }
    }
    writer.add_file(ImagePath::new("etc/ld.so.cache")?, &ld_cache::encode(libraries), false)
}

/// The cache's entries for `folders`, each with the name of the file that its path should lead to.
pub fn libraries(tree: &Tree, folders: &[String]) -> Vec<(Library, String)> {
    let mut libraries = Vec::new();
    for folder in folders {
        for (name, Candidate { file, flags, .. }) in candidates(tree, folder) {
            libraries.push((Library { path: format!("{folder}/{name}"), name, flags }, file));
        }
    }
    libraries
}

/// The ELF facts of the file that `path` leads to.
pub fn elf_at<'a>(tree: &'a Tree, path: &ImagePath) -> Option<&'a ElfInfo> {
    tree.open(path)?.1.elf.as_deref()
}

/// The toolkit's folders of libraries that exist.
pub fn toolkit_folders(tree: &Tree, plan: &Plan) -> Vec<String> {
    let folders = TOOLKIT_FOLDERS.iter().map(|folder| format!("{}/{folder}", plan.root()));
    folders.filter(|folder| real_folder(tree, folder).is_some()).collect()
}

/// The folders that `ldconfig` reads, in its order, each under the first of its names.
pub fn search_folders(root: &RootFs, plan: &Plan) -> Result<Vec<String>> {
    let mut conf = Conf::default();
    conf.read(root, CONF)?;
    let multiarch = match plan.platform {
        Platform::Amd64 => "/lib/x86_64-linux-gnu",
        Platform::Arm64 => "/lib/aarch64-linux-gnu",
        Platform::I386 => "/lib/i386-linux-gnu",
    };
    let native = if root.exists(multiarch) { multiarch } else { "/lib64" };
    let built_in = [native.into(), format!("/usr{native}"), "/lib".into(), "/usr/lib".into()];
    let mut seen = BTreeSet::new();
    let is_new = |folder: &String| real_folder(&root.tree, folder).is_some_and(|real| seen.insert(real));
    Ok(conf.folders.into_iter().chain(built_in).filter(is_new).collect())
}

fn real_folder<'a>(tree: &'a Tree, folder: &str) -> Option<&'a ImagePath> {
    let (real, node) = tree.open(&ImagePath::new(folder).ok()?)?;
    (node.meta.kind == Kind::Dir).then_some(real)
}

#[derive(Default)]
struct Conf {
    files: BTreeSet<String>,
    folders: Vec<String>,
}

impl Conf {
    fn read(&mut self, root: &RootFs, file: &str) -> Result<()> {
        if !self.files.insert(file.to_owned()) {
            return Ok(());
        }
        ensure!(self.files.len() <= MAX_CONF_FILES, "the base's {CONF} includes over {MAX_CONF_FILES} files");
        for line in root.read(file)?.lines() {
            let line = line.split('#').next().unwrap_or_default().trim();
            if let Some(("include", patterns)) = line.split_once(char::is_whitespace) {
                for pattern in patterns.split_whitespace() {
                    for included in included_files(&root.tree, file, pattern).unwrap_or_default() {
                        self.read(root, &included)?;
                    }
                }
            } else if line.starts_with('/') {
                self.folders.push(line.trim_end_matches('/').to_owned());
            }
        }
        Ok(())
    }
}

/// The files that a line `include <pattern>` in `file` names, sorted.
fn included_files(tree: &Tree, file: &str, pattern: &str) -> Option<Vec<String>> {
    let pattern = std::path::Path::new(file).with_file_name("").join(pattern);
    let (folder, name) = pattern.to_str()?.rsplit_once('/')?;
    let glob = globset::Glob::new(name).ok()?.compile_matcher();
    let names = tree.children(real_folder(tree, folder)?).filter_map(|(path, _)| path.name().to_str().ok());
    Some(names.filter(|name| glob.is_match(name)).map(|name| format!("{folder}/{name}")).collect())
}

/// The file that a name in the cache stands for.
struct Candidate {
    file: String,
    is_link: bool,
    flags: u32,
}

/// The libraries in a folder by their name in the cache, which is the soname or a `.so` link.
fn candidates(tree: &Tree, folder: &str) -> BTreeMap<String, Candidate> {
    let candidate = |path: &ImagePath, kind: &Kind| {
        let file = path.name().to_str().ok()?;
        let is_named_so = (file.starts_with("lib") || file.starts_with("ld-")) && file.contains(".so");
        let elf = elf_at(tree, path).filter(|elf| elf.shared && is_named_so)?;
        let soname = elf.soname.as_deref().unwrap_or(file);
        let is_link = matches!(kind, Kind::Symlink(_))
            && (file == soname || file.ends_with(".so") && soname.starts_with(file));
        let name = if is_link { file } else { soname };
        let found = Candidate { file: file.to_owned(), is_link, flags: ld_cache::flags(elf)? };
        (!name.contains('/') && !matches!(name, "" | "." | "..")).then(|| (name.to_owned(), found))
    };
    let files = real_folder(tree, folder).into_iter().flat_map(|real| tree.children(real));
    let mut best = BTreeMap::<String, Candidate>::new();
    for (name, new) in files.filter_map(|(path, node)| candidate(path, &node.meta.kind)) {
        // A real file wins over a link, and then the higher version wins.
        let replaces = |old: &Candidate| {
            old.is_link.cmp(&new.is_link).then(ld_cache::compare_names(&new.file, &old.file)).is_gt()
        };
        if best.get(&name).is_none_or(replaces) {
            best.insert(name, new);
        }
    }
    best
}
