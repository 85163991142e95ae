//! What a restore leaves out of a cluster: each machine that has lost its VM, with all that it owns.

use std::collections::BTreeMap;

use super::compare::Comparison;
use super::graph::{Graph, Keys, authorities, owner_uids};
use crate::model::abandoned::AbandonedVm;
use crate::model::backup::Reservation;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::restore::MachineState;

pub struct LeftOut {
    pub keys: Keys,
    /// The claims of machines on a lost host. They stay, as `apply` would have left them, since the VM may start again.
    pub abandoned: BTreeMap<ObjectKey, AbandonedVm>,
}

impl LeftOut {
    pub fn of<'a>(graph: &Graph<'a>, found: &Comparison<'a>) -> Self {
        let (mut kept, mut abandoned) = (Keys::from_iter(authorities(&found.cluster.key)), BTreeMap::new());
        for (machine, it) in &found.machines {
            if it.restored {
                kept.extend(graph.of_machine(machine));
            } else if let (MachineState::Abandoned, Some(vmid), Some(node)) = (it.state, it.vmid, it.node.clone()) {
                let (cluster, uuid) = (found.cluster.key.name.clone(), machine.uuid().unwrap_or_default());
                let vm = AbandonedVm { cluster, machine: it.name.clone(), node, vmid, uuid };
                for claim in graph.of_machine(machine).into_iter().filter(|key| key.kind == Kind::IpAddressClaim) {
                    kept.extend([claim.sibling(Kind::IpAddress, &claim.name), claim.clone()]);
                    abandoned.insert(claim, vm.clone());
                }
            }
        }
        let others = found.keys.iter().filter(|key| !kept.contains(key)).filter_map(|key| graph.find(key));
        let mut keys = graph.below(others.filter(|saved| goes_with_its_machine(saved)));
        keys.retain(|key| !kept.contains(key));
        Self { keys, abandoned }
    }
}

/// Of an object that no restored machine owns.
fn goes_with_its_machine(saved: &LiveObject) -> bool {
    let kind = saved.key.kind;
    // A claim's machine may have gone a moment before. The claims of abandoned VMs are restored apart from any cluster.
    let is_claim_of_vm = || owner_uids(saved).next().is_some() || AbandonedVm::of(saved).is_some();
    // A pool that is being deleted waits for its last address, and the next `apply` deletes it again.
    matches!(kind, Kind::Machine | Kind::ProxmoxMachine | Kind::KubeadmConfig)
        || kind == Kind::IpAddressClaim && is_claim_of_vm()
        || Reservation::of(saved).is_some()
        || saved.is_terminating() && !matches!(kind, Kind::IpPool | Kind::Cluster)
}
