//! Nothing is lost by omission, whatever else the commit changes.

use serde_json::{Value, json};

use super::*;

#[test]
#[ignore = "slow"]
fn a_rename_that_omits_a_node_is_held_until_that_group_is_removed() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 4), (ON_2, 6)]);
    let before = running_machines(&lab);
    rename_workers_to_apps(&lab);
    lab.edit("          pv1-2: {min: 0, max: 12}\n", "");
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    assert_held(&report, "perNode.pv1-2` under `removed`");
    assert_eq!([ON_1, ON_2].map(|group| replicas(&lab, group)), [4, 6]);
    assert!(running_machines(&lab).is_superset(&before));

    lab.append("removed: [clusters.lab1.pools.apps.perNode.pv1-2]");
    assert_eq!(held_reasons(&lab.run(&["plan", "-o", "json"]).exits(0).json()), [""; 0]);
    lab.edit("pools.apps.perNode", "pools.workers.perNode");
    lab.apply();
    assert_eq!(lab.kube.names("MachineDeployment"), ["lab1-apps-pv1-1"]);
    lab.wait_for_machines("lab1-apps-pv1-1", 4);
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn a_handover_to_groups_that_are_too_small_is_held_until_the_surplus_is_removed() {
    let lab = TestLab::with(&ONE_NODE.replace("max: 6", "max: 8")).hardware(HOMELAB).start();
    lab.apply();
    lab.kube.scale("MachineDeployment", "lab1-workers", 8);
    lab.wait_for_machines("lab1-workers", 8);
    let before = running_machines(&lab);

    let (start, _) = HOMELAB.split_once("pv1-1: {min: 0, max: 6}").unwrap();
    lab.write(&format!("{start}pv1-1: {{max: 1}}\n"));
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    assert_held(&report, "clusters.lab1.pools.workers.surplus");
    assert_eq!(replicas(&lab, "lab1-workers"), 8);
    assert!(running_machines(&lab).is_superset(&before));

    lab.append("removed: [clusters.lab1.pools.workers.surplus]");
    assert_eq!(lab.plan()["loses"], 8);
    lab.apply();
    assert_eq!(lab.kube.names("MachineDeployment"), [ON_1]);
    lab.wait_for_machines(ON_1, 1);
    assert_converged(&lab);
}

#[test]
fn no_minimum_of_an_attached_cluster_is_lowered_while_a_pool_is_missing() {
    let manifest = |pools: &[&str], min: u32| {
        let pools: String = pools.iter().map(|pool| format!("      {pool}: {{min: {min}, max: 5}}\n")).collect();
        format!("version: 1\nname: fleet\nattached:\n  k:\n    pools:\n{pools}")
    };
    let pools = ["a", "b", "c"];
    let lab = TestLab::with(&manifest(&pools, 2)).hardware(HOMELAB).no_controllers().start();
    let workers = json!({"machineDeployments": pools.map(|pool| json!({"name": pool, "class": "worker"}))});
    let topology = json!({"classRef": {"name": "any"}, "version": "v1.35.2", "workers": workers});
    lab.kube.apply(&json!({"kind": "Cluster", "metadata": {"name": "k"}, "spec": {"topology": topology}}));
    let minimums = || {
        let workers = lab.kube.get("Cluster", "k")["spec"]["topology"]["workers"]["machineDeployments"].take();
        workers
            .as_array()
            .unwrap()
            .iter()
            .map(|pool| pool["metadata"]["annotations"][MIN_SIZE].clone())
            .collect::<Value>()
    };
    lab.apply();

    lab.write(&manifest(&["a", "b"], 1));
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    assert_held(&report, "attached.k.pools.c");
    assert_eq!(minimums(), json!(["2", "2", "2"]));

    lab.append("removed: [attached.k.pools.c]");
    lab.apply();
    assert_eq!(minimums(), json!(["1", "1", null]));
}

#[test]
#[ignore = "slow"]
fn a_deleted_control_plane_is_not_made_again_until_its_etcd_is_removed() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let workers = lab.wait_for_machines(ON_2, 2);
    let uid = || lab.kube.find("KubeadmControlPlane", CONTROL_PLANE).map(|mut found| found["metadata"]["uid"].take());
    let first = uid();
    let mut watch = lab.spawn(&["watch", "-f", "lab.yaml"]);
    watch.wait_for_output("converged");
    lab.kube.delete("KubeadmControlPlane", CONTROL_PLANE);
    eventually("the control plane is gone", || uid() != first);
    eventually("watch has reacted", || uid().is_some() || watch.output().stderr.contains("controlPlane.etcd"));

    lab.kube.patch("MachineDeployment", ON_2, json!({"metadata": {"annotations": {MAX_SIZE: "99"}}}));
    eventually("watch still repairs drift", || {
        lab.kube.get("MachineDeployment", ON_2)["metadata"]["annotations"][MAX_SIZE] == "12"
    });
    assert_eq!(uid(), None, "watch made a new control plane");
    let create = step(&lab.plan(), "create", "KubeadmControlPlane");
    assert!(create["held"].to_string().contains("clusters.lab1.controlPlane.etcd"), "{create:#}");

    lab.append("removed: [clusters.lab1.controlPlane.etcd]");
    lab.wait_for_machines(CONTROL_PLANE, 1);
    assert_eq!(lab.wait_for_machines(ON_2, 2), workers);
    watch.stop(Signal::TERM).exits(0);
}
