//! Commits of one to four random edits.

use fastrand::Rng;

use super::file::{ATTACHED, CLUSTERS, Cluster, File, HOSTS, Pool, Template, random_bounds, random_size};
use super::oracle::Effect;
use crate::expand::expand;
use crate::model::desired::{Desired, Size};
use crate::plan::tests::world::ATTACHED_POOLS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    Revert,
    Rename,
    Split,
    Merge,
    Resize,
    Upgrade,
    Bounds,
    Maintenance,
    Add,
    Omit,
    Remove,
    Templates,
    Attached,
    /// Gives an attached cluster an add-on, or renames that with or without its release.
    Addon,
    /// Places the autoscaler of an attached cluster's owner, or stops doing so.
    Placement,
    Truncate,
    StartOnBoot,
    Renewal,
    Brake,
    OnDelete,
    /// Puts one pool after another, and resizes both.
    Stage,
    /// Declares a host lost, or takes that back.
    Lost,
    /// Gives a control plane several hosts, or one again.
    Spread,
    /// Takes a host from a spread control plane, or gives it one.
    Rehost,
    /// Gives a pool a further network, or takes that away.
    Network,
    /// Adds, changes or drops a file under `manifests`.
    Manifests,
    /// Gives a cluster `volumes`, which labels its workers.
    Volumes,
    /// Gives a cluster LoadBalancer addresses, or other ones.
    LoadBalancer,
}

impl Edit {
    /// With how often each is drawn.
    pub const WEIGHTED: [(Self, usize); 28] = [
        (Self::Revert, 0),
        (Self::Rename, 5),
        (Self::Split, 3),
        (Self::Merge, 2),
        (Self::Resize, 3),
        (Self::Upgrade, 1),
        (Self::Bounds, 3),
        (Self::Maintenance, 4),
        (Self::Add, 1),
        (Self::Omit, 2),
        (Self::Remove, 2),
        (Self::Templates, 2),
        (Self::Attached, 6),
        (Self::Addon, 4),
        (Self::Placement, 4),
        (Self::Truncate, 1),
        (Self::StartOnBoot, 1),
        (Self::Renewal, 2),
        (Self::Brake, 1),
        (Self::OnDelete, 2),
        (Self::Stage, 3),
        (Self::Lost, 2),
        (Self::Spread, 2),
        (Self::Rehost, 3),
        (Self::Network, 1),
        (Self::Manifests, 2),
        (Self::Volumes, 1),
        (Self::LoadBalancer, 1),
    ];

    /// What shows in the world when the edit has done what it is for.
    pub fn effect(self) -> Effect {
        match self {
            Self::Revert => Effect::HandoverReversed,
            Self::Rename | Self::Split | Self::Merge | Self::Maintenance => Effect::Drained,
            Self::Resize | Self::Upgrade | Self::Network | Self::Volumes => Effect::Replaced,
            Self::Spread => Effect::Placed,
            Self::Rehost => Effect::Relocated,
            Self::Bounds | Self::Attached => Effect::SizeWritten,
            Self::Addon => Effect::ChartWritten,
            Self::Placement => Effect::AutoscalerPlaced,
            Self::Add => Effect::GroupCreated,
            Self::Omit | Self::Truncate => Effect::Omitted,
            Self::Remove => Effect::Deleted,
            Self::Templates => Effect::TemplateDestroyed,
            Self::StartOnBoot => Effect::BootFlagWritten,
            Self::Renewal => Effect::Renewed,
            Self::Brake => Effect::BrakeWritten,
            Self::OnDelete => Effect::HeldBack,
            Self::Stage => Effect::Staged,
            Self::Lost => Effect::Abandoned,
            Self::Manifests | Self::LoadBalancer => Effect::EntryWritten,
        }
    }
}

#[derive(Clone)]
pub struct Commit {
    /// Whole, even if the text is truncated.
    pub file: File,
    pub text: String,
    pub desired: Desired,
    /// Each with how the names of the groups that it concerns begin.
    pub edits: Vec<(Edit, String)>,
}

impl Commit {
    /// `None` if the manifest is invalid.
    pub fn of(mut file: File) -> Option<Self> {
        file.unlist_declared();
        let text = file.to_string();
        Some(Self { desired: load(&text)?, file, text, edits: Vec::new() })
    }

    /// `history` ends with the current file.
    pub fn random(rng: &mut Rng, history: &[File]) -> Self {
        std::iter::repeat_with(|| Self::attempt(rng, history)).take(100).flatten().next().expect("no valid commit")
    }

    fn attempt(rng: &mut Rng, history: &[File]) -> Option<Self> {
        let (current, earlier) = history.split_last()?;
        let (mut file, mut edits) = (current.clone(), Vec::new());
        if !earlier.is_empty() && rng.u8(..5) < 2 {
            file = earlier[earlier.len() - 1].clone();
            edits.push((Edit::Revert, String::new()));
        }
        let drawn: Vec<Edit> = Edit::WEIGHTED.iter().flat_map(|(edit, weight)| vec![*edit; *weight]).collect();
        let (count, mut is_truncated) = (rng.usize(1..=4), false);
        while edits.len() + usize::from(is_truncated) < count {
            match drawn[rng.usize(..drawn.len())] {
                Edit::Truncate => is_truncated = true,
                edit => {
                    let mut editor = Editor { file: file.clone(), rng, current };
                    if let Some(scope) = editor.make(edit).filter(|_| editor.file != file) {
                        file = editor.file;
                        edits.push((edit, scope));
                    }
                }
            }
        }
        let mut commit = Self { edits, ..Self::of(file)? };
        if is_truncated {
            commit.truncate(rng)?;
        }
        Some(commit)
    }

    /// Cuts off up to 12 lines, as long as what is left is valid.
    fn truncate(&mut self, rng: &mut Rng) -> Option<()> {
        let mut ends: Vec<usize> = self.text.rmatch_indices('\n').map(|(end, _)| end).skip(1).take(12).collect();
        rng.shuffle(&mut ends);
        let (end, desired) = ends.into_iter().find_map(|end| Some((end, load(&self.text[..end])?)))?;
        self.text.truncate(end);
        self.desired = desired;
        self.edits.push((Edit::Truncate, String::new()));
        Some(())
    }
}

fn load(text: &str) -> Option<Desired> {
    let desired = crate::plan::tests::parse(text).and_then(|lab| expand(&lab)).ok()?;
    Some(Desired { makes_management: true, ..desired })
}

struct Editor<'a> {
    file: File,
    rng: &'a mut Rng,
    /// The file before this commit.
    current: &'a File,
}

impl Editor<'_> {
    /// Returns the edit's scope, or `None` if the file has no place for it.
    fn make(&mut self, edit: Edit) -> Option<String> {
        match edit {
            Edit::Rename | Edit::Split | Edit::Merge | Edit::Bounds | Edit::Brake | Edit::OnDelete | Edit::Network => {
                self.edit_pool(edit)
            }
            Edit::StartOnBoot | Edit::Renewal | Edit::Stage | Edit::Manifests | Edit::Volumes | Edit::LoadBalancer => {
                self.edit_cluster(edit)
            }
            Edit::Resize if self.rng.u8(..3) > 0 => self.edit_pool(edit),
            Edit::Resize => self.resize_control_plane(),
            Edit::Spread | Edit::Rehost => self.edit_hosts(edit),
            Edit::Upgrade => self.upgrade(),
            Edit::Maintenance => {
                let host = self.rng.choice(HOSTS)?;
                if !self.file.in_maintenance.remove(host) {
                    self.file.in_maintenance.insert(host);
                }
                Some(String::new())
            }
            Edit::Lost => {
                // The first host has most control planes, and nothing can be done without those.
                let host = [HOSTS[0], HOSTS[1], HOSTS[1], HOSTS[2], HOSTS[2]][self.rng.usize(..5)];
                self.file.lost = self.file.lost.is_empty().then_some(host).into_iter().collect();
                Some(String::new())
            }
            Edit::Add => self.add(),
            Edit::Omit => self.take_out().map(|(_, scope)| scope),
            Edit::Remove => {
                let (path, scope) = self.take_out()?;
                self.file.removed.insert(path);
                Some(scope)
            }
            Edit::Templates => self.edit_templates(),
            Edit::Attached => self.edit_attached(),
            Edit::Addon | Edit::Placement if self.file.attached.is_empty() => None,
            Edit::Addon => {
                self.file.attached_addon = self.rng.choice([("x", "x"), ("y", "x"), ("z", "z")]);
                Some(ATTACHED.into())
            }
            Edit::Placement => {
                self.file.placement =
                    Some(self.rng.u8(..3)).filter(|tier| *tier > 0 && self.file.has_owners_autoscaler);
                Some(ATTACHED.into())
            }
            Edit::Revert | Edit::Truncate => None,
        }
    }

    fn edit_pool(&mut self, edit: Edit) -> Option<String> {
        let rng = &mut *self.rng;
        let (name, cluster) = rng.choice(&mut self.file.clusters)?;
        let (letter, pool) = rng.choice(&mut cluster.pools)?;
        let room: u32 = pool.groups.values().map(|size| size.max()).sum();
        // Mostly the new groups can hold what the old ones can.
        let size = |rng: &mut Rng| match rng.u8(..3) {
            0 => random_size(rng),
            _ => Size::Autoscaled { min: 0, max: room.min(9) },
        };
        match edit {
            Edit::Rename => {
                let running = self.current.clusters.get(name)?.pools.get(letter)?;
                let number: u32 = running.name[1..].parse().ok()?;
                (pool.name == running.name).then_some(())?;
                pool.renamed_from = Some(std::mem::replace(&mut pool.name, format!("{letter}{}", number + 1)));
            }
            Edit::Split if !pool.is_per_node => {
                let count = rng.usize(1..=3);
                pool.groups = rng.choose_multiple(HOSTS, count).into_iter().map(|host| (host, size(rng))).collect();
                pool.is_per_node = true;
            }
            Edit::Merge if pool.is_per_node => {
                pool.groups = [(rng.choice(HOSTS)?, size(rng))].into();
                pool.is_per_node = false;
            }
            Edit::Resize => pool.memory_gib = rng.u32(2..6),
            Edit::Network => pool.has_network = !pool.has_network,
            Edit::Brake => pool.brake = Some((rng.u32(1..3), rng.u32(1..4))),
            Edit::OnDelete => (pool.replaces_on_delete, pool.memory_gib) = (!pool.replaces_on_delete, rng.u32(2..6)),
            Edit::Bounds => *rng.choice(pool.groups.values_mut())? = random_size(rng),
            _ => return None,
        }
        if matches!(edit, Edit::Rename | Edit::Split | Edit::Merge) && rng.u8(..5) == 0 {
            self.file.removed.insert(format!("clusters.{name}.pools.{}.surplus", pool.name));
        }
        Some(format!("{name}-{letter}"))
    }

    fn edit_cluster(&mut self, edit: Edit) -> Option<String> {
        let (name, cluster) = self.rng.choice(&mut self.file.clusters)?;
        match edit {
            Edit::StartOnBoot => cluster.starts_on_boot = !cluster.starts_on_boot,
            Edit::Renewal => cluster.renewal = self.rng.choice([None, Some("false"), Some("7d"), Some("60d")])?,
            Edit::Manifests => match (self.rng.char('a'..='b'), self.rng.u32(..3)) {
                (file, 0) => _ = cluster.files.remove(&file),
                (file, value) => _ = cluster.files.insert(file, value),
            },
            Edit::Volumes => cluster.has_volumes = true,
            Edit::LoadBalancer => (cluster.has_cni, cluster.service_addresses) = (true, self.rng.u32(1..4)),
            Edit::Stage if cluster.pools.len() > 1 => {
                cluster.is_staged = true;
                cluster.pools.values_mut().for_each(|pool| pool.memory_gib = 2 + (pool.memory_gib + 1) % 4);
            }
            _ => return None,
        }
        Some((*name).to_owned())
    }

    fn resize_control_plane(&mut self) -> Option<String> {
        let (name, cluster) = self.rng.choice(&mut self.file.clusters)?;
        match self.rng.u8(..4) {
            0 => cluster.control_plane_replicas = 4 - cluster.control_plane_replicas,
            _ => cluster.control_plane_gib = self.rng.u32(4..7),
        }
        Some(format!("{name}-control-plane"))
    }

    fn edit_hosts(&mut self, edit: Edit) -> Option<String> {
        let all = self.file.hosts();
        let (name, cluster) = self.rng.choice(&mut self.file.clusters)?;
        let hosts = &mut cluster.control_plane_hosts;
        match (edit, self.rng.choice(all.iter().copied())?) {
            (Edit::Spread, _) if hosts.len() > 1 => *hosts = [HOSTS[0]].into(),
            (Edit::Spread, _) => {
                hosts.extend(all);
                cluster.control_plane_replicas = if self.rng.u8(..4) == 0 { 1 } else { 3 };
            }
            (_, host) if hosts.len() > 2 && hosts.contains(host) => _ = hosts.remove(host),
            (_, host) if hosts.len() > 1 => _ = hosts.insert(host),
            _ => return None,
        }
        Some(format!("{name}-control-plane"))
    }

    fn add_template(&mut self, minor: u32) -> u32 {
        let id = self.file.templates.keys().chain(self.current.templates.keys()).max().map_or(0, |id| id + 1);
        self.file.templates.insert(id, Template { minor, is_built: self.rng.u8(..4) == 0 });
        id
    }

    fn unused_template(&self) -> Option<u32> {
        self.file
            .templates
            .keys()
            .copied()
            .find(|id| self.file.clusters.values().all(|cluster| cluster.template != *id))
    }

    fn upgrade(&mut self) -> Option<String> {
        let name = *self.rng.choice(self.file.clusters.keys())?;
        let minor = self.file.templates[&self.file.clusters[name].template].minor;
        let step = u32::from(self.rng.u8(..4) > 0 && minor < 36);
        self.file.clusters.get_mut(name)?.template = self.add_template(minor + step);
        if let Some(old) = self.unused_template().filter(|_| self.rng.bool()) {
            self.file.templates.remove(&old);
        }
        Some(name.to_owned())
    }

    /// Adds a template that no cluster uses, or drops one.
    fn edit_templates(&mut self) -> Option<String> {
        match self.unused_template().filter(|_| self.file.templates.len() > 1) {
            Some(id) => _ = self.file.templates.remove(&id),
            None => _ = self.add_template(33),
        }
        Some(String::new())
    }

    fn add(&mut self) -> Option<String> {
        let (rng, template) = (&mut *self.rng, *self.file.templates.keys().next_back()?);
        let name = CLUSTERS[usize::from(rng.u8(..4) == 0)];
        let cluster = self.file.clusters.entry(name).or_insert_with(|| Cluster::random(rng, template));
        let letter = rng.choice(['a', 'b'])?;
        let pool = cluster.pools.entry(letter).or_insert_with(|| Pool::random(rng, letter));
        if pool.is_per_node {
            pool.groups.entry(rng.choice(HOSTS)?).or_insert_with(|| random_size(rng));
        }
        Some(name.to_owned())
    }

    /// Takes something out of the file. Returns its path and its scope.
    fn take_out(&mut self) -> Option<(String, String)> {
        let rng = &mut *self.rng;
        if !self.file.attached.is_empty() && rng.bool() {
            if let Some((name, _)) = self.file.attached_addon.take_if(|_| rng.bool()) {
                return Some((format!("attached.{ATTACHED}.addons.{name}"), ATTACHED.into()));
            }
            let pool = *rng.choice(self.file.attached.keys())?;
            self.file.attached.remove(pool);
            if self.file.attached.is_empty() || rng.u8(..5) == 0 {
                self.file.attached.clear();
                return Some((format!("attached.{ATTACHED}"), ATTACHED.into()));
            }
            let path = format!("attached.{ATTACHED}.pools.{}", self.file.attached_pool_name(pool));
            return Some((path, ATTACHED.into()));
        }
        let name = *rng.choice(self.file.clusters.keys())?;
        let (path, cluster) = (format!("clusters.{name}"), self.file.clusters.get_mut(name)?);
        let path = match rng.u8(..12) {
            0 => self.file.clusters.remove(name).map(|_| path)?,
            1..4 if cluster.has_addon => {
                cluster.has_addon = false;
                format!("{path}.addons.x")
            }
            4..7 if cluster.has_volumes => {
                cluster.has_volumes = false;
                format!("{path}.volumes")
            }
            7..10 if cluster.service_addresses > 0 => {
                cluster.service_addresses = 0;
                format!("{path}.network.loadBalancer")
            }
            choice => {
                let (&letter, pool) = rng.choice(&mut cluster.pools)?;
                // `removed` takes the path that the running group has.
                let running = self.current.clusters.get(name).and_then(|cluster| cluster.pools.get(&letter))?;
                let path = format!("{path}.pools.{}", running.name);
                if pool.groups.len() > 1 && choice > 3 {
                    let host = *rng.choice(pool.groups.keys())?;
                    pool.groups.remove(host).map(|_| format!("{path}.perNode.{host}"))?
                } else {
                    cluster.pools.remove(&letter).map(|_| path)?
                }
            }
        };
        Some((path, name.to_owned()))
    }

    /// New bounds for one to three pools, which attaches those that are not attached.
    fn edit_attached(&mut self) -> Option<String> {
        self.file.attached_form?;
        let count = self.rng.usize(1..=3);
        for pool in self.rng.choose_multiple(ATTACHED_POOLS, count) {
            self.file.attached.insert(pool, random_bounds(self.rng));
        }
        Some(ATTACHED.into())
    }
}
