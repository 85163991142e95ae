//! What the clones of a template get from it beyond a boot disk, whether the template exists or has yet to be made.

use super::device::Device;
use super::hardware::Hardware;
use super::observed::Observation;
use super::release::Release;
use super::vm::Vm;
use super::wanted::{TemplateOrigin, WantedProxmox, WantedTemplate};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fittings {
    pub cpu: Option<String>,
    /// Of all disks but the boot disk.
    pub disks_gib: u64,
    pub devices: Vec<Device>,
}

impl Fittings {
    /// Of the template with this VMID. What cannot be read counts as nothing.
    pub fn of(vmid: u32, wanted: &WantedProxmox, seen: &Observation) -> Self {
        let live = seen.template(vmid);
        let Some((template, node)) = wanted.declaring(vmid) else { return live.map(Self::of_vm).unwrap_or_default() };
        let TemplateOrigin::Variant { base, hardware } = &template.origin else {
            return Self::of_plain(template, vmid, seen);
        };
        if let Some(vm) = live.filter(|vm| vm.added_hardware() == Some(hardware) && vm.has(hardware)) {
            return Self::of_vm(vm);
        }
        let source = wanted.base_for(base, node);
        source.map(|(base, _, vmid)| Self::of_plain(base, vmid, seen)).unwrap_or_default().with(hardware)
    }

    pub fn with(mut self, hardware: &Hardware) -> Self {
        self.cpu = hardware.cpu.clone().or(self.cpu);
        self.disks_gib = self.disks_gib.saturating_add(hardware.size_gib());
        self.devices.extend(hardware.pci.iter().map(|mapping| Device::pci(mapping)));
        self
    }

    fn of_plain(template: &WantedTemplate, vmid: u32, seen: &Observation) -> Self {
        let original = || seen.template(*template.vmids.get(template.copied_from()?)?);
        seen.template(vmid).or_else(original).map(Self::of_vm).unwrap_or_default()
    }

    pub fn of_vm(vm: &Vm) -> Self {
        let boot = vm.boot_disk().map(|(key, _)| key);
        let sizes = vm.disks().filter(|(key, _)| Some(*key) != boot).filter_map(|(_, volume)| volume.size_mib);
        // Rounded down, so that the few MiB of an EFI disk count as none.
        let disks_gib = sizes.fold(0, u64::saturating_add) / 1024;
        Self { cpu: vm.cpu.clone(), disks_gib, devices: vm.devices.values().cloned().collect() }
    }

    pub fn pci_mappings(&self) -> impl Iterator<Item = &str> {
        self.devices.iter().filter_map(Device::pci_mapping)
    }

    /// The paths on which a token needs `Mapping.Use`, to give these to a VM or to clone it.
    pub fn mapping_paths(&self, release: Release) -> Vec<String> {
        let devices = self.devices.iter().filter_map(|device| match device {
            Device::Pci { mapping, .. } => Some(pci_path(mapping)),
            Device::Usb { mapping } => Some(format!("/mapping/usb/{mapping}")),
            Device::Raw { .. } => None,
        });
        let model = self.cpu.as_deref().and_then(cpu_path).filter(|_| release >= Release::MAPPED_CPU_MODELS);
        devices.chain(model).collect()
    }
}

/// Where the rights to a PCI mapping are given.
pub fn pci_path(mapping: &str) -> String {
    format!("/mapping/pci/{mapping}")
}

/// The same for a CPU type, if it is a custom one.
pub fn cpu_path(cpu: &str) -> Option<String> {
    cpu.strip_prefix("custom-").map(|model| format!("/mapping/cpu/{model}"))
}

/// Whether the lab needs rights of CAPMOX's token that one which was set up for a plain lab may lack.
pub fn asks_more_of_capmox(wanted: &WantedProxmox, seen: &Observation) -> bool {
    let mut vmids = wanted.templates.values().flat_map(|template| template.vmids.values());
    wanted.has_more_networks
        || vmids.any(|vmid| !Fittings::of(*vmid, wanted, seen).mapping_paths(seen.release).is_empty())
}
