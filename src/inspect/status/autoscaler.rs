//! Whether a cluster's autoscaler runs, and if not, what its pod says.

use serde_json::Value;

use super::{Inputs, message};
use crate::model::attached::Reference;
use crate::model::autoscaler::{self, Container};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Live, LiveObject, Presence};
use crate::model::status::{Autoscaler, Condition};

/// `key` is that of its Deployment, or none if the manifest turns it off.
pub fn state(inputs: &Inputs, live: &Live, key: Option<&ObjectKey>) -> Autoscaler {
    match key {
        Some(key) => of(inputs, live.get(key), false),
        None => Autoscaler { existing: false, image: None, state: Condition::healthy("disabled") },
    }
}

/// The one that the owner of an attached cluster has installed.
pub fn existing(inputs: &Inputs, live: &Live, cluster: &Reference) -> Autoscaler {
    let found = autoscaler::existing(&cluster.capi_key(), live.all(Kind::Deployment)).map(Presence::Present);
    of(inputs, found.or(live.failure(&[Kind::Deployment]).map(Presence::Unknown)).unwrap_or(Presence::Absent), true)
}

fn of(inputs: &Inputs, deployment: Presence<&LiveObject>, existing: bool) -> Autoscaler {
    let without_image = |state| Autoscaler { existing, image: None, state };
    let deployment = match deployment {
        Presence::Present(deployment) => deployment,
        Presence::Absent => return without_image(Condition::unhealthy("missing", "")),
        Presence::Unknown(reason) => return without_image(Condition::unhealthy("unknown", reason)),
    };
    let is_its_pod = |pod: &&LiveObject| {
        pod.key.namespace == deployment.key.namespace && deployment.selects_by("selector", pod) && !pod.is_terminating()
    };
    let state = match inputs.pods.iter().find(is_its_pod) {
        _ if deployment.number("/status/availableReplicas") > Some(0) => Condition::healthy("running"),
        Some(pod) => pod_state(pod),
        None if deployment.is("ReplicaFailure") => {
            Condition::unhealthy("not-running", message(deployment, "ReplicaFailure"))
        }
        None => Condition::unhealthy("not-running", "its Deployment has no available pod"),
    };
    Autoscaler { existing, image: Container::of(&deployment.body).map(|container| container.image.to_owned()), state }
}

fn pod_state(pod: &LiveObject) -> Condition {
    let ObjectKey { namespace, name, .. } = &pod.key;
    let waiting = pod.body.pointer("/status/containerStatuses/0/state/waiting/reason").and_then(Value::as_str);
    match waiting {
        _ if pod.condition("PodScheduled").is_some() && !pod.is("PodScheduled") => {
            Condition::unhealthy("unschedulable", message(pod, "PodScheduled"))
        }
        Some("CrashLoopBackOff") => {
            Condition::unhealthy("crashing", format!("see `kubectl -n {namespace} logs --previous {name}`"))
        }
        Some(reason @ ("ErrImagePull" | "ImagePullBackOff")) => Condition::unhealthy("no-image", reason),
        _ => Condition::unhealthy("starting", "it needs the cluster's kubeconfig Secret, and then its API server"),
    }
}
