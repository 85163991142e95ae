//! A lab's Proxmox simulator.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use super::Sandbox;
use super::http::{Credentials, Reply, Server};
use super::pve_schema::Schema;

const AGENT: &str = "labform/";

/// Proxmox's API, simulated or not, with a token.
pub struct Api {
    pub(super) server: Server,
}

impl Api {
    pub fn new(url: &str, ca_file: &str, token: &str, secret: &str) -> Self {
        Self {
            server: Server::new(
                url,
                &std::fs::read(ca_file).unwrap(),
                Credentials::Header(format!("PVEAPIToken={token}={secret}")),
            ),
        }
    }

    /// A request to a path below `/api2/json`.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, parameters: &[(&str, &str)]) -> Reply {
        let parameters: Vec<_> = parameters.iter().map(|(key, value)| (key, self.server.to_real(value))).collect();
        let request = self.server.request(method, &format!("/api2/json{path}"));
        let in_body = ["POST", "PUT"].contains(&method);
        self.server.send(if in_body { request.form(&parameters) } else { request.query(&parameters) })
    }

    /// A multipart request with these fields, in this order, and then the file.
    #[track_caller]
    pub fn upload(&self, path: &str, fields: &[(&str, &str)], name: &str, content: &[u8]) -> Reply {
        let part = "--cut\r\nContent-Disposition: form-data; name=";
        let fields: String = fields.iter().map(|(key, value)| format!("{part}\"{key}\"\r\n\r\n{value}\r\n")).collect();
        let head = format!("{fields}{part}\"filename\"; filename=\"{name}\"\r\n\r\n");
        let request = self.server.request("POST", &format!("/api2/json{path}"));
        let request = request.header("content-type", "multipart/form-data; boundary=cut");
        self.server.send(request.body([head.as_bytes(), content, b"\r\n--cut--\r\n"].concat()))
    }
}

pub struct Pve {
    pub(super) api: Api,
    pub log: PathBuf,
}

impl Pve {
    pub fn new(sandbox: &Sandbox) -> Self {
        let [url, ca_file, token, secret] =
            ["URL", "CA_FILE", "TOKEN", "SECRET"].map(|name| &sandbox.env[&format!("PROXMOX_{name}")]);
        Self { api: Api::new(url, ca_file, token, secret), log: sandbox.dir.join("proxmox-requests.log") }
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, parameters: &[(&str, &str)]) -> Reply {
        self.api.request(method, path, parameters)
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
        let mut request = self.api.server.request(method, &format!("/sandbox{path}"));
        if !body.is_null() {
            request =
                request.header("content-type", "application/json").body(self.api.server.to_real(&body.to_string()));
        }
        self.api.server.send(request).ok()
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
