//! Changes carried out by `apply` and the real controllers: the plan names just the machines that then go.

use serde_json::{Value, json};

use super::real_lab::RealLab;
use super::{CONTROL_PLANE, isolated};
use crate::services::SKIP_KUBE_PROXY;
use crate::support::*;

const WORKERS: &str = "lab1-workers";

/// Cluster API replaces a control-plane machine only while it can inspect stacked etcd, which takes a kubelet.
const EXTERNAL_ETCD: &str = "    controlPlane:
      patches:
        - kind: KubeadmControlPlane
          merge: {spec: {kubeadmConfigSpec: {clusterConfiguration: {etcd: {external: {
            endpoints: ['https://192.0.2.29:2379'], caFile: /etc/kubernetes/pki/etcd/ca.crt,
            certFile: /etc/kubernetes/pki/client.crt, keyFile: /etc/kubernetes/pki/client.key}}}}}}
";

const IN_PLACE: &str = "max: 5
        drainTimeout: 7m
        rollout: {maxSurge: 2}
        labels: {node-role.kubernetes.io/apps: ''}";

pub fn with_external_etcd(manifest: &str) -> String {
    manifest.replace("    controlPlane:\n", EXTERNAL_ETCD)
}

pub fn healthy_lab(manifest: &str, hardware: &str) -> RealLab {
    healthy(RealLab::start(manifest, hardware))
}

/// For a manifest with external etcd.
pub fn healthy(mut real: RealLab) -> RealLab {
    let identity = rcgen::generate_simple_self_signed(["etcd".to_owned()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    real.add_secret("etcd", json!({"tls.crt": certificate}));
    real.add_secret("apiserver-etcd-client", json!({"tls.crt": certificate, "tls.key": key}));
    real.apply(&["--wait", "healthy"]);
    real
}

/// Applies the manifest, and calls `meanwhile` every second. Returns the machines that went, which the plan must
/// have named.
#[track_caller]
pub fn change_watched(real: &mut RealLab, manifest: &str, mut meanwhile: impl FnMut(&RealLab)) -> Vec<String> {
    real.lab.write(manifest);
    let (announced, mut gone) = (real.announced_losses(), real.lab.kube.names("Machine"));
    let mut apply = real.lab.spawn(&["apply", "--yes", "--wait", "healthy", "--timeout", "60m"]);
    real.until("apply has ended", |real| {
        meanwhile(real);
        !apply.is_running()
    });
    apply.output().exits(0);
    real.assert_at_rest();
    let left = real.lab.kube.names("Machine");
    gone.retain(|name| !left.contains(name));
    assert_eq!(announced, gone);
    gone
}

#[track_caller]
pub fn change(real: &mut RealLab, manifest: &str) -> Vec<String> {
    change_watched(real, manifest, |_| ())
}

/// A split in which the pool never has fewer machines available than it had, nor more than twice as many in all.
#[track_caller]
fn split(real: &mut RealLab, manifest: &str, pool: &str, size: usize) -> Vec<String> {
    change_watched(real, manifest, |real| {
        let mut machines = real.lab.kube.list("Machine");
        machines.retain(|machine| machine["metadata"]["labels"]["node.cluster.x-k8s.io/pool"] == pool);
        let is_available = |machine: &&Value| holds(machine, "Available") && !holds(machine, "Deleting");
        let available = machines.iter().filter(is_available).count();
        assert!(available >= size && machines.len() <= 2 * size, "{available} of {} are available", machines.len());
    })
}

/// Each machine's version and memory, and the template that CAPMOX cloned, without repeats.
fn shapes(real: &RealLab) -> Vec<String> {
    let shape = |machine: &Value| {
        let name = super::name_of(machine);
        let [version, memory] = [&machine["spec"]["version"], &real.booted[name].0["config"]["memory"]];
        format!("{} {} from {}", version.as_str().unwrap(), memory.as_str().unwrap(), real.source_of(name))
    };
    Vec::from_iter(real.lab.kube.list("Machine").iter().map(shape).collect::<std::collections::BTreeSet<_>>())
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn edits_in_place_a_resize_and_a_minor_upgrade_replace_just_the_machines_that_the_plan_names() {
    isolated(|| {
        let manifest = with_external_etcd(ONE_NODE).replace("min: 0", "min: 1").replace("v1.35.2", "v1.34.3");
        // As an older release made it.
        let older = manifest.replace("    controlPlane:\n", "    controlPlane:\n      nodeDeletionTimeout: 10s\n");
        let mut real = healthy_lab(&older, HOMELAB);
        let manifest = manifest.replace("max: 6", IN_PLACE).replace("192.0.2.40", "192.0.2.45");
        assert_eq!(change(&mut real, &manifest), [""; 0]);
        let (kube, worker) = (real.lab.kube.clone(), real.wait_for_nodes(WORKERS, 1).remove(0));
        let deployment = kube.get("MachineDeployment", WORKERS);
        assert_eq!(deployment["metadata"]["annotations"][MAX_SIZE], "5");
        assert_eq!(deployment["spec"]["rollout"]["strategy"]["rollingUpdate"]["maxSurge"], 2);
        assert_eq!(kube.get("Machine", &worker)["spec"]["deletion"]["nodeDrainTimeoutSeconds"], 420);
        assert_eq!(real.lab.machines(CONTROL_PLANE)[0]["spec"]["deletion"]["nodeDeletionTimeoutSeconds"], 600);
        assert_eq!(real.workload().get("Node", &worker)["metadata"]["labels"]["node-role.kubernetes.io/apps"], "");
        assert_eq!(kube.get("InClusterIPPool", "lab1-v4-icip")["spec"]["addresses"], json!(["192.0.2.31-192.0.2.45"]));

        let manifest = manifest.replace("memory: 2Gi", "memory: 3Gi");
        assert_eq!(change(&mut real, &manifest), [worker]);
        assert_eq!(shapes(&real), ["v1.34.3 3072 from pv1-1/101", "v1.34.3 4096 from pv1-1/101"]);

        // Machines have taken the VMIDs after 101.
        real.lab.pve.control("PUT", "/templates/500", json!({"node": "pv1-1", "storage": "local-lvm"}));
        let all = kube.names("Machine");
        assert_eq!(change(&mut real, &manifest.replace("v1.34.3", "v1.35.2").replace("101}", "500}")), all);
        assert_eq!(shapes(&real), ["v1.35.2 3072 from pv1-1/500", "v1.35.2 4096 from pv1-1/500"]);
        assert_eq!(kube.names("ProxmoxMachineTemplate").len(), 2);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_split_keeps_the_capacity_an_upgrade_uses_the_new_copy_and_a_removed_cluster_leaves_only_templates() {
    isolated(|| {
        let mut real = healthy_lab(&with_external_etcd(ONE_NODE), HOMELAB);
        real.lab.kube.scale("MachineDeployment", WORKERS, 2);
        let workers = real.wait_for_nodes(WORKERS, 2);
        real.until("the workers are available", |real| {
            real.lab.machines(WORKERS).iter().all(|it| holds(it, "Available"))
        });
        assert_eq!(split(&mut real, &with_external_etcd(HOMELAB), "workers", 2), workers);
        assert_eq!(real.lab.kube.names("MachineDeployment"), [ON_1, ON_2]);
        assert_eq!([ON_1, ON_2].map(|group| real.lab.machines(group).len()), [1, 1]);

        real.lab.pve.control("PUT", "/templates/500", json!({"node": "pv1-1", "storage": "local-lvm"}));
        let upgraded =
            with_external_etcd(HOMELAB).replace("v1.35.2", "v1.35.3").replace("101, pv1-2: 9101", "500, pv1-2: 9500");
        let (upgraded, all) = (upgraded.replace("memory: 2Gi", "memory: 3Gi"), real.lab.kube.names("Machine"));
        assert_eq!(change(&mut real, &upgraded), all);
        assert_eq!(
            shapes(&real),
            ["v1.35.3 3072 from pv1-1/500", "v1.35.3 3072 from pv1-2/9500", "v1.35.3 4096 from pv1-1/500"]
        );

        let without_clusters = upgraded.split_once("clusters:").unwrap().0;
        assert_eq!(change(&mut real, &format!("{without_clusters}removed: [clusters.lab1]\n")).len(), 3);
        let kinds = [
            "Cluster",
            "ProxmoxMachineTemplate",
            "KubeadmConfigTemplate",
            "InClusterIPPool",
            "IPAddressClaim",
            "IPAddress",
        ];
        real.until("the cluster's objects are gone", |real| {
            kinds.iter().all(|kind| real.lab.kube.names(kind).is_empty())
        });
        real.lab.has_exactly(&[(101, "pv1-1"), (500, "pv1-1"), (9500, "pv1-2")], "after the removal");
        assert_eq!(items(&real.lab.truth()["volumes"]).len(), 3, "an ISO is left: {:#}", real.lab.truth()["volumes"]);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn the_full_lab_is_split_and_then_resized_and_upgraded() {
    isolated(|| {
        let manifest = with_external_etcd(FULL);
        let real = RealLab::start(&manifest, FULL);
        real.lab.add_listed_secret();
        let mut real = healthy(real);
        let system = real.wait_for_nodes("prod-system", 2);
        let manifest = manifest.replace("replicas: 2", "perNode: {pve-a: {replicas: 1}, pve-b: {replicas: 1}}");
        assert_eq!(split(&mut real, &manifest, "system", 2), system);

        real.lab.pve.control("PUT", "/templates/9001", json!({"node": "pve-a", "storage": "ceph"}));
        let edits = [("v1.35.2", "v1.35.3"), ("9000}", "9001}"), ("9010}", "9011}"), ("memory: 4Gi", "memory: 6Gi")];
        let all = real.lab.kube.names("Machine");
        assert_eq!(change(&mut real, &edits.iter().fold(manifest, |text, (from, to)| text.replace(from, to))), all);
        assert_eq!(shapes(&real), ["v1.35.3 6144 from pve-a/9001", "v1.35.3 8192 from pve-a/9001"]);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_new_boot_command_replaces_the_control_plane_before_any_worker() {
    isolated(|| {
        let manifest = with_external_etcd(ONE_NODE).replace("min: 0", "min: 1");
        let mut real = healthy_lab(&manifest, HOMELAB);
        let (all, mark) = (real.lab.kube.names("Machine"), real.lab.mark());
        let edited = manifest.replace("    network:", "    bootstrap: {preCommands: ['date +{{%s}}']}\n    network:");
        assert_eq!(change(&mut real, &edited), all);
        assert_eq!(real.booted.len(), 4);
        for (name, (_, data)) in &real.booted {
            assert_eq!(data.user_data["runcmd"][0] == "date +{{%s}}", !all.contains(name), "{name}");
        }

        let mut events = real.lab.audit_events_since(mark);
        events.retain(|event| event["objectRef"]["subresource"].is_null());
        events.retain(|event| !event["requestURI"].as_str().unwrap().contains("dryRun"));
        let first = |verb: &str, resource: &str, name: &str| {
            let is_on = |object: &Value| object["resource"] == resource && object["name"] == name;
            events.iter().position(|event| event["verb"] == verb && is_on(&event["objectRef"]) && is_decided(event))
        };
        let old_control_plane_leaves = first("delete", "machines", &all[0]).unwrap();
        assert!(old_control_plane_leaves < first("patch", "machinedeployments", "lab1-workers").unwrap());
    });
}

/// Whether a deletion or labform caused the event, rather than a controller's bookkeeping.
fn is_decided(event: &Value) -> bool {
    event["verb"] == "delete" || event["userAgent"].as_str().unwrap().starts_with("labform/")
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn skipping_kube_proxy_later_replaces_no_machine() {
    isolated(|| {
        let manifest = with_external_etcd(ONE_NODE);
        let mut real = healthy_lab(&manifest, HOMELAB);
        for network in [SKIP_KUBE_PROXY, "    network:\n      kubeProxy: false\n"] {
            assert_eq!(change(&mut real, &manifest.replace("    network:\n", network)), [""; 0]);
            let control_plane = real.lab.kube.get("KubeadmControlPlane", CONTROL_PLANE);
            assert_eq!(control_plane["status"]["observedGeneration"], control_plane["metadata"]["generation"]);
            assert_eq!(control_plane["status"]["upToDateReplicas"], 1);
        }
    });
}
