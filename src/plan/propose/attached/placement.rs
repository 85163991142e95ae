//! The patches that set where an autoscaler of the cluster's owner may run, and that put the owner's settings back.

use serde_json::{Value, json};

use super::bounds::patch;
use crate::base::digest;
use crate::base::json::text;
use crate::model::comparison::Comparison;
use crate::model::live::Verdict;
use crate::model::plan::{Action, Edit, Patch, Purpose, Step, Write};
use crate::plan::facts::{AttachedCluster, Autoscaler, Placement, PlacementEdit};

pub fn steps(cluster: &AttachedCluster) -> Vec<Step> {
    let wanted = if let Autoscaler::Other { edit, .. } = &cluster.autoscaler { edit.as_ref() } else { None };
    let edits = wanted.into_iter().chain(&cluster.restorations);
    edits.filter(|edit| edit.is_needed()).map(|edit| step(cluster, edit)).collect()
}

fn step(cluster: &AttachedCluster, edit: &PlacementEdit) -> Step {
    let (scope, live) = (&cluster.scope, edit.deployment);
    let goal = digest::of_json(&json!([live.uid(), edit.to, edit.record]));
    let write = Patch { goal, ..patch(scope, live, edit.merge_patch()) };
    let unconfirmed = scope.verdict(&live.key, &write.body).and_then(Verdict::untried).map(str::to_owned);
    let path = cluster.path.join("autoscaler");
    let mut step = Step::kubernetes(Action::Update, &live.key, &path, Write::Patch(write), Vec::new());
    // Our own autoscaler may have the same name, and a step of its own.
    step.id = step.id.at_stage("placement");
    step.purpose = if edit.record.is_some() { Purpose::PlaceAutoscaler } else { Purpose::RestoreAutoscaler };
    for ((setting, from), (_, to)) in settings(&edit.from).into_iter().zip(settings(&edit.to)) {
        step.edits.extend((from != to).then(|| Edit::Annotation { pool: None, setting: setting.into(), from, to }));
    }
    // The rest of another's object can hold credentials.
    step.comparison = Some(Comparison { before: json!(edit.from), after: Some(json!(edit.to)) }.pack());
    step.unconfirmed = unconfirmed;
    step
}

/// Each field as kubectl would take it.
fn settings(placement: &Placement) -> [(&'static str, Option<String>); 2] {
    let labels: Vec<String> = placement.node_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taint = |one: &Value| {
        let part = |sign: &str, key: &str| one[key].as_str().map(|text| format!("{sign}{text}")).unwrap_or_default();
        let key = Some(text(&one["key"])).filter(|key| !key.is_empty()).unwrap_or("every taint");
        format!("{key}{}{}", part("=", "value"), part(":", "effect"))
    };
    let taints: Vec<String> = placement.tolerations.iter().map(taint).collect();
    [("nodeSelector", labels), ("tolerations", taints)]
        .map(|(name, all)| (name, (!all.is_empty()).then(|| all.join(", "))))
}
