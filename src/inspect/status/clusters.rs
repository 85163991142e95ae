//! One cluster, built or attached, with its groups.

use std::collections::HashSet;

use super::{Inputs, addons, autoscaler, machines, message, state_of, unreported};
use crate::base::path::Path;
use crate::base::text::count;
use crate::manifest::autoscaler_name;
use crate::model::attached::{Attached, AttachedPool, Pool, Reference};
use crate::model::capi::MachineIndex;
use crate::model::desired::{self, Object, Size};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Live, LiveObject, Presence};
use crate::model::marks;
use crate::model::pause::Pause;
use crate::model::status::{Addresses, Cluster, Condition, Group, Shape};

pub fn built(inputs: &Inputs, index: &MachineIndex, cluster: &desired::Cluster) -> Cluster {
    let Inputs { desired, live, .. } = inputs;
    let key = cluster.control_plane.key.sibling(Kind::Cluster, &cluster.name);
    let mut status = outline(&key, live, false);
    status.version =
        live.get(&cluster.control_plane.key).present().and_then(|live| live.text("/spec/version")).map(str::to_owned);
    status.addresses =
        used_addresses(live, &key).map(|used| Addresses { used, total: cluster.network.usable_addresses() });
    for wanted in cluster.groups() {
        let size = (wanted.size.min(), wanted.size.max());
        let desired::Group { key, path, cores, memory_mib, version, is_evacuated: evacuated, .. } = wanted;
        add_group(&mut status, inputs, index, (&key.name, path), size, live.get(key)).shape =
            Some(Shape { cores: *cores, memory_mib: *memory_mib, version: version.to_string(), evacuated: *evacuated });
    }
    // A group that has left the file still has its machines while it is held or handed over.
    let declared: HashSet<&ObjectKey> = cluster.workers.iter().map(|group| &group.key).collect();
    let groups = live.all(Kind::MachineDeployment).filter(|group| !declared.contains(&group.key));
    for left in groups.filter(|group| group.belongs_to(&desired.lab)) {
        if let Some(path) = left.recorded_path().filter(|path| cluster.path.covers(path)) {
            let size = left.bounds().unwrap_or((left.replicas(), left.replicas()));
            add_group(&mut status, inputs, index, (&left.key.name, &path), size, Presence::Present(left)).state =
                undeclared();
        }
    }
    let is_scaled = cluster.workers.iter().any(|group| matches!(group.size, Size::Autoscaled { .. }));
    let is_autoscaler = |object: &&Object| object.key.kind == Kind::Deployment && cluster.path.covers(&object.path);
    let deployment = desired.objects.iter().find(is_autoscaler).map(|object| &object.key);
    status.autoscaler = is_scaled.then(|| autoscaler::state(inputs, live, deployment));
    status.addons = addons::declared(desired, live, &cluster.path);
    status
}

pub fn undeclared() -> Condition {
    Condition::unhealthy("undeclared", "it is no longer in the file")
}

pub fn used_addresses(live: &Live, cluster: &ObjectKey) -> Option<usize> {
    let pool = format!("{}-v4-icip", cluster.name);
    let leases = live.all(Kind::IpAddress).filter(|lease| lease.text("/spec/poolRef/name") == Some(&pool));
    live.failure(&[Kind::IpAddress]).is_none().then(|| leases.count())
}

pub fn attached(inputs: &Inputs, attached: &Attached) -> Cluster {
    let (key, unread) = (attached.cluster.key(), Live::of([].into()));
    let listed = inputs.attachments.namespaces.get(&key.namespace).unwrap_or(&unread);
    let deployment = attached.autoscaler.as_ref().map(|_| key.sibling(Kind::Deployment, &autoscaler_name(&key.name)));
    let autoscaler = match attached.existing {
        Some(_) => Some(autoscaler::existing(inputs, listed, &attached.cluster)),
        None if deployment.is_none() && attached.pools.is_empty() => None,
        None => Some(autoscaler::state(inputs, listed, deployment.as_ref())),
    };
    let addons = addons::declared(inputs.desired, listed, &attached.cluster.path());
    Cluster { autoscaler, addons, ..attached_pools(inputs, &attached.cluster, &attached.pools) }
}

/// An attached cluster, without its autoscaler and add-ons.
pub fn attached_pools(inputs: &Inputs, cluster: &Reference, pools: &[Pool]) -> Cluster {
    let (key, unread) = (cluster.key(), Live::of([].into()));
    let listed = inputs.attachments.namespaces.get(&key.namespace).unwrap_or(&unread);
    let (mut status, index, live_pools) =
        (outline(&key, listed, true), MachineIndex::new(listed), AttachedPool::all(listed, cluster));
    let stated = listed
        .get(&key)
        .present()
        .and_then(|live| live.text("/spec/topology/version").or(live.text("/spec/kubernetesVersion")));
    status.version = stated
        .or(live_pools.iter().find_map(|found| found.deployment?.text("/spec/template/spec/version")))
        .map(str::to_owned);
    for pool in pools {
        let found = AttachedPool::find(&live_pools, cluster, &pool.name);
        let live =
            match (found.and_then(|found| found.deployment), listed.failure(&[key.kind, Kind::MachineDeployment])) {
                (Some(deployment), _) => Presence::Present(deployment),
                (None, Some(reason)) => Presence::Unknown(reason),
                (None, None) if found.is_some() => Presence::Unknown("it has no MachineDeployment yet"),
                (None, None) => Presence::Absent,
            };
        add_group(&mut status, inputs, &index, (&pool.name, &pool.path), (pool.min, pool.max), live).now =
            found.and_then(AttachedPool::count);
    }
    status
}

fn availability(cluster: &LiveObject) -> Condition {
    match ["Available", "Ready"].into_iter().find(|condition| cluster.condition(condition).is_some()) {
        Some(condition) if cluster.is(condition) => Condition::healthy("available"),
        Some(condition) => Condition::unhealthy("unavailable", message(cluster, condition)),
        None => unreported(),
    }
}

pub fn outline(key: &ObjectKey, live: &Live, attached: bool) -> Cluster {
    let pause = live.get(key).present().and_then(Pause::of);
    let state = match &pause {
        Some(pause) => {
            Condition::unhealthy("paused", format!("by {}; `labform resume {}` ends that", pause.by, key.name))
        }
        None => state_of(live.get(key), availability),
    };
    Cluster {
        name: key.name.clone(),
        namespace: key.namespace.clone(),
        attached,
        state,
        pause,
        version: None,
        addresses: None,
        certificates: None,
        groups: Vec::new(),
        autoscaler: None,
        addons: Vec::new(),
        manifests: Vec::new(),
        machines: Vec::new(),
    }
}

pub fn add_group<'c>(
    cluster: &'c mut Cluster,
    inputs: &Inputs,
    index: &MachineIndex,
    (name, path): (&str, &Path),
    (min, max): (u32, u32),
    presence: Presence<&LiveObject>,
) -> &'c mut Group {
    let members = presence.present().and_then(|live| index.of(&live.key));
    let has_free_address =
        cluster.addresses.as_ref().is_some_and(|addresses| (addresses.used as u64) < addresses.total);
    let (mut problems, mut stages) = (Vec::new(), Vec::new());
    for machine in members.into_iter().flatten() {
        let explanation = machines::explain(inputs, machine, name, has_free_address);
        stages.push((machines::stage(machine, explanation.as_ref()), machine.name().to_owned()));
        problems.extend(explanation);
    }
    stages.sort();
    let outdated = presence.present().map_or(0, |live| index.outdated(&live.key, &live.body).len());
    let available = members.map(|all| all.len() - problems.len());
    let stuck = problems.iter().filter(|machine| machine.stuck).count();
    let state = state_of(presence, |live| match members.map(<[_]>::len) {
        None => Condition::unhealthy("unknown", "its machines cannot be read"),
        _ if stuck > 0 => Condition::unhealthy("stuck", count(stuck, "machine")),
        _ if live.annotation(marks::HANDOVER).is_some() => Condition::unhealthy("handover", ""),
        _ if index.is_rolling(live) => Condition::unhealthy("replacing", ""),
        Some(made) if made < live.replicas() as usize => Condition::unhealthy(
            "growing",
            if live.is("ScalingUp") { message(live, "ScalingUp") } else { String::new() },
        ),
        Some(made) if made > live.replicas() as usize => Condition::unhealthy("shrinking", ""),
        _ if !problems.is_empty() => Condition::unhealthy("waiting", count(problems.len(), "machine")),
        _ => match outdated {
            0 => Condition::healthy("ready"),
            old => {
                Condition { detail: Some(format!("{} behind", count(old, "machine"))), ..Condition::healthy("ready") }
            }
        },
    });
    cluster.machines.extend(problems);
    let (name, path, now) = (name.to_owned(), path.clone(), presence.present().map(LiveObject::replicas));
    cluster.groups.push_mut(Group {
        name,
        path,
        min,
        now,
        max,
        available,
        outdated,
        shape: None,
        state,
        members: stages,
    })
}
