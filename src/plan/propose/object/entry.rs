//! What the steps of `manifests` have beyond those of any object: their order, and the objects that they change.

use serde_json::json;

use crate::model::comparison::Comparison;
use crate::model::desired::Object;
use crate::model::entry::{self, Entry};
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::plan::{Action, Blocker, Fact, Impact, Purpose, Step, StepId};
use crate::plan::facts::Scope;

/// The set comes first and goes last, so that no Secret is ever without the record that leads to it. Cluster API
/// passes over an entry whose Secret is missing, so one that is held keeps no other from being applied.
pub fn complete(scope: &Scope, step: &mut Step) {
    let Some(key) = step.key().filter(|key| matches!(key.kind, Kind::Secret | Kind::ClusterResourceSet)).cloned()
    else {
        return;
    };
    let live = scope.find(&key);
    if key.kind == Kind::ClusterResourceSet {
        if step.action == Action::Delete && live.is_some_and(entry::is_set) {
            let is_its = |secret: &&LiveObject| entry::record_place(&secret.key).is_some_and(|(set, _)| set == key);
            step.after.extend(scope.live.all(Kind::Secret).filter(is_its).map(|secret| StepId::deleting(&secret.key)));
            let unknown = scope.failure(&[Kind::Secret]);
            step.block(unknown.map(|reason| Blocker::unknown(Fact::ClusterParts, reason)));
        }
        return;
    }

    let old = live.and_then(|live| Entry::of(&live.body)).unwrap_or_default();
    let source = if old.source.is_empty() { key.name.clone() } else { old.source.clone() };
    let new = step.apply().and_then(|apply| Entry::of(&apply.body)).unwrap_or(Entry { source, ..Entry::default() });
    step.after.extend(entry::record_place(&key).into_iter().flat_map(|(set, _)| StepId::applying(&set)));
    step.impacts.extend((step.action == Action::Update).then_some(Impact::ChangesPayload));
    // No plan has the Secret's content, so its objects' digests stand for it.
    step.edits.clear();
    let after = step.apply().map(|_| json!({&new.source: new.objects}));
    step.comparison = Some(Comparison { before: json!({&new.source: old.objects}), after }.pack());
    let mut change = new.change_from(&old);
    // An object that moves to another file is not dropped, and must not be deleted by hand.
    let is_sibling = |object: &&Object| {
        !change.dropped.is_empty()
            && entry::record_place(&object.key).map(|it| it.0) == entry::record_place(&key).map(|it| it.0)
    };
    let siblings: Vec<_> =
        scope.desired.objects.iter().filter(is_sibling).filter_map(|it| it.payload.as_ref()).collect();
    change.dropped.retain(|name| siblings.iter().all(|file| !file.entry.objects.contains_key(name)));
    step.purpose = Purpose::Entry(change.into());
}
