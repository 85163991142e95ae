//! What a plan says of devices, data disks, CPU types and further networks, before anything is written.

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{HOMELAB, ON_1, ON_2, TestLab};

const GROUP: &str = "lab1-gpu-pv1-2";

/// Asserts that the finding is on the line with `place`, and that its message and its fix say these things.
#[track_caller]
fn is_found(lab: &TestLab, plan: &Value, code: &str, [place, message, fix]: [&str; 3]) {
    let found = finding(plan, code);
    let line = lab.manifest().lines().position(|line| line.contains(place)).unwrap() + 1;
    assert_eq!(found["line"], line, "{found:#}");
    holds(&found["message"], message);
    holds(&found["fix"], fix);
}

fn devices(lab: &TestLab, node: &str, count: u8) {
    let map: Vec<_> = (1..=count).map(|slot| format!("node={node},path=0000:0{slot}:00.0")).collect();
    lab.pve.control("PUT", "/mappings/gpu", json!({"map": map}));
}

#[test]
fn forty_machines_for_one_gpu_are_a_warning_at_max_and_an_error_at_replicas() {
    let lab = quick(&GPU.replace("size: 100Gi", "size: 1Gi").replace("disk: 40Gi", "disk: 10Gi"));
    assert_eq!(findings(&lab.plan()), [""; 0]);
    lab.edit("{max: 1}", "{max: 40}");
    let plan = lab.plan();
    assert_eq!((findings(&plan), gate_of(&plan, GROUP)), (vec!["warning devices-short".into()], ""));
    is_found(&lab, &plan, "devices-short", ["max: 40", "has 1 device on pv1-2, and can need 40", "lower `max` to 1"]);

    lab.edit("{max: 40}", "{replicas: 40}");
    let plan = lab.plan();
    assert_eq!((findings(&plan), gate_of(&plan, GROUP)), (vec!["error devices-short".into()], "held"));
    is_found(&lab, &plan, "devices-short", ["replicas: 40", "and needs 40", "lower `replicas` to 1"]);

    lab.edit("{replicas: 40}", "{replicas: 1}");
    lab.edit("        rollout: {maxSurge: 0, maxUnavailable: 1}\n", "");
    is_found(&lab, &lab.plan(), "devices-short", ["replicas: 1", "1 for a rollout", "maxSurge: 0"]);
    devices(&lab, "pv1-2", 2);
    assert_eq!(findings(&lab.plan()), [""; 0]);
}

#[test]
fn devices_are_counted_across_clusters_and_without_those_that_other_guests_hold() {
    let one = GPU.replace("{max: 1}", "{min: 1, max: 1}");
    let second = one.split_once("clusters:\n").unwrap().1.replace("lab1", "lab2").replace(".31-99", ".131-199");
    let lab = quick(&format!("{one}{}", second.replace(".30,", ".130,")));
    holds(&finding(&lab.plan(), "devices-short")["message"], "has 1 device on pv1-2, and needs 2");
    devices(&lab, "pv1-2", 2);
    let short = || findings(&lab.plan()).into_iter().filter(|found| found.contains("devices")).collect::<Vec<_>>();
    for (device, node, running, is_in_the_way) in [
        ("mapping=gpu", "pv1-2", true, true),
        ("02:00,pcie=1", "pv1-2", true, true),
        ("mapping=gpu", "pv1-2", false, false),
        ("mapping=gpu", "pv1-1", true, false),
        ("03:00", "pv1-2", true, false),
    ] {
        lab.pve.control(
            "PUT",
            "/guests/500",
            json!({"node": node, "running": running, "config": {"hostpci0": device}}),
        );
        assert_eq!(short(), Vec::from_iter(is_in_the_way.then_some("error devices-short")), "{device} on {node}");
    }
    lab.configure(500, json!({"hostpci0": "mapping=gpu"}));
    holds(&finding(&lab.plan(), "devices-short")["message"], "1 for VM 500");
}

#[test]
#[ignore = "slow"]
fn a_renamed_pool_is_held_while_its_old_machines_have_every_device() {
    let lab = TestLab::start(&GPU.replace("{max: 1}", "{replicas: 1}"));
    lab.apply();
    lab.wait_for_machines(GROUP, 1);
    lab.edit("      gpu:\n", "      cuda:\n        renamedFrom: gpu\n");
    let plan = lab.plan();
    assert_eq!(gate_of(&plan, "lab1-cuda-pv1-2"), "held");
    holds(&finding(&plan, "devices-short")["message"], "starts a new machine before");
    devices(&lab, "pv1-2", 2);
    lab.apply();
    lab.wait_for_machines("lab1-cuda-pv1-2", 1);
    assert_eq!(lab.machines(GROUP).len(), 0);
}

#[test]
fn what_a_variant_names_and_proxmox_lacks_is_found_at_its_line_and_nothing_is_made() {
    let lab = quick(GPU);
    let is_held_by = |code: &str, words: [&str; 3]| {
        let plan = lab.plan();
        assert_eq!(findings(&plan), [format!("error {code}")]);
        assert_eq!((proxmox_steps(&plan), gate_of(&plan, GROUP)), (vec!["copy 9012 held".into()], "held"));
        is_found(&lab, &plan, code, words);
    };
    lab.edit("- gpu", "- gpu0");
    is_held_by("unknown-mapping", ["- gpu0", "no PCI mapping gpu0", "did you mean `gpu`?"]);
    lab.write(GPU);
    devices(&lab, "pv1-1", 1);
    is_held_by("mapping-not-on-node", ["- gpu", "no device on pv1-2", "a node that has one: pv1-1"]);
    devices(&lab, "pv1-2", 1);

    lab.edit("cpu: host", "cpu: custom-fast");
    is_held_by("unknown-cpu-type", ["cpu: custom", "no CPU type custom-fast", "cpu-models.conf"]);
    lab.set(json!({"cpuModels": ["fast"]}));
    lab.configure(101, json!({"scsi1": "local-lvm:base-101-disk-1,size=1G"}));
    is_held_by("variant-slot-taken", ["disks:", "101 already uses scsi1", "without scsi1"]);
    lab.configure(101, json!({"scsi1": null, "cpu": null}));
    assert_eq!(findings(&lab.plan()), ["warning template-cpu"], "only the control plane inherits kvm64");

    lab.configure(101, json!({"cpu": "host"}));
    lab.fault(json!({"path": "*/mapping/pci", "times": 0, "do": {"reply": {"status": 500, "message": "busy"}}}));
    let plan = lab.plan();
    assert_eq!(findings(&plan), ["warning proxmox-unknown"]);
    assert_ne!(proxmox_steps(&plan), ["copy 9012"]);
    lab.clear_faults();
    lab.pve.control("PUT", "/mappings/gpu", json!({"mdev": true, "map": ["node=pv1-2,path=0000:01:00.0"]}));
    assert_eq!(findings(&lab.plan()), ["warning mapping-mediated"]);
}

#[test]
fn data_disks_count_against_the_storage() {
    let lab = quick(&GPU.replace("{max: 1}", "{replicas: 3}").replace("    pci:\n      - gpu\n", ""));
    lab.pve.control("PATCH", "/storages/local-lvm", json!({"type": "lvm", "totalGib": 400}));
    let plan = lab.plan();
    holds(&finding(&plan, "disk-short")["message"], "the machines that must exist need 420");
    assert_eq!(gate_of(&plan, GROUP), "held");
    lab.edit("size: 100Gi", "size: 400Gi");
    holds(&finding(&lab.plan(), "storage-full")["message"], "template 9012 takes up to 410");
}

#[test]
fn a_rollout_to_larger_data_disks_is_held_if_they_do_not_fit() {
    let lab = TestLab::start(&GPU.replace("{max: 1}", "{replicas: 3}").replace("    pci:\n      - gpu\n", ""));
    lab.apply();
    lab.wait_for_machines(GROUP, 3);
    lab.pve.control("PATCH", "/storages/local-lvm", json!({"type": "lvm"}));
    lab.edit("9012", "9013");
    lab.edit("size: 100Gi", "size: 300Gi");
    let plan = lab.plan();
    holds(&finding(&plan, "disk-short")["message"], "the larger disks need 600 more");
    assert_eq!(gate_of(&plan, GROUP), "held");
}

#[test]
fn a_template_made_by_hand_is_refused_with_an_address_and_counted_with_a_mapping_or_a_disk() {
    let lab = quick(HOMELAB);
    let plan_with = |config| {
        lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local-lvm", "config": config}));
        lab.plan()
    };
    for (key, device) in [("hostpci0", "0000:01:00.0,pcie=1"), ("usb1", "host=1-2")] {
        let plan = plan_with(json!({key: device}));
        assert_eq!(findings(&plan), ["error template-raw-device"]);
        is_found(&lab, &plan, "template-raw-device", ["vmids:", "no token can clone", &format!("--{key} mapping=")]);
        assert_eq!(
            [gate_of(&plan, ON_1), gate_of(&plan, ON_2), &proxmox_steps(&plan)[0]],
            ["held", "held", "copy 9101 held"]
        );
    }
    assert_eq!(findings(&plan_with(json!({"usb0": "spice"}))), [""; 0]);
    let plan = plan_with(json!({"scsi1": "local-lvm:base-101-disk-1,size=500G"}));
    holds(&finding(&plan, "disk-short")["message"], "once their disks fill up");

    devices(&lab, "pv1-1", 1);
    let plan = plan_with(json!({"hostpci0": "mapping=gpu"}));
    holds(&finding(&plan, "mapping-not-on-node")["message"], "no device on pv1-2");
    assert_eq!([gate_of(&plan, ON_1), &proxmox_steps(&plan)[0]], ["", "copy 9101 held"]);
    lab.pve.control("PUT", "/mappings/gpu", json!({"map": ["node=pv1-1,path=01:00", "node=pv1-2,path=01:00"]}));
    assert_eq!(findings(&plan_with(json!({"hostpci0": "mapping=gpu,mdev=nvidia-63"}))), [""; 0]);
    assert_eq!(findings(&plan_with(json!({"hostpci0": "mapping=gpu"}))), ["warning devices-short"; 2]);
    // The usual role does not show mappings, and such a lab does not need it to.
    let secret = lab.pveum(narrow_tokens()[0]);
    let plan = lab.run_as("labform@pve!labform", &secret, &["plan", "-o", "json"]).exits(0).json();
    assert_eq!(findings(&plan), ["warning proxmox-rights"]);
    holds(&finding(&plan, "proxmox-rights")["fix"], "pveum acl modify /mapping/pci/gpu --roles PVEMappingUser");
}

fn with_networks(manifest: &str) -> String {
    let networks = "        networks:
          - bridge: vmbr1
            mtu: 9000
            subnet: 203.0.113.0/24
            addresses: 203.0.113.31-60
        perNode:";
    manifest.replace("        perNode:", networks)
}

#[test]
fn a_further_bridge_is_checked_on_each_host_of_its_pool() {
    let lab = quick(&with_networks(HOMELAB));
    assert_eq!(findings(&lab.plan()), [""; 0]);
    lab.pve.control("PUT", "/bridges/vmbr1", json!({"nodes": ["pv1-1"]}));
    let plan = lab.plan();
    assert_eq!(findings(&plan), ["error unknown-bridge"]);
    assert_eq!([gate_of(&plan, ON_1), gate_of(&plan, ON_2)], ["", "held"]);
    is_found(
        &lab,
        &plan,
        "unknown-bridge",
        ["vmbr1", "pv1-2 has no bridge vmbr1", "pv1-2 > System > Network, as on pv1-1"],
    );
    lab.pve.control("PUT", "/bridges/vmbr1", json!({"mtu": 1500}));
    is_found(&lab, &lab.plan(), "bridge-mtu", ["mtu: 9000", "has an MTU of 1500", "lower `mtu` to 1500"]);
}

#[test]
fn capmoxs_token_is_checked_for_mappings_cpu_models_and_bridges_and_the_printed_commands_mend_it() {
    let manifest = with_networks(GPU).replace("cpu: host", "cpu: custom-fast");
    let lab = quick(&manifest.replace("proxmox:\n", "proxmox:\n  credentialsSecret: capmox\n"));
    assert_eq!(findings(&lab.plan()), [""; 0], "rights that cannot be known hold nothing");
    lab.pveum(&narrow_tokens()[1].replace("SDN.Use,", ""));
    lab.pveum("pveum acl modify /sdn/zones/localnetwork/vmbr0 --roles PVESDNUser --users capmox@pve");
    let data = json!({"url": "https://pve.example.org", "token": "capmox@pve!capmox", "secret": "x"});
    lab.kube.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": lab.namespace()}}));
    lab.kube.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "capmox"}, "stringData": data}));

    let plan = lab.plan();
    assert_eq!((findings(&plan), gate_of(&plan, GROUP)), (vec!["error capmox-rights".into(); 3], "held"));
    let doctor = lab.run(&["doctor"]).exits(1).says("Mapping.Use on /mapping/cpu/fast");
    doctor.says("SDN.Use on /sdn/zones/localnetwork/vmbr1");
    let all = plan["diagnostics"].as_array().unwrap();
    assert!(all.iter().any(|found| found["path"] == "templates.gpu.cpu"), "{all:#?}");
    let of_mapping = all.iter().find(|found| found["path"] == "templates.gpu.pci.0").unwrap();
    holds(&of_mapping["fix"], "pveum acl modify /mapping/pci/gpu --roles PVEMappingUser --users 'capmox@pve'");
    for found in all {
        // The role exists, so a person would see this one command fail.
        lab.pveum(&found["fix"].as_str().unwrap().replace("pveum role add Capmox", ""));
    }
    assert_eq!(findings(&lab.plan()), [""; 0]);
}
