//! The entries of `removed` and `adopt`, and `renamedFrom`.

use std::collections::BTreeMap;

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::spec;

pub fn check(lab: &spec::Lab, found: &mut Vec<Diagnostic>) {
    for (i, spec::PathEntry(entry)) in lab.removed.iter().enumerate() {
        let at = Path::parse("removed").join(i);
        match if is_permission(entry) { Some(false) } else { is_declared(lab, entry) } {
            Some(false) => {}
            Some(true) => {
                let fix = "delete it from the file to remove it, or delete this entry to keep it";
                found.error("declared-and-removed", &at, format!("`{entry}` is both declared and removed"), fix);
            }
            None => found.error("invalid-path", &at, format!("`{entry}` is not something that can be removed"), SHAPES),
        }
    }
    for (i, spec::PathEntry(entry)) in lab.adopt.iter().enumerate() {
        let at = Path::parse("adopt").join(i);
        match is_declared(lab, entry) {
            Some(true) => {}
            Some(false) => found.warning(
                "spent-entry",
                &at,
                format!("`{entry}` is not in this file"),
                "correct or delete this entry",
            ),
            None => found.error("invalid-path", &at, format!("`{entry}` is not something that can be adopted"), SHAPES),
        }
    }
    for (name, cluster) in lab.clusters.iter() {
        check_renames(lab, cluster, &Path::parse("clusters").join(name).join("pools"), found);
    }
}

const SHAPES: &str = "name a cluster, pool, group, add-on or CNI: `clusters.C`, then perhaps `.pools.P`, \
                      `.pools.P.perNode.N`, `.addons.A`, `.volumes`, `.network.cni` or `.network.loadBalancer`; \
                      or `attached.C`, then perhaps `.pools.P` or `.addons.A`";

/// These permit a loss, and stand for nothing that can be declared.
fn is_permission(path: &Path) -> bool {
    let segments: Vec<&str> = path.segments().iter().map(String::as_str).collect();
    matches!(segments[..], ["clusters", _, "pools", _, "surplus"] | ["clusters", _, "controlPlane", "etcd"])
}

/// `None` if the path is not of a shape that objects come from.
fn is_declared(lab: &spec::Lab, path: &Path) -> Option<bool> {
    let segments: Vec<&str> = path.segments().iter().map(String::as_str).collect();
    if let ["attached", name, within @ ..] = &segments[..] {
        return super::attached::is_declared(lab, name, within);
    }
    let ["clusters", name, within @ ..] = &segments[..] else { return None };
    let cluster = lab.clusters.get(*name);
    let has = |part: &dyn Fn(&spec::Cluster) -> bool| Some(cluster.is_some_and(part));
    match within {
        [] | ["controlPlane"] => has(&|_| true),
        ["autoscaler"] => {
            has(&|cluster| cluster.autoscaler.as_ref().is_none_or(|policy| policy.enabled != Some(false)))
        }
        ["resources"] => has(&|cluster| !cluster.resources.is_empty()),
        ["network", "cni"] => has(&|cluster| cluster.network.has_cilium()),
        ["network", "loadBalancer"] => has(&|cluster| cluster.network.load_balancer.is_some()),
        ["volumes"] => has(&|cluster| cluster.volumes.is_some()),
        ["addons", addon] => has(&|cluster| cluster.addons.contains_key(*addon)),
        ["pools", pool] => has(&|cluster| cluster.pools.contains_key(*pool)),
        ["pools", pool, "perNode", node] => {
            has(&|cluster| cluster.pools.get(*pool).is_some_and(|pool| pool.per_node.contains_key(*node)))
        }
        _ => None,
    }
}

fn check_renames(lab: &spec::Lab, cluster: &spec::Cluster, pools: &Path, found: &mut Vec<Diagnostic>) {
    let mut successors = BTreeMap::new();
    for (name, pool) in cluster.pools.iter() {
        let Some(former) = pool.renamed_from.as_deref() else { continue };
        let at = pools.join(name).join("renamedFrom");
        if cluster.pools.contains_key(former) {
            found.error(
                "conflicting-keys",
                &at,
                format!("the pool `{former}` is still declared"),
                "delete that pool, or this key",
            );
        } else if let Some(other) = successors.insert(former, name) {
            found.error("conflicting-keys", &at, format!("`{other}` is renamed from `{former}` too"), "keep one");
        } else if lab.removed.iter().any(|entry| entry.0 == pools.join(former)) {
            let fix = "a renamed pool goes by itself once its machines have moved: delete its entry under `removed`";
            found.error("conflicting-keys", &at, format!("`{former}` is both renamed and removed"), fix);
        }
    }
}
