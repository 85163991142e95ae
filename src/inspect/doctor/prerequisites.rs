//! The steps from an empty Proxmox host to a first cluster.

use crate::model::checkup::Prerequisite;
use crate::model::proxmox::rights::Role;

pub const INIT: &str = "labform init > lab.yaml   # then read its comments";
pub const UP: &str = "labform up";
pub const INSTALL_PROVIDERS: &str = "labform providers install";

pub fn all() -> Vec<Prerequisite> {
    let stage =
        |title, commands: &[&str]| Prerequisite { title, commands: commands.iter().map(|it| (*it).into()).collect() };
    vec![
        Prerequisite {
            title: "As root on a node with Proxmox VE 8.4 or 9, make a token, and note its secret.",
            commands: Role::one_token_setup(),
        },
        stage(
            "On this machine, say where Proxmox is.",
            &["export PROXMOX_URL=https://NODE:8006 PROXMOX_TOKEN='labform@pve!labform' PROXMOX_SECRET=THE_SECRET"],
        ),
        stage("Write a lab. This asks you to confirm the fingerprint of the host's certificate.", &[INIT]),
        stage("Bake a VM template, and make the management VM and the cluster.", &[UP]),
        stage(
            "Or, if you have a Kubernetes cluster to manage the others from, take `management` out of the lab. \
             Then, in place of the last step:",
            &[INSTALL_PROVIDERS, "labform doctor   # prints the command that gives CAPMOX the token", "labform apply"],
        ),
    ]
}
