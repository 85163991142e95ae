//! One labform process, from its start to its end or its crash. It follows `reconcile`'s passes and executor.

use std::collections::HashSet;
use std::rc::Rc;

use super::faults::Fault;
use super::scenario::Scenario;
use super::tally::Circumstance;
use crate::model::kind::ObjectKey;
use crate::plan::tests::adapter::{self, Ledger, Left, Plan, SavedPlan, Step, Target};
use crate::plan::tests::world::{Actor, Progress, Request};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Apply,
    ApplySaved,
    Watch,
}

#[derive(Debug, PartialEq)]
pub enum End {
    /// Neither labform nor a controller has a move to make.
    Idle(Left),
    /// By a crash, a stale plan or the end of its time.
    Interrupted,
}

struct Process {
    /// `watch` has none: it approves each plan.
    ledger: Option<Ledger>,
    approval: usize,
    /// Proxmox work goes on across passes.
    background: Vec<Step>,
}

struct Crashed;

impl Scenario {
    /// Starts labform, and lets it make at most this many passes.
    pub fn operate(&mut self, mode: Mode, passes: &mut usize) -> End {
        self.note(format!("{mode:?} starts"));
        let is_file_changing = mode == Mode::Watch && !self.is_undisturbed() && self.rng.u8(..4) == 0;
        let mut plan = self.plan(is_file_changing);
        let mut process = Process { ledger: None, approval: self.approve(&plan), background: Vec::new() };
        if mode == Mode::ApplySaved {
            let saved = SavedPlan::of(&plan);
            self.pass_time();
            plan = self.plan(false);
            if saved.is_stale(&plan) {
                self.tally.note(Circumstance::SavedPlanStale);
                *passes -= 1;
                return End::Interrupted;
            }
        }
        self.tally.note(match mode {
            Mode::Apply => Circumstance::Apply,
            Mode::ApplySaved => Circumstance::SavedPlanApplied,
            Mode::Watch => Circumstance::Watch,
        });
        process.ledger = (mode != Mode::Watch).then(|| Ledger::new(&plan));
        let Ok(end) = self.make_passes(&mut process, &mut plan, passes, is_file_changing) else {
            self.note("labform crashes".into());
            self.pass_time();
            return End::Interrupted;
        };
        for step in process.ledger.iter().flat_map(|ledger| adapter::done(ledger, &plan, &self.view)) {
            self.oracle.check_done(&self.world, &self.commit.desired, process.approval, &step);
        }
        end
    }

    fn make_passes(
        &mut self,
        process: &mut Process,
        plan: &mut Rc<Plan>,
        passes: &mut usize,
        mut is_due: bool,
    ) -> Result<End, Crashed> {
        let (mut failed_reads, mut is_fresh) = (self.world.failed_reads(), true);
        while *passes > 0 {
            *passes -= 1;
            is_due |= is_fresh && self.execute(process, plan)?;
            is_due |= self.work_in_background(process)?;
            if !self.is_undisturbed() && self.is_in_handover() && self.rng.u8(..5) == 0 {
                *passes = 0;
            }
            is_due |= self.pass_time();
            if !std::mem::take(&mut is_due) && self.is_undisturbed() {
                self.note_plan(plan);
                return Ok(End::Idle(adapter::left(plan)));
            }
            // `apply` takes no plan that saw less than the one before it.
            is_fresh = process.ledger.is_none() || self.world.failed_reads() <= failed_reads;
            if is_fresh {
                (*plan, failed_reads) = (self.plan(false), self.world.failed_reads());
                if process.ledger.is_none() {
                    process.approval = self.approve(plan);
                }
            }
            if is_fresh && plan.steps.is_empty() && process.background.is_empty() && failed_reads == 0 {
                while self.is_undisturbed() && self.move_controllers(usize::MAX) {}
                return Ok(End::Idle(adapter::left(plan)));
            }
        }
        Ok(End::Interrupted)
    }

    fn plan(&mut self, is_file_changing: bool) -> Rc<Plan> {
        let desired = &self.commit.desired;
        self.view.refresh(&self.world, desired);
        self.oracle.note_read(&self.world, desired, is_file_changing);
        let plan = Rc::new(adapter::plan(desired, &self.view, is_file_changing));
        self.tally.note(Circumstance::Plan);
        if !plan.steps.is_empty() {
            self.count_faults_in_the_way();
        }
        plan
    }

    fn approve(&mut self, plan: &Rc<Plan>) -> usize {
        self.note_plan(plan);
        let plan = plan.clone();
        self.oracle.approve(&self.world, Box::new(move || adapter::json(&plan)))
    }

    fn note_plan(&mut self, plan: &Rc<Plan>) {
        if self.prints_plans {
            self.note(adapter::describe(plan));
        }
    }

    /// Runs the steps that are ready, in any order that the executor could take. Returns whether a new pass is due.
    fn execute(&mut self, process: &mut Process, plan: &Plan) -> Result<bool, Crashed> {
        let may_run = |step: &&Step| {
            step.is_ready()
                && process.ledger.as_ref().is_none_or(|ledger| ledger.may_run(step))
                && process.background.iter().all(|running| running.id != step.id)
        };
        let mut pending: Vec<&Step> = plan.steps.iter().filter(may_run).collect();
        self.rng.shuffle(&mut pending);
        let (mut done, mut has_run) = (HashSet::new(), false);
        while let Some(position) = pending.iter().position(|step| adapter::can_start(step, &done)) {
            let step = pending.swap_remove(position);
            has_run = true;
            let Target::Kubernetes(key, version, requests) = adapter::target(step) else {
                process.background.push(step.clone());
                continue;
            };
            let actor = Actor::Labform { approval: process.approval, step: step.id.to_string() };
            if self.write(&actor, key, version, &requests)? && self.write_record(&actor, step)? {
                done.insert(&step.id);
                process.ledger.iter_mut().for_each(|ledger| ledger.record(step.id.clone(), Ok(())));
            }
        }
        Ok(has_run)
    }

    /// The second write of a Secret's step, which names no version.
    fn write_record(&mut self, actor: &Actor, step: &Step) -> Result<bool, Crashed> {
        let Some((set, patch)) = adapter::record(step, &self.world) else { return Ok(true) };
        self.write(actor, &set, self.world.version_of(&set), &[Request::Merge(patch)])
    }

    /// Returns whether labform has seen it succeed. After a conflict or a lost reply, it plans again.
    fn write(
        &mut self,
        actor: &Actor,
        key: &ObjectKey,
        mut version: Option<String>,
        requests: &[Request],
    ) -> Result<bool, Crashed> {
        for request in requests {
            if self.strikes(Fault::Race, 5) {
                self.race(key);
            }
            let serial = self.world.serial();
            let Ok(next) = self.world.send(actor, key, version.as_deref(), request) else {
                self.tally.note_effect(Fault::Race);
                return Ok(false);
            };
            version = next;
            self.check();
            self.may_crash()?;
            if self.strikes(Fault::LostReply, 6) {
                self.note("the reply is lost".into());
                self.tally.note_fault(Fault::LostReply, self.world.serial() != serial);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn race(&mut self, key: &ObjectKey) {
        self.tally.note_fault(Fault::Race, false);
        match self.rng.u8(..3) {
            0 if self.strikes(Fault::Autoscaler, 1) => self.autoscale(),
            1 if self.world.objects.contains_key(key) => _ = self.world.touch(key),
            _ => _ = self.move_controllers(3),
        }
    }

    fn may_crash(&mut self) -> Result<(), Crashed> {
        if self.strikes(Fault::Crash, 8) {
            self.tally.note_fault(Fault::Crash, self.world.controlled.iter().any(|it| it.spec.handover.is_some()));
            return Err(Crashed);
        }
        Ok(())
    }

    /// Takes Proxmox's steps a few writes further. Returns whether there were any.
    fn work_in_background(&mut self, process: &mut Process) -> Result<bool, Crashed> {
        let has_work = !process.background.is_empty();
        for _ in 0..if has_work { self.rng.u8(1..12) } else { 0 } {
            for step in std::mem::take(&mut process.background) {
                let Target::Proxmox(work) = adapter::target(&step) else { unreachable!() };
                let result = match self.world.work_on(work, process.approval) {
                    Progress::Running => None,
                    Progress::Done => Some(Ok(())),
                    Progress::Failed(reason) => Some(Err(reason)),
                };
                self.check();
                match result {
                    Some(result) => {
                        self.note(format!("{}: {result:?}", step.id));
                        if result.is_err() && self.world.has_abandoned_lock() {
                            self.tally.note_effect(Fault::KilledTask);
                        }
                        process.ledger.iter_mut().for_each(|ledger| ledger.record(step.id.clone(), result.clone()));
                    }
                    None => process.background.push(step),
                }
            }
            if process.background.is_empty() {
                break;
            }
            if self.rng.u8(..3) == 0 {
                self.may_crash()?;
            }
            self.end_tasks();
        }
        Ok(has_work)
    }
}
