//! Writes an outline as a manifest, with a comment wherever a person must look.

use super::network::Network;
use super::outline::{Host, MEMORY_GIB, Outline};
use crate::base::text::printable;
use crate::base::yaml;

const EXAMPLE_VERSION: &str = "v1.35.2";
const COMMENT_COLUMN: usize = 46;

#[derive(Default)]
struct Lines(String);

impl Lines {
    fn add(&mut self, line: &str) {
        self.0 += line;
        self.0.push('\n');
    }

    fn explain(&mut self, line: &str, comment: &str) {
        self.add(&format!("{line:<COMMENT_COLUMN$}  # {}", one_line(comment)));
    }

    /// A value that is only an example unless `is_known`.
    fn guess(&mut self, line: &str, is_known: bool, what: &str) {
        if is_known { self.add(line) } else { self.explain(line, &format!("CHECK: {what}")) }
    }
}

fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// Quoted where YAML would take a name for something else, as it would `no` or `0700`.
fn word(text: &str) -> String {
    yaml::print(&text.into()).trim_end().to_owned()
}

pub fn write(outline: &Outline) -> String {
    let mut out = Lines::default();
    out.add(if outline.is_observed {
        "# A first lab, drafted from what Proxmox has."
    } else {
        "# A first lab, with example values. With PROXMOX_URL set, `labform init` fills in real ones."
    });
    out.add("# Settle each CHECK, then run `labform doctor` and `labform plan`.\nversion: 1");
    out.explain("name: homelab", "marks all that this lab owns, so choose it once");
    proxmox(&mut out, outline);
    let version = outline.version.as_ref().map_or(EXAMPLE_VERSION.to_owned(), ToString::to_string);
    let template = format!("kube-{}", version.trim_start_matches('v').replace('.', "-"));
    out.add(&format!("\ntemplates:\n  {template}:"));
    out.guess(
        &format!("    kubernetes: {version}"),
        outline.version.is_some(),
        "the version of kubeadm in the template",
    );
    vmids(&mut out, outline);
    out.add(&format!("\nclusters:\n  lab1:\n    template: {template}"));
    out.explain("    resourcePool: lab1", "a Proxmox pool for its VMs, which labform creates");
    out.explain("    # sshKeys: [ssh-ed25519 AAAA... you@laptop]", "adding one later replaces the machines");
    network(&mut out, &outline.network);
    machines(&mut out, outline);
    out.0
}

fn proxmox(out: &mut Lines, outline: &Outline) {
    out.add("\nproxmox:");
    if let Some(cluster) = &outline.cluster {
        out.explain(&format!("  cluster: {}", word(cluster)), "labform acts on no other");
    }
    out.explain("  # credentialsSecret: capmox", "if CAPMOX was installed without credentials");
    out.explain("  nodes:", "each with the storage for its VM disks");
    for Host { name, storage, .. } in &outline.nodes {
        let line = format!("    {}: {{storage: {}}}", word(name), word(storage));
        out.guess(&line, outline.is_observed, "your node and its storage");
    }
    for (node, reason) in &outline.left_out {
        out.add(&one_line(&format!("    # {node} is left out: {reason}")));
    }
}

fn vmids(out: &mut Lines, outline: &Outline) {
    out.add("    vmids:");
    let [source, others @ ..] = &outline.nodes[..] else { return };
    let line = |host: &Host| format!("      {}: {}", word(&host.name), host.vmid);
    match &outline.template {
        Some(name) if outline.version.is_some() => out.explain(&line(source), name),
        Some(name) => out.explain(&line(source), &format!("CHECK: is {name} a Kubernetes image?")),
        None => out.explain(&line(source), "CHECK: a VM template with kubeadm, cloud-init and the guest agent"),
    }
    if outline.shared {
        out.explain("    shared: true", "it is on shared storage, and serves every node");
    } else if !others.is_empty() {
        others.iter().for_each(|host| out.add(&line(host)));
        out.explain(&format!("    copyFrom: {}", word(&source.name)), "labform makes the other nodes' copies");
    }
    if outline.template.is_none() {
        out.add("    # Or have labform build it from a disk image (without `copyFrom`):");
        out.add("    # image: {url: \"https://example.org/kube.qcow2\", sha256: ..., storage: local}");
    }
}

fn network(out: &mut Lines, network: &Network) {
    let Network { bridge, subnet, gateway, first, last, subnet_is_known, .. } = network;
    out.add("    network:");
    out.guess(&format!("      bridge: {}", word(bridge)), network.bridge_is_known, "a bridge that every node has");
    out.guess(&format!("      subnet: {subnet}"), *subnet_is_known, "the network on that bridge");
    out.guess(&format!("      gateway: {gateway}"), network.gateway_is_known, "its router");
    out.guess(&format!("      dns: [{gateway}]"), false, "your name server");
    out.guess(&format!("      addresses: [{first}-{last}]"), false, "for machines; unused, and outside DHCP");
    if let Some((pods, services)) = network.other_ranges() {
        out.explain(&format!("      pods: [{pods}]"), "the default ranges would overlap the subnet");
        out.add(&format!("      services: [{services}]"));
    }
}

fn machines(out: &mut Lines, outline: &Outline) {
    let size = |indent: &str| {
        format!("{indent}cores: 2\n{indent}memory: {MEMORY_GIB}Gi\n{indent}disk: {}Gi", outline.disk_gib)
    };
    out.add("    controlPlane:");
    out.guess(&format!("      endpoint: {}", outline.network.endpoint), false, "one more unused address, for the API");
    let hosts = Vec::from_iter(outline.nodes.iter().take(outline.control_plane_hosts).map(|host| word(&host.name)));
    let nodes = format!("      nodes: [{}]", hosts.join(", "));
    if hosts.len() > 1 {
        out.explain(
            &format!("      replicas: {}", hosts.len()),
            "one on each of these nodes, so that any one may fail",
        );
    }
    if hosts.len() > 1 && !outline.shared {
        out.explain(&nodes, "labform places them, so keep `labform watch` running");
    } else {
        out.add(&nodes);
    }
    out.add(&format!("{}\n    pools:\n      workers:\n{}", size("      "), size("        ")));
    out.explain("        perNode:", "the autoscaler keeps each node's count in these bounds");
    for (index, host) in outline.nodes.iter().enumerate() {
        let min = u8::from(index == 0);
        out.add(&format!("          {}: {{min: {min}, max: {}}}", word(&host.name), host.max_workers));
    }
}
