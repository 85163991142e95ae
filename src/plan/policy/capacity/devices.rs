//! The devices of each PCI mapping on each node. A VM takes one when it starts, and without one it does not start.

use std::collections::{BTreeMap, BTreeSet};

use super::load::{Finding, Load, Placed, groups_of, total};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{count, list};
use crate::model::desired::{Group, Size};
use crate::model::kind::ObjectKey;
use crate::model::proxmox::{Device, Mapping, Observation, overlap};
use crate::plan::facts::{Facts, Scope};

pub fn check<'a>(facts: &Facts, load: &Load<'a>) -> Vec<Finding<'a>> {
    let Some(seen) = facts.lab.proxmox() else { return Vec::new() };
    let Some(Ok(mappings)) = &seen.hardware.mappings else { return Vec::new() };
    let mut found = Vec::new();
    for (node, most) in &load.most {
        // A mapping with no device on the node has a finding of its own.
        for (name, mapping) in mappings.iter().filter(|(_, mapping)| !mapping.on(node).is_empty()) {
            let each = |group: &Group| {
                let devices = load.fittings(group, node).map_or(&[][..], |fittings| &fittings.devices);
                devices.iter().filter(|device| device.whole_of() == Some(name)).count() as u64
            };
            let takers = |placed: &Placed<'a>| placed.iter().copied().filter(|(group, _)| each(group) > 0).collect();
            let (least, most): (Placed, Placed) = (load.least.get(node).map(takers).unwrap_or_default(), takers(most));
            if most.is_empty() {
                continue;
            }
            let holders = holders(seen, mappings, name, node);
            let others = holders.iter().filter(|(vmid, _)| load.other_guests.contains_key(vmid));
            let others = others.map(|(vmid, held)| (*vmid, *held)).collect();
            let supply = Supply { name, node, devices: mapping.on(node).len() as u64, others, each: &each };
            found.extend(
                supply
                    .at_least(&least)
                    .map(|error| (groups_of(&most), error))
                    .or_else(|| supply.through_handover(facts, &most, &holders))
                    .or_else(|| Some((Vec::new(), supply.at_most(&most)?))),
            );
        }
    }
    found
}

/// The running VMs that have whole devices of a mapping on a node, and how many.
fn holders(seen: &Observation, mappings: &BTreeMap<String, Mapping>, name: &str, node: &str) -> BTreeMap<u32, u64> {
    let addresses = |name: &str| mappings.get(name).map_or(&[][..], |mapping| mapping.on(node));
    let is_mapped = |address: &String| addresses(name).iter().any(|own| overlap(own, address));
    let is_one = |device: &&Device| match device {
        Device::Pci { is_mediated: true, .. } | Device::Usb { .. } => false,
        Device::Pci { mapping, .. } => !addresses(mapping).is_empty() && addresses(mapping).iter().all(is_mapped),
        Device::Raw { address } => is_mapped(address),
    };
    let is_here = |vmid: &u32| seen.guests.iter().filter_map(|all| all.get(vmid)).any(|guest| guest.node == node);
    let here = seen.hardware.held.iter().filter(|(vmid, _)| is_here(vmid));
    here.map(|(vmid, devices)| (*vmid, devices.iter().filter(is_one).count() as u64)).filter(|(_, n)| *n > 0).collect()
}

/// One mapping on one node.
struct Supply<'a> {
    name: &'a str,
    node: &'a str,
    devices: u64,
    /// What the VMs outside the lab's groups hold.
    others: BTreeMap<u32, u64>,
    /// How many one machine of a group takes.
    each: &'a dyn Fn(&Group) -> u64,
}

impl Supply<'_> {
    fn has(&self) -> String {
        format!("PCI mapping {} has {} on {}", self.name, count(self.devices, "device"), self.node)
    }

    /// By how many `ours` and `surge` are too much, and the words for it.
    fn shortage(&self, verb: &str, ours: u64, machines: &str, surge: u64) -> Option<(u64, String)> {
        let held: u64 = self.others.values().sum();
        let needed = ours + held + surge;
        let shortfall = needed.checked_sub(self.devices).filter(|short| *short > 0)?;
        let others = (held > 0).then(|| format!(" + {held} for VM {}", list(self.others.keys())));
        let rollout = (surge > 0).then(|| format!(" + {surge} for a rollout"));
        let rest: String = others.into_iter().chain(rollout).collect();
        Some((shortfall, format!("{}, and {verb} {needed}: {ours} for {machines}{rest}", self.has())))
    }

    /// The place of the count that takes most, and the advice to lower it by `shortfall` devices.
    fn largest(
        &self,
        placed: &Placed,
        shortfall: u64,
        key: &'static str,
        size: fn(Size) -> u32,
    ) -> Option<(Path, String)> {
        let (group, _) = placed.iter().max_by_key(|(group, machines)| u64::from(*machines) * (self.each)(group))?;
        let key = if matches!(group.size, Size::Fixed(_)) { "replicas" } else { key };
        let fitting = u64::from(size(group.size)).checked_sub(shortfall.div_ceil((self.each)(group)));
        let to = fitting.filter(|fitting| *fitting > 0).map(|fitting| format!(" to {fitting}")).unwrap_or_default();
        Some((group.path.join(key), format!("lower `{key}`{to}")))
    }

    fn more_devices(&self) -> &'static str {
        if self.others.is_empty() { "add devices to the mapping" } else { "free a device, or add some to the mapping" }
    }

    fn at_least(&self, least: &Placed) -> Option<Diagnostic> {
        let ours = Some(total(least, self.each)).filter(|ours| *ours > 0)?;
        let (shortfall, message) = self.shortage("needs", ours, "machines that must exist", 0)?;
        let (path, lower) = self.largest(least, shortfall, "min", Size::min)?;
        Some(
            Diagnostic::error("devices-short", &path, message).with_fix(format!("{lower}, or {}", self.more_devices())),
        )
    }

    /// A handover drains an old machine only once a new one is available, so it needs one device to spare.
    fn through_handover<'g>(&self, facts: &Facts, most: &Placed<'g>, held: &BTreeMap<u32, u64>) -> Option<Finding<'g>> {
        let free = self.devices.saturating_sub(held.values().sum());
        let holds_any = |key: &ObjectKey| vmids(&facts.lab, key).iter().any(|vmid| held.contains_key(vmid));
        let handovers = facts.built.iter().flat_map(|cluster| &cluster.handovers);
        let waiting = handovers.filter(|handover| handover.active_sources().any(|live| holds_any(&live.key)));
        let successors: Vec<_> = waiting.flat_map(|handover| &handover.successors).map(|it| &it.group.key).collect();
        let is_stuck =
            |group: &&Group| successors.contains(&&group.key) && (self.each)(group) > free && !holds_any(&group.key);
        let stuck: Vec<&Group> = groups_of(most).into_iter().filter(is_stuck).collect();
        let message =
            format!("{} with {free} free, and a handover starts a new machine before it drains an old one", self.has());
        let error = Diagnostic::error("devices-short", &stuck.first()?.path, message);
        Some((
            stuck,
            error.with_fix("make the pool smaller in a commit before this one, or add a device to the mapping"),
        ))
    }

    fn at_most(&self, most: &Placed) -> Option<Diagnostic> {
        let ours = total(most, self.each);
        let surge = most.iter().map(|(group, _)| u64::from(group.surge) * (self.each)(group)).max().unwrap_or(0);
        let (shortfall, message) = self.shortage("can need", ours, "machines at full scale", surge)?;
        let (path, lower) = self.largest(most, shortfall.saturating_sub(surge), "max", Size::max)?;
        let in_place = "roll out with `rollout: {maxSurge: 0, maxUnavailable: 1}`";
        let advice = match (shortfall > surge, surge > 0) {
            (true, true) => format!("{lower} and {in_place}"),
            (true, false) => lower,
            (false, _) => in_place.to_owned(),
        };
        Some(
            Diagnostic::warning("devices-short", &path, message)
                .with_fix(format!("{advice}, or {}", self.more_devices())),
        )
    }
}

fn vmids(scope: &Scope, group: &ObjectKey) -> BTreeSet<u32> {
    scope.machines.seen(group).iter().filter_map(|machine| machine.vmid()).collect()
}
