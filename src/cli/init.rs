//! `labform init`.

use std::time::Duration;

use super::{Exit, Failure, output, trust};
use crate::base::text::list;
use crate::draft;
use crate::draft::image::{self, CloudImage, DEBIAN_IMAGES};
use crate::manifest::Lab;
use crate::model::proxmox::rights::{Rights, Role};
use crate::model::proxmox::{Observation, ProxmoxState};
use crate::proxmox::{self, Proxmox};
use crate::source::download;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trust: trust::Args,
}

pub async fn run(args: &Args) -> Result<Exit, Failure> {
    let seen = match args.trust.confirmed_settings().await {
        Ok(settings) => observe(&Proxmox::new(settings)?).await?,
        Err(unconfigured @ proxmox::Error::Unconfigured(_)) => {
            output::note(&format!("{unconfigured}. Until then, here is a starter with example values.\n"));
            None
        }
        Err(error) => return Err(error.into()),
    };
    let base = std::env::var("LABFORM_DEBIAN_IMAGES").ok().filter(|url| !url.trim().is_empty());
    let base = base.as_deref().unwrap_or(DEBIAN_IMAGES).trim().trim_end_matches('/');
    let image = match &seen {
        Some(seen) if draft::needs_image(seen) => newest_image(base).await,
        _ => Ok(CloudImage::unknown(base)),
    };
    let text = match &seen {
        Some(seen) => draft::from_proxmox(seen, image.clone().unwrap_or_else(|_| CloudImage::unknown(base)))
            .map_err(Failure::new)?,
        None => draft::starter(),
    };
    output::print(&text)?;
    if let Err(reason) = image {
        return Err(Failure::new(format!(
            "cannot find Debian's current image: {reason}\nIn the draft, fill in `url` and `sha512` from the newest dated \
             folder at {base}/, or name a mirror in LABFORM_DEBIAN_IMAGES"
        )));
    }
    // Proxmox allows names that a manifest does not, and the draft is still the best place to start from.
    match Lab::parse("lab.yaml", &text) {
        Ok(_) => Ok(Exit::Done),
        Err(found) => Err(Failure::new(format!("this draft needs mending by hand: {}", list(found)))),
    }
}

async fn observe(proxmox: &Proxmox) -> Result<Option<Observation>, Failure> {
    match proxmox.observe_all().await {
        ProxmoxState::Observed(seen) if seen.rights.missing_to_read().is_empty() => Ok(Some(seen)),
        ProxmoxState::Observed(seen) => Err(missing_rights(&seen.rights)),
        ProxmoxState::Forbidden(rights, _) => Err(missing_rights(&rights)),
        ProxmoxState::Unknown(reason) => Err(Failure::new(format!("{reason}\nFor a starter file, unset PROXMOX_URL."))),
        ProxmoxState::Unused | ProxmoxState::Offline(_) => Ok(None),
    }
}

/// The folder of a build appears before its files do, so the one before it is tried too.
async fn newest_image(base: &str) -> Result<CloudImage, String> {
    let fetch = async |path: &str| match download(&format!("{base}/{path}"), 1 << 20, Duration::from_secs(20)).await {
        Ok(body) => Ok(String::from_utf8_lossy(&body).into_owned()),
        Err(reason) => Err(format!("{base}/{path}: {reason}")),
    };
    let listing = fetch("").await?;
    let mut outcome = Err(format!("{base}/ lists no dated build"));
    for build in image::builds(&listing).into_iter().take(2) {
        outcome = fetch(&format!("{build}/SHA512SUMS")).await.and_then(|sums| {
            CloudImage::listed(base, build, &sums).ok_or_else(|| format!("{base}/{build}/SHA512SUMS does not list it"))
        });
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn missing_rights(rights: &Rights) -> Failure {
    let missing = rights.missing_to_read();
    Failure::new(format!("{}; {}", rights.lack(&missing), rights.remedy(&Role::auditor(), &missing)))
}
