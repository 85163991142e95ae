//! The plan names and counts every machine that goes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::proxmox_scene::finding;

fn names(list: &Value) -> BTreeSet<String> {
    serde_json::from_value(list.clone()).unwrap_or_else(|_| panic!("{list} is not a list of machines"))
}

/// Plans, applies, and checks both forms of the plan against the machines that went.
#[track_caller]
fn assert_names_what_goes(lab: &TestLab, count: usize, closing_words: &str) {
    let (before, plan, text) = (running_machines(lab), lab.plan(), lab.run(&["plan"]).exits(0));
    lab.apply();
    let gone = &before - &running_machines(lab);
    assert_eq!(gone.len(), count, "{gone:?}");

    let named = steps(&plan).iter().flat_map(|step| &names(&step["replaces"]) | &names(&step["deletes"]));
    assert_eq!(named.collect::<BTreeSet<_>>(), gone, "the machines in the plan, and those that went");
    let by_step: u64 = steps(&plan).iter().map(|step| step["loses"].as_u64().unwrap()).sum();
    assert_eq!((&plan["loses"], by_step), (&json!(count), count as u64));
    assert!(gone.iter().all(|machine| text.stdout.contains(machine)), "{text}");
    assert!(text.stdout.lines().last().unwrap().contains(closing_words), "{text}");
}

#[test]
#[ignore = "slow"]
fn a_rename_with_a_new_control_plane_names_the_drained_and_the_replaced() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 2), (ON_2, 3)]);
    rename_workers_to_apps(&lab);
    lab.edit("memory: 4Gi", "memory: 6Gi");
    assert_names_what_goes(&lab, 6, "replaces 1 machine; drains 5 machines");
}

#[test]
#[ignore = "slow"]
fn maintenance_names_the_machines_that_it_drains() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 1), (ON_2, 3)]);
    start_maintenance(&lab, "pv1-2");
    assert_names_what_goes(&lab, 3, "drains 3 machines");
}

#[test]
#[ignore = "slow"]
fn a_partial_scale_down_names_the_candidates_and_says_how_many_go() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 3)]);
    let machines = BTreeSet::from_iter(lab.wait_for_machines(ON_2, 3));
    lab.edit("max: 12", "max: 1");
    let (plan, text) = (lab.plan(), lab.run(&["plan"]).exits(0));
    let scale = step(&plan, "scale", "MachineDeployment");
    assert_eq!(json!([scale["deletes"], scale["loses"], plan["loses"]]), json!([null, 2, 2]));
    assert_eq!(names(&scale["candidates"]), machines);
    assert!(machines.iter().all(|machine| text.stdout.contains(machine)), "{text}");

    lab.apply();
    assert!(machines.contains(&lab.wait_for_machines(ON_2, 1)[0]));
}

#[test]
#[ignore = "slow"]
fn a_rollout_that_the_host_has_no_memory_for_is_held() {
    let lab = TestLab::running(HOMELAB, &[(ON_1, 6)]);
    let spec = || lab.kube.get("MachineDeployment", ON_1)["spec"].take();
    let before = (spec(), running_machines(&lab));
    lab.edit("memory: 2Gi", "memory: 20Gi");
    let plan = lab.plan();
    let is_error = |found: &Value| found["code"] == "memory-short" && found["severity"] == "error";
    assert!(plan["diagnostics"].as_array().unwrap().iter().any(is_error), "only {}", finding(&plan, "memory-short"));
    let rollout = steps(&plan).iter().find(|step| step["name"] == ON_1 && step["rollout"] == true).unwrap();
    assert!(rollout["held"].is_string(), "{rollout:#}");

    lab.run(&["apply", "--yes"]).exits(1);
    assert_eq!((spec(), running_machines(&lab)), before);
}
