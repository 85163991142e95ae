//! Whether CAPMOX can make working machines from a template. Each fault here would otherwise show only as a machine
//! that never comes up, or never goes away.

use super::steps::{self, Entry};
use super::{Checked, Planner, failures};
use crate::base::diagnostic::{Diagnostic, Severity};
use crate::base::text::list;
use crate::base::units::gib_figure;
use crate::model::desired::Group;
use crate::model::plan::Blockers;
use crate::model::proxmox::{Device, Drive, OLD_CPU_TYPES, TemplateOrigin, Vm};
use crate::plan::facts::Expectations;

impl<'a> Planner<'a> {
    /// Judges the template that a group clones, or while that is still to be copied, its source.
    pub(super) fn check_fitness(&mut self, group: &Group) -> Blockers {
        let Some(own) = steps::with_vmid(self.wanted, group.source.vmid) else { return Blockers::default() };
        let Some((entry, vm)) = self.model_of(own) else { return Blockers::default() };
        let expected = self.usage.expectations(group);
        let mut faults = inherited_faults(entry, vm, own, &expected);
        faults.extend(disk_too_small(group, vm, &expected));
        if entry.vmid == own.vmid {
            faults.extend(own_faults(entry, vm));
        }
        let mut blockers = failures(faults.into_iter().map(|fault| Err(self.report(fault))));
        // A variant's disks do not stay where those of its base are.
        if entry.vmid == own.vmid || own.template.hardware().is_none() {
            blockers.add(self.check_sharing(group, own, vm).err());
        }
        blockers
    }

    /// A fault in a template that nothing clones yet holds nothing, but is best known before the commit that uses it.
    pub(super) fn check_unused_templates(&mut self) {
        for entry in steps::entries(self.wanted) {
            let is_used = entry.template.vmids.values().any(|&vmid| self.usage.groups_of(vmid).next().is_some());
            // What a base passes on shows in its variants.
            let is_base = self
                .wanted
                .templates
                .values()
                .any(|other| matches!(&other.origin, TemplateOrigin::Variant { base, .. } if base == entry.name));
            let Some(vm) = self.seen.template(entry.vmid).filter(|_| !is_used && !is_base) else { continue };
            for fault in [inherited_faults(entry, vm, entry, &Expectations::default()), own_faults(entry, vm)].concat()
            {
                self.report(Diagnostic { severity: Severity::Warning, ..fault });
            }
        }
    }

    /// Mending a source does not mend its copies, so none is made of a source that would pass on a fault.
    pub(super) fn check_source(&mut self, source: Entry<'_>, vm: &Vm, copy: Entry<'_>) -> Blockers {
        let users = self.usage.groups_of(copy.vmid).map(|group| self.usage.expectations(group));
        let inherited = users.flat_map(|expected| inherited_faults(source, vm, copy, &expected));
        let faults: Vec<_> = inherited.chain(raw_devices(source, vm)).collect();
        let mut checks: Vec<_> = faults.into_iter().map(|fault| Err(self.report(fault))).collect();
        // Proxmox migrates a VM only to a node that has its mappings.
        let mappings = vm.devices.values().filter_map(Device::pci_mapping).filter(|_| source.node != copy.node);
        checks.extend(mappings.map(|name| self.check_mapping(copy, name, Some(copy.node))));
        failures(checks)
    }

    /// Proxmox clones to another node only from shared storage, and only into it.
    fn check_sharing(&mut self, group: &Group, entry: Entry<'_>, vm: &Vm) -> Checked<()> {
        let Some(elsewhere) = group.nodes.iter().find(|node| *node != entry.node) else { return Ok(()) };
        let storages = self.storages(entry.node)?;
        let is_local = |name: &str| !storages.get(name).is_some_and(|storage| storage.shared);
        let (vmid, path) = (vm.vmid, entry.key_path("shared"));
        let local = vm.drives.iter().find(|(_, drive)| drive.volume().is_some_and(|volume| is_local(&volume.storage)));
        let (cause, fix) = match local {
            Some((key, Drive::Medium(_))) => (format!("a local ISO is in {key}"), run(vm, &eject(vm, key))),
            Some((key, _)) => (
                format!("its drive {key} is on local storage"),
                "move it to shared storage, or drop `shared` and give each node a VMID, with `copyFrom`".to_owned(),
            ),
            None if storages.contains_key(&group.storage) && is_local(&group.storage) => (
                format!("the machines' storage {} is not shared", group.storage),
                "give the nodes a shared storage, or drop `shared` and give each a VMID, with `copyFrom`".to_owned(),
            ),
            None => return Ok(()),
        };
        let message = format!("template {vmid} on {} cannot be cloned to {elsewhere}: {cause}", vm.node);
        Err(self.report(Diagnostic::error("template-not-shared", &path, message).with_fix(fix)))
    }
}

fn run(vm: &Vm, command: &str) -> String {
    format!("as root on {}, run: {command}", vm.node)
}

fn eject(vm: &Vm, key: &str) -> String {
    format!("qm set {} --{key} none,media=cdrom", vm.vmid)
}

fn fault(code: &'static str, entry: Entry<'_>, problem: &str, fix: String) -> Diagnostic {
    Diagnostic::error(code, &entry.path(), format!("template {} on {} {problem}", entry.vmid, entry.node)).with_fix(fix)
}

const IDE0_TAKEN: &str = "uses ide0, which CAPMOX overwrites with each machine's cloud-init ISO";

/// The faults that `heir`, which is the template itself or a copy of it, would have too.
fn inherited_faults(entry: Entry<'_>, vm: &Vm, heir: Entry<'_>, expected: &Expectations<'_>) -> Vec<Diagnostic> {
    let (vmid, disk) = (vm.vmid, expected.boot_disk);
    let mut faults = Vec::new();
    match vm.drives.get("ide0") {
        Some(Drive::CloudInit(_)) => {
            faults.push(fault("template-ide0", entry, IDE0_TAKEN, run(vm, &format!("qm set {vmid} --delete ide0"))));
        }
        Some(Drive::Disk(_)) => {
            faults.push(fault("template-ide0", entry, IDE0_TAKEN, "rebuild it with its disk on scsi0".to_owned()));
        }
        _ => {}
    }
    // A CPU type that the manifest states is judged there.
    let inherits_cpu = heir.template.hardware().is_none_or(|added| added.cpu.is_none());
    faults.extend(other_cloud_init_drives(entry, vm).chain(old_cpu(entry, vm).filter(|_| inherits_cpu)));
    faults.extend(raw_devices(entry, vm));
    let host_drive =
        vm.drives.iter().find(|(_, drive)| matches!(drive, Drive::Medium(volume) if volume.storage.is_empty()));
    if let Some((key, _)) = host_drive {
        let problem = format!("has the host's own CD drive in {key}, and cloning that takes Sys.Console");
        faults.push(fault("template-host-drive", entry, &problem, run(vm, &eject(vm, key))));
    }
    if !matches!(vm.drives.get(disk), Some(Drive::Disk(_))) {
        let fix = match vm.boot_disk().filter(|(key, _)| *key != "ide0") {
            Some((other, _)) => format!(
                "it boots from {other}; say so under the cluster's `patches`:\n  \
                 - kind: ProxmoxMachineTemplate\n    \
                 merge: {{spec: {{template: {{spec: {{disks: {{bootVolume: {{disk: {other}}}}}}}}}}}}}"
            ),
            None => format!("rebuild it with its disk on {disk}"),
        };
        let found = Some(list(vm.disks().map(|(key, _)| key))).filter(|found| !found.is_empty());
        let problem = format!("has no disk {disk}{}", found.map(|found| format!(", only {found}")).unwrap_or_default());
        faults.push(fault("template-boot-disk", entry, &problem, fix));
    } else if !vm.boot_order.iter().any(|device| device == disk) {
        let problem = format!("has no boot order with {disk} in it, and CAPMOX adds to that order");
        faults.push(fault(
            "template-boot-order",
            entry,
            &problem,
            run(vm, &format!("qm set {vmid} --boot order={disk}")),
        ));
    }
    if expected.agent && !vm.has_agent {
        let fix =
            format!("see that the image has qemu-guest-agent, then {}", run(vm, &format!("qm set {vmid} --agent 1")));
        faults.push(fault("template-agent", entry, "has the guest agent turned off, and CAPMOX waits for it", fix));
    }
    faults
}

/// A guest with two cloud-init discs takes the one that it numbers last. CAPMOX's is on ide0, so a later IDE drive
/// always wins. On another bus it depends on the guest's kernel.
fn other_cloud_init_drives(entry: Entry<'_>, vm: &Vm) -> impl Iterator<Item = Diagnostic> {
    let drives = vm.drives.iter().filter(|(key, drive)| *key != "ide0" && matches!(drive, Drive::CloudInit(_)));
    drives.map(move |(key, _)| {
        let (severity, verb) =
            if key.starts_with("ide") { (Severity::Error, "would") } else { (Severity::Warning, "may") };
        let problem = format!(
            "has a cloud-init drive in {key}, which its machines {verb} read in place of CAPMOX's, and never join"
        );
        let fix = run(vm, &format!("qm set {} --delete {key}", vm.vmid));
        Diagnostic { severity, ..fault("template-cloud-init", entry, &problem, fix) }
    })
}

fn raw_devices(entry: Entry<'_>, vm: &Vm) -> impl Iterator<Item = Diagnostic> {
    vm.devices.iter().filter(|(_, device)| matches!(device, Device::Raw { .. })).map(move |(key, _)| {
        let problem = format!("names a device of the host by its address in {key}, so no token can clone it");
        let command = run(vm, &format!("qm set {} --{key} mapping=NAME", vm.vmid));
        fault(
            "template-raw-device",
            entry,
            &problem,
            format!("map the device under Datacenter > Resource Mappings, then {command}"),
        )
    })
}

fn old_cpu(entry: Entry<'_>, vm: &Vm) -> Option<Diagnostic> {
    let cpu = vm.cpu.as_deref().unwrap_or("kvm64");
    OLD_CPU_TYPES.contains(&cpu).then(|| {
        let problem = format!("has the CPU type {cpu}, on which programs that are built for x86-64-v2 crash");
        let fix = run(vm, &format!("qm set {} --cpu x86-64-v2-AES", vm.vmid));
        Diagnostic { severity: Severity::Warning, ..fault("template-cpu", entry, &problem, fix) }
    })
}

/// The faults that copying removes.
fn own_faults(entry: Entry<'_>, vm: &Vm) -> Vec<Diagnostic> {
    let mut faults = Vec::new();
    if matches!(vm.drives.get("ide0"), Some(Drive::Medium(_))) {
        faults.push(fault("template-ide0", entry, IDE0_TAKEN, run(vm, &eject(vm, "ide0"))));
    }
    if entry.template.start_on_boot && !vm.starts_on_boot && vm.marker.is_none() {
        let problem = "lacks `onboot`, so after a power cut its clones stay off unless labform has seen them first";
        let fix = run(vm, &format!("qm set {} --onboot 1", vm.vmid));
        faults.push(Diagnostic { severity: Severity::Warning, ..fault("template-onboot", entry, problem, fix) });
    }
    if vm.protected {
        let problem = "is protected; its machines would be too, and could never be deleted";
        faults.push(fault(
            "template-protected",
            entry,
            problem,
            run(vm, &format!("qm set {} --protection 0", vm.vmid)),
        ));
    }
    faults
}

fn disk_too_small(group: &Group, vm: &Vm, expected: &Expectations<'_>) -> Option<Diagnostic> {
    let size_mib =
        vm.drives.get(expected.boot_disk)?.volume()?.size_mib.filter(|&mib| mib.div_ceil(1024) > group.disk_gib)?;
    // A pool's groups share its `disk`.
    let owner = group.path.truncated(4);
    let message = format!(
        "{owner} has {} GiB disks, but its template's is {} GiB, and Proxmox cannot shrink one",
        group.disk_gib,
        gib_figure(size_mib)
    );
    let error = Diagnostic::error("disk-too-small", &owner.join("disk"), message);
    Some(error.with_fix(format!("raise `disk` to {}Gi or more", size_mib.div_ceil(1024))))
}
