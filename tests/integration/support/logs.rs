//! What labform asked of the servers, as their own logs tell it.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde_json::Value;

use super::{TestLab, eventually};

/// A moment in both logs.
#[derive(Clone, Copy)]
pub struct Mark {
    kubernetes: u64,
    proxmox: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Kubernetes: `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`. Proxmox: the HTTP method.
    pub verb: String,
    /// With the query, for Kubernetes.
    pub path: String,
    pub status: u64,
}

impl Request {
    pub fn is_dry_run(&self) -> bool {
        self.path.contains("dryRun=")
    }

    /// Whether it tried to change something. A review of access rights changes nothing.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch", "GET"].contains(&self.verb.as_str())
            && !self.is_dry_run()
            && !["/apis/authorization.k8s.io/", "/apis/authentication.k8s.io/"]
                .iter()
                .any(|api| self.path.starts_with(api))
    }
}

impl TestLab {
    pub fn mark(&self) -> Mark {
        self.flush_audit_log();
        let length = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
        Mark { kubernetes: length(&self.audit_log), proxmox: length(&self.pve.log) }
    }

    /// labform's requests to Kubernetes for this lab, in whatever namespace.
    pub fn requests_since(&self, mark: Mark) -> Vec<Request> {
        self.flush_audit_log();
        let account = format!("system:serviceaccount:{}:", self.namespace());
        let mut events = read(&self.audit_log, mark.kubernetes);
        events.retain(|event| {
            let ours = event["impersonatedUser"]["username"] == self.namespace()
                || event["objectRef"]["namespace"] == self.namespace()
                || text(&event["user"]["username"]).starts_with(&account);
            // A watch is logged twice, and counts when it starts.
            let stage = if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" };
            ours && event["stage"] == stage && text(&event["userAgent"]).starts_with("labform/")
        });
        let request = |event: &Value| Request {
            verb: text(&event["verb"]),
            path: text(&event["requestURI"]),
            status: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        };
        events.iter().map(request).collect()
    }

    /// Requests to the Proxmox API: labform's, and those that the test made through `pve`.
    pub fn pve_requests_since(&self, mark: Mark) -> Vec<Request> {
        let request = |line: &Value| Request {
            verb: text(&line["method"]),
            path: text(&line["path"]),
            status: line["status"].as_u64().unwrap(),
        };
        read(&self.pve.log, mark.proxmox).iter().map(request).collect()
    }

    /// Writes to either server, Leases included, each as `verb path` without the query.
    pub fn writes_since(&self, mark: Mark) -> Vec<String> {
        let writes =
            self.requests_since(mark).into_iter().chain(self.pve_requests_since(mark)).filter(Request::is_write);
        writes.map(|write| format!("{} {}", write.verb, write.path.split('?').next().unwrap())).collect()
    }

    /// Every audit event about this namespace, whoever caused it.
    pub fn audit_events_since(&self, mark: Mark) -> Vec<Value> {
        self.flush_audit_log();
        let mut events = read(&self.audit_log, mark.kubernetes);
        events.retain(|event| event["objectRef"]["namespace"] == self.namespace());
        events
    }

    /// A request is logged after its answer, so wait for a later one to show.
    fn flush_audit_log(&self) {
        let (from, path) =
            (fs::metadata(&self.audit_log).unwrap().len(), format!("/version?mark={}", fastrand::u64(..)));
        self.kube.request("GET", &path, &Value::Null).ok();
        eventually("the audit log catches up", || read(&self.audit_log, from).iter().any(|e| e["requestURI"] == path));
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The whole lines from an offset on. The first and the last may be cut.
fn read(log: &Path, from: u64) -> Vec<Value> {
    let (mut file, mut bytes) = (File::open(log).unwrap(), Vec::new());
    file.seek(SeekFrom::Start(from)).and_then(|_| file.read_to_end(&mut bytes)).unwrap();
    bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
}
