//! Hosts that are added, in maintenance or lost.

use super::*;

const FOUR: (&str, &str) = ("[pve-a, pve-b, pve-c]", "[pve-a, pve-b, pve-c, pve-d]");

fn mark(lab: &TestLab, host: &str, key: &str) {
    lab.edit(&format!("{host}: {{storage"), &format!("{host}: {{{key}: true, storage"));
}

fn switch(lab: &TestLab, host: &str, state: &str) {
    lab.pve.control("POST", &format!("/nodes/{host}/{state}"), Value::Null);
}

#[test]
#[ignore = "slow"]
fn with_a_fourth_host_maintenance_and_a_loss_each_move_just_one_machine_there() {
    let lab = TestLab::running(LAB, &[]);
    let before = lab.kube.names("Machine");
    lab.edit(FOUR.0, FOUR.1);

    assert_eq!(lab.plan()["loses"], 0);
    lab.apply().says("nodes pve-a, pve-b, pve-c -> pve-a, pve-b, pve-c, pve-d");

    assert_eq!(lab.kube.names("Machine"), before);

    let (leaving, staying) = (machine_on(&lab, "pve-b"), ["pve-a", "pve-c"].map(|host| machine_on(&lab, host)));
    std::fs::write(lab.dir.join("before.yaml"), lab.manifest()).unwrap();
    mark(&lab, "pve-b", "maintenance");
    lab.run(&["plan", "--against", "before.yaml"]).exits(0).says("move off pve-b").says("replaces 1 machine");
    assert_eq!(named(&lab.plan()), [leaving.as_str()]);
    let shown = format!("move {leaving} from pve-b to pve-d");
    let (fewest, _) = without_majority(&lab, || _ = apply_until_healthy(&lab).says(&shown));
    assert_eq!((fewest, settled_hosts(&lab, CONTROL_PLANE).as_str()), (3, "acd"));
    assert_eq!(["pve-a", "pve-c"].map(|host| machine_on(&lab, host)), staying);

    lab.edit("maintenance: true, ", "");
    assert_eq!(lab.plan()["loses"], 0, "nothing moves back");
    switch(&lab, "pve-c", "down");
    mark(&lab, "pve-c", "lost");
    assert_eq!(named(&lab.plan()), [staying[1].as_str()]);
    without_majority(&lab, || _ = apply_until_healthy(&lab));
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abd");
}

#[test]
#[ignore = "slow"]
fn with_three_hosts_maintenance_moves_nothing_and_a_loss_says_what_is_at_risk_until_the_host_is_back() {
    let lab = TestLab::running(LAB, &[]);
    mark(&lab, "pve-c", "maintenance");
    let plan = lab.plan();
    let warning = finding(&plan, "control-plane-stays");
    holds(&warning["message"], "etcd has 2 of 3 members, and survives no further failure");
    assert_eq!((&plan["loses"], &warning["line"]), (&json!(0), &json!(7)));

    lab.edit("maintenance: true", "lost: true");
    assert_eq!(named(&lab.plan()), [""; 0], "the host is online");
    switch(&lab, "pve-c", "down");
    let staying = ["pve-a", "pve-b"].map(|host| machine_on(&lab, host));
    apply_until_healthy(&lab)
        .says("pve-a holds 2 of the 3 control-plane machines of prod, so etcd loses its quorum if pve-a fails too");
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "aab");
    assert!(staying.iter().all(|name| lab.kube.find("Machine", name).is_some()));

    switch(&lab, "pve-c", "up");
    lab.edit("lost: true, ", "");
    apply_until_healthy(&lab).says("from pve-a to pve-c");
    assert_eq!(settled_hosts(&lab, CONTROL_PLANE), "abc");
}

#[test]
fn a_second_lost_host_holds_everything_since_etcd_has_no_quorum() {
    let five = LAB.replace(FOUR.0, FOUR.1).replace("templates:", "    pve-e: {storage: local-lvm}\ntemplates:");
    let lab = TestLab::running(&five, &[]);
    for host in ["pve-b", "pve-c"] {
        switch(&lab, host, "down");
        mark(&lab, host, "lost");
    }
    let before = lab.kube.names("Machine");
    lab.run(&["apply", "--yes"]).exits(3).says("it would leave 1 of 3 machines in the control plane, too few for etcd");
    assert_eq!(lab.kube.names("Machine"), before);
}

#[test]
fn an_import_describes_it_with_its_hosts_and_no_patch() {
    let lab = TestLab::running(LAB, &[]);
    let output = lab.run(&["import", "prod", "-n", lab.namespace()]).exits(0).says("nodes: [pve-a, pve-b, pve-c]");
    let text = output.stdout;
    assert!(!text.contains("patches") && !output.stderr.contains("import-selector"), "{text}{}", output.stderr);
    lab.write(&text.replace(lab.name(), "trio").replace("name: trio ", "name: trio\n"));
    assert_eq!(lab.plan()["loses"], 0);
}

#[test]
fn no_machine_is_marked_to_move_to_a_host_that_has_no_room() {
    let lab = TestLab::running(&LAB.replace(FOUR.0, FOUR.1), &[]);
    lab.pve.control("PUT", "/guests/500", json!({"node": "pve-d", "config": {"memory": 62 * 1024}}));
    mark(&lab, "pve-b", "maintenance");
    let plan = lab.plan();
    let step = items(&plan["steps"]).iter().find(|step| step["loses"] == 1).unwrap();
    holds(&step["waiting"], "pve-d has 2 GiB of memory to spare and needs 4");
}
