//! Properties over generated labs and damaged files.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::base::json::{items, text};
use crate::base::seeded;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::plan::Action;

/// The lines of a pool, below its name.
fn pool() -> impl Strategy<Value = String> {
    let size = || {
        prop_oneof![
            (1..3u32).prop_map(|n| format!("replicas: {n}")),
            (0..2u32, 1..4u32).prop_map(|(min, more)| format!("min: {min}, max: {}", min + more))
        ]
    };
    let placement = prop_oneof![
        (size(), 1..3).prop_map(|(size, node)| format!("nodes: n{node}, {size}")),
        (size(), size()).prop_map(|(a, b)| format!("perNode: {{n1: {{{a}}}, n2: {{{b}}}}}")),
    ];
    let extra = prop::sample::select(vec![
        "",
        ", labels: {a: b}",
        ", taints: ['a:NoExecute']",
        ", healthCheck: false",
        ", drainTimeout: 1m",
    ]);
    (2..4, placement, extra).prop_map(|(memory, placement, extra)| {
        format!("{{cores: 2, memory: {memory}Gi, disk: 20Gi, {placement}{extra}}}")
    })
}

#[derive(Clone, Debug)]
struct ClusterText {
    pools: [Option<String>; 2],
    control_plane: (u32, u32),
    has_addon: bool,
    has_autoscaler: bool,
}

fn lab() -> impl Strategy<Value = String> {
    let pools = [prop::option::weighted(0.8, pool()), prop::option::of(pool())];
    let cluster = (pools, (prop::sample::select(vec![1, 3]), 2..4u32), any::<bool>(), any::<bool>())
        .prop_map(|(pools, control_plane, has_addon, has_autoscaler)| ClusterText {
            pools,
            control_plane,
            has_addon,
            has_autoscaler,
        })
        .boxed();
    [prop::option::weighted(0.9, cluster.clone()), prop::option::weighted(0.3, cluster)]
        .prop_map(|clusters| text_of(&clusters))
}

/// Whatever the lab lacks is under `removed`, so any lab can follow any other.
fn text_of(clusters: &[Option<ClusterText>]) -> String {
    let mut text = "version: 1\nname: lab\nproxmox: {nodes: {n1: {storage: s}, n2: {storage: s}}}\n\
        templates: {t: {kubernetes: 1.35.2, vmids: {n1: 101, n2: 102}}}\nclusters:\n"
        .to_owned();
    let mut removed = Vec::new();
    for (i, cluster) in clusters.iter().enumerate() {
        let Some(ClusterText { pools, control_plane: (replicas, cores), has_addon, has_autoscaler }) = cluster else {
            removed.push(format!("clusters.c{i}"));
            continue;
        };
        text += &format!(
            "  c{i}:\n    template: t\n    autoscaler: {{enabled: {has_autoscaler}}}\n    \
             network: {{bridge: b, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.{}-{}}}\n    \
             controlPlane: {{endpoint: 192.0.2.{}, nodes: n1, replicas: {replicas}, cores: {cores}, memory: 4Gi, disk: 20Gi}}\n",
            100 * i + 10,
            100 * i + 60,
            i + 2,
        );
        if *has_addon {
            text += "    addons: {a: {repo: 'https://example.org', chart: a, version: '1'}}\n";
        } else {
            removed.push(format!("clusters.c{i}.addons.a"));
        }
        text += "    pools:\n";
        for (j, pool) in pools.iter().enumerate() {
            match pool {
                Some(pool) => {
                    text += &format!("      p{j}: {pool}\n");
                    removed.push(format!("clusters.c{i}.pools.p{j}.surplus"));
                }
                None => removed.push(format!("clusters.c{i}.pools.p{j}")),
            }
        }
    }
    text + &format!("removed: [{}]\n", removed.join(", "))
}

/// Each object without what the API server, a controller or the autoscaler sets.
fn stated(world: &World) -> Vec<(&ObjectKey, Value)> {
    let stated = |object: &LiveObject| {
        let mut body = object.body.clone();
        let metadata = json!({"uid": null, "generation": null, "resourceVersion": null, "creationTimestamp": null});
        json_patch::merge(&mut body, &json!({"metadata": metadata, "status": null}));
        if object.bounds().is_some() {
            body["spec"]["replicas"].take();
        }
        body
    };
    world.objects.iter().map(|(key, object)| (key, stated(object))).collect()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn applying_the_plan_between_any_two_labs_leaves_an_empty_plan(first in lab(), second in lab(), extra in 0..3u32) {
        let mut world = running(&first, &[]);
        let scaled: Vec<_> = world.groups().filter_map(|group| Some((group.key.name.clone(), group.bounds()?))).collect();
        scaled.iter().for_each(|(name, (min, max))| world.scale(name, (min + extra).min(*max)));
        world.settle();
        let (second, start) = (desired(&second), world.log.len());
        let existing: Vec<String> = world.machines.iter().map(|machine| machine.name.clone()).collect();
        let shown = adapter::json(&world.plan(&second));
        world.converge(&second);

        // It is the lab that the second file would have built from nothing, but for the autoscaler's counts.
        let mut fresh = World::default();
        fresh.converge(&second);
        prop_assert_eq!(stated(&world), stated(&fresh));

        let lists = items(&shown["steps"]).iter().flat_map(|step| ["replaces", "deletes", "candidates"].map(|key| &step[key]));
        let named: Vec<&str> = lists.flat_map(items).map(text).collect();
        for lost in world.destroyed_since(start).filter(|lost| existing.contains(&lost.machine)) {
            prop_assert!(named.contains(&&*lost.machine), "{} went unnamed", lost.machine);
        }
        prop_assert!(Some(world.destroyed_since(start).count() as u64) <= shown["loses"].as_u64());
    }
}

#[test]
#[ignore = "slow"]
fn a_file_cut_at_any_byte_never_deletes_a_cluster_an_addon_or_a_group_that_has_machines() {
    let removal_first = edited(HOMELAB, "proxmox:\n", "removed:\n  - clusters.lab1.pools.old\nproxmox:\n");
    let mut valid_cuts = 0;
    for (text, counts) in [
        (HOMELAB, &[(ON_1, 1), (ON_2, 1)][..]),
        (&removal_first, &[(ON_1, 1), (ON_2, 1)]),
        (FULL, &[("prod-apps-pve-c", 1), ("prod-gpu-pve-c", 1)]),
    ] {
        let world = running(text, counts);
        for end in 0..text.len() {
            let Ok(cut) = Lab::parse("lab.yaml", &text.as_bytes()[..end]).and_then(|lab| expand(&lab)) else {
                continue;
            };
            valid_cuts += 1;
            let is_valuable = |kind| {
                matches!(
                    kind,
                    Kind::Cluster
                        | Kind::ProxmoxCluster
                        | Kind::KubeadmControlPlane
                        | Kind::MachineDeployment
                        | Kind::HelmChartProxy
                )
            };
            for step in world
                .plan(&cut)
                .steps
                .iter()
                .filter(|step| step.action == Action::Delete && is_valuable(step.key().unwrap().kind))
            {
                assert!(step.is_held(), "{step} after:\n{}", &text[..end]);
            }
        }
    }
    assert!(valid_cuts > 100, "only {valid_cuts} cuts were valid");
}

#[test]
fn damaged_files_never_cause_a_panic() {
    const SPLICES: [&str; 24] = [
        "",
        "0",
        "-1",
        "4294967295",
        "99999999999999999999",
        "~",
        "[]",
        "{}",
        "[a, [b]]",
        "{a: b}",
        "*x",
        "&x y",
        "!t x",
        "''",
        "é…",
        "\t",
        "\n",
        ": ",
        "0.0.0.0/0",
        "::/0",
        "255.255.255.255",
        "1e999",
        "100%",
        "2147483647Mi",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    let world = running(FULL, &[]);
    let (mut planned, mut changing, mut refused) = (0, 0, 0);
    for _ in 0..1500 {
        let mut words: Vec<&str> = FULL.split_inclusive([' ', '\n', ',', '[', '{']).collect();
        let splice = format!("{}{}", rng.choice(SPLICES).unwrap(), rng.choice(["\n", "\n", " ", ""]).unwrap());
        let values: Vec<usize> = (1..words.len()).filter(|&i| words[i - 1].ends_with(": ")).collect();
        let at = if rng.bool() { rng.choice(values).unwrap() } else { rng.usize(..words.len()) };
        words[at] = &splice;
        match Lab::parse("lab.yaml", words.concat()).and_then(|lab| expand(&lab)) {
            Ok(desired) if planned < 150 => {
                planned += 1;
                changing += usize::from(!world.plan(&desired).steps.is_empty());
            }
            Ok(_) => {}
            Err(findings) => {
                refused += 1;
                let has_place = !findings.is_empty() && findings.iter().all(|finding| finding.line().is_some());
                assert!(has_place, "{findings:#?}");
            }
        }
    }
    assert!(changing > 20 && refused > 500, "{planned} planned, {changing} with steps, {refused} refused");
}
