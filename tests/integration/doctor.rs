//! `labform doctor`.

mod versions;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::proxmox_scene::{holds, quick};
use crate::support::{FULL, HOMELAB, Kube, Output, Running, Sandbox, eventually, labform, scratch};

const DOCTOR: &[&str] = &["doctor", "-o", "json"];
const MANUAL: &str = include_str!("../../docs/reference/proxmox.md");

#[track_caller]
fn found(output: &Output, severity: &str, code: &str) -> Value {
    let all = output.json()["findings"].take();
    let found = all.as_array().unwrap().iter().find(|found| found["severity"] == severity && found["code"] == code);
    found.unwrap_or_else(|| panic!("no {severity} {code} in {output}")).clone()
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

#[test]
fn with_nothing_set_up_it_prints_the_way_to_a_cluster() {
    let output = Running::start(&mut labform(&scratch(), &["doctor"])).wait().exits(1);
    let stages =
        ["pveum role add Labform", "export PROXMOX_URL", "labform init >", "labform up", "labform providers install"];
    let places = stages.map(|stage| output.stdout.rfind(stage).unwrap_or_else(|| panic!("no {stage} in {output}")));
    assert!(places.is_sorted(), "{output}");
    let commands = |text: &str| -> Vec<String> {
        text.lines().map(str::trim).filter(|line| line.starts_with("pveum ")).map(str::to_owned).collect()
    };
    assert!(commands(MANUAL).starts_with(&commands(&output.stdout)), "the manual and doctor give the same commands");
    assert_eq!(output.stdout.matches("token add").count(), 1);
}

#[test]
fn it_writes_nothing_and_knows_the_trap_of_two_nodes() {
    let lab = quick(HOMELAB);
    let mark = lab.mark();
    let output = lab.run(DOCTOR).exits(0);
    assert_eq!(lab.writes_since(mark), [""; 0]);
    holds(&found(&output, "warning", "two-node-quorum")["fix"], "pvecm qdevice setup");
    holds(&found(&output, "ok", "manifest")["message"], "Proxmox has what it names");

    lab.set(json!({"extraVotes": 1}));
    assert!(!lab.run(DOCTOR).stdout.contains("two-node-quorum"));
    lab.set(json!({"extraVotes": 0, "failedQdevice": true}));
    holds(&found(&lab.run(DOCTOR).exits(0), "warning", "two-node-quorum")["fix"], "not connected");

    // `/cluster/status` is wrong about quorum, first one way and then the other.
    lab.pve.control("POST", "/nodes/pv1-2/down", Value::Null);
    holds(&found(&lab.run(DOCTOR).exits(1), "error", "no-quorum")["message"], "offline: pv1-2");
    lab.pve.control("POST", "/nodes/pv1-2/up", Value::Null);
    lab.set(json!({"cachedQuorate": false}));
    found(&lab.run(DOCTOR).exits(0), "ok", "quorum");
}

#[test]
fn it_reports_the_labs_own_faults_and_a_context_that_may_not_list() {
    let lab = quick(HOMELAB);
    lab.configure(101, json!({"agent": 0}));
    holds(&found(&lab.run(DOCTOR).exits(1), "error", "template-agent")["message"], "lab.yaml:13: template 101");
    lab.edit("memory: 2Gi", "memroy: 2Gi");
    found(&lab.run(DOCTOR).exits(1), "error", "unknown-key");
    lab.run(&["doctor", "-f", "other.yaml"]).exits(1).says("cannot read other.yaml");

    lab.write(HOMELAB);
    let check = |account: &str, verbs: Value| {
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]);
        let kubeconfig = lab.kube.limited_kubeconfig(account, rules);
        lab.launch(lab.command(DOCTOR).env("KUBECONFIG", kubeconfig)).wait()
    };
    found(&check("reader", json!(["get", "list"])), "warning", "kubernetes-rights");
    holds(
        &found(&check("getter", json!(["get"])), "error", "kubernetes-rights")["message"],
        "may not list clusterresourcesets",
    );
}

/// Field case 20.
#[test]
fn it_warns_that_capmox_will_not_verify_tls_and_checks_its_token() {
    for (generation, agent) in [("pve9", "VM.GuestAgent.Unrestricted"), ("pve8", "VM.Monitor")] {
        let lab = quick(FULL);
        lab.set(json!({"generation": generation}));
        let missing = found(&lab.run(DOCTOR).exits(1), "error", "capmox-credentials");
        holds(&missing["message"], "does not exist");
        holds(&missing["fix"], &format!("--from-file=root_ca='{}'", lab.env("PROXMOX_CA_FILE")));

        // The grant that CAPMOX's own quick start makes.
        lab.pveum("pveum user add capmox@pve\npveum acl modify / --roles PVEVMAdmin --users capmox@pve");
        let password = lab.pveum("pveum user token add capmox@pve capi --privsep 0");
        let mut data =
            json!({"url": "https://pve.example", "token": "capmox@pve!capi", "secret": password, "root_ca": "x"});
        lab.kube.apply(&secret("capmox-credentials", data.clone()));
        let output = lab.run(&["doctor", "-o", "json", "-vv"]).exits(1);
        assert!(!output.to_string().contains(&password));
        holds(&found(&output, "warning", "capmox-tls")["message"], "CAPMOX will not verify TLS");
        let rights = found(&output, "error", "capmox-rights");
        holds(&rights["message"], "SDN.Use on /sdn");
        holds(&rights["fix"], agent);

        lab.pveum(rights["fix"].as_str().unwrap());
        data["insecure"] = json!("false");
        lab.kube.apply(&secret("capmox-credentials", data));
        let output = lab.run(DOCTOR).exits(0);
        found(&output, "ok", "capmox-tls");
        found(&output, "ok", "capmox-rights");
    }
}

fn install(kube: &Kube, provider: &str, image: &str, env: Value, available: u32) {
    let labels = json!({"cluster.x-k8s.io/provider": provider});
    kube.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": provider, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": image, "env": env}]},
        }},
    }));
    let status = json!({"status": {"replicas": 1, "readyReplicas": available, "availableReplicas": available}});
    kube.patch("Deployment", &format!("{provider}/status"), status);
}

fn doctor_in(sandbox: &Sandbox, dir: &Path) -> Output {
    let mut command: Command = labform(dir, DOCTOR);
    Running::start(command.envs(&sandbox.env)).wait()
}

/// Providers are cluster-wide, so this has an API server of its own.
#[test]
#[ignore = "slow"]
fn it_names_providers_that_are_missing_stopped_or_too_old() {
    let dir = scratch();
    let sandbox = Sandbox::start(&dir, &mut Sandbox::command(&dir, &["--no-controllers"]));
    let kube = Kube::new(&sandbox.env["KUBECONFIG"], "capmox-system");
    let from_secret = |key: &str| {
        let from = json!({"secretKeyRef": {"name": "manager", "key": key}});
        json!({"name": format!("PROXMOX_{}", key.to_uppercase()), "valueFrom": from})
    };
    kube.apply(&secret(
        "manager",
        json!({"url": "https://pve.example", "token": sandbox.env["PROXMOX_TOKEN"], "secret": "x"}),
    ));
    install(&kube, "cluster-api", "example.org:5000/capi:v1.12.9", json!([]), 0);
    install(
        &kube,
        "infrastructure-proxmox",
        "example.org/capmox:v0.7.5",
        json!(["url", "token", "secret"].map(from_secret)),
        1,
    );
    let crd = "proxmoxclusters.infrastructure.cluster.x-k8s.io";
    let old =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let mut unserved = old.clone();
    json_patch::merge(&mut unserved, &json!({"name": "v1alpha2", "served": false, "storage": false}));
    kube.patch("CustomResourceDefinition", crd, json!({"spec": {"versions": [old, unserved]}}));
    kube.delete("CustomResourceDefinition", "inclusterippools.ipam.cluster.x-k8s.io");

    // Discovery follows each CRD by itself, the freshly installed ones too.
    let is_current =
        |output: &Output| output.stdout.contains("provider-too-old") && output.stdout.contains("provider-missing");
    let output = eventually("discovery follows", || Some(doctor_in(&sandbox, &scratch())).filter(is_current));
    let too_old = found(&output, "error", "provider-too-old");
    holds(&too_old["message"], "CAPMOX v0.7.5 serves only v1alpha1, and labform writes v1alpha2");
    holds(&too_old["fix"], "PROXMOX_SECRET=CAPMOX_SECRET clusterctl upgrade apply");
    holds(&found(&output, "error", "provider-down")["message"], "Cluster API v1.12.9");
    holds(&found(&output, "error", "provider-missing")["fix"], "labform providers install");
    holds(&found(&output, "warning", "capmox-tls")["message"], "PROXMOX_INSECURE=true");
    found(&output.exits(1), "ok", "capmox-rights");
}
