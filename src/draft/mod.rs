//! Live state into a first lab.yaml. Nothing here uses the network, a clock or randomness.

mod bake;
pub mod image;
pub mod import;
mod network;
mod outline;
mod text;

use self::image::CloudImage;
use self::outline::Outline;
use crate::model::proxmox::Observation;

/// A manifest with example values, for when Proxmox is not configured.
pub fn starter() -> String {
    text::write(&Outline::starter())
}

/// Whether Proxmox has no Kubernetes template, so that the manifest bakes one.
pub fn needs_image(seen: &Observation) -> bool {
    outline::best_template(seen).is_none()
}

/// A manifest that fits what Proxmox has, or why there can be none. The image is used only if `needs_image`.
pub fn from_proxmox(seen: &Observation, image: CloudImage) -> Result<String, String> {
    Outline::of(seen, image).map(|outline| text::write(&outline))
}

#[cfg(test)]
mod tests;
