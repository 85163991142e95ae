//! The life of a template: copied, built, gone stale, retired; and what labform must never touch.

mod variants;

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{HOMELAB, ON_1, ON_2, TestLab};

const BOTH: &[(u32, &str)] = &[(101, "pv1-1"), (9101, "pv1-2")];

fn rebuild_source(lab: &TestLab) {
    lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local-lvm"}));
}

fn foreign_machine_template(lab: &TestLab, vmid: u32) {
    lab.kube.apply(&json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2", "kind": "ProxmoxMachineTemplate",
        "metadata": {"name": "by-hand"},
        "spec": {"template": {"spec": {
            "sourceNode": "pv1-2", "templateID": vmid, "network": {"networkDevices": [{"name": "net0", "bridge": "vmbr0"}]},
        }}},
    }));
}

#[test]
fn a_copy_sheds_iso_tags_and_protection_and_leaves_its_source_alone() {
    let lab = quick(COPY);
    // The cluster's list never learns that the copy became a template.
    lab.set(json!({"resourcesLagMs": 3_600_000, "numbersAsStrings": true, "generation": "pve8"}));
    lab.clutter_source();
    let source = lab.guest(101);
    lab.apply();
    lab.has_exactly(BOTH, "after the copy");
    let config = &lab.guest(9101)["config"];
    holds(&config["ide2"], "none");
    assert!(config["tags"].is_null() && config["protection"] != "1", "{config}");
    assert_eq!(lab.guest(101), source);
    assert_eq!(proxmox_steps(&lab.plan()), [""; 0]);
}

#[test]
fn copies_to_many_nodes_run_at_once_and_across_storage_types() {
    let nodes = "    pv1-2: {storage: local-zfs}\n    pv1-3: {storage: files}\n    pv1-4: {storage: ceph}\n";
    let manifest = COPY.replace("    pv1-2: {storage: local-lvm}\n", nodes);
    let lab = quick(&manifest.replace("pv1-2: 9101", "pv1-2: 9101, pv1-3: 9102, pv1-4: 9103"));
    lab.pve.control("PATCH", "/storages/files", json!({"type": "dir"}));
    lab.pve.control("PATCH", "/storages/local", json!({"content": ["iso", "import"]}));

    let plan = lab.plan();
    assert_eq!(proxmox_steps(&plan), ["copy 9101", "copy 9102", "copy 9103"]);
    holds(&plan["steps"].as_array().unwrap().iter().find(|step| step["name"] == "9101").unwrap()["summary"], "in ceph");
    lab.pve.control("PATCH", "/storages/ceph", json!({"nodes": ["pv1-1", "pv1-4"]}));
    let plan = lab.plan();
    holds(&finding(&plan, "no-copy-route")["fix"], "pvesm set local --content import,iso,images");

    lab.pve.control("PATCH", "/storages/local", json!({"content": ["iso", "import", "images"]}));
    lab.fault(json!({"path": "*/clone", "times": 0, "do": {"taskMs": 1500}}));
    let (output, writes) = lab.run_watched(&["apply", "--yes"]);
    assert!(writes.iter().take(3).all(|write| write.ends_with("/101/clone")), "{writes:?}\n{}", output.exits(0));
    lab.has_exactly(&[(101, "pv1-1"), (9101, "pv1-2"), (9102, "pv1-3"), (9103, "pv1-4")], "after three copies");
    for (vmid, storage) in [(9101, "local:"), (9102, "files:"), (9103, "ceph:")] {
        holds(&lab.guest(vmid)["config"]["scsi0"], storage);
    }
}

#[test]
fn a_qcow2_source_reaches_lvm_as_raw() {
    let lab = quick(&COPY.replace("pv1-1: {storage: local-lvm}", "pv1-1: {storage: local}"));
    lab.pve.control("DELETE", "/guests/101", Value::Null);
    let config =
        json!({"template": 1, "agent": 1, "boot": "order=scsi0", "scsi0": "local:101/base-101-disk-0.qcow2,size=8G"});
    lab.pve.control("PUT", "/guests/101", json!({"node": "pv1-1", "config": config}));
    lab.apply();
    holds(&lab.guest(9101)["config"]["scsi0"], "local-lvm:base-9101");
}

#[test]
fn an_image_is_verified_built_and_built_anew_when_it_changes() {
    let lab = alone(BUILD);
    let url = "https://images.example.org/kube.img?a=1;b=2&c=3";
    lab.pve.control("PUT", "/downloads", json!({"url": url, "checksum": "6".repeat(64)}));
    lab.run(&["apply", "--yes"]).exits(1).says("templates.ubuntu.image.sha256 is not the checksum");
    lab.has_exactly(&[], "after a wrong checksum");

    lab.pve.control("PUT", "/downloads", json!({"url": url}));
    lab.apply();
    lab.has_exactly(&[(9101, "pv1-2")], "after the build");
    let plan = lab.plan();
    assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec![], vec![]));

    lab.edit("sha256: 5f1c", "sha256: abcd");
    assert_eq!(proxmox_steps(&lab.plan()), ["build 9101 waiting", "delete 9101"]);
    lab.apply();
    holds(&lab.guest(9101)["config"]["description"], "sha256=abcd");
}

#[test]
fn a_raw_image_that_is_named_img_needs_its_format() {
    let lab = quick(BUILD);
    let url = "https://images.example.org/kube.img?a=1;b=2&c=3";
    lab.pve.control("PUT", "/downloads", json!({"url": url, "format": "raw"}));
    lab.run(&["apply", "--yes"]).exits(1).says("set templates.ubuntu.image.format");
    lab.append("      format: raw");
    lab.apply();
    lab.has_exactly(&[(9101, "pv1-2")], "after the build");
}

#[test]
fn a_template_is_built_anew_when_its_format_is_corrected() {
    let lab = alone(BUILD);
    lab.append("      format: raw");
    lab.apply();
    assert_eq!(proxmox_steps(&lab.plan()), [""; 0]);
    lab.edit("format: raw", "format: qcow2");
    assert!(proxmox_steps(&lab.plan()).contains(&"delete 9101".to_owned()));
    lab.apply();
    // The format that the URL implies is no change.
    lab.write(BUILD);
    assert_eq!(proxmox_steps(&lab.plan()), [""; 0]);
}

#[test]
fn a_template_is_deleted_only_while_its_storage_is_active() {
    let lab = alone(COPY);
    lab.apply();
    let undeclared =
        COPY.replace("    pv1-2: {storage: local-lvm}\n", "").replace(", pv1-2: 9101}\n    copyFrom: pv1-1", "}");
    for (outage, gate, reason) in [
        ("enabled", "held", "storage local-lvm is disabled or gone on pv1-2"),
        ("active", "waiting", "storage local-lvm is not active on pv1-2"),
    ] {
        lab.pve.control("PATCH", "/storages/local-lvm", json!({outage: false}));
        lab.write(&COPY.replace(", pv1-2: 9101}\n    copyFrom: pv1-1", "}"));
        let plan = lab.plan();
        assert_eq!(proxmox_steps(&plan), [format!("delete 9101 {gate}")]);
        holds(&plan["steps"][0][gate], reason);
        // The plan does not know the storages of a node that has left the manifest.
        lab.write(&undeclared);
        lab.apply_leaving_proxmox_alone(1).says("the disks of 9101 would stay");
        lab.pve.control("PATCH", "/storages/local-lvm", json!({outage: true}));
    }
    lab.apply();
    lab.has_exactly(&[(101, "pv1-1")], "once the storage is back");
}

#[test]
fn proxmox_9_makes_no_pool_whose_name_starts_with_a_digit_but_keeps_one() {
    let lab = quick(&HOMELAB.replace("resourcePool: lab1", "resourcePool: 1st/lab"));
    let plan = lab.plan();
    holds(&finding(&plan, "pool-name")["message"], "pool 1st does not exist");
    assert_eq!((proxmox_steps(&plan), gate_of(&plan, ON_1)), (vec!["copy 9101".to_owned()], "held"));

    lab.set(json!({"generation": "pve8"}));
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9101", "create 1st/lab"]);
    lab.pve.request("POST", "/pools", &[("poolid", "1st")]).ok();
    lab.set(json!({"generation": "pve9"}));
    lab.apply();
    assert!(lab.truth()["pools"].to_string().contains("1st/lab"));
}

#[test]
fn a_build_that_proxmox_cannot_do_is_refused_with_the_reason() {
    let lab = quick(BUILD);
    lab.pve.control("PATCH", "/storages/local", json!({"content": ["iso", "backup"]}));
    holds(&finding(&lab.plan(), "storage-content")["fix"], "pvesm set local --content backup,iso,import");
    lab.set(json!({"version": "8.3"}));
    assert_eq!(findings(&lab.plan()), ["error proxmox-too-old"]);
    lab.edit("kube.img", "kube.raw.xz");
    lab.apply_leaving_proxmox_alone(1).says("cannot import a .xz file");
}

#[test]
fn a_foreign_guest_on_a_wanted_vmid_is_never_written_to() {
    let lab = quick(COPY);
    lab.apply();
    let ours = lab.guest(9101)["config"].take();
    let noted = |from: &str, to: &str| {
        let mut config = ours.clone();
        config["description"] = json!(ours["description"].as_str().unwrap().replace(from, to));
        json!({"node": "pv1-2", "config": config})
    };
    let strangers = [
        json!({"node": "pv1-2", "type": "lxc"}),
        json!({"node": "pv1-1", "config": {"name": "database", "scsi0": "local-lvm:vm-9101-disk-0,size=8G"}}),
        noted(&format!("lab={}", lab.name()), "lab=another"),
        // A clone of one of our templates, as each machine is.
        noted("vmid=9101", "vmid=9100"),
    ];
    for stranger in strangers {
        lab.pve.control("PUT", "/guests/9101", stranger);
        let before = lab.guest(9101);
        for manifest in [COPY, BUILD] {
            lab.write(manifest);
            lab.apply_leaving_proxmox_alone(1).says("which this lab did not make").says("such as 9102");
        }
        lab.write(&COPY.replace(", pv1-2: 9101", ""));
        lab.apply_leaving_proxmox_alone(0);
        assert_eq!(lab.guest(9101), before);
    }
}

#[test]
fn a_guest_that_takes_the_vmid_during_an_apply_is_left_alone() {
    let lab = quick(COPY);
    lab.fault(json!({"path": "*/clone", "do": "hang"}));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    crate::support::eventually("the clone is asked for", || lab.faulted_request());
    lab.pve.control("PUT", "/guests/9101", json!({"node": "pv1-1", "config": {"name": "database", "tags": "mine"}}));
    let before = lab.guest(9101);
    lab.clear_faults();
    apply.wait().exits(1).says("the VM `database` on pv1-1");
    assert_eq!(lab.guest(9101), before);
}

#[test]
fn a_vmid_that_a_machine_template_names_is_never_rebuilt_or_deleted() {
    let lab = alone(HOMELAB);
    lab.apply();
    let copy = lab.guest(9101);

    rebuild_source(&lab);
    assert_eq!(findings(&lab.plan()), ["warning source-rebuilt"]);
    lab.apply_leaving_proxmox_alone(0).says("use a new VMID");

    lab.edit("v1.35.2", "v1.35.3");
    let plan = lab.plan();
    assert_eq!(findings(&plan), ["error template-in-use"; 2], "both the source and its copy");
    assert_eq!([gate_of(&plan, ON_1), gate_of(&plan, ON_2)], ["held"; 2]);
    lab.apply_leaving_proxmox_alone(1).says("use a new VMID");

    // A file that was cut short after its nodes.
    lab.write(HOMELAB.split("templates:").next().unwrap());
    assert_eq!(proxmox_steps(&lab.plan()), ["delete 9101 held"]);
    lab.apply_leaving_proxmox_alone(3);
    assert_eq!(lab.guest(9101), copy);
}

#[test]
fn a_new_vmid_is_copied_and_the_old_one_goes_after_its_machine_template() {
    let lab = alone(HOMELAB);
    lab.apply();
    lab.edit("pv1-2: 9101", "pv1-2: 9102");
    lab.pve.control("PUT", "/guests/9102", json!({"node": "pv1-2", "type": "lxc"}));
    assert_eq!(proxmox_steps(&lab.plan()), ["delete 9101 held"], "apply must not wait for what is held");
    lab.pve.control("DELETE", "/guests/9102", Value::Null);
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9102", "delete 9101 waiting"]);
    lab.apply();
    lab.has_exactly(&[(101, "pv1-1"), (9102, "pv1-2")], "after the move");

    lab.pve.control("DELETE", "/guests/9102", Value::Null);
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9102"], "a template that someone deleted comes back");
}

#[test]
fn an_unused_copy_follows_its_source_and_goes_when_it_is_undeclared() {
    let lab = alone(COPY);
    lab.apply();
    lab.configure(101, json!({"tags": "edited", "cores": 8}));
    lab.edit("  ubuntu:", "  renamed:");
    assert_eq!(proxmox_steps(&lab.plan()), [""; 0], "neither an edit nor a new name is a rebuild");

    let old = lab.guest(9101);
    rebuild_source(&lab);
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9101 waiting", "delete 9101"]);
    lab.apply();
    assert_ne!(lab.guest(9101)["config"]["description"], old["config"]["description"]);

    lab.edit(", pv1-2: 9101", "");
    foreign_machine_template(&lab, 9101);
    lab.apply_leaving_proxmox_alone(0);
    lab.kube.delete("ProxmoxMachineTemplate", "by-hand");
    lab.configure(9101, json!({"protection": 1}));
    lab.apply_leaving_proxmox_alone(3).says("qm set 9101 --protection 0");
    lab.configure(9101, json!({"protection": null}));
    lab.apply();
    lab.has_exactly(&[(101, "pv1-1")], "after retiring");
}

#[test]
fn with_the_wrong_management_cluster_no_template_is_replaced() {
    let lab = alone(COPY);
    lab.apply();
    rebuild_source(&lab);
    let machine = json!({"node": "pv1-2", "config": {"tags": format!("labform.{}.lab1", lab.name())}});
    lab.pve.control("PUT", "/guests/104", machine);
    let plan = lab.plan();
    assert_eq!(proxmox_steps(&plan), [""; 0]);
    holds(&finding(&plan, "proxmox-unknown")["message"], "cluster lab1 has VMs");
}

#[test]
fn against_another_manifest_only_the_difference_is_planned() {
    let lab = quick(HOMELAB);
    std::fs::write(lab.dir.join("old.yaml"), lab.manifest()).unwrap();
    lab.edit("pv1-2: 9101", "pv1-2: 9102");
    lab.edit("resourcePool: lab1", "resourcePool: other");
    let mark = lab.mark();
    let plan = lab.run(&["plan", "--against", "old.yaml", "-o", "json"]).exits(0).json();
    assert_eq!(proxmox_steps(&plan), ["copy 9102", "create other", "delete 9101 waiting"]);
    lab.edit("v1.35.2", "v1.35.3");
    let plan = lab.run(&["plan", "--against", "old.yaml", "-o", "json"]).exits(1).json();
    assert_eq!(finding(&plan, "template-in-use")["path"], "templates.ubuntu-135.vmids.pv1-1");
    assert_eq!(lab.pve_requests_since(mark), []);
}

#[test]
#[ignore = "slow"]
fn a_machine_template_in_another_namespace_protects_our_copy_too() {
    let lab = alone(COPY);
    lab.apply();
    let other = TestLab::with(COPY).no_controllers().beside(&lab).start();
    foreign_machine_template(&other, 9101);
    lab.edit(", pv1-2: 9101", "");
    lab.apply_leaving_proxmox_alone(0);
    drop(other);
    assert_eq!(proxmox_steps(&lab.plan()), ["delete 9101"]);
}
