//! `kill -9`, again and again, until one run gets to the end.

use super::proxy::{Fault, Proxy};
use super::trial::Trial;
use crate::support::*;

/// Each run dies at a random one of its next requests, which has taken effect, or up to 20 ms later. The others that
/// it has sent, to either server, may be anywhere.
fn killed_until_done(args: &[&str]) {
    let trial = Trial::new();
    let (lab, proxy, mut dice) = (&trial.lab, Proxy::start(&trial.lab), fastrand::Rng::with_seed(seed()));
    let mut kills = 0;
    loop {
        // Most requests are reads, and a death at a write has more to show.
        let (only_writes, mut left) =
            if dice.u8(..4) == 0 { (false, dice.usize(..60)) } else { (true, dice.usize(..4)) };
        proxy.spoil(move |seen| {
            let counts = !only_writes || (seen.is_write() && !seen.line.contains("/events"));
            let is_due = counts && left == 0;
            left = left.saturating_sub(counts.into());
            is_due.then_some(Fault::Hang)
        });
        let mut run = lab.launch(&mut proxy.command(lab, args));
        let is_done = |run: &mut Running| !run.is_running() || run.output().stderr.contains("converged");
        eventually("the request comes, or the run ends", || !proxy.spoiled().is_empty() || is_done(&mut run));
        std::thread::sleep(std::time::Duration::from_millis(dice.u64(..20)));
        if is_done(&mut run) {
            assert!(run.is_running() || run.output().code == 0, "{}", run.output());
            break;
        }
        kills += 1;
        assert!(kills < 200, "it gets nowhere: {}", run.output());
        // Dropping it sends SIGKILL.
    }
    assert!(kills >= 3, "only {kills} kills");
    trial.ends_as_planned();
}

#[test]
#[ignore = "slow"]
fn apply_resumes_after_each_kill() {
    killed_until_done(&["apply", "--yes"]);
}

#[test]
#[ignore = "slow"]
fn watch_resumes_after_each_kill() {
    killed_until_done(&["watch"]);
}
