//! Running a command with a clock on it, and the median of several runs.

use std::fs;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use wait4::Wait4;

/// How long anything may take before the benchmark gives up on it.
pub const PATIENCE: Duration = Duration::from_secs(120);
const MIB: f64 = 1024.0 * 1024.0;

pub struct Run {
    pub seconds: f64,
    pub peak_mib: f64,
}

/// The built binary. No variable of the user's may point it at a real lab, or make it log more.
pub fn labform(directory: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_labform"));
    command.args(args).current_dir(directory).stdin(Stdio::null()).env_clear().env("HOME", directory);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// From the start of the process to its end. A run that fails would measure nothing, so it ends the benchmark.
pub fn time(command: &mut Command) -> Run {
    let mut errors = tempfile::tempfile().unwrap();
    command.stdout(Stdio::null()).stderr(errors.try_clone().unwrap());
    let started = Instant::now();
    let ended = command.spawn().and_then(|child| child.wait4());
    let seconds = started.elapsed().as_secs_f64();
    let ended = ended.unwrap_or_else(|error| panic!("cannot run {}: {error}", words(command)));
    if !ended.status.success() {
        let mut said = String::new();
        errors.rewind().and_then(|()| errors.read_to_string(&mut said)).unwrap();
        panic!("`{}` ended with {}\n{said}", words(command), ended.status);
    }
    Run { seconds, peak_mib: ended.rusage.maxrss as f64 / MIB }
}

pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {}: {error}", words(command)));
    assert!(output.status.success(), "`{}` failed: {}", words(command), String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Without the environment, which holds the sandbox's credentials.
fn words(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A size from the kernel's account of a running process: `VmRSS` for now, or `VmHWM` for its peak.
pub fn resident_mib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("memory is read from Linux's /proc");
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the process has ended");
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
}

pub fn wait_until(what: &str, patience: Duration, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
