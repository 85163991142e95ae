//! Phase 2: the steps that would take the lab to the manifest, each with its write and its impact.

mod addons;
mod attached;
mod cluster;
mod handover;
mod lost;
mod object;
pub mod onboot;
pub mod placement;
pub mod proxmox;
mod prune;
mod relocate;
mod replace;
mod returned;

use std::collections::BTreeMap;

use serde_json::json;

use super::facts::{Budget, Facts, Scope};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::Presence;
use crate::model::plan::{Action, Needs, Step, StepId};

pub struct Proposal {
    /// What clusters are built on: Proxmox pools, VM templates and the namespace.
    pub foundations: Vec<Step>,
    /// The steps of each cluster, in the order of the lists in `Facts`.
    pub built: Vec<Vec<Step>>,
    pub undeclared: Vec<Vec<Step>>,
    pub attached: Vec<Vec<Step>>,
    /// Deletions of VM templates, and of abandoned VMs with their claims.
    pub retirements: Vec<Step>,
    /// By the path of a group or control plane: what must be so before it may make machines.
    pub needs: BTreeMap<Path, Needs>,
    /// What the handovers leave for rollouts.
    pub budget: Budget,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn all(facts: &Facts) -> Proposal {
    let lab = &facts.lab;
    let proxmox::ProxmoxPlan { steps, mut diagnostics, needs } = proxmox::plan(lab.desired, lab.live);
    let (mut retirements, mut foundations): (Vec<_>, Vec<_>) =
        steps.into_iter().partition(|step| step.action == Action::Delete);
    for borrowed in facts.built.iter().flat_map(|cluster| &cluster.borrowed) {
        retirements.retain(|step| !step.after.contains(&StepId::deleting(&borrowed.key)));
    }
    foundations.extend(namespace(lab));
    let (mut budget, plans_handovers) = (Budget::new(lab), !facts.has_too_many_handovers());
    // Another Proxmox has other VMs under the same VMIDs.
    let seen = lab.proxmox().filter(|seen| proxmox::is_the_labs(lab.desired, seen));
    retirements.extend(seen.into_iter().flat_map(|seen| returned::steps(lab, seen)));
    let mut built = Vec::new();
    for cluster in &facts.built {
        let steps = built.push_mut(cluster::steps(lab, cluster, plans_handovers, &mut budget));
        replace::add_steps(lab, cluster, steps);
        lost::add_steps(lab, &cluster.groups(lab), Some(cluster.wanted), steps);
        steps.extend(relocate::steps(lab, cluster, steps));
        steps.extend(placement::step(lab, cluster, steps));
        let onboot = seen.and_then(|seen| onboot::step(lab, seen, cluster, steps, &mut diagnostics));
        steps.extend(onboot);
    }
    let mut undeclared = Vec::new();
    for cluster in &facts.undeclared {
        let groups: Vec<_> = cluster.objects.iter().copied().filter(|live| live.key.kind.has_machines()).collect();
        lost::add_steps(lab, &groups, None, undeclared.push_mut(prune::cluster(lab, cluster)));
    }
    Proposal {
        built,
        undeclared,
        attached: facts.attached.iter().map(|cluster| attached::steps(&facts.records, cluster)).collect(),
        foundations,
        retirements,
        needs,
        budget,
        diagnostics,
    }
}

/// Credentials for one namespace often cannot read the Namespace itself. If it is missing then, creates will say so.
fn namespace(lab: &Scope) -> Option<Step> {
    let key = ObjectKey::new(Kind::Namespace, "", &lab.desired.namespace);
    (lab.live.get(&key) == Presence::Absent && !lab.desired.objects.is_empty()).then(|| {
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.name}});
        object::create(&Object::new(key, &Path::parse("namespace"), body))
    })
}
