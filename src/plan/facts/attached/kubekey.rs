//! KubeKey makes no hosts. Each machine takes one from its KKCluster's list, and fails when none is free.

use serde_json::Value;

use crate::base::diagnostic::Diagnostic;
use crate::base::json::items;
use crate::base::text::count;
use crate::model::attached::{Attached, AttachedPool};
use crate::model::kind::Kind;
use crate::model::marks;
use crate::plan::facts::scope::Scope;

/// Says nothing unless the hosts could be read. KubeKey 4 lists them elsewhere.
pub fn check_hosts(scope: &Scope, wanted: &Attached, pools: &[AttachedPool]) -> Option<Diagnostic> {
    let cluster = scope.find(&wanted.cluster.capi_key())?;
    cluster.text("/spec/infrastructureRef/kind").filter(|kind| *kind == Kind::KubeKeyCluster.name())?;
    let key = cluster.key.sibling(Kind::KubeKeyCluster, cluster.text("/spec/infrastructureRef/name")?);
    let hosts = Some(scope.find(&key)?.items("/spec/nodes/instances")).filter(|hosts| !hosts.is_empty())?;

    let takes_workers =
        |host: &&Value| items(&host["roles"]).is_empty() || items(&host["roles"]).contains(&"worker".into());
    let machines = scope.members(Kind::Machine, &cluster.key.name);
    let control_plane = machines.filter(|machine| machine.label(marks::CONTROL_PLANE).is_some()).count().max(1);
    let for_workers = hosts.iter().filter(takes_workers).count().min(hosts.len().saturating_sub(control_plane));
    let others = pools.iter().filter(|found| wanted.pools.iter().all(|pool| pool.name != found.name));
    let free = (for_workers as u64).saturating_sub(others.filter_map(AttachedPool::count).map(u64::from).sum());
    let most: u64 = wanted.pools.iter().map(|pool| u64::from(pool.max)).sum();
    (most > free).then(|| {
        let message =
            format!("the pools may grow to {}, and {key} has {} for them", count(most, "machine"), count(free, "host"));
        Diagnostic::warning("hosts-short", &wanted.cluster.path().join("pools"), message)
            .with_fix(format!("lower `max` by {} in all, or add hosts to its `spec.nodes.instances`", most - free))
    })
}
