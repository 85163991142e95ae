//! The steps for one declared cluster.

use std::borrow::Cow;
use std::collections::HashMap;

use super::object::{self, Siblings};
use super::{addons, handover, prune};
use crate::base::json::text;
use crate::model::desired::{Cluster, Group, Object, Size};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::plan::{Action, Purpose, Step, StepId, Write};
use crate::plan::facts::{Budget, BuiltCluster, Scope};

pub fn steps(scope: &Scope, cluster: &BuiltCluster, plans_handovers: bool, budget: &mut Budget) -> Vec<Step> {
    let objects: Vec<Cow<Object>> =
        cluster.objects.iter().map(|object| handover::sized(scope, cluster, object)).collect();
    let siblings: Siblings = objects.iter().map(|object| (&object.key, &**object)).collect();
    let mut steps: Vec<Step> = objects.iter().filter_map(|object| object::converge(scope, object, &siblings)).collect();
    state_purposes(cluster.wanted, &mut steps);
    addons::complete(scope, &objects, &cluster.leftovers, &mut steps);
    let unmoved = cluster.wanted.workers.iter().filter(|group| !cluster.is_in_handover(&group.key));
    steps.extend(unmoved.filter_map(|group| clamp(scope, group)));
    for each in cluster.handovers.iter().filter(|_| plans_handovers) {
        handover::add_steps(scope, cluster.wanted, each, budget, &mut steps);
    }
    let deletions = prune::leftovers(scope, cluster, &steps);
    steps.extend(deletions);
    steps
}

fn state_purposes(cluster: &Cluster, steps: &mut [Step]) {
    let groups: HashMap<&ObjectKey, &Group> = cluster.groups().map(|group| (&group.key, group)).collect();
    for step in steps.iter_mut().filter(|step| step.action == Action::Create) {
        let (Some(key), Some(apply)) = (step.key(), step.apply()) else { continue };
        let spec = &apply.body["spec"];
        step.purpose = if let Some(group @ &&Group { size, cores, memory_mib, disk_gib, .. }) = groups.get(key) {
            Purpose::CreateGroup { size, cores, memory_mib, disk_gib, templates: group.vmids().collect() }
        } else if key.kind == Kind::Cluster {
            Purpose::CreateCluster { version: cluster.control_plane.version.clone(), endpoint: cluster.endpoint }
        } else if key.kind == Kind::Deployment {
            Purpose::RunAutoscaler { image: Some(text(&spec["template"]["spec"]["containers"][0]["image"]).into()) }
        } else {
            continue;
        };
    }
}

/// The autoscaler never brings a count back inside its bounds, so labform does.
fn clamp(scope: &Scope, group: &Group) -> Option<Step> {
    let Size::Autoscaled { min, max } = group.size else { return None };
    let live = scope.find(&group.key).filter(|live| !live.is_terminating())?;
    let from = live.number("/spec/replicas")?;
    let to = Some(from.clamp(min, max)).filter(|to| *to != from)?;
    let write = Write::Scale { replicas: to, resource_version: live.resource_version().to_owned() };
    let impacts = object::resizing(scope, &group.key, from, to);
    let mut step = Step::kubernetes(Action::Scale, &group.key, &group.path, write, impacts);
    (step.purpose, step.after) = (Purpose::Clamp, StepId::applying(&group.key).into());
    Some(step)
}
