//! A cluster's pools as groups, each with its name, size, nodes and VM template.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::input::Text;
use super::spec::{self, Machines, NodeName};
use crate::base::address::AddressRange;
use crate::base::diagnostic::{Diagnostic, Findings};
use crate::base::path::Path;
use crate::base::text::{closest, list};
use crate::base::version::Version;
use crate::model::desired::{Addresses, Cluster, Group, Network, PoolNetwork, Size, TemplateSource};
use crate::model::host_list::{Host, HostList};
use crate::model::kind::{Kind, ObjectKey};
use crate::model::volumes::{DEFAULT_OWNER, Volumes};

pub fn autoscaler_name(cluster: &str) -> String {
    format!("{cluster}-autoscaler")
}

/// A group with an error is left out, and so is a cluster without its control plane.
pub fn cluster(lab: &spec::Lab, name: &str, cluster: &spec::Cluster, found: &mut Vec<Diagnostic>) -> Option<Cluster> {
    let path = Path::parse("clusters").join(name);
    let mut resolver = Resolver { lab, name, cluster, path: path.clone(), found };
    let control_plane = resolver.control_plane();
    let workers = cluster.pools.iter().flat_map(|(name, pool)| resolver.pool(name, pool)).collect();
    let network = &cluster.network;
    let at = path.join("network");
    let ipv6 =
        network.ipv6.as_ref().map(|ipv6| addresses(&at.join("ipv6"), ipv6.subnet, Some(ipv6.gateway), &ipv6.addresses));
    let ipv4 = addresses(&at, network.subnet, Some(network.gateway), &network.addresses);
    let mut load_balancer =
        network.load_balancer.as_ref().map(|balancer| balancer.addresses.clone()).unwrap_or_default();
    load_balancer.sort();
    let volumes = cluster.volumes.as_ref().map(|volumes| Volumes {
        path: path.join("volumes"),
        owner: volumes.owner(),
        classes: volumes.classes.iter().map(|(name, storage)| (name.clone(), storage.to_string())).collect(),
    });
    Some(Cluster {
        name: name.to_owned(),
        network: Network { bridge: network.bridge.to_string(), ipv4, ipv6, load_balancer },
        volumes,
        pool_networks: pool_networks(lab, name, cluster, &path),
        path,
        endpoint: cluster.control_plane.endpoint,
        vmid_range: cluster.vmid_range.as_ref().map(|range| range.0.clone()),
        start_on_boot: cluster.starts_on_boot(),
        states_renewal: cluster.control_plane.renew_certificates_before.is_some(),
        control_plane: control_plane?,
        workers,
    })
}

fn addresses(owner: &Path, subnet: IpNet, gateway: Option<IpAddr>, listed: &[AddressRange]) -> Addresses {
    let mut ranges = listed.to_vec();
    ranges.sort();
    Addresses { path: owner.join("addresses"), subnet: subnet.trunc(), gateway, ranges }
}

fn pool_networks(lab: &spec::Lab, name: &str, cluster: &spec::Cluster, path: &Path) -> Vec<PoolNetwork> {
    let mut all = Vec::new();
    for (pool, spec) in cluster.pools.iter() {
        for (i, network) in spec.networks.iter().enumerate() {
            let path = path.join("pools").join(pool).join("networks").join(i);
            // Machine templates hold this name, so it leaves out the addresses: changing those replaces no machine.
            // The dots keep the names of two clusters apart.
            let subnet = network.subnet.network().to_string().replace(['.', ':'], "-");
            let name = format!("{name}.{pool}.net-{subnet}-{}", network.subnet.prefix_len());
            all.push(PoolNetwork {
                key: ObjectKey::new(Kind::IpPool, lab.namespace(), &name),
                pool: pool.clone(),
                bridge: network.bridge.to_string(),
                addresses: addresses(&path, network.subnet, None, &network.addresses),
                path,
            });
        }
    }
    all
}

/// The error for a name that is not among those declared under `section`.
pub fn unknown_reference<'a>(
    path: &Path,
    name: &str,
    section: &str,
    declared: impl Iterator<Item = &'a String> + Clone,
) -> Diagnostic {
    let fix = match closest(name, declared.clone().map(String::as_str)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if declared.clone().next().is_none() => format!("declare it under `{section}`"),
        None => format!("declare it there, or name one of {}", list(declared)),
    };
    Diagnostic::error("unknown-reference", path, format!("`{name}` is not under `{section}`")).with_fix(fix)
}

struct Resolver<'a> {
    lab: &'a spec::Lab,
    name: &'a str,
    cluster: &'a spec::Cluster,
    path: Path,
    found: &'a mut Vec<Diagnostic>,
}

#[derive(Clone, Copy)]
struct NamedTemplate<'a> {
    name: &'a str,
    spec: &'a spec::Template,
}

/// What a group asks for, before it is placed.
struct Request<'a> {
    key: ObjectKey,
    path: Path,
    pool: Option<&'a str>,
    template: NamedTemplate<'a>,
    /// Each with the place that names it.
    nodes: Vec<(&'a str, Path)>,
    size: Size,
    cores: u32,
    memory: spec::Mebibytes,
    disk: spec::Mebibytes,
    surge: u32,
}

impl<'a> Resolver<'a> {
    fn refuse<T>(&mut self, code: &'static str, path: &Path, message: String, fix: impl Into<String>) -> Option<T> {
        self.found.error(code, path, message, fix);
        None
    }

    fn key(&self, kind: Kind, stated: Option<&str>, suffix: &str) -> ObjectKey {
        let ours = format!("{}-{}", self.name, suffix.to_ascii_lowercase());
        ObjectKey::new(kind, self.lab.namespace(), stated.unwrap_or(&ours))
    }

    fn template(&mut self, name: &'a str, path: &Path) -> Option<NamedTemplate<'a>> {
        let spec = self.lab.templates.get(name);
        if spec.is_none() {
            self.found.add(unknown_reference(&path.join("template"), name, "templates", self.lab.templates.keys()));
        }
        Some(NamedTemplate { name, spec: spec? })
    }

    fn control_plane(&mut self) -> Option<Group> {
        let spec = &self.cluster.control_plane;
        let path = self.path.join("controlPlane");
        let template = self.template(&self.cluster.template, &self.path.clone())?;
        self.place(Request {
            key: self.key(Kind::KubeadmControlPlane, spec.object_name.as_deref(), "control-plane"),
            nodes: listed(&spec.nodes, &path),
            path,
            pool: None,
            template,
            size: Size::Fixed(spec.replicas.map_or(1, |replicas| replicas.0)),
            cores: spec.cores.value.0,
            memory: spec.memory.value,
            disk: spec.disk.value,
            surge: 1,
        })
    }

    fn pool(&mut self, name: &'a str, pool: &'a spec::Pool) -> Vec<Group> {
        if self.found.is_full() {
            return Vec::new();
        }
        let path = self.path.join("pools").join(name);
        let template = match &pool.template {
            Some(own) => self.template(own, &path),
            None => self
                .lab
                .templates
                .get(&*self.cluster.template)
                .map(|spec| NamedTemplate { name: &self.cluster.template, spec }),
        };
        let group = |resolver: &mut Self, key, path, nodes, size: Option<Size>| {
            let size = size?;
            let surge = if pool.is_on_delete() { 0 } else { pool.max_surge().of(size.max()) };
            let (memory, disk) = (pool.memory.value, pool.disk.value);
            resolver.place(Request {
                key,
                path,
                pool: Some(name),
                template: template?,
                cores: pool.cores.value.0,
                nodes,
                size,
                memory,
                disk,
                surge,
            })
        };
        if pool.per_node.is_empty() {
            let key = self.key(Kind::MachineDeployment, pool.object_name.as_deref(), name);
            let size = self.size(&path, pool.replicas, pool.min, pool.max);
            return group(self, key, path.clone(), listed(&pool.nodes, &path), size).into_iter().collect();
        }
        let stated = [
            ("replicas", pool.replicas.is_some()),
            ("min", pool.min.is_some()),
            ("max", pool.max.is_some()),
            ("nodes", !pool.nodes.is_empty()),
            ("objectName", pool.object_name.is_some()),
        ];
        for (key, _) in stated.into_iter().filter(|stated| stated.1) {
            let fix = if key == "nodes" {
                "remove it: `perNode` names the nodes"
            } else {
                "move it into each entry of `perNode`"
            };
            self.refuse::<()>(
                "conflicting-keys",
                &path.join(key),
                format!("a pool with `perNode` has no `{key}` of its own"),
                fix,
            );
        }
        let entries = pool.per_node.iter().filter_map(|(node, entry)| {
            let path = path.join("perNode").join(node);
            let key = self.key(Kind::MachineDeployment, entry.object_name.as_deref(), &format!("{name}-{node}"));
            let size = self.size(&path, entry.replicas, entry.min, entry.max);
            group(self, key, path.clone(), vec![(node.as_str(), path)], size)
        });
        entries.collect()
    }

    fn size(
        &mut self,
        path: &Path,
        replicas: Option<Machines>,
        min: Option<Machines>,
        max: Option<Machines>,
    ) -> Option<Size> {
        const CHOICE: &str = "give `replicas` for a fixed size, or `max` (and `min`) for the autoscaler";
        match (replicas, min.map(|min| min.0), max.map(|max| max.0)) {
            (Some(replicas), None, None) => Some(Size::Fixed(replicas.0)),
            (Some(_), ..) => self.refuse(
                "conflicting-keys",
                &path.join("replicas"),
                "a group is fixed or autoscaled, not both".into(),
                CHOICE,
            ),
            (None, _, None) => self.refuse("missing-key", path, format!("`{path}` has no size"), CHOICE),
            (None, Some(min), Some(max)) if min > max => {
                let message = format!("`min` is {min}, which is more than the `max` of {max}");
                self.refuse("min-above-max", &path.join("min"), message, "lower `min` or raise `max`")
            }
            (None, min, Some(max)) => Some(Size::Autoscaled { min: min.unwrap_or(0), max }),
        }
    }

    fn place(&mut self, request: Request<'a>) -> Option<Group> {
        let lab = self.lab;
        let declared = lab.nodes().map(|(name, _)| name);
        let unknown: Vec<_> = request.nodes.iter().filter(|(node, _)| lab.node(node).is_none()).collect();
        self.found
            .add_all(unknown.iter().map(|(node, at)| unknown_reference(at, node, "proxmox.nodes", declared.clone())));
        // A lab without nodes has its own error.
        if !unknown.is_empty() || declared.clone().next().is_none() || self.found.is_full() {
            return None;
        }
        let template = request.template;
        let stated: BTreeSet<&str> = request.nodes.iter().map(|(node, _)| *node).collect();
        let mut nodes: Vec<String> = if stated.is_empty() {
            declared.cloned().collect()
        } else {
            stated.iter().map(|node| (*node).to_owned()).collect()
        };
        let is_in_service = |node: &String| lab.node(node).is_some_and(spec::ProxmoxNode::is_in_service);
        let is_lost = |node: &String| lab.node(node).is_some_and(spec::ProxmoxNode::is_lost);
        let version = lab.version_of(template.spec)?.clone();
        let is_spread = request.pool.is_none() && stated.len() > 1 && !template.spec.is_shared();
        let spread = if is_spread { Some(self.host_list(&nodes, &version, &request)?) } else { None };
        // CAPMOX places no machine while any of the nodes that it may choose is down.
        if (template.spec.is_shared() || is_spread) && !nodes.iter().all(is_lost) {
            nodes.retain(|node| !is_lost(node));
        }
        // The ProxmoxCluster places these, and leaves out nodes in maintenance.
        if stated.is_empty() && template.spec.is_shared() && nodes.iter().any(is_in_service) {
            nodes.retain(is_in_service);
        }
        let (source_node, vmid) = match &nodes[..] {
            _ if template.spec.is_shared() => {
                template.spec.vmids.first_key_value().map(|(node, vmid)| (node, vmid.0))?
            }
            [node, others @ ..] if others.is_empty() || is_spread => (
                node,
                template.spec.vmids.get(node).map(|vmid| vmid.0).or_else(|| self.no_copy_on(node, &nodes, &request))?,
            ),
            _ => return self.no_single_node(&nodes, &request),
        };
        // Use the storage of the template's node, so that adding a node changes no machine template.
        let storage_nodes = if stated.is_empty() || is_spread { std::slice::from_ref(source_node) } else { &nodes[..] };
        let storages: BTreeSet<&str> =
            storage_nodes.iter().filter_map(|node| Some(&*lab.node(node)?.storage)).collect();
        if storages.len() > 1 {
            let message = format!("one group has one storage, but its nodes use {}", list(&storages));
            return self.refuse(
                "placement",
                &request.path.join("nodes"),
                message,
                "give these nodes the same shared storage",
            );
        }
        let is_evacuated = request.pool.is_some()
            && (nodes.iter().all(is_lost) || matches!(&nodes[..], [node] if !is_in_service(node)));
        let size = match request.size {
            Size::Fixed(_) if is_evacuated => Size::Fixed(0),
            Size::Autoscaled { .. } if is_evacuated => Size::Autoscaled { min: 0, max: 0 },
            size => size,
        };
        let pool = request.pool.and_then(|name| self.cluster.pools.get(name));
        Some(Group {
            request: Default::default(),
            is_evacuated,
            after: pool.iter().flat_map(|pool| &pool.after).map(ToString::to_string).collect(),
            renamed_from: pool.and_then(|pool| pool.renamed_from.as_deref()).map(str::to_owned),
            key: request.key,
            path: request.path,
            pool: request.pool.map(str::to_owned),
            size,
            cores: request.cores.into(),
            memory_mib: request.memory.0,
            disk_gib: request.disk.0 / 1024,
            storage: (*storages.first()?).to_owned(),
            source: TemplateSource { template: template.name.to_owned(), node: source_node.clone(), vmid },
            is_pinned: !stated.is_empty() || !template.spec.is_shared(),
            nodes,
            spread,
            version,
            surge: if size.max() == 0 { 0 } else { request.surge },
        })
    }

    fn host_list(&mut self, nodes: &[String], version: &Version, request: &Request) -> Option<HostList> {
        let (lab, vmids) = (self.lab, &request.template.spec.vmids);
        if let Some(node) = nodes.iter().find(|node| !vmids.contains_key(*node)) {
            return self.no_copy_on(node, nodes, request);
        }
        let host =
            |node: &String| Some(Host { vmid: vmids.get(node)?.0, storage: lab.node(node)?.storage.to_string() });
        let hosts = nodes.iter().filter_map(|node| Some((node.clone(), host(node)?))).collect();
        Some(HostList { kubernetes: version.to_string(), hosts })
    }

    /// `node` is the first of `nodes` that lacks a copy.
    fn no_copy_on<T>(&mut self, node: &str, nodes: &[String], request: &Request) -> Option<T> {
        let name = request.template.name;
        let message =
            format!("template `{name}` has no VMID on {node}, and local storage needs a template on each node");
        let fix = self.lines_for_copies(request.template, nodes);
        let at = request.nodes.iter().find(|(listed, _)| *listed == node).map_or(&request.path, |(_, at)| at);
        self.refuse("template-not-on-node", at, message, fix)
    }

    fn no_single_node<T>(&mut self, nodes: &[String], request: &Request) -> Option<T> {
        let message = format!(
            "`{}` could run on {}, but local storage needs a template and a group on each node",
            request.path,
            list(nodes)
        );
        let suggested = nodes.iter().find(|node| request.template.spec.vmids.contains_key(*node)).unwrap_or(&nodes[0]);
        let mut fix = format!("keep it on one node with `nodes: [{suggested}]`");
        if request.pool.is_some() {
            fix += ", or replace its size with:\n  perNode:";
            let share = |total: u32, i: usize| (total as usize + nodes.len() - 1 - i) / nodes.len();
            for (i, node) in nodes.iter().enumerate() {
                fix += &match request.size {
                    Size::Fixed(replicas) => format!("\n    {node}: {{replicas: {}}}", share(replicas, i)),
                    Size::Autoscaled { min, max } => {
                        format!("\n    {node}: {{min: {}, max: {}}}", share(min, i), share(max, i))
                    }
                };
            }
        } else {
            fix += &format!(", or have labform spread it with `nodes: [{}]`", nodes.join(", "));
        }
        if nodes.iter().any(|node| !request.template.spec.vmids.contains_key(node)) {
            fix += &format!("\nand {}", self.lines_for_copies(request.template, nodes));
        }
        self.refuse("placement", &request.path.join("nodes"), message, fix)
    }

    /// The lines that give a template a VMID on each of these nodes, using VMIDs that the manifest leaves free.
    fn lines_for_copies(&self, template: NamedTemplate, nodes: &[String]) -> String {
        let owners = self.lab.clusters.values().filter_map(|cluster| Some(cluster.volumes.as_ref()?.owner()));
        let listed = self.lab.templates.values().flat_map(|other| other.vmids.values()).map(|vmid| vmid.0);
        let taken: BTreeSet<u32> = listed.chain(owners).chain([DEFAULT_OWNER]).collect();
        let is_free = |vmid: &u32| {
            !taken.contains(vmid)
                && !self.lab.clusters.values().filter_map(|c| c.vmid_range.as_ref()).any(|range| range.0.contains(vmid))
        };
        let existing = &template.spec.vmids;
        let first = existing.values().next().map_or(0, |vmid| vmid.0);
        let free = (9000 + first % 1000..1_000_000).filter(is_free);
        let added = nodes.iter().filter(|node| !existing.contains_key(*node)).zip(free);
        let vmids: Vec<_> = existing
            .iter()
            .map(|(node, vmid)| (node, vmid.0))
            .chain(added)
            .map(|(node, id)| format!("{node}: {id}"))
            .collect();
        let mut lines = format!("under `templates.{}`, write:\n  vmids: {{{}}}", template.name, vmids.join(", "));
        let is_ours = template.spec.copy_from.is_some() || template.spec.is_made();
        if let Some(source) = existing.keys().next().filter(|_| !is_ours) {
            lines += &format!("\n  copyFrom: {source}");
        }
        lines
    }
}

fn listed<'a>(nodes: &'a [Text<NodeName>], owner: &Path) -> Vec<(&'a str, Path)> {
    nodes.iter().enumerate().map(|(i, node)| (&**node, owner.join("nodes").join(i))).collect()
}
