//! Is everything in place for a first apply? Each finding comes with the command that fixes it.

mod capmox;
mod hosts;
pub mod placement;
mod prerequisites;
mod providers;
mod rights;

use crate::base::diagnostic::Diagnostic;
use crate::model::checkup::{Checkup, Finding, Management, Verdict};
use crate::model::desired::Desired;
use crate::model::live::Known;
use crate::model::proxmox::rights::Rights;
use crate::model::proxmox::{ProxmoxState, WantedManagement};

/// Why a server could not be asked.
#[derive(Clone, Debug)]
pub enum Unavailable {
    /// Nothing says where it is.
    Unconfigured(String),
    Unreachable(String),
}

pub struct Inputs<'a> {
    pub file: &'a str,
    /// None when there is no such file, or it has errors.
    pub desired: Option<&'a Desired>,
    /// What the offline checks and the planner say of the lab; none when there is no such file.
    pub diagnostics: Option<&'a [Diagnostic]>,
    pub management: Result<Management, Unavailable>,
    pub proxmox: Result<&'a ProxmoxState, Unavailable>,
    pub insecure: bool,
    /// The file that vouches for Proxmox's certificate, if labform uses one.
    pub ca_file: Option<String>,
    /// Whether the Proxmox cluster has a QDevice. None if unknown.
    pub has_qdevice: Option<bool>,
    /// The rights of CAPMOX's token, where that was found.
    pub capmox_rights: Option<Known<Rights>>,
}

impl Inputs<'_> {
    /// Without a manifest, the usual lab is assumed.
    fn needs_proxmox(&self) -> bool {
        self.desired.is_none_or(|desired| desired.proxmox.is_some())
    }

    fn management_vm(&self) -> Option<&WantedManagement> {
        self.desired?.proxmox.as_ref()?.management.as_ref()
    }
}

pub fn check(inputs: &Inputs<'_>) -> Checkup {
    let mut sections = vec![
        ("Proxmox", hosts::check(inputs)),
        ("Management cluster", providers::check(inputs)),
        ("CAPMOX", capmox::check(inputs)),
        ("Lab", lab(inputs)),
    ];
    sections.retain(|(_, findings)| !findings.is_empty());
    if !(matches!(inputs.proxmox, Err(Unavailable::Unconfigured(_))) && inputs.needs_proxmox()) {
        return Checkup { sections, prerequisites: Vec::new() };
    }
    // The prerequisites say the same, in order.
    let unconfigured = sections.iter_mut().flat_map(|(_, findings)| findings);
    unconfigured.filter(|finding| finding.code.ends_with("-unconfigured")).for_each(|finding| finding.fix = None);
    Checkup { sections, prerequisites: prerequisites::all() }
}

fn lab(inputs: &Inputs<'_>) -> Vec<Finding> {
    const REPORTED_UNDER_PROXMOX: [&str; 4] = ["proxmox-unreachable", "proxmox-rights", "no-quorum", "node-offline"];
    let file = inputs.file;
    let Some(diagnostics) = inputs.diagnostics else {
        return vec![Finding::unknown("manifest", format!("there is no {file} to check; `labform init` prints one"))];
    };
    let finding = |diagnostic: &Diagnostic| Finding {
        severity: if diagnostic.is_error() { Verdict::Error } else { Verdict::Warning },
        code: diagnostic.code,
        message: match diagnostic.line() {
            Some(line) => format!("{file}:{line}: {}", diagnostic.message),
            None => diagnostic.message.clone(),
        },
        fix: diagnostic.fix.clone(),
    };
    let own = diagnostics.iter().filter(|diagnostic| !REPORTED_UNDER_PROXMOX.contains(&diagnostic.code));
    let mut findings: Vec<Finding> = own.map(finding).collect();
    if inputs.desired.is_some() {
        let was_checked = inputs.proxmox.as_ref().is_ok_and(|state| state.observed().is_some());
        let fits = if was_checked && diagnostics.is_empty() { ", and Proxmox has what it names" } else { "" };
        findings.insert(0, Finding::ok("manifest", format!("{file} is valid{fits}")));
    }
    findings
}

/// A sentence, then commands, each on a line of its own.
fn with_commands(sentence: &str, commands: &[String]) -> String {
    commands.iter().fold(sentence.to_owned(), |text, command| format!("{text}\n  {command}"))
}
