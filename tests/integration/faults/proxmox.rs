//! A Proxmox that is dead, silent or slow.

use serde_json::{Value, json};

use super::trial::Trial;
use crate::support::*;

#[test]
#[ignore = "slow"]
fn a_dead_node_delays_only_its_own_pool() {
    let trial = Trial::new();
    let lab = &trial.lab;
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("update MachineDeployment lab1-rolled");
    trial.drift_is_repaired();
    assert_eq!(lab.kube.find("MachineDeployment", "lab1-fresh"), None);
    lab.pve.control("POST", "/nodes/pv1-2/up", Value::Null);
    trial.ends_as_planned();
}

#[test]
#[ignore = "slow"]
fn while_proxmox_is_silent_or_failing_drift_is_repaired_and_no_machine_is_made() {
    let trial = Trial::new();
    let lab = &trial.lab;
    let (templates, mut watch) = (lab.kube.names("ProxmoxMachineTemplate"), None);
    for fault in [json!("hang"), json!("reset"), json!({"reply": {"status": 500}})] {
        lab.fault(json!({"times": 0, "do": fault}));
        watch.get_or_insert_with(|| lab.spawn(&["watch"]));
        eventually("it has met the fault", || lab.faulted_request().is_some() && trial.steady_max() == "5");
        trial.drift_is_repaired();
    }
    assert!(lab.kube.names("ProxmoxMachineTemplate").iter().all(|name| templates.contains(name)));
    lab.clear_faults();
    trial.ends_as_planned();
}

#[test]
#[ignore = "slow"]
fn a_node_that_is_slower_than_a_pass_waits_still_gets_its_pool() {
    let trial = Trial::new();
    trial.lab.fault(json!({"path": "/nodes/pv1-2/network", "times": 0, "do": {"delayMs": 2500}}));
    let _watch = trial.lab.spawn(&["watch"]);
    trial.ends_as_planned();
    assert!(trial.lab.faulted_request().is_some());
}
