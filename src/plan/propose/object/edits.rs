//! The differences of an update as edits, with those inside the templates that it switches between.

use std::collections::HashMap;

use serde_json::Value;

use super::compare::{Difference, differences};
use super::conceal::Concealer;
use super::impact::causes_rollout;
use crate::base::json::escaped;
use crate::model::capi::{RENEWAL_DAYS, template_references};
use crate::model::comparison::Comparison;
use crate::model::desired::Object;
use crate::model::host_list::HostList;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::marks;
use crate::model::packed::Packed;
use crate::model::plan::{Edit, Impact, Side, Step};
use crate::plan::facts::{Scope, drop_empty, normalized_spec};

/// The wanted objects of one cluster.
pub type Siblings<'a> = HashMap<&'a ObjectKey, &'a Object>;

/// `shown` holds the two sides as they may be shown.
pub fn of(scope: &Scope, key: &ObjectKey, found: &[Difference], shown: &Comparison, siblings: &Siblings) -> Vec<Edit> {
    let is_rollout = found.iter().any(|difference| causes_rollout(key.kind, difference));
    let mut edits = Vec::new();
    for difference in found {
        let repeats_the_shape = is_rollout && difference.at.starts_with(marks::CAPACITY_POINTER);
        let is_our_mark = [marks::LAB, marks::PATH].iter().any(|mark| difference.at.ends_with(&escaped(mark)));
        if let Some(inside) = within_template(scope, key, difference, siblings) {
            edits.extend(inside);
        } else if !repeats_the_shape && !is_our_mark {
            edits.push(edit(key.kind, difference, shown, causes_rollout(key.kind, difference)));
        }
    }
    edits
}

/// Whether these edits replace machines depends on the machines, and so on the step's impacts.
pub fn mark_causes(step: &mut Step) {
    let (keeps_machines, costs_machines) =
        (step.left_behind().is_some() || !step.is_rollout(), step.is_rollout() && step.costs_machines());
    let renews =
        step.impacts.iter().any(|impact| matches!(impact, Impact::SchedulesRenewal { is_sole_cause: true, .. }));
    for edit in &mut step.edits {
        let Edit::Field { at, replaces, .. } = edit else { continue };
        let is_cause = (renews && at == RENEWAL_DAYS) || (costs_machines && at == "/spec/rollout/strategy/type");
        *replaces = !keeps_machines && (*replaces || is_cause);
    }
}

/// A new template name says nothing, so compare the two templates.
fn within_template(scope: &Scope, key: &ObjectKey, difference: &Difference, siblings: &Siblings) -> Option<Vec<Edit>> {
    let (kind, _) = template_references(key.kind).iter().find(|(_, pointer)| *pointer == difference.at)?;
    let old = scope.find(&key.sibling(*kind, difference.from?.as_str()?))?;
    let new = siblings.get(&key.sibling(*kind, difference.to?.as_str()?))?;
    let hosts = [&old.body, &*new.body].map(HostList::of);
    let spec = |body: &Value| {
        let mut spec = normalized_spec(*kind, &body["spec"]);
        if hosts.iter().any(Option::is_some) {
            show_hosts(&mut spec, HostList::of(body), &hosts);
        }
        drop_empty(&mut spec);
        spec
    };
    let (before, after) = (spec(&old.body), spec(&new.body));
    let concealed = spec(&Concealer::new(scope, old, &new.body).conceal(&old.body));
    let shown = Comparison { before: concealed, after: Some(after.clone()) };
    let edits: Vec<_> =
        differences(&before, &after, None).iter().map(|inner| edit(*kind, inner, &shown, true)).collect();
    (!edits.is_empty()).then_some(edits)
}

/// Replaces the fields that place a machine with the manifest's view of them: the nodes, and for each that both sides
/// list, its VM template and storage.
fn show_hosts(spec: &mut Value, own: Option<HostList>, sides: &[Option<HostList>; 2]) {
    let Some(vm) = spec.pointer_mut("/template/spec").and_then(Value::as_object_mut) else { return };
    for field in ["templateSelector", "sourceNode", "templateID"] {
        vm.remove(field);
    }
    let Some(own) = own else {
        vm.remove("storage");
        spec["placed by"] = "CAPMOX".into();
        return;
    };

    vm.insert("allowedNodes".into(), own.hosts.keys().cloned().collect());
    let pause = spec.pointer_mut("/template/metadata/annotations").and_then(Value::as_object_mut);
    pause.map(|annotations| annotations.remove(marks::PAUSED));
    spec["placed by"] = "labform".into();
    let is_on_both_sides =
        |name: &String| sides.iter().all(|side| side.as_ref().is_some_and(|list| list.hosts.contains_key(name)));
    for (name, host) in own.hosts.into_iter().filter(|(name, _)| is_on_both_sides(name)) {
        spec[format!("{name} template VMID")] = host.vmid.into();
        spec[format!("{name} storage")] = host.storage.into();
    }
}

fn edit(kind: Kind, difference: &Difference, shown: &Comparison, replaces: bool) -> Edit {
    let side = |exact: Option<&Value>, shown: Option<&Value>| {
        let shown = shown.and_then(|shown| shown.pointer(&difference.at)).unwrap_or(&Value::Null);
        let packed = Packed::new(exact?);
        Some(Side { shown: if exact == Some(shown) { packed.clone() } else { Packed::new(shown) }, exact: packed })
    };
    let (from, to) = (side(difference.from, Some(&shown.before)), side(difference.to, shown.after.as_ref()));
    Edit::Field { kind, at: difference.at.clone(), from, to, replaces }
}
