//! Why a machine is not available. A Machine's conditions are summaries, so the cause is read from its parts.

use std::time::Duration;

use jiff::Timestamp;

use super::vms::{self, Outage};
use super::{Inputs, message};
use crate::base::units::{format_duration, gib_figure};
use crate::model::backup::RestoreMark;
use crate::model::capi::Machine;
use crate::model::conditions::changed_at;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::machine_vm::VmFaultKind;
use crate::model::marks;
use crate::model::status::{self, Stage};

const PROVISIONED: &str = "VirtualMachineProvisioned";
/// Longer than a healthy machine spends in any one stage, and shorter than a health check waits before replacing it.
const STUCK_AFTER: Duration = Duration::from_mins(10);

struct Cause {
    code: &'static str,
    detail: String,
    /// What to do if it persists.
    fix: String,
    /// When this stage began; none if waiting does not help.
    since: Option<Timestamp>,
}

pub fn explain(inputs: &Inputs, machine: &Machine, group: &str, has_free_address: bool) -> Option<status::Machine> {
    let by_conditions = || (!machine.is_serving()).then(|| cause(inputs, machine));
    let Cause { code, mut detail, fix, mut since } = seen_in_proxmox(inputs, machine).or_else(by_conditions)?;
    // Every machine waits a moment for its address.
    if code == "no-address" && has_free_address {
        since = machine.object.text("/metadata/creationTimestamp").and_then(|text| text.parse().ok());
    }
    let waited =
        since.map(|since| Duration::from_mins(inputs.now.duration_since(since).as_mins().max(0).cast_unsigned()));
    let stuck = waited.is_none_or(|waited| waited >= STUCK_AFTER);
    if let Some(waited) = waited.filter(|waited| !waited.is_zero()) {
        detail += &format!(" (for {})", format_duration(waited));
    }
    Some(status::Machine {
        name: machine.name().to_owned(),
        group: group.to_owned(),
        node: machine.node().map(str::to_owned),
        vmid: machine.vmid(),
        stuck,
        cause: if stuck && code == "joining" { "never-joined" } else { code },
        detail,
        fix: stuck.then_some(fix),
    })
}

/// `explanation` is what `explain` says of it.
pub fn stage(machine: &Machine, explanation: Option<&status::Machine>) -> Stage {
    match explanation {
        None => Stage::Ready,
        Some(explanation) if explanation.stuck => Stage::Stuck,
        Some(_) if machine.object.is_terminating() => Stage::Leaving,
        Some(_) if machine.has_joined() => Stage::Unready,
        Some(_) => Stage::Starting,
    }
}

/// It counts for more than the Machine's conditions, which lag, and stand still in a pause.
fn seen_in_proxmox(inputs: &Inputs, machine: &Machine) -> Option<Cause> {
    let (name, is_leaving) = (machine.name(), machine.object.is_terminating());
    let lasting = |code, detail: String, fix: String| Some(Cause { code, detail, fix, since: None });
    let outage = vms::outage(inputs.live, machine);
    if let Some(outage @ Outage::HostOffline(node)) = outage {
        let hanging = if is_leaving { ", and its deletion hangs on that" } else { "" };
        let fix = format!("bring {node} back, or if it is dead, write `proxmox.nodes.{node}.lost: true`");
        return lasting("host-offline", format!("{outage}{hanging}"), fix);
    }
    let fault = machine.vm_fault(inputs.live.proxmox.observed()?);
    if let Some(fault) =
        fault.filter(|fault| is_leaving || matches!(fault.kind, VmFaultKind::OtherGuest(_) | VmFaultKind::OtherVmid(_)))
    {
        return lasting(fault.code(), fault.problem(), fault.fix());
    }
    match outage.filter(|_| !is_leaving)? {
        off @ Outage::Off { vmid, host } => {
            lasting("vm-off", off.to_string(), format!("as root on {host}, run: qm start {vmid}"))
        }
        gone @ Outage::Gone => {
            lasting("vm-missing", gone.to_string(), format!("restore it, or run `labform replace {name}`"))
        }
        Outage::HostOffline(_) => None,
    }
}

fn cause(inputs: &Inputs, machine: &Machine) -> Cause {
    let object = machine.object;
    let time = |text: Option<&str>| text.and_then(|text| text.parse().ok()).or(Some(inputs.now));
    let since = |condition: &str| {
        object.condition(condition).and_then(changed_at).or_else(|| time(object.text("/metadata/creationTimestamp")))
    };
    let describe = format!("see `kubectl -n {} describe machine {}`", object.key.namespace, object.key.name);
    let stage = |code, what: &str, reported: String, fix: String, since| Cause {
        code,
        detail: if reported.is_empty() { what.to_owned() } else { format!("{what}: {reported}") },
        fix,
        since,
    };
    if machine
        .infrastructure
        .and_then(|vm| vm.condition(PROVISIONED))
        .is_some_and(|vm| vm["reason"] == "DeletionFailed")
    {
        let host = machine.node().unwrap_or("its host");
        let fix = format!(
            "see whether {host} is down, or the VM is locked, protected or under HA. If the host is dead, write `lost: true` on it"
        );
        return stage("deletion-failed", "CAPMOX cannot delete its VM", String::new(), fix, None);
    }
    if object.is_terminating() {
        let fix = "lift what holds it, such as a PodDisruptionBudget or a hook; `drainTimeout` limits a drain".into();
        return stage(
            "deleting",
            "it is being deleted",
            message(object, "Deleting"),
            fix,
            time(object.text("/metadata/deletionTimestamp")),
        );
    }
    if machine.has_joined() && object.condition("NodeHealthy").is_some_and(|node| node["reason"] == "ConnectionDown") {
        let what = "its node cannot be checked while the cluster's API server does not answer";
        return stage("no-connection", what, String::new(), "see to the control plane first".into(), since("Ready"));
    }
    if machine.has_joined() {
        let reported = message(object, if object.is("NodeHealthy") { "Ready" } else { "NodeHealthy" });
        return stage(
            "not-ready",
            "its node is not ready",
            reported,
            format!("check the CNI and the node's kubelet, or run `labform replace {}`", machine.name()),
            since("Ready"),
        );
    }
    let cluster = object.key.sibling(Kind::Cluster, object.label(marks::CLUSTER_NAME).unwrap_or_default());
    if inputs.live.get(&cluster).present().and_then(RestoreMark::unfinished).is_some() {
        let fix = "run `labform restore` again".into();
        return stage("restoring", "it waits for the restore to finish", String::new(), fix, since("Ready"));
    }
    if machine.is_unplaced() {
        let fix =
            "run `labform apply`, and keep `labform watch` running; if one runs, `labform plan` says what it waits for"
                .into();
        return stage(
            "unplaced",
            "it waits for labform to give it a host",
            String::new(),
            fix,
            since("InfrastructureReady"),
        );
    }
    if let Some(failure) = machine.infrastructure.and_then(vm_failure) {
        return failure;
    }
    let is_false = |condition| object.condition(condition).is_some() && !object.is(condition);
    if let Some(condition) =
        ["BootstrapConfigReady", "BootstrapReady"].into_iter().find(|condition| is_false(condition))
    {
        let fix = "see to the control plane first, and to the Secrets that `contentFrom` names".into();
        return stage(
            "no-bootstrap",
            "it waits for its bootstrap data",
            message(object, condition),
            fix,
            since(condition),
        );
    }
    if object.is("InfrastructureReady") {
        let fix = "read `cloud-init status --long` and /var/log/cloud-init-output.log on it, and check that it reaches the endpoint";
        return stage(
            "joining",
            "it runs, and has not joined the cluster",
            String::new(),
            fix.into(),
            since("InfrastructureReady"),
        );
    }
    let reported =
        machine.infrastructure.map_or_else(|| message(object, "InfrastructureReady"), |vm| message(vm, PROVISIONED));
    stage("provisioning", "it is being made", reported, describe, since("InfrastructureReady"))
}

/// The CAPMOX failures that waiting does not fix.
fn vm_failure(vm: &LiveObject) -> Option<Cause> {
    let reported = message(vm, PROVISIONED);
    let then_delete = format!("then delete the Machine {}, since CAPMOX never tries it again", vm.key.name);
    let (code, detail, fix) = match vm.condition(PROVISIONED)?["reason"].as_str()? {
        "WaitingForStaticIPAllocation" => (
            "no-address",
            "it waits for an address".to_owned(),
            "add to `network.addresses`, or lower a `max`; a freed address returns after 60 s".to_owned(),
        ),
        "VMProvisionFailed" if reported.contains("cannot reserve") => (
            "no-memory",
            memory_shortfall(&reported).unwrap_or(reported),
            format!("free memory there (stopped guests count), {then_delete}"),
        ),
        "VMProvisionFailed" if reported.to_lowercase().contains("free vmid") => (
            "no-vmid",
            "every VMID of its range is taken".to_owned(),
            format!("widen `vmidRange`, or free a VMID and {then_delete}"),
        ),
        "CloningFailed" => (
            "clone-failed",
            format!("the clone failed: {reported}"),
            "check its template and storage; `labform doctor` tests CAPMOX's rights".to_owned(),
        ),
        "VMProvisionFailed" | "TaskFailed" => {
            ("vm-failed", format!("its VM failed: {reported}"), format!("mend that, {then_delete}"))
        }
        _ => return None,
    };
    Some(Cause { code, detail, fix, since: None })
}

/// From "cannot reserve 2147483648B of memory on node pv1: 0B available memory left".
fn memory_shortfall(reported: &str) -> Option<String> {
    let (needed, rest) = reported.split_once("cannot reserve ")?.1.split_once("B of memory on node ")?;
    let (node, rest) = rest.split_once(": ")?;
    let gib = |bytes: &str| bytes.parse::<u64>().ok().map(|bytes| gib_figure(bytes >> 20));
    Some(format!("{node} had {} GiB of memory left, and it needs {}", gib(rest.split_once('B')?.0)?, gib(needed)?))
}
