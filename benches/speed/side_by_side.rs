//! `plan` and `apply` beside kubectl. The two take turns on one API server, so that both meet the same noise.

use std::process::Command;

use serde_json::Value;

use crate::lab::{GROUPS_2, GROUPS_20, GROUPS_200};
use crate::measure::{median, time};
use crate::report::{Report, ms, times};
use crate::sandbox::Sandbox;

pub const ROUNDS: usize = 3;
/// A short run varies more, so it is made more often.
pub const PLANS_IN_A_ROUND: usize = 6;
/// A first apply is close to its bare writes, so noise matters more.
pub const APPLY_ROUNDS: usize = 10;
const MOST_REQUESTS: f64 = 40.0;

/// The runs of one command. The first warms the caches and is only counted, not timed.
#[derive(Default)]
pub struct Series {
    /// The audit events of the last run, by which time kubectl has its discovery cache.
    requests: Vec<Value>,
    seconds: Vec<f64>,
}

impl Series {
    pub fn run(&mut self, sandbox: &Sandbox, program: &str, mut command: Command) {
        let mark = sandbox.mark();
        self.seconds.push(time(&mut command).seconds);
        self.requests = sandbox.requests_since(mark, program);
    }

    pub fn median(&self) -> f64 {
        median(self.seconds.iter().skip(1).copied())
    }

    pub fn cell(&self) -> String {
        format!("{}, {} requests", ms(self.median()), self.requests.len())
    }
}

fn title(sandbox: &Sandbox) -> String {
    format!("{}, {} objects", sandbox.lab.name(), sandbox.objects.writes.len())
}

pub fn plan<'a>(report: &mut Report, with_machines: impl FnOnce() -> &'a Sandbox) {
    let columns = ["Lab", "`labform plan`", "`kubectl diff --server-side`", "Faster", "Bare lists", "Times bare"];
    report.table("No change", &columns);
    for (lab, least_factor) in [(GROUPS_2, Some(3.0)), (GROUPS_20, None), (GROUPS_200, Some(20.0))] {
        let sandbox = Sandbox::start(lab);
        time(&mut sandbox.labform(&["apply", "--yes"]));
        plan_row(report, &sandbox, least_factor);
    }
    plan_row(report, with_machines(), None);
}

fn plan_row(report: &mut Report, sandbox: &Sandbox, least_factor: Option<f64>) {
    let (mut ours, mut theirs, mut lists) = (Series::default(), Series::default(), Vec::new());
    // Both exit with 0 only if they find no change.
    for _ in 0..=ROUNDS {
        for round in 0..PLANS_IN_A_ROUND {
            let mut plan = || ours.run(sandbox, "labform", sandbox.labform(&["plan", "--exit-code"]));
            let mut bare = || lists.push(sandbox.api.time_lists(&sandbox.objects));
            in_turn(round, [&mut plan, &mut bare]).into_iter().for_each(|run| run());
        }
        theirs.run(sandbox, "kubectl", sandbox.kubectl_on_objects("diff"));
    }
    let (name, factor, bare) = (sandbox.lab.name(), theirs.median() / ours.median(), median(lists));
    report.row(&[title(sandbox), ours.cell(), theirs.cell(), times(factor), ms(bare), times(ours.median() / bare)]);
    let requests = ours.requests.len() as f64;
    report.at_most(&format!("`plan`, {name}: Kubernetes requests"), requests, MOST_REQUESTS);
    if let Some(least) = least_factor {
        report.at_least(&format!("`plan`, {name}: times faster than kubectl"), factor, least);
    }
    if ![GROUPS_2, GROUPS_20].contains(&sandbox.lab) {
        report.at_most(&format!("`plan`, {name}: times the bare lists"), ours.median() / bare, 1.4);
    }
}

pub fn apply(report: &mut Report) {
    let (ours, theirs) = ("`labform apply --yes`", "`kubectl apply --server-side`");
    report.table("First apply", &["Lab", ours, theirs, "Faster", "Bare writes", "Times bare", "Bare checks"]);
    for lab in [GROUPS_2, GROUPS_20, GROUPS_200] {
        let sandbox = Sandbox::start(lab);
        let Sandbox { api, objects, .. } = &sandbox;
        let (mut ours, mut theirs, mut writes, mut checks) = (Series::default(), Series::default(), vec![], vec![]);
        // The warm-up tells which objects labform dry-runs.
        let mut requests = Vec::new();
        for round in 0..=APPLY_ROUNDS {
            // It exits with 0 only once a further plan has found nothing left to do.
            let apply = || ours.run(&sandbox, "labform", sandbox.labform(&["apply", "--yes"]));
            let bare = || {
                let before = api.time_lists(objects) + api.time_dry_runs(objects, &requests);
                writes.push(api.time_writes(objects));
                checks.push(before + api.time_lists(objects));
            };
            apply_in_turn(&sandbox, round, apply, bare);
            requests.clone_from(&ours.requests);
            theirs.run(&sandbox, "kubectl", sandbox.kubectl_on_objects("apply"));
        }
        let [bare, checks] = [writes, checks].map(|seconds| median(seconds.into_iter().skip(1)));
        let (factor, times_bare) = (theirs.median() / ours.median(), ours.median() / bare);
        report.row(&[
            title(&sandbox),
            ours.cell(),
            theirs.cell(),
            times(factor),
            ms(bare),
            times(times_bare),
            ms(checks),
        ]);
        if lab == GROUPS_200 {
            report.at_least("First `apply`, 200 groups: times faster than kubectl", factor, 1.5);
            report.at_most("First `apply`, 200 groups: times the bare writes", times_bare, 1.2);
        }
    }
}

/// Swaps the two runs each round. In a fixed order, the API server's garbage collection can always fall on the same one.
fn in_turn(round: usize, mut runs: [&mut dyn FnMut(); 2]) -> [&mut dyn FnMut(); 2] {
    runs.rotate_left(round % 2);
    runs
}

/// Runs each on an empty lab, and leaves it empty.
pub fn apply_in_turn(sandbox: &Sandbox, round: usize, mut one: impl FnMut(), mut other: impl FnMut()) {
    for run in in_turn(round, [&mut one, &mut other]) {
        sandbox.api.clear(&sandbox.objects);
        run();
    }
    sandbox.api.clear(&sandbox.objects);
}
