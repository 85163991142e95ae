//! The choices behind a first manifest: which nodes, storages and template, and how many machines fit.

use super::network::Network;
use crate::base::version::Version;
use crate::model::proxmox::{Observation, Storage, Vm, VmidState};
use crate::model::spread::SAFE_HOSTS;

/// Of the control plane and of each worker.
pub const MEMORY_GIB: u64 = 4;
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
    pub disk_gib: u64,
    pub network: Network,
}

pub struct Host {
    pub name: String,
    pub storage: String,
    pub vmid: u32,
    pub max_workers: u64,
}

impl Outline {
    pub fn starter() -> Self {
        let host =
            Host { name: "pve".into(), storage: "local-lvm".into(), vmid: 9000, max_workers: MAX_WORKERS_PER_NODE };
        Self {
            is_observed: false,
            cluster: None,
            nodes: vec![host],
            left_out: Vec::new(),
            template: None,
            version: None,
            shared: false,
            control_plane_hosts: 1,
            disk_gib: 32,
            network: Network::example(10),
        }
    }

    pub fn of(seen: &Observation) -> Result<Self, String> {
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
                Ok(_) if usable.len() == MAX_NODES => left_out.push((name.clone(), "enough for a start".into())),
                Ok(storages) => usable.push((name.as_str(), storages)),
            }
        }
        if let ([], Some((node, reason))) = (&usable[..], left_out.first()) {
            return Err(format!("no Proxmox node can hold VMs ({node}: {reason})"));
        }
        let template = best_template(seen, |node| usable.iter().any(|(name, _)| *name == node));
        usable.sort_by_key(|(name, _)| template.is_none_or(|template| template.node != *name));
        let template_storage = template.and_then(Vm::boot_disk).map(|(_, volume)| volume.storage.as_str());
        let is_everywhere = |storage: &str| {
            usable.iter().all(|(_, storages)| storages.iter().any(|(name, found)| *name == storage && found.shared))
        };
        let shared = template.is_some_and(|template| {
            let mut volumes = template.drives.values().filter_map(|drive| drive.volume());
            usable.len() > 1 && template_storage.is_some() && volumes.all(|volume| is_everywhere(&volume.storage))
        });

        let first_vmid = template.map_or(9000, |template| 9000 + template.vmid % 1000);
        let free = (first_vmid..).filter(|vmid| !seen.guests.as_ref().is_ok_and(|guests| guests.contains_key(vmid)));
        let vmids = template.map(|template| template.vmid).into_iter().chain(free);
        let control_plane_hosts = if usable.len() >= SAFE_HOSTS { SAFE_HOSTS } else { 1 };
        let nodes: Vec<Host> = (usable.iter().zip(vmids).enumerate())
            .filter_map(|(index, ((name, storages), vmid))| {
                let preference = |(id, storage): &&(&String, &Storage)| {
                    (template_storage == Some(id), !storage.holds_files(), storage.free_gib)
                };
                let (storage, _) = storages.iter().max_by_key(preference)?;
                Some(Host {
                    name: (*name).to_owned(),
                    storage: (*storage).clone(),
                    vmid,
                    max_workers: workers_that_fit(seen, name, index < control_plane_hosts),
                })
            })
            .collect();
        if nodes.is_empty() {
            return Err("Proxmox lists no node".to_owned());
        }
        // The control plane, a machine more for each rollout, and some to grow into.
        let machines = nodes.iter().map(|host| host.max_workers as u32).sum::<u32>() + control_plane_hosts as u32 + 6;
        let names: Vec<&str> = nodes.iter().map(|host| host.name.as_str()).collect();
        Ok(Self {
            is_observed: true,
            cluster: seen.cluster.clone(),
            network: Network::of(seen, &names, machines),
            template: template.map(|template| template.name.clone().unwrap_or_else(|| template.vmid.to_string())),
            version: template.and_then(version_in_name),
            disk_gib: template.and_then(|vm| vm.boot_disk()?.1.size_mib).map_or(0, |mib| mib.div_ceil(1024)).max(32),
            nodes,
            left_out,
            shared,
            control_plane_hosts,
        })
    }
}

/// The newest Kubernetes, or else a template whose name suggests Kubernetes. Never a copy that some lab manages.
fn best_template(seen: &Observation, is_usable: impl Fn(&str) -> bool) -> Option<&Vm> {
    let templates = seen.vmids.values().flatten().filter_map(VmidState::vm);
    templates.filter(|vm| vm.is_template && vm.marker.is_none() && is_usable(&vm.node)).max_by_key(|vm| {
        let name = vm.name.as_deref().unwrap_or_default().to_lowercase();
        let has_kubernetes_name = ["kube", "k8s", "capi"].iter().any(|word| name.contains(word));
        (version_in_name(vm), has_kubernetes_name, vm.has_agent, std::cmp::Reverse(vm.vmid))
    })
}

/// image-builder names its templates like `ubuntu-2404-kube-v1.35.2`.
fn version_in_name(vm: &Vm) -> Option<Version> {
    let candidates = vm.name.as_ref()?.split(|c: char| !c.is_ascii_digit() && c != '.');
    let mut versions = candidates.filter_map(|text| text.trim_matches('.').parse::<Version>().ok());
    versions.find(|version| version.major == 1 && version.minor >= OLDEST_MINOR)
}

/// How many workers fit beside the node's guests, one machine of a rollout, and perhaps the control plane.
fn workers_that_fit(seen: &Observation, node: &str, has_control_plane: bool) -> u64 {
    let Some(&Ok(total)) = seen.nodes.get(node).map(|node| &node.memory_mib) else { return 1 };
    let guests = seen.guests.iter().flatten().filter(|(_, guest)| guest.node == node && !guest.is_template);
    let machines = guests.fold(total, |free, (_, guest)| free.saturating_sub(guest.memory_mib)) / (MEMORY_GIB * 1024);
    machines.saturating_sub(1 + u64::from(has_control_plane)).clamp(1, MAX_WORKERS_PER_NODE)
}
