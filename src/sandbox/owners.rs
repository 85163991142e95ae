//! Stand-ins for whatever builds a lab's attached clusters. Each cluster is made once, at the start, in the form that
//! its entry implies: Rancher's with `rancher`, Magnum's with an existing autoscaler, and otherwise a plain one.

use kube::Client;
use kube::api::Patch;
use serde_json::{Value, json};

use super::controllers::CLUSTER_LABEL;
use super::kinds::{self, Kind};
use super::{Error, client, crds};
use crate::manifest::{autoscaler_name, spec};

const VERSION: &str = "v1.35.2";

pub async fn build(client: &Client, lab: &spec::Lab) -> Result<(), Error> {
    if lab.attached.values().any(|cluster| cluster.rancher.is_some()) {
        crds::serve(client, kinds::RANCHER_CLUSTER).await?;
    }
    for (name, cluster) in lab.attached.iter() {
        let namespace = cluster.namespace.as_deref().unwrap_or(lab.namespace());
        apply(client, None, (kinds::NAMESPACE, namespace.to_owned(), json!({}))).await?;
        for object in objects(name, cluster) {
            apply(client, Some(namespace), object).await?;
        }
    }
    Ok(())
}

type Object = (Kind, String, Value);

async fn apply(client: &Client, namespace: Option<&str>, (kind, name, mut body): Object) -> Result<(), Error> {
    (body["apiVersion"], body["kind"]) = (json!(kind.resource().api_version), json!(kind.name));
    body["metadata"]["name"] = json!(name);
    let applied = kind.api(client, namespace).patch(&name, &client::patch_params(), &Patch::Apply(body)).await;
    applied.map(drop).map_err(Error::step(&format!("make the {} {name} of an attached cluster", kind.name)))
}

fn objects(name: &str, cluster: &spec::Attached) -> Vec<Object> {
    let mut pools: Vec<(&str, u32)> =
        cluster.pools.iter().map(|(name, pool)| (&**name, pool.min.map_or(0, |min| min.0))).collect();
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "StandInCluster", "name": name});
    let mut body = json!({"spec": {"infrastructureRef": reference}});
    let mut objects = Vec::new();
    let pool_label = if cluster.rancher.is_some() {
        let entry = |&(name, size): &(&str, u32)| json!({"name": name, "quantity": size, "workerRole": true, "machineConfigRef": {"kind": "StandInConfig", "name": name}});
        let spec = json!({"kubernetesVersion": VERSION, "rkeConfig": {"machinePools": Vec::from_iter(pools.iter().map(entry))}});
        objects.push((kinds::RANCHER_CLUSTER, name.to_owned(), json!({"spec": spec})));
        Some("rke.cattle.io/rke-machine-pool-name")
    } else if cluster.has_existing_autoscaler() {
        pools.extend(pools.is_empty().then_some(("default-worker", 1)));
        let entries = Vec::from_iter(pools.iter().map(|(name, _)| json!({"name": name, "class": "default-worker"})));
        body["metadata"] = json!({"labels": {"cluster-uuid": "00000000-0000-4000-8000-000000000000"}});
        body["spec"]["topology"] =
            json!({"classRef": {"name": "magnum"}, "version": VERSION, "workers": {"machineDeployments": entries}});
        Some("topology.cluster.x-k8s.io/deployment-name")
    } else {
        None
    };
    objects.push((kinds::CLUSTER, name.to_owned(), body));
    objects.extend(pools.into_iter().map(|(pool, size)| group(name, pool, size, pool_label)));
    objects.extend(cluster.has_existing_autoscaler().then(|| magnums_autoscaler(name)));
    objects
}

/// With `pool_label`, it is one that a controller has made from a pool's entry.
fn group(cluster: &str, pool: &str, size: u32, pool_label: Option<&str>) -> Object {
    let name = if pool_label.is_some() { format!("{cluster}-{pool}") } else { pool.to_owned() };
    let mut labels = json!({CLUSTER_LABEL: cluster, "pool": pool});
    pool_label.into_iter().for_each(|label| labels[label] = json!(pool));
    let machine = json!({
        "clusterName": cluster, "version": VERSION, "bootstrap": {"dataSecretName": name},
        "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "StandInMachineTemplate", "name": name},
    });
    let spec = json!({
        "clusterName": cluster, "replicas": size, "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": machine},
    });
    (kinds::DEPLOYMENT, name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

/// It selects a label that few management clusters have, and tolerates nothing.
fn magnums_autoscaler(cluster: &str) -> Object {
    let labels =
        json!({"app.kubernetes.io/name": "clusterapi-cluster-autoscaler", "app.kubernetes.io/instance": cluster});
    let discovery = format!("--node-group-auto-discovery=clusterapi:clusterName={cluster}");
    let container = json!({
        "name": "clusterapi-cluster-autoscaler",
        "image": format!("registry.k8s.io/autoscaling/cluster-autoscaler:{VERSION}"),
        "command": ["./cluster-autoscaler", "--cloud-provider=clusterapi", discovery],
    });
    let pod = json!({"nodeSelector": {"openstack-control-plane": "enabled"}, "containers": [container]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let metadata = json!({"annotations": {"meta.helm.sh/release-name": cluster}});
    (kinds::APPS_DEPLOYMENT, autoscaler_name(cluster), json!({"metadata": metadata, "spec": spec}))
}
