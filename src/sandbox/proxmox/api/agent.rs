//! The guest agent, as far as labform and CAPMOX ask it.

use serde_json::{Value, json};

use super::params::{COUNT, Kind};
use super::{Call, Route, object};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::properties::Properties;

const AUDIT: &str = "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted";

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/nodes/{node}/qemu/{vmid}/agent/get-osinfo", os_info).guard(|call| guard(call, AUDIT)),
    Route::new("POST", "/nodes/{node}/qemu/{vmid}/agent/ping", ping).guard(|call| guard(call, AUDIT)),
    Route::new("GET", "/nodes/{node}/qemu/{vmid}/agent/file-read", read_file)
        .needs(&[("file", Kind::Text)])
        .guard(|call| guard(call, "VM.GuestAgent.FileRead|VM.GuestAgent.Unrestricted")),
    Route::new("POST", "/nodes/{node}/qemu/{vmid}/agent/exec", exec)
        .needs(&[("command", Kind::List)])
        .takes(&[&[("input-data", Kind::Short(64 * 1024))]])
        .guard(|call| guard(call, "VM.GuestAgent.Unrestricted")),
    Route::new("GET", "/nodes/{node}/qemu/{vmid}/agent/exec-status", exec_status)
        .needs(&[("pid", COUNT)])
        .guard(|call| guard(call, "VM.GuestAgent.Unrestricted")),
];

fn guard(call: &Call, since_9: &str) -> Outcome {
    call.require_on_vm(if call.world.settings.version.is_9() { since_9 } else { "VM.Monitor" })
}

fn check_available(call: &Call) -> Outcome {
    let guest = call.world.vm(&call.node(), call.vmid())?;
    let Some(agent) = guest.get("agent").map(Properties::parse) else { die!("No QEMU guest agent configured") };
    if !guest.running {
        die!("VM {} is not running", call.vmid());
    }
    if agent.get("enabled").unwrap_or(&agent.value) != "1" || guest.inside.no_agent {
        die!("QEMU guest agent is not running");
    }
    Ok(())
}

fn os_info(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    Ok(json!({"result": {"id": "ubuntu", "name": "Ubuntu", "version-id": "24.04", "machine": "x86_64"}}))
}

fn ping(call: &mut Call) -> Outcome<Value> {
    check_available(call).map(|()| json!({"result": {}}))
}

/// Proxmox does not decode what comes from a guest, so each byte becomes a character.
fn as_latin_1(text: &str) -> String {
    text.bytes().map(char::from).collect()
}

fn read_file(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    let path = call.params.text("file");
    let Some(text) = call.world.vm(&call.node(), call.vmid())?.inside.read_file(path) else {
        die!("Agent error: failed to open file '{path}' (mode: 'r'): No such file or directory");
    };
    Ok(json!({"content": as_latin_1(text), "bytes-read": text.len()}))
}

fn exec(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    let command: Vec<_> = call.params.text("command").split('\0').collect();
    let Ok(input) = call.params.text("input-data").chars().map(u8::try_from).collect::<Result<Vec<_>, _>>() else {
        die!("Wide character in subroutine entry");
    };
    let pid = call.world.run_inside(call.vmid(), &command, &String::from_utf8_lossy(&input));
    // The agent's text for a missing program has curly quotes, which pvedaemon fails to send.
    let pid = pid.ok_or_else(|| Refusal::new(596, "Broken pipe"))?;
    Ok(json!({"pid": pid}))
}

fn exec_status(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    let pid = call.params.number("pid").unwrap_or_default();
    let Some(exit) = call.world.take_exit(call.vmid(), pid) else { die!("Agent error: PID {pid} does not exist") };
    let stream = |name: &str, text: &str| match text {
        "" => Value::Null,
        _ => json!({format!("{name}-data"): as_latin_1(text), format!("{name}-truncated"): 0}),
    };
    Ok(object([json!({"exited": 1, "exitcode": exit.code}), stream("out", &exit.output), stream("err", &exit.errors)]))
}
