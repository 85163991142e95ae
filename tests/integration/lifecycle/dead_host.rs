//! `lost: true`, and the host's return.

use std::collections::BTreeSet;

use super::*;

use crate::proxmox_scene::holds;

const ON_3: &str = "lab1-workers-pv1-3";

fn with_third_host() -> String {
    HOMELAB
        .replace(
            "    pv1-2: {storage: local-lvm}\n",
            "    pv1-2: {storage: local-lvm}\n    pv1-3: {storage: local-lvm}\n",
        )
        .replace("pv1-2: 9101}", "pv1-2: 9101, pv1-3: 9201}")
        .replace("pv1-2: {min: 0, max: 12}\n", "pv1-2: {min: 0, max: 6}\n          pv1-3: {min: 0, max: 6}\n")
}

/// With one worker on the first and two on the third.
fn three_hosts() -> TestLab {
    TestLab::running(&with_third_host(), &[(ON_1, 1), (ON_3, 2)])
}

/// Three hosts on shared storage, with this control plane, and three workers that Cluster API places.
fn on_shared_storage(control_plane: &str) -> TestLab {
    let head = HOMELAB.split("    controlPlane:").next().unwrap();
    let head = head
        .replace(
            "    pv1-2: {storage: local-lvm}\n",
            "    pv1-2: {storage: local-lvm}\n    pv1-3: {storage: local-lvm}\n",
        )
        .replace("local-lvm", "ceph")
        .replace(", pv1-2: 9101}\n    copyFrom: pv1-1", "}\n    shared: true");
    let size = "cores: 2, memory: 4Gi, disk: 32Gi";
    let manifest = format!(
        "{head}    controlPlane: {{endpoint: 192.0.2.30, {control_plane}, {size}}}\n    pools:\n      workers: {{replicas: 3, {size}}}\n"
    );
    TestLab::running(&manifest, &[])
}

fn declare_lost(lab: &TestLab, host: &str) {
    lab.edit(&format!("{host}: {{storage:"), &format!("{host}: {{lost: true, storage:"));
}

fn addresses_of(lab: &TestLab, machines: &[String]) -> BTreeSet<String> {
    let is_theirs = |lease: &&Value| {
        machines.iter().any(|name| lease["spec"]["claimRef"]["name"].as_str().unwrap().starts_with(name))
    };
    lab.kube.list("IPAddress").iter().filter(is_theirs).map(|lease| lease["spec"]["address"].to_string()).collect()
}

fn machines_on(lab: &TestLab, host: &str) -> Vec<String> {
    let machines =
        lab.kube.list("ProxmoxMachine").into_iter().filter(|machine| machine["status"]["proxmoxNode"] == host);
    machines.map(|machine| machine["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn named(plan: &Value) -> Vec<&str> {
    let machines = steps(plan).iter().flat_map(|step| step["machines"].as_array().unwrap());
    let mut names: Vec<&str> = machines.map(|machine| machine["name"].as_str().unwrap()).collect();
    names.sort();
    names
}

fn vmids(lab: &TestLab) -> BTreeSet<u32> {
    lab.pve.guests().iter().map(|guest| guest["vmid"].as_u64().unwrap() as u32).collect()
}

fn dies_and_returns(apply: impl Fn(&TestLab)) {
    let lab = three_hosts();
    let dead = lab.wait_for_machines(ON_3, 2);
    let (dead_vms, reserved) =
        (BTreeSet::from_iter(dead.iter().map(|name| vmid(&lab, name))), addresses_of(&lab, &dead));
    declare_lost(&lab, "pv1-3");
    let mark = lab.mark();
    let online = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    steps(&online).iter().for_each(|step| holds(&step["held"], "pv1-3 is online, so it is not lost"));
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);

    switch(&lab, "pv1-3", "down");
    // As the health check would, so that one deletion hangs already.
    lab.kube.request("DELETE", &lab.kube.path("Machine", &dead[0]), &Value::Null).ok();
    let plan = lab.plan();
    assert_eq!((named(&plan), &plan["diagnostics"]), (dead.iter().map(String::as_str).collect(), &json!([])));
    assert_eq!(plan["loses"], 2);
    apply(&lab);
    assert_converged(&lab);
    let workers = [lab.wait_for_machines(ON_1, 2), lab.wait_for_machines(ON_2, 1)].concat();
    assert_eq!((lab.kube.names("Machine").len(), addresses_of(&lab, &dead)), (4, reserved.clone()));
    assert!(addresses_of(&lab, &workers).is_disjoint(&reserved));

    let before = vmids(&lab);
    switch(&lab, "pv1-3", "up");
    assert_eq!(named(&lab.plan()), dead);
    apply(&lab);
    assert_eq!((&before - &vmids(&lab), addresses_of(&lab, &dead)), (dead_vms, BTreeSet::new()));
    assert_converged(&lab);
}

#[test]
fn its_machines_are_replaced_elsewhere_and_their_vms_destroyed_when_it_returns() {
    dies_and_returns(|lab| drop(lab.apply()));
}

#[test]
#[ignore = "slow"]
fn a_kill_after_each_write_changes_nothing() {
    dies_and_returns(|lab| assert!(apply_with_kills(lab) > 0));
}

#[test]
#[ignore = "slow"]
fn a_machine_that_is_gone_before_a_write_reaches_it_fails_no_step() {
    let lab = TestLab::running(&with_third_host(), &[(ON_3, 1)]);
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    let proxy = Proxy::start(&lab);
    proxy.spoil(|seen| {
        (seen.line.starts_with("PATCH") && seen.line.contains("/machines/")).then_some(Fault::Misreport(404))
    });
    lab.launch(&mut proxy.command(&lab, &["apply", "--yes"])).wait().exits(0);
    assert!(!proxy.spoiled().is_empty());
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn a_pool_that_is_renamed_meanwhile_drains_the_living_and_abandons_the_dead() {
    let lab = three_hosts();
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    lab.edit("      workers:\n", "      apps:\n        renamedFrom: workers\n");
    let plan = lab.run(&["plan"]).exits(0).stdout;
    assert!(plan.contains("drains 1 machine") && plan.contains("abandons 2 machines"), "{plan}");
}

#[test]
#[ignore = "slow"]
fn an_abandoned_vm_whose_storage_is_down_is_stopped_and_destroyed_later() {
    let lab = TestLab::running(&with_third_host(), &[(ON_3, 1)]);
    let vmid = vmid(&lab, &lab.wait_for_machines(ON_3, 1)[0]);
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    lab.apply();
    switch(&lab, "pv1-3", "up");
    let is_listed_as = |status: &str| {
        let rows = lab.pve.request("GET", "/cluster/resources", &[]).ok();
        items(&rows["data"]).iter().any(|row| row["vmid"] == vmid && row["status"] == status)
    };
    eventually("the VM has started with its host", || is_listed_as("running"));

    lab.pve.control("PUT", "/storages/data", json!({"type": "nfs", "shared": true, "content": ["images"]}));
    let disk = json!({"scsi1": format!("data:{vmid}/vm-{vmid}-disk-0.qcow2,size=1G")});
    lab.pve.control("PATCH", &format!("/guests/{vmid}"), json!({"config": disk}));
    lab.pve.control("PATCH", "/storages/data", json!({"active": false}));
    lab.run(&["apply", "--yes"]).exits(1).says("storage data is not active");
    eventually("the VM has stopped", || is_listed_as("stopped"));
    holds(&steps(&lab.plan())[0]["waiting"], "storage data is not active on pv1-3");

    lab.pve.control("PATCH", "/storages/data", json!({"active": true}));
    lab.apply();
    assert!(!vmids(&lab).contains(&vmid));
}

#[test]
#[ignore = "slow"]
fn a_foreign_vm_on_an_abandoned_vmid_stays() {
    let lab = three_hosts();
    let dead = lab.wait_for_machines(ON_3, 2);
    let [taken, own] = [0, 1].map(|i| vmid(&lab, &dead[i]));
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    lab.apply();

    // Only its UUID tells it from the machine's.
    let config = json!({"name": dead[0], "smbios1": "uuid=5f1c5f1c-5f1c-4f1c-8f1c-5f1c5f1c5f1c"});
    lab.pve.control("PUT", &format!("/guests/{taken}"), json!({"node": "pv1-3", "config": config}));
    switch(&lab, "pv1-3", "up");
    lab.edit("lost: true, ", "");
    let before = vmids(&lab);
    lab.apply();
    assert_eq!((&before - &vmids(&lab), addresses_of(&lab, &dead)), ([own].into(), BTreeSet::new()));
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn on_shared_storage_only_the_hosts_own_machines_are_replaced() {
    let lab = on_shared_storage("replicas: 3");
    let (dead, before) = (machines_on(&lab, "pv1-3"), lab.kube.names("Machine"));
    assert!(dead.iter().filter(|name| name.starts_with(CONTROL_PLANE)).count() == 1, "{dead:?}");
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    assert_eq!(named(&lab.plan()), dead);
    // With just the rights that `install` grants.
    let mut apply = lab.command(&["apply", "--yes", "--wait", "healthy"]);
    lab.launch(apply.env("KUBECONFIG", lab.install())).wait().exits(0);
    let after = lab.kube.names("Machine");
    assert_eq!((after.len(), Vec::from_iter(before.into_iter().filter(|name| !after.contains(name)))), (6, dead));
    assert_converged(&lab);
}

#[test]
fn a_host_with_the_only_control_plane_is_not_given_up() {
    let lab = on_shared_storage("nodes: pv1-2");
    switch(&lab, "pv1-2", "down");
    declare_lost(&lab, "pv1-2");
    let mark = lab.mark();
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    holds(&step(&report, "delete", "Machine")["held"], "too few for etcd");
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn a_pool_leaves_a_lost_host_without_waiting_for_its_canary() {
    let lab = on_shared_storage("nodes: pv1-1");
    let pool = "cores: 1, memory: 2Gi, disk: 20Gi, nodes: [pv1-2, pv1-3]";
    lab.append(&format!(
        "      canary: {{replicas: 1, rollout: {{strategy: onDelete}}, {pool}}}\n      late: {{replicas: 2, after: canary, {pool}}}\n"
    ));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(machines_on(&lab, "pv1-3"), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn a_machine_whose_deletion_is_held_gets_no_mark() {
    let lab = three_hosts();
    switch(&lab, "pv1-3", "down");
    declare_lost(&lab, "pv1-3");
    lab.edit("          pv1-1: {min: 0, max: 6}\n", "");
    let mark = lab.mark();
    lab.run(&["apply", "--yes"]).exits(3);
    let writes = lab.lab_writes_since(mark);
    assert!(writes.iter().all(|write| !write.contains("/machines/")), "{writes:#?}");
}

#[test]
#[ignore = "slow"]
fn a_deletion_that_hangs_is_freed_though_its_vm_has_moved() {
    let lab = three_hosts();
    let moved = lab.wait_for_machines(ON_3, 2).remove(0);
    let vm = vmid(&lab, &moved);
    switch(&lab, "pv1-3", "down");
    lab.kube.request("DELETE", &lab.kube.path("Machine", &moved), &Value::Null).ok();
    eventually("CAPMOX is deleting it", || {
        lab.kube.get("ProxmoxMachine", &moved)["metadata"]["deletionTimestamp"].is_string()
    });
    let config = json!({"name": moved, "smbios1": lab.guest(vm)["config"]["smbios1"]});
    lab.pve.control("PUT", &format!("/guests/{vm}"), json!({"node": "pv1-2", "config": config}));

    declare_lost(&lab, "pv1-3");
    lab.run(&["apply", "--yes"]).exits(3).says(&format!("delete ProxmoxVM {vm}"));
    lab.apply();
    assert!(lab.kube.find("Machine", &moved).is_none() && !vmids(&lab).contains(&vm));
}

#[test]
#[ignore = "slow"]
fn abandoned_vms_outlive_their_cluster_and_only_the_labs_proxmox_tells_that_they_are_gone() {
    let lab = three_hosts();
    let dead = lab.wait_for_machines(ON_3, 2);
    switch(&lab, "pv1-3", "down");
    lab.write(&format!("{}removed: [clusters.lab1]\n", with_third_host().split("clusters:").next().unwrap()));
    declare_lost(&lab, "pv1-3");
    lab.apply();
    assert_eq!((lab.kube.names("Machine").len(), addresses_of(&lab, &dead).len()), (0, 2));

    lab.write(&with_third_host());
    declare_lost(&lab, "pv1-3");
    assert_eq!(step(&lab.plan(), "create", "Cluster")["held"], Value::Null);

    let other = TestLab::with(ONE_NODE).no_controllers().start();
    let mut plan = lab.command(&["plan", "-o", "json"]);
    for name in ["PROXMOX_URL", "PROXMOX_TOKEN", "PROXMOX_SECRET", "PROXMOX_CA_FILE"] {
        plan.env(name, other.env(name));
    }
    let plan = lab.launch(&mut plan).wait().exits(1).json();
    assert!(steps(&plan).iter().all(|step| step["kind"] != "IPAddressClaim"), "{plan:#}");
}
