//! A handover ends at the pool's size, and holds up no other change.

use serde_json::{Value, json};

use super::*;
use crate::faults::proxy::{Fault, Proxy};

#[test]
#[ignore = "slow"]
fn a_rename_undone_halfway_with_maintenance_keeps_the_size_of_the_pool() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 2), (ON_2, 2)]);
    // While the templates are locked no new machine comes up, so no old one is drained.
    let lock_templates = |lock: Value| [101, 9101].map(|vmid| lab.configure(vmid, json!({"lock": lock})));
    lock_templates(json!("backup"));
    rename_workers_to_apps(&lab);
    apply_partly(&lab);
    lock_templates(Value::Null);
    for group in ["lab1-apps-pv1-1", "lab1-apps-pv1-2", ON_1, ON_2] {
        lab.wait_for_machines(group, 2);
    }

    lab.write(HOMELAB);
    start_maintenance(&lab, "pv1-1");
    let plan = lab.run(&["plan", "-o", "json", "--out", "undo.plan"]).exits(0).json();
    let mark = lab.mark();
    lab.run(&["apply", "undo.plan"]).exits(0);
    assert_eq!(lab.kube.names("MachineDeployment"), [ON_1, ON_2]);
    assert_eq!([ON_1, ON_2].map(|group| replicas(&lab, group)), [0, 4]);
    lab.wait_for_machines(ON_2, 4);

    let growth = |step: &Value| step["replicas"]["to"].as_u64()?.checked_sub(step["replicas"]["from"].as_u64()?);
    let shown: u64 = steps(&plan).iter().filter_map(growth).sum();
    let events = lab.audit_events_since(mark);
    let made = events
        .iter()
        .filter(|event| event["objectRef"]["resource"] == "machines" && event["responseStatus"]["code"] == 201);
    assert_eq!((shown, made.count()), (2, 2), "the machines that the plan adds, and those that were made");
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn a_conflict_while_two_successors_are_released_skips_no_step() {
    let three_nodes = HOMELAB
        .replace(
            "    pv1-2: {storage: local-lvm}\n",
            "    pv1-2: {storage: local-lvm}\n    pv1-3: {storage: local-lvm}\n",
        )
        .replace("pv1-2: 9101", "pv1-2: 9101, pv1-3: 9201")
        .replace("pv1-2: {min: 0, max: 12}", "pv1-2: {min: 0, max: 6}\n          pv1-3: {min: 0, max: 6}");
    let lab = TestLab::running(&three_nodes, &[(ON_1, 2), (ON_2, 1)]);
    let last = lab.wait_for_machines(ON_2, 1).remove(0);
    lab.block_drain(&last, true);
    start_maintenance(&lab, "pv1-2");
    lab.edit("memory: 2Gi", "memory: 4Gi");
    let proxy = Proxy::start(&lab);
    let mut apply = lab.launch(&mut proxy.command(&lab, &["apply", "--yes"]));
    eventually("the last machine on pv1-2 is draining", || !running_machines(&lab).contains(&last));

    // From here on, the only write to a successor that is not a server-side apply is its release.
    let target = format!("/machinedeployments/{ON_1}?");
    proxy.spoil(move |seen| {
        let is_release = seen.is_write() && seen.line.contains(&target) && !seen.line.contains("force=true");
        (is_release && seen.repeats == 0).then_some(Fault::Refuse(409))
    });
    lab.block_drain(&last, false);
    apply.wait().exits(0);
    assert_eq!(proxy.spoiled().len(), 1);
    assert_eq!([ON_1, ON_2, "lab1-workers-pv1-3"].map(|group| replicas(&lab, group)), [2, 0, 1]);
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn a_higher_minimum_takes_effect_while_a_drain_hangs() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 2), (ON_2, 2)]);
    let draining = lab.wait_for_machines(ON_1, 2);
    draining.iter().for_each(|machine| lab.block_drain(machine, true));
    start_maintenance(&lab, "pv1-1");
    apply_partly(&lab);
    lab.wait_for_machines(ON_2, 4);
    apply_partly(&lab);
    assert_eq!(replicas(&lab, ON_1), 0);

    lab.edit("pv1-2: {min: 0,", "pv1-2: {min: 7,");
    apply_partly(&lab);
    let min = lab.kube.get("MachineDeployment", ON_2)["metadata"]["annotations"][MIN_SIZE].take();
    assert_eq!((min, replicas(&lab, ON_2)), (json!("7"), 7));
    lab.wait_for_machines(ON_2, 7);

    draining.iter().for_each(|machine| lab.block_drain(machine, false));
    lab.apply();
    assert_eq!([ON_1, ON_2].map(|group| lab.machines(group).len()), [0, 7]);
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn an_upgrade_does_not_wait_for_an_emptied_node_that_is_off() {
    let newer = "templates:\n  ubuntu-136: {kubernetes: v1.36.1, vmids: {pv1-1: 136, pv1-2: 9163}, copyFrom: pv1-1}\n";
    let lab = TestLab::with(HOMELAB).hardware(&HOMELAB.replace("templates:\n", newer)).start();
    lab.pve.control("PATCH", "/settings", json!({"extraVotes": 1}));
    lab.apply();
    for (group, count) in [(ON_1, 2), (ON_2, 1)] {
        lab.kube.scale("MachineDeployment", group, count);
        lab.wait_for_machines(group, count as usize);
    }
    start_maintenance(&lab, "pv1-2");
    lab.apply();
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);

    lab.edit("templates:\n", newer);
    lab.edit("template: ubuntu-135", "template: ubuntu-136");
    let report = apply_partly(&lab).json();
    let control_plane = step(&report, "update", "KubeadmControlPlane");
    assert_eq!(control_plane["outcome"], "done", "{}", control_plane["reason"]);
    eventually("only the copy to pv1-2 and its empty group wait", || {
        let is_on_pv1_2 = |step: &Value| step["name"] == "9163" || step["name"].as_str().unwrap().starts_with(ON_2);
        steps(&apply_partly(&lab).json()).iter().all(|step| step["outcome"] == "done" || is_on_pv1_2(step))
    });
    for (group, count) in [(CONTROL_PLANE, 1), (ON_1, 3)] {
        lab.wait_for_machines(group, count);
        assert!(lab.machines(group).iter().all(|machine| machine["spec"]["version"] == "v1.36.1"), "{group}");
    }

    lab.pve.control("POST", "/nodes/pv1-2/up", Value::Null);
    lab.apply();
    assert_converged(&lab);
}
