//! The real Helm add-on provider, with charts that the test serves.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::charts::{LOGIN, serve_registry, serve_repository};
use super::real_lab::RealLab;
use super::{CONTROL_PLANE, isolated, programs};
use crate::support::*;

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn an_addon_is_installed_upgraded_and_removed_and_its_values_arrive_unchanged() {
    isolated(|| {
        let bare = ONE_NODE.replace("      bridge: vmbr0\n", "      bridge: vmbr0\n      cni: none\n");
        let mut real = RealLab::start(&bare, &bare);
        real.start_helm_provider();
        real.apply(&[]);
        real.wait_for_nodes(CONTROL_PLANE, 1);
        let (repo, workload) = (serve_repository(), real.workload().in_namespace("tools"));

        let mut values = json!({
            "alert": "{{ $labels.instance }} is down", "open": "{{", "close": "}}", "trimmed": "a {{- x -}} b",
            "comment": "{{/* c */}}", "many": "{{{{{ }}}}}", "{{ key }}": ["`{{`", "\"{{\"", "line\n{{ .Cluster }}\n"],
            "text": ["yes", "0700", "1.20", "null", "größe"], "number": 3, "flag": true,
        });
        for version in ["1.0.0", "1.1.0"] {
            values["changed"] = json!(format!("{{{{ {version} }}}}"));
            let mut stated = values.clone();
            stated["unwanted"] = Value::Null;
            let addon =
                json!({"repo": repo, "chart": "echo", "version": version, "namespace": "tools", "values": stated});
            real.lab.write(&format!("{bare}    addons: {{echo: {addon}}}\n"));
            real.apply(&[]);
            real.until(&format!("the chart's version {version} is installed"), |real| {
                let is_installed =
                    workload.find("ConfigMap", "echo").is_some_and(|it| it["data"]["version"] == version);
                is_installed && holds(&real.lab.kube.get("HelmChartProxy", "lab1-echo"), "Ready")
            });
            let arrived = workload.get("ConfigMap", "echo")["data"]["values"].take();
            assert_eq!(serde_json::from_str::<Value>(arrived.as_str().unwrap()).unwrap(), values);
            real.assert_at_rest();
        }

        real.lab.write(&format!("{bare}removed: [clusters.lab1.addons.echo]\n"));
        real.apply(&[]);
        real.until("the release is gone", |real| real.lab.kube.names("HelmReleaseProxy").is_empty());
        assert_eq!([workload.names("ConfigMap"), workload.names("Secret")], [[""; 0]; 2]);

        // The provider's webhook is on, and admits the add-ons of the full lab.
        let dir = scratch();
        std::fs::write(dir.join("lab.yaml"), FULL).unwrap();
        let mut charts = documents(&Running::start(&mut labform(&dir, &["render"])).wait().exits(0).stdout);
        charts.retain(|object| object["kind"] == "HelmChartProxy");
        assert_eq!(charts.len(), 3);
        for mut chart in charts {
            real.lab.kube.try_apply(&chart, "fieldManager=labform&dryRun=All").ok();
            chart["spec"]["repoURL"] = json!("nowhere");
            programs::assert_denied(&real.lab.kube.try_apply(&chart, "fieldManager=labform&dryRun=All"));
        }
    });
}

/// The provider alone, with one attached cluster whose API server runs no controller.
struct Edge {
    lab: TestLab,
    /// In the add-ons' namespace.
    workload: Kube,
    _programs: (Running, Sandbox),
}

impl Edge {
    fn start() -> Self {
        let (lab, dir) = (TestLab::with(HOMELAB).no_controllers().start(), scratch());
        let server = Sandbox::start(&dir, Sandbox::command(&dir, &["--no-controllers"]).env_remove("LABFORM_CRDS"));
        let kubeconfig = &server.env["KUBECONFIG"];
        let data = json!({"value": std::fs::read_to_string(kubeconfig).unwrap()});
        lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": "edge-kubeconfig"}, "stringData": data}));
        lab.kube.apply(&json!({"kind": "Cluster", "metadata": {"name": "edge"}, "spec": {"paused": false}}));
        Self { workload: Kube::new(kubeconfig, "tools"), _programs: (programs::start_helm_provider(&lab), server), lab }
    }

    fn write(&self, addons: &Value) {
        self.lab.write(&format!("version: 1\nname: fleet\nattached:\n  edge:\n    addons: {addons}\n"));
    }

    #[track_caller]
    fn apply(&self, addons: &Value) -> Output {
        self.write(addons);
        self.lab.run(&["apply", "--yes", "--wait", "healthy", "--timeout", "80s"]).exits(0)
    }

    fn values(&self) -> Value {
        serde_json::from_str(self.workload.get("ConfigMap", "echo")["data"]["values"].as_str().unwrap()).unwrap()
    }

    /// Helm's records, after the provider has had time for an upgrade that it should not make.
    fn revisions(&self) -> Vec<String> {
        std::thread::sleep(Duration::from_secs(5));
        self.workload.names("Secret").iter().map(|name| name.replace("sh.helm.release.v1.", "")).collect()
    }
}

fn addon(repo: &str, chart: &str) -> Value {
    json!({"repo": repo, "chart": chart, "version": "1.0.0", "namespace": "tools"})
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_release_outlasts_new_options_and_a_rename_and_loses_its_last_value() {
    isolated(|| {
        let (edge, mut echo) = (Edge::start(), addon(&serve_repository(), "echo"));
        let kube = &edge.lab.kube;
        echo["values"] = json!({"last": 1});

        // The proxy as the first release wrote it.
        edge.write(&json!({"echo": echo}));
        let mut old = documents(&edge.lab.run(&["render"]).exits(0).stdout).pop().unwrap();
        json_patch::merge(&mut old, &json!({"spec": {"options": {"upgrade": null}}}));
        kube.try_apply(&old, "fieldManager=labform").ok();
        eventually("it is ready with no cluster", || holds(&kube.get("HelmChartProxy", "edge-echo"), "Ready"));
        kube.patch("Cluster", "edge", json!({"metadata": {"labels": old["spec"]["clusterSelector"]["matchLabels"]}}));
        eventually("it is installed", || edge.workload.find("ConfigMap", "echo"));
        edge.apply(&json!({"echo": echo})).says("resetValues set to true");

        edge.write(&json!({"renamed": echo}));
        edge.lab.run(&["apply", "--yes"]).exits(3).says("add `release: echo`");
        (echo["release"], echo["wait"]) = (json!("echo"), json!(true));
        edge.apply(&json!({"renamed": echo}));
        assert_eq!(edge.revisions(), ["echo.v1"]);

        echo["values"] = Value::Null;
        edge.apply(&json!({"renamed": echo}));
        assert_eq!(edge.values(), json!({"unwanted": 1}));
        assert_eq!(edge.revisions(), ["echo.v1", "echo.v2"]);

        edge.lab.write("version: 1\nname: fleet\nremoved: [attached.edge]\n");
        edge.lab.apply();
        assert_eq!([edge.workload.names("ConfigMap"), edge.workload.names("Secret")], [[""; 0]; 2]);
        assert_eq!(kube.get("Cluster", "edge")["metadata"]["labels"], Value::Null);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn after_waits_for_the_objects_and_the_jobs_of_the_addon_that_it_names() {
    isolated(|| {
        let (edge, repo) = (Edge::start(), serve_repository());
        let mut echo = addon(&repo, "echo");
        echo["after"] = json!(["slow"]);
        edge.write(&json!({"slow": addon(&repo, "slow"), "echo": echo}));
        let mut apply = edge.lab.spawn(&["apply", "--yes", "--wait", "healthy"]);
        eventually("the first chart's objects are there", || edge.workload.find("Job", "slow"));
        let started = json!({"startTime": "2026-01-01T00:00:00Z", "succeeded": 1});
        for (kind, status) in [("PersistentVolumeClaim", json!({"phase": "Bound"})), ("Job", started)] {
            assert_eq!((edge.revisions(), edge.lab.kube.names("HelmChartProxy").len()), (vec!["slow.v1".into()], 1));
            edge.workload.patch(kind, "slow/status", json!({"status": status}));
        }
        apply.wait().exits(0);
        assert_eq!(edge.workload.names("ConfigMap"), ["echo"]);
    });
}

#[test]
#[ignore = "needs the upstream programs, in LABFORM_CONTROLLERS"]
fn a_private_oci_chart_is_installed_as_soon_as_both_secrets_are_named() {
    isolated(|| {
        let (edge, (host, certificate)) = (Edge::start(), serve_registry());
        let config = json!({"auths": {&host: {"auth": BASE64_STANDARD.encode(LOGIN)}}});
        for name in ["registry", "other"] {
            let data = json!({"config.json": config.to_string(), "ca.crt": certificate});
            edge.lab.kube.apply(&json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data}));
        }
        let mut echo = addon(&format!("oci://{host}/charts"), "echo");
        for (reason, key) in [("unknown authority", "caSecret"), ("credential not found", "credentialsSecret")] {
            edge.write(&json!({"echo": echo}));
            edge.lab.spawn(&["apply", "--yes", "--wait", "healthy", "--timeout", "15s"]).wait().says(reason);
            echo[key] = json!("registry");
        }
        edge.apply(&json!({"echo": echo}));
        assert_eq!(edge.values(), json!({"unwanted": 1}));

        echo["credentialsSecret"] = json!("other");
        edge.apply(&json!({"echo": echo}));
        assert_eq!(edge.lab.kube.list("HelmReleaseProxy")[0]["spec"]["credentials"]["secret"]["name"], "other");
        assert_eq!(edge.revisions(), ["echo.v1"]);
    });
}
