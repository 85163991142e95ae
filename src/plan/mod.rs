//! Desired and live state into a plan. Nothing here uses the network, a clock or randomness.

pub mod proxmox;
