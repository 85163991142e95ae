//! Every request that the client can make, against Proxmox's published API schema.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::proxmox_scene::*;
use crate::support::HOMELAB;
use crate::support::TestLab;
use crate::support::pve_schema::Schema;
use crate::up;

/// Each endpoint, with the parameters that are ever sent to it.
pub const REPERTOIRE: &str = "
    DELETE /nodes/{node}/qemu/{vmid} purge
    DELETE /nodes/{node}/storage/{storage}/content/{volume}
    GET /access/permissions userid
    GET /cluster/config/qdevice
    GET /cluster/ha/status/current
    GET /cluster/mapping/pci
    GET /cluster/nextid vmid
    GET /cluster/resources type
    GET /cluster/status
    GET /nodes/{node}/capabilities/qemu/cpu
    GET /nodes/{node}/certificates/info
    GET /nodes/{node}/lxc
    GET /nodes/{node}/network type
    GET /nodes/{node}/qemu
    GET /nodes/{node}/qemu/{vmid}/agent/exec-status pid
    GET /nodes/{node}/qemu/{vmid}/agent/file-read file
    GET /nodes/{node}/qemu/{vmid}/config current
    GET /nodes/{node}/qemu/{vmid}/status/current
    GET /nodes/{node}/storage
    GET /nodes/{node}/storage/{storage}/content content
    GET /nodes/{node}/tasks limit source
    GET /nodes/{node}/tasks/{upid}/log limit start
    GET /nodes/{node}/tasks/{upid}/status
    GET /pools
    GET /version
    POST /nodes/{node}/qemu agent boot cpu description memory name net0 onboot ostype scsi0 scsihw serial0 vmid
    POST /nodes/{node}/qemu/{vmid}/agent/exec command input-data
    POST /nodes/{node}/qemu/{vmid}/clone description format full name newid storage
    POST /nodes/{node}/qemu/{vmid}/config cpu digest hostpci0 scsi1
    POST /nodes/{node}/qemu/{vmid}/migrate target targetstorage
    POST /nodes/{node}/qemu/{vmid}/status/shutdown forceStop timeout
    POST /nodes/{node}/qemu/{vmid}/status/start
    POST /nodes/{node}/qemu/{vmid}/status/stop
    POST /nodes/{node}/qemu/{vmid}/template disk
    POST /nodes/{node}/storage/{storage}/download-url checksum checksum-algorithm content filename url
    POST /nodes/{node}/storage/{storage}/upload checksum checksum-algorithm content filename
    POST /pools comment poolid
    PUT /nodes/{node}/qemu/{vmid}/config agent cores delete description digest ide0 ide2 memory net0 onboot protection
    PUT /nodes/{node}/qemu/{vmid}/resize disk size
";

#[test]
#[ignore = "needs Proxmox's API schema in LABFORM_PVE_SCHEMA"]
fn every_request_that_the_client_can_make_fits_the_api_schema_and_so_does_its_reply() {
    let schema = Schema::from_env();
    let lab = alone(HOMELAB);
    // A qcow2 source needs both a format and a target storage.
    lab.pve.control("PATCH", "/storages/local", json!({"content": ["iso", "import", "images"]}));
    lab.pve.control("PUT", "/templates/101", json!({"node": "pv1-1", "storage": "local"}));
    lab.pve.control("PUT", "/storages/other", json!({"type": "lvmthin", "content": ["images"], "nodes": ["pv1-2"]}));
    lab.pve.control("PUT", "/guests/200", json!({"node": "pv1-1", "type": "lxc"}));
    lab.clutter_source();
    lab.configure(101, json!({"onboot": null}));
    let image = BUILD.split_once("  ubuntu:").unwrap().1.replace("9101", "9200");
    let variant = "  gpu: {from: ubuntu, vmids: {pv1-1: 9300}, cpu: host, disks: [{size: 1Gi}], pci: [gpu]}\n";
    lab.pve.control("PUT", "/mappings/gpu", json!({"map": ["node=pv1-1,path=0000:01:00.0"]}));
    lab.write(
        &format!("{COPY}{variant}  built:{image}").replace("pv1-2: {storage: local-lvm}", "pv1-2: {storage: other}"),
    );
    lab.fault(
        json!({"path": "*/9101/template", "do": {"failTask": "so that the log is read, and one disk converted"}}),
    );
    lab.apply();

    lab.configure(101, json!({"protection": null, "onboot": 1}));
    lab.write(&HOMELAB.replace("proxmox:\n", "proxmox:\n  credentialsSecret: capmox\n"));
    lab.apply();
    let uuid = "5f1c5f1c-5f1c-4f1c-8f1c-5f1c5f1c5f1c";
    let abandoned = json!({"cluster": "lab1", "machine": "m", "node": "pv1-2", "vmid": 300, "uuid": uuid});
    let config = json!({"name": "m", "smbios1": format!("uuid={uuid}")});
    lab.pve.control("PUT", "/guests/300", json!({"node": "pv1-2", "running": true, "config": config}));
    let (labels, annotations) =
        (json!({"labform.dev/lab": lab.name()}), json!({"labform.dev/abandoned": abandoned.to_string()}));
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "none"});
    let metadata = json!({"name": "m", "labels": labels, "annotations": annotations});
    lab.kube.apply(&json!({"kind": "IPAddressClaim", "metadata": metadata, "spec": {"poolRef": pool}}));
    lab.apply();
    lab.pveum("pveum user add capmox@pve\npveum user token add capmox@pve capi");
    let data = json!({"url": "https://pve.example", "token": "capmox@pve!capi", "secret": "x"});
    lab.kube.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "capmox"}, "stringData": data}));
    lab.run(&["doctor"]);
    let fingerprint = crate::certificates::fingerprint(&lab, "pve-ssl.pem");
    lab.launch(lab.command(&["init", "--proxmox-fingerprint", &fingerprint]).env_remove("PROXMOX_CA_FILE"))
        .wait()
        .exits(0);

    let (mut made, mut replies) = (BTreeMap::new(), 0);
    note_requests(&lab, &schema, &mut made, &mut replies);
    drop(lab);
    let (lab, forge, _repository) = up::hosted();
    lab.launch(&mut up::with_git(&lab, &forge, "git-token", &[])).wait().exits(0);
    note_requests(&lab, &schema, &mut made, &mut replies);
    let made: Vec<_> =
        made.iter().map(|(name, keys)| format!("{name} {}", Vec::from_iter(keys.clone()).join(" "))).collect();
    assert_eq!(
        made.iter().map(|line| line.trim()).collect::<Vec<_>>(),
        REPERTOIRE.trim().lines().map(str::trim).collect::<Vec<_>>()
    );
    assert!(replies > 50, "only {replies} replies were checked");
}

/// Checks each request, and what a read of the same gives now. `made` collects the parameters of each endpoint.
fn note_requests(lab: &TestLab, schema: &Schema, made: &mut BTreeMap<String, BTreeSet<String>>, replies: &mut u32) {
    for request in lab.pve.labform_requests() {
        let [method, path] = ["method", "path"].map(|key| request[key].as_str().unwrap());
        assert_eq!(schema.check_request(method, path, &request["params"]), [""; 0]);
        let parameters = request["params"].as_object().unwrap();
        let in_path = schema.endpoint(method, path).unwrap().1;
        let general = in_path.iter().fold(path.replace("/api2/json", "").replace("%2F", "/"), |path, (name, value)| {
            path.replacen(&format!("/{}", value.as_str().unwrap()), &format!("/{{{name}}}"), 1)
        });
        made.entry(format!("{method} {general}")).or_default().extend(parameters.keys().cloned());
        if method == "GET" {
            let query: Vec<_> = parameters.iter().map(|(key, value)| (key.as_str(), value.as_str().unwrap())).collect();
            let reply = lab.pve.request(method, path.trim_start_matches("/api2/json"), &query);
            if reply.status == 200 {
                assert_eq!(schema.check_reply(method, path, &reply.body["data"]), [""; 0]);
                *replies += 1;
            }
        }
    }
}
