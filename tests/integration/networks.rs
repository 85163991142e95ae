//! Further networks of a pool, and IPv6.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::proxmox_scene::{finding, holds};
use crate::support::{ONE_NODE, TestLab, items};

const NETWORK: &str = "networks: [{bridge: vmbr1, subnet: '2001:db8:1::/64', addresses: '2001:db8:1::11-13'}]";

fn with_pools(pools: &str) -> String {
    format!("{}    pools:\n{pools}", ONE_NODE.split("    pools:").next().unwrap())
}

fn pool(name: &str, keys: &str) -> String {
    format!("      {name}: {{cores: 1, memory: 1Gi, disk: 20Gi, replicas: 2, {keys}}}\n")
}

/// The IPv6 addresses in use. None may be given out twice.
#[track_caller]
fn leases(lab: &TestLab) -> BTreeSet<String> {
    let all = lab.kube.list("IPAddress").into_iter().map(|lease| lease["spec"]["address"].as_str().unwrap().to_owned());
    let all: Vec<String> = all.filter(|address| address.contains(':')).collect();
    let distinct = BTreeSet::from_iter(all.clone());
    assert_eq!(distinct.len(), all.len(), "{all:?}");
    distinct
}

fn apply_until_healthy(lab: &TestLab) {
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(lab.plan()["steps"], json!([]));
}

#[track_caller]
fn only_error(plan: &Value, code: &str) -> Value {
    assert_eq!(items(&plan["diagnostics"]).iter().filter(|found| found["severity"] == "error").count(), 1, "{plan:#}");
    finding(plan, code).clone()
}

#[test]
#[ignore = "slow"]
fn a_network_keeps_its_ip_pool_through_new_addresses_and_a_rename_and_the_pool_goes_with_it() {
    let lab = TestLab::running(&with_pools(&pool("data", NETWORK)), &[]);
    let pools = lab.kube.names("InClusterIPPool");
    assert_eq!(Vec::from_iter(leases(&lab)), ["2001:db8:1::11", "2001:db8:1::12"]);

    lab.edit("::11-13", "::12-19");
    holds(&only_error(&lab.plan(), "address-in-use")["message"], "leaves out 2001:db8:1::11");
    lab.edit("::12-19", "::10-12");
    assert_eq!(lab.plan()["loses"], 0);
    lab.apply();

    // One address is spare, so the machines move one at a time.
    lab.edit("data: {", "store: {renamedFrom: data, ");
    apply_until_healthy(&lab);
    assert_eq!((lab.kube.names("InClusterIPPool"), leases(&lab).len()), (pools.clone(), 2));

    // The old name is free for another pool, whose IP pool then needs another name.
    lab.edit("renamedFrom: data, ", "");
    lab.append(&pool("data", &NETWORK.replace("::11-13", "::21-23")));
    assert_eq!(lab.plan()["loses"], 0);
    apply_until_healthy(&lab);
    assert_eq!((lab.kube.names("InClusterIPPool").len(), leases(&lab).len()), (2, 4));

    lab.write(&(with_pools(&pool("store", "maxPods: 50")) + "removed: [clusters.lab1.pools.data]\n"));
    apply_until_healthy(&lab);
    assert_eq!((lab.kube.names("InClusterIPPool").len(), leases(&lab).len()), (0, 0));
}

#[test]
fn addresses_of_somebody_elses_ip_pool_are_refused_and_a_lab_without_networks_needs_no_right_to_see_those() {
    let lab =
        TestLab::with(&with_pools(&pool("data", "maxPods: 50"))).hardware(&with_pools(&pool("data", NETWORK))).start();
    apply_until_healthy(&lab);
    let spec = json!({"addresses": ["2001:db8:1::13-2001:db8:1::20"], "prefix": 64});
    let kind = "InClusterIPPool";
    lab.kube.apply(&json!({"apiVersion": "ipam.cluster.x-k8s.io/v1alpha2", "kind": kind, "metadata": {"name": "nas"}, "spec": spec}));
    let others = ["", "apps", "rbac.authorization.k8s.io", "coordination.k8s.io", "cluster.x-k8s.io"];
    let providers =
        ["infrastructure", "controlplane", "bootstrap", "addons"].map(|name| format!("{name}.cluster.x-k8s.io"));
    let rules = json!([
        {"apiGroups": others, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": providers, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["ipam.cluster.x-k8s.io"], "resources": ["ipaddresses"], "verbs": ["list"]},
    ]);
    let limited = lab.kube.limited_kubeconfig("limited", rules);
    let plan_with_few_rights = || lab.launch(lab.command(&["plan"]).env("KUBECONFIG", &limited)).wait();
    plan_with_few_rights().exits(0);

    lab.edit("maxPods: 50", NETWORK);
    plan_with_few_rights().exits(1).says("may not list inclusterippools");
    let plan = lab.plan();
    holds(&only_error(&plan, "address-taken")["message"], "which the IP pool nas holds");
    assert!(
        items(&plan["steps"]).iter().all(|step| !step["held"].is_null() || step["kind"] == "ProxmoxVMs"),
        "{plan:#}"
    );
}

#[test]
#[ignore = "slow"]
fn ipv6_reaches_new_machines_in_place_and_dual_stack_only_a_new_cluster() {
    let lab = TestLab::running(&with_pools(&pool("data", "maxPods: 50")), &[]);
    let ipv6 = "ipv6: {subnet: '2001:db8:2::/64', gateway: '2001:db8:2::1', addresses: '2001:db8:2::10-1f'}";
    lab.edit("bridge: vmbr0", &format!("bridge: vmbr0\n      {ipv6}"));
    assert_eq!(lab.plan()["loses"], 0);
    lab.apply().says("ipv6 addresses");
    lab.edit("replicas: 2", "replicas: 3");
    apply_until_healthy(&lab);
    assert_eq!(Vec::from_iter(leases(&lab)), ["2001:db8:2::10"]);

    lab.edit("::10-1f", "::11-1f");
    holds(&only_error(&lab.plan(), "address-in-use")["path"], "network.ipv6.addresses");
    lab.edit("::11-1f'}", "::10-1f'}\n      pods: fd00:10:244::/56\n      services: fd00:10:96::/112");
    lab.run(&["apply", "--yes"])
        .exits(1)
        .says("the second pod range of a running cluster cannot change from none to fd00:10:244::/56");
}
