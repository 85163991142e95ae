//! What a step does, in the lab's terms.

use super::field_names;
use crate::base::credentials::masked;
use crate::base::text::{count, list, printable};
use crate::base::units::format_mib;
use crate::model::attached::is_attached;
use crate::model::compat::{self, Change};
use crate::model::desired::Size;
use crate::model::entry::EntryChange;
use crate::model::plan::{Action, Cause, Edit, Impact, Purpose, Step};
use crate::model::proxmox::ProxmoxWork;

/// Such as "copy 101 on pv1-1 to 9101 on pv1-2". None if its changes say it all.
pub fn summary(step: &Step) -> Option<String> {
    Some(match &step.purpose {
        Purpose::Converge => return left_behind(step).or_else(|| renewal(step)),
        Purpose::KeepRelease(release) => format!("renamed, and keeps the release {release}"),
        Purpose::Adopt => format!("adopt {} {}", step.kind, step.name),
        Purpose::CreateCluster { version, endpoint } => format!("Kubernetes {version} at {endpoint}"),
        Purpose::CreateGroup { size, cores, memory_mib, disk_gib, templates } => {
            let machines = match *size {
                Size::Fixed(replicas) => count(replicas, "machine"),
                Size::Autoscaled { min, max } => format!("{min} to {}", count(max, "machine")),
            };
            format!(
                "{machines}: {}, {}, {disk_gib}Gi disk, from {}",
                count(*cores, "core"),
                format_mib(*memory_mib),
                list(templates)
            )
        }
        Purpose::InstallChart { chart, version } => format!("install {chart} {version}"),
        Purpose::Entry(change) => entry_phrases(step, change).join("; "),
        Purpose::RunAutoscaler { image: Some(image) } => format!("run {}", image.rsplit('/').next().unwrap_or(image)),
        Purpose::RunAutoscaler { image: None } => "run cluster-autoscaler for the cluster's version".to_owned(),
        Purpose::Clamp if step.makes_machines() => "bring the count up to `min`".to_owned(),
        Purpose::Clamp => "bring the count down to `max`".to_owned(),
        Purpose::Freeze { successors } => {
            let successors = if successors.is_empty() { "no group".to_owned() } else { list(successors) };
            format!("freeze it, and hand its machines over to {successors}")
        }
        Purpose::Raise => "take a share of the pool's machines".to_owned(),
        Purpose::Drain if step.losses().any(|loss| loss.cause == Cause::Abandon) => {
            "empty it, as its host is lost".to_owned()
        }
        Purpose::Drain => "drain it as its successors become available".to_owned(),
        Purpose::Release { is_evacuated: true } => "keep it empty during maintenance".to_owned(),
        Purpose::ReleaseLost => "keep it empty while its host is lost".to_owned(),
        Purpose::Release { is_evacuated: false } => "end the handover, and restore its own bounds".to_owned(),
        Purpose::Attach(cluster) => format!("attach {} in the namespace {}", cluster.key(), cluster.namespace),
        Purpose::Detach(cluster) => format!("detach {}, and leave its machines as they are", cluster.key()),
        Purpose::ClaimBounds => "note which of its bounds are this lab's".to_owned(),
        Purpose::LabelCluster => "label it, for what labform installs there".to_owned(),
        Purpose::UnlabelCluster => "take labform's label off it".to_owned(),
        Purpose::PlaceAutoscaler => format!("set where {} may run, which restarts it", step.name),
        Purpose::RestoreAutoscaler => format!("give {} its owner's placement back", step.name),
        Purpose::CreatePool => format!("create resource pool {}", step.name),
        Purpose::CopyTemplate { storage } => {
            let ProxmoxWork::Copy(copy) = step.proxmox_work()? else { return None };
            let landing = &copy.route.landing;
            let detour =
                (landing != storage).then(|| format!(" (in {landing}: Proxmox cannot migrate it into {storage})"));
            let added = copy.marker.content.hardware().map(|hardware| format!(", with {hardware}"));
            format!(
                "copy {} on {} to {} on {}{}{}",
                copy.source,
                copy.from,
                step.name,
                copy.to,
                detour.unwrap_or_default(),
                added.unwrap_or_default()
            )
        }
        Purpose::BuildTemplate => {
            let ProxmoxWork::Build(build) = step.proxmox_work()? else { return None };
            let (name, node, url) = (&step.name, &build.node, masked(&build.image.url));
            match &build.seed {
                None => format!("build {name} on {node} from {url}"),
                Some(seed) => {
                    format!(
                        "bake {name} on {node} from {url}, with Kubernetes {}, using {}",
                        build.marker.kubernetes, seed.network
                    )
                }
            }
        }
        Purpose::MakeManagement => {
            let ProxmoxWork::Management(work) = step.proxmox_work()? else { return None };
            let size =
                format!("{}, {}, {}Gi disk", count(work.cores, "core"), format_mib(work.memory_mib), work.disk_gib);
            format!("create VM {} on {} at {}: {size}, from {}", step.name, work.node, work.mark.address, work.source)
        }
        Purpose::FinishManagement => format!("finish VM {}, which an earlier run began", step.name),
        Purpose::StartManagement => format!("start VM {}, which is off", step.name),
        Purpose::DeleteTemplate { node, why } => format!("delete {} on {node}, which {why}", step.name),
        Purpose::StartOnBoot => {
            let ProxmoxWork::StartOnBoot(work) = step.proxmox_work()? else { return None };
            let vms = if work.vms.is_empty() { "the new VMs".to_owned() } else { list(work.vms.keys()) };
            match work.is_on {
                true => format!("set `onboot` on {vms}, to start with the host"),
                false => format!("turn `onboot` off on {vms}"),
            }
        }
        Purpose::SkipDrain => "wait for no drain".to_owned(),
        Purpose::DeleteLostMachine => format!("delete the Machine {}, as its host is lost", step.name),
        Purpose::ReserveAddress => "keep the address reserved".to_owned(),
        Purpose::AbandonVm { vmid, node } => format!("leave VM {vmid} on {node}, and keep its address reserved"),
        Purpose::DestroyVm => {
            let ProxmoxWork::Destroy(vm) = step.proxmox_work()? else { return None };
            format!("destroy VM {}, which was abandoned on {}", vm.vmid, vm.node)
        }
        Purpose::ReleaseAddress { machine } => format!("release the address of {machine}"),
        Purpose::Replace => format!("replace {}, as asked", step.name),
        Purpose::Notify => "have its control plane look at it".to_owned(),
        Purpose::Place { host, vmid } => format!("place {} on {host}, as a clone of {vmid}", step.name),
        Purpose::AwaitPlacement { hosts } if hosts.is_empty() => "give each new machine a host".to_owned(),
        Purpose::AwaitPlacement { hosts } => format!("spread the new machines over {}", list(hosts)),
        Purpose::Relocate { from, .. } if step.losses().all(|loss| loss.among.is_none()) => {
            format!("move off {from}, if it has too many machines there")
        }
        Purpose::Relocate { from, to } if to.is_empty() => {
            format!("replace {} on {from}, which is not as the file says", step.name)
        }
        Purpose::Relocate { from, to } => format!("move {} from {from} to {}", step.name, to.join(" or ")),
    })
}

/// What a file's step does to its objects.
pub fn entry_phrases(step: &Step, change: &EntryChange) -> Vec<String> {
    let named = |verb: &str, names: &[String]| (!names.is_empty()).then(|| format!("{verb} {}", list(names)));
    let stay = if change.dropped.len() == 1 { "it stays" } else { "they stay" };
    let dropped = named("drop", &change.dropped).map(|phrase| format!("{phrase}: {stay} in the cluster"));
    let phrases: Vec<_> =
        [named("add", &change.added), named("change", &change.changed), dropped].into_iter().flatten().collect();
    match step.action {
        _ if !phrases.is_empty() => phrases,
        Action::Delete => vec!["delete its Secret, and drop no object".to_owned()],
        _ => vec!["write its Secret again".to_owned()],
    }
}

fn left_behind(step: &Step) -> Option<String> {
    let machines = match step.left_behind()? {
        None => "its machines".to_owned(),
        Some([]) => return None,
        Some(machines) => {
            format!("{} ({})", count(machines.len(), "machine"), list(machines.iter().map(|machine| &machine.name)))
        }
    };
    Some(format!("leaves {machines} on the old shape, to be replaced by hand"))
}

fn renewal(step: &Step) -> Option<String> {
    step.impacts.iter().find_map(|impact| match impact {
        Impact::SchedulesRenewal { is_sole_cause: true, .. } => Some("certificates are renewed now".to_owned()),
        Impact::SchedulesRenewal { first, .. } if !step.costs_machines() => {
            Some(format!("the first renewal replaces a machine on {}", first.strftime("%F")))
        }
        _ => None,
    })
}

/// For people.
pub fn changes(step: &Step) -> Vec<Change> {
    masked_changes(&step.edits.iter().flat_map(field_names::renamed).collect::<Vec<_>>())
}

/// A manifest should hold no credential, but one that it does hold must not reach a pull request.
pub fn masked_changes(edits: &[Edit]) -> Vec<Change> {
    let hide = |field: &str, value: Option<String>| {
        // A field's name can be what tells that its value is a credential.
        let line = masked(&format!("{field}={}", value?));
        Some(
            line.strip_prefix(field)
                .and_then(|rest| rest.strip_prefix('='))
                .map_or_else(|| line.clone(), str::to_owned),
        )
    };
    let hidden = |change: Change| Change {
        from: hide(&change.field, change.from),
        to: hide(&change.field, change.to),
        ..change
    };
    compat::changes(edits, |side| side.shown.value()).into_iter().map(hidden).collect()
}

pub fn change_phrase(change: &Change) -> String {
    let field = &change.field;
    match (change.from.as_deref(), change.to.as_deref()) {
        (None, None) => format!("{field} changed"),
        (None, Some("")) => format!("{field} added"),
        (None, Some(to)) => format!("{field} set to {to}"),
        (Some(""), None) => format!("{field} removed"),
        (Some(from), None) => format!("{field} removed, was {from}"),
        (Some(from), Some(to)) => format!("{field} {from} -> {to}"),
    }
}

pub fn verb(cause: Cause) -> &'static str {
    match cause {
        Cause::Replace => "replaces",
        Cause::Drain => "drains",
        Cause::ScaleDown => "removes",
        Cause::Delete => "deletes",
        Cause::Abandon => "abandons",
    }
}

/// A step that has run, on one line.
pub fn step_line(step: &Step) -> String {
    const MOST_CHANGES: usize = 3;
    if step.key().is_none() {
        return printable(&summary(step).unwrap_or_default());
    }
    if let Purpose::Entry(change) = &step.purpose {
        return printable(&format!("{}: {}", change.source, entry_phrases(step, change).join("; ")));
    }
    let changes = changes(step);
    let mut notes: Vec<String> = changes.iter().take(MOST_CHANGES).map(change_phrase).collect();
    notes.extend((changes.len() > MOST_CHANGES).then(|| format!("and {} more", changes.len() - MOST_CHANGES)));
    let is_label = matches!(step.purpose, Purpose::LabelCluster | Purpose::UnlabelCluster);
    notes.extend(
        summary(step).filter(|_| step.is_move() || is_label || (step.patch().is_some() && !is_attached(&step.path))),
    );
    notes.extend(step.replicas_written().map(|replicas| format!("now {}", count(replicas, "machine"))));
    let replaced = step.losses().filter(|loss| loss.cause == Cause::Replace).filter_map(|loss| loss.at_most);
    notes.extend(
        replaced.filter(|machines| *machines > 0).map(|machines| format!("replaces {}", count(machines, "machine"))),
    );
    printable(&if notes.is_empty() { step.to_string() } else { format!("{step}: {}", notes.join("; ")) })
}
