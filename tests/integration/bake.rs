//! Templates that labform bakes. The simulator's guests run no script; `booted_machines` runs the recipe itself.

use serde_json::{Value, json};

use crate::proxmox_scene::*;
use crate::support::{TestLab, eventually};

const URL: &str = "https://images.example.org/debian.qcow2";

fn manifest() -> String {
    format!(
        "version: 1
name: homelab
proxmox:
  nodes:
    pv1-1: {{storage: local-lvm}}
    pv1-2: {{storage: local-lvm}}
templates:
  kube:
    kubernetes: v1.35.2
    vmids: {{pv1-1: 9000}}
    bake:
      image: {{url: '{URL}', sha512: {}, storage: local}}
      packages: [open-iscsi]
      network: {{bridge: vmbr0, vlan: 20, address: 192.0.2.21/24, gateway: 192.0.2.1, dns: 192.0.2.1}}
",
        "5f".repeat(64)
    )
}

impl TestLab {
    /// What a VM that is imported from this URL does.
    pub fn serve_image(&self, url: &str, inside: Value) {
        self.pve.control("PUT", "/downloads", json!({"url": url, "inside": inside}));
    }

    pub fn isos(&self) -> Vec<String> {
        let truth = self.truth();
        let volumes = truth["volumes"].as_array().unwrap().iter().map(|volume| volume["volid"].as_str().unwrap());
        volumes.filter(|volume| volume.contains(":iso/labform-")).map(str::to_owned).collect()
    }
}

#[test]
#[ignore = "slow"]
fn a_bake_leaves_a_bare_template_and_is_done_again_only_for_another_recipe() {
    let lab = alone(&manifest());
    let (output, writes) = lab.run_watched(&["apply", "--yes"]);
    output.exits(0).says("with Kubernetes v1.35.2, using 192.0.2.21 on vmbr0, VLAN 20").says("installing Kubernetes");
    assert_eq!(writes.len(), 11, "{writes:#?}");
    lab.has_exactly(&[(9000, "pv1-1")], "after the bake");
    let config = &lab.guest(9000)["config"];
    assert!(config["net0"].is_null() && config["ide0"].is_null() && config["onboot"] == "1", "{config}");
    holds(&config["scsi0"], "size=10G");
    assert_eq!(lab.isos(), [""; 0]);
    let plan = lab.plan();
    assert_eq!((proxmox_steps(&plan), findings(&plan)), (vec![], vec![]));

    lab.edit("vlan: 20, address: 192.0.2.21/24", "address: 192.0.2.22/24");
    lab.edit("[open-iscsi]", "[open-iscsi, open-iscsi]");
    assert_eq!(proxmox_steps(&lab.plan()), [""; 0]);
    lab.append("      commands: [systemctl enable iscsid]");
    assert_eq!(proxmox_steps(&lab.plan()), ["build 9000 waiting", "delete 9000"]);
    lab.apply().says("was not baked from this image, packages and commands");
    lab.has_exactly(&[(9000, "pv1-1")], "after the second bake");
}

#[test]
fn a_failed_bake_shows_the_guests_log_and_leaves_nothing() {
    let lab = quick(&manifest());
    let log = format!("E: no package größe \u{1b}[2J\ncurl -H 'Authorization: {}'\n", lab.env("PROXMOX_SECRET"));
    lab.serve_image(URL, json!({"failsWith": log, "setupMs": 0}));
    let output = lab.run(&["apply", "--yes"]).exits(1).says("the bake in VM 9000 failed while installing Kubernetes");
    let shown = output.says("| E: no package größe \\u{1b}[2J").to_string();
    assert!(!shown.contains(lab.env("PROXMOX_SECRET")) && !shown.contains('\u{1b}'), "{shown}");
    lab.has_exactly(&[], "after a failing command");

    lab.fault(json!({"path": "*/status/start", "times": 0, "do": {"failTask": "KVM virtualisation configured, but not available"}}));
    lab.run(&["apply", "--yes"]).exits(1).says("KVM virtualisation configured");
    lab.has_exactly(&[], "after a VM that cannot start");
    assert_eq!(lab.isos(), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn a_bake_that_stays_silent_or_never_ends_fails_and_leaves_nothing() {
    for (guest, message) in [
        (json!({"noAgent": true, "uptimeSeconds": 1000}), "VM 9000 has said nothing in 15 minutes"),
        (json!({"setupMs": 3_600_000, "uptimeSeconds": 4000}), "is still installing Kubernetes after 60 minutes"),
    ] {
        let lab = quick(&manifest());
        lab.serve_image(URL, guest);
        lab.run(&["apply", "--yes"]).exits(1).says(message);
        lab.has_exactly(&[], message);
    }
}

#[test]
fn a_bake_that_is_powered_off_or_no_longer_wanted_never_becomes_a_template() {
    let lab = alone(&manifest());
    lab.serve_image(URL, json!({"setupMs": 3_600_000}));
    let baking = || {
        let mut run = lab.spawn(&["apply", "--yes"]);
        run.wait_for_output("installing Kubernetes");
        run
    };
    let mut run = baking();
    lab.pve.request("POST", "/nodes/pv1-1/qemu/9000/status/stop", &[]).ok();
    run.wait().exits(1).says("was powered off before it had finished");
    lab.has_exactly(&[], "after the power went off");

    drop(baking());
    assert_eq!((lab.guest(9000)["running"].as_bool(), lab.isos().len()), (Some(true), 1));
    lab.write(manifest().split("templates:").next().unwrap());
    lab.apply().says("delete 9000 on pv1-1");
    lab.has_exactly(&[], "after the template has left the file");
    assert_eq!(lab.isos(), [""; 0]);
}

#[test]
fn bakes_that_share_an_address_take_turns() {
    let lab = quick(&manifest().replace("{pv1-1: 9000}", "{pv1-1: 9000, pv1-2: 9001}"));
    let (output, writes) = lab.run_watched(&["apply", "--yes"]);
    let position = |end: &str| writes.iter().position(|write| write.ends_with(end)).unwrap();
    assert!(position("9000/status/shutdown") < position("9001/status/start"), "{writes:#?}\n{output}");
    eventually("both are templates", || lab.pve.guests().iter().filter(|vm| vm["template"] == true).count() == 2);
}
