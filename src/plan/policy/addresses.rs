//! A cluster's addresses against those in use: by Proxmox hosts, by other clusters, and by its own machines.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::review::Review;
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::capi::{address_ranges, load_balancer_ranges};
use crate::model::desired::Addresses;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, LiveObject};
use crate::model::marks;
use crate::model::plan::{Blocker, Fact, Impact, Step};
use crate::plan::facts::{BuiltCluster, Scope, UNREADABLE};

/// Ranges, each with the words for who holds it.
type Held = Vec<(AddressRange, String)>;

pub fn check(scope: &Scope, built: &BuiltCluster, review: &mut Review) {
    let (cluster, is_new) = (built.wanted, built.is_new);
    let concerns = |step: &Step| is_new || step.writes(Kind::ProxmoxCluster);
    let (network, mut held) = (&cluster.network, held_by_others(scope, built));
    for (addresses, family) in [(&network.ipv4, 4)].into_iter().chain(network.ipv6.iter().map(|ipv6| (ipv6, 6))) {
        let pool = format!("{}-v{family}-icip", cluster.name);
        let taken = addresses.ranges.iter().flat_map(|range| taken(range, &addresses.path, &held));
        taken.chain(left_out(scope, addresses, &pool)).for_each(|error| review.report(error, concerns));
    }
    taken(&cluster.endpoint.into(), &cluster.control_plane.path.join("endpoint"), &held)
        .for_each(|error| review.report(error, concerns));
    if !cluster.pool_networks.is_empty() || !network.load_balancer.is_empty() {
        held.extend(held_beside_main_network(scope, built));
        check_pool_networks(scope, built, &held, review);
    }
    let balancer = cluster.load_balancer_path();
    let writes_balancer = |step: &Step| step.path == balancer && step.apply().is_some();
    for error in taken_from_services(scope, &network.load_balancer, &balancer.join("addresses"), &held) {
        review.report(error, |step| concerns(step) || writes_balancer(step));
    }

    let changes_ranges = |step: &Step| step.has(&Impact::ChangesAddresses) || writes_balancer(step);
    if let Some(reason) = scope.failure(&[Kind::IpAddress]) {
        review.block(Blocker::unknown(Fact::AddressesInUse, reason), |step| {
            changes_ranges(step) || step.writes(Kind::IpPool)
        });
    }
    let is_narrow = matches!(scope.live.listings.get(&Kind::ProxmoxCluster), Some(Listing::OwnNamespace(_)));
    if is_narrow && (is_new || review.steps().iter().any(changes_ranges)) {
        let message = "clusters in other namespaces may hold these addresses";
        let unchecked = Diagnostic::warning("addresses-unchecked", &network.ipv4.path, message);
        review.note([unchecked.with_fix("let these credentials list proxmoxclusters in every namespace")]);
    }
}

fn check_pool_networks(scope: &Scope, built: &BuiltCluster, held: &Held, review: &mut Review) {
    if let Some(first) = built.wanted.pool_networks.first().filter(|_| !scope.live.listings.contains_key(&Kind::IpPool))
    {
        let error = Diagnostic::error(UNREADABLE, &first.path, "these credentials may not list inclusterippools");
        return review.note([error.with_fix("grant the rights that `labform install` prints")]);
    }
    let pools = built.objects.iter().filter(|object| object.key.kind == Kind::IpPool);
    let keys: HashMap<&Path, &ObjectKey> = pools.map(|object| (&object.path, &object.key)).collect();
    for network in &built.wanted.pool_networks {
        let (Some(&key), addresses) = (keys.get(&network.path), &network.addresses) else { continue };
        // Addresses may move between two of the cluster's networks in one commit, if no machine has them.
        let is_foreign =
            |(address, pool, _): &(IpAddr, &str, String)| *pool != key.name && addresses.overlap(&(*address).into());
        let mut errors = Vec::from_iter(addresses.ranges.iter().flat_map(|range| taken(range, &addresses.path, held)));
        if errors.is_empty() {
            let leased: Held =
                leases(scope).filter(is_foreign).map(|(address, _, machine)| (address.into(), machine)).collect();
            errors.extend(addresses.ranges.iter().flat_map(|range| taken(range, &addresses.path, &leased)));
        }
        errors.extend(left_out(scope, addresses, &key.name));
        errors.into_iter().for_each(|error| review.report(error, |step| step.key() == Some(key)));
    }
}

/// A machine keeps its address for a while after `addresses` has dropped it.
fn taken_from_services(scope: &Scope, ranges: &[AddressRange], path: &Path, held: &Held) -> Vec<Diagnostic> {
    let errors = |held: &Held| Vec::from_iter(ranges.iter().flat_map(|range| taken(range, path, held)));
    match errors(held) {
        found if !found.is_empty() || ranges.is_empty() => found,
        _ => errors(&leases(scope).map(|(address, _, machine)| (address.into(), machine)).collect()),
    }
}

fn taken<'a>(ours: &'a AddressRange, path: &'a Path, held: &'a Held) -> impl Iterator<Item = Diagnostic> + 'a {
    held.iter().filter(|(theirs, _)| ours.overlaps(theirs)).map(move |(theirs, holder)| {
        Diagnostic::error("address-taken", path, format!("{ours} overlaps {theirs}, which {holder} holds"))
            .with_fix("pick addresses that nothing else uses")
    })
}

/// An error for each lease of the IP pool that `addresses` no longer lists.
fn left_out(scope: &Scope, addresses: &Addresses, pool: &str) -> impl Iterator<Item = Diagnostic> {
    let lost = leases(scope).filter(move |(address, own, _)| *own == pool && !addresses.overlap(&(*address).into()));
    lost.map(|(address, _, machine)| {
        Diagnostic::error(
            "address-in-use",
            &addresses.path,
            format!("`addresses` leaves out {address}, which {machine} has"),
        )
        .with_fix("keep it in the list until that machine has been replaced")
    })
}

fn held_by_others(scope: &Scope, built: &BuiltCluster) -> Held {
    let hosts = scope.proxmox().into_iter().flat_map(|observation| &observation.nodes);
    let mut held: Held =
        hosts.filter_map(|(name, node)| Some((node.address?.into(), format!("the Proxmox host {name}")))).collect();
    let own = scope.key(Kind::ProxmoxCluster, &built.wanted.name);
    for other in scope.live.all(Kind::ProxmoxCluster).filter(|other| other.key != own) {
        let holder = format!("the cluster {}/{}", other.key.namespace, other.key.name);
        held.extend(ranges_of(other).map(|range| (range, holder.clone())));
    }
    held.extend(of_ip_pools(scope, built, |pool| pool.label(marks::LAB).is_some()));
    held
}

/// A storage network has the hosts' own addresses on it, and perhaps IP pools that somebody made by hand.
fn held_beside_main_network(scope: &Scope, built: &BuiltCluster) -> Held {
    // CAPMOX makes those with this ending from a ProxmoxCluster, which is counted already.
    let mut held =
        of_ip_pools(scope, built, |pool| pool.label(marks::LAB).is_none() && !pool.key.name.ends_with("-icip"));
    for (name, node) in scope.proxmox().into_iter().flat_map(|observation| &observation.nodes) {
        let addresses = node.bridges.iter().flatten().filter_map(|(_, bridge)| Some(bridge.address?.addr()));
        let others = addresses.filter(|address| Some(*address) != node.address);
        held.extend(others.map(|address| (address.into(), format!("the Proxmox host {name}"))));
    }
    held
}

/// Of the live IP pools that this cluster does not ask for.
fn of_ip_pools(scope: &Scope, built: &BuiltCluster, counts: impl Fn(&LiveObject) -> bool) -> Held {
    let own: HashSet<&ObjectKey> =
        built.objects.iter().map(|object| &object.key).filter(|key| key.kind == Kind::IpPool).collect();
    let mut held = Held::new();
    for pool in scope.live.all(Kind::IpPool).filter(|pool| counts(pool) && !own.contains(&pool.key)) {
        held.extend(
            address_ranges(&pool.body["spec"]["addresses"])
                .map(|range| (range, format!("the IP pool {}", pool.key.name))),
        );
    }
    held
}

fn ranges_of(cluster: &LiveObject) -> impl Iterator<Item = AddressRange> {
    let zones = [&cluster.body["spec"]].into_iter().chain(cluster.items("/spec/zoneConfig"));
    let lists = zones.flat_map(|zone| [&zone["ipv4Config"]["addresses"], &zone["ipv6Config"]["addresses"]]);
    let endpoint = cluster.text("/spec/controlPlaneEndpoint/host").and_then(|host| host.parse().ok());
    lists.flat_map(address_ranges).chain(endpoint).chain(load_balancer_ranges(cluster))
}

/// Each address in use, with the name of its IP pool and the words for the machine that has it.
fn leases<'a>(scope: &Scope<'a>) -> impl Iterator<Item = (IpAddr, &'a str, String)> + use<'a> {
    scope.live.all(Kind::IpAddress).filter_map(|lease| {
        // CAPMOX names a claim `<machine>-net0-00-inet`.
        let claim = lease.text("/spec/claimRef/name").unwrap_or(&lease.key.name);
        let machine = claim.rsplit_once("-net").map_or(claim, |(machine, _)| machine);
        Some((
            lease.text("/spec/address")?.parse().ok()?,
            lease.text("/spec/poolRef/name")?,
            format!("the machine {machine}"),
        ))
    })
}
