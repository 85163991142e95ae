//! What a person was shown, from the plan's JSON alone, and the machines that it has cost so far.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::json::{items, text};
use crate::model::kind::{Kind, ObjectKey};
use crate::plan::tests::world::{Actor, Destroyed, Event, EventId, World};

pub struct Shown {
    /// Most plans of `watch` cost no machine, and so are never printed.
    json: LazyCell<Value, Box<dyn FnOnce() -> Value>>,
    /// The world's serial and the length of its log when the plan was made.
    serial: u64,
    pub since: EventId,
    lost: BTreeMap<ObjectKey, u64>,
    lost_of_added: BTreeMap<ObjectKey, u32>,
}

impl Shown {
    pub fn new(world: &World, json: Box<dyn FnOnce() -> Value>) -> Self {
        Self {
            json: LazyCell::new(json),
            serial: world.serial(),
            since: world.log.len(),
            lost: BTreeMap::new(),
            lost_of_added: BTreeMap::new(),
        }
    }

    pub fn steps(&self) -> &[Value] {
        items(&self.json["steps"])
    }

    pub fn has_errors(&self) -> bool {
        items(&self.json["diagnostics"]).iter().any(|finding| finding["severity"] == "error")
    }

    /// The steps that were approved for a group, or for its whole cluster.
    fn approved_for(&self, group: &ObjectKey, cluster: &str) -> impl Iterator<Item = &Value> + Clone {
        let is = |step: &Value, kind: Kind, name: &str| step["kind"] == kind.name() && step["name"] == name;
        let is_for_member = |step: &Value| {
            [Kind::Machine, Kind::ProxmoxMachine].iter().any(|kind| step["kind"] == kind.name())
                && text(&step["name"]).rsplit_once('-').is_some_and(|(owner, _)| owner == group.name)
        };
        let concerns = move |step: &&Value| {
            is(step, group.kind, &group.name) || is(step, Kind::Cluster, cluster) || is_for_member(step)
        };
        self.steps().iter().filter(|step| step["held"].is_null()).filter(concerns)
    }

    pub fn has_held(&self, step: &str) -> bool {
        self.steps().iter().any(|shown| shown["id"] == step && !shown["held"].is_null())
    }

    /// For a cluster with an omission.
    pub fn check_nothing_is_lost_in(&self, cluster: &str) {
        let is_ready = |step: &&Value| step["held"].is_null() && step["waiting"].is_null();
        let is_inside = |step: &&Value| text(&step["path"]).split('.').nth(1) == Some(cluster);
        for step in self.steps().iter().filter(is_ready).filter(is_inside) {
            assert!(
                step["loses"] == 0,
                "loss during an omission: {} is ready, and loses {}",
                step["id"],
                step["loses"]
            );
        }
    }

    /// A group's count before and after each change that the autoscaler has made since the plan.
    fn scaled_since(&self, world: &World, group: &ObjectKey) -> impl Iterator<Item = (u32, u32)> {
        world.log[self.since..].iter().filter_map(move |event| match event {
            Event::Written(write) if write.key == *group && write.actor == Actor::Autoscaler => Some(write.counts()),
            _ => None,
        })
    }

    pub fn check_raise(&self, world: &World, group: &ObjectKey, cluster: &str, count: u32) {
        let shown = self.approved_for(group, cluster).filter_map(|step| step["replicas"]["to"].as_u64()).max();
        // It may put back what the autoscaler has removed since.
        let scaled = self.scaled_since(world, group).map(|(before, _)| before);
        let shown = shown.max(scaled.max().map(u64::from));
        assert!(
            shown >= Some(count.into()),
            "addition not shown: {group} goes to {count}, and the plan said {shown:?}"
        );
    }

    /// For a VM that labform itself has destroyed.
    pub fn check_destruction(&self, vmid: u32, name: &str) {
        let names_it = |step: &Value| {
            step["kind"] == "ProxmoxVM" && step["held"].is_null() && items(&step["deletes"]).iter().any(|it| it == name)
        };
        assert!(self.steps().iter().any(names_it), "loss not named: VM {vmid}, {name}");
    }

    /// For a VM that a step of this plan has destroyed.
    pub fn check_loss(&mut self, world: &World, destroyed: &Destroyed) {
        let Destroyed { machine, group, cluster, made_at, .. } = destroyed;
        // No plan can count the machines that the autoscaler adds after it.
        let added: u32 = self.scaled_since(world, group).map(|(before, after)| after.saturating_sub(before)).sum();
        let lost_of_added = self.lost_of_added.entry(group.clone()).or_default();
        if *made_at > self.serial && *lost_of_added < added {
            *lost_of_added += 1;
            return;
        }
        *self.lost.entry(group.clone()).or_default() += 1;
        let steps = self.approved_for(group, cluster);
        // Null says that the machines could not be read, and the person has approved that.
        let Some(counted) = steps.clone().map(|step| step["loses"].as_u64()).sum::<Option<u64>>() else { return };
        let lost = self.lost[group];
        assert!(
            lost <= counted,
            "loss not counted: {machine} is number {lost} in {group}, and the plan said {counted}"
        );

        let names = |step: &Value| {
            let lists = ["replaces", "deletes", "candidates"].map(|key| &step[key]);
            let is_unknown = step["candidates"].is_null() && lists[..2].iter().any(|list| list.is_null());
            is_unknown || lists.into_iter().flat_map(items).any(|name| text(name) == machine)
        };
        assert!(*made_at > self.serial || steps.clone().any(names), "loss not named: {machine}");

        let (lost, total) = (self.lost.values().sum::<u64>(), self.json["loses"].as_u64());
        assert!(total.is_none_or(|total| lost <= total), "total too low: {machine} is number {lost} of {total:?}");
    }
}
