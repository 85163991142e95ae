//! Each mistake gets its code, its line and a fix.

use super::*;
use crate::base::samples::{FULL, HOMELAB, ONE_NODE, THREE_HOSTS, edited, in_cluster, in_pool};

fn findings(text: impl AsRef<[u8]>) -> Vec<Diagnostic> {
    Lab::parse("lab.yaml", text).map_or_else(|found| found, |lab| lab.warnings)
}

/// The one error of a text must be this one, on a line with `marked` in it.
#[track_caller]
fn refused(text: &str, code: &str, marked: &str) -> Diagnostic {
    let errors: Vec<_> = findings(text).into_iter().filter(Diagnostic::is_error).collect();
    let [finding] = &errors[..] else { panic!("for {marked:?}: {:#?}", findings(text)) };
    let line = text.lines().nth(finding.line().unwrap() - 1).unwrap();
    assert!(finding.code == code && line.contains(marked) && finding.fix.is_some(), "{finding:#?}");
    finding.clone()
}

#[test]
fn the_example_labs_get_no_finding() {
    for text in [ONE_NODE, HOMELAB, FULL, THREE_HOSTS] {
        assert_eq!(findings(text), []);
    }
}

#[test]
fn a_wrong_value_is_marked_where_it_stands() {
    let edits = [
        ("version: 1", "version: 2", "invalid-value"),
        ("name: homelab", "name: Home Lab", "invalid-value"),
        ("name: homelab", "name: [homelab]", "wrong-type"),
        ("kubernetes: v1.35.2", "kubernetes: 1.35", "invalid-value"),
        ("kubernetes: v1.35.2", "kubernetes: v1.28.0", "unsupported-version"),
        ("pv1-2: 9101", "pv1-2: 101", "vmid-overlap"),
        ("pv1-2: 9101", "pv1-2: 99", "invalid-value"),
        ("copyFrom: pv1-1", "copyFrom: pv1-3", "unknown-reference"),
        ("template: ubuntu-135", "template: ubuntu-153", "unknown-reference"),
        ("subnet: 192.0.2.0/24", "subnet: 192.0.2.0", "invalid-value"),
        ("subnet: 192.0.2.0/24", "subnet: 2001:db8::/64", "unsupported-ipv6"),
        ("gateway: 192.0.2.1", "gateway: 198.51.100.1", "outside-subnet"),
        ("[192.0.2.31-192.0.2.50]", "[192.0.2.50-31]", "invalid-value"),
        ("[192.0.2.31-192.0.2.50]", "[192.0.2.31-198.51.100.1]", "outside-subnet"),
        ("[192.0.2.31-192.0.2.50]", "[192.0.2.31-50, 192.0.2.50-60]", "address-overlap"),
        ("endpoint: 192.0.2.30", "endpoint: 192.0.2.40", "address-overlap"),
        ("endpoint: 192.0.2.30", "endpoint: 192.0.2.1", "address-overlap"),
        ("endpoint: 192.0.2.30", "endpoint: 203.0.113.1", "outside-subnet"),
        ("nodes: [pv1-1]", "nodes: [pve1]", "unknown-reference"),
        ("cores: 2", "cores: 1", "machine-size"),
        ("cores: 2", "cores: two", "invalid-value"),
        ("memory: 4Gi", "memory: 1Gi", "machine-size"),
        ("memory: 2Gi", "memory: 2048", "invalid-value"),
        ("memory: 2Gi", "memory: 2001Mi", "machine-size"),
        ("memory: 2Gi", "memory:", "wrong-type"),
        ("memory: 2Gi", "memroy: 2Gi", "unknown-key"),
        ("disk: 20Gi", "disk: 20.5Gi", "machine-size"),
        ("{min: 0, max: 6}", "{min: 7, max: 6}", "min-above-max"),
        ("{min: 0, max: 6}", "{min: 1}", "missing-key"),
        ("{min: 0, max: 6}", "{replicas: 1, max: 6}", "conflicting-keys"),
        ("{min: 0, max: 6}", "{max: 6, max: 7}", "duplicate-key"),
        ("{min: 0, max: 6}", "{max: 6, objectName: lab1-control-plane}", "name-collision"),
        ("scanInterval: 1m", "scanInterval: 60", "invalid-value"),
        ("utilizationThreshold: 0.6", "utilizationThreshold: 60", "invalid-value"),
        ("flags: {v: 2}", "flags: {scan-interval: 1m}", "autoscaler-flag"),
        ("flags: {v: 2}", "flags: !env FLAGS", "syntax"),
    ];
    for (from, to, code) in edits {
        let text = edited(HOMELAB, from, to);
        if code == "syntax" || to.contains("198.51.100.1]") {
            assert!(findings(&text).iter().any(|finding| finding.code == code), "{to}");
        } else {
            refused(&text, code, to);
        }
    }
}

#[test]
fn what_would_fail_only_at_first_boot_is_refused_now() {
    let in_pools = [
        ("labels: {kubernetes.io/role: worker}", "reserved-label"),
        ("labels: {topology.kubernetes.io/zone: a}", "reserved-label"),
        ("labels: {'a b': c}", "invalid-name"),
        ("labels: {a: 'b,c'}", "wrong-type"),
        ("taints: [gpu]", "invalid-value"),
        ("taints: ['a:NoSchedule', 'a=b:NoSchedule']", "duplicate-entry"),
        ("rollout: {maxSurge: 0}", "rollout-stuck"),
        ("healthCheck: {startupTimeout: 10s}", "invalid-value"),
        ("allocatable: {memory: 2GB}", "invalid-value"),
        ("max: 3", "conflicting-keys"),
        ("renamedFrom: workers", "conflicting-keys"),
        ("bootstrap: {files: {path: /a}}", "conflicting-keys"),
        ("bootstrap: {files: {path: '/a: b', content: x}}", "invalid-value"),
        ("bootstrap: {files: [{path: /a, content: x}, {path: /a, content: y}]}", "duplicate-entry"),
        ("bootstrap: {kubeletArgs: {node-labels: a=b}}", "reserved-flag"),
        ("bootstrap: {kubeletArgs: {a: '{{ b }}'}}", "invalid-value"),
        ("patches: {kind: Cluster}", "conflicting-keys"),
    ];
    for (line, code) in in_pools {
        refused(&in_pool(line), code, line);
    }
    let in_clusters = [
        ("sshKeys: ~/.ssh/id_ed25519.pub", "invalid-value"),
        ("sshKeys: ['ssh-ed25519 AAAA me: admin']", "invalid-value"),
        ("vmidRange: 100-200", "vmid-overlap"),
        ("resources: [{}]", "conflicting-keys"),
        ("addons: {a: {repo: 'https://example.org', chart: a}}", "missing-key"),
        ("addons: {cilium: {repo: 'https://user:password@example.org'}}", "invalid-value"),
        ("addons: {a: {repo: 'https://example.org', chart: a, version: '1', after: a}}", "addon-cycle"),
    ];
    for (line, code) in in_clusters {
        refused(&in_cluster(line), code, line);
    }
    refused(&edited(FULL, "replicas: 3", "replicas: 2"), "even-control-plane", "replicas: 2");
    refused(&edited(FULL, "vlan: 20", "mtu: 1000"), "invalid-value", "mtu");
    refused(&edited(FULL, "pods: [10.244.0.0/16]", "pods: 198.51.0.0/16"), "address-overlap", "pods");
    refused(
        &edited(FULL, "gpu-135:\n    kubernetes: v1.35.2", "gpu-135:\n    kubernetes: v1.34.2"),
        "version-skew",
        "template: gpu-135",
    );
    refused(&edited(FULL, "clusters.staging", "clusters.prod.pools.gpu"), "declared-and-removed", "removed");
    refused(&edited(FULL, "clusters.staging", "clusters"), "invalid-path", "removed");
}

#[test]
fn errors_come_together_in_the_order_of_the_file() {
    let mut text = edited(HOMELAB, "resourcePool", "resourcepool");
    for (from, to) in [
        ("192.0.2.30", "192.0.2.35"),
        ("disk: 20Gi", "disk: 20Gi\n        disk: 21Gi"),
        ("min: 0, max: 12", "min: 13, max: 12"),
    ] {
        text = edited(&text, from, to);
    }
    let found: Vec<_> = findings(text).iter().map(|finding| (finding.code, finding.line().unwrap())).collect();
    assert_eq!(found, [("unknown-key", 19), ("address-overlap", 27), ("duplicate-key", 37), ("min-above-max", 40)]);
}

#[test]
fn a_misspelled_key_gets_a_suggestion_and_its_column() {
    let finding = refused(&edited(HOMELAB, "memory: 2Gi", "memroy: 2Gi"), "unknown-key", "memroy");
    let at = finding.location.unwrap();
    assert_eq!((finding.fix.as_deref(), at.line, at.column, at.width), (Some("did you mean `memory`?"), 35, 9, 6));
}

#[test]
fn a_pool_without_a_place_on_local_storage_is_shown_the_lines_to_add() {
    let two_nodes = edited(
        ONE_NODE,
        "    pv1-1: {storage: local-lvm}\n",
        "    pv1-1: {storage: local-lvm}\n    pv1-2: {storage: local-lvm}\n",
    );
    let fix = refused(&two_nodes, "placement", "workers:").fix.unwrap();
    assert!(fix.contains("perNode:\n    pv1-1: {min: 0, max: 3}\n    pv1-2: {min: 0, max: 3}"), "{fix}");
    assert!(fix.ends_with("vmids: {pv1-1: 101, pv1-2: 9101}\n  copyFrom: pv1-1"), "{fix}");

    let fix = refused(&edited(HOMELAB, ", pv1-2: 9101", ""), "template-not-on-node", "pv1-2: {min").fix.unwrap();
    assert!(fix.ends_with("vmids: {pv1-1: 101, pv1-2: 9101}"), "{fix}");
}

#[test]
fn too_few_addresses_for_full_scale_are_a_warning_with_the_sum() {
    for (last, has) in [("192.0.2.49", 19), ("192.0.2.42", 12)] {
        let [warning] = &findings(edited(HOMELAB, "192.0.2.50", last))[..] else { panic!() };
        assert!(!warning.is_error());
        assert_eq!(
            warning.message,
            format!("lab1 has {has} addresses and can need 20: 1 control plane + 18 workers + 1 for a rollout")
        );
    }
    let too_few = edited(&edited(HOMELAB, "192.0.2.50", "192.0.2.33"), "min: 0", "min: 3");
    refused(&too_few, "addresses-short", "addresses:");
}

#[test]
fn each_limit_is_named() {
    let bomb: String =
        (1..12).map(|i| format!("x-{i}: &a{i} [{}]\n", vec![format!("*a{}", i - 1); 9].join(", "))).collect();
    let pools: String = (0..5001).map(|i| format!("      p{i}: *p\n")).collect();
    let cases = [
        (format!("# {}", "x".repeat(5 << 20)), "4 MiB"),
        (format!("a: {}", "[".repeat(10_000)), "limit of 64"),
        ("- ".repeat(10_000), "limit of 64"),
        (format!("x-0: &a0 [x]\n{bomb}"), "1000000 values"),
        (format!("x-0: &a0 {}\n{bomb}", "x".repeat(100_000)), "16 MiB"),
        (edited(ONE_NODE, "      workers:\n", "      workers: &p\n") + &pools, "5000 groups"),
    ];
    for (text, limit) in cases {
        let found = findings(text);
        assert!(found[0].code == "limit" && found[0].message.contains(limit), "{limit}: {:?}", found[0]);
    }
}

#[test]
fn what_is_not_one_manifest_is_refused_with_its_line() {
    let cases: [(&[u8], &str, usize); 9] = [
        (b"", "empty", 1),
        (b"# nothing\n", "empty", 1),
        (b"version: 1\nname: caf\xe9\n", "encoding", 2),
        (b"version: 1\nname: a\n\0clusters: {}\n", "encoding", 3),
        (b"version: 1\nname: a\n---\nname: b\n", "syntax", 4),
        (b"version: 1\nproxmox:\n\tnodes: {}\n", "syntax", 3),
        (b"- version: 1\n", "wrong-type", 1),
        (b"version: 1\nname:\xc2\xa0a\nclusters: {}\n", "syntax", 2),
        (b"```yaml\nversion: 1\n```\n", "syntax", 1),
    ];
    for (text, code, line) in cases {
        let found = findings(text);
        assert_eq!((found[0].code, found[0].line()), (code, Some(line)), "{}", text.escape_ascii());
    }
}

#[test]
fn a_removal_that_may_be_cut_short_is_ignored() {
    let removed =
        |text: &str| Lab::parse("lab.yaml", text).map(|lab| (lab.spec.removed.len(), lab.warnings.len())).unwrap();
    assert_eq!(removed("version: 1\nname: a\nremoved:\n- clusters.lab1"), (0, 1));
    assert_eq!(removed("version: 1\nname: a\nremoved:\n- clusters.lab1\n"), (1, 0));
    assert_eq!(removed("version: 1\nname: a\nremoved: [clusters.lab1]"), (1, 0));
}

#[test]
fn the_committed_schema_is_current_and_explains_every_key() {
    let committed: Value = serde_json::from_str(include_str!("../../schemas/lab.schema.json")).unwrap();
    assert!(committed == schema(), "run `cargo run -- schema > schemas/lab.schema.json`");
    let records = committed["$defs"].as_object().unwrap().values().chain([&committed]);
    for (key, property) in records.flat_map(|record| record["properties"].as_object().unwrap()) {
        assert!(property["description"].as_str().is_some_and(|text| text.ends_with('.')), "{key}");
    }
}

fn codes(text: &str) -> Vec<String> {
    findings(text).iter().map(|finding| format!("{:?} {}", finding.severity, finding.code)).collect()
}

#[test]
fn a_kubelet_flag_is_checked_against_the_clusters_minor_version() {
    let with = |flag: &str, version: &str| {
        in_cluster(&format!("bootstrap: {{kubeletArgs: {{{flag}}}}}")).replace("v1.35.2", version)
    };
    let pause = "pod-infra-container-image: registry.example.org/pause:3.10";
    for (flag, version, fix) in [
        (pause, "v1.35.2", "remove it: 1.34 is the last with it"),
        ("fail-cgroupv1: true", "v1.30.3", "remove it: it comes with 1.31"),
        ("system-reserve: memory=1Gi", "v1.35.2", "did you mean `system-reserved`?"),
        ("fail-swap-on: no", "v1.35.2", "write `true` or `false`"),
        ("image-gc-high-threshold: 85%", "v1.35.2", "write a whole number"),
        ("sync-frequency: 60", "v1.35.2", "write a time"),
        ("minimum-image-ttl-duration: 1d", "v1.35.2", "write a time"),
    ] {
        assert!(refused(&with(flag, version), "kubelet-flag", "kubeletArgs").fix.unwrap().starts_with(fix), "{flag}");
    }
    refused(&with("system-reserved: 'cpu=1, memory=1Gi'", "v1.35.2"), "invalid-value", "kubeletArgs");
    assert_eq!(codes(&with(pause, "v1.34.3")), [""; 0]);
    for flag in ["fail_swap_on: false", "sync-frequency: 1m30.5s", "sync-frequency: 0", "v: 2", "oom-score-adj: -999"] {
        assert_eq!(codes(&with(flag, "v1.35.2")), [""; 0], "{flag}");
    }
    let newer = codes(&with("new-flag: x", "v1.99.0"));
    assert!(newer.contains(&"Warning kubelet-flag".to_owned()) && !newer.iter().any(|code| code.starts_with("Error")));
}

#[test]
fn bash_syntax_in_a_command_is_a_warning_unless_it_is_quoted() {
    let with =
        |command: &str| codes(&in_pool(&format!("bootstrap: {{preCommands: [{}]}}", serde_json::json!(command))));
    for command in
        ["a=(1 2)", "cat <<< x", "diff <(ls) x", "[[ -f x ]] && ls", "ls; source /x", "set -o pipefail", "ls &>/x"]
    {
        assert_eq!(with(command), ["Warning bash-syntax"], "{command}");
    }
    for command in
        ["bash -c 'a=(1 2)'", r#"echo "\" a=(1)""#, "bash <<E\na=(1)\nE", "ls # a=(1)", "a=$(ls source)", "echo ${#a}"]
    {
        assert_eq!(with(command), [""; 0], "{command}");
    }
}

#[test]
fn a_file_that_would_keep_a_machine_from_joining_is_reported() {
    let with = |file: &str| in_cluster(&format!("bootstrap: {{files: [{{{file}}}]}}"));
    for owner in ["'1000:1000'", "'root:0'"] {
        refused(&with(&format!("path: /a, content: a, owner: {owner}")), "invalid-value", "owner");
    }
    assert_eq!(codes(&with("path: /a, content: a, owner: 'user1:root'")), [""; 0]);
    let kube_vip =
        |volume: &str| codes(&with(&format!("path: {}, content: \"{volume}\"", crate::model::marks::KUBE_VIP_FILE)));
    assert_eq!(kube_vip("hostPath: {path: /etc/kubernetes/admin.conf}"), ["Warning kube-vip-rights"]);
    assert_eq!(kube_vip("hostPath:\\n  path: /etc/kubernetes/admin.conf"), [""; 0]);
}

#[test]
fn a_bare_number_that_helm_would_print_otherwise_is_a_warning_at_that_value() {
    let with = |tag: &str| {
        findings(in_cluster(&format!(
            "addons: {{app: {{repo: 'https://example.org', chart: a, version: '1', values: {{image: [{{tag: {tag}}}]}}}}}}"
        )))
    };
    for tag in ["1.20", "1.0", "1e3", "1000000", "20260101", "0.00001"] {
        let [warning] = &with(tag)[..] else { panic!("{tag}: {:?}", with(tag)) };
        assert_eq!((warning.code, warning.is_error()), ("number-as-text", false));
        assert_eq!(warning.path.to_string(), "clusters.lab1.addons.app.values.image.0.tag");
    }
    for tag in ["'1.20'", "3", "0.5", "-1", "999999", "0.0001", "1.2.0", "0700", "1e+06"] {
        assert_eq!(with(tag), [], "{tag}");
    }
    let volumes = "volumes: {region: home, configSecret: csi, classes: {local: local-lvm}, values: {tag: 1.20}}";
    let warning = findings(in_cluster(volumes)).into_iter().find(|finding| finding.code == "number-as-text");
    assert_eq!(warning.unwrap().path.to_string(), "clusters.lab1.volumes.values.tag");
}

#[test]
fn the_control_planes_hosts_and_settings_are_checked() {
    for (line, code) in [
        ("taints:", "wrong-type"),
        ("taints: ['a:NoSchedule', 'a=b:NoSchedule']", "duplicate-entry"),
        ("labels: {kubernetes.io/role: x}", "reserved-label"),
        ("apiServerVolumes: [{name: a, hostPath: /a}, {name: b, hostPath: /b, mountPath: /a}]", "duplicate-entry"),
        ("apiServerVolumes: {name: a, hostPath: /etc/kubernetes/pki}", "duplicate-entry"),
        ("apiServerVolumes: {name: a, hostPath: etc}", "invalid-value"),
    ] {
        refused(&edited(THREE_HOSTS, "certSANs: [k8s.example.org]", line), code, line);
    }
    for (from, to, code) in [
        ("[k8s.example.org]", "['https://k8s.example.org']", "invalid-value"),
        ("certSANs", "certSans", "unknown-key"),
        ("oidc-client-id: kubernetes", "oidc-client-id: '{{ a }}'", "invalid-value"),
        ("oidc-client-id: kubernetes", "secure-port: 443", "reserved-flag"),
        ("oidc-client-id: kubernetes", "--oidc-client-id: a", "invalid-name"),
    ] {
        refused(&edited(THREE_HOSTS, from, to), code, to);
    }
    let bgp = "bgp: {as: 1, interface: ens18, peers: {address: 192.0.2.1, as: 2}, healthCheck: true}";
    let old_kube_vip = format!("{bgp}\n      kubeVipImage: ghcr.io/kube-vip/kube-vip:v0.8.9");
    refused(&edited(THREE_HOSTS, "certSANs: [k8s.example.org]", &old_kube_vip), "unsupported-version", bgp);

    let no_copy = edited(HOMELAB, "  nodes:\n", "  nodes:\n    pv1-3: {storage: zfs}\n");
    let no_copy = refused(&edited(&no_copy, "[pv1-1]", "[pv1-1, pv1-2, pv1-3]"), "template-not-on-node", "pv1-3]");
    assert!(no_copy.fix.unwrap().contains("vmids: {pv1-1: 101, pv1-2: 9101, pv1-3: 9102}"));
    let unplaced = refused(&edited(HOMELAB, "      nodes: [pv1-1]\n", ""), "placement", "controlPlane:");
    assert!(unplaced.fix.unwrap().contains("spread it with `nodes: [pv1-1, pv1-2]`"));
    let on_two = findings(edited(THREE_HOSTS, "[pve-a, pve-b, pve-c]", "[pve-a, pve-b]"));
    assert_eq!(Vec::from_iter(on_two.iter().map(Diagnostic::code)), ["control-plane-majority"]);
}

#[test]
fn further_networks_are_checked_against_each_other_and_the_cluster() {
    let addresses = "addresses: 203.0.113.31-40";
    let route = |route: &str| format!("{addresses}, routes: [{route}]");
    for (from, to, code) in [
        (addresses, "addresses: 203.0.113.31".to_owned(), "addresses-short"),
        (addresses, "addresses: 192.0.2.31-40".to_owned(), "outside-subnet"),
        ("mtu: 9000", "mtu: 900".to_owned(), "invalid-value"),
        (
            "203.0.113.0/24, addresses: 203.0.113.31-40",
            "198.51.100.0/25, addresses: 198.51.100.71-80".to_owned(),
            "address-overlap",
        ),
        (addresses, route("{to: 192.0.2.0/24, via: 192.0.2.1}"), "outside-subnet"),
        (addresses, route("{to: 192.0.2.0/24, via: 203.0.113.35}"), "address-overlap"),
        (addresses, route("{to: 198.51.100.0/25, via: 203.0.113.1}"), "address-overlap"),
        (addresses, route("{to: 0.0.0.0/0, via: 203.0.113.1}"), "invalid-value"),
        (addresses, route("{to: '2001:db8::/32', via: 203.0.113.1}"), "invalid-value"),
        (
            addresses,
            route("{to: 192.0.2.0/24, via: 203.0.113.1}, {to: 192.0.2.0/24, via: 203.0.113.2}"),
            "duplicate-entry",
        ),
    ] {
        refused(&edited(THREE_HOSTS, from, &to), code, &to);
    }
    let on_gpu_pool = |addresses: &str| {
        let network = format!("networks: [{{bridge: vmbr1, subnet: 203.0.113.0/24, addresses: {addresses}}}]");
        edited(THREE_HOSTS, "disk: 100Gi\n", &format!("disk: 100Gi\n        {network}\n"))
    };
    assert_eq!(findings(on_gpu_pool("203.0.113.41-50")), []);
    let overlap = refused(&on_gpu_pool("203.0.113.40-50"), "address-overlap", "203.0.113.40-50");
    assert!(overlap.message.contains("overlaps `clusters.prod.pools.data.networks.0.addresses.0`"), "{overlap}");
    let no_surge = findings(edited(THREE_HOSTS, "203.0.113.31-40", "203.0.113.31-32"));
    assert!(matches!(&no_surge[..], [only] if only.message.ends_with("2 workers + 1 for a rollout")), "{no_surge:?}");
}

#[test]
fn dual_stack_needs_addresses_and_both_ranges_in_sizes_that_kubeadm_takes() {
    const IPV6: &str = "ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::10-ff'}";
    let with =
        |lines: &[&str]| edited(ONE_NODE, "bridge: vmbr0", &format!("bridge: vmbr0\n      {}", lines.join("\n      ")));
    let (pods, services) = ("pods: fd00:1::/56", "services: fd00:2::/112");
    assert_eq!(findings(with(&[IPV6])), []);
    assert_eq!(findings(with(&[IPV6, pods, services])), []);
    refused(&with(&[pods, services]), "unsupported-ipv6", pods);
    refused(&with(&[IPV6, services]), "unsupported-ipv6", services);
    refused(&with(&[IPV6, "pods: fd00::/32", services]), "invalid-value", "pods");
    refused(&with(&[IPV6, pods, "services: fd00:2::/64"]), "invalid-value", "services");
    refused(&with(&[IPV6, "pods: 2001:db8::/56", services]), "address-overlap", "pods");
    refused(&with(&[&IPV6.replace("db8::1'", "db8:1::1'")]), "outside-subnet", "ipv6");
    refused(
        &with(&["ipv6: {subnet: 203.0.113.0/24, gateway: 203.0.113.1, addresses: 203.0.113.9}"]),
        "invalid-value",
        "ipv6",
    );
    let one_address = findings(with(&[&IPV6.replace("10-ff", "10")]));
    assert_eq!(one_address[0].path.to_string(), "clusters.lab1.network.ipv6.addresses");
}

#[test]
fn a_bake_and_a_management_vm_are_checked_with_the_rest_of_the_lab() {
    const EMPTY_HOST: &str = include_str!("../../labs/empty-host.yaml");
    assert_eq!(findings(EMPTY_HOST), []);
    let bake_network =
        "nfs-common]\n      network: {bridge: vmbr0, address: 192.0.2.20/24, gateway: 192.0.2.1, dns: 192.0.2.1}";
    for (from, to, code, marked) in [
        ("  vmid: 900", "  vmid: 9000", "vmid-overlap", "vmid: 9000"),
        ("  vmid: 900", "  vmid: 1050", "vmid-overlap", "vmidRange"),
        ("  node: pve", "  node: pv", "unknown-reference", "node: pv"),
        ("  vmid: 900\n  template: kube-135", "  vmid: 900\n  template: kube", "unknown-reference", "template: kube"),
        ("  vmid: 900", "  vmid: 900\n  memory: 2Gi", "machine-size", "memory: 2Gi"),
        ("  vmid: 900", "  vmid: 900\n  disk: 8Gi", "disk-too-small", "disk: 8Gi"),
        ("  vmid: 900", "  vmid: 900\n  pods: 192.0.0.0/16", "address-overlap", "pods:"),
        ("disk: 32Gi, min", "disk: 8Gi, min", "disk-too-small", "workers"),
        ("192.0.2.20/24", "192.0.2.35/24", "address-overlap", "192.0.2.35"),
        ("192.0.2.20/24", "192.0.2.30/24", "address-overlap", "192.0.2.30"),
        ("192.0.2.20/24", "192.0.2.1/24", "address-overlap", "192.0.2.1/24"),
        ("192.0.2.20/24", "192.0.2.0/24", "outside-subnet", "192.0.2.0/24"),
        ("192.0.2.20/24", "192.0.2.20", "invalid-value", "192.0.2.20"),
        ("address: 192.0.2.20/24, ", "", "missing-key", "network"),
        ("20/24, gateway: 192.0.2.1", "20/24, gateway: 203.0.113.1", "outside-subnet", "203.0.113.1"),
        ("nfs-common]", bake_network, "address-overlap", "192.0.2.20"),
        ("nfs-common]", "nfs-common]\n      network: {bridge: vmbr0, gateway: 192.0.2.1}", "missing-key", "network"),
        ("open-iscsi, nfs-common", "open-iscsi nfs-common", "invalid-value", "packages"),
        ("open-iscsi", "--allow-unauthenticated", "invalid-value", "packages"),
        ("kubernetes: v1.35.2", "kubernetes: v1.35.0-rc.1", "unsupported-version", "v1.35.0-rc.1"),
        ("sha256:", "sha512:", "invalid-value", "sha512"),
        ("sha256:", "# sha256:", "missing-key", "image"),
        ("    bake:", "    copyFrom: pve\n    bake:", "conflicting-keys", "copyFrom"),
    ] {
        refused(&edited(EMPTY_HOST, from, to), code, marked);
    }
    let warnings = findings(edited(EMPTY_HOST, "example.org/", "example.org/latest/"));
    assert_eq!(Vec::from_iter(warnings.iter().map(|warning| warning.code)), ["moving-image"]);
    let warnings = findings(edited(
        EMPTY_HOST,
        "nfs-common]",
        "nfs-common]\n      commands: ['curl https://me:hunter2@example.org']",
    ));
    assert_eq!(Vec::from_iter(warnings.iter().map(|warning| warning.code)), ["credential"]);
}
