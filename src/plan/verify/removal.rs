//! Invariants 2 and 3: nothing goes unless the file says so, and while something is omitted its cluster loses nothing.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::addons;
use super::lab::{Frozen, Lab, LiveGroup, count, count_written, is_delete, number, write_of};
use super::losses::cost;
use crate::base::json::{follow, items};
use crate::base::path::Path;
use crate::model::attached::{AttachedPool, Form, is_attached};
use crate::model::desired::{Group, Object};
use crate::model::kind::{Kind, KindRole};
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::owner::{Owner, etcd_path, surplus_path};
use crate::model::plan::{Action, Step, Write};

pub fn is_unmeant(lab: &Lab, step: &Step) -> bool {
    let Some(key) = step.key() else { return false };
    if step.action == Action::Create && key.kind == Kind::KubeadmControlPlane {
        return restarts_etcd(lab, step);
    }
    if let Owner::Attached(name) = Owner::of(&step.path) {
        let uninstalls = key.kind.role() == KindRole::Payload && is_delete(step) && lab.target(step).is_some();
        return detaches_unasked(lab, step, name) || (uninstalls && !lab.desired.is_removed(&step.path));
    }
    let Some(live) = lab.target(step) else { return false };
    if step.apply().is_some() && lacks_load_balancer(lab, live) {
        return true;
    }
    let is_removed = lab.desired.is_removed(&live.recorded_path().unwrap_or_else(|| step.path.clone()));
    match key.kind.role() {
        KindRole::Cluster | KindRole::ControlPlane | KindRole::Payload => is_delete(step) && !is_removed,
        KindRole::Group if lab.declared.contains_key(key) || is_removed || cost(lab, step).is_none() => false,
        KindRole::Group => match fate(lab, live) {
            Fate::Removed => false,
            // Its machines have to move before it goes.
            Fate::Continued => (is_delete(step) && step.is_ready()) || drops_surplus(lab, step, live),
            Fate::Omitted => true,
        },
        KindRole::Template | KindRole::Support => false,
        // Invariant 11 judges machines and their claims.
        KindRole::ReadOnly => is_delete(step) && !matches!(key.kind, Kind::Machine | Kind::IpAddressClaim),
    }
}

pub fn harms_during_omission(lab: &Lab, step: &Step) -> bool {
    let is_harmful = || is_delete(step) || !cost(lab, step).is_none() || lowers_min(lab, step);
    let omissions = lab.omissions.get_or_init(|| clusters_with_omissions(lab));
    !omissions.is_empty() && step.key().is_some() && omissions.contains(&step.path.truncated(2)) && is_harmful()
}

/// Whether it records LoadBalancer addresses that the file neither has nor removes.
fn lacks_load_balancer(lab: &Lab, live: &LiveObject) -> bool {
    let drops_them = |wanted: &Object| {
        wanted.key == live.key
            && wanted.body["metadata"]["annotations"][marks::LOAD_BALANCER].is_null()
            && !lab.desired.is_removed(&wanted.path.join("network").join("loadBalancer"))
    };
    live.annotation(marks::LOAD_BALANCER).is_some() && lab.desired.objects.iter().any(drops_them)
}

enum Fate {
    Removed,
    Continued,
    Omitted,
}

/// Of a group that has left the file.
fn fate(lab: &Lab, live: &LiveObject) -> Fate {
    let path = live.recorded_path().unwrap_or_default();
    let Owner::Group { cluster, node, .. } = Owner::of(&path) else { return Fate::Omitted };
    let names = pool_names(lab, live);
    let continues = |group: &&Group| group.pool.iter().chain(&group.renamed_from).any(|name| names.contains(name));
    let clusters = lab.desired.clusters.iter().filter(|declared| declared.name == cluster);
    let successors = || clusters.clone().flat_map(|declared| &declared.workers).filter(continues);
    let takes_node = |group: &Group| Owner::of(&group.path).node().zip(node).is_none_or(|(own, node)| own == node);
    let is_removed =
        |group: &Group| node.is_some_and(|node| lab.desired.is_removed(&group.pool_path().join("perNode").join(node)));
    if lab.desired.is_removed(&path) || successors().any(is_removed) {
        Fate::Removed
    } else if successors().any(takes_node) {
        Fate::Continued
    } else {
        Fate::Omitted
    }
}

/// The names that a group's pool has had, and those of the pools that its handovers lead to.
fn pool_names(lab: &Lab, live: &LiveObject) -> HashSet<String> {
    let (mut names, mut pending, mut seen) = (HashSet::new(), vec![live.key.clone()], HashSet::new());
    while let Some(key) = pending.pop() {
        names.extend(lab.declared.get(&key).and_then(|group| group.pool.clone()));
        let Some(group) = lab.inputs.live.get(&key).present().filter(|group| seen.insert(&group.key)) else { continue };
        let path = group.recorded_path().unwrap_or_default();
        names.extend(
            Owner::of(&path).pool().into_iter().chain(group.annotation(marks::RENAMED_FROM)).map(str::to_owned),
        );
        if let Some(frozen) = Frozen::of(group) {
            names.extend(frozen.pools);
            pending.extend(frozen.targets.keys().map(|name| key.sibling(key.kind, name)));
        }
    }
    names
}

/// Whether a drain that can run goes on although the successors cannot hold the machines of the frozen groups.
fn drops_surplus(lab: &Lab, step: &Step, live: &LiveObject) -> bool {
    let Some(frozen) = Frozen::of(live).filter(|_| step.after.is_empty() && count_written(step).is_some()) else {
        return false;
    };
    let successors: Vec<&Group> = frozen
        .targets
        .keys()
        .filter_map(|name| lab.declared.get(&live.key.sibling(live.key.kind, name)).copied())
        .collect();
    let is_meant = |group: &Group| {
        group.pool.as_ref().is_some_and(|pool| lab.desired.is_removed(&surplus_path(&group.path.truncated(2), pool)))
    };
    let members = lab.groups.iter().filter(|group| group.is_part_of(&frozen));
    let machines = members.map(LiveGroup::count).sum::<u64>().min(frozen.keep.into());
    let room: u64 = successors.iter().map(|group| u64::from(group.size.max())).sum();
    !successors.is_empty() && machines > room && !successors.into_iter().any(is_meant)
}

fn restarts_etcd(lab: &Lab, step: &Step) -> bool {
    let (Owner::Cluster(name), Some(key)) = (Owner::of(&step.path), step.key()) else { return false };
    let cluster = lab.inputs.live.get(&key.sibling(Kind::Cluster, name)).present();
    let has_run = |cluster: &LiveObject| {
        cluster.body["status"]["initialization"]["controlPlaneInitialized"] == true
            || lab.machines(&cluster.key).iter().any(|machine| machine.body["status"]["nodeRef"]["name"].is_string())
    };
    cluster.is_some_and(has_run) && !lab.desired.is_removed(&etcd_path(&step.path.truncated(2)))
}

fn detaches_unasked(lab: &Lab, step: &Step, cluster: &str) -> bool {
    let Some(declared) = lab.attached.get(cluster) else {
        return !lab.desired.is_removed(&step.path.truncated(2));
    };
    // An entry with a new `namespace` takes its bounds off the cluster in the old one.
    let is_here = step.key().is_some_and(|key| key.namespace == declared.cluster.namespace);
    let is_dropped = |(name, before, after): &(String, Value, Value)| {
        is_claimed(lab, before) && !is_claimed(lab, after) && is_pool_omitted(lab, cluster, name)
    };
    is_here && patched_pools(lab, step).iter().any(is_dropped)
}

fn is_claimed(lab: &Lab, annotations: &Value) -> bool {
    let claim = annotations[marks::BOUNDS].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    claim.is_some_and(|claim| claim["lab"] == lab.desired.lab.as_str())
}

fn is_pool_omitted(lab: &Lab, cluster: &str, pool: &str) -> bool {
    let path = Path::parse("attached").join(cluster).join("pools").join(pool);
    !lab.attached.get(cluster).is_some_and(|attached| attached.pools.iter().any(|declared| declared.path == path))
        && !lab.desired.is_removed(&path)
}

/// Each pool of the object that a step patches, with its annotations before and after.
fn patched_pools(lab: &Lab, step: &Step) -> Vec<(String, Value, Value)> {
    let (Some(patch), Some(live)) = (step.patch(), lab.target(step)) else { return Vec::new() };
    let mut after = live.body.clone();
    json_patch::merge(&mut after, &patch.body);
    let form = [(Kind::Cluster, Form::Topology), (Kind::RancherCluster, Form::Rancher)];
    let form = form.iter().find(|(kind, _)| *kind == live.key.kind).map_or(Form::Deployment, |(_, form)| *form);
    let annotations =
        |pool: Option<&Value>| pool.and_then(|pool| follow(pool, form.annotations())).cloned().unwrap_or_default();
    let Some(list) = form.list() else {
        return vec![(live.key.name.clone(), annotations(Some(&live.body)), annotations(Some(&after)))];
    };
    let pool = |before: &Value| {
        let same = follow(&after, list).into_iter().flat_map(items).find(|other| other["name"] == before["name"]);
        Some((before["name"].as_str()?.to_owned(), annotations(Some(before)), annotations(same)))
    };
    live.items(list).iter().filter_map(pool).collect()
}

/// An apply of what was applied before only undoes somebody's edit.
fn lowers_min(lab: &Lab, step: &Step) -> bool {
    let is_lower = |before: &Value, after: &Value| {
        [marks::MIN_SIZE, marks::RANCHER_MIN_SIZE]
            .iter()
            .any(|key| number(&after[key]).is_some_and(|min| Some(min) < number(&before[key])))
    };
    if let (Some(Write::Apply(apply)), Some(live)) = (write_of(step), lab.target(step)) {
        let [before, after] = [&live.body, &apply.body].map(|body| &body["metadata"]["annotations"]);
        let frees_fixed_group = before[marks::MIN_SIZE].is_null()
            && number(&after[marks::MIN_SIZE]).is_some_and(|min| min < count(&live.body));
        return before[marks::HASH] != after[marks::HASH] && (is_lower(before, after) || frees_fixed_group);
    }
    patched_pools(lab, step).iter().any(|(_, before, after)| is_lower(before, after))
}

fn clusters_with_omissions(lab: &Lab) -> HashSet<Path> {
    let desired = lab.desired;
    let hashes: HashSet<&str> = desired
        .objects
        .iter()
        .filter_map(|object| lab.inputs.live.get(&object.key).present()?.annotation(marks::HASH))
        .collect();
    // An object that labform did not apply, or that has a declared object's hash, is somebody's copy.
    let has_left = |(live, path): &(&LiveObject, Path)| {
        let was_applied = lab.is_offline() || !live.applied_fields.is_empty();
        let is_original = live.annotation(marks::HASH).is_some_and(|hash| !hashes.contains(hash));
        was_applied && is_original && !live.is_terminating() && !desired.is_removed(path)
    };
    let groups = lab.ours(Kind::MachineDeployment).filter(has_left).filter(|(live, _)| {
        let is_occupied = count(&live.body) > 0 || !lab.machines(&live.key).is_empty();
        !lab.declared.contains_key(&live.key) && is_occupied && matches!(fate(lab, live), Fate::Omitted)
    });
    let elsewhere = lab.inputs.attachments.namespaces.values().flat_map(|live| live.all(Kind::HelmChartProxy));
    let of_attached = elsewhere
        .filter(|live| live.belongs_to(&desired.lab))
        .filter_map(|live| Some((live, live.recorded_path().filter(is_attached)?)));
    let charts = lab.ours(Kind::HelmChartProxy).filter(|(_, path)| !is_attached(path)).chain(of_attached);
    let charts = charts.filter(has_left).filter(|(live, _)| !addons::is_declared(lab, live));
    let balancers = lab.ours(Kind::ProxmoxCluster).filter(|(live, _)| lacks_load_balancer(lab, live));
    let mut found: HashSet<Path> = groups.chain(charts).chain(balancers).map(|(_, path)| path.truncated(2)).collect();

    let mut groups: HashMap<(&str, &str), Vec<&LiveObject>> = HashMap::new();
    for group in lab.inputs.attachments.namespaces.values().flat_map(|live| live.all(Kind::MachineDeployment)) {
        let cluster = group.text("/spec/clusterName").or(group.label(marks::CLUSTER_NAME)).unwrap_or_default();
        groups.entry((&group.key.namespace, cluster)).or_default().push(group);
    }
    for attached in &desired.attached {
        let own = groups.remove(&(&attached.cluster.namespace, &attached.cluster.name)).unwrap_or_default();
        let Some(live) = lab.inputs.attachments.namespaces.get(&attached.cluster.namespace) else { continue };
        let is_omitted = |pool: &AttachedPool| {
            follow(pool.entry, pool.form.annotations()).is_some_and(|annotations| is_claimed(lab, annotations))
                && is_pool_omitted(lab, &attached.cluster.name, pool.name)
        };
        let key = attached.cluster.key();
        let is_readable = live.get(&key).present().is_some() && live.failure(attached.cluster.kinds()).is_none();
        found.extend(
            (is_readable && AttachedPool::among(live, &attached.cluster, own.into_iter()).iter().any(is_omitted))
                .then(|| attached.cluster.path()),
        );
    }

    let built = lab.ours(Kind::Cluster).filter(has_left).map(|(_, path)| path);
    let mut clusters = built.chain(lab.inputs.attachments.records().map(|(_, cluster)| cluster.path()));
    let declared: HashSet<Path> = desired.objects.iter().map(|object| object.path.truncated(2)).collect();
    if clusters.any(|path| !declared.contains(&path.truncated(2)) && !desired.is_removed(&path)) {
        found.extend(desired.last_cluster.clone());
    }
    found
}
