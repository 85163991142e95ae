//! Cluster, and ProxmoxCluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::object::{Object, merged};
use super::queries::{self, control_plane, infrastructure, is_initialized, is_provisioned, part_has_condition};
use super::status::{self, Condition, Tally};
use super::world::{CLUSTER_LABEL, Result, World};
use super::{addresses, workload};
use crate::base::yaml;
use crate::sandbox::kinds;

const FINALIZER: &str = "cluster.cluster.x-k8s.io";
const INFRASTRUCTURE_FINALIZER: &str = "proxmoxcluster.infrastructure.cluster.x-k8s.io";

pub async fn reconcile(world: &mut World, mut cluster: Object) -> Result {
    world.add_finalizer(&mut cluster, FINALIZER).await?;
    for mut part in [infrastructure(world, &cluster), control_plane(world, &cluster)].into_iter().flatten() {
        world.adopt(&mut part, &cluster, true).await?;
        if part.label(CLUSTER_LABEL).is_none() {
            world.patch(&mut part, json!({"metadata": {"labels": {CLUSTER_LABEL: cluster.name()}}})).await?;
        }
    }
    if cluster.is_deleting() {
        if world.delete_owned(&cluster, kinds::DEPLOYMENT).await?
            && world.delete_owned(&cluster, kinds::CONTROL_PLANE).await?
            && world.delete_owned(&cluster, kinds::PROXMOX_CLUSTER).await?
        {
            return world.remove_finalizer(cluster, FINALIZER).await;
        }
    } else if is_provisioned(world, &cluster) {
        // The endpoint is copied once, as upstream does.
        if let (Some(source), true) =
            (infrastructure(world, &cluster), cluster["spec"]["controlPlaneEndpoint"].is_null())
        {
            let endpoint = &source["spec"]["controlPlaneEndpoint"];
            world.patch(&mut cluster, json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;
        }
        write_kubeconfig(world, &cluster).await?;
    }
    report(world, &cluster).await
}

/// It names the endpoint and holds no credentials: nothing runs there.
async fn write_kubeconfig(world: &mut World, cluster: &Object) -> Result {
    let (name, endpoint) = (cluster.name(), &cluster["spec"]["controlPlaneEndpoint"]);
    let key = cluster.sibling(kinds::SECRET, &format!("{name}-kubeconfig"));
    let (Some(host), Some(owner), None) = (endpoint["host"].as_str(), control_plane(world, cluster), world.get(&key))
    else {
        return Ok(());
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let server = format!("https://{host}:{}", endpoint["port"].as_u64().unwrap_or(6443));
    let (user, context) = (format!("{name}-admin"), format!("{name}-admin@{name}"));
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": context,
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "users": [{"name": user, "user": {}}],
        "contexts": [{"name": context, "context": {"cluster": name, "user": user}}],
    });
    let secret = json!({
        "metadata": {"labels": {CLUSTER_LABEL: name}, "ownerReferences": [owner.as_owner(true)]},
        "type": "cluster.x-k8s.io/secret", "data": {"value": BASE64_STANDARD.encode(yaml::print(&kubeconfig))},
    });
    world.create(&key, secret).await.map(drop)
}

async fn report(world: &mut World, cluster: &Object) -> Result {
    let (mut control, mut workers, mut all) = (Tally::default(), Tally::default(), Tally::default());
    let deployments = world.owned(cluster, kinds::DEPLOYMENT);
    for owner in control_plane(world, cluster).iter().chain(&deployments) {
        let (tally, machines) = match owner.kind {
            kinds::DEPLOYMENT => (&mut workers, queries::deployment_machines(world, owner)),
            _ => (&mut control, world.owned(owner, kinds::MACHINE)),
        };
        for tally in [tally, &mut all] {
            tally.desired += owner.replicas();
            for member in &machines {
                tally.add(member, queries::is_up_to_date(world, member));
            }
        }
    }
    let (provisioned, initialized) = (is_provisioned(world, cluster), is_initialized(world, cluster));
    let control_available = part_has_condition(world, cluster, "controlPlaneRef", kinds::CONTROL_PLANE, "Available");
    let workers_available = deployments.iter().all(|deployment| deployment.is("Available"));
    let available = provisioned && control_available && workers_available && !cluster.is_deleting();
    let counters = |tally: &Tally| merged(&tally.counters(), &json!({"desiredReplicas": tally.desired}));
    let phase = match (cluster.is_deleting(), provisioned) {
        (true, _) => "Deleting",
        (false, true) => "Provisioned",
        (false, false) => "Provisioning",
    };
    let fields = json!({
        "phase": phase, "controlPlane": counters(&control), "workers": counters(&workers),
        "initialization": {"infrastructureProvisioned": provisioned, "controlPlaneInitialized": initialized},
    });
    let probe = match initialized && workload::api_is_up(world, cluster) {
        true => Condition::new("RemoteConnectionProbe", true).reason("ProbeSucceeded"),
        false => Condition::new("RemoteConnectionProbe", false).reason("ProbeFailed").message(workload::PROBE_FAILED),
    };
    let conditions = vec![
        Condition::new("Available", available),
        Condition::new("InfrastructureReady", provisioned),
        Condition::new("ControlPlaneInitialized", initialized),
        match control_plane(world, cluster) {
            Some(source) => Condition::mirror("ControlPlaneAvailable", source.condition("Available")),
            None => Condition::new("ControlPlaneAvailable", control_available),
        },
        control.readiness("ControlPlaneMachinesReady"),
        Condition::new("ControlPlaneMachinesUpToDate", control.is_up_to_date()),
        Condition::new("WorkersAvailable", workers_available),
        workers.readiness("WorkerMachinesReady"),
        Condition::new("WorkerMachinesUpToDate", workers.is_up_to_date()),
        probe,
        Condition::new("RollingOut", !all.is_up_to_date()),
        Condition::new("ScalingUp", all.total < all.desired),
        Condition::new("ScalingDown", all.total > all.desired),
        all.remediation(),
    ];
    status::report_observed(world, cluster, fields, conditions).await
}

pub async fn reconcile_infrastructure(world: &mut World, mut infrastructure: Object) -> Result {
    let cluster = world.owner(&infrastructure, kinds::CLUSTER);
    if infrastructure.is_deleting() {
        // Deleted alone, it hangs, as it does under CAPMOX.
        if cluster.is_none_or(|cluster| cluster.is_deleting()) {
            world.remove_finalizer(infrastructure, INFRASTRUCTURE_FINALIZER).await?;
        }
        return Ok(());
    }
    if cluster.is_none() {
        return Ok(());
    }
    world.add_finalizer(&mut infrastructure, INFRASTRUCTURE_FINALIZER).await?;
    let pools: Vec<_> = addresses::pools(&infrastructure).map(|(name, _)| json!({"name": name})).collect();
    let fields = json!({"initialization": {"provisioned": true}, "inClusterIPPoolRef": pools});
    let conditions = vec![
        Condition::new("ProxmoxAvailable", true).reason("Provisioned"),
        Condition::new("Ready", true),
        Condition::new("Paused", false),
    ];
    status::report(world, &infrastructure, fields, conditions).await
}
