//! The commands that work from the live objects alone.

use std::fs;

use serde_json::{Value, json};

use super::{running, status};
use crate::support::{HOMELAB, ON_2, Output, TestLab};

/// As an account whose context names the lab's namespace, and that may list in no other.
fn confined(lab: &TestLab) -> impl Fn(&[&str]) -> Output {
    let path = lab.kube.namespace_admin_kubeconfig();
    let mut kubeconfig: Value = serde_json::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
    kubeconfig["contexts"][0]["context"]["namespace"] = lab.namespace().into();
    fs::write(&path, kubeconfig.to_string()).unwrap();
    move |args| lab.launch(lab.command(args).env("KUBECONFIG", &path)).wait()
}

#[test]
#[ignore = "slow"]
fn status_tells_the_same_from_the_live_objects_as_with_the_manifest() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    let mut expected = status(&lab);
    (expected["revision"], expected["pendingSteps"]) = (Value::Null, Value::Null);
    expected["hosts"].as_array_mut().unwrap().iter_mut().for_each(|host| host["fullScaleMib"] = Value::Null);
    expected["clusters"][0]["groups"].as_array_mut().unwrap().iter_mut().for_each(|group| group["shape"] = Value::Null);
    expected["diagnostics"] = json!([]);

    let mark = lab.mark();
    lab.write("clusters: [");
    assert_eq!(lab.run(&["status", "--lab", lab.name(), "-o", "json"]).exits(0).json(), expected);
    fs::remove_file(lab.dir.join("lab.yaml")).unwrap();
    assert_eq!(lab.run(&["status", "--namespace", lab.namespace(), "-o", "json"]).exits(0).json(), expected);
    assert_eq!(lab.writes_since(mark), [""; 0]);

    for url in [None, Some("https://127.0.0.1:1")] {
        let mut command = lab.command(&["status", "--lab", lab.name()]);
        command.env_remove("PROXMOX_URL").envs(url.map(|url| ("PROXMOX_URL", url)));
        let output = lab.launch(&mut command).wait().exits(0).says("does not show which hosts and VMs run");
        output.says("pv1-2  unknown    2 machines").says(ON_2);
    }
}

#[test]
#[ignore = "slow"]
fn the_only_lab_needs_no_name_and_several_are_listed() {
    let lab = running(HOMELAB);
    let run = confined(&lab);
    let kubeconfig = run(&["kubeconfig", "lab1"]).exits(0).stdout;
    let found = format!("this is about the lab {}", lab.name());

    lab.write("clusters: [");
    run(&["status"]).exits(1).says(&found).says("lab1-control-plane").says("lab.yaml:1");
    assert_eq!(run(&["kubeconfig", "lab1"]).exits(0).says("The manifest is not valid").stdout, kubeconfig);
    run(&["pause", "lab1"]).exits(0);
    fs::remove_file(lab.dir.join("lab.yaml")).unwrap();
    run(&["status"]).exits(0).says("There is no lab.yaml here").says(&found).says("labform resume lab1");
    run(&["resume", "lab1"]).exits(0).says("Resumed lab1");
    assert_eq!(lab.run(&["kubeconfig", "lab1", "--lab", lab.name()]).exits(0).stdout, kubeconfig);

    run(&["status", "-f", "lab.yml"]).exits(1).says("cannot read lab.yml");
    run(&["status", "--lab", &format!("{}x", lab.name())]).exits(1).says(&format!("did you mean `{}`?", lab.name()));
    run(&["kubeconfig", "lab2"]).exits(1).says("did you mean `lab1`?");
    run(&["status", "--namespace", "kube-system"]).exits(1).says("cannot look for labs");
    run(&["status", "--namespace", "../x"]).exits(1).says("a namespace has up to 63");

    let marks = |name: &str| json!({"name": name, "labels": {"labform.dev/lab": "other"}, "annotations": {"labform.dev/path": format!("clusters.{name}")}});
    lab.kube.apply(&json!({"kind": "Cluster", "metadata": marks("lab7"), "spec": {"paused": true}}));
    run(&["status"]).exits(1).says(&format!("--lab other --namespace {}", lab.namespace()));
    let names: Vec<_> = [lab.name(), "other"].map(|name| json!({"name": name, "namespace": lab.namespace()})).into();
    assert_eq!(run(&["status", "-o", "json"]).json()["labs"], json!(names));
    assert_eq!(run(&["kubeconfig", "lab1"]).exits(0).stdout, kubeconfig);

    let elsewhere = lab.kube.in_namespace(&format!("{}-b", lab.namespace()));
    elsewhere.apply(&json!({"kind": "Cluster", "metadata": marks("lab1"), "spec": {"paused": true}}));
    let mark = lab.mark();
    lab.run(&["pause", "lab1"]).exits(1).says("labs have a cluster `lab1`").says(&format!("--lab {}", lab.name()));
    assert_eq!(lab.writes_since(mark), [""; 0]);
}

#[test]
fn an_attached_cluster_is_found_by_its_record_and_is_not_ours_to_pause() {
    let lab = TestLab::with(HOMELAB).no_controllers().start();
    lab.kube.apply(&json!({"kind": "Cluster", "metadata": {"name": "theirs"}, "spec": {"paused": false}}));
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "OtherMachineTemplate", "name": "t"});
    let machine = json!({
        "clusterName": "theirs", "version": "v1.35.2", "bootstrap": {"dataSecretName": "join"}, "infrastructureRef": reference,
    });
    lab.kube.apply(&json!({
        "kind": "MachineDeployment", "metadata": {"name": "md-0"},
        "spec": {"clusterName": "theirs", "replicas": 2, "selector": {}, "template": {"spec": machine}},
    }));
    lab.kube
        .apply(&json!({"kind": "Secret", "metadata": {"name": "theirs-kubeconfig"}, "stringData": {"value": "text"}}));
    lab.write("version: 1\nname: homelab\nattached:\n  theirs:\n    pools:\n      md-0: {min: 1, max: 3}\n");
    lab.apply();
    let expected = status(&lab)["clusters"].take();
    assert_eq!(expected[0]["groups"][0]["max"], 3);
    lab.run(&["pause", "theirs"]).exits(1).says("is attached");

    let run = |args: &[&str]| lab.run(&[args, &["--lab", lab.name()]].concat());
    let found = run(&["status", "-o", "json"]).exits(0).json();
    assert_eq!((&found["clusters"], &found["hosts"], &found["diagnostics"]), (&expected, &json!([]), &json!([])));
    assert_eq!(run(&["kubeconfig", "theirs"]).exits(0).stdout, "text");
    run(&["pause", "theirs"]).exits(1).says("is attached");
}
