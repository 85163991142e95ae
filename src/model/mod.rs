//! The data that flows through a pass: what is wanted, what is live, and the plan between them.

#![deny(clippy::wildcard_enum_match_arm)]

pub mod abandoned;
pub mod addon;
pub mod approval;
pub mod attached;
pub mod autoscaler;
pub mod backup;
pub mod capi;
pub mod chart_values;
pub mod checkup;
pub mod comparison;
pub mod compat;
pub mod compatibility;
pub mod conditions;
pub mod desired;
pub mod entry;
pub mod files;
pub mod host_list;
pub mod kind;
pub mod known;
pub mod ledger;
pub mod live;
pub mod machine_vm;
pub mod marks;
pub mod outcome;
pub mod owner;
pub mod packed;
pub mod pause;
pub mod payload;
pub mod plan;
pub mod providers;
pub mod proxmox;
pub mod record;
pub mod resource_set;
pub mod restore;
pub mod revision;
pub mod spread;
pub mod status;
pub mod volumes;
