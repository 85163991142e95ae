//! Files under `manifests` become the entries of a ClusterResourceSet, and the plan names their objects.

mod sops;

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

pub const TEAM: &str = include_str!("../../../labs/manifests/team.yaml");
const SETTINGS: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings, namespace: team}\ndata: {mode: one}\n";

pub fn with_manifests(lab: &str) -> String {
    lab.replace("    controlPlane:\n", "    manifests: [manifests]\n    controlPlane:\n")
}

/// Writes a file into the folder `manifests`, by rename.
pub fn put(lab: &TestLab, name: &str, content: &str) {
    fs::create_dir_all(lab.dir.join("manifests")).unwrap();
    fs::write(lab.dir.join("draft"), content).unwrap();
    fs::rename(lab.dir.join("draft"), lab.dir.join("manifests").join(name)).unwrap();
}

/// The name of the Secret of the file with this stem.
fn secret_of(lab: &TestLab, stem: &str) -> Option<String> {
    lab.kube.names("Secret").into_iter().find(|name| name.starts_with(&format!("lab1-manifests.{stem}-")))
}

fn content_of(lab: &TestLab, stem: &str) -> Option<String> {
    let secret = lab.kube.find("Secret", &secret_of(lab, stem)?)?;
    String::from_utf8(BASE64_STANDARD.decode(secret["data"]["objects.yaml"].as_str()?).unwrap()).ok()
}

/// Credentials that read everything but Secrets.
fn without_secrets(lab: &TestLab, args: &[&str]) -> Output {
    let groups = ["apps", "rbac.authorization.k8s.io", "cluster.x-k8s.io"].map(str::to_owned).into_iter();
    let groups = groups.chain(
        ["addons", "bootstrap", "controlplane", "infrastructure", "ipam"].map(|it| format!("{it}.cluster.x-k8s.io")),
    );
    let rules = json!([
        {"apiGroups": groups.collect::<Vec<_>>(), "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["configmaps", "namespaces", "serviceaccounts"], "verbs": ["get", "list"]},
    ]);
    lab.launch(lab.command(args).env("KUBECONFIG", lab.kube.limited_kubeconfig("reader", rules))).wait()
}

fn objects(plan: &Value) -> Vec<Value> {
    items(&plan["steps"]).iter().filter(|step| step["kind"] == "Secret").map(|step| step["objects"].clone()).collect()
}

#[test]
#[ignore = "slow"]
fn files_are_installed_changed_repaired_and_dropped() {
    let lab = TestLab::start(&with_manifests(ONE_NODE));
    put(&lab, "team.yaml", TEAM);
    lab.run(&["plan"])
        .exits(0)
        .says("lab1 / manifests/team.yaml")
        .says("add LimitRange team/defaults and Namespace team");
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!(content_of(&lab, "team").unwrap(), TEAM);
    put(&lab, "team.yaml", &format!("# A comment changes nothing.\n{TEAM}"));
    assert_eq!(lab.plan()["steps"], json!([]));

    // The plan is the same without the right to read Secrets, and carries its files with it.
    put(
        &lab,
        "team.yaml",
        &TEAM.replace("name: defaults", "name: limits").replace("name: team\n", "name: team\n  labels: {a: b}\n"),
    );
    put(&lab, "settings.yaml", SETTINGS);
    let saved = scratch().join("plan").display().to_string();
    let plan = without_secrets(&lab, &["plan", "-o", "json", "--out", &saved]).exits(0).json();
    let team = json!({"source": "manifests/team.yaml", "added": ["LimitRange team/limits"], "changed": ["Namespace team"], "dropped": ["LimitRange team/defaults"]});
    assert_eq!(objects(&plan)[1], team);
    assert_eq!(objects(&lab.plan()), objects(&plan));
    lab.run(&["plan"]).says("drop LimitRange team/defaults: it stays in the cluster");
    put(&lab, "settings.yaml", &SETTINGS.replace("one", "two"));
    lab.run(&["apply", &saved]).exits(1).says("saved-plan-stale");
    fs::rename(lab.dir.join("lab.yaml"), lab.dir.join("away.yaml")).unwrap();
    lab.run(&["apply", &saved, "--wait", "healthy"]).exits(0);
    fs::rename(lab.dir.join("away.yaml"), lab.dir.join("lab.yaml")).unwrap();
    assert_eq!(content_of(&lab, "settings").unwrap(), SETTINGS);
    put(&lab, "settings.yaml", SETTINGS);

    lab.kube.patch("Secret", &secret_of(&lab, "settings").unwrap(), json!({"stringData": {"objects.yaml": "by hand"}}));
    lab.kube.delete("Secret", &secret_of(&lab, "team").unwrap());
    lab.apply().says("manifests/settings.yaml: write its Secret again");
    assert_eq!(content_of(&lab, "settings").unwrap(), SETTINGS);
    assert!(content_of(&lab, "team").unwrap().contains("name: limits"));

    fs::remove_file(lab.dir.join("manifests/settings.yaml")).unwrap();
    without_secrets(&lab, &["plan", "--out", &saved]).exits(0).says("drop ConfigMap team/settings: it stays");
    lab.run(&["apply", &saved]).exits(0);
    assert_eq!(secret_of(&lab, "settings"), None);
    assert_eq!(without_secrets(&lab, &["plan", "-o", "json"]).json()["steps"], json!([]));

    lab.write(ONE_NODE);
    lab.apply();
    assert_eq!((secret_of(&lab, "team"), lab.kube.names("ClusterResourceSet")), (None, vec![]));
}

#[test]
fn a_file_that_comes_back_is_applied_again_and_a_secret_is_repaired_whatever_was_done_to_it() {
    let lab = TestLab::start(&with_manifests(ONE_NODE));
    put(&lab, "team.yaml", TEAM);
    put(&lab, "settings.yaml", SETTINGS);
    let converge = || lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    converge();
    let (name, noted) =
        (secret_of(&lab, "team").unwrap(), || lab.kube.get("ClusterResourceSetBinding", "lab1")["spec"].take());
    let first = noted();
    for edit in
        [json!({"metadata": {"labels": {"labform.dev/entry": null}}}), json!({"stringData": {"more": SETTINGS}})]
    {
        lab.kube.patch("Secret", &name, edit);
        converge().says("manifests/team.yaml: write its Secret again");
        assert_eq!(lab.kube.get("Secret", &name)["data"], json!({"objects.yaml": BASE64_STANDARD.encode(TEAM)}));
    }
    assert_eq!(noted(), first);

    let [settings, renamed] = ["settings.yaml", "renamed.yaml"].map(|name| lab.dir.join("manifests").join(name));
    fs::rename(&settings, &renamed).unwrap();
    assert!(objects(&lab.plan()).iter().all(|file| file["dropped"] == json!([])));
    fs::remove_file(renamed).unwrap();
    converge();
    put(&lab, "settings.yaml", SETTINGS);
    converge();
    assert_ne!(noted(), first, "Cluster API skips an entry whose hash it has noted");
}

#[test]
fn the_complete_example_converges() {
    let lab = TestLab::start(include_str!("../../../labs/complete.yaml"));
    put(&lab, "team.yaml", TEAM);
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
    assert_eq!((&lab.plan()["steps"], &lab.plan()["diagnostics"]), (&json!([]), &json!([])));
    assert!(content_of(&lab, "network").unwrap().contains("kind: CiliumL2AnnouncementPolicy"));
}

#[test]
fn a_file_that_is_cut_short_changes_nothing() {
    let lab = TestLab::start(&with_manifests(ONE_NODE));
    put(&lab, "settings.yaml", &format!("{TEAM}---\n{}", SETTINGS.replace(" {mode: one}", "\n  mode: one")));
    lab.apply();
    let (whole, mark) = (content_of(&lab, "settings").unwrap(), lab.mark());
    for (lost, place) in
        [(2, "manifests/settings.yaml:20"), (5, "manifests/settings.yaml:20"), (25, "manifests/settings.yaml:18")]
    {
        put(&lab, "settings.yaml", &whole[..whole.len() - lost]);
        lab.run(&["apply", "--yes"]).exits(1).says(place);
    }
    assert_eq!(lab.lab_writes_since(mark), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn status_and_waiting_for_health_name_an_entry_that_is_missing_or_has_failed() {
    let lab = TestLab::start(
        &with_manifests(ONE_NODE).replace("    manifests:", "    resources: [{secret: extra}]\n    manifests:"),
    );
    put(&lab, "settings.yaml", SETTINGS);
    lab.apply();
    let unhealthy = |text: &str| {
        eventually(text, || {
            let output = lab.run(&["apply", "--yes", "--wait", "healthy", "--timeout", "1s", "-o", "json"]);
            output.code != 0 && output.json()["unhealthy"].as_str().is_some_and(|reason| reason.contains(text))
        })
    };
    unhealthy("failed to apply manifests/settings.yaml");
    lab.run(&["status"]).says("failed to apply manifests/settings.yaml");
    lab.run(&["status"]).exits(0).says("manifest-unapplied").says("failed to apply manifests/settings.yaml");
    let mut watch = lab.spawn(&["watch", "--listen", "0"]);
    let site = Site::of(&mut watch);
    eventually("the page names it", || site.get("/").1.contains("failed to apply manifests/settings.yaml"));
    assert_eq!(site.metric(r#"labform_manifest_applied{cluster="lab1",entry="manifests/settings.yaml"}"#), 0.0);
    watch.stop(Signal::TERM);
    put(&lab, "team.yaml", TEAM);
    unhealthy("Secret extra has not been applied, as Cluster API does not find it");
    let secret = |kind: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "extra"}, "type": kind, "stringData": {"a": TEAM}});
    lab.kube.apply(&secret("Opaque"));
    unhealthy("Secret type of resource extra is not supported");
    lab.kube.delete("Secret", "extra");
    lab.kube.apply(&secret("addons.cluster.x-k8s.io/resource-set"));
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0);
}

#[test]
fn watch_follows_a_save_and_a_push_of_a_file_and_keeps_the_last_good_one() {
    let (lab, repository) = (TestLab::start(&with_manifests(ONE_NODE)), Repository::create());
    let holds =
        |text: &str| eventually(text, || content_of(&lab, "team").is_some_and(|content| content.contains(text)));
    put(&lab, "team.yaml", TEAM);
    let mut watch = lab.spawn(&["watch"]);
    holds("100m");
    put(&lab, "team.yaml", &TEAM.replace("100m", "200m"));
    holds("200m");
    watch.stop(Signal::TERM).exits(0);

    let push = |team: &str| {
        repository.commit("Change", &[("labs/lab.yaml", &lab.manifest()), ("labs/manifests/team.yaml", team)]);
        repository.push();
    };
    push(&TEAM.replace("100m", "300m"));
    let mut watch = lab.spawn(&["watch", "--git", repository.url(), "--path", "labs/lab.yaml"]);
    holds("300m");
    push(&TEAM.replace("128Mi}", ""));
    watch.wait_for_output("labs/manifests/team.yaml:14:");
    lab.kube.delete("Secret", &secret_of(&lab, "team").unwrap());
    holds("300m");
    push(&TEAM.replace("100m", "400m"));
    holds("400m");
    watch.stop(Signal::TERM).exits(0);
}

#[test]
fn a_plan_against_a_revision_takes_that_commits_files() {
    let (dir, repository) = (scratch().join("checkout"), Repository::create());
    repository.commit("Start", &[("lab.yaml", &with_manifests(ONE_NODE)), ("manifests/team.yaml", TEAM)]);
    repository.push();
    git2::Repository::clone(repository.url(), &dir).unwrap();
    let plan =
        || Running::start(&mut labform(&dir, &["plan", "--against", "HEAD", "-o", "json"])).wait().exits(0).json();
    assert_eq!(plan()["steps"], json!([]));
    fs::write(dir.join("manifests/team.yaml"), TEAM.replace("100m", "1")).unwrap();
    assert_eq!(step(&plan(), "update", "Secret")["objects"]["changed"], json!(["LimitRange team/defaults"]));
}
