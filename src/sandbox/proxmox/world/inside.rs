//! What is inside a VM. Nothing boots here, so this stands in for its operating system.

use std::collections::BTreeMap;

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
    /// The commands that the agent has run since the start, from `FIRST_PID`. It reports each one's end only once.
    #[serde(skip)]
    exits: Vec<Option<Exit>>,
}

#[derive(Clone, Debug, Default)]
pub struct Exit {
    pub code: u8,
    pub output: String,
    pub errors: String,
}

impl Exit {
    fn success(output: &str) -> Self {
        Self { output: output.to_owned(), ..Self::default() }
    }

    fn failure(errors: String) -> Self {
        Self { code: 1, errors, ..Self::default() }
    }
}

impl Inside {
    /// `_media` are the ISOs in the VM's drives.
    fn boot(&mut self, _media: &[Vec<u8>]) {
        self.files.retain(|path, _| !path.starts_with("/run/"));
        self.exits.clear();
    }

    pub fn read_file(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(String::as_str)
    }

    /// None if the guest has no such program.
    fn run(&mut self, command: &[&str], input: &str, _media: &[Vec<u8>]) -> Option<Exit> {
        Some(match command {
            ["cloud-init", "status"] => Exit::success("status: done\n"),
            ["cat"] => Exit::success(input),
            ["cat", path] => match self.read_file(path) {
                Some(text) => Exit::success(text),
                None => Exit::failure(format!("cat: {path}: No such file or directory\n")),
            },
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
        let media = self.media(vmid);
        self.edit_guest(vmid, |guest| guest.inside.boot(&media));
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
