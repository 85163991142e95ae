//! `labform init`.

use super::{Exit, Failure, output, trust};
use crate::base::text::list;
use crate::draft;
use crate::manifest::Lab;
use crate::model::proxmox::ProxmoxState;
use crate::model::proxmox::rights::{Rights, Role};
use crate::proxmox::{self, Proxmox};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trust: trust::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let text = match args.trust.confirmed_settings().await {
        Ok(settings) => from_proxmox(&Proxmox::new(settings)?).await?,
        Err(unconfigured @ proxmox::Error::Unconfigured(_)) => {
            output::note(&format!("{unconfigured}. Until then, here is a starter with example values.\n"));
            draft::starter()
        }
        Err(error) => return Err(error.into()),
    };
    // Proxmox allows names that a manifest does not, and the draft is still the best place to start from.
    if let Err(found) = Lab::parse("lab.yaml", &text) {
        output::print(&text)?;
        return Err(Failure::new(format!("this draft needs mending by hand: {}", list(found))));
    }
    output::print(&text)?;
    Ok(Exit::Done)
}

async fn from_proxmox(proxmox: &Proxmox) -> Result<String, Failure> {
    match proxmox.observe_all().await {
        ProxmoxState::Observed(seen) if seen.rights.missing_to_read().is_empty() => {
            draft::from_proxmox(&seen).map_err(Failure::new)
        }
        ProxmoxState::Observed(seen) => Err(missing_rights(&seen.rights)),
        ProxmoxState::Forbidden(rights, _) => Err(missing_rights(&rights)),
        ProxmoxState::Unknown(reason) => Err(Failure::new(format!("{reason}\nFor a starter file, unset PROXMOX_URL."))),
        ProxmoxState::Unused | ProxmoxState::Offline(_) => Ok(draft::starter()),
    }
}

fn missing_rights(rights: &Rights) -> Failure {
    let missing = rights.missing_to_read();
    Failure::new(format!("{}; {}", rights.lack(&missing), rights.remedy(&Role::auditor(), &missing)))
}
