//! labform's objects, through the real cloud-init, containerd, kubeadm, kubelet and etcd.
//! See docs/contributing/verification.md.

mod bake;
mod devices;
mod management;
pub mod specimen;
mod user_data;

use std::fs;
use std::time::Instant;

use serde_json::Value;
use user_data::{Machine, Objects};

use crate::support::guests::{Guest, Host};
use crate::support::isolation::isolated;
use crate::support::*;

const CONTROL_PLANE: Machine = Machine {
    name: "lab1-control-plane-aaaaa",
    uuid: "0b7e3c52-6f1d-4a89-9c40-5d2e8f716a31",
    group: "lab1-control-plane",
    vmid: 102,
    lease: 0,
};
const WORKER: Machine = Machine {
    name: "lab1-workers-bbbbb-ccccc",
    uuid: "e4a19d07-82c3-4b5e-a6f8-13c97b0d2e64",
    group: "lab1-workers",
    vmid: 103,
    lease: 1,
};

fn render(manifest: &str) -> Objects {
    let dir = scratch();
    fs::write(dir.join("lab.yaml"), manifest).unwrap();
    Objects(documents(&Running::start(&mut labform(&dir, &["render"])).wait().exits(0).stdout))
}

/// CAPMOX gives up on a machine whose `cloud-init status` exits with anything but 0, as it does after a warning.
fn assert_comes_up(guest: &Guest) {
    let started = Instant::now();
    guest.wait_for_cloud_init().exits(0).says("status: done");
    eprintln!("VM {}: cloud-init ended after {} s", guest.vmid(), started.elapsed().as_secs());
}

/// The Node, once its kubelet has reported since `since` and it has no taint for being new.
fn ready_node(control_plane: &Guest, name: &str, since: jiff::Timestamp) -> Value {
    eventually(&format!("{name} is ready"), || {
        let get = |args: &[&str]| serde_json::from_str::<Value>(&control_plane.kubectl(args).stdout).ok();
        let lease = get(&["get", "lease", name, "--namespace=kube-node-lease", "--output=json"])?;
        let node = get(&["get", "node", name, "--output=json"])?;
        let is_new = items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready");
        let renewed: jiff::Timestamp = lease["spec"]["renewTime"].as_str()?.parse().ok()?;
        (holds(&node, "Ready") && !is_new && renewed > since).then_some(node)
    })
}

fn internal_addresses(node: &Value) -> Vec<&Value> {
    let internal = items(&node["status"]["addresses"]).iter().filter(|entry| entry["type"] == "InternalIP");
    internal.map(|entry| &entry["address"]).collect()
}

#[test]
#[ignore = "needs root, runc, QEMU and the guests' files, in LABFORM_GUEST"]
fn a_control_plane_and_workers_boot_as_declared_and_return_after_a_power_cut() {
    isolated(&[], || {
        let (objects, host) = (render(&devices::added_to(&specimen::manifest())), Host::start("192.0.2.1/24", None));
        let started = jiff::Timestamp::now();
        let mut control_plane = host.boot(objects.vm(&CONTROL_PLANE), &objects.first_control_plane(&CONTROL_PLANE));
        assert_comes_up(&control_plane);
        let join = control_plane.exec(&["kubeadm", "token", "create", "--print-join-command"]).exits(0).stdout;
        let ["kubeadm", "join", "192.0.2.30:6443", _, token, _, ca_hash] =
            join.split_whitespace().collect::<Vec<_>>()[..]
        else {
            panic!("{join}")
        };
        let emulated = devices::boot(&host, &objects, token, ca_hash);
        let mut worker = host.boot(objects.vm(&WORKER), &objects.worker(&WORKER, token, ca_hash));
        assert_comes_up(&worker);

        specimen::assert_text_arrived(&control_plane);
        specimen::assert_text_arrived(&worker);
        let first = ready_node(&control_plane, CONTROL_PLANE.name, started);
        assert_eq!(first["spec"]["providerID"], format!("proxmox://{}", CONTROL_PLANE.uuid));
        assert_eq!(first["spec"]["taints"][0]["key"], "node-role.kubernetes.io/control-plane");
        let node = ready_node(&control_plane, WORKER.name, started);
        specimen::assert_worker_is_as_declared(&node, objects.of(&WORKER, "MachineDeployment"), WORKER.uuid);
        assert_eq!(internal_addresses(&first), ["192.0.2.31", "2001:db8::31"]);
        assert_eq!(internal_addresses(&node), ["192.0.2.32", "2001:db8::32"]);
        assert_eq!(items(&node["spec"]["podCIDRs"]).len(), 2);
        devices::assert_in_use(emulated, &control_plane, started);

        [&mut control_plane, &mut worker].into_iter().for_each(Guest::power_off);
        let cut = jiff::Timestamp::now();
        [&mut control_plane, &mut worker].into_iter().for_each(Guest::power_on);
        [&control_plane, &worker].into_iter().for_each(assert_comes_up);
        for (name, before) in [(CONTROL_PLANE.name, first), (WORKER.name, node)] {
            assert_eq!(ready_node(&control_plane, name, cut)["metadata"]["uid"], before["metadata"]["uid"]);
        }
    });
}

/// Shows that the check of `cloud-init status` can fail, for a mere warning too.
#[test]
#[ignore = "needs root, runc, QEMU and the guests' files, in LABFORM_GUEST"]
fn cloud_init_reports_a_failed_command_and_a_warning() {
    isolated(&[], || {
        let host = Host::start("192.0.2.1/24", None);
        for (command, more, code) in [("exit 3", "", 1), ("exit 0", "unknown_key: 1\n", 2)] {
            let objects = render(&ONE_NODE.replace("min: 0", &format!("bootstrap: {{preCommands: [{command}]}}")));
            let mut seed = objects.worker(&WORKER, "", "");
            seed.user_data += more;
            host.boot(objects.vm(&WORKER), &seed).wait_for_cloud_init().exits(code);
        }
    });
}
