//! Whether the lab fits its Proxmox nodes: at the size that must exist, through the planned rollouts, and at full scale.

mod devices;
mod disks;
mod load;
mod memory;
mod vmids;

use std::collections::BTreeMap;

use self::load::Load;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::plan::{AddressBudget, Blocker, Capacity, Needs, NodeMemory, Step};
use crate::plan::facts::{BuiltCluster, Class, Facts};

/// `steps` are those of each built cluster. An error goes into the `needs` of the groups that it concerns.
pub fn check(
    facts: &Facts,
    steps: &[Vec<Step>],
    needs: &mut BTreeMap<Path, Needs>,
    found: &mut Vec<Diagnostic>,
) -> Capacity {
    let load = Load::new(facts, steps);
    let (memory, mut findings) = memory::check(&facts.lab, &load);
    findings.extend(disks::check(&facts.lab, &load));
    findings.extend(devices::check(facts, &load));
    findings.extend(vmids::check(&facts.lab));
    for (concerned, finding) in findings {
        for group in concerned.into_iter().filter(|_| finding.is_error()) {
            needs.entry(group.path.clone()).or_default().blockers.add(Blocker::Refused(finding.clone()));
        }
        found.push(finding);
    }
    Capacity { memory, addresses: facts.built.iter().map(|cluster| addresses(cluster, found)).collect() }
}

pub fn full_scale(facts: &Facts) -> Vec<NodeMemory> {
    memory::check(&facts.lab, &Load::new(facts, &[])).0
}

fn addresses(built: &BuiltCluster, found: &mut Vec<Diagnostic>) -> AddressBudget {
    let cluster = built.wanted;
    let (needed, surge, total) = (cluster.most_machines(), cluster.surge(), cluster.network.usable_addresses());
    // The machines of a group whose deletion is held keep their addresses.
    let omitted = |class: &Class| if let Class::Omitted { machines } = class { *machines } else { None };
    let held: u64 = built.classes.values().filter_map(omitted).map(u64::from).sum();
    if needed + surge <= total && needed + surge + held > total {
        let message = format!(
            "{} has {total} addresses and can need {}: {needed} machines + {surge} for a rollout + {held} in groups that have left the file",
            cluster.name,
            needed + surge + held,
        );
        let short = Diagnostic::warning("addresses-short", &cluster.path.join("network").join("addresses"), message);
        found.push(short.with_fix("list those groups under `removed`, or add addresses"));
    }
    AddressBudget { cluster: cluster.name.clone(), needed: needed + held, surge, total }
}
