//! Accepting a host's certificate: looking at it without sending anything, and finding what to trust from then on.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use url::Url;

use super::http::{self, Http, Request};
use super::trust::{self, Fingerprint, Shown, Trust, Verifier};
use super::{Error, Settings};
use crate::base::json::{items, text};

/// A certificate that nothing vouches for, and that would do once its fingerprint is confirmed.
pub struct Untrusted {
    pub origin: String,
    pub fingerprint: Fingerprint,
    /// The error to give, if another was accepted for this host.
    pub change: Option<String>,
    root: Url,
    shown: Shown,
}

/// What to store, so that later commands trust the host unaided.
pub struct Accepted {
    pub file: PathBuf,
    pub pem: String,
    /// The cluster's authority, which outlasts renewals and covers the other nodes. Otherwise it is the certificate itself.
    pub is_authority: bool,
}

impl Settings {
    /// The certificates that have yet to be accepted. It sends no request. A host that cannot be reached, or whose
    /// certificate has the wrong name or dates, is left out: the first request says what is wrong with that.
    pub async fn untrusted(&self) -> Result<Vec<Untrusted>, Error> {
        if !self.trust.takes_fingerprints() {
            return Ok(Vec::new());
        }
        let roots = self.roots()?;
        let accepted = self.trust.certificates(&roots)?;
        let look = async |root: &Url| {
            let shown = probe(root, &accepted).await.filter(|shown| !shown.is_trusted && shown.defect.is_none())?;
            Some(Untrusted {
                origin: root.origin().ascii_serialization(),
                fingerprint: Fingerprint::of(&shown.certificate),
                change: self.trust.stored(root).map(|_| self.trust.explain(root, "")),
                root: root.clone(),
                shown,
            })
        };
        Ok(futures::future::join_all(roots.iter().map(look)).await.into_iter().flatten().collect())
    }

    /// Call it once the user has confirmed the fingerprint: it sends the token to that host.
    pub async fn accept(&self, untrusted: &Untrusted) -> Result<Accepted, Error> {
        let Untrusted { root, fingerprint, shown, .. } = untrusted;
        let file = self.trust.file_for(root).ok_or_else(|| {
            Error::Settings("there is no home directory to store the certificate in: set LABFORM_CONFIG_DIR".into())
        })?;
        let trust = Trust { fingerprints: vec![*fingerprint], ..Trust::default() };
        let pinned = Http::new(Settings { urls: vec![root.to_string()], trust, ..self.clone() })?;
        let listed = pinned.send(&Request::get(&["nodes", "localhost", "certificates", "info"])).await?;
        let authority = items(&listed).iter().find(|entry| entry["filename"] == "pve-root-ca.pem");
        let authority = authority.and_then(|entry| CertificateDer::from_pem_slice(text(&entry["pem"]).as_bytes()).ok());
        let authority = authority.filter(|authority| {
            let verifier = Verifier::new(std::slice::from_ref(authority), &[]);
            verifier.check_issuer(&shown.certificate, &shown.intermediates, UnixTime::now()).is_ok()
        });
        let pem = trust::pem(authority.as_ref().unwrap_or(&shown.certificate));
        Ok(Accepted { file, pem, is_authority: authority.is_some() })
    }

    /// The file that vouches for the first of the hosts that has one.
    pub fn authority_file(&self) -> Option<PathBuf> {
        self.trust.ca_file.clone().or_else(|| self.roots().ok()?.iter().find_map(|root| self.trust.stored(root)))
    }

    /// What another client, such as CAPMOX, must trust besides the system's authorities, as PEM. None if nothing is
    /// needed, and if nothing is checked.
    pub fn authorities(&self) -> Result<Option<String>, Error> {
        let certificates = if self.trust.insecure { Vec::new() } else { self.trust.certificates(&self.roots()?)? };
        Ok((!certificates.is_empty()).then(|| certificates.iter().map(trust::pem).collect()))
    }
}

async fn probe(root: &Url, accepted: &[CertificateDer<'static>]) -> Option<Shown> {
    let host = ServerName::try_from(root.host_str()?.trim_matches(['[', ']']).to_owned()).ok()?;
    let shown = Arc::new(OnceLock::new());
    let verifier = Verifier::new(accepted, &[]).probing(host, shown.clone());
    let client = trust::with_verifier(http::client(std::slice::from_ref(root)), verifier).ok()?.build().ok()?;
    // The verifier ends the handshake, so this always fails.
    client.head(root.clone()).send().await.ok();
    shown.get().cloned()
}
