//! Replies into the model. Proxmox does not hold its replies to its schema: a number may be a string, false is often
//! left out, and new fields and row types arrive with new releases.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::digest;
use crate::model::proxmox::{
    Bridge, Device, Drive, Guest, Lock, ManagementMark, Mapping, Marker, Release, Storage, Vm, Volume,
};

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A name that is all digits may arrive as a number.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub fn number(value: &Value) -> Option<u64> {
    let float = || value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    value.as_u64().or_else(|| float().filter(|float| *float >= 0.0).map(|float| float as u64))
}

pub fn flag(value: &Value) -> bool {
    value.as_bool().unwrap_or_else(|| text(value).is_some_and(|text| is_yes(&text)))
}

fn is_yes(text: &str) -> bool {
    matches!(text.to_lowercase().as_str(), "1" | "on" | "yes" | "true")
}

pub fn vmid(row: &Value) -> Option<u32> {
    number(&row["vmid"])?.try_into().ok()
}

fn words(value: &Value) -> Vec<String> {
    let text = text(value).unwrap_or_default().to_lowercase();
    let mut words: Vec<_> = text.split([';', ',', ' ']).filter(|word| !word.is_empty()).map(str::to_owned).collect();
    words.sort();
    words
}

/// One value of a property string such as `local:iso/a.iso,media=cdrom`.
fn property<'a>(properties: &'a str, key: &str) -> Option<&'a str> {
    properties.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// The property whose key may be left out.
fn main_property<'a>(properties: &'a str, key: &str) -> Option<&'a str> {
    property(properties, key).or_else(|| properties.split(',').find(|part| !part.contains('=')))
}

pub fn release(reply: &Value) -> Option<Release> {
    let version = text(&reply["version"])?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some(Release(numbers.next()?.ok()?, numbers.next()?.ok()?))
}

pub fn permissions(reply: &Value) -> Option<BTreeMap<String, BTreeMap<String, bool>>> {
    let privileges = |granted: &Value| {
        granted.as_object().into_iter().flatten().map(|(name, propagates)| (name.clone(), flag(propagates))).collect()
    };
    Some(reply.as_object()?.iter().map(|(path, granted)| (path.clone(), privileges(granted))).collect())
}

pub fn guest(node: &str, row: &Value) -> Guest {
    Guest {
        node: node.to_owned(),
        name: text(&row["name"]),
        is_template: flag(&row["template"]),
        is_container: row["type"] == "lxc",
        is_running: row["status"] == "running",
        is_under_ha: row["hastate"].is_string(),
        memory_mib: number(&row["maxmem"]).unwrap_or(0) / MIB,
        tags: words(&row["tags"]),
    }
}

/// None for a storage that is disabled, or meant for other nodes.
pub fn storage(row: &Value) -> Option<(String, Storage)> {
    let kind = text(&row["type"]).unwrap_or_default();
    let storage = Storage {
        content: words(&row["content"]).into_iter().collect(),
        active: flag(&row["active"]),
        shared: flag(&row["shared"]),
        thin: !matches!(kind.as_str(), "lvm" | "iscsi" | "iscsidirect"),
        total_gib: number(&row["total"]).unwrap_or(0) / GIB,
        free_gib: number(&row["avail"]).unwrap_or(0) / GIB,
        kind,
    };
    (storage.active || flag(&row["enabled"])).then_some((text(&row["storage"])?, storage))
}

pub fn bridge(row: &Value) -> Option<(String, Bridge)> {
    let address = row["cidr"].as_str().and_then(|cidr| cidr.parse().ok());
    let gateway = row["gateway"].as_str().and_then(|gateway| gateway.parse().ok());
    Some((text(&row["iface"])?, Bridge { address, gateway, mtu: number(&row["mtu"]) }))
}

pub fn mapping(row: &Value) -> Option<(String, Mapping)> {
    let mut mapping = Mapping { is_mediated: flag(&row["mdev"]), ..Mapping::default() };
    for entry in row["map"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        let (Some(node), Some(address)) = (property(entry, "node"), property(entry, "path")) else { continue };
        mapping.devices.entry(node.to_owned()).or_default().push(address.to_owned());
    }
    Some((text(&row["id"])?, mapping))
}

/// None for any other key, and for the USB ports of SPICE, which are not the host's.
fn device(key: &str, properties: &str) -> Option<Device> {
    let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
    let mapping = || property(properties, "mapping").map(str::to_owned);
    match (bus, main_property(properties, "host")) {
        ("usb", Some(host)) if host.eq_ignore_ascii_case("spice") => None,
        ("usb" | "hostpci", Some(host)) => Some(Device::Raw { address: host.to_owned() }),
        ("usb", None) => Some(Device::Usb { mapping: mapping()? }),
        ("hostpci", None) => {
            Some(Device::Pci { mapping: mapping()?, is_mediated: property(properties, "mdev").is_some() })
        }
        _ => None,
    }
}

pub fn vm(vmid: u32, node: &str, config: &Value) -> Vm {
    let setting = |key: &str| text(&config[key]).unwrap_or_default();
    let entries = || config.as_object().into_iter().flatten();
    let drives = entries().filter(|(key, _)| is_drive_key(key));
    let (marker, retiring) = Marker::parse(&setting("description"), vmid).unzip();
    let mut vm = Vm {
        vmid,
        node: node.to_owned(),
        name: text(&config["name"]),
        is_template: flag(&config["template"]),
        protected: flag(&config["protection"]),
        starts_on_boot: flag(&config["onboot"]),
        uuid: property(&setting("smbios1"), "uuid").map(str::to_lowercase),
        has_agent: main_property(&setting("agent"), "enabled").is_some_and(is_yes),
        has_tags: !words(&config["tags"]).is_empty(),
        network_devices: entries()
            .filter(|(key, _)| key.strip_prefix("net").is_some_and(|n| n.parse::<u8>().is_ok()))
            .count(),
        cpu: main_property(&setting("cpu"), "cputype").filter(|cpu| !cpu.is_empty()).map(str::to_owned),
        cores: number(&config["cores"]),
        memory_mib: main_property(&setting("memory"), "current").and_then(|mib| mib.parse().ok()),
        mac: setting("net0").split([',', '=']).find(|part| part.matches(':').count() == 5).map(str::to_owned),
        bridge: property(&setting("net0"), "bridge")
            .map(|bridge| (bridge.to_owned(), property(&setting("net0"), "tag").and_then(|tag| tag.parse().ok()))),
        boot_order: property(&setting("boot"), "order").iter().flat_map(|o| o.split(';')).map(str::to_owned).collect(),
        drives: drives.filter_map(|(key, value)| Some((key.clone(), drive(value.as_str()?)))).collect(),
        devices: entries().filter_map(|(key, value)| Some((key.clone(), device(key, value.as_str()?)?))).collect(),
        lock: text(&config["lock"]).map(|kind| Lock { kind, abandoned: false }),
        marker,
        retiring: retiring == Some(true),
        is_baked: Marker::says_baked(&setting("description")),
        management: ManagementMark::parse(&setting("description"), vmid),
        identity: String::new(),
        digest: setting("digest"),
    };
    // Copies store this, so what goes into it is frozen. The storage is left out: moving a disk changes no byte of it.
    let disk = vm.boot_disk().map(|(_, volume)| {
        let file = volume.name.rsplit('/').next().unwrap_or_default();
        (file.split('.').next(), volume.size_mib)
    });
    let traits = json!([property(&setting("smbios1"), "uuid"), setting("vmgenid"), disk]);
    vm.identity = digest::of_json(&traits).chars().take(16).collect();
    vm
}

fn is_drive_key(key: &str) -> bool {
    let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
    bus != key && matches!(bus, "ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate")
}

fn drive(properties: &str) -> Drive {
    let file = main_property(properties, "file").or_else(|| property(properties, "volume")).unwrap_or("none");
    let (storage, name) = file.split_once(':').filter(|_| !file.starts_with('/')).unwrap_or(("", file));
    let size_mib = property(properties, "size").and_then(size_mib);
    let volume = Volume { storage: storage.to_owned(), name: name.to_owned(), size_mib };
    let stem = name.rsplit('/').next().unwrap_or_default().split('.').next().unwrap_or_default();
    match property(properties, "media") {
        _ if file == "none" => Drive::Empty,
        _ if stem.starts_with("vm-") && stem.ends_with("-cloudinit") => Drive::CloudInit(volume),
        Some("cdrom") => Drive::Medium(volume),
        _ => Drive::Disk(volume),
    }
}

/// Reads `20G`, `2252M`, `3.5G` or a count of bytes, rounding up.
fn size_mib(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(['K', 'M', 'G', 'T']);
    let power = ["", "K", "M", "G", "T"].iter().position(|unit| Some(*unit) == size.strip_prefix(digits))?;
    Some((digits.parse::<f64>().ok()? * 1024_f64.powi(power as i32 - 2)).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packer_template() -> Value {
        json!({
            "agent": "enabled=1,fstrim_cloned_disks=1", "boot": "order=ide2;scsi0;net0", "template": "1", "name": 2404,
            "scsi0": "local:101/base-101-disk-0.qcow2,iothread=1,size=3.5G", "scsihw": "virtio-scsi-pci",
            "efidisk0": "local-lvm:base-101-disk-1,size=528K", "ide0": "none,media=cdrom",
            "ide1": "local-lvm:vm-101-cloudinit,media=cdrom", "ide2": "file=local:iso/my-cloudinit.iso,media=cdrom",
            "smbios1": "uuid=1b4e", "vmgenid": "77aa", "digest": "d1",
        })
    }

    #[test]
    fn numbers_and_flags_are_read_in_every_form() {
        assert_eq!([json!(7), json!("7"), json!(7.0), json!("7e0")].map(|value| number(&value)), [Some(7); 4]);
        assert_eq!([json!(-1), json!("x"), json!(null)].map(|value| number(&value)), [None; 3]);
        assert!([json!(1), json!("1"), json!(true)].iter().all(flag));
        assert!(![json!(0), json!("0"), json!(""), json!(null), json!(false)].iter().any(flag));
        assert_eq!(release(&json!({"version": "8.4-1"})), Some(Release(8, 4)));
    }

    #[test]
    fn drives_are_told_apart() {
        let vm = vm(101, "a", &packer_template());
        assert!(vm.is_template && vm.has_agent && vm.name.as_deref() == Some("2404"));
        assert_eq!(vm.boot_disk().map(|(key, volume)| (key, volume.size_mib)), Some(("scsi0", Some(3584))));
        let kinds = ["ide0", "ide1", "ide2", "efidisk0"].map(|key| &vm.drives[key]);
        assert!(matches!(kinds, [Drive::Empty, Drive::CloudInit(_), Drive::Medium(_), Drive::Disk(_)]));
        assert_eq!((vm.drives.len(), vm.size_gib()), (5, 4));
    }

    #[test]
    fn devices_are_told_apart() {
        let config = json!({
            "hostpci0": "pcie=1,mapping=gpu", "hostpci1": "mapping=grid,mdev=nvidia-63", "hostpci2": "01:00,rombar=0",
            "usb0": "host=spice", "usb1": "host=1-2", "usb2": "mapping=key", "name": "host",
        });
        let raw = |address: &str| Device::Raw { address: address.into() };
        let (share, key) =
            (Device::Pci { mapping: "grid".into(), is_mediated: true }, Device::Usb { mapping: "key".into() });
        let found: Vec<_> = vm(101, "a", &config).devices.into_values().collect();
        assert_eq!(found, [Device::pci("gpu"), share, raw("01:00"), raw("1-2"), key]);
    }

    #[test]
    fn a_variants_larger_disk_is_not_its_boot_disk_even_without_a_boot_order() {
        let mark = "labform.dev/template lab=l vmid=9011 template=t kubernetes=v1.35.2 source=1 lineage=ab disks=100";
        let config = json!({"description": mark, "virtio0": "a:base-9011-disk-0,size=4G", "scsi1": "a:b,size=100G"});
        assert_eq!(vm(9011, "a", &config).boot_disk().map(|(key, _)| key), Some("virtio0"));
    }

    #[test]
    fn identity_follows_rebuilds_and_not_edits() {
        let with = |key: &str, value: &str| {
            let mut config = packer_template();
            config[key] = json!(value);
            vm(101, "a", &config).identity
        };
        let original = with("digest", "d2");
        assert_eq!(original, digest::of_bytes(br#"["1b4e","77aa",["base-101-disk-0",3584]]"#)[..16]);
        assert_eq!(with("scsi0", "ceph:base-101-disk-0,discard=on,size=3584M"), original);
        for (key, value) in [("smbios1", "uuid=2"), ("vmgenid", "2"), ("scsi0", "local:base-101-disk-0,size=4G")] {
            assert_ne!(with(key, value), original, "{key}");
        }
    }
}
