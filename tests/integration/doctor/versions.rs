//! Versions that upstream does not test together.

use serde_json::json;

use super::{DOCTOR, found, install};
use crate::autoscaler::{findings, offline};
use crate::proxmox_scene::holds;
use crate::support::{Kube, ONE_NODE, Running, Sandbox, labform, scratch};

fn untested(report: &serde_json::Value) -> Vec<String> {
    findings(report).into_iter().filter(|line| line.starts_with("warning untested-version")).collect()
}

#[test]
fn a_new_kubernetes_is_warned_of_offline_and_never_refused() {
    let own_cilium = "    addons: {cilium: {version: 1.20.0}}\n    controlPlane:";
    for (version, control_plane, expected) in [
        ("v1.35.2", "    controlPlane:", &[][..]),
        ("v1.36.1", "    controlPlane:", &["Cilium 1.19 is not tested with Kubernetes 1.36"]),
        ("v1.36.1", own_cilium, &[]),
        ("v1.37.0", own_cilium, &["tested together with Kubernetes v1.37.0"]),
    ] {
        let manifest = ONE_NODE.replace("v1.35.2", version).replace("    controlPlane:", control_plane);
        let found = untested(&offline(&manifest, &["validate", "-o", "json"]).exits(0).json());
        assert_eq!(found.len(), expected.len(), "{version}: {found:?}");
        assert!(found.iter().zip(expected).all(|(found, words)| found.contains(words)), "{found:?}");
    }
}

/// Providers are cluster-wide, so this has an API server of its own.
#[test]
#[ignore = "slow"]
fn plan_and_doctor_compare_with_the_installed_providers() {
    let (dir, home) = (scratch(), scratch());
    std::fs::write(home.join("lab.yaml"), ONE_NODE).unwrap();
    let mut command = Sandbox::command(&dir, &["--no-controllers", "-f"]);
    let sandbox = Sandbox::start(&dir, command.arg(home.join("lab.yaml")));
    let kube = Kube::new(&sandbox.env["KUBECONFIG"], "capi-system");
    let run = |args: &[&str]| Running::start(labform(&home, args).envs(&sandbox.env)).wait();
    let with_core = |version: &str| {
        install(&kube, "cluster-api", &format!("example.org/capi:{version}"), json!([]), 1);
        (untested(&run(&["plan", "-o", "json"]).exits(0).json()), run(DOCTOR))
    };
    install(&kube, "infrastructure-proxmox", "example.org/capmox:v0.9.0", json!([]), 1);

    let (planned, doctor) = with_core("v1.12.9");
    assert_eq!(planned, [""; 0]);
    assert!(!doctor.stdout.contains("untested-version") && !doctor.stdout.contains("provider-version"), "{doctor}");

    let (planned, doctor) = with_core("v1.12.0");
    let words = "lab1: Cluster API v1.12.0 is tested with clusters of Kubernetes 1.29 to 1.34, not 1.35";
    assert!(planned.len() == 1 && planned[0].contains(words) && planned[0].contains("v1.12.1"), "{planned:?}");
    doctor.says(words);

    let (planned, doctor) = with_core("v1.13.2");
    assert_eq!(planned, [""; 0]);
    holds(&found(&doctor, "warning", "provider-version")["message"], "Cluster API 1.11 and 1.12, not 1.13");

    // The sandbox's API server is 1.34 or newer.
    with_core("v1.11.0").1.says("is tested with management clusters of Kubernetes 1.30 to 1.33");
    assert_eq!(with_core("main").0, [""; 0]);
}
