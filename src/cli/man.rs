//! `labform man`: one page for every command, where clap_mangen alone would write a page for each.

use std::io::{self, Write};

use clap::builder::Resettable;
use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{Cli, Exit, Failure, output};

const DESCRIPTION: &str = "labform expands lab.yaml into Cluster API objects and Proxmox templates, shows what a change \
    will do to your machines, and converges: once, on every save, or on every git push.\n\n\
    Results go to standard output, and logs and progress to standard error. The options below work with every command, \
    and each command has its own --help.";

pub const VARIABLES: &[(&str, &str)] = &[
    ("KUBECONFIG", "The management cluster's kubeconfig. In a pod without it, the service account is used"),
    ("PROXMOX_URL", "Such as https://pve.example.org:8006. Several nodes, separated by commas, are tried in order"),
    ("PROXMOX_TOKEN", "The ID of an API token, such as labform@pve!labform"),
    ("PROXMOX_SECRET", "That token's secret"),
    ("PROXMOX_SECRET_FILE", "A file with that secret. It is read again when Proxmox refuses the token"),
    ("PROXMOX_CA_FILE", "A copy of /etc/pve/pve-root-ca.pem, to verify Proxmox's certificate with"),
    ("PROXMOX_FINGERPRINT", "The default of --proxmox-fingerprint. It is not used if PROXMOX_CA_FILE is set"),
    ("SOPS_AGE_KEY", "The age keys that decrypt the SOPS files under `manifests`"),
    ("SOPS_AGE_KEY_FILE", "A file with those keys. It is read again for each write"),
    ("LABFORM_GIT_TOKEN", "A token or password for git over https. Without it, git's credential helper is asked"),
    ("LABFORM_GIT_TOKEN_FILE", "A file with that token. It is read again when a fetch is refused"),
    ("LABFORM_GIT_USERNAME", "The user that goes with it. The default is the user in the URL, or x-access-token"),
    ("LABFORM_GIT_CA_FILE", "PEM certificates to trust besides the system's, for fetches and commit statuses"),
    ("LABFORM_GIT_SSH_KEY_FILE", "A private key without a passphrase, to offer instead of the agent's and ~/.ssh's"),
    ("LABFORM_GIT_KNOWN_HOSTS_FILE", "Read instead of ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts"),
    ("LABFORM_FORGE", "Where commit statuses go: github, gitea, forgejo, gitlab, or off. By default the host tells"),
    ("LABFORM_FORGE_URL", "The forge's web address. The default is the repository's server"),
    ("LABFORM_FORGE_TOKEN", "A token that may write commit statuses. The default is the one for git"),
    ("LABFORM_FORGE_TOKEN_FILE", "A file with that token. It is read again when a status is refused"),
    ("LABFORM_WEBHOOK_SECRET", "What a call of /webhook must be signed with. Without it there is no webhook"),
    ("LABFORM_CONFIG_DIR", "Where labform keeps its own files. The default is labform in XDG_CONFIG_HOME or ~/.config"),
    ("LABFORM_DEBIAN_IMAGES", "A mirror of https://cloud.debian.org/images/cloud/trixie, for init"),
    ("LABFORM_PROVIDERS_DIR", "The default of --from: a directory with the providers' release files"),
    ("LABFORM_LOG_FORMAT", "The default of --log-format"),
    #[cfg(feature = "sandbox")]
    ("KUBEBUILDER_ASSETS", "A directory with the sandbox's kube-apiserver and etcd. Else they are on PATH, or fetched"),
    #[cfg(feature = "sandbox")]
    ("LABFORM_CRDS", "Directories of CRDs for the sandbox, separated by colons"),
    ("NO_COLOR", "Turns colour off, as a pipe does"),
];

pub const STATUSES: [(Exit, &str); 4] = [
    (Exit::Done, "Done"),
    (Exit::Failed, "Failure, including bad usage and a plan with errors"),
    (Exit::ChangesPending, "Changes are pending. Only under plan --exit-code"),
    (
        Exit::Unfinished,
        "apply, up or replace met no error, but left steps held or waiting; or a restore left a cluster paused",
    ),
];

const EXAMPLES: [(&str, &str); 5] = [
    ("labform doctor", "See what is missing, and the command that mends it"),
    ("labform init > lab.yaml", "Write a first manifest"),
    ("labform plan --against HEAD", "See what the edits since the last commit would do, with no cluster"),
    ("labform apply", "Show the plan, ask, and carry it out"),
    ("labform watch --git git@git.example.org:home/lab.git", "Converge on every push"),
];

pub fn run() -> Result<Exit, Failure> {
    output::print(&page()?)?;
    Ok(Exit::Done)
}

fn page() -> io::Result<String> {
    let program = Cli::command().long_about(DESCRIPTION).override_usage("labform COMMAND [OPTIONS]");
    let man = Man::new(program.clone().mut_args(plain)).title("LABFORM").date("\"\"").manual("User Commands");
    let mut page = section(|to| man.render_title(to))?;
    page += &section(|to| man.render_name_section(to))?;
    page += &section(|to| man.render_synopsis_section(to))?;
    page += &section(|to| man.render_description_section(to))?;
    page += &section(|to| man.render_options_section(to))?;
    page += ".SH COMMANDS\n";
    for command in program.get_subcommands() {
        if !command.has_subcommands() {
            page += &subsection("labform", command)?;
        }
        for inner in command.get_subcommands() {
            page += &subsection(&format!("labform {}", command.get_name()), inner)?;
        }
    }
    page += &definitions("ENVIRONMENT", VARIABLES.iter().copied())?;
    page += &definitions("EXIT STATUS", STATUSES.map(|(exit, meaning)| (exit as u8, meaning)))?;
    page += &definitions("EXAMPLES", EXAMPLES)?;
    // A hyphen at the end of a line would read as part of a flag or a variable.
    Ok(format!("{}{}", Roff::new().render(), page.replacen(".SH", ".nh\n.ad l\n.SH", 1)))
}

fn subsection(parent: &str, command: &Command) -> io::Result<String> {
    let mut command =
        command.clone().bin_name(format!("{parent} {}", command.get_name())).disable_help_flag(true).mut_args(plain);
    let usage = command.render_usage().to_string();
    let mut roff = Roff::new();
    roff.control("SS", [usage.trim_start_matches("Usage: ")]);
    roff.text([roman(format!("{}.", command.get_about().unwrap_or_default()))]);
    for alias in command.get_visible_aliases() {
        roff.text([roman("Also called "), bold(alias), roman(".")]);
    }
    let options = section(|to| Man::new(command).render_options_section(to))?;
    Ok(section(|to| roff.to_writer(to))? + options.trim_start_matches(".SH OPTIONS\n"))
}

/// Drops the argument's heading and puts its choices in its help text. As a list they take two lines each.
fn plain(arg: Arg) -> Arg {
    let choices = arg.get_possible_values();
    let arg = arg.help_heading(Resettable::Reset);
    if !arg.get_action().takes_values() || choices.is_empty() || choices.iter().any(|one| one.get_help().is_some()) {
        return arg;
    }
    let names: Vec<_> = choices.iter().map(|one| one.get_name()).collect();
    let help = format!("{}: {}", arg.get_help().unwrap_or_default(), names.join(", "));
    arg.help(help).hide_possible_values(true)
}

fn definitions(heading: &str, entries: impl IntoIterator<Item = (impl ToString, &'static str)>) -> io::Result<String> {
    let mut roff = Roff::new();
    roff.control("SH", [heading]);
    for (term, meaning) in entries {
        roff.control("TP", []).text([bold(term.to_string())]).text([roman(meaning)]);
    }
    section(|to| roff.to_writer(to))
}

/// Without the preamble that each would repeat.
fn section(render: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<String> {
    let mut roff = Vec::new();
    render(&mut roff)?;
    Ok(String::from_utf8_lossy(&roff).replacen(&Roff::new().render(), "", 1))
}
