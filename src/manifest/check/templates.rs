//! Templates, and the VMIDs that templates and clusters claim.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Findings, bake, variants, volumes};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::manifest::resolve::unknown_reference;
use crate::manifest::spec;
use crate::model::compatibility::NEWEST_KUBERNETES;

/// kube-vip's start-up fix needs the `super-admin.conf` of 1.29, and the autoscaler's v1beta2 support starts at 1.30.
const OLDEST_MINOR: u32 = 30;

pub fn check(lab: &spec::Lab, found: &mut Vec<Diagnostic>) {
    if lab.nodes().next().is_none() && !(lab.clusters.is_empty() && lab.templates.is_empty()) {
        let fix = "add them:\n  proxmox:\n    nodes:\n      pve1: {storage: local-lvm}";
        found.error("missing-key", &Path::parse("proxmox.nodes"), "the lab has no Proxmox nodes to run on", fix);
        return;
    }
    for (name, template) in lab.templates.iter() {
        let path = Path::parse("templates").join(name);
        check_version(template, &path, found);
        check_template(lab, template, &path, found);
        bake::check(lab, template, &path, found);
        variants::check(lab, name, template, &path, found);
    }
    check_vmids(lab, found);
}

fn check_version(template: &spec::Template, path: &Path, found: &mut Vec<Diagnostic>) {
    // A variant has the version of its base.
    if template.from.is_some() {
        return;
    }
    let Some(version) = &template.kubernetes else {
        let fix = "add it, such as `kubernetes: v1.35.2`; or, for a variant, name its base in `from`";
        return found.error("missing-key", path, format!("`{path}` lacks `kubernetes`"), fix);
    };
    if version.major != 1 || version.minor < OLDEST_MINOR {
        let (message, fix) =
            (format!("Kubernetes {version} is not supported"), format!("use v1.{OLDEST_MINOR} or newer"));
        found.error("unsupported-version", &path.join("kubernetes"), message, fix);
    } else if version.minor > NEWEST_KUBERNETES {
        let message =
            format!("labform knows no Cluster API and CAPMOX that are tested together with Kubernetes {version}");
        let fix = format!("use v1.{NEWEST_KUBERNETES}, or check that your Cluster API and CAPMOX support it");
        found.warning("untested-version", &path.join("kubernetes"), message, fix);
    }
}

fn check_template(lab: &spec::Lab, template: &spec::Template, path: &Path, found: &mut Vec<Diagnostic>) {
    if template.vmids.is_empty() {
        found.error(
            "missing-key",
            path,
            format!("`{path}` lacks `vmids`"),
            "add its VMID on each node, such as `vmids: {pve1: 101}`",
        );
    }
    let declared = lab.nodes().map(|(name, _)| name);
    let unknown = template.vmids.keys().filter(|node| lab.node(node).is_none());
    found.add_all(
        unknown.map(|node| unknown_reference(&path.join("vmids").join(node), node, "proxmox.nodes", declared.clone())),
    );
    if let Some(source) = template.copy_from.as_ref().filter(|_| template.from.is_none()) {
        let at = path.join("copyFrom");
        if template.image.is_some() {
            found.error(
                "conflicting-keys",
                &at,
                "a template is copied or built, not both",
                "remove `copyFrom` or `image`",
            );
        } else if template.is_shared() {
            found.error("conflicting-keys", &at, "a shared template needs no copies", "remove `copyFrom` or `shared`");
        } else if !template.vmids.contains_key(&**source) {
            found.add(unknown_reference(&at, source, &path.join("vmids").to_string(), template.vmids.keys()));
        }
    }
    if template.is_shared() && template.vmids.len() > 1 {
        found.error(
            "conflicting-keys",
            &path.join("vmids"),
            "a shared template has one VMID",
            "keep only the node that holds it",
        );
    }
}

fn check_vmids(lab: &spec::Lab, found: &mut Vec<Diagnostic>) {
    let mut templates: BTreeMap<u32, Path> = BTreeMap::new();
    let listed = lab.templates.iter().flat_map(|(name, template)| {
        let path = Path::parse("templates").join(name).join("vmids");
        template.vmids.iter().map(move |(node, vmid)| (vmid.0, path.join(node)))
    });
    let management = lab.management.iter().map(|management| (management.vmid.0, Path::parse("management.vmid")));
    for (vmid, path) in listed.chain(management) {
        if let Some(other) = templates.insert(vmid, path.clone()) {
            let fix = "a VMID is unique across all Proxmox nodes: pick a free one";
            found.error("vmid-overlap", &path, format!("VMID {vmid} is also `{other}`"), fix);
        }
    }
    volumes::check_owners(lab, &templates, found);
    let mut ranges: Vec<(&RangeInclusive<u32>, Path)> = Vec::new();
    for (name, cluster) in lab.clusters.iter() {
        let Some(spec::VmidRange(range)) = &cluster.vmid_range else { continue };
        let path = Path::parse("clusters").join(name).join("vmidRange");
        if let Some((vmid, template)) = templates.range(range.clone()).next() {
            let message = format!("this range holds VMID {vmid}, which is `{template}`");
            found.error("vmid-overlap", &path, message, "keep templates and the management VM out of the range");
        }
        if let Some((_, other)) =
            ranges.iter().find(|(other, _)| other.start() <= range.end() && range.start() <= other.end())
        {
            let fix = "give each cluster its own range: CAPMOX deletes VMs by VMID alone";
            found.error("vmid-overlap", &path, format!("this range overlaps `{other}`"), fix);
        }
        ranges.push((range, path));
    }
}
