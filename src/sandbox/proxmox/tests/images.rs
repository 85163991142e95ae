//! Downloading an image and importing it.

use super::*;

fn create(drive: &str) -> String {
    format!("POST /nodes/a/qemu?vmid=300&scsi0={}", drive.replace('=', "%3D"))
}

#[test]
fn an_image_is_downloaded_imported_grown_and_converted() {
    let mut rig = Rig::new();
    rig.done(&format!("{DOWNLOAD}&filename=x/my+image%2B1.qcow2&{SUM}=ab"));
    assert_eq!(rig.column("GET /nodes/a/storage/local/content", "volid"), ["local:import/my_image_1.qcow2"]);
    assert_eq!(rig.ok("GET /nodes/b/storage/local/content"), json!([]));
    rig.done(&create("thin:0,import-from=local:import/my_image_1.qcow2,discard=on"));
    assert_eq!(rig.run("PUT /nodes/a/qemu/300/resize?disk=scsi0&size=1G"), "shrinking disks is not supported");
    rig.done("PUT /nodes/a/qemu/300/resize?disk=scsi0&size=%2B512M");
    rig.done("POST /nodes/a/qemu/300/template");
    assert_eq!(rig.guest(300)["config"]["scsi0"], "thin:base-300-disk-0,discard=on,size=4G");
    rig.done("DELETE /nodes/a/storage/local/content/import/my_image_1.qcow2");
    assert_eq!(rig.volumes("import"), [""; 0]);
}

#[test]
fn a_download_needs_the_content_type_a_known_extension_and_a_recent_release() {
    let mut rig = Rig::new();
    let download = |name: &str| format!("{DOWNLOAD}&filename={name}");
    for name in ["a.img", "a.qcow2.xz"] {
        assert_has(rig.refusal(&download(name)), "filename: invalid filename or wrong extension");
    }
    assert_has(rig.refusal(&download("a.raw&checksum=ab")), "checksum-algorithm: missing property");
    assert_eq!(rig.run(&download("a.raw&compression=gz")), "decompression not supported for import");
    for (version, problem) in [("8.2", "content: value 'import'"), ("8.3", "filename: invalid filename")] {
        rig.control("PATCH settings", json!({"version": version}));
        assert_has(rig.refusal(&download("a.raw")), problem);
    }
    rig.control("PATCH storages/local", json!({"content": ["iso"]}));
    assert_eq!(rig.refusal(&download("a.ova")), "storage 'local' is not configured for content-type 'import'");
}

#[test]
fn an_existing_file_passes_only_with_its_own_checksum() {
    let mut rig = Rig::new();
    let download = format!("{DOWNLOAD}&filename=a.raw");
    rig.done(&format!("{download}&{SUM}=ab"));
    rig.control("PUT downloads", json!({"url": "https://images.example/a.img", "error": "it is not fetched again"}));
    rig.done(&format!("{download}&{SUM}=AB"));
    assert_eq!(rig.run(&format!("{download}&{SUM}=cd")), "checksum mismatch: got 'ab' != expect 'cd', aborting");
    assert_has(rig.run(&download), "refusing to override existing file");
}

#[test]
fn a_url_that_serves_something_else_leaves_no_file() {
    let mut rig = Rig::new();
    for (field, value, status) in [
        ("checksum", "cd", "checksum mismatch: got 'cd' != expect 'ab'"),
        ("format", "raw", "Image is not in qcow2 format"),
        ("error", "exit code 8", "download failed: exit code 8"),
    ] {
        rig.control("PUT downloads", json!({"url": "https://images.example/a.img", field: value}));
        assert_has(rig.run(&format!("{DOWNLOAD}&filename=a.qcow2&{SUM}=ab")), status);
        assert_eq!(rig.volumes("import"), [""; 0]);
    }
}

#[test]
fn import_from_needs_size_zero_and_an_import_or_images_volume() {
    let mut rig = Rig::new();
    for (drive, problem) in [
        ("thin:10,import-from=local:import/a.raw", "scsi0: 'import-from' requires special syntax"),
        ("thin:0,import-from=local:iso/a.img", "scsi0: local:iso/a.img has wrong type 'iso'"),
        ("thin:0,import-from=/srv/a.raw", "Only root can pass arbitrary filesystem paths."),
    ] {
        assert_has(rig.refusal(&create(drive)), problem);
    }
    assert_has(rig.run(&create("thin:0,import-from=local:import/a.raw")), "unable to create VM 300 - cannot import");
    assert_eq!(rig.guest(300), Value::Null);
}

#[test]
fn the_template_flag_alone_leaves_a_disk_that_cannot_be_linked_to() {
    let mut rig = Rig::new();
    rig.done(&format!("{}&template=1", create("thin:0,import-from=thin:base-101-disk-0")));
    assert_has(rig.refusal("POST /nodes/a/qemu/300/clone?newid=301"), "Linked clone feature is not supported");
    rig.done("POST /nodes/a/qemu/300/template?disk=scsi0");
    rig.done("POST /nodes/a/qemu/300/clone?newid=301");
}
