//! What `up --git` gives the management VM, so that it runs `watch`.

use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;

use crate::base::units::format_duration;
use crate::base::yaml::decode;
use crate::cli::{Failure, check_command_line};
use crate::expand::user_data::INSTALL_WATCH;
use crate::kubernetes::CapmoxCredentials;
use crate::proxmox::WatchFiles;
use crate::source::GitOptions;

const FOLDER: &str = "/etc/labform";
/// Passed on as they are, if they are set here.
const VARIABLES: [&str; 8] = [
    "PROXMOX_URL",
    "LABFORM_GIT_TOKEN",
    "LABFORM_GIT_USERNAME",
    "LABFORM_FORGE",
    "LABFORM_FORGE_URL",
    "LABFORM_FORGE_TOKEN",
    "LABFORM_WEBHOOK_SECRET",
    "SOPS_AGE_KEY",
];
/// The files that these name are copied.
const FILE_VARIABLES: [(&str, &str); 5] = [
    ("LABFORM_GIT_TOKEN_FILE", "git-token"),
    ("LABFORM_GIT_SSH_KEY_FILE", "git-key"),
    ("LABFORM_GIT_CA_FILE", "git-ca.pem"),
    ("LABFORM_FORGE_TOKEN_FILE", "forge-token"),
    ("SOPS_AGE_KEY_FILE", "age-key"),
];
/// How a 64-bit ELF file starts, and its code for x86-64.
const ELF: &[u8] = b"\x7fELF\x02";
const X86_64: (usize, u8) = (18, 0x3e);

/// `flags` are further ones for `watch`.
pub fn files(
    git: &GitOptions,
    flags: &[String],
    binary: Option<&Path>,
    proxmox: &CapmoxCredentials,
) -> Result<WatchFiles, Failure> {
    let variable = |name: &str| std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let mut variables: Vec<(&str, String)> =
        VARIABLES.iter().filter_map(|name| Some((*name, variable(name)?))).collect();
    variables.push(("PROXMOX_TOKEN", proxmox.token.clone()));
    let mut named = vec![("PROXMOX_SECRET_FILE", "proxmox-secret", proxmox.secret.expose_secret().to_owned())];
    named.extend(proxmox.root_ca.clone().map(|pem| ("PROXMOX_CA_FILE", "proxmox-ca.pem", pem)));
    named.extend(git.host_keys()?.map(|lines| ("LABFORM_GIT_KNOWN_HOSTS_FILE", "known-hosts", lines)));
    for (name, file) in FILE_VARIABLES {
        named.extend(variable(name).map(|path| read_text(path.as_ref())).transpose()?.map(|text| (name, file, text)));
    }
    variables.extend(named.iter().map(|(name, file, _)| (*name, format!("{FOLDER}/{file}"))));
    let mut private: Vec<(&str, String)> = named.into_iter().map(|(_, file, text)| (file, text)).collect();
    private.extend(git.allowed_signers.as_deref().map(read_text).transpose()?.map(|text| ("allowed-signers", text)));
    private.push(("watch.env", variables.iter().map(|(name, value)| environment_line(name, value)).collect()));
    private.push(("watch.args", arguments(git, flags, proxmox.insecure)?));
    if let Some((file, _)) = private.iter().find(|(_, text)| text.len() > WatchFiles::MOST_BYTES) {
        let limit = WatchFiles::MOST_BYTES >> 10;
        return Err(Failure::new(format!("{FOLDER}/{file} would be larger than the limit of {limit} KiB")));
    }
    let private = private.into_iter().map(|(file, text)| (format!("{FOLDER}/{file}"), text.into())).collect();
    Ok(WatchFiles { binary: read_binary(binary)?, private, script: INSTALL_WATCH })
}

/// One to a line.
fn arguments(git: &GitOptions, flags: &[String], insecure: bool) -> Result<String, Failure> {
    let own = [
        Some("watch".to_owned()),
        Some(format!("--git={}", git.location.trim())),
        git.reference.as_ref().map(|name| format!("--ref={name}")),
        Some(format!("--path={}", git.path.display())),
        Some(format!("--interval={}", format_duration(git.interval))),
        git.allowed_signers.as_ref().map(|_| format!("--allowed-signers={FOLDER}/allowed-signers")),
        insecure.then(|| "--proxmox-insecure".to_owned()),
    ];
    let all: Vec<String> = own.into_iter().flatten().chain(flags.iter().cloned()).collect();
    if all.iter().any(|argument| argument.contains(char::is_control)) {
        return Err(Failure::new("a flag for `watch` holds a control character"));
    }
    check_command_line(&all)
        .map_err(|problem| Failure::new(format!("`watch` does not take the flags after --: {problem}")))?;
    Ok(all.iter().map(|argument| format!("{argument}\n")).collect())
}

/// As systemd reads it.
fn environment_line(name: &str, value: &str) -> String {
    let escaped = ['\\', '"', '`', '$'].iter().fold(value.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")));
    format!("{name}=\"{escaped}\"\n")
}

fn read_text(path: &Path) -> Result<String, Failure> {
    let unreadable = |why: String| Failure::new(format!("cannot read {}: {why}", path.display()));
    decode(&std::fs::read(path).map_err(|error| unreadable(error.to_string()))?)
        .map_err(|_| unreadable("it is not text".into()))
}

fn read_binary(named: Option<&Path>) -> Result<Vec<u8>, Failure> {
    let path: PathBuf = named.map_or_else(std::env::current_exe, |path| Ok(path.to_owned()))?;
    let bytes =
        std::fs::read(&path).map_err(|error| Failure::new(format!("cannot read {}: {error}", path.display())))?;
    if !bytes.starts_with(ELF) || bytes.get(X86_64.0) != Some(&X86_64.1) {
        let problem =
            format!("{} is not a program for Linux on x86-64, so it cannot run on the management VM", path.display());
        return Err(Failure::new(format!("{problem}; name a labform that is, with --binary FILE")));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text_in_the_environment_file() {
        let value = r#"a "b" $HOME `id` \n 'c'"#;
        // systemd documents these quotes as a shell's.
        let script = environment_line("VALUE", value) + "printf %s \"$VALUE\"";
        let output = std::process::Command::new("/bin/sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), value);
    }
}
