//! Whose certificate is believed: an authority in `PROXMOX_CA_FILE`, or else the system's and those that the user has
//! accepted by a fingerprint.

mod fingerprint;
mod verifier;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::ClientBuilder;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

pub use self::fingerprint::Fingerprint;
pub(super) use self::verifier::{Shown, Verifier};
use super::Error;
use crate::base::yaml::decode;

pub(super) const CA_FIX: &str = "copy /etc/pve/pve-root-ca.pem from a node and set PROXMOX_CA_FILE to the copy";

#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Nothing is checked.
    pub insecure: bool,
    /// Only its certificates are trusted.
    pub ca_file: Option<PathBuf>,
    /// Where accepted certificates are stored, a file for each host and port.
    pub directory: Option<PathBuf>,
    /// Those that the user has confirmed for this run.
    pub fingerprints: Vec<Fingerprint>,
}

impl Trust {
    /// Whether fingerprints and accepted certificates count.
    pub fn takes_fingerprints(&self) -> bool {
        !self.insecure && self.ca_file.is_none()
    }

    pub(super) fn configure(&self, builder: ClientBuilder, roots: &[Url]) -> Result<ClientBuilder, Error> {
        if self.insecure {
            return Ok(builder.tls_danger_accept_invalid_certs(true));
        }
        let certificates = self.certificates(roots)?;
        let verifier = match self.ca_file {
            Some(_) => Verifier::new(&certificates, &[]).without_system(),
            None => Verifier::new(&certificates, &self.fingerprints),
        };
        with_verifier(builder, verifier)
    }

    /// Those that are trusted besides, or instead of, the system's. The URLs are of one cluster, so they share theirs.
    pub(super) fn certificates(&self, roots: &[Url]) -> Result<Vec<CertificateDer<'static>>, Error> {
        if let Some(file) = &self.ca_file {
            let fix = "it should be a copy of /etc/pve/pve-root-ca.pem";
            return read(file)
                .map_err(|why| Error::Settings(format!("PROXMOX_CA_FILE {}: {why}; {fix}", file.display())));
        }
        let mut all = Vec::new();
        for file in roots.iter().filter_map(|root| self.stored(root)) {
            let fix = "delete it, and run `labform doctor` to accept the certificate again";
            all.extend(read(&file).map_err(|why| Error::Settings(format!("{}: {why}; {fix}", file.display())))?);
        }
        Ok(all)
    }

    pub(super) fn file_for(&self, root: &Url) -> Option<PathBuf> {
        let host = root.host_str()?.trim_matches(['[', ']']);
        Some(self.directory.as_ref()?.join(format!("{host}_{}.pem", root.port_or_known_default()?)))
    }

    /// The file of a host whose certificate was accepted once.
    pub(super) fn stored(&self, root: &Url) -> Option<PathBuf> {
        let is_absent = |file: &PathBuf| {
            file.metadata().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
        };
        self.file_for(root).filter(|file| self.takes_fingerprints() && !is_absent(file))
    }

    /// Why a certificate was refused, and what to do. `cause` is in the words of rustls.
    pub(super) fn explain(&self, root: &Url, cause: &str) -> String {
        let origin = root.origin().ascii_serialization();
        match self.stored(root) {
            _ if cause.contains("not valid for name") || cause.contains("NotValidForName") => format!(
                "{origin}: {cause}; put a name or address from the certificate in PROXMOX_URL. If the node's own has \
                 changed, run there: pvecm updatecerts --force && systemctl restart pveproxy"
            ),
            _ if cause.to_lowercase().contains("expired") => {
                format!("the certificate of {origin} has expired; on that node, run: pvecm updatecerts --force")
            }
            _ if cause.contains("not valid yet") || cause.contains("NotValidYet") => {
                format!(
                    "the certificate of {origin} is not valid yet; check the clocks of that node and of this machine"
                )
            }
            Some(file) => format!(
                "the certificate of {origin} has changed since you accepted it, so the token was not sent. Another \
                 machine may be answering in its place. If you reinstalled the node or replaced its certificate, \
                 delete {} and run `labform doctor`",
                file.display()
            ),
            None if self.ca_file.is_some() => format!(
                "the certificate of {origin} is not trusted ({cause}); {CA_FIX}. If the node has a certificate of its \
                 own, add the authority that signed it to that file"
            ),
            None => format!(
                "the certificate of {origin} is not trusted ({cause}); run `labform doctor` to accept it by its \
                 fingerprint, or {CA_FIX}"
            ),
        }
    }
}

pub(super) fn with_verifier(builder: ClientBuilder, verifier: Verifier) -> Result<ClientBuilder, Error> {
    let config = verifier.into_config().map_err(|error| Error::Settings(format!("cannot set up TLS: {error}")))?;
    Ok(builder.tls_backend_preconfigured(config))
}

fn read(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let content = std::fs::read(file).map_err(|error| error.to_string())?;
    let parse = |text: String| CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    let found = decode(&content).ok().and_then(parse).filter(|found| !found.is_empty());
    found.ok_or_else(|| "holds no PEM certificate".to_owned())
}

pub(super) fn pem(certificate: &CertificateDer<'_>) -> String {
    let lines: String = certificate.chunks(48).map(|bytes| BASE64_STANDARD.encode(bytes) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
