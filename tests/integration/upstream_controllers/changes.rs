//! Changes carried out by `apply` and the real controllers: the plan names just the machines that then go.

use serde_json::{Value, json};

use super::isolation::isolated;
use super::items;
use super::real_lab::RealLab;
use crate::support::*;

/// Cluster API replaces a control-plane machine only while it can inspect stacked etcd, which takes a kubelet.
const EXTERNAL_ETCD: &str = "      endpoint: 192.0.2.30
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

fn with_external_etcd(manifest: &str) -> String {
    manifest.replace("      endpoint: 192.0.2.30\n", EXTERNAL_ETCD)
}

fn healthy_lab(manifest: &str) -> RealLab {
    let mut real = RealLab::start(manifest, HOMELAB);
    let identity = rcgen::generate_simple_self_signed(["etcd".to_owned()]).unwrap();
    let (certificate, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    real.add_secret("lab1", "lab1-etcd", json!({"tls.crt": certificate}));
    real.add_secret("lab1", "lab1-apiserver-etcd-client", json!({"tls.crt": certificate, "tls.key": key}));
    real.apply(&["--wait", "healthy"]);
    real
}

/// Applies the manifest, and gives the machines that the plan said it would replace and those that went.
fn change(real: &mut RealLab, manifest: &str) -> (Vec<String>, Vec<String>) {
    real.lab.write(manifest);
    let (plan, mut gone) = (real.lab.plan(), real.lab.kube.names("Machine"));
    let announced = items(&plan["steps"]).iter().flat_map(|step| items(&step["replaces"]));
    let mut announced: Vec<_> = announced.map(|name| name.as_str().unwrap().to_owned()).collect();
    announced.sort();
    real.apply(&["--wait", "healthy"]);
    real.assert_at_rest();
    let left = real.lab.kube.names("Machine");
    gone.retain(|name| !left.contains(name));
    (announced, gone)
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn edits_in_place_a_resize_and_a_minor_upgrade_replace_just_the_machines_that_the_plan_names() {
    isolated(|| {
        let manifest = with_external_etcd(ONE_NODE).replace("min: 0", "min: 1").replace("v1.35.2", "v1.34.3");
        let mut real = healthy_lab(&manifest);
        let manifest = manifest.replace("max: 6", IN_PLACE).replace("192.0.2.40", "192.0.2.45");
        assert_eq!(change(&mut real, &manifest), (vec![], vec![]));

        let (manifest, workers) =
            (manifest.replace("memory: 2Gi", "memory: 3Gi"), real.wait_for_nodes("lab1-workers", 1));
        assert_eq!(change(&mut real, &manifest), (workers.clone(), workers));
        let worker = real.wait_for_nodes("lab1-workers", 1).remove(0);
        assert_eq!(real.booted[&worker].0["config"]["memory"], "3072");

        // Machines have taken the VMIDs after 101.
        real.lab.pve.control("PUT", "/templates/500", json!({"node": "pv1-1", "storage": "local-lvm"}));
        let all = real.lab.kube.names("Machine");
        assert_eq!(
            change(&mut real, &manifest.replace("v1.34.3", "v1.35.2").replace("101}", "500}")),
            (all.clone(), all)
        );
        assert!(real.lab.kube.list("Machine").iter().all(|machine| machine["spec"]["version"] == "v1.35.2"));
        assert_eq!(real.lab.kube.names("ProxmoxMachineTemplate").len(), 2);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_split_hands_the_workers_over_and_a_removed_cluster_leaves_only_templates() {
    isolated(|| {
        let mut real = healthy_lab(&with_external_etcd(ONE_NODE));
        real.lab.kube.scale("MachineDeployment", "lab1-workers", 2);
        let workers = real.wait_for_nodes("lab1-workers", 2);
        assert_eq!(change(&mut real, &with_external_etcd(HOMELAB)).1, workers);
        let groups = real.lab.kube.names("MachineDeployment");
        assert_eq!(groups, ["lab1-workers-pv1-1", "lab1-workers-pv1-2"]);
        assert_eq!(groups.iter().map(|group| real.lab.machines(group).len()).sum::<usize>(), 2);

        let without_clusters = HOMELAB.split_once("clusters:").unwrap().0;
        change(&mut real, &format!("{without_clusters}removed: [clusters.lab1]\n"));
        assert_eq!(real.lab.kube.names("Cluster"), [""; 0]);
        assert_eq!(real.lab.pve.guests().iter().map(|guest| &guest["vmid"]).collect::<Vec<_>>(), [101, 9101]);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_new_boot_command_replaces_the_control_plane_before_any_worker() {
    isolated(|| {
        let manifest = with_external_etcd(ONE_NODE).replace("min: 0", "min: 1");
        let mut real = healthy_lab(&manifest);
        let (all, mark) = (real.lab.kube.names("Machine"), real.lab.mark());
        let edited = manifest.replace("    network:", "    bootstrap: {preCommands: [date]}\n    network:");
        assert_eq!(change(&mut real, &edited), (all.clone(), all.clone()));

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
