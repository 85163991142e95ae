//! The deletions of what is ours and no longer wanted. Whether each may run is for the omission rule to say.

use std::collections::{HashMap, HashSet};

use super::object;
use crate::model::capi::{Machine, is_on_delete, named_templates};
use crate::model::kind::{Kind, KindRole, ObjectKey};
use crate::model::live::{LiveObject, Presence};
use crate::model::marks;
use crate::model::owner::Owner;
use crate::model::plan::{
    Action, Blocker, Blockers, Cause, Fact, Impact, Loss, MOST_AWAITED, Need, Needs, Step, StepId,
};
use crate::plan::facts::{BuiltCluster, Class, Scope, UndeclaredCluster, ip_pools};

const TEMPLATE_USERS: [Kind; 3] = [Kind::MachineDeployment, Kind::MachineSet, Kind::KubeadmControlPlane];

/// `steps` are the cluster's other steps.
pub fn leftovers(scope: &Scope, cluster: &BuiltCluster, steps: &[Step]) -> Vec<Step> {
    if cluster.leftovers.is_empty() {
        return Vec::new();
    }
    let users = TemplateUsers::new(scope, scope.marked_in(&cluster.wanted.path));
    let leaving: HashSet<&ObjectKey> = cluster.leftovers.iter().map(|live| &live.key).collect();
    let is_new_group = |step: &&Step| step.action == Action::Create && step.writes(Kind::MachineDeployment);
    let mut new_groups: HashMap<&str, Vec<&StepId>> = HashMap::new();
    for step in steps.iter().filter(is_new_group) {
        new_groups.entry(Owner::of(&step.path).pool().unwrap_or_default()).or_default().push(&step.id);
    }
    // Under `OnDelete`, old machines go only through these steps, so their templates are held when these are.
    let mut removers: HashMap<&str, Vec<StepId>> = HashMap::new();
    for step in steps.iter().filter(|step| step.costs_machines()) {
        if step.key().and_then(|key| scope.find(key)).is_some_and(|live| is_on_delete(&live.body)) {
            removers.entry(&step.name).or_default().push(step.id.clone());
        }
    }
    for live in cluster.leftovers.iter().filter(|live| is_on_delete(&live.body)) {
        removers.entry(&live.key.name).or_default().push(StepId::deleting(&live.key));
    }
    let deletion = |live: &&LiveObject| {
        let (mut step, key) = (object::delete(scope, live), &live.key);
        match key.kind.role() {
            _ if live.is_terminating() => {}
            KindRole::Group => {
                step.impacts = deleting(scope.machines.staying(key), live.count());
                // An empty group may be all that its pool has until the new groups exist.
                if let Some(Class::Empty { pool: Some(pool) }) = cluster.classes.get(key) {
                    let new = new_groups.get(pool).into_iter().flatten().take(MOST_AWAITED);
                    step.after.extend(new.map(|&id| id.clone()));
                }
            }
            KindRole::Template => {
                step.require(&users.gone(scope, key));
                let sets = users.by_template.get(key).into_iter().flatten().filter_map(|user| scope.find(user));
                let removing = sets.filter_map(|set| removers.get(set.label(marks::DEPLOYMENT_NAME)?));
                step.after.extend(removing.flatten().cloned());
            }
            KindRole::Support if key.kind == Kind::IpPool => step.require(&until_unused(scope, key)),
            KindRole::Support if key.kind == Kind::MachineHealthCheck => {
                step.require(&gone(scope, &key.sibling(Kind::MachineDeployment, &key.name), |key| {
                    leaving.contains(key)
                }));
            }
            KindRole::Support if matches!(key.kind, Kind::ServiceAccount | Kind::Role | Kind::RoleBinding) => {
                step.after.push(StepId::deleting(&key.sibling(Kind::Deployment, &key.name)));
                step.block(scope.failure(&[Kind::Deployment]).map(|reason| Blocker::unknown(Fact::Autoscaler, reason)));
            }
            KindRole::Support | KindRole::Payload => {}
            // A declared cluster wants one of each, so this one is left from another name. Only a person can judge it.
            KindRole::Cluster | KindRole::ControlPlane | KindRole::ReadOnly => {
                step.block(Blocker::Essential(key.clone()))
            }
        }
        step
    };
    // Dependants come later in the order of kinds, and go first.
    cluster.leftovers.iter().rev().filter(|live| !cluster.is_in_handover(&live.key)).map(deletion).collect()
}

/// A cluster that is no longer declared: its autoscaler, then the Cluster alone, then what Cluster API has left.
pub fn cluster(scope: &Scope, cluster: &UndeclaredCluster) -> Vec<Step> {
    let keys = |kind| cluster.objects.iter().map(|live| &live.key).filter(move |key| key.kind == kind);
    let has_cluster = keys(Kind::Cluster).any(|key| *key == cluster.key);
    let users = TemplateUsers::new(scope, &cluster.objects);
    let deletion = |live: &&LiveObject| {
        let (mut step, key) = (object::delete(scope, live), &live.key);
        if key.kind == Kind::Cluster {
            let staying = |machine: &&Machine| !machine.object.is_terminating();
            let machines = scope.machines.of_cluster(key);
            let machines = machines.map(|all| all.into_iter().filter(staying).map(Machine::for_plan).collect());
            let groups = cluster.objects.iter().filter(|group| group.key.kind.has_machines());
            let count = groups.map(|group| group.count()).try_fold(0u32, |sum, count| Some(sum.saturating_add(count?)));
            step.impacts = deleting(machines, count.filter(|_| !live.is_terminating()));
            step.after.extend(keys(Kind::Deployment).map(StepId::deleting));
            step.block(scope.failure(&[Kind::Deployment]).map(|reason| Blocker::unknown(Fact::Autoscaler, reason)));
        } else if key.kind != Kind::Deployment {
            step.require(&gone(scope, &cluster.key, |_| has_cluster));
            if !has_cluster && key.kind.is_template() {
                step.require(&users.gone(scope, key));
            } else if !has_cluster && key.kind.has_machines() {
                step.impacts = deleting(scope.machines.staying(key), live.count());
            } else if key.kind == Kind::IpPool {
                step.require(&until_unused(scope, key));
            }
        }
        step
    };
    cluster.objects.iter().rev().filter(|live| !ip_pools::serves_abandoned_vm(scope, &live.key)).map(deletion).collect()
}

/// `count` is how many machines are asked for. Some of those may not exist yet.
fn deleting(machines: Option<Vec<crate::model::plan::Machine>>, count: Option<u32>) -> Vec<Impact> {
    match count.filter(|_| machines.is_some()) {
        Some(from) => {
            vec![Impact::Resizes { from, to: 0 }, Impact::Loses(Loss::down_to(Cause::Delete, machines, from, 0))]
        }
        None => vec![Impact::Loses(Loss::all(Cause::Delete, machines))],
    }
}

/// Waits until an object that is being deleted has gone.
fn gone(scope: &Scope, other: &ObjectKey, is_leaving: impl Fn(&ObjectKey) -> bool) -> Needs {
    match scope.live.get(other) {
        Presence::Present(_) if is_leaving(other) => {
            Needs { after: vec![StepId::deleting(other)], blockers: Need::Gone(other.clone()).into() }
        }
        Presence::Unknown(reason) => Blocker::unknown(Fact::Object(other.clone()), reason).into(),
        Presence::Present(_) | Presence::Absent => Needs::default(),
    }
}

/// The IPAM provider refuses to delete a pool that has leases.
fn until_unused(scope: &Scope, pool: &ObjectKey) -> Needs {
    let after: Vec<StepId> =
        ip_pools::templates_of(scope, pool).map(|template| StepId::deleting(&template.key)).collect();
    let has_leases = scope.live.all(Kind::IpAddress).any(|lease| lease.text("/spec/poolRef/name") == Some(&pool.name));
    let mut blockers = Blockers::from((has_leases || !after.is_empty()).then(|| Need::IpPoolUnused(pool.name.clone())));
    let unknown = scope.failure(&[Kind::IpAddress, Kind::ProxmoxMachineTemplate]);
    blockers.add(unknown.map(|reason| Blocker::unknown(Fact::AddressesInUse, reason)));
    Needs { after, blockers }
}

/// What may still need a template of one cluster.
struct TemplateUsers<'a> {
    /// Every object that names a template, whoever owns it.
    by_template: HashMap<ObjectKey, Vec<&'a ObjectKey>>,
    /// A control plane compares its machines with the template that they came from, and a group's controller may be
    /// making a MachineSet that our list missed.
    busy: Vec<&'a ObjectKey>,
}

impl<'a> TemplateUsers<'a> {
    fn new(scope: &Scope<'a>, ours: &[&'a LiveObject]) -> Self {
        let mut by_template: HashMap<_, Vec<_>> = HashMap::new();
        for user in TEMPLATE_USERS.into_iter().flat_map(|kind| scope.live.all(kind)) {
            named_templates(&user.key, &user.body).for_each(|key| by_template.entry(key).or_default().push(&user.key));
        }
        let is_busy = |live: &&&LiveObject| {
            let is_rolling = || live.key.kind == Kind::KubeadmControlPlane && scope.machines.is_rolling(live);
            live.key.kind.has_machines() && (live.is_behind() || is_rolling())
        };
        Self { by_template, busy: ours.iter().filter(is_busy).map(|live| &live.key).collect() }
    }

    fn gone(&self, scope: &Scope, template: &ObjectKey) -> Needs {
        let mut needs = Needs::default();
        needs.blockers.add(scope.failure(&TEMPLATE_USERS).map(|reason| Blocker::unknown(Fact::TemplateUsers, reason)));
        for &user in self.by_template.get(template).into_iter().flatten() {
            needs.after.extend([StepId::of_object(Action::Update, user), StepId::deleting(user)]);
            needs.blockers.add(Need::TemplateUnused(user.clone()));
        }
        let busy = self.busy.iter().find(|owner| template.name.starts_with(&owner.name));
        needs.blockers.add(busy.map(|&owner| Need::RolloutEnd(owner.clone())));
        needs
    }
}
