//! Another kube-apiserver on the shared etcd. A test may kill it, while the others and the stand-ins use the first.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::support::{Running, Sandbox, Signal};

pub struct SecondServer {
    pub url: String,
    words: Vec<String>,
    process: Option<Running>,
}

impl SecondServer {
    /// With the first one's flags, on a free port. It does not run yet.
    pub fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let threads = fs::read_dir(format!("/proc/{}/task", Sandbox::shared().process.id())).expect("this needs /proc");
        let children = threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("children")).ok());
        let children = children.collect::<Vec<_>>().join(" ");
        let mut lines =
            children.split_whitespace().map(|id| fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap());
        let line = lines.find(|line| line.contains("--etcd-servers")).expect("the sandbox runs no API server");
        let mut words: Vec<String> = line.split_terminator('\0').map(str::to_owned).collect();
        // Of two equal flags the last counts.
        words.extend([format!("--secure-port={port}"), "--audit-log-path=".into()]);
        Self { url: format!("https://127.0.0.1:{port}"), words, process: None }
    }

    /// Returns at once, so that labform also meets the server while it starts.
    pub fn start(&mut self) {
        self.process = Some(Running::start(Command::new(&self.words[0]).args(&self.words[1..]).env_clear()));
    }

    pub fn kill(&mut self) {
        self.process.take().unwrap().stop(Signal::KILL);
    }
}
