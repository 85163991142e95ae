//! `plan` and `apply` beside kubectl. The two take turns on one API server, so that both meet the same noise.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::api::collections;
use crate::lab::{GROUPS_2, GROUPS_20, GROUPS_200, Lab};
use crate::measure::{median, time};
use crate::report::{Report, ms, times};
use crate::sandbox::Sandbox;

const ROUNDS: usize = 5;
/// A short run varies more, so it is made more often.
const PLANS_IN_A_ROUND: usize = 4;
const MOST_REQUESTS: f64 = 40.0;

/// The runs of one command. The first warms the caches and is only counted, not timed.
#[derive(Default)]
struct Series {
    requests: Option<usize>,
    seconds: Vec<f64>,
}

impl Series {
    fn run(&mut self, sandbox: &Sandbox, program: &str, mut command: Command) {
        let mark = sandbox.mark();
        let seconds = time(&mut command).seconds;
        // The count of the last run stands, when kubectl has its discovery cache.
        if self.requests.replace(sandbox.requests_since(mark, program).len()).is_some() {
            self.seconds.push(seconds);
        }
    }

    fn median(&self) -> f64 {
        median(self.seconds.iter().copied())
    }

    fn cell(&self) -> String {
        format!("{}, {} requests", ms(self.median()), self.requests.unwrap_or_default())
    }
}

fn start(lab: Lab) -> (Sandbox, BTreeSet<String>, String) {
    let sandbox = Sandbox::start(lab);
    let (collections, objects) = collections(&fs::read_to_string(sandbox.path().join("objects.yaml")).unwrap());
    (sandbox, collections, format!("{}, {objects} objects", lab.name()))
}

pub fn plan(report: &mut Report) {
    report.table("No change", &["Lab", "`labform plan`", "`kubectl diff --server-side`", "Faster", "Bare lists"]);
    for (lab, least_factor) in [(GROUPS_2, Some(3.0)), (GROUPS_20, None), (GROUPS_200, Some(20.0))] {
        let (sandbox, collections, name) = start(lab);
        time(&mut sandbox.labform(&["apply", "--yes"]));
        let (mut ours, mut theirs, mut lists) = (Series::default(), Series::default(), Vec::new());
        // Both exit with 0 only if they find no change.
        for _ in 0..=ROUNDS {
            for _ in 0..PLANS_IN_A_ROUND {
                ours.run(&sandbox, "labform", sandbox.labform(&["plan", "--exit-code"]));
                lists.push(sandbox.api.time_lists(&collections));
            }
            theirs.run(&sandbox, "kubectl", sandbox.kubectl_on_objects("diff"));
        }
        let factor = theirs.median() / ours.median();
        report.row(&[name, ours.cell(), theirs.cell(), times(factor), ms(median(lists))]);
        if let Some(least) = least_factor {
            let requests = ours.requests.unwrap_or_default() as f64;
            report.at_least(&format!("`plan`, {}: times faster than kubectl", lab.name()), factor, least);
            report.at_most(&format!("`plan`, {}: Kubernetes requests", lab.name()), requests, MOST_REQUESTS);
        }
    }
}

pub fn apply(report: &mut Report) {
    report.table("First apply", &["Lab", "`labform apply --yes`", "`kubectl apply --server-side`", "Faster"]);
    for (lab, least_factor) in [(GROUPS_2, None), (GROUPS_20, None), (GROUPS_200, Some(1.5))] {
        let (sandbox, collections, name) = start(lab);
        let (mut ours, mut theirs) = (Series::default(), Series::default());
        for _ in 0..=ROUNDS {
            // It exits with 0 only once a further plan has found nothing left to do.
            ours.run(&sandbox, "labform", sandbox.labform(&["apply", "--yes"]));
            sandbox.api.clear(&collections);
            theirs.run(&sandbox, "kubectl", sandbox.kubectl_on_objects("apply"));
            sandbox.api.clear(&collections);
        }
        let factor = theirs.median() / ours.median();
        report.row(&[name, ours.cell(), theirs.cell(), times(factor)]);
        if let Some(least) = least_factor {
            report.at_least(&format!("First `apply`, {}: times faster than kubectl", lab.name()), factor, least);
        }
    }
}
