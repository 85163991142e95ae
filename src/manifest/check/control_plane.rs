//! The hosts of a control plane, and the settings of its API server and kube-vip.

use std::collections::BTreeMap;

use super::Findings;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::version::Version;
use crate::manifest::spec::{ControlPlane, opens_jinja};
use crate::model::desired::Group;
use crate::model::spread::SAFE_HOSTS;

/// The CRD's limits.
const MOST_ENTRIES: usize = 100;
const LONGEST_VALUE: usize = 1024;
/// The names and the paths of those that the API server always has.
const KUBEADMS_VOLUMES: [&str; 4] = ["k8s-certs", "/etc/kubernetes/pki", "ca-certs", "/etc/ssl/certs"];

pub fn check(spec: &ControlPlane, path: &Path, found: &mut Vec<Diagnostic>) {
    let lengths = [
        ("apiServerArgs", spec.api_server_args.len()),
        ("apiServerVolumes", spec.api_server_volumes.len()),
        ("certSANs", spec.cert_sans.len()),
    ];
    for (key, _) in lengths.into_iter().filter(|(_, length)| *length > MOST_ENTRIES) {
        let message = format!("`{key}` has more than Cluster API's limit of {MOST_ENTRIES} entries");
        found.error("too-large", &path.join(key), message, "shorten it");
    }
    for (flag, value) in spec.api_server_args.iter() {
        found.add_all(flag_fault(flag, value, &path.join("apiServerArgs").join(flag)));
    }
    let (mut names, mut mounts) = (BTreeMap::new(), BTreeMap::new());
    for (i, volume) in spec.api_server_volumes.iter().enumerate() {
        let at = path.join("apiServerVolumes").join(i);
        let mount = volume.mount_path.as_ref().unwrap_or(&volume.host_path);
        for (taken, text) in [(&mut names, &*volume.name), (&mut mounts, &**mount)] {
            if KUBEADMS_VOLUMES.contains(&text) {
                let fix = "choose another; the API server can already read all that is in /etc/kubernetes/pki";
                found.error("duplicate-entry", &at, format!("kubeadm has a volume with {text} too"), fix);
            } else if let Some(other) = taken.insert(text, at.clone()) {
                found.error("duplicate-entry", &at, format!("`{other}` has {text} too"), "keep one");
            }
        }
    }
    found.add_all(health_check_fault(spec, path));
    for (key, is_stated) in [("bgp", spec.bgp.is_some()), ("kubeVipImage", spec.kube_vip_image.is_some())] {
        if is_stated && !spec.has_kube_vip() {
            let message = format!("`{key}` is for labform's kube-vip, which `kubeVip: false` turns off");
            found.error("conflicting-keys", &path.join(key), message, "remove one of the two");
        }
    }
}

fn flag_fault(flag: &str, value: &str, at: &Path) -> Option<Diagnostic> {
    let (code, message, fix) = match flag.replace('_', "-").as_str() {
        "secure-port" => {
            ("reserved-flag", "kube-vip and the endpoint need the API server on port 6443".into(), "remove it")
        }
        "advertise-address" => ("reserved-flag", "each machine advertises its own address".into(), "remove it"),
        "service-cluster-ip-range" => {
            ("reserved-flag", format!("kubeadm sets `{flag}` itself"), "use `network.services`")
        }
        // The first machine's copy is rendered as Jinja and the others' is not, so no escape would suit both.
        _ if opens_jinja(value) => (
            "invalid-value",
            "a flag of the API server cannot hold `{{`, `{%` or `{#`".into(),
            "put that setting in a file, with `bootstrap.files` and `apiServerVolumes`",
        ),
        _ if value.chars().count() > LONGEST_VALUE => {
            ("too-large", format!("this is longer than Cluster API's limit of {LONGEST_VALUE}"), "shorten it")
        }
        _ => return None,
    };
    Some(Diagnostic::error(code, at, message).with_fix(fix))
}

fn health_check_fault(spec: &ControlPlane, path: &Path) -> Option<Diagnostic> {
    spec.bgp.as_ref().filter(|bgp| bgp.health_check == Some(true))?;
    let tag = spec.kube_vip_image.as_deref()?.split('@').next()?.rsplit_once(':')?.1;
    let version = tag.parse::<Version>().ok().filter(|version| (version.major, version.minor) < (1, 2))?;
    let error = Diagnostic::error(
        "unsupported-version",
        &path.join("bgp").join("healthCheck"),
        format!("kube-vip {version} has no health check"),
    );
    Some(error.with_fix("set `kubeVipImage` to v1.2.0 or newer, or remove that key"))
}

pub fn check_hosts(group: &Group) -> Option<Diagnostic> {
    let (hosts, replicas) = (group.spread.as_ref()?.hosts.len(), group.size.max());
    (hosts < SAFE_HOSTS && replicas > 1).then(|| {
        let most = replicas.div_ceil(hosts as u32);
        let message = format!("one of its {hosts} hosts gets {most} of its {replicas} machines, so etcd loses its quorum when that host fails");
        Diagnostic::warning("control-plane-majority", &group.path.join("nodes"), message).with_fix("list a third host")
    })
}
