//! Each machine against the VM that Proxmox has under its VMID.

use super::*;
use crate::proxmox_scene::{finding, holds};

/// A running lab whose file now resizes the workers, and its worker on each host.
fn resizing() -> (TestLab, [String; 2]) {
    let lab = TestLab::running(&HOMELAB.replace("min: 0", "min: 1"), &[]);
    let workers = [ON_1, ON_2].map(|group| lab.wait_for_machines(group, 1).remove(0));
    lab.edit("memory: 2Gi", "memory: 3Gi");
    assert_eq!(lab.plan()["diagnostics"], json!([]));
    (lab, workers)
}

#[track_caller]
fn refused(lab: &TestLab, held: &str, free: &str) -> Value {
    let plan = lab.run(&["plan", "-o", "json"]).exits(1).json();
    assert!(step_on(&plan, "MachineDeployment", held)["held"].is_string(), "{plan:#}");
    assert!(step_on(&plan, "MachineDeployment", free)["held"].is_null(), "{plan:#}");
    plan
}

#[test]
#[ignore = "slow"]
fn a_machine_that_names_another_vm_is_not_deleted() {
    let (lab, [worker, _]) = resizing();
    let (own, other) = (vmid(&lab, &worker), vmid(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]));
    // A VM that has only been renamed is still the machine's.
    lab.configure(own, json!({"name": "renamed"}));
    assert_eq!(lab.plan()["diagnostics"], json!([]));

    let annotations = json!({"cluster.x-k8s.io/paused": ""});
    lab.kube.patch(
        "ProxmoxMachine",
        &worker,
        json!({"metadata": {"annotations": annotations}, "spec": {"virtualMachineID": other}}),
    );
    holds(&finding(&refused(&lab, ON_1, ON_2), "vm-mismatch")["message"], &format!("VMID {other} of {worker} holds"));

    lab.kube.patch("ProxmoxMachine", &worker, json!({"spec": {"virtualMachineID": 777}}));
    lab.configure(own, json!({"name": worker}));
    holds(&finding(&refused(&lab, ON_1, ON_2), "vm-mismatch")["fix"], &format!("`spec.virtualMachineID` to {own}"));
    lab.kube.patch("ProxmoxMachine", &worker, json!({"spec": {"virtualMachineID": other}}));

    for section in ["clusters:", "proxmox:"] {
        lab.write(&format!("{}removed: [clusters.lab1]\n", HOMELAB.split(section).next().unwrap()));
        let plan = lab.run(&["plan", "-o", "json"]).exits(1).json();
        holds(&step(&plan, "delete", "Cluster")["held"], &worker);
    }
}

#[test]
#[ignore = "slow"]
fn under_a_slow_proxmox_watch_reports_a_lasting_mismatch_and_changes_the_other_groups() {
    let (lab, [worker, _]) = resizing();
    let other = vmid(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]);
    let metadata = json!({"annotations": {"cluster.x-k8s.io/paused": ""}});
    lab.kube.patch("ProxmoxMachine", &worker, json!({"metadata": metadata, "spec": {"virtualMachineID": other}}));
    lab.fault(json!({"path": "/nodes/pv1-2/network", "times": 0, "do": {"delayMs": 2500}}));
    let template = |group| lab.kube.get("MachineDeployment", group)["spec"]["template"].clone();
    let (held, free) = (template(ON_1), template(ON_2));

    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output(&format!("VMID {other} of {worker} holds"));
    eventually("the other group is resized", || template(ON_2) != free);
    assert_eq!(template(ON_1), held);
}

#[test]
fn a_vm_that_capmox_cannot_delete_holds_its_rollout_and_gets_the_command() {
    let (lab, [_, worker]) = resizing();
    let vm = vmid(&lab, &worker);
    lab.pve.control("PATCH", &format!("/guests/{vm}"), json!({"ha": true}));
    holds(&finding(&refused(&lab, ON_2, ON_1), "vm-undeletable")["fix"], &format!("ha-manager remove vm:{vm}"));
    lab.pve.control("PATCH", &format!("/guests/{vm}"), json!({"ha": false, "config": {"protection": 1}}));
    holds(&finding(&refused(&lab, ON_2, ON_1), "vm-undeletable")["fix"], &format!("qm set {vm} --protection 0"));
}

#[test]
#[ignore = "slow"]
fn a_vm_that_is_still_being_cloned_is_its_machines_own() {
    let (lab, [worker, _]) = resizing();
    let cloning = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}, "spec": {"providerID": null}});
    lab.kube.patch("ProxmoxMachine", &worker, cloning);
    lab.configure(vmid(&lab, &worker), json!({"name": null, "smbios1": null, "lock": "clone"}));
    assert_eq!(lab.plan()["diagnostics"], json!([]));
}
