//! Add-ons, and the control plane's endpoint over BGP.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::autoscaler::{offline, rendered};
use crate::support::{FULL, HOMELAB, Kube, TestLab, eventually, items};

const ADDONS: &str = "    addons:
      keda: {repo: 'https://charts.example.org', chart: keda, version: 2.20.2}
      http: {repo: 'https://charts.example.org', chart: http, version: 0.15.0, after: keda}
";

fn values(manifest: &str, release: &str) -> String {
    let charts = rendered(manifest, "HelmChartProxy");
    let chart = charts.iter().find(|chart| chart["spec"]["releaseName"] == release).unwrap();
    chart["spec"]["valuesTemplate"].as_str().unwrap().to_owned()
}

/// Writes the status that the provider gives an installed add-on, with `change` merged into it.
pub fn report_ready(kube: &Kube, name: &str, change: Value) {
    let chart = kube.get("HelmChartProxy", name);
    let ready = json!({"type": "Ready", "status": "True", "reason": "InfoReported", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let clusters = json!([{"name": chart["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"]}]);
    let mut status = json!({"conditions": [ready], "observedGeneration": chart["metadata"]["generation"], "matchingClusters": clusters});
    json_patch::merge(&mut status, &change);
    kube.patch("HelmChartProxy", &format!("{name}/status"), json!({"status": status}));
}

fn parsed(values: &str) -> Value {
    serde_yaml::from_str(values).unwrap()
}

#[test]
fn an_addon_named_cilium_is_merged_over_the_defaults_and_its_text_stays_text() {
    let manifest = format!(
        "{HOMELAB}    addons:\n      cilium: {{values: {{operator: {{replicas: null}}, note: 'a {{{{ .Cluster }}}} b', on: 'yes'}}}}\n"
    );
    let text = values(&manifest, "cilium");
    assert_eq!(text.matches("{{").count(), 2 * text.matches(r#"{{ "{{" }}"#).count(), "{text}");
    let expected = json!({"ipam": {"mode": "kubernetes"}, "operator": {"replicas": null}, "note": "a {{ .Cluster }} b", "on": "yes"});
    assert_eq!(parsed(&text.replace(r#"{{ "{{" }}"#, "{{")), expected);
}

#[test]
fn spread_covers_proxmox_hosts_only_when_every_group_is_on_one() {
    let keys = |constraints: &Value| {
        constraints.as_array().unwrap().iter().map(|one| one["topologyKey"].clone()).collect::<Value>()
    };
    let pinned = HOMELAB.to_owned() + &ADDONS.replace("after: keda", "spread: {.: {app: http}}");
    assert_eq!(
        keys(&parsed(&values(&pinned, "http"))["topologySpreadConstraints"]),
        json!(["kubernetes.io/hostname", "topology.kubernetes.io/zone"])
    );
    let interceptor = &parsed(&values(FULL, "keda-http"))["interceptor"];
    assert_eq!(
        (keys(&interceptor["topologySpreadConstraints"]), &interceptor["replicas"]),
        (json!(["kubernetes.io/hostname"]), &json!({"min": 3}))
    );
}

#[test]
#[ignore = "slow"]
fn an_addon_waits_for_those_in_its_after_and_no_edit_uninstalls_it() {
    let lab = TestLab::with(&format!("{HOMELAB}{ADDONS}")).no_controllers().start();
    lab.run(&["apply", "--yes", "--wait", "none"]).exits(3).says("the add-on lab1-keda is not ready yet");
    eventually("keda is made", || lab.kube.find("HelmChartProxy", "lab1-keda"));
    assert_eq!(lab.kube.names("HelmChartProxy"), ["lab1-cilium", "lab1-keda"]);
    let waits = |name| {
        let options = lab.kube.get("HelmChartProxy", name)["spec"]["options"].take();
        json!([options["wait"], options["waitForJobs"], options["upgrade"]["resetValues"]])
    };
    assert_eq!([waits("lab1-keda"), waits("lab1-cilium")], [json!([true, true, true]), json!([null, null, true])]);
    for untrue in [json!({"matchingClusters": []}), json!({"observedGeneration": 0})] {
        report_ready(&lab.kube, "lab1-keda", untrue);
        lab.run(&["apply", "--yes", "--wait", "none"]).exits(3).says("the add-on lab1-keda is not ready yet");
    }
    report_ready(&lab.kube, "lab1-keda", json!({}));
    lab.apply();

    let before = lab.kube.list("HelmChartProxy");
    assert_eq!(before.len(), 3);
    for (from, to) in [
        ("chart: http", "chart: other"),
        ("after: keda", "after: keda, namespace: other"),
        ("after: keda", "after: keda, release: other, namespace: http"),
        ("org', chart: http", "net', chart: http"),
    ] {
        lab.write(&format!("{HOMELAB}{}", ADDONS.replace(from, to)));
        lab.run(&["apply", "--yes"]).exits(1).says("would uninstall lab1-http");
    }
    lab.write(&HOMELAB.replace("bridge: vmbr0", "bridge: vmbr0\n      cni: none"));
    lab.run(&["plan"])
        .says("`clusters.lab1.network.cni` under `removed`")
        .says("`clusters.lab1.addons.keda` under `removed`");
    lab.run(&["apply", "--yes", "--wait", "none"]).exits(3);
    assert_eq!(lab.kube.list("HelmChartProxy"), before);
}

#[test]
#[ignore = "slow"]
fn case_p10_a_renamed_addon_keeps_its_release_or_waits_until_the_old_one_is_gone() {
    let lab = TestLab::start(&format!("{HOMELAB}{ADDONS}"));
    lab.apply();
    let release = |name| {
        let chart = lab.kube.get("HelmChartProxy", name);
        json!([chart["metadata"]["uid"], chart["spec"]])
    };
    let before = release("lab1-http");

    lab.edit("      http: {", "      web: {");
    lab.run(&["apply", "--yes"]).exits(3).says("add `release: http`");
    assert_eq!(lab.kube.names("HelmChartProxy"), ["lab1-cilium", "lab1-http", "lab1-keda"]);

    lab.edit("      web: {", "      web: {release: http, ");
    lab.run(&["apply", "--yes", "--wait", "healthy"]).exits(0).says("renamed, and keeps the release http");
    assert_eq!((release("lab1-http"), &lab.plan()["steps"]), (before, &json!([])));

    lab.edit("      web: {release: http, ", "      edge: {");
    lab.append("removed: [clusters.lab1.addons.web]");
    let plan = lab.plan();
    let steps: Vec<_> = items(&plan["steps"]).iter().map(|step| json!([step["action"], step["waiting"]])).collect();
    assert_eq!(steps, [json!(["delete", null]), json!(["create", "HelmChartProxy lab1-http must be gone first"])]);
    lab.apply();
    assert_eq!(lab.kube.names("HelmChartProxy"), ["lab1-cilium", "lab1-edge", "lab1-keda"]);
}

#[test]
fn cases_p9_and_p12_a_source_that_the_provider_would_not_use_is_refused_with_the_right_lines() {
    let mistakes = [
        ("repo: 'https://example.org', chart: kedacore/keda", "write `chart: keda`"),
        ("repo: 'https://example.org', chart: keda/", "write `chart: keda`"),
        ("repo: 'oci://example.org/', chart: me/charts/a", "write `repo: oci://example.org/me/charts` and `chart: a`"),
        ("repo: 'oci://example.org/me', chart: me/a", "write `chart: a`"),
        ("repo: 'oci://example.org', chart: 'oci://example.org/me/a'", "`repo: oci://example.org/me` and `chart: a`"),
        ("repo: 'https://example.org', chart: a, credentialsSecret: login", "`credentialsSecret` only for an OCI"),
        ("repo: 'https://example.org', chart: a, caSecret: root", "`caSecret` only for an OCI"),
        ("repo: 'https://example.org', chart: a, release: cilium", "would both be named `lab1-cilium`"),
    ];
    for (keys, words) in mistakes {
        offline(&format!("{HOMELAB}    addons: {{a: {{version: '1', {keys}}}}}\n"), &["validate"]).exits(1).says(words);
    }
}

#[test]
fn a_control_plane_of_three_or_five_announces_its_endpoint_over_bgp() {
    for replicas in [3, 5] {
        let spec = &rendered(&FULL.replace("replicas: 3\n", &format!("replicas: {replicas}\n")), "KubeadmControlPlane")
            [0]["spec"];
        let files = spec["kubeadmConfigSpec"]["files"].as_array().unwrap();
        let file = files.iter().find(|file| file["path"] == "/etc/kubernetes/manifests/kube-vip.yaml").unwrap();
        let content = file["content"].as_str().unwrap();
        let pod = parsed(
            &BASE64_STANDARD.decode(content).map_or(content.to_owned(), |bytes| String::from_utf8(bytes).unwrap()),
        );
        let variables = pod["spec"]["containers"][0]["env"].as_array().unwrap();
        let value = |name: &str| {
            variables.iter().find(|variable| variable["name"] == name).map(|variable| variable["value"].clone())
        };
        let names =
            ["address", "bgp_enable", "bgp_as", "bgp_peers", "bgp_routerinterface", "vip_arp", "vip_leaderelection"];
        assert_eq!(
            json!(names.map(value)),
            json!(["203.0.113.10", "true", "64512", "198.51.100.1:64513", "ens18", "false", null])
        );
        assert_eq!(spec["replicas"], replicas);
    }
}
