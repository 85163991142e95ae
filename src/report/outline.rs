//! A plan in the lab's terms: one entry for each part of the lab that it touches. Text and Markdown both show this.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::steps;
use crate::base::path::Path;
use crate::base::text::count;
use crate::base::units::gib_figure;
use crate::model::compat::Change;
use crate::model::entry;
use crate::model::kind::Kind;
use crate::model::plan::{Action, Capacity, Cause, Gate, Loss, Machine, Plan, Purpose, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Add,
    Change,
    Remove,
}

pub struct Entry<'a> {
    pub sign: Sign,
    pub path: Path,
    /// For one file under `manifests`.
    pub file: Option<&'a str>,
    pub summaries: Vec<String>,
    pub changes: Vec<Change>,
    pub losses: Vec<Loss>,
    pub gate: Gate<'a>,
}

impl Sign {
    pub fn of(action: Action) -> Self {
        match action {
            Action::Create | Action::Copy | Action::Build => Sign::Add,
            Action::Update | Action::Scale => Sign::Change,
            Action::Delete => Sign::Remove,
        }
    }

    pub fn symbol(self) -> char {
        match self {
            Sign::Add => '+',
            Sign::Change => '~',
            Sign::Remove => '-',
        }
    }
}

impl Entry<'_> {
    pub fn title(&self) -> String {
        match (self.path.segments(), self.file) {
            ([_, cluster, part], Some(file)) if part == "manifests" => format!("{cluster} / {file}"),
            _ => title(&self.path),
        }
    }
}

/// "lab1 / workers / pv1-2".
pub fn title(path: &Path) -> String {
    let segments: Vec<&str> = path.segments().iter().map(String::as_str).collect();
    match segments[..] {
        ["templates", name, "vmids", node] => format!("template {name} / {node}"),
        ["proxmox", "nodes", node] => format!("host {node}"),
        [_, cluster, "startOnBoot"] => format!("{cluster} / VMs"),
        [_, cluster, "controlPlane"] => format!("{cluster} / control plane"),
        [_, cluster, "resourcePool"] => format!("{cluster} / Proxmox pool"),
        [_, cluster, "network", "cni"] => format!("{cluster} / CNI"),
        [_, cluster, "addons", addon] => format!("{cluster} / add-on {addon}"),
        [_, cluster, "pools", pool] => format!("{cluster} / {pool}"),
        [_, cluster, "pools", pool, "perNode", node] => format!("{cluster} / {pool} / {node}"),
        [_, cluster, "pools", pool, "networks", index] => format!("{cluster} / {pool} / networks.{index}"),
        ["clusters" | "attached", ref rest @ ..] => rest.join(" / "),
        _ => segments.join(" / "),
    }
}

impl Loss {
    pub fn headline(&self) -> String {
        let verb = steps::verb(self.cause);
        match (self.at_most, self.among.as_ref().map(Vec::len)) {
            (None, _) => format!("{verb} all its machines"),
            (Some(0), _) => format!("{verb} no machine, as it has none"),
            (Some(lost), Some(named)) if self.is_choice() => {
                format!("{verb} {lost} of these {named} machines, which Cluster API chooses")
            }
            (Some(lost), Some(named)) if named < lost as usize => {
                format!(
                    "{verb} {}, and up to {} more if they are made first",
                    count(named, "machine"),
                    lost as usize - named
                )
            }
            (Some(lost), _) => format!("{verb} {}", count(lost, "machine")),
        }
    }

    fn merge(&mut self, more: Loss) {
        self.among = self.among.take().zip(more.among).map(|both| <[_; 2]>::from(both).concat());
        self.at_most = self.at_most.zip(more.at_most).map(|(one, other)| one.saturating_add(other));
    }

    pub fn by_node(&self) -> BTreeMap<&str, Vec<&Machine>> {
        let mut by_node: BTreeMap<_, Vec<&Machine>> = BTreeMap::new();
        for machine in self.among.iter().flatten() {
            by_node.entry(machine.node.as_deref().unwrap_or("no host yet")).or_default().push(machine);
        }
        by_node.values_mut().for_each(|machines| machines.sort_by_key(|machine| machine.vmid));
        by_node
    }
}

pub fn entries(plan: &Plan) -> Vec<Entry<'_>> {
    let is_cluster_deletion = |step: &&Step| step.action == Action::Delete && step.writes(Kind::Cluster);
    let deleted: HashSet<&Path> = plan.steps.iter().filter(is_cluster_deletion).map(|step| &step.path).collect();
    let mut parts: Vec<(&Path, Vec<&Step>)> = Vec::new();
    let mut positions = HashMap::new();
    // A set's list of entries only repeats what the steps of its files say.
    let sets: HashSet<_> = plan.steps.iter().filter_map(|step| Some(entry::record_place(step.key()?)?.0)).collect();
    let is_implied = |step: &&Step| !step.is_held() && step.key().is_some_and(|key| sets.contains(key));
    for step in plan.steps.iter().filter(|step| !is_implied(step)) {
        // Everything in a cluster goes with it.
        let path = deleted.get(&step.path.truncated(2)).copied().unwrap_or(&step.path);
        let file = file_of(step).filter(|_| *path == step.path);
        let position = *positions.entry((path, file)).or_insert(parts.len());
        match parts.get_mut(position) {
            Some(part) => part.1.push(step),
            None => parts.push((path, vec![step])),
        }
    }
    let mut entries: Vec<Entry> = Vec::new();
    for entry in parts.into_iter().map(|(path, steps)| entry(path, &steps)) {
        let pool = entry.path.truncated(4);
        let of_pool = |earlier: &&mut Entry| is_rollout(&entry) && earlier.path.truncated(4) == pool;
        match entries.iter_mut().rev().take_while(of_pool).find(|earlier| is_same_rollout(earlier, &entry)) {
            Some(earlier) => {
                earlier.path = pool;
                earlier.losses.iter_mut().zip(entry.losses).for_each(|(all, more)| all.merge(more));
            }
            None => entries.push(entry),
        }
    }
    entries
}

fn file_of(step: &Step) -> Option<&str> {
    let is_listed = step.path.segments().last().is_some_and(|key| key == "manifests");
    if let Purpose::Entry(change) = &step.purpose
        && is_listed
    {
        Some(&change.source)
    } else {
        None
    }
}

/// The groups of a pool that all get the same change read better as one entry.
fn is_same_rollout(a: &Entry, b: &Entry) -> bool {
    is_rollout(a) && is_rollout(b) && (&a.changes, &a.summaries, &a.gate) == (&b.changes, &b.summaries, &b.gate)
}

fn is_rollout(entry: &Entry) -> bool {
    entry.sign == Sign::Change && matches!(entry.losses[..], [Loss { cause: Cause::Replace, .. }])
}

/// How much an object stands for its part of the lab. Templates, health checks and RBAC only serve the others.
fn rank(step: &Step) -> u8 {
    match step.key().map(|key| key.kind) {
        Some(Kind::Cluster) if step.action == Action::Delete => 2,
        Some(Kind::ProxmoxMachineTemplate | Kind::KubeadmConfigTemplate | Kind::MachineHealthCheck) => 0,
        Some(Kind::ServiceAccount | Kind::Role | Kind::RoleBinding) => 0,
        _ if step.purpose == Purpose::Notify => 0,
        _ if matches!(step.purpose, Purpose::SkipDrain | Purpose::ReserveAddress | Purpose::DeleteLostMachine) => 0,
        _ => 1,
    }
}

fn entry<'a>(path: &Path, steps: &[&'a Step]) -> Entry<'a> {
    let top = steps.iter().map(|step| rank(step)).max().unwrap_or(0);
    let main: Vec<&Step> = steps.iter().copied().filter(|step| rank(step) == top).collect();
    // A group stays when one of its machines goes.
    let has = |sign| main.iter().any(|step| Sign::of(step.action) == sign && !step.writes(Kind::Machine));
    let sign = match () {
        () if top > 0 && has(Sign::Remove) && !has(Sign::Add) => Sign::Remove,
        () if top > 0 && has(Sign::Add) && !has(Sign::Remove) => Sign::Add,
        () => Sign::Change,
    };
    let mut changes: Vec<Change> = steps.iter().flat_map(|step| steps::changes(step)).collect();
    changes.sort_by(|a, b| (!a.replaces, a).cmp(&(!b.replaces, b)));
    changes.dedup();
    let mut summaries: Vec<String> = Vec::new();
    for step in &main {
        match &step.purpose {
            Purpose::Entry(change) => summaries.extend(steps::entry_phrases(step, change)),
            _ => summaries.extend(summary(step)),
        }
    }
    if summaries.is_empty() && changes.is_empty() || top == 0 {
        let line = |step: &&Step| {
            let only_marks =
                step.action == Action::Update && step.purpose == Purpose::Converge && step.apply().is_some();
            if only_marks { format!("{step}: only labform's marks on it") } else { step.to_string() }
        };
        summaries = main.iter().filter(|step| step.edits.is_empty()).map(line).collect();
    }
    let is_told = |step: &Step, loss: &Loss| !(loss.is_empty() && step.left_behind().is_some());
    let told = steps.iter().flat_map(|step| step.losses().filter(move |loss| is_told(step, loss)));
    let mut losses: Vec<Loss> = Vec::new();
    for loss in told {
        // Machines that go one by one read better as one list.
        match losses.last_mut().filter(|last| last.cause == loss.cause && is_exact(last) && is_exact(loss)) {
            Some(last) if last != loss => last.merge(loss.clone()),
            _ => losses.push(loss.clone()),
        }
    }
    if losses.iter().any(|loss| !loss.is_empty()) {
        losses.retain(|loss| !loss.is_empty());
    }
    losses.dedup();
    // A hold on any step needs a person. A wait matters only if it keeps the part from starting.
    let deciding = main.iter().chain(steps).find(|step| step.is_held()).or(main.first());
    Entry {
        sign,
        path: path.clone(),
        file: main.first().and_then(|step| file_of(step)),
        summaries,
        changes,
        losses,
        gate: deciding.map_or(Gate::Ready, |step| step.gate()),
    }
}

/// Whether exactly the machines that it names go.
fn is_exact(loss: &Loss) -> bool {
    loss.among.as_ref().is_some_and(|all| loss.at_most == Some(all.len() as u32))
}

fn summary(step: &Step) -> Option<String> {
    let resize = step.counts().filter(|(from, to)| from != to && matches!(step.action, Action::Update | Action::Scale));
    let resize = resize.map(|(from, to)| {
        format!(
            "{} {} ({from} -> {to})",
            if to > from { "adds" } else { "removes" },
            count(from.abs_diff(to), "machine")
        )
    });
    let parts: Vec<String> = steps::summary(step).into_iter().chain(resize).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

/// One line of the capacity table.
pub struct Gauge {
    pub name: String,
    pub resource: &'static str,
    /// With the surge, and the total if it is known.
    pub used: u64,
    pub total: Option<u64>,
    pub figures: String,
}

impl Gauge {
    pub fn is_short(&self) -> bool {
        self.total.is_some_and(|total| self.used > total)
    }
}

pub fn gauges(capacity: &Capacity) -> Vec<Gauge> {
    let memory = capacity.memory.iter().map(|node| {
        let needed = format!("{} + {} surge", gib_figure(node.needed_mib), gib_figure(node.surge_mib));
        let figures = match (node.total_mib, node.needed_mib + node.surge_mib, node.is_offline) {
            (Some(total), ..) => format!("{needed} of {} GiB", gib_figure(total)),
            (None, 0, true) => "offline".to_owned(),
            (None, 0, false) => "no machines".to_owned(),
            (None, _, true) => format!("offline, and needs {needed} GiB"),
            (None, _, false) => format!("{needed} GiB"),
        };
        Gauge {
            name: node.node.clone(),
            resource: "memory",
            used: node.needed_mib + node.surge_mib,
            total: node.total_mib,
            figures,
        }
    });
    let addresses = capacity.addresses.iter().map(|budget| Gauge {
        name: budget.cluster.clone(),
        resource: "addresses",
        used: budget.needed + budget.surge,
        total: Some(budget.total),
        figures: format!("{} + {} surge of {}", budget.needed, budget.surge, budget.total),
    });
    memory.chain(addresses).collect()
}
