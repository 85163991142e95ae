//! Disk images for Proxmox to download, served on the address from which this machine reaches it.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};

use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

use super::agent::KNOWN_FILE;
use crate::support::pve::Pve;

const BLANK_MIB: usize = 4;

#[derive(Clone)]
pub struct Image {
    pub url: String,
    pub sha256: String,
    pub sha512: String,
}

impl Image {
    fn new(url: String, content: &[u8]) -> Self {
        Self { url, sha256: hex::encode(Sha256::digest(content)), sha512: hex::encode(Sha512::digest(content)) }
    }

    /// Of `download-url`.
    pub fn parameters<'a>(&'a self, file: &'a str, algorithm: &'a str) -> [(&'a str, &'a str); 5] {
        [
            ("content", "import"),
            ("url", &self.url),
            ("filename", file),
            ("checksum", if algorithm == "sha512" { &self.sha512 } else { &self.sha256 }),
            ("checksum-algorithm", algorithm),
        ]
    }
}

pub struct ImageServer {
    /// A raw disk of zeros.
    pub blank: Image,
    /// The same checksums, at a URL that gives a 404.
    pub missing: Image,
    /// A qcow2 image that boots.
    pub guest: Option<Image>,
}

impl ImageServer {
    pub fn start(proxmox_url: &str, guest: Option<Vec<u8>>) -> Self {
        // This sends nothing. It only has the kernel choose the route.
        let proxmox = url::Url::parse(proxmox_url).unwrap().socket_addrs(|| None).unwrap()[0];
        let probe = UdpSocket::bind(if proxmox.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
        let own = probe.connect(proxmox).and_then(|()| probe.local_addr()).unwrap().ip();
        let listener = TcpListener::bind((own, 0)).unwrap();
        let (root, zeros) = (format!("http://{}", listener.local_addr().unwrap()), vec![0; BLANK_MIB << 20]);
        let blank = Image::new(format!("{root}/disk.img"), &zeros);
        let images = Self {
            missing: Image { url: format!("{root}/missing.img"), ..blank.clone() },
            guest: guest.as_ref().map(|content| Image::new(format!("{root}/guest.img"), content)),
            blank,
        };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
                let (status, body) = match (head.first().and_then(|line| line.split(' ').nth(1)), &guest) {
                    (Some("/disk.img"), _) => ("200 OK", zeros.as_slice()),
                    (Some("/guest.img"), Some(guest)) => ("200 OK", guest.as_slice()),
                    _ => ("404 Not Found", [].as_slice()),
                };
                write!(stream, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len())
                    .and_then(|()| stream.write_all(body))
                    .ok();
            }
        });
        images
    }

    /// The simulator fetches nothing, and has to be told what a URL serves.
    pub fn describe_to(&self, simulator: &Pve) {
        let describe = |Image { url, sha256, sha512 }: &Image, format: &str, inside| {
            let checksum = format!("{sha256} {sha512}");
            let image =
                json!({"url": url, "checksum": checksum, "format": format, "sizeMib": BLANK_MIB, "inside": inside});
            simulator.control("PUT", "/downloads", image);
        };
        describe(&self.blank, "raw", json!({"noAgent": true, "ignoresShutdown": true}));
        self.guest.iter().for_each(|guest| describe(guest, "qcow2", json!({"files": {KNOWN_FILE.0: KNOWN_FILE.1}})));
        simulator.control("PUT", "/downloads", json!({"url": self.missing.url, "error": "exit code 8"}));
    }
}
