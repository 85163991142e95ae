//! Writes an outline as a manifest, with a comment wherever a person must look.

use super::bake::Bake;
use super::network::Network;
use super::outline::{Host, Management, Outline};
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
    let next = if outline.bake.is_some() { "`labform up`" } else { "`labform doctor` and `labform plan`" };
    out.add(&format!("# Settle each CHECK, then run {next}."));
    for task in outline.bake.iter().flat_map(|bake| &bake.to_do) {
        out.add(&one_line(&format!("# CHECK: first, {task}")));
    }
    out.add("version: 1");
    out.explain("name: homelab", "marks all that this lab owns, so choose it once");
    proxmox(&mut out, outline);
    let version = outline.version.as_ref().map_or(EXAMPLE_VERSION.to_owned(), ToString::to_string);
    let template = format!("kube-{}", version.trim_start_matches('v').replace('.', "-"));
    out.add(&format!("\ntemplates:\n  {template}:"));
    out.guess(
        &format!("    kubernetes: {version}"),
        outline.version.is_some() || outline.bake.is_some(),
        "the version of kubeadm in the template",
    );
    match &outline.bake {
        Some(bake) => baked(&mut out, outline, bake),
        None => vmids(&mut out, outline),
    }
    management(&mut out, outline, &template);
    out.add(&format!("\nclusters:\n  lab1:\n    template: {template}"));
    out.explain("    resourcePool: lab1", "a Proxmox pool for its VMs, which labform creates");
    if let Some(range) = &outline.vmid_range {
        out.explain(
            &format!("    vmidRange: {}-{}", range.start(), range.end()),
            "free now; leave them to its machines",
        );
    }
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
    if outline.bake.is_none() {
        out.explain("  # credentialsSecret: capmox", "needed after `labform providers install`");
    }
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
        out.add("    # Or have labform bake it from a stock cloud image:");
        out.add("    # bake: {image: {url: \"https://example.org/debian.qcow2\", sha512: ..., storage: local}}");
    }
}

fn baked(out: &mut Lines, outline: &Outline, Bake { image, storage, .. }: &Bake) {
    out.explain("    vmids:", "free now; labform bakes a template on each");
    for host in outline.nodes.iter().take(if outline.shared { 1 } else { usize::MAX }) {
        out.add(&format!("      {}: {}", word(&host.name), host.vmid));
    }
    if outline.shared {
        out.explain("    shared: true", "it is on shared storage, and serves every node");
    }
    out.add("    bake:");
    out.explain("      image:", "Debian 13, with the checksum that its publisher lists");
    out.guess(
        &format!("        url: {}", word(&image.url)),
        image.sha512.is_some(),
        "the newest dated folder for BUILD",
    );
    match &image.sha512 {
        Some(sum) => out.add(&format!("        sha512: {}", word(sum))),
        None => out.explain("        sha512: FILL_IN", "CHECK: that file's line in SHA512SUMS, in the same folder"),
    }
    out.explain(&format!("        storage: {}", word(storage)), "where it is downloaded to");
    out.explain("      # packages: [open-iscsi, nfs-common]", "more for every machine");
}

/// Who has a template may well have a cluster too, so there it is a comment.
fn management(out: &mut Lines, outline: &Outline, template: &str) {
    let (Management { vmid, memory_gib, lacking_gib }, Some(host)) = (&outline.management, outline.nodes.first())
    else {
        return;
    };
    let Network { bridge, subnet, gateway, management: address, gateway_is_known, .. } = &outline.network;
    let (mark, is_comment) = if outline.bake.is_some() { ("", false) } else { ("# ", true) };
    out.add("");
    let about = if is_comment {
        "with no cluster of your own, uncomment this and run `labform up`"
    } else {
        "the VM that runs Cluster API"
    };
    out.explain(&format!("{mark}management:"), about);
    let mut add =
        |line: &str, is_known: bool, what: &str| out.guess(&format!("{mark}  {line}"), is_known || is_comment, what);
    for line in [format!("node: {}", word(&host.name)), format!("vmid: {vmid}"), format!("template: {template}")] {
        add(&line, true, "");
    }
    let shortage = format!("{} lacks {lacking_gib} GiB for this, two machines and a rollout", host.name);
    add(&format!("memory: {memory_gib}Gi"), *lacking_gib == 0, &shortage);
    for line in [format!("disk: {}Gi", outline.disk_gib), "network:".to_owned(), format!("  bridge: {}", word(bridge))]
    {
        add(&line, true, "");
    }
    add(&format!("  address: {address}/{}", subnet.prefix_len()), false, "unused, and outside DHCP");
    add(&format!("  gateway: {gateway}"), *gateway_is_known, "the router");
    add(&format!("  dns: [{gateway}]"), false, "your name server");
    if let Some((pods, services)) = outline.network.other_ranges() {
        add(&format!("pods: {pods}"), true, "");
        add(&format!("services: {services}"), true, "");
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
        format!("{indent}cores: 2\n{indent}memory: {}Gi\n{indent}disk: {}Gi", outline.memory_gib, outline.disk_gib)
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
