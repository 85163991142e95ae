//! How the commands that need no server grow from 200 groups to 2,000.

use std::fs;

use crate::lab::{GROUPS_200, GROUPS_2000};
use crate::measure::{Run, labform, median, time};
use crate::report::{Report, mib, ms, times};

const RUNS: usize = 11;
const MOST_GROWTH: f64 = 12.0;

const COMMANDS: [(&str, &[&str]); 5] = [
    ("validate", &["validate"]),
    ("render", &["render"]),
    ("plan --against, no change", &["plan", "--against", "lab.yaml"]),
    ("plan --against, all new", &["plan", "--against", "empty.yaml"]),
    ("plan --against, all resized", &["plan", "--against", "smaller.yaml"]),
];

pub fn run(report: &mut Report) {
    let directories = [GROUPS_200, GROUPS_2000].map(|lab| {
        let directory = tempfile::tempdir().unwrap();
        let smaller = lab.manifest().replace("memory: 2Gi", "memory: 1536Mi");
        for (name, text) in [("lab.yaml", lab.manifest()), ("empty.yaml", String::new()), ("smaller.yaml", smaller)] {
            fs::write(directory.path().join(name), text).unwrap();
        }
        directory
    });
    report.table("Offline", &["Command", "200 groups", "2,000 groups", "Time", "Peak at 200", "At 2,000", "Memory"]);
    for (name, args) in COMMANDS {
        let both = |_| directories.each_ref().map(|directory| time(&mut labform(directory.path(), args)));
        let runs: Vec<[Run; 2]> = (0..RUNS).map(both).collect();
        let [short, long] = [0, 1].map(|size| median(runs.iter().map(|run| run[size].seconds)));
        let [small, large] = [0, 1].map(|size| median(runs.iter().map(|run| run[size].peak_mib)));
        let (slower, larger) = (long / short, large / small);
        report.row(&[format!("`{name}`"), ms(short), ms(long), times(slower), mib(small), mib(large), times(larger)]);
        report.at_most(&format!("`{name}`: growth of time"), slower, MOST_GROWTH);
        report.at_most(&format!("`{name}`: growth of memory"), larger, MOST_GROWTH);
    }
}
