//! The choices behind a first manifest: which nodes, storages and template, and how many machines fit.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use super::bake::Bake;
use super::image::CloudImage;
use super::network::Network;
use crate::base::version::Version;
use crate::model::proxmox::{BAKED_DISK_GIB, Observation, Storage, Vm, VmidState};
use crate::model::spread::SAFE_HOSTS;
use crate::model::volumes::DEFAULT_OWNER;

/// The memory of the management VM and of each machine, in GiB. A host gets the first that it has room for.
const MEMORY: [(u64, u64); 3] = [(4, 4), (4, 3), (3, 2)];
/// Left to Proxmox itself, where there is a choice.
const HOST_GIB: u64 = 2;
const DISKS_GIB: [u64; 3] = [32, 20, 16];
const MAX_WORKERS_PER_NODE: u64 = 3;
/// Keeps the address range within a /24.
const MAX_NODES: usize = 32;
const OLDEST_MINOR: u32 = 30;

pub struct Outline {
    /// Whether this comes from a real Proxmox.
    pub is_observed: bool,
    pub cluster: Option<String>,
    /// The one that holds the template comes first.
    pub nodes: Vec<Host>,
    /// Nodes that cannot take part, each with the reason.
    pub left_out: Vec<(String, String)>,
    /// The template's name in Proxmox; none if there is no template.
    pub template: Option<String>,
    /// The version that the template's name states.
    pub version: Option<Version>,
    pub shared: bool,
    /// How many of the first nodes get a control-plane machine.
    pub control_plane_hosts: usize,
    /// Of the control plane and of each worker.
    pub memory_gib: u64,
    pub disk_gib: u64,
    pub network: Network,
    /// For a Proxmox without a Kubernetes template. Such a lab has the management VM too.
    pub bake: Option<Bake>,
    pub management: Management,
    pub vmid_range: Option<RangeInclusive<u32>>,
}

/// It is on the first node.
pub struct Management {
    pub vmid: u32,
    pub memory_gib: u64,
    /// How much memory that node lacks for it, a control plane, a worker and one more during a rollout.
    pub lacking_gib: u64,
}

pub struct Host {
    pub name: String,
    pub storage: String,
    free_disk_gib: u64,
    pub vmid: u32,
    pub max_workers: u64,
}

impl Outline {
    pub fn starter() -> Self {
        let host = Host {
            name: "pve".into(),
            storage: "local-lvm".into(),
            free_disk_gib: 0,
            vmid: 9000,
            max_workers: MAX_WORKERS_PER_NODE,
        };
        Self {
            is_observed: false,
            cluster: None,
            nodes: vec![host],
            left_out: Vec::new(),
            template: None,
            version: None,
            shared: false,
            control_plane_hosts: 1,
            memory_gib: MEMORY[0].1,
            disk_gib: DISKS_GIB[0],
            network: Network::example(10),
            bake: None,
            management: Management { vmid: 900, memory_gib: MEMORY[0].0, lacking_gib: 0 },
            vmid_range: None,
        }
    }

    pub fn of(seen: &Observation, image: CloudImage) -> Result<Self, String> {
        let template = best_template(seen);
        let (mut usable, mut left_out) = (Vec::new(), Vec::new());
        for (name, node) in &seen.nodes {
            match node
                .storages
                .as_ref()
                .map(|all| all.iter().filter(|(_, one)| one.takes("images")).collect::<Vec<_>>())
            {
                Err(reason) => left_out.push((name.clone(), reason.clone())),
                Ok(storages) if storages.is_empty() => {
                    left_out.push((name.clone(), "it has no storage for VM disks".into()))
                }
                Ok(_) if usable.len() >= MAX_NODES && template.is_none_or(|template| template.node != *name) => {
                    left_out.push((name.clone(), "enough for a start".into()))
                }
                Ok(storages) => usable.push((name.as_str(), storages)),
            }
        }
        if let ([], Some((node, reason))) = (&usable[..], left_out.first()) {
            return Err(format!("no Proxmox node can hold VMs ({node}: {reason})"));
        }
        usable.sort_by_key(|(name, _)| match template {
            Some(template) => Reverse(u64::from(template.node == *name)),
            None => Reverse(free_gib(seen, name)),
        });
        let Some(&(first_node, _)) = usable.first() else { return Err("Proxmox lists no node".to_owned()) };
        let template_storage = template.and_then(Vm::boot_disk).map(|(_, volume)| volume.storage.as_str());
        let is_everywhere = |storage: &str| {
            usable.iter().all(|(_, storages)| storages.iter().any(|(name, found)| *name == storage && found.shared))
        };
        let is_free =
            |vmid: &u32| *vmid != DEFAULT_OWNER && !seen.guests.as_ref().is_ok_and(|guests| guests.contains_key(vmid));
        let first_vmid = template.map_or(9000, |template| 9000 + template.vmid % 1000);
        let vmids = template.map(|template| template.vmid).into_iter().chain((first_vmid..).filter(is_free));
        let control_plane_hosts = if usable.len() >= SAFE_HOSTS { SAFE_HOSTS } else { 1 };

        let room = free_gib(seen, first_node);
        let need = |(management, machine): (u64, u64)| management + 3 * machine;
        let fitting = MEMORY.into_iter().find(|sizes| template.is_some() || need(*sizes) + HOST_GIB <= room);
        let sizes @ (management_gib, memory_gib) = fitting.unwrap_or(MEMORY[MEMORY.len() - 1]);
        let nodes: Vec<Host> = (usable.iter().zip(vmids).enumerate())
            .filter_map(|(index, ((name, storages), vmid))| {
                let preference = |(id, storage): &&(&String, &Storage)| {
                    (template_storage == Some(id), !storage.holds_files(), storage.free_gib)
                };
                let (id, storage) = storages.iter().max_by_key(preference)?;
                let reserved = if index == 0 && template.is_none() { management_gib + HOST_GIB } else { 0 };
                let machines = free_gib(seen, name).saturating_sub(reserved) / memory_gib;
                // Beside one machine of a rollout, and perhaps the control plane.
                let workers = machines.saturating_sub(1 + u64::from(index < control_plane_hosts));
                Some(Host {
                    name: (*name).to_owned(),
                    storage: (*id).clone(),
                    free_disk_gib: storage.free_gib,
                    vmid,
                    max_workers: workers.clamp(1, MAX_WORKERS_PER_NODE),
                })
            })
            .collect();
        let shared = usable.len() > 1
            && match template {
                Some(template) => {
                    let mut volumes = template.drives.values().filter_map(|drive| drive.volume());
                    template_storage.is_some() && volumes.all(|volume| is_everywhere(&volume.storage))
                }
                None => nodes.iter().all(|host| host.storage == nodes[0].storage && is_everywhere(&host.storage)),
            };
        let disk_gib = match template {
            Some(template) => {
                template.boot_disk().and_then(|(_, disk)| disk.size_mib).unwrap_or(0).div_ceil(1024).max(32)
            }
            None => disk_that_fits(&nodes),
        };

        let is_unused = |vmid: &u32| is_free(vmid) && nodes.iter().all(|host| host.vmid != *vmid);
        let vmid = (900..).find(is_unused).unwrap_or_default();
        let mut ranges = (10..).map(|hundreds| hundreds * 100..=hundreds * 100 + 99);
        let vmid_range = ranges.find(|range| !range.contains(&vmid) && range.clone().all(|vmid| is_unused(&vmid)));
        // The control plane, a machine more for each rollout, and some to grow into.
        let machines = nodes.iter().map(|host| host.max_workers as u32).sum::<u32>() + control_plane_hosts as u32 + 6;
        let names: Vec<&str> = nodes.iter().map(|host| host.name.as_str()).collect();
        Ok(Self {
            is_observed: true,
            cluster: seen.cluster.clone(),
            network: Network::of(seen, &names, machines),
            template: template.map(|template| template.name.clone().unwrap_or_else(|| template.vmid.to_string())),
            version: template.and_then(version_in_name),
            bake: template.is_none().then(|| Bake::of(seen, &names, image)),
            management: Management { vmid, memory_gib: management_gib, lacking_gib: need(sizes).saturating_sub(room) },
            vmid_range: vmid_range.filter(|_| template.is_none() && machines < 100),
            memory_gib,
            disk_gib,
            nodes,
            left_out,
            shared,
            control_plane_hosts,
        })
    }
}

/// The newest Kubernetes, or else a template whose name suggests Kubernetes. Never a copy that some lab manages.
pub fn best_template(seen: &Observation) -> Option<&Vm> {
    let is_usable = |node: &str| {
        let storages = seen.nodes.get(node).and_then(|node| node.storages.as_ref().ok());
        storages.is_some_and(|storages| storages.values().any(|storage| storage.takes("images")))
    };
    let is_kubernetes = |vm: &Vm| {
        let name = vm.name.as_deref().unwrap_or_default().to_lowercase();
        version_in_name(vm).is_some() || ["kube", "k8s", "capi"].iter().any(|word| name.contains(word))
    };
    let templates = seen.vmids.values().flatten().filter_map(VmidState::vm);
    let templates =
        templates.filter(|vm| vm.is_template && vm.marker.is_none() && is_usable(&vm.node) && is_kubernetes(vm));
    templates.max_by_key(|vm| (version_in_name(vm), vm.has_agent, Reverse(vm.vmid)))
}

/// image-builder names its templates like `ubuntu-2404-kube-v1.35.2`.
fn version_in_name(vm: &Vm) -> Option<Version> {
    let candidates = vm.name.as_ref()?.split(|c: char| !c.is_ascii_digit() && c != '.');
    let mut versions = candidates.filter_map(|text| text.trim_matches('.').parse::<Version>().ok());
    versions.find(|version| version.major == 1 && version.minor >= OLDEST_MINOR)
}

/// The memory that the node's guests leave, whether or not they run.
fn free_gib(seen: &Observation, node: &str) -> u64 {
    let Some(&Ok(total)) = seen.nodes.get(node).map(|node| &node.memory_mib) else { return 0 };
    let guests = seen.guests.iter().flatten().filter(|(_, guest)| guest.node == node && !guest.is_template);
    guests.fold(total, |free, (_, guest)| free.saturating_sub(guest.memory_mib)) / 1024
}

/// With room on each host for the template, its workers, and three more: management, control plane and a rollout.
fn disk_that_fits(nodes: &[Host]) -> u64 {
    let fits = |gib: &u64| nodes.iter().all(|host| BAKED_DISK_GIB + gib * (host.max_workers + 3) <= host.free_disk_gib);
    DISKS_GIB.into_iter().find(fits).unwrap_or(DISKS_GIB[DISKS_GIB.len() - 1])
}
