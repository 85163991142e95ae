//! The newcomer's path, as the manual spells it, and then its upgrade and its way back from a lost management VM.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::backup;
use crate::support::*;
use crate::up::EMPTY_HOST;

const GUIDE: &str = include_str!("../../docs/getting-started.md");
const UPGRADE: &str = include_str!("../../docs/guides/upgrade.md");

/// Runs the calls of labform under a heading in bash, and answers their questions. Returns how many there were.
#[track_caller]
fn follow(lab: &TestLab, page: &str, heading: &str) -> usize {
    let section = page.split_once(&format!("\n## {heading}\n")).unwrap().1.split("\n## ").next().unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let calls: Vec<_> = blocks.flat_map(str::lines).filter(|line| line.contains("labform ")).collect();
    let model = lab.command(&[]);
    for call in &calls {
        let call = call.replace("labform up", "labform up --yes").replace("labform apply", "labform apply --yes");
        let call = call.replace("$(age-keygen -y key.txt)", backup::recipient());
        let mut bash = Command::new("bash");
        bash.env_clear().envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
        bash.env_remove("KUBECONFIG").current_dir(&lab.dir);
        bash.args(["-c", &format!("labform() {{ \"$0\" \"$@\"; }}\n{call}")]).arg(model.get_program());
        lab.launch(bash.env("SOPS_AGE_KEY", include_str!("../sops/key.txt"))).wait().exits(0);
    }
    calls.len()
}

fn edit(file: &Path, change: impl FnOnce(String) -> String) {
    fs::write(file, change(fs::read_to_string(file).unwrap())).unwrap();
}

#[test]
#[ignore = "slow"]
fn the_guide_leads_from_an_empty_host_to_a_cluster_its_upgrade_and_a_restore() {
    let lab = TestLab::with(EMPTY_HOST).own_api_server().start();
    lab.set(json!({"taskMs": 5}));
    let manifest = lab.dir.join("lab.yaml");
    assert_eq!(follow(&lab, GUIDE, "2. Write the lab"), 1);
    fs::write(lab.dir.join("secret.yaml"), include_str!("../sops/secret.yaml")).unwrap();
    // The lab keeps the name and the namespace that the test's helpers look in.
    let head = format!("name: {}\nnamespace: {}\n#", lab.name(), lab.namespace());
    edit(&manifest, |draft| {
        draft.replace("name: homelab", &head).replace("  lab1:\n", "  lab1:\n    manifests: secret.yaml\n")
    });
    assert_eq!(follow(&lab, GUIDE, "3. Bring it up"), 2);
    assert!(fs::read_to_string(lab.dir.join("lab1.kubeconfig")).unwrap().contains("server: https://"));

    edit(&manifest, |text| {
        let old = text.split_once("\ntemplates:\n").unwrap().1.split("\n\n").next().unwrap();
        let name = old.split(':').next().unwrap().trim();
        let version = old.split("kubernetes: ").nth(1).unwrap().split_whitespace().next().unwrap();
        let new = old.replace(name, "newer").replace(version, "v1.36.1").replace("9000", "9010");
        let (top, clusters) = text.split_once("\nclusters:").unwrap();
        format!("{}\nclusters:{}", top.replace(old, &format!("{old}\n{new}")), clusters.replace(name, "newer"))
    });
    assert_eq!(follow(&lab, UPGRADE, "Kubernetes"), 2);
    let versions = || Vec::from_iter(lab.kube.list("Machine").iter().map(|machine| machine["spec"]["version"].clone()));
    assert_eq!(versions(), ["v1.36.1"; 2]);

    let secrets = || {
        let mut secrets = lab.kube.list("Secret");
        secrets.retain(|secret| secret["type"] == "addons.cluster.x-k8s.io/resource-set");
        Vec::from_iter(secrets.iter().map(|secret| secret["data"].clone()))
    };
    let before = secrets();
    assert_eq!((follow(&lab, GUIDE, "4. Take a backup"), before.len()), (1, 1));
    backup::lose_management_cluster(&lab);
    ["ClusterResourceSetBinding", "ClusterResourceSet"].iter().for_each(|kind| lab.kube.purge(kind));
    lab.pve.control("DELETE", "/guests/900", Value::Null);
    assert_eq!((versions().len(), secrets().len()), (0, 0));
    // With no SOPS key. `--take-over`, since the sandbox's one API server is both the old cluster and the new.
    lab.run_unaided(&["up", "--yes", "--restore", "homelab.age", "-i", backup::KEY_FILE, "--take-over"]).exits(0);
    assert_eq!((versions().len(), secrets()), (2, before));
    lab.run_unaided(&["plan", "--exit-code"]).exits(0);
}
