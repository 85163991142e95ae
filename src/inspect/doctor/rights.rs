//! The rights in the management cluster: labform's in each of its namespaces, and the Helm provider's on Rancher.

use std::collections::BTreeSet;

use super::with_commands;
use crate::base::text::list;
use crate::model::checkup::{Denied, Finding, HelmAccess, Management, RANCHER_KINDS};
use crate::model::live::Known;

const CODE: &str = "kubernetes-rights";

pub fn check(management: &Management) -> Vec<Finding> {
    let attached = management.denied_in_attached.iter().map(|(namespace, denied)| own(denied, Some(namespace)));
    let helm = management.helm_on_rancher.as_ref().map(helm_on_rancher);
    [own(&management.denied, None)].into_iter().chain(attached).chain(helm).collect()
}

/// `namespace` is that of an attached cluster.
fn own(denied: &Known<Denied>, namespace: Option<&str>) -> Finding {
    let place = namespace.map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
    let denied = match denied {
        Ok(denied) if denied.is_empty() => return Finding::ok(CODE, format!("this context can plan and apply{place}")),
        Ok(denied) => denied,
        Err(reason) => return Finding::unknown(CODE, format!("this context's rights{place}: {reason}")),
    };
    let verbs = Vec::from_iter(denied.iter().map(|(verb, _)| *verb).collect::<BTreeSet<_>>());
    let resources = Vec::from_iter(denied.iter().map(|(_, resource)| resource.as_str()).collect::<BTreeSet<_>>());
    let (create, role) = match namespace {
        Some(namespace) => (format!("kubectl -n {namespace} create"), "role"),
        None => ("kubectl create".to_owned(), "clusterrole"),
    };
    let commands = [
        format!("{create} {role} labform --verb={} --resource={}", verbs.join(","), resources.join(",")),
        format!("{create} {role}binding labform --{role}=labform --user=USER  # see `kubectl auth whoami`"),
    ];
    let fix = with_commands("as an administrator, run:", &commands);
    let plurals = |verb: Option<&str>| {
        let concerned = denied.iter().filter(|(denied, _)| verb.is_none_or(|verb| verb == *denied));
        list(concerned.filter_map(|(_, resource)| resource.split('.').next()).collect::<BTreeSet<_>>())
    };
    if verbs.contains(&"list") {
        return Finding::error(CODE, format!("this context may not list {}{place}", plurals(Some("list"))), fix);
    }
    Finding::warning(CODE, format!("this context can plan, but may not change {}{place}", plurals(None)), fix)
}

fn helm_on_rancher(access: &Known<HelmAccess>) -> Finding {
    const CODE: &str = "helm-rights";
    let (group, resources) = RANCHER_KINDS;
    match access {
        Err(reason) => Finding::unknown(CODE, format!("the Helm add-on provider's rights to {group}: {reason}")),
        Ok(HelmAccess { is_allowed: true, .. }) => {
            Finding::ok(CODE, format!("the Helm add-on provider may read {group}"))
        }
        Ok(HelmAccess { account, .. }) => {
            let resources = resources.map(|resource| format!("{resource}.{group}")).join(",");
            let commands = [
                format!("kubectl create clusterrole caaph-rancher --verb=get,list,watch --resource={resources}"),
                format!(
                    "kubectl create clusterrolebinding caaph-rancher --clusterrole=caaph-rancher --serviceaccount={account}"
                ),
            ];
            let message =
                format!("the Helm add-on provider may not read {group}, so it installs nothing on Rancher's clusters");
            Finding::error(CODE, message, with_commands("as an administrator, run:", &commands))
        }
    }
}
