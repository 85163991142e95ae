//! The machine template and the health check, which a control plane and a group both have.

use std::time::Duration;

use serde_json::{Value, json};

use super::builder::Builder;
use super::template::template;
use crate::base::diagnostic::Diagnostic;
use crate::base::json::whole_number;
use crate::manifest::spec::{self, HealthCheck, Portion};
use crate::model::desired::{Group, Size};
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    MACHINE_TEMPLATE = "proxmox-machine-template.yaml";
    HEALTH_CHECK = "machine-health-check.yaml";
}

/// As long as the autoscaler waits for a node. Several full clones at once are slow on one disk.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(15);
const UNREACHABLE_TIMEOUT: Duration = Duration::from_mins(5);
const NOT_READY_TIMEOUT: Duration = Duration::from_mins(10);

/// Adds the group's ProxmoxMachineTemplate, takes the group's sizes from it as patched, and returns its name.
pub fn add_template(
    builder: &mut Builder,
    group: &mut Group,
    further_devices: Vec<Value>,
) -> Result<String, Diagnostic> {
    let (cluster, network) = (builder.spec, &builder.spec.network);
    let (spread, placed) = (group.spread.as_ref(), Some(&*group).filter(|group| group.spread.is_none()));
    let control_plane = &cluster.control_plane;
    let (cores, sockets, memory, disk) = match group.pool.as_ref().and_then(|name| cluster.pools.get(name)) {
        Some(pool) => (pool.cores, pool.sockets, pool.memory, pool.disk),
        None => (control_plane.cores, control_plane.sockets, control_plane.memory, control_plane.disk),
    };
    let sets_sockets = !sockets.map_or(cores.is_inherited, |sockets| sockets.is_inherited);
    let sockets = sockets.map_or(1, |sockets| u64::from(sockets.value.0));
    let fills = json!({
        "hosts": spread.and_then(|list| serde_json::to_string(list).ok()),
        "paused": spread.map(|_| marks::AWAITS_PLACEMENT),
        "unplacedTags": spread.map(|_| ["labform-unplaced"]),
        "sourceNode": placed.map(|group| &group.source.node),
        "templateVmid": placed.map(|group| group.source.vmid),
        "storage": placed.map(|group| &group.storage),
        "resourcePool": cluster.resource_pool,
        "nodes": placed.filter(|group| group.is_pinned).map(|group| &group.nodes),
        "firstVmid": cluster.vmid_range.as_ref().map(|range| range.0.start()),
        "lastVmid": cluster.vmid_range.as_ref().map(|range| range.0.end()),
        "sockets": sets_sockets.then_some(sockets),
        "cores": cores.own().map(|_| group.cores),
        "memoryMiB": memory.own().map(|_| group.memory_mib),
        "bootDisk": disk.own().map(|_| "scsi0"),
        "diskGiB": disk.own().map(|_| group.disk_gib),
        "bridge": network.bridge,
        "vlan": network.vlan.map(|vlan| vlan.0),
        "mtu": network.mtu.map(|mtu| mtu.0),
        "furtherDevices": further_devices,
        "tag": marks::vm_tag(&builder.lab.name, &builder.cluster),
    });
    let template =
        builder.add_filled(Kind::ProxmoxMachineTemplate, &group.key.name, &group.path, &MACHINE_TEMPLATE, &fills)?;
    let vm = &template.body["spec"]["template"]["spec"];
    // With 0, CAPMOX keeps the VM template's size. That is unknown here, so the stated size is used.
    let number = |value| whole_number(value).filter(|number| *number > 0);
    group.memory_mib = number(&vm["memoryMiB"]).unwrap_or(group.memory_mib);
    group.disk_gib = number(&vm["disks"]["bootVolume"]["sizeGb"]).unwrap_or(group.disk_gib);
    if let Some(storage) = vm["storage"].as_str() {
        storage.clone_into(&mut group.storage);
        let hosts = group.spread.iter_mut().flat_map(|list| list.hosts.values_mut());
        hosts.for_each(|host| storage.clone_into(&mut host.storage));
    }
    let sockets = number(&vm["numSockets"]).unwrap_or(sockets);
    group.cores = number(&vm["numCores"]).unwrap_or(group.cores) * sockets;
    Ok(template.key.name.clone())
}

/// The label by which pods are spread over Proxmox nodes.
pub fn zone_label<'a>(cluster: &spec::Cluster, group: &'a Group) -> Option<(&'a str, &'a str)> {
    group.only_node().filter(|_| cluster.has_zone_label()).map(|node| (marks::ZONE_LABEL, node))
}

/// On a dead host the first deletion hangs, so one repair at a time spares the other machines.
pub fn max_in_flight(health: Option<&HealthCheck>) -> Option<Value> {
    let default = (!matches!(health, Some(HealthCheck::Switch(false)))).then_some(Portion::Count(1));
    limit(health.and_then(|health| health.settings()?.max_in_flight).or(default))
}

/// Machines that are starting count as unhealthy, so by default an autoscaled group has no limit.
fn max_unhealthy(group: &Group, stated: Option<Portion>) -> Option<Value> {
    let default = match group.size {
        Size::Fixed(replicas) if group.pool.is_some() => Some(Portion::Count((replicas / 2).max(1))),
        Size::Fixed(_) | Size::Autoscaled { .. } => None,
    };
    limit(stated.or(default))
}

/// 100% is Cluster API's own default.
fn limit(portion: Option<Portion>) -> Option<Value> {
    portion.filter(|portion| *portion != Portion::Percent(100)).map(Portion::to_json)
}

pub fn add_health_check(
    builder: &mut Builder,
    group: &Group,
    health: Option<&HealthCheck>,
    selector: &Value,
) -> Result<(), Diagnostic> {
    let timeouts = match health {
        Some(HealthCheck::Switch(false)) => return Ok(()),
        Some(HealthCheck::Timeouts(timeouts)) => Some(timeouts),
        _ => None,
    };
    // Until someone installs a CNI no node is ready, and replacing them would not help.
    let not_ready = if builder.spec.network.has_cilium() { NOT_READY_TIMEOUT } else { Duration::ZERO };
    let conditions = [
        ("Unknown", timeouts.and_then(|given| given.unreachable_timeout).unwrap_or(UNREACHABLE_TIMEOUT)),
        ("False", timeouts.and_then(|given| given.not_ready_timeout).unwrap_or(not_ready)),
    ];
    let conditions: Vec<Value> = conditions
        .into_iter()
        .filter(|(_, timeout)| timeout.as_secs() > 0)
        .map(|(status, timeout)| json!({"type": "Ready", "status": status, "timeoutSeconds": timeout.as_secs()}))
        .collect();
    let fills = json!({
        "cluster": builder.cluster,
        "selector": selector,
        "startupSeconds": timeouts.and_then(|given| given.startup_timeout).unwrap_or(STARTUP_TIMEOUT).as_secs(),
        "conditions": conditions,
        "maxUnhealthy": max_unhealthy(group, timeouts.and_then(|given| given.max_unhealthy)),
    });
    builder.add_filled(Kind::MachineHealthCheck, &group.key.name, &group.path, &HEALTH_CHECK, &fills).map(drop)
}
