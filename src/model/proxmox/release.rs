//! The version of Proxmox VE.

use std::fmt;

/// A Proxmox VE release, such as 8.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Release {
    /// The first that imports a downloaded disk image.
    pub const IMPORTS: Release = Release(8, 4);
    /// The first in which every build asks for `Mapping.Use` on a custom CPU model.
    pub const MAPPED_CPU_MODELS: Release = Release(9, 2);
    /// The one to give advice for when there is no Proxmox to ask.
    pub const LATEST: Release = Release(9, 0);
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
