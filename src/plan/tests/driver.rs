//! labform without faults, for the tests that spell out one case each.

use super::adapter::{self, Ledger, Plan, Step, Target};
use super::world::{Actor, Request, View, World};
use crate::model::desired::Desired;

impl World {
    pub fn plan(&self, desired: &Desired) -> Plan {
        adapter::plan(desired, &self.view(desired), false)
    }

    pub fn view(&self, desired: &Desired) -> View {
        let mut view = View::default();
        view.refresh(self, desired);
        view
    }

    /// Runs the steps that one plan shows, and fails on any other. Returns them in the order they ran.
    #[track_caller]
    pub fn apply(&mut self, desired: &Desired) -> Vec<Step> {
        let (mut view, mut ran) = (self.view(desired), Vec::new());
        let shown = adapter::plan(desired, &view, false);
        let ledger = Ledger::new(&shown);
        for _ in 0..1000 {
            view.refresh(self, desired);
            let plan = adapter::plan(desired, &view, false);
            let ready: Vec<&Step> = plan.steps.iter().filter(|step| step.is_ready() && step.after.is_empty()).collect();
            for step in &ready {
                assert!(ledger.may_run(step), "{} was not shown so in {}", step.id, adapter::describe(&shown));
                self.run(step, false);
                ran.push((*step).clone());
            }
            if !self.tick_all() && ready.is_empty() {
                return ran;
            }
        }
        panic!("no end to {}", adapter::describe(&self.plan(desired)));
    }

    #[track_caller]
    pub fn converge(&mut self, desired: &Desired) -> Vec<Step> {
        let ran = self.apply(desired);
        let left = self.plan(desired);
        assert!(left.steps.is_empty(), "{}", adapter::describe(&left));
        ran
    }

    /// Writes whatever version the object has. With `crash`, a step of several requests ends after its first.
    pub fn run(&mut self, step: &Step, crash: bool) {
        let Target::Kubernetes(key, _, requests) = adapter::target(step) else { panic!("{step} is for Proxmox") };
        let actor = Actor::Labform { approval: 0, step: step.id.to_string() };
        for request in requests.iter().take(if crash { 1 } else { requests.len() }) {
            self.send(&actor, key, self.version_of(key).as_deref(), request).unwrap();
        }
        if let Some((set, patch)) = adapter::record(step, self).filter(|_| !crash) {
            self.send(&actor, &set, self.version_of(&set).as_deref(), &Request::Merge(patch)).unwrap();
        }
    }
}
