//! A cluster's addresses against those in use: by Proxmox hosts, by other clusters, and by its own machines.

use std::net::IpAddr;

use serde_json::Value;

use super::review::Review;
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::desired::Cluster;
use crate::model::kind::Kind;
use crate::model::live::{Listing, LiveObject};
use crate::model::plan::{Blocker, Fact, Impact, Step};
use crate::plan::facts::{BuiltCluster, Scope};

pub fn check(scope: &Scope, built: &BuiltCluster, review: &mut Review) {
    let (cluster, is_new) = (built.wanted, built.is_new);
    let concerns = |step: &Step| is_new || step.writes(Kind::ProxmoxCluster);
    let path = cluster.path.join("network").join("addresses");
    let mut claims: Vec<(AddressRange, Path)> =
        cluster.network.ipv4.ranges.iter().map(|range| (*range, path.clone())).collect();
    claims.push((cluster.endpoint.into(), cluster.control_plane.path.join("endpoint")));

    for (theirs, holder) in held_by_others(scope, cluster) {
        for (ours, path) in claims.iter().filter(|(ours, _)| ours.overlaps(&theirs)) {
            let taken =
                Diagnostic::error("address-taken", path, format!("{ours} overlaps {theirs}, which {holder} holds"));
            review.report(taken.with_fix("pick addresses that nothing else uses"), concerns);
        }
    }
    for (address, machine) in in_use(scope, cluster) {
        if !cluster.network.ipv4.ranges.iter().any(|range| range.contains(address)) {
            let lost = Diagnostic::error(
                "address-in-use",
                &path,
                format!("`addresses` leaves out {address}, which {machine} has"),
            );
            review.report(lost.with_fix("keep it in the list until that machine has been replaced"), concerns);
        }
    }

    let changes_ranges = |step: &Step| step.has(&Impact::ChangesAddresses);
    if let Some(reason) = scope.failure(&[Kind::IpAddress]) {
        review.block(Blocker::unknown(Fact::AddressesInUse, reason), changes_ranges);
    }
    let is_narrow = matches!(scope.live.listings.get(&Kind::ProxmoxCluster), Some(Listing::OwnNamespace(_)));
    if is_narrow && (is_new || review.steps().iter().any(changes_ranges)) {
        let unchecked =
            Diagnostic::warning("addresses-unchecked", &path, "clusters in other namespaces may hold these addresses");
        review.note([unchecked.with_fix("let these credentials list proxmoxclusters in every namespace")]);
    }
}

fn held_by_others(scope: &Scope, cluster: &Cluster) -> Vec<(AddressRange, String)> {
    let hosts = scope.live.proxmox.observed().into_iter().flat_map(|observation| &observation.nodes);
    let mut held: Vec<_> =
        hosts.filter_map(|(name, node)| Some((node.address?.into(), format!("the Proxmox host {name}")))).collect();
    let own = scope.key(Kind::ProxmoxCluster, &cluster.name);
    for other in scope.live.all(Kind::ProxmoxCluster).filter(|other| other.key != own) {
        let holder = format!("the cluster {}/{}", other.key.namespace, other.key.name);
        held.extend(ranges_of(other).map(|range| (range, holder.clone())));
    }
    held
}

fn ranges_of(cluster: &LiveObject) -> impl Iterator<Item = AddressRange> {
    let zones =
        cluster.items("/spec/zoneConfig").iter().filter_map(|zone| zone.pointer("/ipv4Config/addresses")?.as_array());
    let listed = cluster.items("/spec/ipv4Config/addresses").iter().chain(zones.flatten()).filter_map(Value::as_str);
    // The IP pool takes a CIDR with host bits set to mean its whole network.
    let parse = |text: &str| text.parse().ok().or_else(|| text.parse::<ipnet::IpNet>().ok().map(AddressRange::from));
    listed.chain(cluster.text("/spec/controlPlaneEndpoint/host")).filter_map(parse)
}

/// The leases of the cluster's pool, each with the machine that has it.
fn in_use(scope: &Scope, cluster: &Cluster) -> Vec<(IpAddr, String)> {
    let pool = format!("{}-v4-icip", cluster.name);
    let lease = |lease: &LiveObject| {
        // CAPMOX names a claim `<machine>-net0-00-inet`.
        let claim = lease.text("/spec/claimRef/name").unwrap_or(&lease.key.name);
        let machine = claim.rsplit_once("-net").map_or(claim, |(machine, _)| machine);
        Some((lease.text("/spec/address")?.parse().ok()?, format!("the machine {machine}")))
    };
    scope
        .live
        .all(Kind::IpAddress)
        .filter(|lease| lease.text("/spec/poolRef/name") == Some(&pool))
        .filter_map(lease)
        .collect()
}
