//! A running `labform watch`, and the changes that a user would make under it.

use std::fs;

use crate::lab::Lab;
use crate::measure::PATIENCE;
use crate::sandbox::{Daemon, Sandbox};

pub struct Watcher<'a> {
    pub process: Daemon,
    sandbox: &'a Sandbox,
    lab: Lab,
    /// Of the varied group, in the source.
    max: u32,
}

impl<'a> Watcher<'a> {
    pub fn on_file(sandbox: &'a Sandbox, lab: Lab) -> Self {
        Self::start(sandbox, lab, &["--file", "lab.yaml"])
    }

    /// The sandbox's directory pushes to a bare repository inside it.
    pub fn on_git(sandbox: &'a Sandbox, lab: Lab) -> Self {
        fs::write(sandbox.path().join("lab.yaml"), lab.manifest()).unwrap();
        sandbox.git(&["init", "--bare", "--initial-branch=main", "origin.git"]);
        push(sandbox);
        Self::start(sandbox, lab, &["--git", "origin.git"])
    }

    /// With its HTTP server, as `labform install` runs it: the status page costs watches and memory.
    fn start(sandbox: &'a Sandbox, lab: Lab, source: &[&str]) -> Self {
        let mut command = sandbox.labform(&["watch", "--listen", "127.0.0.1:0"]);
        let mut process = Daemon::start(command.args(source), sandbox.path().join("watch.log"));
        process.wait_for("converged", PATIENCE);
        Self { process, sandbox, lab, max: 1 }
    }

    /// Each of these returns the seconds from the change to the corrected object.
    pub fn save(&mut self) -> f64 {
        self.vary();
        self.time(|| self.write())
    }

    pub fn push(&mut self) -> f64 {
        self.vary();
        self.write();
        self.sandbox.git(&["commit", "--all", "--message=Change a bound"]);
        self.time(|| push(self.sandbox))
    }

    pub fn edit_by_hand(&mut self) -> f64 {
        self.time(|| self.sandbox.api.set_max(self.lab.varied_group(), 99))
    }

    /// Until the log says that the last commit has converged.
    pub fn settle(&mut self) {
        let commit = self.sandbox.git(&["rev-parse", "--short=7", "HEAD"]);
        self.process.wait_for(&format!("converged {}", commit.trim()), PATIENCE);
    }

    fn vary(&mut self) {
        self.max = self.max % 3 + 1;
    }

    fn write(&self) {
        fs::write(self.sandbox.path().join("lab.yaml"), self.lab.with_max(self.max)).unwrap();
    }

    fn time(&self, cause: impl FnOnce()) -> f64 {
        self.sandbox.api.time_until_max(self.lab.varied_group(), self.max, cause)
    }
}

fn push(sandbox: &Sandbox) {
    sandbox.git(&["push", "origin.git", "main"]);
}
