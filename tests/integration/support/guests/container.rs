//! One guest, as a container of runc with systemd for its first process.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::{FIRST_NETWORK_SLOT, memory, run};
use crate::support::{Output, Running, eventually, poll};

/// The host's ID of the guests' root, as in tests/guest/build. So a guest cannot change the host's kernel settings.
const ROOT: u32 = 1_000_000;
/// kubeadm gives a control plane four minutes to come up.
const BOOT_TIME: Duration = Duration::from_secs(360);

pub struct Vm {
    pub vmid: u64,
    pub cores: u64,
    pub memory_mib: u64,
    pub networks: Vec<NetworkDevice>,
}

pub struct NetworkDevice {
    pub bridge: String,
    pub mac: String,
    pub mtu: u64,
}

/// The files of cloud-init's NoCloud source, which CAPMOX puts on an ISO.
#[derive(Clone)]
pub struct Seed {
    pub meta_data: String,
    pub network_config: String,
    pub user_data: String,
}

impl Seed {
    pub(super) fn write(&self, folder: &Path) {
        fs::create_dir(folder).unwrap();
        let Self { meta_data, network_config, user_data } = self;
        for (name, content) in [("meta-data", meta_data), ("network-config", network_config), ("user-data", user_data)]
        {
            fs::write(folder.join(name), content).unwrap();
        }
    }
}

/// Dropping it cuts the power.
pub struct Guest {
    vm: Vm,
    pub(super) dir: PathBuf,
    init: Option<Running>,
}

impl Guest {
    /// `layers` make up its disk, from the top down. `containerd` is a folder to copy to /var/lib/containerd.
    pub(super) fn create(host: &Path, layers: &[PathBuf], containerd: Option<&Path>, vm: Vm, seed: &Seed) -> Self {
        let dir = tempfile::tempdir_in(host).unwrap().keep();
        for folder in ["", "root", "changes", "work", "containerd", "kubelet"].map(|name| dir.join(name)) {
            fs::create_dir_all(&folder).and_then(|()| chown(&folder, Some(ROOT), Some(ROOT))).unwrap();
        }
        let at = |name: &str| dir.join(name).display().to_string();
        if let Some(folder) = containerd {
            run("cp", &["--archive", "--no-target-directory", folder.to_str().unwrap(), &at("containerd")]);
        }
        let lower = std::env::join_paths(layers).unwrap();
        let layers = format!("lowerdir={},upperdir={},workdir={}", lower.display(), at("changes"), at("work"));
        // Volatile leaves out every sync of the disk.
        run("mount", &["-t", "overlay", "overlay", "-o", &format!("{layers},volatile"), &at("root")]);

        seed.write(&dir.join("seed"));
        fs::write(dir.join("meminfo"), memory::meminfo(vm.cores, vm.memory_mib)).unwrap();
        fs::write(dir.join("config.json"), specification(&dir).to_string()).unwrap();
        let mut guest = Self { vm, dir, init: None };
        guest.power_on();
        guest
    }

    fn runc(&self, args: &[&str]) -> Command {
        let mut command = Command::new("runc");
        command.arg("--root").arg(self.dir.join("state")).args(args).stdin(Stdio::null()).current_dir(&self.dir);
        command
    }

    /// It names the guest's cgroups, so it is unique on the host.
    fn id(&self) -> String {
        format!("labform-guest{}", self.dir.file_name().unwrap().display())
    }

    pub fn power_on(&mut self) {
        let mut init = Running::start(&mut self.runc(&["create", "--pid-file=pid", &self.id()]));
        init.wait().exits(0);
        self.init = Some(init);
        let pid = self.pid();
        for line in fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap().lines() {
            let [_, controller, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let hierarchy = if controller.is_empty() { "unified" } else { controller.trim_start_matches("name=") };
            assert!(path.ends_with(&self.id()), "the guest is in the host's cgroup {line}");
            run("chown", &["-R", &format!("{ROOT}:{ROOT}"), &format!("/sys/fs/cgroup/{hierarchy}{path}")]);
        }
        for (NetworkDevice { bridge, mac, mtu }, slot) in self.vm.networks.iter().zip(FIRST_NETWORK_SLOT..) {
            let (port, name, mtu) = (port(&pid, slot), format!("ens{slot}"), mtu.to_string());
            let pair = ["type", "veth", "peer", "name", &name, "address", mac, "netns", &pid];
            run("ip", &[&["link", "add", &port, "mtu", &mtu, "master", bridge, "up"], pair.as_slice()].concat());
        }
        Running::start(&mut self.runc(&["start", &self.id()])).wait().exits(0);
    }

    pub fn power_off(&mut self) {
        if self.init.take().is_some() {
            // Its network outlives it while connections linger, and would defend its IPv6 address at the next boot.
            for slot in (FIRST_NETWORK_SLOT..).take(self.vm.networks.len()) {
                Command::new("ip").args(["link", "delete", &port(&self.pid(), slot)]).output().unwrap();
            }
            self.runc(&["delete", "--force", &self.id()]).status().unwrap();
        }
    }

    /// As the power button does.
    pub fn shut_down(&mut self) {
        self.exec(&["systemctl", "poweroff", "--no-block"]);
        let state = || Running::start(&mut self.runc(&["state", &self.id()])).wait().json()["status"].take();
        eventually("the guest has shut down", || state() == "stopped");
        self.power_off();
    }

    pub fn eject_seed(&self) {
        fs::read_dir(self.dir.join("seed")).unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    }

    pub fn vmid(&self) -> u64 {
        self.vm.vmid
    }

    /// Runs a program as the guest's root.
    pub fn exec(&self, command: &[&str]) -> Output {
        Running::start(self.runc(&["exec", &self.id()]).args(command)).wait()
    }

    /// The output of a script, which must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.exec(&["bash", "-euo", "pipefail", "-c", script]).exits(0).stdout.trim_end().to_owned()
    }

    /// Waits until a file, which may be under `/run`, passes the check.
    #[track_caller]
    pub fn wait_for_file(&self, path: &str, check: impl Fn(&str) -> bool) -> String {
        let read = || fs::read(format!("/proc/{}/root{path}", self.pid())).ok();
        let text = || read().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let found = poll(BOOT_TIME, || text().filter(|text| check(text)));
        found.unwrap_or_else(|| panic!("gave up on {path}: {}", text().unwrap_or_default()))
    }

    /// kubectl as the administrator, on a control-plane machine.
    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.exec(&[&["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--request-timeout=10s"], args].concat())
    }

    /// A file on the guest's disk, which `/run` is not.
    #[track_caller]
    pub fn read(&self, path: &str) -> Vec<u8> {
        let content = fs::read(self.path(path));
        content.unwrap_or_else(|error| panic!("{path} in VM {}: {error}", self.vmid()))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.join("root").join(path.trim_start_matches('/'))
    }

    /// What `cloud-init status` says, once cloud-init has ended.
    #[track_caller]
    pub fn wait_for_cloud_init(&self) -> Output {
        let result = format!("/proc/{}/root/run/cloud-init/result.json", self.pid());
        poll(BOOT_TIME, || fs::symlink_metadata(&result).is_ok()).expect("cloud-init never ended");
        eventually("cloud-init's last unit has ended", || {
            Some(self.exec(&["cloud-init", "status", "--long"])).filter(|it| !it.stdout.contains("status: running"))
        })
    }

    /// Of its first process.
    fn pid(&self) -> String {
        fs::read_to_string(self.dir.join("pid")).unwrap()
    }

    fn print_logs(&mut self) {
        let script = "tail -n 40 /var/log/cloud-init-output.log; journalctl --no-pager --lines 40; \
            tail -n 8 /var/log/pods/*/*/*.log";
        let logs = self.exec(&["sh", "-c", script]);
        eprintln!("--- VM {}\n{}{}", self.vmid(), logs.stdout, logs.stderr);
        self.init.iter_mut().for_each(|init| eprintln!("{}", init.output()));
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        self.power_off();
    }
}

/// The host's end of a network device.
fn port(pid: &str, slot: usize) -> String {
    format!("guest{pid}-{slot}")
}

/// The container, as the OCI runtime specification describes one.
fn specification(dir: &Path) -> Value {
    let mount = |kind: &str, at: &str, options: &[&str]| json!({"type": kind, "source": kind, "destination": at, "options": options});
    let bind = |name: &str, at: &str| json!({"source": dir.join(name), "destination": at, "options": ["bind"]});
    let capabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL MKNOD \
        NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_BOOT SYS_CHROOT \
        SYS_NICE SYS_PTRACE SYS_RESOURCE";
    let capabilities: Vec<_> = capabilities.split(' ').map(|name| format!("CAP_{name}")).collect();
    let ids = json!([{"containerID": 0, "hostID": ROOT, "size": 65536}]);
    let namespaces = ["user", "pid", "mount", "network", "ipc", "uts", "cgroup"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": {
            "args": ["/sbin/init", "systemd.unified_cgroup_hierarchy=0", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"],
            "env": ["container=other", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "LANG=C.UTF-8"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": [
            mount("proc", "/proc", &[]),
            mount("tmpfs", "/dev", &["mode=755"]),
            mount("devpts", "/dev/pts", &["newinstance", "ptmxmode=0666"]),
            // Read-only, this tells systemd that no udev will announce the network device.
            mount("sysfs", "/sys", &["ro"]),
            mount("cgroup", "/sys/fs/cgroup", &[]),
            bind("meminfo", "/proc/meminfo"),
            bind("seed", "/var/lib/cloud/seed/nocloud"),
            bind("../images.tar", "/opt/images.tar"),
            // These hold overlays and mounts of their own.
            bind("containerd", "/var/lib/containerd"),
            bind("kubelet", "/var/lib/kubelet"),
        ],
        "linux": {"uidMappings": ids, "gidMappings": ids, "namespaces": namespaces, "rootfsPropagation": "shared"},
    })
}
