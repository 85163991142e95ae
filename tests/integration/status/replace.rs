//! `replace`.

use serde_json::{Value, json};

use super::{running, status};
use crate::support::{HOMELAB, ON_1, ON_2, TestLab, eventually};

fn replace(lab: &TestLab, target: &str) -> Value {
    lab.run(&["replace", target, "--yes", "--wait", "healthy", "-o", "json"]).exits(0).json()
}

/// Creation times are whole seconds, and a machine as young as the request stays.
fn let_a_second_pass(lab: &TestLab) {
    let created = |machine: &Value| machine["metadata"]["creationTimestamp"].as_str()?.parse::<jiff::Timestamp>().ok();
    let youngest = lab.kube.list("Machine").iter().filter_map(created).max().unwrap();
    eventually("a second has passed", || jiff::Timestamp::now().as_second() > youngest.as_second());
}

#[test]
#[ignore = "slow"]
fn one_worker_goes_while_watch_holds_the_lease_and_only_when_approved() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let before = lab.wait_for_machines(ON_2, 2);
    let mark = lab.mark();
    lab.run(&["replace", &before[0]]).exits(1).says(&before[0]).says("replaces 1 machine").says("pass --yes");
    lab.run(&["replace", ON_1, "--yes"]).exits(1).says("has no machine to replace");
    lab.run(&["replace", "workers", "--yes"]).exits(1).says("clusters.lab1.pools.workers");
    assert_eq!(lab.writes_since(mark), [""; 0]);

    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("converged");
    let writer = status(&lab)["writer"].take();
    assert_eq!(replace(&lab, &before[0])["steps"][0]["replaces"], json!([before[0]]));
    let after = lab.wait_for_machines(ON_2, 2);
    assert!(!after.contains(&before[0]) && after.contains(&before[1]), "{after:?}");
    assert!(writer.is_string() && status(&lab)["writer"] == writer);
    let repeated = lab.run(&["replace", &before[0], "--yes"]).exits(1).says("there is no machine");
    assert!(!repeated.stderr.contains("did you mean"), "{repeated}");

    lab.run(&["pause", "lab1"]).exits(0);
    lab.run(&["replace", &before[1], "--yes"]).exits(3).says("is paused");
    assert!(lab.kube.get("Machine", &before[1])["metadata"]["deletionTimestamp"].is_null());
}

#[test]
#[ignore = "slow"]
fn a_lone_control_plane_machine_is_rolled_and_never_deleted() {
    let lab = running(HOMELAB);
    let old = lab.wait_for_machines("lab1-control-plane", 1).remove(0);
    let_a_second_pass(&lab);
    let mark = lab.mark();
    assert_eq!(replace(&lab, &old)["steps"][0]["replaces"], json!([old]));
    let writes = lab.writes_since(mark);
    assert!(writes.len() == 1 && writes[0].contains("/kubeadmcontrolplanes/"), "{writes:?}");
    assert_ne!(lab.wait_for_machines("lab1-control-plane", 1), [old]);
    assert_eq!(lab.plan()["steps"], json!([]));
}

#[test]
#[ignore = "slow"]
fn machines_that_are_behind_are_named_and_go_by_the_printed_command() {
    let manifest =
        HOMELAB.replace("        disk: 20Gi\n", "        disk: 20Gi\n        rollout: {strategy: onDelete}\n");
    let lab = TestLab::running(&manifest, &[(ON_2, 2)]);
    let old = lab.wait_for_machines(ON_2, 2);
    lab.edit("memory: 2Gi", "memory: 3Gi");
    lab.apply();
    let behind = status(&lab)["problems"][0].take();
    assert_eq!((&behind["code"], &behind["machines"]), (&json!("machines-behind"), &json!(old)));
    lab.run(&["status", "--lab", lab.name()]).exits(0).says("2 machines behind");

    let_a_second_pass(&lab);
    replace(&lab, behind["remedies"][0]["lines"][1].as_str().unwrap().strip_prefix("labform replace ").unwrap());
    assert!(lab.wait_for_machines(ON_2, 2).iter().all(|name| !old.contains(name)));
    assert_eq!(status(&lab)["problems"], json!([]));
}
