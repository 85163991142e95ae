//! Machines that start paused and are given a host one by one, and the order in which a control plane's go.

use super::*;

const PAUSED: &str = "cluster.x-k8s.io/paused";

/// The machine that the control plane deletes first, and how many it has then. The machine is kept from going.
fn first_to_go(lab: &TestLab, machines: &[String], change: Value) -> (String, usize) {
    machines.iter().for_each(|machine| lab.block_drain(machine, true));
    lab.kube.patch("KubeadmControlPlane", CONTROL_PLANE, json!({"spec": change}));
    eventually("a machine is being deleted", || {
        let machines = lab.machines(CONTROL_PLANE);
        let leaving = machines.iter().find(|machine| machine["metadata"]["deletionTimestamp"].is_string())?;
        Some((leaving["metadata"]["name"].as_str()?.to_owned(), machines.len()))
    })
}

#[test]
fn a_machine_that_starts_paused_is_left_alone_and_then_cloned_as_its_own_spec_says() {
    let hardware = ONE_NODE
        .replace("local-lvm}\n", "local-lvm}\n    pv1-2: {storage: local-zfs}\n")
        .replace("{pv1-1: 101}", "{pv1-1: 101, pv1-2: 102}")
        .replace("min: 0", "nodes: [pv1-1]");
    let lab = TestLab::with(&ONE_NODE.replace("    resourcePool: lab1\n", "")).hardware(&hardware).start();
    lab.pve.control("PATCH", "/guests/102", json!({"config": {"description": "second"}}));
    for mut object in documents(&lab.run(&["render"]).exits(0).stdout) {
        if object["kind"] == "ProxmoxMachineTemplate" {
            object["spec"]["template"]["metadata"] = json!({"annotations": {PAUSED: ""}, "labels": {"copied": "yes"}});
        }
        lab.kube.apply(&object);
    }
    let waiting = |other_than: &str| {
        eventually("a machine waits", || {
            let machine = lab.machines(CONTROL_PLANE).pop()?;
            let name = machine["metadata"]["name"].as_str()?.to_owned();
            let why = condition(&machine, "InfrastructureReady")["message"].take();
            (name != other_than && why == "ProxmoxMachine status.initialization.provisioned is false").then_some(name)
        })
    };
    let first = waiting("");
    let paused = lab.kube.get("ProxmoxMachine", &first);
    assert_eq!(paused["metadata"]["labels"]["copied"], "yes");
    assert_eq!((&paused["status"], &paused["metadata"]["finalizers"]), (&Value::Null, &Value::Null));
    assert_eq!(vm_names(&lab), [""; 0]);

    lab.kube.delete("Machine", &first);
    let second = waiting(&first);
    assert_eq!(lab.kube.names("ProxmoxMachine"), [second.as_str()]);
    let place = json!({"sourceNode": "pv1-2", "templateID": 102, "allowedNodes": ["pv1-2"], "storage": "local-zfs"});
    lab.kube.patch("ProxmoxMachine", &second, json!({"metadata": {"annotations": {PAUSED: null}}, "spec": place}));
    assert_eq!(lab.wait_for_machines(CONTROL_PLANE, 1), [second.as_str()]);
    let vm = vm_of(&lab, &second);
    assert_eq!((&vm["node"], &vm["config"]["description"]), (&json!("pv1-2"), &json!("second")));
    assert!(vm["config"]["scsi0"].as_str().unwrap().starts_with("local-zfs:"), "{vm:#}");
}

#[test]
fn a_machine_that_is_paused_later_keeps_its_vm_until_it_is_resumed() {
    let lab = running_lab(&ONE_NODE.replace("min: 0", "min: 1"));
    let worker = lab.wait_for_machines(WORKERS, 1).remove(0);
    let pause =
        |value| lab.kube.patch("ProxmoxMachine", &worker, json!({"metadata": {"annotations": {PAUSED: value}}}));
    pause(json!(""));
    lab.kube.scale("MachineDeployment", WORKERS, 0);
    wait_for(&lab, "Machine", &worker, "Deleting", "True/WaitingForInfrastructureDeletion");
    // A later change has been dealt with, so the deletion has had its turn.
    lab.kube.scale("MachineDeployment", WORKERS, 2);
    eventually("another worker runs", || vm_names(&lab).iter().any(|vm| vm.starts_with(WORKERS) && *vm != worker));
    assert_eq!(vm_of(&lab, &worker)["running"], true);
    pause(Value::Null);
    eventually("its VM is gone", || !vm_names(&lab).contains(&worker));
}

#[test]
fn without_a_surge_the_oldest_machine_goes_before_a_new_one_comes() {
    let (lab, masters, _) = three_hosts();
    let created = |name: &&String| lab.kube.get("Machine", name)["metadata"]["creationTimestamp"].to_string();
    let oldest = masters.iter().min_by_key(created).unwrap().clone();
    let change = json!({"version": "v1.35.3", "rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}});
    assert_eq!(first_to_go(&lab, &masters, change), (oldest, 3));
    let path = lab.kube.path("KubeadmControlPlane", CONTROL_PLANE);
    assert_eq!(lab.kube.request("PATCH", &path, &json!({"spec": {"replicas": 1}})).status, 422);
}

#[test]
fn a_machine_that_names_another_template_is_replaced_alone_and_its_successor_comes_first() {
    let (lab, masters, _) = three_hosts();
    lab.block_drain(&masters[1], true);
    let source = json!({"cluster.x-k8s.io/cloned-from-name": "another"});
    lab.kube.patch("ProxmoxMachine", &masters[1], json!({"metadata": {"annotations": source}}));
    wait_for(&lab, "Machine", &masters[1], "Deleting", "True/WaitingForPreDrainHook");
    wait_for(&lab, "Machine", &masters[1], "UpToDate", "False/NotUpToDate");
    wait_for(&lab, "KubeadmControlPlane", CONTROL_PLANE, "RollingOut", "True/RollingOut");
    assert_eq!(lab.machines(CONTROL_PLANE).len(), 4);
    lab.block_drain(&masters[1], false);
    let after = wait_for_replacement(&lab, CONTROL_PLANE, &masters[1], 3);
    assert!(after.contains(&masters[0]) && after.contains(&masters[2]), "{after:?}");
}

#[test]
fn a_marked_machine_goes_before_an_outdated_one_even_if_it_is_up_to_date() {
    let (lab, masters, _) = three_hosts();
    let expiry = format!("{:.0}", jiff::Timestamp::now());
    annotate(&lab, &masters[0], "machine.cluster.x-k8s.io/certificates-expiry", &expiry);
    annotate(&lab, &masters[2], "cluster.x-k8s.io/delete-machine", "");
    let change = json!({"rollout": {"before": {"certificatesExpiryDays": 7}}});
    assert_eq!(first_to_go(&lab, &masters, change), (masters[2].clone(), 4));
}
