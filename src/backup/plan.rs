//! Plans a restore from live state alone, so that one which was cut short is simply planned again.

use super::compare::{Comparison, Scene};
use super::findings;
use super::graph::authorities;
use super::select::in_flight;
use super::writes::Writes;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::model::backup::{Backup, RestoreMark};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Listing, LiveObject};
use crate::model::restore::{ClusterPlan, ClusterState, Inputs, MachineState, RestorePlan};

pub fn plan(inputs: &Inputs) -> RestorePlan {
    let backup = inputs.backup;
    let mut plan = RestorePlan {
        lab: backup.lab.clone(),
        namespace: backup.namespace.clone(),
        taken_at: backup.taken_at,
        clusters: Vec::new(),
        also_creates: Vec::new(),
        releases: Vec::new(),
        writes: Vec::new(),
        diagnostics: unreadable(inputs),
    };
    let Some(guests) = inputs.seen.guests.as_ref().ok().filter(|_| plan.diagnostics.is_empty()) else { return plan };
    let scene = &Scene::new(*inputs, guests);
    let mut writes = Writes::new(scene);
    for cluster in backup.clusters() {
        let found = scene.compare(cluster);
        let state = state(inputs, &found);
        let mut planned = ClusterPlan {
            name: cluster.key.name.clone(),
            state,
            creates: 0,
            machines: Vec::new(),
            vms_without_machine: Vec::new(),
            holds: Vec::new(),
            was_paused: cluster.is_paused(),
        };
        plan.diagnostics.extend(conflict(inputs, &found, state));
        if state.is_to_restore() {
            plan.diagnostics.extend(found.unknown.iter().map(|reason| unknown_vms(cluster, reason)));
            let holds = findings::holds(scene, &found);
            planned.holds = holds.iter().map(|hold| hold.message.clone()).collect();
            planned.machines = found.machines.iter().map(|(_, machine)| machine.clone()).collect();
            planned.vms_without_machine = found.extras.iter().map(|(vm, _)| vm.clone()).collect();
            plan.diagnostics.extend(holds);
        }
        planned.creates = writes.add_cluster(&found, &planned);
        plan.clusters.push(planned);
    }
    if plan.clusters.iter().any(|cluster| cluster.state.is_to_restore()) {
        plan.also_creates = writes.add_rest(&plan.clusters);
        plan.diagnostics.extend(findings::unknown_clusters(scene));
        plan.diagnostics.extend(unsettled(backup));
    } else if plan.clusters.iter().all(|cluster| cluster.state == ClusterState::Gone) {
        let message = format!("Proxmox has none of the VMs of the lab {}, so there is nothing to restore", backup.lab);
        let fix = "check PROXMOX_URL. If they are gone for good, `labform apply` makes the clusters anew";
        plan.diagnostics.push(Diagnostic::error("nothing-to-restore", &Path::root(), message).with_fix(fix));
    }
    plan.releases = writes.add_releases();
    plan.diagnostics.extend(unserved(inputs, &writes));
    plan.writes = writes.next();
    plan
}

fn state(inputs: &Inputs, found: &Comparison) -> ClusterState {
    let Some(live) = inputs.live.get(&found.cluster.key).present() else {
        let has_vm = found.machines.iter().any(|(_, it)| it.restored || it.state == MachineState::Abandoned);
        let is_gone = !has_vm && found.extras.is_empty() && found.unknown.is_empty();
        return if is_gone { ClusterState::Gone } else { ClusterState::Absent };
    };
    let is_ours = |mark: &RestoreMark| mark.backup == inputs.backup.taken_at && !live.is_terminating();
    match RestoreMark::of(live).filter(is_ours) {
        Some(_) if RestoreMark::unfinished(live).is_some() => ClusterState::Unfinished,
        Some(RestoreMark { finished: true, .. }) => ClusterState::Restored,
        Some(_) | None => ClusterState::Present,
    }
}

fn unreadable(inputs: &Inputs) -> Vec<Diagnostic> {
    let (root, seen) = (&Path::root(), inputs.seen);
    let kubernetes = Backup::KINDS.into_iter().find_map(|kind| {
        let message = format!("cannot list {}: {}", kind.api().plural, inputs.live.failure(&[kind])?);
        let fix = "restore with the credentials of an administrator of the management cluster";
        Some(Diagnostic::error("kubernetes-unreadable", root, message).with_fix(fix))
    });
    let named = inputs.desired.and_then(|desired| desired.proxmox.as_ref()?.cluster.as_ref());
    let reason = match (&seen.guests, named) {
        (Err(reason), _) => Some(reason.clone()),
        (_, Some(name)) if seen.cluster.as_ref() != Some(name) => Some(format!("it is not the cluster {name}")),
        _ => (!seen.quorate).then(|| "it has no quorum, so its list of VMs may be out of date".to_owned()),
    };
    kubernetes.into_iter().chain(reason.map(|reason| proxmox_unknown(&reason))).collect()
}

pub fn proxmox_unknown(reason: &str) -> Diagnostic {
    let message = format!("cannot compare the backup with Proxmox: {reason}");
    Diagnostic::error("vms-unknown", &Path::root(), message).with_fix("mend that; `labform doctor` says how")
}

fn unknown_vms(cluster: &LiveObject, reason: &str) -> Diagnostic {
    let message = format!("cannot compare the machines of {} with their VMs: {reason}", cluster.key.name);
    let fix =
        "check PROXMOX_URL, or bring the node back. If it is dead, write `lost: true` for it under `proxmox.nodes`";
    Diagnostic::error("vms-unknown", &cluster.recorded_path().unwrap_or_else(Path::root), message).with_fix(fix)
}

/// Objects of two backups, or of a backup and something else, must not become one cluster.
fn conflict(inputs: &Inputs, found: &Comparison, state: ClusterState) -> Option<Diagnostic> {
    let (key, live) = (&found.cluster.key, |key: &ObjectKey| inputs.live.get(key).present());
    let (message, fix) = match (state, live(key)) {
        (ClusterState::Present, Some(other)) if !other.belongs_to(&inputs.backup.lab) => {
            (format!("the management cluster has a {key} that is not this lab's"), "check KUBECONFIG and --context")
        }
        (ClusterState::Present, Some(other)) => (
            format!("{} is being restored from the backup of {:.0}", key.name, RestoreMark::unfinished(other)?.backup),
            "go on with that backup, or restore this one into a new management cluster",
        ),
        (ClusterState::Absent, _) => {
            let own_secrets: Vec<_> = authorities(key).collect();
            let is_in_the_way = |saved: &&LiveObject| match live(&saved.key).filter(|_| found.keys.contains(&saved.key))
            {
                Some(there) if own_secrets.contains(&saved.key) => there.body["data"] != saved.body["data"],
                Some(_) => is_of_one_cluster(saved.key.kind),
                None => false,
            };
            let keys: Vec<_> = inputs.backup.all().filter(is_in_the_way).map(|saved| &saved.key).collect();
            keys.first()?;
            (
                format!("the management cluster has no {key}, but it has the {}", list(keys)),
                "restore into a new management cluster",
            )
        }
        _ => return None,
    };
    let path = found.cluster.recorded_path().unwrap_or_else(Path::root);
    Some(Diagnostic::error("restore-conflict", &path, message).with_fix(fix))
}

fn is_of_one_cluster(kind: Kind) -> bool {
    kind.has_machines()
        || matches!(kind, Kind::ProxmoxCluster | Kind::MachineSet | Kind::Machine | Kind::ProxmoxMachine)
}

fn unserved(inputs: &Inputs, writes: &Writes) -> Option<Diagnostic> {
    let is_missing = |kind: &Kind| matches!(inputs.live.listings.get(kind), Some(Listing::NotServed));
    let missing: Vec<_> = Backup::KINDS.into_iter().filter(|kind| is_missing(kind) && writes.creates(*kind)).collect();
    let message = format!("the management cluster does not serve {}", list(&missing));
    let error = Diagnostic::error("provider-missing", &Path::root(), message);
    (!missing.is_empty()).then(|| error.with_fix("run `labform providers install`"))
}

fn unsettled(backup: &Backup) -> Option<Diagnostic> {
    let names = in_flight(&backup.objects, &backup.lab);
    let message =
        format!("the backup was taken during a change of {}, which Cluster API will go on with", list(&names));
    (!names.is_empty()).then(|| Diagnostic::warning("backup-in-flight", &Path::root(), message))
}
