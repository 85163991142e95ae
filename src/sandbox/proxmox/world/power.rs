//! Switching nodes and VMs on and off.

use super::guest::{Guest, GuestKind};
use super::properties::{Properties, is_numbered};
use super::{World, covers};
use crate::sandbox::proxmox::refusal::{Outcome, die};

impl World {
    /// Going down is a crash: the node's guests stop, and its tasks die where they are.
    pub fn switch_node(&mut self, name: &str, online: bool) -> Outcome {
        self.node(name)?;
        let now = self.now;
        for node in self.nodes.iter_mut().filter(|node| node.name == name) {
            node.down_since = if online { None } else { node.down_since.or(Some(now)) };
        }
        if !online {
            self.tasks.iter_mut().filter(|task| task.node == name).for_each(|task| task.kill(now));
            self.guests.values_mut().filter(|guest| guest.node == name).for_each(|guest| guest.running = false);
            self.pending_boots.insert(name.to_owned());
        }
        self.run_boot_jobs();
        Ok(())
    }

    /// A node that has come up waits for quorum, then tries once to start each guest that has `onboot`.
    pub fn run_boot_jobs(&mut self) {
        for node in self.pending_boots.clone() {
            if !self.is_online(&node) || !self.is_quorate() {
                continue;
            }
            self.pending_boots.remove(&node);
            let guests = self.guests.iter().filter(|(_, guest)| guest.node == node && !guest.is_template());
            let wanted = guests.filter(|(_, guest)| guest.get("onboot") == Some("1"));
            for (vmid, kind) in wanted.map(|(vmid, guest)| (*vmid, guest.kind)).collect::<Vec<_>>() {
                match kind {
                    GuestKind::Qemu => drop(self.start(&node, vmid)),
                    GuestKind::Lxc => self.edit_guest(vmid, |guest| guest.running = true),
                }
            }
        }
    }

    pub fn start(&mut self, node: &str, vmid: u32) -> Outcome {
        let guest = self.vm(node, vmid)?;
        if guest.is_template() {
            die!("you can't start a vm if it's a template");
        }
        guest.check_unlocked()?;
        if guest.running {
            die!("VM {vmid} already running");
        }
        self.edit_guest(vmid, Guest::apply_pending);
        let guest = self.vm(node, vmid)?;
        for (_, drive) in guest.drives().iter().filter(|(_, drive)| drive.storage().is_some()) {
            self.volume(node, &drive.value)?;
        }
        for (key, device) in guest.config.iter().filter(|(key, _)| is_numbered(key, "net")) {
            let device = Properties::parse(device);
            let Some(name) = device.get("bridge") else { continue };
            let Some(bridge) = self.bridges.get(name).filter(|bridge| covers(&bridge.nodes, node)) else {
                die!("bridge '{name}' does not exist");
            };
            let mtu = device.get("mtu").and_then(|mtu| mtu.parse::<u32>().ok());
            if let Some((mtu, most)) = mtu.zip(bridge.mtu).filter(|(mtu, most)| mtu > most) {
                die!("netdev {key}: MTU '{mtu}' is bigger than the bridge MTU '{most}'");
            }
        }
        self.check_devices(guest)?;
        self.edit_guest(vmid, |guest| guest.running = true);
        self.boot(vmid);
        Ok(())
    }

    pub fn stop(&mut self, node: &str, vmid: u32) -> Outcome {
        let guest = self.vm(node, vmid)?;
        if guest.running {
            guest.check_unlocked()?;
            self.edit_guest(vmid, Guest::apply_pending);
        }
        self.edit_guest(vmid, |guest| guest.running = false);
        Ok(())
    }

    /// Asks the guest to power off. With `force`, one that does not is stopped.
    pub fn shut_down(&mut self, node: &str, vmid: u32, force: bool) -> Outcome {
        let guest = self.vm(node, vmid)?;
        if guest.running && guest.inside.ignores_shutdown && !force {
            guest.check_unlocked()?;
            die!("VM quit/powerdown failed - got timeout");
        }
        self.stop(node, vmid)
    }
}
