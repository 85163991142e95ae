//! labs/fleet.yaml, against the sandbox's stand-ins for the owners of its clusters.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::autoscaler::{assert_finds, findings, offline};
use crate::scheduling::Management;
use crate::support::{Kube, Output, Running, Signal, Site, eventually, items, labform, scratch};

const FLEET: &str = include_str!("../../labs/fleet.yaml");
const DETACHED: &str =
    "version: 1\nname: fleet\nremoved: [attached.capkk-1, attached.kube-a1b2c, attached.rke2-lab, attached.edge]\n";
const MAGNUMS: &str = "kube-a1b2c-autoscaler";
const EXISTING: &str = "    autoscaler:\n      existing: true\n";
const LABEL: &str = "attached.labform.dev/fleet";

struct Fleet {
    management: Management,
    dir: PathBuf,
    magnum: Kube,
    rancher: Kube,
}

impl Fleet {
    fn start() -> Self {
        let (management, dir) = (Management::for_lab(FLEET), scratch());
        let [magnum, rancher] = ["magnum-system", "fleet-default"].map(|name| management.kube.in_namespace(name));
        let fleet = Self { management, dir, magnum, rancher };
        fleet.write(FLEET);
        fleet
    }

    fn write(&self, text: &str) {
        std::fs::write(self.dir.join("lab.yaml"), text).unwrap();
    }

    fn spawn(&self, args: &[&str], kubeconfig: Option<&PathBuf>) -> Running {
        let mut command = labform(&self.dir, args);
        Running::start(command.envs(&self.management.sandbox.env).envs(kubeconfig.map(|file| ("KUBECONFIG", file))))
    }

    fn run(&self, args: &[&str]) -> Output {
        self.spawn(args, None).wait()
    }

    fn pod(&self) -> Value {
        self.magnum.get("Deployment", MAGNUMS)["spec"]["template"].take()
    }

    /// As `helm upgrade` does: it merges the chart's selector into the live one, and replaces the tolerations.
    fn upgrade_magnums(&self, image: &str) {
        let mut container = self.pod()["spec"]["containers"][0].take();
        container["image"] = json!(image);
        let pod = json!({"nodeSelector": {"openstack-control-plane": "enabled"}, "tolerations": [], "containers": [container]});
        self.magnum.merge_as(
            "helm",
            &self.magnum.path("Deployment", MAGNUMS),
            &json!({"spec": {"template": {"spec": pod}}}),
        );
    }

    fn charts(&self) -> Vec<String> {
        [self.management.kube.names("HelmChartProxy"), self.rancher.names("HelmChartProxy")].concat()
    }

    fn labels(&self) -> [Value; 2] {
        let clusters = [self.management.kube.get("Cluster", "edge"), self.rancher.get("Cluster", "rke2-lab")];
        clusters.map(|cluster| cluster["metadata"]["labels"][LABEL].clone())
    }

    /// The kubeconfig of the account that `install` prints.
    fn install(&self) -> PathBuf {
        let (kube, printed) =
            (&self.management.kube, self.run(&["install", "--git", "https://git.example.org/lab.git"]));
        let objects = crate::support::documents(&printed.exits(0).stdout);
        objects.iter().filter(|object| object["kind"] != "Deployment").for_each(|object| drop(kube.apply(object)));
        kube.kubeconfig_of("labform-fleet")
    }
}

#[test]
fn the_fleet_converges_and_detaches_to_what_its_owners_made() {
    let fleet = Fleet::start();
    let (kube, owners) = (&fleet.management.kube, fleet.magnum.get("Deployment", MAGNUMS));
    fleet
        .run(&["apply", "--yes", "--wait", "healthy"])
        .exits(0)
        .says("nodeSelector openstack-control-plane=enabled ->");
    let plan = fleet.run(&["plan", "-o", "json"]).exits(0).json();
    assert_eq!((&plan["steps"], findings(&plan)), (&json!([]), Vec::new()));

    assert_eq!(fleet.charts(), ["edge-keda", "edge-keda-http", "rke2-lab-kube-vip"]);
    assert_eq!(fleet.labels(), ["edge", "rke2-lab"]);
    let http = kube.get("HelmChartProxy", "edge-keda-http");
    assert_eq!(http["status"]["matchingClusters"][0]["name"], "edge");
    let values: Value = serde_yaml::from_str(http["spec"]["valuesTemplate"].as_str().unwrap()).unwrap();
    let keys = items(&values["scaler"]["topologySpreadConstraints"]).iter().map(|one| &one["topologyKey"]);
    assert_eq!(Vec::from_iter(keys), ["kubernetes.io/hostname"]);
    assert_eq!([kube.names("Deployment"), fleet.magnum.names("Deployment")], [["capkk-1-autoscaler"], [MAGNUMS]]);
    assert_eq!(fleet.magnum.names("Role"), [""; 0]);
    let mut placed = fleet.pod();
    assert_eq!(placed["spec"]["nodeSelector"], json!({"node-role.kubernetes.io/control-plane": ""}));
    json_patch::merge(&mut placed["spec"], &json!({"tolerations": null}));
    placed["spec"]["nodeSelector"] = json!({"openstack-control-plane": "enabled"});
    assert_eq!(placed, owners["spec"]["template"], "only two fields are patched");
    let ranchers = fleet.rancher.get("Deployment", "rke2-lab-autoscaler");
    let env = &ranchers["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(*env, json!([{"name": "SSL_CERT_DIR", "value": "/etc/rancher:/etc/ssl/certs"}]));

    // The file loses its end: one add-on, and then a whole cluster.
    for (end, path) in [("      keda-http:", "attached.edge.addons.keda-http"), ("  edge:", "attached.edge")] {
        fleet.write(FLEET.split(end).next().unwrap());
        fleet.run(&["apply", "--yes"]).exits(3).says(&format!("list `{path}` under `removed`"));
        assert_eq!((fleet.charts().len(), fleet.labels()), (3, [json!("edge"), json!("rke2-lab")]));
    }

    // An uninstall that takes its time keeps the label on.
    kube.patch("HelmChartProxy", "edge-keda", json!({"metadata": {"finalizers": ["example.org/slow"]}}));
    fleet.write(DETACHED);
    let mut apply = fleet.spawn(&["apply", "--yes"], None);
    eventually("the rest is gone", || fleet.charts() == ["edge-keda"] && fleet.labels()[1].is_null());
    assert!(apply.is_running() && fleet.labels()[0] == "edge");
    kube.patch("HelmChartProxy", "edge-keda", json!({"metadata": {"finalizers": []}}));
    apply.wait().exits(0);
    assert_eq!(
        (fleet.charts().len(), fleet.labels(), kube.names("ConfigMap").len()),
        (0, [Value::Null, Value::Null], 0)
    );
    let restored = fleet.magnum.get("Deployment", MAGNUMS);
    assert_eq!(
        [&restored["spec"], &restored["metadata"]["annotations"]],
        [&owners["spec"], &owners["metadata"]["annotations"]]
    );
}

#[test]
#[ignore = "slow"]
fn watch_repairs_the_placement_the_label_and_an_addon_with_the_rights_that_install_prints() {
    let fleet = Fleet::start();
    let (owners, kubeconfig) = (fleet.pod(), fleet.install());
    let mut watch = fleet.spawn(&["watch", "--listen", "0"], Some(&kubeconfig));
    watch.wait_for_output("converged");
    let placed = fleet.pod()["spec"].take();

    let site = Site::of(&mut watch);
    let available = json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
    fleet.magnum.patch("Deployment", &format!("{MAGNUMS}/status"), available);
    for series in [r#"autoscaler_running{cluster="kube-a1b2c"}"#, r#"addon_ready{cluster="edge",addon="keda"}"#] {
        eventually(series, || site.get("/metrics").1.contains(&format!("labform_{series} 1\n")));
    }
    for args in [&["status"][..], &["status", "--lab", "fleet"]] {
        let status = fleet.run(args).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        for line in ["its owner's autoscaler v1.35.2 running", "add-on keda 2.20.2 ready"] {
            assert!(status.contains(line), "{status}");
        }
    }

    fleet.upgrade_magnums("example.org/ca:v1.36.0");
    eventually("the placement is back", || {
        ["nodeSelector", "tolerations"].iter().all(|key| fleet.pod()["spec"][key] == placed[key])
    });
    let plan = fleet.run(&["plan", "-o", "json"]).json();
    assert_finds(&plan, &["warning autoscaler-version", "is for Kubernetes 1.36, and the cluster runs 1.35"]);
    fleet.rancher.patch("Cluster", "rke2-lab", json!({"metadata": {"labels": {LABEL: null}}}));
    eventually("the label is back", || fleet.labels()[1] == "rke2-lab");
    fleet.rancher.patch("HelmChartProxy", "rke2-lab-kube-vip", json!({"spec": {"version": "0.0.1"}}));
    eventually("the version is back", || {
        fleet.rancher.get("HelmChartProxy", "rke2-lab-kube-vip")["spec"]["version"] == "0.9.9"
    });

    fleet.write(DETACHED);
    eventually("all are detached", || fleet.management.kube.names("ConfigMap").is_empty());
    watch.stop(Signal::TERM).exits(0);
    let pod = fleet.pod()["spec"].take();
    assert_eq!([&pod["nodeSelector"], &pod["tolerations"]], [&owners["spec"]["nodeSelector"], &Value::Null]);
    assert_eq!(pod["containers"][0]["image"], "example.org/ca:v1.36.0");
}

#[test]
#[ignore = "slow"]
fn manifests_reach_an_attached_cluster_by_the_same_label_which_outlasts_them() {
    let fleet = Fleet::start();
    let lab =
        "version: 1\nname: fleet\nattached:\n  kube-a1b2c:\n    namespace: magnum-system\n    manifests: [team.yaml]\n";
    fleet.write(lab);
    let write_file = |name: &str| {
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        std::fs::write(fleet.dir.join("team.yaml"), format!("{object}\n")).unwrap();
    };
    write_file("one");
    let kubeconfig = fleet.install();
    let apply = || fleet.spawn(&["apply", "--yes", "--wait", "healthy"], Some(&kubeconfig)).wait().exits(0);
    let is_applied = || {
        fleet.magnum.get("ClusterResourceSetBinding", "kube-a1b2c")["spec"]["bindings"][0]["resources"][0]["applied"]
            == true
    };
    apply().says("Namespace one");
    assert!(is_applied());
    let mut watch = fleet.spawn(&["watch", "--listen", "0"], Some(&kubeconfig));
    let (site, series) =
        (Site::of(&mut watch), r#"labform_manifest_applied{cluster="kube-a1b2c",entry="team.yaml"} 1"#);
    eventually("a metric says so", || site.get("/metrics").1.contains(series));
    watch.stop(Signal::TERM).exits(0);
    write_file("two");
    apply().says("Namespace two");
    fleet.run(&["plan", "--exit-code"]).exits(0);

    fleet.write("version: 1\nname: fleet\nremoved: [attached.kube-a1b2c]\n");
    let done = fleet.spawn(&["apply", "--yes"], Some(&kubeconfig)).wait().exits(0).stdout;
    let positions = ["team.yaml: drop", "delete ClusterResourceSet", "update Cluster", "delete ConfigMap"]
        .map(|step| done.rfind(step).unwrap());
    assert!(positions.is_sorted(), "{done}");
    assert_eq!([fleet.magnum.names("Secret"), fleet.magnum.names("ClusterResourceSet")], [[""; 0]; 2]);
    assert_eq!(fleet.magnum.get("Cluster", "kube-a1b2c")["metadata"]["labels"][LABEL], Value::Null);
}

#[test]
#[ignore = "slow"]
fn cases_p2_and_p4_magnums_autoscaler_is_checked_and_never_doubled_or_adopted() {
    let fleet = Fleet::start();
    fleet.management.add_control_plane();
    let owners = fleet.magnum.get("Deployment", MAGNUMS);
    let with_pools = |keys: &str| {
        FLEET.replace(EXISTING, &format!("    pools: {{default-worker: {{min: 1, max: 3}}}}\n    autoscaler:\n{keys}"))
    };
    for text in [with_pools(""), with_pools("") + "adopt: [attached.kube-a1b2c]\n"] {
        fleet.write(&text);
        let output = fleet.run(&["apply", "--yes"]).exits(1).says("Magnum builds kube-a1b2c").says("existing: true");
        assert!(!output.to_string().contains("under `adopt`"), "{output}");
        assert_eq!((fleet.magnum.list("Deployment").len(), fleet.magnum.names("ServiceAccount").len()), (1, 0));
        assert_eq!(fleet.magnum.get("Deployment", MAGNUMS), owners);
    }
    fleet.write(&with_pools("      enabled: false\n"));
    let words = ["autoscaler-unschedulable", "boss lacks the label openstack-control-plane=enabled", "existing: true"];
    assert_finds(&fleet.run(&["plan", "-o", "json"]).json(), &words);

    fleet.write(&FLEET.replace("{node-role.kubernetes.io/control-plane: \"\"}", "{tier: none}"));
    fleet.run(&["plan"]).exits(0).says("boss lacks the label tier=none");
    fleet.magnum.delete("Deployment", MAGNUMS);
    fleet.run(&["plan"]).exits(0).says("no autoscaler of kube-a1b2c's owner").says("magnum-conductor");
}

#[test]
#[ignore = "slow"]
fn case_p17_maxima_beyond_kubekeys_free_hosts_are_a_warning() {
    let fleet = Fleet::start();
    let kube = &fleet.management.kube;
    crate::attached::install_crd(kube, "infrastructure.cluster.x-k8s.io", "v1beta1", "KKCluster");
    kube.patch("Cluster", "capkk-1", json!({"spec": {"infrastructureRef": {"kind": "KKCluster"}}}));
    let with_hosts = |hosts: Value| {
        kube.apply(&json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "KKCluster",
            "metadata": {"name": "capkk-1"}, "spec": {"nodes": {"instances": hosts}},
        }));
        fleet.run(&["plan", "-o", "json"]).exits(0).json()
    };
    let (any, control) = (json!({"address": "192.0.2.9"}), json!({"roles": ["control-plane"]}));
    assert_eq!(findings(&with_hosts(json!([any, any, any]))), [""; 0]);
    fleet.write(&FLEET.replace("max: 2", "max: 3"));
    assert_finds(&with_hosts(json!([any, any, any])), &["warning hosts-short", "3 machines", "has 2 hosts", "by 1"]);
    assert_finds(&with_hosts(json!([any, control, control, control])), &["has 1 host ", "by 2"]);
}

#[test]
#[ignore = "slow"]
fn doctor_checks_each_attached_namespace_and_the_helm_providers_right_to_ranchers_kinds() {
    let fleet = Fleet::start();
    let kube = &fleet.management.kube;
    let fix = "--clusterrole=caaph-rancher --serviceaccount=caaph-system:caaph-controller-manager";
    fleet.run(&["doctor"]).exits(1).says("may not read rke.cattle.io").says(fix);
    let rule = json!({"apiGroups": ["rke.cattle.io"], "resources": ["rkeclusters", "rkecontrolplanes"], "verbs": ["get", "list", "watch"]});
    kube.apply(&json!({"kind": "ClusterRole", "metadata": {"name": "caaph-rancher"}, "rules": [rule]}));
    kube.apply(&json!({
        "kind": "ClusterRoleBinding", "metadata": {"name": "caaph-rancher"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "caaph-rancher"},
        "subjects": [{"kind": "ServiceAccount", "name": "caaph-controller-manager", "namespace": "caaph-system"}],
    }));
    eventually("the role is in force", || fleet.run(&["doctor"]).stdout.contains("provider may read rke.cattle.io"));

    let kubeconfig = fleet.install();
    let doctor = || fleet.spawn(&["doctor"], Some(&kubeconfig)).wait();
    doctor().exits(0).says("can plan and apply in the namespace fleet-default");
    fleet.magnum.delete("RoleBinding", "labform-fleet");
    eventually("the right is gone", || doctor().stdout.contains("kubectl -n magnum-system create role labform"));
    fleet.write(&FLEET.replace("  edge:", "  egde:"));
    fleet.run(&["doctor"]).exits(1).says("did you mean `edge`?");
}

#[test]
fn the_new_keys_are_checked_and_compared_offline() {
    let mistakes = [
        (EXISTING, "    autoscaler:\n", "has an `autoscaler` and no `pools`"),
        ("existing: true", "existing: true\n      scanInterval: 1m", "no effect on an existing autoscaler"),
        ("after: [keda]", "after: [cilium]", "`cilium` is not under `attached.edge.addons`"),
        ("name: fleet", "name: fleet\nremoved: attached.edge.addons.keda", "both declared and removed"),
        ("attached:\n", "attached:\n  idle: {}\n", "states nothing for labform to do"),
    ];
    for (from, to, words) in mistakes {
        offline(&FLEET.replace(from, to), &["validate"]).exits(1).says(words);
    }
    let old = scratch().join("old.yaml");
    std::fs::write(&old, FLEET).unwrap();
    let against = |new: &str| offline(new, &["plan", "--against", old.to_str().unwrap()]).exits(0);
    against(FLEET).says("No changes.");
    against(&FLEET.replace("0.9.9", "0.9.10")).says("version 0.9.9 -> 0.9.10").says("1 step:");
    against(&FLEET.replace("control-plane: \"\"}", "infra: \"\"}"))
        .says("-> node-role.kubernetes.io/infra=")
        .says("1 step:");
    assert!(!against(DETACHED).says("take labform's label off").stdout.contains("held"));
}

#[test]
#[ignore = "needs kube-scheduler in KUBEBUILDER_ASSETS"]
fn a_real_scheduler_places_magnums_autoscaler_only_while_it_is_patched() {
    let fleet = Fleet::start();
    fleet.management.add_control_plane();
    let _scheduler = fleet.management.start_scheduler();
    let node = |name| fleet.management.schedule(name, &fleet.pod());
    assert_eq!(node("as-installed"), None);
    fleet.run(&["apply", "--yes"]).exits(0);
    assert_eq!(node("patched").as_deref(), Some("boss"));
    fleet.upgrade_magnums("example.org/ca:v1.35.3");
    assert_eq!(node("upgraded"), None);
    fleet.run(&["apply", "--yes"]).exits(0);
    assert_eq!(node("patched-again").as_deref(), Some("boss"));
    fleet.write(DETACHED);
    fleet.run(&["apply", "--yes"]).exits(0);
    assert_eq!(node("detached"), None);
}
