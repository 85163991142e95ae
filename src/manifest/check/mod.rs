//! The checks that need nothing but the file.

mod addons;
mod attached;
mod autoscaler;
mod bake;
mod bootstrap;
mod budgets;
mod control_plane;
mod kubelet;
mod load_balancer;
mod machines;
mod management;
mod names;
mod network;
mod order;
mod paths;
mod pool_networks;
mod stages;
mod subnet;
mod templates;
mod variants;
mod volumes;

use super::{limits, resolve, spec};
use crate::base::diagnostic::{Diagnostic, Findings};
use crate::base::path::Path;
use crate::model::desired;

/// Resolves the clusters, and reports what is wrong with the lab.
pub fn lab(lab: &spec::Lab) -> (Vec<desired::Cluster>, Vec<Diagnostic>) {
    let mut found = Vec::new();
    if let Err(refusal) = limits::check(lab) {
        return (Vec::new(), vec![refusal]);
    }
    templates::check(lab, &mut found);
    network::check(lab, &mut found);
    management::check(lab, &mut found);
    let mut clusters = Vec::new();
    for (name, cluster) in lab.clusters.iter() {
        if found.is_full() {
            break;
        }
        let path = Path::parse("clusters").join(name);
        machines::check(lab, cluster, &path, &mut found);
        control_plane::check(&cluster.control_plane, &path.join("controlPlane"), &mut found);
        load_balancer::check(cluster, &path, &mut found);
        addons::check(&cluster.addons, cluster.network.has_cilium(), &path, &mut found);
        if let Some(resolved) = resolve::cluster(lab, name, cluster, &mut found) {
            stages::check(cluster, &resolved, &mut found);
            found.add_all(control_plane::check_hosts(&resolved.control_plane));
            budgets::check(cluster, &resolved, &mut found);
            found.add_all(addons::check_cni(cluster, &resolved));
            autoscaler::check(cluster, &resolved, &mut found);
            volumes::check(cluster, &resolved, &mut found);
            clusters.push(resolved);
        }
    }
    attached::check(lab, &mut found);
    names::check(lab, &clusters, &mut found);
    paths::check(lab, &mut found);
    (clusters, found)
}
