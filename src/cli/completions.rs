//! Generates shell completions, the man page and `docs/commands.md` from the command line's definition.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::globals::Globals;
use super::terminal::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  cudaimg completions bash > ~/.local/share/bash-completion/completions/cudaimg
  cudaimg completions man | man -l -")]
pub struct Args {
    /// The shell to complete for, or `man` for the manual page
    #[arg(value_name = "SHELL", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Bash,
    Elvish,
    Fish,
    Powershell,
    Zsh,
    Man,
}

pub fn run(args: Args, globals: &Globals, cli: Command) -> Result<()> {
    let text = match args.format {
        Format::Bash => script(Shell::Bash, cli),
        Format::Elvish => script(Shell::Elvish, cli),
        Format::Fish => script(Shell::Fish, cli),
        Format::Powershell => script(Shell::PowerShell, cli),
        Format::Zsh => script(Shell::Zsh, cli),
        Format::Man => man_page(&cli),
    }?;
    if globals.json { print_json(&serde_json::json!({ "text": text })) } else { print(text.trim_end()) }
}

fn script(shell: Shell, mut cli: Command) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, env!("CARGO_PKG_NAME"), &mut script);
    Ok(String::from_utf8(script)?)
}

/// Renders one page for all commands, so the global options appear only once.
fn man_page(cli: &Command) -> Result<String> {
    let top = Man::new(cli.clone().disable_help_subcommand(true));
    let mut page = Vec::new();
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for (name, command) in commands_below(env!("CARGO_PKG_NAME"), cli) {
        let has_options = command.get_arguments().next().is_some();
        let man = Man::new(command.bin_name(&name).disable_help_flag(true));
        let mut sections = Vec::new();
        man.render_description_section(&mut sections)?;
        man.render_synopsis_section(&mut sections)?;
        if has_options {
            man.render_options_section(&mut sections)?;
        }
        let sections = String::from_utf8(sections)?.replace("\n.SH ", "\n.SS ");
        page += &format!(".SH \"{}\"\n{sections}", name.to_uppercase());
    }
    Ok(format!("{page}.SH \"EXIT STATUS\"\n{EXIT_STATUS}\n"))
}

const EXIT_STATUS: &str = "The status is 0 when done, 1 on failure, 2 on wrong usage, and 3 when the machine lacks a runner or a GPU.";

/// Every subcommand at any depth, with its full name, such as `cudaimg cache prune`.
fn commands_below(name: &str, parent: &Command) -> Vec<(String, Command)> {
    let with_children = |command: &Command| {
        let name = format!("{name} {}", command.get_name());
        let children = commands_below(&name, command);
        std::iter::once((name, command.clone())).chain(children)
    };
    parent.get_subcommands().filter(|command| !command.is_hide_set()).flat_map(with_children).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use clap::{Arg, CommandFactory};
    use itertools::Itertools;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn the_command_reference_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
        if std::env::var_os("CUDAIMG_UPDATE_DOCS").is_some() {
            std::fs::write(path, reference()).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).is_ok_and(|page| page == reference()),
            "docs/commands.md is stale; regenerate it with `CUDAIMG_UPDATE_DOCS=1 cargo test --lib command_reference`"
        );
    }

    /// An option that several commands take is described once, under the names of those commands.
    fn reference() -> String {
        let commands = commands_below("cudaimg", &Cli::command());
        let commands_by_row = commands
            .iter()
            .flat_map(|(_, command)| {
                arguments(command).into_iter().map(|arg| (row(&arg), command.get_name()))
            })
            .into_group_map();
        let heading_if_shared = |option: &Arg| {
            let names = &commands_by_row[&row(option)];
            (names.len() > 1 && !option.is_positional()).then(|| format!("Options of {}", names.join(", ")))
        };
        let mut shared = BTreeMap::new();
        let mut sections = String::new();
        for (name, command) in &commands {
            let groups = arguments(command).into_iter().into_group_map_by(heading_if_shared);
            let mut groups = BTreeMap::from_iter(groups);
            let own = groups.remove(&None).unwrap_or_default();
            let mut links = Vec::new();
            for (heading, options) in groups {
                let heading = heading.expect("the command's own arguments were removed");
                let names = options.iter().filter_map(Arg::get_long).map(|long| format!("`--{long}`"));
                links.push(link(&names.format(", ").to_string(), &heading));
                shared.insert(heading, options);
            }
            sections += &section(name, command, &own, &links);
        }
        format!(
            "# Commands\n\n<!-- Generated: CUDAIMG_UPDATE_DOCS=1 cargo test --lib command_reference -->\n\n\
             Results go to stdout and progress to stderr. {EXIT_STATUS}\n\n\
             The commands are {}.\n\n## Global options\n{}{sections}{}",
            Cli::command()
                .get_subcommands()
                .filter(|command| !command.is_hide_set())
                .map(|command| link(command.get_name(), &format!("cudaimg {}", command.get_name())))
                .join(", "),
            table(&arguments(&Cli::command())),
            shared.iter().map(|(heading, options)| format!("\n## {heading}\n{}", table(options))).join("")
        )
    }

    fn section(name: &str, command: &Command, own: &[Arg], shared: &[String]) -> String {
        let usage = command.clone().bin_name(name).render_usage().to_string().replace("Usage: ", "");
        let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
        let shared = match shared {
            [] => String::new(),
            links => format!("\nIt also takes {}.\n", links.join(", ")),
        };
        let after = command.get_after_help().map(|text| format!("\n```\n{text}\n```\n")).unwrap_or_default();
        format!("\n## {name}\n\n{about}\n\n`{usage}`\n{}{shared}{after}", table(own))
    }

    fn link(text: &str, heading: &str) -> String {
        format!("[{text}](#{})", heading.to_lowercase().replace(',', "").replace(' ', "-"))
    }

    fn arguments(command: &Command) -> Vec<Arg> {
        let mut command = command.clone().disable_help_flag(true).disable_version_flag(true);
        command.build();
        command.get_arguments().filter(|argument| !argument.is_hide_set()).cloned().collect()
    }

    fn table(arguments: &[Arg]) -> String {
        match arguments {
            [] => String::new(),
            _ => format!("\n| Argument | Meaning |\n|---|---|\n{}", arguments.iter().map(row).join("")),
        }
    }

    fn row(argument: &Arg) -> String {
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let mut notes = vec![cell(argument.get_long_help().or(argument.get_help()))];
        if argument.get_action().takes_values() {
            let values = argument.get_possible_values();
            let values = values.iter().map(|value| format!("`{}`", value.get_name())).join(", ");
            notes.extend((!values.is_empty()).then(|| format!("[one of: {values}]")));
            notes.extend(
                argument.get_default_values().iter().map(|value| format!("[default: {}]", value.display())),
            );
        }
        notes.extend(argument.get_env().map(|name| format!("[variable: `{}`]", name.display())));
        format!("| `{short}{}` | {} |\n", cell(Some(argument)), notes.join(" "))
    }

    fn cell(text: Option<impl ToString>) -> String {
        text.map(|text| text.to_string().split_whitespace().join(" ").replace('|', "\\|")).unwrap_or_default()
    }
}
