//! The verifier against plans that are broken on purpose, at least one for each invariant.

use serde_json::json;

use super::*;
use crate::model::kind::Kind;
use crate::model::live::DryRuns;
use crate::model::marks;
use crate::model::plan::{Impact, Invariant, Resize, Step, Violation, Work, Write};
use crate::plan::{Inputs, verify};

const SECOND_GROUP: &str = "          pv1-2: {min: 0, max: 12}\n";

fn violations(world: &World, text: &str, plan: &Plan) -> Vec<Violation> {
    let (desired, dry_runs) = (&desired(text), &DryRuns::new());
    let world::View { live, attachments, now } = &world.view(desired);
    verify::violations(&Inputs { desired, live, attachments, dry_runs, is_file_changing: false, now: *now }, plan)
}

/// The invariants that the true plan breaks once `damage` has changed the step with this id.
#[track_caller]
fn broken_by(world: &World, text: &str, id: &str, damage: impl FnOnce(&mut Step)) -> Vec<Invariant> {
    let mut plan = world.plan(&desired(text));
    damage(step(&mut plan, id));
    invariants(&violations(world, text, &plan))
}

fn invariants(violations: &[Violation]) -> Vec<Invariant> {
    let mut all: Vec<_> = violations.iter().map(|violation| violation.invariant).collect();
    all.sort();
    all.dedup();
    all
}

/// `id` is the action, and then how the step's id ends.
#[track_caller]
fn step<'p>(plan: &'p mut Plan, id: &str) -> &'p mut Step {
    let (action, end) = id.split_once(' ').unwrap();
    let is_it = |step: &&mut Step| step.action.to_string() == action && step.id.to_string().ends_with(end);
    plan.steps.iter_mut().find(is_it).unwrap_or_else(|| panic!("no step {id}"))
}

/// As if no rule had blocked it, and nothing came before it.
fn unblock(step: &mut Step) {
    let Work::Kubernetes(key, write) = step.work.clone() else { panic!("{step} is for Proxmox") };
    let id = step.id.clone();
    *step = Step::kubernetes(step.action, &key, &step.path, write, step.impacts.clone());
    step.id = id;
}

fn resize(step: &mut Step) -> &mut Resize {
    let Work::Kubernetes(_, Write::Resize(resize)) = &mut step.work else { panic!("no move") };
    resize
}

fn resized() -> String {
    edited(HOMELAB, "memory: 2Gi", "memory: 3Gi")
}

fn renamed() -> String {
    edited(HOMELAB, "      workers:\n", "      apps:\n        renamedFrom: workers\n")
}

/// Four workers, with the rename carried out until the old groups are frozen.
fn frozen() -> World {
    let mut world = running(HOMELAB, &[(ON_1, 2), (ON_2, 2)]);
    let plan = |world: &World| world.plan(&desired(&renamed()));
    while let Some(first) =
        plan(&world).steps.into_iter().find(|step| step.is_ready() && step.counts().is_none_or(|(from, to)| from == to))
    {
        world.run(&first, false);
    }
    world
}

const MD_1: &str = "MachineDeployment/default/lab1-workers-pv1-1";

#[test]
fn a_rollout_that_names_too_few_machines_is_refused() {
    let world = running(HOMELAB, &[(ON_1, 2)]);
    let drop_a_name = |step: &mut Step| {
        let Impact::Loses(loss) = &mut step.impacts[0] else { panic!("no loss") };
        loss.among.as_mut().unwrap().pop();
    };
    assert_eq!(broken_by(&world, &resized(), &format!("update {MD_1}"), drop_a_name), [Invariant::LossesAreNamed]);
}

#[test]
fn a_scale_down_that_counts_too_few_machines_is_refused() {
    let (world, text) = (running(HOMELAB, &[(ON_1, 5)]), edited(HOMELAB, "max: 6", "max: 2"));
    let count_one = |step: &mut Step| {
        let Impact::Loses(loss) = &mut step.impacts[1] else { panic!("no loss") };
        loss.at_most = Some(1);
    };
    assert_eq!(broken_by(&world, &text, &format!("scale {MD_1}"), count_one), [Invariant::LossesAreNamed]);
}

#[test]
fn the_deletion_of_an_omitted_group_is_refused_also_after_a_rename() {
    let world = running(HOMELAB, &[(ON_2, 2)]);
    for text in [HOMELAB, &renamed()].map(|text| edited(text, SECOND_GROUP, "")) {
        let broken = broken_by(&world, &text, "delete MachineDeployment/default/lab1-workers-pv1-2", unblock);
        assert_eq!(broken, [Invariant::RemovalIsMeant, Invariant::OmissionHoldsLosses]);
    }
}

#[test]
fn a_new_control_plane_under_running_workers_is_refused() {
    let mut world = running(HOMELAB, &[(ON_1, 1)]);
    world.remove(&world.key(Kind::KubeadmControlPlane, "lab1-control-plane"));
    let broken = broken_by(&world, HOMELAB, "create KubeadmControlPlane/default/lab1-control-plane", unblock);
    assert_eq!(broken, [Invariant::RemovalIsMeant]);
}

#[test]
fn a_rollout_or_a_lower_min_during_an_omission_is_refused() {
    let before = edited(HOMELAB, "min: 0, max: 6", "min: 1, max: 6");
    let world = running(&before, &[(ON_2, 1)]);
    for text in [HOMELAB, &edited(&before, "memory: 2Gi", "memory: 3Gi")] {
        let broken = broken_by(&world, &edited(text, SECOND_GROUP, ""), &format!("update {MD_1}"), unblock);
        assert_eq!(broken, [Invariant::OmissionHoldsLosses]);
    }
}

#[test]
fn a_count_outside_the_bounds_and_a_stated_autoscaled_count_are_refused() {
    let (world, text) = (running(HOMELAB, &[(ON_1, 1)]), edited(HOMELAB, "min: 0, max: 6", "min: 3, max: 6"));
    let overshoot = |step: &mut Step| {
        let Work::Kubernetes(_, Write::Scale { replicas, .. }) = &mut step.work else { panic!("no scale") };
        *replicas = 7;
    };
    assert_eq!(broken_by(&world, &text, &format!("scale {MD_1}"), overshoot), [Invariant::CountsAreInBounds]);
    let state_count = |step: &mut Step| {
        let Work::Kubernetes(_, Write::Apply(apply)) = &mut step.work else { panic!("no apply") };
        std::sync::Arc::make_mut(&mut apply.body)["spec"]["replicas"] = json!(3);
    };
    assert_eq!(broken_by(&world, &text, &format!("update {MD_1}"), state_count), [Invariant::CountsAreInBounds]);
}

#[test]
fn a_drain_before_the_successors_are_available_is_refused() {
    let drain_now = |step: &mut Step| {
        unblock(step);
        resize(step).replicas = Some(1);
    };
    assert_eq!(
        broken_by(&frozen(), &renamed(), &format!("scale {MD_1}#drain"), drain_now),
        [Invariant::DrainKeepsCapacity]
    );
}

#[test]
fn a_raise_past_the_target_is_refused() {
    let raise = |step: &mut Step| resize(step).replicas = Some(3);
    assert_eq!(broken_by(&frozen(), &renamed(), "scale lab1-apps-pv1-1#raise", raise), [Invariant::DrainKeepsCapacity]);
}

#[test]
fn a_record_that_counts_machines_twice_is_refused() {
    let mut world = frozen();
    for raise in world.plan(&desired(&renamed())).steps.iter().filter(|step| step.is_ready()) {
        world.run(raise, false);
    }
    world.settle();
    let count_twice = |step: &mut Step| {
        let record = json!({"role": "source", "keep": 8, "targets": {ON_1: 4, ON_2: 4}});
        resize(step).annotations.insert(marks::HANDOVER, Some(record.to_string()));
    };
    assert_eq!(
        broken_by(&world, HOMELAB, "update lab1-apps-pv1-1#freeze", count_twice),
        [Invariant::DrainKeepsCapacity]
    );
}

#[test]
fn a_create_on_a_failed_list_is_refused() {
    let mut world = World::default();
    let plan = world.plan(&desired(HOMELAB));
    world.unreadable = vec![Kind::MachineDeployment];
    assert_eq!(invariants(&violations(&world, HOMELAB, &plan)), [Invariant::UnknownIsNotAbsent]);
}

#[test]
fn a_write_to_what_is_foreign_or_paused_is_refused() {
    let start = running(HOMELAB, &[(ON_1, 1)]);
    let plan = start.plan(&desired(&resized()));
    for (kind, name, patch) in [
        (Kind::MachineDeployment, ON_1, json!({"metadata": {"labels": {marks::LAB: "other"}}})),
        (Kind::MachineDeployment, ON_1, json!({"metadata": {"annotations": {marks::PAUSED: ""}}})),
        (Kind::Cluster, "lab1", json!({"spec": {"paused": true}})),
    ] {
        let mut world = start.clone();
        world.patch(&world.key(kind, name), &patch);
        assert_eq!(invariants(&violations(&world, &resized(), &plan)), [Invariant::OnlyOurs], "{patch}");
    }
}

#[test]
fn the_deletion_of_a_template_in_use_is_refused() {
    let world = running(HOMELAB, &[(ON_1, 1)]);
    let template = world.group(ON_1).text(crate::model::capi::INFRASTRUCTURE_REF).unwrap();
    assert_eq!(broken_by(&world, &resized(), &format!("delete {template}"), unblock), [Invariant::TemplateIsUnused]);
}

#[test]
fn a_downgrade_a_skipped_minor_and_a_worker_ahead_of_its_control_plane_are_refused() {
    let at = |minor: u32| {
        let text = edited(HOMELAB, "v1.35.2", &format!("v1.{minor}.2"));
        edited(&text, "{pv1-1: 101, pv1-2: 9101}", &format!("{{pv1-1: 1{minor}, pv1-2: 91{minor}}}"))
    };
    let world = running(&at(34), &[(ON_1, 1)]);
    for (minor, id) in [(33, "lab1-control-plane"), (36, "lab1-control-plane"), (35, MD_1)] {
        assert_eq!(
            broken_by(&world, &at(minor), &format!("update {id}"), unblock),
            [Invariant::VersionsAreInOrder],
            "{minor}"
        );
    }
}

#[test]
fn a_cycle_and_a_ready_step_after_a_waiting_one_are_refused() {
    let world = running(HOMELAB, &[(ON_1, 1)]);
    let mut plan = world.plan(&desired(&resized()));
    let update = step(&mut plan, &format!("update {MD_1}")).clone();
    plan.steps.iter_mut().find(|step| step.id == update.after[0]).unwrap().after.push(update.id.clone());
    assert_eq!(invariants(&violations(&world, &resized(), &plan)), [Invariant::StepsAreInOrder]);

    let mut plan = world.plan(&desired(&resized()));
    let template = plan.steps.iter_mut().find(|step| step.id == update.after[0]).unwrap();
    template.block(crate::model::plan::Need::Quorum);
    assert_eq!(invariants(&violations(&world, &resized(), &plan)), [Invariant::StepsAreInOrder]);
}

#[test]
fn a_violation_holds_its_clusters_losses_and_what_follows_but_no_repair_and_no_other_cluster() {
    let lab2 = HOMELAB[HOMELAB.find("  lab1:").unwrap()..].replace("lab1", "lab2").replace("192.0.2", "198.51.100");
    let both = format!("{HOMELAB}{lab2}");
    let mut world = running(&both, &[(ON_1, 1), (ON_2, 1), ("lab2-workers-pv1-1", 1)]);
    world.patch(&world.key(Kind::HelmChartProxy, "lab1-cilium"), &json!({"spec": {"version": "0"}}));
    let text = both.replace("memory: 2Gi", "memory: 3Gi");
    let mut plan = world.plan(&desired(&text));
    step(&mut plan, &format!("update {MD_1}")).impacts.clear();

    let found = violations(&world, &text, &plan);
    let plan = verify::hold(plan, &found);
    let error = plan.diagnostics.iter().find(|finding| finding.code == "internal").unwrap();
    assert!(
        error.is_error() && error.message.contains("a plan names every machine that it loses"),
        "{}",
        error.message
    );
    assert_eq!(
        lines(&plan),
        [
            "update MachineDeployment lab1-workers-pv1-1 (held)",
            "update MachineDeployment lab1-workers-pv1-2 (held)",
            "update HelmChartProxy lab1-cilium",
            "update Deployment lab1-autoscaler (held)",
            "update MachineDeployment lab2-workers-pv1-1",
            "update MachineDeployment lab2-workers-pv1-2",
            "update Deployment lab2-autoscaler",
        ]
    );
}

#[test]
fn another_pool_is_no_successor_of_a_frozen_group() {
    let other = "      other: {cores: 2, memory: 2Gi, disk: 20Gi, nodes: pv1-1, max: 1}\n";
    let (world, text) = (frozen(), edited(&renamed(), SECOND_GROUP, other));
    let broken = broken_by(&world, &text, "delete MachineDeployment/default/lab1-workers-pv1-2", unblock);
    assert_eq!(broken, [Invariant::RemovalIsMeant, Invariant::OmissionHoldsLosses]);
}

const THREE_HOSTS: &str = "
version: 1
name: lab
proxmox:
  nodes: {h1: {storage: local-lvm}, h2: {storage: local-lvm}, h3: {storage: local-lvm}}
templates:
  t: {kubernetes: v1.35.2, vmids: {h1: 9001, h2: 9002, h3: 9003}}
clusters:
  c:
    template: t
    network: {cni: none, bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1, addresses: 192.0.2.10-40}
    controlPlane: {endpoint: 192.0.2.2, nodes: h1, cores: 2, memory: 4Gi, disk: 20Gi}
    pools:
      first: {cores: 2, memory: 2Gi, disk: 20Gi, healthCheck: false, perNode: {h2: {replicas: 1}, h3: {max: 3}}}
      second: {cores: 2, memory: 3Gi, disk: 20Gi, nodes: h3, replicas: 2, after: [first]}
";

fn on_three_hosts() -> World {
    let (mut world, hosts) = (World::default(), ["h1", "h2", "h3"]);
    world.proxmox = Some(world::Proxmox::new(&hosts));
    (9001..).zip(hosts).for_each(|(vmid, host)| world.proxmox_mut().add_template(vmid, host, true));
    world.converge(&desired(THREE_HOSTS));
    world
}

fn without_h2() -> String {
    edited(THREE_HOSTS, "h2: {storage: local-lvm}", "h2: {storage: local-lvm, lost: true}")
}

#[test]
fn a_machine_is_given_up_only_while_its_host_is_down_and_after_its_deletion_has_begun() {
    let (mut world, text) = (on_three_hosts(), without_h2());
    world.kill_host("h2");
    assert_eq!(broken_by(&world, &text, "update #abandon", unblock), [Invariant::OnlyTheLostAreAbandoned]);
    let mut plan = world.plan(&desired(&text));
    unblock(step(&mut plan, "update #skip-drain"));
    assert_eq!(invariants(&violations(&world, &text, &plan)), []);
    world.revive_host();
    assert_eq!(invariants(&violations(&world, &text, &plan)), [Invariant::OnlyTheLostAreAbandoned]);
}

#[test]
fn an_abandoned_vm_is_destroyed_only_by_its_uuid_and_before_its_address_is_released() {
    let (mut world, text) = (on_three_hosts(), without_h2());
    world.kill_host("h2");
    world.converge(&desired(&text));
    world.revive_host();
    assert_eq!(broken_by(&world, &text, "delete -inet", unblock), [Invariant::OnlyTheLostAreAbandoned]);
    let (plan, vmid) = (world.plan(&desired(&text)), world.abandoned_vms().next().unwrap().vm.vmid);
    world.proxmox_mut().add_guest(vmid, "h2", 2048);
    assert_eq!(invariants(&violations(&world, &text, &plan)), [Invariant::OnlyTheLostAreAbandoned]);
}

#[test]
fn a_variant_is_cloned_only_from_a_base_that_was_seen_or_is_made_first() {
    let text = edited(
        HOMELAB,
        "\nclusters:",
        "  v: {from: ubuntu-135, vmids: {pv1-1: 901, pv1-2: 902}, cpu: host}\nclusters:",
    );
    let mut world = World::default();
    world.proxmox = Some(world::Proxmox::new(&["pv1-1", "pv1-2"]));
    world.proxmox_mut().add_template(101, "pv1-1", true);
    assert_eq!(broken_by(&world, &text, "copy /902", |_| ()), []);
    assert_eq!(broken_by(&world, &text, "copy /902", |step| step.after.clear()), [Invariant::UnknownIsNotAbsent]);
    let plan = world.plan(&desired(&text));
    world.proxmox_mut().guests.get_mut(&101).unwrap().vm.identity = "rebuilt".into();
    assert_eq!(invariants(&violations(&world, &text, &plan)), [Invariant::UnknownIsNotAbsent]);
}

#[test]
fn no_machine_is_put_at_risk_while_it_names_another_vm() {
    let (mut world, text) = (on_three_hosts(), edited(THREE_HOSTS, "replicas: 2", "replicas: 1"));
    let plan = world.plan(&desired(&text));
    let control_plane = world.machines.iter().find(|machine| machine.group.kind == Kind::KubeadmControlPlane);
    world.misdirect(&world.names("c-second")[0], control_plane.unwrap().named_vmid.unwrap());
    assert_eq!(invariants(&violations(&world, &text, &plan)), [Invariant::VmIsTheMachines]);
}

#[test]
fn a_pool_does_not_roll_while_an_earlier_one_lacks_a_machine() {
    let (mut world, text) = (on_three_hosts(), edited(THREE_HOSTS, "memory: 3Gi", "memory: 4Gi"));
    world.kill_host("h2");
    assert_eq!(
        broken_by(&world, &text, "update MachineDeployment/default/c-second", unblock),
        [Invariant::StepsAreInOrder]
    );
}

/// The reference lab with a control plane on four hosts, as it runs, and its manifest.
fn spread_over_four() -> (World, String) {
    let hosts = "    a: {storage: local-lvm}\n    b: {storage: local-lvm}\n    c: {storage: local-lvm}\n    d: {storage: local-lvm}";
    let text = edited(HOMELAB, "  nodes:\n", &format!("  nodes:\n{hosts}\n"));
    let text = edited(&text, "pv1-2: 9101}\n    copyFrom: pv1-1", "pv1-2: 9101, a: 901, b: 902, c: 903, d: 904}");
    let text = edited(&text, "nodes: [pv1-1]", "nodes: [a, b, c, d]\n      replicas: 3");
    let text = edited(&text, "    resourcePool: lab1\n", "");
    let mut world = World::default();
    world.proxmox = Some(world::Proxmox::new(&["a", "b", "c", "d", "pv1-1", "pv1-2"]));
    for (vmid, host) in [(901, "a"), (902, "b"), (903, "c"), (904, "d"), (101, "pv1-1"), (9101, "pv1-2")] {
        world.proxmox_mut().add_template(vmid, host, true);
    }
    world.converge(&desired(&text));
    (world, text)
}

fn patch_body(step: &mut Step) -> &mut serde_json::Value {
    let Work::Kubernetes(_, Write::Patch(patch)) = &mut step.work else { panic!("no patch") };
    std::sync::Arc::make_mut(&mut patch.body)
}

#[test]
fn a_machine_is_moved_only_if_named_and_while_all_are_available() {
    let (mut world, text) = spread_over_four();
    let text = in_maintenance(&text, "b");
    let id = format!("update ProxmoxMachine/default/{}#relocate", world.names("lab1-control-plane")[1]);
    assert_eq!(broken_by(&world, &text, &id, |_| ()), []);
    assert_eq!(broken_by(&world, &text, &id, |step| step.impacts.clear()), [Invariant::LossesAreNamed]);
    world.set_online("c", false);
    assert_eq!(broken_by(&world, &text, &id, unblock), [Invariant::ControlPlaneIsSpread]);
}

#[test]
fn a_machine_is_not_placed_into_a_majority_on_another_hosts_template_or_against_a_persons_pause() {
    let (mut world, text) = spread_over_four();
    let last = world.names("lab1-control-plane").remove(2);
    let key = crate::model::kind::ObjectKey::new(Kind::Machine, "default", &last);
    world.send(&world::Actor::Person, &key, world.version_of(&key).as_deref(), &world::Request::Delete).unwrap();
    world.settle();
    let placed_on = |host: &'static str, vmid: u32| {
        move |step: &mut Step| {
            patch_body(step)["spec"] = json!({"sourceNode": host, "templateID": vmid, "allowedNodes": [host]})
        }
    };
    assert_eq!(broken_by(&world, &text, "update #place", placed_on("d", 904)), []);
    for (host, vmid) in [("a", 901), ("d", 903), ("pv1-1", 101)] {
        assert_eq!(broken_by(&world, &text, "update #place", placed_on(host, vmid)), [Invariant::ControlPlaneIsSpread]);
    }
    let key = key.sibling(Kind::ProxmoxMachine, &world.names("lab1-control-plane")[2]);
    let (plan, pause) = (world.plan(&desired(&text)), json!({"metadata": {"annotations": {marks::PAUSED: "true"}}}));
    world.send(&world::Actor::Person, &key, world.version_of(&key).as_deref(), &world::Request::Merge(pause)).unwrap();
    assert_eq!(invariants(&violations(&world, &text, &plan)), [Invariant::OnlyOurs]);
}

#[test]
fn only_up_touches_the_management_vm_and_no_two_vms_start_with_one_address() {
    let text = edited(include_str!("../../../labs/empty-host.yaml"), "{pve: 9000}", "{pve: 9000, b: 9001}");
    let text = edited(&text, "    pve: {", "    b: {storage: local-lvm}\n    pve: {");
    let text = &text[..text.find("clusters:").unwrap()];
    let mut world = World::default();
    world.proxmox = Some(world::Proxmox::new(&["pve", "b"]));
    let (plain, dry_runs) = (desired(text), &DryRuns::new());
    let up = &Desired { makes_management: true, ..plain.clone() };
    let broken = |world: &World, desired: &Desired, plan: &Plan| {
        let world::View { live, attachments, now } = &world.view(desired);
        let inputs = Inputs { desired, live, attachments, dry_runs, is_file_changing: false, now: *now };
        invariants(&verify::violations(&inputs, plan))
    };
    let plan = world.plan(up);
    assert_eq!((plan.steps.len(), world.plan(&plain).steps.len(), broken(&world, up, &plan)), (3, 2, vec![]));
    assert_eq!(broken(&world, &plain, &plan), [Invariant::ManagementIsKept]);
    let mut unordered = plan.clone();
    step(&mut unordered, "build 9000").after.clear();
    assert_eq!(broken(&world, up, &unordered), [Invariant::ManagementIsKept]);
    // Then the bakes may no longer borrow its address, and its VMID is somebody else's.
    world.proxmox_mut().add_guest(900, "pve", 1024);
    assert_eq!(broken(&world, up, &plan), [Invariant::OnlyOurs, Invariant::ManagementIsKept]);
}

#[test]
fn a_secret_needs_its_own_content_and_its_set() {
    let with_file = edited(HOMELAB, "    controlPlane:\n", "    manifests: a-1\n    controlPlane:\n");
    let mut world = running(HOMELAB, &[]);
    let secret = world.plan(&desired(&with_file)).steps.into_iter().find(|step| step.writes(Kind::Secret)).unwrap();
    let create = format!("create {}", secret.name);
    assert_eq!(broken_by(&world, &with_file, &create, |_| {}), []);
    assert_eq!(broken_by(&world, &with_file, &create, |step| step.after.clear()), [Invariant::EntriesAreRecorded]);
    let empty = |step: &mut Step| {
        let Work::Kubernetes(_, Write::Apply(apply)) = &mut step.work else { panic!() };
        apply.payload = None;
    };
    assert_eq!(broken_by(&world, &with_file, &create, empty), [Invariant::EntriesAreRecorded]);

    for object in desired(&with_file).objects.iter().filter(|object| object.key.name.starts_with("lab1-manifests")) {
        world.create(&object.key, &object.body);
    }
    assert_eq!(broken_by(&world, HOMELAB, "delete lab1-manifests", |_| {}), []);
    assert_eq!(
        broken_by(&world, HOMELAB, "delete lab1-manifests", |step| step.after.clear()),
        [Invariant::EntriesAreRecorded]
    );
}

#[test]
fn load_balancer_addresses_go_only_under_removed() {
    let world =
        running(&edited(HOMELAB, "bridge: vmbr0", "loadBalancer: {addresses: 192.0.2.200}\n      bridge: vmbr0"), &[]);
    let removed = format!("{HOMELAB}removed: [clusters.lab1.network.loadBalancer]\n");
    let secret = format!("delete {}", world.all(Kind::Secret).next().unwrap().key.name);
    for (id, broken) in [("update lab1", Invariant::RemovalIsMeant), (&secret, Invariant::OmissionHoldsLosses)] {
        assert!(broken_by(&world, HOMELAB, id, unblock).contains(&broken), "{id}");
        assert_eq!(broken_by(&world, &removed, id, |_| {}), []);
    }
}

const CHART: &str = "repo: 'https://example.org', chart: x, version: '1'";

/// A converged lab with these keys on one attached cluster, whose owner runs an autoscaler.
fn attached(keys: &str) -> (World, String) {
    let text = format!("version: 1\nname: fleet\nattached:\n  k: {{namespace: fleet, {keys}}}\n");
    let mut world = World::default();
    world.add_attached("k", world::AttachedForm::Deployments);
    world.install_owners_autoscaler("k");
    world.converge(&desired(&text));
    (world, text)
}

#[test]
fn a_second_copy_of_a_chart_is_refused() {
    let text = format!("{HOMELAB}    addons: {{a: {{{CHART}}}}}\n");
    let (world, renamed) = (running(&text, &[]), edited(&text, "{a: ", "{b: "));
    assert_eq!(broken_by(&world, &renamed, "create lab1-b", unblock), [Invariant::InstallsAreSound]);
}

#[test]
fn an_attached_clusters_addon_and_label_go_only_when_meant_and_in_order() {
    let (world, text) = attached(&format!("autoscaler: {{existing: true}}, addons: {{a: {{{CHART}}}}}"));
    let omitted = edited(&text, &format!(", addons: {{a: {{{CHART}}}}}"), "");
    let broken = broken_by(&world, &omitted, "delete k-a", unblock);
    assert_eq!(broken, [Invariant::RemovalIsMeant, Invariant::OmissionHoldsLosses]);
    let removed = format!("{omitted}removed: [attached.k.addons.a]\n");
    assert_eq!(broken_by(&world, &removed, "update k#metadata.labels", unblock), [Invariant::InstallsAreSound]);
}

#[test]
fn only_the_placement_of_an_owners_autoscaler_is_patched() {
    let (world, text) = attached("autoscaler: {existing: true, nodeSelector: {tier: a}}");
    let broken = broken_by(&world, &edited(&text, "tier: a", "tier: b"), "update #placement", |step| {
        let Work::Kubernetes(_, Write::Patch(patch)) = &mut step.work else { panic!("no patch") };
        std::sync::Arc::make_mut(&mut patch.body)["spec"]["template"]["spec"]["containers"] = json!([]);
    });
    assert_eq!(broken, [Invariant::InstallsAreSound]);
}

#[test]
fn a_member_is_not_replaced_while_another_is_on_a_host_that_is_called_lost() {
    let spread = |text: &str| edited(text, "nodes: h1, cores", "nodes: [h1, h2, h3], replicas: 3, cores");
    let mut world = on_three_hosts();
    world.converge(&desired(&spread(THREE_HOSTS)));
    let is_on_h3 =
        |machine: &&world::Machine| machine.group.kind == Kind::KubeadmControlPlane && machine.host() == Some("h3");
    let target = world.machines.iter().find(is_on_h3).unwrap().name.clone();
    let replacement = Some(crate::model::desired::Replacement { target, at: world.now() });
    let plan = world.plan(&Desired { replacement, ..desired(&spread(&without_h2())) });
    let deletion = plan.steps.iter().find(|step| step.writes(Kind::Machine)).unwrap();
    assert_eq!(deletion.gate().held(), Some(&crate::model::plan::Blocker::EtcdQuorum { left: 1, of: 3 }));
}
