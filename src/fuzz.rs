//! The entry points of the targets in `fuzz/`. An error is a good outcome; a panic or a hang is not.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use indicatif::ProgressBar;
use oci_spec::image::MediaType;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use tempfile::TempDir;

use crate::assemble::link_stub;
use crate::assemble::system::state;
use crate::audit;
use crate::cache::Store;
use crate::gpu::{self, testing};
use crate::model::recipe::{self, filter};
use crate::model::{
    Arch, ImagePath, ImageRequest, Lock, PackageGroup, PinSet, Plan, Platform, Reference, Selection, Version,
};
use crate::net::registry;
use crate::oci::{self, ElfStreamReader, Encoding, Entry, Layer, LayerWriter, Tree, elf, layer, tarball};
use crate::resolve::make_plan;
use crate::runner::{EnvOption, Mount};
use crate::sources::debian::{deb, solver, unpack};
use crate::sources::wheels::{metadata, wheel};
use crate::sources::{Index, PatchManifest, Release, Runfile, UnpackedGroup, installed};

/// Larger members only make a run slow.
const MAX_BODY: u64 = 1 << 20;

/// The state that all runs of a target share.
pub struct Bench {
    folder: TempDir,
    store: Arc<Store>,
    /// An image with one group of packages, and no toolkit.
    plan: Plan,
    machine: testing::Machine,
}

impl Default for Bench {
    fn default() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(folder.path()).unwrap());
        let loaded = recipe::load("current").unwrap();
        let selection = Selection { base: Some("scratch".into()), ..Selection::default() };
        let mut request = ImageRequest::all(&loaded, &selection).unwrap().remove(0);
        request.components.clear();
        let mut plan = make_plan(&request, &Lock::default(), &store).unwrap();
        plan.record.system.package_groups.push(PackageGroup { name: "base".into(), pins: Vec::new() });
        Self { folder, store, plan, machine: testing::Machine::bare() }
    }
}

impl Bench {
    /// Fuzzes makeself headers, nested runfiles, patch manifests and an installed toolkit's version file.
    pub fn runfile(&self, input: &[u8]) -> Result<()> {
        let members = [ImagePath::new("payload/libcublas.so.9.1")?];
        let manifest = PatchManifest::parse(input, &members);
        let _ = manifest.destination(&members[0]);
        if input.starts_with(b"CUDA Version") {
            self.write_file("version.txt", input);
            installed::version(self.folder.path())?;
        }
        let path = self.write_file("input", &with_tar_checksums(input));
        let runfile = Runfile::open(&path, "input")?;
        let _ = (runfile.role(), runfile.version());
        let _ =
            runfile.patch_manifest().map(|own| runfile.read_patch(&own, &ProgressBar::hidden(), &mut drain));
        runfile.read(&["**/*.run".into()], &ProgressBar::hidden(), &mut drain)
    }

    /// Fuzzes the ELF reader, whose result must not depend on the chunk size, and the generator of link stubs.
    pub fn elf(&self, input: &[u8]) -> Result<()> {
        let sniff = |bytes: &[u8], piece: usize| {
            let mut sniffer = ElfStreamReader::default();
            bytes.chunks(piece).for_each(|piece| sniffer.feed(piece));
            sniffer.finish()
        };
        assert_eq!(sniff(input, usize::MAX), sniff(input, 61));
        elf::Versions::of(input);
        if !input.starts_with(b"\x7fELF") {
            let stub = link_stub("libcuda.so.1", &[input], Platform::Amd64)?;
            assert_eq!(sniff(&stub, usize::MAX).unwrap().platform(), Some(Platform::Amd64));
        }
        Ok(())
    }

    /// Fuzzes the unpacking of a `.deb`, or else the parsers of Debian's indexes and of a wheel's metadata.
    pub fn debian(&self, input: &[u8]) -> Result<()> {
        if !input.starts_with(b"!<arch>") {
            return parse_indexes(&input.to_str_lossy());
        }
        let path = self.write_file("input", &with_tar_checksums(input));
        tarball::read(deb::data(&path)?, &mut drain)?;
        let mut installed = Vec::new();
        let layer = self.write_layer(&Tree::default(), |writer| {
            unpack::unpack_group(writer, &self.plan, &[], &[path]).map(|group| installed.push(group))
        })?;
        self.write_state_layer(layer, &installed)
    }

    /// Fuzzes recipes, locks, names, option values and the driver's files in `/proc`.
    /// An accepted value must survive a round trip.
    pub fn text(&self, input: &[u8]) -> Result<()> {
        let machine = self.machine.file("/proc/driver/nvidia/version", input);
        machine.file("/proc/driver/nvidia/gpus/0/information", input).host();
        let text = input.to_str()?;
        if let Ok(reference) = text.parse::<Reference>() {
            assert_eq!(reference.to_string().parse::<Reference>().unwrap(), reference);
        }
        if let Ok(name) = text.parse::<oci::Name>() {
            assert_eq!(name.familiar().parse::<oci::Name>().unwrap(), name);
        }
        if let Ok(version) = text.parse::<Version>() {
            assert_eq!(version.to_string().parse::<Version>().unwrap(), version);
        }
        if let Ok(value) = text.parse() {
            registry::Challenge::of(&HeaderMap::from_iter([(WWW_AUTHENTICATE, value)]));
        }
        let _ = (text.parse::<Platform>(), text.parse::<gpu::Selector>(), text.parse::<Arch>());
        let _ = (text.parse::<Mount>(), text.parse::<EnvOption>());
        let _ = filter::Filter::parse(&[text.into()]);
        if let Ok(lock) = Lock::parse(text) {
            let path = self.folder.path().join("written.lock");
            lock.write(&path).unwrap();
            assert_eq!(Lock { format: lock.format, ..Lock::read(&path).unwrap() }, lock);
            return Ok(());
        }
        let loaded = recipe::load(self.write_file("input.toml", input).to_str().unwrap())?;
        ImageRequest::all(&loaded, &Selection::default()).map(drop)
    }

    /// Fuzzes a tar as a saved image, a layer to compare, a base layer and a layer's input. A zip is read as a wheel.
    pub fn layer(&self, input: &[u8]) -> Result<()> {
        let input = with_tar_checksums(input);
        let path = self.write_file("input", &input);
        if input.starts_with(b"PK") {
            let copy =
                |writer: &mut LayerWriter| wheel::read(&path, &mut |entry| writer.add(within_limit(entry)?));
            return self.write_state_layer(self.write_layer(&Tree::default(), copy)?, &[]);
        }
        let _ = oci::open_local(path.to_str().unwrap()).and_then(|image| image.variants());
        tarball::read(input.as_slice(), &mut drain)?;

        let blob = oci::describe(MediaType::ImageLayer, self.store.put_blob(&input)?, input.len() as u64);
        let scan = audit::Scan::of(&oci::Image { root: blob.clone(), blobs: self.store.clone() }, &blob)?;
        if let (Ok(once), Ok(twice)) = (audit::FileSystem::of([&scan]), audit::FileSystem::of([&scan, &scan]))
        {
            audit::changes(&once, &twice, true).iter().for_each(|change| drop(change.summary()));
        }
        let _ = layer::index(&self.store, &blob).and_then(|layer| self.write_state_layer(layer, &[]));
        let copy = |writer: &mut LayerWriter| tarball::read(input.as_slice(), &mut |entry| writer.add(entry));
        self.write_layer(&Tree::default(), copy).map(drop)
    }

    /// Keeps the cache from growing with each run.
    pub fn tidy(&self) {
        // The thread of a layer that failed may be removing its own file.
        let _ = self.store.remove(&self.store.items().unwrap());
    }

    /// Writes a layer, and checks that the same entries are read back.
    fn write_layer(&self, lower: &Tree, fill: impl FnOnce(&mut LayerWriter) -> Result<()>) -> Result<Layer> {
        let mut writer = LayerWriter::new(&self.store, Encoding::of(&self.plan), lower)?;
        fill(&mut writer)?;
        let layer = writer.finish()?;
        let mut expected = layer.nodes.iter().map(|(path, node)| (path.clone(), node.meta.clone()));
        let read = layer::visit(&self.store, &layer, &mut |entry| {
            assert_eq!(Some((entry.path, entry.meta)), expected.next());
            Ok(())
        });
        read.unwrap();
        assert_eq!(expected.next(), None);
        Ok(layer)
    }

    /// Writes the last layer, for which `ld.so.conf`, dpkg's database and the login files are read.
    fn write_state_layer(&self, layer: Layer, installed: &[UnpackedGroup]) -> Result<()> {
        let (lower, env) = ([layer], [("PATH".to_owned(), "/bin".to_owned())]);
        let state = |writer: &mut LayerWriter| {
            state::write_state(writer, &self.plan, &*self.store, (&lower, &[]), installed, &env).map(drop)
        };
        self.write_layer(&layer::stack(&lower), state).map(drop)
    }

    fn write_file(&self, name: &str, content: &[u8]) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }
}

fn parse_indexes(text: &str) -> Result<()> {
    let _ = metadata::requirements(text, Platform::Amd64);
    let _ = Release::parse(text, "stable").and_then(|release| release.packages("main", "amd64"));
    let (mut available, mut installed) = (Index::default(), Index::default());
    let _ = installed.add_status(text, "i386");
    available.add_packages(text)?;
    solver::solve([["a".into(), "?essential".into()].as_slice()], &available, &installed, PinSet::EMPTY)
        .map(drop)
}

fn within_limit(entry: Entry) -> Result<Entry> {
    ensure!(entry.meta.size() <= MAX_BODY);
    Ok(entry)
}

fn drain(entry: Entry) -> Result<()> {
    io::copy(&mut within_limit(entry)?.body.reader(), &mut io::sink())?;
    Ok(())
}

/// Recomputes the checksum of each tar header. Otherwise the tar reader would reject nearly every mutation.
fn with_tar_checksums(input: &[u8]) -> Vec<u8> {
    const MAGIC_AT: usize = 257;
    let mut fixed = input.to_vec();
    for start in input.find_iter("ustar").filter_map(|magic| magic.checked_sub(MAGIC_AT)) {
        if let Some(block) = fixed.get_mut(start..start + 512) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    fixed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tar(name: &str, content: &str) -> Vec<u8> {
        let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, content.as_bytes()).unwrap();
        tar.into_inner().unwrap()
    }

    /// A target that refuses even a valid input would fuzz nothing.
    #[test]
    fn each_target_takes_a_valid_input_to_its_end() {
        let bench = Bench::default();
        let files = tar("etc/ld.so.conf", "/opt/lib\n");
        let header = format!("#!/bin/sh\nMD5=\"0\"\nfilesizes=\"{}\"\nskip=\"4\"\n", files.len());
        let control = tar("control", "Package: a\nVersion: 1\nArchitecture: all\n");
        let mut deb = ar::Builder::new(Vec::new());
        for (name, content) in
            [("debian-binary", &b"2.0\n"[..]), ("control.tar", &control), ("data.tar", &files)]
        {
            deb.append(&ar::Header::new(name.into(), content.len() as u64), content).unwrap();
        }
        bench.runfile(&[header.as_bytes(), &files].concat()).unwrap();
        bench.elf(b"CUresult CUDAAPI cuInit(unsigned int flags);").unwrap();
        bench.debian(&deb.into_inner().unwrap()).unwrap();
        bench.text(b"extends = 'current'").unwrap();
        bench.layer(&files).unwrap();
        bench.tidy();
        assert!(bench.store.items().unwrap().is_empty());
    }
}
