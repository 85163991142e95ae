//! What a manifest asks for: Kubernetes objects, and the typed facts behind them that checks and plans need.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use super::attached::Attached;
use super::host_list::HostList;
use super::kind::ObjectKey;
use super::marks;
use super::payload::Payload;
use super::proxmox::WantedProxmox;
use super::volumes::Volumes;
use crate::base::address::{self, AddressRange};
use crate::base::diagnostic::Diagnostic;
use crate::base::digest;
use crate::base::path::Path;
use crate::base::version::Version;

#[derive(Clone, Debug, Default)]
pub struct Desired {
    pub lab: String,
    pub namespace: String,
    /// In the order in which they are printed and created.
    pub objects: Vec<Object>,
    pub clusters: Vec<Cluster>,
    /// The cluster that stands last in the file, built or attached.
    pub last_cluster: Option<Path>,
    pub attached: Vec<Attached>,
    /// Absent when the manifest has no `proxmox` block.
    pub proxmox: Option<WantedProxmox>,
    pub removed: Vec<Path>,
    pub adopt: Vec<Path>,
    /// Set by `labform replace`. The plan then has only the steps for this.
    pub replacement: Option<Replacement>,
    /// Set by `labform up`. No other plan has a step for the management VM.
    pub makes_management: bool,
    /// What only the objects show, such as a key that a patch overrides.
    pub warnings: Vec<Diagnostic>,
}

/// A person's request to replace machines.
#[derive(Clone, Debug)]
pub struct Replacement {
    /// The name of a machine, or the name or path of a group, a pool or a control plane.
    pub target: String,
    /// When it was made. Machines that are younger stay.
    pub at: Timestamp,
}

impl Replacement {
    pub fn names_group(&self, group: &Group) -> bool {
        group.key.name == self.target || [&group.path, &group.pool_path()].contains(&&Path::parse(&self.target))
    }
}

impl Desired {
    /// The control plane and the workers of each cluster.
    pub fn groups(&self) -> impl Iterator<Item = (&Cluster, &Group)> {
        self.clusters.iter().flat_map(|cluster| cluster.groups().map(move |group| (cluster, group)))
    }

    pub fn volumes(&self) -> impl Iterator<Item = &Volumes> {
        self.clusters.iter().filter_map(|cluster| cluster.volumes.as_ref())
    }

    /// Whether the manifest says that this Proxmox node is dead.
    pub fn is_lost(&self, node: &str) -> bool {
        self.proxmox.as_ref().is_some_and(|proxmox| proxmox.lost.contains(node))
    }

    pub fn is_removed(&self, path: &Path) -> bool {
        self.removed.iter().any(|entry| entry.covers(path))
    }

    pub fn is_adopted(&self, path: &Path) -> bool {
        self.adopt.iter().any(|entry| entry.covers(path))
    }
}

/// One Kubernetes object, as it is applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub key: ObjectKey,
    pub path: Path,
    /// Shared with the steps that apply it.
    pub body: Arc<Value>,
    /// Annotations that would change the object's meaning, and so must be absent whoever set them.
    pub forbidden_annotations: Vec<&'static str>,
    /// Objects that must be ready before this one is created.
    pub after: Vec<ObjectKey>,
    /// For a Secret: what its content is made from at the write.
    pub payload: Option<Arc<Payload>>,
    /// The last patch that has changed its selector.
    pub selector_patch: Option<Path>,
}

impl Object {
    pub fn new(key: ObjectKey, path: &Path, body: impl Into<Arc<Value>>) -> Self {
        Self {
            key,
            path: path.clone(),
            body: body.into(),
            forbidden_annotations: Vec::new(),
            after: Vec::new(),
            payload: None,
            selector_patch: None,
        }
    }

    pub fn body_mut(&mut self) -> &mut Value {
        Arc::make_mut(&mut self.body)
    }

    pub fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.key.name);
        self.body_mut()["metadata"]["name"] = name.into();
        self.set_hash();
    }

    /// Records the digest of the body in the body. Call it again after any edit.
    pub fn set_hash(&mut self) {
        let body = self.body_mut();
        if let Some(annotations) = body["metadata"]["annotations"].as_object_mut() {
            annotations.remove(marks::HASH);
        }
        body["metadata"]["annotations"][marks::HASH] = digest::of_json(body)[..32].into();
    }

    pub fn hash(&self) -> &str {
        self.body["metadata"]["annotations"][marks::HASH].as_str().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: String,
    pub path: Path,
    pub network: Network,
    /// The further networks of its pools.
    pub pool_networks: Vec<PoolNetwork>,
    pub endpoint: IpAddr,
    pub vmid_range: Option<RangeInclusive<u32>>,
    pub start_on_boot: bool,
    /// Whether the file has `renewCertificatesBefore`, and so allows a renewal to start at once.
    pub states_renewal: bool,
    pub control_plane: Group,
    pub workers: Vec<Group>,
    pub volumes: Option<Volumes>,
}

impl Cluster {
    /// The control plane, then the workers.
    pub fn groups(&self) -> impl Iterator<Item = &Group> + Clone {
        std::iter::once(&self.control_plane).chain(&self.workers)
    }

    pub fn load_balancer_path(&self) -> Path {
        self.path.join("network").join("loadBalancer")
    }

    /// The machines that must exist.
    pub fn least_machines(&self) -> u64 {
        self.groups().map(|group| u64::from(group.size.min())).sum()
    }

    /// The machines at full scale.
    pub fn most_machines(&self) -> u64 {
        self.groups().map(|group| u64::from(group.size.max())).sum()
    }

    /// The extra machines of one group's rollout, since groups can take turns.
    pub fn surge(&self) -> u64 {
        self.groups().map(|group| group.surge).max().unwrap_or(0).into()
    }
}

#[derive(Clone, Debug)]
pub struct Network {
    pub bridge: String,
    pub ipv4: Addresses,
    pub ipv6: Option<Addresses>,
    /// The addresses of its Services, sorted.
    pub load_balancer: Vec<AddressRange>,
}

impl Network {
    /// How many machines it has addresses for.
    pub fn usable_addresses(&self) -> u64 {
        self.ipv6.iter().map(Addresses::usable).fold(self.ipv4.usable(), u64::min)
    }
}

/// The addresses that machines get in one subnet.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// Of the key that lists them.
    pub path: Path,
    pub subnet: IpNet,
    pub gateway: Option<IpAddr>,
    /// Sorted.
    pub ranges: Vec<AddressRange>,
}

impl Addresses {
    pub fn usable(&self) -> u64 {
        address::usable(&self.ranges, self.subnet, self.gateway.unwrap_or(self.subnet.network()))
    }

    pub fn overlap(&self, other: &AddressRange) -> bool {
        self.ranges.iter().any(|range| range.overlaps(other))
    }
}

/// One entry of a pool's `networks`, which has an IP pool of its own.
#[derive(Clone, Debug)]
pub struct PoolNetwork {
    /// The name that a new IP pool gets.
    pub key: ObjectKey,
    pub path: Path,
    pub pool: String,
    pub bridge: String,
    pub addresses: Addresses,
}

/// Like machines under one MachineDeployment, or under the KubeadmControlPlane.
#[derive(Clone, Debug)]
pub struct Group {
    pub key: ObjectKey,
    pub path: Path,
    /// None for the control plane.
    pub pool: Option<String>,
    pub size: Size,
    /// Over all sockets.
    pub cores: u64,
    pub memory_mib: u64,
    pub disk_gib: u64,
    /// The Proxmox nodes on which its VMs may be placed.
    pub nodes: Vec<String>,
    /// Whether its machine template names `nodes`, rather than leaving placement to the ProxmoxCluster.
    pub is_pinned: bool,
    /// The storage that holds its VMs' disks.
    pub storage: String,
    /// The VM template that its VMs are cloned from.
    pub source: TemplateSource,
    /// Set for a control plane that labform places. `storage` and `source` are then only those of its first host.
    pub spread: Option<HostList>,
    pub version: Version,
    /// How many extra machines a rollout makes at full size.
    pub surge: u32,
    /// Its node is in maintenance or lost, so its size is zero whatever the manifest gives.
    pub is_evacuated: bool,
    /// The pools that a change must reach first.
    pub after: Vec<String>,
    /// The former name of its pool.
    pub renamed_from: Option<String>,
    pub request: VmRequest,
}

/// What else a group's machine template asks of Proxmox, as patched. It is empty until the lab is expanded.
#[derive(Clone, Debug, Default)]
pub struct VmRequest {
    pub devices: Vec<NetworkDevice>,
    pub resource_pool: Option<String>,
    pub vmid_range: Option<RangeInclusive<u32>>,
    /// The share of a node's memory up to which CAPMOX places its VMs there, in percent.
    pub memory_overcommit: u32,
    pub is_linked_clone: bool,
    /// Why no machine could be made from it on any host.
    pub fault: Option<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct NetworkDevice {
    /// Of the map that has its `bridge`, or of its group if only a patch names that.
    pub path: Path,
    pub is_stated: bool,
    pub bridge: String,
    /// Only one that the bridge must allow.
    pub mtu: Option<u32>,
}

impl Group {
    /// The path of its pool, or of the control plane.
    pub fn pool_path(&self) -> Path {
        self.path.truncated(4)
    }

    /// The one node that all its VMs are on, and will stay on when the lab gains nodes.
    pub fn only_node(&self) -> Option<&str> {
        match &self.nodes[..] {
            [node] if self.is_pinned && self.spread.is_none() => Some(node),
            _ => None,
        }
    }

    /// The group itself, or a spread control plane as it is on each of its hosts. Each has one `source` and `storage`.
    pub fn by_source(&self) -> Vec<Cow<'_, Group>> {
        let Some(list) = &self.spread else { return vec![Cow::Borrowed(self)] };
        let on_host = |node: &String| {
            let host = list.hosts.get(node)?;
            let source = TemplateSource { node: node.clone(), vmid: host.vmid, ..self.source.clone() };
            let (nodes, storage) = (vec![node.clone()], host.storage.clone());
            Some(Cow::Owned(Group { nodes, storage, source, spread: None, ..self.clone() }))
        };
        self.nodes.iter().filter_map(on_host).collect()
    }

    /// The VMID that its machines on this node are cloned from.
    pub fn vmid_on(&self, node: &str) -> u32 {
        self.spread.as_ref().and_then(|list| list.hosts.get(node)).map_or(self.source.vmid, |host| host.vmid)
    }

    pub fn storage_on(&self, node: &str) -> &str {
        self.spread.as_ref().and_then(|list| list.hosts.get(node)).map_or(&self.storage, |host| &host.storage)
    }

    /// The VMIDs that its machines may be cloned from.
    pub fn vmids(&self) -> impl Iterator<Item = u32> {
        let nodes = if self.spread.is_some() { &self.nodes[..] } else { std::slice::from_ref(&self.source.node) };
        nodes.iter().map(|node| self.vmid_on(node))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplateSource {
    /// The key under `templates`.
    pub template: String,
    pub node: String,
    pub vmid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed(u32),
    Autoscaled { min: u32, max: u32 },
}

impl Size {
    pub fn min(self) -> u32 {
        match self {
            Size::Fixed(min) | Size::Autoscaled { min, .. } => min,
        }
    }

    pub fn max(self) -> u32 {
        match self {
            Size::Fixed(max) | Size::Autoscaled { max, .. } => max,
        }
    }
}
