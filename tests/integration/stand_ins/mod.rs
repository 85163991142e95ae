//! The sandbox's stand-in controllers, fed with rendered objects so that `apply` plays no part.

mod networks;
mod outages;
mod placement;
mod replacements;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

const WORKERS: &str = "lab1-workers";
const CONTROL_PLANE: &str = "lab1-control-plane";
const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/test";

/// Applies without force, so it fails if a stand-in has taken a rendered field.
fn apply_rendered(lab: &TestLab) {
    for document in serde_yaml::Deserializer::from_str(&lab.run(&["render"]).exits(0).stdout) {
        lab.kube.try_apply(&Value::deserialize(document).unwrap(), "fieldManager=rendered").ok();
    }
}

/// Without its PVE pool, which only `apply` creates.
fn running_lab(manifest: &str) -> TestLab {
    let lab = TestLab::start(&manifest.replace("    resourcePool: lab1\n", ""));
    apply_rendered(&lab);
    lab.wait_for_machines(CONTROL_PLANE, 1);
    lab
}

fn condition(object: &Value, name: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).cloned().unwrap_or_default()
}

/// Waits until a condition has a status and a reason, given as `False/NotReady`.
#[track_caller]
fn wait_for(lab: &TestLab, kind: &str, name: &str, condition_type: &str, expected: &str) {
    eventually(&format!("{kind} {name} has {condition_type} {expected}"), || {
        let found = condition(&lab.kube.get(kind, name), condition_type);
        expected.split('/').eq([&found["status"], &found["reason"]].map(|part| part.as_str().unwrap_or_default()))
    });
}

/// Three hosts on shared storage, a control-plane machine on each, and two workers.
fn three_hosts() -> (TestLab, Vec<String>, Vec<String>) {
    let hosts = "    pv1-1: {storage: ceph}\n    pv1-2: {storage: ceph}\n    pv1-3: {storage: ceph}\n";
    let manifest = ONE_NODE
        .replace("    resourcePool: lab1\n", "")
        .replace("    pv1-1: {storage: local-lvm}\n", hosts)
        .replace("{pv1-1: 101}\n", "{pv1-1: 101}\n    shared: true\n")
        .replace("nodes: [pv1-1]", "replicas: 3")
        .replace("min: 0\n        max: 6", "replicas: 2");
    let lab = TestLab::start(&manifest);
    apply_rendered(&lab);
    let (control_plane, workers) = (lab.wait_for_machines(CONTROL_PLANE, 3), lab.wait_for_machines(WORKERS, 2));
    (lab, control_plane, workers)
}

fn annotate(lab: &TestLab, machine: &str, key: &str, value: &str) {
    lab.kube.patch("Machine", machine, json!({"metadata": {"annotations": {key: value}}}));
}

fn vm_of(lab: &TestLab, machine: &str) -> Value {
    lab.pve.guests().into_iter().find(|guest| guest["config"]["name"] == machine).expect(machine)
}

fn edit_vm(lab: &TestLab, machine: &str, patch: Value) {
    lab.pve.control("PATCH", &format!("/guests/{}", vm_of(lab, machine)["vmid"]), patch);
}

/// Waits until the machine is gone and its group is whole again, and returns the group's machines.
#[track_caller]
fn wait_for_replacement(lab: &TestLab, group: &str, machine: &str, count: usize) -> Vec<String> {
    eventually(&format!("{machine} is replaced"), || {
        lab.kube.find("Machine", machine).is_none()
            && lab.machines(group).iter().filter(|one| condition(one, "Available")["status"] == "True").count() == count
    });
    lab.wait_for_machines(group, count)
}

fn vm_names(lab: &TestLab) -> Vec<String> {
    let vms = lab.pve.guests().into_iter().filter(|guest| guest["template"] == false);
    let mut names: Vec<_> = vms.map(|vm| vm["config"]["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

fn wait_for_stuck_vm(lab: &TestLab, reason: &str) -> Value {
    eventually(&format!("a machine is stuck with {reason}"), || {
        let machines = lab.kube.list("ProxmoxMachine");
        machines.iter().map(|vm| condition(vm, "VirtualMachineProvisioned")).find(|found| found["reason"] == reason)
    })
}

#[test]
#[ignore = "slow"]
fn a_cluster_comes_up_with_vms_and_addresses_then_rests_and_is_deleted_in_full() {
    let lab = running_lab(&ONE_NODE.replace("min: 0", "min: 2"));
    lab.wait_for_machines(WORKERS, 2);
    eventually("the cluster is available", || {
        condition(&lab.kube.get("Cluster", "lab1"), "Available")["status"] == "True"
    });
    assert_eq!(vm_names(&lab), lab.kube.names("Machine"));
    assert_eq!(lab.kube.get("KubeadmControlPlane", CONTROL_PLANE)["status"]["version"], "v1.35.2");
    assert_eq!(lab.kube.names("Secret"), ["lab1-kubeconfig"]);
    assert_eq!(condition(&lab.kube.list("HelmChartProxy")[0], "Ready")["status"], "True");
    let first = &lab.kube.names("Machine")[0];
    let lease = lab.kube.get("IPAddress", &format!("{first}-net0-00-inet"));
    assert_eq!(
        (&lease["spec"]["address"], &lease["spec"]["poolRef"]["name"]),
        (&json!("192.0.2.31"), &json!("lab1-v4-icip"))
    );
    let owners = lab.kube.get("MachineDeployment", WORKERS)["metadata"]["managedFields"].take();
    assert!(owners.as_array().unwrap().iter().all(|owner| owner["fieldsV1"]["f:spec"]["f:replicas"].is_null()));

    eventually("the stand-ins make no request for a second", || {
        let mark = lab.mark();
        std::thread::sleep(std::time::Duration::from_secs(1));
        lab.audit_events_since(mark).is_empty()
    });

    let mark = lab.mark();
    lab.kube.delete("Cluster", "lab1");
    let kinds = "Cluster ProxmoxCluster KubeadmControlPlane MachineDeployment MachineSet Machine ProxmoxMachine \
                 IPAddressClaim IPAddress ProxmoxMachineTemplate KubeadmConfigTemplate MachineHealthCheck Secret";
    for kind in kinds.split_whitespace() {
        eventually(&format!("no {kind} is left"), || lab.kube.list(kind).is_empty());
    }
    assert_eq!(vm_names(&lab), [""; 0]);
    let deletions = lab.audit_events_since(mark).into_iter().filter(|event| event["verb"] == "delete");
    let mut order: Vec<_> = deletions.map(|event| event["objectRef"]["resource"].clone()).collect();
    order
        .retain(|resource| ["machines", "kubeadmcontrolplanes", "proxmoxclusters"].iter().any(|name| resource == name));
    assert_eq!(order, ["machines", "machines", "kubeadmcontrolplanes", "machines", "proxmoxclusters"]);
}

#[test]
#[ignore = "slow"]
fn a_rollout_surges_by_one_hangs_on_a_hook_and_then_replaces_every_machine() {
    let lab = running_lab(ONE_NODE);
    lab.kube.scale("MachineDeployment", WORKERS, 3);
    let old = lab.wait_for_machines(WORKERS, 3);
    let hook_all = |value: Value| {
        for name in old.iter().filter(|name| lab.kube.find("Machine", name).is_some()) {
            let patch = json!({"metadata": {"annotations": {HOOK: value}}});
            lab.kube.request("PATCH", &lab.kube.path("Machine", name), &patch);
        }
    };
    hook_all(json!(""));
    lab.edit("memory: 2Gi", "memory: 3Gi");
    apply_rendered(&lab);
    eventually("a machine waits for its hook", || {
        lab.machines(WORKERS).iter().any(|machine| condition(machine, "Deleting")["reason"] == "WaitingForPreDrainHook")
    });
    let status = eventually("the group counts it out", || {
        let group = lab.kube.get("MachineDeployment", WORKERS);
        (group["status"]["availableReplicas"] == 3).then_some(group)
    });
    assert_eq!((&status["status"]["replicas"], &status["status"]["upToDateReplicas"]), (&json!(4), &json!(1)));
    assert_eq!(condition(&status, "RollingOut")["status"], "True");

    hook_all(Value::Null);
    assert!(lab.wait_for_machines(WORKERS, 3).iter().all(|name| !old.contains(name)));
    eventually("the old set is deleted", || lab.kube.list("MachineSet").len() == 1);
    assert_eq!(vm_names(&lab), lab.kube.names("Machine"));
}

#[test]
fn a_paused_cluster_stands_still_and_workers_follow_the_control_plane_through_an_upgrade() {
    let lab = running_lab(&ONE_NODE.replace("min: 0", "min: 1"));
    lab.wait_for_machines(WORKERS, 1);
    let before = lab.kube.names("Machine");
    lab.kube.patch("Cluster", "lab1", json!({"spec": {"paused": true}}));
    eventually("the group is paused", || {
        condition(&lab.kube.get("MachineDeployment", WORKERS), "Paused")["status"] == "True"
    });
    lab.edit("v1.35.2", "v1.35.3");
    apply_rendered(&lab);
    eventually("the change was seen", || {
        let control_plane = lab.kube.get("KubeadmControlPlane", CONTROL_PLANE);
        condition(&control_plane, "Paused")["observedGeneration"] == control_plane["metadata"]["generation"]
    });
    assert_eq!(lab.kube.names("Machine"), before);

    let mark = lab.mark();
    lab.kube.patch("Cluster", "lab1", json!({"spec": {"paused": false}}));
    let after = [lab.wait_for_machines(CONTROL_PLANE, 1), lab.wait_for_machines(WORKERS, 1)].concat();
    assert_eq!(lab.kube.get("KubeadmControlPlane", CONTROL_PLANE)["status"]["version"], "v1.35.3");
    let events = lab.audit_events_since(mark);
    let first = |verb: &str, name: &str| {
        events.iter().position(|e| e["verb"] == verb && e["objectRef"]["name"] == name).unwrap()
    };
    assert!(
        first("delete", &before[0]) < first("patch", &after[1]),
        "a worker was made before the control plane was done"
    );
}

#[test]
fn machines_that_cannot_be_made_say_why_as_capmox_does() {
    let lab =
        running_lab(&ONE_NODE.replace("192.0.2.31-192.0.2.40", "192.0.2.31-192.0.2.32").replace("max: 6", "max: 1"));
    let scale = |replicas| lab.kube.scale("MachineDeployment", WORKERS, replicas);
    let stuck_after = |from: &str, to: &str, replicas, reason: &str| {
        scale(0);
        lab.wait_for_machines(WORKERS, 0);
        lab.edit(from, to);
        apply_rendered(&lab);
        scale(replicas);
        wait_for_stuck_vm(&lab, reason)["message"].as_str().unwrap().to_owned()
    };
    scale(2);
    wait_for_stuck_vm(&lab, "WaitingForStaticIPAllocation");
    assert_eq!(vm_names(&lab).len(), 3);
    let message = stuck_after("memory: 2Gi", "memory: 61Gi", 1, "VMProvisionFailed");
    assert_eq!(message, "cannot reserve 65498251264B of memory on node pv1-1: 64424509440B available memory left");
    lab.edit("memory: 61Gi", "memory: 2Gi");
    let message = stuck_after("    network:", "    vmidRange: 200-202\n    network:", 4, "VMProvisionFailed");
    assert!(message.contains("No free vmid"), "{message}");
}

#[test]
fn no_clone_is_made_until_every_allowed_node_is_up() {
    let (lab, ..) = three_hosts();
    lab.pve.control("POST", "/nodes/pv1-3/down", Value::Null);
    lab.kube.scale("MachineDeployment", WORKERS, 3);
    wait_for_stuck_vm(&lab, "CloningFailed");
    lab.pve.control("POST", "/nodes/pv1-3/up", Value::Null);
    lab.wait_for_machines(WORKERS, 3);
}

#[test]
fn a_control_plane_on_shared_storage_is_spread_over_the_nodes() {
    let lab = TestLab::start(&FULL.replace("    resourcePool: prod\n", ""));
    apply_rendered(&lab);
    let machines = lab.wait_for_machines("prod-control-plane", 3);
    let node =
        |name: &String| lab.kube.get("ProxmoxMachine", name)["status"]["proxmoxNode"].as_str().unwrap().to_owned();
    let mut nodes: Vec<_> = machines.iter().map(node).collect();
    nodes.sort();
    assert_eq!(nodes, ["pve-a", "pve-b", "pve-c"]);
}

#[test]
fn the_current_machine_set_follows_the_annotations_of_its_deployment() {
    let lab = running_lab(ONE_NODE);
    for note in [json!("copied"), Value::Null] {
        let group = lab.kube.patch("MachineDeployment", WORKERS, json!({"metadata": {"annotations": {"note": note}}}));
        eventually("the set has the same annotations", || {
            let sets = lab.kube.list("MachineSet");
            sets.first().is_some_and(|set| set["metadata"]["annotations"] == group["metadata"]["annotations"])
        });
    }
}

#[test]
fn a_binding_is_deleted_with_its_cluster_although_the_set_stays() {
    let lab = TestLab::start(ONE_NODE);
    let kube = &lab.kube;
    kube.apply(&json!({
        "kind": "Cluster", "metadata": {"name": "c", "labels": {"site": "here"}}, "spec": {"paused": false},
    }));
    kube.apply(&json!({
        "kind": "ClusterResourceSet", "metadata": {"name": "set"},
        "spec": {"clusterSelector": {"matchLabels": {"site": "here"}}, "resources": [{"kind": "ConfigMap", "name": "a"}]},
    }));
    eventually("the cluster has a binding", || kube.names("ClusterResourceSetBinding") == ["c"]);
    kube.delete("Cluster", "c");
    eventually("the binding is gone", || kube.names("ClusterResourceSetBinding").is_empty());
    assert_eq!(kube.names("ClusterResourceSet"), ["set"]);
}

#[test]
fn a_resource_set_owns_what_it_lists_and_only_an_orphan_delete_leaves_that() {
    let lab = TestLab::start(ONE_NODE);
    let kube = &lab.kube;
    kube.apply(&json!({
        "kind": "Cluster", "metadata": {"name": "c", "labels": {"site": "here"}}, "spec": {"paused": false},
    }));
    let owners = |kind: &str, name: &str| {
        let references = kube.get(kind, name)["metadata"]["ownerReferences"].take();
        references.as_array().map_or(0, Vec::len)
    };
    let delete = |name: &str, policy: &str| {
        kube.request("DELETE", &kube.path("ClusterResourceSet", name), &json!({"propagationPolicy": policy})).ok();
        eventually("the set's finalizers clear", || kube.find("ClusterResourceSet", name).is_none());
    };
    kube.apply(&json!({"kind": "Secret", "metadata": {"name": "opaque"}}));
    kube.apply(&json!({"kind": "ConfigMap", "metadata": {"name": "shared"}}));
    for name in ["background", "orphan"] {
        let resources = [("Secret", "opaque"), ("ConfigMap", "shared"), ("Secret", name), ("ConfigMap", name)];
        kube.apply(&json!({
            "kind": "ClusterResourceSet", "metadata": {"name": name},
            "spec": {
                "clusterSelector": {"matchLabels": {"site": "here"}},
                "resources": resources.map(|(kind, name)| json!({"kind": kind, "name": name})),
            },
        }));
        kube.apply(
            &json!({"kind": "Secret", "metadata": {"name": name}, "type": "addons.cluster.x-k8s.io/resource-set"}),
        );
        kube.apply(&json!({"kind": "ConfigMap", "metadata": {"name": name}}));
        eventually("the set owns both", || (owners("Secret", name), owners("ConfigMap", name)) == (1, 1));
    }
    assert_eq!((owners("Secret", "opaque"), owners("ConfigMap", "shared")), (0, 2));

    delete("background", "Background");
    eventually("what only that set owned is gone", || {
        kube.names("Secret") == ["opaque", "orphan"] && kube.names("ConfigMap") == ["orphan", "shared"]
    });
    eventually("the shared one has one owner left", || owners("ConfigMap", "shared") == 1);

    delete("orphan", "Orphan");
    assert_eq!([owners("Secret", "orphan"), owners("ConfigMap", "orphan"), owners("ConfigMap", "shared")], [0; 3]);
}
