//! A control plane across hosts that share no storage, with the variants and the second network of `three-hosts.yaml`.

use std::collections::BTreeSet;

use serde_json::json;

use super::booted::{etcd_members, host};
use super::changes::{change_watched, healthy_lab, with_external_etcd};
use super::isolated;
use super::real_lab::RealLab;
use crate::support::guests::kubernetes_version;
use crate::support::*;

const CONTROL_PLANE: &str = "prod-control-plane";
const ONE_PER_HOST: [&str; 3] =
    ["pve-a local-zfs from pve-a/9001", "pve-b local-zfs from pve-b/9002", "pve-c local-lvm from pve-c/9003"];

fn host_of(real: &RealLab, machine: &str) -> String {
    real.booted[machine].0["node"].as_str().unwrap().to_owned()
}

/// Each control-plane VM's host, storage and template.
fn places(real: &mut RealLab) -> Vec<String> {
    let machines = real.wait_for_nodes(CONTROL_PLANE, 3);
    assert_eq!(running_hosts(real).unwrap().len(), 3);
    let place = |name: &String| {
        let storage = real.booted[name].0["config"]["scsi0"].as_str().unwrap().split(':').next().unwrap();
        format!("{} {storage} from {}", host_of(real, name), real.source_of(name))
    };
    Vec::from_iter(machines.iter().map(place).collect::<BTreeSet<_>>())
}

/// The host of each of the control plane's members, if that can be told now.
type Census = fn(&RealLab) -> Option<Vec<String>>;

/// Without guests, each control-plane VM that runs counts as a member.
fn running_hosts(real: &RealLab) -> Option<Vec<String>> {
    let mut vms = real.lab.pve.guests();
    vms.retain(|vm| vm["running"] == true && vm["config"]["name"].as_str().unwrap().starts_with(CONTROL_PLANE));
    Some(vms.iter().map(|vm| vm["node"].as_str().unwrap().to_owned()).collect())
}

fn etcd_hosts(real: &RealLab) -> Option<Vec<String>> {
    let mut guests = real.guests().iter().filter(|(name, _)| name.starts_with(CONTROL_PLANE));
    let members = guests.find_map(|(_, guest)| etcd_members(guest))?;
    Some(members.iter().map(|member| host_of(real, member)).collect())
}

/// Looks at the members once a second, and fails as soon as one host has most of them.
struct Observer {
    census: Census,
    /// The number of members at each look.
    sizes: Vec<usize>,
}

impl Observer {
    fn look(&mut self, real: &RealLab) {
        let Some(hosts) = (self.census)(real) else { return };
        let share = |host: &String| hosts.iter().filter(|other| *other == host).count();
        assert!(hosts.iter().all(|host| 2 * share(host) <= hosts.len()), "one host has a majority: {hosts:?}");
        self.sizes.push(hosts.len());
    }

    /// Returns the smallest and the largest number of members.
    fn finish(self) -> (usize, usize) {
        eprintln!("no host had a majority in {} looks", self.sizes.len());
        (*self.sizes.iter().min().unwrap(), *self.sizes.iter().max().unwrap())
    }
}

/// Applies a manifest that replaces control-plane machines, each after its successor has come. Returns all that went.
#[track_caller]
fn roll(real: &mut RealLab, manifest: &str, census: Census) -> Vec<String> {
    let mut observer = Observer { census, sizes: Vec::new() };
    let gone = change_watched(real, manifest, |real| observer.look(real));
    assert_eq!(observer.finish(), (3, 4));
    gone
}

/// Has the health check replace one machine, while `watch` runs.
fn repair(real: &mut RealLab, census: Census) {
    let (mut observer, mut watch) = (Observer { census, sizes: Vec::new() }, real.lab.spawn(&["watch"]));
    watch.wait_for_output("converged");
    let broken = real.wait_for_nodes(CONTROL_PLANE, 3).remove(1);
    let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}});
    real.lab.kube.patch("Machine", &broken, mark);
    real.until("the machine is replaced", |real| {
        observer.look(real);
        let machines = real.lab.machines(CONTROL_PLANE);
        real.lab.kube.find("Machine", &broken).is_none()
            && machines.iter().filter(|machine| holds(machine, "Available")).count() == 3
    });
    watch.stop(Signal::TERM).exits(0);
    assert_eq!(observer.finish(), (2, 3));
    real.assert_at_rest();
}

fn assert_data_workers_are_as_declared(real: &mut RealLab) -> Vec<String> {
    let (mut workers, mut addresses) = (Vec::new(), BTreeSet::new());
    for (node, template) in [("pve-a", 9011), ("pve-b", 9012)] {
        let worker = real.wait_for_nodes(&format!("prod-data-{node}"), 1).remove(0);
        assert_eq!(real.source_of(&worker), format!("{node}/{template}"));
        let (vm, data) = &real.booted[&worker];
        let [disk, device] = ["scsi1", "net1"].map(|key| vm["config"][key].as_str().unwrap());
        assert!(disk.starts_with("local-zfs:") && disk.contains("size=100G"), "{vm}");
        assert!(device.contains("bridge=vmbr1") && device.contains("mtu=9000"), "{vm}");
        let second = &data.network["network"]["ethernets"]["eth1"];
        assert_eq!((&second["mtu"], &second["routes"]), (&json!(9000), &json!(null)));
        addresses.insert(second["addresses"][0].as_str().unwrap().to_owned());
        workers.push(worker);
    }
    assert_eq!(Vec::from_iter(addresses), ["203.0.113.31/24", "203.0.113.32/24"]);
    workers
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn three_hosts_keep_one_machine_each_through_a_resize_a_minor_upgrade_and_a_repair() {
    isolated(|| {
        let manifest = with_external_etcd(THREE_HOSTS).replace("v1.35.2", "v1.34.3");
        let mut real = healthy_lab(&manifest, THREE_HOSTS);
        assert_eq!(places(&mut real), ONE_PER_HOST);
        for worker in assert_data_workers_are_as_declared(&mut real) {
            let data = &real.booted[&worker].1.user_data;
            assert_eq!(data["mounts"][0][1], "/var/lib/longhorn");
            // cloud-init warns of an empty section, and CAPMOX then gives up on the machine.
            assert!(data["disk_setup"].is_object() && data["fs_setup"].is_array(), "{data:#}");
        }
        real.assert_at_rest();
        // As the manual asks.
        let grant = [("path", "/mapping/pci/gpu"), ("roles", "PVEMappingUser"), ("users", "capmox@pve")];
        real.lab.pve.request("PUT", "/access/acl", &grant).ok();
        real.lab.kube.scale("MachineDeployment", "prod-gpu-pve-c", 1);
        let gpu = real.wait_for_nodes("prod-gpu-pve-c", 1).remove(0);
        assert_eq!(real.source_of(&gpu), "pve-c/9023");
        let config = &real.booted[&gpu].0["config"];
        assert!(config["cpu"] == "host" && config["hostpci0"].as_str().unwrap().contains("mapping=gpu"), "{config}");
        real.lab.kube.scale("MachineDeployment", "prod-gpu-pve-c", 0);
        real.wait_for_nodes("prod-gpu-pve-c", 0);

        let (manifest, old) = (manifest.replace("memory: 4Gi", "memory: 6Gi"), real.wait_for_nodes(CONTROL_PLANE, 3));
        assert_eq!(roll(&mut real, &manifest, running_hosts), old);
        assert_eq!(places(&mut real), ONE_PER_HOST);

        real.lab.pve.control("PUT", "/templates/9101", json!({"node": "pve-a", "storage": "local-zfs"}));
        let edits = [("v1.34.3", "v1.35.2"), ("-a: 90", "-a: 91"), ("-b: 90", "-b: 91"), ("-c: 90", "-c: 91")];
        let manifest = edits.iter().fold(manifest, |text, (from, to)| text.replace(from, to));
        let all = real.lab.kube.names("Machine");
        assert_eq!(roll(&mut real, &manifest, running_hosts), all);
        let upgraded = ONE_PER_HOST.map(|place| place.replace("/90", "/91"));
        assert_eq!(places(&mut real), upgraded);

        repair(&mut real, running_hosts);
        assert_eq!(places(&mut real), upgraded);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn maintenance_moves_one_machine_to_the_fourth_host_also_when_apply_is_killed() {
    isolated(|| {
        let manifest = with_external_etcd(THREE_HOSTS.split_once("    pools:\n").unwrap().0)
            .replace("local-lvm}\n", "local-lvm}\n    pve-d: {storage: local-lvm}\n")
            .replace("pve-c: 9003", "pve-c: 9003, pve-d: 9004")
            .replace("pve-b, pve-c]", "pve-b, pve-c, pve-d]");
        let mut real = healthy_lab(&manifest, &manifest);
        assert_eq!(places(&mut real), ONE_PER_HOST);
        let mut leaving = real.wait_for_nodes(CONTROL_PLANE, 3);
        leaving.retain(|machine| host_of(&real, machine) == "pve-b");
        let manifest = manifest.replace("pve-b: {storage: local-zfs", "pve-b: {storage: local-zfs, maintenance: true");
        real.lab.write(&manifest);
        assert_eq!(real.announced_losses(), leaving);
        let (mut gone, mut apply) = (real.lab.kube.names("Machine"), real.lab.spawn(&["apply", "--yes"]));
        // Unless labform wakes it, Cluster API takes up to ten minutes, which is far longer than this waits.
        eventually("a successor is made", || real.lab.kube.list("ProxmoxMachine").len() == 4);
        apply.stop(Signal::KILL);

        let mut observer = Observer { census: running_hosts, sizes: Vec::new() };
        let mut apply = real.lab.spawn(&["apply", "--yes", "--wait", "healthy", "--timeout", "60m"]);
        real.until("apply has ended", |real| {
            observer.look(real);
            !apply.is_running()
        });
        apply.output().exits(0);
        assert_eq!(observer.finish(), (3, 4));
        real.assert_at_rest();
        gone.retain(|machine| real.lab.kube.find("Machine", machine).is_none());
        assert_eq!(gone, leaving);
        assert_eq!(places(&mut real), [ONE_PER_HOST[0], ONE_PER_HOST[2], "pve-d local-lvm from pve-d/9004"]);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS, and all that booted_machines needs"]
fn with_stacked_etcd_and_no_patch_no_host_has_most_members_during_a_resize_or_a_repair() {
    isolated(|| {
        // A container can mount no disk.
        let manifest = THREE_HOSTS.replace("v1.35.2", &kubernetes_version()).replace(", mount: /var/lib/longhorn", "");
        let host = host("198.51.100.1/24");
        host.add_bridge("vmbr1", "203.0.113.1/24", 9000);
        let mut real = RealLab::with_guests(&manifest, host);
        real.apply(&["--wait", "healthy", "--timeout", "60m"]);
        assert_eq!(places(&mut real), ONE_PER_HOST);
        for worker in assert_data_workers_are_as_declared(&mut real) {
            real.guests()[&worker].exec(&["ip", "address", "show", "ens19"]).says("mtu 9000").says("inet 203.0.113.3");
        }
        real.guests().values().for_each(|guest| drop(guest.wait_for_cloud_init().exits(0)));
        real.assert_at_rest();
        let old = real.wait_for_nodes(CONTROL_PLANE, 3);
        for guest in old.iter().map(|machine| &real.guests()[machine]) {
            guest.exec(&["cat", "/etc/kubernetes/manifests/kube-apiserver.yaml"]).says("--oidc-client-id=kubernetes");
            guest.kubectl(&["get", "--raw=/version", "--tls-server-name=k8s.example.org"]).exits(0);
        }

        assert_eq!(roll(&mut real, &manifest.replace("memory: 4Gi", "memory: 5Gi"), etcd_hosts), old);
        assert_eq!(places(&mut real), ONE_PER_HOST);
        repair(&mut real, etcd_hosts);
        assert_eq!(places(&mut real), ONE_PER_HOST);
    });
}
