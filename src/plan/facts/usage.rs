//! Who clones which VMID: the live machine templates, and those that the manifest asks for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use crate::base::json::follow;
use crate::model::abandoned::AbandonedVm;
use crate::model::desired::{Desired, Group};
use crate::model::host_list::cloned_vmids;
use crate::model::kind::{Kind, ObjectKey};
use crate::model::live::{Known, Listing, Live, LiveObject};
use crate::model::{capi, marks};

pub struct Usage<'a> {
    desired: &'a Desired,
    /// Why the live machine templates may not be all that there are.
    unknown_reason: Option<String>,
    /// Whether the machine templates of every namespace were read. Any of them may clone a VMID.
    pub sees_all_namespaces: bool,
    objects: HashMap<&'a ObjectKey, &'a Value>,
    named: BTreeMap<u32, Vec<&'a LiveObject>>,
    /// The versions that the live users of each machine template state.
    versions: HashMap<ObjectKey, Vec<&'a str>>,
}

/// What a group's machines expect of their template. Patches may have changed either.
pub struct Expectations<'a> {
    pub boot_disk: &'a str,
    pub agent: bool,
}

impl Default for Expectations<'_> {
    fn default() -> Self {
        Self { boot_disk: "scsi0", agent: true }
    }
}

/// The machine template and the version that a control plane, MachineDeployment or MachineSet states.
fn machines_of<'a>(key: &ObjectKey, body: &'a Value) -> Option<(ObjectKey, &'a str)> {
    let (name, version) = if key.kind == Kind::KubeadmControlPlane {
        (capi::CONTROL_PLANE_INFRASTRUCTURE_REF, "/spec/version")
    } else {
        (capi::INFRASTRUCTURE_REF, "/spec/template/spec/version")
    };
    Some((key.sibling(Kind::ProxmoxMachineTemplate, follow(body, name)?.as_str()?), follow(body, version)?.as_str()?))
}

/// With the wrong context, the list of machine templates is empty and true, and says nothing about the lab.
fn unknown_reason(lab: &str, live: &Live) -> Option<String> {
    if let Some(reason) = live.failure(&[Kind::ProxmoxMachineTemplate, Kind::Cluster]) {
        return Some(reason.to_owned());
    }
    let prefix = marks::vm_tag(lab, "");
    // An abandoned VM outlives its cluster, and its record shows that this is the right context.
    let abandoned = AbandonedVm::locations(live, lab);
    let guests = live.proxmox.observed()?.guests.iter().flatten();
    let guests = guests.filter(|(vmid, guest)| !abandoned.contains(&(**vmid, guest.node.clone())));
    let tagged: BTreeSet<&str> =
        guests.flat_map(|(_, guest)| &guest.tags).filter_map(|tag| tag.strip_prefix(&prefix)).collect();
    let is_here =
        |name: &str| live.all(Kind::Cluster).any(|cluster| cluster.key.name == name && cluster.belongs_to(lab));
    let stray = tagged.into_iter().find(|name| !is_here(name))?;
    Some(format!("cluster {stray} has VMs, and is not in this management cluster"))
}

impl<'a> Usage<'a> {
    pub fn new(desired: &'a Desired, live: &'a Live) -> Self {
        let mut named: BTreeMap<u32, Vec<&LiveObject>> = BTreeMap::new();
        for template in live.all(Kind::ProxmoxMachineTemplate) {
            for vmid in cloned_vmids(&template.body) {
                named.entry(vmid).or_default().push(template);
            }
        }
        let mut versions: HashMap<_, Vec<_>> = HashMap::new();
        let users = [Kind::KubeadmControlPlane, Kind::MachineDeployment, Kind::MachineSet].map(|kind| live.all(kind));
        for (template, version) in users.into_iter().flatten().filter_map(|user| machines_of(&user.key, &user.body)) {
            versions.entry(template).or_default().push(version);
        }
        let objects = desired.objects.iter().map(|object| (&object.key, &*object.body)).collect();
        let sees_all_namespaces =
            !matches!(live.listings.get(&Kind::ProxmoxMachineTemplate), Some(Listing::OwnNamespace(_)));
        Self {
            desired,
            sees_all_namespaces,
            unknown_reason: unknown_reason(&desired.lab, live),
            objects,
            named,
            versions,
        }
    }

    /// The live machine templates that name a VMID, whoever made them.
    pub fn naming(&self, vmid: u32) -> Known<&[&'a LiveObject]> {
        match &self.unknown_reason {
            Some(reason) => Err(format!("the machine templates are not known: {reason}")),
            None => Ok(self.named.get(&vmid).map_or(&[], Vec::as_slice)),
        }
    }

    /// Whether the manifest's machine templates name a VMID, which a patch can do without `templates`.
    pub fn is_wanted(&self, vmid: u32) -> bool {
        let templates = self.desired.objects.iter().filter(|object| object.key.kind == Kind::ProxmoxMachineTemplate);
        templates.flat_map(|object| cloned_vmids(&object.body)).any(|named| named == vmid)
    }

    pub fn groups_of(&self, vmid: u32) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.desired.groups().map(|(_, group)| group).filter(move |group| group.vmids().any(|own| own == vmid))
    }

    fn wanted_machines(&self, group: &Group) -> Option<(ObjectKey, &'a str)> {
        machines_of(&group.key, self.objects.get(&group.key)?)
    }

    pub fn expectations(&self, group: &Group) -> Expectations<'a> {
        let template = self.wanted_machines(group).and_then(|(key, _)| self.objects.get(&key).copied());
        let Some(spec) = template.map(|template| &template["spec"]["template"]["spec"]) else {
            return Expectations::default();
        };
        Expectations {
            boot_disk: spec["disks"]["bootVolume"]["disk"].as_str().unwrap_or(Expectations::default().boot_disk),
            agent: spec["checks"]["skipQemuGuestAgent"] != true,
        }
    }

    /// The version that live machines take from a VMID, if the manifest now claims another for it. One user that
    /// agrees with the manifest is enough: then the others were edited by hand, which is drift to repair.
    pub fn contradicting_version(&self, vmid: u32) -> Option<&'a str> {
        let stated = self.named.get(&vmid)?.iter().filter_map(|template| self.versions.get(&template.key));
        let versions: BTreeSet<&str> = stated.flatten().copied().collect();
        let wanted: BTreeSet<&str> =
            self.groups_of(vmid).filter_map(|group| Some(self.wanted_machines(group)?.1)).collect();
        versions.first().copied().filter(|_| !wanted.is_empty() && versions.is_disjoint(&wanted))
    }
}
