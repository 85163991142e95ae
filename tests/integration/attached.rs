//! Clusters that something else builds. With upstream's CRDs their pools are keyed lists, and with the built-in ones atomic.

use serde_json::{Value, json};

use crate::autoscaler::{arguments, assert_finds, findings, foreign_autoscaler, is_allowed, offline, rendered};
use crate::support::{HOMELAB, Kube, MAX_SIZE, Running, Sandbox, Signal, Site, TestLab, eventually, labform, scratch};

const ATTACHED: &str = include_str!("fixtures/attached-lab.yaml");
const CLUSTERS: &str = include_str!("fixtures/attached-clusters.yaml");
const MIN: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const RANCHER_MAX: &str = "cluster.provisioning.cattle.io/autoscaler-max-size";
const DETACHED: &str = "version: 1\nname: fleet\nremoved: [attached.capkk-1, attached.kube-a1b2c, attached.rke2-lab]\n";

/// The fixture's objects, by their place in it.
const PLAIN: usize = 1;
const TOPOLOGY: usize = 2;
const TOPOLOGY_GROUP: usize = 3;
const RANCHER: usize = 4;
const TOPOLOGY_POOLS: &str = "/spec/topology/workers/machineDeployments";
const RANCHER_POOLS: &str = "/spec/rkeConfig/machinePools";

struct Fleet {
    lab: TestLab,
    objects: Vec<Value>,
}

/// A CRD that accepts any field, so that every list in it is atomic.
pub fn install_crd(kube: &Kube, group: &str, version: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase()).replace("xys", "xies");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let scale = json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    kube.apply(&json!({
        "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": scale}],
        },
    }));
    let path = format!("/apis/{group}/{version}/{plural}");
    eventually("the CRD is served", || kube.request("GET", &path, &Value::Null).status == 200);
}

pub fn serve_rancher_clusters(kube: &Kube) {
    if kube.find("CustomResourceDefinition", "clusters.provisioning.cattle.io").is_none() {
        install_crd(kube, "provisioning.cattle.io", "v1", "Cluster");
    }
}

impl Fleet {
    fn start() -> Self {
        let lab = TestLab::with(ATTACHED).hardware(HOMELAB).no_controllers().start();
        serve_rancher_clusters(&lab.kube);
        let mut fleet = Self { lab, objects: Vec::new() };
        fleet.lab.write(&fleet.own_namespaces(ATTACHED));
        fleet.objects = serde_yaml::from_str(&fleet.own_namespaces(CLUSTERS)).unwrap();
        fleet.objects.iter().for_each(|object| fleet.build(object));
        fleet
    }

    fn own_namespaces(&self, text: &str) -> String {
        let own = |name: &str| format!("{}-{name}", self.lab.namespace());
        text.replace("magnum-system", &own("magnum-system")).replace("fleet-default", &own("fleet-default"))
    }

    /// Applies an object as the tool that owns it.
    fn build(&self, object: &Value) {
        self.lab.kube.try_apply(object, "fieldManager=builder&force=true").ok();
    }

    fn namespace(&self, which: usize) -> &str {
        self.objects[which]["metadata"]["namespace"].as_str().unwrap_or(self.lab.namespace())
    }

    fn kube(&self, which: usize) -> Kube {
        self.lab.kube.in_namespace(self.namespace(which))
    }

    fn path(&self, which: usize) -> String {
        let [kind, name] =
            ["/kind", "/metadata/name"].map(|at| self.objects[which].pointer(at).unwrap().as_str().unwrap());
        let path = self.kube(which).path(kind, name);
        if which == RANCHER { path.replace("cluster.x-k8s.io/v1beta2", "provisioning.cattle.io/v1") } else { path }
    }

    fn get(&self, which: usize) -> Value {
        self.lab.kube.request("GET", &self.path(which), &Value::Null).ok()
    }

    /// An edit by hand, or by the autoscaler.
    fn edit(&self, which: usize, change: impl FnOnce(&mut Value)) {
        let mut object = self.get(which);
        change(&mut object);
        self.lab.kube.request("PUT", &self.path(which), &object).ok();
    }

    fn pool(&self, which: usize, name: &str) -> Value {
        let (object, list) = (self.get(which), if which == RANCHER { RANCHER_POOLS } else { TOPOLOGY_POOLS });
        object.pointer(list).unwrap().as_array().unwrap().iter().find(|pool| pool["name"] == name).unwrap().clone()
    }

    fn maxima(&self) -> Value {
        json!([
            self.get(PLAIN)["metadata"]["annotations"][MAX_SIZE],
            self.pool(TOPOLOGY, "default-worker")["metadata"]["annotations"][MAX_SIZE],
            self.pool(RANCHER, "worker")["machineDeploymentAnnotations"][RANCHER_MAX],
        ])
    }

    fn counts(&self) -> Value {
        let [plain, topology] = [PLAIN, TOPOLOGY_GROUP].map(|which| self.get(which)["spec"]["replicas"].take());
        json!([plain, topology, self.pool(RANCHER, "worker")["quantity"]])
    }

    /// Everything about the objects that their owners care for.
    fn snapshot(&self) -> Vec<Value> {
        let essence =
            |object: Value| json!([object["metadata"]["labels"], object["metadata"]["annotations"], object["spec"]]);
        (0..self.objects.len()).map(|which| essence(self.get(which))).collect()
    }

    #[track_caller]
    fn assert_converged(&self) {
        let plan = self.lab.plan();
        assert_eq!((&plan["steps"], findings(&plan)), (&json!([]), Vec::new()));
    }
}

#[test]
fn all_three_forms_get_bounds_and_an_autoscaler_that_fits_them() {
    let fleet = Fleet::start();
    let (lab, before, mark) = (&fleet.lab, fleet.snapshot(), fleet.lab.mark());
    let shown = lab.run(&["plan", "--diff"]).exits(0).says("max set to 5");
    assert!(!shown.stdout.contains("not-for-a-diff") && !shown.stdout.contains("could not dry-run"), "{shown}");
    assert_eq!((lab.writes_since(mark), fleet.snapshot()), (Vec::new(), before));

    lab.apply();
    fleet.assert_converged();
    assert_eq!((fleet.maxima(), fleet.counts()), (json!(["3", "5", "4"]), json!([2, 3, 2])));
    assert_eq!(lab.pve_requests_since(mark), []);
    let plain = fleet.get(PLAIN);
    assert_eq!(plain["metadata"]["annotations"]["capacity.cluster-autoscaler.kubernetes.io/memory"], "16G");
    let managers = plain["metadata"]["managedFields"].as_array().unwrap();
    assert!(managers.iter().any(|entry| entry["manager"] == format!("labform/{}", lab.name())), "{managers:#?}");

    let forms = [
        (PLAIN, "capkk-1", "v1.33.6", "--scale-down-enabled=false", Some("kkmachinetemplates")),
        (TOPOLOGY, "kube-a1b2c", "v1.34.5", "--cloud-provider=clusterapi", Some("openstackmachinetemplates")),
        (RANCHER, "rke2-lab", "v1.32.7", "--cloud-provider=rancher", None),
    ];
    for (which, cluster, version, argument, templates) in forms {
        let (name, namespace) = (format!("{cluster}-autoscaler"), fleet.namespace(which));
        let deployment = fleet.kube(which).get("Deployment", &name);
        assert!(deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(version));
        assert!(arguments(&deployment).contains(&argument.to_owned()), "{deployment}");
        let may_watch = |resource: &str| {
            is_allowed(
                &lab.kube,
                (namespace, &name),
                &format!("watch {resource}.infrastructure.cluster.x-k8s.io"),
                namespace,
            )
        };
        templates.inspect(|templates| eventually("it may watch its templates", || may_watch(templates)));
        assert!(!may_watch("proxmoxmachinetemplates"));
    }
    assert_eq!(fleet.kube(RANCHER).names("Role"), [""; 0]);

    let status = lab.run(&["status", "-o", "json"]).exits(0).json();
    let sizes = |cluster: &Value| json!(["min", "now", "max"].map(|key| &cluster["groups"][0][key]));
    assert_eq!(
        status["clusters"].as_array().unwrap().iter().map(sizes).collect::<Value>(),
        json!([[0, 2, 3], [1, 3, 5], [1, 2, 4]])
    );
}

#[test]
fn new_bounds_keep_every_count_and_reordered_pools_change_nothing() {
    let fleet = Fleet::start();
    fleet.lab.apply();
    fleet.kube(PLAIN).scale("MachineDeployment", "capkk-1-md-0", 3);
    fleet.edit(RANCHER, |cluster| cluster["spec"]["rkeConfig"]["machinePools"][1]["quantity"] = json!(4));
    for (which, list) in [(TOPOLOGY, TOPOLOGY_POOLS), (RANCHER, RANCHER_POOLS)] {
        fleet.edit(which, |cluster| cluster.pointer_mut(list).unwrap().as_array_mut().unwrap().rotate_left(1));
    }
    fleet.assert_converged();

    let others = || [fleet.get(PLAIN)["spec"].take(), fleet.pool(TOPOLOGY, "batch"), fleet.pool(RANCHER, "control")];
    let before = others();
    for (from, to) in [("max: 3", "max: 7"), ("max: 5", "max: 8"), ("max: 4", "max: 9")] {
        fleet.lab.edit(from, to);
    }
    let steps = fleet.lab.plan()["steps"].take();
    assert_eq!(
        steps
            .as_array()
            .unwrap()
            .iter()
            .map(|step| (step["action"].as_str(), step["rollout"].as_bool()))
            .collect::<Vec<_>>(),
        [(Some("update"), Some(false)); 3]
    );
    fleet.lab.apply().says("max 5 -> 8");
    assert_eq!((fleet.maxima(), fleet.counts(), others()), (json!(["7", "8", "9"]), json!([3, 3, 4]), before));

    fleet.lab.edit("max: 8", "max: 2");
    fleet.lab.edit("max: 9", "max: 1");
    fleet.lab.apply().says("removes 1 machine (3 -> 2)").says("never writes `quantity`");
    assert_eq!(fleet.counts(), json!([3, 2, 4]));
}

#[test]
fn detaching_needs_removed_and_leaves_the_objects_as_they_were() {
    let fleet = Fleet::start();
    let (lab, before) = (&fleet.lab, fleet.snapshot());
    lab.edit("      default-worker:", "      spare: {min: 1, max: 2}\n      default-worker:");
    lab.apply();
    fleet.assert_converged();

    lab.edit("      spare: {min: 1, max: 2}\n", "");
    lab.edit("max: 5", "max: 1");
    lab.run(&["apply", "--yes"]).exits(3).says("list `attached.kube-a1b2c.pools.spare` under `removed`");
    assert_eq!(fleet.counts(), json!([2, 3, 2]), "the file may have been cut short");

    lab.write("version: 1\nname: fleet\n");
    let attached = fleet.snapshot();
    lab.run(&["apply", "--yes"]).exits(3).says("list `attached.rke2-lab` under `removed`");
    assert_eq!(fleet.snapshot(), attached);

    lab.write(DETACHED);
    lab.apply();
    assert_eq!(fleet.snapshot(), before);
    for which in [PLAIN, TOPOLOGY, RANCHER] {
        for kind in ["Deployment", "RoleBinding", "Role", "ServiceAccount"] {
            assert_eq!(fleet.kube(which).names(kind), [""; 0], "{kind}");
        }
    }
    assert!(!lab.kube.names("ConfigMap").iter().any(|name| name.contains("attached")));
    assert_eq!(findings(&lab.plan()).iter().filter(|found| found.contains("spent-entry")).count(), 3);
}

#[test]
fn bounds_that_the_owner_states_are_held_until_adopted_and_come_back_on_detaching() {
    let mut fleet = Fleet::start();
    fleet.objects[TOPOLOGY].pointer_mut(TOPOLOGY_POOLS).unwrap()[1]["metadata"] =
        json!({"annotations": {MIN: "1", MAX_SIZE: "9"}});
    fleet.build(&fleet.objects[TOPOLOGY]);
    let (lab, before) = (&fleet.lab, fleet.snapshot());
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(3).json();
    assert_finds(&report, &["bounds-conflict", "builder has set `max` of default-worker to 9", "under `adopt`"]);
    assert_eq!(fleet.maxima(), json!(["3", "9", "4"]));

    lab.append("adopt: [attached.kube-a1b2c]");
    lab.apply();
    assert_eq!(fleet.maxima(), json!(["3", "5", "4"]));
    assert_finds(&lab.plan(), &["spent-entry", "nothing is left to adopt"]);
    lab.write(DETACHED);
    lab.apply();
    assert_eq!(fleet.snapshot(), before);
}

#[test]
fn the_owner_can_still_take_a_bound_back_and_delete_a_pool() {
    let mut fleet = Fleet::start();
    fleet.lab.apply();
    fleet.objects[PLAIN]["metadata"]["annotations"][MAX_SIZE] = json!("6");
    fleet.objects[TOPOLOGY].pointer_mut(TOPOLOGY_POOLS).unwrap().as_array_mut().unwrap().remove(1);
    [PLAIN, TOPOLOGY].iter().for_each(|which| fleet.build(&fleet.objects[*which]));
    let before = fleet.snapshot();
    fleet.lab.run(&["apply", "--yes"]).exits(1).says("builder has set `max`").says("has no pool `default-worker`");
    assert_eq!(fleet.snapshot(), before);
}

#[test]
#[ignore = "slow"]
fn watch_repairs_hand_edits_in_every_namespace_with_the_rights_that_install_prints() {
    let fleet = Fleet::start();
    let (kubeconfig, mark) = (fleet.lab.install(), fleet.lab.mark());
    let mut watch = fleet.lab.launch(fleet.lab.command(&["watch", "--listen", "0"]).env("KUBECONFIG", kubeconfig));
    watch.wait_for_output("converged");
    let site = Site::of(&mut watch);
    let status = fleet.lab.run(&["status", "-o", "json"]).json();
    let mut groups = status["clusters"].as_array().unwrap().iter().flat_map(|it| it["groups"].as_array().unwrap());
    let now = groups.find(|group| group["name"] == "default-worker").unwrap()["now"].as_u64().unwrap();
    let has_count = |row: &str| row.contains("<b>default-worker</b>") && row.contains(&format!(r#"now">{now}<"#));
    eventually("the page shows an attached pool", || site.get("/").1.split("<tr").any(has_count));
    assert_eq!(site.metric(r#"labform_autoscaler_running{cluster="rke2-lab"}"#), 0.0);
    let wait_for_repair = || eventually("the bounds are back", || fleet.maxima() == json!(["3", "5", "4"]));
    fleet.edit(PLAIN, |group| group["metadata"]["annotations"][MAX_SIZE] = json!("30"));
    wait_for_repair();
    fleet.edit(TOPOLOGY, |cluster| {
        cluster.pointer_mut(TOPOLOGY_POOLS).unwrap()[1] = json!({"name": "default-worker", "class": "worker"})
    });
    wait_for_repair();
    fleet.edit(RANCHER, |cluster| {
        cluster.pointer_mut(RANCHER_POOLS).unwrap()[1]["machineDeploymentAnnotations"][RANCHER_MAX] = json!("40")
    });
    wait_for_repair();
    fleet.kube(TOPOLOGY).delete("Deployment", "kube-a1b2c-autoscaler");
    eventually("the autoscaler is back", || fleet.kube(TOPOLOGY).find("Deployment", "kube-a1b2c-autoscaler"));
    fleet.lab.write(DETACHED);
    eventually("all are detached", || fleet.lab.kube.names("ConfigMap").is_empty());
    watch.stop(Signal::TERM).exits(0);
    assert_eq!(fleet.lab.requests_since(mark).into_iter().find(|request| request.status == 403), None);
}

#[test]
fn a_fault_in_one_attached_cluster_holds_only_what_it_concerns() {
    let fleet = Fleet::start();
    let lab = &fleet.lab;
    let discovery = format!("--node-group-auto-discovery=clusterapi:namespace={}", fleet.namespace(TOPOLOGY));
    lab.kube
        .apply(&foreign_autoscaler(fleet.namespace(TOPOLOGY), &["ca", "--cloud-provider", "clusterapi", &discovery]));
    fleet.edit(0, |cluster| cluster["spec"]["paused"] = json!(true));
    lab.edit("      worker: {min: 1, max: 4}\n", "      worker: {min: 1, max: 4}\n      wroker: {max: 1}\n    autoscaler: {flags: {max-node-startup-time: 5m}}\n");
    let output = lab.run(&["apply", "--yes"]).exits(1);
    output
        .says("already an autoscaler for kube-a1b2c")
        .says("capkk-1 is paused")
        .says("did you mean `worker`")
        .says("1.32 has no flag");
    assert_eq!(fleet.maxima(), json!([null, "5", "4"]));
    assert_eq!(
        [PLAIN, TOPOLOGY, RANCHER].map(|which| fleet.kube(which).names("Deployment").join(",")),
        ["", "theirs", ""]
    );
}

#[test]
fn case_p3_a_pool_whose_entry_sets_replicas_is_held_alone() {
    let fleet = Fleet::start();
    fleet.lab.edit("      default-worker:", "      batch: {min: 1, max: 2}\n      default-worker:");
    let report = fleet.lab.run(&["apply", "--yes", "-o", "json"]).exits(1).json();
    assert_finds(&report, &["error attached-pool", "sets `replicas` for batch", "remove `replicas`"]);
    assert_eq!((fleet.maxima(), &fleet.pool(TOPOLOGY, "batch")["metadata"]), (json!(["3", "5", "4"]), &Value::Null));
}

#[test]
fn case_p2_an_autoscaler_of_ours_on_magnum_runs_on_with_a_warning_until_existing_deletes_it() {
    let fleet = Fleet::start();
    let (lab, kube) = (&fleet.lab, fleet.kube(TOPOLOGY));
    lab.apply();
    fleet.edit(TOPOLOGY, |cluster| cluster["metadata"]["labels"]["cluster-uuid"] = json!("1"));
    let plan = lab.plan();
    assert_finds(&plan, &["warning owner-autoscaler", "next upgrade of kube-a1b2c may fail", "existing: true"]);
    assert_eq!(plan["steps"], json!([]));

    lab.edit("      nodeSelector:", "      existing: true\n      nodeSelector:");
    lab.apply().says("delete Deployment kube-a1b2c-autoscaler");
    assert_eq!(["Deployment", "RoleBinding", "Role", "ServiceAccount"].map(|kind| kube.names(kind).len()), [0; 4]);
    assert_finds(&lab.plan(), &["warning autoscaler-missing", "auto_scaling_enabled=true", "magnum-conductor"]);

    lab.edit("      existing: true\n", "");
    let report = lab.run(&["apply", "--yes", "-o", "json"]).exits(1).json();
    assert_finds(&report, &["error owner-autoscaler", "Magnum builds kube-a1b2c"]);
    assert_eq!((&report["steps"], kube.names("ServiceAccount").len()), (&json!([]), 0));
}

#[test]
fn the_rights_that_install_prints_suffice_to_attach_and_detach() {
    let fleet = Fleet::start();
    let lab = &fleet.lab;
    let printed = lab.run(&["install", "--git", "https://git.example.org/lab.git"]).exits(0).stdout;
    let objects: Vec<Value> = printed.split("---\n").skip(1).map(|text| serde_yaml::from_str(text).unwrap()).collect();
    objects.iter().filter(|object| object["kind"] != "Deployment").for_each(|object| fleet.build(object));
    let account = objects[0]["metadata"]["name"].as_str().unwrap();
    for which in [PLAIN, TOPOLOGY, RANCHER] {
        eventually("the rights are in force", || {
            is_allowed(&lab.kube, (lab.namespace(), account), "create serviceaccounts", fleet.namespace(which))
        });
    }
    let apply = || {
        lab.launch(lab.command(&["apply", "--yes"]).env("KUBECONFIG", lab.kube.kubeconfig_of(account))).wait().exits(0)
    };
    lab.edit("max: 5", "max: 2");
    apply();
    assert_eq!((fleet.maxima(), fleet.counts()), (json!(["3", "2", "4"]), json!([2, 2, 2])));
    lab.write(DETACHED);
    apply();
    assert_eq!(fleet.maxima(), json!([null, null, null]));
}

#[test]
fn what_cannot_be_listed_is_not_detached() {
    let fleet = Fleet::start();
    fleet.lab.apply();
    let before = fleet.snapshot();
    let groups = ["", "apps", "rbac.authorization.k8s.io", "coordination.k8s.io"];
    let kubeconfig =
        fleet.lab.kube.limited_kubeconfig("blind", json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]));
    fleet.lab.write(DETACHED);
    let mut command = fleet.lab.command(&["apply", "--yes", "-o", "json"]);
    let report = fleet.lab.launch(command.env("KUBECONFIG", kubeconfig)).wait().exits(1).json();
    assert_eq!((&report["steps"], findings(&report).len(), fleet.snapshot()), (&json!([]), 3, before));
}

#[test]
#[ignore = "slow"]
fn a_v1beta1_management_cluster_without_capmox_or_proxmox_works() {
    let dir = scratch();
    let sandbox = Sandbox::start(&dir, Sandbox::command(&dir, &["--no-controllers"]).env_remove("LABFORM_CRDS"));
    let kube = Kube::new(&sandbox.env["KUBECONFIG"], "default");
    kube.request("DELETE", &kube.path("CustomResourceDefinition", ""), &Value::Null).ok();
    eventually("every CRD is gone", || kube.list("CustomResourceDefinition").is_empty());
    let root = "/apis/cluster.x-k8s.io/v1beta1/namespaces/default";
    let reference = json!({"apiVersion": "infrastructure.example.org/v1beta1", "kind": "KKMachineTemplate"});
    let template = json!({"spec": {"version": "v1.31.2", "infrastructureRef": reference}});
    for (kind, name) in [("Cluster", "capkk-1"), ("MachineDeployment", "capkk-1-md-0")] {
        install_crd(&kube, "cluster.x-k8s.io", "v1beta1", kind);
        let spec = json!({"clusterName": "capkk-1", "replicas": 5, "template": template});
        let object =
            json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        kube.request("POST", &format!("{root}/{}s", kind.to_lowercase()), &object).ok();
    }
    let discovery = || kube.request("GET", "/apis/cluster.x-k8s.io", &Value::Null).ok();
    eventually("v1beta1 is preferred", || discovery()["preferredVersion"]["version"] == "v1beta1");

    let home = scratch();
    std::fs::write(home.join("lab.yaml"), ATTACHED.split("\n  kube-a1b2c").next().unwrap()).unwrap();
    let start = |args: &[&str]| Running::start(labform(&home, args).env("KUBECONFIG", &sandbox.env["KUBECONFIG"]));
    start(&["apply", "--yes"]).wait().exits(0);
    start(&["plan", "--exit-code"]).wait().exits(0);
    let path = format!("{root}/machinedeployments/capkk-1-md-0");
    let group = || kube.request("GET", &path, &Value::Null).ok();
    assert_eq!((&group()["metadata"]["annotations"][MAX_SIZE], &group()["spec"]["replicas"]), (&json!("3"), &json!(3)));
    assert_eq!(kube.get("Role", "capkk-1-autoscaler")["rules"][3]["apiGroups"], json!(["infrastructure.example.org"]));

    let lab = std::fs::read_to_string(home.join("lab.yaml")).unwrap();
    start(&["doctor"]).wait().exits(0).says("Cluster API serves v1beta1");
    let addon =
        "    addons: {a: {repo: 'https://charts.example.org', chart: a, version: 1.0.0}}\n    manifests: [team.yaml]\n";
    std::fs::write(home.join("team.yaml"), "{apiVersion: v1, kind: Namespace, metadata: {name: team}}\n").unwrap();
    std::fs::write(home.join("lab.yaml"), lab + addon).unwrap();
    start(&["doctor"]).wait().exits(1).says("clusterctl init --addon helm:v0.4.2");
    install_crd(&kube, "addons.cluster.x-k8s.io", "v1alpha1", "HelmChartProxy");
    install_crd(&kube, "addons.cluster.x-k8s.io", "v1beta1", "ClusterResourceSet");
    start(&["apply", "--yes"])
        .wait()
        .exits(0)
        .says("create HelmChartProxy capkk-1-a")
        .says("create ClusterResourceSet");
    start(&["plan", "--exit-code"]).wait().exits(0);
    let cluster = kube.request("GET", &format!("{root}/clusters/capkk-1"), &Value::Null).ok();
    assert_eq!(cluster["metadata"]["labels"], json!({"attached.labform.dev/fleet": "capkk-1"}));

    let mut watch = start(&["watch", "-f", "lab.yaml"]);
    watch.wait_for_output("converged");
    kube.request("PATCH", &path, &json!({"metadata": {"annotations": {MAX_SIZE: null}}})).ok();
    eventually("the bound is back", || group()["metadata"]["annotations"][MAX_SIZE] == "3");
    let set = "/apis/addons.cluster.x-k8s.io/v1beta1/namespaces/default/clusterresourcesets/capkk-1-manifests";
    kube.request("PATCH", set, &json!({"spec": {"resources": []}})).ok();
    eventually("the entry is back", || kube.request("GET", set, &Value::Null).ok()["spec"]["resources"] != json!([]));
}

#[test]
fn attached_clusters_are_validated_rendered_and_compared_offline() {
    offline(ATTACHED, &["validate"]).exits(0).says("3 clusters, 3 groups");
    assert_eq!(rendered(ATTACHED, "Deployment").len(), 3);
    let mistakes = [
        ("{min: 1, max: 4}", "{min: 5, max: 4}", "more than the `max`"),
        ("{min: 1, max: 4}", "{max: 4, scaleDown: {unneededTime: 1m}}", "Rancher provider cannot be told"),
        ("scaleDown: {enabled: false}", "flags: {scan-intervall: 1s}", "autoscaler.scanInterval"),
        ("name: fleet", "name: fleet\nremoved: attached.rke2-lab.pools.worker", "both declared and removed"),
    ];
    for (from, to, words) in mistakes {
        offline(&ATTACHED.replace(from, to), &["validate"]).exits(1).says(words);
    }

    let old = scratch().join("old.yaml");
    std::fs::write(&old, ATTACHED).unwrap();
    let against = |new: &str| offline(new, &["plan", "--against", old.to_str().unwrap()]).exits(0);
    against(ATTACHED).says("No changes.");
    against(&ATTACHED.replace("max: 4", "max: 6")).says("max 4 -> 6").says("1 step:");
    against("version: 1\nname: fleet\n").says("list `attached.capkk-1` under `removed`");
    assert!(!against(DETACHED).says("detach").stdout.contains("held"));
}
