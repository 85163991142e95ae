//! PCI resource mappings, and the devices that running VMs have taken from them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::World;
use super::guest::Guest;
use super::properties::{Properties, is_numbered};
use crate::sandbox::proxmox::refusal::{Outcome, die};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mapping {
    /// One entry for each device, such as `node=pve1,path=0000:01:00.0,id=10de:2204`.
    pub map: Vec<String>,
    /// Whether it is meant for mediated devices.
    pub mdev: bool,
}

impl Mapping {
    /// One device on each of these nodes. `number` keeps the addresses of two mappings apart.
    pub fn one_each<'a>(nodes: impl Iterator<Item = &'a str>, number: usize) -> Self {
        let entry = |node| format!("id=1234:5678,node={node},path=0000:{:02x}:00.0", number + 1);
        Self { map: nodes.map(entry).collect(), mdev: false }
    }

    fn addresses(&self, node: &str) -> Vec<String> {
        let entries = self.map.iter().map(|entry| Properties::parse(entry));
        entries
            .filter(|entry| entry.get("node") == Some(node))
            .filter_map(|entry| entry.get("path").map(Into::into))
            .collect()
    }
}

impl Guest {
    pub fn pci_devices(&self) -> impl Iterator<Item = (&String, Properties)> {
        let entries = self.config.iter().filter(|(key, _)| is_numbered(key, "hostpci"));
        entries.map(|(key, value)| (key, Properties::parse(value)))
    }
}

impl World {
    /// The addresses among which one `hostpci` entry may choose on a node.
    pub fn alternatives(&self, node: &str, device: &Properties) -> Vec<String> {
        match device.get("mapping") {
            Some(name) => self.mappings.get(name).map(|mapping| mapping.addresses(node)).unwrap_or_default(),
            None => vec![device.get("host").unwrap_or(&device.value).to_owned()],
        }
    }

    /// Fails if a VM that starts now would lack a device. Nothing is reserved until then, and a share of a mediated
    /// device reserves nothing.
    pub fn check_devices(&self, starting: &Guest) -> Outcome {
        let node = &starting.node;
        let running = self.guests.iter().filter(|(_, guest)| guest.running && guest.node == *node);
        let mut wishes = Vec::new();
        for (vmid, guest) in running {
            let whole = guest.pci_devices().filter(|(_, device)| device.get("mdev").is_none());
            wishes.extend(whole.map(|(_, device)| (self.alternatives(node, &device), *vmid)));
        }
        // Who got which is not kept, so those without a choice are served first.
        wishes.sort_by_key(|(alternatives, _)| alternatives.len());
        let mut taken: Vec<(String, u32)> = Vec::new();
        for (alternatives, vmid) in wishes {
            let free = alternatives.into_iter().find(|address| taken.iter().all(|(other, _)| other != address));
            taken.extend(free.map(|address| (address, vmid)));
        }
        let holder = |address: &str| taken.iter().find(|(other, _)| other == address).map(|(_, vmid)| vmid);
        let mut own = BTreeSet::new();
        for (key, device) in starting.pci_devices() {
            let alternatives = self.alternatives(node, &device);
            let free = alternatives.iter().find(|address| holder(address).is_none() && !own.contains(*address));
            match (&alternatives[..], free) {
                ([], _) => die!("PCI device mapping not found for '{}'", device.get("mapping").unwrap_or_default()),
                _ if device.get("mdev").is_some() => {}
                (_, Some(address)) => _ = own.insert(address.clone()),
                ([only], None) => match holder(only) {
                    Some(vmid) => die!("PCI device '{only}' already in use by VMID '{vmid}'"),
                    None => die!("device '{only}' assigned more than once"),
                },
                (_, None) => die!("could not find a free device for '{key}'"),
            }
        }
        Ok(())
    }
}
