//! The plan of a restore and its outcome, as text and as JSON.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::diagnostics;
use super::style::{BOLD, DIM, GREEN, RED, YELLOW, paint};
use super::table::{Cell, PLAIN, moment_and_age, table};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::{count, list};
use crate::model::restore::{ClusterPlan, ClusterState, ExtraVm, MachineMatch, MachineState, RestorePlan, Write};

/// `result` is the plan after the last write, and `failure` what stopped the restore before that.
pub fn json(shown: &RestorePlan, result: Option<&RestorePlan>, failure: &[Diagnostic]) -> Value {
    let mut report = json!(shown);
    for (index, cluster) in report["clusters"].as_array_mut().into_iter().flatten().enumerate() {
        cluster["result"] = json!(result.and_then(|result| result.clusters.get(index)).map(|cluster| cluster.state));
    }
    report["version"] = json!(1);
    report["diagnostics"] = shown.diagnostics.iter().chain(failure).map(super::json::diagnostic).collect();
    report
}

pub fn plan(plan: &RestorePlan, now: Timestamp) -> String {
    let heading = paint(DIM, format!("backup of {}", moment_and_age(plan.taken_at, now)));
    let mut sections = vec![format!("{}  {heading}\n", paint(BOLD, &plan.lab))];
    sections.extend(plan.clusters.iter().map(cluster));
    if !plan.also_creates.is_empty() {
        sections.push(paint(GREEN, format!("  + also restores {}", list(&plan.also_creates))) + "\n");
    }
    if !plan.releases.is_empty() {
        sections
            .push(paint(PLAIN, format!("  - frees {}, which no VM needs reserved now", list(&plan.releases))) + "\n");
    }
    sections.push(diagnostics::text(&plan.diagnostics));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn cluster(cluster: &ClusterPlan) -> String {
    let restored = cluster.machines.iter().filter(|machine| machine.restored).count();
    let objects = count(cluster.creates, "object");
    let end = match () {
        () if !cluster.holds.is_empty() => "stays paused",
        () if cluster.was_paused => "stays paused, as it was then",
        () => "is then unpaused",
    };
    let summary = format!("{restored} of {}, {objects} to create; it {end}", count(cluster.machines.len(), "machine"));
    let (style, sign, text) = match cluster.state {
        ClusterState::Absent => (GREEN, '+', format!("restores {summary}")),
        ClusterState::Unfinished => (YELLOW, '~', format!("goes on restoring {summary}")),
        ClusterState::Restored if cluster.creates > 0 => (YELLOW, '~', format!("is restored, but for {objects}")),
        ClusterState::Restored => (PLAIN, ' ', "is restored already".to_owned()),
        ClusterState::Present => (PLAIN, ' ', "is in this management cluster already, and is left alone".to_owned()),
        ClusterState::Gone => (YELLOW, '!', "has no VM left in Proxmox, and is left out".to_owned()),
    };
    let rows = cluster.machines.iter().map(machine).chain(cluster.vms_without_machine.iter().map(extra));
    format!("  {}  {}\n{}", paint(style, format!("{sign} {}", cluster.name)), paint(PLAIN, text), table(rows.collect()))
}

fn machine(machine: &MachineMatch) -> Vec<Cell> {
    let found = machine.found.as_ref().map_or("another guest".to_owned(), |name| format!("`{name}`"));
    let state = match machine.state {
        MachineState::Agrees => (GREEN, "agrees".to_owned()),
        MachineState::Moved => (GREEN, "agrees, and has moved to that node".to_owned()),
        MachineState::Stopped => (YELLOW, "agrees, but is off".to_owned()),
        MachineState::Gone => (YELLOW, "left out: its VM is gone".to_owned()),
        MachineState::VmidTaken => (RED, format!("left out: its VM is gone, and {found} has its VMID")),
        MachineState::Renamed => (RED, format!("left out: its VM is named {found} now")),
        MachineState::InFlight => (YELLOW, "left out: it was being made or deleted".to_owned()),
        MachineState::Abandoned if machine.restored => (YELLOW, "on a lost host: `apply` gives it up".to_owned()),
        MachineState::Abandoned => (RED, "given up with its host: `apply` destroys its VM if that returns".to_owned()),
    };
    let vm = machine.vmid.map_or("no VM".to_owned(), |vmid| format!("VM {vmid}"));
    vec![(PLAIN, machine.name.clone()), (PLAIN, vm), (PLAIN, machine.node.clone().unwrap_or_default()), state]
}

fn extra(vm: &ExtraVm) -> Vec<Cell> {
    let addresses = match &vm.addresses[..] {
        [] => String::new(),
        addresses => format!("; reserves {}", list(addresses)),
    };
    vec![
        (PLAIN, vm.name.clone().unwrap_or_default()),
        (PLAIN, format!("VM {}", vm.vmid)),
        (PLAIN, vm.node.clone()),
        (RED, format!("has no machine, and is left as it is{addresses}")),
    ]
}

/// What the writes of one stage do.
pub fn stage(plan: &RestorePlan) -> String {
    let verb = |write: &Write| match write {
        Write::Create(_) => "creating",
        Write::Patch(_) | Write::Status(_) => "updating",
        Write::Discard(_) => "removing",
    };
    let part = |word: &str| {
        let objects = plan.writes.iter().filter(|(_, write)| verb(write) == word).count();
        (objects > 0).then(|| format!("{word} {}", count(objects, "object")))
    };
    format!("  {}\n", paint(DIM, list(["creating", "updating", "removing"].into_iter().filter_map(part))))
}

pub fn outcome(shown: &RestorePlan, result: &RestorePlan) -> String {
    let line = |(before, now): (&ClusterPlan, &ClusterPlan)| {
        let name = &now.name;
        Some(match now.state {
            _ if !before.state.is_to_restore() => return None,
            ClusterState::Restored if now.was_paused => paint(GREEN, format!("Restored {name}, paused as it was.")),
            ClusterState::Restored => {
                paint(GREEN, format!("Restored {name}. `labform plan` shows what else the manifest asks for."))
            }
            _ => paint(
                YELLOW,
                format!(
                    "{name} is restored but stays paused, until the warnings above are mended and you restore again."
                ),
            ),
        })
    };
    let mut lines: Vec<String> = shown.clusters.iter().zip(&result.clusters).filter_map(line).collect();
    if lines.is_empty() {
        lines.push(if shown.writes.is_empty() { "No changes." } else { "Done." }.to_owned());
    }
    format!("\n{}\n", lines.join("\n"))
}
