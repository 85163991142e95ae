//! The contract for the guest agent, which needs an image that boots Linux with it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::client::text;
use super::image_server::Image;
use super::seeds;
use super::target::Target;
use crate::support::eventually;

/// A whole distribution takes minutes without KVM.
const LONGEST_BOOT: Duration = Duration::from_mins(15);
/// Every Linux has it.
pub const KNOWN_FILE: (&str, &str) = ("/proc/sys/kernel/ostype", "Linux\n");

pub fn boot_and_ask(target @ Target { client, node, file_storage, vmids, .. }: &Target, image: &Image) {
    let (vm, vmid, file) = (target.vm(1), vmids[1].as_str(), &target.file_name("guest.qcow2"));
    let request = format!("POST /nodes/{node}/storage/{file_storage}/download-url");
    client.task("downloading the guest", &request, &image.parameters(file, "sha512"), [node, "download", file]);
    seeds::create(target, &format!("{file_storage}:import/{file}"), &[("memory", "1024")]);
    client.task("starting the guest", &format!("POST {vm}/status/start"), &[], [node, "qmstart", vmid]);
    wait_for_agent(target);
    files(target);
    commands(target);
    let request = format!("POST {vm}/status/shutdown");
    client.task("a shutdown without force", &request, &[("timeout", "180")], [node, "qmshutdown", vmid]);
    client.has(
        "a guest that shut down",
        &client.get(&format!("{vm}/status/current"), &[]),
        &json!({"status": "stopped"}),
    );
    client.task("destroying the guest", &format!("DELETE {vm}"), &[("purge", "1")], [node, "qmdestroy", vmid]);
}

fn wait_for_agent(target @ Target { client, .. }: &Target) {
    let (request, started) = (format!("POST {}/agent/ping", target.vm(1)), Instant::now());
    let mut reply = client.call(&request, &[]);
    while reply.status == 500 && started.elapsed() < LONGEST_BOOT {
        std::thread::sleep(Duration::from_secs(1));
        reply = client.call(&request, &[]);
    }
    client.check("a booting guest gives only 500, until its agent answers", reply.status == 200, &reply);
}

fn files(target @ Target { client, .. }: &Target) {
    let (path, (file, content)) = (format!("{}/agent/file-read", target.vm(1)), KNOWN_FILE);
    client.has(
        "a guest's file",
        &client.get(&path, &[("file", file)]),
        &json!({"content": content, "truncated": null}),
    );
    client.refused("a file that is missing", &format!("GET {path}"), &[("file", "/missing")], 500, "No such file");
}

fn commands(target @ Target { client, .. }: &Target) {
    let (exec, poll) = (format!("POST {}/agent/exec", target.vm(1)), format!("GET {}/agent/exec-status", target.vm(1)));
    let run = |parameters: &[(&str, &str)]| -> (String, Value) {
        let pid = text(&client.call(&exec, parameters).body["data"]["pid"]);
        let ended = || Some(client.call(&poll, &[("pid", &pid)]).body["data"].take()).filter(|it| it["exited"] != 0);
        let status = eventually("the guest's command has ended", ended);
        (pid, status)
    };
    // The most that Proxmox takes, with what a form might mangle.
    let input = "a+b/c=\n&".repeat(8 << 10);
    let (pid, status) = run(&[("command", "cat"), ("input-data", &input)]);
    client.has("a command", &status, &json!({"exited": 1, "exitcode": 0, "err-data": null}));
    client.check("its input and output arrive whole", status["out-data"] == input, &text(&status["out-data"]).len());
    client.refused("asking for its end again", &poll, &[("pid", &pid)], 500, "does not exist");

    let (_, status) = run(&[("command", "cat"), ("command", "/no,such;file=1")]);
    client.has("a command that fails", &status, &json!({"exited": 1, "exitcode": 1, "out-data": null}));
    client.check("its argument arrives whole", text(&status["err-data"]).contains("/no,such;file=1"), &status);
    let (_, status) = run(&[("command", "cat"), ("input-data", "Ã¶")]);
    client.has("a command whose bytes go as characters", &status, &json!({"out-data": "Ã¶"}));

    let too_long = format!("{input}a");
    let with = |input| [("command", "cat"), ("input-data", input)];
    client.refused("an input above 64 KiB", &exec, &with(&too_long), 400, "65536 characters");
    client.refused("an input above U+00FF", &exec, &with("€"), 500, "Wide character");
}
