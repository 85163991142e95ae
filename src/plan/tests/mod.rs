//! The planner against a lab in memory: single cases, generated manifests, and a simulation of combined changes.

mod adapter;
mod combined;
mod day_two;
mod driver;
mod generated;
mod guards;
mod hand_edits;
mod services;
mod simulation;
mod verifier;
mod volumes;
pub mod world;

use crate::base::diagnostic::Diagnostic;
use crate::base::samples::{FULL, HOMELAB, edited};
use crate::expand::expand;
use crate::manifest::Lab;
use crate::model::desired::Desired;
use crate::model::files;
use crate::model::plan::{Plan, Step};
use world::World;

const PER_NODE: &str = "        perNode:\n          pv1-1: {min: 0, max: 6}\n          pv1-2: {min: 0, max: 12}\n";
const ON_1: &str = "lab1-workers-pv1-1";
const ON_2: &str = "lab1-workers-pv1-2";

pub fn desired(text: &str) -> Desired {
    let lab = parse(text).unwrap_or_else(|found| panic!("{found:#?}\n{text}"));
    expand(&lab).unwrap()
}

/// The reference lab with its pool as one group.
fn unsplit() -> String {
    edited(HOMELAB, PER_NODE, "        nodes: [pv1-1]\n        max: 6\n")
}

fn renamed(text: &str) -> String {
    edited(text, "      workers:\n", "      apps:\n        renamedFrom: workers\n")
}

fn in_maintenance(text: &str, node: &str) -> String {
    edited(
        text,
        &format!("{node}: {{storage: local-lvm}}"),
        &format!("{node}: {{storage: local-lvm, maintenance: true}}"),
    )
}

fn with_addresses(text: &str, count: u8) -> String {
    edited(text, "192.0.2.31-192.0.2.50", &format!("192.0.2.31-{}", 30 + count))
}

fn at_version(text: &str, minor: u32) -> String {
    let text = edited(text, "v1.35.2", &format!("v1.{minor}.2"));
    edited(&text, "{pv1-1: 101, pv1-2: 9101}", &format!("{{pv1-1: 1{minor}, pv1-2: 91{minor}}}"))
}

fn counts(world: &World) -> Vec<(&str, u32)> {
    world.groups().map(|group| (group.key.name.as_str(), group.replicas())).collect()
}

/// A converged lab whose groups have these counts.
fn running(text: &str, counts: &[(&str, u32)]) -> World {
    let mut world = World::default();
    world.converge(&desired(text));
    counts.iter().for_each(|(group, count)| world.scale(group, *count));
    world.settle();
    world
}

/// Each step as a line, with its gate.
fn lines(plan: &Plan) -> Vec<String> {
    let gate = |step: &Step| match (step.gate().held(), step.gate().waiting()) {
        (Some(_), _) => " (held)",
        (_, Some(_)) => " (waiting)",
        _ => "",
    };
    plan.steps
        .iter()
        .filter(|step| !step.key().is_some_and(|key| key.kind.is_template()))
        .map(|step| format!("{step}{}", gate(step)))
        .collect()
}

/// What the file's own checks find, with paths from the cluster `lab1` on.
fn findings_in(text: &str) -> String {
    let found = Lab::parse("lab.yaml", text).map_or_else(|found| found, |lab| lab.warnings().to_vec());
    let line = |finding: &Diagnostic| {
        let (severity, path) =
            (if finding.is_error() { "error" } else { "warning" }, finding.path.segments().join("."));
        format!("{severity} {} at {}", finding.code, path.trim_start_matches("clusters.lab1."))
    };
    found.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn codes(plan: &Plan) -> Vec<&str> {
    plan.diagnostics.iter().map(|diagnostic| diagnostic.code).collect()
}

/// Under `manifests`, `a-3` stands for a file `a.yaml` with a ConfigMap whose value is 3.
fn parse(text: &str) -> Result<Lab, Vec<crate::Diagnostic>> {
    let file = |path: String| {
        let (name, value) = path.split_once('-').unwrap_or((&path, ""));
        let object = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: n}}, data: {{v: '{value}'}}}}\n"
        );
        let file = files::File { name: format!("{name}.yaml"), content: object.into_bytes().into() };
        (path, Ok(vec![file]))
    };
    Lab::parse("lab.yaml", text)?.with_files(&files::listed(text.as_bytes()).into_iter().map(file).collect())
}
