//! Desired and live state into a verified plan. Nothing here uses the network, a clock or randomness.
//!
//! Each cluster is planned by itself, so that a fault in one holds nothing in another.

#![deny(clippy::wildcard_enum_match_arm)]

mod facts;
pub mod foundation;
mod inputs;
pub mod offline;
mod order;
mod policy;
mod propose;
#[cfg(test)]
#[allow(clippy::wildcard_enum_match_arm)]
pub mod tests;
mod verify;

use jiff::Timestamp;

pub use self::facts::sets::order_like;
pub use self::facts::{drop_empty, normalized_spec};
pub use self::inputs::Inputs;
pub use self::verify::VerifiedPlan;
use crate::base::diagnostic::Diagnostic;
use crate::model::attached::{Attachments, is_attached};
use crate::model::desired::Desired;
use crate::model::live::{DryRuns, Live};
use crate::model::plan::NodeMemory;

/// Applies without a dry run are predicted. Run them, and plan again, to confirm them.
pub fn plan(inputs: &Inputs) -> VerifiedPlan {
    let facts = facts::Facts::new(inputs);
    let mut proposal = propose::all(&facts);
    let capacity = policy::review(&facts, &mut proposal);
    verify::verify(inputs, order::arrange(&facts, proposal, capacity))
}

/// The plan for the clusters that the lab builds, with no dry runs and no certificate near its end.
pub fn built_clusters(desired: &Desired, live: &Live) -> VerifiedPlan {
    predicted(desired, live, &Attachments::none(), plan)
}

/// What the checks of attached clusters find.
pub fn attached_findings(desired: &Desired, live: &Live, attachments: &Attachments) -> Vec<Diagnostic> {
    let mut findings = predicted(desired, live, attachments, plan).into_plan().diagnostics;
    findings.retain(|finding| is_attached(&finding.path));
    findings
}

/// What each node needs at full scale, as a plan's capacity has it. It reads only groups, machines and Proxmox.
pub fn full_scale(desired: &Desired, live: &Live) -> Vec<NodeMemory> {
    predicted(desired, live, &Attachments::none(), |inputs| policy::full_scale(&facts::Facts::new(inputs)))
}

fn predicted<T>(desired: &Desired, live: &Live, attachments: &Attachments, run: impl FnOnce(&Inputs) -> T) -> T {
    let dry_runs = &DryRuns::new();
    run(&Inputs { desired, live, attachments, dry_runs, is_file_changing: false, now: Timestamp::MIN })
}

/// What the checks of Proxmox's nodes and templates find.
pub fn proxmox_findings(desired: &Desired, live: &Live) -> Vec<Diagnostic> {
    propose::proxmox::plan(desired, live).diagnostics
}
