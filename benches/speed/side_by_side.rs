//! `plan` and `apply` beside kubectl. The two take turns on one API server, so that both meet the same noise.

use std::process::Command;

use crate::lab::{GROUPS_2, GROUPS_20, GROUPS_200};
use crate::measure::{median, time};
use crate::report::{Report, ms, times};
use crate::sandbox::Sandbox;

pub const ROUNDS: usize = 3;
/// A short run varies more, so it is made more often.
pub const PLANS_IN_A_ROUND: usize = 6;
pub const MOST_TIMES_BARE_WRITES: f64 = 1.2;
const MOST_REQUESTS: f64 = 40.0;

/// The runs of one command. The first warms the caches and is only counted, not timed.
#[derive(Default)]
pub struct Series {
    requests: Option<usize>,
    seconds: Vec<f64>,
}

impl Series {
    pub fn run(&mut self, sandbox: &Sandbox, program: &str, mut command: Command) {
        let mark = sandbox.mark();
        let seconds = time(&mut command).seconds;
        // The count of the last run stands, when kubectl has its discovery cache.
        if self.requests.replace(sandbox.requests_since(mark, program).len()).is_some() {
            self.seconds.push(seconds);
        }
    }

    pub fn median(&self) -> f64 {
        median(self.seconds.iter().copied())
    }

    pub fn cell(&self) -> String {
        format!("{}, {} requests", ms(self.median()), self.requests.unwrap_or_default())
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
        for _ in 0..PLANS_IN_A_ROUND {
            ours.run(sandbox, "labform", sandbox.labform(&["plan", "--exit-code"]));
            lists.push(sandbox.api.time_lists(&sandbox.objects));
        }
        theirs.run(sandbox, "kubectl", sandbox.kubectl_on_objects("diff"));
    }
    let (name, factor, bare) = (sandbox.lab.name(), theirs.median() / ours.median(), median(lists));
    report.row(&[title(sandbox), ours.cell(), theirs.cell(), times(factor), ms(bare), times(ours.median() / bare)]);
    let requests = ours.requests.unwrap_or_default() as f64;
    report.at_most(&format!("`plan`, {name}: Kubernetes requests"), requests, MOST_REQUESTS);
    if let Some(least) = least_factor {
        report.at_least(&format!("`plan`, {name}: times faster than kubectl"), factor, least);
    }
    if ![GROUPS_2, GROUPS_20].contains(&sandbox.lab) {
        report.at_most(&format!("`plan`, {name}: times the bare lists"), ours.median() / bare, 1.4);
    }
}

pub fn apply(report: &mut Report) {
    let columns =
        ["Lab", "`labform apply --yes`", "`kubectl apply --server-side`", "Faster", "Bare writes", "Times bare"];
    report.table("First apply", &columns);
    for lab in [GROUPS_2, GROUPS_20, GROUPS_200] {
        let sandbox = Sandbox::start(lab);
        let (mut ours, mut theirs, mut writes) = (Series::default(), Series::default(), Vec::new());
        for _ in 0..=ROUNDS {
            // It exits with 0 only once a further plan has found nothing left to do.
            ours.run(&sandbox, "labform", sandbox.labform(&["apply", "--yes"]));
            sandbox.api.clear(&sandbox.objects);
            theirs.run(&sandbox, "kubectl", sandbox.kubectl_on_objects("apply"));
            sandbox.api.clear(&sandbox.objects);
            writes.push(sandbox.api.time_writes(&sandbox.objects));
            sandbox.api.clear(&sandbox.objects);
        }
        let (factor, bare) = (theirs.median() / ours.median(), median(writes.into_iter().skip(1)));
        report.row(&[
            title(&sandbox),
            ours.cell(),
            theirs.cell(),
            times(factor),
            ms(bare),
            times(ours.median() / bare),
        ]);
        if lab == GROUPS_200 {
            report.at_least("First `apply`, 200 groups: times faster than kubectl", factor, 1.5);
            report.at_most(
                "First `apply`, 200 groups: times the bare writes",
                ours.median() / bare,
                MOST_TIMES_BARE_WRITES,
            );
        }
    }
}
