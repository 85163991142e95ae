//! Edits of a running VM. What cannot be plugged in or out waits until the VM has stopped.

use super::World;
use super::guest::{Config, Guest};
use super::properties::{Properties, indexed, split_list};
use crate::sandbox::proxmox::refusal::Outcome;

/// In `pending`, the list of the options that are to go.
const DELETE: &str = "delete";
const AT_ONCE: &str = "balloon cicustom cipassword citype ciupgrade ciuser cpulimit cpuunits description hookscript \
                       lock name nameserver onboot protection searchdomain shares sshkeys tablet tags vmstatestorage";

/// By Proxmox's default of `hotplug`: disks, networks and USB.
fn applies_at_once(key: &str, old: Option<&String>, new: Option<&String>) -> bool {
    let is_cdrom = |drive: Option<&String>| drive.is_some_and(|drive| Properties::parse(drive).is_cdrom());
    match indexed(key) {
        Some(("ide" | "sata", _)) => is_cdrom(old) && is_cdrom(new),
        Some((family, _)) => matches!(family, "ipconfig" | "net" | "scsi" | "unused" | "usb" | "virtio"),
        None => split_list(AT_ONCE).any(|known| known == key),
    }
}

impl Guest {
    /// The configuration as it will be once nothing is pending.
    pub fn next_config(&self) -> Config {
        let mut config = self.config.clone();
        config.extend(self.pending.clone());
        let deleted = config.remove(DELETE).unwrap_or_default();
        config.retain(|key, _| !split_list(&deleted).any(|gone| gone == key));
        config
    }

    pub fn apply_pending(&mut self) {
        self.config = self.next_config();
        self.pending.clear();
    }
}

impl World {
    /// Writes the configuration that an edit asks for.
    pub fn write_edit(&mut self, node: &str, vmid: u32, wanted: Config) -> Outcome {
        let guest = self.vm(node, vmid)?;
        if !guest.running {
            return self.write_config(node, vmid, wanted);
        }
        let (old, mut pending) = (&guest.config, Config::new());
        let waits = |key: &str| old.get(key) != wanted.get(key) && !applies_at_once(key, old.get(key), wanted.get(key));
        let deleted: Vec<_> = old.keys().filter(|key| !wanted.contains_key(*key) && waits(key)).cloned().collect();
        pending.extend(wanted.clone().into_iter().filter(|(key, _)| waits(key)));
        pending.extend((!deleted.is_empty()).then(|| (DELETE.to_owned(), deleted.join(","))));
        let kept = old.clone().into_iter().filter(|(key, _)| waits(key));
        let config = wanted.clone().into_iter().filter(|(key, _)| !waits(key)).chain(kept).collect();
        self.write_config(node, vmid, config)?;
        self.edit_guest(vmid, |guest| guest.pending = pending);
        Ok(())
    }
}
