//! A lab's Proxmox simulator.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use super::Sandbox;
use super::http::{Reply, Server};
use super::pve_schema::Schema;

const AGENT: &str = "labform/";

pub struct Pve {
    pub(super) server: Server,
    pub log: PathBuf,
}

impl Pve {
    pub fn new(sandbox: &Sandbox) -> Self {
        let env = &sandbox.env;
        let authorization = format!("PVEAPIToken={}={}", env["PROXMOX_TOKEN"], env["PROXMOX_SECRET"]);
        let server = Server::new(&env["PROXMOX_URL"], &std::fs::read(&env["PROXMOX_CA_FILE"]).unwrap(), authorization);
        Self { server, log: sandbox.dir.join("proxmox-requests.log") }
    }

    /// A request to a path below `/api2/json`.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, parameters: &[(&str, &str)]) -> Reply {
        let parameters: Vec<_> = parameters.iter().map(|(key, value)| (key, self.server.to_real(value))).collect();
        let request = self.server.request(method, &format!("/api2/json{path}"));
        let in_body = ["POST", "PUT"].contains(&method);
        self.server.send(if in_body { request.form(&parameters) } else { request.query(&parameters) })
    }

    /// The `data` of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &[]).ok()["data"].take()
    }

    /// Every guest, templates included, by rising VMID: `vmid`, `node`, `template`, `running`, `pool` and `config`.
    /// It is the truth, without the lag of the API, and stays out of the request log.
    #[track_caller]
    pub fn guests(&self) -> Vec<Value> {
        let state = self.control("GET", "/state", Value::Null);
        let mut guests: Vec<_> = state["guests"].as_object().unwrap().values().cloned().collect();
        guests.sort_by_key(|guest| guest["vmid"].as_u64());
        guests
    }

    /// A request to a path below `/sandbox`, such as `POST /nodes/pv1-2/down`. A null body is left out.
    #[track_caller]
    pub fn control(&self, method: &str, path: &str, body: Value) -> Value {
        let mut request = self.server.request(method, &format!("/sandbox{path}"));
        if !body.is_null() {
            request = request.header("content-type", "application/json").body(self.server.to_real(&body.to_string()));
        }
        self.server.send(request).ok()
    }

    /// labform's requests so far: `method`, `path`, `params` and `status`.
    pub fn labform_requests(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let requests = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        requests.filter(|request| request["userAgent"].as_str().is_some_and(|agent| agent.starts_with(AGENT))).collect()
    }

    /// Where `LABFORM_PVE_SCHEMA` is set, every lab ends with this, so it covers each request of the whole suite.
    pub(super) fn check_against_schema(&self) {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::from_env);
        if std::env::var_os("LABFORM_PVE_SCHEMA").is_some() && !self.labform_requests().is_empty() {
            assert_eq!(SCHEMA.check_log(&self.log, AGENT), [""; 0], "requests that Proxmox's schema does not allow");
        }
    }
}
