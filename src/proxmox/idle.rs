//! The read before each write to a VM that labform makes: it waits out Proxmox's tasks, and checks whose the VM is.

use super::Error;
use super::run::{ATTEMPTS, RETRY_PAUSE, Run};
use super::task::Task;
use crate::model::proxmox::{Marker, ProxmoxWork, Vm, VmidState};

impl Run<'_> {
    /// The VM that carries `marker`, or none if its VMID is free, once no task is at work on it. Anything else on
    /// that VMID is an error: every write to a template goes through this check.
    pub(super) async fn wait_idle(
        &self,
        marker: &Marker,
        nodes: &[&str],
        last_write_failed: bool,
    ) -> Result<Option<Vm>, Error> {
        let is_ours = |vm: &Vm| vm.marker_of(&marker.lab).is_some();
        match self.wait_for_vm(marker.vmid, &is_ours, nodes, last_write_failed).await? {
            Some(vm) if !vm.marker.as_ref().is_some_and(|found| found.holds_same(marker)) => {
                Err(Error::blocked(format!("template {} changed after the plan", marker.vmid), "plan again"))
            }
            found => Ok(found),
        }
    }

    /// The same for any VM that `is_ours`.
    pub(super) async fn wait_for_vm(
        &self,
        vmid: u32,
        is_ours: &(dyn Fn(&Vm) -> bool + Sync),
        nodes: &[&str],
        last_write_failed: bool,
    ) -> Result<Option<Vm>, Error> {
        let (mut unexplained_locks, mut ended, mut has_paused) = (0, Vec::new(), false);
        loop {
            let members = self.writable().await?;
            nodes.iter().try_for_each(|node| members.require_online(node))?;
            // Tasks are read before the VM, so that the effect of one that ends in between is seen.
            let mut tasks = self.proxmox.running_tasks(nodes).await?;
            let state = self.proxmox.vmid_state(vmid, None, &members).await?;
            let vm = match &state {
                VmidState::Free => None,
                VmidState::Vm(vm) if vm.is_stub() || is_ours(vm) => Some(vm.as_ref()),
                _ => {
                    let problem = format!("VMID {vmid} is now {}, which labform leaves alone", state.occupant());
                    return Err(Error::blocked(problem, "plan again"));
                }
            };
            if let Some((problem, fix)) = vm.and_then(Vm::abandoned_lock) {
                return Err(Error::blocked(problem, fix));
            }
            if let Some(vm) = vm.filter(|vm| !nodes.contains(&vm.node.as_str())) {
                tasks.extend(self.proxmox.running_tasks(&[&vm.node]).await?);
            }
            // A clone takes its VMID a moment after it starts, and this one may be a killed run's.
            if vm.is_none() && !has_paused && tasks.iter().any(|task| self.is_clone_of_source(task)) {
                has_paused = true;
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            let is_blocking = |task: &Task| match (vm, self.work) {
                (Some(vm), _) => task.may_hold(vm),
                (None, ProxmoxWork::Build(build)) => task.changes(vmid) || task.subject == build.image.file_name(),
                // Other clones of this source may run beside ours. After a failed write, one of them may be ours.
                (None, _) => last_write_failed && self.is_clone_of_source(task),
            };
            // A task whose worker died stays on the list for some seconds.
            if let Some(task) = tasks.into_iter().filter(is_blocking).find(|task| !ended.contains(task)) {
                (self.progress)(&format!("waiting for Proxmox task {} of {}", task.kind, task.subject));
                self.proxmox.wait_for(&task).await?;
                ended.push(task);
                continue;
            }
            let Some(vm) = vm else { return Ok(None) };
            match &vm.lock {
                Some(lock) if unexplained_locks == ATTEMPTS => {
                    let fix = format!("if no task holds it, as root on {} run: qm unlock {vmid}", vm.node);
                    return Err(Error::blocked(format!("VM {vmid} is locked ({})", lock.kind), fix));
                }
                Some(_) => unexplained_locks += 1,
                None => return Ok(Some(vm.clone())),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn is_clone_of_source(&self, task: &Task) -> bool {
        let source = match self.work {
            ProxmoxWork::Copy(copy) => copy.source,
            ProxmoxWork::Management(work) => work.source,
            _ => return false,
        };
        task.kind == "qmclone" && task.subject == source.to_string()
    }
}
