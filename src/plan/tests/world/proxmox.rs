//! Proxmox's hosts and guests, what labform sees of them, and how CAPMOX places a machine.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::Value;

use super::World;
use super::tasks::Task;
use crate::base::json::{items, text};
use crate::model::desired::Desired;
use crate::model::proxmox::rights::{Rights, Role};
use crate::model::proxmox::{
    self as seen, Drive, HardwareFacts, Mapping, Marker, Observation, ProxmoxState, Release, Storage, Vm, VmidState,
    Volume,
};

const HOST_MEMORY_MIB: u64 = 128 * 1024;
const NICS: u8 = 64;
pub const DISKS: &str = "local-lvm";

#[derive(Clone, Default)]
pub struct Proxmox {
    /// Whether each is online.
    hosts: BTreeMap<String, bool>,
    /// The hosts that went down, and have not yet started their VMs again.
    pending_boots: BTreeSet<String>,
    pub guests: BTreeMap<u32, Guest>,
    pub pools: BTreeSet<String>,
    pub tasks: Vec<Task>,
    /// labform cannot reach the API.
    pub is_unreachable: bool,
}

#[derive(Clone)]
pub struct Guest {
    pub vm: Vm,
    memory_mib: u64,
    tags: Vec<String>,
    pub is_running: bool,
    /// Only a VM that CAPMOX has made has one.
    pub address: Option<IpAddr>,
    /// Of a VM that labform has started itself.
    pub seeded_address: Option<IpAddr>,
}

impl Guest {
    /// Fit to be cloned, once it is a template.
    pub fn new(vmid: u32, host: &str, name: &str) -> Self {
        let disk = Volume { storage: DISKS.into(), name: format!("base-{vmid}-disk-0"), size_mib: Some(10 * 1024) };
        let vm = Vm {
            vmid,
            node: host.to_owned(),
            name: Some(name.to_owned()),
            has_agent: true,
            cpu: Some("x86-64-v2-AES".into()),
            boot_order: vec!["scsi0".into()],
            drives: [("scsi0".to_owned(), Drive::Disk(disk))].into(),
            identity: format!("{vmid}-{name}"),
            uuid: Some(format!("{vmid}-{name}")),
            ..Vm::default()
        };
        Self { vm, memory_mib: 2048, tags: Vec::new(), is_running: false, address: None, seeded_address: None }
    }
}

impl Proxmox {
    pub fn new(hosts: &[&str]) -> Self {
        Self { hosts: hosts.iter().map(|host| (host.to_string(), true)).collect(), ..Self::default() }
    }

    /// One that a person has made.
    pub fn add_template(&mut self, vmid: u32, host: &str, starts_on_boot: bool) {
        let vm = &mut self.guests.entry(vmid).or_insert(Guest::new(vmid, host, "ubuntu")).vm;
        (vm.is_template, vm.starts_on_boot) = (true, starts_on_boot);
    }

    /// Somebody else's VM.
    pub fn add_guest(&mut self, vmid: u32, host: &str, memory_mib: u64) {
        self.guests.insert(vmid, Guest { memory_mib, ..Guest::new(vmid, host, "other") });
    }

    pub fn is_online(&self, host: &str) -> bool {
        self.hosts[host]
    }

    pub(super) fn switch(&mut self, host: &str, is_online: bool) {
        self.hosts.insert(host.to_owned(), is_online);
        if !is_online {
            self.guests.values_mut().filter(|guest| guest.vm.node == host).for_each(|guest| guest.is_running = false);
            self.pending_boots.insert(host.to_owned());
        }
        if self.is_quorate() {
            let booted: Vec<_> = self.pending_boots.extract_if(.., |host| self.hosts[host]).collect();
            for guest in self.guests.values_mut().filter(|guest| booted.contains(&guest.vm.node)) {
                guest.is_running = guest.vm.starts_on_boot && !guest.vm.is_template;
            }
        }
    }

    pub(super) fn start_machines(&mut self) {
        let machines = self.guests.values_mut().filter(|guest| guest.address.is_some());
        machines.for_each(|guest| guest.is_running = self.hosts[&guest.vm.node]);
    }

    pub fn is_quorate(&self) -> bool {
        2 * self.hosts.values().filter(|is_online| **is_online).count() > self.hosts.len()
    }

    /// As CAPMOX counts it: every guest but templates, whether it runs or not.
    pub fn free_memory_mib(&self, host: &str) -> u64 {
        let guests = self.guests.values().filter(|guest| guest.vm.node == host && !guest.vm.is_template);
        HOST_MEMORY_MIB.saturating_sub(guests.map(|guest| guest.memory_mib).sum())
    }

    /// Makes the VM for a ProxmoxMachine with this spec.
    pub(super) fn clone_machine(&mut self, name: &str, spec: &Value, address: Option<IpAddr>) -> Option<&Guest> {
        let number = |value: &Value| value.as_u64().map(|number| number as u32);
        let template = &self.guests.get(&number(&spec["templateID"])?)?.vm;
        let is_usable = template.is_template && template.lock.is_none() && template.node == text(&spec["sourceNode"]);
        let (allowed, memory_mib) = (items(&spec["allowedNodes"]).iter().map(text), spec["memoryMiB"].as_u64()?);
        // One allowed host that is offline fails the whole attempt.
        if !is_usable || !self.is_quorate() || !allowed.clone().chain([&*template.node]).all(|host| self.hosts[host]) {
            return None;
        }
        let host = allowed.clone().find(|host| self.free_memory_mib(host) >= memory_mib)?;
        let range = &spec["vmIDRange"];
        let mut vmids = number(&range["start"]).unwrap_or(100)..=number(&range["end"]).unwrap_or(u32::MAX);
        let vmid = vmids.find(|vmid| !self.guests.contains_key(vmid))?;
        let tags = items(&spec["tags"]).iter().map(|tag| text(tag).to_owned()).collect();
        let mut guest = Guest { memory_mib, tags, address, is_running: true, ..Guest::new(vmid, host, name) };
        (guest.vm.starts_on_boot, guest.vm.devices) = (template.starts_on_boot, template.devices.clone());
        Some(self.guests.entry(vmid).or_insert(guest))
    }

    /// Each host has two CPU types, and more devices of the mapping `nic` than any lab here needs.
    fn hardware(&self) -> HardwareFacts {
        let addresses: Vec<String> = (0..NICS).map(|slot| format!("0000:{slot:02x}:00.0")).collect();
        let devices = self.hosts.keys().map(|host| (host.clone(), addresses.clone())).collect();
        let models = || Ok(["host", "x86-64-v2-AES"].map(String::from).into());
        let running = self.guests.values().filter(|guest| guest.is_running && !guest.vm.devices.is_empty());
        HardwareFacts {
            mappings: Some(Ok([("nic".to_owned(), Mapping { devices, is_mediated: false })].into())),
            held: running.map(|Guest { vm, .. }| (vm.vmid, vm.devices.values().cloned().collect())).collect(),
            cpu_models: self.hosts.keys().map(|host| (host.clone(), models())).collect(),
            capmox_rights: None,
        }
    }

    pub(super) fn observe(&self, desired: &Desired) -> ProxmoxState {
        let Some(wanted) = &desired.proxmox else { return ProxmoxState::Unused };
        if self.is_unreachable {
            return ProxmoxState::Unknown("Proxmox does not answer".into());
        }
        let suffix = Marker::name_suffix(&desired.lab);
        let is_named_as_ours = |guest: &&Guest| guest.vm.name.as_ref().is_some_and(|name| name.ends_with(&suffix));
        let ours = self.guests.values().filter(is_named_as_ours).map(|guest| &guest.vm.vmid);
        let declared = wanted.templates.values().flat_map(|template| template.vmids.values());
        let declared = declared.chain(wanted.management.iter().map(|management| &management.vmid));
        let slot = |vmid: u32| match self.guests.get(&vmid) {
            Some(Guest { vm, .. }) if !self.hosts[&vm.node] => Err(format!("node {} is offline", vm.node)),
            Some(Guest { vm, .. }) => Ok(VmidState::Vm(Box::new(vm.clone()))),
            None => Ok(VmidState::Free),
        };
        let listed = |Guest { vm, memory_mib, tags, is_running, .. }: &Guest| seen::Guest {
            node: vm.node.clone(),
            name: vm.name.clone(),
            is_template: vm.is_template,
            memory_mib: *memory_mib,
            tags: tags.clone(),
            is_running: *is_running,
            ..seen::Guest::default()
        };
        // labform also reads an untagged VM whose VMID a machine or a claim names.
        let is_readable =
            |guest: &&Guest| !guest.vm.is_template && guest.vm.marker.is_none() && self.hosts[&guest.vm.node];
        let privileges = [Role::labform, Role::capmox]
            .into_iter()
            .flat_map(|role| role(Release::LATEST).privileges)
            .map(|each| (each.name.to_owned(), true));
        let everywhere: BTreeMap<_, _> = privileges.chain([("Mapping.Use".to_owned(), true)]).collect();
        let granted =
            ["/", "/nodes", "/vms", "/storage", "/sdn", "/pool"].map(|path| (path.into(), everywhere.clone()));
        ProxmoxState::Observed(Observation {
            cluster: Some("pve".into()),
            quorate: self.is_quorate(),
            release: Release::LATEST,
            rights: Rights { token: "labform@pve!labform".into(), granted: granted.into() },
            nodes: self.hosts.iter().map(|(name, is_online)| (name.clone(), node(name, *is_online))).collect(),
            guests: Ok(self.guests.iter().map(|(vmid, guest)| (*vmid, listed(guest))).collect()),
            pools: Ok(self.pools.clone()),
            vmids: ours.chain(declared).map(|vmid| (*vmid, slot(*vmid))).collect(),
            machine_vms: self
                .guests
                .values()
                .filter(is_readable)
                .map(|guest| (guest.vm.vmid, guest.vm.clone().into()))
                .collect(),
            hardware: self.hardware(),
        })
    }
}

fn node(name: &str, online: bool) -> seen::Node {
    if !online {
        let why = format!("node {name} is offline");
        let (memory_mib, storages, bridges) = (Err(why.clone()), Err(why.clone()), Err(why));
        return seen::Node { address: None, online, memory_mib, cpus: None, storages, bridges };
    }
    let storage = |kind: &str, content: &[&str]| Storage {
        kind: kind.into(),
        content: content.iter().map(ToString::to_string).collect(),
        active: true,
        shared: false,
        thin: true,
        total_gib: 4096,
        free_gib: 4096,
    };
    let storages =
        [(DISKS.into(), storage("lvmthin", &["images"])), ("local".into(), storage("dir", &["iso", "import"]))];
    let bridges = [("vmbr0".to_owned(), seen::Bridge::default())];
    seen::Node {
        cpus: None,
        address: None,
        online,
        memory_mib: Ok(HOST_MEMORY_MIB),
        storages: Ok(storages.into()),
        bridges: Ok(bridges.into()),
    }
}

impl World {
    /// For a change from outside.
    pub fn proxmox_mut(&mut self) -> &mut Proxmox {
        self.serial += 1;
        self.proxmox.as_mut().expect("this world has Proxmox")
    }
}
