//! `labform init`.

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{FULL, HOMELAB, Running, labform, scratch};

#[test]
fn without_proxmox_it_prints_a_starter_that_validates() {
    let dir = scratch();
    let run = |command: &str| Running::start(&mut labform(&dir, &[command])).wait().exits(0);
    std::fs::write(dir.join("lab.yaml"), run("init").says("set PROXMOX_URL").stdout).unwrap();
    assert!(!run("validate").to_string().contains("warning"));
}

#[test]
fn what_it_drafts_from_proxmox_applies_as_it_is() {
    let lab = quick(HOMELAB);
    lab.configure(101, json!({"name": "ubuntu-2404-kube-v1.35.2"}));
    lab.pve.control("PUT", "/templates/100", json!({"node": "pv1-2", "storage": "local-lvm", "name": "windows"}));
    lab.pve.control("PUT", "/guests/9101", json!({"node": "pv1-2", "type": "lxc"}));
    let (output, writes) = lab.run_watched(&["init"]);
    assert_eq!(writes, [""; 0]);
    let draft = output.exits(0).says("pv1-2: 9102\n").says("kubernetes: v1.35.2\n").stdout;
    lab.write(&draft.replace("name: homelab ", "name: homelab\n"));
    let plan = lab.plan();
    assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec!["copy 9102".into(), "create lab1".into()], vec![]));
    lab.apply();
}

#[test]
fn it_notices_shared_storage_and_offline_nodes_and_does_not_guess_when_proxmox_fails() {
    let lab = quick(FULL);
    lab.pve.control("POST", "/nodes/pve-c/down", Value::Null);
    lab.run(&["init"]).exits(0).says("shared: true").says("pve-b: {storage: ceph}").says("# pve-c is left out");
    let output = lab.run_as(lab.env("PROXMOX_TOKEN"), "wrong", &["init"]).exits(1).says("does not accept token");
    assert_eq!(output.stdout, "");
}
