//! Imports in memory: of hand-made clusters, and of clusters that labform made.

mod later_edits;

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::subsequence;
use serde_json::{Value, json};

use super::edits::Edits;
use super::*;
use crate::base::yaml;
use crate::model::kind::Kind;
use crate::model::live::Listing;
use crate::model::plan::{Action, Plan};
use crate::model::proxmox::ProxmoxState;
use crate::plan::built_clusters;

const HAND_MADE: &str = include_str!("../../../../tests/fixtures/hand-made.yaml");
const EXTRAS: &str = include_str!("../../../../tests/fixtures/hand-made-extras.yaml");
const LABS: [&str; 3] = [
    include_str!("../../../../lab.yaml"),
    include_str!("../../../../labs/one-node.yaml"),
    include_str!("../../../../labs/full.yaml"),
];

/// The kind and name of an object, a pointer into it, and the YAML to put there. `null` removes.
type Edit = (&'static str, &'static str, &'static str);

fn hand_made(edits: &[Edit]) -> Vec<Value> {
    let documents = HAND_MADE.split("\n---\n").chain(EXTRAS.split("\n---\n"));
    let mut objects: Vec<Value> = documents.map(|text| yaml::read(text).unwrap()).collect();
    objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!("default"));
    for (target, at, text) in [&("Cluster attic", "/metadata/labels/cni", "cilium")].into_iter().chain(edits) {
        let (kind, name) = target.split_once(' ').unwrap();
        let object = objects.iter_mut().find(|o| o["kind"] == kind && o["metadata"]["name"] == name).unwrap();
        match (yaml::read(text).unwrap(), object.pointer_mut(at)) {
            (Value::Null, _) => _ = remove(object, at),
            (value, Some(place)) => *place = value,
            (value, None) => insert(object, at, value),
        }
    }
    objects
}

fn live(objects: &[Value]) -> Live {
    fn fields(value: &Value) -> Value {
        Value::Object(entries(value).map(|(key, inner)| (format!("f:{key}"), fields(inner))).collect())
    }
    let listing = |kind: Kind| {
        let of_kind = objects.iter().filter(|body| body["kind"] == kind.name()).map(|body| {
            let text = |key: &str| body["metadata"][key].as_str().unwrap();
            let key = ObjectKey::new(kind, text("namespace"), text("name"));
            LiveObject { applied_fields: vec![fields(body).to_string()], ..LiveObject::new(key, body.clone()) }
        });
        (kind, Listing::of(of_kind))
    };
    let listings = Kind::MANAGED.into_iter().chain(Kind::DERIVED).chain([Kind::IpPool]).map(listing).collect();
    Live { listings, proxmox: Arc::new(ProxmoxState::Unused), infrastructure: None }
}

fn import_from(objects: &[Value], show_secrets: bool) -> Result<Imported, Vec<Diagnostic>> {
    let live = live(objects);
    let cluster = live.all(Kind::Cluster).next().unwrap();
    let lab = cluster.label(crate::model::marks::LAB).unwrap_or("attic");
    let deployments = Ok(live.all(Kind::Deployment).cloned().collect());
    import(Request { cluster: &cluster.key, lab, live: &live, deployments: &deployments, show_secrets })
}

fn load(text: &str) -> Desired {
    expand(&Lab::parse("lab.yaml", text).unwrap()).unwrap()
}

fn plan_for(text: &str, objects: &[Value]) -> Plan {
    built_clusters(&load(text), &live(objects)).into_plan()
}

/// Asserts that the import only updates objects and costs no machine, and that the plan after it is empty.
#[track_caller]
fn adopt(mut objects: Vec<Value>) -> Imported {
    let imported = import_from(&objects, false).unwrap();
    let text = &imported.text;
    assert_eq!(load(text).warnings, [], "{text}");
    for step in plan_for(text, &objects).steps {
        assert!(
            step.action == Action::Update && step.losses().count() == 0 && step.counts().is_none(),
            "{step}: {:?}\n{text}",
            step.edits
        );
        assert!(!step.is_held(), "{step}: {:?}\n{text}", step.gate());
        let object = objects.iter_mut().find(|o| o["kind"] == step.kind && o["metadata"]["name"] == step.name).unwrap();
        let applied = Value::clone(&step.apply().unwrap().body);
        for at in ["/spec/kubeadmConfigSpec", "/spec/clusterSelector", "/spec/selector", "/spec/ipv6Config"] {
            assert_eq!(applied.pointer(at), object.pointer(at), "{step} at {at}\n{text}");
        }
        *object = applied;
    }
    assert_eq!(plan_for(text, &objects).steps.iter().map(ToString::to_string).collect::<Vec<_>>(), [""; 0], "{text}");
    imported
}

fn says(findings: &[Diagnostic], code: &str, words: &str) -> bool {
    findings.iter().any(|finding| finding.code == code && finding.to_string().contains(words))
}

const CONTROL_PLANE: &str = "KubeadmControlPlane attic-control-plane";
const WORKER_VM: &str = "ProxmoxMachineTemplate attic-worker";
const WORKER_CONFIG: &str = "KubeadmConfigTemplate attic-worker";
const WORKERS: &str = "MachineDeployment attic-workers";

const CONTROL_PLANE_VM: &str = "ProxmoxMachineTemplate attic-control-plane";

const NO_KUBE_PROXY: Edit =
    (CONTROL_PLANE, "/spec/kubeadmConfigSpec/initConfiguration/skipPhases", "[addon/kube-proxy]");

const HABITS: [Edit; 36] = [
    NO_KUBE_PROXY,
    ("ProxmoxCluster attic", "/spec/dnsServers", "[192.0.2.1, 192.0.2.1]"),
    (CONTROL_PLANE, "/spec/machineTemplate/metadata", "{labels: {node-role.kubernetes.io/etcd: '', team: a}}"),
    (
        CONTROL_PLANE,
        "/spec/kubeadmConfigSpec/initConfiguration/nodeRegistration/taints",
        "[{key: a, effect: NoSchedule}]",
    ),
    (WORKER_VM, "/spec/template/spec/numSockets", "null"),
    (WORKER_VM, "/spec/template/spec/numCores", "null"),
    ("Cluster attic", "/spec/clusterNetwork/pods/cidrBlocks", "[192.0.0.0/16, 'fd00::/56']"),
    ("Cluster attic", "/metadata/annotations/example.org~1owner", "ops"),
    ("ProxmoxCluster attic", "/spec/allowedNodes", "[pv1-2, pv1-1]"),
    ("ProxmoxCluster attic", "/spec/allowedNodes", "null"),
    ("ProxmoxCluster attic", "/spec/controlPlaneEndpoint", "{host: api.example.org, port: 8443}"),
    ("ProxmoxCluster attic", "/spec/ipv6Config", "{addresses: ['2001:db8::10-2001:db8::20'], prefix: 64}"),
    ("ProxmoxCluster attic", "/spec/schedulerHints/memoryAdjustment", "0"),
    ("ProxmoxCluster attic", "/spec/credentialsRef", "{name: pve, namespace: elsewhere}"),
    (CONTROL_PLANE, "/spec/kubeadmConfigSpec/preKubeadmCommands", "null"),
    (CONTROL_PLANE, "/spec/kubeadmConfigSpec/postKubeadmCommands", "['echo {{ ds.meta_data.hostname }}', 'yes', b]"),
    (CONTROL_PLANE, "/spec/kubeadmConfigSpec/files/1", "{path: /etc/a, content: 'no line break', append: true}"),
    (CONTROL_PLANE, "/spec/kubeadmConfigSpec/joinConfiguration/nodeRegistration/taints", "[]"),
    (
        CONTROL_PLANE,
        "/spec/kubeadmConfigSpec/clusterConfiguration",
        "{etcd: {}, apiServer: {certSANs: [b, a], extraVolumes: [{name: a, hostPath: /a, mountPath: /b, pathType: File}], \
         extraArgs: [{name: z, value: '2'}, {name: secure-port, value: '6443'}, {name: z, value: '1'}]}}",
    ),
    (CONTROL_PLANE, "/spec/kubeadmConfigSpec/users/0/sshAuthorizedKeys", "[ssh-rsa AAAAz z, ssh-rsa AAAAa a]"),
    (CONTROL_PLANE_VM, "/spec/template/spec/numCores", "1"),
    (WORKER_VM, "/spec/template/spec/storage", "tank"),
    (WORKER_VM, "/spec/template/spec/disks", "null"),
    (WORKER_VM, "/spec/template/spec/memoryMiB", "null"),
    (WORKER_VM, "/spec/template/spec/templateID", "102"),
    (WORKER_VM, "/spec/template/spec/allowedNodes", "[pv1-3, pv1-2]"),
    (WORKER_VM, "/spec/template/spec/vmIDRange", "{start: 100, end: 199}"),
    (WORKER_VM, "/spec/template/spec/network/networkDevices", "[{bridge: vmbr1, vlan: 7}, {name: net1, bridge: b}]"),
    (WORKER_CONFIG, "/spec/template/spec/users", "[{name: ops, sudo: 'ALL=(ALL) NOPASSWD:ALL'}]"),
    (WORKER_CONFIG, "/spec/template/spec/files", "[{path: /b, encoding: base64, content: e3t9fQ==}, {path: /a}]"),
    (
        WORKER_CONFIG,
        "/spec/template/spec/joinConfiguration/nodeRegistration",
        "{taints: [{key: b, effect: NoExecute}, {key: a, value: x, effect: NoSchedule}], kubeletExtraArgs: \
         [{name: node-labels, value: 'z=1,a=2'}, {name: max-pods, value: '50'}, {name: cloud-provider, value: external}, {name: no-such-flag, value: a b}]}",
    ),
    (WORKERS, "/spec/rollout", "{strategy: {type: OnDelete}}"),
    (WORKERS, "/spec/template/spec/failureDomain", "rack-1"),
    (WORKERS, "/spec/template/metadata/labels/node.cluster.x-k8s.io~1pool", "burst"),
    ("MachineDeployment burst", "/spec/replicas", "6"),
    ("MachineHealthCheck all-workers", "/metadata/name", "burst"),
];

/// Lines that a pool or a control plane may have.
const POOL_KEYS: [&str; 12] = [
    "sockets: 2",
    "networks: [{bridge: b, mtu: 9000, subnet: 203.0.113.0/24, addresses: 203.0.113.9-40, \
     routes: {to: 198.51.100.0/24, via: 203.0.113.1, metric: 5}}, {bridge: c, subnet: '2001:db8:1::/64', addresses: '2001:db8:1::9-ff'}]",
    "maxPods: 40",
    "labels: {tier: a, node-role.kubernetes.io/b: ''}",
    "taints: ['b:NoExecute', 'a=1:NoSchedule']",
    "allocatable: {memory: 1Gi, example.org/gpu: '2'}",
    "scaleDown: {unneededTime: 90s, utilizationThreshold: 0.25}",
    "rollout: {maxSurge: 0, maxUnavailable: 50%}",
    "drainTimeout: 5m",
    "healthCheck: {startupTimeout: 0, notReadyTimeout: 1h, maxInFlight: 100%, maxUnhealthy: 100%}",
    "renamedFrom: old",
    r#"bootstrap: {files: [{path: /a, content: "{{ é"}, {path: /b, contentFrom: {secret: s, key: k}}],
        preCommands: ["${#a} {{{"], kubeletArgs: {v: 2}}"#,
];
const CONTROL_PLANE_KEYS: [&str; 9] = [
    "certSANs: [b.example.org, 192.0.2.8]",
    "apiServerArgs: {v: 2, audit-log-path: '-'}",
    "apiServerVolumes: [{name: b, hostPath: /b, readOnly: true}, {name: a, hostPath: /a, mountPath: /c}]",
    "labels: {tier: a, node-role.kubernetes.io/etcd: ''}",
    "taints: []",
    "renewCertificatesBefore: false",
    "nodeDeletionTimeout: 10s",
    "healthCheck: {maxUnhealthy: 1}",
    "bgp: {as: 1, interface: ens18, peers: {address: 192.0.2.1, as: 2}, healthCheck: true}",
];
const NETWORKS: [&str; 4] = [
    "kubeProxy: false",
    "vlan: 7",
    "ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::10-ff'}",
    "ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::10-ff'}, \
     pods: [10.32.0.0/16, 'fd00:1::/56'], services: 'fd00:2::/112'",
];
const CLUSTER_KEYS: [&str; 8] = [
    "zoneLabel: false",
    "vmidRange: 2000-2099",
    "resourcePool: vms",
    "sshKeys: [ssh-rsa AAAAz z, ssh-rsa AAAAa a]",
    "resources: [{configMap: b}, {secret: a}]",
    "bootstrap: {postCommands: [date]}",
    "addons: {cilium: {version: 1.18.0, values: {a: '{{ b }}'}}, \
     c: {repo: 'oci://example.org', chart: c, version: '1', release: d, wait: true, credentialsSecret: e, caSecret: f}}",
    "autoscaler: {expander: [priority, random], scanInterval: 1m, nodeSelector: {a: b}, tolerations: [{key: a}], \
     flags: {balancing-label: null, startup-taint: x, v: 4}}",
];
const SIZES: [&str; 4] = [
    "nodes: [a], replicas: 2, objectName: other",
    "nodes: [b], min: 1, max: 3",
    "perNode: {a: {max: 2}, b: {replicas: 1, objectName: other}}",
    "perNode: {b: {max: 0}}",
];

fn made_by_labform(manifest: &str) -> Imported {
    let original = load(manifest);
    let objects: Vec<Value> = original.objects.iter().map(|object| Value::clone(&object.body)).collect();
    let imported = import_from(&objects, false).unwrap();
    let bodies: Vec<Value> = load(&imported.text).objects.iter().map(|object| Value::clone(&object.body)).collect();
    assert_eq!(bodies, objects, "{}", imported.text);
    assert!(!imported.text.contains("patches:") && !imported.text.contains("adopt:"), "{}", imported.text);
    imported
}

proptest! {
    #![proptest_config(crate::base::seeded(16))]

    #[test]
    #[ignore = "slow"]
    fn any_hand_made_cluster_is_adopted_without_replacing_a_machine(habits in subsequence(&HABITS, 0..16)) {
        let imported = adopt(hand_made(&habits));
        prop_assert!(!says(&imported.findings, "import-left-out", "MachineDeployment"), "{}", imported.text);
    }

    #[test]
    #[ignore = "slow"]
    fn any_cluster_that_labform_made_comes_back_the_same_without_patches(
        pool in subsequence(&POOL_KEYS, 0..=POOL_KEYS.len()),
        control_plane in subsequence(&CONTROL_PLANE_KEYS, 0..=CONTROL_PLANE_KEYS.len()),
        cluster in subsequence(&CLUSTER_KEYS, 0..=CLUSTER_KEYS.len()),
        network in prop::sample::select(&NETWORKS[..]),
        memory in prop::sample::select(&["1536Mi", "{template: 2Gi}"][..]),
        size in 0..SIZES.len(),
        is_shared: bool,
    ) {
        let vmids = if is_shared { "{a: 101}, shared: true" } else { "{a: 101, b: 102}" };
        let nodes = if is_shared { "" } else { "nodes: [a]," };
        let pool = [&pool[..], &[SIZES[size]]].concat().join(", ");
        let control_plane = control_plane.join(", ");
        let cluster: String = cluster.iter().map(|line| format!("    {line}\n")).collect();
        made_by_labform(&format!("\
version: 1
name: home
proxmox: {{nodes: {{a: {{storage: s}}, b: {{storage: s}}}}}}
templates: {{t: {{kubernetes: v1.34.1, vmids: {vmids}}}}}
clusters:
  c:
    template: t
    network: {{bridge: v, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: [192.0.2.1], addresses: [192.0.2.64/26], {network}}}
    controlPlane: {{{nodes} endpoint: 192.0.2.9, cores: 2, memory: 2Gi, disk: 9Gi, {control_plane}}}
    pools:
      p: {{cores: 1, memory: {memory}, disk: 9Gi, {pool}}}
{cluster}"));
    }
}

proptest! {
    #![proptest_config(crate::base::seeded(256))]

    #[test]
    fn edits_turn_any_list_into_any_other(from in prop::collection::vec((0..4, 0..2), 1..5), to in prop::collection::vec((0..4, 0..2), 0..5)) {
        let object = |list: &[(i32, i32)]| {
            compact(json!({"kind": "a", "files": list.iter().map(|(name, n)| json!({"name": name, "n": n})).collect::<Vec<_>>()}))
        };
        let (mut from, to) = (object(&from), object(&to));
        let operations: json_patch::Patch = serde_json::from_value(Edits::between(&from, &to).operations.into()).unwrap();
        json_patch::patch(&mut from, &operations).unwrap();
        prop_assert_eq!(from, to);
    }

    #[test]
    fn written_text_reads_back_unchanged(text in r#"[ a-c0-1:#\n\t'"{}\[\]|>&*!%@`\\,?é\r\u{85}\u{7f}=.~-]{0,10}\n?"#) {
        let document = json!({"key": text, "list": [text, {&text: text, "b": [[text, "c\n"]]}]});
        let written = text::write(&Draft { document: document.clone(), ..Draft::default() }, "");
        prop_assert_eq!(yaml::parse(&written).0.map(|tree| tree.to_json()), Some(document), "{}", written);
    }
}

#[test]
fn the_example_labs_come_back_the_same() {
    for lab in LABS {
        // full.yaml's one patch sets an MTU for one pool, which no key can.
        let lines = lab.lines().filter(|line| !["patches:", "- kind: ", "json: ["].iter().any(|p| line.contains(p)));
        let imported = made_by_labform(&lines.map(|line| format!("{line}\n")).collect::<String>());
        assert_eq!(imported.verdict, "The cluster is as this file says: its plan is empty.");
    }
}

#[test]
fn add_ons_and_the_autoscaler_are_never_doubled() {
    let Imported { text, findings, .. } = adopt(hand_made(&[]));
    let cluster = &yaml::read::<Value>(&text).unwrap()["clusters"]["attic"];
    assert_eq!(cluster["network"]["cni"], "none");
    assert_eq!(entries(&cluster["addons"]).map(|(name, _)| name).collect::<Vec<_>>(), ["cilium"]);
    let scale_down = json!({"unneededTime": "3m", "maxGracefulTermination": "90s"});
    let flags = json!({"skip-nodes-with-local-storage": false});
    assert_eq!(cluster["autoscaler"], json!({"enabled": false, "scaleDown": scale_down, "flags": flags}));
    assert!(says(&findings, "import-autoscaler", "helm uninstall -n default ca"));
    for name in ["HelmChartProxy attic-csi", "ClusterResourceSet attic-crs-0", "MachineHealthCheck all-workers"] {
        assert!(says(&findings, "import-left-out", name), "{name}\n{text}");
    }
}

#[test]
fn a_chart_that_keys_would_alter_is_left_alone() {
    for (at, value, reason) in [
        ("/spec/valuesTemplate", "'a: yes'", "bare word"),
        ("/spec/valuesTemplate", "'adminPassword: hunter2'", "credential"),
        ("/spec/releaseName", "null", "generated name"),
        ("/spec/version", "null", "no version"),
        ("/spec/clusterSelector", "{}", "other clusters"),
        ("/spec/options/wait", "true", "`options`"),
    ] {
        let Imported { text, findings, .. } = adopt(hand_made(&[("HelmChartProxy cni", at, value)]));
        assert!(says(&findings, "import-left-out", reason) && !text.contains("addons:"), "{text}");
        assert!(!text.contains("hunter2"));
    }
}

#[test]
fn a_chart_that_waits_and_comes_from_a_private_registry_is_an_add_on() {
    let chart = "HelmChartProxy cni";
    let text = adopt(hand_made(&[
        (chart, "/spec/repoURL", "oci://registry.example.org/charts"),
        (chart, "/spec/options", "{wait: true, waitForJobs: true, upgrade: {resetValues: true}}"),
        (chart, "/spec/credentials", "{secret: {name: login}, key: config.json}"),
        (chart, "/spec/tlsConfig", "{caSecret: {name: roots}}"),
    ]))
    .text;
    let addon = &yaml::read::<Value>(&text).unwrap()["clusters"]["attic"]["addons"]["cilium"];
    let keys = ["wait", "credentialsSecret", "caSecret"].map(|key| &addon[key]);
    assert_eq!(json!(keys), json!([true, "login", "roots"]));
    assert!(!text.contains("kind: HelmChartProxy"), "{text}");
}

#[test]
fn an_adopted_chart_keeps_the_label_that_selects_its_cluster() {
    let objects = hand_made(&[]);
    let text = import_from(&objects, false).unwrap().text.replace("{cni: cilium}", "{other: label}");
    let plan = plan_for(&text, &objects);
    let cluster = plan.steps.iter().find(|step| step.kind == "Cluster").unwrap();
    let labels = &cluster.apply().unwrap().body["metadata"]["labels"];
    assert_eq!((&labels["cni"], &labels["other"]), (&json!("cilium"), &json!("label")));
}

#[test]
fn a_group_that_cannot_be_described_is_left_out_and_the_rest_is_adopted() {
    for (at, value, reason) in [
        ("/spec/template/spec/version", "v1.34.0", "runs v1.34.0"),
        ("/spec/template/spec/bootstrap", "{dataSecretName: mine}", "no KubeadmConfigTemplate"),
        ("/spec/template/spec/taints", "[{key: a, effect: NoSchedule}]", "alpha"),
        ("/metadata/name", "with.dots", "valid name"),
    ] {
        let Imported { text, findings, .. } = adopt(hand_made(&[(WORKERS, at, value)]));
        assert!(says(&findings, "import-left-out", reason) && text.contains("objectName: burst"), "{text}");
    }
}

#[test]
fn a_cluster_that_cannot_be_described_is_refused_with_the_reason() {
    let selector = "{templateSelector: {matchTags: [k8s]}}";
    for (edit, reason) in [
        (("Cluster attic", "/spec/topology", "{version: v1.35.2}"), "ClusterClass"),
        (("Cluster attic", "/spec/controlPlaneRef/kind", "TalosControlPlane"), "no KubeadmControlPlane"),
        (("ProxmoxCluster attic", "/spec/ipv4Config", "null"), "clusters.attic.network"),
        ((CONTROL_PLANE_VM, "/spec/template/spec", selector), "PROXMOX_URL"),
    ] {
        let errors = import_from(&hand_made(&[edit]), false).unwrap_err();
        assert!(says(&errors, "import-refused", reason), "{errors:?}");
    }
}

#[test]
fn a_cluster_in_the_shape_of_capmoxs_templates_needs_one_patch() {
    let sizes = ["numSockets", "numCores", "memoryMiB", "disks"];
    for has_sizes in [true, false] {
        let mut objects = hand_made(&[("Cluster attic", "/metadata/labels/cni", "null")]);
        for vm in objects.iter_mut().filter(|object| object["kind"] == "ProxmoxMachineTemplate" && !has_sizes) {
            sizes.iter().for_each(|size| _ = remove(vm, &format!("/spec/template/spec/{size}")));
        }
        // The annotations of that group need patches of their own.
        objects.retain(|object| object["metadata"]["name"] != "burst");
        let text = adopt(objects).text;
        let cluster = &yaml::read::<Value>(&text).unwrap()["clusters"]["attic"];
        let vm = json!({"allowedNodes": null, "format": "qcow2", "storage": null, "tags": null});
        assert_eq!(cluster["patches"][0]["merge"], json!({"spec": {"template": {"spec": vm}}}));
        assert_eq!(text.matches("- kind: ").count(), 1, "{text}");
        let memory = if has_sizes { json!("2Gi") } else { json!({"template": "2Gi"}) };
        assert_eq!(cluster["pools"]["workers"]["memory"], memory);
    }
}

#[test]
fn the_settings_of_a_hand_made_control_plane_become_keys() {
    let api_server =
        "{apiServer: {certSANs: [b, a], extraArgs: [{name: v, value: '2'}, {name: profiling, value: 'false'}]}}";
    let ipv6 = "{addresses: ['2001:db8::10-2001:db8::20'], prefix: 64, gateway: '2001:db8::1'}";
    let text = adopt(hand_made(&[
        NO_KUBE_PROXY,
        (CONTROL_PLANE, "/spec/kubeadmConfigSpec/clusterConfiguration", api_server),
        (CONTROL_PLANE, "/spec/kubeadmConfigSpec/initConfiguration/nodeRegistration/taints", "[]"),
        (CONTROL_PLANE, "/spec/kubeadmConfigSpec/joinConfiguration/nodeRegistration/taints", "[]"),
        ("ProxmoxCluster attic", "/spec/ipv6Config", ipv6),
    ]))
    .text;
    for key in
        ["kubeProxy: false", "certSANs: [b, a]", "apiServerArgs: {profiling", "taints: []", "subnet: 2001:db8::/64"]
    {
        assert!(text.contains(key), "{key}\n{text}");
    }
    assert!(!text.contains("kind: KubeadmControlPlane") && !text.contains("kind: ProxmoxCluster"), "{text}");
}

#[test]
fn a_script_that_only_handles_a_credential_is_imported() {
    let with = |line: &str| {
        let mut objects = hand_made(&[]);
        let config = objects.iter_mut().find(|object| object["kind"] == "KubeadmConfigTemplate").unwrap();
        insert(config, "/spec/template/spec/files", json!([{"path": "/a", "content": format!("{line}\n")}]));
        import_from(&objects, false)
    };
    for line in [
        r#"curl -H "Authorization: Bearer $(cat /run/token)" https://example.org"#,
        r#"curl -H "Authorization: Bearer ${TOKEN}" -u "$USER:$PASSWORD" https://example.org"#,
        r#"curl -H "Authorization: Bearer `cat /run/token`" -H "Authorization: Basic $AUTH" https://example.org"#,
        r#"echo "$1$2""#,
        r#"echo "$1$2$3$4$5$6$7$8" "$5$suffix_of_the_name" "$1${SOME_LONG_NAME}""#,
    ] {
        assert!(with(line).unwrap_or_else(|errors| panic!("{line}: {errors:?}")).text.contains(line));
    }
    let errors = with(r#"curl -H "Authorization: Bearer 0a1b2c3d4e5f" https://example.org"#).unwrap_err();
    assert!(says(&errors, "import-secret", "(/a)"), "{errors:?}");
}

#[test]
fn a_change_that_would_cost_machines_is_an_error_at_the_top_of_the_file() {
    // A merge patch cannot write a null.
    let imported = import_from(&hand_made(&[(CONTROL_PLANE, "/spec/kubeadmConfigSpec/ntp", "{enabled: null}")]), false);
    let Imported { text, findings, .. } = imported.unwrap();
    assert!(
        says(&findings, "import-rollout", "ntp") && text.lines().nth(1).unwrap().contains("DO NOT APPLY"),
        "{text}"
    );
}

#[test]
fn a_maximum_of_zero_does_not_drain_an_adopted_group() {
    let at = "/metadata/annotations/cluster.x-k8s.io~1cluster-api-autoscaler-node-group-max-size";
    let text = adopt(hand_made(&[("MachineDeployment burst", at, "'0'")])).text;
    assert_eq!(yaml::read::<Value>(&text).unwrap()["clusters"]["attic"]["pools"]["burst"]["replicas"], 2);
}

#[test]
fn a_credential_is_printed_only_on_request_and_never_silently() {
    let (files, commands) = ("/spec/kubeadmConfigSpec/files/1", "/spec/kubeadmConfigSpec/preKubeadmCommands");
    for (at, value) in [
        ("/spec/kubeadmConfigSpec/users", "[{name: ops, passwd: hunter2}]"),
        (files, r#"{path: /a, content: "-----BEGIN PRIVATE KEY-----\nhunter2\n"}"#),
        (files, r#"{path: /a, content: "[auth]\npassword = \"hunter2\"\n"}"#),
        (files, r#"{path: /a, content: '{"auths":{"r":{"auth":"hunter2"}}}'}"#),
        (files, "{path: /a, encoding: base64, content: dG9rZW46IGh1bnRlcjIK}"),
        (files, "{path: /a, encoding: gzip+base64, content: H4sIhunter2A}"),
        (
            files,
            r#"{path: /a, content: "- name: bgp_peers\n  value: 192.0.2.1:65000::false,192.0.2.2:65000:hunter2:false\n"}"#,
        ),
        (files, r#"{path: /a, content: "- {name: bgp_peerpass, value: hunter2}\n"}"#),
        (commands, "[tailscale up --authkey hunter2]"),
        (commands, "['curl https://me:hunter2@example.org']"),
        (commands, "[usermod -p '$6$salt$hunter2' root]"),
    ] {
        let objects = hand_made(&[(CONTROL_PLANE, at, value)]);
        let Err(errors) = import_from(&objects, false) else { panic!("{value} was printed") };
        assert!(
            says(&errors, "import-secret", "controlPlane") && !format!("{errors:?}").contains("hunter2"),
            "{errors:?}"
        );
        let shown = import_from(&objects, true).unwrap();
        assert!(says(&shown.findings, "import-secret", "controlPlane") && shown.text.contains("SECRET"), "{value}");
    }
    for harmless in
        ["TOKEN=$(cat /run/a)", "PasswordAuthentication no", "--token-file /a", "bgp_peers=192.0.2.1:1::true"]
    {
        assert!(crate::base::credentials::find(&json!(harmless)).is_empty(), "{harmless}");
    }
}
