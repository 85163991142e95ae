//! After each fault labform converges with no help, and has deleted and replaced nothing that the plan did not show.
//! docs/reference/faults.md lists the faults.

mod git;
mod kills;
mod kubernetes;
mod proxmox;
pub mod proxy;
mod restore;
mod second_server;
mod trial;
