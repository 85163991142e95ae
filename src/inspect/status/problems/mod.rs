//! The mishaps that a lab has now, each with its way out. They are found in live state, so they need no manifest.

pub mod abandoned;
pub mod certificates;
mod control_plane;
mod hosts;
mod machines;
mod restore;

use jiff::Timestamp;

use super::vms::{self, Outage};
use super::{Basis, Inputs};
use crate::base::text::list;
use crate::model::capi::{Machine, MachineIndex};
use crate::model::desired::Desired;
use crate::model::live::{Live, LiveObject};
use crate::model::marks;
use crate::model::status::Problem;

/// Causes come before their effects.
pub fn all(inputs: &Inputs, index: &MachineIndex) -> Vec<Problem> {
    let Inputs { desired, live, basis, now, .. } = *inputs;
    let cluster = |object| Cluster { object, machines: index.of_cluster(&object.key).unwrap_or_default() };
    let clusters: Vec<Cluster> = live.built_clusters(&desired.lab).map(cluster).collect();
    let lab = &Lab { desired, live, index, clusters, is_watched: matches!(basis, Basis::Watch(_)), now };
    let mut found = Vec::from_iter(hosts::no_quorum(lab));
    found.extend(hosts::offline(lab));
    found.extend(restore::unfinished(lab));
    if let Some(seen) = live.proxmox.observed() {
        for cluster in &lab.clusters {
            found.extend(machines::switched_off(lab, cluster, seen));
            found.extend(cluster.machines.iter().filter_map(|machine| {
                Some(machines::of_vm(lab, seen, machine)?.in_cluster(cluster.name()).with_machines([machine.name()]))
            }));
        }
    }
    for cluster in &lab.clusters {
        found.extend(control_plane::problem(lab, cluster));
        found.extend(control_plane::unplaced(lab, cluster));
        found.extend(certificates::problem(lab, cluster));
        found.extend(machines::behind(lab, cluster));
    }
    found.extend(abandoned::problems(lab));
    found.extend(restore::reserved(lab));
    found
}

struct Lab<'a> {
    desired: &'a Desired,
    live: &'a Live,
    index: &'a MachineIndex<'a>,
    clusters: Vec<Cluster<'a>>,
    is_watched: bool,
    now: Timestamp,
}

struct Cluster<'a> {
    object: &'a LiveObject,
    /// The control plane's come first.
    machines: Vec<&'a Machine<'a>>,
}

impl<'a> Lab<'a> {
    fn machines(&self) -> impl Iterator<Item = &'a Machine<'a>> {
        self.clusters.iter().flat_map(|cluster| cluster.machines.iter().copied())
    }

    fn outage(&self, machine: &Machine<'a>) -> Option<Outage<'a>> {
        vms::outage(self.live, machine)
    }
}

impl<'a> Cluster<'a> {
    fn staying(&self) -> impl Iterator<Item = &'a Machine<'a>> {
        self.machines.iter().copied().filter(|machine| !machine.object.is_terminating())
    }

    fn name(&self) -> &str {
        &self.object.key.name
    }
}

fn is_control_plane(machine: &Machine) -> bool {
    machine.object.label(marks::CONTROL_PLANE).is_some()
}

/// "a (VM 104) and b (VM 105)".
fn with_vmids(machines: &[&Machine]) -> String {
    list(machines.iter().map(|machine| match machine.vmid() {
        Some(vmid) => format!("{} (VM {vmid})", machine.name()),
        None => machine.name().to_owned(),
    }))
}

fn names<'a>(machines: &'a [&Machine]) -> impl Iterator<Item = &'a str> {
    machines.iter().map(|machine| machine.name())
}
