//! Resource mappings and CPU models: their lists, and the rights to give them to a VM.

use serde_json::{Value, json};

use super::{Call, Route, object};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::access::ROOT;
use crate::sandbox::proxmox::world::guest::Config;
use crate::sandbox::proxmox::world::properties::{Properties, indexed};

/// Some of the built-in models. Proxmox has about 100.
const CPU_MODELS: &str = "Broadwell Cascadelake-Server EPYC EPYC-Genoa EPYC-Milan EPYC-Rome Haswell Icelake-Server \
                          IvyBridge Nehalem SandyBridge SapphireRapids Skylake-Client Skylake-Server Westmere host \
                          kvm32 kvm64 max qemu32 qemu64 x86-64-v2 x86-64-v2-AES x86-64-v3 x86-64-v4";
const TO_SEE: &str = "Mapping.Modify|Mapping.Use|Mapping.Audit";

pub const ROUTES: &[Route] = &[
    Route::new("GET", "/cluster/mapping/pci", list_mappings),
    Route::new("GET", "/nodes/{node}/capabilities/qemu/cpu", list_cpu_models),
];

fn list_mappings(call: &mut Call) -> Outcome<Value> {
    let visible = call.world.mappings.iter().filter(|(id, _)| call.allows(&format!("/mapping/pci/{id}"), TO_SEE));
    let rows = visible.map(|(id, mapping)| {
        object([
            json!({"id": id, "type": "pci", "map": mapping.map, "description": "", "mdev": mapping.mdev.then_some(1)}),
        ])
    });
    call.shuffled(rows.collect())
}

fn list_cpu_models(call: &mut Call) -> Outcome<Value> {
    let row = |name: &str, custom: u8| json!({"name": name, "custom": custom, "vendor": "default"});
    let is_visible = |name: &&String| {
        call.allows("/nodes", "Sys.Audit")
            || (call.world.settings.version.is_9() && call.allows(&format!("/mapping/cpu/{name}"), TO_SEE))
    };
    let custom = call.world.settings.cpu_models.iter().filter(is_visible).map(|name| row(&format!("custom-{name}"), 1));
    let rows = CPU_MODELS.split_whitespace().map(|name| row(name, 0)).chain(custom).collect();
    call.shuffled(rows)
}

fn cpu_type(config: &Config) -> Option<String> {
    let cpu = Properties::parse(config.get("cpu")?);
    Some(cpu.get("cputype").unwrap_or(&cpu.value).to_owned()).filter(|name| !name.is_empty())
}

/// For options that are being set.
pub fn check_cpu_type(world: &World, user: &str, options: &Config) -> Outcome {
    let Some(name) = cpu_type(options) else { return Ok(()) };
    let problem = match name.strip_prefix("custom-") {
        Some(model) if world.settings.cpu_models.contains(model) => return check_model_right(world, user, model),
        Some(model) => format!("Custom cputype '{model}' not found"),
        None if CPU_MODELS.split_whitespace().any(|known| known == name) => return Ok(()),
        None => format!("Built-in cputype '{name}' is not defined (missing 'custom-' prefix?)"),
    };
    Err(Refusal::parameter("cpu", format!("invalid format - {problem}\n")))
}

fn check_model_right(world: &World, user: &str, model: &str) -> Outcome {
    match world.settings.version.is_9() {
        true => world.access.require(user, &format!("/mapping/cpu/{model}"), "Mapping.Use"),
        false => world.access.require(user, "/nodes", "Sys.Audit"),
    }
}

/// Checks the right to one `hostpci` or `usb` option. Whether its mapping exists matters only when the VM starts.
pub fn check_device_right(world: &World, user: &str, key: &str, value: &str) -> Outcome {
    let (kind, refused) = match indexed(key) {
        Some(("hostpci", _)) => ("pci", "non-mapped"),
        Some(("usb", _)) if !value.contains("spice") => ("usb", "real"),
        _ => return Ok(()),
    };
    match Properties::parse(value).get("mapping") {
        _ if user == ROOT => Ok(()),
        Some(name) => world.access.require(user, &format!("/mapping/{kind}/{name}"), "Mapping.Use"),
        None => die!("only root can set '{key}' config for {refused} devices"),
    }
}

/// Checks the rights to what a clone inherits. Proxmox VE 8 does not ask about the CPU model.
pub fn check_inherited_rights(world: &World, user: &str, config: &Config) -> Outcome {
    config.iter().try_for_each(|(key, value)| check_device_right(world, user, key, value))?;
    match cpu_type(config).as_ref().and_then(|name| name.strip_prefix("custom-")) {
        Some(model) if world.settings.version.is_9() => check_model_right(world, user, model),
        _ => Ok(()),
    }
}
