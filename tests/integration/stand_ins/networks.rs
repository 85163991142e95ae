//! More network devices, their pools, and IPv6.

use super::*;

fn pool(addresses: &str) -> Value {
    let spec = json!({"addresses": [addresses], "prefix": 64});
    json!({"kind": "InClusterIPPool", "metadata": {"name": "storage"}, "spec": spec})
}

/// A lab with one worker, whose second device is as given.
fn lab_with_device(device: &Value) -> TestLab {
    let lab = TestLab::start(&ONE_NODE.replace("    resourcePool: lab1\n", "").replace("min: 0", "min: 1"));
    for mut object in documents(&lab.run(&["render"]).exits(0).stdout) {
        let is_for_workers = object["metadata"]["name"].as_str().unwrap().starts_with(WORKERS);
        if object["kind"] == "ProxmoxMachineTemplate" && is_for_workers {
            let devices = &mut object["spec"]["template"]["spec"]["network"]["networkDevices"];
            devices.as_array_mut().unwrap().push(device.clone());
        }
        lab.kube.apply(&object);
    }
    lab
}

fn addresses(lab: &TestLab, machine: &str) -> Vec<Value> {
    let machine = lab.kube.get("Machine", machine);
    let internal = items(&machine["status"]["addresses"]).iter().filter(|entry| entry["type"] == "InternalIP");
    internal.map(|entry| entry["address"].clone()).collect()
}

#[test]
fn a_second_device_waits_for_its_pool_which_then_keeps_the_address_while_it_is_in_use() {
    let reference = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "storage"});
    let device = json!({"name": "net1", "bridge": "vmbr0", "vlan": 20, "mtu": 9000, "ipPoolRef": [reference]});
    let lab = lab_with_device(&device);
    wait_for_stuck_vm(&lab, "WaitingForStaticIPAllocation");
    assert_eq!(lab.pve.guests().pop().unwrap()["running"], false);
    lab.kube.apply(&pool("2001:db8:1::31-2001:db8:1::40"));
    let worker = lab.wait_for_machines(WORKERS, 1).remove(0);
    let lease = lab.kube.get("IPAddress", &format!("{worker}-net1-00-inet"))["spec"].take();
    assert_eq!((&lease["address"], &lease["gateway"]), (&json!("2001:db8:1::31"), &Value::Null));
    assert_eq!(addresses(&lab, &worker), ["192.0.2.32"]);
    let option = vm_of(&lab, &worker)["config"]["net1"].take();
    assert_eq!(option.as_str().unwrap().split_once(',').unwrap().1, "bridge=vmbr0,mtu=9000,tag=20");

    let shrunk = lab.kube.try_apply(&pool("2001:db8:1::32-2001:db8:1::40"), "fieldManager=harness");
    assert_eq!(shrunk.status, 422, "{shrunk:?}");
    lab.kube.apply(&pool("2001:db8:1::31-2001:db8:1::32"));
    let deleted = lab.kube.request("DELETE", &lab.kube.path("InClusterIPPool", "storage"), &Value::Null);
    assert_eq!(deleted.status, 422, "{deleted:?}");
    let anyway = json!({"ipam.cluster.x-k8s.io/skip-validate-delete-webhook": ""});
    lab.kube.patch("InClusterIPPool", "storage", json!({"metadata": {"annotations": anyway}}));
    lab.kube.delete("InClusterIPPool", "storage");
    assert_eq!(lab.kube.names("InClusterIPPool"), ["storage"]);
    lab.kube.scale("MachineDeployment", WORKERS, 0);
    eventually("the pool is gone", || lab.kube.list("InClusterIPPool").is_empty());
}

#[test]
fn a_vm_that_cannot_start_is_kept_and_tried_again() {
    let lab = lab_with_device(&json!({"name": "net1", "bridge": "vmbr9"}));
    assert_eq!(wait_for_stuck_vm(&lab, "WaitingForVMPowerUp")["message"], "qmstart: bridge 'vmbr9' does not exist");
    let vm = lab.pve.guests().pop().unwrap();
    let worker = vm["config"]["name"].as_str().unwrap();
    edit_vm(&lab, worker, json!({"config": {"net1": null}}));
    assert_eq!(lab.wait_for_machines(WORKERS, 1), [worker]);
    assert_eq!(vm_of(&lab, worker)["config"]["smbios1"], vm["config"]["smbios1"]);
}

#[test]
fn ipv6_reaches_new_machines_only() {
    let lab = running_lab(ONE_NODE);
    let ipv6 = json!({"addresses": ["2001:db8::31-2001:db8::40"], "prefix": 64, "gateway": "2001:db8::1"});
    lab.kube.patch("ProxmoxCluster", "lab1", json!({"spec": {"ipv6Config": ipv6}}));
    eventually("the cluster has both pools", || {
        items(&lab.kube.get("ProxmoxCluster", "lab1")["status"]["inClusterIPPoolRef"]).len() == 2
    });
    lab.kube.scale("MachineDeployment", WORKERS, 1);
    let worker = lab.wait_for_machines(WORKERS, 1).remove(0);
    assert_eq!(addresses(&lab, &worker), ["192.0.2.32", "2001:db8::31"]);
    let lease = lab.kube.get("IPAddress", &format!("{worker}-net0-01-inet"));
    assert_eq!(lease["spec"]["poolRef"]["name"], "lab1-v6-icip");
    assert_eq!(addresses(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]), ["192.0.2.31"]);
}
