//! The status of a lab, from its manifest and its live objects, or from those alone.

mod addons;
mod autoscaler;
mod clusters;
mod found;
mod hosts;
mod machines;
mod manifests;
pub mod polled;
mod problems;
pub(super) mod vms;

use std::collections::HashSet;

use jiff::Timestamp;

use crate::base::credentials::masked;
use crate::base::path::Path;
use crate::model::attached::{Attachments, Reference};
use crate::model::capi::MachineIndex;
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Live, LiveObject, Presence};
use crate::model::plan::Plan;
use crate::model::proxmox::ProxmoxState;
use crate::model::record::Record;
use crate::model::revision::Revision;
use crate::model::status::{Cluster, Condition, Hold, Status};

/// Who asks, and so what there is besides the live objects.
#[derive(Clone, Copy)]
pub enum Basis<'a> {
    /// There is no manifest, and `desired` only names the lab.
    LiveObjects,
    Plan(&'a Plan),
    /// With its last plan. A standby has none.
    Watch(Option<&'a Plan>),
}

pub struct Inputs<'a> {
    pub desired: &'a Desired,
    pub live: &'a Live,
    pub attachments: &'a Attachments,
    pub basis: Basis<'a>,
    /// The autoscalers' pods, as far as they may be read.
    pub pods: &'a [LiveObject],
    pub now: Timestamp,
}

pub fn status(inputs: &Inputs, revision: Option<Revision>, applied: Option<Record>) -> Status {
    let Inputs { desired, live, basis, .. } = *inputs;
    let index = MachineIndex::new(live);
    let (mut clusters, plan, diagnostics) = match basis {
        Basis::LiveObjects => (found::clusters(inputs, &index), None, found::gaps(inputs)),
        Basis::Plan(plan) | Basis::Watch(Some(plan)) => {
            (declared(inputs, &index), Some(plan), plan.diagnostics.clone())
        }
        Basis::Watch(None) => (declared(inputs, &index), None, Vec::new()),
    };
    for cluster in clusters.iter_mut().filter(|cluster| !cluster.attached) {
        let object = live.get(&ObjectKey::new(Kind::Cluster, &cluster.namespace, &cluster.name)).present();
        cluster.certificates = object.and_then(|object| problems::certificates::of(live, &index, object));
    }
    let mut problems = problems::all(inputs, &index);
    problems.extend(clusters.iter_mut().flat_map(|cluster| manifests::add(inputs, cluster)));
    problems.sort_by_key(|problem| !problem.urgent);
    let abandoned_vms = problems::abandoned::all(live, &desired.lab);
    let stray_vms = hosts::stray_vms(inputs, &abandoned_vms);
    Status {
        lab: desired.lab.clone(),
        namespace: desired.namespace.clone(),
        revision,
        writer: applied.as_ref().and_then(|record| record.holder.clone()),
        last_backup: applied.as_ref().map(|record| record.backup.clone().unwrap_or_default()),
        read_at: inputs.now,
        applied,
        pending_steps: plan.map(|plan| plan.steps.len()),
        kubernetes: readability(kubernetes_failure(inputs)),
        proxmox: (*live.proxmox != ProxmoxState::Unused).then(|| readability(vms::unknown(live).as_deref())),
        problems,
        holds: plan.map(holds).unwrap_or_default(),
        hosts: hosts::hosts(inputs, &index, &clusters, &stray_vms, &abandoned_vms),
        clusters,
        stray_vms,
        abandoned_vms,
        diagnostics,
    }
}

/// The manifest's clusters, then those that have left it and still exist.
fn declared(inputs: &Inputs, index: &MachineIndex) -> Vec<Cluster> {
    let Inputs { desired, live, .. } = inputs;
    let built = desired.clusters.iter().map(|cluster| clusters::built(inputs, index, cluster));
    let attached = desired.attached.iter().map(|cluster| clusters::attached(inputs, cluster));
    let names: HashSet<&String> = desired.clusters.iter().map(|cluster| &cluster.name).collect();
    let left = live.built_clusters(&desired.lab).filter(|object| !names.contains(&object.key.name)).map(|object| {
        let found = found::built(inputs, index, object);
        Cluster { state: if object.is_terminating() { found.state } else { clusters::undeclared() }, ..found }
    });
    built.chain(attached).chain(left).collect()
}

fn readability(failure: Option<&str>) -> Condition {
    failure.map_or(Condition::healthy("readable"), |reason| Condition::unhealthy("unknown", reason))
}

fn kubernetes_failure<'a>(inputs: &Inputs<'a>) -> Option<&'a str> {
    let Inputs { desired, live, attachments, .. } = *inputs;
    let of_attached =
        |cluster: &Reference| attachments.namespaces.get(&cluster.namespace)?.failure(&cluster.machine_kinds());
    let own = desired.proxmox.as_ref().and_then(|_| live.failure(&Kind::FOR_MACHINES));
    own.or_else(|| desired.attached.iter().find_map(|attached| of_attached(&attached.cluster)))
}

fn holds(plan: &Plan) -> Vec<Hold> {
    let mut holds: Vec<Hold> = Vec::new();
    for (step, reason) in plan.steps.iter().filter_map(|step| Some((step, step.gate().held()?.to_string()))) {
        match holds.iter_mut().find(|hold| hold.reason == reason) {
            Some(hold) => (hold.path, hold.steps) = (common(&hold.path, &step.path), hold.steps + 1),
            None => holds.push(Hold { path: step.path.clone(), reason, steps: 1 }),
        }
    }
    holds
}

fn common(a: &Path, b: &Path) -> Path {
    a.truncated(a.segments().iter().zip(b.segments()).take_while(|(a, b)| a == b).count())
}

/// The state of an object that is there, or of one that is not.
fn state_of(presence: Presence<&LiveObject>, state: impl FnOnce(&LiveObject) -> Condition) -> Condition {
    match presence {
        Presence::Absent => Condition::unhealthy("missing", ""),
        Presence::Unknown(reason) => Condition::unhealthy("unknown", reason),
        Presence::Present(live) if live.is_paused() => {
            Condition::unhealthy("paused", "labform and Cluster API leave it alone")
        }
        Presence::Present(live) if live.is_terminating() => Condition::unhealthy("deleting", message(live, "Deleting")),
        Presence::Present(live) => state(live),
    }
}

fn unreported() -> Condition {
    Condition::unhealthy("unknown", "no controller has reported on it")
}

/// What a condition says, on one line. Cluster API writes a summary as a list with bullets.
fn message(object: &LiveObject, condition: &str) -> String {
    let reported = |key: &str| object.condition(condition)?[key].as_str().filter(|text| !text.is_empty());
    let specific_reason = reported("reason").filter(|reason| *reason != format!("Not{condition}"));
    // A controller's error can quote a URL with its password.
    let text = masked(reported("message").or(specific_reason).unwrap_or_default());
    text.lines().map(|line| line.trim_start_matches([' ', '*'])).collect::<Vec<_>>().join("; ").replace(":;", ":")
}
