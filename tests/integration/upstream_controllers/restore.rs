//! A management cluster is destroyed with its etcd, and the real controllers of a new one take the same VMs over.

use serde_json::{Value, json};

use super::changes::{change, healthy, with_external_etcd};
use super::real_lab::RealLab;
use super::{CONTROL_PLANE, isolated, programs};
use crate::backup::{addresses, back_up, restore, vms};
use crate::support::*;

const WORKERS: &str = "lab1-workers";

fn manifest() -> String {
    with_external_etcd(ONE_NODE).replace("proxmox:\n", "proxmox:\n  credentialsSecret: capmox\n")
}

/// A lab with two workers, and the management cluster that it is about to lose.
fn running_lab() -> (RealLab, Sandbox) {
    let dir = scratch();
    let old = Sandbox::start(&dir, &mut Sandbox::command(&dir, &["--no-controllers"]));
    let mut real = healthy(RealLab::start_on(&old, &manifest(), &manifest()));
    real.lab.kube.scale("MachineDeployment", WORKERS, 2);
    real.wait_for_nodes(WORKERS, 2);
    (real, old)
}

fn replace_management_cluster(real: &mut RealLab, mut old: Sandbox) {
    real.programs.clear();
    real.lab.move_to(Sandbox::shared());
    real.programs = programs::start_controllers(&real.lab, false);
    restore(&real.lab, &[]).exits(1).says("old-cluster-running");
    old.process.stop(Signal::TERM);
    assert_eq!(real.lab.kube.names("Cluster"), [""; 0]);
}

/// What CAPMOX and labform have asked Proxmox to clone, start, stop or destroy.
fn vm_operations(real: &RealLab, mark: Mark) -> Vec<String> {
    let mut writes = real.lab.writes_since(mark);
    writes.retain(|write| write.contains("/clone") || write.contains("/status/") || write.starts_with("DELETE"));
    writes
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_new_management_cluster_takes_over_every_vm_and_then_resizes() {
    isolated(|| {
        let (mut real, old) = running_lab();
        let secrets = |real: &RealLab| -> Vec<Value> {
            ["lab1-ca", "lab1-sa", "lab1-proxy", "capmox"]
                .map(|name| real.lab.kube.get("Secret", name)["data"].take())
                .into()
        };
        let state =
            |real: &RealLab| (vms(&real.lab), addresses(&real.lab), real.lab.kube.names("Machine"), secrets(real));
        let before = state(&real);
        back_up(&real.lab).exits(0);
        replace_management_cluster(&mut real, old);

        let mark = real.lab.mark();
        restore(&real.lab, &[]).exits(0);
        real.wait_for_nodes(CONTROL_PLANE, 1);
        real.wait_for_nodes(WORKERS, 2);
        real.until("the cluster is available", |real| holds(&real.lab.kube.get("Cluster", "lab1"), "Available"));
        assert_eq!(real.lab.plan()["steps"], json!([]));
        assert!(state(&real) == before, "a VM, an address, a machine or a Secret has changed");
        assert_eq!(vm_operations(&real, mark), [""; 0]);
        for machine in real.lab.kube.list("Machine") {
            assert_eq!(items(&machine["status"]["addresses"]).len(), 2, "{machine:#}");
        }
        assert_eq!(real.lab.run(&["status", "-o", "json"]).exits(0).json()["problems"], json!([]));

        let resized = manifest().replace("memory: 4Gi", "memory: 6Gi").replace("memory: 2Gi", "memory: 3Gi");
        assert_eq!(change(&mut real, &resized), before.2);
        assert_eq!(vms(&real.lab).len(), before.0.len());
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_stale_backup_costs_no_vm_and_the_real_ipam_respects_a_reservation() {
    isolated(|| {
        let (mut real, old) = running_lab();
        back_up(&real.lab).exits(0);
        let saved = real.wait_for_nodes(WORKERS, 2);
        real.lab.kube.scale("MachineDeployment", WORKERS, 3);
        let newer = real.wait_for_nodes(WORKERS, 3).into_iter().find(|name| !saved.contains(name)).unwrap();
        let vmid_of = |real: &RealLab, name: &str| real.booted[name].0["vmid"].to_string();
        let (reused, accepted) = (vmid_of(&real, &saved[0]), vmid_of(&real, &newer));
        let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": "yes"}}});
        real.lab.kube.patch("Machine", &saved[0], mark);
        real.lab.kube.scale("MachineDeployment", WORKERS, 2);
        real.wait_for_nodes(WORKERS, 2);
        let foreign = json!({"node": "pv1-1", "config": {"name": "database"}});
        real.lab.pve.control("PUT", &format!("/guests/{reused}"), foreign);
        let before = vms(&real.lab);
        replace_management_cluster(&mut real, old);

        restore(&real.lab, &[]).exits(3).says(&saved[0]).says("database").says(&newer);
        restore(&real.lab, &["--accept", &accepted]).exits(0);
        // The second of these would get the newer worker's address, if that were free.
        real.lab.kube.scale("MachineDeployment", WORKERS, 3);
        real.wait_for_nodes(WORKERS, 3);
        assert_eq!(real.lab.plan()["steps"], json!([]));
        let after = vms(&real.lab);
        assert!(before.iter().all(|vm| after.contains(vm)), "{before:?} {after:?}");
        let of_vms = real.lab.pve.guests().into_iter().filter_map(|vm| {
            vm["config"]["tags"].as_str()?.split(';').find_map(|tag| tag.strip_prefix("ip_net0_")).map(str::to_owned)
        });
        let mut of_vms: Vec<_> = of_vms.collect();
        of_vms.sort();
        assert_eq!(of_vms, ["192.0.2.31", "192.0.2.32", "192.0.2.33", "192.0.2.34", "192.0.2.35"]);
    });
}
