//! Stand-ins for the controllers of Cluster API, CAPMOX, the IP address manager and the Helm add-on provider.
//!
//! One loop runs them all, in passes, until a pass writes nothing. Then it sleeps until a watch reports a change, or
//! a VM starts or stops.

mod addresses;
mod chart;
mod cluster;
mod collector;
mod control_plane;
mod deletion;
mod deployment;
mod health_check;
mod machine;
mod machine_set;
mod object;
pub mod providers;
mod queries;
mod remediation;
mod resource_set;
mod rollout;
mod status;
mod vm;
mod workload;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt};
use kube::Client;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;

use super::kinds::{self, Kind};
use super::proxmox::Guests;
use object::Object;
use status::Condition;
use vm::Hypervisor;
pub use world::CLUSTER_LABEL;
use world::{Result, World};

const RETRY: Duration = Duration::from_millis(400);
const POWER_POLL: Duration = Duration::from_millis(200);

/// Owners come before what they own, so that one pass carries a change all the way down.
const RECONCILED: [Kind; 13] = [
    kinds::CLUSTER,
    kinds::PROXMOX_CLUSTER,
    kinds::CONTROL_PLANE,
    kinds::DEPLOYMENT,
    kinds::SET,
    kinds::PROXMOX_MACHINE,
    kinds::CLAIM,
    kinds::POOL,
    kinds::MACHINE,
    kinds::HEALTH_CHECK,
    kinds::CHART,
    kinds::RESOURCE_SET,
    kinds::BINDING,
];

fn watched() -> impl Iterator<Item = Kind> {
    let only_collected =
        [kinds::MACHINE_TEMPLATE, kinds::CONFIG_TEMPLATE, kinds::ADDRESS, kinds::SECRET, kinds::CONFIG_MAP];
    RECONCILED.into_iter().chain(only_collected)
}

/// Runs for one namespace, or for all, until dropped.
pub async fn run(client: Client, namespace: Option<String>, guests: Guests) {
    let mut world = World::new(client, namespace);
    let mut hypervisor = Hypervisor::new(guests.clone());
    let mut events = futures::stream::select_all(watched().map(|kind| watch(&world, kind).boxed()));
    let mut stale: BTreeSet<Kind> = watched().collect();
    let mut logged = BTreeSet::new();
    loop {
        (world.changed, world.retry) = (false, false);
        for kind in std::mem::take(&mut stale) {
            if world.refresh(kind).await.is_err() {
                stale.insert(kind);
            }
        }
        world.running = guests.running();
        if stale.is_empty() {
            let failures = pass(&mut world, &mut hypervisor).await;
            for failure in failures.difference(&logged) {
                tracing::warn!("stand-in controllers: {failure}");
            }
            logged = failures;
        } else {
            world.retry = true;
        }

        let retry_at = world.retry.then(|| tokio::time::Instant::now() + RETRY);
        let mut due = world.changed;
        loop {
            let event = match due {
                true => events.next().now_or_never().flatten(),
                false => tokio::time::timeout(POWER_POLL, events.next()).await.ok().flatten(),
            };
            let Some((kind, version)) = event else {
                let is_time = retry_at.is_some_and(|deadline| deadline <= tokio::time::Instant::now());
                if due || is_time || world.running != guests.running() {
                    break;
                }
                continue;
            };
            if version.is_none_or(|version| !world.own_writes.remove(&version)) {
                stale.insert(kind);
                due = true;
            }
        }
    }
}

/// Yields the kind on every change, with the resource version where an object was written.
fn watch(world: &World, kind: Kind) -> impl Stream<Item = (Kind, Option<String>)> + use<> {
    watcher(world.scope(kind), watcher::Config::default()).default_backoff().filter_map(move |event| {
        std::future::ready(match event {
            Ok(watcher::Event::Apply(object)) => Some((kind, object.metadata.resource_version)),
            Ok(watcher::Event::Delete(_) | watcher::Event::InitDone) => Some((kind, None)),
            _ => None,
        })
    })
}

/// Deals with every object once, and returns the failures to log.
async fn pass(world: &mut World, hypervisor: &mut Hypervisor) -> BTreeSet<String> {
    let mut failures = BTreeSet::new();
    for kind in watched() {
        for key in world.all(kind).iter().map(Object::key) {
            let Some(object) = world.get(&key) else { continue };
            let Err(error) = reconcile(world, hypervisor, object).await else { continue };
            let message = match error {
                // Somebody else wrote first, and the watch is about to say so.
                kube::Error::Api(status) if matches!(status.code, 404 | 409) => None,
                kube::Error::Api(status) => Some(status.message),
                error => Some(error.to_string()),
            };
            failures.extend(message.map(|message| format!("{} {}: {message}", kind.name, key.name)));
            world.retry = true;
        }
    }
    failures
}

async fn reconcile(world: &mut World, hypervisor: &mut Hypervisor, object: Object) -> Result {
    if collector::collect(world, &object).await? || !RECONCILED.contains(&object.kind) {
        return Ok(());
    }
    // Upstream pauses neither an address pool nor a binding.
    if ![kinds::POOL, kinds::BINDING].contains(&object.kind) && status::is_paused(world, &object) {
        return match object.kind {
            // CAPMOX writes nothing to a paused machine, and does not delete its VM either.
            kinds::PROXMOX_MACHINE => Ok(()),
            _ => status::report(world, &object, json!({}), vec![Condition::new("Paused", true)]).await,
        };
    }
    match object.kind {
        kinds::CLUSTER => cluster::reconcile(world, object).await,
        kinds::PROXMOX_CLUSTER => cluster::reconcile_infrastructure(world, object).await,
        kinds::CONTROL_PLANE => control_plane::reconcile(world, object).await,
        kinds::DEPLOYMENT => deployment::reconcile(world, object).await,
        kinds::SET => machine_set::reconcile(world, object).await,
        kinds::PROXMOX_MACHINE => vm::reconcile(world, hypervisor, object).await,
        kinds::CLAIM => addresses::reconcile(world, object).await,
        kinds::POOL => addresses::protect_pool(world, object).await,
        kinds::MACHINE => machine::reconcile(world, object).await,
        kinds::HEALTH_CHECK => health_check::reconcile(world, object).await,
        kinds::RESOURCE_SET => resource_set::reconcile(world, object).await,
        kinds::BINDING => resource_set::reconcile_binding(world, &object).await,
        _ => chart::reconcile(world, object).await,
    }
}
