//! `docs/reference/flags.md`, from what clap and the man page are given.

use clap::{Arg, Command, CommandFactory};

use super::{code_list, table};
use crate::cli::{Cli, man};

pub fn page() -> String {
    let program = Cli::command();
    let commands: Vec<_> = program.get_subcommands().flat_map(|command| leaves("", command)).collect();
    let about = |(name, command): &(String, &Command)| {
        [format!("[`{name}`](#{})", name.replace(' ', "-")), command.get_about().unwrap().to_string()]
    };
    let mut page = table(["Command", "Does"], commands.iter().map(about));
    page += &format!("\n## Flags of every command\n{}", flags(program.get_arguments()));
    let connection = program.find_subcommand("plan").unwrap().get_arguments().filter(|arg| is_connection(arg));
    let connection: Vec<_> = connection.collect();
    page += &format!("\n## Connection flags\n{}", flags(connection.iter().copied()));
    for (name, command) in &commands {
        let mut named = (*command).clone().bin_name(format!("labform {name}")).disable_help_flag(true);
        page += &format!("\n## {name}\n\n    {}\n", named.render_usage().to_string().trim_start_matches("Usage: "));
        for alias in command.get_visible_aliases() {
            page += &format!("\nIt is also called `{alias}`.\n");
        }
        let connects = connection.iter().all(|shared| command.get_arguments().any(|arg| arg == *shared));
        let own = command.get_arguments().filter(|arg| !(arg.is_hide_set() || connects && connection.contains(arg)));
        let own: Vec<_> = own.collect();
        if !own.is_empty() {
            page += &flags(own);
        }
        if connects {
            page += "\nIt also takes the [connection flags](#connection-flags).\n";
        }
    }
    let variables = man::VARIABLES.iter().map(|(name, meaning)| [format!("`{name}`"), (*meaning).to_owned()]);
    page += &format!("\n## Variables\n{}", table(["Variable", "Meaning"], variables));
    let statuses = man::STATUSES.map(|(exit, meaning)| [(exit as u8).to_string(), meaning.to_owned()]);
    page + &format!("\n## Exit status\n{}", table(["Status", "Meaning"], statuses))
}

fn is_connection(arg: &Arg) -> bool {
    arg.get_long().is_some_and(|long| long == "context" || long.starts_with("proxmox-"))
}

/// The commands that can be run, with their whole names.
fn leaves<'a>(parent: &str, command: &'a Command) -> Vec<(String, &'a Command)> {
    let name = format!("{parent}{}", command.get_name());
    if !command.has_subcommands() {
        return vec![(name, command)];
    }
    command.get_subcommands().flat_map(|inner| leaves(&format!("{name} "), inner)).collect()
}

fn flags<'a>(args: impl IntoIterator<Item = &'a Arg>) -> String {
    table(["Argument", "Meaning"], args.into_iter().map(|arg| [spelling(arg), meaning(arg)]))
}

fn spelling(arg: &Arg) -> String {
    let value = arg.get_value_names().filter(|_| arg.get_action().takes_values()).map(|names| names.join(" "));
    let words =
        [arg.get_short().map(|short| format!("-{short},")), arg.get_long().map(|long| format!("--{long}")), value];
    format!("`{}`", words.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn meaning(arg: &Arg) -> String {
    let mut text = arg.get_help().unwrap_or_default().to_string().replace(" [default: ", ". Default: ");
    if text.contains(". Default: ") {
        text = text.trim_end_matches(']').to_owned();
    }
    if !arg.get_action().takes_values() {
        return text;
    }
    let choices = arg.get_possible_values();
    if choices.iter().any(|choice| choice.get_help().is_some()) {
        text.extend(choices.iter().map(|it| format!(". `{}`: {}", it.get_name(), it.get_help().unwrap_or_default())));
    } else if !choices.is_empty() {
        text += &format!(": {}", code_list(choices.iter().map(|choice| choice.get_name())));
    }
    text.extend(arg.get_default_values().iter().map(|default| format!(". Default: `{}`", default.display())));
    text
}
