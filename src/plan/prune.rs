//! Deleting what is ours and no longer wanted. Nothing valuable goes unless its path is under `removed`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::handover::Handovers;
use super::object::Siblings;
use super::{Context, Part, guards, path_of};
use crate::base::path::Path;
use crate::base::text::count;
use crate::model::capi::named_templates;
use crate::model::comparison::{Comparison, presentable};
use crate::model::desired::Cluster;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{LiveObject, Presence};
use crate::model::plan::{Action, Effect, Gate, Machine, Step, StepId, Write};

const TEMPLATE_USERS: [Kind; 3] = [Kind::MachineDeployment, Kind::MachineSet, Kind::KubeadmControlPlane];

pub fn delete(live: &LiveObject) -> Step {
    let write = Write::Delete { uid: live.uid().to_owned(), resource_version: live.resource_version().to_owned() };
    let mut step = Step::kubernetes(Action::Delete, &live.key, &path_of(live), write);
    step.comparison = Some(Arc::new(Comparison { before: presentable(&live.body), after: None }));
    if live.is_paused() {
        step.gate = Gate::Held(format!("{} is paused", live.key));
    } else if live.is_terminating() {
        step.gate = Gate::Waiting(format!("Cluster API is deleting {}", live.key));
    }
    step
}

fn deletion_of(key: &ObjectKey) -> StepId {
    StepId::of_object(Action::Delete, key)
}

fn machines_of<'a>(cx: &Context, groups: impl IntoIterator<Item = &'a ObjectKey>) -> Option<Vec<Machine>> {
    let lists: Option<Vec<_>> = groups.into_iter().map(|group| cx.fleet.of(group)).collect();
    Some(lists?.into_iter().flatten().map(|machine| machine.for_plan()).collect())
}

/// Holds a step unless `removed` covers it. `what` says what would be lost.
fn require_removed(cx: &Context, step: &mut Step, what: &str, part: &mut Part) {
    if !cx.desired.is_removed(&step.path) {
        let path = &step.path;
        step.gate.tighten(Gate::Held(format!(
            "{what} is no longer in the file; to delete it, list `{path}` under `removed`"
        )));
        part.omission
            .get_or_insert_with(|| format!("`{path}` is missing from the file, which may have been cut short"));
    }
}

/// Deletes our objects in a declared cluster that it no longer wants.
pub fn leftovers(cx: &Context, cluster: &Path, wanted: &Siblings, handovers: &Handovers, part: &mut Part) {
    let unwanted: Vec<&LiveObject> =
        cx.ours_in(cluster).iter().copied().filter(|live| !wanted.contains_key(&live.key)).collect();
    if unwanted.is_empty() {
        return;
    }
    let users = Users::new(cx, cluster);
    let is_new_group = |step: &&Step| step.action == Action::Create && step.kind == Kind::MachineDeployment.name();
    let new_groups: Vec<StepId> = part.steps.iter().filter(is_new_group).map(|step| step.id.clone()).collect();
    // Dependants come later in the order of kinds, and go first.
    for live in unwanted.iter().rev().filter(|live| !handovers.sizes(&live.key)) {
        let mut step = delete(live);
        match live.key.kind {
            _ if live.is_terminating() => {}
            Kind::MachineDeployment => {
                let machines = machines_of(cx, [&live.key]);
                match machines.as_ref().map(|machines| machines.len().max(live.replicas() as usize)) {
                    // It may be all that its pool has until the new groups exist.
                    Some(0) => step.after.extend(new_groups.iter().cloned()),
                    Some(number) => {
                        require_removed(cx, &mut step, &format!("a group with {}", count(number, "machine")), part)
                    }
                    None => require_removed(cx, &mut step, "a group that may have machines", part),
                }
                step.effect = Effect::Deletes(machines);
            }
            Kind::HelmChartProxy => require_removed(cx, &mut step, "this chart", part),
            // A declared cluster wants one of each, so this one is left from another name. Only a person can judge it.
            Kind::Cluster | Kind::ProxmoxCluster | Kind::KubeadmControlPlane => {
                step.gate.tighten(Gate::Held(format!("{} is never deleted while its cluster is declared", live.key)));
            }
            Kind::MachineHealthCheck => {
                after_gone(cx, &mut step, &live.key.sibling(Kind::MachineDeployment, &live.key.name), wanted)
            }
            Kind::ServiceAccount | Kind::Role | Kind::RoleBinding => {
                step.after.push(deletion_of(&live.key.sibling(Kind::Deployment, &live.key.name)));
            }
            Kind::ProxmoxMachineTemplate | Kind::KubeadmConfigTemplate => users.delay(cx, &live.key, &mut step),
            _ => {}
        }
        part.steps.push(step);
    }
}

/// Makes a step wait until an object that is on its way out has gone.
fn after_gone(cx: &Context, step: &mut Step, other: &ObjectKey, wanted: &Siblings) {
    match cx.live.get(other) {
        Presence::Present(live) if live.belongs_to(&cx.desired.lab) && !wanted.contains_key(other) => {
            step.after.push(deletion_of(other));
            step.gate.tighten(Gate::Waiting(format!("{other} must be gone first")));
        }
        Presence::Unknown(reason) => step.gate.tighten(Gate::Waiting(format!("{other} is unknown: {reason}"))),
        _ => {}
    }
}

/// What may still need a template of one cluster.
struct Users<'a> {
    /// Every object that names a template, whoever owns it.
    by_template: HashMap<ObjectKey, Vec<&'a LiveObject>>,
    /// A control plane compares its machines with the template that they came from, and a group's controller may be
    /// making a MachineSet that our list missed.
    busy: Vec<&'a ObjectKey>,
}

impl<'a> Users<'a> {
    fn new(cx: &Context<'a>, cluster: &Path) -> Self {
        let mut by_template: HashMap<_, Vec<_>> = HashMap::new();
        for user in TEMPLATE_USERS.into_iter().flat_map(|kind| cx.live.all(kind)) {
            named_templates(&user.key, &user.body).for_each(|key| by_template.entry(key).or_default().push(user));
        }
        let is_busy = |live: &&&LiveObject| {
            let is_rolling = || live.key.kind == Kind::KubeadmControlPlane && cx.fleet.is_rolling(live);
            TEMPLATE_USERS.contains(&live.key.kind) && (live.is_behind() || is_rolling())
        };
        Self { by_template, busy: cx.ours_in(cluster).iter().filter(is_busy).map(|live| &live.key).collect() }
    }

    fn delay(&self, cx: &Context, template: &ObjectKey, deletion: &mut Step) {
        if let Some(reason) = cx.failure(&TEMPLATE_USERS) {
            deletion.gate.tighten(Gate::Waiting(format!("its users are unknown: {reason}")));
        }
        for user in self.by_template.get(template).into_iter().flatten() {
            deletion.after.extend([StepId::of_object(Action::Update, &user.key), deletion_of(&user.key)]);
            deletion.gate.tighten(Gate::Waiting(format!("{} still uses an old template", user.key)));
        }
        if let Some(busy) = self.busy.iter().find(|owner| template.name.starts_with(&owner.name)) {
            deletion.gate.tighten(Gate::Waiting(format!("{busy} is still replacing machines")));
        }
    }
}

/// Deleting a Cluster deletes every group in it, whoever made that.
fn foreign_groups(cx: &Context, cluster: &ObjectKey) -> Gate {
    if let Some(reason) = cx.failure(&[Kind::MachineDeployment, Kind::Machine]) {
        return Gate::Waiting(format!("its machines are unknown: {reason}"));
    }
    let is_inside = |group: &&LiveObject| {
        group.key.namespace == cluster.namespace && group.text("/spec/clusterName") == Some(&cluster.name)
    };
    let foreign =
        cx.live.all(Kind::MachineDeployment).filter(is_inside).find(|group| !group.belongs_to(&cx.desired.lab));
    foreign.map_or(Gate::Ready, |group| {
        Gate::Held(format!("{} is not this lab's, and would go with the cluster; delete it first", group.key))
    })
}

/// A cluster that is no longer declared: its autoscaler, then the Cluster alone, then what Cluster API has left.
pub fn cluster(cx: &Context, path: &Path) -> Part {
    let mut part = Part::default();
    let ours = cx.ours_in(path);
    let key = cx.key(Kind::Cluster, path.segments().last().map_or("", String::as_str));
    let of_kinds =
        |kinds: &'static [Kind]| ours.iter().map(|live| &live.key).filter(move |key| kinds.contains(&key.kind));
    let groups = || of_kinds(&[Kind::KubeadmControlPlane, Kind::MachineDeployment]);
    let is_ours = ours.iter().any(|live| live.key == key);
    let users = Users::new(cx, path);
    let mut confirmation = Step { path: path.clone(), ..delete(ours[0]) };
    confirmation.gate = Gate::Ready;
    require_removed(cx, &mut confirmation, "this cluster", &mut part);
    if is_ours && cx.find(&key).is_some_and(|cluster| !cluster.is_terminating()) {
        confirmation.gate.tighten(foreign_groups(cx, &key));
    }

    for live in ours.iter().rev() {
        let mut step = delete(live);
        step.gate.tighten(confirmation.gate.clone());
        if live.key == key {
            step.effect = Effect::Deletes(machines_of(cx, groups()));
            step.after.extend(of_kinds(&[Kind::Deployment]).map(deletion_of));
            if let Some(reason) = cx.failure(&[Kind::Deployment]) {
                step.gate.tighten(Gate::Waiting(format!("its autoscaler is unknown: {reason}")));
            }
        } else if live.key.kind != Kind::Deployment {
            after_gone(cx, &mut step, &key, &Siblings::new());
            if !is_ours && live.key.kind.is_template() {
                users.delay(cx, &live.key, &mut step);
            } else if !is_ours && groups().any(|group| *group == live.key) {
                step.effect = Effect::Deletes(machines_of(cx, [&live.key]));
            }
        }
        part.steps.push(step);
    }
    guards::leave_paused_alone(cx, &key, path, &mut part);
    part
}

/// How many machines stay in groups whose deletion is held. They keep their addresses.
pub fn held_machines(cx: &Context, cluster: &Cluster) -> u64 {
    let handovers = Handovers::find(cx, cluster);
    let declared: HashSet<&ObjectKey> = cluster.workers.iter().map(|group| &group.key).collect();
    let groups = cx.ours_in(&cluster.path).iter().filter(|live| live.key.kind == Kind::MachineDeployment);
    groups
        .filter(|live| {
            !declared.contains(&live.key) && !handovers.sizes(&live.key) && !cx.desired.is_removed(&path_of(live))
        })
        .map(|live| u64::from(live.replicas()))
        .sum()
}
