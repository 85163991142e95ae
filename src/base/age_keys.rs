//! age's secret keys, as people keep them. No message quotes a key, or anything that may be one.

use age::{Identity, pq, x25519};

pub type SecretKey = Box<dyn Identity + Send + Sync>;

pub fn is_secret(text: &str) -> bool {
    text.to_uppercase().contains("AGE-SECRET-KEY-")
}

/// The lines of a key file that are neither empty nor comments, with their numbers.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// The error completes "this line …".
pub fn parse(key: &str) -> Result<SecretKey, &'static str> {
    let classic = key.parse().ok().map(|key: x25519::Identity| Box::new(key) as _);
    classic.or_else(|| key.parse().ok().map(|key: pq::Identity| Box::new(key) as _)).ok_or_else(|| match key {
        _ if key.starts_with("age1") => "is a public key, which cannot decrypt",
        _ if key.starts_with("-----BEGIN") => "begins an SSH or PEM key",
        _ if key.starts_with("AGE-PLUGIN-") => "is the key of an age plugin, and labform runs none",
        _ if is_secret(key) => "is cut short, mistyped, or has more than the key",
        _ => "is neither an age secret key nor a comment",
    })
}
