//! What a backup holds, its format, and the plan that restores it.

#![deny(clippy::wildcard_enum_match_arm)]

mod compare;
mod findings;
pub mod format;
mod graph;
mod left_out;
mod plan;
mod reserve;
pub mod select;
#[cfg(test)]
mod tests;
mod verify;
mod writes;

use crate::base::diagnostic::{Diagnostic, has_errors};
use crate::base::path::Path;
use crate::model::restore::{Inputs, RestorePlan};

pub use self::plan::proxmox_unknown;

/// A plan with an error has no writes.
pub fn plan_restore(inputs: &Inputs) -> RestorePlan {
    let mut plan = plan::plan(inputs);
    if !has_errors(&plan.diagnostics)
        && let Err(violation) = verify::check(inputs, &plan.writes)
    {
        let error = Diagnostic::error("internal", &Path::root(), format!("the restore is not safe: {violation}"));
        plan.diagnostics.push(error.with_fix("leave the clusters paused, and report this as a bug"));
    }
    if has_errors(&plan.diagnostics) {
        plan.writes.clear();
    }
    plan
}
