//! Kubernetes versions.

use std::fmt;
use std::str::FromStr;

/// A version such as `v1.35.2`. The `v` is optional on input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    /// A pre-release or build part with its leading `-` or `+`; usually empty.
    pub suffix: String,
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.trim().strip_prefix(['v', 'V']).unwrap_or(text.trim());
        let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let suffix_is_sound =
            suffix.len() != 1 && suffix.chars().all(|c| c.is_ascii_alphanumeric() || "-+.".contains(c));
        let numbers: Result<Vec<u16>, _> = numbers.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor, patch]) if suffix_is_sound => {
                Ok(Self { major: major.into(), minor: minor.into(), patch: patch.into(), suffix: suffix.to_owned() })
            }
            Ok([_, _]) => Err(format!("`{text}` lacks the patch number")),
            _ => Err(format!("`{text}` is not a Kubernetes version")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}{}", self.major, self.minor, self.patch, self.suffix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_v_is_optional_and_the_patch_is_not() {
        assert_eq!("1.35.2".parse::<Version>().unwrap().to_string(), "v1.35.2");
        assert_eq!("v1.36.0-rc.1".parse::<Version>().unwrap().to_string(), "v1.36.0-rc.1");
        for text in ["1.35", "latest", "1.35.x", "1.35.2-", ""] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
