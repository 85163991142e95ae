//! One guest under QEMU, with a kernel of its own and the devices of a Proxmox VM. It is slow, as it runs without KVM.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{FIRST_NETWORK_SLOT, NetworkDevice, Seed, Vm, built, run};
use crate::support::{Running, eventually, poll};

/// With a thread for each core, one core can run stale code while Linux patches itself on another, and then panics.
pub(super) const ONE_THREAD: [&str; 2] = ["-accel", "tcg,thread=single"];
const BOOT_TIME: Duration = Duration::from_secs(900);
/// The machine runs no pod, and importing the images would take minutes. A panic ends QEMU, so that no test waits it out.
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check disk=LABEL=root systemd.mask=import-images.service";

/// Dropping it cuts the power.
pub struct Emulated {
    dir: PathBuf,
    agent: BufReader<UnixStream>,
    qemu: Running,
}

impl Emulated {
    pub(super) fn start(host: &Path, vm: &Vm, disks_gib: &[u64], seed: &Seed) -> Self {
        let dir = tempfile::tempdir_in(host).unwrap().keep();
        seed.write(&dir.join("seed"));
        let mut command = Command::new("qemu-system-x86_64");
        command.current_dir(&dir).args(["-nodefaults", "-display", "none", "-serial", "file:console", "-no-reboot"]);
        command.args(ONE_THREAD);
        command.args(["-smp", &vm.cores.to_string(), "-m", &vm.memory_mib.to_string()]);
        command.arg("-kernel").arg(built("vmlinuz")).arg("-initrd").arg(built("initrd"));
        command.args(["-append", KERNEL_ARGUMENTS, "-device", "virtio-rng", "-device", "virtio-serial"]);
        command.args(["-chardev", "socket,id=agent,path=agent,server=on,wait=off"]);
        command.args(["-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"]);
        command.args(["-drive", "if=virtio,driver=vvfat,dir=seed,label=CIDATA,read-only=on"]);

        command.args(["-device", "virtio-scsi-pci,id=scsihw0"]);
        let mut disks = vec![format!("{},snapshot=on", built("root.img").display())];
        for gib in disks_gib {
            let name = format!("disk{}", disks.len());
            File::create(dir.join(&name)).unwrap().set_len(gib << 30).unwrap();
            disks.push(name);
        }
        for (n, file) in disks.iter().enumerate() {
            command.args(["-drive", &format!("if=none,id=drive-scsi{n},format=raw,cache=unsafe,file={file}")]);
            command.args(["-device", &format!("scsi-hd,bus=scsihw0.0,scsi-id=0,lun={n},drive=drive-scsi{n}")]);
        }
        for (n, NetworkDevice { bridge, mac, mtu }) in vm.networks.iter().enumerate() {
            let (tap, slot) = (format!("tap{}", mac.replace(':', "")), FIRST_NETWORK_SLOT + n);
            run("ip", &["tuntap", "add", &tap, "mode", "tap"]);
            run("ip", &["link", "set", &tap, "mtu", &mtu.to_string(), "master", bridge, "up"]);
            command.args(["-netdev", &format!("tap,id=net{n},ifname={tap},script=no,downscript=no")]);
            let device = format!("virtio-net-pci,netdev=net{n},mac={mac},addr={slot:#x},host_mtu={mtu},romfile=");
            command.args(["-device", &device]);
        }

        let mut qemu = Running::start(&mut command);
        let agent = eventually("QEMU has started", || {
            assert!(qemu.is_running(), "{}", qemu.output());
            UnixStream::connect(dir.join("agent")).ok()
        });
        // A request waits in the socket until the agent has started.
        agent.set_read_timeout(Some(BOOT_TIME)).unwrap();
        Self { dir, agent: BufReader::new(agent), qemu }
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Value {
        let request = json!({"execute": command, "arguments": arguments});
        self.agent.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.agent.read_line(&mut line).expect("the guest agent did not answer");
        assert!(!line.is_empty(), "QEMU has ended");
        let mut reply: Value = serde_json::from_str(&line).unwrap();
        assert!(reply["error"].is_null(), "{request}: {reply}");
        reply["return"].take()
    }

    /// Runs a script through the guest agent, as CAPMOX runs its check, and returns the output. It must succeed.
    #[track_caller]
    pub fn shell(&mut self, script: &str) -> String {
        let arguments = json!({"path": "/bin/sh", "arg": ["-c", script], "capture-output": true});
        let process = self.ask("guest-exec", arguments);
        let ended = || Some(self.ask("guest-exec-status", process.clone())).filter(|status| status["exited"] == true);
        let status = poll(BOOT_TIME, ended).expect(script);
        let [stdout, stderr] = ["out-data", "err-data"].map(|stream| {
            let bytes = BASE64_STANDARD.decode(status[stream].as_str().unwrap_or_default()).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        assert_eq!(status["exitcode"], 0, "{script}\n{stdout}{stderr}");
        stdout
    }

    /// What `cloud-init status` says once cloud-init has ended, which must be without a warning.
    #[track_caller]
    pub fn wait_for_cloud_init(&mut self) -> String {
        self.shell("until [ -e /run/cloud-init/result.json ]; do sleep 2; done; cloud-init status --wait --long")
    }
}

impl Drop for Emulated {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = fs::read(self.dir.join("console")).unwrap_or_default();
            eprintln!("--- the emulated VM\n{}{}", String::from_utf8_lossy(&console), self.qemu.output());
        }
    }
}
