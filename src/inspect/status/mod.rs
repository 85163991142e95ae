//! The status of a lab, from a plan and its inputs or from the live objects alone.

mod autoscaler;
mod clusters;
mod found;
mod hosts;
mod machines;
mod problems;
pub(super) mod vms;

use jiff::Timestamp;

pub use self::problems::certificates::of as certificates;
pub use self::problems::{Look, problems};
use crate::base::credentials::masked;
use crate::base::path::Path;
use crate::model::attached::Attachments;
use crate::model::capi::MachineIndex;
use crate::model::desired::Desired;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Live, LiveObject};
use crate::model::plan::Plan;
use crate::model::record::Record;
use crate::model::revision::Revision;
use crate::model::status::{Hold, Status};

pub struct Inputs<'a> {
    pub desired: &'a Desired,
    pub live: &'a Live,
    pub attachments: &'a Attachments,
    /// None without a manifest. `desired` then only names the lab.
    pub plan: Option<&'a Plan>,
    /// The autoscalers' pods, as far as they may be read.
    pub pods: &'a [LiveObject],
    pub now: Timestamp,
}

pub fn status(inputs: &Inputs, revision: Option<Revision>, applied: Option<Record>) -> Status {
    let Inputs { desired, plan, .. } = inputs;
    let index = MachineIndex::new(inputs.live);
    let built = desired.clusters.iter().map(|cluster| clusters::built(inputs, &index, cluster));
    let attached = desired.attached.iter().map(|cluster| clusters::attached(inputs, cluster));
    let mut clusters = if plan.is_some() { built.chain(attached).collect() } else { found::clusters(inputs, &index) };
    for cluster in clusters.iter_mut().filter(|cluster| !cluster.attached) {
        let object = inputs.live.get(&ObjectKey::new(Kind::Cluster, &cluster.namespace, &cluster.name)).present();
        cluster.certificates = object.and_then(|object| certificates(inputs.live, &index, object));
    }
    let abandoned_vms = problems::abandoned::all(inputs.live, &desired.lab);
    Status {
        lab: desired.lab.clone(),
        namespace: desired.namespace.clone(),
        revision,
        writer: applied.as_ref().and_then(|record| record.holder.clone()),
        last_backup: applied.as_ref().map(|record| record.backup.clone().unwrap_or_default()),
        read_at: inputs.now,
        applied,
        pending_steps: plan.map(|plan| plan.steps.len()),
        problems: problems(desired, inputs.live, Look::Fresh, inputs.now),
        holds: plan.map(holds).unwrap_or_default(),
        hosts: hosts::hosts(inputs, &index),
        clusters,
        stray_vms: hosts::stray_vms(inputs, &abandoned_vms),
        abandoned_vms,
        diagnostics: plan.map_or_else(|| found::gaps(inputs), |plan| plan.diagnostics.clone()),
    }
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

/// What a condition says, on one line. Cluster API writes a summary as a list with bullets.
fn message(object: &LiveObject, condition: &str) -> String {
    let reported = |key: &str| object.condition(condition)?[key].as_str().filter(|text| !text.is_empty());
    let specific_reason = reported("reason").filter(|reason| *reason != format!("Not{condition}"));
    // A controller's error can quote a URL with its password.
    let text = masked(reported("message").or(specific_reason).unwrap_or_default());
    text.lines().map(|line| line.trim_start_matches([' ', '*'])).collect::<Vec<_>>().join("; ").replace(":;", ":")
}
