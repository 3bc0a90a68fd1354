//! Lets the flags that kubectl takes anywhere stand before a command too.
//!
//! They are not global to the parser, because not every command has each, and some give them a meaning of their own.

use std::ffi::OsString;

/// Each takes a value.
pub(crate) const GLOBAL_FLAGS: [&str; 9] = [
    "--kubeconfig",
    "--context",
    "--towline-namespace",
    "--namespace",
    "-n",
    "--guest",
    "-g",
    "--output",
    "-o",
];

/// Whether one word has both a global flag and its value.
pub(crate) fn is_global_with_value(word: &str) -> bool {
    GLOBAL_FLAGS.into_iter().any(|flag| {
        word.strip_prefix(flag)
            .is_some_and(|value| value.starts_with('=') || !flag.starts_with("--"))
    })
}

/// Moves those that come before the last word of the command's name to just after it.
pub(crate) fn with_global_flags_last(
    mut command: &clap::Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Vec<OsString> {
    let mut rest = arguments.into_iter().peekable();
    let (mut words, mut flags) = (Vec::from_iter(rest.next()), Vec::new());
    while let Some(word) = rest
        .peek()
        .filter(|_| command.has_subcommands())
        .map(|word| word.to_string_lossy().into_owned())
    {
        if GLOBAL_FLAGS.contains(&&*word) {
            flags.extend(rest.by_ref().take(2));
        } else if is_global_with_value(&word) {
            flags.extend(rest.next());
        } else if let Some(subcommand) = command.find_subcommand(&word) {
            command = subcommand;
            words.extend(rest.next());
        } else {
            // The parser should name the unknown word, and not a flag before it.
            return words.into_iter().chain(rest).collect();
        }
    }
    words
        .into_iter()
        .chain(flags.into_iter().filter(|_| !command.has_subcommands()))
        .chain(rest)
        .collect()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn global_flags_may_come_before_a_command() {
        for (typed, parsed) in [
            ("-n apps status -A", "status -n apps -A"),
            ("-n status explain a", "explain -n status a"),
            ("--context=x rollout -ojson status p", "rollout status --context=x -ojson p"),
            ("explain -n apps -- -n", "explain -n apps -- -n"),
            ("-n apps stauts", "stauts"),
            ("-n apps --help", "--help"),
            ("--contexts x status", "--contexts x status"),
            ("guest -n", "guest"),
        ] {
            let typed = ["towline"].into_iter().chain(typed.split(' ')).map(OsString::from);
            assert_eq!(
                with_global_flags_last(&crate::Cli::command(), typed)[1..].join(" ".as_ref()),
                parsed
            );
        }
    }
}
