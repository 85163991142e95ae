//! Calls to Proxmox, and the record of what was asserted about their replies.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::support::pve::Api;
use crate::support::{Reply, eventually};

pub type Parameters<'a> = &'a [(&'a str, &'a str)];

/// The file of every upload. Proxmox asks only that it is no disk image.
pub static ISO: [u8; 64 << 10] = [0; 64 << 10];

pub struct Client {
    pub token: String,
    api: Api,
    /// The same token with another secret.
    pub impostor: Api,
    called: RefCell<BTreeMap<String, BTreeSet<String>>>,
    assertions: Cell<u32>,
    differences: RefCell<Vec<String>>,
}

/// A task that has ended.
pub struct Task {
    pub upid: String,
    /// Its `exitstatus`. For a call that started no task, its HTTP status and message.
    pub outcome: String,
}

impl Task {
    /// Its node, its kind and what it is filed under.
    pub fn identity(&self) -> [&str; 3] {
        [1, 5, 6].map(|field| self.upid.split(':').nth(field).unwrap_or_default())
    }

    pub fn path(&self) -> String {
        format!("/nodes/{}/tasks/{}", self.identity()[0], self.upid)
    }
}

impl Client {
    pub fn new(url: &str, ca_file: &str, token: &str, secret: &str) -> Self {
        Self {
            token: token.to_owned(),
            api: Api::new(url, ca_file, token, secret),
            impostor: Api::new(url, ca_file, token, "00000000-0000-4000-8000-000000000000"),
            called: RefCell::default(),
            assertions: Cell::default(),
            differences: RefCell::default(),
        }
    }

    /// `request` is as in `GET /version`.
    pub fn call(&self, request: &str, parameters: Parameters) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        let segments: Vec<_> = path.split('/').collect();
        let general = segments.windows(2).map(|pair| match pair[0] {
            "nodes" => "/{node}".to_owned(),
            "qemu" if pair[1] != "cpu" => "/{vmid}".to_owned(),
            "storage" => "/{storage}".to_owned(),
            "content" => "/{volume}".to_owned(),
            "tasks" => "/{upid}".to_owned(),
            _ => format!("/{}", pair[1]),
        });
        let endpoint = format!("{method} {}", general.collect::<String>());
        self.called.borrow_mut().entry(endpoint).or_default().extend(parameters.iter().map(|pair| pair.0.to_owned()));
        match parameters {
            [fields @ .., ("filename", name)] if path.ends_with("/upload") => self.api.upload(path, fields, name, &ISO),
            _ => self.api.request(method, path, parameters),
        }
    }

    /// The `data` of a read that must succeed.
    pub fn get(&self, path: &str, parameters: Parameters) -> Value {
        let mut reply = self.call(&format!("GET {path}"), parameters);
        self.check(&format!("GET {path} succeeds"), reply.status == 200, &reply);
        reply.body.get_mut("data").map(Value::take).unwrap_or_default()
    }

    /// Makes the call, and waits for its task if it starts one.
    pub fn finish(&self, request: &str, parameters: Parameters) -> Task {
        let reply = self.call(request, parameters);
        let upid = reply.body["data"].as_str().filter(|text| text.starts_with("UPID:")).unwrap_or_default();
        let mut task = Task { upid: upid.to_owned(), outcome: format!("{} {}", reply.status, reply.body) };
        if !upid.is_empty() {
            let status = format!("GET {}/status", task.path());
            let ended = || Some(self.call(&status, &[]).body["data"].take()).filter(|it| it["status"] == "stopped");
            task.outcome = text(&eventually(&format!("{upid} has ended"), ended)["exitstatus"]);
        }
        task
    }

    /// A write that starts a task of this identity, which succeeds.
    pub fn task(&self, what: &str, request: &str, parameters: Parameters, identity: [&str; 3]) -> Task {
        let task = self.finish(request, parameters);
        self.check(&format!("{what} succeeds"), task.outcome == "OK", &task.outcome);
        self.check(&format!("the task of {what} is {identity:?}"), task.identity() == identity, &task.upid);
        task
    }

    /// A write that is done when the reply comes.
    pub fn write(&self, what: &str, request: &str, parameters: Parameters) {
        let reply = self.call(request, parameters);
        self.check(what, reply.status == 200 && reply.body.get("data") == Some(&Value::Null), &reply);
    }

    /// A call that gets this status, with these words in its message or in its `errors`.
    pub fn refused(&self, what: &str, request: &str, parameters: Parameters, status: u16, words: &str) {
        let Task { outcome, .. } = self.finish(request, parameters);
        let is_so = outcome.starts_with(&format!("{status} ")) && outcome.contains(words);
        self.check(&format!("{what} gets {status} with {words:?}"), is_so, &outcome);
    }

    /// A write that is accepted, and whose task then fails with these words.
    pub fn fails(&self, what: &str, request: &str, parameters: Parameters, words: &str) {
        let Task { upid, outcome } = self.finish(request, parameters);
        self.check(
            &format!("the task of {what} fails with {words:?}"),
            !upid.is_empty() && outcome.contains(words),
            &outcome,
        );
    }

    /// The object has these fields. A number may come as a string, and `null` stands for absent or 0.
    pub fn has(&self, what: &str, object: &Value, fields: &Value) {
        for (key, wanted) in fields.as_object().unwrap() {
            let (found, wanted) = (text(&object[key]), text(wanted));
            let is_so = object.is_object() && (found == wanted || (wanted.is_empty() && found == "0"));
            self.check(&format!("{what} has {key} = {wanted:?}"), is_so, object);
        }
    }

    /// A difference is kept for the end, so that one run shows them all.
    pub fn check(&self, what: &str, is_so: bool, found: &(impl std::fmt::Debug + ?Sized)) {
        self.assertions.set(self.assertions.get() + 1);
        if !is_so {
            self.differences.borrow_mut().push(format!("expected that {what}, but found {found:?}"));
        }
    }

    pub fn differences(&self) -> Vec<String> {
        self.differences.borrow().clone()
    }

    pub fn summary(&self) -> String {
        format!("{} assertions, {} differences", self.assertions.get(), self.differences.borrow().len())
    }

    /// `endpoint` is a method, a path and the names of parameters.
    pub fn has_called(&self, endpoint: &str) -> bool {
        let words: Vec<_> = endpoint.split(' ').collect();
        let called = self.called.borrow();
        called.get(&words[..2].join(" ")).is_some_and(|sent| words[2..].iter().all(|&name| sent.contains(name)))
    }
}

/// Empty for `null`.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The first row of a list with this value in a field, or `null`.
pub fn row(rows: &Value, key: &str, value: &str) -> Value {
    crate::support::items(rows).iter().find(|row| text(&row[key]) == value).cloned().unwrap_or_default()
}
