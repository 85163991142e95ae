//! Seeded scenarios of combined edits and faults, judged by an oracle.
//! `docs/contributing/simulation.md` has the method.

mod edits;
mod faults;
mod file;
mod oracle;
mod process;
mod scenario;
mod tally;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use scenario::Scenario;
use tally::Tally;

const QUICK: u64 = 50;
/// Enough for every kind of edit and fault to take effect.
const EVERY_KIND: u64 = 300;
const THOROUGH: u64 = 5000;

#[test]
fn combined_edits_and_faults_keep_every_promise() {
    match std::env::var("LABFORM_SEED") {
        Ok(seed) => replay(seed.parse().expect("LABFORM_SEED is a number")),
        Err(_) => _ = sweep(0..QUICK),
    }
}

#[test]
#[ignore = "slow"]
fn hundreds_of_scenarios_have_every_kind_of_edit_and_fault() {
    sweep_every_kind(0..EVERY_KIND);
}

#[test]
#[ignore = "takes minutes"]
fn thousands_of_scenarios_keep_every_promise() {
    let count = std::env::var("LABFORM_SCENARIOS").map_or(THOROUGH, |count| count.parse().expect("a number"));
    sweep_every_kind(EVERY_KIND..EVERY_KIND + count);
}

/// Returns the message of the panic, if there is one.
fn run(scenario: &mut Scenario) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(|| scenario.run())).err()?;
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Some(Vec::from_iter(message.unwrap_or("a panic").split_whitespace()).join(" "))
}

fn replay(seed: u64) {
    let mut scenario = Scenario::new(seed);
    scenario.prints_plans = true;
    let failure = run(&mut scenario);
    println!("{}", scenario.story());
    assert_eq!(failure, None);
}

fn sweep_every_kind(seeds: Range<u64>) {
    assert_eq!(sweep(seeds).gaps(), [""; 0], "these never occurred, or never took effect");
}

fn sweep(seeds: Range<u64>) -> Tally {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let (mut tally, mut failures) = (Tally::default(), Vec::new());
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds.end)
        {
            let mut scenario = Scenario::new(seed);
            if let Some(message) = run(&mut scenario) {
                println!("seed {seed} fails");
                failures.push((seed, message));
            }
            tally.destroyed += scenario.world.destroyed_since(scenario.start()).count();
            tally.add(&scenario.tally);
        }
        (tally, failures)
    };
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        for (counted, failed) in workers.into_iter().map(|worker| worker.join().unwrap()) {
            tally.add(&counted);
            failures.extend(failed);
        }
    });
    println!("Seeds {seeds:?}\n{tally}");
    failures.sort();
    let lines: Vec<_> = failures.iter().map(|(seed, message)| format!("LABFORM_SEED={seed}: {message}")).collect();
    assert!(lines.is_empty(), "{} scenarios failed:\n{}", lines.len(), lines.join("\n"));
    tally
}
