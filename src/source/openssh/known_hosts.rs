//! Host keys. libgit2 can check them too, but in one fixed file, and without saying what is wrong.

use std::path::{Path, PathBuf};
use std::{fs, io};

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use ssh_key::known_hosts::{Entry, HostPatterns, KnownHosts, Marker};
use ssh_key::{HashAlg, PublicKey};

use crate::base::text::list;

const DEFAULT_PORT: u16 = 22;
/// libssh2 refuses a line that has less than this after its first word.
const SHORTEST_KEY: usize = 20;

/// Says why the key that a server presented is not trusted, and how to trust it.
pub fn check(files: &[PathBuf], host: &str, port: Option<u16>, key: &[u8]) -> Result<(), String> {
    let port = port.filter(|port| *port != DEFAULT_PORT);
    let name = name_of(host, port);
    let key = PublicKey::from_bytes(key).map_err(|error| format!("the host key of {name} is unreadable: {error}"))?;
    let listed = entries(files, &name)?;
    let find = |marker: Option<Marker>, wanted: &dyn Fn(&PublicKey) -> bool| {
        let found = listed.iter().find(|(_, entry)| entry.marker() == marker.as_ref() && wanted(entry.public_key()));
        found.map(|(file, _)| file.display())
    };
    let is_presented = |listed: &PublicKey| listed.key_data() == key.key_data();
    let presented = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
    let scan = format!("ssh-keyscan {}{host}", port.map(|port| format!("-p {port} ")).unwrap_or_default());

    if let Some(file) = find(Some(Marker::Revoked), &is_presented) {
        Err(format!("the host key of {name} ({presented}) is revoked in {file}"))
    } else if find(None, &is_presented).is_some() {
        Ok(())
    } else if let Some(file) = find(None, &|listed| listed.algorithm() == key.algorithm()) {
        Err(format!(
            "the host key of {name} has changed to {presented}, so this may be another server. If the change is \
             expected, run `ssh-keygen -R '{name}' -f {file}` and `{scan} >> {file}`"
        ))
    } else {
        let others = if find(None, &|_| true).is_some() { " (only keys of other types are listed)" } else { "" };
        let file = files.first().map_or("known_hosts".into(), |file| file.display().to_string());
        Err(format!(
            "the host key of {name} is not known{others}. If the server's own fingerprint is {presented}, run \
             `{scan} >> {file}`, or name a file that lists it in LABFORM_GIT_KNOWN_HOSTS_FILE"
        ))
    }
}

/// The lines about one host.
pub fn lines_for(files: &[PathBuf], host: &str, port: Option<u16>) -> Result<String, String> {
    let listed = entries(files, &name_of(host, port))?;
    Ok(listed.iter().map(|(_, entry)| format!("{}\n", entry.to_string())).collect())
}

fn name_of(host: &str, port: Option<u16>) -> String {
    port.filter(|port| *port != DEFAULT_PORT).map_or_else(|| host.to_owned(), |port| format!("[{host}]:{port}"))
}

fn entries<'a>(files: &'a [PathBuf], name: &str) -> Result<Vec<(&'a PathBuf, Entry)>, String> {
    let mut listed = Vec::new();
    for file in files {
        let bytes = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            bytes => bytes.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
        };
        // As in ssh, a malformed line is skipped.
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}');
        listed.extend(KnownHosts::new(text).flatten().filter(|entry| names(entry, name)).map(|entry| (file, entry)));
    }
    Ok(listed)
}

/// libgit2 reads the user's own file before it connects, and gives up at a line that ssh would skip.
pub fn explain_unloadable(file: &Path) -> String {
    let bytes = fs::read(file).unwrap_or_default();
    let numbers = malformed_lines(&String::from_utf8_lossy(&bytes));
    let lines = match &numbers[..] {
        [] => "a line that is not a host and a key: delete it".into(),
        [number] => format!("no host and key on line {number}: delete that line"),
        _ => format!("no host and key on lines {}: delete those lines", list(numbers)),
    };
    format!("{} has {lines}. libgit2 reads this file even if LABFORM_GIT_KNOWN_HOSTS_FILE is set", file.display())
}

/// Those that libssh2 certainly refuses, or else those that are no entry.
fn malformed_lines(text: &str) -> Vec<usize> {
    const BLANKS: [char; 2] = [' ', '\t'];
    let lines = (1..).zip(text.split('\n').map(|line| line.trim_start_matches(BLANKS)));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let is_short =
        |line: &str| line.split_once(BLANKS).is_none_or(|(_, key)| key.trim_start_matches(BLANKS).len() < SHORTEST_KEY);
    let has_short = lines.clone().any(|(_, line)| is_short(line));
    let is_malformed = |line: &str| if has_short { is_short(line) } else { line.trim().parse::<Entry>().is_err() };
    lines.filter(|(_, line)| is_malformed(line)).map(|(number, _)| number).collect()
}

fn names(entry: &Entry, name: &str) -> bool {
    match entry.host_patterns() {
        HostPatterns::Patterns(patterns) => super::matches_list(patterns.join(",").to_lowercase().split(','), name),
        HostPatterns::HashedName { salt, hash } => {
            Hmac::<Sha1>::new_from_slice(salt).is_ok_and(|mac| mac.chain_update(name).verify_slice(hash).is_ok())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_about_one_host_and_port_are_given_out() {
        const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g";
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = ["other.example.org", "git.example.org", "[git.example.org]:2222", "@revoked *.example.org"]
            .map(|host| format!("{host} {KEY}\n"));
        fs::write(&file, lines.concat()).unwrap();
        let lines_of = |port| lines_for(&[file.path().into()], "git.example.org", port).unwrap();
        assert_eq!(lines_of(Some(22)), format!("{}{}", lines[1], lines[3]));
        assert_eq!(lines_of(Some(2222)), lines[2]);
    }
}
