//! Backups that are older than the lab's machines.

use serde_json::{Value, json};

use super::*;

const CONTROL_PLANE: &str = "lab1-control-plane";

fn vmid(lab: &TestLab, machine: &str) -> String {
    lab.kube.get("ProxmoxMachine", machine)["spec"]["virtualMachineID"].to_string()
}

fn destroy(lab: &TestLab, vmid: &str) {
    lab.pve.control("DELETE", &format!("/guests/{vmid}"), Value::Null);
}

fn problems(lab: &TestLab) -> Vec<String> {
    items(&status(lab)["problems"]).iter().map(|problem| problem["code"].as_str().unwrap().to_owned()).collect()
}

/// Scales the workers to three, and returns the new one.
fn add_worker(lab: &TestLab, group: &str) -> String {
    let before = lab.wait_for_machines(group, 2);
    lab.kube.scale("MachineDeployment", group, 3);
    lab.wait_for_machines(group, 3).into_iter().find(|name| !before.contains(name)).unwrap()
}

#[test]
#[ignore = "slow"]
fn a_gone_worker_a_foreign_vm_on_its_vmid_and_a_newer_worker_cost_no_vm_and_no_address() {
    let lab = running_lab(ONE_NODE, WORKERS);
    back_up(&lab).exits(0);
    let gone = lab.wait_for_machines(WORKERS, 2).remove(0);
    let newer = add_worker(&lab, WORKERS);
    let (reused, accepted) = (vmid(&lab, &gone), vmid(&lab, &newer));
    let address = addresses(&lab)[&format!("{newer}-net0-00-inet")].clone();
    lose_management_cluster(&lab);
    destroy(&lab, &reused);
    lab.pve.control("PUT", &format!("/guests/{reused}"), json!({"node": "pv1-1", "config": {"name": "database"}}));
    let before = vms(&lab);

    let output = restore(&lab, &[]).exits(3).says(&gone).says("`database` has its VMID").says(&newer);
    output.says(&format!("reserves {address}")).says(&format!("--accept {accepted}"));
    assert!(is_paused(&lab) && lab.kube.find("ProxmoxMachine", &gone).is_none());
    assert_eq!(problems(&lab), ["restore-unfinished"]);
    assert_eq!(status(&lab)["clusters"][0]["machines"][0]["cause"], "restoring");
    lab.run(&["resume", "lab1"]).exits(1).says("run `labform restore` again");
    back_up(&lab).exits(1).says("restore-unfinished");
    lab.run(&["apply", "--yes"]).exits(3);
    assert_eq!(vms(&lab), before);

    restore(&lab, &["--accept", &accepted]).exits(0);
    lab.kube.scale("MachineDeployment", WORKERS, 4);
    lab.wait_for_machines(WORKERS, 4);
    assert!(before.iter().all(|vm| vms(&lab).contains(vm)));
    let leases = addresses(&lab);
    let holders: Vec<_> = leases.iter().filter(|(_, taken)| **taken == address).map(|(name, _)| name).collect();
    assert!(matches!(holders[..], [only] if only.starts_with(&format!("vm-{accepted}-"))), "{leases:?}");
    assert_eq!(lab.plan()["steps"], json!([]));
    assert_eq!(status(&lab)["strayVms"][0]["name"], newer);
    lab.run(&["status"]).says(&format!("qm destroy {accepted}"));

    destroy(&lab, &accepted);
    lab.run(&["status"]).says(&format!("reserved {address} for VM {accepted}, which is gone"));
    restore(&lab, &[]).exits(0).says(&format!("frees {address}"));
    assert_eq!((problems(&lab).len(), addresses(&lab).len()), (0, 5));
}

#[test]
#[ignore = "slow"]
fn a_restored_machine_whose_vm_goes_while_it_is_paused_is_removed_without_harm() {
    let lab = running_lab(ONE_NODE, WORKERS);
    back_up(&lab).exits(0);
    let worker = lab.wait_for_machines(WORKERS, 2).remove(0);
    let id = vmid(&lab, &worker);
    lose_management_cluster(&lab);
    lab.pve.request("POST", &format!("/nodes/pv1-1/qemu/{id}/status/stop"), &[]).ok();
    eventually("it is off", || vms(&lab).iter().any(|vm| vm[2] == worker && vm[4] == false));
    restore(&lab, &[]).exits(3).says("vm-stopped");
    assert_eq!(vmid(&lab, &worker), id);

    destroy(&lab, &id);
    lab.pve.control("PUT", &format!("/guests/{id}"), json!({"node": "pv1-1", "config": {"name": "database"}}));
    let before = vms(&lab);
    restore(&lab, &[]).exits(0).says("`database` has its VMID");
    assert!(!lab.wait_for_machines(WORKERS, 2).contains(&worker));
    assert!(before.iter().all(|vm| vms(&lab).contains(vm)));
}

#[test]
#[ignore = "slow"]
fn a_replaced_control_plane_keeps_the_cluster_paused_whatever_is_accepted() {
    let lab = running_lab(ONE_NODE, WORKERS);
    back_up(&lab).exits(0);
    let old = vmid(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]);
    lab.edit("memory: 4Gi", "memory: 6Gi");
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    let new = vmid(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]);
    lab.run(&["backup", "--out", "newer.age", "-r", recipient()]).exits(0);
    lose_management_cluster(&lab);
    let before = vms(&lab);

    restore(&lab, &["--accept", &format!("{old},{new}")]).exits(3).says("would start an empty etcd").says("keep it");
    assert!(is_paused(&lab));
    assert_eq!(vms(&lab), before);
    lab.run(&["restore", "newer.age", "-i", KEY_FILE, "--yes"]).exits(1).says("restore-conflict");
}

#[test]
#[ignore = "slow"]
fn an_offline_host_stops_a_restore_until_it_is_lost_and_its_addresses_stay_taken() {
    let lab = running_lab(HOMELAB, ON_2);
    back_up(&lab).exits(0);
    let (leases, before) = (addresses(&lab), vms(&lab));
    lose_management_cluster(&lab);
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    let mark = lab.mark();
    restore(&lab, &[]).exits(1).says("it has no quorum");
    lab.pve.control("PATCH", "/settings", json!({"extraVotes": 1}));
    restore(&lab, &[]).exits(1).says("node pv1-2 is offline").says("`lost: true`");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    lab.edit("pv1-2: {storage: local-lvm}", "pv1-2: {storage: local-lvm, lost: true}");
    restore(&lab, &[]).exits(0).says("given up with its host");
    assert_eq!(items(&status(&lab)["abandonedVms"]).len(), 2);
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    let now = addresses(&lab);
    assert!(leases.iter().all(|(name, address)| now.get(name) == Some(address)), "{now:?}");
    assert!(before.iter().all(|vm| vms(&lab).iter().any(|other| other[3] == vm[3])));

    // A second loss: the claims of the abandoned VMs are a part of the backup.
    back_up(&lab).exits(0);
    lose_management_cluster(&lab);
    restore(&lab, &[]).exits(0);
    assert_eq!(items(&status(&lab)["abandonedVms"]).len(), 2);
}
