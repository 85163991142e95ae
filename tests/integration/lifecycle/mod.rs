//! A cluster outlives a reboot, a year and a dead host.

mod certificates;
mod dead_host;
mod power;
mod stages;
mod vms;

use serde_json::{Value, json};

use crate::faults::proxy::{Fault, Proxy};
use crate::support::*;

const CONTROL_PLANE: &str = "lab1-control-plane";

/// Cuts the power of these hosts, and waits until every machine is available again.
#[track_caller]
pub fn reboot_and_recover(lab: &TestLab, hosts: &[&str]) {
    let available = || lab.kube.list("Machine").iter().filter(|machine| is_available(machine)).count();
    let machines = available();
    hosts.iter().for_each(|host| switch(lab, host, "down"));
    eventually("no machine is available", || available() == 0);
    hosts.iter().for_each(|host| switch(lab, host, "up"));
    eventually("all machines are available", || available() == machines);
}

/// Kills `apply` after each of its writes to Kubernetes, until a run has none left to make. Returns how often.
pub fn apply_with_kills(lab: &TestLab) -> usize {
    let (proxy, mut last_writes) = (Proxy::start(lab), Vec::new());
    for kills in 0..60 {
        proxy.spoil(|seen| {
            (seen.is_write() && !seen.line.contains("/leases") && !seen.line.contains("/events")).then_some(Fault::Hang)
        });
        let mut run = lab.launch(&mut proxy.command(lab, &["apply", "--yes"]));
        eventually("a write comes, or the run ends", || !proxy.spoiled().is_empty() || !run.is_running());
        if !run.is_running() {
            run.wait().exits(0);
            return kills;
        }
        last_writes.extend(proxy.spoiled());
    }
    panic!("apply gets nowhere: {last_writes:#?}")
}

fn switch(lab: &TestLab, host: &str, state: &str) {
    lab.pve.control("POST", &format!("/nodes/{host}/{state}"), Value::Null);
}

fn is_available(machine: &Value) -> bool {
    let mut conditions = machine["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Available" && condition["status"] == "True")
}

fn vmid(lab: &TestLab, machine: &str) -> u32 {
    lab.kube.get("ProxmoxMachine", machine)["spec"]["virtualMachineID"].as_u64().unwrap() as u32
}

fn steps(plan: &Value) -> &[Value] {
    plan["steps"].as_array().unwrap()
}

#[track_caller]
fn step_on<'a>(plan: &'a Value, kind: &str, name: &str) -> &'a Value {
    let found = steps(plan).iter().find(|step| step["kind"] == kind && step["name"] == name);
    found.unwrap_or_else(|| panic!("no step on {kind} {name} in {plan:#}"))
}

#[track_caller]
fn assert_converged(lab: &TestLab) {
    assert_eq!(lab.plan()["steps"], json!([]));
}
