//! Clone, migrate, convert and destroy.

use super::*;

fn log_of_failed(rig: &mut Rig, request: &str) -> String {
    let task = rig.start(request);
    assert_eq!(rig.exit_status(&task), "migration aborted");
    rig.column(&format!("{task}/log?limit=0"), "t").join("\n")
}

#[test]
fn a_template_reaches_another_node_by_clone_migrate_and_convert() {
    let mut rig = Rig::new();
    rig.ok("POST /pools?poolid=lab");
    rig.done(&format!("{COPY}&pool=lab"));
    rig.done(MIGRATE);
    assert_eq!(rig.volumes("200"), ["b thin:vm-200-disk-0"]);
    rig.done("POST /nodes/b/qemu/200/template");
    assert_eq!(rig.volumes("200"), ["b thin:base-200-disk-0"]);
    let copy = rig.guest(200);
    assert_eq!([&copy["node"], &copy["pool"], &copy["config"]["scsi0"]], ["b", "lab", "thin:base-200-disk-0,size=10G"]);
    assert_eq!(rig.refusal("POST /nodes/b/qemu/200/template"), "you can't convert a template to a template");
}

#[test]
fn a_clone_inherits_marks_and_protection_and_renews_its_identity() {
    let mut rig = Rig::new();
    rig.ok("PUT /nodes/a/qemu/101/config?tags=mine&description=note&protection=1");
    rig.done(COPY);
    let (source, copy) = (rig.guest(101)["config"].take(), rig.guest(200)["config"].take());
    for key in ["tags", "description", "protection", "meta"] {
        assert!(copy[key].is_string() && copy[key] == source[key], "{key}");
    }
    for key in ["smbios1", "vmgenid", "net0"] {
        assert!(copy[key].is_string() && copy[key] != source[key], "{key}");
    }
    rig.done(MIGRATE);
    assert_eq!(rig.guest(200)["config"], copy);
}

#[test]
fn a_clone_reaches_another_node_only_on_shared_storage() {
    let mut rig = Rig::new();
    assert_eq!(rig.refusal(&format!("{COPY}&target=b")), "can't clone VM to node 'b' (VM uses local storage)");
    assert_eq!(rig.refusal(&format!("{COPY}&target=b&storage=thin")), "can't clone to non-shared storage 'thin'");
    rig.done(&format!("{COPY}&target=a&storage=ceph"));
    rig.done("POST /nodes/a/qemu/200/clone?newid=201&target=b");
    assert_eq!((rig.guest(201)["node"].take(), rig.volumes("201")), (json!("b"), vec!["* ceph:vm-201-disk-0".into()]));
}

#[test]
fn a_taken_id_fails_at_once_on_this_node_and_only_in_the_task_on_another() {
    let mut rig = Rig::new();
    rig.control("PUT guests/200", json!({"node": "a"}));
    assert_eq!(rig.refusal(COPY), "unable to create VM 200: config file already exists");
    rig.control("PUT guests/200", json!({"node": "b", "config": {"name": "theirs"}}));
    assert_has(rig.run(COPY), "File exists");
    assert_eq!(rig.guest(200)["config"], json!({"name": "theirs"}));
}

#[test]
fn linked_clones_are_the_default_and_tie_their_template_except_on_lvm_thin() {
    for (storage, tied) in [("thin", false), ("local", true), ("tank", true)] {
        let mut rig = Rig::new();
        rig.control("PUT templates/101", json!({"node": "a", "storage": storage}));
        assert_has(rig.refusal(&format!("{CLONE}?newid=200&storage=thin")), "not allowed for linked clones");
        rig.done(&format!("{CLONE}?newid=200"));
        if tied {
            assert_has(log_of_failed(&mut rig, MIGRATE), "as it's a clone of 'base-101-disk-0");
        }
        assert_has(rig.run("DELETE /nodes/a/qemu/101"), if tied { "is still in use by linked cloned" } else { "OK" });
    }
}

#[test]
fn migration_needs_formats_that_match() {
    for (made, target, arrives) in [
        ("storage=thin", "local", Some("b local:200/vm-200-disk-0.raw")),
        ("storage=local&format=raw", "thin", Some("b thin:vm-200-disk-0")),
        ("storage=tank", "tank", Some("b tank:vm-200-disk-0")),
        ("storage=local&format=qcow2", "thin", None),
        ("storage=tank", "thin", None),
        ("storage=thin", "thin:tank", None),
    ] {
        let mut rig = Rig::new();
        rig.done(&format!("{COPY}&{made}"));
        let migrate = format!("{MIGRATE}&targetstorage={target}");
        match arrives {
            Some(volume) => assert_eq!((rig.run(&migrate), rig.volumes("200")), ("OK".into(), vec![volume.into()])),
            None => assert_has(log_of_failed(&mut rig, &migrate), "cannot migrate from storage type"),
        }
    }
}

#[test]
fn a_local_iso_blocks_migration_and_a_cloud_init_drive_does_not() {
    let mut rig = Rig::new();
    rig.control("PATCH guests/101", json!({"config": {"ide2": "local:iso/setup.iso,media=cdrom"}}));
    rig.ok("PUT /nodes/a/qemu/101/config?ide3=thin:cloudinit");
    rig.done(COPY);
    assert_has(log_of_failed(&mut rig, MIGRATE), "local cdrom image");
    rig.ok("PUT /nodes/a/qemu/200/config?ide2=none,media%3Dcdrom");

    rig.control("PUT volumes", json!({"node": "b", "volid": "thin:vm-200-cloudinit"}));
    assert_has(log_of_failed(&mut rig, MIGRATE), "already exists");
    rig.done("DELETE /nodes/b/storage/thin/content/thin:vm-200-cloudinit");
    rig.done(MIGRATE);
    assert_eq!(rig.volumes("200"), ["b thin:vm-200-cloudinit", "b thin:vm-200-disk-0"]);
}

#[test]
fn a_storage_must_be_there_hold_images_and_have_room() {
    let mut rig = Rig::new();
    rig.control("PATCH storages/local", json!({"content": ["iso"]}));
    assert_has(rig.refusal(&format!("{COPY}&storage=local")), "storage 'local' does not support vm images");
    rig.control("PATCH storages/tank", json!({"usedGib": 1023}));
    assert_has(rig.run(&format!("{COPY}&storage=tank")), "No space left on device");
    rig.done(COPY);
    rig.control("PATCH storages/thin", json!({"nodes": ["a"]}));
    assert_eq!(rig.refusal(MIGRATE), "storage 'thin' is not available on node 'b'");
}

#[test]
fn a_destroy_refuses_protection_and_running_early_and_a_lock_late() {
    let mut rig = Rig::new();
    let destroy = "DELETE /nodes/a/qemu/200";
    rig.done(COPY);
    rig.done("POST /nodes/a/qemu/200/status/start");
    assert_eq!(rig.refusal(destroy), "VM 200 is running - destroy failed");
    assert_has(rig.refusal("POST /nodes/a/qemu/200/template"), "if VM is running");
    rig.done("POST /nodes/a/qemu/200/status/stop");
    rig.done("POST /nodes/a/qemu/200/config?protection=1");
    assert_eq!(rig.refusal(destroy), "can't remove VM 200 - protection mode enabled");
    rig.control("PATCH guests/200", json!({"ha": true, "config": {"protection": null, "lock": "backup"}}));
    assert_has(rig.refusal(destroy), "purge parameter not set");
    assert_eq!(rig.run(&format!("{destroy}?purge=1")), "VM is locked (backup)");
    assert_eq!(rig.volumes("200"), ["a thin:vm-200-disk-0"]);
}

#[test]
fn a_destroy_takes_acls_membership_and_local_orphans_and_only_warns_of_a_stuck_disk() {
    let mut rig = Rig::new();
    rig.control("PATCH guests/101", json!({"pool": "lab"}));
    rig.ok("PUT /access/acl?path=/vms/101&roles=PVEAuditor&users=root@pam");
    rig.control("PUT volumes", json!({"node": "a", "volid": "thin:base-101-disk-0", "stuck": true}));
    for node in ["a", "b"] {
        rig.control("PUT volumes", json!({"node": node, "volid": "tank:vm-101-disk-7"}));
    }
    assert_eq!(rig.run("DELETE /nodes/a/qemu/101?destroy-unreferenced-disks=1"), "WARNINGS: 1");
    assert_eq!(rig.volumes("101"), ["a thin:base-101-disk-0", "b tank:vm-101-disk-7"]);
    assert_eq!([rig.guest(101), rig.ok("GET /access/acl")], [Value::Null, json!([])]);
    assert!(rig.state.world.access.pools["lab"].vms.is_empty());
}
