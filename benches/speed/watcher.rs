//! A running `labform watch`, and the changes that a user would make under it.

use std::fs;
use std::process::Command;

use crate::lab::Lab;
use crate::measure::{PATIENCE, stdout};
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

    /// The sandbox's directory becomes a clone, which pushes to a bare repository inside it.
    pub fn on_git(sandbox: &'a Sandbox, lab: Lab) -> Self {
        fs::write(sandbox.path().join("lab.yaml"), lab.manifest()).unwrap();
        git(sandbox, &["init", "--bare", "--initial-branch=main", "origin.git"]);
        git(sandbox, &["init", "--initial-branch=main"]);
        git(sandbox, &["add", "lab.yaml"]);
        git(sandbox, &["commit", "--message=Start"]);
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
        git(self.sandbox, &["commit", "--all", "--message=Change a bound"]);
        self.time(|| push(self.sandbox))
    }

    pub fn edit_by_hand(&mut self) -> f64 {
        self.time(|| self.sandbox.api.set_max(self.lab.varied_group(), 99))
    }

    /// Until the log says that the last commit has converged.
    pub fn settle(&mut self) {
        let commit = git(self.sandbox, &["rev-parse", "--short=7", "HEAD"]);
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
    git(sandbox, &["push", "origin.git", "main"]);
}

fn git(sandbox: &Sandbox, args: &[&str]) -> String {
    let mut command = Command::new("git");
    command.current_dir(sandbox.path()).env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    stdout(command.args(["-c", "user.name=bench", "-c", "user.email=bench@example.org"]).args(args))
}
