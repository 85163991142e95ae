//! Formats and mounts the data disks of a template variant. Frozen for format version 1: a change replaces machines.

use serde_json::{Value, json};

use crate::manifest::spec::DataDisk;

#[derive(Default)]
pub struct Mounts {
    pub partitions: Vec<Value>,
    pub filesystems: Vec<Value>,
    pub entries: Vec<Value>,
    pub commands: Vec<String>,
}

pub fn mounts(disks: &[DataDisk]) -> Mounts {
    let mut mounts = Mounts::default();
    let mut points: Vec<_> =
        disks.iter().zip(1..).filter_map(|(disk, slot)| Some((disk.mount.as_deref()?, slot))).collect();
    // A mount would hide an earlier one below it.
    points.sort();
    for (point, slot) in points {
        // Unlike /dev/sdb, this name does not depend on the order in which the kernel finds the disks.
        let device = format!("/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-scsi{slot}");
        let label = format!("data{slot}");
        // It partitions nothing. Without it Cluster API writes an empty `disk_setup`, which cloud-init reports as an error.
        mounts.partitions.push(json!({"device": device, "layout": false}));
        mounts.filesystems.push(json!({"device": device, "filesystem": "ext4", "label": label, "partition": "none"}));
        // Without `nofail`, no service starts before the disk is mounted.
        mounts.entries.push(json!([device, point, "ext4", "defaults"]));
        // cloud-init goes on when a mount fails. And kubeadm wants some folders empty, such as etcd's.
        mounts.commands.push(format!("mountpoint {point} || exit 1; rmdir {point}/lost+found"));
    }
    mounts
}
