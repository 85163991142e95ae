//! A restore that is killed at its writes, or whose replies are lost.

use serde_json::json;

use super::proxy::{Fault, Proxy};
use crate::backup::{RESTORE, WORKERS, back_up, lose_management_cluster, objects, running_lab, vms};
use crate::support::*;

#[test]
#[ignore = "slow"]
fn a_restore_resumes_after_each_kill_and_each_lost_reply() {
    let lab = running_lab(ONE_NODE, WORKERS);
    let before = (objects(&lab), vms(&lab));
    back_up(&lab).exits(0);
    lose_management_cluster(&lab);
    let (proxy, mut dice, mut kills) = (Proxy::start(&lab), fastrand::Rng::with_seed(seed()), 0);
    loop {
        // One write takes effect and loses its reply, and a later one takes effect and is the last.
        let (lost, last, mut writes) = (dice.usize(..4), dice.usize(4..9), 0..);
        proxy.spoil(move |seen| match (seen.is_write() && !seen.line.contains("/leases")).then(|| writes.next())? {
            Some(number) if number == lost => Some(Fault::CutAfter),
            number => (number == Some(last)).then_some(Fault::Hang),
        });
        let mut run = lab.launch(&mut proxy.command(&lab, &RESTORE));
        eventually("the write comes, or the run ends", || proxy.spoiled().len() == 2 || !run.is_running());
        if !run.is_running() {
            run.output().exits(0);
            break;
        }
        kills += 1;
        assert!(kills < 50, "it gets nowhere: {}", run.output());
    }
    assert!(kills >= 5, "only {kills} kills");
    lab.wait_for_machines(WORKERS, 2);
    assert_eq!((objects(&lab), vms(&lab)), before);
    assert_eq!(lab.plan()["steps"], json!([]));
}
