//! What labform gives a VM that it starts itself: cloud-init's data, on an ISO. Anyone who can read the storage can read
//! that, so it holds no secret.

use std::fmt;
use std::net::IpAddr;

use ipnet::Ipv4Net;
use serde_json::json;

#[derive(Clone, Debug, PartialEq)]
pub struct Seed {
    pub purpose: SeedPurpose,
    /// The guest repeats it in its status, which tells that from one left in the image.
    pub id: String,
    pub user_data: String,
    pub network: VmNetwork,
    /// For the ISO.
    pub storage: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeedPurpose {
    Bake,
    Management,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VmNetwork {
    pub bridge: String,
    pub vlan: Option<u32>,
    /// None for DHCP.
    pub address: Option<StaticAddress>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StaticAddress {
    pub cidr: Ipv4Net,
    pub gateway: IpAddr,
    pub dns: Vec<IpAddr>,
}

impl SeedPurpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bake => "bake",
            Self::Management => "management",
        }
    }

    /// Where the guest says how far it is.
    pub fn status_file(self) -> &'static str {
        match self {
            Self::Bake => "/run/labform/status",
            Self::Management => "/var/lib/labform/status",
        }
    }
}

impl Seed {
    /// The files of the ISO, for a VM whose network device has this MAC address.
    pub fn files(&self, mac: &str) -> [(&'static str, String); 3] {
        let name = self.purpose.name();
        let meta_data = format!("instance-id: labform-{name}-{}\nlocal-hostname: {name}\n", self.id);
        let mut device = match &self.network.address {
            None => json!({"dhcp4": true}),
            Some(StaticAddress { cidr, gateway, dns }) => json!({
                "dhcp4": false,
                "addresses": [cidr.to_string()],
                "routes": [{"to": "0.0.0.0/0", "via": gateway}],
                "nameservers": {"addresses": dns},
            }),
        };
        device["match"] = json!({"macaddress": mac.to_lowercase()});
        let network = json!({"version": 2, "ethernets": {"eth0": device}});
        [("meta-data", meta_data), ("network-config", format!("{network}\n")), ("user-data", self.user_data.clone())]
    }
}

impl VmNetwork {
    /// As Proxmox takes it for `net0`.
    pub fn device(&self) -> String {
        format!("virtio,bridge={}{}", self.bridge, self.vlan.map(|tag| format!(",tag={tag}")).unwrap_or_default())
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.address.as_ref().map(|address| address.cidr.addr().into())
    }
}

/// Such as "192.0.2.20 on vmbr0", or "DHCP on vmbr0, VLAN 20".
impl fmt::Display for VmNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.ip().map_or("DHCP".to_owned(), |ip| ip.to_string()), self.bridge)?;
        self.vlan.map_or(Ok(()), |tag| write!(f, ", VLAN {tag}"))
    }
}

/// The ISO of one VM. Labs on several Proxmox clusters may share a storage.
pub fn iso_name(lab: &str, vmid: u32) -> String {
    format!("labform-{lab}-{vmid}.iso")
}
