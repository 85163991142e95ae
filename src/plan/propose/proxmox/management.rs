//! The management VM. Every plan checks it. Only the plan of `up` has a step for it, and none changes or deletes it.

use super::steps::{self, Entry};
use super::{Checked, Planner, failures};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::{count, list};
use crate::base::units::format_mib;
use crate::model::marks;
use crate::model::plan::{Purpose, Step};
use crate::model::proxmox::{
    Drive, MakeManagement, ManagementMark, ProxmoxWork, Seed, SeedPurpose, Vm, VmidState, WantedManagement,
};

const REBUILD: &str = "set it back, or make the VM anew: `labform backup`, destroy it, then `labform up --restore`";

fn path(key: &str) -> Path {
    Path::parse("management").join(key)
}

impl<'a> Planner<'a> {
    pub(super) fn management(&mut self) -> Checked<()> {
        let Some(wanted) = &self.wanted.management else { return Ok(()) };
        let vm = self.management_vm(wanted)?;
        let purpose = match vm.and_then(|vm| Some((vm, vm.management.as_ref()?))) {
            Some((vm, mark)) if mark.is_ready => {
                self.check_unchanged(wanted, vm, mark);
                if self.seen.is_running(vm.vmid) {
                    return Ok(());
                }
                Purpose::StartManagement
            }
            _ if vm.is_some() => Purpose::FinishManagement,
            _ => Purpose::MakeManagement,
        };
        if self.desired.makes_management {
            let step = self.management_step(wanted, purpose)?;
            self.add(step);
        }
        Ok(())
    }

    /// None if its VMID is free.
    fn management_vm(&mut self, wanted: &WantedManagement) -> Checked<Option<&'a Vm>> {
        let (lab, vmid, at) = (&self.desired.lab, wanted.vmid, path("vmid"));
        let state = match self.seen.vmids.get(&vmid) {
            Some(state) => state.as_ref().map_err(|reason| self.unknown(reason, &at))?,
            None => return Err(self.unknown(&format!("VMID {vmid} was not read"), &at)),
        };
        let mut others = self.seen.vmids.values().flatten().filter_map(VmidState::vm);
        let may_run = |vm: &Vm| self.seen.is_running(vm.vmid) || vm.starts_on_boot;
        let other = others.find(|vm| vm.vmid != vmid && vm.management_of(lab).is_some() && may_run(vm));
        let (code, message, fix) = match (state, other) {
            (_, Some(Vm { vmid: other, node, .. })) => (
                "management-moved",
                format!(
                    "VM {other} on {node} is a management VM of this lab too, and two would fight over its machines"
                ),
                format!(
                    "if that is the right one, set `vmid` to {other}. If {vmid} replaces it, see that you have a backup, and as \
                     root on {node} run: qm set {other} --onboot 0 && qm shutdown {other}"
                ),
            ),
            (VmidState::Vm(vm), _) if vm.is_stub() || vm.management_of(lab).is_some() => match vm.abandoned_lock() {
                None => return Ok(Some(vm)),
                Some((problem, fix)) => ("management-locked", problem, fix),
            },
            (VmidState::Free, _) => return Ok(None),
            (VmidState::Vm(_) | VmidState::Hidden | VmidState::Container { .. }, _) => (
                "vmid-taken",
                format!("VMID {vmid} is {}, which this lab did not make", state.occupant()),
                format!("labform leaves it alone; choose a free VMID, such as {}", self.free_vmid(vmid)),
            ),
        };
        // The lab's clusters do not depend on what is at this VMID.
        let finding = if self.desired.makes_management { Diagnostic::error } else { Diagnostic::warning };
        Err(self.report(finding(code, &at, message).with_fix(fix)))
    }

    fn management_step(&mut self, wanted: &'a WantedManagement, purpose: Purpose) -> Checked<Step> {
        let (node, at) = (wanted.node.as_str(), Path::parse("management"));
        let source = self.wanted.templates.get(&wanted.template).and_then(|template| template.source_for(node));
        let source = source.and_then(|(_, vmid)| steps::with_vmid(self.wanted, vmid));
        let (Some(source), Some(host)) = (source, self.wanted.nodes.get(node)) else {
            return Err(self.unknown("the management VM's template is not declared", &path("template")));
        };
        let seed = Seed {
            purpose: SeedPurpose::Management,
            id: wanted.id.clone(),
            user_data: wanted.user_data.clone(),
            network: wanted.network.clone(),
            storage: self.iso_storage(node, "local", &at)?.to_owned(),
        };
        let work = MakeManagement {
            mark: wanted.mark(&self.desired.lab),
            node: node.to_owned(),
            storage: host.storage.clone(),
            source: source.vmid,
            from: source.node.to_owned(),
            cores: wanted.cores,
            memory_mib: wanted.memory_mib,
            disk_gib: wanted.disk_gib,
            seed,
        };
        let mut step = Step::proxmox(ProxmoxWork::Management(work.into()), &at, purpose.clone());
        if purpose != Purpose::StartManagement {
            let checks = [self.check_network(node, &wanted.network, &path("network")), self.check_cores(wanted)];
            step.block(failures(checks));
        }
        if purpose == Purpose::MakeManagement {
            step.require(&self.planned.get(&source.vmid).cloned().unwrap_or_default());
            step.block(self.check_clone(wanted, source, &host.storage).err());
            step.after.extend(self.last_on_address_of(&step));
            self.warn_of_offline_predecessor();
        }
        Ok(step)
    }

    /// A lab that has machines has had a management cluster, which a host that is down may hide.
    fn warn_of_offline_predecessor(&mut self) {
        let offline = list(self.seen.nodes.iter().filter(|(_, node)| !node.online).map(|(name, _)| name));
        let prefix = marks::vm_tag(&self.desired.lab, "");
        let mut tags = self.seen.guests.iter().flatten().flat_map(|(_, guest)| &guest.tags);
        if !offline.is_empty() && tags.any(|tag| tag.starts_with(&prefix)) {
            let message =
                format!("an earlier management VM on {offline} would start with its host, and fight over the machines");
            let fix = "run `up` with a new Proxmox token, and delete the old one, so that it can do nothing";
            self.report(Diagnostic::warning("management-moved", &Path::parse("management"), message).with_fix(fix));
        }
    }

    fn check_cores(&mut self, wanted: &WantedManagement) -> Checked<()> {
        let Some(cpus) = self.node(&wanted.node)?.cpus.filter(|cpus| wanted.cores > *cpus) else { return Ok(()) };
        let message =
            format!("{} has {}, so no VM starts there with {}", wanted.node, count(cpus, "CPU"), wanted.cores);
        Err(self.report(Diagnostic::error("too-many-cores", &path("cores"), message).with_fix("lower `cores`")))
    }

    fn check_clone(&mut self, wanted: &WantedManagement, source: Entry<'a>, name: &str) -> Checked<()> {
        let storage = self.disk_storage(&wanted.node, name)?;
        let mut drives =
            self.model_of(source).into_iter().flat_map(|(_, vm)| vm.drives.iter().map(move |drive| (vm, drive)));
        if let Some((vm, (key, _))) = drives.find(|(_, (_, drive))| matches!(drive, Drive::CloudInit(_))) {
            let message =
                format!("template {} has a cloud-init drive, which the VM may read in place of its own ISO", vm.vmid);
            let fix = format!("as root on {}, run: qm set {} --delete {key}", vm.node, vm.vmid);
            return Err(self.report(Diagnostic::error("template-cloud-init", &path("template"), message).with_fix(fix)));
        }
        let template_gib =
            self.model_of(source).and_then(|(_, vm)| vm.boot_disk()?.1.size_mib).map(|mib| mib.div_ceil(1024));
        let (code, message, fix) = match template_gib.filter(|gib| *gib > wanted.disk_gib) {
            Some(gib) => (
                "disk-too-small",
                format!("template {} has a disk of {gib} GiB, and Proxmox cannot shrink one", source.vmid),
                format!("raise `disk` to {gib}Gi or more"),
            ),
            None if !storage.thin && storage.free_gib < wanted.disk_gib => (
                "disk-short",
                format!(
                    "{name} on {} has {} GiB free, and the VM needs {}",
                    wanted.node, storage.free_gib, wanted.disk_gib
                ),
                "free some space there, or lower `disk`".to_owned(),
            ),
            None => return Ok(()),
        };
        Err(self.report(Diagnostic::error(code, &path("disk"), message).with_fix(fix)))
    }

    /// An edit of `management` takes no effect, so each one gets a finding that says how to make it.
    fn check_unchanged(&mut self, wanted: &WantedManagement, vm: &Vm, mark: &ManagementMark) {
        let vmid = vm.vmid;
        let by_hand = |command: String| format!("set it back, or as root on {} run: {command}", vm.node);
        let disk = vm.boot_disk().and_then(|(key, volume)| Some((key, volume.size_mib?.div_ceil(1024))));
        let minor = |version: &str| version.split('.').nth(1).map(str::to_owned);
        let differences = [
            (vm.node != wanted.node)
                .then(|| ("node", format!("runs on {}", vm.node), format!("set `node` to {}", vm.node))),
            (mark.address != wanted.address)
                .then(|| ("network", format!("has the address {}", mark.address), REBUILD.to_owned())),
            (minor(&mark.kubernetes) != minor(&wanted.kubernetes.to_string()))
                .then(|| ("template", format!("runs Kubernetes {}", mark.kubernetes), REBUILD.to_owned())),
            vm.cores.filter(|cores| *cores != wanted.cores).map(|cores| {
                let command = format!("qm set {vmid} --cores {} && qm reboot {vmid}", wanted.cores);
                ("cores", format!("has {}", count(cores, "core")), by_hand(command))
            }),
            vm.memory_mib.filter(|mib| *mib != wanted.memory_mib).map(|mib| {
                let command = format!("qm set {vmid} --memory {} && qm reboot {vmid}", wanted.memory_mib);
                ("memory", format!("has {} of memory", format_mib(mib)), by_hand(command))
            }),
            disk.filter(|(_, gib)| *gib != wanted.disk_gib).map(|(key, gib)| {
                let grow = format!(
                    "qm disk resize {vmid} {key} {}G, then grow its partition and file system",
                    wanted.disk_gib
                );
                let fix = if gib < wanted.disk_gib { by_hand(grow) } else { format!("set `disk` to {gib}Gi") };
                ("disk", format!("has a disk of {gib}Gi"), fix)
            }),
        ];
        for (key, fact, fix) in differences.into_iter().flatten() {
            let message = format!("the management VM {fact}, and no plan changes it");
            self.report(Diagnostic::warning("management-differs", &path(key), message).with_fix(fix));
        }
    }
}
