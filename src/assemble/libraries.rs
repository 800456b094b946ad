//! Follows a program's libraries as the loader would, in the index of an image.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

use anyhow::Result;
use bstr::ByteSlice;
use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::system::ld_cache::Library;
use super::system::linker::{self, elf_at};
use crate::model::ImagePath;
use crate::oci::{ElfInfo, Kind, Node, Tree, driver_guard};

/// A library that nothing in the image provides.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MissingLibrary {
    pub library: String,
    pub needed_by: String,
}

impl fmt::Display for MissingLibrary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, needed by {}", self.library.escape_debug(), self.needed_by)
    }
}

/// Collects the files that some programs load.
#[derive(Clone)]
pub struct LibraryResolver<'a> {
    tree: &'a Tree,
    library_path: Vec<&'a str>,
    /// The entries of the linker's cache.
    cache: Vec<Library>,
    loads: Vec<(GlobMatcher, Vec<GlobMatcher>)>,
    /// The real paths of the collected files, each with the first reason for it.
    pub files: BTreeMap<&'a ImagePath, String>,
    pub links: BTreeMap<ImagePath, &'a Node>,
    /// The file that each library's name led to.
    pub found: BTreeMap<String, &'a ImagePath>,
    pub from_host: BTreeSet<String>,
    pub missing: BTreeSet<MissingLibrary>,
}

/// A file whose libraries are still to be followed, with the `DT_RPATH` that it inherits.
type Pending<'a> = (&'a ImagePath, &'a ElfInfo, Vec<String>);

impl<'a> LibraryResolver<'a> {
    pub fn new(
        tree: &'a Tree,
        loads: &[(String, Vec<String>)],
        library_path: &'a str,
        folders: &[String],
    ) -> Result<Self> {
        let compile = |glob: &String| anyhow::Ok(Glob::new(glob)?.compile_matcher());
        let loads = loads.iter().map(|(opener, opened)| {
            Ok((compile(opener)?, opened.iter().map(compile).collect::<Result<_>>()?))
        });
        Ok(Self {
            tree,
            library_path: library_path.split(':').filter(|folder| folder.starts_with('/')).collect(),
            cache: linker::libraries(tree, folders).into_iter().map(|(library, _)| library).collect(),
            loads: loads.collect::<Result<_>>()?,
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            found: BTreeMap::new(),
            from_host: BTreeSet::new(),
            missing: BTreeSet::new(),
        })
    }

    /// Collects the file at `path`, if there is one, and everything that it loads.
    pub fn add(&mut self, path: &ImagePath, why: &str) {
        let first = self.collect(path, why.to_owned(), &[]);
        self.follow(first);
    }

    /// Collects the library that `opener` would get for this name, if there is one.
    pub fn add_library(&mut self, name: &str, opener: &ElfInfo, why: &str) {
        if let Some(path) = self.search(name, opener, &[]) {
            self.add(&path, why);
        }
    }

    /// The path by which the linker's cache leads to this real path.
    pub fn cached_as(&self, real: &ImagePath) -> Option<ImagePath> {
        let paths = self.cache.iter().map(|library| ImagePath::lexical(&library.path));
        paths.filter(|path| self.tree.open(path).is_some_and(|(found, _)| found == real)).max()
    }

    fn follow(&mut self, first: Option<Pending<'a>>) {
        let mut pending = VecDeque::from_iter(first);
        while let Some((file, elf, inherited)) = pending.pop_front() {
            let own_name = elf.soname.clone().unwrap_or_else(|| file.name().to_str_lossy().into_owned());
            let rpath =
                [folders_of(elf.rpath.as_ref().filter(|_| elf.runpath.is_none()), file), inherited].concat();
            let before = if elf.runpath.is_none() { &rpath[..] } else { &[] };
            let library_path = self.library_path.iter().map(|&folder| folder.to_owned());
            let folders =
                [before, &Vec::from_iter(library_path), &folders_of(elf.runpath.as_ref(), file)].concat();

            // The loader ignores a library's interpreter, which patchelf may have blanked.
            for name in elf.interpreter.iter().filter(|_| elf.is_program).chain(&elf.needed) {
                if driver_guard::driver_part(&ImagePath::lexical(name)).is_some() {
                    self.from_host.insert(name.clone());
                } else if let Some(path) = self.search(name, elf, &folders) {
                    self.found.extend(self.tree.open(&path).map(|(real, _)| (name.clone(), real)));
                    pending.extend(self.collect(&path, format!("needed by {own_name}"), &rpath));
                } else if !self.found.contains_key(name) {
                    let needed_by = format!("/{file}");
                    self.missing.insert(MissingLibrary { library: name.clone(), needed_by });
                }
            }
            let loads = self.loads.iter().filter(|(opener, _)| opener.is_match(&own_name));
            let globs = loads.flat_map(|(_, opened)| opened);
            let opened =
                globs.flat_map(|glob| self.cache.iter().filter(|library| glob.is_match(&library.name)));
            for path in Vec::from_iter(opened.filter_map(|library| self.search(&library.name, elf, &folders)))
            {
                pending.extend(self.collect(&path, format!("opened at run time by {own_name}"), &rpath));
            }
        }
    }

    /// Finds a library. Like the loader, this skips files for another processor.
    fn search(&self, name: &str, loader: &ElfInfo, folders: &[String]) -> Option<ImagePath> {
        let paths: Vec<_> = if name.contains('/') {
            vec![name.to_owned()]
        } else {
            let cached = self.cache.iter().filter(|entry| entry.name == name).map(|entry| entry.path.clone());
            let folders = folders.iter().map(String::as_str).chain(self.library_path.iter().copied());
            folders.map(|folder| format!("{folder}/{name}")).chain(cached).collect()
        };
        let mut paths =
            paths.iter().filter(|path| path.starts_with('/')).map(|path| ImagePath::lexical(path));
        paths.find(|path| elf_at(self.tree, path).is_some_and(|elf| elf.platform() == loader.platform()))
    }

    /// Collects a file, and returns it if it is an ELF file that is seen for the first time.
    fn collect(&mut self, path: &ImagePath, why: String, rpath: &[String]) -> Option<Pending<'a>> {
        let (real, node) = self.tree.open(path)?;
        self.collect_links(path);
        if node.meta.kind == Kind::Dir || self.files.contains_key(real) {
            return None;
        }
        self.files.insert(real, why);
        Some((real, node.elf.as_deref()?, rpath.to_vec()))
    }

    fn collect_links(&mut self, path: &ImagePath) {
        for link in path.prefixes().filter_map(|prefix| self.tree.resolve_parent(&prefix).ok()) {
            if let Some(node) = self.tree.get(&link)
                && let Kind::Symlink(target) = &node.meta.kind
                && self.links.insert(link.clone(), node).is_none()
            {
                let next = link.parent().as_path().join(target.as_path());
                self.collect_links(&ImagePath::lexical(&next.to_string_lossy()));
            }
        }
    }
}

fn folders_of(list: Option<&String>, file: &ImagePath) -> Vec<String> {
    let origin = format!("/{}", file.parent());
    let folders = list.into_iter().flat_map(|list| list.split(':'));
    folders.map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)).collect()
}
