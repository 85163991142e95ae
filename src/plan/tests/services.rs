//! `network.loadBalancer` and `network.kubeProxy`, and other changes that reach a running cluster's Services.

use serde_json::{Value, json};

use super::*;
use crate::base::samples::in_cluster;
use crate::base::yaml;
use crate::model::chart_values;
use crate::model::kind::{Kind, ObjectKey};

const L2: &str = "loadBalancer: {addresses: 192.0.2.200-220}";
const BGP: &str = "loadBalancer: {addresses: 203.0.113.0/28, bgp: {as: 64512, peers: {address: 192.0.2.1, as: 64513}}}";
const NO_PROXY: &str = "kubeProxy: false";
const DUAL_STACK: &str = "pods: fd00:1::/56\n      services: fd00:2::/112\n      \
    ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::10-ff'}";
const SKIP: &str = "patches: {kind: KubeadmControlPlane, merge: {spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [addon/kube-proxy]}}}}}";
const CILIUM: &str = "update HelmChartProxy lab1-cilium";

fn with(text: &str, lines: &[&str]) -> String {
    edited(text, "      bridge: vmbr0\n", &format!("      bridge: vmbr0\n      {}\n", lines.join("\n      ")))
}

fn cilium(addon: &str) -> String {
    in_cluster(&format!("addons: {{cilium: {addon}}}"))
}

fn body(text: &str, kind: Kind) -> Value {
    Value::clone(&desired(text).objects.iter().find(|object| object.key.kind == kind).unwrap().body)
}

#[test]
fn each_mistake_is_found_in_the_file() {
    let range = |range: &str| with(HOMELAB, &[&L2.replace("192.0.2.200-220", range)]);
    let bgp = |from: &str, to: &str| with(HOMELAB, &[&edited(BGP, from, to)]);
    let ipv6 = "loadBalancer: {addresses: '2001:db8::200-2ff'}";
    let second = "  lab2:\n    template: ubuntu-135\n    controlPlane: {endpoint: 192.0.2.60, nodes: pv1-1, cores: 2, memory: 4Gi, disk: 32Gi}\n    \
        network: {bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.61-70";
    let cases = [
        (with(HOMELAB, &[L2, NO_PROXY]), ""),
        (with(HOMELAB, &[BGP]), ""),
        (with(HOMELAB, &[ipv6, DUAL_STACK]), ""),
        (with(HOMELAB, &[NO_PROXY, "cni: none"]), ""),
        (range("192.0.2.50-60"), "error address-overlap at network.loadBalancer.addresses.0"),
        (range("192.0.2.30"), "error address-overlap at network.loadBalancer.addresses.0"),
        (range("192.0.2.1-9"), "error address-overlap at network.loadBalancer.addresses.0"),
        (range("[192.0.2.200-210, 192.0.2.210-220]"), "error address-overlap at network.loadBalancer.addresses.1"),
        (
            format!("{}{second}}}\n", range("192.0.2.70-80")),
            "error address-overlap at network.loadBalancer.addresses.0",
        ),
        (
            format!("{}{second}, {L2}}}\n", range("192.0.2.220")),
            "error address-overlap at network.loadBalancer.addresses.0",
        ),
        (range("203.0.113.1-9"), "error outside-subnet at network.loadBalancer.addresses.0"),
        (range("192.0.2.224/27"), "error outside-subnet at network.loadBalancer.addresses.0"),
        (range("[]"), "error missing-key at network.loadBalancer.addresses"),
        (with(HOMELAB, &[ipv6]), "error unsupported-ipv6 at network.loadBalancer.addresses.0"),
        (with(HOMELAB, &[L2, "cni: none"]), "error conflicting-keys at network.loadBalancer"),
        (bgp("203.0.113.0/28", "10.96.0.0/28"), "error address-overlap at network.services"),
        (bgp("203.0.113.0/28", "192.0.2.200"), "warning load-balancer-unreachable at network.loadBalancer.addresses.0"),
        (bgp("192.0.2.1", "192.0.2.40"), "error address-overlap at network.addresses.0"),
        (bgp("192.0.2.1", "'2001:db8::1'"), "error unsupported-ipv6 at network.loadBalancer.bgp.peers.0.address"),
        (bgp("{address: 192.0.2.1, as: 64513}", "[]"), "error missing-key at network.loadBalancer.bgp"),
        (
            bgp("{address: 192.0.2.1, as: 64513}", "[&p {address: 192.0.2.1, as: 1}, *p]"),
            "error duplicate-entry at network.loadBalancer.bgp.peers.1.address",
        ),
        (with(&cilium("{version: 1.17.9}"), &[BGP]), "error unsupported-version at addons.cilium.version"),
        (with(&cilium("{version: 1.18.9}"), &[L2]), ""),
        (with(&cilium("{version: 1.18.9}"), &[ipv6, DUAL_STACK]), "error unsupported-version at addons.cilium.version"),
        (
            with(&cilium("{values: {kubeProxyReplacement: 'false'}}"), &[NO_PROXY]),
            "error conflicting-keys at addons.cilium.values.kubeProxyReplacement",
        ),
        (
            with(&cilium("{values: {l2announcements: {enabled: false}}}"), &[L2]),
            "warning load-balancer-unreachable at addons.cilium.values.l2announcements.enabled",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(findings_in(&text), expected, "{text}");
    }
}

#[test]
fn each_key_sets_only_its_values_and_the_users_win() {
    let values = |text: &str| chart_values::of(&body(text, Kind::HelmChartProxy)).unwrap();
    let switches = |lines: &[&str]| {
        let values = values(&with(HOMELAB, lines));
        ["/rollOutCiliumPods", "/kubeProxyReplacement", "/l2announcements/enabled", "/bgpControlPlane/enabled"]
            .map(|at| values.pointer(at).is_some_and(chart_values::is_on))
    };
    assert_eq!(switches(&[L2]), [true, true, true, false]);
    assert_eq!(switches(&[BGP]), [true, false, false, true]);
    assert_eq!(switches(&[NO_PROXY]), [true, true, false, false]);
    assert_eq!(body(&with(HOMELAB, &["kubeProxy: true"]), Kind::HelmChartProxy), body(HOMELAB, Kind::HelmChartProxy));
    let merged = values(&with(&cilium("{values: {k8sServicePort: 7445, operator: {replicas: 2}}}"), &[NO_PROXY]));
    assert_eq!((&merged["k8sServiceHost"], &merged["k8sServicePort"]), (&json!("192.0.2.30"), &json!(7445)));
    assert_eq!(merged["operator"], json!({"replicas": 2, "rollOutPods": true}));
    let config = &body(&with(HOMELAB, &[NO_PROXY]), Kind::KubeadmControlPlane)["spec"]["kubeadmConfigSpec"];
    assert_eq!(config["initConfiguration"]["skipPhases"], json!(["addon/kube-proxy"]));
}

#[test]
fn one_pool_holds_every_range_and_bgp_leaves_a_shared_router_to_kube_vip() {
    let objects = |text: &str| {
        let payload = desired(text).objects.into_iter().find_map(|object| object.payload).unwrap();
        yaml::parse_documents(&payload.text).unwrap().iter().map(yaml::Node::to_json).collect::<Vec<_>>()
    };
    let l2 = objects(&with(HOMELAB, &["loadBalancer: {addresses: [192.0.2.230, 192.0.2.200-220]}"]));
    let blocks =
        json!([{"start": "192.0.2.200", "stop": "192.0.2.220"}, {"start": "192.0.2.230", "stop": "192.0.2.230"}]);
    assert_eq!(
        Vec::from_iter(l2.iter().map(|object| &object["spec"])),
        [&json!({"blocks": blocks}), &json!({"loadBalancerIPs": true})]
    );

    let kube_vip = |peer: &str| {
        let bgp =
            format!("bgp: {{as: 64512, interface: ens18, peers: {{address: {peer}, as: 64513}}}}\n      endpoint");
        objects(&edited(&with(HOMELAB, &[BGP]), "endpoint", &bgp))
    };
    let (apart, shared) = (kube_vip("192.0.2.2"), kube_vip("192.0.2.1"));
    assert_eq!(apart[1]["spec"].get("nodeSelector"), None);
    assert_eq!(shared[1]["spec"]["nodeSelector"]["matchExpressions"][0]["operator"], "DoesNotExist");
    let peer = &shared[1]["spec"]["bgpInstances"][0]["peers"][0];
    assert_eq!((&peer["peerASN"], &peer["peerConfigRef"]["name"]), (&json!(64513), &shared[2]["metadata"]["name"]));
    assert_eq!(shared[2]["spec"]["families"][0]["advertisements"]["matchLabels"], shared[3]["metadata"]["labels"]);
}

#[test]
fn the_key_for_kube_proxy_is_fixed_at_creation_in_both_directions() {
    let without = with(HOMELAB, &[NO_PROXY]);
    let with_l2 = [with(HOMELAB, &[L2, NO_PROXY]), with(HOMELAB, &[L2])];
    for (old, new) in
        [(HOMELAB, &*without), (&without, HOMELAB), (&with_l2[0], &with_l2[1]), (&without, &in_cluster(SKIP))]
    {
        let plan = running(old, &[]).plan(&desired(new));
        assert_eq!(codes(&plan), ["fixed-field"], "{new}");
        assert!(!plan.steps.is_empty() && plan.steps.iter().all(Step::is_held), "{:#?}", lines(&plan));
    }
}

#[test]
fn a_patch_that_skips_kube_proxy_later_replaces_no_machine_and_says_that_it_stays() {
    let mut world = running(&edited(HOMELAB, "      cores: 2\n", "      replicas: 3\n      cores: 2\n"), &[]);
    let three = |text: &str| desired(&edited(text, "      cores: 2\n", "      replicas: 3\n      cores: 2\n"));
    let (machines, plan) = (world.names("lab1-control-plane"), world.plan(&three(&in_cluster(SKIP))));
    assert_eq!(lines(&plan), ["update KubeadmControlPlane lab1-control-plane"]);
    assert!(plan.steps[0].impacts.is_empty() && plan.diagnostics[0].message.ends_with("kube-proxy stays"), "{plan:#?}");
    world.converge(&three(&in_cluster(SKIP)));
    assert_eq!(world.names("lab1-control-plane"), machines);

    // The first machine may have been made with the patch, and then differs from the others.
    let back = world.plan(&three(HOMELAB));
    assert_eq!(codes(&back), ["kube-proxy-unchanged"]);
    assert_eq!(
        back.steps[0].losses().map(|loss| (loss.at_most, loss.is_choice())).collect::<Vec<_>>(),
        [(Some(1), true)]
    );
    world.converge(&three(&with(HOMELAB, &[NO_PROXY])));
    assert_eq!(world.names("lab1-control-plane"), machines);
}

#[test]
fn new_values_that_restart_no_agent_get_a_warning() {
    let world = running(HOMELAB, &[]);
    for (addon, expected) in [
        ("{values: {mtu: 1400}}", &["cilium-not-restarted"][..]),
        ("{values: {kubeProxyReplacement: true}}", &["cilium-not-restarted"]),
        ("{values: {mtu: 1400, rollOutCiliumPods: true}}", &[]),
        ("{values: {mtu: 1400, rollOutCiliumPods: false}}", &[]),
        ("{values: {mtu: 1400}, version: 1.19.6}", &[]),
    ] {
        let plan = world.plan(&desired(&cilium(addon)));
        assert_eq!((lines(&plan), codes(&plan)), (vec![CILIUM.to_owned()], expected.to_vec()), "{addon}");
    }
    let own = |values: &str| {
        let addon =
            format!("addons: {{net: {{repo: 'https://example.org', chart: cilium, version: '1', values: {values}}}}}");
        with(&in_cluster(&addon), &["cni: none"])
    };
    assert_eq!(codes(&running(&own("{}"), &[]).plan(&desired(&own("{mtu: 1400}")))), ["cilium-not-restarted"]);
    assert_eq!(codes(&World::default().plan(&desired(&cilium("{values: {mtu: 1400}}")))), [""; 0]);
}

#[test]
fn a_change_of_addresses_says_what_it_does_to_services_and_replaces_no_machine() {
    let range = |range: &str| with(HOMELAB, &[&L2.replace("192.0.2.200-220", range)]);
    let (l2, bgp) = (with(HOMELAB, &[L2]), with(HOMELAB, &[BGP]));
    for (old, new, expected) in [
        (HOMELAB, &bgp, ""),
        (
            HOMELAB,
            &l2,
            "Cilium takes Services over from kube-proxy, which breaks the connections that are open to them",
        ),
        (&l2, &range("[192.0.2.230, 192.0.2.200-220]"), ""),
        (&l2, &range("192.0.2.200-230"), "Services with an address in 192.0.2.200-192.0.2.220 may get another one"),
    ] {
        let mut world = running(old, &[(ON_1, 1)]);
        let plan = world.plan(&desired(new));
        assert_eq!(plan.diagnostics.iter().map(|found| &*found.message).collect::<String>(), expected);
        assert!(!world.converge(&desired(new)).iter().any(Step::is_rollout));
        assert_eq!(codes(&world.plan(&desired(new))), [""; 0]);
    }
}

#[test]
fn the_addresses_stay_announced_until_they_are_under_removed() {
    let mut world = running(&with(HOMELAB, &[L2]), &[]);
    let plan = world.plan(&desired(HOMELAB));
    assert!(plan.steps.iter().all(Step::is_held) && lines(&plan).contains(&format!("{CILIUM} (held)")), "{plan:#?}");
    let reasons: Vec<_> = plan.steps.iter().filter_map(|step| Some(step.gate().held()?.to_string())).collect();
    assert!(reasons.iter().all(|why| why.contains("`clusters.lab1.network.loadBalancer`")), "{reasons:#?}");

    let mut beside_files = running(&with(&in_cluster("manifests: a-1"), &[L2]), &[]);
    beside_files.apply(&desired(&in_cluster("manifests: a-1")));
    assert_eq!(beside_files.all(Kind::Secret).count(), 2);

    let removed = desired(&format!("{HOMELAB}removed: [clusters.lab1.network.loadBalancer]\n"));
    assert_eq!(codes(&world.plan(&removed)), ["services-interrupted"; 2]);
    world.converge(&removed);
    assert_eq!(lines(&world.plan(&desired(HOMELAB))), [""; 0]);
}

#[test]
fn addresses_that_a_machine_or_another_lab_holds_are_refused() {
    let mut world = running(HOMELAB, &[(ON_1, 2)]);
    let moved =
        with(&edited(HOMELAB, "192.0.2.31-192.0.2.50", "192.0.2.41-60"), &["loadBalancer: {addresses: 192.0.2.31}"]);
    let plan = world.plan(&desired(&moved));
    let is_leased = |message: &str| message.starts_with("192.0.2.31 overlaps 192.0.2.31, which the machine lab1-");
    assert!(
        plan.diagnostics.iter().any(|found| found.code == "address-taken" && is_leased(&found.message)),
        "{plan:#?}"
    );

    let other = ObjectKey::new(Kind::ProxmoxCluster, "other", "theirs");
    world.add_foreign(&other, json!({}));
    world.patch(&other, &json!({"metadata": {"annotations": {"labform.dev/load-balancer": "192.0.2.99,192.0.2.220"}}}));
    for text in [with(HOMELAB, &[L2]), edited(HOMELAB, "192.0.2.31-192.0.2.50", "192.0.2.31-99")] {
        let plan = world.plan(&desired(&text));
        assert!(plan.diagnostics[0].message.ends_with("which the cluster other/theirs holds"), "{plan:#?}");
        let mut recording =
            plan.steps.iter().filter(|step| step.writes(Kind::ProxmoxCluster) || step.writes(Kind::Secret));
        assert!(recording.all(Step::is_held), "{:#?}", lines(&plan));
    }
}
