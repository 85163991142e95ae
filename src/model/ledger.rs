//! What has become of the steps of one `apply`. A step is done only if it succeeded, or a read shows its goal.

use std::collections::{HashMap, HashSet};

use super::approval::Approval;
use super::attached::Attachments;
use super::kind::{Kind, KindRole, ObjectKey};
use super::live::{Live, LiveObject, Presence};
use super::marks;
use super::plan::{Blocker, Gate, Need, Plan, Purpose, Step, StepId, Work, Write};
use super::proxmox::{Marker, Observation, ProxmoxWork, VmidState};

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Failed(String),
    Skipped(Skip),
    Waiting(Blocker),
    Held(Blocker),
}

/// Why a step was not run. It names the step in its way, which may be itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Skip {
    AfterFailure(String),
    NotAsShown(String),
    /// It is no longer planned, though its goal has not been reached.
    Withdrawn,
}

pub struct Ledger {
    shown: Vec<Step>,
    approval: Approval,
    succeeded: HashSet<StepId>,
    /// A failure stays, even when its step leaves the plan. The step is not tried again: the user is there to read why.
    failures: HashMap<StepId, String>,
}

impl Ledger {
    /// Approves the steps of `shown` that are not held.
    pub fn new(shown: &Plan) -> Self {
        Self {
            shown: shown.steps.clone(),
            approval: Approval::of(shown),
            succeeded: HashSet::new(),
            failures: HashMap::new(),
        }
    }

    pub fn record(&mut self, step: StepId, result: Result<(), String>) {
        match result {
            Ok(()) => _ = self.succeeded.insert(step),
            Err(error) => _ = self.failures.insert(step, error),
        }
    }

    pub fn may_run(&self, step: &Step) -> bool {
        !self.failures.contains_key(&step.id) && self.approval.allows(step)
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Waiting for machines that this run did not ask for is no part of it. They may be the autoscaler's, or stuck.
    pub fn belongs_to_next_run(&self, step: &Step) -> bool {
        if matches!(step.purpose, Purpose::AwaitPlacement { .. }) {
            return self.shown.iter().all(|shown| shown.id != step.id);
        }
        let Some(ProxmoxWork::StartOnBoot(work)) = step.proxmox_work() else { return false };
        self.shown.iter().all(|shown| shown.id != step.id)
            || (work.vms.is_empty() && !self.shown.iter().any(Step::makes_machines))
    }

    /// The steps that will not run, each with the first step in its way, which may be itself.
    pub fn stuck<'a>(&self, plan: &'a Plan) -> HashMap<&'a StepId, &'a Step> {
        let mut stuck = HashMap::new();
        for step in plan.steps.iter().filter(|step| !self.belongs_to_next_run(step)) {
            let earlier = step.after.iter().find_map(|id| stuck.get(id).copied());
            if let Some(cause) = earlier.or_else(|| (step.is_held() || !self.may_run(step)).then_some(step)) {
                stuck.insert(&step.id, cause);
            }
        }
        stuck
    }

    /// The steps that were shown, then any that have come up since. `last` was planned from `live` and `attachments`.
    pub fn outcomes(&self, last: &Plan, live: &Live, attachments: &Attachments) -> Vec<(Step, Outcome)> {
        let shown: HashSet<&StepId> = self.shown.iter().map(|step| &step.id).collect();
        let remaining: HashMap<&StepId, &Step> =
            last.steps.iter().filter(|step| !self.belongs_to_next_run(step)).map(|step| (&step.id, step)).collect();
        let stuck = self.stuck(last);
        let outcome = |step: &Step| {
            if let Some(error) = self.failures.get(&step.id) {
                return Outcome::Failed(error.clone());
            }
            match (remaining.get(&step.id).map(|now| now.gate()), stuck.get(&step.id)) {
                // A handover's step may take many writes, so the success of one says nothing of its goal.
                (None, _) if self.succeeded.contains(&step.id) && !step.is_move() => Outcome::Done,
                (None, _) => match shows_goal(step, live, attachments) {
                    Some(true) => Outcome::Done,
                    Some(false) => Outcome::Skipped(Skip::Withdrawn),
                    None if step.key().is_none() => Outcome::Waiting(Blocker::Awaits(Need::NodeReadable)),
                    None => Outcome::Waiting(Blocker::Awaits(Need::Confirmation)),
                },
                (Some(Gate::Held(blocker)), _) => Outcome::Held(blocker.clone()),
                (Some(_), Some(cause)) if self.failures.contains_key(&cause.id) => {
                    Outcome::Skipped(Skip::AfterFailure(cause.to_string()))
                }
                (Some(_), Some(cause)) => Outcome::Skipped(Skip::NotAsShown(cause.to_string())),
                (Some(Gate::Waiting(blocker)), None) => Outcome::Waiting(blocker.clone()),
                (Some(Gate::Ready), None) => Outcome::Waiting(Blocker::Awaits(Need::Confirmation)),
            }
        };
        let has_run = |step: &Step| self.succeeded.contains(&step.id) || self.failures.contains_key(&step.id);
        let steps = self.shown.iter().chain(last.steps.iter().filter(|step| !shown.contains(&step.id)));
        let steps = steps.filter(|step| has_run(step) || !self.belongs_to_next_run(step));
        steps.map(|step| (step.clone(), outcome(step))).collect()
    }
}

/// Whether what was read shows the goal of a step that is no longer planned. `None` if it could not be read.
pub fn shows_goal(step: &Step, live: &Live, attachments: &Attachments) -> Option<bool> {
    let (key, write) = match &step.work {
        Work::Proxmox(work) => return proxmox_shows_goal(work, live.proxmox.observed()?),
        Work::Kubernetes(key, write) => (key, write),
    };
    // It is planned for as long as a machine waits or is to come.
    if step.is_placement() {
        return live.failure(&Kind::FOR_MACHINES).is_none().then_some(!step.is_held());
    }
    let found = read(key, live, attachments)?;
    if step.purpose == Purpose::Notify {
        let is_noticed = found.is_none_or(|machine| machine.is_terminating() || machine.is_reported_outdated());
        return Some(is_noticed && !step.is_held());
    }
    Some(match write {
        Write::Delete { uid, .. } => found.is_none_or(|object| object.uid() != uid),
        // The Namespace has no hash. Any other object with ours would be planned again if it differed.
        Write::Apply(apply) => {
            found.is_some_and(|object| apply.hash.is_empty() || object.annotation(marks::HASH) == Some(&apply.hash))
        }
        // A machine's objects go once the step has done its work.
        Write::Patch(patch) if key.kind.role() == KindRole::ReadOnly && key.kind != Kind::RancherCluster => found
            .is_none_or(|object| {
                let mut patched = object.body.clone();
                json_patch::merge(&mut patched, &patch.body);
                patched["metadata"]["resourceVersion"] = object.resource_version().into();
                patched == object.body
            }),
        // A group that has lost its machines another way gets no step either.
        Write::Patch(patch) if step.purpose == Purpose::Replace => {
            found.is_some_and(|group| group.body["spec"]["rollout"]["after"] == patch.body["spec"]["rollout"]["after"])
        }
        // These are planned for as long as a count or an annotation differs, unless the object itself is in doubt.
        Write::Scale { .. } | Write::Patch(_) => found.is_some_and(|object| !object.is_terminating()),
        Write::Resize(_) => shows_move(step, found),
    })
}

fn shows_move(step: &Step, group: Option<&LiveObject>) -> bool {
    let has_record = group.is_some_and(|group| group.annotation(marks::HANDOVER).is_some());
    let is_emptied = group.is_none_or(|group| group.count() == Some(0));
    if step.is_held() {
        // It never ran, so its group went for another reason.
        false
    } else if step.purpose == Purpose::Drain {
        is_emptied
    } else if matches!(step.purpose, Purpose::Freeze { .. }) {
        is_emptied || has_record
    } else if matches!(step.purpose, Purpose::Release { .. }) && step.counts().is_some_and(|(from, to)| from != to) {
        // It takes two writes, and the record goes with the first.
        let is_there = |(count, (from, to)): (u32, (u32, u32))| if to > from { count >= to } else { count <= to };
        !has_record && group.and_then(LiveObject::count).zip(step.counts()).is_some_and(is_there)
    } else {
        // Once a successor is released the autoscaler may lower its count again.
        let has_count = group.and_then(LiveObject::count) >= step.counts().map(|(_, to)| to);
        group.is_some_and(|group| !group.is_terminating())
            && (!has_record || (step.purpose == Purpose::Raise && has_count))
    }
}

/// `Some(None)` for an object that is known to be absent.
fn read<'a>(key: &ObjectKey, live: &'a Live, attachments: &'a Attachments) -> Option<Option<&'a LiveObject>> {
    // The lab's own lists cover only its namespace, so those of an attached cluster's come first.
    let sources = attachments.namespaces.get(&key.namespace).into_iter().chain([live, &attachments.home]);
    sources.into_iter().find_map(|source| match source.get(key) {
        Presence::Present(object) => Some(Some(object)),
        Presence::Absent => Some(None),
        Presence::Unknown(_) => None,
    })
}

fn proxmox_shows_goal(work: &ProxmoxWork, seen: &Observation) -> Option<bool> {
    let has_template = |marker: &Marker| {
        let vm = seen.vmids.get(&marker.vmid)?.as_ref().ok()?.vm();
        Some(vm.is_some_and(|vm| vm.is_template && vm.marker.as_ref().is_some_and(|found| found.holds_same(marker))))
    };
    match work {
        ProxmoxWork::CreatePool { pool } => Some(seen.pools.as_ref().ok()?.contains(pool)),
        ProxmoxWork::Copy(copy) => has_template(&copy.marker),
        ProxmoxWork::Build(build) => has_template(&build.marker),
        ProxmoxWork::Management(work) => {
            let mark = seen.vmids.get(&work.mark.vmid)?.as_ref().ok()?.vm().and_then(|vm| vm.management.as_ref());
            Some(mark.is_some_and(|mark| mark.is_ready) && seen.is_running(work.mark.vmid))
        }
        // It is planned for as long as a VM that can be read lacks the setting.
        ProxmoxWork::StartOnBoot(work) => {
            let guests = seen.guests.as_ref().ok()?;
            let has_it = |vmid: &u32| {
                let vm = seen
                    .machine_vms
                    .get(vmid)
                    .map(AsRef::as_ref)
                    .or_else(|| seen.vmids.get(vmid)?.as_ref().ok()?.vm())?;
                Some(vm.starts_on_boot == work.is_on || vm.identity != work.vms[vmid])
            };
            work.vms
                .keys()
                .filter(|vmid| guests.contains_key(vmid))
                .try_fold(true, |all, vmid| Some(all && has_it(vmid)?))
        }
        ProxmoxWork::Destroy(abandoned) => match seen.guests.as_ref().ok()?.get(&abandoned.vmid) {
            Some(guest) if !guest.is_container => {
                Some(seen.machine_vms.get(&abandoned.vmid)?.uuid.as_ref() != Some(&abandoned.uuid))
            }
            Some(_) | None => Some(true),
        },
        ProxmoxWork::Retire(marker) => match seen.vmids.get(&marker.vmid) {
            // A half-destroyed VM has lost its name, so it gets no close look. The list still has it.
            None => Some(!seen.guests.as_ref().ok()?.contains_key(&marker.vmid)),
            Some(state) => Some(match state.as_ref().ok()? {
                VmidState::Free => true,
                // The VMID may hold the template's successor by now.
                VmidState::Vm(vm) => vm.marker.as_ref().is_some_and(|found| !found.holds_same(marker)),
                VmidState::Hidden | VmidState::Container { .. } => false,
            }),
        },
    }
}
