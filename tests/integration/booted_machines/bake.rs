//! The bake's recipe, unchanged, in a guest that has only what a stock cloud image has.

use std::fs;
use std::time::Instant;

use serde_json::json;

use super::{assert_comes_up, management, specimen};
use crate::support::guests::{Guest, Host, NetworkDevice, Seed, Vm, kubernetes_version};
use crate::support::isolation::isolated;
use crate::support::*;

const STATUS: &str = "/run/labform/status";
const TEXT: &str = "{{ a }} {% b %} {# c #} $HOME `d` \\n \"e\": größe # f";
/// What tests/guest/machine has for the same reason: the machine is a container in a user namespace, on a shared disk.
const FOR_A_CONTAINER: &str = r"grep -q 'SystemdCgroup = true' /etc/containerd/config.toml
sed -i -e 's/SystemdCgroup = true/SystemdCgroup = false/' \
  -e '/^sandbox_image/a disable_apparmor = true\nrestrict_oom_score_adj = true' /etc/containerd/config.toml
echo KUBELET_EXTRA_ARGS=--feature-gates=KubeletInUserNamespace=true --cgroup-driver=cgroupfs --fail-swap-on=false \
  --image-gc-high-threshold=100 '--eviction-hard=memory.available<100Mi' >/etc/default/kubelet";
/// Prints what no two machines may share, a line for each.
pub const IDENTITY: &str =
    "cat /etc/machine-id /etc/hostname /etc/ssh/ssh_host_ed25519_key.pub; hostname -I | cut -d' ' -f1";

fn manifest(packages: &[&str], commands: &[&str]) -> String {
    let image =
        json!({"url": "https://images.example.org/debian.qcow2", "sha256": "5f".repeat(32), "storage": "local"});
    let bake = json!({"image": image, "packages": packages, "commands": commands});
    let network = json!({"bridge": "vmbr0", "address": "192.0.2.20/24", "gateway": "192.0.2.1", "dns": "192.0.2.1"});
    let lab = json!({
        "version": 1,
        "name": "home",
        "proxmox": {"nodes": {"pve": {"storage": "local-lvm"}}},
        "templates": {"kube": {"kubernetes": kubernetes_version(), "vmids": {"pve": 9000}, "bake": bake}},
        "management": {"node": "pve", "vmid": 900, "template": "kube", "network": network, "sshKeys": [specimen::KEY]},
    });
    lab.to_string()
}

/// A VM whose address ends in `number`, with labform's user data for `path`.
fn machine(manifest: &str, path: &str, number: u8) -> (Vm, Seed) {
    let dir = scratch();
    fs::write(dir.join("lab.yaml"), manifest).unwrap();
    let user_data = Running::start(&mut labform(&dir, &["render", "--seed", path])).wait().exits(0).stdout;
    let mac = format!("bc:24:11:00:00:{number:02x}");
    let device = json!({
        "match": {"macaddress": mac}, "addresses": [format!("192.0.2.{number}/24")],
        "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}], "nameservers": {"addresses": ["192.0.2.1"]},
    });
    let seed = Seed {
        meta_data: format!("instance-id: vm-{number}\nlocal-hostname: vm-{number}\n"),
        network_config: json!({"version": 2, "ethernets": {format!("eth{number}"): device}}).to_string(),
        user_data,
    };
    let networks = vec![NetworkDevice { bridge: "vmbr0".into(), mac, mtu: 1500 }];
    (Vm { vmid: number.into(), cores: 2, memory_mib: 4096, networks }, seed)
}

/// The first line of a status that is no longer `running`, without its ID, and the lines after it.
#[track_caller]
pub fn verdict(guest: &Guest, path: &str) -> (String, String) {
    let status = guest.wait_for_file(path, |status| !status.starts_with("running "));
    let (first, log) = status.split_once('\n').unwrap();
    let mut words = Vec::from_iter(first.split(' '));
    assert!(words.remove(1).chars().all(|c| c.is_ascii_hexdigit()), "{status}");
    (words.join(" "), log.to_owned())
}

#[test]
#[ignore = "needs root, runc, QEMU and the guests' files, in LABFORM_GUEST"]
fn a_baked_template_becomes_a_management_cluster_that_lasts() {
    isolated(&[], || {
        let host = Host::start("192.0.2.1/24", None);
        host.serve_downloads();
        let (write, note) = (format!("printf %s '{TEXT}' >/etc/specimen"), format!("({IDENTITY}) >/etc/identity"));
        let manifest = manifest(&["open-iscsi"], &["command -v iscsiadm", &write, &note, FOR_A_CONTAINER]);
        let (vm, seed) = machine(&manifest, "templates.kube", 21);
        let (started, mut template) = (Instant::now(), host.boot_stock(vm, &seed));
        assert_comes_up(&template);
        let (verdict, log) = verdict(&template, STATUS);
        assert_eq!(verdict, "done", "{log}");
        eprintln!("the bake ended after {} s", started.elapsed().as_secs());
        assert_is_complete(&template);
        template.shut_down();
        assert_is_clean(&template);

        let (vm, seed) = machine(&manifest, "management", 20);
        let mut node = host.boot_clone(&template, vm, &seed);
        management::assert_is_set_up_despite_a_power_cut(&mut node);
        let (baked, own) = (node.shell("cat /etc/identity"), node.shell(IDENTITY));
        assert_eq!(baked.lines().zip(own.lines()).filter(|(baked, own)| baked != own).count(), 4, "{baked}\n{own}");
        management::assert_watch_is_installed(&node);
        management::assert_certificates_are_renewed(&node);
        management::assert_returns_after_a_year_without_its_seed(&mut node);
    });
}

fn assert_is_complete(guest: &Guest) {
    assert_eq!(guest.read("/etc/specimen"), TEXT.as_bytes());
    assert_eq!(guest.shell("kubelet --version"), format!("Kubernetes {}", kubernetes_version()));
    assert_eq!(guest.shell("apt-mark showhold | xargs"), "cri-tools kubeadm kubectl kubelet kubernetes-cni");
    assert_eq!(guest.shell("systemctl is-active qemu-guest-agent"), "active");
    assert_eq!(guest.exec(&["systemctl", "is-enabled", "apt-daily-upgrade.timer"]).stdout, "masked\n");
    // Each host has failed once, and this one with a wrong file.
    assert!(guest.shell("cat /run/labform/log").contains("runc.amd64: FAILED"));
}

fn assert_is_clean(template: &Guest) {
    assert_eq!(template.read("/etc/machine-id"), b"");
    assert_eq!(template.read("/etc/iscsi/initiatorname.iscsi"), b"GenerateName=yes\n");
    for folder in
        ["/home", "/etc/systemd/network", "/var/log/journal", "/etc/apt/sources.list.d", "/etc/ssh", "/var/lib/cloud"]
    {
        let names = fs::read_dir(template.path(folder)).unwrap().map(|file| file.unwrap().file_name());
        let stays = |name: &str| name.contains("_config") || ["moduli", "seed"].contains(&name);
        let left = Vec::from_iter(names.filter(|name| !stays(name.to_str().unwrap())));
        assert!(left.is_empty(), "{folder} still has {left:?}");
    }
}

#[test]
#[ignore = "needs root, runc, QEMU and the guests' files, in LABFORM_GUEST"]
fn a_failing_command_fails_the_bake_and_its_output_is_shown() {
    isolated(&[], || {
        let host = Host::start("192.0.2.1/24", None);
        host.serve_downloads();
        let failing = "seq 100; echo waiting; until [ -e /go ]; do sleep 1; done\nls /missing\ntouch /went-on";
        let (vm, seed) = machine(&manifest(&[], &["true", failing, "touch /went-on"]), "templates.kube", 21);
        let mut guest = host.boot_stock(vm, &seed);
        let running =
            guest.wait_for_file(STATUS, |status| status.ends_with("waiting\n") || status.starts_with("failed"));
        assert!(running.starts_with("running ") && running.lines().count() == 41, "{running}");

        guest.shell("touch /go");
        let (first, log) = verdict(&guest, STATUS);
        assert_eq!(first, "failed running commands[1]", "{log}");
        let end = "ls: cannot access '/missing': No such file or directory\ncommands[1] exited with status 2.\n";
        assert!(log.ends_with(end), "{log}");
        assert!(!guest.path("/went-on").exists());

        guest.power_off();
        guest.power_on();
        assert_eq!(
            verdict(&guest, STATUS),
            ("failed baking".into(), "The VM restarted before the bake had ended.\n".into())
        );
    });
}
