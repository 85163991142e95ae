//! Boots a VM with a seed, and follows the status that its guest writes.

use std::time::Duration;

use http::Method;

use super::http::Request;
use super::operation::{Operation, edit};
use super::run::Run;
use super::{Error, Proxmox, iso, wire};
use crate::base::text::printable;
use crate::model::proxmox::{Seed, SeedPurpose, Vm, iso_name};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Polls in a row that may fail, as when pveproxy restarts.
const FAILED_POLLS: u32 = 20;
/// Proxmox waits 3 s for an agent that does not answer, so these take half a minute.
const SILENT_POLLS: u32 = 10;
/// Of the VM's uptime, so that both hold across restarts of labform.
const LONGEST_SILENCE: Duration = Duration::from_mins(15);
const LONGEST_SETUP: Duration = Duration::from_mins(60);

/// The first line of the guest's status file is `running ID STAGE`, `done ID` or `failed ID STAGE`. Its log follows.
#[derive(Clone, Debug, PartialEq)]
struct Status {
    state: State,
    stage: String,
    log: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    Done,
    Failed,
}

impl Status {
    fn parse(text: &str, id: &str) -> Option<Self> {
        let (first, log) = text.split_once('\n').unwrap_or((text, ""));
        let mut words = first.trim().splitn(3, ' ');
        let state = match words.next()? {
            "running" => State::Running,
            "done" => State::Done,
            "failed" => State::Failed,
            _ => return None,
        };
        words.next().filter(|found| *found == id)?;
        Some(Self {
            state,
            stage: printable(&format!("{:.200}", words.next().unwrap_or_default())),
            log: log.to_owned(),
        })
    }
}

impl Operation {
    pub fn upload_iso(vm: &Vm, storage: &str, name: &str, image: Vec<u8>) -> Self {
        let request = Request::upload_iso(&vm.node, storage, name, image);
        Self { request, description: format!("uploading {name} to {storage} on {}", vm.node) }
    }

    pub fn insert_iso(vm: &Vm, storage: &str, name: &str) -> Self {
        let request = edit(vm).with("ide0", format!("{storage}:iso/{name},media=cdrom"));
        Self { request, description: format!("giving {} the ISO", vm.vmid) }
    }

    pub fn eject_iso(vm: &Vm) -> Self {
        Self {
            request: edit(vm).with("ide0", "none,media=cdrom"),
            description: format!("ejecting the ISO of {}", vm.vmid),
        }
    }

    /// None if its boot disk is that large.
    pub fn grow(vm: &Vm, gib: u64) -> Option<Self> {
        let (key, _) = vm.boot_disk().filter(|(_, disk)| disk.size_mib.is_some_and(|mib| mib < gib * 1024))?;
        let request =
            Request::vm(Method::PUT, &vm.node, vm.vmid, &["resize"]).with("disk", key).with("size", format!("{gib}G"));
        Some(Self { request, description: format!("growing the disk of {} to {gib} GiB", vm.vmid) })
    }

    pub fn start(vm: &Vm) -> Self {
        let request = Request::vm(Method::POST, &vm.node, vm.vmid, &["status", "start"]);
        Self { request, description: format!("starting {} on {}", vm.vmid, vm.node) }
    }
}

impl Proxmox {
    /// None if the VM is off.
    pub(super) async fn uptime(&self, vm: &Vm) -> Result<Option<Duration>, Error> {
        let request = Request::vm(Method::GET, &vm.node, vm.vmid, &["status", "current"]);
        let reply = self.http.send(&request).await?;
        match reply["status"].as_str() {
            Some("running") => Ok(Some(Duration::from_secs(wire::number(&reply["uptime"]).unwrap_or(0)))),
            Some("stopped") => Ok(None),
            _ => Err(request.malformed("it says neither running nor stopped")),
        }
    }

    /// The write that deletes a VM's ISO, if it is still on some storage of its node.
    pub(super) async fn next_of_deleting_iso(&self, lab: &str, vm: &Vm) -> Result<Option<Operation>, Error> {
        let name = iso_name(lab, vm.vmid);
        for (storage, _) in self.storages(&vm.node).await?.iter().filter(|(_, storage)| storage.takes("iso")) {
            let (place, volume) = (["nodes", &vm.node, "storage", storage, "content"], format!("{storage}:iso/{name}"));
            if self.rows(Request::get(&place).with("content", "iso")).await?.iter().any(|row| row["volid"] == *volume) {
                let request = Request::new(Method::DELETE, &[&place[..], &[&volume]].concat());
                return Ok(Some(Operation { request, description: format!("deleting {volume} on {}", vm.node) }));
            }
        }
        Ok(None)
    }

    async fn poll_guest(&self, vm: &Vm, seed: &Seed) -> Result<Option<(Duration, Option<Status>)>, Error> {
        let Some(uptime) = self.uptime(vm).await? else { return Ok(None) };
        let text = self.read_file(vm, seed.purpose.status_file()).await?;
        Ok(Some((uptime, text.and_then(|text| Status::parse(&text, &seed.id)))))
    }
}

impl Run<'_> {
    /// For a VM that is off and lacks its seed: the upload, and then the write that inserts it.
    pub(super) fn next_of_seeding(&mut self, lab: &str, vm: &Vm, seed: &Seed) -> Result<Operation, Error> {
        let name = iso_name(lab, vm.vmid);
        if self.seeding.is_uploaded {
            self.seeding.is_attached = true;
            return Ok(Operation::insert_iso(vm, &seed.storage, &name));
        }
        let mac = vm.mac.as_ref().ok_or_else(|| Error::Guest(format!("VM {} has lost its network device", vm.vmid)))?;
        let image = iso::build("CIDATA", seed.files(mac).map(|(name, text)| (name, text.into_bytes())))?;
        Ok(Operation::upload_iso(vm, &seed.storage, &name, image))
    }

    /// Returns once the guest says that it is done.
    pub(super) async fn await_guest(&mut self, vm: &Vm, seed: &Seed) -> Result<(), Error> {
        if self.seeding.is_done {
            return Ok(());
        }
        let (proxmox, subject) = (self.proxmox, subject(vm, seed));
        let (mut pause, mut failures, mut silences, mut last) = (FIRST_PAUSE, 0, 0, None::<Status>);
        (self.progress)(&format!("waiting for the guest agent of {}", vm.vmid));
        loop {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
            let polled = match proxmox.poll_guest(vm, seed).await {
                Err(Error::Unreachable(_) | Error::Unanswered { .. } | Error::Refused { status: 500.., .. })
                    if failures < FAILED_POLLS =>
                {
                    failures += 1;
                    continue;
                }
                polled => polled?,
            };
            let log = |status: &Option<Status>| status.as_ref().map(|status| status.log.clone()).unwrap_or_default();
            let Some((uptime, status)) = polled else {
                return Err(
                    proxmox.guest_error(&format!("{subject} was powered off before it had finished"), &log(&last))
                );
            };
            (failures, silences) = (0, if status.is_some() { 0 } else { silences + 1 });
            match &status {
                Some(Status { state: State::Done, .. }) => {
                    self.seeding.is_done = true;
                    return Ok(());
                }
                Some(Status { state: State::Failed, stage, log }) => {
                    return Err(proxmox.guest_error(&format!("{subject} failed while {stage}"), log));
                }
                Some(now) if last.as_ref().is_none_or(|last| last.stage != now.stage) => (self.progress)(&now.stage),
                Some(_) | None => {}
            }
            last = status.or(last);
            match &last {
                // One missed answer says nothing: the agent may be restarting.
                None if uptime > LONGEST_SILENCE && silences > SILENT_POLLS => return Err(silent(vm, seed)),
                Some(Status { stage, log, .. }) if uptime > LONGEST_SETUP => {
                    let minutes = LONGEST_SETUP.as_secs() / 60;
                    return Err(
                        proxmox.guest_error(&format!("{subject} is still {stage} after {minutes} minutes"), log)
                    );
                }
                Some(_) | None => {}
            }
        }
    }
}

fn subject(vm: &Vm, seed: &Seed) -> String {
    match seed.purpose {
        SeedPurpose::Bake => format!("the bake in VM {}", vm.vmid),
        SeedPurpose::Management => format!("the setup of VM {}", vm.vmid),
    }
}

fn silent(vm: &Vm, seed: &Seed) -> Error {
    let cause = match seed.purpose {
        SeedPurpose::Bake => format!(
            "It must first download the guest agent, using {}: check that this reaches the internet, or state \
             `bake.network`, and that the image is a cloud image of Debian or Ubuntu",
            seed.network
        ),
        SeedPurpose::Management => "Its template needs cloud-init and the guest agent; look at its console".to_owned(),
    };
    Error::Guest(format!("VM {} has said nothing in {} minutes. {cause}", vm.vmid, LONGEST_SILENCE.as_secs() / 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_status_with_this_seeds_id_counts() {
        let failed = Status::parse("failed ab running command 2\nE: no\n", "ab").unwrap();
        assert_eq!(failed, Status { state: State::Failed, stage: "running command 2".into(), log: "E: no\n".into() });
        assert_eq!(Status::parse("done ab\r\n", "ab").map(|status| status.state), Some(State::Done));
        for other in ["done cd\n", "done\n", "done abc\n", "", "ok ab\n", "\ndone ab"] {
            assert_eq!(Status::parse(other, "ab"), None, "{other:?}");
        }
    }
}
