//! Passes over Proxmox alone, for `up`. There is no Lease yet, so only the reads before each write guard them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::Target;
use crate::base::text::error_chain;
use crate::model::attached::Attachments;
use crate::model::ledger::Ledger;
use crate::model::live::Live;
use crate::model::outcome::{Applied, Event, Listener};
use crate::model::plan::{Plan, Step};
use crate::plan::VerifiedPlan;
use crate::plan::foundation::{self, Contents};
use crate::proxmox::{self, Proxmox};

/// With the pause between them, enough for pveproxy to restart.
const ATTEMPTS: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub struct Foundation<'a> {
    pub proxmox: &'a Proxmox,
    pub target: &'a Target,
    pub is_restore: bool,
}

pub struct FoundationPass {
    pub contents: Contents,
    pub plan: VerifiedPlan,
    live: Live,
}

impl Foundation<'_> {
    /// It writes nothing.
    pub async fn plan(&self) -> FoundationPass {
        let desired = &self.target.desired;
        let state = Arc::new(self.proxmox.observe(desired).await);
        let contents = Contents::of(desired, &state, self.is_restore);
        let live = contents.live(state);
        FoundationPass { contents, plan: self.target.finish(foundation::steps(desired, &live, contents)), live }
    }

    /// Those steps together with the lab's own, if the management cluster is known to begin empty.
    pub fn preview(&self, pass: &FoundationPass) -> Option<Plan> {
        let plan = || self.target.finish(foundation::preview(&self.target.desired, &pass.live)).into_plan();
        (pass.contents == Contents::Empty).then(plan)
    }

    /// Runs the steps of `shown` and no others. Ending early loses nothing.
    pub async fn converge(
        &self,
        shown: FoundationPass,
        listener: &Listener,
        stop: impl Future<Output = ()>,
    ) -> Applied {
        let (mut ledger, mut last) = (Ledger::new(&shown.plan), shown);
        let passes = async {
            let mut done = Vec::new();
            loop {
                // Also first: Proxmox may have changed while the prompt stood.
                last = self.plan().await;
                let is_due = |step: &&Step| step.is_ready() && step.after.is_empty() && !done.contains(&step.id);
                let due: Vec<_> = last.plan.steps.iter().filter(is_due).filter(|step| ledger.may_run(step)).collect();
                if due.is_empty() {
                    return;
                }
                for (step, result) in due.iter().zip(join_all(due.iter().map(|step| self.run(step, listener))).await) {
                    done.push(step.id.clone());
                    ledger.record(step.id.clone(), result);
                }
            }
        };
        tokio::select! {
            () = passes => {}
            () = stop => {}
        }
        let steps = ledger.outcomes(&last.plan, &last.live, &Attachments::none());
        Applied { steps, diagnostics: last.plan.into_plan().diagnostics, unhealthy: None }
    }

    async fn run(&self, step: &Step, listener: &Listener) -> Result<(), String> {
        let Some(work) = step.proxmox_work() else { return Err("it is not for Proxmox".into()) };
        let progress = |text: &str| listener(Event::Progress(step, text));
        let mut result = self.proxmox.run(work, &progress).await;
        for _ in 1..ATTEMPTS {
            let Err(error @ (proxmox::Error::Unreachable(_) | proxmox::Error::Unanswered { .. })) = &result else {
                break;
            };
            progress(&format!("trying again: {error}"));
            sleep(RETRY_PAUSE).await;
            result = self.proxmox.run(work, &progress).await;
        }
        let result = result.map_err(|error| error_chain(&error));
        listener(result.as_ref().map_or_else(|error| Event::Failed(step, error), |()| Event::Done(step)));
        result
    }
}
