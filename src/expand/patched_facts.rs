//! Reads the facts that checks need back from the finished objects, since a patch may have changed them.
//!
//! This runs after all objects are made. Labels that derive from the stated facts are hashed, and must stay.

mod faults;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::Value;

use crate::base::diagnostic::Diagnostic;
use crate::base::json::{items, whole_number};
use crate::base::path::Path;
use crate::base::text::count;
use crate::manifest::limits;
use crate::manifest::spec::Portion;
use crate::model::desired::{Cluster, Desired, Group, NetworkDevice, VmRequest};
use crate::model::kind::Kind;
use crate::model::proxmox::WantedNode;

/// The `spec` of each object, by its path and kind.
type Specs<'a> = HashMap<(&'a Path, Kind), &'a Value>;

pub fn update(desired: &mut Desired) -> Result<(), Diagnostic> {
    let Some(proxmox) = &mut desired.proxmox else { return Ok(()) };
    let specs: Specs =
        desired.objects.iter().map(|object| ((&object.path, object.key.kind), &object.body["spec"])).collect();
    let none_in_service = proxmox.nodes.iter().all(|(name, node)| node.maintenance || proxmox.lost.contains(name));
    let mut placements = 0;
    for cluster in &mut desired.clusters {
        let infrastructure = spec(&specs, &cluster.path, Kind::ProxmoxCluster);
        update_network(cluster, infrastructure);
        let mut bridges: HashMap<&str, Vec<_>> = HashMap::new();
        for network in &cluster.pool_networks {
            bridges.entry(&network.pool).or_default().push((network.bridge.as_str(), network.path.clone()));
        }
        for group in std::iter::once(&mut cluster.control_plane).chain(&mut cluster.workers) {
            let mut stated = vec![(cluster.network.bridge.as_str(), cluster.path.join("network"))];
            stated.extend(group.pool.as_deref().and_then(|pool| bridges.get(pool)).into_iter().flatten().cloned());
            group.request = request(group, vm(&specs, group), infrastructure, &stated, proxmox.memory_overcommit);
            update_surge(group, spec(&specs, &group.path, group.key.kind));
            if group.spread.is_none() {
                update_nodes(group, vm(&specs, group), infrastructure, none_in_service);
            }
            placements += group.nodes.len();
            limits::within_placements(placements)?;
            // A node that only a patch names is read and checked like a declared one.
            for node in &group.nodes {
                let undeclared = || WantedNode { storage: group.storage.clone(), maintenance: false };
                proxmox.nodes.entry(node.clone()).or_insert_with(undeclared);
            }
        }
        check_vmids(cluster)?;
    }
    limits::within_nodes(proxmox.nodes.len())
}

fn spec<'a>(specs: &Specs<'a>, path: &Path, kind: Kind) -> &'a Value {
    specs.get(&(path, kind)).copied().unwrap_or(&Value::Null)
}

fn vm<'a>(specs: &Specs<'a>, group: &Group) -> &'a Value {
    &spec(specs, &group.path, Kind::ProxmoxMachineTemplate)["template"]["spec"]
}

fn number(value: &Value) -> Option<u32> {
    whole_number(value)?.try_into().ok()
}

/// CAPMOX takes the machine's list, else the cluster's, else the node of the VM template.
fn update_nodes(group: &mut Group, vm: &Value, infrastructure: &Value, none_in_service: bool) {
    let (own, clusters) = (items(&vm["allowedNodes"]), items(&infrastructure["allowedNodes"]));
    group.is_pinned = !own.is_empty();
    let listed: BTreeSet<&str> =
        if group.is_pinned { own } else { clusters }.iter().filter_map(Value::as_str).collect();
    if !listed.is_empty() {
        group.nodes = listed.into_iter().map(str::to_owned).collect();
    } else if !none_in_service {
        group.nodes = vec![group.source.node.clone()];
    }
}

fn update_surge(group: &mut Group, spec: &Value) {
    let (stated, machines) = (&spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"], group.size.max());
    let percent = || stated.as_str()?.strip_suffix('%')?.parse::<u16>().ok();
    let surge = number(stated).or_else(|| Some(Portion::Percent(percent()?.into()).of(machines)));
    // Cluster API's default is 1. The bound keeps later sums from overflowing.
    group.surge = if machines == 0 { 0 } else { surge.unwrap_or(1).min(u16::MAX.into()) };
}

fn update_network(cluster: &mut Cluster, infrastructure: &Value) {
    let (network, pool) = (&mut cluster.network.ipv4, &infrastructure["ipv4Config"]);
    if let Some(gateway) = pool["gateway"].as_str().and_then(|text| text.parse::<Ipv4Addr>().ok()) {
        network.gateway = Some(gateway.into());
    }
    let prefix = number(&pool["prefix"]).and_then(|prefix| u8::try_from(prefix).ok());
    if let Some(subnet) = prefix.and_then(|prefix| IpNet::new(network.ranges.first()?.first(), prefix).ok()) {
        network.subnet = subnet.trunc();
    }
}

/// `bridges` are those that the manifest gives the group's devices, each with the place that does.
fn request(
    group: &Group,
    vm: &Value,
    infrastructure: &Value,
    bridges: &[(&str, Path)],
    stated_overcommit: u32,
) -> VmRequest {
    let device = |(i, device): (usize, &Value)| {
        // Proxmox ignores the MTU of other models, and takes 1 for that of the bridge.
        let is_virtio = device["model"].as_str().is_none_or(|model| model == "virtio");
        let mtu = number(&device["mtu"]).filter(|mtu| is_virtio && *mtu > 1);
        let bridge = device["bridge"].as_str()?;
        let stated = bridges.get(i).into_iter().chain(bridges).find(|(stated, _)| *stated == bridge);
        let path = stated.map_or(&group.path, |(_, path)| path).clone();
        Some(NetworkDevice { path, is_stated: stated.is_some(), bridge: bridge.to_owned(), mtu })
    };
    let range = number(&vm["vmIDRange"]["start"]).zip(number(&vm["vmIDRange"]["end"]));
    VmRequest {
        devices: items(&vm["network"]["networkDevices"])
            .iter()
            .take(faults::MOST_DEVICES)
            .enumerate()
            .filter_map(device)
            .collect(),
        resource_pool: vm["pool"].as_str().filter(|pool| !pool.is_empty()).map(str::to_owned),
        vmid_range: range.map(|(first, last)| first..=last),
        memory_overcommit: match number(&infrastructure["schedulerHints"]["memoryAdjustment"]) {
            // That turns CAPMOX's own check off, and ours still helps.
            Some(0) => stated_overcommit,
            percent => percent.unwrap_or(100),
        },
        is_linked_clone: vm["full"] == false,
        fault: faults::find(vm, infrastructure).map(|fault| {
            let message = format!("the patched ProxmoxMachineTemplate of `{}` {}", group.path, fault.reason);
            Diagnostic::error("unusable-machine-template", &group.path, message).with_fix(fault.fix)
        }),
    }
}

fn check_vmids(cluster: &Cluster) -> Result<(), Diagnostic> {
    let mut needed: BTreeMap<(u32, u32), u32> = BTreeMap::new();
    for (group, range) in cluster.groups().filter_map(|group| Some((group, group.request.vmid_range.clone()?))) {
        let (first, last) = (*range.start(), *range.end());
        let (needed, available) = (needed.entry((first, last)).or_default(), range.count());
        *needed += group.size.min();
        if *needed as usize > available {
            let message =
                format!("as patched, the range {first}-{last} has {} and needs {needed}", count(available, "VMID"));
            return Err(
                Diagnostic::error("vmids-short", &group.path, message).with_fix("widen the patch's `vmIDRange`")
            );
        }
    }
    Ok(())
}
