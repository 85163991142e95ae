//! Turns the differences that manifest keys cannot express into patches.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::edits::Edits;
use super::source::{Source, installed};
use super::{Draft, goal, items};
use crate::base::path::Path;
use crate::expand::overrides;
use crate::model::capi::named_templates;
use crate::model::desired::{Desired, Object};
use crate::model::entry::set_name;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;

/// The patches of one object, as the manifest states them.
type Patches = Vec<Value>;

pub fn derive(source: &Source, desired: &Desired, draft: &mut Draft) {
    let mut by_kind: BTreeMap<Kind, Vec<(&Path, Patches)>> = BTreeMap::new();
    // No patch reaches the set for `manifests`, or its Secrets.
    let set = set_name(source.name());
    let is_entry = |object: &&Object| {
        object.payload.is_some() || (object.key.kind == Kind::ClusterResourceSet && object.key.name == set)
    };
    for object in desired.objects.iter().filter(|object| !is_entry(object)) {
        let live = counterpart(source, desired, object);
        let edits = live.map(|live| Edits::between(&object.body, &goal::of(source, &object.body, live)));
        by_kind.entry(object.key.kind).or_default().push((&object.path, written(object, edits.unwrap_or_default())));
    }
    for (kind, mut objects) in by_kind {
        // Hand-made machine templates are mostly copies of each other.
        if kind == Kind::ProxmoxMachineTemplate && objects.len() > 1 {
            let first = objects[0].1.first().filter(|patch| patch["json"].is_null()).cloned();
            if let Some(shared) = first.filter(|first| objects.iter().all(|(_, own)| own.first() == Some(first))) {
                add(draft, &source.path, kind, &[shared]);
                objects.iter_mut().for_each(|(_, own)| _ = own.remove(0));
            }
        }
        objects.sort_by_key(|(path, _)| owner(path));
        for siblings in objects.chunk_by(|a, b| owner(a.0) == owner(b.0)) {
            if siblings.windows(2).all(|pair| pair[0].1 == pair[1].1) {
                add(draft, &owner(siblings[0].0), kind, &siblings[0].1);
            // Only a group has patches of its own. The review says what differs in the others.
            } else if ![Kind::HelmChartProxy, Kind::IpPool].contains(&kind) {
                siblings.iter().for_each(|(group, patches)| add(draft, group, kind, patches));
            }
        }
    }
}

/// The pool, control plane or cluster whose patches reach the object at `path`.
fn owner(path: &Path) -> Path {
    path.truncated(match path.segments().get(2).map(String::as_str) {
        Some("pools") => 4,
        Some("controlPlane") => 3,
        _ => 2,
    })
}

/// Each patch states what it overrides, so that a later edit to a key cannot vanish behind it.
fn written(object: &Object, Edits { merge, operations }: Edits) -> Patches {
    let (mut body, mut patches) = (Value::clone(&object.body), Vec::new());
    let kind = object.key.kind.name();
    if !merge.is_empty() {
        let merge = Value::from(merge);
        let overridden = overrides::of_merge(&body, &merge);
        json_patch::merge(&mut body, &merge);
        patches.push(json!({"kind": kind, "merge": merge, "overrides": overrides::stated(&overridden)}));
    }
    if !operations.is_empty() {
        let (mut overridden, mut previous) = (Vec::new(), &Value::Null);
        for operation in &operations {
            overridden.extend(overrides::of_operation(&body, operation, previous));
            previous = operation;
            // One that fails is reported when the finished file is loaded.
            _ = serde_json::from_value(operation.clone()).map(|operation| json_patch::patch(&mut body, &[operation]));
        }
        patches.push(json!({"kind": kind, "json": operations, "overrides": overrides::stated(&overridden)}));
    }
    patches
}

/// The live object that the planner will take for this one.
fn counterpart<'a>(source: &Source<'a>, desired: &Desired, object: &Object) -> Option<&'a LiveObject> {
    let kind = object.key.kind;
    if kind == Kind::HelmChartProxy {
        let release = &object.body["spec"]["releaseName"];
        return installed(source, kind).find(|chart| chart.body["spec"]["releaseName"] == *release);
    } else if !kind.is_template() {
        return source.get(kind, &object.key.name);
    }
    let group = desired.clusters.iter().flat_map(|cluster| cluster.groups()).find(|group| group.path == object.path)?;
    let user = source.get(group.key.kind, &group.key.name)?;
    source.get(kind, &named_templates(&user.key, &user.body).find(|template| template.kind == kind)?.name)
}

fn add(draft: &mut Draft, owner: &Path, kind: Kind, new: &[Value]) {
    for patch in new {
        let Some(keys) = draft.document.pointer_mut(&owner.pointer()) else { return };
        let mut patches: Vec<Value> = items(&keys["patches"]).to_vec();
        let place = owner.join("patches").join(patches.len());
        patches.push(patch.clone());
        keys["patches"] = patches.into();
        draft.comment(place, purpose(kind, patch));
    }
}

fn purpose(kind: Kind, patch: &Value) -> &'static str {
    let is_config = !patch["json"].is_null() || !patch["merge"]["spec"]["kubeadmConfigSpec"].is_null();
    match kind {
        Kind::Cluster if !patch["merge"]["metadata"]["labels"].is_null() => {
            "add-ons may select these labels: keep them"
        }
        _ if kind.is_template() && patch["json"].is_null() && patch["merge"]["spec"].is_null() => "as it is now",
        _ if kind.is_template() => "changing this replaces the machines",
        Kind::KubeadmControlPlane if is_config => "changing this replaces the machines",
        _ => "as it is now",
    }
}
