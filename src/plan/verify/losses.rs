//! Invariant 1: no more machines are lost than the plan names.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use super::lab::{Lab, count, count_written, is_delete, write_of};
use super::spread;
use crate::base::json::{follow, items};
use crate::model::capi::{BOOTSTRAP_REF, CONTROL_PLANE_INFRASTRUCTURE_REF, INFRASTRUCTURE_REF, RENEWAL_DAYS};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Step, Write};

const GROUP_SHAPE: [&str; 3] = ["/spec/template/spec/version", INFRASTRUCTURE_REF, BOOTSTRAP_REF];
const STRATEGY: &str = "/spec/rollout/strategy/type";
const CONTROL_PLANE_SHAPE: [&str; 2] = ["/spec/version", CONTROL_PLANE_INFRASTRUCTURE_REF];

const API_SERVER: [&str; 3] = [
    "/clusterConfiguration/apiServer/extraArgs",
    "/clusterConfiguration/apiServer/extraVolumes",
    "/clusterConfiguration/apiServer/certSANs",
];

/// What a write costs.
#[derive(Default)]
pub struct Cost<'a> {
    /// The machines that it replaces or deletes, or among which a lower count chooses.
    pub at_risk: Vec<&'a LiveObject>,
    /// How many of them certainly go.
    certain: usize,
    /// Whether it would cost a machine even if the list of machines were wrong.
    is_harmful: bool,
}

impl Cost<'_> {
    pub fn is_none(&self) -> bool {
        self.certain == 0 && !self.is_harmful
    }
}

pub fn cost<'a>(lab: &Lab<'a>, step: &Step) -> Cost<'a> {
    let Some(live) = lab.target(step) else { return Cost::default() };
    let (machines, asked) = (lab.machines(&live.key), count(&live.body));
    let are_unknown = lab.source(step).failure(&[Kind::Machine]).is_some();
    // An emptied group's last machines are going already, and the step waits for that.
    if live.key.kind.has_machines() && asked == 0 && !step.is_ready() {
        return Cost::default();
    }
    if spread::relocates(step) {
        return Cost { at_risk: Vec::from_iter(spread::machine_of(lab, step)), certain: 1, is_harmful: true };
    }
    if is_delete(step) && live.key.kind == Kind::Machine {
        return Cost { at_risk: vec![live], certain: 1, is_harmful: true };
    }
    if is_delete(step) {
        let is_harmful = asked > 0 && live.key.kind.has_machines();
        return Cost { at_risk: machines.to_vec(), certain: machines.len(), is_harmful };
    }
    let mut cost = Cost::default();
    if let Some(Write::Apply(apply)) = write_of(step).filter(|_| live.key.kind.has_machines()) {
        let [kept, keeps] =
            [&live.body, &apply.body].map(|body| follow(body, STRATEGY).is_some_and(|it| it == "OnDelete"));
        let rolls = !keeps && (kept || changes_shape(live, &apply.body));
        let is_replaced = |machine: &&&LiveObject| {
            (rolls && !may_have_shape(lab, machine, live.key.kind, &apply.body))
                || is_renewed(lab, machine, live, &apply.body)
        };
        cost.at_risk.extend(machines.iter().filter(is_replaced));
        (cost.certain, cost.is_harmful) = (cost.at_risk.len(), rolls && are_unknown && asked > 0);
    }
    if step.patch().is_some_and(|patch| follow(&patch.body, "/spec/rollout/after").is_some()) {
        cost = Cost { at_risk: machines.to_vec(), certain: machines.len(), is_harmful: true };
    }
    if let Some(to) = count_written(step).filter(|to| *to < asked) {
        (cost.at_risk, cost.is_harmful) = (machines.to_vec(), true);
        cost.certain = cost.certain.max(machines.len().saturating_sub(to as usize));
    }
    cost
}

pub fn are_unnamed(lab: &Lab, step: &Step) -> bool {
    let cost = cost(lab, step);
    let lacks = |named: &HashSet<&str>| cost.at_risk.iter().any(|machine| !named.contains(machine.key.name.as_str()));
    // By the time that a waiting step runs, the steps before it have taken the machines that they name.
    if cost.is_none() || !step.is_ready() || (is_delete(step) && !step.after.is_empty()) {
        return !cost.is_none() && lacks(&lab.named);
    }
    let own = step.losses().flat_map(|loss| loss.among.iter().flatten()).map(|machine| machine.name.as_str());
    let counted = step.losses().map(|loss| loss.at_most.map_or(usize::MAX, |count| count as usize)).max();
    lacks(&own.collect()) || counted.is_none_or(|counted| counted < cost.certain)
}

/// Whether the write makes a control plane renew this machine's certificates at once.
fn is_renewed(lab: &Lab, machine: &LiveObject, live: &LiveObject, wanted: &Value) -> bool {
    let expiry = machine.text("/status/certificatesExpiryDate").and_then(|date| date.parse::<Timestamp>().ok());
    let days = |body: &Value| follow(body, RENEWAL_DAYS).and_then(Value::as_i64);
    let is_due =
        |days: i64| expiry.is_some_and(|expiry| (expiry.as_second() - lab.inputs.now.as_second()) / 86_400 < days);
    days(wanted).is_some_and(is_due) && days(wanted) > days(&live.body)
}

fn changes_shape(live: &LiveObject, wanted: &Value) -> bool {
    let differs = |at: &&str| follow(wanted, at).is_some_and(|value| follow(&live.body, at) != Some(value));
    if live.key.kind == Kind::MachineDeployment {
        return GROUP_SHAPE.iter().any(differs);
    }
    let [now, then] = [&live.body, wanted].map(|body| &body["spec"]["kubeadmConfigSpec"]);
    let commands = |key: &&str| !items(&then[key]).is_empty() && now[key] != then[key];
    let files = |config: &Value| -> BTreeSet<String> {
        items(&config["files"]).iter().map(|file| format!("{} {}", file["path"], file["content"])).collect()
    };
    CONTROL_PLANE_SHAPE.iter().any(differs)
        || ["preKubeadmCommands", "postKubeadmCommands"].iter().any(commands)
        || !files(then).is_subset(&files(now))
        || API_SERVER.iter().any(|at| follow(then, at).is_some_and(|value| follow(now, at) != Some(value)))
}

/// After a revert, the machines that a rollout had not reached have the wanted shape again.
fn may_have_shape(lab: &Lab, machine: &LiveObject, kind: Kind, wanted: &Value) -> bool {
    let related = |kind, name: Option<&str>| lab.inputs.live.get(&machine.key.sibling(kind, name?)).present();
    let wanted = |at: &str| follow(wanted, at).and_then(Value::as_str);
    if kind == Kind::MachineDeployment {
        let set = related(Kind::MachineSet, machine.label("cluster.x-k8s.io/set-name"));
        return set.is_some_and(|set| GROUP_SHAPE.iter().all(|at| set.text(at) == wanted(at)));
    }
    let vm = related(Kind::ProxmoxMachine, machine.text("/spec/infrastructureRef/name"));
    let template = vm.and_then(|vm| vm.annotation(marks::CLONED_FROM));
    [machine.text("/spec/version"), template] == CONTROL_PLANE_SHAPE.map(wanted)
}
