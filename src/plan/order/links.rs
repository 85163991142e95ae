//! Orders each write after what it would be wrong without.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::base::path::Path;
use crate::model::capi::{named_ip_pools, named_templates};
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{LiveObject, Presence};
use crate::model::plan::{Action, Blocker, Blockers, Fact, Impact, MOST_AWAITED, Need, Needs, Purpose, Step, StepId};
use crate::plan::facts::{BuiltCluster, Scope};

/// Between the objects of one cluster.
pub fn link_objects(scope: &Scope, cluster: &BuiltCluster, steps: &mut [Step]) {
    let objects: HashMap<&ObjectKey, &Object> = cluster.objects.iter().map(|object| (&object.key, &**object)).collect();
    let groups: HashMap<&Path, &ObjectKey> = cluster.wanted.groups().map(|group| (&group.path, &group.key)).collect();
    for step in steps.iter_mut().filter(|step| step.apply().is_some()) {
        let Some(object) = step.key().and_then(|key| objects.get(key)) else { continue };
        let (key, is_create) = (&object.key, step.action == Action::Create);
        let mut earlier: Vec<ObjectKey> = named_templates(key, &object.body).collect();
        earlier.extend(named_ip_pools(key, &object.body).filter(|pool| objects.contains_key(pool)));
        if key.kind == Kind::MachineHealthCheck && is_create {
            earlier.extend(groups.get(&object.path).map(|&key| key.clone()));
        } else if key.kind == Kind::RoleBinding {
            earlier.extend([Kind::ServiceAccount, Kind::Role].map(|kind| key.sibling(kind, &key.name)));
        } else if key.kind == Kind::Deployment {
            earlier.push(key.sibling(Kind::RoleBinding, &key.name));
        }
        for other in &earlier {
            // What cannot be seen has no step, and may be missing or foreign.
            if let Presence::Unknown(reason) = scope.live.get(other) {
                step.block(Blocker::unknown(Fact::Object(other.clone()), reason));
            }
        }
        step.after.extend(earlier.iter().flat_map(StepId::applying));
    }
}

/// To the namespace and to Proxmox. Only what leads to new VMs waits for Proxmox, so drift is repaired without it.
pub fn link_foundations(scope: &Scope, cluster: &BuiltCluster, needs: &BTreeMap<Path, Needs>, steps: &mut [Step]) {
    let mut of_creates = Needs::default();
    if cluster.is_new {
        of_creates = needs.get(&cluster.wanted.control_plane.path).cloned().unwrap_or_default();
        let of_groups = cluster.wanted.groups().filter_map(|group| needs.get(&group.path));
        let ready: BTreeSet<&StepId> =
            of_groups.filter(|need| need.blockers.is_empty()).flat_map(|need| &need.after).collect();
        of_creates.after.extend(ready.into_iter().take(MOST_AWAITED).cloned());
    }
    let namespace = ObjectKey::new(Kind::Namespace, "", &scope.desired.namespace);
    of_creates.after.push(StepId::of_object(Action::Create, &namespace));
    let is_terminating = scope.find(&namespace).is_some_and(LiveObject::is_terminating);
    of_creates.blockers.add(is_terminating.then_some(Need::NamespaceGone(namespace.name)));
    for step in steps {
        let is_create = step.action == Action::Create;
        let changes_chart = step.has(&Impact::ChangesPayload) && !step.is_harmless_repair();
        if let Some(need) = needs.get(&step.path)
            && (step.makes_machines() || changes_chart || (is_create && !step.writes(Kind::MachineHealthCheck)))
        {
            step.require(need);
        }
        if is_create {
            step.require(&of_creates);
        }
    }
}

/// While a successor's raise is held, its pool is not frozen, and a drain that waits for it needs a person too.
pub fn hold_stalled_handovers(cluster: &BuiltCluster, steps: &mut [Step]) {
    let is_held_raise = |step: &&Step| step.purpose == Purpose::Raise && step.is_held();
    let held =
        steps.iter().filter(is_held_raise).filter_map(|step| Some((step.key()?.clone(), step.blockers().into())));
    let held: HashMap<ObjectKey, Blockers> = held.collect();
    let mut by_group: HashMap<&ObjectKey, &Blockers> = HashMap::new();
    for handover in &cluster.handovers {
        let Some(blockers) = handover.keys().find_map(|key| held.get(key)) else { continue };
        by_group.extend(handover.keys().map(|key| (key, blockers)));
    }
    for step in steps {
        if matches!(step.purpose, Purpose::Freeze { .. }) || (step.purpose == Purpose::Drain && !step.is_ready()) {
            step.block(step.key().and_then(|key| by_group.get(key).copied()));
        }
    }
}

/// A template is not made for a change that is held, unless that only awaits its turn. The control plane comes after
/// the workers' templates, and before the pool whose turn it is.
pub fn hold_unused_templates(steps: &mut [Step]) {
    let mut holds: HashMap<StepId, Blockers> = HashMap::new();
    let is_held = |step: &&Step| step.gate().held().is_some_and(|hold| !matches!(hold, Blocker::PoolBehind(_)));
    for step in steps.iter().filter(is_held) {
        let templates =
            step.key().zip(step.apply()).into_iter().flat_map(|(key, apply)| named_templates(key, &apply.body));
        holds.extend(templates.map(|key| (StepId::of_object(Action::Create, &key), step.blockers().into())));
    }
    steps.iter_mut().for_each(|step| step.block(holds.remove(&step.id)));
}
