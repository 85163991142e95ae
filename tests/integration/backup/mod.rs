//! `backup`, `restore`, and the backups of `watch`.

mod refusals;
mod stale;
mod watch;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

pub const KEY_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/backups/key.txt");
const KEY: &str = include_str!("../../backups/key.txt");
const FILE: &str = "lab.age";
pub const WORKERS: &str = "lab1-workers";
const AUTHORITY: &str = "the key of lab1's authority";

/// Owners come after what they own, and ProxmoxMachines first of all.
const KINDS: [&str; 19] = [
    "ProxmoxMachine",
    "IPAddress",
    "IPAddressClaim",
    "InClusterIPPool",
    "Machine",
    "MachineSet",
    "MachineDeployment",
    "MachineHealthCheck",
    "Secret",
    "KubeadmControlPlane",
    "ProxmoxMachineTemplate",
    "KubeadmConfigTemplate",
    "HelmChartProxy",
    "Deployment",
    "RoleBinding",
    "Role",
    "ServiceAccount",
    "ProxmoxCluster",
    "Cluster",
];

pub fn recipient() -> &'static str {
    KEY.lines().find_map(|line| line.strip_prefix("# public key: ")).unwrap()
}

fn secret_key() -> &'static str {
    KEY.lines().last().unwrap()
}

#[track_caller]
fn without_secrets(lab: &TestLab, output: Output) -> Output {
    let text = format!("{}{}", output.stdout, output.stderr);
    for secret in [&secret_key()[16..], lab.env("PROXMOX_SECRET"), AUTHORITY, &BASE64_STANDARD.encode(AUTHORITY)] {
        assert!(!text.contains(secret), "{text}");
    }
    output
}

#[track_caller]
pub fn back_up(lab: &TestLab) -> Output {
    without_secrets(lab, lab.run(&["backup", "--out", FILE, "--recipient", recipient()]))
}

pub const RESTORE: [&str; 5] = ["restore", FILE, "--identity", KEY_FILE, "--yes"];

#[track_caller]
pub fn restore(lab: &TestLab, flags: &[&str]) -> Output {
    without_secrets(lab, lab.run(&[&RESTORE, flags].concat()))
}

/// The VMID, node, name and UUID of each guest, and whether it runs.
pub fn vms(lab: &TestLab) -> Vec<Value> {
    let identity =
        |vm: Value| json!([vm["vmid"], vm["node"], vm["config"]["name"], vm["config"]["smbios1"], vm["running"]]);
    lab.pve.guests().into_iter().map(identity).collect()
}

/// By the name of their IPAddress.
pub fn addresses(lab: &TestLab) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    lab.kube.list("IPAddress").iter().map(|it| (text(&it["metadata"]["name"]), text(&it["spec"]["address"]))).collect()
}

/// A converged lab with two workers, and with a certificate authority as the real controllers make one.
pub fn running_lab(manifest: &str, group: &str) -> TestLab {
    let lab = TestLab::running(manifest, &[(group, 2)]);
    lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": "lab1-ca"}, "stringData": {"tls.key": AUTHORITY}}));
    lab
}

/// Empties the lab's namespace behind the backs of the stand-ins, so that every VM stays.
pub fn lose_management_cluster(lab: &TestLab) {
    for cluster in lab.kube.names("Cluster") {
        lab.kube.patch("Cluster", &cluster, json!({"spec": {"paused": true}}));
        eventually("the stand-ins have seen the pause", || holds(&lab.kube.get("Cluster", &cluster), "Paused"));
    }
    KINDS.iter().chain(&["Lease"]).for_each(|kind| lab.kube.purge(kind));
}

/// What a restore must bring back: each object's content, its owners, and the fields that labform applies.
pub fn objects(lab: &TestLab) -> Vec<Value> {
    let essence = |object: Value| {
        let metadata = &object["metadata"];
        let owners: Vec<_> = items(&metadata["ownerReferences"]).iter().map(|it| [&it["kind"], &it["name"]]).collect();
        let applied = items(&metadata["managedFields"])
            .iter()
            .find(|entry| entry["manager"] == "labform" && entry["operation"] == "Apply");
        let applied = applied.map(|entry| &entry["fieldsV1"]);
        json!([metadata["name"], metadata["labels"], object["spec"], object["data"], object["rules"], owners, applied])
    };
    KINDS.iter().flat_map(|kind| lab.kube.list(kind)).map(essence).collect()
}

fn is_paused(lab: &TestLab) -> bool {
    lab.kube.get("Cluster", "lab1")["spec"]["paused"] == true
}

fn status(lab: &TestLab) -> Value {
    lab.run(&["status", "-o", "json"]).json()
}

fn decrypted(encrypted: &[u8]) -> Value {
    let (identity, mut plain): (age::x25519::Identity, _) = (secret_key().parse().unwrap(), Vec::new());
    let decryptor = age::Decryptor::new(encrypted).unwrap();
    decryptor.decrypt([&identity as _].into_iter()).unwrap().read_to_end(&mut plain).unwrap();
    serde_json::from_slice(&plain).unwrap()
}

#[test]
fn a_restore_brings_back_every_object_and_touches_no_vm() {
    let lab = running_lab(&ONE_NODE.replace("max: 6", "max: 6\n        drainTimeout: 7m"), WORKERS);
    let unrelated = json!({"kind": "Secret", "metadata": {"name": "unrelated"}, "stringData": {"a": "b"}});
    let (before, guests) = (objects(&lab), vms(&lab));
    lab.kube.apply(&unrelated);
    lab.run(&["status"]).says("none is known; `labform backup` takes one");
    back_up(&lab).exits(0).says("lab1, with 3 machines");
    assert_eq!(fs::metadata(lab.dir.join(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    lab.run(&["status"]).says("less than a minute ago");
    let taken_at = status(&lab)["lastBackup"]["at"].take();
    restore(&lab, &[]).exits(0).says("is in this management cluster already").says("No changes.");

    lose_management_cluster(&lab);
    lab.run(&["apply", "--yes"]).exits(1).says("cluster-elsewhere").says("`labform restore`");
    let mark = lab.mark();
    lab.run(&RESTORE[..4]).exits(1).says("restores 3 of 3 machines").says("pass --yes");
    assert_eq!(lab.writes_since(mark), [""; 0]);
    let report = restore(&lab, &["-o", "json"]).exits(0).json();
    assert_eq!([&report["clusters"][0]["state"], &report["clusters"][0]["result"]], ["absent", "restored"]);
    assert_eq!((&report["takenAt"], &status(&lab)["lastBackup"]["at"]), (&taken_at, &taken_at));
    lab.wait_for_machines(WORKERS, 2);
    assert_eq!(objects(&lab), before);
    assert_eq!(vms(&lab), guests);
    assert_eq!(lab.plan()["steps"], json!([]));
    assert!(lab.pve_requests_since(mark).iter().all(|request| !request.is_write()));
    restore(&lab, &[]).exits(0).says("is restored already").says("No changes.");

    // Only with its field managers back does a key that leaves the manifest leave the object.
    lab.write(&ONE_NODE.replace("memory: 2Gi", "memory: 3Gi"));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    let group = lab.kube.get("MachineDeployment", WORKERS);
    assert_ne!(group["spec"]["template"]["spec"]["deletion"]["nodeDrainTimeoutSeconds"], 420);
    assert_eq!(lab.wait_for_machines(WORKERS, 2).len() + 2, vms(&lab).len());
}

#[test]
#[ignore = "slow"]
fn a_pause_and_newer_credentials_survive_and_older_add_ons_are_left_to_apply() {
    let manifest = ONE_NODE.replace("proxmox:\n", "proxmox:\n  credentialsSecret: capmox\n");
    let lab = running_lab(&manifest, WORKERS);
    let credentials = |token| json!({"kind": "Secret", "metadata": {"name": "capmox"}, "stringData": {"token": token}});
    lab.kube.apply(&credentials("old"));
    lab.run(&["pause", "lab1"]).exits(0);
    back_up(&lab).exits(0);
    let saved = decrypted(&fs::read(lab.dir.join(FILE)).unwrap());
    assert!(items(&saved["objects"]).iter().any(|object| object["metadata"]["name"] == "capmox"));
    lose_management_cluster(&lab);
    let current = lab.kube.apply(&credentials("new"));

    restore(&lab, &[]).exits(0).says("paused as it was");
    assert_eq!(lab.kube.get("Secret", "capmox"), current);
    assert!(is_paused(&lab) && lab.kube.names("Deployment").is_empty());
    lab.run(&["resume", "lab1", "--yes"]).exits(0).says("Resumed lab1.");

    lab.append("    addons:\n      cilium: {values: {debug: {enabled: true}}}");
    restore(&lab, &[]).exits(0);
    assert_eq!((lab.kube.names("Deployment").len(), lab.kube.names("HelmChartProxy").len()), (1, 0));
    lab.apply();
    assert_eq!(lab.plan()["steps"], json!([]));
}

#[test]
#[ignore = "slow"]
fn a_spread_control_plane_and_a_second_network_come_back_and_an_unplaced_machine_is_made_anew() {
    let (lab, control_plane) = (TestLab::running(THREE_HOSTS, &[]), "prod-control-plane");
    lab.kube.delete("Machine", &lab.wait_for_machines(control_plane, 3)[0]);
    let is_unplaced =
        |machine: &Value| machine["metadata"]["annotations"]["cluster.x-k8s.io/paused"] == "awaits-labform";
    eventually("a machine waits for its host", || lab.kube.list("ProxmoxMachine").iter().any(is_unplaced));
    back_up(&lab).exits(0).says("backup-in-flight");
    let before = (vms(&lab), addresses(&lab), lab.kube.names("InClusterIPPool"));
    lose_management_cluster(&lab);

    restore(&lab, &[]).exits(0).says("restores 4 of 5 machines").says("left out: it was being made or deleted");
    assert_eq!((vms(&lab), addresses(&lab), lab.kube.names("InClusterIPPool")), before);
    eventually("a machine waits for its host", || lab.kube.list("ProxmoxMachine").iter().any(is_unplaced));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    lab.wait_for_machines(control_plane, 3);
    assert!(before.0.iter().all(|vm| vms(&lab).contains(vm)));
    assert_eq!(lab.plan()["steps"], json!([]));
}

#[test]
#[ignore = "needs the age program"]
fn the_age_program_opens_a_backup_with_each_recipients_key() {
    let lab = running_lab(ONE_NODE, WORKERS);
    let run = |program: &str, args: &[&str]| {
        let output = Command::new(program).args(args).current_dir(&lab.dir).output().expect("install age");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run("age-keygen", &["-o", "second.txt"]);
    let second = run("age-keygen", &["-y", "second.txt"]);
    lab.run(&["backup", "--out", FILE, "-r", recipient(), "-r", &second]).exits(0);
    for key in [KEY_FILE, "second.txt"] {
        let content: Value = serde_json::from_str(&run("age", &["-d", "-i", key, FILE])).unwrap();
        assert_eq!((&content["format"], &content["version"]), (&json!("labform-backup"), &json!(1)));
        let authority = items(&content["objects"]).iter().find(|object| object["metadata"]["name"] == "lab1-ca");
        assert_eq!(authority.unwrap()["data"]["tls.key"], BASE64_STANDARD.encode(AUTHORITY));
    }
    // As a person would, to give it a new key or to print it.
    run("age", &["-d", "-i", KEY_FILE, "-o", "plain.json", FILE]);
    run("age", &["--armor", "-r", second.trim(), "-o", "armored.txt", "plain.json"]);
    lose_management_cluster(&lab);
    lab.run(&["restore", "armored.txt", "-i", "second.txt", "--yes"]).exits(0).says("Restored lab1.");
}
