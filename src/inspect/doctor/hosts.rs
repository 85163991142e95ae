//! Proxmox itself: the connection, labform's token, and quorum.

use super::{Inputs, Unavailable, with_commands};
use crate::base::text::{count, list};
use crate::model::checkup::Finding;
use crate::model::proxmox::rights::{Rights, Role, to_use};
use crate::model::proxmox::{Fittings, Observation, ProxmoxState, Release, TemplateOrigin};

pub fn check(inputs: &Inputs<'_>) -> Vec<Finding> {
    if !inputs.needs_proxmox() {
        return Vec::new();
    }
    let seen = match &inputs.proxmox {
        Err(Unavailable::Unconfigured(reason)) => {
            return vec![Finding::error("proxmox-unconfigured", reason, "follow the steps below")];
        }
        Err(Unavailable::Unreachable(reason)) | Ok(ProxmoxState::Unknown(reason)) => {
            let fix = "check PROXMOX_URL, PROXMOX_TOKEN, PROXMOX_SECRET and PROXMOX_CA_FILE";
            return vec![Finding::error("proxmox-unreachable", reason, fix)];
        }
        Ok(ProxmoxState::Forbidden(rights, release)) => return vec![token(inputs, rights, *release)],
        Ok(ProxmoxState::Unused | ProxmoxState::Offline(_)) => return Vec::new(),
        Ok(ProxmoxState::Observed(seen)) => seen,
    };
    let mut findings = vec![release(seen)];
    if inputs.insecure {
        let fix = "drop --proxmox-insecure, and `labform doctor` asks you to confirm the certificate's fingerprint";
        findings.push(Finding::warning("proxmox-tls", "labform does not verify who it sends its token to", fix));
    }
    findings.push(token(inputs, &seen.rights, seen.release));
    findings.extend(quorum(seen, inputs.has_qdevice));
    findings
}

fn release(seen: &Observation) -> Finding {
    let what = match &seen.cluster {
        Some(name) => format!("cluster {name} of {}", count(seen.nodes.len(), "node")),
        None => format!("standalone host {}", list(seen.nodes.keys())),
    };
    let message = format!("Proxmox VE {}, {what}", seen.release);
    match seen.release.0 {
        8 | 9 => Finding::ok("proxmox-version", message),
        ..8 => Finding::error("proxmox-version", message, "upgrade: labform needs Proxmox VE 8 or 9"),
        _ => Finding::warning("proxmox-version", message, "labform was written for 8 and 9; look for a newer labform"),
    }
}

fn token(inputs: &Inputs<'_>, rights: &Rights, release: Release) -> Finding {
    let is_for_up = match inputs.desired {
        Some(_) => inputs.management_vm().is_some(),
        None => matches!(inputs.management, Err(Unavailable::Unconfigured(_))),
    };
    let templates = inputs.desired.iter().flat_map(|lab| &lab.proxmox).flat_map(|wanted| wanted.templates.values());
    let bakes = templates.into_iter().any(|template| matches!(template.origin, TemplateOrigin::Bake(_)));
    let role = if is_for_up || bakes { Role::up(release) } else { Role::labform(release) };
    let unreadable = rights.missing_to_read();
    let mut missing = rights.missing(role.privileges.clone());
    let builds = inputs
        .desired
        .and_then(|desired| desired.proxmox.as_ref())
        .is_none_or(|wanted| wanted.templates.values().any(|template| template.image().is_some()));
    missing.retain(|privilege| privilege.name != "Sys.AccessNetwork" || (builds && !rights.may_download_anywhere()));
    missing.extend(rights.missing(to_use(&mapping_paths(inputs))));
    if !unreadable.is_empty() {
        let message = format!("{}, so Proxmox hides what is there", rights.lack(&unreadable));
        return Finding::error("proxmox-rights", message, rights.remedy(&role, &[unreadable, missing].concat()));
    }
    let message = match &missing[..] {
        [] => {
            let what = if is_for_up { "plan, apply and run `labform up`" } else { "plan and apply" };
            return Finding::ok("proxmox-rights", format!("token {} can {what}", rights.token));
        }
        _ if rights.is_read_only() => format!("token {} can plan, but not apply", rights.token),
        _ if is_for_up => format!("{}; it can plan, but `labform up` may need those", rights.lack(&missing)),
        _ => format!("{}; it can plan, but apply may need those", rights.lack(&missing)),
    };
    Finding::warning("proxmox-rights", message, rights.remedy(&role, &missing))
}

/// Those of the templates that labform makes.
fn mapping_paths(inputs: &Inputs<'_>) -> Vec<String> {
    let wanted = inputs.desired.and_then(|desired| desired.proxmox.as_ref());
    let Some((wanted, seen)) = wanted.zip(inputs.proxmox.as_ref().ok().and_then(|state| state.observed())) else {
        return Vec::new();
    };
    let made = wanted.templates.values().filter(|template| template.origin != TemplateOrigin::Existing);
    let vmids = made.flat_map(|template| template.vmids.values());
    vmids.flat_map(|vmid| Fittings::of(*vmid, wanted, seen).mapping_paths(seen.release)).collect()
}

fn quorum(seen: &Observation, has_qdevice: Option<bool>) -> Vec<Finding> {
    let offline = list(seen.nodes.iter().filter(|(_, node)| !node.online).map(|(name, _)| name));
    let mut findings = Vec::new();
    if !seen.quorate {
        let cause = if offline.is_empty() { "is corosync running?".to_owned() } else { format!("offline: {offline}") };
        let message = format!("the cluster has no quorum, so no VM can be made or deleted; {cause}");
        findings.push(Finding::error("no-quorum", message, "bring the nodes back; `pvecm status` shows the votes"));
    } else if !offline.is_empty() {
        findings.push(Finding::warning("node-offline", format!("offline: {offline}"), "what needs them waits"));
    } else if seen.cluster.is_some() {
        findings.push(Finding::ok("quorum", "every node is online, and the cluster has quorum"));
    }
    // Two nodes that keep quorum with one offline have a third vote, whatever gives it.
    let is_proven = seen.quorate && !offline.is_empty();
    if seen.nodes.len() == 2 && has_qdevice != Some(true) && !is_proven {
        let unless = if has_qdevice.is_none() { " (unless it has a QDevice)" } else { "" };
        let message = format!(
            "a cluster of two nodes loses quorum when either is down{unless}, and then the other cannot make VMs"
        );
        let commands = [
            "apt install corosync-qnetd      # on a third machine that is always on",
            "apt install corosync-qdevice    # on both nodes",
            "pvecm qdevice setup ADDRESS     # on one node, with the third machine's address",
        ];
        let advice = "if it has a QDevice, that is not connected: see `pvecm status`. Otherwise add a third vote:";
        let fix = with_commands(advice, &commands.map(str::to_owned));
        findings.push(Finding::warning("two-node-quorum", message, fix));
    }
    findings
}
