//! Each node's memory, as CAPMOX counts it.

use std::collections::BTreeMap;

use super::load::{Finding, Load, Placed, Replaced, groups_of, total};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::count;
use crate::base::units::gib_figure;
use crate::model::desired::Group;
use crate::model::plan::NodeMemory;
use crate::plan::facts::{Scope, memory_limit};

pub fn check<'a>(scope: &Scope, load: &Load<'a>) -> (Vec<NodeMemory>, Vec<Finding<'a>>) {
    let (mut nodes, mut findings, none) = (Vec::new(), Vec::new(), Placed::new());
    for (&node, &others_mib) in &load.others_mib {
        let [least, planned, most] = [&load.least, &load.planned, &load.most].map(|all| all.get(node).unwrap_or(&none));
        // A patch may give a cluster an overcommit of its own, so each limit is judged for the groups that have it.
        let mut limits: BTreeMap<u64, Vec<&Group>> = BTreeMap::new();
        for group in groups_of(most) {
            memory_limit(scope, node, Some(group))
                .into_iter()
                .for_each(|mib| limits.entry(mib).or_default().push(group));
        }
        let memory = nodes.push_mut(NodeMemory {
            node: node.to_owned(),
            needed_mib: others_mib + total(most, |group| group.memory_mib),
            surge_mib: most.iter().map(|(group, _)| u64::from(group.surge) * group.memory_mib).max().unwrap_or(0),
            total_mib: limits.keys().next().copied().or_else(|| memory_limit(scope, node, None)),
            is_offline: scope.proxmox().and_then(|seen| seen.nodes.get(node)).is_some_and(|node| !node.online),
        });
        for (limit_mib, groups) in limits {
            let host = Host { path: Path::parse("proxmox.nodes").join(node), name: node, limit_mib, others_mib };
            let has_limit = |group: &Group| memory_limit(scope, node, Some(group)) == Some(limit_mib);
            findings.extend(
                host.at_least(scope, least, has_limit)
                    .map(|error| (groups, error))
                    .or_else(|| host.through_growth(load, planned, has_limit))
                    .or_else(|| Some((Vec::new(), host.at_most(memory, most)?))),
            );
        }
    }
    (nodes, findings)
}

struct Host<'a> {
    path: Path,
    name: &'a str,
    limit_mib: u64,
    others_mib: u64,
}

impl Host<'_> {
    /// `ours` says what `ours_mib` is for.
    fn shortage(&self, verb: &str, ours_mib: u64, ours: &str, surge_mib: Option<u64>) -> String {
        let [limit, needed] = [self.limit_mib, ours_mib + self.others_mib + surge_mib.unwrap_or(0)].map(gib_figure);
        let others = (self.others_mib > 0).then(|| format!(" + {} for other guests", gib_figure(self.others_mib)));
        let surge = surge_mib.map(|surge| format!(" + {} for a rollout", gib_figure(surge)));
        let rest: String = others.into_iter().chain(surge).collect();
        format!(
            "{} has {limit} GiB of memory and {verb} {needed}: {} for {ours}{rest}",
            self.name,
            gib_figure(ours_mib)
        )
    }

    fn at_least(&self, scope: &Scope, least: &Placed, has_limit: impl Fn(&Group) -> bool) -> Option<Diagnostic> {
        let ours = total(least, |group| group.memory_mib);
        (ours + self.others_mib > self.limit_mib && is_unbuilt(scope, least, has_limit)).then(|| {
            let fix = "lower `memory`, `replicas` or `min`, free memory there (stopped guests count), or raise `memoryOvercommit`";
            let message = self.shortage("needs", ours, "machines that must exist", None);
            Diagnostic::error("memory-short", &self.path, message).with_fix(fix)
        })
    }

    /// A change to larger machines would destroy the old ones until the node is full, and then stop.
    fn through_growth<'a>(
        &self,
        load: &Load,
        planned: &Placed<'a>,
        has_limit: impl Fn(&Group) -> bool,
    ) -> Option<Finding<'a>> {
        // A spread control plane cannot go on elsewhere, so each of its hosts needs room for the extra machine.
        let old = |group: &Group| {
            let needs_room =
                |old: &&Replaced| old.memory_mib < group.memory_mib || (group.spread.is_some() && old.overlaps);
            load.replaced.get(&group.key).filter(needs_room)
        };
        let growing: Vec<&Group> =
            groups_of(planned).into_iter().filter(|group| has_limit(group) && old(group).is_some()).collect();
        let overlap =
            growing.iter().filter_map(|group| old(group)).filter(|old| old.overlaps).map(|old| old.memory_mib).max();
        let ours = total(planned, |group| group.memory_mib);
        (!growing.is_empty() && ours + self.others_mib + overlap.unwrap_or(0) > self.limit_mib).then(|| {
            let machines = format!("{} at the new size", count(total(planned, |_| 1), "machine"));
            let fix = "lower `memory`, or lower `max` so that fewer machines are replaced, or free memory there";
            let error = Diagnostic::error("memory-short", &self.path, self.shortage("needs", ours, &machines, overlap));
            (growing, error.with_fix(fix))
        })
    }

    fn at_most(&self, memory: &NodeMemory, most: &Placed) -> Option<Diagnostic> {
        let shortfall = (memory.needed_mib + memory.surge_mib).checked_sub(self.limit_mib);
        let shortfall = shortfall.filter(|short| *short > 0 && !most.is_empty())?;
        let ours = memory.needed_mib - self.others_mib;
        let message = self.shortage("can need", ours, "machines at full scale", Some(memory.surge_mib));
        let spare = |group: &Group| u64::from(group.size.max() - group.size.min()) * group.memory_mib;
        let fix = match most
            .iter()
            .map(|(group, _)| *group)
            .max_by_key(|group| spare(group))
            .filter(|group| spare(group) >= shortfall)
        {
            Some(group) => format!(
                "lower the `max` of `{}` to {}",
                group.path,
                u64::from(group.size.max()) - shortfall.div_ceil(group.memory_mib)
            ),
            None => "lower `memory` or the pools' sizes, free memory there, or roll out with `maxSurge: 0`".to_owned(),
        };
        Some(Diagnostic::warning("memory-short", &self.path, message).with_fix(fix))
    }
}

/// Whether some machine that must exist has yet to be made, or made again at another size.
fn is_unbuilt(scope: &Scope, placed: &Placed, is_concerned: impl Fn(&Group) -> bool) -> bool {
    let guests = scope.live.proxmox.observed().and_then(|seen| seen.guests.as_ref().ok());
    placed.iter().filter(|(group, _)| is_concerned(group)).any(|(group, _)| {
        let has_size =
            |vmid: u32| guests.and_then(|guests| guests.get(&vmid)).is_some_and(|vm| vm.memory_mib >= group.memory_mib);
        let built =
            scope.machines.seen(&group.key).iter().filter_map(|machine| machine.vmid()).filter(|vmid| has_size(*vmid));
        built.count() < group.size.min() as usize
    })
}
