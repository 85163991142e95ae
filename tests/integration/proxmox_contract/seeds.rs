//! The contract for a VM that gets a seed: its network, its disk, the ISO and its power. No guest boots here.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::{ISO, row, text};
use super::target::{Target, VM_NAME};

const EMPTY_DRIVE: &str = "none,media=cdrom";

/// The second of the three VMs, from a downloaded image. Without KVM it starts on any host.
pub fn create(Target { client, node, storage, vmids, .. }: &Target, image: &str, more: &[(&str, &str)]) {
    let disk = format!("{}:0,import-from={image}", text(&storage["storage"]));
    let settings = [
        ("vmid", vmids[1].as_str()),
        ("name", VM_NAME),
        ("scsi0", &disk),
        ("scsihw", "virtio-scsi-single"),
        ("boot", "order=scsi0"),
        ("serial0", "socket"),
        ("agent", "1"),
        ("kvm", "0"),
        ("cpu", "qemu64"),
    ];
    let request = format!("POST /nodes/{node}/qemu");
    client.task("an import to boot", &request, &[&settings, more].concat(), [node, "qmcreate", &vmids[1]]);
}

/// Without what is pending.
fn current(target: &Target) -> Value {
    target.client.get(&format!("{}/config", target.vm(1)), &[("current", "1")])
}

fn edit(target: &Target, what: &str, changes: &[(&str, &str)]) {
    target.client.write(what, &format!("PUT {}/config", target.vm(1)), changes);
}

fn iso(target: &Target, name: &str) -> String {
    format!("{}:iso/{}", target.iso_storage, target.file_name(name))
}

fn drive(target: &Target, name: &str) -> String {
    format!("{},media=cdrom", iso(target, name))
}

fn listed_iso(target: &Target, node: &str, name: &str) -> Value {
    let content = format!("/nodes/{node}/storage/{}/content", target.iso_storage);
    row(&target.client.get(&content, &[("content", "iso")]), "volid", &iso(target, name))
}

pub fn upload(target @ Target { client, node, iso_storage, .. }: &Target) {
    fn fields<'a>(file: &'a str, checksum: &'a str) -> [(&'a str, &'a str); 4] {
        [("content", "iso"), ("checksum-algorithm", "sha256"), ("checksum", checksum), ("filename", file)]
    }
    let to = |node: &str| format!("POST /nodes/{node}/storage/{iso_storage}/upload");
    let [first, second, other] = &["1.iso", "2.iso", "txt"].map(|ending| target.file_name(ending));
    let (request, sum) = (&to(node), &hex::encode(Sha256::digest(ISO.as_slice())));

    client.refused("an upload named .txt", request, &fields(other, sum), 400, "wrong file extension");
    let mut swapped = fields(first, sum);
    swapped.swap(1, 2);
    client.refused("an upload with its fields in another order", request, &swapped, 400, "");
    client.fails("an upload with another checksum", request, &fields(first, &"1".repeat(64)), "checksum mismatch");
    let left = listed_iso(target, node, "1.iso");
    client.check("a failed upload leaves no file", left.is_null(), &left);
    for (what, file) in [("an upload", first), ("an upload over a file", first), ("another upload", second)] {
        client.task(what, request, &fields(file, sum), [node, "imgcopy", ""]);
    }
    client.has("an uploaded ISO", &listed_iso(target, node, "1.iso"), &json!({"content": "iso", "size": ISO.len()}));
    if let Some(neighbour) = &target.neighbour {
        // The task is on the node that answered.
        let file = &target.file_name("3.iso");
        client.task("an upload for another node", &to(neighbour), &fields(file, sum), [node, "imgcopy", ""]);
        client.has("the other node's ISO", &listed_iso(target, neighbour, "3.iso"), &json!({"size": ISO.len()}));
        delete_iso(target, "deleting the other node's ISO", neighbour, "3.iso");
    }
}

fn delete_iso(target @ Target { client, iso_storage, .. }: &Target, what: &str, node: &str, name: &str) {
    let volume = iso(target, name).replace('/', "%2F");
    let request = format!("DELETE /nodes/{node}/storage/{iso_storage}/content/{volume}");
    client.task(what, &request, &[], [node, "imgdel", iso_storage]);
    let left = listed_iso(target, node, name);
    client.check("a deleted ISO is not listed", left.is_null(), &left);
}

pub fn prepare(target @ Target { client, node, vmids, .. }: &Target) {
    let bridge = text(&client.get(&format!("/nodes/{node}/network"), &[("type", "any_bridge")])[0]["iface"]);
    let (vm, network) = (target.vm(1), format!("bridge={bridge},tag=20"));
    create(target, &target.volume(), &[("net0", &format!("virtio,{network}")), ("cores", "1"), ("memory", "128")]);
    let has_network = |what: &str| {
        let device = text(&current(target)["net0"]);
        let mac = device.strip_prefix("virtio=").and_then(|rest| rest.strip_suffix(&format!(",{network}")));
        client.check(&format!("{what} has a MAC address"), mac.is_some_and(|mac| mac.len() == 17), &device);
    };
    has_network("a new VM's network device");
    let device = format!("virtio,{network}");
    let settings = [("net0", device.as_str()), ("cores", "2"), ("memory", "256"), ("agent", "1"), ("tags", "a")];
    edit(target, "a stopped VM is configured", &settings);
    has_network("a replaced network device");
    client.has("a configured VM", &current(target), &json!({"cores": 2, "memory": 256, "agent": 1, "tags": "a"}));

    let resize = &format!("PUT {vm}/resize");
    for what in ["growing a disk", "growing it to the size that it has"] {
        client.task(what, resize, &[("disk", "scsi0"), ("size", "1G")], [node, "resize", &vmids[1]]);
    }
    client.fails("shrinking a disk", resize, &[("disk", "scsi0"), ("size", "8M")], "shrinking disks is not supported");
    let disk = text(&current(target)["scsi0"]);
    client.check("a grown disk shows its size", disk.ends_with(",size=1G"), &disk);

    let missing = [("ide0", &*drive(target, "0.iso"))];
    client.refused("inserting no ISO", &format!("PUT {vm}/config"), &missing, 500, "does not exist");
    edit(target, "a stopped VM gets an ISO", &[("ide0", &drive(target, "1.iso"))]);
    let wanted = json!({"ide0": format!("{},size=64K", drive(target, "1.iso")), "boot": "order=scsi0;ide0"});
    client.has("a VM with an ISO", &current(target), &wanted);
    // Before any start, so that the VM is never on the host's network.
    edit(target, "the network and the drive are removed", &[("delete", "ide0,net0")]);
    client.has("a VM without them", &current(target), &json!({"ide0": null, "net0": null, "boot": "order=scsi0"}));
}

pub fn run(target @ Target { client, node, vmids, .. }: &Target) {
    let (vm, vmid) = (target.vm(1), vmids[1].as_str());
    let status = || client.get(&format!("{vm}/status/current"), &[]);
    let (read, file) = (&format!("GET {vm}/agent/file-read"), &[("file", "/run/labform/status")]);
    let (exec, command) = (&format!("POST {vm}/agent/exec"), &[("command", "true")]);
    client.has("a VM that is off", &status(), &json!({"status": "stopped", "uptime": null}));
    client.refused("a file of a VM that is off", read, file, 500, &format!("VM {vmid} is not running"));
    client.refused("a command in a VM that is off", exec, command, 500, &format!("VM {vmid} is not running"));

    edit(target, "it gets the ISO again", &[("ide0", &drive(target, "1.iso"))]);
    let start = &format!("POST {vm}/status/start");
    client.task("a start with an ISO", start, &[], [node, "qmstart", vmid]);
    client.fails("a second start", start, &[], "already running");
    client.refused("a file of a guest with no agent", read, file, 500, "QEMU guest agent is not running");
    let found = status();
    let has_uptime = text(&found["uptime"]).parse::<u64>().is_ok_and(|seconds| seconds > 0);
    client.check("a running VM has an uptime", found["status"] == "running" && has_uptime, &found);

    edit(target, "a running VM gets another ISO", &[("ide0", &drive(target, "2.iso"))]);
    client.has("that VM, at once,", &current(target), &json!({"ide0": format!("{},size=64K", drive(target, "2.iso"))}));
    let marks = [("protection", "1"), ("onboot", "1"), ("description", "ready")];
    edit(target, "a running VM is protected", &marks);
    client.has("that VM, at once,", &current(target), &marks.iter().map(|&(key, value)| (key, json!(value))).collect());
    edit(target, "a protected VM's ISO is ejected", &[("ide0", EMPTY_DRIVE)]);
    let request = format!("PUT {vm}/config");
    client.refused("removing a protected VM's drive", &request, &[("delete", "ide0")], 500, "protection mode enabled");
    edit(target, "its protection is lifted", &[("protection", "0"), ("onboot", "0")]);
    edit(target, "changes that need a stop are accepted", &[("delete", "ide0"), ("cores", "1")]);
    client.has("a VM with pending changes", &current(target), &json!({"ide0": EMPTY_DRIVE, "cores": 2}));
    let changed = json!({"ide0": null, "cores": 1});
    client.has("its settings without `current`", &client.get(&format!("{vm}/config"), &[]), &changed);

    let shutdown = &format!("POST {vm}/status/shutdown");
    client.fails("a shutdown that the guest ignores", shutdown, &[("timeout", "1")], "got timeout");
    for what in ["a forced shutdown", "shutting down a VM that is off"] {
        client.task(what, shutdown, &[("timeout", "1"), ("forceStop", "1")], [node, "qmshutdown", vmid]);
    }
    client.has("a VM that was shut down", &status(), &json!({"status": "stopped"}));
    client.has("its settings, with nothing pending,", &current(target), &changed);
}

pub fn clean_up(target @ Target { client, node, vmids, .. }: &Target) {
    edit(target, "an unfinished VM has its ISO", &[("ide0", &drive(target, "1.iso"))]);
    let request = format!("DELETE {}", target.vm(1));
    client.task("destroying an unfinished VM", &request, &[("purge", "1")], [node, "qmdestroy", &vmids[1]]);
    client.has("the ISO of a destroyed VM", &listed_iso(target, node, "1.iso"), &json!({"content": "iso"}));
    delete_iso(target, "deleting an ISO", node, "1.iso");
    delete_iso(target, "deleting an ISO that is gone", node, "1.iso");
    delete_iso(target, "deleting another ISO", node, "2.iso");
}
