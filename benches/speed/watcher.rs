//! A running `labform watch`, and the changes that a user would make under it.

use std::fs;

use crate::measure::PATIENCE;
use crate::sandbox::{Daemon, Sandbox};

pub struct Watcher<'a> {
    pub process: Daemon,
    sandbox: &'a Sandbox,
    changes: u32,
}

impl<'a> Watcher<'a> {
    pub fn on_file(sandbox: &'a Sandbox) -> Self {
        Self::start(sandbox, &["--file", "lab.yaml"])
    }

    /// The sandbox's directory pushes to a bare repository inside it.
    pub fn on_git(sandbox: &'a Sandbox) -> Self {
        fs::write(sandbox.path().join("lab.yaml"), sandbox.lab.manifest()).unwrap();
        sandbox.git(&["init", "--bare", "--initial-branch=main", "origin.git"]);
        push(sandbox);
        Self::start(sandbox, &["--git", "origin.git"])
    }

    /// With its HTTP server, as `labform install` runs it: the status page costs watches and memory.
    fn start(sandbox: &'a Sandbox, source: &[&str]) -> Self {
        let mut command = sandbox.labform(&["watch", "--listen", "127.0.0.1:0"]);
        let mut process = Daemon::start(command.args(source), sandbox.path().join("watch.log"));
        process.wait_for("converged", PATIENCE);
        Self { process, sandbox, changes: 0 }
    }

    /// Each of these returns the seconds from the change to the corrected object.
    pub fn save(&mut self) -> f64 {
        self.changes += 1;
        self.time(|| self.write())
    }

    pub fn push(&mut self) -> f64 {
        self.changes += 1;
        self.write();
        self.sandbox.git(&["commit", "--all", "--message=Change a bound"]);
        self.time(|| push(self.sandbox))
    }

    pub fn edit_by_hand(&mut self) -> f64 {
        self.time(|| self.sandbox.api.set_max(self.sandbox.lab.varied_group(), 99))
    }

    /// As a browser and Prometheus do.
    pub fn read_status(&self) {
        let log = self.process.log();
        let url = log.split_whitespace().find(|word| word.starts_with("http://127.0.0.1:")).unwrap();
        ["/", "/metrics"].into_iter().for_each(|path| self.sandbox.api.fetch(&format!("{url}{path}")));
    }

    /// Until the log says that the last commit has converged.
    pub fn settle(&mut self) {
        let commit = self.sandbox.git(&["rev-parse", "--short=7", "HEAD"]);
        self.process.wait_for(&format!("converged {}", commit.trim()), PATIENCE);
    }

    fn max(&self) -> u32 {
        self.sandbox.lab.max_after(self.changes)
    }

    fn write(&self) {
        fs::write(self.sandbox.path().join("lab.yaml"), self.sandbox.lab.with_max(self.max())).unwrap();
    }

    fn time(&self, cause: impl FnOnce()) -> f64 {
        self.sandbox.api.time_until_max("default", self.sandbox.lab.varied_group(), self.max(), cause)
    }
}

fn push(sandbox: &Sandbox) {
    sandbox.git(&["push", "origin.git", "main"]);
}
