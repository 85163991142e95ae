//! Devices that a host passes through to a VM.

use std::collections::BTreeMap;

/// One `hostpci` or `usb` entry of a VM.
#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    /// With `is_mediated`, the VM takes a share of the device, and others may take more.
    Pci {
        mapping: String,
        is_mediated: bool,
    },
    Usb {
        mapping: String,
    },
    /// An address on the host, which only root may give to a VM or clone.
    Raw {
        address: String,
    },
}

impl Device {
    pub fn pci(mapping: &str) -> Self {
        Device::Pci { mapping: mapping.to_owned(), is_mediated: false }
    }

    pub fn pci_mapping(&self) -> Option<&str> {
        if let Device::Pci { mapping, .. } = self { Some(mapping) } else { None }
    }

    /// The mapping of which it takes one whole device.
    pub fn whole_of(&self) -> Option<&str> {
        if let Device::Pci { mapping, is_mediated: false } = self { Some(mapping) } else { None }
    }
}

/// A PCI resource mapping.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    /// By node, the address of each device. One with several functions has them separated by `;`.
    pub devices: BTreeMap<String, Vec<String>>,
    /// Whether it is meant for mediated devices.
    pub is_mediated: bool,
}

impl Mapping {
    pub fn on(&self, node: &str) -> &[String] {
        self.devices.get(node).map_or(&[], Vec::as_slice)
    }
}

/// Whether two PCI addresses have a function in common. The domain may be left out, and no function means all.
pub fn overlap(one: &str, other: &str) -> bool {
    fn split(address: &str) -> (&str, Option<&str>) {
        let address = address.strip_prefix("0000:").unwrap_or(address);
        address.split_once('.').map_or((address, None), |(slot, function)| (slot, Some(function)))
    }
    one.split(';').map(split).any(|(slot, function)| {
        let meets = |(its_slot, its_function): (&str, Option<&str>)| {
            slot.eq_ignore_ascii_case(its_slot) && function.zip(its_function).is_none_or(|(a, b)| a == b)
        };
        other.split(';').map(split).any(meets)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_overlap_in_every_form_that_proxmox_takes() {
        for same in ["0000:01:00.0", "01:00.0", "01:00", "0000:02:00.0;0000:01:00.0"] {
            assert!(overlap("0000:01:00.0", same) && overlap(same, "0000:01:00.0"), "{same}");
        }
        for other in ["0000:01:00.1", "0001:01:00.0", "02:00", "1-2.3"] {
            assert!(!overlap("0000:01:00.0", other), "{other}");
        }
    }
}
