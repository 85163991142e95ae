//! A pool's size and availability through its handovers.

use std::collections::BTreeMap;

use super::intent::{Intent, intent};
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::plan::tests::world::{Actor, Group, State, Verb, World, Written};

/// By the start that a pool's group names keep through renames, such as `c1-a`.
#[derive(Default)]
pub struct Pools(BTreeMap<String, Pool>);

#[derive(Default)]
struct Pool {
    /// Its size when the handover began, less what the autoscaler or the manifest has taken since.
    least: u32,
    /// That size, and what the autoscaler or a minimum has added since.
    most: u32,
    /// Those two when labform last read the world. It cannot know what the autoscaler has done since.
    least_when_read: u32,
    most_when_read: u32,
    /// The available machines that the last drain was to leave.
    left_available: u32,
}

/// The available machines of each group when labform last read them. It cannot know of later failures.
pub type Availability = BTreeMap<String, u32>;

pub fn pool_of(group: &str) -> &str {
    group.get(.."c1-a".len()).unwrap_or(group)
}

fn is_worker(group: &&Group) -> bool {
    group.is_labforms && !group.is_control_plane()
}

fn members<'a>(world: &'a World, pool: &'a str) -> impl Iterator<Item = &'a Group> + Clone {
    world.controlled.iter().filter(is_worker).filter(move |group| group.key.name.starts_with(pool))
}

/// How many machines the groups that stay ask for. Those above a group's `max` are leaving, like an old group's.
fn kept(world: &World, desired: &Desired, pool: &str) -> u32 {
    let count = |group: &Group| match intent(world, desired, group) {
        Intent::Keep(size) => group.wanted().min(size.max()),
        Intent::HandOver | Intent::Remove | Intent::Omit => 0,
    };
    members(world, pool).map(count).sum()
}

impl Pools {
    /// A manifest may keep both copies of the machines that exist twice: when maintenance is called off, or when a
    /// `max` goes up again after its machines were given to another group.
    pub fn note_commit(&mut self, world: &World, old: &Desired, new: &Desired) {
        for (name, pool) in &mut self.0 {
            let spared = |group: &Group| match [old, new].map(|desired| intent(world, desired, group)) {
                [Intent::Keep(old), Intent::Keep(new)] => group.wanted().min(new.max()).saturating_sub(old.max()),
                [Intent::Keep(old), Intent::HandOver] => group.wanted().saturating_sub(old.max()),
                _ => 0,
            };
            pool.most = (pool.most + members(world, name).map(spared).sum::<u32>()).max(kept(world, new, name));
        }
    }

    pub fn note_read(&mut self) {
        self.0.values_mut().for_each(|pool| (pool.least_when_read, pool.most_when_read) = (pool.least, pool.most));
    }

    pub fn check_write(&mut self, world: &World, desired: &Desired, read: &Availability, write: &Written) {
        // A machine that is deleted by name was dead, or a person asked for that.
        if let (Kind::Machine, Verb::Delete, Some(pool)) =
            (write.key.kind, write.verb, self.0.get_mut(pool_of(&write.key.name)))
        {
            pool.left_available = pool.left_available.saturating_sub(1);
        }
        let Some(group) = world.controlled.iter().filter(is_worker).find(|group| group.key == write.key) else {
            return;
        };
        let (name, (from, to)) = (pool_of(&group.key.name), write.counts());
        let pool = self.0.entry(name.to_owned()).or_default();
        if matches!(write.actor, Actor::Labform { .. }) && group.spec.handover.is_some() {
            pool.least = pool.least.min(pool.least_when_read);
            pool.most = pool.most.max(pool.most_when_read);
        }
        match (&write.actor, intent(world, desired, group)) {
            (Actor::Labform { .. }, Intent::Keep(size)) => {
                let is_inside = to == from || (from.min(size.min())..=from.max(size.max())).contains(&to);
                assert!(is_inside && to >= from.min(size.max()), "count not asked for: {} {from} to {to}", group.key);
                pool.most += to.min(size.min()).saturating_sub(from);
            }
            (Actor::Labform { .. }, Intent::HandOver) if to < from => {
                return pool.check_drain(world, desired, read, group, from);
            }
            (Actor::Labform { .. }, _) => assert!(to <= from, "count not asked for: {} is leaving", group.key),
            _ => pool.most += to.saturating_sub(from),
        }
        let taken = from.saturating_sub(to);
        (pool.least, pool.left_available) =
            (pool.least.saturating_sub(taken), pool.left_available.saturating_sub(taken));
    }

    pub fn check_tick(&mut self, world: &World, desired: &Desired) {
        for (name, pool) in &mut self.0 {
            let groups = members(world, name);
            let size = kept(world, desired, name);
            assert!(size <= pool.most, "pool too large: {name} asks for {size}, and had {}", pool.most);
            if groups.clone().all(|group| group.spec.handover.is_none()) {
                let size = groups.map(Group::wanted).sum();
                *pool = Pool { least: size, most: size, left_available: 0, ..*pool };
                continue;
            }
            let machines = groups.clone().flat_map(|group| world.machines_of(group));
            let available = machines.filter(|machine| machine.state == State::Available).count() as u32;
            let may_be_replaced: u32 = groups.clone().map(|group| group.spec.max_unavailable).sum();
            // A cluster that is deleted takes its groups with it.
            pool.left_available = pool.left_available.min(groups.map(Group::wanted).sum());
            let floor = pool.left_available.saturating_sub(may_be_replaced);
            assert!(available >= floor, "availability lost: {name} has {available} of {floor}");
        }
    }

    pub fn start(world: &World) -> Self {
        let mut pools = Self::default();
        for group in world.controlled.iter().filter(is_worker) {
            let pool = pools.0.entry(pool_of(&group.key.name).to_owned()).or_default();
            (pool.least, pool.most) = (pool.least + group.wanted(), pool.most + group.wanted());
        }
        pools
    }
}

impl Pool {
    /// `drained` had the count `from` before this write.
    fn check_drain(&mut self, world: &World, desired: &Desired, read: &Availability, drained: &Group, from: u32) {
        let name = pool_of(&drained.key.name);
        let (mut after, mut removed) = (0, 0);
        let available = |group: &Group| read.get(&group.key.name).copied().unwrap_or(0);
        for group in members(world, name) {
            match intent(world, desired, group) {
                // The autoscaler may take whatever is above the minimum.
                Intent::Keep(_) => {
                    after +=
                        available(group).min(group.wanted()).min(group.spec.bounds.map_or(u32::MAX, |(min, _)| min));
                }
                Intent::HandOver | Intent::Omit => after += available(group).min(group.wanted()),
                Intent::Remove => removed += group.wanted(),
            }
        }
        let before = after + available(drained).min(from) - available(drained).min(drained.wanted());

        let wanted = desired.clusters.iter().flat_map(|cluster| &cluster.workers);
        let wanted: Vec<_> = wanted.filter(|group| group.key.name.starts_with(name)).collect();
        let room: u32 = wanted.iter().map(|group| group.size.max()).sum();
        if wanted.iter().any(|group| desired.is_removed(&group.pool_path().join("surplus"))) {
            self.least = self.least.min(room + removed);
        } else if wanted.iter().any(|group| group.is_evacuated) {
            // Maintenance moves what the other groups can hold, and never empties a pool.
            self.least = self.least.min(room.max(1) + removed);
        }
        let floor = self.least.saturating_sub(removed);
        assert!(
            after >= before.min(floor),
            "drained too far: {name} goes from {before} to {after} of {floor} available"
        );
        self.left_available = after.min(floor);
    }
}
