//! Invariant 15: a Secret gets only the content of its own file, and never exists without the set that records it.

use super::lab::{Lab, is_delete};
use crate::model::entry::Entry;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::Verdict;
use crate::model::plan::{Action, Step, StepId};

pub fn is_unsound(lab: &Lab, step: &Step) -> bool {
    let Some(key) = step.key() else { return false };
    let set_of = |secret: &ObjectKey| Some(secret.sibling(Kind::ClusterResourceSet, secret.name.rsplit_once('.')?.0));
    if key.kind == Kind::ClusterResourceSet && is_delete(step) {
        let mut secrets = lab.source(step).all(Kind::Secret).filter(|secret| set_of(&secret.key).as_ref() == Some(key));
        return secrets.any(|secret| !step.after.contains(&StepId::deleting(&secret.key)));
    }
    let Some(apply) = step.apply().filter(|_| key.kind == Kind::Secret) else { return false };
    let has_set = set_of(key).is_some_and(|set| {
        lab.source(step).get(&set).present().is_some() || step.after.contains(&StepId::of_object(Action::Create, &set))
    });
    let is_its_own =
        apply.payload.as_ref().is_some_and(|payload| Entry::of(&apply.body).as_ref() == Some(&payload.entry));
    let tried = lab.inputs.dry_runs.get(key).filter(|tried| tried.body == apply.body);
    !has_set || !is_its_own || tried.is_some_and(|tried| matches!(tried.verdict, Verdict::Undecrypted(_)))
}
