//! One cluster, and the objects that it has exactly one of.

use serde_json::{Value, json};

use super::budget::Budget;
use super::builder::Builder;
use super::cache::ObjectCache;
use super::template::template;
use super::{addons, autoscaler, control_plane, group, load_balancer, manifests, networks, volumes};
use crate::base::diagnostic::{Diagnostic, Findings};
use crate::manifest::{Lab, spec};
use crate::model::desired::{Cluster, Object};
use crate::model::kind::Kind;
use crate::model::marks;

template! {
    CLUSTER = "cluster.yaml";
    PROXMOX_CLUSTER = "proxmox-cluster.yaml";
}

/// Patches may resize a machine, so this also corrects the sizes in `cluster`, which the autoscaler is told.
pub fn expand(
    lab: &Lab,
    spec: &spec::Cluster,
    cluster: &mut Cluster,
    budget: &mut Budget,
    cache: Option<&mut ObjectCache>,
) -> Result<(Vec<Object>, Vec<Diagnostic>), Vec<Diagnostic>> {
    let mut builder = Builder::new(lab, spec, &cluster.name, &cluster.path, budget, cache);
    let mut errors = Vec::new();
    let mut run = |part: &mut dyn FnMut(&mut Builder) -> Result<(), Diagnostic>| {
        if !builder.budget.is_exceeded() && !errors.is_full() {
            errors.extend(part(&mut builder).err());
        }
    };
    run(&mut |builder| core(builder, cluster));
    run(&mut |builder| control_plane::add(builder, &mut cluster.control_plane));
    for network in &cluster.pool_networks {
        run(&mut |builder| networks::add_pool(builder, network));
    }
    for group in &mut cluster.workers {
        run(&mut |builder| group::add(builder, group, &cluster.pool_networks));
    }
    run(&mut |builder| resources(builder, cluster));
    run(&mut |builder| entries(builder, lab, cluster));
    run(&mut |builder| addons::add(builder, cluster));
    run(&mut |builder| volumes::add(builder, cluster));
    run(&mut |builder| autoscaler::add(builder, cluster));
    // A patch on a pool fails once for each of its groups.
    errors.dedup_by(|a, b| a.path == b.path);
    if errors.is_empty() { builder.finish() } else { Err(errors) }
}

fn core(builder: &mut Builder, cluster: &Cluster) -> Result<(), Diagnostic> {
    let (lab, network) = (builder.lab, &builder.spec.network);
    let credentials = lab.credentials_secret();
    let nodes: Vec<_> = lab.nodes().filter(|(_, node)| node.is_in_service()).map(|(name, _)| name).collect();
    let mut dns = Vec::new();
    for server in network.dns.iter().map(ToString::to_string) {
        if !dns.contains(&server) {
            dns.push(server);
        }
    }
    let body = PROXMOX_CLUSTER.fill(&json!({
        "endpoint": cluster.endpoint,
        "addresses": networks::ranges(&cluster.network.ipv4),
        "prefix": network.subnet.prefix_len(),
        "gateway": network.gateway,
        "ipv6": cluster.network.ipv6.as_ref().map(|ipv6| {
            json!({"addresses": networks::ranges(ipv6), "prefix": ipv6.subnet.prefix_len(), "gateway": ipv6.gateway})
        }),
        "loadBalancer": network.load_balancer.as_ref().map(|_| texts(&cluster.network.load_balancer).join(",")),
        "dns": dns,
        "nodes": nodes,
        "memoryOvercommit": super::proxmox::memory_overcommit(lab),
        "credentialsSecret": credentials,
        "credentialsNamespace": credentials.map(|_| lab.namespace()),
    }))?;
    builder.add(Kind::ProxmoxCluster, &cluster.name, &cluster.path, body)?;

    let body = CLUSTER.fill(&json!({
        "cluster": cluster.name,
        "pods": texts(&network.pod_ranges()),
        "services": texts(&network.service_ranges()),
        "controlPlane": cluster.control_plane.key.name,
    }))?;
    builder.add(Kind::Cluster, &cluster.name, &cluster.path, body).map(drop)
}

fn resources(builder: &mut Builder, cluster: &Cluster) -> Result<(), Diagnostic> {
    let reference = |resource: &spec::Resource| match &resource.secret {
        Some(name) => json!({"kind": "Secret", "name": name}),
        None => json!({"kind": "ConfigMap", "name": resource.config_map}),
    };
    let resources: Vec<Value> = builder.spec.resources.iter().map(reference).collect();
    if resources.is_empty() {
        return Ok(());
    }
    let body =
        manifests::RESOURCE_SET.fill(&json!({"selector": {marks::CLUSTER: cluster.name}, "resources": resources}))?;
    let name = format!("{}-resources", cluster.name);
    builder.add(Kind::ClusterResourceSet, &name, &cluster.path.join("resources"), body).map(drop)
}

fn entries(builder: &mut Builder, lab: &Lab, cluster: &Cluster) -> Result<(), Diagnostic> {
    let Cluster { name, path, .. } = cluster;
    let to = manifests::Destination {
        lab: &lab.spec().name,
        namespace: lab.spec().namespace(),
        cluster: name,
        label: marks::CLUSTER,
        path,
    };
    let announced = load_balancer::objects(builder.spec, &cluster.network.load_balancer)?;
    let generated = (!announced.is_empty()).then(|| manifests::generated(&cluster.load_balancer_path(), &announced));
    manifests::objects(&to, Vec::from_iter(generated), lab.payloads(path))?
        .into_iter()
        .try_for_each(|object| builder.add_finished(object))
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
