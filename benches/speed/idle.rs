//! What `watch` holds over many commits, and what it asks for once nothing happens.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::lab::{GROUPS_200, Lab};
use crate::measure::{median, resident_mib};
use crate::report::{Report, mib};
use crate::sandbox::{Mark, Sandbox};
use crate::watcher::Watcher;

const COMMITS: usize = 1000;
/// Memory is flat if the median of the last hundred commits is within this factor of that of the second hundred.
const MOST_GROWTH: f64 = 1.1;
/// Longer than the five minutes after which a watch is renewed.
const LEAST_IDLE: Duration = Duration::from_secs(310);

/// A watcher that has had its commits, and idles while the next has its own.
struct Idler<'a> {
    watcher: Watcher<'a>,
    since: (Mark, std::time::Instant),
}

pub fn run(report: &mut Report) {
    let labs = [(GROUPS_200, 64.0), (Lab::Reference, 30.0)];
    let sandboxes = labs.map(|(lab, _)| Sandbox::start(lab));
    report.table("`watch` over 1,000 commits", &["Lab", "Commits 101 to 200", "901 to 1,000", "Peak"]);
    let mut idlers = Vec::new();
    for ((lab, most_mib), sandbox) in labs.into_iter().zip(&sandboxes) {
        let mut watcher = Watcher::on_git(sandbox, lab);
        let sample = |_| {
            watcher.push();
            resident_mib(watcher.process.id(), "VmRSS")
        };
        let sizes: Vec<f64> = (0..COMMITS).map(sample).collect();
        watcher.settle();
        let [early, late] = [100, COMMITS - 100].map(|from| median(sizes[from..from + 100].iter().copied()));
        let peak = resident_mib(watcher.process.id(), "VmHWM");
        report.row(&[lab.name(), mib(early), mib(late), mib(peak)]);
        report.at_most(&format!("`watch`, {}: MiB at the peak", lab.name()), peak, most_mib);
        report.at_most(&format!("`watch`, {}: growth of memory", lab.name()), late / early, MOST_GROWTH);
        // The notice of its own last write may bring one more pass.
        sleep(Duration::from_secs(2));
        idlers.push(Idler { watcher, since: (sandbox.mark(), std::time::Instant::now()) });
    }

    let columns = ["Lab", "Idle for", "Memory", "Lease", "Watch renewals", "Other", "Proxmox reads", "Writes"];
    report.table("Requests of an idle `watch`", &columns);
    for (((lab, _), sandbox), Idler { watcher, since: (mark, began) }) in labs.into_iter().zip(&sandboxes).zip(idlers) {
        sleep(LEAST_IDLE.saturating_sub(began.elapsed()));
        let (kubernetes, proxmox) = (sandbox.requests_since(mark, "labform"), sandbox.proxmox_requests_since(mark));
        let count = |all: &[Value], is_one: fn(&Value) -> bool| all.iter().filter(|request| is_one(request)).count();
        let leases = count(&kubernetes, |event| event["objectRef"]["resource"] == "leases" && event["verb"] != "watch");
        let watches = count(&kubernetes, |event| event["verb"] == "watch");
        let reads = count(&proxmox, |request| request["method"] == "GET");
        assert!(leases > 0 && reads > 0, "the logs show nothing of the watcher");
        let (others, writes) = (kubernetes.len() - leases - watches, proxmox.len() - reads);
        let size = resident_mib(watcher.process.id(), "VmRSS");
        let mut cells = vec![lab.name(), format!("{} s", began.elapsed().as_secs()), mib(size)];
        cells.extend([leases, watches, others, reads, writes].map(|number| number.to_string()));
        report.row(&cells);
        report.at_most(&format!("Idle `watch`, {}: other Kubernetes requests", lab.name()), others as f64, 0.0);
        report.at_most(&format!("Idle `watch`, {}: writes to Proxmox", lab.name()), writes as f64, 0.0);
    }
}
