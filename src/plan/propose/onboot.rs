//! Makes a cluster's VMs start with their host. CAPMOX starts a VM once, and never again.

use std::collections::{BTreeMap, HashSet};

use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::model::capi::Machine;
use crate::model::desired::Group;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::plan::{Blocker, Fact, Need, Purpose, Step};
use crate::model::proxmox::rights::Role;
use crate::model::proxmox::{Observation, ProxmoxWork, StartOnBoot, TemplateOrigin, Vm, WantedProxmox};
use crate::plan::facts::{BuiltCluster, Scope};

/// One step for the whole cluster, so that its approval also covers the VMs that `steps` have yet to make.
pub fn step(
    scope: &Scope,
    seen: &Observation,
    cluster: &BuiltCluster,
    steps: &[Step],
    found: &mut Vec<Diagnostic>,
) -> Option<Step> {
    let (wanted, is_on) = (cluster.wanted, cluster.wanted.start_on_boot);
    let is_ours = |vm: &&Vm| vm.marker_of(&scope.desired.lab).is_some() && !vm.retiring;
    // Another cluster may clone the same template, so there the setting is never turned off.
    let templates =
        wanted.groups().flat_map(Group::vmids).filter_map(|vmid| seen.template(vmid)).filter(is_ours).filter(|_| is_on);
    let groups = cluster.groups(scope);
    let machines = groups.iter().flat_map(|group| scope.machines.seen(&group.key));
    let own_vms = machines.filter(|machine| has_started(machine, seen) && !machine.object.is_terminating());
    let own_vms = own_vms.filter_map(|machine| seen.machine_vms.get(&machine.vmid()?)).map(AsRef::as_ref);
    let lacking = templates.chain(own_vms).filter(|vm| vm.starts_on_boot != is_on && vm.lock.is_none());
    let vms: BTreeMap<u32, String> = lacking.map(|vm| (vm.vmid, vm.identity.clone())).collect();

    let growing: HashSet<&Path> = steps.iter().filter(|step| adds_vms(step)).map(|step| &step.path).collect();

    let inherits_wrongly =
        |group: &&Group| group.by_source().iter().any(|part| inherited(scope, seen, part) == Some(!is_on));
    let will_grow = |group: &Group| growing.contains(&group.path) || lacks_vms(scope, seen, &group.key);
    let is_awaited = vms.is_empty();
    if is_awaited && !wanted.groups().filter(inherits_wrongly).any(will_grow) && !places_wrongly(scope, seen, cluster) {
        return None;
    }

    let path = wanted.path.join("startOnBoot");
    let mut work = StartOnBoot { cluster: wanted.name.clone(), is_on, vms };
    let rights = &seen.rights;
    // A token that can only read is meant to plan, so it sees the step.
    if !rights.is_read_only() {
        let missing = rights.missing_for(&ProxmoxWork::StartOnBoot(work.clone()), seen.release);
        if !missing.is_empty() {
            let message =
                format!("{}, so it cannot set whether those VMs start with their host", rights.lack(&missing));
            let fix = rights.remedy(&Role::labform(seen.release), &missing);
            found.push(Diagnostic::warning("proxmox-rights", &path, message).with_fix(fix));
        }
        work.vms.retain(|vmid, _| rights.allows(&format!("/vms/{vmid}"), "VM.Config.Options"));
        if work.vms.is_empty() && !(is_awaited && rights.allows("/vms/0", "VM.Config.Options")) {
            return None;
        }
    }
    let mut step = Step::proxmox(ProxmoxWork::StartOnBoot(work), &path, Purpose::StartOnBoot);
    step.block((!seen.quorate).then_some(Need::Quorum));
    step.block(seen.guests.is_err().then_some(Blocker::TokenCannotRead));
    let unknown = scope.failure(&[Kind::Machine, Kind::ProxmoxMachine]);
    step.block(unknown.map(|reason| Blocker::unknown(Fact::Machines, reason)));
    if is_awaited {
        step.block(Need::NewVms);
    }
    Some(step)
}

/// While it waits only for VMs that held steps would make, it is held with them.
pub fn hold_with_growth(scope: &Scope, cluster: &BuiltCluster, steps: &mut [Step]) {
    let is_awaited =
        |step: &Step| matches!(step.proxmox_work(), Some(ProxmoxWork::StartOnBoot(work)) if work.vms.is_empty());
    let (Some(position), Some(seen)) = (steps.iter().position(is_awaited), scope.proxmox()) else { return };
    let mut growth = steps.iter().filter(|step| adds_vms(step));
    if growth.clone().all(Step::is_held) && !cluster.wanted.groups().any(|group| lacks_vms(scope, seen, &group.key)) {
        let hold = growth.next().and_then(|step| step.gate().held().cloned());
        steps[position].block(hold);
    }
}

/// Whether a spread control plane is making a machine from an earlier template, which may pass on the wrong setting.
fn places_wrongly(scope: &Scope, seen: &Observation, cluster: &BuiltCluster) -> bool {
    let Some((live, list)) = cluster.control_plane(scope).and_then(|live| Some((live, scope.host_list(live)?))) else {
        return false;
    };
    let mut templates = list.hosts.values().map(|host| seen.template(host.vmid));
    let is_new =
        |machine: &Machine| !machine.object.is_terminating() && !machine.has_joined() && !has_started(machine, seen);
    scope.machines.seen(&live.key).iter().any(is_new)
        && templates.any(|vm| vm.is_none_or(|vm| vm.starts_on_boot != cluster.wanted.start_on_boot))
}

/// The setting that a group's new VMs get from their template, which may have yet to be made.
fn inherited(scope: &Scope, seen: &Observation, group: &Group) -> Option<bool> {
    passed_on(scope.desired.proxmox.as_ref()?, seen, group.source.vmid)
}

fn passed_on(proxmox: &WantedProxmox, seen: &Observation, vmid: u32) -> Option<bool> {
    let (wanted, node) = proxmox.declaring(vmid)?;
    // An unfinished one keeps the setting that an earlier attempt gave it.
    let unfinished = || seen.vm(vmid).filter(|vm| vm.starts_on_boot);
    seen.template(vmid).or_else(unfinished).map(|vm| vm.starts_on_boot).or_else(|| match &wanted.origin {
        TemplateOrigin::Existing => None,
        TemplateOrigin::Image(_) | TemplateOrigin::Bake(_) => Some(wanted.start_on_boot),
        TemplateOrigin::CopyFrom(node) => {
            Some(wanted.start_on_boot || seen.template(*wanted.vmids.get(node)?)?.starts_on_boot)
        }
        TemplateOrigin::Variant { base, .. } => {
            Some(wanted.start_on_boot || passed_on(proxmox, seen, proxmox.base_for(base, node)?.2)?)
        }
    })
}

fn adds_vms(step: &Step) -> bool {
    step.counts().is_some_and(|(from, to)| to > from) || (step.is_rollout() && step.costs_machines())
}

/// Until then CAPMOX is still editing the VM.
fn has_started(machine: &Machine, seen: &Observation) -> bool {
    machine.vm(seen).is_some_and(|vm| vm.is_running || machine.has_joined())
}

fn lacks_vms(scope: &Scope, seen: &Observation, group: &ObjectKey) -> bool {
    let is_made = |machine: &&Machine| machine.has_joined() || has_started(machine, seen);
    scope.find(group).is_some_and(|live| {
        let made = scope.machines.seen(group).iter().filter(is_made).count();
        made < live.replicas() as usize || scope.machines.is_rolling(live)
    })
}
