//! The driver's libraries and programs, which a container must get from the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use itertools::Itertools;

use super::host::Host;
use crate::model::{Platform, Version};
use crate::oci::machine_of;
use crate::util::first_bytes;

/// Managed clusters, NixOS and WSL keep the driver in these folders, outside the loader's cache.
const LIBRARY_FOLDERS: [&str; 5] = [
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/run/opengl-driver/lib",
    "/run/opengl-driver-32/lib",
    "/usr/lib/wsl/lib",
];
const PROGRAM_FOLDERS: [&str; 3] = ["/usr/bin", "/usr/local/nvidia/bin", "/usr/lib/wsl/lib"];
const PROGRAMS: [&str; 2] = ["nvidia-smi", "nvidia-cuda-mps-control"];

// The lists follow those of libnvidia-container, in its src/nvc_info.c.
const COMPUTE: &[&str] = &[
    "libcuda",
    "libcudadebugger",
    "libdxcore",
    "libnvidia-allocator",
    "libnvidia-cfg",
    "libnvidia-compiler",
    "libnvidia-fatbinaryloader",
    "libnvidia-gpucomp",
    "libnvidia-ml",
    "libnvidia-nscq",
    "libnvidia-nvvm",
    "libnvidia-nvvm70",
    "libnvidia-opencl",
    "libnvidia-pkcs11",
    "libnvidia-pkcs11-openssl3",
    "libnvidia-ptxjitcompiler",
    "libnvidia-tileiras",
];
/// The video libraries serve NVDEC, NVENC, optical flow and VDPAU.
const VIDEO: &[&str] = &["libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow", "libvdpau_nvidia"];
/// OptiX and NGX need no display.
const RENDERING: &[&str] = &["libnvidia-ngx", "libnvidia-rtcore", "libnvoptix"];
const GRAPHICS: &[&str] = &[
    "libEGL_nvidia",
    "libGLESv1_CM_nvidia",
    "libGLESv2_nvidia",
    "libGLX_nvidia",
    "libnvidia-cbl",
    "libnvidia-eglcore",
    "libnvidia-fbc",
    "libnvidia-glcore",
    "libnvidia-glsi",
    "libnvidia-glvkspirv",
    "libnvidia-ifr",
    "libnvidia-tls",
];
/// Old drivers have their own copies of these libraries. The vendor-neutral ones come from the image.
const GRAPHICS_OF_OLD_DRIVERS: &[&str] = &["libGL", "libGLcore"];

/// Programs link these libraries with `-l`, or open them with no version, but some packages leave that name out.
const OPENED_BY_PLAIN_NAME: [&str; 4] =
    ["libcuda", "libnvcuvid", "libnvidia-encode", "libnvidia-opticalflow"];

const DATA_FOLDERS: [&str; 4] = ["/usr/share", "/etc", "/usr/local/share", "/run/opengl-driver/share"];
/// OptiX's denoiser weights and OpenCL's driver entry, each as a folder in the container and a path below it.
const DATA: [(&str, &str); 2] = [("/usr/share", "nvidia/nvoptix.bin"), ("/etc", "OpenCL/vendors/nvidia.icd")];
/// EGL and Vulkan find the driver through these files.
const GRAPHICS_DATA: [(&str, &str); 3] = [
    ("/usr/share", "glvnd/egl_vendor.d/10_nvidia.json"),
    ("/etc", "vulkan/icd.d/nvidia_icd.json"),
    ("/etc", "vulkan/implicit_layer.d/nvidia_layers.json"),
];

/// A lower number in a file name is the library's own version, not a driver's.
const OLDEST_DRIVER: u32 = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct DriverFile {
    /// The path is canonical, with every symlink resolved.
    pub path: PathBuf,
    /// Programs open the file by any of these names.
    pub names: Vec<String>,
}

impl DriverFile {
    /// Reads the driver version from the end of the file's name.
    pub(super) fn version(&self) -> Option<Version> {
        let (_, suffix) = self.path.file_name()?.to_str()?.split_once(".so.")?;
        suffix.parse().ok().filter(|version: &Version| version.major() >= OLDEST_DRIVER)
    }
}

impl Host {
    /// Lists the libraries of one driver version. OpenGL's and Vulkan's are listed only with `graphics`.
    /// The list is empty if there is no `libcuda` for the platform.
    pub fn libraries(&self, platform: Platform, graphics: bool) -> Vec<DriverFile> {
        let found = self.find_libraries(platform);
        let Some(libcuda) = self.best(found.get("libcuda")) else { return Vec::new() };
        let version = libcuda.version();
        let pick = |stem: &&str| {
            let mut files = found.get(*stem)?.iter();
            let same = files.clone().find(|file| version.is_some() && file.version() == version);
            let unversioned = || files.find(|file| file.version().is_none() || version.is_none());
            if GRAPHICS_OF_OLD_DRIVERS.contains(stem) { same } else { same.or_else(unversioned) }
        };
        let graphics_stems = GRAPHICS.iter().chain(GRAPHICS_OF_OLD_DRIVERS).filter(|_| graphics);
        COMPUTE.iter().chain(VIDEO).chain(RENDERING).chain(graphics_stems).filter_map(pick).cloned().collect()
    }

    /// Lists the driver's data files, each with its path in a container.
    pub fn data_files(&self, graphics: bool) -> Vec<(PathBuf, String)> {
        let find = |(target, name): (&str, &str)| {
            let path = DATA_FOLDERS.iter().find_map(|folder| self.root.real(Path::new(folder).join(name)))?;
            Some((path, format!("{target}/{name}")))
        };
        DATA.into_iter().chain(GRAPHICS_DATA.into_iter().filter(|_| graphics)).filter_map(find).collect()
    }

    pub fn programs(&self) -> Vec<DriverFile> {
        let file = |name: &str| Some(DriverFile { path: self.program(name)?, names: vec![name.to_owned()] });
        PROGRAMS.into_iter().filter_map(file).collect()
    }

    pub(super) fn program(&self, name: &str) -> Option<PathBuf> {
        let folders = self.search.programs.iter().map(PathBuf::as_path).chain(PROGRAM_FOLDERS.map(Path::new));
        folders.into_iter().find_map(|folder| self.root.real(folder.join(name)))
    }

    /// Finds the copy of a library that matches the kernel module, or else the loader's first choice.
    pub(super) fn library(&self, platform: Platform, stem: &str) -> Option<DriverFile> {
        self.best(self.find_libraries(platform).get(stem)).cloned()
    }

    /// Finds the `libcuda` that the loader gives to programs on the host.
    pub(super) fn first_libcuda(&self, platform: Platform) -> Option<DriverFile> {
        self.find_libraries(platform).remove("libcuda")?.into_iter().next()
    }

    fn best<'a>(&self, files: Option<&'a Vec<DriverFile>>) -> Option<&'a DriverFile> {
        let matches =
            |file: &&DriverFile| self.driver.version.is_some() && file.version() == self.driver.version;
        files?.iter().find(matches).or(files?.first())
    }

    /// Finds every copy of each driver library, in the loader's order. The key is the name before `.so`.
    fn find_libraries(&self, platform: Platform) -> BTreeMap<String, Vec<DriverFile>> {
        let mut found = BTreeMap::<String, Vec<DriverFile>>::new();
        for folder in self.library_folders() {
            for name in self.root.names(&folder) {
                let Some(stem) = driver_stem(&name) else { continue };
                let Some(path) = self.root.real(folder.join(&name)) else { continue };
                let is_stub = path.parent().is_some_and(|folder| folder.ends_with("stubs"));
                if is_stub || !self.is_for(platform, &path) {
                    continue;
                }
                let copies = found.entry(stem.to_owned()).or_default();
                match copies.iter_mut().find(|copy| copy.path == path) {
                    Some(copy) => copy.names.push(name),
                    None => copies.push(DriverFile { path, names: vec![name] }),
                }
            }
        }
        for (stem, copies) in &mut found {
            copies.iter_mut().for_each(|copy| complete_names(stem, copy));
        }
        found
    }

    fn library_folders(&self) -> Vec<PathBuf> {
        // Whichever format the loader's cache has, its paths are strings that end in NUL.
        let cache = std::fs::read(self.root.join("/etc/ld.so.cache")).unwrap_or_default();
        let paths = cache.split_str("\0").filter_map(|text| text.to_path().ok());
        let is_driver_file =
            |path: &&Path| path.file_name().and_then(|name| driver_stem(name.to_str()?)).is_some();
        let cached = paths.filter(|path| path.is_absolute()).filter(is_driver_file).filter_map(Path::parent);
        let folders = self.search.libraries.iter().map(PathBuf::as_path).chain(cached);
        let folders = folders.chain(LIBRARY_FOLDERS.map(Path::new));
        folders.filter_map(|folder| self.root.real(folder)).unique().collect()
    }

    fn is_for(&self, platform: Platform, library: &Path) -> bool {
        let header = std::fs::File::open(self.root.join(library)).and_then(|file| first_bytes(file, 20));
        let (machine, _) = machine_of(platform);
        header.is_ok_and(|header| {
            header.starts_with(b"\x7fELF") && header.get(18..) == Some(&machine.0.to_le_bytes())
        })
    }
}

fn driver_stem(name: &str) -> Option<&str> {
    let (stem, _) = name.split_once(".so")?;
    let groups = [COMPUTE, VIDEO, RENDERING, GRAPHICS, GRAPHICS_OF_OLD_DRIVERS];
    groups.iter().any(|stems| stems.contains(&stem)).then_some(stem)
}

/// Adds the versioned and unversioned names that programs may open, even where the host lacks the links.
fn complete_names(stem: &str, file: &mut DriverFile) {
    let mut names: BTreeSet<String> = file.names.drain(..).collect();
    names.extend(file.path.file_name().map(|name| name.to_string_lossy().into_owned()));
    if OPENED_BY_PLAIN_NAME.contains(&stem) {
        names.extend([format!("{stem}.so"), format!("{stem}.so.1")]);
    }
    file.names.extend(names);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::testing::{LIB, Machine};

    fn real_names(machine: &Machine, platform: Platform, display: bool) -> Vec<String> {
        let libraries = machine.host().libraries(platform, display);
        libraries.iter().map(|file| file.path.file_name().unwrap().to_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn libcuda_comes_under_all_its_names() {
        let names = ["libcuda.so", "libcuda.so.1", "libcuda.so.580.65.06"].map(String::from).to_vec();
        let libcuda = DriverFile { path: format!("{LIB}/libcuda.so.580.65.06").into(), names };
        assert_eq!(Machine::working().host().libraries(Platform::host(), false), [libcuda]);
    }

    #[test]
    fn leftovers_of_other_drivers_and_neutral_gl_stay_behind() {
        let machine = Machine::working();
        for name in [
            "libcuda.so.470.256.02",
            "libnvidia-ml.so.470.256.02",
            "libnvidia-nvvm70.so.4",
            "libGL.so.1.7.0",
            "libGLX_nvidia.so.580.65.06",
            "libcudart.so.13",
        ] {
            machine.library(LIB, name, Platform::host());
        }
        let compute = ["libcuda.so.580.65.06", "libnvidia-nvvm70.so.4"];
        assert_eq!(real_names(&machine, Platform::host(), false), compute);
        assert_eq!(real_names(&machine, Platform::host(), true)[2..], ["libGLX_nvidia.so.580.65.06"]);
    }

    #[test]
    fn a_386_image_gets_only_32_bit_libraries() {
        let machine = Machine::working();
        assert!(real_names(&machine, Platform::I386, false).is_empty());
        machine.library("/usr/lib32", "libcuda.so.580.65.06", Platform::I386);
        let found = machine.host().libraries(Platform::I386, false);
        assert_eq!(found[0].path, Path::new("/usr/lib32/libcuda.so.580.65.06"));
    }

    #[test]
    fn the_library_path_is_searched_but_for_stubs_and_compat_copies() {
        let machine = Machine::working();
        machine.library("/cuda/stubs", "libcuda.so", Platform::host());
        machine.library("/cuda/compat", "libcuda.so.595.45.04", Platform::host());
        machine.library("/opt/driver", "libcuda.so.580.65.06", Platform::host()).remove("/etc/ld.so.cache");
        let mut host = machine.host();
        host.search.libraries = ["/cuda/stubs", "/cuda/compat", "/opt/driver"].map(PathBuf::from).to_vec();
        let found = host.libraries(Platform::host(), false);
        assert_eq!(found[0].path, Path::new("/opt/driver/libcuda.so.580.65.06"));
    }
}
