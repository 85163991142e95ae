//! A lab on one machine, for newcomers, tests and benchmarks.

pub mod proxmox;
