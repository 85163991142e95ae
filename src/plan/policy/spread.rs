//! What a spread control plane would no longer survive: with fewer machines, or a host that is lost or in maintenance.

use super::review::Review;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{count, list};
use crate::model::desired::Cluster;
use crate::model::marks;
use crate::model::plan::Step;
use crate::model::spread::{SAFE_HOSTS, in_deletion_order, occupancy};
use crate::plan::facts::Scope;

pub fn check(scope: &Scope, cluster: &Cluster, review: &mut Review) {
    review.note(findings(scope, cluster));
    let is_lowering = |step: &Step| {
        step.key() == Some(&cluster.control_plane.key) && step.counts().is_some_and(|(from, to)| to < from)
    };
    if let Some(error) = review.steps().iter().any(is_lowering).then(|| uneven_rest(scope, cluster)).flatten() {
        review.report(error, is_lowering);
    }
}

/// Cluster API removes the oldest machines, whichever hosts they are on.
fn uneven_rest(scope: &Scope, cluster: &Cluster) -> Option<Diagnostic> {
    let (group, seen) = (&cluster.control_plane, scope.proxmox());
    let (machines, replicas) = (scope.machines.seen(&group.key), group.size.max());
    let order = in_deletion_order(scope.find(&group.key)?, machines);
    let rest = occupancy(order.iter().rev().take(replicas as usize).copied(), seen);
    let (host, held) = rest.into_iter().find(|(_, held)| held * 2 > replicas)?;

    let mut shares = group.shares(scope.desired, machines, seen)?;
    let mut leaving = Vec::new();
    for machine in order.iter().rev() {
        match machine.placed_on(seen).and_then(|host| shares.get_mut(host)).filter(|share| **share > 0) {
            Some(share) => *share -= 1,
            None => leaving.push(machine.name()),
        }
    }
    let better = occupancy(order.iter().copied().filter(|machine| !leaving.contains(&machine.name())), seen);
    if better.values().sum::<u32>() < replicas || better.values().any(|held| held * 2 > replicas) {
        return None;
    }
    let message = format!("Cluster API would leave {held} of the {replicas} control-plane machines on {host}");
    let fix = format!(
        "choose the machines that go, and apply again:\nkubectl -n {} annotate machine {} {}=yes",
        group.key.namespace,
        leaving.join(" "),
        marks::DELETE_MACHINE
    );
    Some(Diagnostic::error("control-plane-majority", &group.path.join("replicas"), message).with_fix(fix))
}

fn findings(scope: &Scope, cluster: &Cluster) -> Vec<Diagnostic> {
    let (group, name) = (&cluster.control_plane, &cluster.name);
    let shares = group.shares(scope.desired, scope.machines.seen(&group.key), scope.proxmox());
    let (Some(shares), Some(listed), Some(lab)) = (shares, &group.spread, &scope.desired.proxmox) else {
        return Vec::new();
    };
    let (replicas, key) = (group.size.max(), group.path.join("nodes"));
    let of_node = |node: &str, key: &str| Path::parse("proxmox.nodes").join(node).join(key);
    let mut found = Vec::new();

    let lost: Vec<&String> = listed.hosts.keys().filter(|host| lab.lost.contains(*host)).collect();
    let majority = shares
        .iter()
        .find(|(_, share)| **share * 2 > replicas)
        .filter(|_| replicas > 1 && listed.hosts.len() >= SAFE_HOSTS);
    if let (Some(first), Some((host, share))) = (lost.first(), majority) {
        let message = format!(
            "without {}, {host} holds {share} of the {replicas} control-plane machines of {name}, \
             so etcd loses its quorum if {host} fails too",
            list(&lost)
        );
        let fix =
            format!("add another host to `{key}`, or remove `lost` when {first} is back; a machine then moves there");
        found.push(Diagnostic::warning("control-plane-majority", &of_node(first, "lost"), message).with_fix(fix));
    }

    let in_maintenance = |host: &&str| lab.nodes.get(*host).is_some_and(|node| node.maintenance);
    let staying: Vec<&str> = shares.keys().copied().filter(in_maintenance).collect();
    if let Some(first) = staying.first() {
        let kept: u32 = staying.iter().map(|host| shares[host]).sum();
        let (left, hosts) = (replicas - kept, list(&staying));
        let outcome = match left.saturating_sub(replicas / 2) {
            0 => "too few for a quorum, so the API server is down".to_owned(),
            1 => "and survives no further failure".to_owned(),
            spare => format!("and survives {}", count(spare - 1, "further failure")),
        };
        let message = format!(
            "{name} keeps {} on {hosts}, as no other host is free. Without it etcd has {left} of {replicas} members, {outcome}",
            count(kept, "control-plane machine")
        );
        let fix = format!(
            "add another host to `{key}`. Otherwise run `labform pause {name}`, and shut down one host at a time"
        );
        found.push(Diagnostic::warning("control-plane-stays", &of_node(first, "maintenance"), message).with_fix(fix));
    }
    found
}
