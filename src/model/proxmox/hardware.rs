//! The hardware that a variant adds to its base.

use std::fmt;

use crate::base::text::list;

/// Programs that are built for x86-64-v2 crash on these. The first is the default.
pub const OLD_CPU_TYPES: [&str; 4] = ["kvm64", "kvm32", "qemu64", "qemu32"];

/// Marks store it, and the places that it is attached in reach machines, so both are frozen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub cpu: Option<String>,
    pub disks_gib: Vec<u64>,
    /// The names of resource mappings.
    pub pci: Vec<String>,
}

impl Hardware {
    /// Each disk with its key in a VM's configuration. `scsi0` is left to the boot disk.
    pub fn disks(&self) -> impl Iterator<Item = (String, u64)> {
        self.disks_gib.iter().enumerate().map(|(i, gib)| (format!("scsi{}", i + 1), *gib))
    }

    /// Each mapping with its key.
    pub fn devices(&self) -> impl Iterator<Item = (String, &str)> {
        self.pci.iter().enumerate().map(|(i, mapping)| (format!("hostpci{i}"), mapping.as_str()))
    }

    pub fn size_gib(&self) -> u64 {
        self.disks_gib.iter().copied().fold(0, u64::saturating_add)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Such as "CPU host, a disk of 100Gi, PCI device gpu".
impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = self.cpu.iter().map(|cpu| format!("CPU {cpu}"));
        let disks = self.disks_gib.iter().map(|gib| format!("a disk of {gib}Gi"));
        let devices = self.pci.iter().map(|mapping| format!("PCI device {mapping}"));
        match self.is_empty() {
            true => f.write_str("no added hardware"),
            false => f.write_str(&list(cpu.chain(disks).chain(devices))),
        }
    }
}
