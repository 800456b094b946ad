//! Reads a machine's cards and driver from `/proc`, `/sys` and `/dev`.

use std::path::PathBuf;

use itertools::Itertools;

use super::card::{Card, Driver};
use super::pci::{self, Controller};
use super::root::Root;
use crate::model::Version;

const PROC_CARDS: &str = "/proc/driver/nvidia/gpus";
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";
pub const CONTROL_NODE: &str = "/dev/nvidiactl";
pub const UVM_NODE: &str = "/dev/nvidia-uvm";
const WSL_NODE: &str = "/dev/dxg";

/// A machine's NVIDIA cards and driver.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// The cards that the driver offers, in the order of `nvidia-smi`.
    pub cards: Vec<Card>,
    /// The MIG instances of all cards.
    pub instances: Vec<Card>,
    pub driver: Driver,
    pub(super) root: Root,
    pub(super) search: SearchPaths,
}

/// The folders of `LD_LIBRARY_PATH` and `PATH`.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    pub libraries: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
}

impl SearchPaths {
    pub fn of_environment() -> Self {
        let folders = |variable| {
            let value = std::env::var_os(variable).unwrap_or_default();
            std::env::split_paths(&value).filter(|folder| folder.is_absolute()).collect()
        };
        Self { libraries: folders("LD_LIBRARY_PATH"), programs: folders("PATH") }
    }
}

impl Host {
    /// Reads the files below `root`, and loads no library.
    pub(super) fn read(root: Root, search: SearchPaths) -> Self {
        let driver = Driver { version: module_version(&root), cuda: None };
        Self { cards: cards_in_proc(&root), instances: Vec::new(), driver, root, search }
    }

    /// Lists the existing device nodes that these cards need.
    pub fn nodes(&self, cards: &[Card], graphics: bool) -> Vec<PathBuf> {
        if cards.is_empty() {
            return Vec::new();
        }
        let mut nodes =
            [WSL_NODE, CONTROL_NODE, UVM_NODE, "/dev/nvidia-uvm-tools"].map(String::from).to_vec();
        nodes.extend(cards.iter().map(Card::node));
        nodes.extend(cards.iter().flat_map(|card| self.mig_nodes(card)));
        if graphics {
            nodes.push("/dev/nvidia-modeset".into());
            for address in cards.iter().filter_map(|card| card.pci.as_ref()) {
                let names = self.root.names(format!("{}/{address}/drm", pci::DEVICES));
                nodes.extend(names.iter().map(|name| format!("/dev/dri/{name}")));
            }
        }
        nodes.into_iter().unique().filter(|node| self.root.has(node)).map(PathBuf::from).collect()
    }

    /// Lists the devices that a program can use. MIG instances take the place of their card.
    pub fn usable(&self) -> Vec<Card> {
        let is_whole = |card: &&Card| self.instances.iter().all(|instance| instance.index != card.index);
        let devices = self.cards.iter().filter(is_whole).chain(&self.instances);
        devices.cloned().sorted_by_key(|card| card.index).collect()
    }

    /// Access to a MIG instance takes two capability nodes: its GPU instance's and its compute instance's.
    fn mig_nodes(&self, card: &Card) -> Vec<String> {
        let Some(mig) = card.mig else { return Vec::new() };
        let gpu = format!("gpu{}/gi{}", card.device_minor(), mig.gpu_instance);
        let capabilities = [format!("{gpu}/access "), format!("{gpu}/ci{}/access ", mig.compute_instance)];
        let minors = self.root.text(MIG_MINORS).unwrap_or_default();
        let minors = capabilities
            .iter()
            .filter_map(|capability| minors.lines().find_map(|line| line.strip_prefix(capability)));
        minors.map(|minor| format!("/dev/nvidia-caps/nvidia-cap{}", minor.trim())).collect()
    }

    /// Whether an integrated GPU drives the screen, so that the NVIDIA card renders by offload.
    pub fn is_optimus(&self) -> bool {
        let controllers = Controller::all(&self.root);
        controllers.iter().any(Controller::is_nvidia)
            && controllers.iter().any(Controller::is_integrated_screen)
    }

    pub fn is_wsl(&self) -> bool {
        self.root.has(WSL_NODE)
    }
}

fn module_version(root: &Root) -> Option<Version> {
    let text =
        root.text("/sys/module/nvidia/version").or_else(|| root.text("/proc/driver/nvidia/version"))?;
    // The open and the proprietary module word this line differently.
    let words = text.lines().next()?.split_whitespace();
    words.filter(|word| word.contains('.')).find_map(|word| word.parse().ok())
}

fn cards_in_proc(root: &Root) -> Vec<Card> {
    let texts = root.names(PROC_CARDS).into_iter();
    let texts = texts.filter_map(|name| root.text(format!("{PROC_CARDS}/{name}/information")));
    let offered = texts.filter(|text| field(text, "GPU Excluded") != Some("Yes"));
    let card = |(index, text): (u32, String)| Card {
        index,
        name: field(&text, "Model").unwrap_or("Unknown").to_owned(),
        // The UUID is all question marks until the card has been initialised.
        uuid: field(&text, "GPU UUID").filter(|uuid| !uuid.contains('?')).map(String::from),
        minor: field(&text, "Device Minor").and_then(|minor| minor.parse().ok()),
        pci: field(&text, "Bus Location").and_then(pci::address),
        ..Card::default()
    };
    (0..).zip(offered).map(card).collect()
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::testing::Machine;

    #[test]
    fn the_version_is_read_from_either_kind_of_module() {
        for line in [
            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  470.256.02  Thu May  2 14:37:44 UTC 2024",
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  470.256.02  Release Build",
        ] {
            let text = format!("{line}\nGCC version:  gcc version 12.2.0\n");
            let host = Machine::bare().file("/proc/driver/nvidia/version", text).host();
            assert_eq!(host.driver.version.unwrap().to_string(), "470.256.02");
        }
    }

    #[test]
    fn a_card_has_the_node_of_its_minor_not_of_its_index() {
        let machine = Machine::working();
        let host = machine.file("/dev/nvidia0", "").host();
        assert_eq!((host.cards[0].index, host.cards[0].pci.as_deref()), (0, Some("0000:01:00.0")));
        let expected = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia3"].map(PathBuf::from);
        assert_eq!(host.nodes(&host.cards, false), expected);
    }

    #[test]
    fn old_drivers_have_no_uvm_node_and_displays_need_more() {
        let machine = Machine::working();
        machine.remove(UVM_NODE).file("/dev/nvidia-modeset", "").file("/dev/dri/renderD129", "");
        let host = machine.file("/sys/bus/pci/devices/0000:01:00.0/drm/renderD129/dev", "226:129").host();
        let expected = ["/dev/nvidiactl", "/dev/nvidia3", "/dev/nvidia-modeset", "/dev/dri/renderD129"];
        assert_eq!(host.nodes(&host.cards, true), expected.map(PathBuf::from));
    }

    #[test]
    fn wsl_gets_its_card_by_uuid() {
        let machine = Machine::working();
        let host = machine.file(WSL_NODE, "").host();
        let variables = host.cuda_numbering(&host.cards, false);
        assert_eq!(variables, [("CUDA_VISIBLE_DEVICES", "GPU-0a1b2c3d".into())]);
    }

    #[test]
    fn excluded_cards_and_unknown_uuids_are_left_out() {
        let machine = Machine::bare();
        machine.file("/proc/driver/nvidia/gpus/0/information", "Model: A\nGPU Excluded:\t Yes\n");
        machine.file("/proc/driver/nvidia/gpus/1/information", "Model: B\nGPU UUID: \t GPU-????????-????\n");
        assert_eq!(machine.host().cards, [Card { name: "B".into(), ..Card::default() }]);
    }

    #[test]
    fn a_servers_console_chip_is_not_optimus() {
        let with_screen_on = |vendor| {
            let machine = Machine::working();
            machine.controller("0000:00:02.0", vendor, None);
            machine.file("/sys/bus/pci/devices/0000:00:02.0/boot_vga", "1\n").host().is_optimus()
        };
        assert!(with_screen_on("0x8086"));
        assert!(!with_screen_on("0x1a03"));
    }

    #[test]
    fn a_mig_instance_needs_its_cards_node_and_two_of_its_own() {
        let machine = Machine::working();
        let capabilities = "config 1\ngpu0/gi1/access 12\ngpu3/gi1/access 417\n\
                      gpu3/gi1/ci0/access 418\ngpu3/gi1/ci1/access 419\n";
        machine.file(MIG_MINORS, capabilities);
        for minor in [1, 12, 417, 418, 419] {
            machine.file(&format!("/dev/nvidia-caps/nvidia-cap{minor}"), "");
        }
        let host = machine.host();
        let mig = Some(crate::gpu::card::Mig { device: 0, gpu_instance: 1, compute_instance: 1 });
        let nodes = host.nodes(&[Card { mig, ..host.cards[0].clone() }], false);
        let own = ["/dev/nvidia3", "/dev/nvidia-caps/nvidia-cap417", "/dev/nvidia-caps/nvidia-cap419"];
        assert_eq!(nodes[2..], own.map(PathBuf::from));
    }
}
