//! The contract for a variant: a clone that gets a CPU type, a disk and a PCI device, and passes them on.

use serde_json::{Value, json};

use super::client::{row, text};
use super::target::{Target, VM_NAME};
use crate::support::items;

/// It need not exist: Proxmox looks for a mapping only when a VM starts.
pub const MAPPING: &str = "labform-contract";

pub fn lists(Target { client, node, .. }: &Target) {
    let models = client.get(&format!("/nodes/{node}/capabilities/qemu/cpu"), &[]);
    for name in ["host", "kvm64", "x86-64-v2-AES"] {
        client.has("a CPU type", &row(&models, "name", name), &json!({"name": name, "custom": null}));
    }
    let mappings = client.get("/cluster/mapping/pci", &[]);
    let is_own = |mapping: &Value| mapping["id"] == MAPPING;
    client.check(
        "only mappings that the token may use are listed",
        mappings.is_array() && items(&mappings).iter().all(is_own),
        &mappings,
    );
    for mapping in items(&mappings) {
        let names_device = |entry: &Value| ["node=", "path="].iter().all(|key| text(entry).contains(key));
        let is_so = mapping["map"].is_array() && items(&mapping["map"]).iter().all(names_device);
        client.check("a mapping has a node and an address for each device", is_so, mapping);
    }
}

pub fn make(target @ Target { client, node, storage, vmids, .. }: &Target) {
    let ([base, vmid, machine], storage) = (vmids, &text(&storage["storage"]));
    let config =
        |index: usize, current: &str| client.get(&format!("{}/config", target.vm(index)), &[("current", current)]);
    let clone = |newid| [("newid", newid), ("full", "1"), ("name", VM_NAME), ("storage", storage.as_str())];
    client.task(
        "a clone for a variant",
        &format!("POST {}/clone", target.vm(0)),
        &clone(vmid),
        [node, "qmclone", base],
    );
    client.write("its protection is lifted", &format!("PUT {}/config", target.vm(1)), &[("protection", "0")]);

    let request = &format!("POST {}/config", target.vm(1));
    client.refused("an unknown CPU type", request, &[("cpu", "hots")], 400, "is not defined");
    let rejects = |what: &str, device: &str, words: &str| {
        let outcome = client.finish(request, &[("hostpci0", device)]).outcome;
        client.check(&format!("{what} fails with {words:?}"), outcome.contains(words), &outcome);
    };
    rejects("a device by its address", "0000:01:00.0", "only root");
    rejects("a mapping without the right", "mapping=labform-other", "/mapping/pci/labform-other, Mapping.Use");

    let before = config(1, "0");
    let (digest, disk, device) =
        (text(&before["digest"]), format!("{storage}:1,discard=on"), format!("mapping={MAPPING}"));
    let hardware = [("digest", digest.as_str()), ("cpu", "host"), ("scsi1", &disk), ("hostpci0", &device)];
    client.task("adding hardware", request, &hardware, [node, "qmconfig", vmid]);
    client.refused("the same write again", request, &hardware, 500, "file change by other user");
    let wanted = json!({"cpu": "host", "hostpci0": device, "boot": before["boot"], "unused0": null});
    let has_hardware = |what: &str, found: &Value, volume: &str| {
        client.has(what, found, &wanted);
        let disk = text(&found["scsi1"]);
        client.check(
            &format!("{what} has its disk"),
            disk.contains(volume) && disk.contains("discard=on,size=1G"),
            &disk,
        );
    };
    has_hardware("a variant, with nothing pending,", &config(1, "1"), &format!("vm-{vmid}-disk-1"));
    client.task("converting a variant", &format!("POST {}/template", target.vm(1)), &[], [node, "qmtemplate", vmid]);
    client.task("cloning a variant", &format!("POST {}/clone", target.vm(1)), &clone(machine), [node, "qmclone", vmid]);
    has_hardware("a variant's clone", &config(2, "0"), &format!("vm-{machine}-disk-"));
    for index in [2, 1] {
        let request = format!("DELETE {}", target.vm(index));
        client.task(
            "destroying a variant or its clone",
            &request,
            &[("purge", "1")],
            [node, "qmdestroy", &vmids[index]],
        );
    }
}
