//! NVML lists cards and their free memory without opening a context on them.

use std::path::Path;

use nvml_wrapper::{Device, Nvml};

use super::card::{Card, Driver, Mig, cuda_version, major_minor};
use super::pci;

/// Returns the driver, the cards and their MIG instances, or `None` if NVML does not start.
/// NVML refuses to start when its version differs from the kernel module's.
pub fn query(library: &Path) -> Option<(Driver, Vec<Card>, Vec<Card>)> {
    let nvml = Nvml::builder().lib_path(library.as_os_str()).init().ok()?;
    let driver = Driver {
        version: nvml.sys_driver_version().ok().and_then(|version| version.parse().ok()),
        cuda: nvml.sys_cuda_driver_version().ok().and_then(cuda_version),
    };
    // A card that a cgroup hides has an index, but no handle.
    let devices =
        (0..nvml.device_count().ok()?).filter_map(|index| Some((index, nvml.device_by_index(index).ok()?)));
    let (mut cards, mut instances) = (Vec::new(), Vec::new());
    for (index, device) in devices {
        let whole = card(&nvml, index, &device);
        // The count includes empty slots. With MIG off, every slot is empty.
        for slot in 0..device.mig_device_count().unwrap_or(0) {
            let Ok(mig_device) = device.mig_device_by_index(slot) else { continue };
            instances.extend(instance(&nvml, &whole, slot, &mig_device));
        }
        cards.push(whole);
    }
    Some((driver, cards, instances))
}

#[expect(unsafe_code, reason = "the wrapper has no safe form of these calls")]
fn instance(nvml: &Nvml, whole: &Card, slot: u32, device: &Device) -> Option<Card> {
    let calls = [&nvml.lib().nvmlDeviceGetGpuInstanceId, &nvml.lib().nvmlDeviceGetComputeInstanceId];
    let [gpu, compute] = calls.map(|call| {
        let mut id = 0;
        // SAFETY: the handle lives as long as `device`, and the call writes one integer.
        (unsafe { call.as_ref().ok()?(device.handle(), &raw mut id) } == 0).then_some(id)
    });
    let mig = Some(Mig { device: slot, gpu_instance: gpu?, compute_instance: compute? });
    let Card { name, uuid, free_memory, total_memory, .. } = card(nvml, whole.index, device);
    Some(Card { name, uuid, free_memory, total_memory, mig, ..whole.clone() })
}

fn card(nvml: &Nvml, index: u32, device: &Device) -> Card {
    let (free_memory, total_memory) = memory(nvml, device).unzip();
    Card {
        index,
        name: device.name().unwrap_or_else(|_| "Unknown".into()),
        uuid: device.uuid().ok(),
        minor: device.minor_number().ok(),
        pci: device.pci_info().ok().and_then(|info| pci::address(&info.bus_id)),
        capability: device.cuda_compute_capability().ok().and_then(|cc| major_minor(cc.major, cc.minor)),
        free_memory,
        total_memory,
        mig: None,
    }
}

/// `Device::memory_info` needs a call that the last drivers for Kepler and Fermi lack.
#[expect(unsafe_code, reason = "the wrapper has no safe form of the first version of this call")]
fn memory(nvml: &Nvml, device: &Device) -> Option<(u64, u64)> {
    let get = nvml.lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
    // SAFETY: the handle lives as long as `device`, and the call fills a struct of plain integers.
    unsafe {
        let mut memory = std::mem::zeroed();
        (get(device.handle(), &raw mut memory) == 0).then_some((memory.free, memory.total))
    }
}
