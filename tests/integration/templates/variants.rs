//! Variants: how they are made, kept, made again and collected.

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::TestLab;

/// One variant beside its base, and one on a node that has no base.
const TWO: &str = "version: 1
name: homelab
proxmox:
  nodes:
    pv1-1: {storage: local-lvm}
    pv1-2: {storage: other}
templates:
  ubuntu:
    kubernetes: v1.35.2
    vmids: {pv1-1: 101}
  big:
    from: ubuntu
    vmids: {pv1-1: 9011, pv1-2: 9012}
    cpu: host
    disks: [{size: 100Gi, mount: /data}, {size: 8Gi}]
    pci: [gpu]
";

fn config(lab: &TestLab, vmid: u32) -> Value {
    lab.guest(vmid)["config"].take()
}

#[test]
fn a_variant_is_made_beside_its_base_or_by_way_of_a_copy_with_the_documented_rights() {
    for generation in ["pve8", "pve9"] {
        let lab = quick(TWO);
        lab.set(json!({"generation": generation}));
        lab.clutter_source();
        let base = config(&lab, 101);
        let mut blocks = narrow_tokens().into_iter();
        let secret = lab.pveum(blocks.next().unwrap());
        let run = |args: &[&str]| lab.run_as("labform@pve!labform", &secret, args);
        let hidden = run(&["plan", "-o", "json"]).exits(1).json();
        assert_eq!(proxmox_steps(&hidden), ["copy 9011 held", "copy 9012 held"]);
        assert_eq!(findings(&hidden), ["error mapping-rights"]);
        run(&["doctor"]).exits(1).says("lacks Mapping.Use on /mapping/pci/gpu; it can plan, but apply may need");
        lab.pveum(finding(&hidden, "mapping-rights")["fix"].as_str().unwrap());

        run(&["apply", "--yes"]).exits(0).says("copy 101 on pv1-1 to 9012 on pv1-2, with CPU host, a disk of 100Gi");
        for (vmid, node, storage) in [(9011, "pv1-1", "local-lvm"), (9012, "pv1-2", "other")] {
            let found = config(&lab, vmid);
            assert_eq!([&lab.guest(vmid)["node"], &found["cpu"], &found["hostpci0"]], [node, "host", "mapping=gpu"]);
            assert_eq!(found["scsi1"], format!("{storage}:base-{vmid}-disk-1,discard=on,size=100G"));
            assert_eq!(found["scsi2"], format!("{storage}:base-{vmid}-disk-2,discard=on,size=8G"));
            assert_eq!(found["boot"].as_str().unwrap().split(';').next(), Some("order=scsi0"));
            assert!(found["tags"].is_null() && found["protection"] == "0", "{found}");
        }
        assert_eq!(config(&lab, 101), base);
        let plan = run(&["plan", "-o", "json"]).exits(0).json();
        assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec![], vec![]));
    }
}

#[test]
fn a_variant_comes_after_a_base_that_the_same_apply_copies_or_builds() {
    let variant = "  data: {from: ubuntu, vmids: {pv1-2: 9012}, disks: [{size: 20Gi}]}\n";
    for (base, making) in [(COPY, "copy 9101"), (BUILD, "build 9101")] {
        let lab = quick(&format!("{base}{variant}"));
        let mut steps = vec![making, "copy 9012"];
        steps.sort();
        assert_eq!(proxmox_steps(&lab.plan()), steps);
        let (output, writes) = lab.run_watched(&["apply", "--yes"]);
        output.exits(0);
        let own = ["9101/template", "9101/clone", "9012/config", "9012/template"];
        assert_eq!(writes[writes.len() - 4..], own.map(|end| format!("POST /nodes/pv1-2/qemu/{end}")));
        assert_eq!(lab.plan()["steps"], json!([]));
    }
}

#[test]
fn a_variant_of_a_shared_base_may_be_shared_or_local() {
    let manifest = TWO.replace("local-lvm", "ceph").replace("{pv1-1: 101}", "{pv1-1: 101}\n    shared: true");
    let lab = quick(&format!("{manifest}  wide: {{from: ubuntu, vmids: {{pv1-1: 9020}}, shared: true, cpu: host}}\n"));
    lab.pve.control("PATCH", "/storages/other", json!({"nodes": []}));
    lab.apply();
    holds(&config(&lab, 9020)["scsi0"], "ceph:base-9020");
    holds(&config(&lab, 9012)["scsi0"], "other:base-9012");
    lab.edit("{pv1-1: 9020}", "{pv1-2: 9021}");
    holds(&finding(&lab.plan(), "template-not-shared")["message"], "storage other is not");
}

#[test]
fn an_unused_variant_follows_its_hardware_and_its_base_and_is_collected() {
    let lab = alone(&TWO.replace("pv1-1: 9011, ", ""));
    lab.apply();
    let remade = |why: &str| {
        assert_eq!(proxmox_steps(&lab.plan()), ["copy 9012 waiting", "delete 9012"], "{why}");
        lab.apply().says(why);
        assert_eq!(lab.plan()["steps"], json!([]));
    };
    lab.edit("mount: /data", "mount: /srv");
    assert_eq!(lab.plan()["steps"], json!([]));

    lab.edit(", {size: 8Gi}]", "]");
    remade("and should have CPU host, a disk of 100Gi and PCI device gpu");
    assert_eq!(lab.disks_of(9012), ["other:base-9012-disk-0", "other:base-9012-disk-1"]);
    lab.configure(9012, json!({"hostpci0": null}));
    remade("no longer has the hardware");
    lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local-lvm"}));
    remade("was copied before 101 was rebuilt");

    // A copy of the base on its own node changes nothing for it.
    lab.edit("{pv1-1: 101}", "{pv1-1: 101, pv1-2: 9101}\n    copyFrom: pv1-1");
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9101"]);
    // The old one stays while the new one cannot come.
    lab.edit("cpu: host", "cpu: hots");
    assert_eq!(proxmox_steps(&lab.plan()), ["copy 9012 held", "copy 9101", "delete 9012 held"]);

    lab.write(TWO.split("  big:").next().unwrap());
    lab.apply();
    lab.has_exactly(&[(101, "pv1-1")], "after the variant left the manifest");
}

#[test]
#[ignore = "slow"]
fn a_variant_in_use_is_never_edited_and_a_new_vmid_rolls_its_pool() {
    let lab = TestLab::with(&GPU.replace("{max: 1}", "{replicas: 1}")).all_subnets().start();
    lab.apply();
    lab.wait_for_machines("lab1-gpu-pv1-2", 1);
    let machine = || lab.pve.guests().into_iter().find(|vm| vm["running"] == true && vm["node"] == "pv1-2").unwrap();
    assert_eq!([&machine()["config"]["cpu"], &machine()["config"]["hostpci0"]], ["host", "mapping=gpu"]);
    holds(&machine()["config"]["scsi0"], "size=40G");
    holds(&machine()["config"]["scsi1"], "size=100G");
    let plan = lab.plan();
    assert_eq!((&plan["steps"], findings(&plan)), (&json!([]), vec![]));
    std::fs::write(lab.dir.join("old.yaml"), lab.localize(&lab.manifest())).unwrap();

    lab.edit("size: 100Gi", "size: 200Gi");
    for args in [&["plan", "-o", "json"][..], &["plan", "-o", "json", "--against", "old.yaml"]] {
        let plan = lab.run(args).exits(1).json();
        assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec![], vec!["error template-in-use".into()]));
        holds(&finding(&plan, "template-in-use")["fix"], "use a new VMID");
    }
    lab.apply_leaving_proxmox_alone(1);

    lab.edit("9012", "9013");
    lab.apply();
    lab.wait_for_machines("lab1-gpu-pv1-2", 1);
    // The old machine template goes once its machines have, and the old variant after that.
    lab.apply();
    holds(&machine()["config"]["scsi1"], "size=200G");
    assert_eq!((lab.guest(9012), lab.disks_of(9012)), (Value::Null, vec![]));
}

#[test]
fn a_base_that_only_its_variants_use_cannot_claim_another_version_unchanged() {
    let plain = "  plain: {from: ubuntu, vmids: {pv1-1: 9011}}\nclusters:";
    let lab = TestLab::start(&GPU.replace("template: ubuntu", "template: plain").replace("clusters:", plain));
    lab.apply();
    lab.wait_for_machines("lab1-control-plane", 1);
    for (from, to) in [("v1.35.2", "v1.35.3"), ("9011", "9021"), ("9012", "9022")] {
        lab.edit(from, to);
    }
    let plan = lab.plan();
    let found = finding(&plan, "template-in-use");
    assert_eq!(found["path"], "templates.ubuntu.vmids.pv1-1");
    holds(&found["message"], "template 101 holds Kubernetes v1.35.2, not v1.35.3");
    lab.apply_leaving_proxmox_alone(1);

    lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local-lvm"}));
    let plan = lab.plan();
    assert_eq!(findings(&plan), [""; 0]);
    assert_eq!(proxmox_steps(&plan)[..2], ["copy 9021", "copy 9022"]);
}

#[test]
fn a_lab_without_such_hardware_asks_nothing_about_it() {
    let lab = quick(crate::support::HOMELAB);
    let mark = lab.mark();
    lab.run(&["apply", "--yes", "--wait", "none"]).exits(0);
    let paths = lab.pve_requests_since(mark).into_iter().map(|request| request.path);
    let new: Vec<_> = paths.filter(|path| path.contains("mapping") || path.contains("capabilities")).collect();
    assert_eq!(new, [""; 0]);
    assert!(lab.pve.labform_requests().iter().all(|request| request["params"]["userid"].is_null()));
    assert_eq!(lab.guest(9101)["template"], true);
}
