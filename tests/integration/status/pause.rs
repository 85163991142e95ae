//! `pause` and `resume`.

use std::sync::{Arc, Mutex};

use axum::routing::get;
use axum::{Json, Router};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{running, status};
use crate::support::{HOMELAB, ON_2, RUNTIME, TestLab, eventually};

fn is_paused(lab: &TestLab) -> bool {
    lab.kube.get("Cluster", "lab1")["spec"]["paused"] == true
}

#[test]
fn a_pause_needs_no_lease_holds_every_change_and_leaves_nothing_behind() {
    let lab = TestLab::start(HOMELAB);
    let mut watch = lab.spawn(&["watch"]);
    watch.wait_for_output("converged");
    lab.wait_for_machines("lab1-control-plane", 1);
    let before = lab.kube.get("Cluster", "lab1");

    lab.launch(lab.command(&["pause", "lab1"]).env("USER", "ada")).wait().exits(0).says("Paused lab1");
    lab.run(&["pause", "lab1"]).exits(0).says("already paused, by ada");
    lab.run(&["status"]).exits(0).says("paused by ada").says("`labform resume lab1`");
    assert!(status(&lab)["clusters"][0]["pause"]["by"].as_str().unwrap().starts_with("ada"));
    lab.edit("max: 12}", "max: 11}");
    watch.wait_for_output("is paused");
    assert!(is_paused(&lab));

    lab.run(&["resume", "lab1"]).exits(0).says("would replace no machine").says("Resumed lab1");
    eventually("the held change is made", || lab.plan()["steps"] == json!([]));
    let after = lab.kube.get("Cluster", "lab1");
    assert_eq!(after["metadata"]["annotations"], before["metadata"]["annotations"]);
    assert_eq!(after["spec"], before["spec"]);
    assert_eq!(lab.run(&["resume", "lab1", "-o", "json"]).exits(0).json()["changed"], false);
}

#[test]
fn only_our_own_pause_of_our_own_cluster_is_touched() {
    let lab = running(HOMELAB);
    lab.run(&["pause", "lab2"]).exits(1).says("did you mean `lab1`?");
    // The mark of a pause that was ended by hand stays, and a move then pauses the cluster again.
    lab.run(&["pause", "lab1"]).exits(0);
    for paused in [false, true] {
        lab.kube.patch("Cluster", "lab1", json!({"spec": {"paused": paused}}));
    }
    let mark = lab.mark();
    lab.run(&["resume", "lab1", "--yes"]).exits(1).says("something other than `labform pause`").says("kubectl -n");
    assert_eq!(lab.run(&["pause", "lab1", "-o", "json"]).exits(1).json()["diagnostics"][0]["code"], "foreign-pause");
    let cluster = &status(&lab)["clusters"][0];
    assert_eq!((&cluster["state"]["code"], &cluster["pause"]), (&json!("paused"), &Value::Null));

    lab.kube.patch(
        "Cluster",
        "lab1",
        json!({"metadata": {"labels": {"labform.dev/lab": "x"}}, "spec": {"paused": null}}),
    );
    lab.run(&["pause", "lab1"]).exits(1).says("did not make the Cluster lab1");
    assert_eq!(lab.writes_since(mark), [""; 0]);
}

#[test]
fn resume_asks_while_a_host_is_down_or_nothing_is_known() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let workers = lab.wait_for_machines(ON_2, 2);
    lab.run(&["pause", "lab1"]).exits(0);
    lab.launch(lab.command(&["resume", "lab1"]).env_remove("PROXMOX_URL")).wait().exits(1).says("is not certain");

    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    lab.run(&["resume", "lab1"]).exits(1).says("would replace 2 machines").says("pv1-2 is offline").says("--yes");
    assert!(is_paused(&lab));
    lab.kube.patch(
        "Machine",
        &workers[0],
        json!({"metadata": {"annotations": {"cluster.x-k8s.io/skip-remediation": ""}}}),
    );
    let report = lab.run(&["resume", "lab1", "--yes", "-o", "json"]).exits(0).json();
    let named: Vec<_> = report["forecast"]["replaces"].as_array().unwrap().iter().map(|one| &one["machine"]).collect();
    assert_eq!(named, [&workers[1]]);
    assert!(!is_paused(&lab));
}

#[test]
#[ignore = "slow"]
fn resume_judges_by_the_workload_clusters_nodes_and_runs_nothing_that_its_kubeconfig_names() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 4)]);
    let (workers, control_plane) = (lab.wait_for_machines(ON_2, 4), lab.wait_for_machines("lab1-control-plane", 1));
    lab.run(&["pause", "lab1"]).exits(0);

    let reply = Arc::new(Mutex::new(Value::Null));
    let served = reply.clone();
    let routes = Router::new().route("/api/v1/nodes", get(async move || Json(served.lock().unwrap().clone())));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, trace) = (format!("http://{}", listener.local_addr().unwrap()), lab.dir.join("ran"));
    let server = RUNTIME.spawn(axum::serve(listener, routes).into_future());
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    for user in [json!({"exec": plugin}), json!({"exec": plugin, "token": "t"})] {
        let kubeconfig = json!({"clusters": [{"cluster": {"server": url}}], "users": [{"user": user}]});
        lab.kube.patch("Secret", "lab1-kubeconfig", json!({"stringData": {"value": kubeconfig.to_string()}}));
        let output = lab.launch(lab.command(&["resume", "lab1"]).env_remove("PROXMOX_URL")).wait().exits(1);
        output.says(if user["token"].is_null() { "holds no credentials" } else { "its Nodes cannot be read" });
    }
    assert!(!trace.exists());

    let node = |name: &str, status: &str, minutes: i64| {
        let since = Timestamp::now() - SignedDuration::from_mins(minutes);
        json!({"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since}]}})
    };
    // A lone control-plane machine is never repaired, and the last worker has lost its Node.
    let nodes = [
        (&control_plane[0], "False", 90),
        (&workers[0], "True", 90),
        (&workers[1], "Unknown", 90),
        (&workers[2], "False", -60),
    ];
    *reply.lock().unwrap() = json!({"items": nodes.map(|(name, status, minutes)| node(name, status, minutes))});
    let report = lab.run(&["resume", "lab1", "-o", "json"]).exits(1).says("its Node has been deleted").json();
    let replaces = report["forecast"]["replaces"].as_array().unwrap().iter();
    let due: Vec<_> = replaces.map(|one| (one["machine"].as_str().unwrap(), one["inSeconds"] == 0)).collect();
    assert_eq!(due, [(&*workers[1], true), (&*workers[2], false), (&*workers[3], true)]);

    let all: Vec<_> = workers.iter().chain(&control_plane).map(|name| node(name, "True", 0)).collect();
    *reply.lock().unwrap() = json!({"items": all});
    lab.run(&["resume", "lab1"]).exits(0).says("would replace no machine.");
    server.abort();
}
