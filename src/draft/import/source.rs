//! The live objects that make up the cluster, and the reasons why some cannot be imported.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Request, secrets, texts};
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;
use crate::base::text::list;
use crate::base::version::Version;
use crate::model::capi::template_references;
use crate::model::host_list::HostList;
use crate::model::kind::Kind;
use crate::model::live::LiveObject;
use crate::model::marks;
use crate::model::proxmox::Observation;

pub struct Source<'a> {
    pub request: Request<'a>,
    pub path: Path,
    pub cluster: &'a LiveObject,
    pub infrastructure: &'a LiveObject,
    pub control_plane: Group<'a>,
    pub workers: Vec<Group<'a>>,
    /// The MachineDeployments that stay unmanaged, each with the reason.
    pub left_out: Vec<(String, String)>,
}

/// A MachineDeployment or the control plane, with what its machines are made from.
pub struct Group<'a> {
    pub object: &'a LiveObject,
    /// The spec of its VMs.
    pub vm: &'a Value,
    /// Its kubeadm configuration.
    pub config: &'a Value,
    pub version: Version,
    /// The node and the VMID of its VM template.
    pub source_node: String,
    pub vmid: u32,
    /// Where CAPMOX may put its VMs.
    pub nodes: BTreeSet<String>,
    /// Of a control plane that labform spreads. `source_node` and `vmid` are then those of its first host.
    pub spread: Option<HostList>,
}

impl<'a> Source<'a> {
    pub fn find(request: Request<'a>) -> Result<Self, Diagnostic> {
        let Request { live, cluster: key, .. } = request;
        let cluster = find_cluster(request)?;
        let refuse = |reason: String, fix: &str| refusal(&key.name, &reason, fix);
        if !cluster.body["spec"]["topology"].is_null() {
            let fix = "its topology controller owns the objects, and would undo every change";
            return Err(refuse("it is built from a ClusterClass".into(), fix));
        }
        if cluster.is_terminating() {
            return Err(refuse("it is being deleted".into(), "there will be nothing to adopt"));
        }
        let part = |field: &str, kind: Kind| {
            let reference = &cluster.body["spec"][field];
            let name = reference["name"].as_str().filter(|_| reference["kind"] == kind.name()).ok_or_else(|| {
                refuse(format!("its {field} names no {kind}"), "labform adopts clusters of CAPMOX and kubeadm only")
            })?;
            let missing = || refuse(format!("its {kind} {name} does not exist"), "restore it, and import again");
            live.get(&key.sibling(kind, name)).present().ok_or_else(missing)
        };
        let infrastructure = part("infrastructureRef", Kind::ProxmoxCluster)?;
        if infrastructure.key.name != key.name {
            let reason = format!("its ProxmoxCluster has another name, {}", infrastructure.key.name);
            return Err(refuse(reason, "a manifest gives both one name, and has no key for another"));
        }
        let control_plane = Group::of(request, infrastructure, part("controlPlaneRef", Kind::KubeadmControlPlane)?)
            .map_err(|reason| refuse(format!("its control plane {reason}"), "mend that, and import again"))?;

        let path = Path::parse("clusters").join(&key.name);
        let (workers, left_out) = Default::default();
        let mut source = Self { request, path, cluster, infrastructure, control_plane, workers, left_out };
        for object in source.of_cluster(Kind::MachineDeployment) {
            if object.annotation(marks::HANDOVER).is_some() {
                return Err(refuse(format!("{} is in a handover", object.key), "let `labform apply` finish it first"));
            }
            match Group::of(request, infrastructure, object).and_then(|group| source.check_version(group)) {
                Ok(group) => source.workers.push(group),
                Err(reason) => source.left_out.push((object.key.name.clone(), format!("it {reason}"))),
            }
        }
        Ok(source)
    }

    fn check_version(&self, group: Group<'a>) -> Result<Group<'a>, String> {
        let version = &group.version;
        if version.minor != self.control_plane.version.minor {
            return Err(format!("runs {version}, and the control plane {}", self.control_plane.version));
        }
        match self.groups().find(|other| other.vmid == group.vmid && other.version != *version) {
            Some(other) => Err(format!("takes {version} from VMID {}, and {} another", group.vmid, other.object.key)),
            None => Ok(group),
        }
    }

    pub fn leave_out(&mut self, names: &[String], reason: &str) {
        self.workers.retain(|group| !names.contains(&group.object.key.name));
        self.left_out.extend(names.iter().map(|name| (name.clone(), reason.to_owned())));
    }

    /// Why the manifest's own checks allow no file for this cluster.
    pub fn unsupported(&self, error: &Diagnostic) -> Diagnostic {
        let reason = format!("at `{}`, {}", error.path, secrets::without_credentials(&error.message));
        refusal(self.name(), &reason, "a manifest cannot say this: change it in the cluster, and import again")
    }

    pub fn name(&self) -> &'a str {
        &self.cluster.key.name
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group<'a>> + Clone {
        std::iter::once(&self.control_plane).chain(&self.workers)
    }

    pub fn is_ours(&self, object: &LiveObject) -> bool {
        object.belongs_to(self.request.lab)
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&'a LiveObject> {
        self.request.live.get(&self.cluster.key.sibling(kind, name)).present()
    }

    /// The objects of a kind that name this cluster.
    pub fn of_cluster(&self, kind: Kind) -> Vec<&'a LiveObject> {
        self.request.live.all(kind).filter(|object| object.text("/spec/clusterName") == Some(self.name())).collect()
    }

    pub fn proxmox(&self) -> Option<&'a Observation> {
        self.request.live.proxmox.observed()
    }
}

/// The add-ons of a kind that are installed in the cluster.
pub fn installed<'a>(source: &Source<'a>, kind: Kind) -> impl Iterator<Item = &'a LiveObject> + use<'a> {
    let cluster = source.cluster;
    source.request.live.all(kind).filter(move |addon| addon.selects(cluster))
}

/// The chart that labform made from the key at this path below the cluster.
pub fn chart_of<'a>(source: &Source<'a>, key: &[&str]) -> Option<&'a LiveObject> {
    let path = key.iter().fold(source.path.clone(), |path, segment| path.join(segment));
    installed(source, Kind::HelmChartProxy).find(|chart| chart.recorded_path().as_ref() == Some(&path))
}

pub fn has_our_cni(source: &Source) -> bool {
    chart_of(source, &["network", "cni"]).is_some()
}

fn refusal(cluster: &str, reason: &str, fix: &str) -> Diagnostic {
    Diagnostic::error("import-refused", &Path::root(), format!("{cluster} cannot be imported: {reason}")).with_fix(fix)
}

fn find_cluster(Request { live, cluster: key, .. }: Request<'_>) -> Result<&LiveObject, Diagnostic> {
    // What was not seen would be left out of the file, or made a second time.
    let needed = Kind::MANAGED.into_iter().filter(|kind| kind.api().group.ends_with("cluster.x-k8s.io"));
    if let Some((kind, reason)) = needed.into_iter().find_map(|kind| Some((kind, live.failure(&[kind])?))) {
        let message = format!("cannot list the {kind} objects: {reason}");
        let fix = "check KUBECONFIG and --context; `labform doctor` tests the connection and the rights";
        return Err(Diagnostic::error("kubernetes-unreadable", &Path::root(), message).with_fix(fix));
    }
    live.get(key).present().ok_or_else(|| {
        let others: Vec<&str> = live.all(Kind::Cluster).map(|other| other.key.name.as_str()).collect();
        let fix = match others[..] {
            [] => "name its namespace with -n, and check that --context is the management cluster".to_owned(),
            _ => format!("it has {}", list(others)),
        };
        let message = format!("the namespace {} has no Cluster {}", key.namespace, key.name);
        Diagnostic::error("unknown-cluster", &Path::root(), message).with_fix(fix)
    })
}

impl<'a> Group<'a> {
    /// The error completes "it …".
    fn of(request: Request<'a>, infrastructure: &LiveObject, object: &'a LiveObject) -> Result<Self, String> {
        if object.is_terminating() {
            return Err("is being deleted".into());
        }
        let mut templates = Vec::new();
        for (kind, at) in template_references(object.key.kind) {
            let is_of_kind = object.text(&at.replace("/name", "/kind")) == Some(kind.name());
            let name = object.text(at).filter(|_| is_of_kind).ok_or_else(|| format!("has no {kind}"))?;
            let template = request.live.get(&object.key.sibling(*kind, name)).present();
            let template = template.filter(|template| !template.is_terminating());
            templates.push(&template.ok_or_else(|| format!("names the {kind} {name}, which is gone"))?.body);
        }
        let inner = |index: usize| templates.get(index).map(|body: &&'a Value| &body["spec"]["template"]["spec"]);
        let vm = inner(0).unwrap_or(&Value::Null);
        let version = object.text("/spec/version").or(object.text("/spec/template/spec/version"));
        let spread = templates.first().and_then(|template| HostList::of(template));
        let first_host =
            spread.as_ref().and_then(|list| list.hosts.first_key_value()).map(|(node, host)| (node.clone(), host.vmid));
        let (source_node, vmid) = first_host.map_or_else(|| vm_template(vm, request.live.proxmox.observed()), Ok)?;
        let lists = [&vm["allowedNodes"], &infrastructure.body["spec"]["allowedNodes"]];
        let listed = lists.into_iter().find(|nodes| texts(nodes).next().is_some());
        Ok(Self {
            object,
            vm,
            config: inner(1).unwrap_or(&object.body["spec"]["kubeadmConfigSpec"]),
            version: version.and_then(|text| text.parse().ok()).ok_or("states no Kubernetes version")?,
            nodes: match (&spread, listed) {
                (Some(list), _) => list.hosts.keys().cloned().collect(),
                (None, Some(nodes)) => texts(nodes).map(str::to_owned).collect(),
                // With no list at all, a VM stays on its template's node.
                (None, None) => [source_node.clone()].into(),
            },
            spread,
            source_node,
            vmid,
        })
    }

    pub fn name(&self) -> &'a str {
        &self.object.key.name
    }

    /// The node and the VMID of each VM template that it clones.
    pub fn sources(&self) -> Vec<(&String, u32)> {
        match &self.spread {
            Some(list) => list.hosts.iter().map(|(node, host)| (node, host.vmid)).collect(),
            None => vec![(&self.source_node, self.vmid)],
        }
    }

    /// Whether its machine template names nodes of its own.
    pub fn is_pinned(&self) -> bool {
        texts(&self.vm["allowedNodes"]).next().is_some()
    }

    pub fn only_node(&self) -> Option<&str> {
        self.nodes.first().filter(|_| self.nodes.len() == 1).map(String::as_str)
    }
}

fn vm_template(vm: &Value, proxmox: Option<&Observation>) -> Result<(String, u32), String> {
    let vmid = vm["templateID"].as_u64().and_then(|vmid| u32::try_from(vmid).ok());
    if let Some((node, vmid)) = vm["sourceNode"].as_str().zip(vmid) {
        return Ok((node.to_owned(), vmid));
    }
    let tags: BTreeSet<String> = texts(&vm["templateSelector"]["matchTags"]).map(str::to_lowercase).collect();
    if tags.is_empty() {
        return Err("names no VM template".into());
    }
    let seen = proxmox.filter(|seen| seen.guests.is_ok());
    let seen = seen.ok_or("picks its VM template by tags, so set PROXMOX_URL and a token to look it up")?;
    let selected = seen.selected_template(&vm["templateSelector"]).map(|(vmid, guest)| (guest.node.clone(), vmid));
    selected.ok_or_else(|| format!("picks its VM template by the tags {}, and not exactly one has them", list(&tags)))
}
