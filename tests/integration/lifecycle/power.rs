//! `startOnBoot`.

use super::*;
use crate::proxmox_scene::{finding, holds};

/// The reference lab with one worker on each host, whose source template lacks `onboot`.
fn start() -> TestLab {
    let lab = TestLab::start(&HOMELAB.replace("min: 0", "min: 1"));
    lab.configure(101, json!({"onboot": null}));
    lab
}

fn without_onboot(lab: &TestLab) -> Vec<u64> {
    let is_on = |guest: &Value| guest["config"]["onboot"] == 1 || guest["config"]["onboot"] == "1";
    lab.pve.guests().iter().filter(|guest| !is_on(guest)).map(|guest| guest["vmid"].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "slow"]
fn every_host_reboots_and_no_machine_is_replaced() {
    let lab = start();
    holds(&finding(&lab.plan(), "template-onboot")["fix"], "qm set 101 --onboot 1");
    lab.apply();
    assert_eq!(without_onboot(&lab), [101], "only the user's template is left as it was");
    assert_converged(&lab);

    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    let machines = lab.kube.names("Machine");
    reboot_and_recover(&lab, &["pv1-1", "pv1-2"]);
    assert_eq!(lab.kube.names("Machine"), machines);

    lab.edit("        disk: 20Gi\n", "        disk: 20Gi\n        drainTimeout: 5m\n");
    lab.apply().says("2 steps: 2 done");

    lab.edit("    resourcePool: lab1\n", "    resourcePool: lab1\n    startOnBoot: false\n");
    assert_eq!(lab.plan()["diagnostics"], json!([]));
    lab.apply();
    assert_eq!((without_onboot(&lab).len(), lab.kube.names("Machine")), (4, machines));
}

#[test]
fn a_token_that_may_not_set_it_gets_a_warning_and_no_step() {
    let lab = TestLab::running(HOMELAB, &[]);
    let vm = vmid(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]);
    lab.configure(vm, json!({"onboot": null}));
    let secret = lab.pveum(
        "pveum role add Few\npveum role modify Few --privs Sys.Audit,VM.Audit,VM.Clone,Datastore.Audit,SDN.Audit,Pool.Audit\n\
         pveum user add few@pve\npveum acl modify / --roles Few --users few@pve\npveum user token add few@pve few --privsep 0",
    );
    let plan = lab.run_as("few@pve!few", &secret, &["plan", "-o", "json"]).exits(0).json();
    assert_eq!(plan["steps"], json!([]));
    holds(&finding(&plan, "proxmox-rights")["message"], &format!("VM.Config.Options on /vms/{vm}"));
    holds(&step(&lab.plan(), "update", "ProxmoxVMs")["summary"], &format!("set `onboot` on {vm},"));
}

#[test]
fn an_apply_that_makes_no_machine_waits_for_none() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    lab.apply();
    lab.configure(101, json!({"onboot": null}));
    lab.edit("max: 12", "max: 11");
    assert!(step(&lab.plan(), "update", "ProxmoxVMs")["waiting"].is_string());
    lab.run(&["apply", "--yes", "--timeout", "1m"]).exits(0).says("1 step: 1 done");
}
