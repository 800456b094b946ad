//! Trees of `/proc`, `/sys`, `/dev` and driver libraries for tests.

#![cfg_attr(not(test), expect(dead_code, reason = "the fuzz targets need only a bare machine"))]

use std::fs;
use std::path::PathBuf;

use super::card::{Card, Driver};
use super::host::{Host, SearchPaths};
use super::root::Root;
use crate::model::{Platform, Support, Version};

pub const LIB: &str = "/usr/lib/native";
pub const ADDRESS: &str = "0000:01:00.0";

pub struct Machine(tempfile::TempDir);

impl Machine {
    pub fn bare() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The machine has one card with minor 3, and a complete driver 580.65.06.
    pub fn working() -> Self {
        let machine = Self::bare();
        machine
            .controller(ADDRESS, "0x10de", Some("nvidia"))
            .file("/sys/module/nvidia/version", "580.65.06\n");
        let information = "Model: \t\t Tesla T4\nIRQ:   \t\t 37\nGPU UUID: \t GPU-0a1b2c3d\n\
                           Bus Location: \t 0000:01:00.0\nDevice Minor: \t 3\nGPU Excluded:\t No\n";
        machine.file(&format!("/proc/driver/nvidia/gpus/{ADDRESS}/information"), information);
        machine.file("/dev/nvidiactl", "").file("/dev/nvidia3", "").file("/dev/nvidia-uvm", "");
        machine.library(LIB, "libcuda.so.580.65.06", Platform::host());
        machine.link(&format!("{LIB}/libcuda.so.1"), "libcuda.so.580.65.06");
        machine
    }

    pub fn host(&self) -> Host {
        Host::read(Root::at(self.0.path()), SearchPaths::default())
    }

    pub fn file(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.place(path), content).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        std::os::unix::fs::symlink(target, self.place(path)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.place(path)).unwrap();
        self
    }

    pub fn controller(&self, address: &str, vendor: &str, driver: Option<&str>) -> &Self {
        let folder = format!("/sys/bus/pci/devices/{address}");
        self.file(&format!("{folder}/vendor"), format!("{vendor}\n"))
            .file(&format!("{folder}/class"), "0x030000\n");
        if let Some(driver) = driver {
            self.link(&format!("{folder}/driver"), &format!("../../../bus/pci/drivers/{driver}"));
        }
        self
    }

    /// Writes a library's ELF header, and lists it in the loader's cache.
    pub fn library(&self, folder: &str, name: &str, platform: Platform) -> &Self {
        let machine = match platform {
            Platform::Amd64 => 62,
            Platform::Arm64 => 183,
            Platform::I386 => 3,
        };
        let path = format!("{folder}/{name}");
        let cache = fs::read_to_string(self.place("/etc/ld.so.cache")).unwrap_or_default();
        self.file(&path, [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0]].concat());
        self.file("/etc/ld.so.cache", format!("{cache}\0{name}\0{path}\0"))
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = Root::at(self.0.path()).join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

pub fn version(text: &str) -> Version {
    text.parse().unwrap()
}

pub fn card(capability: &str) -> Card {
    Card { capability: Some(version(capability)), ..Card::default() }
}

pub fn driver(number: &str) -> Driver {
    Driver { version: Some(version(number)), cuda: None }
}

/// The values are those of CUDA 12.4.
pub fn support() -> Support {
    let text = "driver_min = '525.60.13'\ndriver_paired = '550.54.14'\ncuda_min = '12.0'\ncc_min = '5.0'\ncc_max = '9.0'";
    toml::from_str(text).unwrap()
}
