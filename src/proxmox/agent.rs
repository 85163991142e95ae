//! Reads files and runs programs inside a VM, through the QEMU guest agent.

use std::time::Duration;

use http::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::http::Request;
use super::{Error, Proxmox, wire};
use crate::base::credentials::masked;
use crate::base::text::printable;
use crate::model::proxmox::Vm;

const LONGEST_RUN: Duration = Duration::from_mins(5);
const LOG_LINES: usize = 40;
const LONGEST_LINE: usize = 300;

/// How a script has ended.
pub struct Ended {
    /// None if a signal ended it.
    pub code: Option<u64>,
    pub output: String,
}

/// Proxmox makes a character of each byte that comes from a guest.
fn guest_text(value: &Value) -> Option<String> {
    let bytes: Vec<u8> = wire::text(value)?.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect();
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

impl Proxmox {
    /// None while the agent does not answer, or the file is not there. Proxmox answers 500 to both.
    pub(super) async fn read_file(&self, vm: &Vm, path: &str) -> Result<Option<String>, Error> {
        let request = Request::vm(Method::GET, &vm.node, vm.vmid, &["agent", "file-read"]).with("file", path);
        match self.http.send(&request).await {
            Ok(reply) => guest_text(&reply["content"]).map(Some).ok_or_else(|| request.malformed("it has no content")),
            Err(Error::Refused { status: 500, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Runs a shell script as root. `arguments` and `input` reach it as data. Proxmox takes 64 KiB of input.
    pub(super) async fn run_script(
        &self,
        vm: &Vm,
        script: &str,
        arguments: &[&str],
        input: Option<&str>,
    ) -> Result<Ended, Error> {
        let words = ["sh", "-c", script, "sh"].into_iter().chain(arguments.iter().copied());
        let start = Request::vm(Method::POST, &vm.node, vm.vmid, &["agent", "exec"]);
        let start = words.fold(start, |request, word| request.with("command", word)).with_some("input-data", input);
        let pid =
            wire::number(&self.http.send(&start).await?["pid"]).ok_or_else(|| start.malformed("it has no pid"))?;
        let poll = Request::vm(Method::GET, &vm.node, vm.vmid, &["agent", "exec-status"]).with("pid", pid);
        let started = Instant::now();
        while started.elapsed() < LONGEST_RUN {
            let reply = self.http.send(&poll).await?;
            if wire::flag(&reply["exited"]) {
                let output = ["out-data", "err-data"].into_iter().filter_map(|key| guest_text(&reply[key])).collect();
                return Ok(Ended { code: wire::number(&reply["exitcode"]), output });
            }
            sleep((started.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(2))).await;
        }
        Err(Error::Guest(format!("a script in VM {} has not ended after {} s", vm.vmid, LONGEST_RUN.as_secs())))
    }

    /// A failure in a guest, with the end of what the guest has printed.
    pub(super) fn guest_error(&self, problem: &str, log: &str) -> Error {
        let log = masked(&self.http.without_secret(log));
        let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let shown = lines[lines.len().saturating_sub(LOG_LINES)..].iter();
        let shown: String = shown.map(|line| printable(&format!("\n    | {line:.LONGEST_LINE$}"))).collect();
        Error::Guest(if shown.is_empty() {
            problem.to_owned()
        } else {
            format!("{problem}. The guest's log ends:{shown}")
        })
    }
}
