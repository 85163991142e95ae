//! Proxmox's background tasks. They outlive their client, and only their own node knows them.

use std::time::Duration;

use futures::future::try_join_all;

use super::http::Request;
use super::{Error, Proxmox, wire};
use crate::model::proxmox::Vm;

const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Polls in a row that may fail, as when pveproxy restarts, before we stop following a task.
const FAILED_POLLS: u32 = 8;
const LOG_TAIL: usize = 50;

#[derive(PartialEq)]
pub struct Task {
    upid: String,
    node: String,
    pub kind: String,
    /// A VMID or a file name. For a clone it is the source's VMID.
    pub subject: String,
}

impl Task {
    pub fn parse(upid: &str) -> Option<Task> {
        let fields: Vec<&str> = upid.split(':').collect();
        let ["UPID", node, _, _, _, kind, subject, ..] = fields[..] else { return None };
        Some(Task { upid: upid.to_owned(), node: node.to_owned(), kind: kind.to_owned(), subject: subject.to_owned() })
    }

    /// Whether it changes this VM. Cloning it does not, nor does a console that someone left open.
    pub fn changes(&self, vmid: u32) -> bool {
        let kinds = ["qmcreate", "qmrestore", "qmigrate", "qmtemplate", "qmdestroy", "qmconfig"];
        let of_seeded_vms = ["qmstart", "qmstop", "qmshutdown", "resize"];
        self.subject == vmid.to_string() && kinds.iter().chain(&of_seeded_vms).any(|kind| *kind == self.kind)
    }

    /// Whether the VM's lock may be this task's. A clone does not say which VM it makes.
    pub fn may_hold(&self, vm: &Vm) -> bool {
        let is_being_cloned = vm.lock.as_ref().is_some_and(|lock| lock.kind == "clone");
        self.changes(vm.vmid) || (is_being_cloned && self.kind == "qmclone" && self.node == vm.node)
    }

    fn request(&self, what: &str) -> Request {
        Request::get(&["nodes", &self.node, "tasks", &self.upid, what])
    }
}

impl Proxmox {
    pub(super) async fn running_tasks(&self, nodes: &[&str]) -> Result<Vec<Task>, Error> {
        let list = |node: &&str| Request::get(&["nodes", node, "tasks"]).with("source", "active").with("limit", 1000);
        let lists: Vec<_> = nodes.iter().map(|node| self.rows(list(node))).collect();
        let rows = try_join_all(lists).await?.concat();
        // The active list keeps finished tasks for a while.
        let running = rows.iter().filter(|row| wire::number(&row["endtime"]).is_none_or(|end| end == 0));
        Ok(running.filter_map(|row| Task::parse(row["upid"].as_str()?)).collect())
    }

    /// Waits for a task to end, and returns its exit status.
    pub(super) async fn wait_for(&self, task: &Task) -> Result<String, Error> {
        let (mut pause, mut failures) = (FIRST_PAUSE, 0);
        let request = task.request("status");
        loop {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
            match self.http.send(&request).await {
                Ok(reply) if reply["status"] == "running" => failures = 0,
                Ok(reply) => {
                    return wire::text(&reply["exitstatus"]).ok_or_else(|| request.malformed("it has no status"));
                }
                Err(Error::Unreachable(_) | Error::Unanswered { .. } | Error::Refused { status: 500.., .. })
                    if failures < FAILED_POLLS =>
                {
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for a task to succeed.
    pub(super) async fn follow(&self, task: &Task) -> Result<(), Error> {
        let status = self.wait_for(task).await?;
        if status == "OK" {
            return Ok(());
        }
        let log = self.log_tail(task).await.unwrap_or_default();
        let cause = self.http.scrub(&explain(&status, &log));
        if status.starts_with("WARNINGS") {
            tracing::warn!("Proxmox task {} on {} ended with {cause}", task.kind, task.node);
            return Ok(());
        }
        Err(Error::Task { kind: task.kind.clone(), node: task.node.clone(), cause })
    }

    async fn log_tail(&self, task: &Task) -> Result<Vec<String>, Error> {
        const PAGE: usize = 5000;
        let mut lines = Vec::new();
        // Copying a disk logs a line for each percent, so one page is nearly always all.
        for page in 0..20 {
            let rows = self.rows(task.request("log").with("start", page * PAGE).with("limit", PAGE)).await?;
            lines.extend(rows.iter().filter_map(|row| wire::text(&row["t"])));
            if rows.len() < PAGE {
                break;
            }
        }
        Ok(lines.split_off(lines.len().saturating_sub(LOG_TAIL)))
    }
}

/// A migration's status says only that it failed; the cause is in the log.
fn explain(status: &str, log: &[String]) -> String {
    if status == "unexpected status" {
        return "its worker died".to_owned();
    }
    let is_relevant = |line: &&String| {
        let words = ["error", "warn", "can't", "cannot", "could not", "already exists", "no space"];
        !line.starts_with("TASK ") && words.iter().any(|word| line.to_lowercase().contains(word))
    };
    let mut details: Vec<&str> = Vec::new();
    for line in log.iter().filter(is_relevant) {
        let line = line.trim_start_matches(|c: char| c.is_ascii_digit() || "-: ".contains(c));
        let line = line.trim_start_matches("ERROR: ").trim();
        if !status.contains(line) && !details.iter().any(|earlier| line.contains(earlier)) {
            details.push(line);
        }
    }
    details.truncate(4);
    if details.is_empty() { status.to_owned() } else { format!("{status}: {}", details.join("; ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_migration_is_explained_from_its_log() {
        let log = [
            "2026-01-01 10:00:00 starting migration of VM 9101 to node 'b'",
            "2026-01-01 10:00:01 can't migrate local disk 'local:iso/a.iso': local cdrom image",
            "TASK ERROR: migration aborted",
        ];
        let cause = explain("migration aborted", &log.map(str::to_owned));
        assert_eq!(cause, "migration aborted: can't migrate local disk 'local:iso/a.iso': local cdrom image");
    }

    #[test]
    fn a_clone_changes_its_target_and_not_the_vm_that_it_is_filed_under() {
        let task = Task::parse("UPID:a:0000A1B2:0012D687:65F1C2D3:qmclone:101:u@pve!t:").unwrap();
        assert!(!task.changes(101));
        let lock = Some(crate::model::proxmox::Lock { kind: "clone".into(), abandoned: false });
        assert!(task.may_hold(&Vm { vmid: 9101, node: "a".into(), lock, ..Vm::default() }));
        assert!(Task::parse("UPID:a").is_none());
    }
}
