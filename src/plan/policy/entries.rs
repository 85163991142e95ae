//! The files under `manifests` that must not be written: those that cannot be decrypted, or that seem cut short.

use super::review::Review;
use crate::base::diagnostic::Diagnostic;
use crate::model::entry::{self, Record};
use crate::model::live::Verdict;
use crate::model::plan::{Blocker, Step};
use crate::plan::facts::Scope;

pub fn check(scope: &Scope, review: &mut Review) {
    review.block_each(|step| undecrypted(scope, step));
    review.refuse_each(|step| cut_short(scope, step));
}

fn undecrypted(scope: &Scope, step: &Step) -> Option<Blocker> {
    let (key, apply) = step.key().zip(step.apply())?;
    let source = &apply.payload.as_ref()?.entry.source;
    let Verdict::Undecrypted(cause) = scope.verdict(key, &apply.body)? else { return None };
    Some(Blocker::Undecrypted(source.clone(), cause.clone()))
}

/// A cut can leave valid YAML, such as `cpu: 100` of `cpu: 100m`, but nearly always takes the last line break. Some
/// editors write none, so only a file that had one is suspect.
fn cut_short(scope: &Scope, step: &Step) -> Option<Diagnostic> {
    let (key, apply) = step.key().zip(step.apply())?;
    let payload = apply.payload.as_ref().filter(|payload| !payload.ends_line && !apply.is_repair)?;
    let (set, _) = entry::record_place(key)?;
    Record::all(scope.find(&set)?).get(&key.name).filter(|record| record.ends_line)?;
    let (source, line) = (&payload.entry.source, payload.text.lines().count());
    let message = format!("{source}:{line}: the file now ends in the middle of this line, so it may be cut short");
    Some(
        Diagnostic::error("cut-short", &step.path, message)
            .with_fix("restore the rest, or end the file with a line break"),
    )
}
