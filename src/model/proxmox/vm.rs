//! What sits on one VMID, in the detail that templates and machines need.

use std::collections::BTreeMap;

use super::device::Device;
use super::hardware::Hardware;
use super::management::ManagementMark;
use super::marker::Marker;
use super::storage::Storage;

#[derive(Clone, Debug, PartialEq)]
pub enum VmidState {
    /// Proxmox itself says so; a list that lacks the VMID would not prove it.
    Free,
    /// Taken by a guest that the token may not see.
    Hidden,
    Container {
        node: String,
    },
    Vm(Box<Vm>),
}

impl VmidState {
    pub fn vm(&self) -> Option<&Vm> {
        if let VmidState::Vm(vm) = self { Some(vm) } else { None }
    }

    /// What holds the VMID, to complete "9101 is …".
    pub fn occupant(&self) -> String {
        match self {
            VmidState::Free => "free".to_owned(),
            VmidState::Hidden => "a guest that the token may not see".to_owned(),
            VmidState::Container { node } => format!("a container on {node}"),
            VmidState::Vm(vm) => {
                let noun = if vm.is_template { "template" } else { "VM" };
                match (&vm.marker, &vm.name) {
                    _ if let Some(mark) = &vm.management => format!("the management VM of lab {}", mark.lab),
                    (Some(marker), _) => format!("a {noun} of lab {} on {}", marker.lab, vm.node),
                    (None, Some(name)) => format!("the {noun} `{name}` on {}", vm.node),
                    (None, None) => format!("a {noun} on {}", vm.node),
                }
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    pub vmid: u32,
    pub node: String,
    pub name: Option<String>,
    pub is_template: bool,
    pub protected: bool,
    pub starts_on_boot: bool,
    /// Of its SMBIOS, in lower case.
    pub uuid: Option<String>,
    pub has_agent: bool,
    pub has_tags: bool,
    pub network_devices: usize,
    /// The CPU type, if one is set.
    pub cpu: Option<String>,
    pub cores: Option<u64>,
    pub memory_mib: Option<u64>,
    /// Of `net0`: its MAC address, and its bridge with the VLAN tag.
    pub mac: Option<String>,
    pub bridge: Option<(String, Option<u32>)>,
    /// The devices of `boot: order=…`; empty when `boot` is unset or in its old form.
    pub boot_order: Vec<String>,
    /// By key, such as `scsi0`.
    pub drives: BTreeMap<String, Drive>,
    /// By key, such as `hostpci0`.
    pub devices: BTreeMap<String, Device>,
    pub lock: Option<Lock>,
    /// Only one that was written for this VMID: clones inherit their template's.
    pub marker: Option<Marker>,
    /// Whether labform began to delete it, so that disks may be gone.
    pub retiring: bool,
    /// Whether its guest has finished its bake.
    pub is_baked: bool,
    pub management: Option<ManagementMark>,
    /// Changes when the VM is made anew or gets another disk, and not when it is edited.
    pub identity: String,
    /// Proxmox's checksum of the configuration, which guards an edit.
    pub digest: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    /// Such as `clone`.
    pub kind: String,
    /// Whether the task that took it is gone. Only root can clear it then.
    pub abandoned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Drive {
    Disk(Volume),
    CloudInit(Volume),
    /// A CD drive with an ISO, or the host's own drive.
    Medium(Volume),
    Empty,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// Empty for a path on the host.
    pub storage: String,
    pub name: String,
    pub size_mib: Option<u64>,
}

impl Drive {
    pub fn volume(&self) -> Option<&Volume> {
        match self {
            Drive::Disk(volume) | Drive::CloudInit(volume) | Drive::Medium(volume) => Some(volume),
            Drive::Empty => None,
        }
    }
}

impl Vm {
    pub fn disks(&self) -> impl Iterator<Item = (&str, &Volume)> {
        self.drives.iter().filter_map(|(key, drive)| match drive {
            Drive::Disk(volume) => Some((key.as_str(), volume)),
            Drive::CloudInit(_) | Drive::Medium(_) | Drive::Empty => None,
        })
    }

    pub fn boot_disk(&self) -> Option<(&str, &Volume)> {
        let in_order = self.boot_order.iter().find_map(|device| self.disks().find(|(key, _)| key == device));
        in_order.or_else(|| self.base_disks().max_by_key(|(_, volume)| volume.size_mib))
    }

    /// Its disks, without those that it was given as a variant.
    pub fn base_disks(&self) -> impl Iterator<Item = (&str, &Volume)> {
        let added = || self.added_hardware().into_iter().flat_map(Hardware::disks);
        self.disks().filter(move |(key, _)| !added().any(|(slot, _)| slot == *key))
    }

    /// What its mark says, if it is a variant.
    pub fn added_hardware(&self) -> Option<&Hardware> {
        self.marker.as_ref()?.content.hardware()
    }

    /// The settings that would give it the part of `hardware` that it lacks, with new disks in `storage`.
    pub fn lacking(&self, hardware: &Hardware, storage: &str) -> Vec<(String, String)> {
        let cpu = hardware.cpu.iter().filter(|cpu| self.cpu.as_ref() != Some(cpu));
        let disks = hardware.disks().filter(|(key, _)| !matches!(self.drives.get(key), Some(Drive::Disk(_))));
        let devices = hardware
            .devices()
            .filter(|(key, mapping)| self.devices.get(key).and_then(Device::pci_mapping) != Some(mapping));
        cpu.map(|cpu| ("cpu".to_owned(), cpu.clone()))
            .chain(disks.map(|(key, gib)| (key, format!("{storage}:{gib},discard=on"))))
            .chain(devices.map(|(key, mapping)| (key, format!("mapping={mapping}"))))
            .collect()
    }

    pub fn has(&self, hardware: &Hardware) -> bool {
        self.lacking(hardware, "").is_empty()
    }

    /// What a variant of it records. A template that a person made is its own beginning.
    pub fn lineage(&self) -> String {
        self.marker.as_ref().map_or_else(|| self.identity.clone(), |marker| marker.content.lineage())
    }

    pub fn size_gib(&self) -> u64 {
        self.disks().filter_map(|(_, volume)| volume.size_mib).fold(0, u64::saturating_add).div_ceil(1024)
    }

    /// A storage that holds one of its own volumes, and is disabled or down. Proxmox would destroy the VM all the
    /// same, and leave that volume behind.
    pub fn inactive_storage(&self, storages: &BTreeMap<String, Storage>) -> Option<&str> {
        let own = self.drives.values().filter_map(|drive| match drive {
            Drive::Disk(volume) | Drive::CloudInit(volume) => Some(volume.storage.as_str()),
            Drive::Medium(_) | Drive::Empty => None,
        });
        own.filter(|name| !name.is_empty()).find(|&name| !storages.get(name).is_some_and(|storage| storage.active))
    }

    pub fn marker_of(&self, lab: &str) -> Option<&Marker> {
        self.marker.as_ref().filter(|marker| marker.lab == lab)
    }

    pub fn management_of(&self, lab: &str) -> Option<&ManagementMark> {
        self.management.as_ref().filter(|mark| mark.lab == lab && !self.is_template)
    }

    /// Whether this ISO is in its first CD drive.
    pub fn has_iso(&self, name: &str) -> bool {
        matches!(self.drives.get("ide0"), Some(Drive::Medium(volume)) if volume.name.strip_prefix("iso/") == Some(name))
    }

    /// Whether this is the placeholder that Proxmox writes while it makes or destroys a VM. It names no owner.
    pub fn is_stub(&self) -> bool {
        self.lock.is_some() && self.name.is_none() && self.drives.is_empty()
    }

    /// A disk that an interrupted conversion did not reach: Proxmox sets the flag first and renames disks after.
    pub fn unconverted_disk(&self, storages: &BTreeMap<String, Storage>) -> Option<&str> {
        let unconverted = |volume: &Volume| {
            let file = volume.name.rsplit('/').next().unwrap_or_default();
            file.starts_with("vm-") && storages.get(&volume.storage).is_some_and(Storage::has_base_images)
        };
        self.disks().find(|(_, volume)| unconverted(volume)).map(|(key, _)| key)
    }

    /// What is wrong and what root must run, if a dead task left its lock behind.
    pub fn abandoned_lock(&self) -> Option<(String, String)> {
        let Vm { vmid, node, .. } = self;
        let kind = &self.lock.as_ref().filter(|lock| lock.abandoned)?.kind;
        let problem = format!("VM {vmid} on {node} is locked ({kind}) by a task that no longer runs");
        let is_unfinished_management = self.management.as_ref().is_some_and(|mark| !mark.is_ready);
        let half_made = self.is_stub() || ((self.marker.is_some() || is_unfinished_management) && kind != "migrate");
        let destroy = format!(" && qm destroy {vmid} --destroy-unreferenced-disks 1");
        let fix = format!("as root on {node}, run: qm unlock {vmid}{}", if half_made { &destroy } else { "" });
        Some((problem, fix))
    }
}
