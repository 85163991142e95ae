//! The steps from an empty Proxmox host to a first apply.

use crate::model::checkup::Prerequisite;
use crate::model::proxmox::Release;
use crate::model::proxmox::rights::Role;

pub const INSTALL_PROVIDERS: &str = "labform providers install";

fn lines<const N: usize>(lines: [&str; N]) -> Vec<String> {
    lines.map(str::to_owned).into()
}

pub fn environment() -> Vec<String> {
    lines([
        "scp root@NODE:/etc/pve/pve-root-ca.pem .",
        "export PROXMOX_URL=https://NODE:8006 PROXMOX_CA_FILE=$PWD/pve-root-ca.pem",
        "export PROXMOX_TOKEN='labform@pve!labform' PROXMOX_SECRET=LABFORM_SECRET",
    ])
}

pub fn management_cluster() -> Vec<String> {
    lines(["kind create cluster --name management --image kindest/node:v1.35.0"])
}

pub fn all() -> Vec<Prerequisite> {
    let stage = |title, commands| Prerequisite { title, commands };
    vec![
        stage(
            "As root on a Proxmox VE 8 or 9 node, make a token for labform, and note its secret. \
             Before 8.2, leave out Sys.AccessNetwork.",
            Role::labform(Release::LATEST).setup(),
        ),
        stage(
            "Make another for CAPMOX, which creates the VMs. On 8, write VM.Monitor for VM.GuestAgent.Unrestricted.",
            Role::capmox(Release::LATEST).setup(),
        ),
        stage(
            "Make a VM template with kubeadm, cloud-init and the guest agent on one node; labform copies it to the \
             others. If you have such a disk image at a URL, skip this and give it as `image`.",
            lines([
                "git clone https://github.com/kubernetes-sigs/image-builder && cd image-builder/images/capi",
                "make deps-proxmox build-proxmox-ubuntu-2404   # its Proxmox page lists the variables to set",
            ]),
        ),
        stage("On this machine, say where Proxmox is.", environment()),
        stage(
            "Get a Kubernetes cluster to manage the others from. Any that stays up and reaches Proxmox will do.",
            management_cluster(),
        ),
        stage("Install Cluster API's providers in it.", lines([INSTALL_PROVIDERS])),
        stage(
            "Write a lab, and apply it.",
            lines(["labform init > lab.yaml   # then read its comments", "labform doctor", "labform apply"]),
        ),
    ]
}
