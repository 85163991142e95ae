//! What a manifest says of the groups that are running, as the manual tells it.

use crate::base::path::Path;
use crate::model::desired::{self, Desired, Size};
use crate::model::kind::Kind;
use crate::model::marks;
use crate::plan::tests::world::{Group, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    Keep(Size),
    /// Its machines are to move to the other groups of its pool.
    HandOver,
    Remove,
    /// The manifest has lost it, and does not say that this is meant.
    Omit,
}

/// For a group or control plane that labform has made.
pub fn intent(world: &World, desired: &Desired, group: &Group) -> Intent {
    let Some(cluster) = desired.clusters.iter().find(|cluster| cluster.name == group.spec.cluster) else {
        return if desired.is_removed(&group.spec.path) { Intent::Remove } else { Intent::Omit };
    };
    if let Some(wanted) = cluster.groups().find(|wanted| wanted.key == group.key) {
        return if wanted.is_evacuated { Intent::HandOver } else { Intent::Keep(wanted.size) };
    }
    let host = |path: &Path| path.segments().get(5).cloned();
    let successors = successors(world, cluster, group);
    // An entry of `perNode` needs that same entry, or a pool without `perNode`.
    let takes_it =
        |wanted: &&desired::Group| host(&group.spec.path).zip(host(&wanted.path)).is_none_or(|(a, b)| a == b);
    let entry =
        successors.first().zip(host(&group.spec.path)).map(|(it, host)| it.pool_path().join("perNode").join(host));
    match successors.iter().any(takes_it) {
        _ if desired.is_removed(&group.spec.path) => Intent::Remove,
        true => Intent::HandOver,
        false if entry.is_some_and(|entry| desired.is_removed(&entry)) => Intent::Remove,
        false => Intent::Omit,
    }
}

/// The declared groups of a running group's pool: under its name, a new one or its former one, or under a name of the
/// groups that it is handing over to.
fn successors<'a>(world: &World, cluster: &'a desired::Cluster, running: &Group) -> Vec<&'a desired::Group> {
    let mut chain = vec![running];
    for _ in 0..world.controlled.len() {
        let is_target = |group: &&Group| chain.iter().any(|source| source.spec.hands_over_to(&group.key.name));
        let is_new = |group: &&Group| chain.iter().all(|known| known.key != group.key);
        let Some(next) = world.controlled.iter().filter(is_target).find(is_new) else { break };
        chain.push(next);
    }
    let continues = |wanted: &desired::Group, group: &Group| {
        let pool = group.spec.path.segments().get(3);
        [pool, group.spec.renamed_from.as_ref()].contains(&wanted.pool.as_ref())
            || (pool.is_some() && wanted.renamed_from.as_ref() == pool)
            || group.spec.hands_over_to(&wanted.key.name)
            || wanted.pool.iter().chain(&wanted.renamed_from).any(|pool| running.spec.shares_machines_with(pool))
    };
    let pool =
        cluster.workers.iter().find(|wanted| chain.iter().any(|group| continues(wanted, group))).map(|it| &it.pool);
    cluster.workers.iter().filter(|wanted| Some(&wanted.pool) == pool).collect()
}

/// Something of value that has left the manifest without being under `removed`.
pub struct Omission {
    pub cluster: String,
    pub path: Path,
}

pub fn omissions(world: &World, desired: &Desired) -> Vec<Omission> {
    let mut found = Vec::new();
    let mut add = |cluster: &str, path: Path| {
        if !desired.is_removed(&path) {
            found.push(Omission { cluster: cluster.to_owned(), path });
        }
    };
    for group in world.controlled.iter().filter(|group| group.is_labforms && group.deleted_by.is_none()) {
        let is_occupied = group.wanted() > 0 || world.staying(group) > 0;
        if is_occupied && intent(world, desired, group) == Intent::Omit {
            let depth = if group.is_control_plane() { 2 } else { group.spec.path.segments().len() };
            add(&group.spec.cluster, group.spec.path.truncated(depth));
        }
    }
    for cluster in
        world.all(Kind::Cluster).filter(|it| desired.clusters.iter().all(|wanted| wanted.name != it.key.name))
    {
        cluster.recorded_path().into_iter().for_each(|path| add(&cluster.key.name, path));
    }
    for chart in world.all(Kind::HelmChartProxy) {
        if desired.objects.iter().all(|object| object.key != chart.key) {
            add(chart.label(marks::CLUSTER_NAME).unwrap(), chart.recorded_path().unwrap());
        }
    }
    for cluster in desired.clusters.iter().filter(|cluster| cluster.network.load_balancer.is_empty()) {
        let live = world.find(Kind::ProxmoxCluster, &cluster.name);
        if live.is_some_and(|live| live.annotation("labform.dev/load-balancer").is_some()) {
            add(&cluster.name, cluster.load_balancer_path());
        }
    }
    for (cluster, pool) in world.pools_with_bounds() {
        let path = Path::parse("attached").join(cluster);
        match desired.attached.iter().find(|attached| attached.cluster.name == cluster) {
            Some(attached) if attached.pools.iter().any(|wanted| wanted.name == pool) => {}
            Some(_) => add(cluster, path.join("pools").join(pool)),
            None => add(cluster, path),
        }
    }
    found
}

/// All that a hold may ask to see under `removed`.
pub fn losses_to_confirm(world: &World, desired: &Desired) -> Vec<Path> {
    let mut paths: Vec<Path> = omissions(world, desired).into_iter().map(|omission| omission.path).collect();
    let clusters = world.objects.values().filter_map(|object| Some(object.recorded_path()?.truncated(2)));
    paths.extend(clusters.filter(|path| desired.objects.iter().all(|object| !path.covers(&object.path))));
    for cluster in &desired.clusters {
        let own = world.controlled.iter().filter(|group| group.is_labforms && group.spec.cluster == cluster.name);
        for leaving in own.filter(|group| intent(world, desired, group) == Intent::HandOver) {
            paths.extend(successors(world, cluster, leaving).iter().map(|it| it.pool_path().join("surplus")));
        }
        if !world.objects.contains_key(&cluster.control_plane.key) {
            paths.push(cluster.control_plane.path.join("etcd"));
        }
    }
    paths
}
