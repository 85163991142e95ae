//! Invariants 4 and 5: counts stay inside their bounds, and a handover neither shrinks nor inflates its pool.

use std::collections::HashSet;

use super::abandon::is_dead;
use super::lab::{Frozen, Lab, LiveGroup, count, count_written, runs_now, write_of};
use crate::model::desired::Size;
use crate::model::kind::ObjectKey;
use crate::model::marks;
use crate::model::plan::{Step, Write};

pub fn is_out_of_bounds(lab: &Lab, step: &Step) -> bool {
    let (Some(key), Some(write)) = (step.key(), write_of(step)) else { return false };
    let (size, written) = (lab.declared.get(key).map(|group| group.size), count_written(step));
    let is_outside = |min: u32, max: u32| written.is_some_and(|count| count < min || count > max);
    match write {
        Write::Apply(_) => written.is_some() && matches!(size, Some(Size::Autoscaled { .. })),
        Write::Scale { .. } => size.is_none_or(|size| is_outside(size.min(), size.max())),
        Write::Patch(_) => {
            let mut pools = lab.desired.attached.iter().flat_map(|attached| &attached.pools);
            written.is_some()
                && pools.find(|pool| pool.path == step.path).is_none_or(|pool| is_outside(pool.min, pool.max))
        }
        Write::Resize(resize) => {
            let bound = |key| resize.annotations.get(key)?.as_deref()?.parse::<u32>().ok();
            let is_inverted = bound(marks::MIN_SIZE).zip(bound(marks::MAX_SIZE)).is_some_and(|(min, max)| min > max);
            let (min, max) = size.map_or((0, 0), |size| (size.min(), size.max()));
            // Until its release, a group is on its way to its bounds.
            let is_release = resize.annotations.get(marks::HANDOVER) == Some(&None);
            let now = lab.target(step).map_or(0, |live| count(&live.body));
            is_inverted || if is_release { is_outside(min, max) } else { is_outside(0, max.max(now)) }
        }
        Write::Delete { .. } => false,
    }
}

pub fn breaks_handover(lab: &Lab, step: &Step) -> bool {
    let (Some(Write::Resize(resize)), Some(live)) = (write_of(step), lab.target(step)) else { return false };
    if let Some(frozen) = Frozen::written_by(step) {
        let has_room = |(name, target): (&String, &u32)| max_of(lab, &live.key.sibling(live.key.kind, name)) >= *target;
        let total: u64 = frozen.targets.values().copied().map(u64::from).sum();
        return total > frozen.keep.into() || !frozen.targets.iter().all(has_room) || is_inflated(lab, step, &frozen);
    }
    let (now, is_release) = (count(&live.body), resize.annotations.get(marks::HANDOVER) == Some(&None));
    match resize.replicas.filter(|_| runs_now(step) && !is_release) {
        Some(to) if to > now => exceeds_target(lab, &live.key, to),
        Some(to) if to < now && lab.declared.get(&live.key).is_none_or(|group| group.is_evacuated) => {
            // A drain of dead machines costs nothing, whatever another group's lower `max` takes in the same pass.
            let costs_any = available(lab, &live.key) > 0;
            Frozen::of(live).is_none_or(|frozen| costs_any && drains_too_far(lab, &frozen))
        }
        Some(_) | None => false,
    }
}

fn max_of(lab: &Lab, group: &ObjectKey) -> u32 {
    lab.declared.get(group).map_or(0, |group| group.size.max())
}

/// Whether a new record counts some machines twice. Those of the pools that an earlier record joins count once.
fn is_inflated(lab: &Lab, step: &Step, new: &Frozen) -> bool {
    let frozen_now: HashSet<&ObjectKey> =
        lab.freezes.iter().filter(|(_, record)| record == new).map(|(key, _)| *key).collect();
    let cluster = step.path.truncated(2);
    let is_member = |group: &&LiveGroup| {
        (group.frozen.is_some() && cluster.covers(&group.path))
            || group.is_part_of(new)
            || frozen_now.contains(&group.live.key)
    };
    let members: Vec<&LiveGroup> = lab.groups.iter().filter(is_member).collect();
    let records = members.iter().filter_map(|group| Some((group.frozen.as_ref()?, group.pool())));
    let Some((largest, pool)) = records.max_by_key(|(frozen, _)| frozen.keep) else {
        return u64::from(new.keep) > members.iter().map(|group| group.count()).sum();
    };
    let targets = members.iter().filter(|group| group.is_part_of(largest)).map(|group| group.pool());
    let joined: HashSet<&str> = targets.chain([pool]).chain(largest.pools.iter().map(String::as_str)).collect();
    let (inside, outside): (Vec<&LiveGroup>, Vec<_>) = members.iter().partition(|group| joined.contains(group.pool()));
    let unfrozen: u64 = inside.iter().filter(|group| group.frozen.is_none()).map(|group| group.count()).sum();
    let size = |group: &&LiveGroup| group.count().max(group.frozen.as_ref().map_or(0, |frozen| frozen.keep.into()));
    u64::from(new.keep) > unfrozen.max(largest.keep.into()) + outside.iter().map(size).sum::<u64>()
}

/// The record on a group that is being deleted is never written again, so it may be out of date.
fn exceeds_target(lab: &Lab, key: &ObjectKey, to: u32) -> bool {
    let records =
        lab.groups.iter().filter(|group| !group.live.is_terminating()).filter_map(|group| group.frozen.as_ref());
    let target = records.filter_map(|frozen| frozen.targets.get(&key.name).copied()).max();
    target.is_some_and(|target| to > target.max(lab.declared.get(key).map_or(0, |group| group.size.min())))
}

fn available(lab: &Lab, group: &ObjectKey) -> u64 {
    lab.machines(group).iter().filter(|machine| machine.is("Available") && !is_dead(lab, machine, true)).count() as u64
}

/// Whether the writes that can run now, taken together, leave the pool with too few available machines.
fn drains_too_far(lab: &Lab, frozen: &Frozen) -> bool {
    let (mut before, mut after, mut room) = (0, 0, 0);
    for group in lab.groups.iter().filter(|group| group.is_part_of(frozen)) {
        let key = &group.live.key;
        let available = available(lab, key);
        let writes = lab.plan.steps.iter().filter(|step| step.key() == Some(key) && runs_now(step));
        before += available.min(group.count());
        after += writes.filter_map(count_written).map(u64::from).fold(available.min(group.count()), u64::min);
        room += u64::from(max_of(lab, key));
    }
    after < before.min(room).min(frozen.keep.into())
}
