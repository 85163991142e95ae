//! `download-url`, which connects to nothing: a URL serves what was scripted for it, or else just what is asked for.

use serde_json::Value;

use super::params::{Kind, is_word};
use super::{Call, Route};
use crate::sandbox::proxmox::refusal::{Outcome, Refusal, die};
use crate::sandbox::proxmox::world::settings::Release;
use crate::sandbox::proxmox::world::storage::{Download, Volume, VolumeId};
use crate::sandbox::proxmox::world::tasks::{Job, Log};
use crate::sandbox::proxmox::world::{MIB, World};

const URL: Kind =
    Kind::Format(|url| url.starts_with("http://") || url.starts_with("https://"), "value does not match the pattern");

pub const ROUTES: &[Route] = &[Route::new("POST", "/nodes/{node}/storage/{storage}/download-url", download)
    .needs(&[("content", Kind::OneOf(&["iso", "vztmpl", "import"])), ("filename", Kind::Short(255)), ("url", URL)])
    .takes(&[&[
        ("checksum", Kind::Text),
        ("checksum-algorithm", Kind::OneOf(&["md5", "sha1", "sha224", "sha256", "sha384", "sha512"])),
        ("compression", Kind::Text),
        ("verify-certificates", Kind::Bool),
    ]])
    .guard(guard)];

fn guard(call: &Call) -> Outcome {
    call.require_on_storage("Datastore.AllocateTemplate")?;
    let may_dial = call.allows(&format!("/nodes/{}", call.node()), "Sys.AccessNetwork")
        || (call.allows("/", "Sys.Audit") && call.allows("/", "Sys.Modify"));
    if may_dial { Ok(()) } else { Err(Refusal::forbidden_without_detail()) }
}

pub fn normalized_name(file: &str) -> String {
    let name = file.rsplit(['/', '\\']).next().unwrap_or_default();
    name.replace(|c: char| !is_word(c.encode_utf8(&mut [0; 4]), "_.-"), "_")
}

fn download(call: &mut Call) -> Outcome<Value> {
    let (node, params, release) = (call.node(), &call.params, call.world.settings.version);
    let (id, content) = (params.text("storage"), params.text("content"));
    params.check_dependency("checksum", "checksum-algorithm")?;
    params.check_dependency("checksum-algorithm", "checksum")?;
    if release < Release::V8_3 {
        Kind::OneOf(&["iso", "vztmpl"]).check(content).map_err(|problem| Refusal::parameter("content", problem))?;
    }
    let storage = call.world.enabled_storage(&node, id)?;
    if !storage.holds_files() {
        die!("can't upload to storage type '{}', not a file based storage!", storage.kind);
    }
    if !storage.content.contains(content) {
        die!("storage '{id}' is not configured for content-type '{content}'");
    }
    let name = normalized_name(params.text("filename"));
    let (extensions, problem): (&[&str], _) = match content {
        "iso" => (&[".iso", ".img"], "wrong file extension"),
        "vztmpl" => (&[".tar.gz", ".tar.xz", ".tar.zst"], "wrong file extension"),
        _ if release < Release::V8_4 => (&[".ova"], "invalid filename or wrong extension"),
        _ => (&[".ova", ".qcow2", ".raw", ".vmdk"], "invalid filename or wrong extension"),
    };
    if !extensions.iter().any(|extension| name.strip_suffix(extension).is_some_and(|stem| !stem.is_empty())) {
        return Err(Refusal::parameter("filename", problem));
    }
    call.world.active_storage(&node, id)?;
    let volid = format!("{id}:{content}/{name}");
    let job = Fetch {
        node,
        partial: format!("{volid}.tmp_dwnl.{}", call.world.tasks.len()),
        volid,
        url: params.text("url").to_owned(),
        expected: params.get("checksum").map(str::to_lowercase),
        decompress: params.get("compression").is_some(),
        source: None,
    };
    call.spawn("download", name, job)
}

struct Fetch {
    node: String,
    volid: String,
    partial: String,
    url: String,
    expected: Option<String>,
    decompress: bool,
    /// What is being fetched. None when the file was already there.
    source: Option<Download>,
}

impl Fetch {
    fn verify(&self, actual: Option<&str>, suffix: &str) -> Outcome {
        let (Some(all), Some(expected)) = (actual, &self.expected) else { return Ok(()) };
        // The length tells the algorithm.
        let actual = all.split(' ').find(|checksum| checksum.len() == expected.len()).unwrap_or(all);
        if actual.to_lowercase() != *expected {
            die!("checksum mismatch: got '{actual}' != expect '{expected}'{suffix}");
        }
        Ok(())
    }
}

impl Job for Fetch {
    fn begin(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        let id = VolumeId::parse(&self.volid);
        let path = format!("/mnt/pve/{}/{}", id.storage, id.name);
        if self.decompress && id.content() != "iso" {
            die!("decompression not supported for {}", id.content());
        }
        if let Ok(existing) = world.volume(&self.node, &self.volid) {
            if self.expected.is_none() {
                die!("refusing to override existing file '{path}'");
            }
            log.say("calculating checksum of existing file...");
            let unknown = "0".repeat(64);
            return self.verify(Some(existing.checksum.as_ref().unwrap_or(&unknown)), ", aborting");
        }
        log.say(format!("downloading {} to {path}", self.url));
        let source = self.source.insert(world.downloads.get(&self.url).cloned().unwrap_or_default());
        if let Some(error) = &source.error {
            die!("download failed: {error}");
        }
        let checksum = source.checksum.clone().or_else(|| self.expected.clone());
        let (size, inside) = (u64::from(source.size_mib) * MIB, source.inside.clone());
        world.add_volume(&self.node, &self.partial, Volume { size, checksum, inside, ..Volume::default() })
    }

    fn finish(&mut self, world: &mut World, log: &mut Log) -> Outcome {
        let Some(source) = &self.source else { return Ok(()) };
        log.progress();
        self.verify(source.checksum.as_deref(), "")?;
        let named = VolumeId::parse(&self.volid).format();
        // Any file opens as a raw disk.
        if named != "raw" && source.format.as_ref().is_some_and(|format| format != named) {
            die!("qemu-img: Could not open '{}': Image is not in {named} format", self.partial);
        }
        let file = world.volumes.remove(&world.volume_key(&self.node, &self.partial)).unwrap_or_default();
        world.volumes.insert(world.volume_key(&self.node, &self.volid), file);
        log.say(format!("download of '{}' finished", self.url));
        Ok(())
    }

    fn abort(&mut self, world: &mut World, _: &mut Log, error: Refusal) -> Refusal {
        world.volumes.remove(&world.volume_key(&self.node, &self.partial));
        error
    }
}
