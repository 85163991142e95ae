//! `pools.P.after`, and pools that keep their old machines.

use super::*;
use crate::proxmox_scene::{finding, holds};

fn with_pools(pools: &[(&str, &str)]) -> String {
    let line = |(name, rest): &(&str, &str)| {
        format!("      {name}: {{cores: 1, memory: 2Gi, disk: 20Gi, nodes: pv1-1, {rest}}}\n")
    };
    format!(
        "{}    pools:\n{}",
        ONE_NODE.split("    pools:\n").next().unwrap(),
        pools.iter().map(line).collect::<String>()
    )
}

#[test]
#[ignore = "slow"]
fn a_canary_that_does_not_come_up_stops_the_other_pools_and_a_revert_recovers() {
    let manifest = |command: &str| {
        let pool = |after: &str| format!("replicas: 1, after: [{after}], bootstrap: {{preCommands: ['{command}']}}");
        with_pools(&[("apps", &pool("canary")), ("canary", &pool("")), ("data", &pool("apps"))])
    };
    let lab = TestLab::running(&manifest("true"), &[]);
    let machines = lab.kube.names("Machine");
    let others = || ["lab1-apps", "lab1-data"].map(|group| lab.kube.get("MachineDeployment", group)["spec"].take());
    let before = others();

    lab.write(&manifest("exit 1"));
    lab.run(&["apply", "--yes", "--wait", "none"]).exits(3);
    eventually("the canary has its new machine", || lab.machines("lab1-canary").len() == 2);
    let report = lab.run(&["apply", "--yes", "--wait", "none", "-o", "json"]).exits(3).json();
    holds(&step_on(&report, "MachineDeployment", "lab1-apps")["waiting"], "the pool canary must be up to date");
    assert_eq!(others(), before);

    lab.write(&manifest("true"));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(lab.kube.names("Machine"), machines);
    assert_converged(&lab);

    lab.write(&manifest("echo new"));
    let done = lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0).to_string();
    let position = |pool: &str| done.find(&format!("done    update MachineDeployment lab1-{pool}")).unwrap();
    assert!(position("canary") < position("apps") && position("apps") < position("data"), "{done}");
}

#[test]
#[ignore = "slow"]
fn on_delete_replaces_nothing_and_leaving_it_names_the_machines_that_are_behind() {
    let patch = "patches: [{kind: MachineDeployment, merge: {spec: {rollout: {strategy: {type: OnDelete, rollingUpdate: null}}}}}]";
    let manifest = |[key, patch]: [&str; 2]| {
        with_pools(&[("key", &format!("replicas: 1, {key}")), ("patched", &format!("replicas: 1, {patch}"))])
    };
    let lab = TestLab::running(&manifest(["maxPods: 50", "maxPods: 50"]), &[]);
    let machines = lab.kube.names("Machine");
    let groups = ["lab1-key", "lab1-patched"].map(|group| (group, json!(lab.wait_for_machines(group, 1))));

    lab.write(&manifest(["maxPods: 60, rollout: {strategy: onDelete}", &format!("maxPods: 60, {patch}")]));
    let plan = lab.plan();
    for (group, own) in &groups {
        let step = step_on(&plan, "MachineDeployment", group);
        assert_eq!([&step["replaces"], &step["behind"], &plan["loses"]], [&json!([]), own, &json!(0)]);
    }
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0).says("on the old shape, to be replaced by hand");
    assert_eq!(lab.kube.names("Machine"), machines);
    assert_converged(&lab);
    holds(&finding(&lab.plan(), "machines-behind")["message"], "has 1 machine of an old shape");

    lab.write(&manifest(["maxPods: 60", "maxPods: 60"]));
    let plan = lab.plan();
    groups.iter().for_each(|(group, own)| assert_eq!(&step_on(&plan, "MachineDeployment", group)["replaces"], own));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(lab.kube.names("Machine").iter().filter(|name| machines.contains(name)).count(), 1);
    assert_converged(&lab);
}

#[test]
#[ignore = "slow"]
fn a_canary_that_is_replaced_by_hand_holds_only_the_pools_after_it() {
    let canary = ("canary", "replicas: 1, rollout: {strategy: onDelete}");
    let lab = TestLab::running(&with_pools(&[("apps", "replicas: 1, after: canary"), canary]), &[]);
    let old = lab.wait_for_machines("lab1-canary", 1).remove(0);
    lab.edit("    pools:\n", "    bootstrap: {postCommands: ['true']}\n    pools:\n");
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    assert_eq!(step_on(&report, "KubeadmControlPlane", CONTROL_PLANE)["outcome"], "done");
    assert_eq!(step_on(&report, "MachineDeployment", "lab1-canary")["outcome"], "done");
    holds(&step_on(&report, "MachineDeployment", "lab1-apps")["held"], "the pool canary comes first");

    lab.run(&["replace", &old, "--yes"]).exits(0);
    lab.apply();
}
