//! Findings about a loaded driver's library and device nodes.

use itertools::Itertools;
use rustix::fs::{Access, access};

use super::{Finding, Level};
use crate::gpu::Card;
use crate::gpu::host::{CONTROL_NODE, Host, UVM_NODE};
use crate::model::Platform;

/// Unified memory came with the driver of CUDA 6.0.
const FIRST_DRIVER_WITH_UVM: u32 = 331;

pub fn findings(host: &Host) -> Vec<Finding> {
    // WSL uses the Windows driver, which has none of these files.
    if host.is_wsl() || (host.cards.is_empty() && host.driver.version.is_none()) {
        return Vec::new();
    }
    [library(host), missing_nodes(host), inaccessible_nodes(host)].into_iter().flatten().collect()
}

fn library(host: &Host) -> Option<Finding> {
    let Some(first) = host.first_libcuda(Platform::host()) else {
        let text = "the kernel module is loaded, but there is no libcuda.so.1";
        return Some(Finding::new("no-libcuda", Level::Problem, text).remedy("install the driver's compute libraries (libcuda1 or libnvidia-compute), then run `sudo ldconfig`"));
    };
    let (module, version) = (host.driver.version.as_ref()?, first.version()?);
    if version == *module {
        return None;
    }
    let text = format!("{} is of driver {version}, but the kernel module is {module}", first.path.display());
    let matching = host.library(Platform::host(), "libcuda").filter(|best| *best != first);
    let finding = Finding::new("libcuda-mismatch", Level::problem_unless(matching.is_some()), text);
    Some(finding.remedy(match matching {
        Some(matching) => format!(
            "containers get {}; for other programs, take the first off the library path",
            matching.path.display()
        ),
        None => {
            "reboot if the driver was just upgraded; otherwise install one version of all its packages".into()
        }
    }))
}

fn missing_nodes(host: &Host) -> Option<Finding> {
    let has_uvm = host.driver.version.as_ref().is_none_or(|version| version.major() >= FIRST_DRIVER_WITH_UVM);
    let nodes = [CONTROL_NODE].into_iter().chain(has_uvm.then_some(UVM_NODE)).map(String::from);
    let missing =
        nodes.chain(host.cards.iter().map(Card::node)).filter(|node| !host.root.has(node)).join(", ");
    let minors = host.cards.iter().map(|card| format!(" -c {}", card.device_minor())).join("");
    // With -u, nvidia-modprobe creates the UVM module's nodes instead of a card's.
    let uvm = if has_uvm { " && nvidia-modprobe -u -c 0" } else { "" };
    (!missing.is_empty() && !host.cards.is_empty()).then(|| {
        Finding::new("missing-nodes", Level::Problem, format!("device nodes are missing: {missing}"))
            .remedy(format!("run `nvidia-modprobe{minors}{uvm}`"))
    })
}

fn inaccessible_nodes(host: &Host) -> Option<Finding> {
    let mut nodes = host.nodes(&host.cards, false);
    nodes.retain(|node| access(host.root.join(node), Access::READ_OK | Access::WRITE_OK).is_err());
    let closed = nodes.iter().map(|node| node.display()).join(", ");
    (!closed.is_empty()).then(|| {
        Finding::new("node-permission", Level::Problem, format!("you may not open {closed}"))
            .remedy("join the group that owns them, which is often `video`")
    })
}

#[cfg(test)]
mod tests {
    use super::super::Level::*;
    use super::*;
    use crate::gpu::doctor::assert_found;
    use crate::gpu::testing::Machine;

    #[test]
    fn a_mismatch_is_a_warning_if_a_matching_libcuda_exists() {
        let machine = Machine::working();
        machine.file("/sys/module/nvidia/version", "575.51.03\n");
        machine.library("/usr/local/nvidia/lib64", "libcuda.so.575.51.03", Platform::host());
        let expected = [("libcuda-mismatch", Warning)];
        assert_found(&machine.host().findings(), &expected, "containers get /usr/local/nvidia");
    }

    #[test]
    fn missing_nodes_are_named_but_old_drivers_need_no_uvm() {
        let machine = Machine::working();
        machine.remove("/dev/nvidia3").remove(UVM_NODE);
        for text in ["/dev/nvidia-uvm, /dev/nvidia3", "nvidia-modprobe -c 3 && nvidia-modprobe -u -c 0"] {
            assert_found(&machine.host().findings(), &[("missing-nodes", Problem)], text);
        }
        machine.file("/dev/nvidia3", "").file("/sys/module/nvidia/version", "304.137");
        assert!(missing_nodes(&machine.host()).is_none());
    }
}
