//! The management VM: as the manifest wants it, and its mark. Users' VMs store the mark: never change its form.

use std::net::Ipv4Addr;

use super::marker::Marker;
use super::seed::VmNetwork;
use crate::base::version::Version;

const PREFIX: &str = "labform.dev/management ";
const READY: &str = "state=ready";

#[derive(Clone, Debug, PartialEq)]
pub struct WantedManagement {
    pub node: String,
    pub vmid: u32,
    /// The key under `templates`.
    pub template: String,
    pub kubernetes: Version,
    pub network: VmNetwork,
    pub address: Ipv4Addr,
    pub cores: u64,
    pub memory_mib: u64,
    pub disk_gib: u64,
    pub id: String,
    pub user_data: String,
}

/// One line of the VM's description.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManagementMark {
    pub lab: String,
    pub vmid: u32,
    pub kubernetes: String,
    pub address: Ipv4Addr,
    /// Until then, nothing has been installed in its cluster.
    pub is_ready: bool,
}

impl WantedManagement {
    pub fn mark(&self, lab: &str) -> ManagementMark {
        let (lab, kubernetes) = (lab.to_owned(), self.kubernetes.to_string());
        ManagementMark { lab, vmid: self.vmid, kubernetes, address: self.address, is_ready: false }
    }
}

impl ManagementMark {
    /// Only a mark that was written for this VMID counts, since a clone inherits it.
    pub fn parse(description: &str, vmid: u32) -> Option<Self> {
        description.lines().filter_map(|line| line.trim().strip_prefix(PREFIX)).find_map(|line| {
            let field = |key: &str| line.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
            Some(Self {
                lab: field("lab")?.to_owned(),
                vmid: field("vmid")?.parse().ok().filter(|&written_for| written_for == vmid)?,
                kubernetes: field("kubernetes")?.to_owned(),
                address: field("address")?.parse().ok()?,
                is_ready: line.split_whitespace().any(|pair| pair == READY),
            })
        })
    }

    /// It ends like a template's, so that a plan looks at the VM also when the manifest names another VMID.
    pub fn vm_name(&self) -> String {
        format!("management{}", Marker::name_suffix(&self.lab))
    }

    pub fn description(&self) -> String {
        let Self { lab, vmid, kubernetes, address, is_ready } = self;
        let state = if *is_ready { format!(" {READY}") } else { String::new() };
        format!(
            "The management cluster of lab {lab}. It holds the certificate authorities of the lab's clusters: \
             keep a `labform backup` elsewhere. labform finds it by the next line.\n\n\
             {PREFIX}lab={lab} vmid={vmid} kubernetes={kubernetes} address={address}{state}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen_and_a_clone_does_not_inherit_it() {
        let stored = "labform.dev/management lab=home vmid=900 kubernetes=v1.35.2 address=192.0.2.20 state=ready";
        let mark = ManagementMark::parse(&format!("notes\r\n{stored}\r\nmore"), 900).unwrap();
        assert!(mark.is_ready && mark.description().ends_with(stored));
        let unfinished = ManagementMark { is_ready: false, ..mark };
        assert_eq!(ManagementMark::parse(&unfinished.description(), 900), Some(unfinished));
        assert_eq!(ManagementMark::parse(stored, 901), None);
    }
}
