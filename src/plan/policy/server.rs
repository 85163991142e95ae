//! What the API server says of a write: that it lacks the kind, or refuses the dry run.

use std::collections::BTreeSet;

use super::review::Review;
use crate::base::credentials::masked;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::attached::is_attached;
use crate::model::kind::Kind;
use crate::model::live::{Listing, Verdict};
use crate::model::plan::{Purpose, Step};
use crate::plan::facts::Scope;

pub fn check(scope: &Scope, review: &mut Review) {
    let applied = review.steps().iter().filter(|step| step.apply().is_some()).filter_map(|step| Some(step.key()?.kind));
    for kind in applied.filter(|kind| is_not_served(scope, *kind)).collect::<BTreeSet<_>>() {
        let message = format!("the management cluster does not serve {kind} in {}", kind.api().api_version());
        let fix = "install or upgrade its provider; `labform doctor` prints the command";
        review.report(Diagnostic::error("provider-missing", &Path::root(), message).with_fix(fix), |step| {
            step.writes(kind)
        });
    }
    review.refuse_each(|step| rejection(scope, step));
}

pub fn is_not_served(scope: &Scope, kind: Kind) -> bool {
    matches!(scope.live.listings.get(&kind), Some(Listing::NotServed))
}

/// A refusal can quote the value that it objects to.
fn rejection(scope: &Scope, step: &Step) -> Option<Diagnostic> {
    let (key, body) = (step.key()?, step.apply().map(|apply| &apply.body).or(step.patch().map(|patch| &patch.body))?);
    let Verdict::Rejected(reason) = scope.verdict(key, body)? else { return None };
    let (subject, fix) = match step.patch() {
        Some(_)
            if !is_attached(&step.path)
                || !matches!(step.purpose, Purpose::Converge | Purpose::ClaimBounds | Purpose::Clamp) =>
        {
            ("a change of ", "check the admission policies that touch it")
        }
        Some(_) => ("the bounds on ", "mend that with the tool that builds the cluster"),
        None => {
            ("", "see the object with `labform render`, and check the patches and admission policies that touch it")
        }
    };
    let message = format!("the API server refuses {subject}{key}: {}", masked(reason));
    Some(Diagnostic::error("rejected", &step.path, message).with_fix(fix))
}
