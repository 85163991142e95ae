//! ProxmoxMachine: a VM in the simulator, placed as CAPMOX places it.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::object::{Object, items, text};
use super::queries::{self, CONTROL_PLANE_LABEL};
use super::status::{self, Condition};
use super::world::{CLUSTER_LABEL, Result, World};
use super::{addresses, workload};
use crate::sandbox::kinds;
use crate::sandbox::proxmox::{CloneRequest, Deletion, FoundVm, Guests};

const FINALIZER: &str = "proxmoxmachine.infrastructure.cluster.x-k8s.io";
pub const PROVISIONED: &str = "VirtualMachineProvisioned";
/// CAPMOX never tries such a machine again: it must be deleted.
const TERMINAL: &str = "VMProvisionFailed";
const MIB: u64 = 1 << 20;

pub struct Hypervisor {
    guests: Guests,
    /// By the ProxmoxMachine's UID.
    vms: HashMap<String, Vm>,
}

#[derive(Clone)]
struct Vm {
    node: String,
    vmid: u32,
    peers: Peers,
    /// Whether the VMID has reached the ProxmoxMachine. A failed write must neither leak a VM nor clone a second one.
    is_recorded: bool,
}

/// Namespace, cluster, and whether in the control plane: the machines that the scheduler spreads.
type Peers = (String, String, bool);

enum Failure {
    Terminal(String),
    Transient(String),
}

pub async fn reconcile(world: &mut World, hypervisor: &mut Hypervisor, mut machine: Object) -> Result {
    if machine.is_deleting() {
        let reason = match hypervisor.destroy(&machine) {
            Deletion::Gone => return world.remove_finalizer(machine, FINALIZER).await,
            Deletion::Refused => "DeletionFailed",
            Deletion::TaskFailed => "Deleting",
        };
        world.retry = true;
        return report(world, &machine, json!({}), reason, "").await;
    }
    let Some(owner) = world.owner(&machine, kinds::MACHINE) else { return Ok(()) };
    let cluster = world.cluster_of(&owner);
    let Some((infrastructure, cluster)) = cluster.and_then(|c| Some((queries::infrastructure(world, &c)?, c))) else {
        return Ok(());
    };
    if machine.condition(PROVISIONED)["reason"] == TERMINAL {
        return Ok(());
    }
    // A join token is made in the workload cluster.
    if vmid_of(&machine).is_none() && !workload::is_connected(world, &owner) {
        return report(world, &machine, json!({}), "WaitingForBootstrapData", "").await;
    }
    world.add_finalizer(&mut machine, FINALIZER).await?;
    if vmid_of(&machine).is_none() {
        match hypervisor.provide(world, &machine, &infrastructure) {
            Ok(vm) => hypervisor.record(world, &mut machine, vm).await?,
            Err(Failure::Terminal(message)) => return report(world, &machine, json!({}), TERMINAL, &message).await,
            Err(Failure::Transient(message)) => {
                world.retry = true;
                return report(world, &machine, json!({}), "CloningFailed", &message).await;
            }
        }
    }
    // Whether the VM runs makes no difference, and one that cannot be found leaves the conditions as they are.
    let Some(FoundVm { node, name, uuid }) = vmid_of(&machine).and_then(|vmid| hypervisor.guests.find(vmid)) else {
        return Ok(());
    };
    if name != machine.name() {
        if node == hypervisor.node_of(&machine) {
            return world.patch_status(&machine, json!({"vmStatus": "pending"})).await;
        }
        let message = format!("expected VM name to match {:?} but it was {name:?}", machine.name());
        return report(world, &machine, json!({}), TERMINAL, &message).await;
    }
    world.patch(&mut machine, json!({"spec": {"providerID": provider_id(&uuid)}})).await?;
    if machine.is(PROVISIONED) {
        return report(world, &machine, json!({"proxmoxNode": node, "vmStatus": "ready"}), "Provisioned", "").await;
    }
    let Some(leased) = addresses::claim(world, &cluster, &machine).await? else {
        return report(world, &machine, json!({"proxmoxNode": node}), "WaitingForStaticIPAllocation", "").await;
    };
    let first_ipv4 = leased.iter().find(|lease| lease.is_default && !lease.address.contains(':'));
    if let Some((vmid, lease)) = vmid_of(&machine).zip(first_ipv4) {
        hypervisor.guests.tag(&node, vmid, &format!("ip_net0_{}", lease.address));
    }
    if let Some(Err(error)) = vmid_of(&machine).map(|vmid| hypervisor.guests.start(&node, vmid)) {
        world.retry = true;
        let message = format!("qmstart: {error}");
        return report(world, &machine, json!({"proxmoxNode": node}), "WaitingForVMPowerUp", &message).await;
    }
    world.running = hypervisor.guests.running();
    let mut addresses = vec![json!({"type": "Hostname", "address": machine.name()})];
    let primary = leased.iter().filter(|lease| lease.is_default);
    addresses.extend(primary.map(|lease| json!({"type": "InternalIP", "address": lease.address})));
    let fields = json!({
        "proxmoxNode": node, "vmStatus": "ready", "addresses": addresses, "initialization": {"provisioned": true},
    });
    report(world, &machine, fields, "Provisioned", "").await
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn vmid_of(machine: &Object) -> Option<u32> {
    number(&machine["spec"]["virtualMachineID"]).filter(|vmid| *vmid > 0)
}

/// The name and value of a network device in a VM's configuration.
fn network_option(device: &Value) -> (String, String) {
    let mut value = format!("{},bridge={}", device["model"].as_str().unwrap_or("virtio"), text(&device["bridge"]));
    for (field, option) in [("mtu", "mtu"), ("vlan", "tag"), ("queues", "queues")] {
        value.extend(number(&device[field]).map(|number| format!(",{option}={number}")));
    }
    (addresses::device_name(device).to_owned(), value)
}

fn provider_id(uuid: &str) -> String {
    format!("{}{uuid}", workload::PROVIDER_PREFIX)
}

async fn report(world: &mut World, machine: &Object, fields: Value, reason: &str, message: &str) -> Result {
    let done = reason == "Provisioned";
    let summary = match (done, message) {
        (true, _) => String::new(),
        (false, "") => format!("{PROVISIONED}: {reason}"),
        (false, _) => format!("{PROVISIONED}: {message}"),
    };
    let conditions = vec![
        Condition::new("Ready", done).message(summary),
        Condition::new(PROVISIONED, done).reason(reason).message(message),
    ];
    status::report(world, machine, fields, conditions).await
}

impl Hypervisor {
    pub fn new(guests: Guests) -> Self {
        Self { guests, vms: HashMap::new() }
    }

    /// Where CAPMOX last saw the machine's VM.
    fn node_of<'a>(&'a self, machine: &'a Object) -> &'a str {
        let placed = self.vms.get(machine.uid()).map(|vm| vm.node.as_str());
        machine["status"]["proxmoxNode"].as_str().or(placed).unwrap_or(text(&machine["spec"]["sourceNode"]))
    }

    /// By VMID alone, whoever's VM that is. A machine without one has nothing to destroy.
    fn destroy(&mut self, machine: &Object) -> Deletion {
        let unrecorded = self.vms.get(machine.uid()).filter(|vm| !vm.is_recorded).map(|vm| vm.vmid);
        let vmid = vmid_of(machine).or(unrecorded);
        let deletion = vmid.map_or(Deletion::Gone, |vmid| self.guests.destroy(self.node_of(machine), vmid));
        if deletion == Deletion::Gone {
            self.vms.remove(machine.uid());
        }
        deletion
    }

    async fn record(&mut self, world: &mut World, machine: &mut Object, vm: Vm) -> Result {
        let id = self.guests.find(vm.vmid).map(|found| provider_id(&found.uuid));
        world.patch(machine, json!({"spec": {"virtualMachineID": vm.vmid, "providerID": id}})).await?;
        self.vms.insert(machine.uid().to_owned(), Vm { is_recorded: true, ..vm });
        Ok(())
    }

    /// Clones a VM for a machine that names none.
    fn provide(
        &mut self,
        world: &World,
        machine: &Object,
        infrastructure: &Object,
    ) -> std::result::Result<Vm, Failure> {
        if let Some(vm) = self.vms.get(machine.uid()).filter(|vm| !vm.is_recorded) {
            return Ok(vm.clone());
        }
        let spec = &machine["spec"];
        let Some(template_vmid) = number(&spec["templateID"]) else {
            return Err(Failure::Terminal("the stand-in for CAPMOX needs a templateID".into()));
        };
        let cluster = machine.label(CLUSTER_LABEL).unwrap_or_default().to_owned();
        let peers = (machine.namespace().to_owned(), cluster, machine.label(CONTROL_PLANE_LABEL).is_some());
        let node = self.place(spec, infrastructure, &peers)?;
        let range = number(&spec["vmIDRange"]["start"]).zip(number(&spec["vmIDRange"]["end"]));
        let is_peer = |other: &&Object| other.label(CLUSTER_LABEL) == machine.label(CLUSTER_LABEL);
        let request = CloneRequest {
            source_node: text(&spec["sourceNode"]).to_owned(),
            template_vmid,
            target_node: node.clone(),
            vmid_range: range.map(|(start, end)| start..=end),
            claimed_vmids: world.beside(machine, kinds::PROXMOX_MACHINE).filter(is_peer).filter_map(vmid_of).collect(),
            name: machine.name().to_owned(),
            // CAPMOX sizes and starts a VM only on its way to `Provisioned`.
            bare: machine.is(PROVISIONED),
            cores: number(&spec["numCores"]).unwrap_or_default(),
            memory_mib: spec["memoryMiB"].as_u64().unwrap_or_default(),
            disk_gib: spec["disks"]["bootVolume"]["sizeGb"].as_u64().unwrap_or_default(),
            storage: spec["storage"].as_str().map(str::to_owned),
            pool: spec["pool"].as_str().map(str::to_owned),
            tags: items(&spec["tags"]).iter().map(|tag| text(tag).to_owned()).collect(),
            networks: items(&spec["network"]["networkDevices"]).iter().map(network_option).collect(),
        };
        let vmid = self.guests.create(request).map_err(|message| {
            if message.contains("free vmid") { Failure::Terminal(message) } else { Failure::Transient(message) }
        })?;
        let vm = Vm { node, vmid, peers, is_recorded: false };
        self.vms.insert(machine.uid().to_owned(), vm.clone());
        Ok(vm)
    }

    /// Of the allowed nodes with enough memory, the one with the fewest peers, then the most memory.
    fn place(&self, spec: &Value, infrastructure: &Object, peers: &Peers) -> std::result::Result<String, Failure> {
        let lists = [&spec["allowedNodes"], &infrastructure["spec"]["allowedNodes"]].map(items);
        let Some(allowed) = lists.into_iter().find(|list| !list.is_empty()) else {
            return Ok(text(&spec["sourceNode"]).to_owned());
        };
        let adjustment = infrastructure["spec"]["schedulerHints"]["memoryAdjustment"].as_u64().unwrap_or(100);
        let mut nodes = Vec::new();
        for node in allowed.iter().map(text) {
            let unreachable = || Failure::Transient(format!("cannot find node with name {node}"));
            let (total, reserved) = self.guests.memory(node).ok_or_else(unreachable)?;
            let adjusted = total.saturating_mul(adjustment) / 100;
            nodes.push((node, if adjustment == 0 { total } else { adjusted.saturating_sub(reserved) }));
        }
        nodes.sort_by_key(|&(_, free)| Reverse(free));
        let needed = spec["memoryMiB"].as_u64().unwrap_or_default();
        let peer_count = |node: &str| self.vms.values().filter(|vm| vm.node == node && vm.peers == *peers).count();
        let best = nodes.iter().filter(|&&(_, free)| free >= needed).min_by_key(|(node, _)| peer_count(node));
        best.map(|(node, _)| (*node).to_owned()).ok_or_else(|| {
            let (node, free) = nodes.first().copied().unwrap_or_default();
            let [needed, free] = [needed, free].map(|mib| mib.saturating_mul(MIB));
            Failure::Terminal(format!(
                "cannot reserve {needed}B of memory on node {node}: {free}B available memory left"
            ))
        })
    }
}
