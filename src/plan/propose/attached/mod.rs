//! Clusters that something else builds. We set their pools' bounds, their autoscaler and their add-ons, and can take all that back.
//!
//! A record in the lab's namespace is made first and deleted last, so whatever we wrote can be found without the manifest.

mod bounds;
mod installs;
mod placement;

use super::object::{self, Siblings};
use crate::manifest::autoscaler_name;
use crate::model::autoscaler::Container;
use crate::model::desired::Object;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::plan::{Action, Purpose, Step, StepId};
use crate::plan::facts::{AttachedCluster, Autoscaler, Scope};

/// In the order in which they are deleted.
const AUTOSCALER_KINDS: [Kind; 4] = [Kind::Deployment, Kind::RoleBinding, Kind::Role, Kind::ServiceAccount];

pub fn steps(records: &Scope, cluster: &AttachedCluster) -> Vec<Step> {
    match (cluster.is_usable, cluster.wanted) {
        (false, _) => Vec::new(),
        (true, Some(_)) => attach(records, cluster),
        (true, None) => detach(records, cluster),
    }
}

fn attach(records: &Scope, cluster: &AttachedCluster) -> Vec<Step> {
    let mut steps = installs::steps(cluster);
    steps.extend(bounds::steps(cluster));
    steps.extend(placement::steps(cluster));
    steps.extend(cluster.edits.iter().filter_map(|edit| bounds::clamp(&cluster.scope, edit)));
    match &cluster.autoscaler {
        Autoscaler::On { objects, minor, policy } => {
            steps.extend(run_autoscaler(&cluster.scope, objects, minor.is_some() || policy.image.is_some()));
            steps.extend(delete_autoscaler(cluster, objects));
        }
        Autoscaler::Off | Autoscaler::Other { .. } => steps.extend(delete_autoscaler(cluster, &[])),
        Autoscaler::Undecided => {}
    }
    steps.iter_mut().for_each(|step| step.after.extend(StepId::applying(cluster.record)));
    if let Some(mut step) = cluster.wanted_record.and_then(|record| object::converge(records, record, &Siblings::new()))
    {
        step.purpose = Purpose::Attach(cluster.reference.clone());
        step.after.extend(StepId::applying(&ObjectKey::new(Kind::Namespace, "", &cluster.record.namespace)));
        steps.insert(0, step);
    }
    steps
}

/// The autoscaler goes first, and the record last.
fn detach(records: &Scope, cluster: &AttachedCluster) -> Vec<Step> {
    let mut steps = delete_autoscaler(cluster, &[]);
    steps.extend(placement::steps(cluster));
    steps.extend(installs::steps(cluster));
    for step in bounds::steps(cluster) {
        steps.push_mut(step).after.push(StepId::deleting(&deployment_key(cluster)));
    }
    if let Some(record) = records.find(cluster.record) {
        let mut step = object::delete(records, record);
        step.after = steps.iter().map(|step| step.id.clone()).collect();
        step.purpose = Purpose::Detach(cluster.reference.clone());
        steps.push(step);
    }
    steps
}

/// Each object comes after those before it.
fn run_autoscaler(scope: &Scope, objects: &[Object], is_image_known: bool) -> Vec<Step> {
    let step = |(i, object): (usize, &Object)| {
        let mut step = object::converge(scope, object, &Siblings::new())?;
        step.after.extend(objects[..i].iter().flat_map(|earlier| StepId::applying(&earlier.key)));
        if let Some(container) = Container::of(&object.body).filter(|_| step.action == Action::Create) {
            step.purpose = Purpose::RunAutoscaler { image: is_image_known.then(|| container.image.to_owned()) };
        }
        Some(step)
    };
    objects.iter().enumerate().filter_map(step).collect()
}

fn deployment_key(cluster: &AttachedCluster) -> ObjectKey {
    cluster.reference.key().sibling(Kind::Deployment, &autoscaler_name(&cluster.reference.name))
}

fn delete_autoscaler(cluster: &AttachedCluster, kept: &[Object]) -> Vec<Step> {
    let (scope, deployment) = (&cluster.scope, deployment_key(cluster));
    let mut steps = Vec::new();
    for live in AUTOSCALER_KINDS.iter().filter_map(|kind| scope.find(&deployment.sibling(*kind, &deployment.name))) {
        let is_ours =
            live.belongs_to(&scope.desired.lab) && live.recorded_path().is_some_and(|path| cluster.path.covers(&path));
        if is_ours && kept.iter().all(|object| object.key != live.key) {
            let step = steps.push_mut(object::delete(scope, live));
            step.after.extend((live.key != deployment).then(|| StepId::deleting(&deployment)));
        }
    }
    steps
}
