//! The management cluster: Cluster API's providers, their versions, and labform's rights there.

use std::collections::{BTreeMap, BTreeSet};

use super::prerequisites::{INIT, INSTALL_PROVIDERS, UP};
use super::{Inputs, Unavailable, rights, with_commands};
use crate::base::text::list;
use crate::base::version::Version;
use crate::model::checkup::{CAPMOX, CORE, Controller, Finding, Management, Verdict};
use crate::model::compatibility::{self, Purpose};
use crate::model::kind::Kind;
use crate::model::providers::{COMPONENTS, Component, HELM, IPAM};
use crate::model::proxmox::VmidState;

const CLUSTERS: &str = "clusters.cluster.x-k8s.io";
/// The last release of the Helm provider for Cluster API's `v1beta1`, as clusterctl takes it after the name.
const OLD_HELM: &str = ":v0.4.2";

pub fn check(inputs: &Inputs<'_>) -> Vec<Finding> {
    let management = match &inputs.management {
        Ok(management) => management,
        Err(Unavailable::Unconfigured(reason)) => return vec![no_cluster(inputs, reason)],
        Err(Unavailable::Unreachable(reason)) => {
            let fix = match inputs.management_vm() {
                Some(_) => "check that the management VM runs, and that this machine reaches its address",
                None => "check KUBECONFIG and --context; `kubectl cluster-info` tries the same connection",
            };
            return vec![Finding::error("kubernetes-unreachable", reason, fix)];
        }
    };
    let is_needed = |provider: &&Component| match (provider.label, inputs.desired) {
        _ if provider.provider.is_none() => false,
        (CORE, _) | (_, None) => true,
        (HELM, Some(desired)) => desired.objects.iter().any(|object| object.key.kind == Kind::HelmChartProxy),
        (_, Some(_)) => inputs.needs_proxmox(),
    };
    let install = [match inputs.management_vm() {
        Some(_) => UP.to_owned(),
        // A management cluster that others run needs neither CAPMOX nor labform's version of Cluster API.
        None if !inputs.needs_proxmox() && management.served.contains_key(CLUSTERS) => {
            format!("clusterctl init --addon helm{}", if has_old_core(management) { OLD_HELM } else { "" })
        }
        None => INSTALL_PROVIDERS.to_owned(),
    }];
    let mut findings = vec![Finding::ok("kubernetes", format!("Kubernetes {} answers", management.version))];
    let (missing, installed): (Vec<_>, Vec<_>) =
        COMPONENTS.iter().filter(is_needed).partition(|provider| served(management, provider).is_none());
    findings.extend(installed.iter().map(|provider| installed_provider(management, provider, &install, inputs)));
    findings.extend(missing_providers(management, &missing, &install));
    match &management.controllers {
        Ok(controllers) if controllers.is_empty() && !installed.is_empty() => findings.push(Finding::warning(
            "no-controllers",
            "Cluster API's kinds are served, but no provider's Deployment was found",
            "in labform's sandbox, stand-ins do their work; anywhere else, run `labform providers install`",
        )),
        Ok(controllers) => {
            findings.extend(mismatches(management, controllers));
            let core = controllers.get(CORE).and_then(Controller::release);
            findings.extend(core.iter().flat_map(|core| untested_kubernetes(core, management, inputs)));
        }
        Err(reason) => findings.push(Finding::unknown("provider-version", format!("providers' versions: {reason}"))),
    }
    findings.extend(helm_for_old_core(management, inputs));
    findings.extend(rights::check(management));
    findings
}

fn no_cluster(inputs: &Inputs<'_>, reason: &str) -> Finding {
    const CODE: &str = "kubernetes-unconfigured";
    let Some(vm) = inputs.management_vm() else {
        let (sentence, commands): (_, &[&str]) = match inputs.diagnostics {
            Some(_) => ("set KUBECONFIG to a cluster of your own; or add `management` to the lab, and run:", &[UP]),
            None => ("set KUBECONFIG to a cluster of your own; or have labform make one:", &[INIT, UP]),
        };
        return Finding::error(
            CODE,
            reason,
            with_commands(sentence, &Vec::from_iter(commands.iter().map(|it| (*it).into()))),
        );
    };
    let seen = inputs.proxmox.as_ref().ok().and_then(|state| state.observed());
    match seen.and_then(|seen| seen.vmids.get(&vm.vmid)) {
        Some(Ok(VmidState::Free)) => Finding::unknown(CODE, "there is none yet; `labform up` makes it"),
        _ => Finding::error(CODE, reason, with_commands("if the management VM is unfinished, run:", &[UP.into()])),
    }
}

fn kind(component: &Component) -> Option<Kind> {
    component.provider.as_ref()?.kind
}

fn served<'a>(management: &'a Management, provider: &Component) -> Option<&'a BTreeSet<String>> {
    let resource = kind(provider).map(Kind::api).map(|api| format!("{}.{}", api.plural, api.group));
    management.served.get(resource.as_deref().unwrap_or("inclusterippools.ipam.cluster.x-k8s.io"))
}

fn installed_provider(
    management: &Management,
    provider: &Component,
    install: &[String],
    inputs: &Inputs<'_>,
) -> Finding {
    let controllers = management.controllers.as_ref().ok();
    let controller = controllers.and_then(|controllers| controllers.get(provider.label));
    let title = match controller.and_then(|controller| controller.version.as_ref()) {
        Some(version) => format!("{} {version}", provider.title),
        None => provider.title.to_owned(),
    };
    let versions = served(management, provider).cloned().unwrap_or_default();
    // Attached clusters are read in whichever version is preferred.
    let needed =
        kind(provider).filter(|_| provider.label != CORE || inputs.needs_proxmox()).map(|kind| kind.api().version);
    if let Some(needed) = needed.filter(|needed| !versions.contains(*needed)) {
        let message = format!("{title} serves only {}, and labform writes {needed}", list(&versions));
        return match provider.label {
            CAPMOX => Finding::error(
                "provider-too-old",
                format!("{message}, which came with CAPMOX 0.8"),
                upgrade(management),
            ),
            _ => Finding::error("provider-too-old", message, upgrade(management)),
        };
    }
    match controller {
        Some(Controller { available: false, namespace, name, .. }) => {
            let fix = with_commands("see why:", &[format!("kubectl -n {namespace} describe deployment {name}")]);
            Finding::error("provider-down", format!("{title} is installed, but does not run"), fix)
        }
        None if controllers.is_some_and(|controllers| !controllers.is_empty()) => {
            let fix = with_commands("unless it runs elsewhere, install it:", install);
            Finding::warning("provider-down", format!("{title} has its kinds here, but no Deployment"), fix)
        }
        _ => {
            Finding::ok("provider", format!("{title} serves {}", needed.map_or_else(|| list(&versions), str::to_owned)))
        }
    }
}

fn has_old_core(management: &Management) -> bool {
    management.served.get(CLUSTERS).is_some_and(|versions| !versions.contains(Kind::Cluster.api().version))
}

fn helm_for_old_core(management: &Management, inputs: &Inputs<'_>) -> Option<Finding> {
    inputs.desired?.objects.iter().find(|object| object.key.kind == Kind::HelmChartProxy)?;
    let version = management.controllers.as_ref().ok()?.get(HELM)?.release()?;
    (has_old_core(management) && (version.major, version.minor) >= (0, 5)).then(|| {
        let message =
            format!("the Helm add-on provider {version} needs Cluster API's v1beta2, so it installs nothing here");
        let commands = ["clusterctl delete --addon helm".to_owned(), format!("clusterctl init --addon helm{OLD_HELM}")];
        Finding::error("provider-version", message, with_commands("replace it:", &commands))
    })
}

/// CAPMOX cannot go from 0.7 to 0.9 in one step, and 0.8 needs Cluster API 1.11.
fn upgrade(management: &Management) -> String {
    let flags = "--core cluster-api:v1.11.0 --bootstrap kubeadm:v1.11.0 \
                 --control-plane kubeadm:v1.11.0 --infrastructure proxmox:v0.8.2 --ipam in-cluster:v1.1.0";
    with_commands(
        "upgrade with clusterctl 1.11; stored objects are converted, and 0.9 can follow:",
        &[clusterctl_upgrade(management, flags)],
    )
}

/// clusterctl fills CAPMOX's credentials from its own environment, where the same variables hold labform's.
fn clusterctl_upgrade(management: &Management, flags: &str) -> String {
    let environment = match &management.manager_credentials {
        Ok(None) => "env -u PROXMOX_URL -u PROXMOX_TOKEN -u PROXMOX_SECRET",
        Ok(Some(_)) | Err(_) => "PROXMOX_TOKEN=CAPMOX_TOKEN PROXMOX_SECRET=CAPMOX_SECRET",
    };
    format!("{environment} clusterctl upgrade apply {flags}")
}

fn missing_providers(management: &Management, missing: &[&Component], install: &[String]) -> Option<Finding> {
    let verb = if missing.len() == 1 { "is" } else { "are" };
    let message = format!("{} {verb} not installed", list(missing.iter().map(|provider| provider.title)));
    let mut finding = Finding::error("provider-missing", message, with_commands("run:", install));
    // Where no provider runs at all, as in the sandbox, nothing would use the address provider.
    if missing.iter().all(|provider| provider.label == IPAM)
        && management.controllers.as_ref().is_ok_and(BTreeMap::is_empty)
    {
        finding.severity = Verdict::Warning;
    }
    (!missing.is_empty()).then_some(finding)
}

/// The pairs that CAPMOX's release notes rule out, or do not list.
fn mismatches(management: &Management, controllers: &BTreeMap<String, Controller>) -> Vec<Finding> {
    let minor = |label: &str| controllers.get(label)?.release().map(|version| (version.major, version.minor));
    let Some(capmox) = minor(CAPMOX).filter(|&capmox| capmox >= (0, 8)) else { return Vec::new() };
    let upgrade_of = |label, flag: &str| {
        let providers = COMPONENTS.iter().filter(|provider| provider.label == label);
        let commands = providers.map(|found| clusterctl_upgrade(management, &format!("{flag}:{}", found.version)));
        with_commands("run:", &Vec::from_iter(commands))
    };
    let mut found = Vec::new();
    if minor(IPAM).is_some_and(|ipam| ipam < (1, 1)) {
        found.push(("CAPMOX needs the IPAM provider 1.1 or newer".to_owned(), upgrade_of(IPAM, "--ipam in-cluster")));
    }
    match (capmox, minor(CORE)) {
        ((0, 8), Some(core)) if core > (1, 11) => {
            found.push((
                "CAPMOX 0.8 supports Cluster API 1.11 only".into(),
                upgrade_of(CAPMOX, "--infrastructure proxmox"),
            ));
        }
        ((0, 9), Some((major, minor))) if (major, minor) > (1, 12) => found.push((
            format!("CAPMOX 0.9 is tested with Cluster API 1.11 and 1.12, not {major}.{minor}"),
            "upgrade CAPMOX once a release lists this version, or use a management cluster with Cluster API 1.12"
                .into(),
        )),
        _ => {}
    }
    found.into_iter().map(|(message, fix)| Finding::warning("provider-version", message, fix)).collect()
}

/// Of the management cluster, and of each cluster of the lab.
fn untested_kubernetes(core: &Version, management: &Management, inputs: &Inputs<'_>) -> Vec<Finding> {
    let own = management.version.parse().ok().and_then(|own| compatibility::untested(core, &own, Purpose::Management));
    let clusters = inputs.desired.iter().flat_map(|desired| &desired.clusters);
    let clusters = clusters.filter_map(|cluster| compatibility::check_cluster(core, cluster));
    let all = own.into_iter().chain(clusters.map(|found| (found.message, found.fix.unwrap_or_default())));
    all.map(|(message, fix)| Finding::warning("untested-version", message, fix)).collect()
}
