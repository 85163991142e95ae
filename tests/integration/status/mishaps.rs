//! The cause and the way out of each mishap, with and without a manifest.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{machine_with, running, status};
use crate::support::{HOMELAB, ON_2, TestLab, eventually};

const CONTROL_PLANE: &str = "lab1-control-plane";

fn codes(report: &Value) -> Vec<&str> {
    report["problems"].as_array().unwrap().iter().map(|problem| problem["code"].as_str().unwrap()).collect()
}

/// Waits until `status` has just these problems, and returns them.
#[track_caller]
fn problems(lab: &TestLab, expected: &[&str]) -> Value {
    let mut report = eventually(&format!("the problems are {expected:?}"), || {
        Some(lab.run(&["status", "--lab", lab.name(), "-o", "json"]).json()).filter(|report| codes(report) == expected)
    });
    eventually(&format!("they are {expected:?} with the manifest too"), || codes(&status(lab)) == expected);
    report["problems"].take()
}

fn vmid(lab: &TestLab, machine: &str) -> u64 {
    lab.kube.get("ProxmoxMachine", machine)["spec"]["virtualMachineID"].as_u64().unwrap()
}

fn change_vm(lab: &TestLab, vmid: u64, change: Value) {
    lab.pve.control("PATCH", &format!("/guests/{vmid}"), change);
}

fn switch(lab: &TestLab, host: &str, state: &str) {
    lab.pve.control("POST", &format!("/nodes/{host}/{state}"), Value::Null);
}

#[test]
#[ignore = "slow"]
fn vms_that_stayed_off_get_their_start_lines_even_while_the_machines_stand_still() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let vmids: Vec<_> = lab.wait_for_machines(ON_2, 2).iter().map(|name| vmid(&lab, name)).collect();
    problems(&lab, &[]);
    lab.run(&["pause", "lab1"]).exits(0);
    change_vm(&lab, vmids[0], json!({"config": {"onboot": null}}));
    switch(&lab, "pv1-2", "reboot");

    let off = &problems(&lab, &["vm-off"])[0];
    assert_eq!(
        (&off["host"], &off["remedies"][0]["lines"]),
        (&json!("pv1-2"), &json!([format!("qm start {}", vmids[0])]))
    );
    assert_eq!(machine_with(&lab, "vm-off")["vmid"], vmids[0]);
    assert_eq!(status(&lab)["clusters"][0]["groups"][2]["available"], 1);
    lab.run(&["status"]).exits(0).says(&format!("qm start {}\n", vmids[0])).says("clusters.lab1.startOnBoot");
    lab.run(&["resume", "lab1"]).exits(1).says("would replace 1 machine").says("its VM is off");

    change_vm(&lab, vmids[0], json!({"running": true}));
    problems(&lab, &[]);
    lab.pve.control("DELETE", &format!("/guests/{}", vmids[1]), Value::Null);
    problems(&lab, &["vm-missing"]);
}

#[test]
#[ignore = "slow"]
fn a_dead_host_is_followed_from_the_hanging_deletion_to_its_return() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let workers = lab.wait_for_machines(ON_2, 2);
    let vmids: Vec<_> = workers.iter().map(|name| vmid(&lab, name)).collect();
    switch(&lab, "pv1-2", "down");
    assert_eq!(
        problems(&lab, &["no-proxmox-quorum", "host-offline"])[0]["remedies"][1]["lines"],
        json!(["pvecm expected 1"])
    );
    lab.pve.control("PATCH", "/settings", json!({"extraVotes": 1}));
    lab.kube.delete("Machine", &workers[0]);
    let offline = &problems(&lab, &["host-offline"])[0];
    assert_eq!(offline["machines"], json!(workers));
    lab.run(&["status"])
        .says(&format!("The deletion of {} hangs", workers[0]))
        .says("`proxmox.nodes.pv1-2.lost: true`");
    eventually("the Machine alone tells of the hang", || {
        let blind = lab.launch(lab.command(&["status", "--lab", lab.name()]).env_remove("PROXMOX_URL")).wait();
        blind.stdout.contains("CAPMOX cannot delete its VM")
    });

    lab.edit("    pv1-2: {storage: local-lvm}", offline["remedies"][1]["lines"][2].as_str().unwrap());
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(problems(&lab, &["vm-abandoned"])[0]["urgent"], false);
    let states = || {
        let report = lab.run(&["status", "--lab", lab.name(), "-o", "json"]).json();
        let state = |vmid: &u64| {
            let vm = report["abandonedVms"].as_array().unwrap().iter().find(|vm| vm["vmid"] == *vmid).unwrap();
            assert!(vm["addresses"][0].as_str().unwrap().starts_with("192.0.2."), "{vm}");
            vm["state"].clone()
        };
        (vmids.iter().map(state).collect::<Value>(), report["strayVms"].clone())
    };
    assert_eq!(states(), (json!(["away", "away"]), json!([])));

    switch(&lab, "pv1-2", "up");
    let foreign = json!({"name": "nas", "smbios1": "uuid=00000000-0000-4000-8000-000000000001"});
    lab.pve.control("PUT", &format!("/guests/{}", vmids[1]), json!({"node": "pv1-2", "config": foreign}));
    assert_eq!(states(), (json!(["back", "gone"]), json!([])));
    lab.apply();
    problems(&lab, &[]);
}

#[test]
#[ignore = "slow"]
fn etcd_has_lost_its_quorum_only_when_most_of_its_members_are_down() {
    let lab = running(&HOMELAB.replace("      nodes: [pv1-1]\n", "      nodes: [pv1-1]\n      replicas: 3\n"));
    let members = lab.wait_for_machines(CONTROL_PLANE, 3);
    change_vm(&lab, vmid(&lab, &members[0]), json!({"running": false}));
    problems(&lab, &["vm-off"]);
    change_vm(&lab, vmid(&lab, &members[1]), json!({"running": false}));
    assert_eq!(problems(&lab, &["vm-off", "no-etcd-quorum"])[1]["machines"], json!(members[..2]));
    lab.run(&["status"]).says("1 of its 3 control-plane machines can run, and it needs 2");
    assert_eq!(machine_with(&lab, "no-connection")["name"], members[2]);
    eventually("Cluster API's own word is shown when Proxmox cannot be asked", || {
        let args = ["status", "--lab", lab.name(), "-o", "json"];
        codes(&lab.launch(lab.command(&args).env_remove("PROXMOX_URL")).wait().json()) == ["api-unreachable"]
    });

    lab.pve.control("PATCH", "/settings", json!({"extraVotes": 1}));
    switch(&lab, "pv1-1", "down");
    let offline = &problems(&lab, &["host-offline", "no-etcd-quorum"])[0];
    assert_eq!(offline["remedies"][1]["lines"], json!([]), "`lost: true` would be held");
}

#[test]
#[ignore = "slow"]
fn certificates_always_show_their_end_and_warn_under_60_days() {
    let lab = running(
        &HOMELAB.replace("      nodes: [pv1-1]\n", "      nodes: [pv1-1]\n      renewCertificatesBefore: false\n"),
    );
    let machine = lab.wait_for_machines(CONTROL_PLANE, 1).remove(0);
    let expire_in = |days: i64| {
        let at = (Timestamp::now() + SignedDuration::from_hours(days * 24 + 12)).strftime("%FT%TZ").to_string();
        let annotations = json!({"machine.cluster.x-k8s.io/certificates-expiry": at});
        lab.kube.patch("Machine", &machine, json!({"metadata": {"annotations": annotations}}));
        eventually("the date is shown", || status(&lab)["clusters"][0]["certificates"]["expireAt"] == at);
        at[..10].to_owned()
    };
    let date = expire_in(60);
    problems(&lab, &[]);
    lab.run(&["status"]).says(&format!("until {date}")).says("nothing renews them");
    expire_in(-2);
    problems(&lab, &["certificates-expired"]);
    expire_in(59);
    assert_eq!(problems(&lab, &["certificates-expiring"])[0]["urgent"], true);
    lab.run(&["status"]).exits(0).says("in 59 days").says("renewCertificatesBefore: 30d");

    lab.edit("renewCertificatesBefore: false", "renewCertificatesBefore: 30d");
    lab.apply();
    assert_eq!(problems(&lab, &["certificates-expiring"])[0]["urgent"], false);
    let date =
        |key: &str| status(&lab)["clusters"][0]["certificates"][key].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(date("expireAt").duration_since(date("renewAt")).as_hours(), 30 * 24);
}

#[test]
#[ignore = "slow"]
fn a_vm_that_is_anothers_or_changed_or_cannot_be_deleted_is_named() {
    let lab = TestLab::running(HOMELAB, &[(ON_2, 2)]);
    let workers = lab.wait_for_machines(ON_2, 2);
    let (own, other) = (vmid(&lab, &workers[0]), vmid(&lab, &lab.wait_for_machines(CONTROL_PLANE, 1)[0]));
    for (change, undo, code, line) in [
        (json!({"ha": true}), json!({"ha": false}), "vm-undeletable", format!("ha-manager remove vm:{own}")),
        (
            json!({"config": {"protection": 1}}),
            json!({"config": {"protection": null}}),
            "vm-undeletable",
            "--protection 0".into(),
        ),
        (
            json!({"config": {"memory": "4096"}}),
            json!({"config": {"memory": "2048"}}),
            "vm-changed",
            "has 4 GiB".into(),
        ),
    ] {
        change_vm(&lab, own, change);
        assert_eq!(problems(&lab, &[code])[0]["urgent"], false);
        lab.run(&["status"]).exits(0).says(&line);
        change_vm(&lab, own, undo);
    }

    let locked = vmid(&lab, &workers[1]);
    change_vm(&lab, locked, json!({"config": {"lock": "backup"}}));
    problems(&lab, &[]);
    lab.kube.delete("Machine", &workers[1]);
    assert_eq!(problems(&lab, &["vm-undeletable"])[0]["remedies"][0]["lines"], json!([format!("qm unlock {locked}")]));
    change_vm(&lab, locked, json!({"config": {"lock": null}}));
    problems(&lab, &[]);

    let paused = json!({"annotations": {"cluster.x-k8s.io/paused": ""}});
    lab.kube.patch("ProxmoxMachine", &workers[0], json!({"metadata": paused, "spec": {"virtualMachineID": other}}));
    assert_eq!(problems(&lab, &["vm-mismatch"])[0]["machines"], json!([workers[0]]));
    assert_eq!(machine_with(&lab, "vm-mismatch")["vmid"], other);
}
