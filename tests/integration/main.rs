//! Tests that drive the built `labform` binary from outside, against a real API server. See `support`.

mod addons;
mod attached;
mod autoscaler;
mod doctor;
mod import;
mod init;
mod install;
mod one_writer;
mod proxmox_access;
mod proxmox_checks;
mod proxmox_interruptions;
mod proxmox_requests;
mod proxmox_scene;
mod sandbox;
mod scheduling;
mod simulator;
mod stand_ins;
mod status;
mod status_page;
mod support;
mod templates;
mod unattended;
