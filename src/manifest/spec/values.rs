//! Values with a structure of their own: sizes, ranges, shares, taints and paths.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde_json::{Value, json};

use super::names::{is_label_key, is_label_value};
use crate::base::address::AddressRange;
use crate::base::path::Path;
use crate::base::units;
use crate::base::version::Version;
use crate::base::yaml::{Content, Node};
use crate::manifest::input::{Count, Definitions, Input, Reader, Scalar};

pub type Vmid = Count<100, 999_999_999>;

macro_rules! scalars {
    ($($type:ty: $json_types:tt, $expected:literal, $parse:expr;)+) => {$(
        impl Scalar for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn parse(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(text.trim())
            }

            fn schema() -> Value {
                json!({"type": $json_types})
            }
        }
    )+};
}

scalars! {
    FormatVersion: ["integer", "string"], "`version: 1`, or upgrade labform", |text| match Count::<1, 1>::parse(text) {
        Ok(_) => Ok(Self::V1),
        Err(_) => Err(format!("this labform reads format version 1, not `{text}`")),
    };
    Version: "string", "all three numbers, such as `v1.35.2`", str::parse;
    Duration: ["string", "integer"], "a time with its unit, such as `90s`, `10m` or `1h30m`", units::parse_duration;
    Renewal: ["string", "boolean"], "days from `7d` to `330d`, or `false`", parse_renewal;
    Mebibytes: "string", "a size with its unit, such as `2Gi` or `512Mi`", |text| units::parse_mib(text).map(Self);
    IpAddr: "string", "one address, such as `192.0.2.1`",
        |text| text.parse().map_err(|_| format!("`{text}` is not an IP address"));
    IpNet: "string", "a network with its prefix length, such as `192.0.2.0/24`",
        |text| text.parse().map_err(|_| format!("`{text}` is not a CIDR"));
    Ipv4Net: "string", "an IPv4 address with a prefix length, such as `192.0.2.20/24`", |text| {
        let lacks_prefix = text.parse::<std::net::Ipv4Addr>().is_ok();
        text.parse().map_err(|_| format!("`{text}` {}", if lacks_prefix { "has no prefix length" } else { "is not an IPv4 CIDR" }))
    };
    AddressRange: "string", "`192.0.2.31`, `192.0.2.31-192.0.2.50` or `192.0.2.32/27`", str::parse;
    VmidRange: "string", "the first and the last VMID, such as `2000-2099`", parse_vmid_range;
    Percent: "string", "a percentage from 1% to 10000%, such as `120%`", |text| {
        let number = text.strip_suffix('%').ok_or_else(|| format!("`{text}` has no `%`"))?;
        Count::<1, 10_000>::parse(number).map(|count| Self(count.0))
    };
    Portion: ["integer", "string"], "a number of machines, or a percentage such as `25%`", |text| {
        match text.strip_suffix('%') {
            Some(number) => Count::<0, 100>::parse(number).map(|count| Self::Percent(count.0)),
            None => Count::<0, 5000>::parse(text).map(|count| Self::Count(count.0)),
        }
    };
    Share: ["number", "string"], "a number from 0 to 1, such as `0.6`, or `60%`", parse_share;
    Taint: "string", "`key=value:Effect` or `key:Effect`, with NoSchedule, PreferNoSchedule or NoExecute", parse_taint;
    PathEntry: "string", "a path such as `clusters.lab1.pools.workers`", |text| {
        let path = Path::parse(text);
        if path.is_root() || text.contains([' ', ',']) { Err(format!("`{text}` is not one path")) } else { Ok(Self(path)) }
    };
}

/// How many days before they expire certificates are renewed. None for never.
#[derive(Clone, Copy, Debug)]
pub struct Renewal(pub Option<u64>);

impl Default for Renewal {
    fn default() -> Self {
        Self(Some(30))
    }
}

fn parse_renewal(text: &str) -> Result<Renewal, String> {
    if let Ok(is_on) = <bool as Scalar>::parse(text) {
        return Ok(if is_on { Renewal::default() } else { Renewal(None) });
    }
    match units::parse_duration(text)?.as_secs().div_ceil(24 * 60 * 60) {
        ..7 => Err(format!("`{text}` is less than the 7 days that Cluster API needs")),
        331.. => Err(format!("certificates last a year, so with `{text}` the machines would be replaced all the time")),
        days => Ok(Renewal(Some(days))),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum FormatVersion {
    V1,
}

#[derive(Clone, Copy, Debug)]
pub struct Mebibytes(pub u64);

#[derive(Clone, Copy, Debug)]
pub struct Percent(pub u32);

#[derive(Clone, Debug)]
pub struct PathEntry(pub Path);

#[derive(Clone, Debug)]
pub struct VmidRange(pub RangeInclusive<u32>);

fn parse_vmid_range(text: &str) -> Result<VmidRange, String> {
    let (first, last) = text.split_once(['-', '–']).ok_or_else(|| format!("`{text}` is not a range"))?;
    let range = Vmid::parse(first)?.0..=Vmid::parse(last)?.0;
    if range.is_empty() { Err(format!("`{text}` ends before it starts")) } else { Ok(VmidRange(range)) }
}

/// From 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Share(pub f64);

fn parse_share(text: &str) -> Result<Share, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent.trim(), 100.0));
    let share = number.parse::<f64>().ok().map(|number| number / whole).filter(|share| (0.0..=1.0).contains(share));
    share.map(Share).ok_or_else(|| format!("`{text}` is not a share"))
}

/// Some of a group's machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    Count(u32),
    Percent(u32),
}

impl Portion {
    /// Rounded up, as Cluster API rounds a surge.
    pub fn of(self, machines: u32) -> u32 {
        match self {
            Portion::Count(count) => count,
            Portion::Percent(percent) => (machines * percent).div_ceil(100),
        }
    }

    pub fn to_json(self) -> Value {
        match self {
            Portion::Count(count) => json!(count),
            Portion::Percent(percent) => json!(format!("{percent}%")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub effect: &'static str,
    pub value: Option<String>,
}

fn parse_taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.rsplit_once(':').ok_or_else(|| format!("`{text}` has no effect"))?;
    let effect = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(effect.trim()))
        .ok_or_else(|| format!("`{effect}` is not an effect"))?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    if !is_label_key(key) || !is_label_value(value) {
        return Err(format!("`{pair}` is not a valid key and value"));
    }
    Ok(Taint { key: key.to_owned(), effect, value: Some(value.to_owned()).filter(|value| !value.is_empty()) })
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}:{}", self.key, self.effect),
            None => write!(f, "{}:{}", self.key, self.effect),
        }
    }
}

/// Nothing after the key is the empty value, as in `node-role.kubernetes.io/worker:`.
#[derive(Clone, Debug, serde::Serialize)]
pub struct LabelValue(pub String);

impl Input for LabelValue {
    fn read(node: &Node, path: &Path, reader: &mut Reader) -> Option<Self> {
        match &node.content {
            Content::Null => Some(Self(String::new())),
            Content::Scalar { text, .. } if is_label_value(text) => Some(Self(text.to_string())),
            _ => {
                reader.mismatch(node, path, "a label value", "write up to 63 letters, digits, `-`, `_` and `.`".into())
            }
        }
    }

    fn schema(_: &mut Definitions) -> Value {
        json!({"type": ["string", "number", "boolean", "null"]})
    }
}
