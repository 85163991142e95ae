//! The check of a server's certificate: its name, its dates, and that something trusted vouches for it.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::Fingerprint;

/// What a server has shown, and what was made of it.
#[derive(Clone, Debug)]
pub struct Shown {
    pub certificate: CertificateDer<'static>,
    pub intermediates: Vec<CertificateDer<'static>>,
    pub is_trusted: bool,
    /// Why it would not do even if its fingerprint were confirmed.
    pub defect: Option<Error>,
}

#[derive(Debug)]
pub struct Verifier {
    provider: Arc<CryptoProvider>,
    authorities: RootCertStore,
    pinned: Vec<Fingerprint>,
    /// None where the system has no authorities. They are loaded only if nothing else vouches for a server.
    system: OnceLock<Option<rustls_platform_verifier::Verifier>>,
    /// The host whose certificate is only looked at, and where to leave it.
    probe: Option<(ServerName<'static>, Arc<OnceLock<Shown>>)>,
}

impl Verifier {
    /// Each accepted certificate vouches for itself, and for those that it has signed.
    pub fn new(accepted: &[CertificateDer<'static>], confirmed: &[Fingerprint]) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(accepted.iter().cloned());
        let pinned = accepted.iter().map(|der| Fingerprint::of(der)).chain(confirmed.iter().copied()).collect();
        Self {
            provider: aws_lc_rs::default_provider().into(),
            authorities,
            pinned,
            system: OnceLock::new(),
            probe: None,
        }
    }

    pub fn without_system(self) -> Self {
        Self { system: OnceLock::from(None), ..self }
    }

    /// Every handshake with this host then ends at its certificate, so that no request is sent.
    pub fn probing(self, host: ServerName<'static>, shown: Arc<OnceLock<Shown>>) -> Self {
        Self { probe: Some((host, shown)), ..self }
    }

    pub fn into_config(self) -> Result<ClientConfig, Error> {
        let builder =
            ClientConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(self)).with_no_client_auth())
    }

    pub fn check_issuer(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let (parsed, algorithms) = (certificate.try_into()?, self.provider.signature_verification_algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.authorities, intermediates, now, algorithms)
    }

    /// A fingerprint stands in for the issuer only. CAPMOX would refuse a wrong name or date too.
    fn check_name_and_dates(
        &self,
        certificate: &CertificateDer<'_>,
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
        // The dates are the first thing that this looks at.
        match self.check_issuer(certificate, &[], now) {
            Err(
                error @ Error::InvalidCertificate(
                    Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
                ),
            ) => Err(error),
            _ => verify_server_name(&ParsedCertificate::try_from(certificate)?, host),
        }
    }

    fn check(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        self.check_name_and_dates(certificate, host, now)?;
        if self.pinned.contains(&Fingerprint::of(certificate)) {
            return Ok(());
        }
        self.check_issuer(certificate, intermediates, now).or_else(|error| {
            let system =
                self.system.get_or_init(|| rustls_platform_verifier::Verifier::new(self.provider.clone()).ok());
            system.as_ref().ok_or(error)?.verify_server_cert(certificate, intermediates, host, &[], now).map(drop)
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.check(certificate, intermediates, host, now);
        let Some((_, shown)) = self.probe.as_ref().filter(|(probed, _)| probed == host) else {
            return verdict.map(|()| ServerCertVerified::assertion());
        };
        shown.get_or_init(|| Shown {
            certificate: certificate.clone().into_owned(),
            intermediates: intermediates.iter().map(|der| der.clone().into_owned()).collect(),
            is_trusted: verdict.is_ok(),
            defect: self.check_name_and_dates(certificate, host, now).err(),
        });
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
