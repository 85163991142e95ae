//! `apply` converges the example labs, and leaves alone what it promises to.

use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "slow"]
fn the_reference_lab_converges_and_the_autoscaler_keeps_its_count() {
    let lab = TestLab::start(HOMELAB);
    let mark = lab.mark();
    let plan = lab.run(&["plan", "--exit-code", "-o", "json"]).exits(2).json();
    assert_eq!((&plan["diagnostics"], lab.writes_since(mark)), (&json!([]), vec![]));
    lab.run(&["apply"]).exits(1).says("pass --yes");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(lab.pve.get("/nodes/pv1-2/qemu/9101/config")["template"], 1);
    for (group, node, template, max) in [(ON_1, "pv1-1", 101, "6"), (ON_2, "pv1-2", 9101, "12")] {
        let group = lab.kube.get("MachineDeployment", group);
        assert_eq!(group["metadata"]["annotations"][MAX_SIZE], max);
        let name = group["spec"]["template"]["spec"]["infrastructureRef"]["name"].as_str().unwrap();
        let vm = &lab.kube.get("ProxmoxMachineTemplate", name)["spec"]["template"]["spec"];
        assert_eq!(
            [&vm["sourceNode"], &vm["templateID"], &vm["allowedNodes"]],
            [&json!(node), &json!(template), &json!([node])]
        );
    }
    let mark = lab.mark();
    lab.run(&["plan", "--exit-code"]).exits(0).says("No changes.");
    assert!(lab.requests_since(mark).iter().all(|request| !request.is_dry_run()));

    lab.kube.scale("MachineDeployment", ON_2, 9);
    lab.run(&["plan", "--exit-code"]).exits(0);
    lab.edit("max: 12", "max: 11");
    lab.apply();
    assert_eq!(lab.wait_for_machines(ON_2, 9).len(), 9);

    lab.edit("max: 11", "max: 2");
    lab.apply().says("removes 7 machines (9 -> 2)");
    lab.wait_for_machines(ON_2, 2);
}

#[test]
fn the_api_server_accepts_every_rendered_object_strictly() {
    for manifest in [ONE_NODE, HOMELAB, FULL] {
        let lab = TestLab::with(manifest).no_controllers().start();
        let rendered = lab.run(&["render"]).exits(0).stdout;
        let objects: Vec<Value> =
            rendered.split("---\n").skip(1).map(|text| serde_yaml::from_str(text).unwrap()).collect();
        assert!(objects.len() >= 14);
        for object in objects {
            let reply = lab.kube.try_apply(&object, "dryRun=All&fieldManager=test");
            assert_eq!(reply.status, 201, "{object}: {}", reply.body);
        }
    }
}

#[test]
#[ignore = "slow"]
fn the_full_lab_converges() {
    let lab = TestLab::start(FULL);
    lab.add_listed_secret();
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!([lab.machines("prod-control-plane").len(), lab.machines("prod-system").len()], [3, 2]);
    assert_eq!(lab.kube.names("HelmChartProxy"), ["prod-cilium", "prod-keda", "prod-keda-http"]);
    lab.run(&["plan", "--exit-code"]).exits(0).says("nothing is left of `clusters.staging`");
}

#[test]
fn a_group_with_machines_that_leaves_the_file_is_held_until_it_is_removed() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    lab.edit("          pv1-2: {min: 0, max: 12}\n", "");
    lab.run(&["apply", "--yes"]).exits(3).says("list `clusters.lab1.pools.workers.perNode.pv1-2` under `removed`");
    assert!(lab.kube.get("MachineDeployment", ON_2)["metadata"]["deletionTimestamp"].is_null());

    lab.append("removed: [clusters.lab1.pools.workers.perNode.pv1-2]");
    lab.apply().says("deletes 2 machines");
    assert_eq!(lab.kube.names("MachineDeployment"), [ON_1]);
    assert_eq!(lab.kube.names("KubeadmConfigTemplate").len(), 1);
    lab.run(&["plan", "--exit-code"]).exits(0);
}

#[test]
#[ignore = "slow"]
fn an_old_template_stays_until_no_machine_set_names_it() {
    let lab = TestLab::running(ONE_NODE, &[("lab1-workers", 1)]);
    let (old, machine) = (lab.kube.names("KubeadmConfigTemplate"), &lab.wait_for_machines("lab1-workers", 1)[0]);
    lab.block_drain(machine, true);
    lab.edit(
        "    resourcePool: lab1\n",
        "    resourcePool: lab1\n    sshKeys: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin@example.org\n",
    );
    let plan = lab.plan();
    let group = step(&plan, "update", "MachineDeployment");
    assert_eq!((&group["rollout"], &group["replaces"]), (&json!(true), &json!([machine])));
    assert!(group["changes"][0]["field"].as_str().unwrap().starts_with("sshKeys"), "{group}");

    let mut apply = lab.spawn(&["apply", "--yes"]);
    apply.wait_for_output("waiting: MachineSet");
    apply.stop(Signal::INT).exits(3);
    assert_eq!(lab.kube.names("KubeadmConfigTemplate").len(), 2);

    lab.block_drain(machine, false);
    lab.apply();
    let names = lab.kube.names("KubeadmConfigTemplate");
    assert!(names.len() == 1 && names != old, "{names:?}");
}

#[test]
fn a_rejected_write_fails_the_apply_and_the_independent_steps_still_run() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    let everything_but_deployments = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["", "coordination.k8s.io", "events.k8s.io", "rbac.authorization.k8s.io"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["cluster.x-k8s.io", "addons.cluster.x-k8s.io", "bootstrap.cluster.x-k8s.io"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["controlplane.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"], "resources": ["*"], "verbs": ["*"]},
    ]);
    let check = |kubeconfig: &std::path::Path, outcome: &str, reason: &str| {
        let report = lab
            .launch(lab.command(&["apply", "--yes", "-o", "json"]).env("KUBECONFIG", kubeconfig))
            .wait()
            .exits(1)
            .json();
        let undone: Vec<_> =
            report["steps"].as_array().unwrap().iter().filter(|step| step["outcome"] != "done").collect();
        assert_eq!(
            (undone.len(), &undone[0]["kind"], &undone[0]["outcome"]),
            (1, &json!("Deployment"), &json!(outcome))
        );
        assert!(undone[0]["reason"].as_str().unwrap().contains(reason), "{}", undone[0]);
    };
    check(&lab.kube.limited_kubeconfig("limited", everything_but_deployments), "failed", "forbidden");
    assert_eq!(lab.kube.names("MachineDeployment"), [ON_1, ON_2]);

    lab.edit("      flags: {v: 2}\n", "    patches: {kind: Deployment, merge: {spec: {minReadySeconds: -1}}}\n");
    lab.edit("max: 12", "max: 11");
    check(lab.env("KUBECONFIG").as_ref(), "held", "minReadySeconds");
    assert_eq!(lab.kube.get("MachineDeployment", ON_2)["metadata"]["annotations"][MAX_SIZE], "11");
}

#[test]
fn a_removed_cluster_is_deleted_through_its_cluster_object_alone() {
    let lab = TestLab::running(ONE_NODE, &[("lab1-workers", 1)]);
    let without_cluster = &ONE_NODE[..ONE_NODE.find("clusters:").unwrap()];
    lab.write(without_cluster);
    let mark = lab.mark();
    lab.run(&["apply", "--yes"]).exits(3).says("list `clusters.lab1` under `removed`");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);

    let machine = &lab.wait_for_machines("lab1-workers", 1)[0];
    lab.block_drain(machine, true);
    lab.append("removed: [clusters.lab1]");
    lab.run(&["apply", "--yes", "--wait", "none"]).exits(3).says("deletes 2 machines");
    let writes = lab.lab_writes_since(mark);
    assert!(
        writes.len() == 2
            && writes[0].ends_with("deployments/lab1-autoscaler")
            && writes[1].ends_with("/clusters/lab1"),
        "{writes:?}"
    );

    lab.block_drain(machine, false);
    lab.apply();
    assert!(lab.lab_writes_since(mark).iter().all(|write| write.starts_with("delete ")));
    assert_eq!((lab.pve.guests().len(), lab.kube.names("HelmChartProxy").len()), (1, 0));
}

#[test]
fn a_paused_cluster_gets_no_write_and_no_prune() {
    let lab = TestLab::running(HOMELAB, &[]);
    lab.kube.patch("Cluster", "lab1", json!({"spec": {"paused": true}}));
    lab.edit("          pv1-2: {min: 0, max: 12}\n", "");
    lab.edit("memory: 2Gi", "memory: 3Gi");
    let mark = lab.mark();
    lab.run(&["apply", "--yes"]).exits(3).says("the Cluster lab1 is paused");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
}

#[test]
fn a_foreign_object_in_the_way_is_held_until_it_is_adopted() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    let theirs = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "lab1-autoscaler"}});
    let before = lab.kube.apply(&theirs);
    lab.run(&["apply", "--yes"]).exits(3).says("list `clusters.lab1.autoscaler` under `adopt`");
    assert_eq!((lab.kube.get("ServiceAccount", "lab1-autoscaler"), lab.kube.names("Deployment").len()), (before, 0));

    lab.append("adopt: [clusters.lab1.autoscaler]");
    lab.apply();
    assert_eq!(lab.kube.get("ServiceAccount", "lab1-autoscaler")["metadata"]["labels"]["labform.dev/lab"], lab.name());
}

#[test]
fn an_object_that_appears_after_the_plan_is_not_overwritten() {
    let lab = TestLab::with(ONE_NODE).no_controllers().start();
    // The pool is made first, so the apply has planned and waits here.
    lab.pve.control("POST", "/faults", json!({"method": "POST", "path": "*/pools", "do": {"delayMs": 2000}}));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    apply.wait_for_output("creating pool");
    let theirs =
        lab.kube.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "lab1-autoscaler"}}));
    apply.wait().exits(3);
    assert_eq!(lab.kube.get("ServiceAccount", "lab1-autoscaler"), theirs);
}

#[test]
fn a_group_keeps_its_count_when_it_becomes_autoscaled_and_loses_hand_set_bounds_when_fixed() {
    let lab = TestLab::with(&ONE_NODE.replace("min: 0\n        max: 6", "replicas: 3")).no_controllers().start();
    lab.apply();
    lab.kube.patch("MachineDeployment", "lab1-workers", json!({"metadata": {"annotations": {MAX_SIZE: "9"}}}));
    lab.apply();
    assert!(lab.kube.get("MachineDeployment", "lab1-workers")["metadata"]["annotations"][MAX_SIZE].is_null());

    lab.edit("replicas: 3", "max: 6");
    lab.apply();
    assert_eq!(lab.kube.get("MachineDeployment", "lab1-workers")["spec"]["replicas"], 3);
    lab.run(&["plan", "--exit-code"]).exits(0);
}

#[test]
#[ignore = "slow"]
fn a_saved_plan_outlives_the_autoscaler_but_not_a_change_to_its_steps() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 1)]);
    lab.edit("memory: 2Gi", "memory: 3Gi");
    lab.run(&["plan", "--out", "saved.plan"]).exits(0);
    let mark = lab.mark();

    lab.edit("memory: 3Gi", "memory: 5Gi");
    lab.run(&["apply", "saved.plan"]).exits(1).says("the saved plan is stale");
    lab.edit("memory: 5Gi", "memory: 3Gi");
    lab.kube.patch("MachineDeployment", ON_1, json!({"metadata": {"annotations": {MAX_SIZE: "7"}}}));
    lab.run(&["apply", "saved.plan"]).exits(1).says("lab1-workers-pv1-1 differs");
    lab.run(&["apply", "lab.yaml"]).exits(1).says("use `-f FILE`");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);

    lab.kube.patch("MachineDeployment", ON_1, json!({"metadata": {"annotations": {MAX_SIZE: "6"}}}));
    lab.kube.scale("MachineDeployment", ON_1, 2);
    lab.wait_for_machines(ON_1, 2);
    std::fs::remove_file(lab.dir.join("lab.yaml")).unwrap();
    lab.run(&["apply", "saved.plan"]).exits(0).says("memory 2Gi -> 3Gi");
}
