//! A cluster that labform builds: which live objects are wanted, which are left over, and which are only copies.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use super::bind::bind;
use super::groups::{self, Class};
use super::handover::{self, Handover};
use super::scope::{Scope, path_of};
use super::{copies, ip_pools};
use crate::base::path::Path;
use crate::model::capi::{is_on_delete, named_templates};
use crate::model::desired::{Cluster, Group, Object};
use crate::model::kind::{Kind, KindRole, ObjectKey};
use crate::model::live::{LiveObject, Presence};
use crate::model::marks;
use crate::model::plan::{Missing, Omission};

pub struct BuiltCluster<'a> {
    pub wanted: &'a Cluster,
    /// Of its Cluster.
    pub key: ObjectKey,
    pub is_new: bool,
    /// What it should have, under the names that it keeps.
    pub objects: Vec<Cow<'a, Object>>,
    /// Ours, and no longer wanted.
    pub leftovers: Vec<&'a LiveObject>,
    pub copies: Vec<&'a LiveObject>,
    /// Leftover templates and IP pools that somebody else's group names, or one that keeps its old machines. Nothing
    /// waits for them to go.
    pub borrowed: Vec<&'a LiveObject>,
    /// Of each live group of ours.
    pub classes: BTreeMap<&'a ObjectKey, Class<'a>>,
    pub handovers: Vec<Handover<'a>>,
    members: HashSet<&'a ObjectKey>,
}

impl<'a> BuiltCluster<'a> {
    pub fn new(scope: &Scope<'a>, wanted: &'a Cluster, objects: &[&'a Object]) -> Self {
        let (key, objects) = (scope.key(Kind::Cluster, &wanted.name), bind(scope, wanted, objects));
        let keys: HashSet<&ObjectKey> = objects.iter().map(|object| &object.key).collect();
        let (kept, others): (Vec<&LiveObject>, Vec<_>) =
            scope.marked_in(&wanted.path).iter().partition(|live| keys.contains(&live.key));
        let (copies, leftovers) = copies::separate(scope, &key, &kept, others);
        let (borrowed, leftovers) = separate_borrowed(scope, wanted, &objects, &keys, &copies, leftovers);
        let adopted = wanted.workers.iter().filter(|group| scope.desired.is_adopted(&group.path));
        let adopted =
            adopted.filter_map(|group| scope.find(&group.key)).filter(|live| !live.belongs_to(&scope.desired.lab));
        let groups = kept.iter().chain(&leftovers).copied().chain(adopted).filter(is_group);
        let classes = groups::classify(scope, wanted, &groups.collect::<Vec<_>>());
        let handovers = handover::all(scope, wanted, &classes);
        let members = handovers.iter().flat_map(Handover::keys).collect();
        let is_new = scope.live.get(&key) == Presence::Absent;
        Self { wanted, key, is_new, objects, leftovers, copies, borrowed, classes, handovers, members }
    }

    pub fn object(&self, key: &ObjectKey) -> Option<&Object> {
        self.objects.iter().map(|object| &**object).find(|object| object.key == *key)
    }

    /// Its live control plane and groups that are ours, declared or not.
    pub fn groups(&self, scope: &Scope<'a>) -> Vec<&'a LiveObject> {
        self.own_control_plane(scope).into_iter().chain(self.classes.keys().filter_map(|key| scope.find(key))).collect()
    }

    /// Its live control plane, if that is ours and is not being deleted.
    pub fn control_plane(&self, scope: &Scope<'a>) -> Option<&'a LiveObject> {
        self.own_control_plane(scope).filter(|live| !live.is_terminating())
    }

    fn own_control_plane(&self, scope: &Scope<'a>) -> Option<&'a LiveObject> {
        let Group { key, path, .. } = &self.wanted.control_plane;
        scope.find(key).filter(|live| live.belongs_to(&scope.desired.lab) || scope.desired.is_adopted(path))
    }

    /// Whether a handover sets this group's size, and decides when it goes.
    pub fn is_in_handover(&self, group: &ObjectKey) -> bool {
        self.members.contains(group)
    }

    /// The leftovers whose loss the file does not say is meant.
    pub fn omitted(&self, scope: &Scope<'a>) -> Vec<(&'a ObjectKey, Omission)> {
        let omission = |live: &&'a LiveObject| {
            let what = match live.key.kind.role() {
                KindRole::Group => match self.classes.get(&live.key)? {
                    Class::Omitted { machines } => Missing::Group(*machines),
                    Class::Kept | Class::HandedOver { .. } | Class::Empty { .. } | Class::Removed { .. } => {
                        return None;
                    }
                },
                KindRole::Payload if scope.desired.is_removed(&path_of(live)) => return None,
                KindRole::Payload => Missing::Chart,
                // These cost nothing, or are never deleted from a declared cluster.
                KindRole::Template
                | KindRole::Support
                | KindRole::Cluster
                | KindRole::ControlPlane
                | KindRole::ReadOnly => return None,
            };
            Some((&live.key, Omission { path: path_of(live), what }))
        };
        // What passes for a copy may be a group that was restored by hand, and so its absence may be an omission too.
        let copies: Vec<_> =
            self.copies.iter().copied().filter(|live| is_group(live) && !live.is_terminating()).collect();
        let of_copies = if copies.is_empty() { BTreeMap::new() } else { groups::classify(scope, self.wanted, &copies) };
        let omitted_copy = |live: &'a LiveObject| {
            let Class::Omitted { machines } = *of_copies.get(&live.key)? else { return None };
            Some((&live.key, Omission { path: path_of(live), what: Missing::Group(machines) }))
        };
        let leftovers = self.leftovers.iter().rev().filter(|live| !live.is_terminating()).filter_map(omission);
        leftovers
            .chain(copies.iter().copied().filter_map(omitted_copy))
            .chain(self.omitted_load_balancer(scope))
            .collect()
    }

    /// Its live ProxmoxCluster, if that records LoadBalancer addresses.
    pub fn recording_load_balancer(&self, scope: &Scope<'a>) -> Option<&'a LiveObject> {
        let live = scope.find(&self.key.sibling(Kind::ProxmoxCluster, &self.key.name));
        live.filter(|live| live.annotation(marks::LOAD_BALANCER).is_some())
    }

    /// Only that record tells of the omission, so its object must not be written meanwhile.
    fn omitted_load_balancer(&self, scope: &Scope<'a>) -> Option<(&'a ObjectKey, Omission)> {
        let (live, path) = (self.recording_load_balancer(scope)?, self.wanted.load_balancer_path());
        let is_omitted = self.wanted.network.load_balancer.is_empty() && !scope.desired.is_removed(&path);
        is_omitted.then_some((&live.key, Omission { path, what: Missing::LoadBalancer }))
    }

    /// Whether it has run, and its control plane is gone or going. A new one would start with an empty etcd.
    pub fn has_lost_control_plane(&self, scope: &Scope) -> bool {
        let is_gone = match scope.live.get(&self.wanted.control_plane.key) {
            Presence::Present(live) => live.is_terminating(),
            Presence::Absent => true,
            Presence::Unknown(_) => false,
        };
        let has_run = |cluster: &LiveObject| {
            cluster.body["status"]["initialization"]["controlPlaneInitialized"] == true
                || cluster.is("ControlPlaneInitialized")
                || scope.machines.of_cluster(&self.key).into_iter().flatten().any(|machine| machine.has_joined())
        };
        // Under a new `objectName` it is absent too, and that is an error of its own.
        let names_it = |cluster: &&LiveObject| {
            cluster.text("/spec/controlPlaneRef/name") == Some(&self.wanted.control_plane.key.name)
        };
        is_gone && scope.find(&self.key).filter(names_it).is_some_and(has_run)
    }
}

/// A cluster that has live objects, and is not in the file.
pub struct UndeclaredCluster<'a> {
    pub path: Path,
    pub key: ObjectKey,
    pub objects: Vec<&'a LiveObject>,
    pub copies: Vec<&'a LiveObject>,
    /// None if it is under `removed`.
    pub omission: Option<Omission>,
}

impl<'a> UndeclaredCluster<'a> {
    pub fn new(scope: &Scope<'a>, path: &Path) -> Self {
        let key = scope.key(Kind::Cluster, path.segments().last().map_or("", String::as_str));
        let (copies, objects) = copies::separate(scope, &key, &[], scope.marked_in(path).to_vec());
        let omission =
            (!scope.desired.is_removed(path)).then(|| Omission { path: path.clone(), what: Missing::Cluster });
        Self { path: path.clone(), key, objects, copies, omission }
    }
}

fn is_group(live: &&LiveObject) -> bool {
    live.key.kind == Kind::MachineDeployment
}

/// Returns the borrowed templates, then the other leftovers.
fn separate_borrowed<'a>(
    scope: &Scope,
    cluster: &Cluster,
    objects: &[Cow<Object>],
    wanted: &HashSet<&ObjectKey>,
    copies: &[&LiveObject],
    leftovers: Vec<&'a LiveObject>,
) -> (Vec<&'a LiveObject>, Vec<&'a LiveObject>) {
    if leftovers.is_empty() {
        return (Vec::new(), leftovers);
    }
    let is_foreign = |live: &&LiveObject| !live.belongs_to(&scope.desired.lab) && !wanted.contains(&live.key);
    let others = scope.live.all(Kind::MachineDeployment).filter(is_foreign).chain(copies.iter().copied());
    // A group that shrinks may lose its old machines, and then this plan has to delete their templates.
    let has_room = |group: &&Group| scope.machines.seen(&group.key).len() <= group.size.max() as usize;
    let steady: HashSet<&ObjectKey> = cluster.workers.iter().filter(has_room).map(|group| &group.key).collect();
    let keeps_machines = |object: &&Cow<Object>| is_on_delete(&object.body) && steady.contains(&object.key);
    let kept = objects.iter().filter(keeps_machines).flat_map(|object| scope.machines.seen(&object.key));
    let sets = kept.filter(|machine| !machine.object.is_terminating()).filter_map(|machine| machine.set);
    let named: HashSet<ObjectKey> =
        others.chain(sets).flat_map(|live| named_templates(&live.key, &live.body)).collect();
    let is_kept_pool = |key: &ObjectKey| {
        let stays = |template: &LiveObject| {
            named.contains(&template.key) || wanted.contains(&template.key) || is_foreign(&template)
        };
        key.kind == Kind::IpPool
            && (ip_pools::serves_abandoned_vm(scope, key) || ip_pools::templates_of(scope, key).any(stays))
    };
    leftovers.into_iter().partition(|live| named.contains(&live.key) || is_kept_pool(&live.key))
}
