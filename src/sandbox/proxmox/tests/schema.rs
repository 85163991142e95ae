//! The simulator against Proxmox's published API schema.

#[path = "../../../../tests/integration/support/pve_schema.rs"]
mod pve_schema;

use std::collections::BTreeSet;

use self::pve_schema::Schema;
use super::super::api::params::Kind;
use super::wire::Server;
use super::*;

/// A successful request to every route. `UPID` stands for the last task.
const TOUR: &str = "
    POST /pools?poolid=lab&comment=ours
    POST /nodes/a/storage/local/download-url?content=import&url=https://images.example/a&filename=a.raw
    POST /nodes/a/qemu?vmid=300&name=new&tags=a&pool=lab&scsi0=thin:0,import-from%3Dlocal:import/a.raw&net0=virtio
    PUT /nodes/a/qemu/300/resize?disk=scsi0&size=8G
    PUT /nodes/a/qemu/300/config?protection=0&description=note
    POST /nodes/a/qemu/300/config?cores=2&agent=1
    POST /nodes/a/qemu/300/status/start
    GET /nodes/a/qemu/300/agent/get-osinfo
    POST /nodes/a/qemu/300/agent/exec?command=cloud-init&command=status
    GET /nodes/a/qemu/300/agent/exec-status?pid=1000
    POST /nodes/a/qemu/300/agent/ping
    GET /nodes/a/qemu/300/agent/file-read?file=/etc/hostname
    POST /nodes/a/storage/local/upload?content=iso&filename=a.iso
    GET /nodes/a/storage/local/content/local:iso/a.iso
    PUT /pools?poolid=lab&storage=thin
    GET /pools
    GET /pools?poolid=lab
    GET /pools/lab
    PUT /pools/lab?storage=thin&delete=1
    GET /version
    GET /cluster/status
    GET /cluster/mapping/pci
    GET /nodes/a/capabilities/qemu/cpu
    GET /cluster/ha/status/current
    GET /cluster/config/qdevice
    GET /cluster/resources
    GET /cluster/nextid
    GET /storage
    GET /nodes
    GET /nodes/a/version
    GET /nodes/a/certificates/info
    GET /nodes/a/status
    GET /nodes/a/network
    GET /nodes/a/network?type=any_bridge
    GET /nodes/a/qemu
    GET /nodes/a/lxc
    GET /nodes/a/qemu/101/config
    GET /nodes/a/qemu/300/config
    GET /nodes/a/qemu/300/status/current
    GET /nodes/a/storage
    GET /nodes/a/storage/thin/status
    GET /nodes/a/storage/thin/content
    GET /nodes/a/storage/local/content
    DELETE /nodes/a/storage/local/content/local:import/a.raw
    POST /nodes/a/qemu/300/status/shutdown?timeout=60&forceStop=1
    POST /nodes/a/qemu/300/status/stop
    DELETE /nodes/a/qemu/300?purge=1
    POST /nodes/a/qemu/101/clone?newid=200&full=1
    GET /nodes/a/tasks
    GET /nodes/a/tasks/UPID/status
    GET /nodes/a/tasks/UPID/log
    POST /nodes/a/qemu/200/migrate?target=b
    POST /nodes/b/qemu/200/template
    DELETE /pools/lab
    POST /pools?poolid=lab
    DELETE /pools?poolid=lab
    POST /access/roles?roleid=Lab&privs=VM.Audit
    PUT /access/roles/Lab?privs=VM.Clone&append=1
    POST /access/users?userid=ci@pve
    POST /access/users/ci@pve/token/lab
    PUT /access/acl?path=/&roles=Lab&tokens=ci@pve!lab
    GET /access/acl
    GET /access/permissions
    GET /access/roles
    GET /access/roles/Administrator
    GET /access/users
    GET /access/users/ci@pve/token
    GET /access/users/ci@pve/token/lab
    DELETE /access/users/ci@pve/token/lab
    DELETE /access/users/ci@pve
    DELETE /access/roles/Lab";

/// Each of those requests, with its reply's data.
fn call_every_route(generation: Generation) -> Vec<(String, Value)> {
    let mut rig = Rig::of(&Setup { generation, ..setup() });
    rig.control("PUT guests/100", json!({"node": "a", "type": "lxc", "running": true}));
    rig.control("PUT bridges/lab", json!({"zone": "home"}));
    let inside = json!({"files": {"/etc/hostname": "new"}});
    rig.control("PUT downloads", json!({"url": "https://images.example/a", "inside": inside}));
    let visit = |line: &str| {
        let request = line.trim().replace("UPID", rig.state.world.tasks.last().map_or("", |task| &task.upid));
        let data = rig.ok(&request);
        rig.pass(500);
        assert!(rig.state.world.tasks.iter().all(|task| task.end.as_ref().unwrap().1 == "OK"), "{request}");
        (request, data)
    };
    TOUR.trim().lines().map(visit).collect()
}

#[test]
fn every_route_works_in_both_generations() {
    for generation in [Generation::Pve8, Generation::Pve9] {
        let call_every_route = call_every_route(generation);
        for route in api::routes() {
            let mut requests = call_every_route.iter().map(|(request, _)| split(request));
            let is_visited = requests.any(|(method, path, _)| method == route.method && route.capture(path).is_some());
            assert!(is_visited, "the tour misses {} {}", route.method, route.path);
        }
    }
}

#[test]
#[ignore = "needs Proxmox's API schema, at the path in LABFORM_PVE_SCHEMA"]
fn every_reply_fits_the_schema() {
    let schema = Schema::from_env();
    let check = |(request, data): &(String, Value)| {
        let (method, path, params) = split(request);
        [schema.check_request(method, path, &json!(params)), schema.check_reply(method, path, data)].concat()
    };
    assert_eq!(call_every_route(Generation::Pve9).iter().flat_map(check).collect::<Vec<_>>(), [""; 0]);
}

/// Whether the simulator accepts no more than the schema does, as far as types and bounds go.
fn is_as_strict(kind: Kind, property: &Value) -> bool {
    let bound = |name: &str| text(&property[name]).parse::<i64>().ok();
    let choices = property["enum"].as_array();
    match (kind, property["type"].as_str().unwrap()) {
        (Kind::Bool, "boolean") | (Kind::Number, "number") | (Kind::Format(..), "string") => true,
        (Kind::List, "array") => true,
        (Kind::Int(min, max), "integer") => bound("minimum") <= Some(min) && bound("maximum").is_none_or(|m| max <= m),
        (Kind::OneOf(ours), "string") => ours.iter().all(|choice| choices.unwrap().contains(&json!(choice))),
        (Kind::Short(limit), "string") => bound("maxLength").is_none_or(|most| limit as i64 <= most),
        (Kind::Text, "string") => choices.is_none() && bound("maxLength").is_none(),
        _ => false,
    }
}

#[test]
#[ignore = "needs Proxmox's API schema, at the path in LABFORM_PVE_SCHEMA"]
fn every_accepted_parameter_is_in_the_schema_with_its_type_and_the_same_ones_are_required() {
    let (schema, mut faults) = (Schema::from_env(), Vec::new());
    for route in api::routes() {
        let (endpoint, in_path) = schema.endpoint(route.method, route.path).expect(route.path);
        let properties = endpoint["parameters"]["properties"].as_object().cloned().unwrap_or_default();
        let fits = |name: &str, kind| properties.get(name).is_some_and(|property| is_as_strict(kind, property));
        let unfit = route.parameters().filter(|(name, kind)| !fits(name, *kind));
        faults.extend(unfit.map(|(name, _)| format!("{} {}: {name}", route.method, route.path)));
        let required =
            properties.iter().filter(|(name, it)| text(&it["optional"]) != "1" && !in_path.contains_key(*name));
        let required: BTreeSet<_> = required.map(|(name, _)| name.as_str()).collect();
        assert_eq!(required, route.required.iter().map(|(name, _)| *name).collect(), "{}", route.path);
    }
    assert_eq!(faults, [""; 0]);
}

#[tokio::test]
#[ignore = "needs Proxmox's API schema, at the path in LABFORM_PVE_SCHEMA"]
async fn the_checker_finds_each_kind_of_fault_in_a_request_log_and_in_a_reply() {
    let (schema, server) = (Schema::from_env(), Server::start().await);
    for request in [COPY, "GET /nothing", "PUT /version", CLONE, &format!("{CLONE}?newid=1&full=true&format=x&tags=a")]
    {
        server.api(request).send().await.unwrap();
    }
    let mut faults = schema.check_log(server.log.path(), "test/");
    faults.extend(schema.check_log(server.log.path(), "other/"));
    faults.extend(schema.check_reply("GET", "/nodes/a/qemu", &json!([{"vmid": "x"}])));
    let expected = [
        "/nothing: no such endpoint",
        "/version: no such endpoint",
        "newid is missing",
        "is not one of the choices",
        r#"is not of type "boolean""#,
        "is out of range",
        "tags is unknown",
        "has no request from other/",
        r#"is not of type "integer""#,
        "status is missing",
    ];
    assert_eq!(faults.len(), expected.len(), "{faults:#?}");
    faults.iter().zip(expected).for_each(|(fault, part)| assert_has(fault, part));
}
