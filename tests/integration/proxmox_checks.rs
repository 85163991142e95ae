//! What a plan says of templates and nodes that are not fit, and which groups that holds.

mod hardware;
mod patched;

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{FULL, HOMELAB, ON_1, ON_2, ONE_NODE};

#[test]
fn each_fault_of_a_template_is_named_with_its_fix_and_holds_only_what_it_concerns() {
    let lab = quick(HOMELAB);
    assert_eq!(findings(&lab.plan()), [""; 0]);
    let disk = "local-lvm:base-101-disk-0,size=10G";
    // The last column is the copy's step: a copy sheds some faults, and would inherit others.
    let cases = [
        (json!({"agent": null}), "template-agent", "qm set 101 --agent 1", "copy 9101 held"),
        (json!({"agent": "enabled=0,type=virtio"}), "template-agent", "qm set 101 --agent 1", "copy 9101 held"),
        (json!({"protection": 1}), "template-protected", "qm set 101 --protection 0", "copy 9101"),
        (json!({"ide0": "local:iso/a.iso,media=cdrom"}), "template-ide0", "--ide0 none,media=cdrom", "copy 9101"),
        (json!({"ide0": "local-lvm:vm-101-cloudinit,media=cdrom"}), "template-ide0", "--delete ide0", "copy 9101 held"),
        (
            json!({"ide2": "local-lvm:vm-101-cloudinit,media=cdrom"}),
            "template-cloud-init",
            "qm set 101 --delete ide2",
            "copy 9101 held",
        ),
        (json!({"boot": "c"}), "template-boot-order", "--boot order=scsi0", "copy 9101 held"),
        (json!({"scsi0": disk.replace("10G", "20481M")}), "disk-too-small", "21Gi", "copy 9101"),
        (json!({"template": null}), "not-a-template", "qm template 101", "create lab1"),
        (
            json!({"scsi0": null, "virtio0": disk, "boot": "order=virtio0"}),
            "template-boot-disk",
            "virtio0",
            "copy 9101 held",
        ),
    ];
    let mut fix = String::new();
    for (config, code, advice, first_step) in cases {
        lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local-lvm", "config": config}));
        let plan = lab.plan();
        assert_eq!(findings(&plan), [format!("error {code}")]);
        holds(&finding(&plan, code)["fix"], advice);
        assert_eq!([gate_of(&plan, ON_1), &proxmox_steps(&plan)[0]], ["held", first_step], "{code}");
        fix = finding(&plan, code)["fix"].as_str().unwrap().to_owned();
    }
    let patch: String = fix.lines().skip(1).map(|line| format!("    {line}\n")).collect();
    lab.edit("    resourcePool: lab1\n", &format!("    resourcePool: lab1\n    patches:\n{patch}"));
    assert_eq!(findings(&lab.plan()), [""; 0], "the patch that the last fix prints mends it");
}

#[test]
fn a_setting_that_may_break_a_clone_is_a_warning_and_a_sound_one_is_none() {
    let lab = quick(HOMELAB);
    let plan_with = |config| {
        lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local-lvm", "config": config}));
        lab.plan()
    };
    for (config, code, advice) in [
        (json!({"cpu": null}), "template-cpu", "qm set 101 --cpu x86-64-v2-AES"),
        (json!({"cpu": "kvm64"}), "template-cpu", "qm set 101 --cpu x86-64-v2-AES"),
        (json!({"cpu": "flags=+aes,cputype=qemu64"}), "template-cpu", "qm set 101 --cpu x86-64-v2-AES"),
        (
            json!({"scsi1": "local-lvm:vm-101-cloudinit,media=cdrom"}),
            "template-cloud-init",
            "qm set 101 --delete scsi1",
        ),
    ] {
        let plan = plan_with(config);
        assert_eq!(findings(&plan), [format!("warning {code}")]);
        holds(&finding(&plan, code)["fix"], advice);
        assert_eq!(proxmox_steps(&plan)[0], "copy 9101");
    }
    for config in [json!({"cpu": "host"}), json!({"cpu": "host,flags=+aes"}), json!({"ide2": "none,media=cdrom"})] {
        assert_eq!(findings(&plan_with(config)), [""; 0]);
    }
}

#[test]
fn a_missing_or_misplaced_template_says_what_is_there() {
    let lab = quick(HOMELAB);
    lab.edit("pv1-1: 101", "pv1-1: 110");
    holds(&finding(&lab.plan(), "template-missing")["fix"], "(101)");
    lab.pve.control("PUT", "/templates/110", json!({"node": "pv1-2", "storage": "local-lvm"}));
    let plan = lab.plan();
    assert_eq!(finding(&plan, "template-misplaced")["path"], "templates.ubuntu-135.vmids.pv1-1");
    assert_eq!(proxmox_steps(&plan), ["create lab1"]);
}

/// Field case 3.
#[test]
fn a_node_without_iso_storage_holds_its_group_alone() {
    let lab = quick(HOMELAB);
    lab.pve.control("PATCH", "/storages/local", json!({"nodes": ["pv1-1"]}));
    let plan = lab.plan();
    assert_eq!(findings(&plan), ["error no-iso-storage"]);
    assert_eq!(finding(&plan, "no-iso-storage")["path"], "clusters.lab1.pools.workers.perNode.pv1-2");
    lab.run(&["apply", "--yes"]).exits(1).says("cloud-init needs one");
    assert_eq!(lab.kube.names("MachineDeployment"), [ON_1]);
}

#[test]
fn a_node_needs_its_bridge_its_storage_and_room() {
    let lab = quick(HOMELAB);
    lab.pve.control("PUT", "/bridges/vmbr0", json!({"nodes": ["pv1-1"]}));
    let plan = lab.plan();
    assert_eq!(finding(&plan, "unknown-bridge")["message"], "pv1-2 has no bridge vmbr0");
    assert_eq!([gate_of(&plan, ON_1), gate_of(&plan, ON_2)], ["", "held"]);
    lab.pve.control("PUT", "/bridges/vnet1", json!({"zone": "simple"}));
    lab.edit("bridge: vmbr0", "bridge: vnet1");
    assert_eq!(findings(&lab.plan()), [""; 0], "an SDN vnet is a bridge");

    lab.pve.control("PATCH", "/storages/local-lvm", json!({"usedGib": 1024}));
    let plan = lab.plan();
    assert_eq!(finding(&plan, "storage-full")["severity"], "error");
    assert_eq!(proxmox_steps(&plan), ["copy 9101 held", "create lab1"]);
    lab.pve.control("PATCH", "/storages/local-lvm", json!({"usedGib": 0, "active": false}));
    assert_eq!(gate_of(&lab.plan(), ON_2), "waiting");
    lab.pve.control("PATCH", "/storages/local-lvm", json!({"active": true}));
    lab.edit("pv1-2: {storage: local-lvm}", "pv1-2: {storage: local-lmv}");
    holds(&finding(&lab.plan(), "unknown-storage")["fix"], "did you mean `local-lvm`?");
}

#[test]
fn another_proxmox_than_the_lab_names_is_not_acted_on() {
    let lab = crate::support::TestLab::with(HOMELAB).hardware(ONE_NODE).no_controllers().start();
    assert_eq!(finding(&lab.plan(), "unknown-node")["path"], "proxmox.nodes.pv1-2");
    lab.edit("proxmox:\n", "proxmox:\n  cluster: production\n");
    lab.apply_leaving_proxmox_alone(1).says("this lab is for Proxmox cluster `production`");
    assert_eq!(lab.kube.names("MachineDeployment"), [""; 0]);
}

#[test]
fn a_shared_template_must_be_on_shared_storage_whole() {
    let lab = quick(FULL);
    lab.configure(9000, json!({"ide2": "local:iso/a.iso,media=cdrom"}));
    let plan = lab.plan();
    holds(&finding(&plan, "template-not-shared")["fix"], "qm set 9000 --ide2 none,media=cdrom");
    assert_eq!([gate_of(&plan, "prod-apps-pve-b"), gate_of(&plan, "prod-system")], ["held"; 2]);
}

/// Field case 19.
#[test]
fn without_quorum_nothing_is_written_to_proxmox_and_drift_is_still_repaired() {
    let lab = quick(HOMELAB);
    lab.apply();
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    let plan = lab.run(&["plan", "-o", "json"]).exits(0).json();
    assert_eq!(
        (findings(&plan), &plan["steps"]),
        (vec!["warning no-quorum".into(), "warning node-offline".into()], &json!([]))
    );
    holds(&finding(&plan, "node-offline")["message"], "pv1-2 is offline, so its state is unknown");

    let max = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    lab.kube.patch("MachineDeployment", ON_2, json!({"metadata": {"annotations": {max: "99"}}}));
    lab.apply_leaving_proxmox_alone(0);
    assert_eq!(lab.kube.get("MachineDeployment", ON_2)["metadata"]["annotations"][max], "12");

    lab.edit("resourcePool: lab1", "resourcePool: other");
    lab.edit("pv1-2: 9101", "pv1-2: 9102");
    assert_eq!(proxmox_steps(&lab.plan()), ["create other waiting"]);
    lab.apply_leaving_proxmox_alone(3);
}

#[test]
fn with_quorum_an_offline_node_delays_only_its_own_work() {
    let lab = quick(HOMELAB);
    lab.set(json!({"extraVotes": 1}));
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    let plan = lab.plan();
    assert_eq!(
        (proxmox_steps(&plan), findings(&plan)),
        (vec!["create lab1".into()], vec!["warning node-offline".into()])
    );
    assert_eq!([gate_of(&plan, ON_1), gate_of(&plan, ON_2)], ["", "waiting"]);
}

#[test]
fn a_read_that_fails_is_unknown_and_not_absent() {
    let lab = quick(HOMELAB);
    lab.apply();
    for path in ["/pools", "*/9101/config", "/nodes/pv1-2/storage", "/nodes/pv1-2/network"] {
        lab.fault(json!({"path": path, "times": 0, "do": {"reply": {"status": 595}}}));
        let plan = lab.plan();
        assert_eq!((&plan["steps"], findings(&plan)), (&json!([]), vec!["warning proxmox-unknown".into()]), "{path}");
    }
    lab.fault(json!({"path": "/cluster/resources", "times": 0, "do": "reset"}));
    let plan = lab.plan();
    assert_eq!((&plan["steps"], findings(&plan)), (&json!([]), vec!["error proxmox-unreachable".into()]));
}
