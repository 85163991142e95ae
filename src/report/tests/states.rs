//! The hard states, each with what must be said of it.

use std::sync::{Arc, LazyLock};

use jiff::SignedDuration;
use serde_json::json;

use super::Scene;
use crate::base::samples::{HOMELAB, edited};
use crate::manifest::Lab;
use crate::model::entry;
use crate::model::kind::Kind;
use crate::model::live::{DeletedVm, LiveObject};
use crate::model::outcome::WatchState;
use crate::model::record::{LastBackup, Record, RevisionStatus};
use crate::model::revision::Revision;
use crate::plan::tests::desired;
use crate::plan::tests::world::{Proxmox, World};
use crate::report::outline::gauges;

const ON_2: &str = "lab1-workers-pv1-2";

fn manifest() -> String {
    edited(HOMELAB, "    copyFrom: pv1-1\n", "")
}

fn revision(digit: &str, subject: &str) -> Revision {
    Revision { id: digit.repeat(40), subject: Some(subject.into()) }
}

/// The reference lab beside another guest, with a worker on pv1-1 and two on pv1-2. A third host keeps the quorum.
fn running() -> Scene {
    static SCENE: LazyLock<Scene> = LazyLock::new(|| {
        let (mut world, desired) = (World::default(), Arc::new(desired(&manifest())));
        world.proxmox = Some(Proxmox::new(&["pv1-1", "pv1-2", "spare"]));
        world.proxmox_mut().add_template(101, "pv1-1", true);
        world.proxmox_mut().add_template(9101, "pv1-2", true);
        world.proxmox_mut().add_guest(200, "pv1-1", 12 * 1024);
        world.proxmox_mut().pools.insert("lab1".into());
        world.converge(&desired);
        [("lab1-workers-pv1-1", 1), (ON_2, 2)].into_iter().for_each(|(group, count)| world.scale(group, count));
        world.settle();
        let deployment = world.key(Kind::Deployment, "lab1-autoscaler");
        world.objects.get_mut(&deployment).unwrap().body["status"]["availableReplicas"] = json!(1);

        let backup = Some(LastBackup { at: Some(world.now()), failure: None });
        let (mut record, accepted) = (Record { backup, ..Record::default() }, revision("a", "Add a second host"));
        record.accept(&accepted, world.now());
        record.set_status(RevisionStatus::Converged, None, world.now());
        let watch = WatchState { accepted: Some(accepted), record: Arc::new(record), ..WatchState::default() };
        Scene {
            world,
            desired,
            watch,
            old_look: None,
            deleted_vms: Vec::new(),
            binding: None,
            elapsed: SignedDuration::from_mins(15),
        }
    });
    SCENE.clone()
}

impl Scene {
    fn edit(&mut self, from: &str, to: &str) {
        self.desired = Arc::new(desired(&edited(&manifest(), from, to)));
    }

    fn keep_look(&mut self) {
        self.old_look = Some(self.world.view(&self.desired).live.proxmox);
    }

    fn pause(&mut self) {
        self.world.patch(&self.world.key(Kind::Cluster, "lab1"), &json!({"spec": {"paused": true}}));
    }
}

#[test]
fn a_healthy_lab() {
    let shown = running().show("healthy");
    shown.page_says("converged").page_says("machines ready 4 / 4 hosts online 2 / 2 last backup 15 min ago");
    shown.both_say("18 of 128 GiB").both_say("autoscaler v1.35.2 running").both_say("4 of 20 addresses");
    assert_eq!((shown.metric("needs_attention"), shown.metric("stray_vms")), (Some(0), Some(0)));
}

#[test]
fn a_rollout_and_then_a_machine_that_is_stuck_in_it() {
    let mut scene = running();
    scene.edit("memory: 2Gi", "memory: 3Gi");
    scene.world.is_join_broken = true;
    scene.world.apply(&scene.desired);
    let later = std::mem::replace(&mut scene.elapsed, SignedDuration::ZERO);
    scene.show("rollout").page_says("rolling out: 2 old machines left").page_lacks("stuck");

    scene.elapsed = later;
    let shown = scene.show("stuck");
    shown.page_says("needs attention").page_says("1 machine stuck, with 2 old machines left").page_lacks("rolling out");
    shown.both_say("describe machine lab1-workers-pv1-2");
    assert_eq!(shown.metric("needs_attention"), Some(1));
}

#[test]
fn a_vm_with_the_labs_tag_and_no_machine() {
    let mut scene = running();
    scene.world.machines.retain(|machine| machine.group.name != "lab1-workers-pv1-1");
    scene.world.scale("lab1-workers-pv1-1", 0);
    let shown = scene.show("stray");
    shown.both_say("tagged for lab1").both_say("18 of 128 GiB").page_says("2 GiB no Machine");
    assert_eq!(shown.metric("stray_vms"), Some(1));
}

#[test]
fn vms_that_were_deleted_and_made_since_the_last_look() {
    let mut scene = running();
    scene.keep_look();
    let old = scene.world.machines.iter().filter(|machine| machine.group.name == ON_2);
    let old: Vec<_> = old.map(|machine| (machine.named_vmid.unwrap(), machine.name.clone())).collect();
    scene.world.scale(ON_2, 0);
    scene.world.settle();
    // It takes the VMID of one that has gone, on the other host.
    scene.world.scale("lab1-workers-pv1-1", 2);
    scene.world.settle();
    scene.elapsed = SignedDuration::ZERO;
    scene.deleted_vms = old.into_iter().map(|(vmid, name)| DeletedVm { vmid, name, at: scene.now() }).collect();
    let shown = scene.show("just-deleted");
    shown.both_say("20 of 128 GiB").page_says("pv1-2 online 0 of 128 GiB 26 GiB at full scale No VMs");
}

#[test]
fn an_overcommit() {
    let mut scene = running();
    scene.edit("proxmox:\n", "proxmox:\n  memoryOvercommit: 150%\n");
    scene.show("overcommit").page_says("18 of 192 GiB 32 GiB at full scale").page_says("128 GiB installed");
}

#[test]
fn a_host_that_goes_down_during_a_pause() {
    let mut scene = running();
    scene.pause();
    scene.show("paused").page_says("HEAD:lab.yaml paused");
    // The Machines still say that they are available.
    let machines = scene.world.machines.clone();
    scene.world.set_online("pv1-2", false);
    scene.world.machines = machines;
    let shown = scene.show("host-offline");
    shown.page_says("machines ready 2 / 4 hosts online 1 / 2").page_says("pv1-2 offline Memory unknown");
    shown.both_say("bring pv1-2 back, and only then end the pause of lab1").page_says("down workers");

    let gauge = |scene: &Scene| gauges(&scene.world.plan(&scene.desired).capacity).swap_remove(1).figures;
    assert_eq!(gauge(&scene), "offline, and needs 24 + 2 surge GiB");
    scene.edit("pv1-2: {storage: local-lvm}", "pv1-2: {storage: local-lvm, lost: true}");
    scene.show("host-lost").page_says("pv1-2 offline, lost");
    assert_eq!(gauge(&scene), "offline");
}

#[test]
fn a_vm_that_is_switched_off_during_a_pause() {
    let mut scene = running();
    scene.pause();
    let vmid = scene.world.machines.last().unwrap().named_vmid.unwrap();
    scene.world.proxmox_mut().guests.get_mut(&vmid).unwrap().is_running = false;
    let shown = scene.show("vm-off");
    shown.both_say(&format!("qm start {vmid}")).page_says("machines ready 3 / 4");
}

#[test]
fn all_of_proxmox_down() {
    let mut scene = running();
    scene.world.proxmox_mut().is_unreachable = true;
    let shown = scene.show("proxmox-down");
    shown.page_says("cannot read Proxmox").both_say("Proxmox does not answer").page_says("hosts online ? / 2");
    shown.page_lacks("No VMs").page_lacks("failed").page_lacks("error").page_lacks("0 GiB");
    assert_eq!((shown.metric(r#"readable{server="proxmox"}"#), shown.metric("stray_vms")), (Some(0), None));
}

#[test]
fn kubernetes_down() {
    let mut scene = running();
    scene.world.unreadable = Kind::owned().chain(Kind::DERIVED).collect();
    let shown = scene.show("kubernetes-down");
    shown.page_says("cannot read Kubernetes").page_says("machines ready ?").page_lacks("no Machine");
    assert_eq!(shown.metric(r#"readable{server="kubernetes"}"#), Some(0));
    // Our own VMs would count as other guests.
    shown.page_lacks("at full scale");
    assert!(shown.text.contains("18 of 128 GiB machines unknown") && !shown.text.contains("has errors"));
}

#[test]
fn a_refused_commit_whose_text_is_markup() {
    let (mut scene, markup) = (running(), r#"<img src=x onerror="alert(1)">"#);
    let (refused, now) = (revision("b", markup), scene.now());
    let findings = Lab::parse("lab.yaml", format!("{HOMELAB}{markup}: 1\n")).err().unwrap();
    Arc::make_mut(&mut scene.watch.record).refuse(&refused, &findings[0].to_string(), now);
    scene.watch.refused = Some((refused, findings));
    scene.world.proxmox_mut().guests.get_mut(&200).unwrap().vm.name = Some(markup.into());
    let shown = scene.show("refused");
    shown.page_says(r#"aaaaaaa "Add a second host" is still enforced"#).both_say(markup);
    assert!(shown.text.contains(r#"accepted aaaaaaa "Add a second host" converged"#), "{}", shown.text);
    assert!(!shown.html.contains("<img src=x"));
}

#[test]
fn a_cluster_that_has_left_the_file() {
    let mut scene = running();
    scene.desired = Arc::new(desired(&format!("{}clusters: {{}}\n", manifest().split("clusters:").next().unwrap())));
    scene.show("undeclared").both_say("it is no longer in the file").page_says("Held: lab1");
}

#[test]
fn what_runs_for_a_cluster_has_failed() {
    let mut scene = running();
    scene.world.age_certificates(50);
    let unready = json!({"type": "Ready", "status": "False", "message": "the chart is not found"});
    let failed = json!({"conditions": [unready], "availableReplicas": 0});
    for object in scene.world.objects.values_mut() {
        if [Kind::Deployment, Kind::HelmChartProxy].contains(&object.key.kind) {
            json_patch::merge(&mut object.body["status"], &failed);
        }
    }
    Arc::make_mut(&mut scene.watch.record).backup.as_mut().unwrap().failure = Some("the disk is full".into());
    let shown = scene.show("services");
    shown.both_say("not ready: the chart is not found").both_say("not running: its Deployment has no available pod");
    shown.page_says("Not ready lab1 / autoscaler : not running");
    shown.both_say("certificates-expiring").both_say("the disk is full");
}

#[test]
fn manifests_that_are_applied_have_failed_wait_or_are_missing() {
    let mut scene = running();
    let keys = "    manifests: [apps, storage, team]\n    resources: [{secret: extra}]\n    pools:\n";
    scene.edit("    pools:\n", keys);
    scene.world.converge(&scene.desired);
    let set = scene.world.find(Kind::ClusterResourceSet, &entry::set_name("lab1")).unwrap();
    let noted = entry::Record::all(set).into_iter().zip([true, false]);
    let noted = noted.map(
        |((name, record), applied)| json!({"kind": "Secret", "name": name, "hash": record.hash, "applied": applied}),
    );
    let other = scene.world.all(Kind::ClusterResourceSet).find(|other| other.key != set.key).unwrap();
    let bindings = json!([
        {"clusterResourceSetName": set.key.name, "resources": noted.collect::<Vec<_>>()},
        {"clusterResourceSetName": other.key.name, "resources": []},
    ]);
    let key = set.key.sibling(Kind::ClusterResourceSetBinding, "lab1");
    scene.binding = Some(LiveObject::new(key, json!({"spec": {"bindings": bindings}})));
    let other = other.key.clone();
    let other = &mut scene.world.objects.get_mut(&other).unwrap().body;
    let generation = other["metadata"]["generation"].clone();
    other["status"]["conditions"] =
        json!([{"type": "ResourcesApplied", "status": "True", "observedGeneration": generation}]);

    let shown = scene.show("manifests");
    shown.both_say("manifests 1 of 4 applied").both_say("storage.yaml failed").both_say("team.yaml pending");
    shown
        .both_say("Secret extra missing")
        .both_say("logs deployment/capi-controller-manager")
        .page_says("needs attention");
    assert_eq!(shown.metric(r#"problems{code="manifest-unapplied",urgent="true"}"#), Some(2));
}
