//! A plan: ordered steps, each with what it writes, what that does to the lab, and what keeps it from running.

mod blocker;
mod edit;
mod id;
mod impact;
mod purpose;
mod step;
mod work;

use serde::Serialize;

pub use self::blocker::{
    Blocker, Blockers, Fact, Foreign, Gate, Invariant, Missing, Need, Omission, Shortfall, Violation,
};
pub use self::edit::{Edit, Side};
pub use self::id::{Action, StepId};
pub use self::impact::{Cause, Impact, Loss, Machine};
pub use self::purpose::{Obsolete, Purpose};
pub use self::step::{MOST_AWAITED, Needs, Step};
pub use self::work::{Apply, Patch, Resize, Work, Write};
use crate::base::diagnostic::{Diagnostic, has_errors};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub lab: String,
    /// Each step comes after those in its `after`.
    pub steps: Vec<Step>,
    pub diagnostics: Vec<Diagnostic>,
    pub capacity: Capacity,
}

impl Plan {
    pub fn has_errors(&self) -> bool {
        has_errors(&self.diagnostics)
    }

    /// How many machines the steps that are not held cost, by cause. A number that is not known is `None`.
    pub fn losses(&self) -> [(Cause, Option<u32>); 5] {
        let of_step = |step: &Step, loss: &Loss| {
            // One write that lowers the count and changes the shape loses each machine once. Two writes may not: the
            // second can remove a machine that the first has made.
            let removals = step.losses().filter(|other| loss.cause == Cause::Replace && other.cause != Cause::Replace);
            Some(removals.filter_map(|other| other.at_most).fold(loss.at_most?, u32::saturating_sub))
        };
        Cause::ALL.map(|cause| {
            let steps = self.steps.iter().filter(|step| !step.is_held());
            let mut losses = steps
                .flat_map(|step| step.losses().map(move |loss| (step, loss)))
                .filter(|(_, loss)| loss.cause == cause);
            (cause, losses.try_fold(0u32, |sum, (step, loss)| Some(sum.saturating_add(of_step(step, loss)?))))
        })
    }
}

/// What the lab takes at full scale, against what there is.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Capacity {
    pub memory: Vec<NodeMemory>,
    pub addresses: Vec<AddressBudget>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeMemory {
    pub node: String,
    /// Our machines at `max`, and every other guest.
    pub needed_mib: u64,
    /// One group's rollout on top.
    pub surge_mib: u64,
    /// Unknown without Proxmox.
    pub total_mib: Option<u64>,
    #[serde(skip)]
    pub is_offline: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AddressBudget {
    pub cluster: String,
    pub needed: u64,
    pub surge: u64,
    pub total: u64,
}
