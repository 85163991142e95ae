//! A throw-away certificate for 127.0.0.1, and a server that uses it.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Error;

/// With rcgen's default, P-384, a handshake costs several times what it does with a real server's keys.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub struct Identity {
    ca_pem: String,
    certificate: rcgen::Certificate,
    key: KeyPair,
}

impl Identity {
    pub fn generate() -> Result<Self, Error> {
        let generate = || -> Result<Self, rcgen::Error> {
            let mut ca = CertificateParams::default();
            ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            ca.distinguished_name.push(DnType::CommonName, "labform sandbox CA");
            let ca = CertifiedIssuer::self_signed(ca, new_key()?)?;
            let key = new_key()?;
            let certificate = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&key, &ca)?;
            Ok(Self { ca_pem: ca.pem(), certificate, key })
        };
        generate().map_err(Error::step("generate a certificate"))
    }

    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    pub fn certificate_pem(&self) -> String {
        self.certificate.pem()
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// Binds a free port, and returns its URL with the server to run.
    pub async fn serve(&self, app: axum::Router) -> Result<(String, impl Future<Output = ()> + use<>), Error> {
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der()).into();
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config.with_no_client_auth().with_single_cert(vec![self.certificate.der().clone()], key)
            });
        let acceptor = TlsAcceptor::from(Arc::new(config.map_err(Error::step("set up TLS"))?));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::step("listen on 127.0.0.1"))?;
        let url = format!("https://{}", listener.local_addr().map_err(Error::step("listen on 127.0.0.1"))?);
        let server = async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    // Out of file descriptors: spinning would keep the connections that hold them from closing.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                stream.set_nodelay(true).ok();
                let (handshake, service) = (acceptor.accept(stream), TowerToHyperService::new(app.clone()));
                while connections.try_join_next().is_some() {}
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await.ok()
                });
            }
        };
        Ok((url, server))
    }
}
