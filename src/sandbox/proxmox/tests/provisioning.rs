//! What CAPMOX asks for between cloning a VM and calling it ready.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::wire::Server;
use super::*;

const UPLOAD: &str = "POST /nodes/b/storage/local/upload";
const AGENT: &str = "/nodes/a/qemu/200/agent";

#[tokio::test]
async fn an_upload_is_kept_byte_for_byte_and_may_exceed_the_limit_of_a_form() {
    let server = Server::start().await;
    let image = [b"\r\n\r\n--\xff".as_slice(), &[0; 600_000]].concat();
    let send = async |field: &str| {
        let part = "--cut\r\nContent-Disposition: form-data; name=";
        let head = format!("{part}\"content\"\r\n\r\niso\r\n{part}\"{field}\"; filename=\"a b.iso\"\r\n\r\n");
        let request = server.api(UPLOAD).header("content-type", "multipart/form-data; boundary=cut");
        let reply = request.body([head.as_bytes(), &image, b"\r\n--cut--\r\n"].concat()).send().await;
        reply.unwrap().text().await.unwrap()
    };
    assert_has(send("file").await, "wrong field name 'file' for file upload");
    assert_has(send("filename").await, ":imgcopy:");
    server.wait_for("GET state", |state| state["tasks"] == json!([])).await;
    let kept = server.control("GET uploads/b/local:iso/a_b.iso", json!({})).await;
    assert!(BASE64_STANDARD.decode(text(&kept["base64"])).unwrap() == image);
}

#[test]
fn an_upload_overwrites_and_needs_a_storage_for_isos_and_the_right_to_it() {
    let (mut rig, upload) = (Rig::new(), format!("{UPLOAD}?content=iso&filename=a.iso"));
    let describe = "GET /nodes/b/storage/local/content/local:iso/a.iso";
    assert_has(rig.refusal(describe), "volume_size_info on 'local:iso/a.iso' failed");
    rig.done(&upload);
    rig.done(&upload);
    assert_eq!(rig.volumes("a.iso"), ["b local:iso/a.iso"]);
    assert_eq!(rig.ok(describe)["size"], 8);
    assert_has(rig.refusal(&upload.replace("a.iso", "a.txt")), "wrong file extension");
    assert_has(rig.refusal(&upload.replace("local", "thin")), "can't upload to storage type 'lvmthin'");
    rig.control("PATCH storages/local", json!({"content": ["images"]}));
    assert_has(rig.refusal(&upload), "does not support 'iso' content");
    rig.become_token(&[("/", "PVEDatastoreUser")]);
    assert_has(rig.refusal(&upload), "Datastore.AllocateTemplate");
}

#[test]
fn edits_sent_without_waiting_for_each_other_all_succeed() {
    let mut rig = Rig::new();
    rig.done(COPY);
    let edits = ["PUT resize?disk=scsi0&size=20G", "POST config?tags=a", "POST config?cores=4"];
    let tasks = edits.map(|edit| rig.start(&edit.replace(' ', " /nodes/a/qemu/200/")));
    assert_eq!(tasks.map(|task| rig.exit_status(&task)), ["OK"; 3]);
}

#[test]
fn the_agent_answers_only_in_a_running_vm_that_has_it_enabled() {
    let (mut rig, ask) = (Rig::new(), format!("GET {AGENT}/get-osinfo"));
    rig.done(COPY);
    assert_eq!(rig.refusal(&ask), "VM 200 is not running");
    rig.done("POST /nodes/a/qemu/200/status/start");
    let pid = rig.ok(&format!("POST {AGENT}/exec?command=cloud-init&command=status"))["pid"].take();
    assert_eq!(rig.ok(&format!("GET {AGENT}/exec-status?pid={pid}"))["out-data"], "status: done\n");
    for (agent, refusal) in [(json!("0"), "QEMU guest agent is not running"), (Value::Null, "No QEMU guest agent")] {
        rig.control("PATCH guests/200", json!({"config": {"agent": agent}}));
        assert_has(rig.refusal(&ask), refusal);
    }
}

#[test]
fn each_generation_has_its_own_right_to_run_a_command_in_a_guest() {
    for (generation, right) in [(Generation::Pve8, "VM.Monitor"), (Generation::Pve9, "VM.GuestAgent.Unrestricted")] {
        let mut rig = Rig::of(&Setup { generation, ..setup() });
        rig.become_token(&[("/", "PVEVMUser")]);
        assert_has(rig.refusal(&format!("POST {AGENT}/exec?command=true")), right);
    }
}

#[test]
fn a_clone_has_the_files_of_its_source_but_a_start_empties_run() {
    let mut rig = Rig::new();
    rig.control("PATCH guests/101", json!({"inside": {"files": {"/etc/kept": "a", "/run/lost": "b"}}}));
    rig.done(COPY);
    rig.done("POST /nodes/a/qemu/200/status/start");
    assert_eq!(rig.ok(&format!("GET {AGENT}/file-read?file=/etc/kept"))["content"], "a");
    assert_has(rig.refusal(&format!("GET {AGENT}/file-read?file=/run/lost")), "No such file");
}

#[test]
fn an_upload_for_a_node_that_is_down_fails_on_the_node_that_answers() {
    let mut rig = Rig::new();
    rig.control("POST nodes/b/down", json!({}));
    let refusal = rig.refusal(&format!("{UPLOAD}?content=iso&filename=a.iso"));
    assert!(refusal.starts_with("can't activate storage 'local' on node 'b'"), "{refusal}");
}
