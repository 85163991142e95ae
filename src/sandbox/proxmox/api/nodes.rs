//! What only a node itself can say, with no delay: its hardware, its network and its guests.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::cluster::used_memory;
use super::params::Kind;
use super::{Call, Route, object};
use crate::sandbox::proxmox::refusal::Outcome;
use crate::sandbox::proxmox::world::guest::{Guest, GuestKind};
use crate::sandbox::proxmox::world::{GIB, covers};

const INTERFACE_TYPES: &[&str] =
    &["bridge", "bond", "eth", "alias", "vlan", "OVSBridge", "vnet", "any_bridge", "any_local_bridge"];

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/nodes/{node}/status", status)
        .guard(|call| call.require(&format!("/nodes/{}", call.node()), "Sys.Audit")),
    Route::new("GET", "/nodes/{node}/network", network).takes(&[&[("type", Kind::OneOf(INTERFACE_TYPES))]]),
    Route::new("GET", "/nodes/{node}/certificates/info", certificates),
    Route::new("GET", "/nodes/{node}/qemu", |call| guests(call, GuestKind::Qemu)).takes(&[&[("full", Kind::Bool)]]),
    Route::new("GET", "/nodes/{node}/lxc", |call| guests(call, GuestKind::Lxc)),
    Route::new("GET", "/nodes/{node}/qemu/{vmid}/status/current", vm_status)
        .guard(|call| call.require_on_vm("VM.Audit")),
];

fn status(call: &mut Call) -> Outcome<Value> {
    let (node, version) = (call.world.node(&call.node())?, call.world.settings.version);
    let (total, used) = (node.memory(), used_memory(call.world, node));
    let available = version.is_9().then_some(total - used);
    Ok(json!({
        "memory": object([json!({"total": total, "used": used, "free": total - used, "available": available})]),
        "cpuinfo": {"cpus": node.cores, "cores": node.cores, "sockets": 1, "model": "Simulated CPU", "mhz": "3000.000"},
        "cpu": 0.02, "loadavg": ["0.10", "0.10", "0.10"], "uptime": 86_400 + call.world.now.as_secs(),
        "rootfs": {"total": 96 * GIB, "used": 6 * GIB, "free": 90 * GIB, "avail": 85 * GIB},
        "boot-info": {"mode": "efi", "secureboot": 0},
        "current-kernel": {"sysname": "Linux", "release": "6.14.8-2-pve", "version": "#1 SMP", "machine": "x86_64"},
        "pveversion": format!("pve-manager/{}.1/0123456789abcdef", version.name()),
    }))
}

fn network(call: &mut Call) -> Outcome<Value> {
    let (node, wanted) = (call.world.node(&call.node())?, call.params.get("type"));
    let interface = |name: &str, kind: &str| json!({"iface": name, "type": kind, "active": 1, "method": "manual"});
    let mut rows: Vec<_> = call.params.admits("type", "eth").then(|| interface("eno1", "eth")).into_iter().collect();
    let prefix = if node.address.is_ipv4() { 24 } else { 64 };
    let mut uplink = Some(json!({
        "bridge_ports": "eno1", "method": "static", "address": node.address, "netmask": prefix.to_string(),
        "cidr": format!("{}/{prefix}", node.address),
    }));
    for (name, bridge) in call.world.bridges.iter().filter(|(_, bridge)| covers(&bridge.nodes, &node.name)) {
        let (row, listed) = match bridge.zone {
            Some(_) => {
                (json!({"iface": name, "type": "vnet", "active": "1"}), matches!(wanted, Some("any_bridge" | "vnet")))
            }
            None => (
                object([interface(name, "bridge"), uplink.take().into(), json!({"mtu": bridge.mtu})]),
                matches!(wanted, None | Some("bridge" | "any_bridge" | "any_local_bridge")),
            ),
        };
        // A right on one VLAN is enough to see its bridge.
        let path = bridge.acl_path(name);
        let vlans = call.world.access.acl.keys().filter(|vlan| vlan.starts_with(&format!("{path}/")));
        if listed && vlans.chain([&path]).any(|path| call.allows(path, "SDN.Audit|SDN.Use")) {
            rows.push(row);
        }
    }
    call.shuffled(rows)
}

fn certificates(call: &mut Call) -> Outcome<Value> {
    let rows = call.world.certificates.iter().map(|certificate| {
        let pairs = Vec::from_iter(Sha256::digest(&certificate.der).iter().map(|byte| format!("{byte:02X}")));
        json!({"filename": certificate.filename, "pem": certificate.pem, "fingerprint": pairs.join(":")})
    });
    Ok(rows.collect())
}

fn guest_status(vmid: u32, guest: &Guest) -> Value {
    object([json!({
        "vmid": vmid, "name": guest.name(vmid), "status": if guest.running { "running" } else { "stopped" },
        "type": (guest.kind == GuestKind::Lxc).then_some("lxc"), "template": guest.is_template().then_some(1),
        "tags": guest.get("tags"), "lock": guest.get("lock"), "pid": guest.running.then_some(vmid),
        "maxmem": guest.memory(), "mem": if guest.running { guest.memory() / 2 } else { 0 }, "cpus": guest.cpus(),
        "cpu": 0, "maxdisk": guest.boot_disk_size(), "disk": 0, "uptime": u32::from(guest.running) * guest.inside.uptime_seconds.unwrap_or(60),
    })])
}

fn guests(call: &mut Call, kind: GuestKind) -> Outcome<Value> {
    let node = call.node();
    let here = call.world.guests.iter().filter(|(_, guest)| guest.node == node && guest.kind == kind);
    let visible = here.filter(|(vmid, _)| call.allows(&format!("/vms/{vmid}"), "VM.Audit"));
    call.shuffled(visible.map(|(vmid, guest)| guest_status(*vmid, guest)).collect())
}

fn vm_status(call: &mut Call) -> Outcome<Value> {
    let guest = call.world.vm(&call.node(), call.vmid())?;
    let status = guest_status(call.vmid(), guest);
    let more = json!({"ha": {"managed": u8::from(guest.ha)}, "qmpstatus": status["status"]});
    Ok(object([status, more]))
}
