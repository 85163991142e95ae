//! When Cluster API makes and deletes the machines of a group or control plane.

use super::{EventId, Group, Machine, State, World};
use crate::model::kind::Kind;

enum Move {
    Create,
    /// The machine at this position.
    Delete(usize),
}

/// A group's machines by their positions, without those that are being deleted. The least healthy come first.
struct Members {
    current: Vec<usize>,
    outdated: Vec<usize>,
    /// With those that are being deleted.
    total: usize,
    available: usize,
}

impl World {
    pub(super) fn move_a_machine(&mut self, position: usize) -> bool {
        let group = &self.controlled[position];
        let members = self.members(group);
        if members.total == 0 && group.deleted_by.is_some() {
            let is_gone = self.objects[&group.key].is_terminating();
            if is_gone {
                self.remove(&group.key.clone());
                self.serial += 1;
            }
            return is_gone;
        }
        if self.repair_a_machine(position) {
            return true;
        }
        let group = &self.controlled[position];
        let next = match members.outdated.iter().chain(&members.current).next() {
            Some(&machine) if group.deleted_by.is_some() => Some(Move::Delete(machine)),
            _ if group.is_control_plane() => self.control_plane_move(group, &members),
            _ if group.spec.replaces_on_delete => on_delete_move(group, &members),
            _ => self.deployment_move(group, &members),
        };
        match next {
            Some(Move::Create) if self.may_create(group) => {
                let surged_by = members.outdated.first().and_then(|&old| self.machines[old].outdated_by);
                self.controlled[position].surged_by = surged_by.or(group.surged_by);
                self.create_machine(position);
            }
            Some(Move::Delete(machine)) => {
                let cause = self.take_cause(position, machine, &members);
                self.delete_machine(machine, cause);
            }
            Some(Move::Create) | None => return self.advance_a_machine(position),
        }
        true
    }

    fn members(&self, group: &Group) -> Members {
        let mut all: Vec<(usize, &Machine)> =
            self.machines.iter().enumerate().filter(|(_, m)| m.is_in(group)).collect();
        let (total, available) = (all.len(), all.iter().filter(|(_, machine)| machine.is_available()).count());
        all.retain(|(_, machine)| machine.state != State::Leaving);
        all.sort_by_key(|(_, machine)| (machine.is_available(), machine.state));
        let (current, outdated) = all.iter().map(|(i, _)| i).partition(|&&i| !self.machines[i].is_outdated);
        Members { current, outdated, total, available }
    }

    /// A rolling update within `maxSurge` and `maxUnavailable`.
    fn deployment_move(&self, group: &Group, members: &Members) -> Option<Move> {
        let Members { current, outdated, total, available } = members;
        let wanted = group.wanted() as usize;
        if current.len() > wanted {
            return Some(Move::Delete(current[0]));
        }
        let least_available = wanted.saturating_sub(group.spec.max_unavailable as usize);
        if let Some(&old) = outdated.first() {
            // New machines count only once they are available, so a rollout that fails takes nothing more away.
            let new = current.iter().filter(|&&i| self.machines[i].is_available()).count();
            let remaining = if self.machines[old].is_available() { *available } else { new + outdated.len() };
            if remaining > least_available {
                return Some(Move::Delete(old));
            }
        }
        let surge = if group.is_rolling_out { group.spec.max_surge as usize } else { 0 };
        (current.len() < wanted && *total < wanted + surge).then_some(Move::Create)
    }

    /// One machine at a time, and only while all the others are available.
    fn control_plane_move(&self, group: &Group, members: &Members) -> Option<Move> {
        let Members { current, outdated, total, available } = members;
        let wanted = group.wanted() as usize;
        // A health check replaces a machine that never got a VM. Only one of an old shape would then fare better.
        let is_unmade = |machine: &Machine| machine.state == State::Pending && !machine.is_paused();
        if let Some(&unmade) = outdated.iter().find(|&&i| is_unmade(&self.machines[i])) {
            return Some(Move::Delete(unmade));
        }
        if *total < wanted + usize::from(!outdated.is_empty()) {
            return (available == total).then_some(Move::Create);
        }
        let leaver = *outdated.first().or(current.first()).filter(|_| *total > wanted)?;
        (available + usize::from(!self.machines[leaver].is_available()) == *total).then_some(Move::Delete(leaver))
    }

    /// A group's own checks, and the preflight checks of a MachineSet.
    fn may_create(&self, group: &Group) -> bool {
        let (shape, cluster) = (&group.spec.shape, group.key.sibling(Kind::Cluster, &group.spec.cluster));
        let has_templates =
            shape.templates().all(|(kind, name)| self.objects.contains_key(&cluster.sibling(kind, name)));
        let Some(owner) = self.objects.get(&cluster).filter(|owner| has_templates && !owner.is_terminating()) else {
            return false;
        };
        if group.is_control_plane() || owner.body["spec"]["controlPlaneRef"].is_null() {
            return true;
        }
        self.control_plane(&cluster.name).is_some_and(|control_plane| {
            let version = &control_plane.spec.shape.version;
            let joined = self.machines_of(control_plane).filter(|machine| machine.has_joined);
            let is_stable = joined.map(|machine| &machine.shape.version).min().is_some_and(|oldest| oldest >= version);
            is_stable && version.minor == shape.version.minor
        })
    }

    pub fn control_plane(&self, cluster: &str) -> Option<&Group> {
        self.controlled.iter().find(|group| group.is_control_plane() && group.spec.cluster == cluster)
    }

    /// The write that a machine is deleted for.
    fn take_cause(&mut self, position: usize, machine: usize, members: &Members) -> EventId {
        let group = &mut self.controlled[position];
        let lowered_by = self.machines[machine].outdated_by.is_none().then(|| group.lowered_by.pop()).flatten();
        let staying = members.current.len() + members.outdated.len() - 1;
        group.lowered_by.truncate(staying.saturating_sub(group.spec.replicas as usize));
        let cause = self.machines[machine].outdated_by.or(lowered_by).or(group.deleted_by).or(group.surged_by);
        cause.expect("a write has made the machine unwanted")
    }
}

/// Only the count matters. Old machines are the first to go when it falls.
fn on_delete_move(group: &Group, members: &Members) -> Option<Move> {
    let (mut staying, wanted) = (members.outdated.iter().chain(&members.current), group.wanted() as usize);
    match staying.clone().count() > wanted {
        true => staying.next().map(|&machine| Move::Delete(machine)),
        false => (members.total < wanted).then_some(Move::Create),
    }
}
