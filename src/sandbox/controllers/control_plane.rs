//! KubeadmControlPlane: one machine at a time, and only while all the others are healthy.

use serde_json::json;

use super::object::{Object, merged, text};
use super::queries::{
    self, CONTROL_PLANE_LABEL, JOINED_FROM, MADE_FROM, control_plane_template, is_current_control_plane_machine,
    join_digest, spec_digest,
};
use super::status::{self, Condition, Tally};
use super::workload::{self, CONNECTION_DOWN, ETCD_HOOK, PROBE_FAILED};
use super::world::{CLUSTER_LABEL, Result, World};
use super::{deletion, machine, remediation};
use crate::base::version::Version;
use crate::sandbox::kinds;

const FINALIZER: &str = "kubeadm.controlplane.cluster.x-k8s.io";
const NAME_LABEL: &str = "cluster.x-k8s.io/control-plane-name";

pub async fn reconcile(world: &mut World, mut control_plane: Object) -> Result {
    remove_etcd_members(world, &control_plane).await?;
    if control_plane.is_deleting() && world.delete_owned(&control_plane, kinds::MACHINE).await? {
        return world.remove_finalizer(control_plane, FINALIZER).await;
    }
    let Some(cluster) = world.owner(&control_plane, kinds::CLUSTER) else { return Ok(()) };
    world.add_finalizer(&mut control_plane, FINALIZER).await?;
    let missing = machine::adopt_templates(world, &cluster, &[control_plane_template(&control_plane)]).await?;
    let is_cut_off = control_plane.is("Initialized") && !workload::api_is_up(world, &cluster);
    if !control_plane.is_deleting() && !is_cut_off && missing.is_none() && queries::is_provisioned(world, &cluster) {
        world.retry |= queries::expires_later(&control_plane);
        remediation::in_control_plane(world, &control_plane).await?;
        step(world, &cluster, &control_plane).await?;
    }

    let machines = world.owned(&control_plane, kinds::MACHINE);
    let mut tally = Tally::new(control_plane.replicas());
    for member in &machines {
        tally.add(member, is_current_control_plane_machine(world, &control_plane, member));
        let renewal = queries::seconds_to_renewal(&control_plane, member);
        world.retry |= renewal.is_some_and(|seconds| (1..queries::DAY).contains(&seconds));
    }
    let joined = || machines.iter().filter(|member| workload::has_node(member));
    let version = joined().filter_map(|member| text(&member["spec"]["version"]).parse::<Version>().ok()).min();
    let initialized = control_plane.is("Initialized") || tally.available > 0;
    let fields = json!({
        "selector": format!("{CLUSTER_LABEL}={},{CONTROL_PLANE_LABEL}", cluster.name()),
        "version": version.map(|version| version.to_string()),
        "initialization": {"controlPlaneInitialized": initialized},
    });
    let mut conditions = tally.conditions(missing.as_deref());
    conditions.push(Condition::new("Initialized", initialized));
    conditions.push(Condition::new("CertificatesAvailable", true));
    conditions.extend(health(world, &control_plane, initialized));
    status::report_observed(world, &control_plane, merged(&tally.counters(), &fields), conditions).await
}

/// Lets machines go that are being deleted and have been drained. Without quorum, no member can be removed.
async fn remove_etcd_members(world: &mut World, control_plane: &Object) -> Result {
    for mut member in world.owned(control_plane, kinds::MACHINE) {
        let is_drained = member.condition("Deleting")["reason"] == deletion::PRE_TERMINATE;
        let is_possible = || {
            !workload::has_node(&member) && !control_plane.is("Initialized")
                || workload::has_quorum(world, &workload::etcd_members(world, control_plane))
        };
        if control_plane.is_deleting() || is_drained && is_possible() {
            world.patch(&mut member, json!({"metadata": {"annotations": {ETCD_HOOK: null}}})).await?;
        }
    }
    Ok(())
}

fn health(world: &World, control_plane: &Object, initialized: bool) -> [Condition; 3] {
    let members = workload::etcd_members(world, control_plane);
    let parts = ["EtcdClusterHealthy", "ControlPlaneComponentsHealthy"];
    let (available, [etcd, components]) = if !initialized {
        let waiting = "Waiting for Cluster control plane to be initialized";
        let available = Condition::new("Available", false).message("Control plane not yet initialized");
        (available, parts.map(|name| Condition::unknown(name, "InspectionFailed").message(waiting)))
    } else if !workload::has_quorum(world, &members) {
        let available = Condition::unknown("Available", "InspectionFailed").message("Failed to get etcd members");
        (available, parts.map(|name| Condition::unknown(name, CONNECTION_DOWN).message(PROBE_FAILED)))
    } else {
        let all_run = members.iter().all(|member| workload::runs(world, member));
        let part = |name| if all_run { Condition::new(name, true) } else { Condition::unknown(name, "HealthUnknown") };
        (Condition::new("Available", !control_plane.is_deleting()), parts.map(part))
    };
    [available, etcd, components]
}

/// Upstream also prefers an outdated machine with a failed pod or etcd member. Here only whole VMs fail, which leaves
/// those conditions unknown. Both lists are oldest first.
fn next_to_go<'a>(machines: &'a [Object], outdated: &'a [Object]) -> Option<&'a Object> {
    let marked = outdated.iter().chain(machines).find(|member| member.annotation(machine::DELETE_FIRST).is_some());
    marked.or(outdated.first()).or(machines.first())
}

async fn step(world: &mut World, cluster: &Object, control_plane: &Object) -> Result {
    let (spec, machines) = (&control_plane["spec"], world.owned(control_plane, kinds::MACHINE));
    if machines.iter().any(Object::is_deleting) {
        return Ok(());
    }
    let is_healthy = |member: &Object| member.is("NodeHealthy") && workload::runs(world, member);
    let outdated: Vec<_> = machines
        .iter()
        .filter(|member| !is_current_control_plane_machine(world, control_plane, member))
        .cloned()
        .collect();
    let surge = spec["rollout"]["strategy"]["rollingUpdate"]["maxSurge"].as_i64().unwrap_or(1);
    let (count, wanted) = (machines.len() as i64, control_plane.replicas());
    let limit = if outdated.is_empty() { wanted } else { wanted.saturating_add(surge) };
    if count < limit && machines.iter().all(is_healthy) {
        let labels = json!({CLUSTER_LABEL: cluster.name(), CONTROL_PLANE_LABEL: "", NAME_LABEL: control_plane.name()});
        let joined = join_digest(control_plane, machines.is_empty()).unwrap_or_default();
        let annotations = json!({MADE_FROM: spec_digest(control_plane), JOINED_FROM: joined, ETCD_HOOK: ""});
        let own = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "clusterName": cluster.name(), "version": spec["version"],
                "bootstrap": {"configRef": {"apiGroup": kinds::CONFIG_TEMPLATE.group, "kind": "KubeadmConfig"}},
            },
        });
        return machine::create(world, control_plane, &merged(&spec["machineTemplate"], &own)).await;
    }
    if count >= limit && (count > wanted || !outdated.is_empty()) {
        let others_are_healthy = |surplus: &&Object| machines.iter().all(|m| is_healthy(m) || m.uid() == surplus.uid());
        if let Some(surplus) = next_to_go(&machines, &outdated).filter(others_are_healthy) {
            world.delete(surplus).await?;
        }
    }
    Ok(())
}
