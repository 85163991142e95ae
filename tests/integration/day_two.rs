//! Splits, renames, maintenance and upgrades, against the API server and the stand-in controllers.

use serde_json::Value;

use crate::support::*;

/// The workers that are available, and not being deleted.
fn available_workers(lab: &TestLab) -> usize {
    let is_available = |machine: &Value| {
        let conditions = machine["status"]["conditions"].as_array().cloned().unwrap_or_default();
        machine["metadata"]["labels"]["cluster.x-k8s.io/deployment-name"].is_string()
            && machine["metadata"]["deletionTimestamp"].is_null()
            && conditions.iter().any(|condition| condition["type"] == "Available" && condition["status"] == "True")
    };
    lab.kube.list("Machine").iter().filter(|machine| is_available(machine)).count()
}

/// Applies, and checks the lab again and again meanwhile.
fn apply_while(lab: &TestLab, check: impl Fn()) {
    let mut apply = lab.spawn(&["apply", "--yes"]);
    eventually("apply has ended", || {
        check();
        !apply.is_running()
    });
    apply.wait().exits(0);
    lab.run(&["plan", "--exit-code"]).exits(0);
}

fn size(lab: &TestLab, group: &str) -> (u64, String, String) {
    let group = lab.kube.get("MachineDeployment", group);
    let bound = |key: &str| group["metadata"]["annotations"][key].as_str().unwrap().to_owned();
    (group["spec"]["replicas"].as_u64().unwrap(), bound(&MAX_SIZE.replace("max", "min")), bound(MAX_SIZE))
}

#[test]
#[ignore = "slow"]
fn a_split_and_then_maintenance_never_leave_fewer_workers() {
    let lab = TestLab::with(ONE_NODE).hardware(HOMELAB).start();
    lab.apply();
    lab.kube.scale("MachineDeployment", "lab1-workers", 4);
    lab.wait_for_machines("lab1-workers", 4);
    let control_plane = lab.wait_for_machines("lab1-control-plane", 1);

    lab.write(HOMELAB);
    apply_while(&lab, || assert!(available_workers(&lab) >= 4));
    assert_eq!(lab.kube.names("MachineDeployment"), [ON_1, ON_2]);
    assert_eq!([size(&lab, ON_1), size(&lab, ON_2)], [(2, "0".into(), "6".into()), (2, "0".into(), "12".into())]);

    lab.edit("pv1-1: {storage: local-lvm}", "pv1-1: {storage: local-lvm, maintenance: true}");
    lab.run(&["plan"]).says(&format!("pv1-1 is in maintenance, but still runs {}", control_plane[0]));
    apply_while(&lab, || assert!(available_workers(&lab) >= 4));
    assert_eq!([size(&lab, ON_1), size(&lab, ON_2)], [(0, "0".into(), "0".into()), (4, "0".into(), "12".into())]);
    assert_eq!(lab.kube.get("ProxmoxCluster", "lab1")["spec"]["allowedNodes"], serde_json::json!(["pv1-2"]));
    assert_eq!(lab.wait_for_machines("lab1-control-plane", 1), control_plane);
}

#[test]
#[ignore = "slow"]
fn a_rename_at_full_scale_fits_ten_addresses() {
    let lab = TestLab::running(ONE_NODE, &[("lab1-workers", 6)]);
    lab.edit("      workers:\n", "      apps:\n        renamedFrom: workers\n");
    apply_while(&lab, || assert!(lab.kube.list("Machine").len() <= 10 && available_workers(&lab) >= 6));
    assert_eq!((lab.kube.names("MachineDeployment"), size(&lab, "lab1-apps").0), (vec!["lab1-apps".to_owned()], 6));
}

#[test]
fn an_upgrade_goes_in_order_and_a_skip_or_a_downgrade_is_refused() {
    let templates = "templates:\n  ubuntu-135: {kubernetes: v1.35.2, vmids: {pv1-1: 135, pv1-2: 9135}, copyFrom: pv1-1}\n  \
                     ubuntu-137: {kubernetes: v1.37.1, vmids: {pv1-1: 137, pv1-2: 9137}}\n";
    let new =
        HOMELAB.replace("ubuntu-135", "ubuntu-136").replace("v1.35.2", "v1.36.2").replace("templates:\n", templates);
    let old = new.replace("template: ubuntu-136", "template: ubuntu-135");
    let lab = TestLab::with(&old.replace("101, pv1-2: 9101", "101")).hardware(&new).start();
    lab.apply();
    lab.kube.scale("MachineDeployment", ON_2, 2);
    lab.wait_for_machines(ON_2, 2);

    lab.edit("template: ubuntu-135", "template: ubuntu-137");
    lab.run(&["plan"]).exits(1).says("would skip a minor version");

    lab.write(&new);
    let versions = |group: &str| {
        lab.machines(group).iter().map(|machine| machine["spec"]["version"].to_string()).collect::<Vec<_>>()
    };
    let has = |group: &str, minor: &str| versions(group).iter().any(|version| version.contains(minor));
    let image = || {
        lab.kube.get("Deployment", "lab1-autoscaler")["spec"]["template"]["spec"]["containers"][0]["image"].to_string()
    };
    apply_while(&lab, || {
        // Each later stage is read first, so that a slow read cannot make the order look wrong.
        assert!(!(image().contains("v1.36") && has(ON_2, "1.35")));
        assert!(!(has(ON_2, "1.36") && has("lab1-control-plane", "1.35")));
        assert!(!has("lab1-control-plane", "1.36") || lab.pve.get("/nodes/pv1-2/qemu/9101/config")["template"] == 1);
    });
    assert!(image().contains("v1.36") && versions(ON_2) == ["\"v1.36.2\""; 2]);

    lab.write(&old);
    lab.run(&["apply", "--yes"]).exits(1).says("cannot be downgraded to v1.35.2");
}
