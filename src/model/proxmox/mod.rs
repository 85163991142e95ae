//! Proxmox as the manifest wants it, as it was observed, and the work between the two.

mod abandoned;
mod device;
mod fittings;
mod hardware;
mod management;
mod marker;
mod observed;
mod release;
pub mod rights;
mod seed;
mod storage;
mod vm;
mod wanted;
mod work;

pub use self::abandoned::AbandonedVm;
pub use self::device::{Device, Mapping, overlap};
pub use self::fittings::{Fittings, asks_more_of_capmox, cpu_path, pci_path};
pub use self::hardware::{Hardware, OLD_CPU_TYPES};
pub use self::management::{ManagementMark, WantedManagement};
pub use self::marker::{Content, Marker};
pub use self::observed::{Bridge, Guest, HardwareFacts, Node, Observation};
pub use self::release::Release;
use self::rights::Rights;
pub use self::seed::{Seed, SeedPurpose, StaticAddress, VmNetwork, iso_name};
pub use self::storage::Storage;
pub use self::vm::{Drive, Lock, Vm, VmidState, Volume};
pub use self::wanted::{
    BAKE_MEMORY_MIB, BAKED_DISK_GIB, Bake, Image, TemplateOrigin, WantedNode, WantedProxmox, WantedTemplate,
};
pub use self::work::{BuildTemplate, CopyTemplate, MakeManagement, ProxmoxWork, Route, StartOnBoot};

/// The pools that a nested pool needs, outermost first, and then itself.
pub fn pool_and_parents(pool: &str) -> impl Iterator<Item = &str> {
    pool.match_indices('/').filter_map(|(end, _)| pool.get(..end)).chain([pool])
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProxmoxState {
    /// The manifest has no `proxmox` block, so nothing was asked.
    Unused,
    /// `plan --against`: exactly what the other manifest wants is taken to exist.
    Offline(WantedProxmox),
    /// Nothing is known, for this reason.
    Unknown(String),
    /// Proxmox answers, but shows this token too little to go on.
    Forbidden(Rights, Release),
    Observed(Observation),
}

impl ProxmoxState {
    pub fn observed(&self) -> Option<&Observation> {
        if let ProxmoxState::Observed(observation) = self { Some(observation) } else { None }
    }
}
