//! The management VM: the next write that makes it, and what is read from it and put into it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use secrecy::{ExposeSecret, SecretString};

use super::http::Request;
use super::operation::{Operation, edit};
use super::run::{Progress, Run};
use super::{Error, Proxmox, iso};
use crate::base::digest;
use crate::model::proxmox::{MakeManagement, ManagementMark, Vm, VmidState, iso_name};

const KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
/// Written last, so that it names only a whole installation.
const WATCH_DIGEST: &str = "/etc/labform/watch.digest";
/// The agent's own way to write a file makes it readable by all.
const WRITE_PRIVATE: &str =
    r#"umask 077 && mkdir -p "${1%/*}" && base64 -d >"$1.new" && sync "$1.new" && mv "$1.new" "$1""#;
/// The script's exit status when the binary does not run in the guest.
const UNFIT_BINARY: u64 = 3;

/// What runs `watch` on the management VM.
pub struct WatchFiles {
    pub binary: Vec<u8>,
    /// By absolute path. They go through the guest agent, and never onto an ISO.
    pub private: Vec<(String, SecretString)>,
    pub script: &'static str,
}

impl WatchFiles {
    /// Of one private file: in base64, it must fit the 64 KiB that Proxmox takes.
    pub const MOST_BYTES: usize = 48 << 10;

    fn digest(&self) -> String {
        let files: Vec<_> = self.private.iter().map(|(path, text)| (path, text.expose_secret())).collect();
        digest::of_json(&serde_json::json!([digest::of_bytes(&self.binary), files, self.script]))
    }
}

impl Run<'_> {
    pub(super) async fn next_of_management(
        &mut self,
        work: &MakeManagement,
        last_write_failed: bool,
    ) -> Result<Option<Operation>, Error> {
        let ManagementMark { lab, vmid, .. } = &work.mark;
        let is_ours = |vm: &Vm| vm.management_of(lab).is_some();
        let Some(vm) = self.wait_for_vm(*vmid, &is_ours, &[&work.node], last_write_failed).await? else {
            return Ok(Some(clone(work)));
        };
        let mark = vm.management.clone().unwrap_or_else(|| work.mark.clone());
        let has_seed = vm.has_iso(&iso_name(lab, *vmid));
        if self.proxmox.uptime(&vm).await?.is_none() && !self.seeding.has_run {
            return match configure(work, &vm).or_else(|| Operation::grow(&vm, work.disk_gib)) {
                // The guest takes up a setup that was cut short.
                _ if mark.is_ready || has_seed => Ok(Some(Operation::start(&vm))),
                _ if vm.boot_disk().is_none() => Err(Error::blocked(format!("VM {vmid} has no disk"), start_over(&vm))),
                Some(operation) => Ok(Some(operation)),
                None => self.next_of_seeding(lab, &vm, &work.seed).map(Some),
            };
        }
        self.await_guest(&vm, &work.seed).await.map_err(|error| match error {
            Error::Guest(text) if !mark.is_ready => {
                Error::Guest(format!("{text}\n    To begin again, {}", start_over(&vm)))
            }
            error => error,
        })?;
        if mark.is_ready {
            return Ok(None);
        }
        self.writable().await?;
        if has_seed {
            return Ok(Some(Operation::eject_iso(&vm)));
        }
        let request = edit(&vm).with("description", ManagementMark { is_ready: true, ..mark }.description());
        let finish = Operation { request: request.with("protection", 1), description: format!("protecting {vmid}") };
        Ok(self.proxmox.next_of_deleting_iso(lab, &vm).await?.or(Some(finish)))
    }
}

fn clone(work: &MakeManagement) -> Operation {
    let request = Request::vm(Method::POST, &work.from, work.source, &["clone"])
        .with("newid", work.mark.vmid)
        // A linked clone would keep its template from ever being deleted.
        .with("full", 1)
        .with("name", work.mark.vm_name())
        .with("description", work.mark.description())
        .with("storage", &work.storage)
        .with_some("target", Some(&work.node).filter(|node| **node != work.from));
    Operation { request, description: format!("cloning {} to {} on {}", work.source, work.mark.vmid, work.node) }
}

/// For a VM that has never run. The manifest may have changed since it was cloned.
fn configure(work: &MakeManagement, vm: &Vm) -> Option<Operation> {
    let mark = ManagementMark { address: work.mark.address, ..vm.management.clone()? };
    let network = &work.seed.network;
    let is_done = (vm.cores, vm.memory_mib) == (Some(work.cores), Some(work.memory_mib))
        && vm.bridge == Some((network.bridge.clone(), network.vlan))
        && vm.starts_on_boot
        && vm.has_agent
        && vm.management.as_ref() == Some(&mark);
    let request = edit(vm)
        .with("cores", work.cores)
        .with("memory", work.memory_mib)
        .with("net0", network.device())
        .with("onboot", 1)
        .with("agent", 1)
        .with("description", mark.description());
    (!is_done).then(|| Operation { request, description: format!("configuring {}", vm.vmid) })
}

fn start_over(vm: &Vm) -> String {
    format!("as root on {} run: qm stop {1} && qm destroy {1}", vm.node, vm.vmid)
}

impl Proxmox {
    /// The lab's management VM, once it is ready.
    pub async fn management_vm(&self, lab: &str, vmid: u32) -> Result<Vm, Error> {
        let state = self.vmid_state(vmid, None, &self.membership().await?).await?;
        let problem = match state.vm().and_then(|vm| Some((vm, vm.management_of(lab)?))) {
            Some((vm, mark)) if mark.is_ready => return Ok(vm.clone()),
            Some(_) => format!("the management VM {vmid} is not finished"),
            None if state == VmidState::Free => format!("the management VM {vmid} does not exist"),
            None => format!("VMID {vmid} is {}, not the management VM of lab {lab}", state.occupant()),
        };
        Err(Error::blocked(problem, "run `labform up`"))
    }

    /// The administrator's kubeconfig, as it is now.
    pub async fn management_kubeconfig(&self, vm: &Vm) -> Result<SecretString, Error> {
        match self.read_file(vm, KUBECONFIG).await? {
            Some(text) => Ok(text.into()),
            None if self.uptime(vm).await?.is_none() => {
                Err(Error::blocked(format!("the management VM {} is off", vm.vmid), "`labform up` starts it"))
            }
            None => Err(Error::blocked(
                format!("the guest agent of VM {} does not give {KUBECONFIG}", vm.vmid),
                "if the VM has just started, try again in a minute; otherwise look at its console",
            )),
        }
    }

    pub async fn has_watch(&self, vm: &Vm, files: &WatchFiles) -> Result<bool, Error> {
        Ok(self.read_file(vm, WATCH_DIGEST).await?.is_some_and(|text| text.trim() == files.digest()))
    }

    /// Installs or replaces `watch`. After an interruption it begins again, which does no harm.
    pub async fn install_watch(
        &self,
        lab: &str,
        vmid: u32,
        files: &WatchFiles,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        let vm = self.management_vm(lab, vmid).await?;
        let storages = self.storages(&vm.node).await?;
        let fitting = storages.iter().filter(|(_, storage)| storage.takes("iso")).map(|(name, _)| name);
        let storage = fitting.min_by_key(|name| *name != "local").ok_or_else(|| {
            Error::blocked(format!("{} has no active storage that accepts ISOs", vm.node), "see `labform doctor`")
        })?;
        let perform = async |operation: Operation| {
            progress(&operation.description);
            self.perform(&operation).await
        };
        let name = iso_name(lab, vmid);
        self.write_private(&vm, WATCH_DIGEST, "none\n").await?;
        if vm.has_iso(&name) {
            perform(Operation::eject_iso(&vm)).await?;
        }
        perform(Operation::upload_iso(
            &vm,
            storage,
            &name,
            iso::build("LABFORM", [("labform", files.binary.clone())])?,
        ))
        .await?;
        perform(Operation::insert_iso(&self.management_vm(lab, vmid).await?, storage, &name)).await?;

        progress("installing the service");
        for (path, text) in &files.private {
            self.write_private(&vm, path, text.expose_secret()).await?;
        }
        let ended = self.run_script(&vm, files.script, &[&digest::of_bytes(&files.binary)], None).await;
        perform(Operation::eject_iso(&self.management_vm(lab, vmid).await?)).await?;
        if let Some(delete) = self.next_of_deleting_iso(lab, &vm).await? {
            perform(delete).await?;
        }
        let ended = ended?;
        let problem = match ended.code {
            Some(0) => return self.write_private(&vm, WATCH_DIGEST, &format!("{}\n", files.digest())).await,
            Some(UNFIT_BINARY) => format!("this binary does not run in VM {vmid}: name one that does with --binary"),
            _ => format!("`watch` could not be started in VM {vmid}"),
        };
        Err(self.guest_error(&problem, &ended.output))
    }

    async fn write_private(&self, vm: &Vm, path: &str, text: &str) -> Result<(), Error> {
        // Proxmox passes on only ASCII unharmed.
        let ended = self.run_script(vm, WRITE_PRIVATE, &[path], Some(&STANDARD.encode(text))).await?;
        if ended.code == Some(0) {
            return Ok(());
        }
        Err(self.guest_error(&format!("cannot write {path} in VM {}", vm.vmid), &ended.output))
    }
}
