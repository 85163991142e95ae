//! The contract for tokens, hosts and pools.

use std::net::IpAddr;

use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::{row, text};
use super::target::Target;
use crate::support::items;

fn is_positive(value: &Value) -> bool {
    text(value).parse::<f64>().is_ok_and(|number| number > 0.0)
}

pub fn access(Target { client, version, .. }: &Target) {
    let numbers: Vec<_> = version.split('.').take(2).flat_map(str::parse::<u32>).collect();
    client.check("the version is 8.4 or later", numbers.len() == 2 && numbers >= vec![8, 4], version);

    let rights = client.get("/access/permissions", &[]);
    for path in ["/", "/vms", "/storage", "/nodes", "/pool", "/sdn"] {
        let wanted = json!({"Sys.Audit": 1, "VM.Allocate": 1, "Sys.Modify": null});
        client.has(&format!("the token, on {path},"), &rights[path], &wanted);
    }
    let by_name = client.get("/access/permissions", &[("userid", &client.token)]);
    client.check("a token's rights can be asked for by its ID", by_name == rights, &by_name);

    let reply = client.impostor.request("GET", "/version", &[]);
    client.check("a wrong secret gets 401", reply.status == 401, &reply);
    client.refused("an unknown parameter", "GET /pools", &[("colour", "red")], 400, "colour");
}

pub fn hosts(Target { client, node, storage, .. }: &Target) {
    let members = client.get("/cluster/status", &[]);
    let member = items(&members).iter().find(|it| it["type"] == "node" && it["name"] == **node).unwrap_or_default();
    client.check("a node has an address", text(&member["ip"]).parse::<IpAddr>().is_ok(), member);
    let is_named = items(&members).len() == 1 || row(&members, "type", "cluster")["name"].is_string();
    client.check("several nodes have a row for their cluster", is_named, &members);
    let quorum = row(&client.get("/cluster/ha/status/current", &[]), "type", "quorum");
    client.has("HA's row on quorum", &quorum, &json!({"quorate": 1}));
    let qdevice = client.get("/cluster/config/qdevice", &[]);
    client.check("a QDevice is absent or connected", qdevice == json!({}) || qdevice["State"] == "Connected", &qdevice);

    let host = row(&client.get("/cluster/resources", &[]), "id", &format!("node/{node}"));
    client.has("a node among the resources", &host, &json!({"type": "node", "node": node}));
    client.check("a node has memory and CPUs", is_positive(&host["maxmem"]) && is_positive(&host["maxcpu"]), &host);
    let bridges = client.get(&format!("/nodes/{node}/network"), &[("type", "any_bridge")]);
    let is_bridge = |it: &Value| it["iface"].is_string() && !["eth", "bond"].contains(&text(&it["type"]).as_str());
    client.check(
        "only bridges are listed",
        !items(&bridges).is_empty() && items(&bridges).iter().all(is_bridge),
        &bridges,
    );
    client.has("an active storage", storage, &json!({"enabled": 1}));
    let is_whole = storage["type"].is_string() && is_positive(&storage["total"]) && is_positive(&storage["avail"]);
    client.check("a storage has a type and sizes", is_whole, storage);
    let containers = client.get(&format!("/nodes/{node}/lxc"), &[]);
    client.check("containers come as a list", containers.is_array(), &containers);
}

/// labform asks before it knows any node's name, so it asks `localhost`.
pub fn certificates(Target { client, node, .. }: &Target) {
    let on = |node: &str| client.get(&format!("/nodes/{node}/certificates/info"), &[]);
    let (named, local) = (on(node), on("localhost"));
    let [authority, own] = ["pve-root-ca.pem", "pve-ssl.pem"].map(|file| row(&named, "filename", file));
    let is_listed = authority.is_object() && row(&local, "filename", "pve-root-ca.pem") == authority;
    client.check("`localhost` lists the cluster's authority", is_listed, &local);
    let [Ok(authority), Ok(certificate)] =
        [&authority, &own].map(|it| CertificateDer::from_pem_slice(text(&it["pem"]).as_bytes()))
    else {
        return client.check("each certificate comes as PEM", false, &named);
    };
    let pairs = Vec::from_iter(Sha256::digest(&certificate).iter().map(|byte| format!("{byte:02X}")));
    client.check(
        "a fingerprint is the SHA-256, in capitals and with colons",
        own["fingerprint"] == pairs.join(":"),
        &own,
    );
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates([authority]);
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots.into(), default_provider().into()).build().unwrap();
    let verdict =
        verifier.verify_server_cert(&certificate, &[], &"localhost".try_into().unwrap(), &[], UnixTime::now());
    client.check("the authority has signed the node's certificate", verdict.is_ok(), &verdict);
}

pub fn pools(target @ Target { client, .. }: &Target) {
    let [pool, nested] = &target.pools();
    client.refused("a pool without its parent", "POST /pools", &[("poolid", nested)], 500, "does not exist");
    client.write("a pool is created", "POST /pools", &[("poolid", pool), ("comment", "Made by labform")]);
    client.has("a new pool", &row(&client.get("/pools", &[]), "poolid", pool), &json!({"comment": "Made by labform"}));
    client.refused("a pool that exists", "POST /pools", &[("poolid", pool)], 500, "already exists");
    if target.is_9() {
        client.refused(
            "a pool that starts with a digit",
            "POST /pools",
            &[("poolid", nested)],
            500,
            "start with a letter",
        );
    } else {
        client.write("a pool that starts with a digit is created", "POST /pools", &[("poolid", nested)]);
    }
}
