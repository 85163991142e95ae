//! The SHA-256 of a certificate, as Proxmox shows it and as people paste it.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// The error does not repeat the text, which may be a secret in the wrong variable.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain: String = text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
        let digits = ["fingerprint", "sha256", "fingerprint"]
            .iter()
            .fold(plain.as_str(), |rest, prefix| rest.strip_prefix(prefix).unwrap_or(rest));
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| "it is not a SHA-256 fingerprint, which has 32 pairs of hex digits, as in 3A:F2:…")?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_taken_as_people_paste_it() {
        let fingerprint = Fingerprint::of(b"abc");
        let shown = fingerprint.to_string();
        assert!(shown.starts_with("BA:78:16:BF:") && shown.ends_with(":00:15:AD"), "{shown}");
        for text in [
            shown.clone(),
            shown.to_lowercase().replace(':', ""),
            shown.replace(':', " "),
            format!("\u{feff} \"{shown}\"\r\n"),
            format!("SHA256:{shown}"),
            format!("sha256 Fingerprint={shown}"),
            format!("Fingerprint (SHA-256): {shown}"),
            format!("│ fingerprint │ {shown} │"),
        ] {
            assert_eq!(text.parse(), Ok(fingerprint), "{text}");
        }
        for text in ["", &shown[..59], &format!("{shown}:00"), &shown.replace('B', "G")] {
            assert!(text.parse::<Fingerprint>().is_err(), "{text}");
        }
    }
}
