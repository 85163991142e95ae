//! A cluster of a backup, beside the VMs that Proxmox has now. CAPMOX deletes by VMID alone, and VMIDs are given out
//! again, so a machine is restored only if its VMID holds the VM with its name and its UUID.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::graph::{Graph, Keys};
use super::select::is_settled;
use crate::model::abandoned::AbandonedVm;
use crate::model::capi::{Machine, MachineIndex};
use crate::model::kind::Kind;
use crate::model::live::{Known, LiveObject};
use crate::model::marks;
use crate::model::proxmox::Guest;
use crate::model::restore::{ExtraVm, Inputs, MachineMatch, MachineState};

/// The inputs, with what is derived from them once.
pub struct Scene<'a> {
    pub inputs: Inputs<'a>,
    pub guests: &'a BTreeMap<u32, Guest>,
    pub graph: Graph<'a>,
    pub index: MachineIndex<'a>,
    /// Those that the backup records, and those that an earlier attempt has.
    pub abandoned: Vec<AbandonedVm>,
}

pub struct Comparison<'a> {
    pub cluster: &'a LiveObject,
    /// All that the backup has of it.
    pub keys: Keys,
    pub machines: Vec<(Machine<'a>, MachineMatch)>,
    /// Each with the specs of the IPAddresses that reserve its addresses.
    pub extras: Vec<(ExtraVm, Vec<Value>)>,
    /// Why some machines cannot be judged.
    pub unknown: BTreeSet<String>,
}

impl<'a> Scene<'a> {
    pub fn new(inputs: Inputs<'a>, guests: &'a BTreeMap<u32, Guest>) -> Self {
        let (objects, lab) = (&inputs.backup.objects, &inputs.backup.lab);
        let abandoned = [objects, inputs.live].into_iter().flat_map(|live| AbandonedVm::all(live, lab).into_keys());
        let abandoned = abandoned.filter(|vm| !inputs.seen.lacks(vm.vmid, Some(&vm.uuid))).collect();
        Self { inputs, guests, graph: Graph::new(objects), index: MachineIndex::new(objects), abandoned }
    }

    pub fn compare(&self, cluster: &'a LiveObject) -> Comparison<'a> {
        let keys = self.graph.of_cluster(&self.inputs.backup.lab, cluster);
        let mut found =
            Comparison { cluster, keys, machines: Vec::new(), extras: Vec::new(), unknown: BTreeSet::new() };
        for machine in self.index.of_cluster(&cluster.key).unwrap_or_default() {
            match self.state(machine) {
                Ok(state) => found.machines.push((machine.clone(), self.matched(machine, state))),
                Err(reason) => drop(found.unknown.insert(reason)),
            }
        }
        let has_its_vm = |it: &MachineMatch| it.restored || it.state == MachineState::Abandoned;
        let known = found.machines.iter().filter(|(_, it)| has_its_vm(it)).filter_map(|(_, it)| it.vmid);
        let known: BTreeSet<u32> = known.chain(self.abandoned.iter().map(|vm| vm.vmid)).collect();
        let others = self.guests.iter().filter(|(vmid, _)| !known.contains(vmid));
        found.extras = others.filter_map(|(vmid, guest)| self.extra(&found, *vmid, guest)).collect();
        found
    }

    fn state(&self, machine: &Machine) -> Known<MachineState> {
        let Inputs { seen, .. } = self.inputs;
        let Some(vmid) = machine.vmid().filter(|_| is_settled(machine)) else { return Ok(MachineState::InFlight) };
        if let Some(node) = machine.node().filter(|node| !seen.nodes.contains_key(*node) && !self.inputs.is_lost(node))
            && machine.vm(seen).is_none()
        {
            return Err(format!("Proxmox has no node {node}"));
        }
        let Some(guest) = self.guests.get(&vmid) else { return Ok(MachineState::Gone) };
        if guest.is_template || guest.is_container {
            return Ok(MachineState::VmidTaken);
        }
        let is_given_up = self.abandoned.iter().any(|vm| vm.vmid == vmid && Some(&vm.uuid) == machine.uuid().as_ref());
        if self.inputs.is_lost(&guest.node) || is_given_up {
            return Ok(MachineState::Abandoned);
        }
        let vm = seen.machine_vms.get(&vmid).ok_or_else(|| match seen.is_online(&guest.node) {
            true => format!("the settings of VM {vmid} on {} cannot be read", guest.node),
            false => format!("node {} is offline", guest.node),
        })?;
        Ok(match () {
            () if vm.uuid != machine.uuid() || vm.is_template => MachineState::VmidTaken,
            () if vm.name.as_ref() != machine.infrastructure.map(|it| &it.key.name) => MachineState::Renamed,
            () if !guest.is_running => MachineState::Stopped,
            () if Some(&*vm.node) != machine.node() => MachineState::Moved,
            () => MachineState::Agrees,
        })
    }

    fn matched(&self, machine: &Machine, state: MachineState) -> MachineMatch {
        use MachineState::{Abandoned, Agrees, Gone, InFlight, Moved, Renamed, Stopped, VmidTaken};
        let guest = machine.vmid().and_then(|vmid| self.guests.get(&vmid));
        let (restored, is_its_guest) = match state {
            Agrees | Moved | Stopped => (true, true),
            // Its host was lost after an earlier attempt had restored it, so `apply` gives it up as it does any other.
            Abandoned => {
                (machine.infrastructure.is_some_and(|it| self.inputs.live.get(&it.key).present().is_some()), true)
            }
            Renamed => (false, true),
            Gone | VmidTaken | InFlight => (false, false),
        };
        let node = guest.filter(|_| is_its_guest).map(|guest| guest.node.as_str()).or(machine.node());
        MachineMatch {
            name: machine.name().to_owned(),
            control_plane: machine.object.label(marks::CONTROL_PLANE).is_some(),
            vmid: machine.vmid(),
            node: node.map(str::to_owned),
            state,
            restored,
            found: guest.filter(|_| matches!(state, VmidTaken | Renamed)).and_then(|guest| guest.name.clone()),
        }
    }

    /// None unless the guest is a VM of the cluster.
    fn extra(&self, found: &Comparison<'a>, vmid: u32, guest: &Guest) -> Option<(ExtraVm, Vec<Value>)> {
        let (name, vm) = (guest.name.as_deref().unwrap_or_default(), self.inputs.seen.machine_vms.get(&vmid));
        let uuid = vm.and_then(|vm| vm.uuid.clone());
        let former = found.machines.iter().find(|(machine, _)| uuid.is_some() && machine.uuid() == uuid);
        let group = found.keys.iter().filter(|key| key.kind.has_machines()).find(|key| is_made_by(name, &key.name));
        let has_tag = guest.tags.contains(&marks::vm_tag(&self.inputs.backup.lab, &found.cluster.key.name));
        // CAPMOX tags a VM only once it is cloned, and an adopted control plane's never.
        let is_untagged = !guest.tags.iter().any(|tag| tag.starts_with("labform."));
        if guest.is_template || guest.is_container || !(has_tag || former.is_some() || is_untagged && group.is_some()) {
            return None;
        }

        let keys = former.iter().flat_map(|(machine, _)| self.graph.of_machine(machine));
        let noted = keys.filter(|key| key.kind == Kind::IpAddress).filter_map(|key| self.graph.find(&key));
        let mut specs: Vec<Value> = noted.map(|address| address.body["spec"].clone()).collect();
        let tagged = self.tagged_addresses(found.cluster, guest);
        let has_tagged = !tagged.is_empty();
        for spec in tagged {
            if !specs.iter().any(|noted| noted["address"] == spec["address"]) {
                specs.push(spec);
            }
        }
        let has_ipv6 = self.network(found.cluster).is_some_and(|network| !network.body["spec"]["ipv6Config"].is_null());
        let has_own_pools = found.keys.iter().any(|key| key.kind == Kind::IpPool && !key.name.ends_with("-icip"));
        let has_more = vm.map_or(has_own_pools, |vm| vm.network_devices > 1) || has_ipv6;
        let extra = ExtraVm {
            vmid,
            node: guest.node.clone(),
            name: guest.name.clone(),
            control_plane: former.is_some_and(|(_, it)| it.control_plane)
                || group.is_some_and(|group| group.kind == Kind::KubeadmControlPlane),
            addresses: specs.iter().filter_map(|spec| spec["address"].as_str().map(str::to_owned)).collect(),
            addresses_known: former.is_some_and(|(machine, _)| is_settled(machine)) || has_tagged && !has_more,
        };
        Some((extra, specs))
    }

    fn network(&self, cluster: &LiveObject) -> Option<&'a LiveObject> {
        self.graph.find(&cluster.key.sibling(Kind::ProxmoxCluster, cluster.text("/spec/infrastructureRef/name")?))
    }

    /// The spec of an IPAddress for each address that the guest's tags show.
    pub fn tagged_addresses(&self, cluster: &LiveObject, guest: &Guest) -> Vec<Value> {
        let Some(network) = self.network(cluster) else { return Vec::new() };
        let (pool, config) = (Kind::IpPool.api(), &network.body["spec"]["ipv4Config"]);
        let pool = json!({"apiGroup": pool.group, "kind": pool.name, "name": format!("{}-v4-icip", network.key.name)});
        let addresses =
            guest.tags.iter().filter_map(|tag| tag.strip_prefix(marks::ADDRESS_TAG)?.parse::<Ipv4Addr>().ok());
        let spec = |address| json!({"address": address, "prefix": config["prefix"], "gateway": config["gateway"], "poolRef": pool});
        addresses.map(spec).collect()
    }
}

/// Whether Cluster API could have generated this name for a machine of the group. It adds one or two random parts, and
/// shortens what comes before the last to keep within 63 characters.
fn is_made_by(name: &str, group: &str) -> bool {
    let is_random = |part: &str| part.len() == 5 && part.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c));
    let Some((start, end)) = name.split_at_checked(name.len().saturating_sub(5)) else { return false };
    let is_shortened = name.len() == 63 && group.starts_with(start);
    let middle = start.strip_prefix(group).and_then(|rest| rest.strip_prefix('-'));
    let fits = |middle: &str| middle.is_empty() || middle.len() <= 11 && middle.trim_end_matches('-').len() >= 5;
    is_random(end) && (is_shortened || middle.is_some_and(fits))
}
