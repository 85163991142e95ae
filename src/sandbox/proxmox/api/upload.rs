//! Uploading an ISO, which is how labform and CAPMOX hand a VM its cloud-init data.

use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

use super::download::normalized_name;
use super::params::{Kind, Params};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::World;
use crate::sandbox::proxmox::world::storage::Volume;
use crate::sandbox::proxmox::world::tasks::{Atomic, Log};

pub const ROUTES: &[Route] = &[Route::new("POST", "/nodes/{node}/storage/{storage}/upload", upload)
    .needs(&[("content", Kind::OneOf(&["iso"])), ("filename", Kind::Short(255))])
    .takes(&[&[("checksum", Kind::Text), ("checksum-algorithm", Kind::OneOf(&["sha256", "sha512"]))]])
    .guard(|call| call.require_on_storage("Datastore.AllocateTemplate"))
    .not_forwarded()];

/// The only order in which pveproxy reads the fields.
const FIELDS: [&str; 3] = ["content", "checksum-algorithm", "checksum"];

/// Reads a multipart body as pveproxy does: fields count only before the file, whose field must be `filename`.
pub fn read_multipart(content_type: &str, mut body: &[u8]) -> Outcome<(Params, Vec<u8>)> {
    let boundary = content_type.split_once("boundary=").map_or("", |(_, rest)| rest.trim_matches('"'));
    let (mut params, mut to_come) = (Params::default(), FIELDS.iter());
    while let Some((head, rest)) = split(body, "\r\n\r\n")
        && let Some((content, rest)) = split(rest, &format!("\r\n--{boundary}"))
    {
        let head = String::from_utf8_lossy(head);
        let quoted = |key: &str| head.split_once(&format!("; {key}=\""))?.1.split('"').next();
        match (quoted("name").unwrap_or_default(), quoted("filename")) {
            ("filename", Some(file)) => {
                params.set("filename", file);
                return Ok((params, content.to_vec()));
            }
            (other, Some(_)) => die!("wrong field name '{other}' for file upload, expected 'filename'"),
            (name, None) if to_come.any(|field| *field == name) => {
                params.set(name, String::from_utf8_lossy(content).trim());
            }
            (_, None) => return Err(Refusal::new(400, "Bad Request")),
        }
        body = rest;
    }
    die!("upload failed")
}

fn split<'a>(bytes: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((bytes.get(..at)?, bytes.get(at + separator.len()..)?))
}

fn upload(call: &mut Call) -> Outcome<Value> {
    let (node, id) = (call.node(), call.params.text("storage"));
    call.params.check_dependency("checksum", "checksum-algorithm")?;
    call.params.check_dependency("checksum-algorithm", "checksum")?;
    let storage = call.world.enabled_storage(&node, id)?;
    if !storage.holds_files() {
        die!("can't upload to storage type '{}'", storage.kind);
    }
    let Some(content) = call.file.map(<[u8]>::to_vec) else { die!("missing temporary file name") };
    let name = normalized_name(call.params.text("filename"));
    if !name.rsplit_once('.').is_some_and(|(stem, end)| !stem.is_empty() && ["iso", "img"].contains(&end)) {
        return Err(Refusal::parameter("filename", "wrong file extension"));
    }
    if !storage.content.contains("iso") {
        die!("storage '{id}' does not support 'iso' content");
    }
    // The file reaches another node over SSH.
    if !call.world.node(&node)?.is_online() {
        die!("can't activate storage '{id}' on node '{node}': command '/usr/bin/ssh' failed: exit code 255");
    }
    call.world.active_storage(&node, id)?;
    let expected = call.params.owned("checksum");
    let actual = match call.params.text("checksum-algorithm") {
        "sha512" => hex::encode(Sha512::digest(&content)),
        _ => hex::encode(Sha256::digest(&content)),
    };
    let (volid, file) =
        (format!("{id}:iso/{name}"), Volume { size: content.len() as u64, content, ..Volume::default() });
    let copy = move |world: &mut World, _: &mut Log| {
        if let Some(expected) = expected.as_ref().filter(|expected| !expected.eq_ignore_ascii_case(&actual)) {
            die!("checksum mismatch: got '{actual}' != expect '{expected}'");
        }
        // A file of that name is overwritten silently.
        world.volumes.remove(&world.volume_key(&node, &volid));
        world.add_volume(&node, &volid, file.clone())
    };
    call.spawn_on(call.world.local_node().to_owned(), "imgcopy", "", Atomic(None, copy))
}
