//! The contract for a template's life, in order: downloaded, imported, edited, converted, copied and destroyed.

use serde_json::{Value, json};

use super::client::{row, text};
use super::image_server::{Image, ImageServer};
use super::target::{Target, VM_NAME};
use crate::support::items;

/// Like labform's mark, with what a form or a configuration file might mangle.
const NOTES: &str = "Made by labform's tests: 100% größe & a+b\n\nlabform.dev/contract vmid=1 source=2";

fn config(target: &Target, index: usize) -> Value {
    target.client.get(&format!("{}/config", target.vm(index)), &[])
}

fn listed(Target { client, node, vmids, .. }: &Target, index: usize) -> Value {
    row(&client.get(&format!("/nodes/{node}/qemu"), &[]), "vmid", &vmids[index])
}

pub fn download(target @ Target { client, node, file_storage, .. }: &Target, images: &ImageServer) {
    let request = &format!("POST /nodes/{node}/storage/{file_storage}/download-url");
    let [raw, qcow2, img, other] = &["raw", "qcow2", "img", "2.raw"].map(|ending| target.file_name(ending));
    let ImageServer { blank, missing, .. } = images;
    let wrong = Image { sha256: "1".repeat(64), sha512: "1".repeat(128), ..blank.clone() };

    client.refused("a file named .img", request, &blank.parameters(img, "sha256"), 400, "wrong extension");
    client.fails("a download that is missing", request, &missing.parameters(raw, "sha256"), "download failed");
    client.fails("a raw download named .qcow2", request, &blank.parameters(qcow2, "sha256"), "format");
    for (file, algorithm) in [(raw, "sha256"), (other, "sha512")] {
        let (what, identity) = (format!("a download by {algorithm}"), [node, "download", file]);
        let wrong = wrong.parameters(file, algorithm);
        client.fails(&format!("{what} with another checksum"), request, &wrong, "checksum mismatch");
        client.task(&what, request, &blank.parameters(file, algorithm), identity);
        // With the file in place, the URL is not asked.
        client.task(&format!("{what}, again,"), request, &missing.parameters(file, algorithm), identity);
        client.fails(&format!("{what} over another file"), request, &wrong, "aborting");
    }
}

pub fn import(target @ Target { client, node, storage, vmids, .. }: &Target) {
    let (vmid, storage) = (&vmids[0], text(&storage["storage"]));
    let missing = format!("GET {}/config", target.vm(0));
    client.refused("the settings of no VM", &missing, &[], 500, "does not exist");
    let disk = format!("{storage}:0,import-from={},discard=on", target.volume());
    let settings = [
        ("name", VM_NAME),
        ("description", NOTES),
        ("ostype", "l26"),
        ("cpu", "x86-64-v2-AES"),
        ("memory", "256"),
        ("scsihw", "virtio-scsi-single"),
        ("boot", "order=scsi0"),
        ("serial0", "socket"),
        ("agent", "1"),
        ("onboot", "1"),
    ];
    let (request, parameters) =
        (format!("POST /nodes/{node}/qemu"), [&settings[..], &[("vmid", vmid), ("scsi0", &disk)]].concat());
    let task = client.task("an import", &request, &parameters, [node, "qmcreate", vmid]);
    client.refused("a VM on a VMID that is taken", &request, &parameters, 500, "already exists");
    client.refused("asking for a VMID that is taken", "GET /cluster/nextid", &[("vmid", vmid)], 400, "already exists");

    let found = config(target, 0);
    client.has("an imported VM", &found, &settings.iter().map(|&(key, value)| (key, json!(value))).collect());
    client.has("an imported VM", &found, &json!({"lock": null, "template": null}));
    let disk = text(&found["scsi0"]);
    let is_own = disk.starts_with(&format!("{storage}:")) && disk.contains(&format!("vm-{vmid}-disk-0"));
    client.check("its disk is its own, and has the image's size", is_own && disk.contains(",size=4M"), &disk);
    let has_identity = text(&found["smbios1"]).starts_with("uuid=") && text(&found["vmgenid"]).len() == 36;
    client.check("it has a UUID and a generation ID", has_identity, &found);
    let wanted = json!({"name": VM_NAME, "status": "stopped", "maxmem": 256 << 20, "template": null});
    client.has("its node's list, at once,", &listed(target, 0), &wanted);
    let guests = client.get("/cluster/resources", &[("type", "vm")]);
    client.has("the cluster's list, at once,", &row(&guests, "vmid", vmid), &json!({"type": "qemu", "node": node}));

    let log =
        |start: &str, limit: &str| client.get(&format!("{}/log", task.path()), &[("start", start), ("limit", limit)]);
    let (whole, second) = (log("0", "5000"), log("1", "1"));
    client.has("a log's last line", items(&whole).last().unwrap_or_default(), &json!({"t": "TASK OK"}));
    client.check("a log is read in pages", items(&whole).get(1..2) == Some(items(&second)), &second);
    let active = client.get(&format!("/nodes/{node}/tasks"), &[("source", "active"), ("limit", "1000")]);
    let ended = row(&active, "upid", &task.upid);
    client.check(
        "a task that ended is not active, or has an end",
        active.is_array() && (ended.is_null() || !ended["endtime"].is_null()),
        &active,
    );
}

pub fn edit(target @ Target { client, .. }: &Target) {
    let (request, digest) = (&format!("PUT {}/config", target.vm(0)), text(&config(target, 0)["digest"]));
    let changes =
        [("onboot", "0"), ("protection", "1"), ("ide2", "none,media=cdrom"), ("tags", "a;b"), ("description", "other")];
    client.write("an edit is accepted", request, &[&changes[..], &[("digest", &digest)]].concat());
    client.has("an edited VM", &config(target, 0), &changes.iter().map(|&(key, value)| (key, json!(value))).collect());
    client.has("its node's list", &listed(target, 0), &json!({"tags": "a;b"}));
    let late = [("onboot", "1"), ("digest", &digest)];
    client.refused("an edit with an old digest", request, &late, 500, "file change by other user");
    let unlisted = [("hostpci0", "mapping=labform-other")];
    client.refused("an edit without the right", request, &unlisted, 403, "Mapping.Use");
    let destroy = format!("DELETE {}", target.vm(0));
    client.refused("destroying a protected VM", &destroy, &[("purge", "1")], 500, "protection mode enabled");
    // Without KVM the VM starts on any host, also on one that is a VM itself.
    client.write("protection is lifted", request, &[("protection", "0"), ("kvm", "0"), ("cpu", "qemu64")]);
}

pub fn start_and_stop(target @ Target { client, node, vmids, .. }: &Target) {
    let vm = target.vm(0);
    client.task("a start", &format!("POST {vm}/status/start"), &[], [node, "qmstart", &vmids[0]]);
    client.has("a started VM", &listed(target, 0), &json!({"status": "running"}));
    client.refused("destroying a running VM", &format!("DELETE {vm}"), &[("purge", "1")], 500, "is running");
    for what in ["a stop", "a second stop"] {
        client.task(what, &format!("POST {vm}/status/stop"), &[], [node, "qmstop", &vmids[0]]);
    }
    client.has("a stopped VM", &listed(target, 0), &json!({"status": "stopped"}));
}

/// Plain LVM and iSCSI have no base images, and so no linked clones.
fn has_base_images(target: &Target) -> bool {
    !["lvm", "iscsi", "iscsidirect"].contains(&text(&target.storage["type"]).as_str())
}

pub fn convert(target @ Target { client, node, vmids, .. }: &Target) {
    let (request, vmid) = (&format!("POST {}/template", target.vm(0)), &vmids[0]);
    let inherited = [("protection", "1"), ("onboot", "1")];
    client.write("settings for a clone to inherit are accepted", &format!("PUT {}/config", target.vm(0)), &inherited);
    client.task("a conversion", request, &[], [node, "qmtemplate", vmid]);
    let found = config(target, 0);
    client.has("a template", &found, &json!({"template": 1}));
    client.has("its node's list, at once,", &listed(target, 0), &json!({"template": 1}));
    let is_renamed = text(&found["scsi0"]).contains(&format!("base-{vmid}-disk-0"));
    client.check("its disk is renamed", is_renamed == has_base_images(target), &found);
    client.refused("a second conversion", request, &[], 500, "can't convert a template");
    client.task("converting one disk again", request, &[("disk", "scsi0")], [node, "qmtemplate", vmid]);
}

pub fn copy(target @ Target { client, node, storage, vmids, .. }: &Target) {
    let ([source, vmid, _], storage) = (vmids, &text(&storage["storage"]));
    let request = &format!("POST {}/clone", target.vm(0));
    let parameters = [
        ("newid", vmid.as_str()),
        ("full", "1"),
        ("name", VM_NAME),
        ("description", NOTES),
        ("storage", storage),
        ("format", "raw"),
    ];
    client.task("a full clone", request, &parameters, [node, "qmclone", source]);
    client.refused("a clone to a VMID that is taken", request, &parameters, 500, "already exists");
    let (original, clone) = (config(target, 0), config(target, 1));
    let wanted = json!({
        "name": VM_NAME, "description": NOTES, "template": null, "lock": null,
        "protection": 1, "onboot": 1, "tags": "a;b", "ide2": "none,media=cdrom",
    });
    client.has("a clone", &clone, &wanted);
    let is_new = ["smbios1", "vmgenid"].iter().all(|key| clone[key].is_string() && clone[key] != original[key]);
    client.check("a clone has an identity of its own", is_new, &clone);
    let disk = text(&clone["scsi0"]);
    client.check(
        "a full clone has no base",
        disk.contains(&format!("vm-{vmid}-disk-0")) && !disk.contains("base-"),
        &disk,
    );
    let request = format!("PUT {}/config", target.vm(1));
    client.write("what it inherited is dropped", &request, &[("protection", "0"), ("delete", "tags")]);
    client.has("a prepared clone", &config(target, 1), &json!({"protection": null, "tags": null}));

    let mut home = node;
    if let Some(other) = &target.neighbour {
        let (request, parameters) =
            (format!("POST {}/migrate", target.vm(1)), [("target", other.as_str()), ("targetstorage", storage)]);
        client.task("a migration", &request, &parameters, [node, "qmigrate", vmid]);
        client.refused("the VM's old node", &format!("GET {}/config", target.vm(1)), &[], 500, "does not exist");
        let guests = client.get("/cluster/resources", &[("type", "vm")]);
        client.has("the cluster's list, at once,", &row(&guests, "vmid", vmid), &json!({"node": other}));
        let moved = client.get(&format!("/nodes/{other}/qemu/{vmid}/config"), &[]);
        client.has("a migrated VM", &moved, &json!({"description": NOTES, "smbios1": clone["smbios1"], "lock": null}));
        home = other;
    }
    client.task(
        "destroying a copy",
        &format!("DELETE /nodes/{home}/qemu/{vmid}"),
        &[("purge", "1")],
        [home, "qmdestroy", vmid],
    );
}

pub fn destroy(target @ Target { client, node, storage, vmids, .. }: &Target) {
    let (template, purge) = (target.vm(0), [("purge", "1")]);
    client.write("a template's protection is lifted", &format!("PUT {template}/config"), &[("protection", "0")]);
    if has_base_images(target) {
        let parameters = [("newid", vmids[2].as_str()), ("name", VM_NAME)];
        client.task("a linked clone", &format!("POST {template}/clone"), &parameters, [node, "qmclone", &vmids[0]]);
        // LVM-thin's clones are snapshots, which outlive their base.
        if storage["type"] != "lvmthin" {
            client.fails("destroying the base of a clone", &format!("DELETE {template}"), &purge, "linked clone");
            client.has("a template that was not destroyed", &config(target, 0), &json!({"template": 1, "lock": null}));
        }
        client.task(
            "destroying a linked clone",
            &format!("DELETE {}", target.vm(2)),
            &purge,
            [node, "qmdestroy", &vmids[2]],
        );
    }
    client.task("destroying a template", &format!("DELETE {template}"), &purge, [node, "qmdestroy", &vmids[0]]);
    client.refused("destroying no VM", &format!("DELETE {template}"), &purge, 500, "does not exist");
    let disks = client.get(&format!("/nodes/{node}/storage/{}/content", text(&storage["storage"])), &[]);
    for vmid in vmids {
        let answer = client.get("/cluster/nextid", &[("vmid", vmid)]);
        client.check("a destroyed VM's VMID is free", text(&answer) == *vmid, &answer);
        client.check("its disks are gone", row(&disks, "vmid", vmid).is_null(), &disks);
    }
}
