//! The options of a VM's configuration: their types, and who may set them.

use super::hardware::check_device_right;
use super::params::Kind::{Bool, Format, Int, Number, OneOf, Short, Text};
use super::params::{COUNT, DNS_NAME, POSITIVE, STORAGE, Spec, TAGS, declared_name};
use crate::sandbox::proxmox::refusal::{Outcome, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::access::ROOT;
use crate::sandbox::proxmox::world::guest::{Config, NETWORK_MODELS};
use crate::sandbox::proxmox::world::properties::{Properties, is_numbered};

const DRIVE: super::params::Kind = Format(is_drive_text, "unable to parse drive options");
const LOCKS: &[&str] =
    &["backup", "clone", "create", "migrate", "rollback", "snapshot", "snapshot-delete", "suspending", "suspended"];
const SYSTEMS: &[&str] =
    &["other", "wxp", "w2k", "w2k3", "w2k8", "wvista", "win7", "win8", "win10", "win11", "l24", "l26", "solaris"];
const CONTROLLERS: &[&str] = &["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"];

pub const CPU: Spec = &[
    ("cores", POSITIVE),
    ("cpu", Text),
    ("cpulimit", Number),
    ("cpuunits", Int(1, 262_144)),
    ("numa", Bool),
    ("numa[n]", Text),
    ("sockets", POSITIVE),
    ("vcpus", POSITIVE),
];
pub const MEMORY: Spec = &[
    ("balloon", COUNT),
    ("memory", Format(is_memory, "value must be an integer of at least 16")),
    ("shares", Int(0, 50_000)),
];
pub const HARDWARE: Spec = &[
    ("acpi", Bool),
    ("audio0", Text),
    ("hostpci[n]", Text),
    ("hotplug", Text),
    ("kvm", Bool),
    ("machine", Text),
    ("rng0", Text),
    ("scsihw", OneOf(CONTROLLERS)),
    ("serial[n]", Text),
    ("smbios1", Short(512)),
    ("tablet", Bool),
    ("usb[n]", Text),
    ("vga", Text),
    ("watchdog", Text),
];
pub const GENERAL: Spec = &[
    ("agent", Format(is_agent, "type check ('boolean') failed for 'enabled'")),
    ("autostart", Bool),
    ("bios", OneOf(&["seabios", "ovmf"])),
    ("description", Short(8192)),
    ("localtime", Bool),
    ("name", DNS_NAME),
    ("onboot", Bool),
    ("ostype", OneOf(SYSTEMS)),
    ("protection", Bool),
    ("reboot", Bool),
    ("template", Bool),
];
pub const BOOT: Spec = &[("boot", Text), ("bootdisk", Text), ("vmstatestorage", STORAGE)];
pub const NETWORK: Spec = &[("net[n]", Format(is_network_device, "format error in the network device"))];
pub const CLOUD_INIT: Spec = &[
    ("cicustom", Text),
    ("cipassword", Text),
    ("citype", OneOf(&["configdrive2", "nocloud", "opennebula"])),
    ("ciupgrade", Bool),
    ("ciuser", Text),
    ("ipconfig[n]", Text),
    ("nameserver", Text),
    ("searchdomain", Text),
    ("sshkeys", Text),
];
/// The privilege for these depends on the value, or is checked late.
pub const CHECKED_ELSEWHERE: Spec = &[
    ("efidisk0", DRIVE),
    ("ide[n]", DRIVE),
    ("sata[n]", DRIVE),
    ("scsi[n]", DRIVE),
    ("tags", TAGS),
    ("tpmstate0", DRIVE),
    ("unused[n]", DRIVE),
    ("virtio[n]", DRIVE),
];
pub const ROOT_ONLY: Spec = &[
    ("affinity", Text),
    ("arch", OneOf(&["x86_64", "aarch64"])),
    ("args", Text),
    ("hookscript", Text),
    ("lock", OneOf(LOCKS)),
    ("vmgenid", Text),
];

/// Every option, and the given parameters of one endpoint.
macro_rules! and_every_option {
    ($($own:expr),*) => {{
        use super::options::*;
        &[$($own,)* CPU, MEMORY, HARDWARE, GENERAL, BOOT, NETWORK, CLOUD_INIT, CHECKED_ELSEWHERE, ROOT_ONLY]
    }};
}
pub(super) use and_every_option;

const PRIVILEGES: [(Spec, &str); 7] = [
    (CPU, "VM.Config.CPU"),
    (MEMORY, "VM.Config.Memory"),
    (HARDWARE, "VM.Config.HWType"),
    (GENERAL, "VM.Config.Options"),
    (BOOT, "VM.Config.Disk"),
    (NETWORK, "VM.Config.Network"),
    (CLOUD_INIT, "VM.Config.Cloudinit|VM.Config.Network"),
];

pub fn kind_of(key: &str) -> Option<super::params::Kind> {
    let (groups, name): (&[Spec], _) = (and_every_option!(), declared_name(key));
    groups.iter().copied().flatten().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
}

/// The options among a request's parameters.
pub fn options_in(params: &super::params::Params) -> Config {
    params.0.clone().into_iter().filter(|(key, _)| kind_of(key).is_some()).collect()
}

fn is_memory(text: &str) -> bool {
    text.strip_prefix("current=").unwrap_or(text).parse::<u32>().is_ok_and(|mib| mib >= 16)
}

fn is_agent(text: &str) -> bool {
    let agent = Properties::parse(text);
    let enabled = agent.get("enabled").unwrap_or(&agent.value);
    matches!(enabled.to_lowercase().as_str(), "0" | "1" | "on" | "off" | "yes" | "no" | "true" | "false")
}

fn is_drive_text(text: &str) -> bool {
    const KEYS: &str = "aio backup cache detect_zeroes discard efitype format import-from iothread media model \
                        pre-enrolled-keys product queues replicate rerror ro scsiblock serial shared size snapshot \
                        ssd vendor version werror wwn";
    let is_known = |key: &String| {
        KEYS.split(' ').any(|known| known == key) || ["bps", "iops", "mbps"].iter().any(|limit| key.starts_with(limit))
    };
    let drive = Properties::parse(text);
    !drive.value.is_empty() && drive.options.keys().all(is_known)
}

fn is_network_device(text: &str) -> bool {
    const KEYS: [&str; 10] =
        ["bridge", "firewall", "link_down", "macaddr", "model", "mtu", "queues", "rate", "tag", "trunks"];
    let device = Properties::parse(text);
    let names_model = |model: &&str| {
        device.value == *model || device.get("model") == Some(model) || device.options.contains_key(*model)
    };
    NETWORK_MODELS.iter().any(names_model)
        && device.options.keys().all(|key| KEYS.contains(&key.as_str()) || NETWORK_MODELS.contains(&key.as_str()))
}

/// Checks the right to set or delete an option. `pool` is the one that a new VM will join.
pub fn check_right(world: &World, user: &str, vmid: u32, pool: Option<&str>, key: &str, value: &str) -> Outcome {
    let name = declared_name(key);
    let has = |spec: Spec| spec.iter().any(|(known, _)| *known == name);
    match name.as_str() {
        _ if user == ROOT => return Ok(()),
        _ if has(ROOT_ONLY) => die!("only root can set '{key}' config"),
        "serial[n]" if value != "socket" => die!("only root can set '{key}' config for real devices"),
        _ => check_device_right(world, user, key, value)?,
    }
    match PRIVILEGES.iter().find(|(spec, _)| has(spec)) {
        Some((_, privilege)) => world.access.require_on_vm(user, vmid, pool, privilege),
        None => Ok(()),
    }
}

/// Checks `SDN.Use` on each bridge or VLAN. Whether the bridge exists matters only when the VM starts.
pub fn check_bridge_rights(world: &World, user: &str, config: &Config) -> Outcome {
    for (_, device) in config.iter().filter(|(key, _)| is_numbered(key, "net")) {
        let device = Properties::parse(device);
        let Some(name) = device.get("bridge") else { continue };
        let vlan = device.get("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
        let path = world.bridges.get(name).cloned().unwrap_or_default().acl_path(name);
        world.access.require(user, &format!("{path}{vlan}"), "SDN.Use")?;
    }
    Ok(())
}
