//! Attached clusters, as far as they can be judged without their version and form.

use super::{Findings, addons, machines};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::{autoscaler_name, flags, spec};

/// The autoscaler's name is a label value.
const LONGEST_NAME: usize = 63;

pub fn check(lab: &spec::Lab, found: &mut Vec<Diagnostic>) {
    for (name, cluster) in lab.attached.iter() {
        let path = Path::parse("attached").join(name);
        if autoscaler_name(name).len() > LONGEST_NAME {
            let message = format!("`{}` is longer than {LONGEST_NAME} characters", autoscaler_name(name));
            found.error("name-too-long", &path, message, "labform cannot attach a cluster with so long a name");
        }
        if lab.clusters.contains_key(name) && cluster.namespace.as_deref().is_none_or(|own| own == lab.namespace()) {
            let message = format!("`{name}` is under `clusters` too, so labform builds it");
            found.error("name-collision", &path, message, "keep one of the two");
        }
        if cluster.has_existing_autoscaler() {
            cluster.autoscaler.iter().for_each(|block| check_existing(block, &path.join("autoscaler"), found));
        } else if cluster.pools.is_empty()
            && cluster.autoscaler.is_some()
            && flags::is_enabled(cluster.autoscaler.as_ref())
        {
            let fix = "name what to scale, such as `pools: {workers: {min: 1, max: 5}}`; \
                       or set `autoscaler.existing: true` if the cluster's owner runs the autoscaler";
            found.error("missing-key", &path, format!("`{path}` has an `autoscaler` and no `pools`"), fix);
        } else if cluster.pools.is_empty() && cluster.addons.is_empty() && cluster.manifests.is_empty() {
            let fix = "give it `pools`, `addons`, `manifests` or `autoscaler: {existing: true}`";
            found.error("missing-key", &path, format!("`{path}` states nothing for labform to do"), fix);
        }
        addons::check(&cluster.addons, false, &path, found);
        for (name, pool) in cluster.pools.iter() {
            check_pool(pool, cluster.rancher.is_some(), &path.join("pools").join(name), found);
        }
        let policy = flags::policy(cluster.autoscaler.as_ref(), &path);
        found.add_all(flags::check(&policy, None));
        if cluster.has_own_autoscaler() {
            found.add_all(flags::check_scan(&policy, cluster.pools.len()));
        }
    }
}

fn check_existing(block: &spec::Autoscaler, path: &Path, found: &mut Vec<Diagnostic>) {
    let stated = [
        ("enabled", block.enabled == Some(false)),
        ("expander", !block.expander.is_empty()),
        ("scanInterval", block.scan_interval.is_some()),
        ("scaleDown", block.scale_down.is_some()),
        ("image", block.image.is_some()),
        ("flags", !block.flags.is_empty()),
    ];
    for (key, _) in stated.into_iter().filter(|(_, is_stated)| *is_stated) {
        let message = format!("`{key}` has no effect on an existing autoscaler");
        let fix = "remove it: labform sets only `nodeSelector` and `tolerations` there";
        found.error("conflicting-keys", &path.join(key), message, fix);
    }
}

fn check_pool(pool: &spec::AttachedPool, is_rancher: bool, path: &Path, found: &mut Vec<Diagnostic>) {
    if let Some(min) = pool.min.filter(|min| min.0 > pool.max.0) {
        let message = format!("`min` is {}, which is more than the `max` of {}", min.0, pool.max.0);
        found.error("min-above-max", &path.join("min"), message, "lower `min` or raise `max`");
    }
    machines::check_allocatable(pool.allocatable.keys(), path, found);
    let unread = [
        ("allocatable", pool.allocatable.keys().any(|resource| resource.contains('/')), "a pool's GPUs"),
        ("labels", !pool.labels.is_empty(), "labels but those of Rancher's own pool"),
        ("maxPods", pool.max_pods.is_some(), "a pool's `maxPods`"),
        ("scaleDown", pool.scale_down.is_some(), "a policy for one pool"),
        ("taints", !pool.taints.is_empty(), "taints but those of Rancher's own pool"),
    ];
    for (key, _, what) in unread.into_iter().filter(|(_, is_stated, _)| *is_stated && is_rancher) {
        let message = format!("the autoscaler's Rancher provider cannot be told of {what}");
        found.error("conflicting-keys", &path.join(key), message, "remove it");
    }
}

/// Whether the file declares what lies at `attached.<name>.<within>`. `None` if nothing can lie there.
pub fn is_declared(lab: &spec::Lab, name: &str, within: &[&str]) -> Option<bool> {
    let cluster = lab.attached.get(name);
    match within {
        [] => Some(cluster.is_some()),
        ["autoscaler"] => Some(cluster.is_some_and(|it| it.has_own_autoscaler() || it.has_existing_autoscaler())),
        ["manifests"] => Some(cluster.is_some_and(|cluster| !cluster.manifests.is_empty())),
        ["addons", addon] => Some(cluster.is_some_and(|cluster| cluster.addons.contains_key(*addon))),
        ["pools", pool] => Some(cluster.is_some_and(|cluster| cluster.pools.contains_key(*pool))),
        _ => None,
    }
}
