//! The spread through rollouts, repairs and crashes.

use super::*;
use crate::lifecycle::apply_with_kills;

fn repair(lab: &TestLab, machine: &str) {
    let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}});
    lab.kube.patch("Machine", machine, mark);
}

#[test]
#[ignore = "slow"]
fn a_resize_an_upgrade_and_a_replacement_leave_one_on_each_host_and_never_a_majority() {
    let lab = TestLab::running(LAB, &[]);
    for (from, to, shown) in [
        ("memory: 4Gi", "memory: 6Gi", "memory 4Gi -> 6Gi"),
        ("template: old", "template: new", "pve-b template VMID 9002 -> 9102"),
        ("disk: 32Gi", "disk: 32Gi\n      apiServerArgs: {oidc-client-id: k}", "apiServerArgs oidc-client-id set to k"),
        ("\n      apiServerArgs: {oidc-client-id: k}", "", "apiServerArgs oidc-client-id removed"),
    ] {
        let before = lab.kube.names("Machine");
        lab.edit(from, to);
        assert_eq!(named(&lab.plan()), before);
        let (fewest, _) = without_majority(&lab, || _ = apply_until_healthy(&lab).says(shown));
        assert_eq!((fewest, settled_hosts(&lab, CONTROL_PLANE).as_str()), (3, "abc"), "{shown}");
        assert!(lab.kube.names("Machine").iter().all(|name| !before.contains(name)), "{shown}");
    }
    // Cluster API refuses to drop the block.
    let config = lab.kube.get("KubeadmControlPlane", CONTROL_PLANE)["spec"]["kubeadmConfigSpec"].take();
    assert_eq!(config["clusterConfiguration"], json!({"encryptionAlgorithm": "RSA-2048"}));
    assert_eq!(lab.kube.get("ProxmoxMachine", &machine_on(&lab, "pve-c"))["spec"]["templateID"], 9103);

    let old = machine_on(&lab, "pve-b");
    without_majority(&lab, || _ = lab.run(&["replace", &old, "--yes"]).exits(0).says("on pve-b, as a clone of 9102"));
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
}

#[test]
#[ignore = "slow"]
fn a_repair_waits_for_labform_and_says_so_and_watch_completes_one_unasked() {
    let lab = TestLab::running(LAB, &[]);
    lab.run(&["doctor"]).says("no `labform watch` runs");
    repair(&lab, &machine_on(&lab, "pve-b"));
    let waiting = eventually("a machine waits", || {
        let status = lab.run(&["status", "-o", "json"]).json();
        let problem = items(&status["problems"]).iter().find(|problem| problem["code"] == "machine-unplaced")?;
        Some(problem["machines"][0].as_str().unwrap().to_owned())
    });
    let reason = format!("{waiting} waits for labform to give it a host");
    lab.run(&["status"]).says(&reason).says("labform apply");
    lab.run(&["doctor"]).says(&reason);

    // CAPMOX would give the machine up for good, so it waits for the memory.
    lab.pve.control("PUT", "/guests/500", json!({"node": "pve-b", "config": {"memory": 62 * 1024}}));
    holds(&lab.plan()["steps"][0]["waiting"], "pve-b has 2 GiB of memory to spare and needs 4");
    lab.pve.control("PUT", "/guests/500", json!({"node": "pve-b", "config": {"memory": 1024}}));

    let mut watch = lab.spawn(&["watch"]);
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
    assert!(!lab.run(&["doctor"]).to_string().contains("no `labform watch` runs"));
    let broken = machine_on(&lab, "pve-a");
    without_majority(&lab, || {
        repair(&lab, &broken);
        eventually("the machine is gone", || lab.kube.find("Machine", &broken).is_none());
        assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
    });
    watch.stop(Signal::TERM).exits(0);
}

#[test]
#[ignore = "slow"]
fn a_kill_after_each_write_of_a_rollout_or_a_move_changes_nothing() {
    let lab = TestLab::running(LAB, &[]);
    lab.edit("memory: 4Gi", "memory: 6Gi");
    without_majority(&lab, || assert!(apply_with_kills(&lab) >= 5));
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");

    let staying = ["pve-a", "pve-c"].map(|host| machine_on(&lab, host));
    lab.edit("[pve-a, pve-b, pve-c]", "[pve-a, pve-c, pve-d]");
    without_majority(&lab, || assert!(apply_with_kills(&lab) >= 3));
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "acd");
    assert_eq!(["pve-a", "pve-c"].map(|host| machine_on(&lab, host)), staying);
}

#[test]
fn a_rollout_that_one_host_has_no_room_for_is_refused_before_it_starts() {
    let lab = TestLab::running(LAB, &[]);
    lab.pve.control("PUT", "/guests/500", json!({"node": "pve-c", "config": {"memory": 58 * 1024}}));
    lab.edit("cores: 2", "cores: 4");
    let plan = lab.plan();
    holds(&finding(&plan, "memory-short")["message"], "pve-c has 64 GiB of memory and needs 66");
    assert!(items(&plan["steps"]).iter().all(|step| !step["held"].is_null()), "{plan:#}");
}

#[test]
#[ignore = "slow"]
fn a_lower_count_that_would_leave_a_majority_is_held_until_the_machines_are_chosen() {
    let lab = TestLab::running(&LAB.replace("replicas: 3", "replicas: 5"), &[]);
    lab.wait_for_machines(CONTROL_PLANE, 5);
    let choose = |machine: &str, value: Value| {
        let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": value}}});
        lab.kube.patch("Machine", machine, mark);
    };
    // These stand for the oldest, and leave two on pve-a.
    let first = ["pve-b", "pve-c"].map(|host| machine_on(&lab, host));
    first.iter().for_each(|machine| choose(machine, json!("yes")));
    lab.edit("replicas: 5", "replicas: 3");
    let plan = lab.plan();
    let found = finding(&plan, "control-plane-majority");
    holds(&found["message"], "would leave 2 of the 3 control-plane machines on pve-a");
    assert_eq!(plan["loses"], 0);

    first.iter().for_each(|machine| choose(machine, Value::Null));
    let named = found["fix"].as_str().unwrap().split(' ').filter(|word| word.starts_with(CONTROL_PLANE));
    named.for_each(|machine| choose(machine, json!("yes")));
    without_majority(&lab, || _ = apply_until_healthy(&lab));
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
}

#[test]
#[ignore = "slow"]
fn a_repair_is_placed_while_the_manifest_is_refused() {
    let lab = TestLab::running(&LAB.replace("template: old", "template: new"), &[]);
    for (from, to) in [("endpoint: 192.0.2.30", "endpoint: 192.0.2.29"), ("template: new", "template: old")] {
        lab.edit(from, to);
        let old = machine_on(&lab, "pve-b");
        repair(&lab, &old);
        eventually("its replacement is placed", || {
            lab.run(&["apply", "--yes"]).exits(1);
            vms(&lab, CONTROL_PLANE).get("pve-b").filter(|names| !names.contains(&old)).map(drop)
        });
        lab.edit(to, from);
        assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
    }
}
