//! A container sees its host's memory. A guest is shown what a real kernel finds in a VM of its size.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::emulated::ONE_THREAD;
use super::{built, run};

/// `/proc/meminfo` of Debian's kernel, booted under QEMU.
pub fn meminfo(cores: u64, memory_mib: u64) -> String {
    static MEASURED: Mutex<BTreeMap<(u64, u64), String>> = Mutex::new(BTreeMap::new());
    MEASURED.lock().unwrap().entry((cores, memory_mib)).or_insert_with(|| measure(cores, memory_mib)).clone()
}

fn measure(cores: u64, memory_mib: u64) -> String {
    let [kernel, initrd] = ["vmlinuz", "initrd"].map(|name| built(name).display().to_string());
    let options = [
        ONE_THREAD,
        ["-smp", &cores.to_string()],
        ["-m", &memory_mib.to_string()],
        ["-kernel", &kernel],
        ["-initrd", &initrd],
        // On a busy host the kernel's check of the timer fails, and it panics.
        ["-append", "console=ttyS0 quiet panic=-1 no_timer_check"],
        ["-serial", "file:/dev/stdout"],
        ["-display", "none"],
        ["-nodefaults", "-no-reboot"],
    ];
    let console = run("qemu-system-x86_64", options.as_flattened()).says("MemTotal:").stdout;
    console.lines().filter(|line| line.ends_with(" kB")).flat_map(|line| [line, "\n"]).collect()
}
