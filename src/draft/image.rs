//! Debian's cloud images, as their publisher lists them: a folder for each dated build, with its `SHA512SUMS`.

use std::cmp::Reverse;

pub const DEBIAN_IMAGES: &str = "https://cloud.debian.org/images/cloud/trixie";

#[derive(Clone, Debug, PartialEq)]
pub struct CloudImage {
    pub url: String,
    /// None if the publisher could not be asked.
    pub sha512: Option<String>,
}

impl CloudImage {
    /// With a word in the place of the build, for a person to fill in.
    pub fn unknown(base: &str) -> Self {
        Self { url: format!("{base}/BUILD/{}", file_name("BUILD")), sha512: None }
    }

    /// The image of a build, if its `SHA512SUMS` has it.
    pub fn listed(base: &str, build: &str, sums: &str) -> Option<Self> {
        let name = file_name(build);
        let entries = sums.lines().filter_map(|line| line.trim_start_matches('\u{feff}').trim().split_once(' '));
        let (sum, _) = entries.into_iter().find(|(_, file)| file.trim_start_matches([' ', '*']) == name)?;
        let is_sum = sum.len() == 128 && sum.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_sum.then(|| Self { url: format!("{base}/{build}/{name}"), sha512: Some(sum.to_lowercase()) })
    }
}

/// `generic` and not `genericcloud`, whose kernel lacks the drivers for a CD drive.
fn file_name(build: &str) -> String {
    format!("debian-13-generic-amd64-{build}.qcow2")
}

/// The builds in a directory listing, such as `20260831-2587`, newest first.
pub fn builds(listing: &str) -> Vec<&str> {
    let number = |word: &str| {
        let (date, serial) = word.split_once('-').filter(|(date, _)| date.len() == 8)?;
        Some((date.parse::<u32>().ok()?, serial.parse::<u32>().ok()?))
    };
    let words = listing.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let mut found: Vec<&str> = words.filter(|word| number(word).is_some()).collect();
    found.sort_by_key(|build| Reverse(number(build)));
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dated_builds_count_and_the_newest_comes_first() {
        let listing = r#"<a href="20260831-999/">20260831-999/</a> 2026-08-31 10:00 <a href="latest/">latest/</a>
            <a href="./20260831-1000/">x</a> <a href="daily/">daily/</a> <a href="/trixie/20250811-2201/">x</a>"#;
        assert_eq!(builds(listing), ["20260831-1000", "20260831-999", "20250811-2201"]);
    }

    #[test]
    fn the_checksum_is_that_of_the_generic_qcow2_or_there_is_none() {
        let line = |digit: &str, name: &str| format!("{}  debian-13-{name}\r\n", digit.repeat(128));
        let others = line("1", "genericcloud-amd64-B.qcow2") + &line("2", "generic-amd64-B.raw");
        let listed = |sums: &str| CloudImage::listed("https://example.org", "B", sums);
        let url = "https://example.org/B/debian-13-generic-amd64-B.qcow2".to_owned();
        let all = others.clone() + &line("A", "generic-amd64-B.qcow2");
        assert_eq!(listed(&all), Some(CloudImage { url, sha512: Some("a".repeat(128)) }));
        assert_eq!(listed(&others), None);
        assert_eq!(listed(&line("z", "generic-amd64-B.qcow2")), None);
    }
}
