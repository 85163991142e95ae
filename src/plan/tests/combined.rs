//! Combinations that the simulation has found, each cut down to one case.

use super::world::Actor;
use super::*;
use crate::model::kind::Kind;
use crate::model::ledger::{Ledger, Outcome, Skip};
use crate::model::plan::Step;

fn resized(text: &str) -> String {
    edited(text, "memory: 2Gi", "memory: 3Gi")
}

/// Runs the first step that can run, and lets no controller move. Returns its id.
fn run_one(world: &mut World, desired: &Desired) -> Option<String> {
    let step = world.plan(desired).steps.into_iter().find(|step| step.is_ready() && step.after.is_empty())?;
    world.run(&step, false);
    Some(step.id.to_string())
}

/// Runs steps, and the controllers between them, until a step whose id ends so has run.
#[track_caller]
fn run_until(world: &mut World, desired: &Desired, end: &str) {
    while !run_one(world, desired).unwrap_or_else(|| panic!("no step {end}")).ends_with(end) {
        world.settle();
    }
}

#[test]
fn the_total_counts_a_machine_that_a_rollout_makes_and_a_lower_max_then_removes() {
    let mut world = running(HOMELAB, &[(ON_1, 2)]);
    let (wanted, start) = (desired(&edited(&resized(HOMELAB), "max: 6", "max: 1")), world.log.len());
    let shown = adapter::json(&world.plan(&wanted));
    run_until(&mut world, &wanted, &format!("scale/MachineDeployment/default/{ON_1}"));
    world.settle();
    assert_eq!((world.destroyed_since(start).count(), shown["loses"].as_u64()), (3, Some(3)));
}

#[test]
fn a_rollout_counts_the_machines_that_an_earlier_one_has_yet_to_make() {
    let mut world = running(HOMELAB, &[(ON_1, 3)]);
    run_until(&mut world, &desired(&resized(HOMELAB)), &format!("update/MachineDeployment/default/{ON_1}"));
    let revert = world.plan(&desired(HOMELAB));
    world.settle();
    let start = world.log.len();
    world.converge(&desired(HOMELAB));
    assert_eq!((world.destroyed_since(start).count(), adapter::json(&revert)["loses"].as_u64()), (3, Some(3)));
}

#[test]
fn a_drained_group_whose_machines_have_yet_to_go_still_gets_its_new_shape() {
    let mut world = running(HOMELAB, &[(ON_2, 1)]);
    let wanted = desired(&in_maintenance(&resized(HOMELAB), "pv1-2"));
    run_until(&mut world, &wanted, "#drain");
    assert!(lines(&world.plan(&wanted)).contains(&format!("update MachineDeployment {ON_2} (waiting)")));
    world.converge(&wanted);
}

#[test]
fn a_lost_control_plane_holds_the_changes_to_its_workers_and_is_made_before_them() {
    let mut world = running(HOMELAB, &[(ON_1, 2)]);
    world.delete(&Actor::Person, &world.key(Kind::KubeadmControlPlane, "lab1-control-plane"));
    world.settle();
    assert!(world.plan(&desired(&renamed(HOMELAB))).steps.iter().all(Step::is_held));

    let ran = world.converge(&desired(&(renamed(HOMELAB) + "removed: [clusters.lab1.controlPlane.etcd]\n")));
    let first = ran.iter().find(|step| step.key().is_some_and(|key| key.kind.has_machines())).unwrap();
    assert_eq!(first.to_string(), "create KubeadmControlPlane lab1-control-plane");
}

#[test]
fn a_second_rename_to_a_pool_that_is_all_in_maintenance_still_drains_the_first_groups() {
    let mut world = running(&unsplit(), &[("lab1-workers", 2)]);
    run_until(&mut world, &desired(&renamed(&unsplit())), "#freeze");
    let text = edited(&unsplit(), "      workers:\n", "      web:\n        renamedFrom: apps\n");
    world.converge(&desired(&(in_maintenance(&text, "pv1-1") + "removed: [clusters.lab1.pools.web.surplus]\n")));
    assert_eq!(counts(&world), [("lab1-web", 0)]);
}

#[test]
fn a_drain_that_leaves_the_plan_halfway_is_not_done() {
    let text = with_addresses(&unsplit(), 5);
    let (mut world, wanted) = (running(&text, &[("lab1-workers", 3)]), desired(&renamed(&text)));
    let shown = world.plan(&wanted);
    let drain = shown.steps.iter().find(|step| step.id.to_string().ends_with("#drain")).unwrap();
    run_until(&mut world, &wanted, "#drain");
    let mut ledger = Ledger::new(&shown);
    ledger.record(drain.id.clone(), Ok(()));

    let view = world.view(&wanted);
    let outcomes = ledger.outcomes(&Plan::default(), &view.live, &view.attachments);
    let (_, outcome) = outcomes.iter().find(|(step, _)| step.id == drain.id).unwrap();
    assert_eq!((world.group("lab1-workers").replicas(), outcome), (2, &Outcome::Skipped(Skip::Withdrawn)));
}

#[test]
fn a_raise_that_never_ran_and_a_held_freeze_are_not_done_when_they_leave_the_plan() {
    let outcome = |shown: &Plan, world: &World, end: &str| {
        let view = world.view(&desired(HOMELAB));
        let outcomes = Ledger::new(shown).outcomes(&Plan::default(), &view.live, &view.attachments);
        outcomes.into_iter().find(|(step, _)| step.id.to_string().ends_with(end)).unwrap().1
    };
    let (mut world, wanted) = (running(&unsplit(), &[("lab1-workers", 2)]), desired(&renamed(&unsplit())));
    let held = world.plan(&desired(&in_maintenance(&unsplit(), "pv1-1")));
    assert_eq!(outcome(&held, &World::default(), "#freeze"), Outcome::Skipped(Skip::Withdrawn));
    run_until(&mut world, &wanted, "#freeze");
    assert_eq!(outcome(&world.plan(&wanted), &world, "#raise"), Outcome::Skipped(Skip::Withdrawn));
}

#[test]
fn no_step_waits_for_a_copied_group_to_let_go_of_a_template() {
    let mut world = running(HOMELAB, &[(ON_1, 1)]);
    world.copy_group(ON_1, "by-hand", 1);
    world.converge(&desired(&resized(HOMELAB)));
    assert!(
        world
            .shapes_in_use()
            .flat_map(|(_, shape)| shape.templates())
            .all(|(kind, name)| world.find(kind, name).is_some())
    );
}

#[test]
fn a_minimum_that_fits_only_once_a_removed_group_is_gone_is_shown_from_the_start() {
    let other = "      old: {cores: 2, memory: 2Gi, disk: 20Gi, nodes: pv1-1, replicas: 2}\n    autoscaler:\n";
    let text = with_addresses(&unsplit(), 3);
    let mut world = running(&edited(&text, "    autoscaler:\n", other), &[]);
    world.scale("lab1-workers", 1);
    run_until(
        &mut world,
        &desired(&renamed(&edited(&with_addresses(&unsplit(), 9), "    autoscaler:\n", other))),
        "#freeze",
    );
    world.scale("lab1-workers", 0);
    let text = edited(&renamed(&with_addresses(&unsplit(), 4)), "max: 6", "min: 2\n        max: 6");
    world.converge(&desired(&(text + "removed: [clusters.lab1.pools.old]\n")));
    assert_eq!(counts(&world), [("lab1-apps", 2)]);
}

#[test]
fn an_old_group_that_cannot_make_its_machines_does_not_keep_their_addresses() {
    let (before, after) =
        (with_addresses(&at_version(&unsplit(), 34), 5), with_addresses(&at_version(&unsplit(), 35), 5));
    let mut world = running(&before, &[("lab1-workers", 2)]);
    run_until(&mut world, &desired(&renamed(&after)), "update/KubeadmControlPlane/default/lab1-control-plane");
    world.settle();
    world.scale("lab1-workers", 4);
    world.apply(&desired(&renamed(&after)));
    assert_eq!(counts(&world), [("lab1-apps", 2), ("lab1-workers", 2)]);
    assert!(world.plan(&desired(&renamed(&after))).steps.iter().all(Step::is_held));
}

#[test]
fn a_crash_while_a_former_source_is_lowered_does_not_grow_the_pool() {
    let mut world = running(HOMELAB, &[(ON_1, 2), (ON_2, 1)]);
    let (forward, back) = (desired(&renamed(HOMELAB)), desired(&edited(HOMELAB, "{min: 0, max: 6}", "{replicas: 1}")));
    run_until(&mut world, &forward, "#raise");
    let is_lowering = |step: &Step| step.id.to_string().ends_with(&format!("{ON_1}#raise"));
    let is_due = |step: &Step| step.is_ready() && step.after.is_empty() && !is_lowering(step);
    while let Some(step) = world.plan(&back).steps.into_iter().find(is_due) {
        world.run(&step, false);
    }
    world.run(&world.plan(&back).steps.into_iter().find(is_lowering).unwrap(), true);
    world.converge(&forward);
    assert_eq!(counts(&world).iter().map(|(_, count)| count).sum::<u32>(), 3);
}

#[test]
fn a_control_planes_machines_are_unknown_while_the_clusters_cannot_be_listed() {
    let mut world = running(HOMELAB, &[]);
    world.unreadable = vec![Kind::Cluster];
    let shown = adapter::json(&world.plan(&desired(&edited(HOMELAB, "memory: 4Gi", "memory: 6Gi"))));
    assert!(shown["loses"].is_null(), "{shown}");
}

#[test]
fn a_handover_past_the_limit_is_refused_and_its_cluster_is_held() {
    let each = |entry: &dyn Fn(u32) -> String| (0..251).map(entry).collect::<Vec<_>>().join(", ");
    let lab = |pool: &str| {
        let (nodes, vmids) = (each(&|i| format!("n{i}: {{storage: s}}")), each(&|i| format!("n{i}: {}", 9000 + i)));
        desired(&format!(
            "version: 1\nname: lab\nproxmox: {{nodes: {{{nodes}}}}}\ntemplates: {{t: {{kubernetes: 1.35.2, vmids: {{{vmids}}}}}}}\n\
             clusters:\n  c:\n    template: t\n    \
             network: {{bridge: b, subnet: 198.18.0.0/16, gateway: 198.18.0.1, dns: 198.18.0.1, addresses: 198.18.4.0/22}}\n    \
             controlPlane: {{endpoint: 198.18.0.2, nodes: n0, cores: 2, memory: 4Gi, disk: 20Gi}}\n    \
             pools: {{{pool} cores: 2, memory: 2Gi, disk: 20Gi, perNode: {{{}}}}}}}\n",
            each(&|i| format!("n{i}: {{max: 1}}"))
        ))
    };
    let live = crate::plan::offline::live(Some(lab("a: {")));
    let plan = crate::plan::built_clusters(&lab("b: {renamedFrom: a,"), &live);
    assert!(codes(&plan).contains(&"limit") && !plan.steps.is_empty() && plan.steps.iter().all(Step::is_held));
}

#[test]
fn a_dead_hosts_group_is_drained_while_a_lower_max_empties_another() {
    let third = edited(HOMELAB, "  nodes:\n", "  nodes:\n    pv1-3: {storage: local-lvm}\n");
    let third = edited(&third, "}\n    copyFrom: pv1-1\n", ", pv1-3: 9102}\n").replace("    resourcePool: lab1\n", "");
    let third = edited(&third, "        perNode:\n", "        perNode:\n          pv1-3: {max: 5}\n");
    let mut world = World::default();
    world.proxmox = Some(world::Proxmox::new(&["pv1-1", "pv1-2", "pv1-3"]));
    for (vmid, host) in [(101, "pv1-1"), (9101, "pv1-2"), (9102, "pv1-3")] {
        world.proxmox_mut().add_template(vmid, host, true);
    }
    world.converge(&desired(&third));
    [(ON_1, 2), (ON_2, 1), ("lab1-workers-pv1-3", 3)].into_iter().for_each(|(group, count)| world.scale(group, count));
    world.settle();
    assert!(world.kill_host("pv1-2"));
    let lost = edited(&edited(&third, "max: 6", "max: 0"), "pv1-2: {storage:", "pv1-2: {lost: true, storage:");
    run_until(&mut world, &desired(&lost), "#freeze");
    let plan = world.plan(&desired(&lost));
    assert!(plan.steps.iter().any(|step| step.id.to_string().ends_with("#drain") && step.is_ready()));
}
