//! One tab of a headless Chromium, driven through its DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use super::{PATIENCE, scratch};

const FLAGS: [&str; 8] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    /// Every URL that the tab has asked for, as of the last call.
    pub requests: Vec<String>,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let mut command = Command::new("/bin/sh");
        // It reads descriptor 3 and writes 4, and ends when they close.
        command.args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"]).args(FLAGS);
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        command.arg(format!("--user-data-dir={}", scratch().display()));
        // Chromium does not start as root with its sandbox on.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(process.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output
                .split(0)
                .map_while(Result::ok)
                .try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser = Self { process, messages, session: None, last_id: 0, requests: Vec::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        browser.call("Network.enable", json!({}));
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        // If this fails, so does the read.
        self.process.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).ok();
        loop {
            let message: Value =
                self.messages.recv_timeout(PATIENCE).expect("no answer from Chromium: install it, or set CHROMIUM");
            if message["method"] == "Network.requestWillBeSent" {
                self.requests.extend(message["params"]["request"]["url"].as_str().map(str::to_owned));
            } else if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].clone();
            }
        }
    }

    /// Null if the expression throws.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    /// The rendered text of each element that the selector matches.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts =
            self.evaluate(&format!("[...document.querySelectorAll({})].map(e => e.innerText)", json!(selector)));
        serde_json::from_value(texts).unwrap_or_default()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        if super::poll(PATIENCE / 10, || self.process.try_wait().ok().flatten()).is_none() {
            self.process.kill().ok();
            self.process.wait().ok();
        }
    }
}
