//! A Proxmox cluster as it was seen.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::Value;

use super::device::{Device, Mapping};
use super::release::Release;
use super::rights::Rights;
use super::storage::Storage;
use super::vm::{Vm, VmidState};
use crate::base::json::{items, text};
use crate::model::known::Known;

/// Holds no figure that changes by itself, such as load or uptime: two equal observations mean nothing to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// The name of the Proxmox cluster; none for a standalone host.
    pub cluster: Option<String>,
    pub quorate: bool,
    /// Of the node that answered.
    pub release: Release,
    pub rights: Rights,
    /// Every node of the Proxmox cluster, declared or not.
    pub nodes: BTreeMap<String, Node>,
    /// Every VM and container by VMID; unknown when the token may not see them all.
    pub guests: Known<BTreeMap<u32, Guest>>,
    pub pools: Known<BTreeSet<String>>,
    /// A close look at the VMIDs that the manifest names, and at the VMs that are named like this lab's templates.
    pub vmids: BTreeMap<u32, Known<VmidState>>,
    /// The settings of this lab's machines' VMs, as far as they could be read.
    pub machine_vms: BTreeMap<u32, Arc<Vm>>,
    pub hardware: HardwareFacts,
}

/// What is read only for a lab whose templates or networks make it matter. `None` was not asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HardwareFacts {
    /// The PCI mappings that the token may see.
    pub mappings: Option<Known<BTreeMap<String, Mapping>>>,
    /// The devices of the running VMs on the nodes where the lab takes some, as far as they could be read.
    pub held: BTreeMap<u32, Vec<Device>>,
    /// By node, for those on which a variant sets one.
    pub cpu_models: BTreeMap<String, Known<BTreeSet<String>>>,
    /// Also `None` if the management cluster does not show which token CAPMOX has.
    pub capmox_rights: Option<Known<Rights>>,
}

impl Observation {
    pub fn is_online(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.online)
    }

    /// The VM on a VMID that was looked at closely.
    pub fn vm(&self, vmid: u32) -> Option<&Vm> {
        self.vmids.get(&vmid)?.as_ref().ok()?.vm()
    }

    /// Whether a VM or a container is known to run.
    pub fn is_running(&self, vmid: u32) -> bool {
        self.guests.as_ref().is_ok_and(|guests| guests.get(&vmid).is_some_and(|guest| guest.is_running))
    }

    /// Whether Proxmox has said that the VMID is free.
    pub fn is_free(&self, vmid: u32) -> bool {
        matches!(self.vmids.get(&vmid), Some(Ok(VmidState::Free)))
    }

    /// The VM template that CAPMOX finds with a `templateSelector`, if that is exactly one.
    pub fn selected_template(&self, selector: &Value) -> Option<(u32, &Guest)> {
        let tags: BTreeSet<String> = items(&selector["matchTags"]).iter().map(|tag| text(tag).to_lowercase()).collect();
        let is_exact = selector["matchPolicy"].as_str().is_none_or(|policy| policy == "exact");
        let mut matching = self.guests.as_ref().ok()?.iter().filter(|(_, guest)| {
            let has_all = tags.iter().all(|tag| guest.tags.contains(tag));
            guest.is_template && has_all && (!is_exact || guest.tags.len() == tags.len())
        });
        matching.next().filter(|_| matching.next().is_none()).map(|(vmid, guest)| (*vmid, guest))
    }

    pub fn template(&self, vmid: u32) -> Option<&Vm> {
        self.vm(vmid).filter(|vm| vm.is_template)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub address: Option<IpAddr>,
    pub online: bool,
    /// Unknown while the node is offline.
    pub memory_mib: Known<u64>,
    /// Its CPU threads. Proxmox reports them together with the memory.
    pub cpus: Option<u64>,
    /// The enabled ones. Like `bridges`, read for declared nodes only.
    pub storages: Known<BTreeMap<String, Storage>>,
    pub bridges: Known<BTreeMap<String, Bridge>>,
}

/// A bridge or an SDN vnet, with the host's own address on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bridge {
    pub address: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    /// None unless its configuration states one: it may take that of its ports.
    pub mtu: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guest {
    pub node: String,
    pub name: Option<String>,
    pub is_template: bool,
    pub is_container: bool,
    /// False also while its node is offline.
    pub is_running: bool,
    pub is_under_ha: bool,
    /// The configured maximum, which CAPMOX counts whether or not the guest runs.
    pub memory_mib: u64,
    /// In lower case.
    pub tags: Vec<String>,
}
