//! Carries out work, one write at a time: read, choose the next write, make it, read again.
//!
//! All progress is read from Proxmox, so a fresh start, a lost reply and a resumed run
//! all take the same path.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use super::operation::{self, Operation};
use super::read::Membership;
use super::task::Task;
use super::{Error, Proxmox};
use crate::model::proxmox::rights::Role;
use crate::model::proxmox::{
    BuildTemplate, Content, CopyTemplate, Marker, ProxmoxWork, StartOnBoot, Vm, VmidState, pool_and_parents,
};

/// How often one write is tried, when its failure is transient.
pub const ATTEMPTS: u32 = 3;
pub const RETRY_PAUSE: Duration = Duration::from_millis(300);
/// Far more than any work needs. Reaching it means that something undoes our writes.
const MAX_WRITES: u32 = 40;

pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// One lock for each VMID, for each file and for the pools. Proxmox fails a concurrent write instead of queueing it.
#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

impl Locks {
    async fn take(&self, key: String) -> OwnedMutexGuard<()> {
        let lock = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        lock.lock_owned().await
    }
}

impl Proxmox {
    /// Brings about `work` from whatever state Proxmox is in. It may be dropped at any point, and run again.
    pub async fn run(&self, work: &ProxmoxWork, progress: Progress<'_>) -> Result<(), Error> {
        let subject = match work {
            ProxmoxWork::StartOnBoot(work) => format!("cluster {}", work.cluster),
            ProxmoxWork::Destroy(vm) => vm.vmid.to_string(),
            ProxmoxWork::Management(work) => work.mark.vmid.to_string(),
            _ => work.marker().map_or_else(|| "pools".to_owned(), |marker| marker.vmid.to_string()),
        };
        let _lock = self.locks.take(subject).await;
        // A right that is missing should stop the first write, not the third.
        let rights = self.rights_of(&self.http.token_id).await?;
        let release = self.release().await?;
        let missing = rights.missing_for(work, release);
        if !missing.is_empty() {
            return Err(Error::blocked(
                rights.lack(&missing),
                rights.remedy(&Role::for_work([work], release), &missing),
            ));
        }
        let mut outcome = Ok(());
        for part in parts(work) {
            let mut run = Run::new(self, &part, progress);
            // One VM that fails keeps no other from its setting.
            outcome = outcome.and(run.finish().await);
            if let (true, ProxmoxWork::Build(build @ BuildTemplate { seed: Some(_), .. })) = (run.has_given_up, &part) {
                self.discard_bake(&build.marker, progress).await;
            }
        }
        outcome.map_err(|error| match work {
            _ if matches!(error, Error::Refused { status: 403, .. }) => {
                Error::blocked(error.to_string(), "grant the token that right; `labform doctor` checks the usual ones")
            }
            ProxmoxWork::Copy(copy) => operation::advise_copy(copy, error),
            ProxmoxWork::Build(build) => operation::advise_build(build, error),
            _ => error,
        })
    }

    /// A failure here is only logged: the bake's own matters more, and the next attempt finds what is left.
    async fn discard_bake(&self, marker: &Marker, progress: Progress<'_>) {
        let work = ProxmoxWork::Retire(marker.clone());
        let mut run = Run::new(self, &work, progress);
        let is_unfinished = |vm: Option<Vm>| vm.is_some_and(|vm| !vm.is_template && !vm.is_baked);
        if run.wait_idle(marker, &[], true).await.is_ok_and(is_unfinished)
            && let Err(error) = run.finish().await
        {
            tracing::warn!("VM {} of the failed bake could not be deleted: {error}", marker.vmid);
        }
    }

    pub(super) async fn perform(&self, operation: &Operation) -> Result<(), Error> {
        let reply = self.http.send(&operation.request).await?;
        match reply.as_str().and_then(Task::parse) {
            Some(task) => self.follow(&task).await,
            None => Ok(()),
        }
    }
}

/// Work on many VMs, as one piece for each.
fn parts(work: &ProxmoxWork) -> Vec<ProxmoxWork> {
    let ProxmoxWork::StartOnBoot(all) = work else { return vec![work.clone()] };
    let one = |vm| StartOnBoot { cluster: all.cluster.clone(), is_on: all.is_on, vms: [vm].into() };
    all.vms.clone().into_iter().map(one).map(ProxmoxWork::StartOnBoot).collect()
}

pub struct Run<'a> {
    pub proxmox: &'a Proxmox,
    pub work: &'a ProxmoxWork,
    pub progress: Progress<'a>,
    /// Whether this run has seen the image's checksum verified.
    downloaded: bool,
    download_lock: Option<OwnedMutexGuard<()>>,
    pub seeding: Seeding,
    /// Whether a write or a guest has failed for good, as opposed to Proxmox being away.
    has_given_up: bool,
}

/// What this run has done to give a VM its seed. Another run's upload may have had other settings.
#[derive(Default)]
pub struct Seeding {
    pub is_uploaded: bool,
    pub is_attached: bool,
    pub has_run: bool,
    pub is_done: bool,
}

impl Seeding {
    fn note_success(&mut self, operation: &Operation) {
        self.is_uploaded |= operation.request.is_to("upload");
        self.has_run |= operation.request.is_to("start");
    }
}

impl<'a> Run<'a> {
    fn new(proxmox: &'a Proxmox, work: &'a ProxmoxWork, progress: Progress<'a>) -> Self {
        let seeding = Seeding::default();
        Self { proxmox, work, progress, downloaded: false, download_lock: None, seeding, has_given_up: false }
    }

    async fn finish(&mut self) -> Result<(), Error> {
        let mut previous: Option<(Operation, Result<(), Error>)> = None;
        let mut attempts = 0;
        for _ in 0..MAX_WRITES {
            let last_write_failed = matches!(previous, Some((_, Err(_))));
            let next = self.next(last_write_failed).await;
            self.has_given_up = matches!(next, Err(Error::Guest(_)));
            let Some(operation) = next? else { return Ok(()) };
            attempts = match previous {
                Some((last, Err(error))) if last == operation && error.is_transient() && attempts < ATTEMPTS => {
                    attempts + 1
                }
                Some((last, Err(error))) if last == operation => {
                    self.has_given_up = matches!(error, Error::Refused { .. } | Error::Task { .. });
                    return Err(self.give_up(error).await);
                }
                Some((last, Ok(()))) if last == operation => break,
                _ => 1,
            };
            (self.progress)(&operation.description);
            let outcome = self.proxmox.perform(&operation).await;
            match (&outcome, self.work) {
                (Ok(()), ProxmoxWork::Build(build)) if operation == Operation::download(build) => {
                    (self.downloaded, self.download_lock) = (true, None);
                }
                (Ok(()), _) => self.seeding.note_success(&operation),
                (Err(error), _) => {
                    tracing::debug!("proxmox: {}: {error}; looking at what became of it", operation.description);
                    tokio::time::sleep(RETRY_PAUSE * attempts).await;
                }
            }
            previous = Some((operation, outcome));
        }
        Err(Error::blocked("Proxmox accepts the writes, but they have no lasting effect", "see its task log"))
    }

    /// Proxmox refuses to delete the base of linked clones before it touches a disk, so that template is still whole.
    async fn give_up(&self, error: Error) -> Error {
        let (ProxmoxWork::Retire(marker), true) = (self.work, error.mentions("linked clone")) else { return error };
        if let Ok(members) = self.writable().await
            && let Ok(VmidState::Vm(vm)) = self.proxmox.vmid_state(marker.vmid, None, &members).await
            && vm.marker.as_ref() == Some(marker)
        {
            self.proxmox.perform(&Operation::unmark_retiring(&vm, marker)).await.ok();
        }
        Error::blocked(error.to_string(), "delete those clones, or remove labform's line from the template's notes")
    }

    /// Destroying is not refused without quorum, and would free the disks of a VM that it then cannot remove.
    pub(super) async fn writable(&self) -> Result<Membership, Error> {
        let members = self.proxmox.membership().await?;
        if !members.quorate {
            return Err(Error::blocked("the Proxmox cluster has no quorum", "this goes on when enough nodes are back"));
        }
        Ok(members)
    }

    /// The next write, or none when the work is done.
    async fn next(&mut self, last_write_failed: bool) -> Result<Option<Operation>, Error> {
        match self.work {
            ProxmoxWork::CreatePool { pool } => {
                self.writable().await?;
                let pools = self.proxmox.pools().await?;
                Ok(pool_and_parents(pool).find(|&name| !pools.contains(name)).map(Operation::create_pool))
            }
            ProxmoxWork::StartOnBoot(work) => self.proxmox.next_of_onboot(work, &self.writable().await?).await,
            ProxmoxWork::Destroy(vm) => self.proxmox.next_of_destroy(vm, &self.writable().await?).await,
            ProxmoxWork::Copy(copy) => self.next_of_copy(copy, last_write_failed).await,
            ProxmoxWork::Build(build) => self.next_of_build(build, last_write_failed).await,
            ProxmoxWork::Management(work) => self.next_of_management(work, last_write_failed).await,
            ProxmoxWork::Retire(marker) => match self.wait_idle(marker, &[], last_write_failed).await? {
                Some(vm) if vm.protected && vm.is_template => Err(Error::blocked(
                    format!("template {} is protected", vm.vmid),
                    format!("as root on {}, run: qm set {} --protection 0", vm.node, vm.vmid),
                )),
                Some(vm) => self.discard(&vm, marker).await.map(Some),
                None => Ok(None),
            },
        }
    }

    async fn next_of_copy(&self, copy: &CopyTemplate, last_write_failed: bool) -> Result<Option<Operation>, Error> {
        let found = self.wait_idle(&copy.marker, &[&copy.from, &copy.to], last_write_failed).await?;
        if let Some(vm) = found.as_ref().filter(|vm| vm.is_template) {
            return self.next_of_template(vm, &copy.to).await;
        }
        let source = self.proxmox.config(&copy.from, copy.source).await?;
        if !operation::is_source_of(&source, &copy.marker) {
            return Err(Error::blocked(format!("template {} changed after the plan", copy.source), "plan again"));
        }
        let Some(vm) = found else { return Ok(Some(Operation::clone_source(copy))) };
        // A clone that was killed and then unlocked by hand has the mark, but not every disk.
        let is_whole = source.disks().map(|disk| disk.0).eq(vm.base_disks().map(|disk| disk.0));
        // One that an earlier plan put on another storage may be unable to leave it.
        let is_on_wrong_storage =
            vm.node == copy.from && vm.disks().any(|(_, disk)| disk.storage != copy.route.staging);
        Ok(Some(match Operation::prepare(&vm, copy.start_on_boot) {
            _ if !is_whole || is_on_wrong_storage || vm.retiring => self.discard(&vm, &copy.marker).await?,
            Some(prepare) => prepare,
            None if vm.node == copy.to => self.next_on_target(copy, &vm).await?,
            None if vm.node == copy.from => Operation::migrate(copy),
            None => return Err(misplaced(&vm, &copy.to)),
        }))
    }

    /// A variant gets its hardware only here: a migration would carry its empty disks, and need its mappings.
    async fn next_on_target(&self, copy: &CopyTemplate, vm: &Vm) -> Result<Operation, Error> {
        if let Some(equip) = Operation::equip(copy, vm) {
            return Ok(equip);
        }
        // An edit that was killed leaves its changes pending. Making them again would leave a disk over.
        if let Some(hardware) = copy.marker.content.hardware()
            && !self.proxmox.current_config(&vm.node, vm.vmid).await?.has(hardware)
        {
            return self.discard(vm, &copy.marker).await;
        }
        Ok(Operation::convert(vm, None))
    }

    async fn next_of_build(
        &mut self,
        build: &BuildTemplate,
        last_write_failed: bool,
    ) -> Result<Option<Operation>, Error> {
        if !self.downloaded && self.download_lock.is_none() {
            let storages = self.proxmox.storages(&build.node).await?;
            let is_shared = storages.get(&build.image.storage).is_some_and(|storage| storage.shared);
            let place = if is_shared { "" } else { &build.node };
            self.download_lock = Some(self.proxmox.locks.take(format!("{place}/{}", build.image.volume())).await);
        }
        Ok(Some(match self.wait_idle(&build.marker, &[&build.node], last_write_failed).await? {
            None if self.downloaded => {
                self.seeding = Seeding::default();
                Operation::import(build)
            }
            None => Operation::download(build),
            Some(vm) if vm.is_template => return self.next_of_template(&vm, &build.node).await,
            Some(vm) if vm.retiring || vm.boot_disk().is_none() => self.discard(&vm, &build.marker).await?,
            Some(vm) if vm.node != build.node => return Err(misplaced(&vm, &build.node)),
            Some(vm) if let Some(seed) = &build.seed => {
                // The image is needed again only if this VM is discarded, and a bake takes minutes.
                self.download_lock = None;
                match self.next_of_bake(build, seed, &vm).await? {
                    Some(operation) => operation,
                    None => self.discard(&vm, &build.marker).await?,
                }
            }
            Some(vm) => Operation::convert(&vm, None),
        }))
    }

    async fn discard(&self, vm: &Vm, marker: &Marker) -> Result<Operation, Error> {
        // Also before the mark, so that a template which cannot go yet stays usable.
        self.proxmox.require_storages_of(vm).await?;
        if !vm.retiring || vm.protected {
            return Ok(Operation::mark_retiring(vm, marker));
        }
        if matches!(marker.content, Content::Bake { .. }) && !vm.is_template {
            if self.proxmox.uptime(vm).await?.is_some() {
                return Ok(Operation::stop(vm));
            }
            if let Some(delete) = self.proxmox.next_of_deleting_iso(&marker.lab, vm).await? {
                return Ok(delete);
            }
        }
        Ok(Operation::destroy(vm))
    }

    async fn next_of_template(&self, vm: &Vm, node: &str) -> Result<Option<Operation>, Error> {
        if vm.retiring {
            return Err(Error::blocked(format!("template {} is half deleted", vm.vmid), "plan again"));
        }
        if vm.node != node {
            return Err(misplaced(vm, node));
        }
        let storages = self.proxmox.storages(node).await?;
        Ok(vm.unconverted_disk(&storages).map(|disk| Operation::convert(vm, Some(disk))))
    }
}

fn misplaced(vm: &Vm, node: &str) -> Error {
    Error::blocked(format!("{} is on {}, not on {node}", vm.vmid, vm.node), "plan again")
}
