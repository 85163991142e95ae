//! VMs and containers, which share one range of ids.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::inside::Inside;
use super::properties::{Properties, is_drive, is_numbered, split_list};
use super::{GIB, MIB, World};
use crate::base::digest;
use crate::sandbox::proxmox::refusal::{Outcome, die};
use crate::sandbox::proxmox::setup::TemplateSetup;

pub const VMIDS: std::ops::RangeInclusive<u32> = 100..=999_999_999;
pub const NETWORK_MODELS: [&str; 5] = ["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"];

pub type Config = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum GuestKind {
    #[default]
    Qemu,
    Lxc,
}

impl GuestKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Lxc => "lxc",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guest {
    pub node: String,
    #[serde(rename = "type")]
    pub kind: GuestKind,
    pub config: Config,
    /// What waits until the running VM has stopped. A test also sets it as a killed edit would leave it.
    pub pending: Config,
    pub running: bool,
    /// Whether it has snapshots, which stop a conversion.
    pub snapshots: bool,
    /// Whether HA manages it, which makes a destroy need `purge`.
    pub ha: bool,
    pub inside: Inside,
}

impl Guest {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub fn is_template(&self) -> bool {
        self.get("template") == Some("1")
    }

    pub fn name(&self, vmid: u32) -> String {
        match self.kind {
            GuestKind::Qemu => self.get("name").map_or_else(|| format!("VM {vmid}"), str::to_owned),
            GuestKind::Lxc => self.get("hostname").map_or_else(|| format!("CT{vmid}"), str::to_owned),
        }
    }

    pub fn uuid(&self) -> Option<String> {
        Properties::parse(self.get("smbios1")?).get("uuid").map(str::to_owned)
    }

    pub fn memory(&self) -> u64 {
        let memory = Properties::parse(self.get("memory").unwrap_or_default());
        u64::from(memory.get("current").unwrap_or(&memory.value).parse::<u32>().unwrap_or(512)) * MIB
    }

    pub fn cpus(&self) -> u64 {
        let count = |key| u64::from(self.get(key).and_then(|count| count.parse::<u32>().ok()).unwrap_or(1));
        count("cores") * count("sockets")
    }

    pub fn drives(&self) -> Vec<(String, Properties)> {
        self.options(is_drive)
    }

    /// Drives, and disks that were detached but are still the guest's.
    pub fn drives_and_unused(&self) -> Vec<(String, Properties)> {
        let pending = self.pending.iter().filter(|(key, _)| is_drive(key));
        let mut all = self.options(|key| is_drive(key) || is_numbered(key, "unused") || key == "rootfs");
        all.extend(pending.map(|(key, value)| (key.clone(), Properties::parse(value))));
        all
    }

    fn options(&self, wanted: impl Fn(&str) -> bool) -> Vec<(String, Properties)> {
        let options = self.config.iter().filter(|(key, _)| wanted(key));
        options.map(|(key, value)| (key.clone(), Properties::parse(value))).collect()
    }

    pub fn boot_disk_size(&self) -> u64 {
        let mut disks = self.options(|key| key == "rootfs" || (is_drive(key) && !key.starts_with("efidisk")));
        let boot = Properties::parse(self.get("boot").unwrap_or_default());
        let place = |key: &str| split_list(boot.get("order").unwrap_or_default()).position(|device| device == key);
        disks.sort_by_key(|(key, _)| place(key).unwrap_or(usize::MAX));
        disks.iter().filter(|(_, drive)| !drive.is_cdrom()).find_map(|(_, drive)| drive.size()).unwrap_or(0)
    }

    /// As long as the SHA-1 that Proxmox takes of the file, and like it changed by any edit.
    pub fn digest(&self) -> String {
        digest::of_json(&serde_json::json!([&self.config, &self.pending])).chars().take(40).collect()
    }

    pub fn check_digest(&self, expected: Option<&str>) -> Outcome {
        if expected.is_some_and(|expected| !expected.is_empty() && expected != self.digest()) {
            die!("checksum mismatch (file change by other user?)");
        }
        Ok(())
    }

    pub fn check_unlocked(&self) -> Outcome {
        match self.get("lock") {
            Some(lock) => die!("VM is locked ({lock})"),
            None => Ok(()),
        }
    }

    pub fn check_unprotected(&self, action: &str) -> Outcome {
        if self.get("protection") == Some("1") {
            die!("{action} - protection mode enabled");
        }
        Ok(())
    }
}

pub fn config<const N: usize>(pairs: [(&str, &str); N]) -> Config {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl World {
    /// A VM as its node sees it: one on another node, or a container, does not exist.
    pub fn vm(&self, node: &str, vmid: u32) -> Outcome<&Guest> {
        match self.guests.get(&vmid) {
            Some(guest) if guest.node == node && guest.kind == GuestKind::Qemu => Ok(guest),
            _ => die!("Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist"),
        }
    }

    /// Writes a VM's file in the cluster file system, which is read-only without quorum and holds each id once.
    pub fn write_config(&mut self, node: &str, vmid: u32, mut config: Config) -> Outcome {
        let file = format!("/etc/pve/nodes/{node}/qemu-server/{vmid}.conf");
        if !self.is_quorate() {
            die!("unable to open file '{file}.tmp.1234' - Permission denied");
        }
        if self.guests.contains_key(&vmid) && self.vm(node, vmid).is_err() {
            die!("close (rename) atomic file '{file}' failed: File exists");
        }
        if let Some(description) = config.get_mut("description") {
            description.truncate(description.trim_end().len());
        }
        config.retain(|_, value| !value.is_empty());
        self.guests.entry(vmid).or_insert_with(|| Guest { node: node.to_owned(), ..Guest::default() }).config = config;
        Ok(())
    }

    pub fn edit_config(&mut self, node: &str, vmid: u32, edit: impl FnOnce(&mut Config)) -> Outcome {
        let mut config = self.vm(node, vmid)?.config.clone();
        edit(&mut config);
        self.write_config(node, vmid, config)
    }

    pub fn set_option(&mut self, node: &str, vmid: u32, key: &str, value: impl ToString) -> Outcome {
        self.edit_config(node, vmid, |config| drop(config.insert(key.to_owned(), value.to_string())))
    }

    /// Changes what is not in the configuration file: where a guest is, and whether it runs.
    pub fn edit_guest(&mut self, vmid: u32, edit: impl FnOnce(&mut Guest)) {
        if let Some(guest) = self.guests.get_mut(&vmid) {
            edit(guest);
        }
    }

    pub fn lowest_free_vmid(&self, mut range: impl Iterator<Item = u32>) -> Option<u32> {
        range.find(|vmid| !self.guests.contains_key(vmid))
    }

    /// A network device with a new MAC address, or with the one it names when `keep` allows.
    pub fn with_mac(&mut self, device: &str, keep: bool) -> String {
        let mut device = Properties::parse(device);
        let named = NETWORK_MODELS.iter().find_map(|model| device.options.remove_entry(*model));
        let (model, mac) = match named {
            Some((model, mac)) => (model, Some(mac)),
            None => (device.options.remove("model").unwrap_or(device.value), device.options.remove("macaddr")),
        };
        let mac = mac.filter(|_| keep).unwrap_or_else(|| {
            let [a, b, c, _] = self.random.u32(..).to_le_bytes();
            format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}")
        });
        device.value = format!("{model}={mac}");
        device.to_string()
    }

    /// Adds what only a newly created VM gets.
    pub fn add_new_vm_defaults(&mut self, config: &mut Config) {
        let qemu = if self.settings.version.is_9() { "10.1.2" } else { "9.2.0" };
        config.insert("meta".into(), format!("creation-qemu={qemu},ctime={}", self.unix_time(self.now)));
        config.entry("smbios1".into()).or_insert_with(|| format!("uuid={}", self.new_uuid()));
        if config.get("vmgenid").is_none_or(|id| id == "1") {
            config.insert("vmgenid".into(), self.new_uuid());
        }
    }

    pub fn seed_template(&mut self, template: &TemplateSetup) -> Outcome {
        let TemplateSetup { node, vmid, name, storage, bridge } = template;
        self.node(node)?;
        if !VMIDS.contains(vmid) || self.guests.contains_key(vmid) {
            die!("the id is taken or out of range");
        }
        let disk = self.allocate_disk(node, storage, *vmid, Some("qcow2"), 10 * GIB)?;
        let mut config = config([
            ("agent", "1"),
            ("boot", "order=scsi0"),
            ("cores", "2"),
            ("cpu", "x86-64-v2-AES"),
            ("memory", "2048"),
            ("name", name),
            ("net0", &self.with_mac(&format!("virtio,bridge={bridge}"), false)),
            ("onboot", "1"),
            ("ostype", "l26"),
            ("scsi0", &format!("{},size=10G", self.make_base(node, &disk)?)),
            ("scsihw", "virtio-scsi-single"),
            ("template", "1"),
        ]);
        self.add_new_vm_defaults(&mut config);
        self.guests.insert(*vmid, Guest { node: node.clone(), config, ..Guest::default() });
        Ok(())
    }
}
