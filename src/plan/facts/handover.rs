//! The handovers of one cluster: who gives, who takes, and how many machines the pool keeps.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::groups::Class;
use super::record::{Goal, Record};
use super::scope::{Scope, path_of};
use crate::base::path::Path;
use crate::model::capi::Machine;
use crate::model::desired::{Cluster, Group};
use crate::model::kind::ObjectKey;
use crate::model::live::LiveObject;
use crate::model::owner::{Owner, surplus_path};
use crate::model::plan::{Missing, Omission};

/// The handover of one pool. Once its sources are gone, only releases are left.
pub struct Handover<'a> {
    pub sources: Vec<Source<'a>>,
    pub successors: Vec<Successor<'a>>,
    /// The pool's groups that can have machines, released ones included.
    pub groups: Vec<&'a Group>,
    pub goal: Goal,
    surplus_path: Path,
    /// The paths of the members that the file declares.
    paths: HashMap<&'a ObjectKey, &'a Path>,
}

pub struct Source<'a> {
    pub live: &'a LiveObject,
    /// Set if the group stays in the file, emptied.
    pub declared: Option<&'a Group>,
}

impl Source<'_> {
    /// Whether all its hosts are lost, so that its machines are no capacity and cannot be drained.
    pub fn is_lost(&self, scope: &Scope) -> bool {
        // The manifest may have moved it to a lost host from one that runs.
        let is_safe =
            |machine: &Machine| machine.host(scope.proxmox()).is_some_and(|host| !scope.desired.is_lost(host));
        self.declared.is_some_and(|group| group.nodes.iter().all(|node| scope.desired.is_lost(node)))
            && !(scope.lost_hosts_of(self.live).is_empty() && scope.machines.seen(&self.live.key).iter().any(is_safe))
    }
}

pub struct Successor<'a> {
    pub group: &'a Group,
    pub live: Option<&'a LiveObject>,
    pub count: u32,
    /// The count below which the autoscaler cannot take it. None before its first raise.
    pub floor: Option<u32>,
}

pub fn all<'a>(
    scope: &Scope<'a>,
    cluster: &'a Cluster,
    classes: &BTreeMap<&ObjectKey, Class<'a>>,
) -> Vec<Handover<'a>> {
    let mut sources: BTreeMap<&str, Vec<Source>> = BTreeMap::new();
    for class in classes.values() {
        if let Class::HandedOver { live, pool, declared } = *class {
            sources.entry(pool).or_default().push(Source { live, declared });
        }
    }
    let has_record = |group: &Group| scope.find(&group.key).and_then(Record::of).is_some();
    let mut groups: HashMap<&str, Vec<&Group>> = HashMap::new();
    for group in cluster.workers.iter().filter(|group| !group.is_evacuated) {
        let Some(pool) = group.pool.as_deref() else { continue };
        groups.entry(pool).or_default().push(group);
        if classes.contains_key(&group.key) && has_record(group) {
            sources.entry(pool).or_default();
        }
    }
    let handover = |(pool, sources): (&str, Vec<Source<'a>>)| {
        let groups = groups.remove(pool).unwrap_or_default();
        let taking = groups.iter().filter(|group| !sources.is_empty() || has_record(group));
        let successors = taking.map(|group| Successor::new(group, scope.find(&group.key))).collect();
        let surplus_path = surplus_path(&cluster.path, pool);
        let declared = sources.iter().filter_map(|source| source.declared).chain(groups.iter().copied());
        let paths = declared.map(|group| (&group.key, &group.path)).collect();
        let mut handover = Handover { sources, successors, groups, goal: Goal::default(), surplus_path, paths };
        handover.goal = handover.find_goal();
        handover
    };
    sources.into_iter().map(handover).collect()
}

impl<'a> Successor<'a> {
    fn new(group: &'a Group, live: Option<&'a LiveObject>) -> Self {
        let marked = live.filter(|live| Record::of(live) == Some(Record::Successor {}));
        let floor = marked.map(|live| live.bounds().map_or(live.replicas(), |(min, _)| min));
        Self { group, live, count: live.map_or(0, LiveObject::replicas), floor }
    }
}

impl<'a> Handover<'a> {
    pub fn keys(&self) -> impl Iterator<Item = &'a ObjectKey> {
        let sources = self.sources.iter().map(|source| &source.live.key);
        sources.chain(self.successors.iter().map(|successor| &successor.group.key))
    }

    /// The groups that exist.
    pub fn members(&self) -> impl Iterator<Item = &'a LiveObject> + Clone {
        self.sources.iter().map(|source| source.live).chain(self.successors.iter().filter_map(|each| each.live))
    }

    /// The sources that are not being deleted.
    pub fn active_sources(&self) -> impl Iterator<Item = &'a LiveObject> + Clone {
        self.sources.iter().map(|source| source.live).filter(|live| !live.is_terminating())
    }

    /// The machines that the new groups cannot hold. Maintenance is meant to drop those, so it has none.
    pub fn surplus(&self) -> Option<Omission> {
        let (machines, room) = (self.goal.keep.min(total(self.members())), self.room());
        let is_reshaped = self.sources.iter().any(|source| source.declared.is_none() && source.live.replicas() > 0);
        (is_reshaped && machines > room)
            .then(|| Omission { path: self.surplus_path.clone(), what: Missing::Room { machines, room } })
    }

    /// The path of a member. One that is being adopted records none yet.
    pub fn path_of(&self, live: &LiveObject) -> Path {
        self.paths.get(&live.key).map_or_else(|| path_of(live), |path| (*path).clone())
    }

    fn pool_of(&self, live: &LiveObject) -> String {
        Owner::of(&self.path_of(live)).pool().unwrap_or_default().to_owned()
    }

    fn room(&self) -> u32 {
        self.successors.iter().map(|successor| successor.group.size.max()).fold(0, u32::saturating_add)
    }

    /// The recorded goal while it fits the manifest. Otherwise new shares, of the size that the pool had.
    fn find_goal(&self) -> Goal {
        let mut recorded: Vec<Option<Goal>> = self.active_sources().map(Record::goal_of).collect();
        if recorded.is_empty() {
            recorded.extend(self.sources.iter().map(|source| Record::goal_of(source.live)));
        }
        let keep = self.pool_size();
        let is_on_all = |goal: &Goal| recorded.iter().all(|other| other.as_ref() == Some(goal));
        let mut fitting = recorded.iter().flatten().filter(|goal| self.fits(goal));
        let pools: BTreeSet<String> = self.sources.iter().map(|source| self.pool_of(source.live)).collect();
        let pools = if pools.len() > 1 { pools } else { BTreeSet::new() };
        match fitting.find(|goal| is_on_all(goal) || (goal.keep == keep && goal.pools.is_superset(&pools))) {
            Some(goal) => goal.clone(),
            None => Goal { keep, targets: self.shares(keep), pools },
        }
    }

    fn fits(&self, goal: &Goal) -> bool {
        let has_room = |successor: &Successor| {
            goal.targets.get(&successor.group.key.name).is_some_and(|target| *target <= successor.group.size.max())
        };
        goal.targets.len() == self.successors.len()
            && goal.total() == self.room().min(goal.keep)
            && self.successors.iter().all(has_room)
    }

    /// In mid-handover some machines exist twice, so the counts overstate the size, and the records have it. Pools that
    /// no record joins are being merged just now, and their sizes add up.
    fn pool_size(&self) -> u32 {
        let pools: HashMap<&str, String> =
            self.members().map(|live| (live.key.name.as_str(), self.pool_of(live))).collect();
        // Sets of pools that share their machines, each with the largest size that was recorded for it.
        let mut sets: Vec<(BTreeSet<String>, u32)> = Vec::new();
        for live in self.members() {
            let goal = Record::goal_of(live).unwrap_or_default();
            let targets = goal.targets.keys().filter_map(|name| pools.get(name.as_str()).cloned());
            let mut joined: BTreeSet<String> = targets.chain([self.pool_of(live)]).chain(goal.pools.clone()).collect();
            let overlapping: Vec<_> = sets.extract_if(.., |(set, _)| !set.is_disjoint(&joined)).collect();
            let keep = overlapping.iter().map(|(_, keep)| *keep).fold(goal.keep, u32::max);
            joined.extend(overlapping.into_iter().flat_map(|(set, _)| set));
            sets.push((joined, keep));
        }
        // The autoscaler may have taken the groups that are not frozen past the recorded size.
        let size = |is_counted: &dyn Fn(&LiveObject) -> bool| {
            let unfrozen = self.members().filter(|live| Record::goal_of(live).is_none() && is_counted(live));
            let of = |set: &BTreeSet<String>| total(unfrozen.clone().filter(|live| set.contains(&self.pool_of(live))));
            sets.iter().map(|(set, keep)| of(set).max(*keep)).fold(0, u32::saturating_add)
        };
        // It may also grow a successor before the freeze, and take the two sides together past the pool's `max`.
        let new: HashSet<&ObjectKey> =
            self.successors.iter().filter(|each| each.floor == Some(0)).map(|each| &each.group.key).collect();
        size(&|_| true).min(self.room()).max(size(&|live| !new.contains(&live.key)))
    }

    /// Deals machines out one by one, each to the successor that has fewest and can take another.
    fn shares(&self, keep: u32) -> BTreeMap<String, u32> {
        let mut targets = vec![0; self.successors.len()];
        for _ in 0..keep {
            let open = self.successors.iter().zip(&mut targets);
            let open = open.filter(|(successor, target)| **target < successor.group.size.max());
            // Machines that exist already, or must, are counted before any new one is asked for.
            let is_extra =
                |successor: &Successor, target: u32| target >= successor.count.max(successor.group.size.min());
            let Some((_, target)) = open.min_by_key(|(successor, target)| (is_extra(successor, **target), **target))
            else {
                break;
            };
            *target += 1;
        }
        self.successors.iter().map(|successor| successor.group.key.name.clone()).zip(targets).collect()
    }
}

fn total<'a>(groups: impl Iterator<Item = &'a LiveObject>) -> u32 {
    groups.filter(|live| !live.is_terminating()).map(LiveObject::replicas).fold(0, u32::saturating_add)
}
