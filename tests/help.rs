//! The completions and the man page, against what `--help` lists.

use std::fs;
use std::path::Path;
use std::process::Command;

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn labform(args: &[&str]) -> String {
    stdout(Command::new(env!("CARGO_BIN_EXE_labform")).args(args))
}

/// Each command with the long flags that its help lists, but for those that all commands have.
fn commands() -> Vec<(String, Vec<String>)> {
    let flags = |help: &str| -> Vec<String> {
        let lines = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let words = lines.filter_map(|line| line.split(' ').find(|word| word.starts_with("--")));
        words.map(|word| word.trim_end_matches('.').to_owned()).collect()
    };
    let help = labform(&["--help"]);
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
    let own_flags = |name| flags(&labform(&[name, "-h"])).into_iter().filter(|flag| !flags(&help).contains(flag));
    let commands: Vec<(_, Vec<_>)> = names.map(|name| (name.to_owned(), own_flags(name).collect())).collect();
    assert!(commands.contains(&("validate".into(), vec!["--file".into(), "--output".into()])), "{commands:?}");
    commands
}

/// What bash offers for the last word.
fn completed_by_bash(line: &str) -> String {
    // `compopt` works only while a terminal is completing.
    let script = r#"source <("$0" completions bash); compopt() { :; }
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        [[ $(complete -p labform) =~ -F\ ([^ ]+) ]] && "${BASH_REMATCH[1]}" labform "${@: -1}" "${@: -2:1}"
        printf '%s ' "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, env!("CARGO_BIN_EXE_labform")]).args(line.split(' '));
    stdout(bash.current_dir(env!("CARGO_MANIFEST_DIR"))).trim_end().to_owned()
}

#[test]
fn bash_completes_commands_flags_values_and_files() {
    for (line, offered) in [
        ("labform val", "validate"),
        ("labform plan --ag", "--against"),
        ("labform diff --ex", "--exit-code"),
        ("labform apply --wait ", "none steps healthy"),
        ("labform plan -f labs/on", "labs/one-node.yaml"),
    ] {
        assert_eq!(completed_by_bash(line), offered, "{line}");
    }
}

#[test]
fn each_shell_is_told_of_every_command_and_flag() {
    let commands = commands();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = labform(&["completions", shell]).replace(" -l ", " --");
        for word in commands.iter().flat_map(|(name, flags)| flags.iter().chain([name])) {
            assert!(script.contains(word), "{shell} lacks {word}");
        }
    }
}

fn man_page() -> String {
    labform(&["man"]).replace("\\-", "-")
}

#[test]
fn the_man_page_has_each_flag_under_its_command() {
    let page = man_page();
    for (name, flags) in commands() {
        let is_its = |part: &&str| part.split([' ', '"', '\n']).next() == Some(&name);
        let part = page.split(".SS \"labform ").find(is_its).unwrap_or_else(|| panic!("no part for {name}"));
        for flag in flags {
            assert!(part.contains(&format!("\\fB{flag}\\fR")), "{name} lacks {flag}");
        }
    }
    assert!(page.contains("The form of the report: text, json, markdown\n") && page.contains("healthy: Also for"));
    let headings: Vec<_> = page.lines().filter_map(|line| line.strip_prefix(".SH ")).collect();
    assert_eq!(headings.join(" "), r#"NAME SYNOPSIS DESCRIPTION OPTIONS COMMANDS ENVIRONMENT "EXIT STATUS" EXAMPLES"#);
}

#[test]
fn the_man_page_has_every_variable_of_ours_that_is_read() {
    let page = man_page();
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    let mut variables = Vec::new();
    while let Some(path) = paths.pop() {
        // The sandbox's own are listed only where it is built in, and `inspect` and `expand` read none.
        let skipped = ["tests", "man", "sandbox", "inspect", "expand"];
        if path.file_stem().is_some_and(|stem| skipped.iter().any(|name| stem == *name)) {
            continue;
        } else if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let is_variable = |word: &&str| {
            let rest = word.strip_prefix("LABFORM_").or(word.strip_prefix("PROXMOX_"));
            rest.is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_uppercase() || c == '_'))
        };
        variables.extend(fs::read_to_string(path).unwrap().split('"').filter(is_variable).map(str::to_owned));
    }
    assert!(variables.contains(&"LABFORM_WEBHOOK_SECRET".into()));
    variables.retain(|name| !page.contains(&format!("\\fB{name}\\fR")));
    assert_eq!(variables, [""; 0]);
}
