//! Stands in for the admission webhooks of Cluster API, CAPMOX and the IP address manager.
//!
//! Defaults come from a real webhook, not from a controller, because that is what makes them part of a dry run and
//! leaves them without an owner under server-side apply.

use axum::Json;
use axum::extract::State;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use kube::api::{DeleteParams, ListParams, Patch};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::controllers::CLUSTER_LABEL;
use super::tls::Identity;
use super::{Error, client, kinds};
use crate::base::address::AddressRange;

const MIN: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const MAX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
const DELETE_ANYWAY: &str = "ipam.cluster.x-k8s.io/skip-validate-delete-webhook";

/// Serves and registers the webhook, for one namespace or for all.
pub async fn start(client: &Client, namespace: Option<&str>, tasks: &mut JoinSet<()>) -> Result<(), Error> {
    let identity = Identity::generate()?;
    let app = axum::Router::new().fallback(review).layer(axum::extract::DefaultBodyLimit::disable());
    let (url, server) = identity.serve(app.with_state(client.clone())).await?;
    tasks.spawn(server);
    let rules = [kinds::DEPLOYMENT, kinds::CONTROL_PLANE, kinds::MACHINE_TEMPLATE, kinds::POOL].map(|kind| {
        json!({
            "operations": [if kind == kinds::POOL { "DELETE" } else { "CREATE" }, "UPDATE"],
            "apiGroups": [kind.group], "apiVersions": [kind.version], "resources": [kind.plural],
        })
    });
    let selector = namespace.map_or(json!({}), |name| json!({"matchLabels": {"kubernetes.io/metadata.name": name}}));
    let configuration = json!({
        "apiVersion": kinds::WEBHOOKS.resource().api_version, "kind": kinds::WEBHOOKS.name,
        "metadata": {"name": name(namespace)},
        "webhooks": [{
            "name": "stand-in.sandbox.labform.dev", "rules": rules, "namespaceSelector": selector,
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(identity.ca_pem())},
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        }],
    });
    let api = kinds::WEBHOOKS.api(client, None);
    let registered = api.patch(&name(namespace), &client::patch_params(), &Patch::Apply(configuration)).await;
    registered.map(drop).map_err(Error::step("register the stand-in webhook"))
}

/// For an API server that outlives this sandbox.
pub async fn unregister(client: &Client, namespace: &str) {
    kinds::WEBHOOKS.api(client, None).delete(&name(Some(namespace)), &DeleteParams::default()).await.ok();
}

fn name(namespace: Option<&str>) -> String {
    namespace.map_or("sandbox".to_owned(), |namespace| format!("sandbox-{namespace}"))
}

async fn review(State(client): State<Client>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let (object, old) = (&request["object"], &request["oldObject"]);
    let verdict = match old["kind"] == kinds::POOL.name {
        true => keep_allocations(&client, object, old).await.map(|()| object.clone()),
        false => admit(object, old),
    };
    let mut response = match verdict {
        Ok(admitted) if admitted == *object => json!({"allowed": true}),
        Ok(admitted) => {
            let patch = json_patch::diff(object, &admitted).to_string();
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
        }
        Err(message) => json!({"allowed": false, "status": {"code": 422, "reason": "Invalid", "message": message}}),
    };
    response["uid"] = request["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

/// A pool may not give up an address that is in use. `pool` is null on a delete.
async fn keep_allocations(client: &Client, pool: &Value, old: &Value) -> Result<(), String> {
    let metadata = &old["metadata"];
    if pool.is_null() && !metadata["annotations"][DELETE_ANYWAY].is_null() {
        return Ok(());
    }
    let api = kinds::ADDRESS.api(client, metadata["namespace"].as_str());
    let all = api.list(&ListParams::default()).await.map_err(|error| error.to_string())?;
    let own = all.iter().map(|address| &address.data["spec"]).filter(|it| it["poolRef"]["name"] == metadata["name"]);
    let entries = pool["spec"]["addresses"].as_array().into_iter().flatten();
    let ranges: Vec<AddressRange> = entries.filter_map(|entry| entry.as_str()?.parse().ok()).collect();
    let is_kept = |text: &&str| text.parse().is_ok_and(|address| ranges.iter().any(|range| range.contains(address)));
    let lost: Vec<_> = own.filter_map(|spec| spec["address"].as_str()).filter(|text| !is_kept(text)).collect();
    match (lost.is_empty(), pool.is_null()) {
        (true, _) => Ok(()),
        (false, true) => Err("the pool has allocated addresses, and cannot be deleted".into()),
        (false, false) => Err(format!("the pool must keep its allocated addresses: {}", lost.join(", "))),
    }
}

/// The object with its defaults, or why it is refused. `old` is null on a create.
fn admit(object: &Value, old: &Value) -> Result<Value, String> {
    let spec = &object["spec"];
    let mut admitted = if object["kind"] == kinds::MACHINE_TEMPLATE.name {
        if !old.is_null() && old["spec"] != *spec {
            return Err("ProxmoxMachineTemplate is immutable".into());
        }
        json!({})
    } else if object["kind"] == kinds::CONTROL_PLANE.name {
        if spec["replicas"].as_i64().is_some_and(|replicas| replicas <= 0 || replicas % 2 == 0) {
            return Err("spec.replicas: must be positive, and cannot be an even number when etcd is stacked".into());
        }
        let deletes_first = spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"] == 0;
        if deletes_first && spec["replicas"].as_i64().unwrap_or(1) < 3 {
            return Err("spec.rollout.strategy.rollingUpdate: a maxSurge of 0 needs at least 3 replicas".into());
        }
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}});
        json!({"spec": {"replicas": 1, "rollout": {"strategy": strategy}}})
    } else {
        let labels = json!({CLUSTER_LABEL: spec["clusterName"].as_str().unwrap_or_default()});
        let mut defaults = json!({
            "metadata": {"labels": labels},
            "spec": {
                "replicas": replicas(object, old)?,
                "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}},
            },
        });
        if spec["rollout"]["strategy"]["type"] != "OnDelete" {
            defaults["spec"]["rollout"]["strategy"] =
                json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        }
        defaults
    };
    overlay(&mut admitted, object);
    Ok(admitted)
}

/// Unlike a merge patch, this keeps the nulls of `stated`, so that nothing changes but what was defaulted.
fn overlay(defaults: &mut Value, stated: &Value) {
    match (defaults, stated) {
        (Value::Object(defaults), Value::Object(stated)) => {
            for (key, value) in stated {
                overlay(defaults.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (defaults, stated) => *defaults = stated.clone(),
    }
}

fn replicas(deployment: &Value, old: &Value) -> Result<i64, String> {
    if let Some(stated) = deployment["spec"]["replicas"].as_i64() {
        return Ok(stated);
    }
    let annotations = &deployment["metadata"]["annotations"];
    let (Some(min), Some(max)) = (annotations[MIN].as_str(), annotations[MAX].as_str()) else { return Ok(1) };
    let number = |text: &str, key| text.parse::<i64>().map_err(|_| format!("could not parse the annotation {key}"));
    let (min, max) = (number(min, MIN)?, number(max, MAX)?);
    Ok(old["spec"]["replicas"].as_i64().map_or(min, |old| old.min(max).max(min)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_default_as_cluster_api_defaults_them() {
        for (annotations, stated, old, expected) in [
            (json!({}), None, None, Some(1)),
            (json!({}), None, Some(5), Some(1)),
            (json!({MIN: "2"}), None, None, Some(1)),
            (json!({MIN: "2", MAX: "4"}), None, None, Some(2)),
            (json!({MIN: "2", MAX: "4"}), None, Some(3), Some(3)),
            (json!({MIN: "2", MAX: "4"}), None, Some(9), Some(4)),
            (json!({MIN: "2", MAX: "4"}), None, Some(0), Some(2)),
            (json!({MIN: "2", MAX: "4"}), Some(9), Some(3), Some(9)),
            (json!({MIN: "two", MAX: "4"}), None, None, None),
        ] {
            let new = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": stated}});
            let admitted = admit(&new, &json!({"spec": {"replicas": old}})).ok();
            assert_eq!(admitted.map(|object| object["spec"]["replicas"].as_i64().unwrap()), expected, "{new} {old:?}");
        }
    }
}
