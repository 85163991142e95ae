//! What the environment says about logging in to a repository and its forge, and about trusting them.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

use crate::base::secret::{Open, Secret};

const OPEN: Open = |path| Ok(Box::new(File::open(path)?));

/// The default is to have none, and to trust no SSH host.
#[derive(Clone, Default)]
pub struct Credentials {
    pub(super) token: Secret,
    pub(super) username: Option<String>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) use_helper: bool,
    /// When given, no other key is offered.
    pub(super) ssh_key_file: Option<PathBuf>,
    pub(super) use_agent: bool,
    pub(super) default_key_files: Vec<PathBuf>,
    pub(super) known_hosts_files: Vec<PathBuf>,
    /// libgit2 reads it on every SSH connection, whatever `known_hosts_files` has.
    pub(super) home_known_hosts: Option<PathBuf>,
    pub(super) forge_kind: Option<String>,
    pub(super) forge_url: Option<String>,
    pub(super) forge_token: Secret,
}

impl Credentials {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// Only what variables name, which can be given to another machine. The user's own keys and helpers stay here.
    pub fn without_personal_login(self) -> Self {
        Self { use_helper: false, use_agent: false, default_key_files: Vec::new(), ..self }
    }

    pub(super) fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let path = |name: &str| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        // A Secret made from a file often ends in a newline.
        let text = |name: &str| Some(variable(name)?.to_string_lossy().trim().to_owned()).filter(|t| !t.is_empty());
        let in_ssh_directory = |name: &str| Some(path("HOME")?.join(".ssh").join(name));
        let secret = |name, file| Secret::new(name, text(name), path(file).map(|file| (file, OPEN)));
        Self {
            token: secret("LABFORM_GIT_TOKEN", "LABFORM_GIT_TOKEN_FILE"),
            username: text("LABFORM_GIT_USERNAME"),
            ca_file: path("LABFORM_GIT_CA_FILE"),
            use_helper: true,
            ssh_key_file: path("LABFORM_GIT_SSH_KEY_FILE"),
            use_agent: path("SSH_AUTH_SOCK").is_some(),
            default_key_files: ["id_ed25519", "id_ecdsa", "id_rsa"].into_iter().filter_map(in_ssh_directory).collect(),
            known_hosts_files: match path("LABFORM_GIT_KNOWN_HOSTS_FILE") {
                Some(file) => vec![file],
                None => {
                    in_ssh_directory("known_hosts").into_iter().chain(["/etc/ssh/ssh_known_hosts".into()]).collect()
                }
            },
            home_known_hosts: in_ssh_directory("known_hosts"),
            forge_kind: text("LABFORM_FORGE"),
            forge_url: text("LABFORM_FORGE_URL"),
            forge_token: secret("LABFORM_FORGE_TOKEN", "LABFORM_FORGE_TOKEN_FILE"),
        }
    }
}

/// A server's message, on one line and without any secret that it may have echoed.
pub fn redact<'a>(text: &str, secrets: impl IntoIterator<Item = &'a SecretString>) -> String {
    let text = secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), "***"));
    crate::base::text::printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}
