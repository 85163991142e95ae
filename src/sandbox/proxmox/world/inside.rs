//! What is inside a VM. Nothing boots here, so this stands in for its operating system.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::World;

const FIRST_PID: u64 = 1000;

/// An import takes it from the image, a clone copies it, and it ends with its VM.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Inside {
    /// Text by absolute path.
    pub files: BTreeMap<String, String>,
    pub no_agent: bool,
    pub ignores_shutdown: bool,
    /// What Proxmox reports while it runs, in place of a minute.
    pub uptime_seconds: Option<u32>,
    /// How long a seed of labform's takes, and the log with which it fails, if it does.
    pub setup_ms: Option<u32>,
    pub fails_with: Option<String>,
    #[serde(skip)]
    pub(super) verdict: Option<Verdict>,
    /// The commands that the agent has run since the start, from `FIRST_PID`. It reports each one's end only once.
    #[serde(skip)]
    exits: Vec<Option<Exit>>,
}

/// A status that the guest writes once it has had the time.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub at: Instant,
    pub path: &'static str,
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Exit {
    pub code: u8,
    pub output: String,
    pub errors: String,
}

impl Exit {
    pub(super) fn success(output: &str) -> Self {
        Self { output: output.to_owned(), ..Self::default() }
    }

    pub(super) fn failure(errors: String) -> Self {
        Self { code: 1, errors, ..Self::default() }
    }
}

impl Inside {
    /// `media` are the ISOs in the VM's drives.
    fn boot(&mut self, media: &[Vec<u8>], kubeconfig: &str) {
        self.files.retain(|path, _| !path.starts_with("/run/"));
        self.exits.clear();
        self.read_seed(media, kubeconfig);
    }

    pub fn read_file(&self, path: &str) -> Option<&str> {
        let verdict = self.verdict.as_ref().filter(|verdict| verdict.path == path && verdict.at <= Instant::now());
        verdict.map(|verdict| &verdict.text).or(self.files.get(path)).map(String::as_str)
    }

    /// None if the guest has no such program.
    fn run(&mut self, command: &[&str], input: &str, media: &[Vec<u8>]) -> Option<Exit> {
        Some(match command {
            ["cloud-init", "status"] => Exit::success("status: done\n"),
            ["cat"] => Exit::success(input),
            ["cat", path] => match self.read_file(path) {
                Some(text) => Exit::success(text),
                None => Exit::failure(format!("cat: {path}: No such file or directory\n")),
            },
            ["sh", "-c", script, "sh", argument] => self.run_script(script, argument, input, media)?,
            _ => return None,
        })
    }
}

impl World {
    /// The content of each uploaded ISO that is in one of the VM's drives now.
    fn media(&self, vmid: u32) -> Vec<Vec<u8>> {
        let Some(guest) = self.guests.get(&vmid) else { return Vec::new() };
        let drives = guest.drives().into_iter().filter(|(_, drive)| drive.is_removable());
        drives.filter_map(|(_, drive)| Some(self.volume(&guest.node, &drive.value).ok()?.content.clone())).collect()
    }

    pub fn boot(&mut self, vmid: u32) {
        let (media, kubeconfig) = (self.media(vmid), self.management_kubeconfig.clone());
        self.edit_guest(vmid, |guest| guest.inside.boot(&media, &kubeconfig));
    }

    /// Gives the process's id.
    pub fn run_inside(&mut self, vmid: u32, command: &[&str], input: &str) -> Option<u64> {
        let media = self.media(vmid);
        let inside = &mut self.guests.get_mut(&vmid)?.inside;
        let (exit, pid) = (inside.run(command, input, &media)?, FIRST_PID + inside.exits.len() as u64);
        inside.exits.push(Some(exit));
        Some(pid)
    }

    pub fn take_exit(&mut self, vmid: u32, pid: u64) -> Option<Exit> {
        let index = usize::try_from(pid.checked_sub(FIRST_PID)?).ok()?;
        self.guests.get_mut(&vmid)?.inside.exits.get_mut(index)?.take()
    }
}
