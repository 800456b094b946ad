//! Findings about cards that are not bound to NVIDIA's driver.

use itertools::Itertools;

use super::{Finding, Level};
use crate::gpu::host::Host;
use crate::gpu::pci::{Controller, DEVICES};

pub fn findings(host: &Host) -> Vec<Finding> {
    let controllers = Controller::all(&host.root).into_iter().filter(Controller::is_nvidia).collect_vec();
    let level = Level::problem_unless(!host.cards.is_empty());
    if let Some(finding) = switched_off(host, level) {
        return vec![finding];
    }
    let mut findings = Vec::new();
    for Controller { address, driver, .. } in &controllers {
        match driver.as_deref() {
            Some("nvidia") => {}
            Some(holder @ ("vfio-pci" | "pci-stub")) => {
                findings.extend([passthrough(host, address, holder, level), iommu(host, address)]);
            }
            None if !host.root.has("/sys/module/nouveau") => findings.push(unbound(host, address, level)),
            None => findings.push(other_driver(address, "nouveau", level)),
            Some(holder) => findings.push(other_driver(address, holder, level)),
        }
    }
    if host.cards.is_empty() && findings.is_empty() {
        findings.push(no_card(host, !controllers.is_empty()));
    }
    findings
}

fn no_card(host: &Host, is_on_bus: bool) -> Finding {
    if is_on_bus {
        let text = "the driver holds a card, but offers none to this process";
        return Finding::new("no-gpu", Level::Missing, text)
            .remedy("ask the job scheduler or the container for a GPU; otherwise read `dmesg | grep NVRM`");
    }
    let remedy = if Controller::all(&host.root).iter().any(Controller::is_integrated_screen) {
        "if this is an Optimus laptop, its card may be switched off: try `prime-select on-demand`, or the firmware's settings"
    } else {
        "building images and compiling need none; to run kernels, use a machine that has one"
    };
    Finding::new("no-gpu", Level::Missing, "this machine has no NVIDIA GPU").remedy(remedy)
}

/// Bumblebee unloads the driver and cuts the card's power between uses.
fn switched_off(host: &Host, level: Level) -> Option<Finding> {
    let is_off = host.root.text("/proc/acpi/bbswitch").is_some_and(|state| state.ends_with("OFF"));
    if host.program("optirun").is_some() && (is_off || (host.is_optimus() && host.driver.version.is_none())) {
        let text = "Bumblebee keeps the card switched off until it is asked for";
        let remedy = "put `optirun --no-xorg` before the command, as in `optirun --no-xorg cudaimg doctor`";
        return Some(Finding::new("bumblebee", level, text).remedy(remedy));
    }
    is_off.then(|| {
        Finding::new("optimus-off", level, "the Optimus card is powered off")
            .remedy("run `echo ON | sudo tee /proc/acpi/bbswitch`, then `sudo modprobe nvidia`")
    })
}

fn other_driver(address: &str, holder: &str, level: Level) -> Finding {
    let id = if holder == "nouveau" { "nouveau" } else { "other-driver" };
    Finding::new(id, level, format!("{holder} is loaded for the card at {address}, and cannot run CUDA")).remedy(format!(
        "install NVIDIA's driver, put `blacklist {holder}` in a file under /etc/modprobe.d, rebuild the initramfs and reboot"
    ))
}

fn unbound(host: &Host, address: &str, level: Level) -> Finding {
    let remedy = match &host.driver.version {
        Some(version) => format!("driver {version} did not take it: `dmesg | grep NVRM` says which driver it needs"),
        None => "install NVIDIA's driver and run `sudo modprobe nvidia`; under Secure Boot the module must be signed".into(),
    };
    Finding::new("no-driver", level, format!("no driver holds the card at {address}")).remedy(remedy)
}

fn passthrough(host: &Host, address: &str, holder: &str, level: Level) -> Finding {
    // The kernel treats `-` and `_` alike in a module's name.
    let names_holder = |file: &String| {
        let text = host.root.text(file).unwrap_or_default().replace('_', "-");
        text.lines().any(|line| !line.trim_start().starts_with('#') && line.contains(holder))
    };
    let options =
        host.root.names("/etc/modprobe.d").into_iter().map(|name| format!("/etc/modprobe.d/{name}"));
    let places = ["/proc/cmdline".to_owned(), format!("{DEVICES}/{address}/driver_override")];
    let undo = match places.into_iter().chain(options).filter(names_holder).join(" and ") {
        places if places.is_empty() => "stop the machine that has it".to_owned(),
        places => format!("take {holder} out of {places}, and reboot"),
    };
    let text = format!("{holder} reserves the card at {address} for a virtual machine");
    Finding::new("passthrough", level, text)
        .remedy(format!("run cudaimg inside that machine; to use the card here, {undo}"))
}

fn iommu(host: &Host, address: &str) -> Finding {
    let link = format!("{DEVICES}/{address}/iommu_group");
    let Some(group) = host.root.link_name(&link) else {
        let text = "the IOMMU is off, so no virtual machine can take the card";
        return Finding::new("iommu", Level::Warning, text)
            .remedy("turn on VT-d or AMD-Vi in the firmware, and on Intel boot with intel_iommu=on");
    };
    let others =
        host.root.names(format!("{link}/devices")).into_iter().filter(|other| other != address).join(", ");
    let members = if others.is_empty() { "alone".to_owned() } else { format!("with {others}") };
    Finding::new("iommu", Level::Note, format!("the IOMMU is on; the card is in group {group}, {members}"))
}

#[cfg(test)]
mod tests {
    use super::super::Level::*;
    use crate::gpu::doctor::assert_found;
    use crate::gpu::testing::{ADDRESS, Machine};

    #[test]
    fn nouveau_matters_only_where_it_is_in_the_way() {
        let unbound = Machine::bare();
        unbound.controller(ADDRESS, "0x10de", None);
        let loaded = |machine: Machine| machine.file("/sys/module/nouveau/refcnt", "0").host().findings();
        assert_found(&loaded(unbound), &[("nouveau", Problem)], ADDRESS);
        assert_found(&loaded(Machine::working()), &[], "");
    }

    #[test]
    fn passthrough_of_a_second_card_is_a_warning_that_names_its_setting() {
        let machine = Machine::working();
        machine.controller("0000:02:00.0", "0x10de", Some("vfio-pci"));
        machine
            .file("/etc/modprobe.d/vm.conf", "options vfio_pci ids=10de:1eb8")
            .file("/etc/modprobe.d/a.conf", "# vfio-pci");
        machine.file("/sys/kernel/iommu_groups/7/devices/0000:02:00.1", "");
        machine.link("/sys/bus/pci/devices/0000:02:00.0/iommu_group", "../../../../kernel/iommu_groups/7");
        for text in ["out of /etc/modprobe.d/vm.conf,", "group 7, with 0000:02:00.1"] {
            assert_found(&machine.host().findings(), &[("passthrough", Warning), ("iommu", Note)], text);
        }
    }

    #[test]
    fn a_card_that_optirun_has_powered_has_no_findings() {
        let under_optirun = Machine::working();
        under_optirun.file("/usr/bin/optirun", "").file("/proc/acpi/bbswitch", "0000:01:00.0 ON\n");
        assert_found(&under_optirun.host().findings(), &[], "");
    }
}
