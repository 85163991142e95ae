//! The Proxmox simulator, as `labform sandbox` sets it up from a manifest.

use serde_json::json;

use crate::support::pve_schema::Schema;
use crate::support::*;

#[test]
#[ignore = "needs Proxmox's API schema, at the path in LABFORM_PVE_SCHEMA"]
fn what_the_sandbox_says_of_a_lab_and_logs_of_its_requests_fits_proxmoxs_schema() {
    let (schema, lab) = (Schema::from_env(), TestLab::with(HOMELAB).no_controllers().start());
    lab.pve.control("PUT", "/guests/300", json!({"node": "pv1-1", "type": "lxc", "running": true}));
    let of_node = ["status", "network", "storage", "qemu", "lxc", "qemu/101/config"];
    let of_cluster = ["/version", "/cluster/status", "/cluster/resources", "/nodes"].map(str::to_owned);
    for path in of_cluster.into_iter().chain(of_node.map(|path| format!("/nodes/pv1-1/{path}"))) {
        let data = lab.pve.get(&path);
        assert_ne!(data, json!([]), "{path} has no row to check");
        assert_eq!(schema.check_reply("GET", &path, &data), [""; 0]);
    }
    assert_eq!(schema.check_log(&lab.pve.log, "harness"), [""; 0]);
}
