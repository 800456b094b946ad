//! The display controllers on the PCI bus, whichever driver is bound to them.

use itertools::Itertools;

use super::root::Root;

pub const DEVICES: &str = "/sys/bus/pci/devices";
const NVIDIA: &str = "0x10de";
const DISPLAY_CLASS: &str = "0x03";
/// Intel and AMD make laptops' integrated GPUs. A server's console chip, from ASPEED or Matrox, must not count.
const INTEGRATED_VENDORS: [&str; 2] = ["0x8086", "0x1002"];

#[derive(Clone, Debug)]
pub struct Controller {
    pub address: String,
    vendor: String,
    /// The kernel driver that is bound to the controller.
    pub driver: Option<String>,
    boot_display: bool,
}

impl Controller {
    pub fn all(root: &Root) -> Vec<Self> {
        let controller = |address: String| {
            let attribute = |name| root.text(format!("{DEVICES}/{address}/{name}"));
            attribute("class").filter(|class| class.starts_with(DISPLAY_CLASS))?;
            Some(Self {
                vendor: attribute("vendor")?,
                driver: root.link_name(format!("{DEVICES}/{address}/driver")),
                boot_display: attribute("boot_vga").as_deref() == Some("1"),
                address,
            })
        };
        root.names(DEVICES).into_iter().filter_map(controller).collect()
    }

    pub fn is_nvidia(&self) -> bool {
        self.vendor == NVIDIA
    }

    /// Whether the controller is an integrated GPU that drives the screen.
    pub fn is_integrated_screen(&self) -> bool {
        self.boot_display && INTEGRATED_VENDORS.contains(&self.vendor.as_str())
    }
}

/// Converts a PCI address to sysfs's spelling. NVML has a longer domain, and old drivers a dot for a colon.
pub fn address(text: &str) -> Option<String> {
    let numbers = text.trim().split([':', '.']).map(|number| u32::from_str_radix(number, 16).ok());
    let (domain, bus, slot, function) = numbers.collect_tuple()?;
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", domain?, bus?, slot?, function?))
}

#[cfg(test)]
mod tests {
    use super::address;
    #[test]
    fn every_spelling_of_an_address_gives_that_of_sysfs() {
        for spelling in ["0000:0a:00.0", "00000000:0A:00.0", "0000:0a.00.0"] {
            assert_eq!(address(spelling).as_deref(), Some("0000:0a:00.0"));
        }
        assert_eq!(address("0"), None);
    }
}
