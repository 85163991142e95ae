//! Whether a component runs, and why not.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::survey::{deployments, runs};
use crate::base::json::{items, text};
use crate::base::text::clipped;
use crate::kubernetes::Kubernetes;
use crate::model::checkup::Controller;
use crate::model::providers::Component;

/// The error is the reason why it does not run yet.
pub async fn check(kubernetes: &Kubernetes, component: &Component) -> Result<(), String> {
    let mut own = deployments(kubernetes).await.map_err(|error| error.to_string())?;
    own.retain(|deployment| runs(component, deployment));
    match own.iter().find(|deployment| !Controller::of(deployment).available) {
        Some(deployment) => {
            let Controller { namespace, name, .. } = Controller::of(deployment);
            Err(format!(
                "Deployment {namespace}/{name} {}",
                why_unavailable(deployment, &pods(kubernetes, deployment).await)
            ))
        }
        None if own.is_empty() => Err("it has no Deployment".to_owned()),
        None if component.provider.is_none() => admits_certificates(kubernetes).await,
        None => Ok(()),
    }
}

/// cert-manager's webhook answers some time after its pod is ready. Dry runs reach it and leave nothing behind.
async fn admits_certificates(kubernetes: &Kubernetes) -> Result<(), String> {
    const NAME: &str = "labform-check";
    let certificate = json!({"dnsNames": ["example.org"], "secretName": NAME, "issuerRef": {"name": NAME}});
    for (kind, spec) in [("Issuer", json!({"selfSigned": {}})), ("Certificate", certificate)] {
        let object =
            json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": NAME}, "spec": spec});
        let outcome = kubernetes.dry_run_component(&object, "default").await;
        outcome.map_err(|error| format!("it admits no {kind}: {error}"))?;
    }
    Ok(())
}

/// They only explain, so none are as good as a failure.
async fn pods(kubernetes: &Kubernetes, deployment: &Value) -> Vec<Value> {
    let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value)))).join(",");
    let (namespace, selector) =
        (text(&deployment["metadata"]["namespace"]), utf8_percent_encode(&selector, NON_ALPHANUMERIC));
    let path = format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}");
    kubernetes.items_at(&path).await.unwrap_or_default()
}

fn why_unavailable(deployment: &Value, pods: &[Value]) -> String {
    let words = |cause: &Value| {
        let line = format!("{}: {}", text(&cause["reason"]), text(&cause["message"]));
        clipped(line.trim_end_matches([':', ' ', '\n']), 400)
    };
    let condition = |object: &Value, kind: &str, status: &str| {
        items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind && it["status"] == status).map(words)
    };
    let Some(pod) = pods.first() else {
        return match condition(deployment, "ReplicaFailure", "True") {
            Some(cause) => format!("cannot make its pod ({cause})"),
            None if deployment["spec"]["replicas"] == 0 => "is scaled to 0".to_owned(),
            None => "has no pod".to_owned(),
        };
    };
    let containers = items(&pod["status"]["containerStatuses"]);
    let waiting = containers.iter().find_map(|container| container["state"].get("waiting")).map(words);
    match condition(pod, "PodScheduled", "False").or(waiting) {
        Some(cause) => format!("has a pod that does not run ({cause})"),
        None => "has a pod that is not ready".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_is_the_first_thing_that_went_wrong() {
        let failing = |kind: &str, status: &str| json!({"status": {"conditions": [{"type": kind, "status": status, "reason": "R", "message": "m"}]}});
        let creating = json!({"status": {"containerStatuses": [{"state": {"waiting": {"reason": "Creating"}}}]}});
        for (deployment, pod, reason) in [
            (json!({}), None, "has no pod"),
            (json!({"spec": {"replicas": 0}}), None, "is scaled to 0"),
            (failing("ReplicaFailure", "True"), None, "cannot make its pod (R: m)"),
            (json!({}), Some(failing("PodScheduled", "False")), "has a pod that does not run (R: m)"),
            (json!({}), Some(creating), "has a pod that does not run (Creating)"),
            (json!({}), Some(failing("PodScheduled", "True")), "has a pod that is not ready"),
        ] {
            assert_eq!(why_unavailable(&deployment, pod.as_slice()), reason);
        }
    }
}
