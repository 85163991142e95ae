//! The live IP pools behind a cluster's further networks.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::scope::Scope;
use crate::expand::template_name;
use crate::model::abandoned::AbandonedVm;
use crate::model::capi::{INFRASTRUCTURE_REF, address_ranges, named_ip_pools};
use crate::model::desired::{Addresses, Cluster, Object};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::LiveObject;

pub fn overlaps(pool: &LiveObject, addresses: &Addresses) -> bool {
    address_ranges(&pool.body["spec"]["addresses"]).any(|range| addresses.overlap(&range))
}

/// Two IP pools know nothing of each other's leases, and would give an address out twice. So a network keeps the pool
/// that has its addresses already, as when its pool of workers is renamed.
pub fn bind(scope: &Scope, cluster: &Cluster, objects: &mut [Cow<Object>]) {
    let names = kept_names(scope, cluster);
    if names.is_empty() {
        return;
    }
    let mut templates = HashMap::new();
    for object in objects {
        if let Some(name) = names.get(&object.key) {
            object.to_mut().rename(name);
        } else if named_ip_pools(&object.key, &object.body).any(|pool| names.contains_key(&pool)) {
            let (object, key) = (object.to_mut(), cluster.control_plane.key.clone());
            let devices = object.body_mut()["spec"]["template"]["spec"]["network"]["networkDevices"].as_array_mut();
            let references =
                devices.into_iter().flatten().filter_map(|device| device.get_mut("ipPoolRef")?.as_array_mut());
            for reference in references.flatten() {
                let kept = reference["name"].as_str().and_then(|name| names.get(&key.sibling(Kind::IpPool, name)));
                kept.into_iter().for_each(|name| reference["name"] = json!(name));
            }
            let group = object.key.name.rsplit_once('-').map_or("", |(group, _)| group);
            let name = template_name(group, &object.body);
            templates.insert(object.key.name.clone(), name.clone());
            object.rename(&name);
        } else if let Some(name) =
            object.body.pointer(INFRASTRUCTURE_REF).and_then(|name| templates.get(name.as_str()?))
        {
            // A group comes after its templates.
            let object = object.to_mut();
            object.body_mut().pointer_mut(INFRASTRUCTURE_REF).into_iter().for_each(|named| *named = json!(name));
            object.set_hash();
        }
    }
}

/// For each wanted IP pool that goes by another name than a new one would get.
fn kept_names(scope: &Scope, cluster: &Cluster) -> HashMap<ObjectKey, String> {
    let is_own = |key, addresses| scope.find(key).is_some_and(|live| overlaps(live, addresses));
    let (settled, open): (Vec<_>, Vec<_>) =
        cluster.pool_networks.iter().partition(|each| is_own(&each.key, &each.addresses));
    let mut taken: HashSet<&ObjectKey> = settled.iter().map(|network| &network.key).collect();
    let ours =
        scope.marked_in(&cluster.path).iter().filter(|live| live.key.kind == Kind::IpPool && !live.is_terminating());
    let mut names = HashMap::new();
    for network in &open {
        if let Some(live) = ours.clone().find(|live| !taken.contains(&live.key) && overlaps(live, &network.addresses)) {
            taken.insert(&live.key);
            names.insert(network.key.clone(), live.key.name.clone());
        }
    }
    // Another network may have kept the pool that has this one's name.
    for network in open.iter().filter(|network| taken.contains(&network.key)) {
        let is_free = |name: &String| !taken.contains(&network.key.sibling(Kind::IpPool, name));
        let free = (2..).map(|number| format!("{}.{number}", network.key.name)).find(is_free);
        names.entry(network.key.clone()).or_insert(free.unwrap_or_default());
    }
    names
}

/// The live machine templates that draw on an IP pool.
pub fn templates_of<'a>(scope: &Scope<'a>, pool: &ObjectKey) -> impl Iterator<Item = &'a LiveObject> {
    let names_it = move |live: &&LiveObject| named_ip_pools(&live.key, &live.body).any(|named| named == *pool);
    scope.live.all(Kind::ProxmoxMachineTemplate).filter(names_it)
}

/// Whether a VM that was given up with its host has an address from it. That host may stay away for ever.
pub fn serves_abandoned_vm(scope: &Scope, pool: &ObjectKey) -> bool {
    let claims =
        scope.live.all(Kind::IpAddressClaim).filter(|claim| claim.text("/spec/poolRef/name") == Some(&pool.name));
    pool.kind == Kind::IpPool && claims.filter_map(AbandonedVm::of).next().is_some()
}
