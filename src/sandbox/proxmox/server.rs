//! TLS under a private CA, and HTTP/1.1 connections that close when pveproxy's would.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::body::Body;
use http::HeaderValue;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyUsagePurpose};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::world::Certificate;
use super::{Shared, exchange};
use crate::sandbox::tls::new_key;

const REQUESTS_PER_CONNECTION: u32 = 100;

/// Makes a CA and a certificate for loopback, and gives both too.
pub fn tls() -> Result<(TlsAcceptor, [Certificate; 2]), Box<dyn Error + Send + Sync>> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    authority.distinguished_name.push(DnType::CommonName, "Simulated PVE cluster CA");
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

    let mut node = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    node.distinguished_name.push(DnType::CommonName, "Simulated PVE node");
    node.use_authority_key_identifier_extension = true;
    let key = new_key()?;
    let certificate = node.signed_by(&key, &authority)?;

    let listed = |filename, certificate: &rcgen::Certificate| Certificate {
        filename,
        pem: certificate.pem(),
        der: certificate.der().to_vec(),
    };
    let both = [listed("pve-root-ca.pem", authority.as_ref()), listed("pve-ssl.pem", &certificate)];

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())?;
    Ok((Arc::new(config).into(), both))
}

/// Serves until it is dropped, which ends every connection too.
pub async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Shared) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(serve_connection(stream, tls.clone(), shared.clone()))),
            // Out of file descriptors, most likely, until a connection closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    shared: Shared,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let stream = tls.accept(stream).await?;
    let idle = shared.lock().world.settings.idle_ms.duration();
    let served = AtomicU32::new(0);
    let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
        let (shared, is_last) = (shared.clone(), served.fetch_add(1, Ordering::Relaxed) + 1 >= REQUESTS_PER_CONNECTION);
        async move {
            let mut response = exchange::serve(shared, request.map(Body::new)).await?;
            if is_last || response.status().as_u16() >= 400 {
                response.headers_mut().insert(http::header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, std::io::Error>(response)
        }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    Ok(http.timer(TokioTimer::new()).header_read_timeout(idle).serve_connection(TokioIo::new(stream), service).await?)
}
