//! The world as labform reads it. Copying JSON is slow without optimisation, so a view copies only what has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::group::Shape;
use super::machine_objects::set_name;
use super::{ATTACHED_NAMESPACE, World};
use crate::model::attached::Attachments;
use crate::model::desired::Desired;
use crate::model::entry;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::marks;
use crate::model::proxmox::ProxmoxState;

pub struct View {
    pub live: Live,
    pub attachments: Attachments,
    pub now: Timestamp,
}

impl Default for View {
    fn default() -> Self {
        let attachments = Attachments { home: Live::of(BTreeMap::new()), namespaces: BTreeMap::new() };
        Self { live: Live::of(BTreeMap::new()), attachments, now: Timestamp::UNIX_EPOCH }
    }
}

impl View {
    pub fn refresh(&mut self, world: &World, desired: &Desired) {
        self.now = world.now();
        for kind in Kind::owned().chain(Kind::DERIVED).chain([Kind::IpAddressClaim]) {
            let is_global = matches!(kind, Kind::ProxmoxCluster | Kind::Deployment | Kind::ProxmoxMachineTemplate);
            world.list(kind, Some(&*desired.namespace).filter(|_| !is_global), &mut self.live);
        }
        add_records(&desired.lab, &mut self.live);
        self.live.proxmox = Arc::new(world.proxmox.as_ref().map_or(ProxmoxState::Unused, |pve| pve.observe(desired)));

        world.list(Kind::ConfigMap, Some(&desired.namespace), &mut self.attachments.home);
        if desired.attached.is_empty() && self.attachments.records().next().is_none() {
            return self.attachments.namespaces.clear();
        }
        let listed =
            self.attachments.namespaces.entry(ATTACHED_NAMESPACE.into()).or_insert_with(|| Live::of(BTreeMap::new()));
        Kind::FOR_ATTACHED
            .into_iter()
            .chain([Kind::Secret])
            .for_each(|kind| world.list(kind, Some(ATTACHED_NAMESPACE), listed));
        add_records(&desired.lab, listed);
    }
}

/// As the client does, it looks for Secrets only beside a set.
fn add_records(lab: &str, live: &mut Live) {
    let Some(Listing::Listed(listed)) = live.listings.remove(&Kind::Secret) else { return };
    if live.failure(&[Kind::ClusterResourceSet]).is_none() {
        let sets: Vec<_> = live.all(Kind::ClusterResourceSet).filter(|set| entry::is_set(set)).collect();
        let secrets = entry::secrets(lab, &sets, Some(if sets.is_empty() { BTreeMap::new() } else { listed }));
        live.listings.insert(Kind::Secret, secrets);
    }
}

impl World {
    /// Brings one listing up to date. Without a namespace, it has all of them.
    fn list(&self, kind: Kind, namespace: Option<&str>, live: &mut Live) {
        if self.unreadable.contains(&kind) {
            live.listings.insert(kind, Listing::Failed("it is down".into()));
            return;
        }
        let mut known = match live.listings.remove(&kind) {
            Some(Listing::Listed(objects) | Listing::OwnNamespace(objects)) => objects,
            _ => BTreeMap::new(),
        };
        let mut listed = BTreeMap::new();
        let mut add = |key: ObjectKey, version: &str, read: &dyn Fn(&ObjectKey) -> LiveObject| {
            if namespace.is_none_or(|namespace| key.namespace == namespace) {
                let object = known.remove(&key).filter(|object| object.resource_version() == version);
                let object = object.unwrap_or_else(|| read(&key).into());
                listed.insert(key, object);
            }
        };
        let derived = |key: &ObjectKey, version: &str, mut body: Value| {
            body["metadata"]["resourceVersion"] = version.into();
            LiveObject::new(key.clone(), body)
        };
        match kind {
            Kind::Machine | Kind::ProxmoxMachine | Kind::IpAddressClaim | Kind::IpAddress => {
                for machine in &self.machines {
                    let Some(key) = machine.key(kind) else { continue };
                    add(key, &machine.version(), &|key| machine.object(key));
                }
                self.all(kind).for_each(|kept| add(kept.key.clone(), kept.resource_version(), &|_| kept.clone()));
            }
            Kind::MachineSet => {
                let mut seen = BTreeSet::new();
                for (group, shape) in self.shapes_in_use().filter(|(group, _)| group.kind == Kind::MachineDeployment) {
                    let name = set_name(group, shape);
                    if seen.insert(name.clone()) {
                        let metadata = || json!({"labels": {marks::DEPLOYMENT_NAME: group.name}});
                        let body = || json!({"metadata": metadata(), "spec": {"template": {"spec": shape.fields}}});
                        add(group.sibling(kind, &name), "1", &|key| derived(key, "1", body()));
                    }
                }
            }
            _ => self
                .all(kind)
                .for_each(|object| add(object.key.clone(), object.resource_version(), &|_| object.clone())),
        }
        live.listings.insert(kind, Listing::Listed(listed));
    }

    /// What each group's controller has last seen, and what each machine was made from.
    pub fn shapes_in_use(&self) -> impl Iterator<Item = (&ObjectKey, &Shape)> {
        let newest = self.controlled.iter().filter_map(|group| Some((&group.key, group.observed.as_deref()?)));
        newest.chain(self.machines.iter().map(|machine| (&machine.group, &*machine.shape)))
    }
}
