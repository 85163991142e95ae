//! The simulator from outside: TLS, HTTP, faults and the request log, and the handle of the stand-in controllers.

use std::io::{Read, Write};
use std::sync::Arc;

use hyper::ext::ReasonPhrase;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::super::{CloneRequest, Deletion, Simulator};
use super::*;

pub struct Server {
    simulator: Simulator,
    client: reqwest::Client,
    pub log: tempfile::NamedTempFile,
}

impl Server {
    pub async fn start() -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let simulator = Simulator::start(Setup { request_log: Some(log.path().into()), ..setup() }).await.unwrap();
        let authority = reqwest::Certificate::from_pem(simulator.ca_pem().as_bytes()).unwrap();
        let client = reqwest::Client::builder().tls_certs_only([authority]).no_proxy().user_agent("test/1");
        Self { client: client.timeout(Duration::from_secs(60)).build().unwrap(), simulator, log }
    }

    fn authorization(&self) -> String {
        format!("PVEAPIToken={}={}", self.simulator.token_id(), self.simulator.secret())
    }

    fn request(&self, request: &str) -> reqwest::RequestBuilder {
        let (method, path) = request.split_once(' ').unwrap();
        self.client.request(method.parse().unwrap(), format!("{}{path}", self.simulator.url()))
    }

    pub fn api(&self, request: &str) -> reqwest::RequestBuilder {
        self.request(&request.replacen(' ', " /api2/json", 1)).header("authorization", self.authorization())
    }

    pub async fn control(&self, request: &str, body: Value) -> Value {
        let response = self.request(&request.replacen(' ', " /sandbox/", 1)).json(&body).send().await.unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn wait_for(&self, request: &str, is_ready: impl Fn(&Value) -> bool) {
        for _ in 0..3000 {
            if is_ready(&self.control(request, json!({})).await) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{request} never showed what was expected");
    }

    async fn pools(&self) -> Vec<String> {
        self.control("GET state", json!({})).await["pools"].as_object().unwrap().keys().cloned().collect()
    }

    fn logged(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.log.path()).unwrap();
        assert!(!lines.contains(self.simulator.secret()));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Sends raw requests on one connection, and gives all that comes back until the server closes it.
    async fn send_raw(&self, requests: &str) -> String {
        let requests = requests.replace("HEAD", &format!("HTTP/1.1\r\nAuthorization: {}\r\n", self.authorization()));
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.simulator.ca_pem().as_bytes()).unwrap()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let tls =
            rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), "localhost".try_into().unwrap());
        let socket = std::net::TcpStream::connect(self.simulator.url().strip_prefix("https://").unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let talk = move || {
            let (mut stream, mut replies) = (rustls::StreamOwned::new(tls.unwrap(), socket), Vec::new());
            stream.write_all(requests.as_bytes()).unwrap();
            let stayed_open =
                stream.read_to_end(&mut replies).is_err_and(|e| e.kind() == std::io::ErrorKind::WouldBlock);
            assert!(!stayed_open, "the connection was never closed");
            String::from_utf8(replies).unwrap()
        };
        tokio::task::spawn_blocking(talk).await.unwrap()
    }
}

/// The reply as `status phrase|body`.
async fn reply(request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    let phrase = response.extensions().get::<ReasonPhrase>().map(|phrase| String::from_utf8_lossy(phrase.as_bytes()));
    let head = format!("{} {}", response.status().as_u16(), phrase.unwrap_or_default());
    format!("{head}|{}", response.text().await.unwrap())
}

#[tokio::test]
async fn only_its_own_ca_is_trusted_and_it_stops_when_dropped() {
    let (server, other) = (Server::start().await, Server::start().await);
    let version = server.api("GET /version").build().unwrap();
    assert!(other.client.execute(version.try_clone().unwrap()).await.unwrap_err().is_connect());
    assert_has(reply(server.api("GET /version")).await, r#""release":"9.2""#);

    let Server { simulator, client, .. } = server;
    let guests = simulator.guests();
    drop(simulator);
    while Arc::strong_count(&guests.0.state) > 1 {
        tokio::task::yield_now().await;
    }
    assert!(client.execute(version).await.is_err());
}

#[tokio::test]
async fn errors_are_in_the_reason_phrase_and_on_recent_releases_in_the_body_too() {
    let server = Server::start().await;
    let missing = || reply(server.api("GET /pools?poolid=x"));
    assert_eq!(missing().await, r#"500 pool 'x' does not exist|{"data":null,"message":"pool 'x' does not exist\n"}"#);
    server.control("PATCH settings", json!({"version": "8.3", "numbersAsStrings": true})).await;
    assert_eq!(missing().await, r#"500 pool 'x' does not exist|{"data":null}"#);
    assert_eq!(
        reply(server.api("GET /cluster/nextid?vmid=101")).await,
        r#"400 Parameter verification failed.|{"data":null,"errors":{"vmid":"VM 101 already exists"}}"#
    );
    assert_has(reply(server.api("GET /nodes/a/qemu")).await, r#""vmid":"101""#);
    server.control("POST nodes/b/down", json!({})).await;
    assert_eq!(reply(server.api("GET /nodes/b/status")).await, "595 No route to host|");
}

#[tokio::test]
async fn a_bad_token_gets_a_late_401_without_a_body() {
    let server = Server::start().await;
    let request = || server.request("GET /api2/json/version");
    assert_eq!(reply(request()).await, "401 No ticket|");
    let sent = std::time::Instant::now();
    let wrong = request().header("authorization", format!("PVEAPIToken={}=wrong", server.simulator.token_id()));
    assert_eq!(reply(wrong).await, "401 Authentication failed!|");
    assert!(sent.elapsed() >= Duration::from_millis(100));
}

#[tokio::test]
async fn connections_close_after_an_error_a_hundred_requests_or_idling() {
    let server = Server::start().await;
    let version = "GET /api2/json/version HEAD\r\n";
    server.control("PATCH settings", json!({"idleMs": 600_000})).await;
    assert_eq!(server.send_raw(&version.repeat(100)).await.matches("200 OK").count(), 100);
    for (request, phrase) in [
        ("DELETE /api2/json/pools HEADContent-Length: 3\r\n\r\na=b", "501 Unexpected content for method 'DELETE'"),
        ("POST /api2/json/pools HEADTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "501 chunked transfer encoding not"),
        ("POST /api2/json/pools HEADContent-Type: application/json\r\n\r\n", "500 malformed JSON string"),
    ] {
        assert_has(server.send_raw(request).await, phrase);
    }
    server.control("PATCH settings", json!({"idleMs": 2000})).await;
    assert_has(server.send_raw(version).await, "200 OK");
}

#[tokio::test]
async fn the_log_holds_api_requests_with_their_decoded_parameters() {
    let server = Server::start().await;
    server.control("GET state", json!({})).await;
    reply(server.api("PUT /nodes/a/qemu/101/config").form(&[("tags", "a;b")])).await;
    reply(server.api("POST /pools").json(&json!({"poolid": "a b"}))).await;
    let line = |method, path, params, status| {
        let agent = "test/1";
        json!({"method": method, "path": path, "params": params, "status": status, "userAgent": agent})
    };
    let edit = line("PUT", "/api2/json/nodes/a/qemu/101/config", json!({"tags": "a;b"}), 200);
    assert_eq!(server.logged(), [edit, line("POST", "/api2/json/pools", json!({"poolid": "a b"}), 400)]);
}

#[tokio::test]
async fn a_fault_affects_the_chosen_requests_and_may_lose_the_reply_to_an_applied_write() {
    let server = Server::start().await;
    let create = |name| server.api(&format!("POST /pools?poolid={name}"));
    let lose = json!({"reply": {"status": 596}});
    server
        .control("POST faults", json!({"method": "write", "path": "/po*", "nth": 2, "do": lose, "applied": true}))
        .await;
    server.control("POST faults", json!({"nth": 4, "times": 2, "do": "reset"})).await;
    assert_has(reply(server.api("GET /pools")).await, "200 ");
    assert_has(reply(create("first")).await, "200 ");
    assert_eq!(reply(create("lost")).await, "596 Connection timed out|");
    assert!(create("reset").send().await.is_err() && create("reset").send().await.is_err());
    assert_has(reply(create("last")).await, "200 ");
    assert_eq!(server.pools().await, ["first", "last", "lost"]);
    let statuses: Vec<_> = server.logged().iter().map(|line| line["status"].clone()).collect();
    assert_eq!(statuses, [200, 200, 596, 0, 0, 200]);
}

#[tokio::test]
async fn a_hanging_request_can_be_noticed_and_its_task_outlives_the_client() {
    let server = Server::start().await;
    server.control("POST faults", json!({"path": "*/qemu/*/clone", "do": "hang", "applied": true})).await;
    let client = tokio::spawn(server.api(COPY).send());
    server.wait_for("GET faults", |faults| faults[0]["request"] == CLONE).await;
    assert!(!client.is_finished());
    server.control("DELETE faults", json!({})).await;
    assert!(client.await.unwrap().is_err_and(|error| !error.is_timeout()));
    server.wait_for("GET state", |state| state["tasks"] == json!([]) && state["guests"]["200"].is_object()).await;
}

#[tokio::test]
async fn a_delayed_write_lands_after_its_client_has_gone() {
    let server = Server::start().await;
    server.control("POST faults", json!({"do": {"delayMs": 300}})).await;
    let client = tokio::spawn(server.api("POST /pools?poolid=late").send());
    server.wait_for("GET faults", |faults| faults[0]["fired"] == 1).await;
    client.abort();
    server.wait_for("GET state", |state| state["pools"]["late"].is_object()).await;
}

#[tokio::test]
async fn a_scripted_kill_reaches_the_task() {
    let server = Server::start().await;
    server.control("POST faults", json!({"do": {"killTask": "late"}})).await;
    assert_has(reply(server.api("DELETE /nodes/a/qemu/101")).await, "UPID:a:");
    let is_stub = |state: &Value| state["guests"]["101"]["config"] == json!({"lock": "destroyed"});
    server.wait_for("GET state", |state| state["tasks"] == json!([]) && is_stub(state)).await;
}

#[tokio::test]
async fn the_stand_ins_clone_by_the_same_rules_and_stay_out_of_the_log() {
    let server = Server::start().await;
    server.control("PATCH guests/101", json!({"config": {"tags": "base", "description": "note"}})).await;
    let guests = server.simulator.guests();
    let request = || CloneRequest {
        source_node: "a".into(),
        template_vmid: 101,
        target_node: "a".into(),
        vmid_range: Some(101..=102),
        name: "worker".into(),
        memory_mib: 4096,
        disk_gib: 20,
        tags: vec!["lab".into()],
        ..CloneRequest::default()
    };
    for (request, problem) in [
        (CloneRequest { template_vmid: 999, ..request() }, "999.conf' does not exist"),
        (CloneRequest { target_node: "b".into(), ..request() }, "(VM uses local storage)"),
        (CloneRequest { pool: Some("lab".into()), ..request() }, "pool 'lab' does not exist"),
        (CloneRequest { disk_gib: 5, ..request() }, "shrinking disks is not supported"),
    ] {
        assert_has(guests.create(request).unwrap_err(), problem);
    }
    assert_eq!(guests.create(request()), Ok(102));
    assert_eq!((guests.running().len(), guests.start("a", 102)), (0, Ok(())));
    assert_eq!(guests.create(request()).unwrap_err(), "No free vmid found in vmIDRange");
    let vm = server.control("GET state", json!({})).await["guests"]["102"].take();
    let seen = [&vm["running"], &vm["config"]["tags"], &vm["config"]["description"], &vm["config"]["scsi0"]];
    assert_eq!(seen.map(text), ["1", "base;lab", "note", "thin:vm-102-disk-0,size=20G"]);
    assert_eq!((guests.memory("a"), guests.running().len()), (Some((65_536, 4096)), 1));

    server.control("POST nodes/a/down", json!({})).await;
    assert_eq!((guests.memory("a"), guests.destroy("a", 102)), (None, Deletion::Refused));
    server.control("POST nodes/a/up", json!({})).await;
    assert_eq!((guests.destroy("b", 102), guests.find(102).is_some()), (Deletion::Gone, true));
    for (obstacle, outcome) in [
        (json!({"running": true, "config": {"lock": "backup"}}), Deletion::Refused),
        (json!({"running": false}), Deletion::TaskFailed),
        (json!({"config": {"lock": null, "protection": 1}}), Deletion::Refused),
        (json!({"config": {"protection": null}, "ha": true}), Deletion::Refused),
        (json!({"ha": false}), Deletion::Gone),
    ] {
        server.control("PATCH guests/102", obstacle.clone()).await;
        assert_eq!(guests.destroy("a", 102), outcome, "{obstacle}");
        assert_eq!(guests.find(102).is_none(), outcome == Deletion::Gone, "{obstacle}");
    }
    assert!(server.logged().is_empty());
}
