//! The flags about Proxmox's certificate, and asking a person to confirm one.

use std::io::{self, IsTerminal};

use super::{output, prompt};
use crate::files;
use crate::proxmox::{Error, Fingerprint, Settings, Untrusted};

const WHERE: &str = "Proxmox shows its own in the web interface, under the node's System > Certificates,\n\
    and on the node with `pvenode cert info`.\nIt is that of pveproxy-ssl.pem if there is one, and otherwise of pve-ssl.pem.";

#[derive(clap::Args)]
#[group(id = "trust")]
pub struct Args {
    /// Trust the certificate of Proxmox that has this SHA-256 fingerprint [default: $PROXMOX_FINGERPRINT]
    #[arg(long, value_name = "SHA256", value_delimiter = ',', conflicts_with = "proxmox_insecure")]
    proxmox_fingerprint: Vec<Fingerprint>,
    /// Do not verify Proxmox's certificate. Prefer its fingerprint, or PROXMOX_CA_FILE
    #[arg(long)]
    pub proxmox_insecure: bool,
}

impl Args {
    /// From the environment and these flags. It sends nothing.
    pub fn settings(&self) -> Result<Settings, Error> {
        let mut settings = Settings::from_env(self.proxmox_insecure)?;
        settings.trust.directory = files::config_dir().ok().map(|directory| directory.join("proxmox"));
        if !self.proxmox_fingerprint.is_empty() {
            if settings.trust.ca_file.is_some() {
                return Err(Error::Settings("unset PROXMOX_CA_FILE, or drop --proxmox-fingerprint".into()));
            }
            settings.trust.fingerprints.clone_from(&self.proxmox_fingerprint);
        }
        Ok(settings)
    }

    /// The same, once each certificate that nothing vouches for has been confirmed and stored. `--yes` never confirms one.
    pub async fn confirmed_settings(&self) -> Result<Settings, Error> {
        let settings = self.settings()?;
        let stated = &settings.trust.fingerprints;
        // One node's authority may cover the others, so they are looked at again after each.
        for _ in &settings.urls {
            let untrusted = settings.untrusted().await?;
            let Some(next) = untrusted.iter().min_by_key(|it| !stated.contains(&it.fingerprint)) else { break };
            if !stated.contains(&next.fingerprint) {
                ask(next, !stated.is_empty()).await.map_err(Error::Settings)?;
            }
            let accepted = settings.accept(next).await?;
            let file = accepted.file.display();
            files::write_private(&accepted.file, accepted.pem.as_bytes())
                .map_err(|error| Error::Settings(format!("cannot write {file}: {error}; set LABFORM_CONFIG_DIR")))?;
            output::note(&if accepted.is_authority {
                format!(
                    "Stored the authority of that Proxmox cluster in {file}. It covers every node, and renewals.\n\n"
                )
            } else {
                format!(
                    "Stored that certificate in {file}. The cluster's authority did not sign it, so a renewed one must \
                     be accepted again.\n\n"
                )
            });
            if untrusted.len() == 1 {
                break;
            }
        }
        Ok(settings)
    }
}

async fn ask(untrusted: &Untrusted, has_stated_others: bool) -> Result<(), String> {
    let Untrusted { origin, fingerprint, .. } = untrusted;
    if let Some(change) = &untrusted.change {
        return Err(change.clone());
    }
    let shown = format!("Its SHA-256 fingerprint is\n\n  {fingerprint}\n\n{WHERE}");
    let refusal = |why: &str| format!("the certificate of {origin} {why}, so the token was not sent");
    if has_stated_others {
        return Err(format!("{}. {shown}", refusal("does not have the fingerprint that you gave")));
    }
    if !io::stdin().is_terminal() {
        let fix = "If they are the same, pass it as --proxmox-fingerprint or in PROXMOX_FINGERPRINT.";
        return Err(format!("{}. {shown}\n{fix}", refusal("is not trusted yet")));
    }
    output::note(&format!("The certificate of {origin} is not trusted yet. {shown}\n"));
    prompt::confirm("Are they the same?", false, "").await.map_err(|_| refusal("was not accepted"))
}
