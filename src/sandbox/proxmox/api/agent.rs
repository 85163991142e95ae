//! The guest agent, as far as CAPMOX asks it. No VM boots, so a running VM's cloud-init is always done.

use serde_json::{Value, json};

use super::params::{COUNT, Kind};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, die};
use crate::sandbox::proxmox::world::properties::Properties;

/// The process that every `exec` starts.
const PID: u64 = 1000;

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/nodes/{node}/qemu/{vmid}/agent/get-osinfo", os_info)
        .guard(|call| guard(call, "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted")),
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
    if agent.get("enabled").unwrap_or(&agent.value) != "1" {
        die!("QEMU guest agent is not running");
    }
    Ok(())
}

fn os_info(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    Ok(json!({"result": {"id": "ubuntu", "name": "Ubuntu", "version-id": "24.04", "machine": "x86_64"}}))
}

fn exec(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    if call.params.text("command") != "cloud-init\0status" {
        die!("Agent error: the simulated guest runs only 'cloud-init status'");
    }
    Ok(json!({"pid": PID}))
}

fn exec_status(call: &mut Call) -> Outcome<Value> {
    check_available(call)?;
    if call.params.number("pid") != Some(PID) {
        die!("Agent error: PID {} does not exist", call.params.text("pid"));
    }
    Ok(json!({"exited": 1, "exitcode": 0, "out-data": "status: done\n", "out-truncated": 0}))
}
