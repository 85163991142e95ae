//! A step is done only when its goal was seen.

use serde_json::json;

use super::*;

#[test]
#[ignore = "slow"]
fn a_proxmox_task_that_dies_after_its_step_has_left_the_plan_is_a_failure() {
    let lab = TestLab::running(&with_spare_template(9161), &[(ON_2, 1)]);
    // The hung rollout keeps `apply` planning while the task runs. Halfway, the VM stops looking like a template.
    let machine = lab.wait_for_machines(ON_2, 1).remove(0);
    lab.block_drain(&machine, true);
    lab.pve.control("PATCH", "/settings", json!({"taskMs": 4000}));
    lab.fault(json!({"method": "DELETE", "path": "*/qemu/9161", "do": {"killTask": "late"}}));
    lab.write(&HOMELAB.replace("memory: 2Gi", "memory: 4Gi"));
    let mut apply = lab.spawn(&["apply", "--yes", "-o", "json"]);
    eventually("the task has died", || lab.faulted_request().is_some() && lab.truth()["tasks"] == json!([]));
    lab.block_drain(&machine, false);

    let applied = apply.wait();
    assert_eq!(lab.guest(9161)["config"]["lock"], "destroyed");
    assert_eq!(step(&applied.json(), "delete", "ProxmoxTemplate")["outcome"], "failed");
    applied.exits(1);
}
