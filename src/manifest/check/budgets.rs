//! Whether a cluster's addresses, VMIDs and pod range suffice for its machines.

use std::collections::HashMap;

use ipnet::IpNet;

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::count;
use crate::manifest::spec;
use crate::model::desired::{Cluster, Group, PoolNetwork};

struct Budget {
    code: &'static str,
    path: Path,
    available: u64,
    noun: &'static str,
}

pub fn check(spec: &spec::Cluster, cluster: &Cluster, found: &mut Vec<Diagnostic>) {
    let network = cluster.path.join("network");
    for addresses in
        [&cluster.network.ipv4].into_iter().chain(&cluster.network.ipv6).filter(|all| !all.ranges.is_empty())
    {
        let budget = Budget {
            code: "addresses-short",
            path: addresses.path.clone(),
            available: addresses.usable(),
            noun: "address",
        };
        check_budget(cluster, &budget, found);
    }
    let mut pools: HashMap<&str, Vec<&Group>> = HashMap::new();
    for group in cluster.workers.iter().filter(|_| !cluster.pool_networks.is_empty()) {
        pools.entry(group.pool.as_deref().unwrap_or_default()).or_default().push(group);
    }
    for further in cluster.pool_networks.iter().filter(|further| !further.addresses.ranges.is_empty()) {
        found.add_all(pools.get(further.pool.as_str()).and_then(|groups| check_pool_network(further, groups)));
    }
    if let Some(range) = &cluster.vmid_range {
        let available = u64::from(range.end() - range.start()) + 1;
        check_budget(
            cluster,
            &Budget { code: "vmids-short", path: cluster.path.join("vmidRange"), available, noun: "VMID" },
            found,
        );
    }
    // Each node gets a /24 of the IPv4 pod range, and a /64 of the IPv6 one.
    let spare_bits = |pods: &IpNet| (if pods.addr().is_ipv4() { 24u8 } else { 64 }).checked_sub(pods.prefix_len());
    if let Some(spare_bits) = spec.network.pod_ranges().iter().filter_map(spare_bits).min().filter(|bits| *bits < 64) {
        let budget = Budget {
            code: "pod-range-short",
            path: network.join("pods"),
            available: 1 << spare_bits,
            noun: "node block",
        };
        check_budget(cluster, &budget, found);
    }
}

fn check_budget(cluster: &Cluster, budget: &Budget, found: &mut Vec<Diagnostic>) {
    let control_plane = u64::from(cluster.control_plane.size.max());
    let (least, most, surge) = (cluster.least_machines(), cluster.most_machines(), cluster.surge());
    let key = budget.path.segments().last().map_or("", String::as_str);
    let has = format!("{} has {}", cluster.name, count(budget.available, budget.noun));
    if least > budget.available {
        let message =
            format!("{has} and needs {least}: {control_plane} control plane + {} workers", least - control_plane);
        let fix = format!("add {} to `{key}`, or lower `replicas` or `min`", least - budget.available);
        found.error(budget.code, &budget.path, message, fix);
    } else if most + surge > budget.available {
        let (needed, workers) = (most + surge, most - control_plane);
        let message = format!(
            "{has} and can need {needed}: {control_plane} control plane + {workers} workers + {surge} for a rollout"
        );
        let fix = format!("add {0} to `{key}`, or lower a `max` by {0}", needed - budget.available);
        found.warning(budget.code, &budget.path, message, fix);
    }
}

fn check_pool_network(network: &PoolNetwork, groups: &[&Group]) -> Option<Diagnostic> {
    let sum = |size: fn(&Group) -> u32| groups.iter().map(|group| u64::from(size(group))).sum::<u64>();
    let (least, most) = (sum(|group| group.size.min()), sum(|group| group.size.max()));
    let surge = u64::from(groups.iter().map(|group| group.surge).max()?);
    let (available, path) = (network.addresses.usable(), &network.addresses.path);
    let has = format!("{} has {} in {}", network.pool, count(available, "address"), network.addresses.subnet);
    if least > available {
        let fix = format!("add {} to `addresses`, or lower `replicas` or `min`", least - available);
        return Some(Diagnostic::error("addresses-short", path, format!("{has} and needs {least}")).with_fix(fix));
    }
    let short = (most + surge).checked_sub(available).filter(|short| *short > 0)?;
    let message = format!("{has} and can need {}: {most} workers + {surge} for a rollout", most + surge);
    let fix = format!("add {short} to `addresses`, or lower a `max` by {short}");
    Some(Diagnostic::warning("addresses-short", path, message).with_fix(fix))
}
