//! `status` and `kubeconfig`.

mod mishaps;
mod no_manifest;
mod pause;
mod replace;

use serde_json::{Value, json};

use crate::support::{HOMELAB, ON_2, TestLab, eventually};

fn status(lab: &TestLab) -> Value {
    lab.run(&["status", "-o", "json"]).json()
}

/// Waits until `status` lists a machine with this cause.
fn machine_with(lab: &TestLab, cause: &str) -> Value {
    eventually(&format!("a machine has the cause {cause}"), || {
        status(lab)["clusters"][0]["machines"].as_array()?.iter().find(|machine| machine["cause"] == cause).cloned()
    })
}

fn running(manifest: &str) -> TestLab {
    let lab = TestLab::start(manifest);
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    lab
}

#[test]
fn it_shows_the_revision_the_hosts_the_groups_and_the_holds_and_writes_nothing() {
    let lab = running(HOMELAB);
    lab.kube.scale("MachineDeployment", ON_2, 2);
    lab.wait_for_machines(ON_2, 2);
    lab.kube.patch(
        "Deployment",
        "lab1-autoscaler/status",
        json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}}),
    );
    let mark = lab.mark();
    let report = status(&lab);
    assert_eq!(lab.writes_since(mark), [""; 0]);
    assert_eq!((&report["applied"]["accepted"]["id"], &report["pendingSteps"]), (&report["revision"]["id"], &json!(0)));
    let (host, cluster) = (&report["hosts"][1], &report["clusters"][0]);
    assert_eq!(
        json!([host["name"], host["machines"], host["usedMib"], host["totalMib"]]),
        json!(["pv1-2", 2, 4096, 65536])
    );
    assert_eq!(
        json!(["name", "min", "now", "max", "available"].map(|key| &cluster["groups"][2][key])),
        json!([ON_2, 0, 2, 12, 2])
    );
    assert_eq!(
        (&cluster["autoscaler"]["state"]["code"], &cluster["addresses"]),
        (&json!("running"), &json!({"used": 3, "total": 20}))
    );
    assert_eq!((&cluster["machines"], &report["strayVms"]), (&json!([]), &json!([])));
    lab.run(&["status"]).exits(0).says("matches the live lab").says("█░░░░░░░░░░░  4 of 64 GiB").says("converged");

    lab.edit("          pv1-2: {min: 0, max: 12}\n", "");
    lab.run(&["status"]).exits(0).says("under `removed`").says("undeclared");
    lab.kube.patch("Cluster", "lab1", json!({"spec": {"paused": true}}));
    assert_eq!(status(&lab)["clusters"][0]["state"]["code"], "paused");
}

#[test]
#[ignore = "slow"]
fn case_4_vms_without_a_machine_are_reported_and_never_deleted() {
    let lab = running(HOMELAB);
    let name = lab.wait_for_machines("lab1-control-plane", 1).remove(0);
    let tag = format!("labform.{}.lab1", lab.name());
    for (vmid, config) in
        [(700, json!({"name": "lost", "tags": tag})), (701, json!({"name": name})), (702, json!({"name": "nas"}))]
    {
        lab.pve.control("PUT", &format!("/guests/{vmid}"), json!({"node": "pv1-2", "config": config}));
    }
    let strays =
        eventually("both are listed", || status(&lab)["strayVms"].as_array().filter(|all| all.len() >= 2).cloned());
    let found: Vec<_> = strays.iter().map(|vm| (vm["vmid"].as_u64().unwrap(), vm["twin"].is_u64())).collect();
    assert_eq!(found, [(700, false), (701, true)]);
    lab.run(&["status"]).says("VM 700 on pv1-2").says("shares its name with VM");
    let before = lab.pve.guests();
    lab.apply();
    assert_eq!(lab.pve.guests(), before);
}

#[test]
#[ignore = "slow"]
fn case_6_the_machine_that_waits_for_an_address_is_named() {
    let lab = running(&HOMELAB.replace("192.0.2.50", "192.0.2.42"));
    lab.run(&["plan"]).says("12 addresses and can need 20: 1 control plane + 18 workers + 1 for a rollout");
    lab.kube.scale("MachineDeployment", ON_2, 12);
    let name = eventually("just one machine is left without", || {
        let machines = status(&lab)["clusters"][0]["machines"].take();
        let is_settled = lab.kube.list("IPAddress").len() == 12 && machines.as_array()?.len() == 1;
        (is_settled && machines[0]["cause"] == "no-address").then(|| machines[0]["name"].as_str().map(str::to_owned))?
    });
    lab.run(&["status"]).says(&format!("stuck    {name}")).says("waits for an address").says("12 of 12 addresses");
}

#[test]
fn a_stuck_machine_shows_the_cause_at_the_end_of_the_chain() {
    let lab = running(HOMELAB);
    lab.pve.control("PUT", "/guests/700", json!({"node": "pv1-1", "config": {"name": "hog", "memory": "60416"}}));
    lab.kube.scale("MachineDeployment", "lab1-workers-pv1-1", 1);
    assert_eq!(machine_with(&lab, "no-memory")["detail"], "pv1-1 had 1 GiB of memory left, and it needs 2");

    lab.pve.control("DELETE", "/guests/9101", Value::Null);
    lab.kube.scale("MachineDeployment", ON_2, 1);
    assert!(machine_with(&lab, "clone-failed")["detail"].as_str().unwrap().contains("9101"));
}

#[test]
fn a_machine_that_runs_and_does_not_join_is_stuck_only_after_a_while() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    lab.run(&["apply", "--yes", "--wait", "none"]);
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "ProxmoxMachine", "name": "mute"});
    lab.kube.apply(&json!({
        "kind": "Machine", "metadata": {"name": "mute", "labels": {"cluster.x-k8s.io/deployment-name": "lab1-workers-pv1-1"}},
        "spec": {"clusterName": "lab1", "bootstrap": {"dataSecretName": "join"}, "infrastructureRef": reference},
    }));
    for (minutes, cause, is_stuck) in [(1, "joining", false), (12, "never-joined", true)] {
        let since = (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes)).strftime("%FT%TZ").to_string();
        let ready = json!({"type": "InfrastructureReady", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": since});
        lab.kube.patch("Machine", "mute/status", json!({"status": {"conditions": [ready]}}));
        assert_eq!(machine_with(&lab, cause)["stuck"], is_stuck);
    }

    let labels =
        json!({"app.kubernetes.io/name": "cluster-autoscaler", "app.kubernetes.io/instance": "lab1-autoscaler"});
    let spec =
        json!({"serviceAccountName": "lab1-autoscaler", "containers": [{"name": "ca", "image": "example.org/ca"}]});
    lab.kube.apply(&json!({"kind": "Pod", "metadata": {"name": "ca", "labels": labels}, "spec": spec}));
    let message = "0/1 nodes are available, says https://lab:hunter2@hook.example.org";
    let refused = json!({"type": "PodScheduled", "status": "False", "message": message});
    lab.kube.patch("Pod", "ca/status", json!({"status": {"conditions": [refused]}}));
    let output = lab.run(&["status"]).says("unschedulable: 0/1 nodes are available").says("cloud-init status");
    assert!(!output.stdout.contains("hunter2"), "{output}");
}

#[test]
fn kubeconfig_prints_the_clusters_secret_or_says_why_not() {
    let lab = TestLab::start(HOMELAB);
    lab.run(&["kubeconfig", "lab2"]).exits(1).says("did you mean `lab1`?");
    lab.run(&["kubeconfig", "lab1"]).exits(1).says("holds no kubeconfig yet");
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    let printed: Value = serde_yaml::from_str(&lab.run(&["kubeconfig", "lab1"]).exits(0).stdout).unwrap();
    assert_eq!(printed["clusters"][0]["cluster"]["server"], "https://192.0.2.30:6443");
}
