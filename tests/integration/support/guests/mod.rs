//! Machines that boot: systemd containers in user namespaces, or a VM under QEMU where devices matter.
//! `tests/guest/build` makes their files.

mod container;
mod downloads;
mod emulated;
mod images;
mod memory;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub use container::{Guest, NetworkDevice, Seed, Vm};
pub use emulated::Emulated;

use super::{Output, Running, isolation};

const BRIDGE: &str = "vmbr0";
/// Proxmox's PCI slot for `net0`, which Linux therefore calls ens18.
const FIRST_NETWORK_SLOT: usize = 18;

/// The host of the guests, which is also their gateway.
pub struct Host {
    dir: PathBuf,
}

impl Host {
    /// `gateway` has a prefix length. Without `kube_vip`, the real program, a script stands in for it.
    pub fn start(gateway: &str, kube_vip: Option<&Path>) -> Self {
        assert!(isolation::is_isolated(), "guests run only in a network of their own");
        let is_root = fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
        assert!(is_root, "only root can give the guests their range of user IDs");
        assert!(Path::new("/sys/fs/cgroup/memory").is_dir(), "the guests need a host with cgroup v1");
        let dir = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o711)).tempdir().unwrap().keep();
        images::write(&dir.join("images.tar"), kube_vip);
        run("ip", &["link", "add", BRIDGE, "address", "02:00:00:00:00:01", "up", "type", "bridge"]);
        run("ip", &["address", "add", gateway, "dev", BRIDGE]);
        Self { dir }
    }

    /// Another bridge, on which the host has this address and prefix length.
    pub fn add_bridge(&self, name: &str, address: &str, mtu: u64) {
        run("ip", &["link", "add", name, "mtu", &mtu.to_string(), "up", "type", "bridge"]);
        run("ip", &["address", "add", address, "dev", name]);
    }

    /// `disks_gib` are the sizes of `scsi1` and those after it, which are empty.
    pub fn emulate(&self, vm: &Vm, disks_gib: &[u64], seed: &Seed) -> Emulated {
        Emulated::start(&self.dir, vm, disks_gib, seed)
    }

    pub fn boot(&self, vm: Vm, seed: &Seed) -> Guest {
        Guest::create(&self.dir, &[built("root")], None, vm, seed)
    }

    /// What a stock guest downloads. The gateway must be 192.0.2.1.
    pub fn serve_downloads(&self) {
        downloads::serve(&self.dir.join("images.tar"));
    }

    /// A guest with no Kubernetes, containerd or agent.
    pub fn boot_stock(&self, vm: Vm, seed: &Seed) -> Guest {
        Guest::create(&self.dir, &[built("stock")], None, vm, seed)
    }

    /// A new machine with the disk of a stock guest that has been shut down.
    pub fn boot_clone(&self, template: &Guest, vm: Vm, seed: &Seed) -> Guest {
        let layers = [template.dir.join("changes"), built("stock")];
        Guest::create(&self.dir, &layers, Some(&template.dir.join("containerd")), vm, seed)
    }
}

/// The version of the guests' kubeadm, such as `v1.34.3`.
pub fn kubernetes_version() -> String {
    kubeadm(&["version", "-o", "short"]).trim().to_owned()
}

fn kubeadm(args: &[&str]) -> String {
    run(built("root/usr/local/bin/kubeadm"), args).stdout
}

/// One of the files that `tests/guest/build` made.
#[track_caller]
fn built(name: &str) -> PathBuf {
    let advice = "set LABFORM_GUEST to a folder that tests/guest/build has made: see docs/contributing/verification.md";
    let folder = std::path::absolute(env::var_os("LABFORM_GUEST").expect(advice)).unwrap();
    assert!(folder.join(".complete").is_file(), "{advice}");
    folder.join(name)
}

#[track_caller]
fn run(program: impl AsRef<Path>, args: &[&str]) -> Output {
    Running::start(Command::new(program.as_ref()).args(args)).wait().exits(0)
}
