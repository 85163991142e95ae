//! The single writes that work is made of, each with its progress text.

use http::Method;

use super::Error;
use super::http::Request;
use crate::model::proxmox::{BAKE_MEMORY_MIB, BuildTemplate, Content, CopyTemplate, Drive, Marker, Vm};

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub request: Request,
    /// For the progress line, such as "migrating 9101 to pv1-2".
    pub description: String,
}

pub fn edit(vm: &Vm) -> Request {
    // With the digest, Proxmox refuses the edit if this is no longer the VM that we read.
    Request::vm(Method::PUT, &vm.node, vm.vmid, &["config"]).with("digest", &vm.digest)
}

impl Operation {
    pub fn create_pool(pool: &str) -> Self {
        let request = Request::new(Method::POST, &["pools"]).with("poolid", pool).with("comment", "Made by labform");
        Self { request, description: format!("creating pool {pool}") }
    }

    pub fn clone_source(copy: &CopyTemplate) -> Self {
        let request = Request::vm(Method::POST, &copy.from, copy.source, &["clone"])
            .with("newid", copy.marker.vmid)
            // The default for a template is a linked clone, which cannot leave its node.
            .with("full", 1)
            .with("name", copy.marker.vm_name())
            .with("description", copy.marker.description())
            .with("storage", &copy.route.staging)
            .with_some("format", copy.route.raw.then_some("raw"));
        Self { request, description: format!("cloning {} to {} on {}", copy.source, copy.marker.vmid, copy.from) }
    }

    /// Drops what a clone inherits and a copy must not have, if there is any. An ISO would block the migration,
    /// protection would keep machines from being deleted, and equal tags would break others' template selectors.
    pub fn prepare(vm: &Vm, start_on_boot: bool) -> Option<Self> {
        let media = vm.drives.iter().filter(|(_, drive)| matches!(drive, Drive::Medium(_)));
        let request = media
            .fold(edit(vm), |request, (key, _)| request.with(key, "none,media=cdrom"))
            .with_some("protection", vm.protected.then_some(0))
            .with_some("onboot", (start_on_boot && !vm.starts_on_boot).then_some(1))
            .with_some("delete", vm.has_tags.then_some("tags"));
        (request != edit(vm)).then(|| Self { request, description: format!("preparing {}", vm.vmid) })
    }

    /// Gives a variant the hardware that it still lacks, if any. This is a task, since making a disk can take long.
    pub fn equip(copy: &CopyTemplate, vm: &Vm) -> Option<Self> {
        let lacking = vm.lacking(copy.marker.content.hardware()?, &copy.route.landing);
        // The digest keeps a write that arrives twice from making a disk twice.
        let request = Request::vm(Method::POST, &vm.node, vm.vmid, &["config"]).with("digest", &vm.digest);
        let request = lacking.iter().fold(request, |request, (key, value)| request.with(key, value));
        (!lacking.is_empty()).then(|| Self { request, description: format!("adding hardware to {}", vm.vmid) })
    }

    pub fn migrate(copy: &CopyTemplate) -> Self {
        let landing = Some(&copy.route.landing).filter(|&landing| *landing != copy.route.staging);
        let request = Request::vm(Method::POST, &copy.from, copy.marker.vmid, &["migrate"])
            .with("target", &copy.to)
            .with_some("targetstorage", landing);
        Self { request, description: format!("migrating {} to {}", copy.marker.vmid, copy.to) }
    }

    /// With a disk, it finishes a conversion that was interrupted.
    pub fn convert(vm: &Vm, disk: Option<&str>) -> Self {
        let request = Request::vm(Method::POST, &vm.node, vm.vmid, &["template"]).with_some("disk", disk);
        Self { request, description: format!("making {} a template", vm.vmid) }
    }

    /// If the file is there already, Proxmox only checks its checksum.
    pub fn download(build: &BuildTemplate) -> Self {
        let BuildTemplate { node, image, .. } = build;
        let request = Request::new(Method::POST, &["nodes", node, "storage", &image.storage, "download-url"])
            .with("content", "import")
            .with("url", &image.url)
            .with("filename", image.file_name())
            .with("checksum", &image.checksum)
            .with("checksum-algorithm", image.algorithm());
        Self { request, description: format!("downloading the image to {} on {node}", image.storage) }
    }

    /// These settings reach machines, so they are frozen. CAPMOX adds the network device.
    pub fn import(build: &BuildTemplate) -> Self {
        let request = Request::new(Method::POST, &["nodes", &build.node, "qemu"])
            .with("vmid", build.marker.vmid)
            .with("name", build.marker.vm_name())
            .with("description", build.marker.description())
            .with("ostype", "l26")
            // The API's default CPU is too old for current distributions; this is the web interface's.
            .with("cpu", "x86-64-v2-AES")
            .with("memory", BAKE_MEMORY_MIB)
            .with("scsihw", "virtio-scsi-single")
            .with("scsi0", format!("{}:0,import-from={},discard=on", build.storage, build.image.volume()))
            .with("boot", "order=scsi0")
            // Cloud images put their console there, and some do not boot without it.
            .with("serial0", "socket")
            .with("agent", 1)
            // A bake that its host interrupts is begun again, and must not come back by itself.
            .with_some("onboot", (build.start_on_boot && build.seed.is_none()).then_some(1))
            .with_some("net0", build.seed.as_ref().map(|seed| seed.network.device()));
        Self { request, description: format!("importing the image as {} on {}", build.marker.vmid, build.node) }
    }

    /// A deletion that is cut short leaves a whole configuration without its disks, so the VM is marked first.
    pub fn mark_retiring(vm: &Vm, marker: &Marker) -> Self {
        let request = edit(vm)
            .with("description", marker.retiring_description())
            .with_some("protection", vm.protected.then_some(0));
        Self { request, description: format!("marking {} for deletion", vm.vmid) }
    }

    pub fn unmark_retiring(vm: &Vm, marker: &Marker) -> Self {
        Self {
            request: edit(vm).with("description", marker.description()),
            description: format!("keeping {}", vm.vmid),
        }
    }

    pub fn set_onboot(vm: &Vm, is_on: bool) -> Self {
        Self {
            request: edit(vm).with("onboot", u8::from(is_on)),
            description: format!("setting onboot on {}", vm.vmid),
        }
    }

    pub fn stop(vm: &Vm) -> Self {
        let request = Request::vm(Method::POST, &vm.node, vm.vmid, &["status", "stop"]);
        Self { request, description: format!("stopping {} on {}", vm.vmid, vm.node) }
    }

    pub fn destroy(vm: &Vm) -> Self {
        let request = Request::vm(Method::DELETE, &vm.node, vm.vmid, &[]).with("purge", 1);
        Self { request, description: format!("deleting {} on {}", vm.vmid, vm.node) }
    }
}

/// Adds the fix to a copy's error, where one is known.
pub fn advise_copy(copy: &CopyTemplate, error: Error) -> Error {
    let (vmid, to, landing) = (copy.marker.vmid, &copy.to, &copy.route.landing);
    let fix = match &error {
        Error::Task { kind, .. } if kind == "qmigrate" && error.mentions("already exists") => format!(
            "an interrupted migration left a volume behind; as root on {to}, find it with `pvesm list {landing} \
             --vmid {vmid}` and remove it with `pvesm free VOLUME`"
        ),
        Error::Task { kind, .. } if kind == "qmigrate" => {
            format!("VM {vmid} stays on {}, and the next apply goes on from there", copy.from)
        }
        _ => return error,
    };
    Error::blocked(error.to_string(), fix)
}

/// Adds the fix to a build's error, where one is known.
pub fn advise_build(build: &BuildTemplate, error: Error) -> Error {
    let (node, volume) = (&build.node, build.image.volume());
    let image = format!("templates.{}{}.image", build.marker.template, if build.seed.is_some() { ".bake" } else { "" });
    let fix = match &error {
        _ if error.mentions("checksum mismatch") && error.mentions("aborting") => {
            format!("the file on {node} is damaged; as root there, run: pvesm free {volume}")
        }
        _ if error.mentions("checksum mismatch") => {
            format!("{image}.{} is not the checksum of what its url serves", build.image.algorithm())
        }
        // What qemu-img says of a file that is no qcow2, and of one that is no vmdk.
        _ if error.mentions("Image is not in") || error.mentions("invalid VMDK image") => match build.seed {
            None => format!("set {image}.format to what `qemu-img info` says of the file"),
            Some(_) => format!("set {image}.url to the image's qcow2 form"),
        },
        Error::Task { kind, .. } if kind == "download" => {
            format!("{node} itself must be able to fetch {image}.url")
        }
        _ => return error,
    };
    Error::blocked(error.to_string(), fix)
}

/// Whether the source is still the one that the plan saw.
pub fn is_source_of(source: &Vm, marker: &Marker) -> bool {
    source.is_template
        && match &marker.content {
            Content::Copy { source: vmid, identity } => *vmid == source.vmid && *identity == source.identity,
            Content::Variant { source: vmid, lineage, .. } => {
                *vmid == source.vmid && *lineage == source.lineage() && !source.retiring
            }
            Content::Image { .. } | Content::Bake { .. } => false,
        }
}
