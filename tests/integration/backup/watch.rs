//! `watch --backup-dir`.

use super::*;

fn flags() -> [&'static str; 7] {
    ["watch", "--listen", "127.0.0.1:0", "--backup-dir", "backups", "--backup-recipient", recipient()]
}

fn files(lab: &TestLab) -> Vec<String> {
    let entries = fs::read_dir(lab.dir.join("backups")).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
#[ignore = "slow"]
fn watch_backs_up_each_settled_change_and_keeps_the_last_ten() {
    let lab = running_lab(ONE_NODE, WORKERS);
    let old = |day: u32| format!("{}-200001{day:02}T000000Z.age", lab.name());
    let others = [format!("{}-before-the-move.age", lab.name()), "other-20000101T000000Z.age".to_owned()];
    fs::create_dir(lab.dir.join("backups")).unwrap();
    (1..=10).map(old).chain(others.clone()).for_each(|name| fs::write(lab.dir.join("backups").join(name), "").unwrap());

    let mut watch = lab.spawn(&flags());
    let site = Site::of(&mut watch);
    let taken =
        |count| eventually("a backup is taken", || site.metric(r#"labform_backups_total{result="done"}"#) == count);
    taken(1.0);
    lab.kube.scale("MachineDeployment", WORKERS, 3);
    taken(2.0);
    let names = files(&lab);
    assert_eq!((&names[..8], &names[10..]), (&Vec::from_iter((3..=10).map(old))[..], &others[..]));
    let newest = lab.dir.join("backups").join(&names[9]);
    assert_eq!(fs::metadata(&newest).unwrap().permissions().mode() & 0o777, 0o600);
    let content = decrypted(&fs::read(newest).unwrap());
    assert_eq!(items(&content["objects"]).iter().filter(|object| object["kind"] == "Machine").count(), 4);
    let at: jiff::Timestamp = content["takenAt"].as_str().unwrap().parse().unwrap();
    assert_eq!(site.metric("labform_last_backup_timestamp_seconds"), at.as_second() as f64);
    assert_eq!(status(&lab)["lastBackup"]["at"], content["takenAt"]);

    restore_is_refused_beside(&lab);
    without_secrets(&lab, watch.stop(Signal::TERM)).exits(0);
}

/// `watch` holds the Lease, so a restore may not even free an address whose VM is gone.
fn restore_is_refused_beside(lab: &TestLab) {
    let record = json!({"cluster": "lab1", "vmid": 999, "uuid": null}).to_string();
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "lab1-v4-icip"});
    lab.kube.apply(&json!({
        "kind": "IPAddress",
        "metadata": {"name": "spent", "labels": {"labform.dev/lab": lab.name()}, "annotations": {"labform.dev/reserved": record}},
        "spec": {"address": "192.0.2.40", "prefix": 24, "claimRef": {"name": "spent"}, "poolRef": pool},
    }));
    back_up(lab).exits(0);
    restore(lab, &[]).exits(1).says("lease-held");
    assert!(lab.kube.find("IPAddress", "spent").is_some());
}

#[test]
#[ignore = "slow"]
fn a_watch_with_the_rights_of_install_says_that_it_cannot_back_up() {
    let lab = running_lab(ONE_NODE, WORKERS);
    let installed = lab.run(&["install", "--git", "https://example.org/lab.git"]);
    documents(&installed.exits(0).stdout).iter().for_each(|object| drop(lab.kube.apply(object)));
    let kubeconfig = lab.kube.kubeconfig_of(&format!("labform-{}", lab.name()));
    let mut watch = lab.launch(lab.command(&flags()).env("KUBECONFIG", kubeconfig));
    let site = Site::of(&mut watch);
    watch.wait_for_output("no backup is being written: cannot list secrets");
    eventually("status says so", || {
        lab.run(&["status"]).stdout.contains("`watch` could not take one: cannot list secrets")
    });
    assert_eq!(site.metric(r#"labform_backups_total{result="failed"}"#), 1.0);
    assert_eq!((site.metric("labform_last_backup_timestamp_seconds"), files(&lab).len()), (0.0, 0));
    watch.stop(Signal::TERM).exits(0);
}
