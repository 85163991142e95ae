//! A control plane across hosts that share no storage.

mod hosts;
mod rollouts;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::proxmox_scene::{finding, holds};
use crate::support::{Output, Signal, THREE_HOSTS, TestLab, eventually, items};

const CONTROL_PLANE: &str = "prod-control-plane";

/// Four hosts, of which the control plane lists three.
const LAB: &str = "\
version: 1
name: trio
proxmox:
  nodes:
    pve-a: {storage: local-zfs}
    pve-b: {storage: local-zfs}
    pve-c: {storage: local-lvm}
    pve-d: {storage: local-lvm}
templates:
  old: {kubernetes: v1.34.2, vmids: {pve-a: 9001, pve-b: 9002, pve-c: 9003, pve-d: 9004}}
  new: {kubernetes: v1.35.2, vmids: {pve-a: 9101, pve-b: 9102, pve-c: 9103, pve-d: 9104}}
clusters:
  prod:
    template: old
    network: {bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.31-60}
    controlPlane:
      endpoint: 192.0.2.30
      replicas: 3
      nodes: [pve-a, pve-b, pve-c]
      cores: 2
      memory: 4Gi
      disk: 32Gi
";

/// The names of the control plane's VMs, by host.
fn vms(lab: &TestLab, control_plane: &str) -> BTreeMap<String, Vec<String>> {
    let mut vms: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for vm in lab.pve.guests().iter().filter(|vm| vm["running"] == true) {
        let name = vm["config"]["name"].as_str().unwrap();
        if name.starts_with(control_plane) {
            vms.entry(vm["node"].as_str().unwrap().to_owned()).or_default().push(name.to_owned());
        }
    }
    vms
}

/// Once all is well, the last letter of each control-plane VM's host.
#[track_caller]
pub fn settled_hosts(lab: &TestLab, control_plane: &str) -> String {
    lab.wait_for_machines(control_plane, 3);
    assert_eq!(lab.plan()["steps"], json!([]));
    vms(lab, control_plane).iter().map(|(host, names)| host[host.len() - 1..].repeat(names.len())).collect()
}

#[track_caller]
fn machine_on(lab: &TestLab, host: &str) -> String {
    vms(lab, CONTROL_PLANE)[host][0].clone()
}

/// Fails if one host ever runs most of the control plane's VMs meanwhile. Returns the fewest and the most that ran.
fn without_majority(lab: &TestLab, change: impl FnOnce()) -> (usize, usize) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    let look = || {
        let (mut fewest, mut most) = (usize::MAX, 0);
        while !is_over.load(Ordering::Relaxed) {
            let vms = vms(lab, CONTROL_PLANE);
            let total: usize = vms.values().map(Vec::len).sum();
            assert!(vms.values().all(|names| names.len() * 2 <= total), "one host has a majority: {vms:?}");
            (fewest, most) = (fewest.min(total), most.max(total));
            thread::sleep(Duration::from_millis(10));
        }
        (fewest, most)
    };
    thread::scope(|scope| {
        let (observer, end) = (scope.spawn(look), SetOnDrop(&is_over));
        change();
        drop(end);
        observer.join().unwrap()
    })
}

/// The machines that the steps which are not held name.
pub fn named(plan: &Value) -> Vec<String> {
    let steps = items(&plan["steps"]).iter().filter(|step| step["held"].is_null());
    let machines = steps.flat_map(|step| items(&step["machines"]));
    let mut names: Vec<String> = machines.map(|machine| machine["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[track_caller]
fn apply_until_healthy(lab: &TestLab) -> Output {
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0)
}

#[test]
fn the_example_converges_with_one_machine_on_each_host_from_its_own_template_and_storage() {
    let lab = TestLab::start(THREE_HOSTS);
    lab.run(&["plan"])
        .exits(0)
        .says("from 9001, 9002 and 9003")
        .says("spread the new machines over pve-a, pve-b and pve-c");
    // It stays until the last machine has its host.
    lab.apply().says("on pve-c, as a clone of 9003");
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
    let config =
        |name: &str| lab.pve.guests().into_iter().find(|vm| vm["config"]["name"] == name).unwrap()["config"].take();
    for (host, template, storage) in
        [("pve-a", 9001, "local-zfs:"), ("pve-b", 9002, "local-zfs:"), ("pve-c", 9003, "local-lvm:")]
    {
        let name = machine_on(&lab, host);
        assert_eq!(lab.kube.get("ProxmoxMachine", &name)["spec"]["templateID"], template);
        holds(&config(&name)["scsi0"], storage);
    }
    let worker = config(&lab.wait_for_machines("prod-data-pve-b", 1)[0]);
    holds(&worker["scsi1"], "size=100G");
    holds(&worker["net1"], "bridge=vmbr1");

    lab.kube.scale("MachineDeployment", "prod-gpu-pve-c", 1);
    let gpu = config(&lab.wait_for_machines("prod-gpu-pve-c", 1)[0]);
    holds(&gpu["hostpci0"], "mapping=gpu");
    holds(&gpu["cpu"], "host");
}
