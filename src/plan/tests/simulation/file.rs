//! A manifest as data, so that edits can be combined.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use fastrand::Rng;

use crate::model::desired::Size;
use crate::plan::tests::world::{ATTACHED_NAMESPACE, ATTACHED_POOLS, AttachedForm};

pub const HOSTS: [&str; 3] = ["h1", "h2", "h3"];
/// Some labs have it. It never fails, and only a control plane uses it.
const SPARE_HOST: &str = "h4";
pub const CLUSTERS: [&str; 2] = ["c1", "c2"];
pub const ATTACHED: &str = "k";
const MOST_ADDRESSES: u32 = 60;

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    has_spare_host: bool,
    /// Then every plan is one of `up`.
    pub has_management: bool,
    pub in_maintenance: BTreeSet<&'static str>,
    pub lost: BTreeSet<&'static str>,
    pub templates: BTreeMap<u32, Template>,
    /// Whether the templates that a person makes have `onboot`.
    pub sources_start_on_boot: bool,
    pub clusters: BTreeMap<&'static str, Cluster>,
    /// The form of the cluster that can be attached, if the world has one.
    pub attached_form: Option<AttachedForm>,
    pub attached: BTreeMap<&'static str, (u32, u32)>,
    /// The name and the release of its add-on.
    pub attached_addon: Option<(&'static str, &'static str)>,
    /// Whether its owner runs an autoscaler.
    pub has_owners_autoscaler: bool,
    /// The tier of nodes that labform puts that one on.
    pub placement: Option<u8>,
    pub removed: BTreeSet<String>,
    /// Whether `removed` outlasts a truncation.
    lists_removed_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Template {
    pub minor: u32,
    /// Otherwise it is copied from the first host.
    pub is_built: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub template: u32,
    /// How many machines it has addresses for.
    pub addresses: u32,
    pub vmids: Option<u32>,
    pub control_plane_replicas: u32,
    pub control_plane_gib: u32,
    /// With more than one, labform places its machines.
    pub control_plane_hosts: BTreeSet<&'static str>,
    pub has_addon: bool,
    pub has_cni: bool,
    pub has_volumes: bool,
    /// How many addresses `loadBalancer` has.
    pub service_addresses: u32,
    /// The value in each file under `manifests`.
    pub files: BTreeMap<char, u32>,
    pub starts_on_boot: bool,
    /// The value of `renewCertificatesBefore`.
    pub renewal: Option<&'static str>,
    /// Whether pool `b` comes after pool `a`.
    pub is_staged: bool,
    /// By the letter that starts each name a pool ever has. The oracle follows renames by it.
    pub pools: BTreeMap<char, Pool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub renamed_from: Option<String>,
    pub memory_gib: u32,
    /// `maxSurge` and `maxUnavailable`.
    pub rollout: (u32, u32),
    pub replaces_on_delete: bool,
    pub has_network: bool,
    /// `maxInFlight` and `maxUnhealthy`.
    pub brake: Option<(u32, u32)>,
    /// Without it, there is one group.
    pub is_per_node: bool,
    pub groups: BTreeMap<&'static str, Size>,
}

pub fn random_size(rng: &mut Rng) -> Size {
    match rng.u8(..10) {
        0..2 => Size::Fixed(rng.u32(1..4)),
        2..7 => Size::Autoscaled { min: 0, max: rng.u32(2..7) },
        _ => {
            let (min, max) = random_bounds(rng);
            Size::Autoscaled { min, max }
        }
    }
}

pub fn random_bounds(rng: &mut Rng) -> (u32, u32) {
    let min = rng.u32(..3);
    (min, min + rng.u32(..4))
}

impl File {
    pub fn random(rng: &mut Rng) -> Self {
        let forms = [AttachedForm::Deployments, AttachedForm::Topology, AttachedForm::Rancher];
        let attached_form = forms.get(rng.usize(..9)).copied();
        let attached =
            attached_form.iter().flat_map(|_| ATTACHED_POOLS).map(|pool| (pool, (rng.u32(1..3), 5))).collect();
        let count = if rng.u8(..8) == 0 { 2 } else { 1 };
        let mut file = Self {
            has_spare_host: rng.u8(..4) == 0,
            has_management: rng.u8(..5) == 0,
            in_maintenance: BTreeSet::new(),
            lost: BTreeSet::new(),
            templates: [(0, Template { minor: 33, is_built: false })].into(),
            clusters: CLUSTERS[..count].iter().map(|name| (*name, Cluster::random(rng, 0))).collect(),
            sources_start_on_boot: rng.bool(),
            attached_form,
            attached,
            attached_addon: None,
            has_owners_autoscaler: attached_form.is_some() && rng.bool(),
            placement: None,
            removed: BTreeSet::new(),
            lists_removed_first: rng.bool(),
        };
        let hosts = file.hosts();
        if let Some(cluster) = file.clusters.values_mut().next().filter(|_| file.has_spare_host || rng.u8(..5) == 0) {
            cluster.addresses += 3 - cluster.control_plane_replicas;
            cluster.vmids = cluster.vmids.map(|count| count + 3 - cluster.control_plane_replicas);
            (cluster.control_plane_hosts, cluster.control_plane_replicas) = (hosts.into_iter().collect(), 3);
        }
        file
    }

    pub fn hosts(&self) -> Vec<&'static str> {
        HOSTS.into_iter().chain(self.has_spare_host.then_some(SPARE_HOST)).collect()
    }

    pub fn attached_pool_name(&self, pool: &str) -> String {
        match self.attached_form {
            Some(AttachedForm::Deployments) => format!("{ATTACHED}-{pool}"),
            _ => pool.to_owned(),
        }
    }

    pub fn make_room(&mut self) {
        self.clusters.values_mut().for_each(|cluster| (cluster.addresses, cluster.vmids) = (MOST_ADDRESSES, None));
    }

    /// A path may not be both declared and removed.
    pub fn unlist_declared(&mut self) {
        let mut declared = Vec::new();
        for (name, cluster) in &self.clusters {
            declared.push(format!("clusters.{name}"));
            declared.extend(cluster.has_addon.then(|| format!("clusters.{name}.addons.x")));
            let parts = [
                ("volumes", cluster.has_volumes),
                ("network.cni", cluster.has_cni),
                ("network.loadBalancer", cluster.service_addresses > 0),
            ];
            declared.extend(parts.iter().filter(|(_, has)| *has).map(|(part, _)| format!("clusters.{name}.{part}")));
            for pool in cluster.pools.values() {
                let path = format!("clusters.{name}.pools.{}", pool.name);
                declared.extend(pool.groups.keys().map(|host| format!("{path}.perNode.{host}")));
                declared.push(path);
            }
        }
        for pool in self.attached.keys() {
            let path = format!("attached.{ATTACHED}");
            declared.extend([format!("{path}.pools.{}", self.attached_pool_name(pool)), path]);
        }
        let addon = self.attached_addon.filter(|_| !self.attached.is_empty());
        declared.extend(addon.map(|(name, _)| format!("attached.{ATTACHED}.addons.{name}")));
        self.removed.retain(|path| !declared.contains(path));
    }
}

impl Cluster {
    pub fn random(rng: &mut Rng, template: u32) -> Self {
        let letters = if rng.u8(..4) == 0 { "ab" } else { "a" };
        let pools: BTreeMap<_, _> = letters.chars().map(|letter| (letter, Pool::random(rng, letter))).collect();
        let control_plane_replicas = if rng.u8(..8) == 0 { 3 } else { 1 };
        let sizes = pools.values().flat_map(|pool| pool.groups.values());
        let tight = control_plane_replicas + sizes.map(|size| size.max().min(3)).sum::<u32>() + rng.u32(..3);
        Self {
            template,
            addresses: if rng.u8(..4) == 0 { tight } else { MOST_ADDRESSES },
            vmids: (rng.u8(..8) == 0).then_some(tight),
            control_plane_replicas,
            control_plane_gib: 4,
            control_plane_hosts: [HOSTS[0]].into(),
            has_addon: rng.u8(..4) == 0,
            has_cni: false,
            has_volumes: false,
            service_addresses: 0,
            files: (rng.u8(..6) == 0).then_some(('a', 1)).into_iter().collect(),
            starts_on_boot: rng.u8(..4) > 0,
            renewal: (rng.u8(..3) == 0).then_some("false"),
            is_staged: rng.bool(),
            pools,
        }
    }
}

impl Pool {
    pub fn random(rng: &mut Rng, letter: char) -> Self {
        let count = [1, 1, 2, 2, 2, 3][rng.usize(..6)];
        let hosts = rng.choose_multiple(HOSTS, count);
        Self {
            name: format!("{letter}0"),
            renamed_from: None,
            memory_gib: 2,
            rollout: [(1, 0), (1, 0), (1, 0), (2, 0), (0, 1), (1, 1)][rng.usize(..6)],
            replaces_on_delete: rng.u8(..10) == 0,
            has_network: rng.u8(..4) == 0,
            brake: None,
            is_per_node: count > 1,
            groups: hosts.into_iter().map(|host| (host, random_size(rng))).collect(),
        }
    }
}

/// The VMID of a template on the host at this position.
pub fn template_vmid(template: u32, host: u32) -> u32 {
    9000 + 10 * template + host
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut removed = String::new();
        if !self.removed.is_empty() {
            writeln!(removed, "removed: [{}]", Vec::from_iter(self.removed.iter().cloned()).join(", "))?;
        }
        let (first, last) = if self.lists_removed_first { (&*removed, "") } else { ("", &*removed) };
        writeln!(f, "version: 1\nname: lab\n{first}proxmox:\n  nodes:")?;
        for host in self.hosts() {
            let [maintenance, lost] = [&self.in_maintenance, &self.lost].map(|hosts| hosts.contains(host));
            writeln!(f, "    {host}: {{storage: local-lvm, maintenance: {maintenance}, lost: {lost}}}")?;
        }
        writeln!(f, "templates:")?;
        for (id, Template { minor, is_built }) in &self.templates {
            let vmids = |hosts: usize, offset: u32| {
                let entries = self.hosts().into_iter().zip(0..).take(hosts);
                Vec::from_iter(entries.map(|(host, i)| format!("{host}: {}", template_vmid(*id, i) + offset)))
                    .join(", ")
            };
            let image =
                format!("image: {{url: 'https://example.org/{id}.qcow2', sha256: {:a<64}, storage: local}}", "");
            let origin = match is_built {
                true if self.has_management => format!("bake: {{{image}, packages: p{id}}}"),
                true => image,
                false => "copyFrom: h1".to_owned(),
            };
            let made = format!("kubernetes: v1.{minor}.2, {origin}");
            if id % 2 == 0 {
                writeln!(f, "  t{id}: {{vmids: {{{}}}, {made}}}", vmids(usize::MAX, 0))?;
                continue;
            }
            // Every other one is a variant, whose base is missing on one host.

            let hardware = "cpu: host, disks: [{size: 8Gi, mount: /data}], pci: nic";
            writeln!(f, "  b{id}: {{vmids: {{{}}}, {made}}}", vmids(2, 0))?;
            writeln!(f, "  t{id}: {{from: b{id}, vmids: {{{}}}, {hardware}}}", vmids(usize::MAX, 5))?;
        }
        if let Some(id) = self.templates.keys().next_back().filter(|_| self.has_management) {
            let network = "bridge: vmbr0, address: 192.0.2.250/24, gateway: 192.0.2.1, dns: 192.0.2.1";
            writeln!(f, "management: {{node: h1, vmid: 900, template: t{id}, network: {{{network}}}}}")?;
        }
        if !self.clusters.is_empty() {
            writeln!(f, "clusters:")?;
        }
        self.clusters.iter().try_for_each(|(name, cluster)| write_cluster(f, name, cluster))?;
        if !self.attached.is_empty() {
            writeln!(f, "attached:\n  {ATTACHED}:\n    namespace: {ATTACHED_NAMESPACE}")?;
            if self.attached_form == Some(AttachedForm::Rancher) {
                writeln!(f, "    rancher: {{configSecret: rancher}}")?;
            }
            match self.placement {
                Some(tier) => writeln!(f, "    autoscaler: {{existing: true, nodeSelector: {{tier: t{tier}}}}}")?,
                None if self.has_owners_autoscaler => writeln!(f, "    autoscaler: {{enabled: false}}")?,
                None => {}
            }
            writeln!(f, "    pools:")?;
        }
        for (pool, (min, max)) in &self.attached {
            writeln!(f, "      {}:\n        max: {max}\n        min: {min}", self.attached_pool_name(pool))?;
        }
        if let Some((name, release)) = self.attached_addon.filter(|_| !self.attached.is_empty()) {
            let chart = "repo: 'https://example.org', chart: x, version: '1'";
            writeln!(f, "    addons: {{{name}: {{{chart}, release: {release}}}}}")?;
        }
        f.write_str(last)
    }
}

fn write_cluster(f: &mut fmt::Formatter<'_>, name: &str, cluster: &Cluster) -> fmt::Result {
    let index = u32::from(name != CLUSTERS[0]);
    let (address, vmid) = (10 + 100 * index, 1000 + 1000 * index);
    writeln!(f, "  {name}:\n    template: t{}", cluster.template)?;
    if !cluster.starts_on_boot {
        writeln!(f, "    startOnBoot: false")?;
    }
    if let Some(count) = cluster.vmids {
        writeln!(f, "    vmidRange: {vmid}-{}", vmid + count - 1)?;
    }
    let mut network = "bridge: vmbr0, subnet: 192.0.2.0/24, gateway: 192.0.2.1, dns: 192.0.2.1".to_owned();
    if !cluster.has_cni {
        network += ", cni: none";
    } else if cluster.service_addresses > 0 {
        let first = 200 + 10 * index;
        write!(network, ", loadBalancer: {{addresses: 192.0.2.{first}-{}}}", first + cluster.service_addresses - 1)?;
    }
    writeln!(f, "    network: {{{network}, addresses: 192.0.2.{address}-{}}}", address + cluster.addresses - 1)?;
    let (endpoint, replicas, gib) = (2 + index, cluster.control_plane_replicas, cluster.control_plane_gib);
    let renewal = cluster.renewal.map(|value| format!(", renewCertificatesBefore: {value}")).unwrap_or_default();
    let machine = format!("cores: 2, memory: {gib}Gi, disk: 20Gi, healthCheck: false{renewal}");
    let hosts = Vec::from_iter(cluster.control_plane_hosts.iter().copied()).join(", ");
    writeln!(
        f,
        "    controlPlane: {{endpoint: 192.0.2.{endpoint}, nodes: [{hosts}], replicas: {replicas}, {machine}}}"
    )?;
    if !cluster.pools.is_empty() {
        writeln!(f, "    pools:")?;
    }
    for (letter, pool) in &cluster.pools {
        writeln!(
            f,
            "      {}:\n        cores: 2\n        memory: {}Gi\n        disk: 20Gi",
            pool.name, pool.memory_gib
        )?;
        pool.renamed_from.iter().try_for_each(|old| writeln!(f, "        renamedFrom: {old}"))?;
        if pool.has_network {
            let first = 10 + 120 * index + 60 * u32::from(*letter == 'b');
            let addresses = format!("203.0.113.{first}-{}", first + MOST_ADDRESSES - 1);
            writeln!(f, "        networks: {{bridge: vmbr0, subnet: 203.0.113.0/24, addresses: {addresses}}}")?;
        }
        if pool.replaces_on_delete {
            writeln!(f, "        rollout: {{strategy: onDelete}}")?;
        } else {
            writeln!(f, "        rollout: {{maxSurge: {}, maxUnavailable: {}}}", pool.rollout.0, pool.rollout.1)?;
        }
        if let Some(first) = cluster.pools.get(&'a').filter(|_| cluster.is_staged && *letter == 'b') {
            writeln!(f, "        after: [{}]", first.name)?;
        }
        if let Some((in_flight, unhealthy)) = pool.brake {
            writeln!(f, "        healthCheck: {{maxInFlight: {in_flight}, maxUnhealthy: {unhealthy}}}")?;
        } else if *letter == 'a' {
            writeln!(f, "        healthCheck: false")?;
        }
        if pool.is_per_node {
            writeln!(f, "        perNode:")?;
        }
        for (host, size) in &pool.groups {
            let indent = " ".repeat(if pool.is_per_node { 12 } else { 8 });
            if pool.is_per_node { writeln!(f, "          {host}:") } else { writeln!(f, "        nodes: {host}") }?;
            match size {
                Size::Fixed(replicas) => writeln!(f, "{indent}replicas: {replicas}")?,
                Size::Autoscaled { min, max } => writeln!(f, "{indent}max: {max}\n{indent}min: {min}")?,
            }
        }
    }
    if cluster.has_volumes {
        writeln!(f, "    volumes: {{region: r, configSecret: csi, classes: {{local: local-lvm}}}}")?;
    }
    if !cluster.files.is_empty() {
        writeln!(f, "    manifests:")?;
    }
    cluster.files.iter().try_for_each(|(file, value)| writeln!(f, "      - {file}-{value}"))?;
    if cluster.has_addon {
        writeln!(f, "    addons:\n      x: {{repo: 'https://example.org', chart: x, version: '1'}}")?;
    }
    Ok(())
}
