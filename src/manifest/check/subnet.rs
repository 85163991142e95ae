//! What every network of a machine is checked for.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Findings;
use crate::base::address::AddressRange;
use crate::base::diagnostic::Diagnostic;
use crate::base::path::Path;

/// IPv6 needs at least this, and CAPMOX refuses less when it makes a machine.
const LOWEST_MTU: u32 = 1280;

pub fn is_host(subnet: IpNet, address: IpAddr) -> bool {
    subnet.contains(&address) && address != subnet.network() && address != subnet.broadcast()
}

pub fn outside(subnet: IpNet, at: &Path, what: impl std::fmt::Display, fix: &str) -> Diagnostic {
    Diagnostic::error("outside-subnet", at, format!("{what} is not a host address of {}", subnet.trunc())).with_fix(fix)
}

/// `path` is that of the map that has them. `example` is a range to show if there are none.
pub fn check_addresses(
    subnet: IpNet,
    ranges: &[AddressRange],
    example: &str,
    path: &Path,
    found: &mut Vec<Diagnostic>,
) {
    if ranges.is_empty() {
        let fix = format!("add it, such as `addresses: [{example}]`");
        found.error("missing-key", &path.join("addresses"), format!("`{path}` lacks `addresses`"), fix);
    }
    for (i, range) in ranges.iter().enumerate() {
        let end = [range.first(), range.last()].into_iter().find(|end| !subnet.contains(end));
        found.add_all(
            end.map(|end| outside(subnet, &path.join("addresses").join(i), end, "correct the range or `subnet`")),
        );
    }
}

pub fn check_mtu(mtu: Option<u32>, path: &Path, found: &mut Vec<Diagnostic>) {
    if let Some(mtu) = mtu.filter(|mtu| (2..LOWEST_MTU).contains(mtu)) {
        let fix = format!("write {LOWEST_MTU} or more, or 1 to take the bridge's");
        found.error("invalid-value", &path.join("mtu"), format!("CAPMOX makes no machine with an MTU of {mtu}"), fix);
    }
}
