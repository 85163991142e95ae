//! The manifest beside the live objects of one namespace.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::autoscalers::Autoscalers;
use crate::base::path::Path;
use crate::model::attached::{INSTALL_KINDS, is_attached};
use crate::model::capi::{Machine, MachineIndex, named_templates};
use crate::model::desired::Desired;
use crate::model::host_list::HostList;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{DryRuns, Live, LiveObject, Verdict};
use crate::model::marks;
use crate::model::proxmox::Observation;
use crate::plan::inputs::Inputs;

/// Clones share the indexes.
#[derive(Clone)]
pub struct Scope<'a> {
    pub desired: &'a Desired,
    pub live: &'a Live,
    pub machines: Rc<MachineIndex<'a>>,
    pub now: Timestamp,
    pub autoscalers: Rc<Autoscalers<'a>>,
    /// The MachineDeployments, the Machines and what installs something, by the name of their cluster.
    members: Rc<HashMap<&'a str, Vec<&'a LiveObject>>>,
    dry_runs: &'a DryRuns,
    /// The objects with this lab's mark, by the path of the built cluster that they belong to.
    marked: Rc<BTreeMap<Path, Vec<&'a LiveObject>>>,
}

impl<'a> Scope<'a> {
    pub fn new(inputs: &Inputs<'a>, live: &'a Live) -> Self {
        let Inputs { desired, dry_runs, now, .. } = *inputs;
        let mut marked: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let objects = Kind::owned().flat_map(|kind| live.all(kind));
        for object in objects.filter(|live| live.belongs_to(&desired.lab) && live.key.namespace == desired.namespace) {
            let path = path_of(object);
            if !is_attached(&path) {
                marked.entry(path.truncated(2)).or_default().push(object);
            }
        }
        let mut members: HashMap<_, Vec<_>> = HashMap::new();
        for object in
            [Kind::MachineDeployment, Kind::Machine].into_iter().chain(INSTALL_KINDS).flat_map(|kind| live.all(kind))
        {
            let cluster = object.text("/spec/clusterName").or(object.label(marks::CLUSTER_NAME));
            cluster.into_iter().for_each(|cluster| members.entry(cluster).or_default().push(object));
        }
        let (machines, autoscalers) = (MachineIndex::new(live).into(), Autoscalers::new(live).into());
        Self { desired, live, dry_runs, now, machines, autoscalers, members: members.into(), marked: marked.into() }
    }

    /// A cluster's MachineDeployments, Machines or objects of one of `INSTALL_KINDS`, whoever made them.
    pub fn members(&self, kind: Kind, cluster: &str) -> impl Iterator<Item = &'a LiveObject> {
        self.members.get(cluster).into_iter().flatten().copied().filter(move |object| object.key.kind == kind)
    }

    /// In the lab's namespace.
    pub fn key(&self, kind: Kind, name: &str) -> ObjectKey {
        ObjectKey::new(kind, &self.desired.namespace, name)
    }

    pub fn find(&self, key: &ObjectKey) -> Option<&'a LiveObject> {
        self.live.get(key).present()
    }

    pub fn proxmox(&self) -> Option<&'a Observation> {
        self.live.proxmox.observed()
    }

    /// Whether a machine's VM is on a host that the manifest says is dead.
    pub fn is_on_lost_host(&self, machine: &Machine) -> bool {
        self.lost_host(machine).is_some()
    }

    /// Once CAPMOX is deleting a VM, it asks only the host that it knew, even if the VM has moved since.
    pub fn lost_host(&self, machine: &Machine) -> Option<&'a str> {
        let awaited = machine.node().filter(|_| machine.infrastructure.is_some_and(LiveObject::is_terminating));
        let lost = &self.desired.proxmox.as_ref()?.lost;
        machine.host(self.proxmox()).into_iter().chain(awaited).find_map(|node| lost.get(node)).map(String::as_str)
    }

    /// The lost hosts on which a live group's machine template may place machines.
    pub fn lost_hosts_of(&self, group: &LiveObject) -> Vec<&'a str> {
        let templates = named_templates(&group.key, &group.body).filter_map(|key| self.find(&key));
        let nodes = templates.flat_map(|template| template.items("/spec/template/spec/allowedNodes"));
        nodes.filter_map(Value::as_str).filter(|node| self.desired.is_lost(node)).collect()
    }

    /// The hosts of a live control plane, if it is spread.
    pub fn host_list(&self, control_plane: &LiveObject) -> Option<HostList> {
        named_templates(&control_plane.key, &control_plane.body).find_map(|key| HostList::of(&self.find(&key)?.body))
    }

    /// The built clusters that have any object with this lab's mark.
    pub fn cluster_paths(&self) -> impl Iterator<Item = &Path> {
        self.marked.keys()
    }

    /// In the order of their kinds.
    pub fn marked_in(&self, cluster: &Path) -> &[&'a LiveObject] {
        self.marked.get(cluster).map_or(&[], Vec::as_slice)
    }

    /// Why a fact about these kinds is missing. An offline plan lacks many, and waits for none.
    pub fn failure(&self, kinds: &[Kind]) -> Option<&'a str> {
        self.live.failure(kinds).filter(|_| !self.live.is_offline())
    }

    /// What the API server said to exactly this write, on the object as it is now.
    pub fn verdict(&self, key: &ObjectKey, body: &Arc<Value>) -> Option<&'a Verdict> {
        let (dry_run, version) = (self.dry_runs.get(key)?, self.find(key).map(LiveObject::resource_version));
        (dry_run.resource_version.as_deref() == version && dry_run.body == *body).then_some(&dry_run.verdict)
    }
}

/// The manifest path of one of our live objects, or that of its cluster if the annotation was lost.
pub fn path_of(object: &LiveObject) -> Path {
    let fallback = || Path::parse("clusters").join(object.label(marks::CLUSTER_NAME).unwrap_or(&object.key.name));
    object.recorded_path().filter(|path| path.segments().len() >= 2).unwrap_or_else(fallback)
}
