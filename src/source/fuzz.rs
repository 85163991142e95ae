//! A repository's location and OpenSSH's lists, for a fuzz target.

use super::location::Location;
use super::openssh::allowed_signers::AllowedSigners;
use super::openssh::matches_list;

/// A location is shown without its password, and as something that names the same repository.
pub fn git(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    if let Ok(Location::Remote(address)) = Location::parse(text) {
        let Ok(Location::Remote(again)) = Location::parse(address.as_str()) else { panic!("it does not parse again") };
        assert!(again.url == address.url && again.password.is_none() && again.url.password().is_none());
    }
    if let Some((patterns, name)) = text.split_once(' ') {
        matches_list(patterns.split(','), name);
        assert!(name.starts_with('!') || matches_list([name], name));
    }
    AllowedSigners::parse("signers".into(), text).ok();
}
