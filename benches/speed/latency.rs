//! From a change to the corrected object under `watch`, beside one `kubectl apply` of the same lab.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::{GROUPS_200, Lab};
use crate::measure::{median, time};
use crate::report::{Report, ms};
use crate::sandbox::Sandbox;
use crate::watcher::Watcher;

/// Lets the pass that checks the last change end, and what it saw of Proxmox grow stale.
const PAUSE: Duration = Duration::from_millis(1200);

pub fn run(report: &mut Report) {
    let columns = ["Lab", "`git push`", "File save", "Hand edit", "`kubectl apply --server-side`"];
    report.table("From a change to the corrected object", &columns);
    for (lab, runs) in [(Lab::Reference, 15), (GROUPS_200, 5)] {
        let sample = |change: &mut dyn FnMut() -> f64| {
            median((0..runs).map(|_| {
                sleep(PAUSE);
                change()
            }))
        };
        let sandbox = Sandbox::start(lab);
        time(&mut sandbox.labform(&["apply", "--yes"]));
        let mut apply = || time(&mut sandbox.kubectl_on_objects("apply")).seconds;
        apply();
        let kubectl = sample(&mut apply);

        let mut watcher = Watcher::on_file(&sandbox, lab);
        let (save, edit) = (sample(&mut || watcher.save()), sample(&mut || watcher.edit_by_hand()));
        drop(watcher);
        let mut watcher = Watcher::on_git(&sandbox, lab);
        let push = sample(&mut || watcher.push());

        report.row(&[lab.name(), ms(push), ms(save), ms(edit), ms(kubectl)]);
        if matches!(lab, Lab::Reference) {
            for (change, seconds) in [("Push", push), ("File save", save), ("Hand edit", edit)] {
                report.at_most(&format!("{change}, {}: share of kubectl's time", lab.name()), seconds / kubectl, 1.0);
            }
        }
    }
}
