//! The writes of a restore, in stages. Only the first stage that has any is run, and then all is planned again.
//!
//! An object is created without owners, and linked to them once they exist. So no write names a UID of the old
//! management cluster, for which the garbage collector would delete the object, and CAPMOX its VM.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::compare::{Comparison, Scene};
use super::graph::Keys;
use super::left_out::LeftOut;
use super::reserve;
use super::select::secrets_of_watch;
use crate::base::json::{items, text};
use crate::model::abandoned::AbandonedVm;
use crate::model::backup::{Backup, Reservation, RestoreMark};
use crate::model::capi::Machine;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::pause::Pause;
use crate::model::restore::{ClusterPlan, ClusterState, MachineMatch, Write};

const IGNORE_A_PAUSE: [Kind; 5] =
    [Kind::HelmChartProxy, Kind::ServiceAccount, Kind::Role, Kind::RoleBinding, Kind::Deployment];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Create,
    Link,
    /// Statuses and reservations. An IP pool refuses to be linked once an address outside its ranges names it.
    Complete,
    /// Of what an earlier attempt restored and is now left out, and of spent reservations.
    Discard,
    Finish,
    /// Add-ons and the autoscaler, which ignore a pause.
    CreateLast,
}

pub struct Writes<'a> {
    scene: &'a Scene<'a>,
    all: BTreeMap<(Stage, ObjectKey), Write>,
}

impl<'a> Writes<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self { scene, all: BTreeMap::new() }
    }

    pub fn creates(&self, kind: Kind) -> bool {
        self.all.iter().any(|((_, key), write)| key.kind == kind && matches!(write, Write::Create(_)))
    }

    pub fn next(self) -> Vec<(ObjectKey, Write)> {
        let first = self.all.keys().next().map(|(stage, _)| *stage);
        let writes = self.all.into_iter().filter(|((stage, _), _)| Some(*stage) == first);
        let mut writes: Vec<_> = writes.map(|((_, key), write)| (key, write)).collect();
        // Cluster API removes the oldest machine first, so their order is kept as far as whole seconds allow.
        let made = |key: &ObjectKey| self.scene.graph.find(key).and_then(|it| it.text("/metadata/creationTimestamp"));
        writes.sort_by_key(|(key, _)| (Backup::KINDS.iter().position(|kind| *kind == key.kind), made(key)));
        writes
    }

    fn live(&self, key: &ObjectKey) -> Option<&'a LiveObject> {
        self.scene.inputs.live.get(key).present()
    }

    fn add(&mut self, stage: Stage, key: &ObjectKey, write: Write) {
        self.all.insert((stage, key.clone()), write);
    }

    /// Returns how many objects it creates.
    pub fn add_cluster(&mut self, found: &Comparison<'a>, planned: &ClusterPlan) -> usize {
        let (graph, lab) = (&self.scene.graph, &self.scene.inputs.backup.lab);
        let acts_when_paused = |saved: &&LiveObject| saved.belongs_to(lab) && IGNORE_A_PAUSE.contains(&saved.key.kind);
        let (last, first): (Vec<_>, Vec<_>) =
            found.keys.iter().filter_map(|key| graph.find(key)).partition(acts_when_paused);
        let last: Vec<_> = last.into_iter().filter(|saved| self.is_as_declared(saved)).collect();
        let mut creates = 0;
        match planned.state {
            ClusterState::Present | ClusterState::Gone => return 0,
            ClusterState::Restored if self.live(&found.cluster.key).is_some_and(LiveObject::is_paused) => return 0,
            ClusterState::Restored => {
                return last.iter().filter(|saved| self.restore(saved, Stage::CreateLast, None)).count();
            }
            ClusterState::Absent | ClusterState::Unfinished => {}
        }

        let LeftOut { keys: left_out, abandoned } = LeftOut::of(graph, found);
        for saved in first {
            if !left_out.contains(&saved.key) {
                creates += usize::from(self.restore(saved, Stage::Create, abandoned.get(&saved.key)));
            } else if let Some(live) = self.live(&saved.key).filter(|live| Reservation::of(live).is_none()) {
                self.discard(live);
            }
        }
        found.machines.iter().filter(|(_, it)| it.restored).for_each(|(machine, it)| self.add_status(machine, it));
        self.add_locations(found);
        for (key, body) in reserve::missing(self.scene, found) {
            self.add(Stage::Complete, &key, Write::Create(body));
            creates += 1;
        }
        if planned.holds.is_empty() {
            self.finish(found.cluster);
            creates +=
                last.iter().filter(|saved| !planned.was_paused && self.restore(saved, Stage::CreateLast, None)).count();
        }
        creates
    }

    /// An older add-on would roll its chart back, so only what `apply` would write too is restored.
    fn is_as_declared(&self, saved: &LiveObject) -> bool {
        let mut declared = self.scene.inputs.desired.iter().flat_map(|desired| &desired.objects);
        declared.any(|object| object.key == saved.key && Some(object.hash()) == saved.annotation(marks::HASH))
    }

    /// What belongs to no cluster: the Secrets of `watch`, and the addresses of abandoned VMs. Returns what it creates.
    pub fn add_rest(&mut self, clusters: &[ClusterPlan]) -> Vec<String> {
        let (graph, backup) = (&self.scene.graph, self.scene.inputs.backup);
        let is_here = |name: &str| {
            let states = [ClusterState::Present, ClusterState::Restored];
            clusters.iter().any(|cluster| cluster.name == name && states.contains(&cluster.state))
        };
        let mut keys = Keys::from(secrets_of_watch(&backup.lab, &backup.namespace));
        for (vm, claims) in AbandonedVm::all(&backup.objects, &backup.lab) {
            if self.scene.abandoned.contains(&vm) && !is_here(&vm.cluster) {
                keys.extend(graph.below(claims.into_iter().filter(|claim| graph.address_of(claim).is_some())));
            }
        }
        let mut created = Vec::new();
        for saved in keys.iter().filter_map(|key| graph.find(key)) {
            // It may have been listed as left out of its cluster.
            self.all.remove(&(Stage::Discard, saved.key.clone()));
            created.extend(self.restore(saved, Stage::Create, None).then(|| saved.key.to_string()));
        }
        created
    }

    /// Creates or links an object, and says whether that adds a create. One that was there before is left as it is.
    fn restore(&mut self, saved: &LiveObject, stage: Stage, abandoned: Option<&AbandonedVm>) -> bool {
        // Clusters can share an object.
        let is_planned = self.all.contains_key(&(stage, saved.key.clone()));
        match self.live(&saved.key) {
            None => self.add(stage, &saved.key, Write::Create(self.body(saved, abandoned))),
            Some(live) if live.annotation(marks::UNLINKED).is_some() => {
                self.add(Stage::Link, &saved.key, Write::Patch(self.link(saved, live, abandoned)));
            }
            Some(_) => {}
        }
        self.live(&saved.key).is_none() && !is_planned
    }

    fn body(&self, saved: &LiveObject, abandoned: Option<&AbandonedVm>) -> Value {
        let mut body = saved.body.clone();
        body.as_object_mut().map(|fields| fields.remove("status"));
        let kept = ["name", "namespace", "labels", "annotations", "finalizers"].into_iter();
        body["metadata"] = kept.filter_map(|key| Some((key, saved.body["metadata"].get(key)?.clone()))).collect();
        let mut edits = json!({"metadata": {"annotations": {marks::UNLINKED: ""}}});
        self.note_abandoned(&mut edits, abandoned);
        if saved.key.kind == Kind::Cluster {
            edits["spec"] = json!({"paused": true});
            edits["metadata"]["annotations"][marks::PAUSE] = Value::Null;
            edits["metadata"]["annotations"][marks::RESTORE] = self.mark(false);
        }
        json_patch::merge(&mut body, &edits);
        body
    }

    fn mark(&self, finished: bool) -> Value {
        json!(RestoreMark { backup: self.scene.inputs.backup.taken_at, finished }).to_string().into()
    }

    /// A create gives every field to its manager, and a later apply could then remove none.
    fn link(&self, saved: &LiveObject, live: &LiveObject, abandoned: Option<&AbandonedVm>) -> Value {
        let renewed = |reference: &Value| {
            let owner = self.live(&self.scene.graph.with_uid(text(&reference["uid"]))?.key)?;
            let mut reference = reference.clone();
            reference["uid"] = owner.uid().into();
            (!owner.is_terminating()).then_some(reference)
        };
        let owners = saved.items("/metadata/ownerReferences").iter().filter(|_| abandoned.is_none());
        let managers = saved.items("/metadata/managedFields").iter().filter(|entry| entry["subresource"] != "status");
        let mut managers: Vec<Value> = managers.cloned().collect();
        // An empty list would be ignored.
        managers.extend(managers.is_empty().then(|| json!({})));
        let mut patch = json!({"metadata": {
            "uid": live.uid(),
            "annotations": {marks::UNLINKED: null},
            "ownerReferences": Vec::from_iter(owners.filter_map(renewed)),
            "managedFields": managers,
        }});
        // Its host may have been lost since it was created.
        self.note_abandoned(&mut patch, abandoned);
        patch
    }

    fn note_abandoned(&self, claim: &mut Value, abandoned: Option<&AbandonedVm>) {
        if let Some(vm) = abandoned {
            claim["metadata"]["labels"] = json!({marks::LAB: self.scene.inputs.backup.lab});
            claim["metadata"]["annotations"][marks::ABANDONED] = vm.to_text().into();
        }
    }

    /// Without its status CAPMOX would forget the addresses. A task that Proxmox has forgotten would block it for good.
    fn add_status(&mut self, machine: &Machine, it: &MachineMatch) {
        let Some((saved, live)) = machine.infrastructure.and_then(|saved| Some((saved, self.live(&saved.key)?))) else {
            return;
        };
        let now = &live.body["status"];
        if now["initialization"]["provisioned"] != true || now["proxmoxNode"] != json!(it.node) {
            let mut status = saved.body["status"].clone();
            json_patch::merge(&mut status, &json!({"taskRef": null, "retryAfter": null, "proxmoxNode": it.node}));
            self.add(
                Stage::Complete,
                &saved.key,
                Write::Status(json!({"metadata": {"uid": live.uid()}, "status": status})),
            );
        }
    }

    /// CAPMOX spreads new machines by these.
    fn add_locations(&mut self, found: &Comparison) {
        let Some(key) = found.keys.iter().find(|key| key.kind == Kind::ProxmoxCluster) else { return };
        let Some((saved, live)) = self.scene.graph.find(key).zip(self.live(key)) else { return };
        let current = |location: &Value| {
            let is_its =
                |machine: &Machine| machine.infrastructure.is_some_and(|it| location["machine"]["name"] == it.key.name);
            let (_, it) = found.machines.iter().find(|(machine, it)| it.restored && is_its(machine))?;
            let mut location = location.clone();
            location["node"] = json!(it.node);
            Some(location)
        };
        let mut changed = Map::new();
        for role in ["controlPlane", "workers"] {
            let [before, now] = [saved, live].map(|object| items(&object.body["status"]["nodeLocations"][role]));
            let wanted: Vec<Value> = before.iter().filter_map(current).collect();
            changed.extend((wanted != now).then(|| (role.to_owned(), wanted.into())));
        }
        if !changed.is_empty() {
            let patch = json!({"metadata": {"uid": live.uid()}, "status": {"nodeLocations": changed}});
            self.add(Stage::Complete, key, Write::Status(patch));
        }
    }

    /// Frees the reserved addresses whose VM is gone, or has its machine back, and returns them.
    pub fn add_releases(&mut self) -> Vec<String> {
        let is_staying = |machine: &LiveObject| !self.all.contains_key(&(Stage::Discard, machine.key.clone()));
        let spent = reserve::spent(&self.scene.inputs, is_staying);
        spent.iter().for_each(|address| self.discard(address));
        spent.iter().filter_map(|address| address.text("/spec/address").map(str::to_owned)).collect()
    }

    fn discard(&mut self, live: &LiveObject) {
        self.add(Stage::Discard, &live.key, Write::Discard(live.uid().to_owned()));
    }

    /// A cluster that was paused when the backup was taken gets that pause back.
    fn finish(&mut self, saved: &LiveObject) {
        let Some(live) = self.live(&saved.key) else { return };
        let generation = live.body["metadata"]["generation"].as_u64().unwrap_or_default();
        let pause = Pause::of(saved).map(|pause| json!(Pause { generation, ..pause }).to_string());
        let patch = json!({
            "metadata": {
                "resourceVersion": live.resource_version(),
                "annotations": {marks::RESTORE: self.mark(true), marks::PAUSE: pause},
            },
            "spec": {"paused": (saved.body["spec"]["paused"] == true).then_some(true)},
        });
        self.add(Stage::Finish, &saved.key, Write::Patch(patch));
    }
}
