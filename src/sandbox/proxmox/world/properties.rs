//! The small text formats inside a guest's configuration: property strings, lists and sizes.

use std::collections::BTreeMap;
use std::fmt;

const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

/// A property string such as `local:iso/a.iso,media=cdrom`: one bare value, then options.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    pub value: String,
    pub options: BTreeMap<String, String>,
}

impl Properties {
    pub fn parse(text: &str) -> Self {
        let mut properties = Self::default();
        for part in text.split(',') {
            match part.split_once('=') {
                Some(("file" | "volume", value)) => properties.value = value.to_owned(),
                Some((key, value)) => properties.set(key, value),
                None => properties.value = part.to_owned(),
            }
        }
        properties
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.options.insert(key.to_owned(), value.into());
    }

    pub fn is_cdrom(&self) -> bool {
        self.get("media") == Some("cdrom")
    }

    /// Proxmox's own cloud-init drive: a CD-ROM that the guest owns like a disk.
    pub fn is_cloud_init(&self) -> bool {
        self.value.rsplit([':', '/', '-']).next().and_then(|last| last.split('.').next()) == Some("cloudinit")
    }

    /// A CD-ROM drive that is empty, physical or holds an ISO.
    pub fn is_removable(&self) -> bool {
        self.is_cdrom() && !self.is_cloud_init()
    }

    /// The storage of a drive's volume. `none`, `cdrom` and paths have none.
    pub fn storage(&self) -> Option<&str> {
        self.value.split_once(':').map(|(storage, _)| storage).filter(|storage| !storage.contains('/'))
    }

    pub fn size(&self) -> Option<u64> {
        self.get("size").and_then(parse_size)
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = Some(self.value.clone()).filter(|value| !value.is_empty());
        let parts: Vec<_> = value.into_iter().chain(self.options.iter().map(|(k, v)| format!("{k}={v}"))).collect();
        f.write_str(&parts.join(","))
    }
}

/// Splits a list as Proxmox does: at semicolons, commas and spaces.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',', ' ', '\0']).filter(|item| !item.is_empty())
}

/// Bytes from `10G`, `1.5T` or `4096`.
pub fn parse_size(text: &str) -> Option<u64> {
    let unit = UNITS.iter().find_map(|(unit, shift)| Some((text.strip_suffix(*unit)?, *shift)));
    let (number, shift) = unit.unwrap_or((text, 0));
    let is_plain = number.starts_with(|c: char| c.is_ascii_digit()) && !number.contains(char::is_alphabetic);
    number.parse::<f64>().ok().filter(|_| is_plain).map(|number| (number * (1u64 << shift) as f64) as u64)
}

pub fn format_size(bytes: u64) -> String {
    let unit = UNITS.iter().find(|(_, shift)| bytes > 0 && bytes.trailing_zeros() >= *shift);
    unit.map_or_else(|| bytes.to_string(), |(unit, shift)| format!("{}{unit}", bytes >> shift))
}

/// Tags as Proxmox stores them: lower case, sorted, each once.
pub fn normalize_tags(tags: &str) -> String {
    let mut tags: Vec<_> = split_list(tags).map(str::to_lowercase).collect();
    tags.sort();
    tags.dedup();
    tags.join(";")
}

/// The name and number in a key such as `scsi0`.
pub fn indexed(key: &str) -> Option<(&str, u32)> {
    let name = key.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((name, key.strip_prefix(name)?.parse().ok()?))
}

pub fn is_drive(key: &str) -> bool {
    matches!(indexed(key), Some(("ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate", _)))
}

pub fn is_numbered(key: &str, name: &str) -> bool {
    indexed(key).is_some_and(|(found, _)| found == name)
}
