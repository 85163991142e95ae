//! Invariant 16: a chart is not installed twice, and an attached cluster keeps what its owner and its add-ons need.

use serde_json::{Value, json};

use super::lab::{Lab, write_of};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::owner::Owner;
use crate::model::plan::{Action, Step, Write};

pub fn is_unsound(lab: &Lab, step: &Step) -> bool {
    let (Some(key), Some(write)) = (step.key(), write_of(step)) else { return false };
    let attached = if let Owner::Attached(name) = Owner::of(&step.path) { Some(name) } else { None };
    match (write, attached) {
        (Write::Apply(apply), _) if key.kind == Kind::HelmChartProxy && step.action == Action::Create => {
            let has_chart = |live: &LiveObject| live.body["spec"]["chartName"] == apply.body["spec"]["chartName"];
            step.is_ready()
                && own(lab, step, key, Kind::HelmChartProxy).any(|live| has_chart(live) && !is_declared(lab, live))
        }
        (Write::Apply(_), Some(cluster)) if key.kind == Kind::Deployment => rivals_owner(lab, step, key, cluster),
        (Write::Patch(patch), Some(_)) if key.kind == Kind::Deployment => exceeds_placement(&patch.body),
        (Write::Patch(patch), Some(cluster)) => {
            let labels = patch.body["metadata"]["labels"].as_object().into_iter().flatten();
            let is_wrong = |(label, value): (&String, &Value)| {
                *label != marks::attached_label(&lab.desired.lab)
                    || (value != cluster && is_label_needed(lab, step, key, cluster))
            };
            labels.clone().any(is_wrong)
        }
        _ => false,
    }
}

/// This lab's live objects of a kind in the cluster of a step that writes `key`.
fn own<'a>(lab: &Lab<'a>, step: &Step, key: &ObjectKey, kind: Kind) -> impl Iterator<Item = &'a LiveObject> {
    let cluster = step.path.truncated(2);
    lab.source(step).all(kind).filter(move |live| {
        live.label(marks::CLUSTER_NAME) == cluster.segments().last().map(String::as_str)
            && live.key.namespace == key.namespace
            && live.belongs_to(&lab.desired.lab)
            && live.recorded_path().is_some_and(|path| cluster.covers(&path))
    })
}

/// Whether an add-on of its cluster has a live chart's name, path or release.
pub fn is_declared(lab: &Lab, live: &LiveObject) -> bool {
    let path = live.recorded_path().unwrap_or_default();
    let declared = lab.desired.objects.iter().filter(|object| object.key.kind == Kind::HelmChartProxy);
    declared.filter(|object| object.key.namespace == live.key.namespace).any(|object| {
        let has_release = object.body["spec"]["releaseName"] == live.body["spec"]["releaseName"];
        object.key == live.key || object.path == path || (has_release && object.path.truncated(2) == path.truncated(2))
    })
}

fn is_label_needed(lab: &Lab, step: &Step, key: &ObjectKey, cluster: &str) -> bool {
    let live = lab.source(step);
    let is_wanted =
        lab.attached.get(cluster).is_some_and(|it| !it.installs.is_empty() && it.cluster.namespace == key.namespace);
    let may_have = |kind| live.failure(&[kind]).is_some() || own(lab, step, key, kind).next().is_some();
    is_wanted || (step.is_ready() && [Kind::HelmChartProxy, Kind::ClusterResourceSet].into_iter().any(may_have))
}

/// Whether an apply would start or take over an autoscaler where the cluster's owner runs one.
fn rivals_owner(lab: &Lab, step: &Step, key: &ObjectKey, cluster: &str) -> bool {
    let live = lab.source(step).get(&key.sibling(Kind::Cluster, cluster)).present();
    let is_magnums =
        live.is_some_and(|live| live.label("cluster-uuid").is_some() && live.body["spec"]["topology"].is_object());
    lab.attached.get(cluster).is_none_or(|attached| attached.existing.is_some())
        || (is_magnums && !lab.target(step).is_some_and(|running| running.belongs_to(&lab.desired.lab)))
}

/// Whether a patch of another's Deployment states more than its placement and our record of that.
fn exceeds_placement(patch: &Value) -> bool {
    let allowed = |value: Value| {
        let pod = json!({"nodeSelector": value, "tolerations": value});
        json!({"metadata": {"resourceVersion": value, "annotations": {marks::PLACEMENT: value}}, "spec": {"template": {"spec": pod}}})
    };
    let (mut stated, mut bare) = (patch.clone(), json!({}));
    [&mut stated, &mut bare].into_iter().for_each(|body| json_patch::merge(body, &allowed(Value::Null)));
    stated != bare
}
