//! From a change to the corrected object under `watch`, beside one `kubectl apply` of the same lab.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::{GROUPS_200, Lab};
use crate::measure::{median, time};
use crate::report::{Report, ms};
use crate::sandbox::Sandbox;
use crate::watcher::Watcher;

/// Lets the pass that checks the last change end, and what it saw of Proxmox grow stale.
pub const PAUSE: Duration = Duration::from_millis(1200);
const RUNS: usize = 9;

pub fn run(report: &mut Report) {
    let columns = ["Lab", "`git push`", "File save", "Hand edit", "`kubectl apply --server-side`"];
    report.table("From a change to the corrected object", &columns);
    let mut pushes = Vec::new();
    for (lab, kubectl_runs) in [(Lab::Reference, 5), (GROUPS_200, 1)] {
        let sample = |runs, change: &mut dyn FnMut() -> f64| {
            median((0..runs).map(|_| {
                sleep(PAUSE);
                change()
            }))
        };
        let sandbox = Sandbox::start(lab);
        time(&mut sandbox.labform(&["apply", "--yes"]));
        let mut apply = || time(&mut sandbox.kubectl_on_objects("apply")).seconds;
        apply();
        let kubectl = sample(kubectl_runs, &mut apply);

        let mut watcher = Watcher::on_file(&sandbox);
        let (save, edit) = (sample(RUNS, &mut || watcher.save()), sample(RUNS, &mut || watcher.edit_by_hand()));
        drop(watcher);
        let mut watcher = Watcher::on_git(&sandbox);
        let push = sample(RUNS, &mut || watcher.push());

        report.row(&[lab.name(), ms(push), ms(save), ms(edit), ms(kubectl)]);
        pushes.push(push);
        if matches!(lab, Lab::Reference) {
            for (change, seconds) in [("Push", push), ("File save", save), ("Hand edit", edit)] {
                report.at_most(&format!("{change}, {}: share of kubectl's time", lab.name()), seconds / kubectl, 1.0);
            }
        }
    }
    report.at_most("Push, 200 groups: times the reference lab's", pushes[1] / pushes[0], 1.5);
}
