//! Proxmox's replies and its URL, for a fuzz target.

use serde_json::Value;

use super::task::Task;
use super::{settings, wire};

/// Any JSON can be read as each kind of reply, and no URL that is accepted would send the token in the clear.
pub fn proxmox(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    Task::parse(&text);
    if let Ok(root) = settings::root(&text) {
        assert!(root.scheme() == "https" && root.password().is_none() && root.path().ends_with("/api2/json"));
    }
    let Ok(reply) = serde_json::from_slice::<Value>(bytes) else { return };
    wire::release(&reply);
    wire::permissions(&reply);
    wire::guest("pve", &reply);
    wire::storage(&reply);
    wire::bridge(&reply);
    wire::mapping(&reply);
    let vm = wire::vm(9101, "pve", &reply);
    vm.boot_disk();
    vm.size_gib();
    vm.abandoned_lock();
}
