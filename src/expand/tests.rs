//! What the example labs render, and that people's spellings and text come through.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::base::samples::{FULL, HOMELAB, ONE_NODE, THREE_HOSTS, edited, in_cluster, in_pool};
use crate::base::{digest, seeded};
use crate::model::kind::Kind;

const AWKWARD: [&str; 12] = [
    "{{ x }}",
    "${#a}",
    "yes",
    "</script>",
    "`a` ``b``",
    "{% raw %}{{{{%}}",
    "{#",
    "a: 'b' \"c\" \\d #e",
    "  indented\n\ttabbed\n\n",
    "plain line\n",
    "café ☕\r\n",
    "0700",
];

fn try_expand(text: impl AsRef<[u8]>) -> Result<Desired, Vec<Diagnostic>> {
    Lab::parse("lab.yaml", text).and_then(|lab| expand(&lab))
}

#[track_caller]
fn rendered(text: impl AsRef<[u8]>) -> String {
    render(&try_expand(text).unwrap())
}

/// The first object of a kind whose name starts so.
#[track_caller]
fn object(text: &str, kind: Kind, name: &str) -> Value {
    let objects = try_expand(text).unwrap().objects;
    objects
        .into_iter()
        .find(|object| object.key.kind == kind && object.key.name.starts_with(name))
        .unwrap()
        .body_mut()
        .take()
}

fn worker_config(text: &str) -> Value {
    object(text, Kind::KubeadmConfigTemplate, "lab1-workers")["spec"]["template"]["spec"].take()
}

/// Everything whose change would replace a machine or touch an add-on.
fn hashes(text: &str) -> Vec<String> {
    let line = |object: crate::model::desired::Object| {
        let spec = &object.body["spec"];
        let content = match object.key.kind {
            kind if kind.is_template() => return Some(object.key.to_string()),
            Kind::KubeadmControlPlane => {
                let mut machines = spec["machineTemplate"].clone();
                // Cluster API changes these time-outs in place.
                machines["spec"].as_object_mut().unwrap().remove("deletion");
                json!([spec["version"], machines, spec["kubeadmConfigSpec"]])
            }
            Kind::MachineDeployment => json!([spec["selector"], spec["template"]["spec"]]),
            Kind::HelmChartProxy => {
                let mut release = spec.clone();
                // The provider upgrades no release for these.
                json_patch::merge(
                    &mut release["options"],
                    &json!({"upgrade": null, "wait": null, "waitForJobs": null}),
                );
                release
            }
            _ => return None,
        };
        Some(format!("{} {}", object.key, &digest::of_json(&content)[..10]))
    };
    try_expand(text).unwrap().objects.into_iter().filter_map(line).collect()
}

/// Users' machines carry these. If this fails, the change would replace them all on upgrade: undo it.
#[test]
fn format_version_1_is_frozen_under_golden_hashes() {
    let options = in_pool("maxPods: 50\n        bootstrap: {files: {path: /a, content: '{{'}, kubeletArgs: {v: 2}}");
    // The hashes were recorded for these two lines.
    let full = edited(
        &edited(FULL, "ens18", "eth0"),
        r#"name=$(hostname); echo "${#name} letters""#,
        r#"hosts=(a b); echo "${#hosts[@]} mirrors""#,
    );
    let actual = [ONE_NODE, HOMELAB, &full, &options].map(|text| hashes(text).join("\n")).join("\n\n") + "\n";
    assert!(actual == include_str!("golden-hashes.txt"), "now:\n{actual}");
}

/// The example with the keys that it lacks.
fn with_every_machine_key() -> String {
    let control_plane = "taints: []\n      labels: {tier: c, node-role.kubernetes.io/etcd: ''}\n      \
        apiServerVolumes: {name: audit, hostPath: /etc/audit, readOnly: yes}\n      \
        bgp: {as: 1, interface: ens18, peers: {address: 198.51.100.1, as: 2}, healthCheck: true}\n      certSANs";
    let network = "pods: [fd00:1::/56, 10.32.0.0/16]\n      services: fd00:2::/112\n      \
        ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::10-ff'}\n      bridge: vmbr0";
    let text = edited(&edited(THREE_HOSTS, "certSANs", control_plane), "bridge: vmbr0", network);
    edited(&text, "31-40}", "31-40, routes: {to: 192.0.2.0/24, via: 203.0.113.1}}")
}

/// As above, for the keys that came after the first release.
#[test]
fn the_later_keys_are_frozen_too() {
    let actual = [THREE_HOSTS, &with_every_machine_key()].map(|text| hashes(text).join("\n")).join("\n\n") + "\n";
    assert!(actual == include_str!("golden-hashes-later-keys.txt"), "now:\n{actual}");
}

/// As above. The second lab has BGP beside kube-vip's, and both address families.
#[test]
fn the_keys_for_services_and_volumes_are_frozen_too() {
    let volumes = "volumes: {region: home, configSecret: csi, classes: {local: local-lvm}, defaultClass: local}";
    let l2 = "kubeProxy: false\n      loadBalancer: {addresses: 192.0.2.200-220}\n      bridge: vmbr0";
    let bgp = "loadBalancer: {addresses: ['2001:db8:1::/120', 192.0.2.0/28], \
        bgp: {as: 1, peers: {address: 198.51.100.1, as: 2}}}\n      bridge: vmbr0";
    let labs =
        [edited(&in_cluster(volumes), "bridge: vmbr0", l2), edited(&with_every_machine_key(), "bridge: vmbr0", bgp)];
    let of_lab = |text: String| {
        let objects = try_expand(text).unwrap().objects;
        String::from_iter(objects.iter().map(|object| format!("{} {}\n", object.key, object.hash())))
    };
    let actual = labs.map(of_lab).join("\n");
    assert!(actual == include_str!("golden-hashes-services-volumes.txt"), "now:\n{actual}");
}

#[test]
fn the_control_planes_keys_and_dual_stack_reach_their_fields() {
    let text = &with_every_machine_key();
    let spec = object(text, Kind::KubeadmControlPlane, "prod")["spec"].take();
    let config = &spec["kubeadmConfigSpec"];
    assert_eq!(spec["machineTemplate"]["metadata"]["labels"], json!({"node-role.kubernetes.io/etcd": ""}));
    for registration in ["initConfiguration", "joinConfiguration"].map(|block| &config[block]["nodeRegistration"]) {
        assert_eq!(registration["taints"], json!([]));
        assert_eq!(registration["kubeletExtraArgs"][2], json!({"name": "node-labels", "value": "tier=c"}));
    }
    let volume = json!({"name": "audit", "hostPath": "/etc/audit", "mountPath": "/etc/audit", "readOnly": true});
    assert_eq!(config["clusterConfiguration"]["apiServer"]["extraVolumes"], json!([volume]));
    assert!(config["files"][0]["content"].as_str().unwrap().contains("https://kubernetes:6443/livez"));

    let ranges = object(text, Kind::Cluster, "prod")["spec"]["clusterNetwork"].take();
    assert_eq!(ranges["pods"]["cidrBlocks"], json!(["10.32.0.0/16", "fd00:1::/56"]));
    assert_eq!(ranges["services"]["cidrBlocks"], json!(["10.96.0.0/12", "fd00:2::/112"]));
    let values = object(text, Kind::HelmChartProxy, "prod")["spec"]["valuesTemplate"].take();
    assert!(values.as_str().unwrap().contains("ipv6:\n  enabled: true"));
    let gpu = object(text, Kind::MachineDeployment, "prod-gpu")["metadata"]["annotations"].take();
    assert_eq!(gpu["capacity.cluster-autoscaler.kubernetes.io/gpu-count"], "1");
    assert!(gpu[scaling::LABELS].as_str().unwrap().contains("cluster-api/accelerator=nvidia"));
}

#[test]
fn maintenance_a_lost_host_and_new_addresses_change_no_hash_of_a_spread_lab() {
    for (from, to) in [
        ("pve-a: {storage", "pve-a: {lost: true, storage"),
        ("pve-b: {storage", "pve-b: {maintenance: true, storage"),
        ("[pve-a, pve-b, pve-c]", "[pve-c, pve-a, pve-b]"),
        ("203.0.113.31-40", "[203.0.113.11-20, 203.0.113.31-50]"),
    ] {
        assert_eq!(hashes(&edited(THREE_HOSTS, from, to)), hashes(THREE_HOSTS), "{to}");
    }
    let patch = "patches: {kind: ProxmoxMachineTemplate, merge: {spec: {template: {spec: {allowedNodes: [pve-a]}}}}}";
    let refusals = try_expand(edited(THREE_HOSTS, "certSANs: [k8s.example.org]", patch)).unwrap_err();
    assert_eq!(refusals[0].code, "patch-refused");
}

#[test]
fn a_control_plane_node_is_still_deleted_after_kube_vip_has_failed_over() {
    let deletion = |key: &str| {
        let text = edited(ONE_NODE, "    controlPlane:\n", &format!("    controlPlane:\n      {key}\n"));
        object(&text, Kind::KubeadmControlPlane, "lab1-control-plane")["spec"]["machineTemplate"]["spec"]["deletion"]
            .take()
    };
    assert_eq!(deletion(""), json!({"nodeDeletionTimeoutSeconds": 600}));
    assert_eq!(deletion("nodeDeletionTimeout: 0s"), json!({"nodeDeletionTimeoutSeconds": 0}));
    assert_eq!(deletion("nodeDeletionTimeout: 10s"), Value::Null);
}

#[test]
fn reordering_new_bounds_more_addresses_and_another_node_change_no_hash() {
    let reordered = yaml::print(&yaml::read::<Value>(FULL).unwrap());
    assert_eq!(rendered(reordered), rendered(FULL));

    let mut grown = edited(&edited(HOMELAB, "max: 12", "max: 20"), "192.0.2.50", "192.0.2.90");
    for (from, added) in [
        ("  nodes:\n", "    a0: {storage: zfs}\n"),
        ("vmids: {", "a0: 9102, "),
        ("perNode:\n", "          a0: {max: 1}\n"),
    ] {
        grown = edited(&grown, from, &format!("{from}{added}"));
    }
    let grown = hashes(&grown);
    assert!(hashes(HOMELAB).iter().all(|hash| grown.contains(hash)), "{grown:#?}");
    assert_eq!(hashes(&edited(FULL, "  nodes:\n", "  nodes:\n    a0: {storage: ceph}\n")), hashes(FULL));
}

#[test]
fn the_order_of_keys_taints_and_files_does_not_matter() {
    let lab = |a: &str, b: &str| {
        let text = in_pool(&format!("taints: ['{a}:NoSchedule', '{b}:NoSchedule']"));
        let files = format!("bootstrap: {{files: [{{path: /{a}, content: x}}, {{path: /{b}, content: x}}]}}");
        rendered(edited(
            &text,
            "resourcePool: lab1",
            &format!("sshKeys: [ssh-rsa AAAA{a}, ssh-rsa AAAA{b}]\n    {files}"),
        ))
    };
    assert_eq!(lab("a", "b"), lab("b", "a"));
}

#[test]
fn every_ordinary_spelling_renders_the_same_bytes() {
    let clean = rendered(HOMELAB);
    let spellings = [
        ("version: 1", "---\nversion: '1'"),
        ("v1.35.2", "1.35.2"),
        ("pv1-1: 101", "pv1-1: \"101\""),
        (
            "pv1-1: {storage: local-lvm}\n    pv1-2: {storage: local-lvm}",
            "pv1-1: &n {storage: local-lvm, maintenance: no}\n    pv1-2: *n",
        ),
        ("[192.0.2.1]", "192.0.2.1"),
        ("[pv1-1]", "pv1-1"),
        ("[192.0.2.31-192.0.2.50]", "192.0.2.31-50"),
        ("192.0.2.31-192.0.2.50", "192.0.2.31 - 192.0.2.50"),
        ("memory: 2Gi", "memory: 2G"),
        ("memory: 2Gi", "memory: 2 GB"),
        ("memory: 2Gi", "memory: 2gib"),
        ("memory: 2Gi", "memory: 2048Mi"),
        ("{min: 0, max: 6}", "{max: '6'}"),
        ("expander: least-waste", "expander: [least-waste]\n      enabled: yes"),
        ("scanInterval: 1m", "scanInterval: 60s"),
        ("0.6", "'0.60'"),
        ("{v: 2}", "{v: '2'}"),
    ];
    for (from, to) in spellings {
        assert_eq!(rendered(edited(HOMELAB, from, to)), clean, "{to}");
    }
    let merged = edited(HOMELAB, "        cores: 2\n        memory: 2Gi\n", "        <<: *small\n");
    assert_eq!(rendered(format!("x-small: &small {{cores: 2, memory: 2Gi, disk: 99Gi}}\n{merged}")), clean);

    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(FULL, u16::to_le_bytes),
    ] {
        assert_eq!(rendered(bytes), rendered(FULL));
    }
}

/// Lays the configuration out as Cluster API's user data, renders that as cloud-init does, and reads the result.
fn first_boot(config: &Value) -> (Vec<u8>, String) {
    let (file, command) = (&config["files"][0], &config["preKubeadmCommands"][0]);
    let block = file["content"].as_str().unwrap_or_default().replace('\n', "\n      ");
    let user_data = format!("write_files:\n-   content: |\n      {block}\nruncmd:\n  - {command}\n");
    let jinja = minijinja::Environment::new().render_str(&user_data, ()).unwrap();
    let read: Value = yaml::read(&jinja).unwrap();
    let content = read["write_files"][0]["content"].as_str().unwrap();
    let bytes =
        if file["encoding"] == "base64" { BASE64_STANDARD.decode(content.trim()).unwrap() } else { content.into() };
    (bytes, read["runcmd"][0].as_str().unwrap().to_owned())
}

fn boots_unchanged(text: &str) {
    let command = format!("echo {text}");
    let config = worker_config(&in_pool(&format!(
        "bootstrap: {}",
        json!({"files": [{"path": "/a", "content": text}], "preCommands": [command]})
    )));
    assert_eq!(first_boot(&config), (text.as_bytes().to_vec(), command));
}

#[test]
fn awkward_text_survives_yaml_and_jinja() {
    AWKWARD.into_iter().for_each(boots_unchanged);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_text_survives_yaml_and_jinja(text in r#"[{{{}%#'"\\ a\n:-]{0,10}\n?"#) {
        boots_unchanged(&text);
    }
}

#[test]
fn awkward_text_survives_helm_values() {
    let values = json!({"text": AWKWARD, "{{ key }}": null, "number": 1.5});
    let addon = json!({"a": {"repo": "https://example.org", "chart": "a", "version": "1", "values": values}});
    let proxy = object(&in_cluster(&format!("addons: {addon}")), Kind::HelmChartProxy, "lab1-a");
    // To Go's text/template, all that is outside an action is text. Every action here must be the one literal.
    let texts: Vec<&str> = proxy["spec"]["valuesTemplate"].as_str().unwrap().split(r#"{{ "{{" }}"#).collect();
    assert!(texts.iter().all(|text| !text.contains("{{")));
    assert_eq!(yaml::read::<Value>(&texts.join("{{")), Ok(values));
}

#[test]
fn each_label_takes_its_route_and_all_are_known_from_zero() {
    let text = in_pool("labels: {tier: apps, node-role.kubernetes.io/apps: }\n        taints: gpu=yes:NoSchedule");
    let group = object(&text, Kind::MachineDeployment, "lab1-workers-pv1-1");
    let synced = &group["spec"]["template"]["metadata"]["labels"];
    assert_eq!((&synced["node-role.kubernetes.io/apps"], &synced["tier"]), (&json!(""), &Value::Null));
    let registration = &worker_config(&text)["joinConfiguration"]["nodeRegistration"];
    assert_eq!(
        registration["kubeletExtraArgs"][1],
        json!({"name": "node-labels", "value": "tier=apps,topology.kubernetes.io/zone=pv1-1"})
    );
    assert_eq!(registration["taints"], json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]));
    assert_eq!(
        group["metadata"]["annotations"]["capacity.cluster-autoscaler.kubernetes.io/labels"],
        "kubernetes.io/arch=amd64,kubernetes.io/os=linux,node-role.kubernetes.io/apps=,node.cluster.x-k8s.io/pool=workers,\
         tier=apps,topology.kubernetes.io/zone=pv1-1"
    );
}

#[test]
fn the_first_control_plane_machine_alone_mounts_super_admin_conf() {
    let config = &object(HOMELAB, Kind::KubeadmControlPlane, "")["spec"]["kubeadmConfigSpec"];
    let root = tempfile::tempdir().unwrap();
    let manifest = root.path().join("kube-vip.yaml");
    let command = config["preKubeadmCommands"][0].as_str().unwrap();
    let command = command.replace("/run/kubeadm/", "").replace("/etc/kubernetes/manifests/", "");
    for (kubeadm_file, host_path) in [("kubeadm-join-config.yaml", "admin.conf"), ("kubeadm.yaml", "super-admin.conf")]
    {
        std::fs::write(&manifest, config["files"][0]["content"].as_str().unwrap()).unwrap();
        std::fs::write(root.path().join(kubeadm_file), "").unwrap();
        assert!(std::process::Command::new("sh").args(["-c", &command]).current_dir(&root).status().unwrap().success());
        let pod: Value = yaml::read(&std::fs::read_to_string(&manifest).unwrap()).unwrap();
        assert_eq!(pod["spec"]["volumes"][0]["hostPath"]["path"], format!("/etc/kubernetes/{host_path}"));
        assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"], "/etc/kubernetes/admin.conf");
    }
}

#[test]
fn a_patch_is_applied_before_hashing_and_counts_in_capacity() {
    let text = in_pool("patches: {kind: ProxmoxMachineTemplate, merge: {spec: {template: {spec: {memoryMiB: 4096}}}}}");
    assert_eq!(hashes(&text), hashes(&edited(HOMELAB, "memory: 2Gi", "memory: 4Gi")));
    assert_eq!(try_expand(text).unwrap().clusters[0].workers[0].memory_mib, 4096);
}

#[test]
fn without_patches_the_objects_give_back_the_stated_facts() {
    let maintenance = |text: &str| text.replace("{storage:", "{maintenance: true, storage:");
    for text in [ONE_NODE, HOMELAB, FULL, &maintenance(FULL), &in_pool("rollout: {maxSurge: 30%}")] {
        let lab = Lab::parse("lab.yaml", text).unwrap();
        let mut desired = expand(&lab).unwrap();
        for cluster in &mut desired.clusters {
            for group in std::iter::once(&mut cluster.control_plane).chain(&mut cluster.workers) {
                let request = std::mem::take(&mut group.request);
                assert_eq!(
                    (&request.devices[0].bridge, &request.vmid_range),
                    (&cluster.network.bridge, &cluster.vmid_range)
                );
                assert_eq!(request.memory_overcommit, proxmox::memory_overcommit(lab.spec()));
                assert!(request.fault.is_none());
            }
        }
        assert_eq!(format!("{:#?}", desired.clusters), format!("{:#?}", lab.clusters()));
        assert_eq!(format!("{:?}", desired.proxmox), format!("{:?}", proxmox::wanted(lab.spec())));
    }
}

#[test]
fn a_patch_that_cannot_work_is_refused_at_its_line() {
    const DEVICES: &str = "/spec/template/spec/network/networkDevices";
    let patches = [
        ("kind: Cluster, merge: {}".to_owned(), "patch-unused"),
        ("kind: MachineDeployment, json: {op: add, path: /a/b/c, value: 1}".to_owned(), "patch-failed"),
        ("kind: MachineDeployment, json: {op: set}".to_owned(), "patch-failed"),
        ("kind: MachineDeployment, merge: {spec: {replicas: 3}}".to_owned(), "patch-refused"),
        ("kind: MachineDeployment, merge: {metadata: {labels: null}}".to_owned(), "patch-refused"),
        ("kind: MachineDeployment, merge: 3".to_owned(), "patch-refused"),
        (
            format!("kind: ProxmoxMachineTemplate, json: {{op: add, path: {DEVICES}/-, value: {{name: net2}}}}"),
            "patch-refused",
        ),
        (
            format!("kind: ProxmoxMachineTemplate, json: {{op: add, path: {DEVICES}/0/mtu, value: 576}}"),
            "patch-refused",
        ),
    ];
    for (patch, code) in patches {
        let found = try_expand(in_pool(&format!("patches: [{{{patch}}}]"))).unwrap_err();
        assert_eq!(
            found.iter().map(|finding| (finding.code, finding.line())).collect::<Vec<_>>(),
            [(code, Some(37))],
            "{patch}"
        );
    }
}

#[test]
fn what_a_baked_template_and_a_management_vm_store_is_frozen() {
    let lab = crate::manifest::Lab::parse("lab.yaml", include_str!("../../labs/empty-host.yaml")).unwrap();
    let wanted = super::expand(&lab).unwrap().proxmox.unwrap();
    let crate::model::proxmox::TemplateOrigin::Bake(bake) = &wanted.templates["kube-135"].origin else { panic!() };
    let inputs = format!(r#"["{}",["nfs-common","open-iscsi"],[]]"#, bake.image.checksum);
    assert_eq!(bake.recipe, crate::base::digest::of_bytes(inputs.as_bytes())[..16]);
    assert_eq!(wanted.management.unwrap().id, crate::base::digest::of_bytes(br#"["home",900]"#)[..16]);
    assert_eq!(wanted.credentials_secret.unwrap(), "labform-home-proxmox");
}

#[test]
fn a_key_that_a_patch_leaves_without_effect_gets_a_warning_that_names_both() {
    let warnings = |text: &str| -> Vec<String> {
        try_expand(text).unwrap().warnings.iter().map(|found| format!("{} {}", found.path, found.code)).collect()
    };
    let patch = |vm: &str, more: &str| {
        format!("patches: [{{kind: ProxmoxMachineTemplate, merge: {{spec: {{template: {{spec: {vm}}}}}}}, {more}}}]")
    };
    let memory = ["clusters.lab1.pools.workers.memory patch-overrides"];
    for (vm, more, expected) in [
        ("{memoryMiB: null}", "", &memory[..]),
        ("{memoryMiB: 8192}", "", &memory),
        ("{disks: null}", "", &["clusters.lab1.pools.workers.disk patch-overrides"]),
        ("{memoryMiB: 8192}", "overrides: {memoryMiB: 1024}", &memory),
        ("{memoryMiB: 8192}", "overrides: {memoryMiB: 2048}", &[]),
        ("{memoryMiB: 8192}", "overrides: {/spec/template/spec/memoryMiB: 2048}", &[]),
        ("{memoryMiB: 2048}", "", &[]),
        ("{disks: {bootVolume: {disk: virtio0}}}", "", &[]),
        // No key is written for the first, and the second is an exception to a key of the cluster.
        ("{numSockets: 2}", "", &[]),
        ("{network: {networkDevices: [{bridge: vmbr1}]}}", "", &[]),
    ] {
        assert_eq!(warnings(&in_pool(&patch(vm, more))), expected, "{vm} {more}");
    }
    let found = try_expand(in_cluster(&patch("{network: {networkDevices: [{bridge: vmbr1}]}}", ""))).unwrap().warnings;
    assert!(found.len() == 1 && found[0].message.contains("`clusters.lab1.patches.0`"), "{found:?}");
}

#[test]
fn a_patch_is_traced_to_a_key_whose_field_has_another_name() {
    let kubelet = "{joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: provider-id, value: a}]}}}";
    let kubelet = &format!("{{template: {{spec: {kubelet}}}}}");
    for (key, line, kind, spec) in [
        ("sockets", "sockets: 2", "ProxmoxMachineTemplate", "{template: {spec: {numSockets: 1}}}"),
        ("maxPods", "maxPods: 50", "KubeadmConfigTemplate", kubelet),
        ("drainTimeout", "drainTimeout: 5m", "MachineDeployment", "{template: {spec: {deletion: null}}}"),
        (
            "rollout.maxSurge",
            "rollout: {maxSurge: 2}",
            "MachineDeployment",
            "{rollout: {strategy: {rollingUpdate: null}}}",
        ),
    ] {
        let text = in_pool(&format!("{line}\n        patches: [{{kind: {kind}, merge: {{spec: {spec}}}}}]"));
        let warnings = try_expand(text).unwrap().warnings;
        let found = Vec::from_iter(warnings.iter().map(|found| format!("{} {}", found.path, found.code)));
        assert_eq!(found, [format!("clusters.lab1.pools.workers.{key} patch-overrides")]);
    }
}

#[test]
fn a_size_from_the_vm_template_is_left_out_and_still_counted() {
    let text = edited(&in_pool("sockets: {template: 2}"), "memory: 2Gi", "memory: {template: 3Gi}");
    let vm = object(&text, Kind::ProxmoxMachineTemplate, "lab1-workers")["spec"]["template"]["spec"].take();
    assert_eq!((vm.get("memoryMiB"), vm.get("numSockets"), &vm["numCores"]), (None, None, &json!(2)));
    let group = try_expand(&text).unwrap().clusters.remove(0).workers.remove(0);
    assert_eq!((group.memory_mib, group.cores), (3072, 4));
}

#[test]
fn labforms_kube_vip_and_zone_label_can_be_left_out() {
    let text =
        edited(&in_cluster("zoneLabel: false"), "endpoint: 192.0.2.30", "kubeVip: false\n      endpoint: 198.51.100.9");
    let objects = rendered(&text);
    assert!(!objects.contains("kube-vip") && !objects.contains("topology.kubernetes.io/zone"), "{objects}");
    let errors = try_expand(edited(&text, "kubeVip: false", "kubeVip: false\n      kubeVipImage: a:1")).unwrap_err();
    assert_eq!(errors[0].code, "conflicting-keys");
}

#[test]
fn with_a_cache_each_revision_expands_as_it_would_alone_and_shares_what_is_unchanged() {
    let patched = in_pool("patches: [{kind: MachineDeployment, merge: {metadata: {labels: {a: b}}}}]");
    let renamed = ONE_NODE.replacen("name: ", "namespace: other\nname: other-", 1);
    let resized = FULL.replace("cores: 2", "cores: 3");
    let mut cache = ObjectCache::default();
    let mut expanded = |text: &str| {
        let lab = Lab::parse("lab.yaml", text).unwrap();
        let objects = expand_with(&lab, Some(&mut cache)).unwrap().objects;
        assert_eq!(objects, expand(&lab).unwrap().objects);
        objects
    };
    for text in [ONE_NODE, &patched, &patched, ONE_NODE, &renamed, HOMELAB, THREE_HOSTS, FULL, &resized] {
        expanded(text);
    }
    let [first, second] = [(); 2].map(|()| expanded(HOMELAB));
    let groups = first.iter().zip(&second).filter(|(object, _)| object.key.kind == Kind::MachineDeployment);
    assert_eq!(groups.map(|(a, b)| std::sync::Arc::ptr_eq(&a.body, &b.body)).collect::<Vec<_>>(), [true, true]);
}
