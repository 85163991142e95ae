//! The simulator against what Proxmox's source says. All but `wire` drive the world directly, on a clock of their own.

mod access;
mod copying;
mod devices;
mod images;
mod interruptions;
mod power;
mod provisioning;
mod reading;
mod schema;
mod wire;

use std::time::Duration;

use serde_json::{Value, json};

use super::api::params::Params;
use super::refusal::Outcome;
use super::world::tasks::InjectedFault;
use super::{Generation, NodeSetup, Setup, State, StorageSetup, TemplateSetup, api, control};

const CLONE: &str = "POST /nodes/a/qemu/101/clone";
const COPY: &str = "POST /nodes/a/qemu/101/clone?newid=200&full=1";
const MIGRATE: &str = "POST /nodes/a/qemu/200/migrate?target=b";
const DOWNLOAD: &str = "POST /nodes/a/storage/local/download-url?content=import&url=https://images.example/a.img";
const SUM: &str = "checksum-algorithm=sha256&checksum";

/// Nodes `a` and `b`, and template 101 on `a`'s thin pool.
fn setup() -> Setup {
    let node = |name: &str, host| NodeSetup { name: name.into(), address: [192, 0, 2, host].into() };
    let storage = |id: &str, kind: &str, content: &str| StorageSetup {
        id: id.into(),
        kind: kind.into(),
        shared: kind == "rbd",
        content: content.split(',').map(Into::into).collect(),
        nodes: Vec::new(),
    };
    let (name, bridge) = ("ubuntu".into(), "vmbr0".into());
    Setup {
        cluster_name: Some("lab".into()),
        nodes: vec![node("a", 11), node("b", 12)],
        storages: vec![
            storage("local", "dir", "images,import,iso"),
            storage("thin", "lvmthin", "images"),
            storage("tank", "zfspool", "images"),
            storage("ceph", "rbd", "images"),
        ],
        bridges: [("vmbr0".into(), None)].into(),
        mappings: ["gpu".into()].into(),
        cpu_models: ["lab".into()].into(),
        templates: vec![TemplateSetup { node: "a".into(), vmid: 101, name, storage: "thin".into(), bridge }],
        generation: Generation::Pve9,
        request_log: None,
    }
}

/// Requests are written as `METHOD /path?form`.
struct Rig {
    state: State,
    user: String,
    /// Injected into the next request.
    fault: Option<InjectedFault>,
}

impl Rig {
    fn new() -> Self {
        Self::of(&setup())
    }

    fn of(setup: &Setup) -> Self {
        let mut state = State::new(setup).unwrap();
        let (user, _) = state.world.access.add_administrator_token("admin");
        Self { state, user, fault: None }
    }

    fn send(&mut self, request: &str) -> Outcome<Value> {
        let (method, path, params) = split(request);
        let fault = self.fault.take();
        let file = path.ends_with("/upload").then_some(b"an image".as_slice());
        api::handle(&mut self.state.world, api::Request { user: &self.user, method, path, params, file, fault })
    }

    #[track_caller]
    fn ok(&mut self, request: &str) -> Value {
        self.send(request).expect(request)["data"].take()
    }

    /// The text of a refusal, which starts with its status unless that is 500.
    #[track_caller]
    fn refusal(&mut self, request: &str) -> String {
        self.send(request).expect_err(request).to_string()
    }

    /// One field of each row of a list, sorted.
    #[track_caller]
    fn column(&mut self, request: &str, field: &str) -> Vec<String> {
        let rows = self.ok(request);
        let mut column: Vec<_> = rows.as_array().unwrap().iter().map(|row| text(&row[field])).collect();
        column.sort();
        column
    }

    fn pass(&mut self, milliseconds: u64) {
        let world = &mut self.state.world;
        world.advance(world.now + Duration::from_millis(milliseconds));
    }

    /// Starts a task, and gives the request for it, to which `/status` or `/log` is added.
    #[track_caller]
    fn start(&mut self, request: &str) -> String {
        let upid = text(&self.ok(request));
        format!("GET /nodes/{}/tasks/{upid}", upid.split(':').nth(1).unwrap())
    }

    fn exit_status(&mut self, task: &str) -> String {
        self.pass(200);
        text(&self.ok(&format!("{task}/status"))["exitstatus"])
    }

    /// Runs a task to its end, and gives its exit status.
    #[track_caller]
    fn run(&mut self, request: &str) -> String {
        let task = self.start(request);
        self.exit_status(&task)
    }

    #[track_caller]
    fn done(&mut self, request: &str) {
        assert_eq!(self.run(request), "OK", "{request}");
    }

    #[track_caller]
    fn control(&mut self, request: &str, body: Value) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        control::handle(&mut self.state, method, path, body.to_string().as_bytes()).expect(request)
    }

    fn guest(&mut self, vmid: u32) -> Value {
        self.control("GET state", json!({}))["guests"][vmid.to_string()].take()
    }

    /// The volumes whose id holds a word, as `node volid`.
    fn volumes(&self, word: &str) -> Vec<String> {
        let keys = self.state.world.volumes.keys().filter(|key| key.volid.contains(word));
        keys.map(|key| format!("{} {}", key.node.as_deref().unwrap_or("*"), key.volid)).collect()
    }

    /// Goes on as a new token with these roles, whose user is an administrator.
    fn become_token(&mut self, grants: &[(&str, &str)]) {
        self.ok("POST /access/users?userid=ci@pve");
        self.ok("PUT /access/acl?path=/&roles=Administrator&users=ci@pve");
        self.ok("POST /access/users/ci@pve/token/lab");
        for (path, role) in grants {
            self.ok(&format!("PUT /access/acl?path={path}&roles={role}&tokens=ci@pve!lab"));
        }
        self.user = "ci@pve!lab".into();
    }
}

fn split(request: &str) -> (&str, &str, Params) {
    let (method, target) = request.split_once(' ').unwrap();
    let (path, form) = target.split_once('?').unwrap_or((target, ""));
    (method, path, Params::from_form(form))
}

fn text(value: &Value) -> String {
    api::params::scalar_text(value.clone())
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{:?} lacks {part:?}", text.as_ref());
}
