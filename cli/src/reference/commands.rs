//! The reference of the command line.

use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};

use super::{assert_page_ends_with, code_list, prose, table};

fn row(argument: &Arg) -> [String; 2] {
    let short = argument.get_short().map(|short| format!("-{short}"));
    let long = argument.get_long().is_some().then(|| argument.to_string());
    let names =
        short.into_iter().chain(long).chain(argument.is_positional().then(|| argument.to_string()));
    let help = argument.get_help().unwrap_or_else(|| panic!("{argument} has no help"));
    let mut meaning = format!(
        "{}.",
        help.to_string().replace(" [default: ", ". Default: ").trim_end_matches(']')
    );
    if argument.get_action().takes_values() {
        let values: Vec<_> = argument
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        if !values.is_empty() {
            write!(meaning, " One of {}.", code_list(values)).unwrap();
        }
        if let [default] = argument.get_default_values() {
            write!(meaning, " Default: `{}`.", default.display()).unwrap();
        }
    }
    if let Some(variable) = argument.get_env() {
        write!(meaning, " Also read from `{}`.", variable.display()).unwrap();
    }
    [code_list(names), meaning]
}

/// `common` are the rows that the page gives once, so that each command need only name those flags.
fn section(command: &Command, common: &[[String; 2]]) -> String {
    if command.has_subcommands() {
        let own = command.get_subcommands().filter(|own| own.get_name() != "help");
        return own.map(|own| section(own, common)).collect();
    }
    let arguments = command.get_arguments().filter(|argument| {
        !argument.is_hide_set() && !["help", "version"].contains(&argument.get_id().as_str())
    });
    let (shared, mut own): (Vec<_>, Vec<_>) =
        arguments.partition(|argument| common.contains(&row(argument)));
    own.sort_by_key(|argument| !argument.is_positional());
    let examples = command.get_after_help().unwrap().to_string();
    let examples = examples.lines().skip(1).map(str::trim).filter(|line| !line.is_empty());
    let mut text = format!(
        "\n## {}\n\n{}.\n\n```sh\n{}\n```\n",
        command.get_bin_name().unwrap(),
        prose(&command.get_about().unwrap().to_string()),
        examples.collect::<Vec<_>>().join("\n")
    );
    if !own.is_empty() {
        text += &table(["Argument", "Meaning"], own.into_iter().map(row));
    }
    if !shared.is_empty() {
        let flags = shared.iter().map(|flag| format!("--{}", flag.get_long().unwrap()));
        writeln!(text, "\nCommon flags: {}.", code_list(flags)).unwrap();
    }
    text
}

#[test]
fn commands() {
    let mut program = crate::examples::added_to(crate::Cli::command());
    program.build();
    let of_explain = program.find_subcommand("explain").unwrap().get_arguments();
    let is_common = |flag: &&Arg| {
        !["subscription", "guest", "help", "version"].contains(&flag.get_id().as_str())
    };
    let common: Vec<_> = of_explain.filter(is_common).map(row).collect();
    let text = "\n## Common flags\n".to_owned()
        + &table(["Flag", "Meaning"], common.clone())
        + &section(&program, &common);
    assert_page_ends_with("commands.md", &text);
}
