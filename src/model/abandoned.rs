//! Finding the abandoned VMs that address claims record.

use std::collections::{BTreeMap, BTreeSet};

use super::kind::Kind;
use super::live::{Live, LiveObject};
use super::marks;
pub use super::proxmox::AbandonedVm;

impl AbandonedVm {
    /// The VM that a claim records.
    pub fn of(claim: &LiveObject) -> Option<Self> {
        serde_json::from_str(claim.annotation(marks::ABANDONED)?).ok()
    }

    /// Those of a lab, each with the claims that keep its addresses.
    pub fn all<'a>(live: &'a Live, lab: &str) -> BTreeMap<Self, Vec<&'a LiveObject>> {
        let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for claim in live.all(Kind::IpAddressClaim).filter(|claim| claim.belongs_to(lab)) {
            Self::of(claim).into_iter().for_each(|vm| all.entry(vm).or_default().push(claim));
        }
        all
    }

    /// The VMID and the node of each of the lab's abandoned VMs.
    pub fn locations(live: &Live, lab: &str) -> BTreeSet<(u32, String)> {
        Self::all(live, lab).into_keys().map(|vm| (vm.vmid, vm.node)).collect()
    }
}
