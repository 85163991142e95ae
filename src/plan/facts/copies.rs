//! Whoever copies one of our objects copies its marks too. These rules tell such a copy from what labform made.

use std::collections::{HashMap, HashSet};

use super::record::Record;
use super::scope::{Scope, path_of};
use crate::base::path::Path;
use crate::model::capi::INFRASTRUCTURE_REF;
use crate::model::entry;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::volumes;

/// Returns the copies among `others`, then the rest. `kept` are the cluster's objects that the manifest wants.
pub fn separate<'a>(
    scope: &Scope,
    cluster: &ObjectKey,
    kept: &[&LiveObject],
    others: Vec<&'a LiveObject>,
) -> (Vec<&'a LiveObject>, Vec<&'a LiveObject>) {
    if others.is_empty() {
        return (Vec::new(), others);
    }
    // A hash covers the object's name, so no two that labform applied have the same.
    let hashes: HashSet<&str> = kept.iter().filter_map(|live| live.annotation(marks::HASH)).collect();
    let has_same_hash = |live: &LiveObject| live.annotation(marks::HASH).is_some_and(|hash| hashes.contains(hash));
    // A restore can drop the field owners of every object, so their absence counts only if the Cluster has its own.
    let has_owners = scope.find(cluster).is_some_and(|cluster| !cluster.applied_fields.is_empty());
    let groups = kept.iter().filter(|live| live.key.kind == Kind::MachineDeployment);
    let born: HashMap<Path, &str> = groups.filter_map(|live| Some((path_of(live), created(live)?))).collect();
    // After a new `objectName` the old group is the older one. After a revert of that, the other has a record.
    let is_younger_twin = |live: &LiveObject| {
        let original = born.get(&path_of(live)).filter(|_| live.key.kind == Kind::MachineDeployment);
        original.zip(created(live)).is_some_and(|(original, own)| *original < own) && Record::of(live).is_none()
    };
    others.into_iter().partition(|live| {
        let is_suspect =
            (has_owners && live.applied_fields.is_empty()) || is_younger_twin(live) || uses_others_template(live);
        has_same_hash(live) || (is_suspect && !has_default_name(live))
    })
}

/// labform names a template after its group, with ten digits of a hash.
fn uses_others_template(live: &LiveObject) -> bool {
    let template = live.text(INFRASTRUCTURE_REF).and_then(|name| name.rsplit_once('-'));
    let is_hash = |end: &str| end.len() == 10 && end.chars().all(|c| c.is_ascii_hexdigit());
    template.is_some_and(|(group, end)| is_hash(end) && group != live.key.name)
}

/// In RFC 3339 and UTC, so that text order is time order.
fn created(live: &LiveObject) -> Option<&str> {
    live.text("/metadata/creationTimestamp")
}

/// Whether it has the name that labform gives the object at its path. One that was restored by hand has, and no copy.
fn has_default_name(live: &LiveObject) -> bool {
    if live.key.kind == Kind::Secret {
        return entry::record_place(&live.key).is_some();
    }
    let path = path_of(live);
    let segments: Vec<&str> = path.segments().iter().map(String::as_str).collect();
    let stem = match segments[..] {
        [_, cluster, "pools", pool, "perNode", node] => format!("{cluster}-{pool}-{}", node.to_lowercase()),
        [_, cluster, "controlPlane"] => format!("{cluster}-control-plane"),
        [_, cluster, "network", "cni"] => format!("{cluster}-cilium"),
        [_, cluster, "volumes"] => format!("{cluster}-{}", volumes::CHART),
        [_, cluster, .., part] => format!("{cluster}-{part}"),
        [.., cluster] => cluster.to_owned(),
        [] => return false,
    };
    // A template's name ends in the hash of its content.
    let name = &live.key.name;
    stem == if live.key.kind.is_template() { name.rsplit_once('-').map_or("", |(stem, _)| stem) } else { name }
}
