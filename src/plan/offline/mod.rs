//! The live state that a manifest would leave, for comparing two manifests with no cluster at all.

mod attached;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::attached::attachments;
use crate::model::desired::Desired;
use crate::model::kind::Kind;
use crate::model::live::{Listing, Live, LiveObject};
use crate::model::proxmox::ProxmoxState;

/// `None` stands for an empty lab. The machines are unknown either way.
pub fn live(old: Option<Desired>) -> Live {
    let (mut objects, proxmox) = old.map(|old| (old.objects, old.proxmox.unwrap_or_default())).unwrap_or_default();
    let listing = |kind| {
        let of_kind = objects
            .extract_if(.., |object| object.key.kind == kind)
            .map(|object| LiveObject::new(object.key, Arc::unwrap_or_clone(object.body)));
        (kind, Listing::of(of_kind))
    };
    let listings: BTreeMap<_, _> = Kind::owned().map(listing).collect();
    Live { listings, proxmox: Arc::new(ProxmoxState::Offline(proxmox)), infrastructure: None }
}
