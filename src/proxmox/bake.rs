//! The next write of a bake, once its image has been imported.

use http::Method;

use super::Error;
use super::http::Request;
use super::operation::{Operation, edit};
use super::run::Run;
use crate::model::proxmox::{BAKED_DISK_GIB, BuildTemplate, Seed, Vm, iso_name};

impl Run<'_> {
    /// None if the VM is of no more use, and the bake has to begin again.
    pub(super) async fn next_of_bake(
        &mut self,
        build: &BuildTemplate,
        seed: &Seed,
        vm: &Vm,
    ) -> Result<Option<Operation>, Error> {
        let (lab, is_running) = (&build.marker.lab, self.proxmox.uptime(vm).await?.is_some());
        if vm.is_baked {
            return Ok(Some(match strip(build, vm) {
                _ if is_running => shut_down(vm),
                Some(strip) => strip,
                None => {
                    self.proxmox.next_of_deleting_iso(lab, vm).await?.unwrap_or_else(|| Operation::convert(vm, None))
                }
            }));
        }
        // A guest that powers off at once gets the same error as one that does so later.
        if is_running || self.seeding.has_run {
            self.await_guest(vm, seed).await?;
            self.writable().await?;
            // Recorded before the shutdown, since a VM that is off shows nothing of how its bake went.
            let request = edit(vm).with("description", build.marker.baked_description());
            return Ok(Some(Operation { request, description: format!("noting that {} is baked", vm.vmid) }));
        }
        if vm.has_iso(&iso_name(lab, vm.vmid)) {
            // Otherwise it may have been powered off half-way.
            return Ok(self.seeding.is_attached.then(|| Operation::start(vm)));
        }
        Operation::grow(vm, BAKED_DISK_GIB).map_or_else(|| self.next_of_seeding(lab, vm, seed), Ok).map(Some)
    }
}

/// The guest has written everything to its disk before it said that it was done, so a forced stop loses nothing.
fn shut_down(vm: &Vm) -> Operation {
    let request =
        Request::vm(Method::POST, &vm.node, vm.vmid, &["status", "shutdown"]).with("timeout", 180).with("forceStop", 1);
    Operation { request, description: format!("shutting down {}", vm.vmid) }
}

/// CAPMOX gives each machine a network device and an ISO of its own.
fn strip(build: &BuildTemplate, vm: &Vm) -> Option<Operation> {
    let keys = [("ide0", vm.drives.contains_key("ide0")), ("net0", vm.mac.is_some())];
    let keys: Vec<&str> = keys.into_iter().filter(|(_, is_there)| *is_there).map(|(key, _)| key).collect();
    let request = edit(vm).with("delete", keys.join(",")).with_some("onboot", build.start_on_boot.then_some(1));
    (!keys.is_empty())
        .then(|| Operation { request, description: format!("removing the network and the ISO of {}", vm.vmid) })
}
