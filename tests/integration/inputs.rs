//! Manifests that hold credentials, pre-release versions, patches, or far more than they seem to.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::proxmox_scene::{finding, findings, quick};
use crate::support::{HOMELAB, ONE_NODE, Output, Running, scratch};

const CHART: &str = "repo: 'https://example.org', chart: a, version: '1'";
const TOKEN: &str = "00000000-1111-2222-3333-444444444444";

/// Runs labform on `new` as lab.yaml, with `old` as old.yaml, and 1 GiB of memory at most.
fn run_against(old: &str, new: &str, args: &str) -> Output {
    let dir = scratch();
    fs::write(dir.join("old.yaml"), old).unwrap();
    fs::write(dir.join("lab.yaml"), new).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("ulimit -d 1048576; exec \"$0\" {args}"), env!("CARGO_BIN_EXE_labform")]);
    Running::start(shell.current_dir(&dir).env_clear().env("HOME", &dir)).wait()
}

fn run(manifest: &str, args: &str) -> Output {
    run_against("", manifest, args)
}

#[track_caller]
fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "no {from:?} in\n{text}");
    text.replacen(from, to, 1)
}

fn in_cluster(text: &str, line: &str) -> String {
    edited(text, "    resourcePool: lab1\n", &format!("    resourcePool: lab1\n    {line}\n"))
}

fn with_values(values: &str) -> String {
    in_cluster(HOMELAB, &format!("addons: {{ccm: {{{CHART}, values: {values}}}}}"))
}

fn with_patch(kind: &str, spec: &str) -> String {
    in_cluster(HOMELAB, &format!("patches: {{kind: {kind}, merge: {{spec: {spec}}}}}"))
}

fn joined(number: usize, item: impl Fn(usize) -> String) -> String {
    (0..number).map(item).collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn assert_hidden(output: &Output) {
    assert!(!output.stdout.contains("1111-2222") && !output.stderr.contains("1111-2222"), "{output}");
}

#[test]
fn a_credential_in_values_gets_a_warning_and_only_render_shows_it() {
    let lab = with_values(&format!("{{config: {{clusters: [{{token_id: 'k@pve!ccm', token_secret: {TOKEN}}}]}}}}"));
    let report = run(&lab, "validate -o json").exits(0).json();
    assert_eq!(findings(&report), ["warning credential"]);
    let warning = finding(&report, "credential");
    assert_eq!(warning["path"], "clusters.lab1.addons.ccm.values.config.clusters.0.token_secret");
    assert_eq!(warning["column"], lab.lines().find_map(|line| line.find(TOKEN)).unwrap() + 1);
    assert_hidden(&run(&lab, "validate").says("token_secret: ****").says("`resources`").says("`existingSecret`"));
    for format in ["text", "json", "markdown"] {
        assert_hidden(&run(&lab, &format!("plan --against old.yaml --diff -o {format}")).exits(0).says("credential"));
    }
    assert_hidden(&run_against(&lab, &lab.replace("444444444444", "5"), "plan --against old.yaml --diff").exits(0));
    let rendered = run(&lab, "render").exits(0);
    assert!(rendered.stdout.contains(TOKEN) && !rendered.stderr.contains(TOKEN), "{rendered}");
}

#[test]
fn every_place_that_is_passed_on_is_searched_and_names_of_secrets_are_not_flagged() {
    let flagged = [
        with_values(&format!("{{env: [{{name: API_TOKEN, value: {TOKEN}}}]}}")),
        with_values(&format!("{{args: [--password, {TOKEN}]}}")),
        with_values(&format!("{{\"pass\\x77ord\": {TOKEN}}}")),
        with_values(&format!("{{database: 'postgres://a:{TOKEN}@example.org'}}")),
        format!("x-a: &a {TOKEN}\n{}", with_values("{password: *a, token: *a}")),
        in_cluster(HOMELAB, &format!("bootstrap: {{preCommands: 'docker login -p {TOKEN}'}}")),
        in_cluster(HOMELAB, &format!("bootstrap: {{files: {{path: /a, content: 'token = {TOKEN}'}}}}")),
        with_patch("Cluster", &format!("{{password: {TOKEN}}}")),
    ];
    for lab in flagged {
        assert_hidden(&run(&lab, "validate").exits(0).says("warning[credential]").says("; 1 warning."));
    }
    let harmless = [
        with_values(
            "{existingConfigSecret: proxmox-ccm, authSecret: registry-login, auth: {enabled: true}, token: ''}",
        ),
        in_cluster(HOMELAB, "bootstrap: {files: {path: /etc/token, contentFrom: {secret: a1, key: token}}}"),
        in_cluster(HOMELAB, "resources: [{secret: ccm}]"),
    ];
    for lab in harmless {
        assert_eq!(findings(&run(&lab, "validate -o json").exits(0).json()), [""; 0], "{lab}");
    }
}

#[test]
fn no_error_quotes_a_credential() {
    let broken = [
        with_values(&format!("{{token: {TOKEN}, token: {TOKEN}}}")),
        with_values(&format!("{{token: {TOKEN}, a: [}}")),
        with_values(&format!("{{token: !{TOKEN} }}")),
        with_values(&format!("{{token: *{TOKEN} }}")),
        edited(&with_values(&format!("{{token: {TOKEN}}}")), "values:", "valuse:"),
        in_cluster(HOMELAB, &format!("addons: {{cilium: {{repo: 'https://a:{TOKEN}@example.org'}}}}")),
        in_cluster(HOMELAB, &format!("addons: {{cilium: {{password:{TOKEN}}}}}")),
        edited(HOMELAB, "{v: 2}", &format!("{{v: 2}}\n      nodeSelector: {{token: '{TOKEN} !'}}")),
        in_cluster(HOMELAB, &format!("patches: {{kind: Cluster, json: {{op: add, path: /a/token, value: {TOKEN}}}}}")),
    ];
    for lab in broken {
        for args in ["validate", "validate -o json", "plan --against old.yaml -o markdown"] {
            assert_hidden(&run(&lab, args).exits(1));
        }
    }
}

#[test]
fn a_character_that_kubernetes_would_change_gets_a_warning() {
    let with = |block: &str| run(&in_cluster(ONE_NODE, &format!("bootstrap: {block}")), "validate").exits(0);
    with(r#"{preCommands: ["echo a\u0085b"]}"#).says("U+0085").says(r"printf '\302\205'").says("lost-character");
    with(r#"{postCommands: ["echo \u2028 b"]}"#).says("U+2028");
    with(r#"{kubeletArgs: {node-ip: "a\u007fb"}}"#).says("U+007F");
    with(r#"{files: [{path: "/a\uffffb", content: a}]}"#).says("U+FFFF");
    let patch = r#"patches: [{kind: KubeadmControlPlane, merge: {metadata: {annotations: {a: "a\u0085b"}}}}]"#;
    run(&in_cluster(ONE_NODE, patch), "validate").exits(0).says("U+0085");
    let sound = with(r#"{preCommands: ["echo größe\t\u00a0🙂"], files: [{path: /a, content: "a\u0085b"}]}"#);
    assert!(!sound.to_string().contains("lost-character"), "{sound}");
}

#[test]
fn a_pre_release_comes_before_its_release() {
    let lab = |version: &str, vmid: &str| edited(&edited(ONE_NODE, "v1.35.2", version), "101", vmid);
    for (older, newer) in [("v1.35.0-rc.1", "v1.35.0"), ("v1.35.0-rc.2", "v1.35.0-rc.10")] {
        let (older, newer, plan) = (lab(older, "101"), lab(newer, "102"), "plan --against old.yaml -o json");
        assert_eq!(findings(&run_against(&older, &newer, plan).json()), [""; 0]);
        assert_eq!(findings(&run_against(&newer, &older, plan).json()), ["error downgrade"]);
    }
}

/// The smallest lab with this many pools.
fn many_pools(number: usize) -> String {
    let pools: String = (1..number).map(|i| format!("      p{i}: *p\n")).collect();
    edited(ONE_NODE, "      workers:\n", "      workers: &p\n") + &pools
}

#[test]
#[ignore = "slow"]
fn a_short_file_that_asks_for_too_much_is_refused_with_the_limit() {
    let operations =
        |kind: &str, lab: &str, list: String| in_cluster(lab, &format!("patches: {{kind: {kind}, json: [{list}]}}"));
    let nest = "{op: add, path: /b, value: {}}, {op: move, from: /a, path: /b/a}, {op: move, from: /b, path: /a}";
    let spread = |places: String| in_cluster(HOMELAB, &format!("addons: {{a: {{{CHART}, spread: {{{places}}}}}}}"));
    let files = joined(100, |i| format!("{{path: /f{i}, content: \"{}\\n\"}}", "x".repeat(7149)));
    let with_nodes = |lab: &str, number| {
        let nodes: String = (0..number).map(|i| format!("    n{i}: {{storage: local-lvm}}\n")).collect();
        edited(&edited(lab, "  nodes:\n", &format!("  nodes:\n{nodes}")), "    vmids:", "    shared: true\n    vmids:")
    };
    let deep = format!("x-d: &d {}1{}\n", "{a: ".repeat(50), "}".repeat(50));
    let vmids = joined(10_001, |i| format!("n{i}: {}", 1000 + i));
    let indented = format!("{}\"{}\"{}", "{a: ".repeat(50), "a\\n".repeat(300_000), "}".repeat(50));
    let long_patch =
        format!("patches: {{kind: MachineDeployment, merge: {{spec: {{a: [{}]}}}}}}", "1, ".repeat(20_000));
    let cases = [
        (in_cluster(&many_pools(60), &long_patch), "128 MiB"),
        (with_values(&indented), "64 MiB"),
        (
            operations("Cluster", HOMELAB, joined(40, |i| format!("{{op: copy, from: /spec, path: /spec/x{i}}}"))),
            "16 MiB",
        ),
        (
            operations("Cluster", HOMELAB, format!("{{op: add, path: /a, value: 1}}, {}", joined(99, |_| nest.into()))),
            "64",
        ),
        (with_patch("Cluster", &format!("{{? {} : [{}]}}", "k".repeat(20_000), "1, ".repeat(1000))), "16 MiB"),
        (spread(format!("? {} : {{a: b}}", "a.".repeat(20_000))), "64"),
        (spread(joined(1000, |i| format!("k{i}{}: {{a: b}}", ".a".repeat(50)))), "16 MiB"),
        (in_cluster(&many_pools(4999), &format!("bootstrap: {{files: [{files}]}}")), "320 MiB"),
        (deep + &with_values(&format!("{{a: [{}]}}", "*d, ".repeat(3000))), "64 MiB"),
        (with_nodes(&many_pools(1000), 1000), "250000 pairs"),
        (with_nodes(ONE_NODE, 5000), "5000 Proxmox nodes"),
        (
            in_cluster(
                &with_nodes(&many_pools(100), 0),
                &format!(
                    "patches: {{kind: ProxmoxCluster, merge: {{spec: {{allowedNodes: [{}]}}}}}}",
                    joined(3000, |i| format!("n{i}"))
                ),
            ),
            "250000 pairs",
        ),
        (edited(ONE_NODE, "pv1-1: 101", &vmids), "10000 template VMIDs"),
        (
            in_cluster(HOMELAB, &format!("addons: {{{}}}", joined(1001, |i| format!("a{i}: {{{CHART}}}")))),
            "1000 add-ons",
        ),
        (format!("{HOMELAB}removed: [{}]\n", "clusters.a, ".repeat(10_001)), "10000 items"),
        (edited(ONE_NODE, "v1.35.2", &format!("v1.35.2-{}", "a".repeat(300))), "256 characters"),
    ];
    for (lab, limit) in cases {
        run(&lab, "validate -o json").exits(1).says(&format!("limit of {limit}"));
    }
}

#[test]
fn findings_stop_at_their_limit_and_an_error_after_it_still_counts() {
    let listed = |output: Output| output.says("limit of 1000").json()["diagnostics"].as_array().unwrap().len();
    for lab in [format!("{{{}}}", "a, ".repeat(5000)), format!("{{{}}}", joined(5000, |i| format!("k{i}")))] {
        assert_eq!(listed(run(&lab, "validate -o json").exits(1)), 1001);
    }
    let warnings = format!("{HOMELAB}adopt: [{}", "clusters.gone, ".repeat(2000));
    assert_eq!(listed(run(&format!("{warnings}]\n"), "validate -o json").exits(0)), 1001);
    run(&format!("{warnings} nonsense]\n"), "validate -o json").exits(1).says("invalid-path");
}

#[test]
fn capacity_and_host_checks_see_the_objects_as_patched() {
    let mut shared = HOMELAB.replace("local-lvm", "ceph");
    shared = edited(&shared, ", pv1-2: 9101}\n    copyFrom: pv1-1", "}\n    shared: true");
    shared = edited(&shared, "memory: 2Gi", "memory: 16Gi");
    shared = edited(
        &shared,
        "perNode:\n          pv1-1: {min: 0, max: 6}\n          pv1-2: {min: 0, max: 12}",
        "replicas: 6",
    );
    let lab = quick(&shared);
    let plan = |kind: &str, spec: &str| -> Value {
        let patch = format!("patches: {{kind: {kind}, merge: {{spec: {spec}}}}}");
        lab.write(&in_cluster(&shared, &patch));
        lab.plan()
    };
    let machine = |fields: &str| plan("ProxmoxMachineTemplate", &format!("{{template: {{spec: {{{fields}}}}}}}"));
    let errors = |plan: Value| {
        let all = plan["diagnostics"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
        all.map(|error| format!("{} {}", error["code"].as_str().unwrap(), error["path"].as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(errors(machine("allowedNodes: [pv1-2, pv1-1]")), [""; 0]);
    assert_eq!(errors(machine("allowedNodes: [pv1-2]")), ["memory-short proxmox.nodes.pv1-2"]);
    assert_eq!(errors(machine("allowedNodes: [pv1-9]")), ["unknown-node proxmox.nodes.pv1-9"]);
    assert_eq!(errors(plan("ProxmoxCluster", "{allowedNodes: [pv1-2]}")), ["memory-short proxmox.nodes.pv1-2"]);
    assert_eq!(errors(plan("ProxmoxCluster", "{allowedNodes: null}")), ["memory-short proxmox.nodes.pv1-1"]);
    assert_eq!(errors(plan("ProxmoxCluster", "{schedulerHints: {memoryAdjustment: 50}}")).len(), 2);
    assert_eq!(errors(machine("vmIDRange: {start: 2000, end: 2003}")), ["vmids-short clusters.lab1.pools.workers"]);
    finding(&machine("network: {networkDevices: [{name: net0, bridge: vmbr9}]}"), "unknown-bridge");
    let surge = plan("MachineDeployment", "{rollout: {strategy: {rollingUpdate: {maxSurge: 50%}}}}");
    assert_eq!(surge["capacity"]["addresses"][0]["surge"], 3);
}

#[test]
fn a_patch_may_not_break_the_numbers_of_a_vm() {
    let machine = |fields: &str| with_patch("ProxmoxMachineTemplate", &format!("{{template: {{spec: {{{fields}}}}}}}"));
    let refused = [
        machine("numCores: 0"),
        machine("memoryMiB: 2049"),
        machine("memoryMiB: '4096'"),
        machine("disks: {bootVolume: {sizeGb: 4}}"),
        machine("vmIDRange: {start: 200, end: 199}"),
        machine("allowedNodes: pv1-1"),
        machine("full: false"),
    ];
    for lab in refused {
        assert_eq!(findings(&run(&lab, "validate -o json").json()), ["error patch-refused"], "{lab}");
    }
    for lab in [
        with_patch("MachineDeployment", "{paused: true}"),
        with_patch("Deployment", "{replicas: 2}"),
        machine("full: false, storage: null, disks: null"),
    ] {
        run(&lab, "validate").exits(0);
    }
}
