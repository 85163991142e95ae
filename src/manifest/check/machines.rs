//! The shape of machines: what Cluster API, CAPMOX, kubeadm or the kubelet would refuse, often only at first boot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Findings, bootstrap, variants};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::units::format_mib;
use crate::manifest::labels;
use crate::manifest::spec::{self, HealthCheck, Mebibytes, Patch};
use crate::model::marks;

/// kubeadm refuses a control plane with less than 1700 MB, and the kernel takes some of what the VM has.
const LEAST_CONTROL_PLANE_MIB: u64 = 2048;
const LEAST_WORKER_MIB: u64 = 512;
const LEAST_DISK_MIB: u64 = 5 * 1024;
const SHORTEST_STARTUP: Duration = Duration::from_secs(30);

pub fn check(lab: &spec::Lab, cluster: &spec::Cluster, path: &Path, found: &mut Vec<Diagnostic>) {
    let minor = lab
        .templates
        .get(&*cluster.template)
        .and_then(|template| lab.version_of(template))
        .map(|version| version.minor);
    let shared_files = bootstrap::check(cluster.bootstrap.as_ref(), path, &BTreeMap::new(), minor, found);
    check_patches(&cluster.patches, path, found);
    for (i, resource) in cluster.resources.iter().enumerate() {
        if resource.secret.is_some() == resource.config_map.is_some() {
            let fix = "write `{secret: NAME}` or `{configMap: NAME}`";
            found.error(
                "conflicting-keys",
                &path.join("resources").join(i),
                "a resource is one Secret or one ConfigMap",
                fix,
            );
        }
    }

    let (control_plane, at) = (&cluster.control_plane, path.join("controlPlane"));
    if let Some(replicas) = control_plane.replicas.filter(|replicas| replicas.0 % 2 == 0) {
        let message = format!("etcd needs an odd number of members, not {}", replicas.0);
        found.error(
            "even-control-plane",
            &at.join("replicas"),
            message,
            format!("use {} or {}", replicas.0 - 1, replicas.0 + 1),
        );
    }
    if control_plane.cores.value.0 * control_plane.sockets.map_or(1, |sockets| sockets.value.0) < 2 {
        found.error(
            "machine-size",
            &at.join("cores"),
            "kubeadm refuses a control plane with one core",
            "give it 2 or more",
        );
    }
    check_sizes(control_plane.memory.value, LEAST_CONTROL_PLANE_MIB, control_plane.disk.value, &at, found);
    super::bake::check_disk(lab, &cluster.template, control_plane.disk.value, &at, found);
    bootstrap::check(control_plane.bootstrap.as_ref(), &at, &shared_files, minor, found);
    let check_files = |template: &str, own: Option<&spec::Bootstrap>, at: &Path, found: &mut Vec<Diagnostic>| {
        for (bootstrap, path) in [(cluster.bootstrap.as_ref(), path), (own, at)] {
            if let Some((template, bootstrap)) = lab.templates.get(template).zip(bootstrap) {
                variants::check_files(template, bootstrap, &path.join("bootstrap"), found);
            }
        }
    };
    check_files(&cluster.template, control_plane.bootstrap.as_ref(), &at, found);
    check_health(control_plane.health_check.as_ref(), &at, found);

    if control_plane
        .health_check
        .as_ref()
        .and_then(HealthCheck::settings)
        .is_some_and(|set| set.max_in_flight.is_some())
    {
        let at = at.join("healthCheck").join("maxInFlight");
        found.error("conflicting-keys", &at, "a control plane always repairs one machine at a time", "remove it");
    }
    check_patches(&control_plane.patches, &at, found);
    let taints = control_plane.taints.as_ref().map_or(&[][..], |taints| &taints.0);
    check_node_properties(cluster, control_plane.labels.keys(), taints, &at, found);

    for (name, pool) in cluster.pools.iter() {
        let at = path.join("pools").join(name);
        check_sizes(pool.memory.value, LEAST_WORKER_MIB, pool.disk.value, &at, found);
        super::bake::check_disk(lab, pool.template.as_ref().unwrap_or(&cluster.template), pool.disk.value, &at, found);
        bootstrap::check(pool.bootstrap.as_ref(), &at, &shared_files, minor, found);
        check_files(pool.template.as_ref().unwrap_or(&cluster.template), pool.bootstrap.as_ref(), &at, found);
        check_health(pool.health_check.as_ref(), &at, found);

        check_patches(&pool.patches, &at, found);
        for (node, group) in pool.per_node.iter() {
            check_patches(&group.patches, &at.join("perNode").join(node), found);
        }
        check_node_properties(cluster, pool.labels.keys(), &pool.taints, &at, found);
        check_allocatable(pool.allocatable.keys(), &at, found);
        check_minor(lab, cluster, pool, &at, found);
        check_rollout(pool, &at.join("rollout"), found);
    }
}

fn check_rollout(pool: &spec::Pool, path: &Path, found: &mut Vec<Diagnostic>) {
    let has_pace = pool.rollout.as_ref().is_some_and(|pace| pace.max_surge.or(pace.max_unavailable).is_some());
    if pool.is_on_delete() && has_pace {
        let message = "with `onDelete` there is no rollout for `maxSurge` and `maxUnavailable` to pace";
        found.error("conflicting-keys", &path.join("strategy"), message, "remove those keys, or this one");
    } else if pool.max_surge().of(1) == 0 && pool.max_unavailable().of(1) == 0 {
        let message = "with `maxSurge` and `maxUnavailable` both 0, no machine can ever be replaced";
        found.error("rollout-stuck", path, message, "set one of them to 1");
    }
}

pub fn check_sizes(memory: Mebibytes, least_mib: u64, disk: Mebibytes, path: &Path, found: &mut Vec<Diagnostic>) {
    for (key, mib, least, step) in [("memory", memory.0, least_mib, 8), ("disk", disk.0, LEAST_DISK_MIB, 1024)] {
        let size = format_mib(mib);
        if mib < least {
            let fix = format!("give it {} or more", format_mib(least));
            found.error(
                "machine-size",
                &path.join(key),
                format!("{size} of {key} is too little for this machine"),
                fix,
            );
        } else if !mib.is_multiple_of(step) {
            let message = format!("CAPMOX sets {key} in steps of {}, and {size} is not one", format_mib(step));
            found.error(
                "machine-size",
                &path.join(key),
                message,
                format!("use {}", format_mib(mib.next_multiple_of(step))),
            );
        }
    }
}

fn check_minor(lab: &spec::Lab, cluster: &spec::Cluster, pool: &spec::Pool, path: &Path, found: &mut Vec<Diagnostic>) {
    let version = |template: &str| lab.version_of(lab.templates.get(template)?);
    if let (Some(ours), Some(clusters)) = (pool.template.as_deref().and_then(version), version(&cluster.template))
        && ours.minor != clusters.minor
    {
        let message =
            format!("this template has Kubernetes {ours} and the cluster {clusters}, so its machines could not join");
        found.error(
            "version-skew",
            &path.join("template"),
            message,
            format!("use a template with v1.{}", clusters.minor),
        );
    }
}

fn check_node_properties<'a>(
    cluster: &spec::Cluster,
    labels: impl Iterator<Item = &'a String>,
    taints: &[spec::Taint],
    path: &Path,
    found: &mut Vec<Diagnostic>,
) {
    for key in labels {
        let at = path.join("labels").join(key);
        if key == marks::POOL_LABEL || (key == marks::ZONE_LABEL && cluster.has_zone_label()) {
            found.error("reserved-label", &at, format!("labform sets `{key}` itself"), "remove it");
        } else if labels::route(key).is_none() {
            let message = format!("the kubelet does not start with the label `{key}`");
            let fix = "use a key outside kubernetes.io and k8s.io, or one under node-role.kubernetes.io or node.kubernetes.io";
            found.error("reserved-label", &at, message, fix);
        }
    }
    let mut seen = BTreeSet::new();
    for (i, taint) in taints.iter().enumerate().filter(|(_, taint)| !seen.insert((&taint.key, taint.effect))) {
        let message = format!("`{}` has the effect {} twice", taint.key, taint.effect);
        found.error("duplicate-entry", &path.join("taints").join(i), message, "keep one");
    }
}

pub fn check_allocatable<'a>(resources: impl Iterator<Item = &'a String>, path: &Path, found: &mut Vec<Diagnostic>) {
    let mut gpus = 0;
    for key in resources.filter(|key| !["cpu", "memory", "ephemeral-storage"].contains(&key.as_str())) {
        gpus += 1;
        if !key.contains('/') || gpus > 1 {
            let fix = "it knows cpu, memory, ephemeral-storage and one resource such as nvidia.com/gpu; for pods use `maxPods`";
            found.error(
                "invalid-name",
                &path.join("allocatable").join(key),
                format!("the autoscaler cannot be told of `{key}`"),
                fix,
            );
        }
    }
}

fn check_health(health: Option<&HealthCheck>, path: &Path, found: &mut Vec<Diagnostic>) {
    let Some(settings) = health.and_then(HealthCheck::settings) else { return };
    for (key, limit) in [("maxInFlight", settings.max_in_flight), ("maxUnhealthy", settings.max_unhealthy)] {
        if limit.is_some_and(|limit| limit.of(1) == 0) {
            let message = format!("with a `{key}` of 0, no machine is ever repaired");
            let fix = "raise it, or write `healthCheck: false`";
            found.error("invalid-value", &path.join("healthCheck").join(key), message, fix);
        }
    }
    if settings.startup_timeout.is_some_and(|time| !time.is_zero() && time < SHORTEST_STARTUP) {
        let at = path.join("healthCheck").join("startupTimeout");
        found.error(
            "invalid-value",
            &at,
            "Cluster API refuses a start-up time-out under 30s",
            "raise it, or write 0 for none",
        );
    }
}

fn check_patches(patches: &[Patch], path: &Path, found: &mut Vec<Diagnostic>) {
    for (i, _) in patches.iter().enumerate().filter(|(_, patch)| patch.json.is_empty() == patch.merge.is_none()) {
        found.error(
            "conflicting-keys",
            &path.join("patches").join(i),
            "a patch has either `json` or `merge`",
            "give exactly one",
        );
    }
}
