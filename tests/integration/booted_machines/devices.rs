//! A worker with data disks and a second network. A container can mount no disk, so this one runs under QEMU.

use std::time::Instant;

use serde_json::{Value, json};

use super::user_data::{Machine, Objects};
use super::{internal_addresses, ready_node};
use crate::support::guests::{Emulated, Guest, Host};
use crate::support::*;

const MACHINE: Machine = Machine {
    name: "lab1-data-ddddd-fffff",
    uuid: "7c2f5b18-3d94-4e60-b1a7-58e0c6d4f932",
    group: "lab1-data",
    vmid: 104,
    lease: 2,
};
const DISKS_GIB: [u64; 2] = [1, 2];
const VARIANT: &str = "  with-disks:
    from: ubuntu-135
    vmids: {pv1-1: 9011}
    disks: [{size: 1Gi}, {size: 2Gi, mount: /var/lib/longhorn}]
clusters:
";
const DUAL_STACK: &str =
    "      ipv6: {subnet: '2001:db8::/64', gateway: '2001:db8::1', addresses: '2001:db8::31-2001:db8::40'}
      pods: [10.244.0.0/16, '2001:db8:100::/56']
      services: [10.96.0.0/16, '2001:db8:200::/112']
    controlPlane:
";
const POOL: &str = "      data:
        template: with-disks
        cores: 2
        memory: 2Gi
        disk: 20Gi
        replicas: 1
        networks:
          - bridge: vmbr1
            mtu: 9000
            subnet: 203.0.113.0/24
            addresses: 203.0.113.31-40
            routes: [{to: 198.51.100.0/24, via: 203.0.113.1}]
";

/// The lab with IPv6, and with a pool for this worker.
pub fn added_to(manifest: &str) -> String {
    manifest.replace("clusters:\n", VARIANT).replace("    controlPlane:\n", DUAL_STACK) + POOL
}

pub fn boot(host: &Host, objects: &Objects, token: &str, ca_hash: &str) -> (Emulated, Instant) {
    host.add_bridge("vmbr1", "203.0.113.1/24", 9000);
    (host.emulate(&objects.vm(&MACHINE), &DISKS_GIB, &objects.worker(&MACHINE, token, ca_hash)), Instant::now())
}

pub fn assert_in_use((mut guest, powered_on): (Emulated, Instant), control_plane: &Guest, since: jiff::Timestamp) {
    let status = guest.wait_for_cloud_init();
    assert!(status.contains("status: done"), "{status}");
    eprintln!("VM {}, under QEMU: cloud-init ended after {} s", MACHINE.vmid, powered_on.elapsed().as_secs());
    let node = ready_node(control_plane, MACHINE.name, since);
    assert_eq!(internal_addresses(&node), ["192.0.2.33", "2001:db8::33"]);

    let mut read = |command: &str| serde_json::from_str::<Value>(&guest.shell(command)).unwrap();
    let disks = read("lsblk --json --scsi --sort=HCTL --output=SIZE,FSTYPE,MOUNTPOINT")["blockdevices"].take();
    let unused = json!({"size": "1G", "fstype": null, "mountpoint": null});
    let mounted = json!({"size": "2G", "fstype": "ext4", "mountpoint": "/var/lib/longhorn"});
    assert_eq!(items(&disks)[1..], [unused, mounted]);
    let device = read("ip -json -4 address show ens19")[0].take();
    assert_eq!([&device["operstate"], &device["addr_info"][0]["local"]], ["UP", "203.0.113.33"]);
    assert_eq!(device["mtu"], 9000);
    assert_eq!(read("ip -json route get 198.51.100.7")[0]["gateway"], "203.0.113.1");
    let started = ["ActiveEnterTimestampMonotonic var-lib-longhorn.mount", "ExecMainStartTimestampMonotonic kubelet"];
    let [mount, kubelet] = started.map(|it| read(&format!("systemctl show --value -p {it}")).as_u64().unwrap());
    assert!(0 < mount && mount < kubelet, "mounted at {mount} µs, and the kubelet started at {kubelet}");

    // So on later boots, too, no service starts without the disk.
    let required = guest.shell("systemctl show --value -p Requires local-fs.target");
    assert!(required.contains("var-lib-longhorn.mount"), "{required}");
    guest.shell("busybox ping -c 1 -s 8972 203.0.113.1");
}
