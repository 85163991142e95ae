//! The steps for what a lab installs in an attached cluster, and for the label by which that selects the Cluster.
//!
//! The provider uninstalls every add-on when the label goes. So it comes first, and goes last.

use serde_json::json;

use super::bounds::patch;
use crate::model::comparison::Comparison;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::plan::{Action, Blocker, Need, Patch, Purpose, Step, StepId, Write};
use crate::plan::facts::AttachedCluster;
use crate::plan::propose::addons;
use crate::plan::propose::object::{self, Siblings};

pub fn steps(cluster: &AttachedCluster) -> Vec<Step> {
    let (scope, installs) = (&cluster.scope, &cluster.installs);
    let converge = |object| object::converge(scope, object, &Siblings::new());
    let mut steps: Vec<Step> = installs.objects.iter().filter_map(|object| converge(&**object)).collect();
    addons::complete(scope, &installs.objects, &installs.leftovers, &mut steps);
    let wanted = (!installs.objects.is_empty()).then_some(cluster.reference.name.as_str());
    let mut label = installs.cluster.and_then(|live| set_label(cluster, live, wanted));
    if let Some(label) = label.take_if(|_| wanted.is_some()) {
        steps.iter_mut().for_each(|step| step.after.push(label.id.clone()));
        steps.insert(0, label);
    }
    for live in installs.leftovers.iter().rev() {
        let omission = installs.omitted.iter().find(|(key, _)| **key == live.key && cluster.omission.is_none());
        steps.push_mut(object::delete(scope, live)).block(omission.map(|(_, it)| Blocker::Omitted(it.clone())));
        if let Some(label) = &mut label {
            label.after.push(StepId::deleting(&live.key));
            label.block(Need::Gone(live.key.clone()));
        }
    }
    steps.extend(label);
    steps
}

fn set_label(cluster: &AttachedCluster, live: &LiveObject, value: Option<&str>) -> Option<Step> {
    let key = marks::attached_label(&cluster.scope.desired.lab);
    if live.label(&key) == value {
        return None;
    }
    let excerpt = |value: Option<&str>| json!({"metadata": {"labels": {&key: value}}});
    let write = Patch { goal: json!([live.uid(), value]).to_string(), ..patch(&cluster.scope, live, excerpt(value)) };
    let mut step = Step::kubernetes(Action::Update, &live.key, &cluster.path, Write::Patch(write), Vec::new());
    // No pool has a dot in its name.
    step.id = step.id.at_stage("metadata.labels");
    step.purpose = if value.is_some() { Purpose::LabelCluster } else { Purpose::UnlabelCluster };
    step.comparison = Some(Comparison { before: excerpt(live.label(&key)), after: Some(excerpt(value)) }.pack());
    Some(step)
}
