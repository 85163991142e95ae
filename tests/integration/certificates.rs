//! Accepting Proxmox's certificate by its fingerprint.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::proxmox_scene::{COPY, quick};
use crate::support::{RUNTIME, TestLab, items};

/// labform with no authority for this URL.
fn command(lab: &TestLab, url: &str, args: &[&str]) -> Command {
    let mut command = lab.command(args);
    command.env_remove("PROXMOX_CA_FILE").env("PROXMOX_URL", url);
    command
}

/// As Proxmox itself lists it.
pub fn fingerprint(lab: &TestLab, file: &str) -> String {
    let nodes = lab.pve.get("/nodes");
    let listed = lab.pve.get(&format!("/nodes/{}/certificates/info", nodes[0]["node"].as_str().unwrap()));
    items(&listed).iter().find(|entry| entry["filename"] == file).unwrap()["fingerprint"].as_str().unwrap().to_owned()
}

fn stored(lab: &TestLab, url: &str) -> PathBuf {
    let name = url.trim_start_matches("https://").replace(':', "_");
    Path::new(lab.env("LABFORM_CONFIG_DIR")).join(format!("proxmox/{name}.pem"))
}

fn der(file: impl AsRef<Path>) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(file).unwrap()
}

#[test]
fn the_token_waits_for_the_fingerprint_and_later_commands_need_none() {
    let lab = quick(COPY);
    let (url, right) = (lab.env("PROXMOX_URL"), fingerprint(&lab, "pve-ssl.pem"));
    let run = |args: &[&str]| lab.launch(&mut command(&lab, url, args)).wait();
    let with = |fingerprint: &str, args: &[&str]| {
        lab.launch(command(&lab, url, args).env("PROXMOX_FINGERPRINT", fingerprint)).wait()
    };
    for name in ["init", "doctor"] {
        run(&[name]).exits(1).says(&right).says("pvenode cert info").says("--proxmox-fingerprint");
    }
    run(&["plan"]).exits(1).says("run `labform doctor` to accept it");
    let wrong = fingerprint(&lab, "pve-root-ca.pem");
    with(&wrong, &["init"]).exits(1).says("does not have the fingerprint that you gave");
    with(&wrong, &["plan"]).exits(1).says("is not trusted");
    let misplaced = with(lab.env("PROXMOX_SECRET"), &["init"]).exits(1).says("not a SHA-256 fingerprint");
    assert!(!misplaced.to_string().contains(lab.env("PROXMOX_SECRET")));
    lab.run(&["init", "--proxmox-fingerprint", &right]).exits(1).says("unset PROXMOX_CA_FILE");
    assert_eq!(lab.pve.labform_requests().len(), 0);

    with(&right, &["plan"]).exits(0);
    assert!(!stored(&lab, url).exists());
    let pasted = format!("sha256 Fingerprint={}", right.to_lowercase());
    run(&["init", "--proxmox-fingerprint", &pasted]).exits(0).says("Stored the authority");
    assert_eq!(der(stored(&lab, url)), der(lab.env("PROXMOX_CA_FILE")));
    assert_eq!(fs::metadata(stored(&lab, url)).unwrap().permissions().mode() & 0o777, 0o600);
    run(&["plan"]).exits(0);
    // As after a renewal, with the variable still set.
    with(&wrong, &["init"]).exits(0);
    let both = format!("{},{url}", url.replace("127.0.0.1", "localhost"));
    assert!(!lab.launch(&mut command(&lab, &both, &["init"])).wait().exits(0).stderr.contains("certificate"));

    fs::write(stored(&lab, url), "").unwrap();
    run(&["plan"]).exits(1).says("holds no PEM certificate; delete it");
}

#[test]
fn on_a_terminal_it_asks() {
    let lab = quick(COPY);
    let (url, right) = (lab.env("PROXMOX_URL"), fingerprint(&lab, "pve-ssl.pem"));
    let answer = |name: &str, answer: &str| {
        // A terminal echoes what is typed, so its one end serves as both the keyboard and labform's input.
        let mut keyboard = fs::File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        let mut running = lab.launch(command(&lab, url, &[name]).stdin(keyboard.try_clone().unwrap()));
        running.wait_for_output("Are they the same? [y/N]");
        assert_eq!(lab.pve.labform_requests().len(), 0);
        writeln!(keyboard, "{answer}").unwrap();
        running.wait().says(&right)
    };
    answer("doctor", "").exits(1).says("was not accepted");
    assert!(!stored(&lab, url).exists());
    assert!(answer("init", "y").exits(0).stdout.starts_with("# A first lab"));
    assert!(stored(&lab, url).exists());
}

/// The simulator behind a certificate that a test can replace.
struct Front {
    url: String,
    acceptor: Arc<Mutex<Option<TlsAcceptor>>>,
}

impl Front {
    fn start(lab: &TestLab) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let front = Self { url: format!("https://{}", listener.local_addr().unwrap()), acceptor: Arc::default() };
        let mut roots = rustls::RootCertStore::empty();
        roots.add(der(lab.env("PROXMOX_CA_FILE"))).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (connector, current) = (TlsConnector::from(Arc::new(config)), front.acceptor.clone());
        let simulator = lab.env("PROXMOX_URL").replace("https://", "");
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = current.lock().unwrap().as_ref().unwrap().accept(stream);
                let (connector, simulator) = (connector.clone(), simulator.clone());
                tokio::spawn(async move {
                    let (mut client, onward) = (handshake.await?, TcpStream::connect(simulator).await?);
                    let mut server = connector.connect("localhost".try_into().unwrap(), onward).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        front
    }

    /// A new self-signed certificate, marked as an authority as `openssl req -x509` does. Returns its fingerprint.
    fn show(&self, name: &str, last_year: i32) -> String {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.self_signed(&key).unwrap().der().clone();
        let fingerprint = hex::encode(Sha256::digest(&certificate));
        let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key.into());
        *self.acceptor.lock().unwrap() = Some(Arc::new(config.unwrap()).into());
        fingerprint
    }
}

#[test]
fn a_custom_certificate_is_pinned_and_a_changed_one_is_refused() {
    let lab = quick(COPY);
    let front = Front::start(&lab);
    let run = |args: &[&str]| lab.launch(&mut command(&lab, &front.url, args)).wait();
    let accept = |fingerprint: &str| run(&["init", "--proxmox-fingerprint", fingerprint]);
    accept(&front.show("pve.example.org", 4000)).exits(1).says("pve.example.org").says("put a name or address");
    accept(&front.show("127.0.0.1", 2001)).exits(1).says("has expired");
    assert_eq!(lab.pve.labform_requests().len(), 0);

    let first = front.show("127.0.0.1", 4000);
    accept(&first).exits(0).says("a renewed one must be accepted again");
    assert_eq!(hex::encode(Sha256::digest(der(stored(&lab, &front.url)))), first);
    run(&["plan"]).exits(0);
    lab.launch(command(&lab, &front.url, &["plan"]).env("PROXMOX_CA_FILE", stored(&lab, &front.url))).wait().exits(0);

    let (second, requests) = (front.show("127.0.0.1", 4000), lab.pve.labform_requests().len());
    for name in ["plan", "doctor", "init"] {
        run(&[name])
            .exits(1)
            .says("has changed since you accepted it")
            .says(stored(&lab, &front.url).to_str().unwrap());
    }
    assert_eq!(lab.pve.labform_requests().len(), requests);
    accept(&second).exits(0);
    run(&["plan"]).exits(0);
}

#[test]
fn a_certificate_that_the_system_trusts_needs_no_fingerprint() {
    let (lab, other) = (quick(COPY), quick(COPY));
    let url = lab.env("PROXMOX_URL");
    let init = || lab.launch(command(&lab, url, &["init"]).env("SSL_CERT_FILE", lab.env("PROXMOX_CA_FILE"))).wait();
    init().exits(0);
    assert!(!stored(&lab, url).exists());
    // As for a node that has got an ACME certificate since its own was accepted.
    fs::create_dir_all(stored(&lab, url).parent().unwrap()).unwrap();
    fs::copy(other.env("PROXMOX_CA_FILE"), stored(&lab, url)).unwrap();
    init().exits(0);
    let mut only_other = command(&lab, url, &["init"]);
    only_other.env("SSL_CERT_FILE", lab.env("PROXMOX_CA_FILE")).env("PROXMOX_CA_FILE", other.env("PROXMOX_CA_FILE"));
    lab.launch(&mut only_other).wait().exits(1).says("is not trusted");
}
