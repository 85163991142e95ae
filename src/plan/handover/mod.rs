//! Moving a pool's machines from some groups to others, without losing capacity on the way.
//!
//! All progress is in the groups' annotations, so a pass after a crash, or after a revert, simply plans on from there.
//!
//! 1. *Freeze* each old group: min = max = its count, and a record of the pool's size and each successor's target.
//! 2. *Raise* each successor's minimum and count, in batches that fit the spare room.
//! 3. *Drain* the old groups by as much as the successors have available under their minimums.
//! 4. Delete the old groups. One that is still declared, as on a node in maintenance, is released instead.
//! 5. *Release* the successors to the manifest's bounds.

mod moves;
mod record;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::room::Room;
use super::{Context, Part, path_of};
use crate::model::desired::{Cluster, Group, Object, Size};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use record::Record;

/// The handovers of one cluster.
pub struct Handovers<'a> {
    by_pool: BTreeMap<&'a str, Handover<'a>>,
    members: HashSet<&'a ObjectKey>,
}

/// The handover of one pool. Once its sources are gone, only releases are left.
#[derive(Default)]
struct Handover<'a> {
    sources: Vec<Source<'a>>,
    successors: Vec<&'a Group>,
}

struct Source<'a> {
    live: &'a LiveObject,
    /// Set if the group stays in the file, emptied.
    declared: Option<&'a Group>,
}

impl<'a> Handovers<'a> {
    pub fn find(cx: &Context<'a>, cluster: &'a Cluster) -> Self {
        let declared: HashMap<&ObjectKey, &Group> = cluster.workers.iter().map(|group| (&group.key, group)).collect();
        let mut by_pool: BTreeMap<&str, Handover> = BTreeMap::new();
        for &live in cx.ours_in(&cluster.path).iter().filter(|live| live.key.kind == Kind::MachineDeployment) {
            let declared = declared.get(&live.key).copied();
            let heir = match declared {
                Some(group) => group.pool.as_deref().filter(|_| group.is_evacuated),
                None => heir_of(cx, cluster, live),
            };
            if let Some(pool) = heir {
                by_pool.entry(pool).or_default().sources.push(Source { live, declared });
            } else if let Some(pool) =
                declared.filter(|_| Record::of(live).is_some()).and_then(|group| group.pool.as_deref())
            {
                by_pool.entry(pool).or_default();
            }
        }
        for handover in by_pool.values_mut() {
            // Empty groups have nothing to hand over, and are deleted or closed like any others.
            handover.sources.retain(|source| source.declared.is_none() || is_occupied(cx, source.live));
            if !handover.sources.iter().any(|source| is_occupied(cx, source.live)) {
                handover.sources.clear();
            }
        }
        for group in cluster.workers.iter().filter(|group| !group.is_evacuated) {
            let Some(handover) = group.pool.as_deref().and_then(|pool| by_pool.get_mut(pool)) else { continue };
            if !handover.sources.is_empty() || cx.find(&group.key).and_then(Record::of).is_some() {
                handover.successors.push(group);
            }
        }
        let members = by_pool.values().flat_map(|handover| {
            handover
                .sources
                .iter()
                .map(|source| &source.live.key)
                .chain(handover.successors.iter().map(|group| &group.key))
        });
        Self { members: members.collect(), by_pool }
    }

    /// Whether a handover sets this group's size, and decides when it goes.
    pub fn sizes(&self, group: &ObjectKey) -> bool {
        self.members.contains(group)
    }

    pub fn sources(&self) -> Vec<ObjectKey> {
        self.by_pool.values().flat_map(|handover| &handover.sources).map(|source| source.live.key.clone()).collect()
    }

    /// Makes applying a member leave its size as it is, and a new one start empty. The recorded hash stays that of
    /// the manifest, so the apply is the same step whatever the handover has reached.
    pub fn keep_sizes(&self, cx: &Context, objects: &mut [Cow<Object>]) {
        for object in objects.iter_mut().filter(|object| self.sizes(&object.key)).map(Cow::to_mut) {
            let live = cx.find(&object.key);
            if let Some(replicas) = object.body_mut().pointer_mut("/spec/replicas") {
                *replicas = json!(live.map_or(0, LiveObject::replicas));
            }
            object.forbidden_annotations.retain(|key| ![marks::MIN_SIZE, marks::MAX_SIZE].contains(key));
            let Some(annotations) = object.body_mut()["metadata"]["annotations"].as_object_mut() else { continue };
            let Some(live) = live else {
                annotations.entry(marks::MIN_SIZE).and_modify(|min| *min = json!("0"));
                annotations.insert(marks::HANDOVER.to_owned(), Record::Successor {}.to_text().into());
                continue;
            };
            for key in [marks::MIN_SIZE, marks::MAX_SIZE, marks::HANDOVER] {
                annotations.remove(key);
                annotations.extend(live.annotation(key).map(|value| (key.to_owned(), Value::from(value))));
            }
        }
    }

    pub fn plan(&self, cx: &Context, cluster: &Cluster, room: &mut Room, part: &mut Part) {
        for handover in self.by_pool.values() {
            part.steps.extend(moves::plan(cx, cluster, handover, room));
        }
    }
}

fn is_occupied(cx: &Context, group: &LiveObject) -> bool {
    let is_closed = group.bounds().map_or(group.replicas() == 0, |(_, max)| max == 0);
    let has_machines = cx.fleet.of(&group.key).map_or(!is_closed, |machines| !machines.is_empty());
    has_machines || group.replicas() > 0 || Record::of(group).is_some()
}

/// The declared pool that takes over from a group which is no longer declared.
fn heir_of<'a>(cx: &Context, cluster: &'a Cluster, live: &LiveObject) -> Option<&'a str> {
    let path = path_of(live);
    let pool = path.segments().get(3).filter(|_| !cx.desired.is_removed(&path))?.as_str();
    let is_heir = |group: &&Group| {
        // The same pool in another form: it gained or lost `perNode`, or the group has another `objectName`.
        // A lost entry of `perNode` is no such thing, since the file may be cut short.
        let is_reshaped = group.pool.as_deref() == Some(pool)
            && (group.path == path || group.path.segments().len() != path.segments().len());
        let is_renamed = group.renamed_from.as_deref() == Some(pool);
        let is_reverted = group.pool.is_some()
            && group.pool.as_deref() == live.annotation(marks::RENAMED_FROM)
            && cluster.workers.iter().all(|other| other.pool.as_deref() != Some(pool));
        is_reshaped || is_renamed || is_reverted
    };
    cluster.workers.iter().find(is_heir)?.pool.as_deref()
}

/// The autoscaler's annotations for a group of this size, with another minimum.
fn bounds_annotations(size: Size, min: u32) -> [(&'static str, Option<String>); 2] {
    let is_autoscaled = matches!(size, Size::Autoscaled { .. });
    [(marks::MIN_SIZE, min), (marks::MAX_SIZE, size.max())]
        .map(|(key, bound)| (key, is_autoscaled.then(|| bound.to_string())))
}
