//! A group of workers: a MachineDeployment with its two templates and its health check.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::bootstrap::KubeadmConfig;
use super::builder::Builder;
use super::template::template;
use super::{machine, networks, scaling};
use crate::base::diagnostic::Diagnostic;
use crate::manifest::labels::{self, Route};
use crate::model::desired::{Group, PoolNetwork, Size};
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    CONFIG_TEMPLATE = "kubeadm-config-template.yaml";
    MACHINE_DEPLOYMENT = "machine-deployment.yaml";
}

pub fn add(builder: &mut Builder, group: &mut Group, further: &[PoolNetwork]) -> Result<(), Diagnostic> {
    let cluster = builder.spec;
    let Some((pool_name, pool)) = group.pool.as_ref().and_then(|name| cluster.pools.get_key_value(name)) else {
        return Ok(());
    };
    let machine_template =
        machine::add_template(builder, group, networks::devices(pool_name, &pool.networks, further)?)?;
    let (group, name) = (&*group, &group.key.name);

    let mut node_labels: BTreeMap<&str, &str> = pool.labels.iter().map(|(key, value)| (&**key, &*value.0)).collect();
    node_labels.insert(marks::POOL_LABEL, pool_name);
    node_labels.extend(machine::zone_label(cluster, group));
    node_labels.extend(cluster.region_of(group).map(|region| (marks::REGION_LABEL, region)));
    // By this label the autoscaler knows to wait for a new node's GPU, instead of adding another node meanwhile.
    let has_pci = builder.lab.templates.get(&group.source.template).is_some_and(|template| !template.pci.is_empty());
    if has_pci && pool.allocatable.contains_key("nvidia.com/gpu") {
        node_labels.entry("cluster-api/accelerator").or_insert("nvidia");
    }
    let by_route = |route| labels::taking(route, &node_labels);
    let mut config = KubeadmConfig::new(builder.lab, cluster, pool.bootstrap.as_ref(), group)?;
    config.set_node_labels(by_route(Route::Kubelet));
    config.set_taints(&pool.taints);
    if let Some(max_pods) = pool.max_pods {
        config.set_kubelet_arg("max-pods", max_pods.0.to_string());
    }
    // `json!` would copy it.
    let fills = Value::from_iter([("kubeadmConfig", config.finish(group)?)]);
    let config_template =
        builder.add_filled(Kind::KubeadmConfigTemplate, name, &group.path, &CONFIG_TEMPLATE, &fills)?;

    let autoscaling = scaling::annotations(group, pool, &node_labels, &config_template.body);
    let config_template = config_template.key.name.clone();
    let is_rolling = !pool.is_on_delete();
    let fills = json!({
        "name": name,
        "cluster": builder.cluster,
        "autoscaling": autoscaling,
        "renamedFrom": group.renamed_from,
        "replicas": if let Size::Fixed(replicas) = group.size { Some(replicas) } else { None },
        "strategy": if is_rolling { "RollingUpdate" } else { "OnDelete" },
        "maxSurge": is_rolling.then(|| pool.max_surge().to_json()),
        "maxUnavailable": is_rolling.then(|| pool.max_unavailable().to_json()),
        "maxInFlight": machine::max_in_flight(pool.health_check.as_ref()),
        "syncedLabels": by_route(Route::Synced).collect::<BTreeMap<_, _>>(),
        "version": group.version.to_string(),
        "configTemplate": config_template,
        "machineTemplate": machine_template,
        "drainSeconds": pool.drain_timeout.map(|timeout| timeout.as_secs()),
    });
    let deployment = builder.add_filled(Kind::MachineDeployment, name, &group.path, &MACHINE_DEPLOYMENT, &fills)?;
    deployment.forbidden_annotations = scaling::forbidden(&deployment.body);
    machine::add_health_check(builder, group, pool.health_check.as_ref(), &json!({marks::DEPLOYMENT_NAME: name}))
}
