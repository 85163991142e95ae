//! `renewCertificatesBefore`.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::proxmox_scene::holds;

const KEY: &str = "      renewCertificatesBefore: false\n";

fn in_days(days: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(days * 24)
}

/// A cluster that has run without renewals, and whose file now has the default. Also returns its one machine.
fn expiring(at: Timestamp) -> (TestLab, String) {
    let lab = TestLab::running(&HOMELAB.replace("    controlPlane:\n", &format!("    controlPlane:\n{KEY}")), &[]);
    let machine = lab.wait_for_machines(CONTROL_PLANE, 1).remove(0);
    let date = at.strftime("%FT%TZ").to_string();
    let annotations = json!({"machine.cluster.x-k8s.io/certificates-expiry": date});
    lab.kube.patch("Machine", &machine, json!({"metadata": {"annotations": annotations}}));
    eventually("the date is read", || lab.kube.get("Machine", &machine)["status"]["certificatesExpiryDate"] == date);
    lab.edit(KEY, "");
    (lab, machine)
}

#[test]
#[ignore = "slow"]
fn a_renewal_that_would_start_at_once_is_named_and_held_until_the_key_is_written() {
    let (lab, machine) = expiring(in_days(20));
    let held = step(&lab.plan(), "update", "KubeadmControlPlane");
    assert_eq!(held["replaces"], json!([machine]));
    holds(&held["held"], "clusters.lab1.controlPlane.renewCertificatesBefore: 30d");
    lab.run(&["apply", "--yes"]).exits(3);
    assert_eq!(lab.kube.get("KubeadmControlPlane", CONTROL_PLANE)["spec"]["rollout"]["before"], Value::Null);

    lab.edit("    controlPlane:\n", "    controlPlane:\n      renewCertificatesBefore: 30d\n");
    lab.apply().says("replaces 1 machine");
    eventually("the machine is replaced", || lab.kube.find("Machine", &machine).is_none());
    lab.wait_for_machines(CONTROL_PLANE, 1);
    assert_converged(&lab);
}

#[test]
fn a_distant_renewal_is_set_in_place_and_its_date_is_given() {
    let expiry = in_days(300);
    let (lab, machine) = expiring(expiry);
    let planned = step(&lab.plan(), "update", "KubeadmControlPlane");
    assert_eq!([&planned["rollout"], &planned["held"]], [&json!(false), &Value::Null]);
    holds(&planned["summary"], &(expiry - SignedDuration::from_hours(30 * 24)).strftime("%F").to_string());
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(
        lab.kube.get("KubeadmControlPlane", CONTROL_PLANE)["spec"]["rollout"]["before"]["certificatesExpiryDays"],
        30
    );
    assert_eq!(lab.kube.names("Machine"), [machine]);
}
