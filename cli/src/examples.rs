//! The examples at the end of each command's help.

use std::fmt::Write;

use clap::Command;

/// What each does, and its line without the program's name. A command's help shows those that begin with its name.
const EXAMPLES: &[(&str, &str)] = &[
    ("List what is broken or waiting", "status"),
    ("List everything in some guests", "status --all -l env=production"),
    ("Merge two management clusters", "status --context east --context west"),
    ("Find why an operator is not running", "explain etcd -n operators"),
    ("The same in a guest of a fleet", "explain etcd -n operators --guest acme"),
    ("Install it in this cluster", "install etcd --wait"),
    ("See what each production guest would get", "install etcd/stable -l env=production --dry-run"),
    ("See what the waiting plan would change", "diff etcd -n operators"),
    ("See what has drifted, across the fleet", "diff etcd --installed"),
    ("Approve one plan, and wait until its operator runs", "approve etcd -n operators --wait"),
    (
        "List the plans that wait in the first wave",
        "approve --all -A -l towline.dev/wave=1 --dry-run",
    ),
    ("Restore what was deleted", "repair etcd -n operators"),
    ("Check whether it can go back", "rollback etcd -n operators --dry-run"),
    ("Go back, and wait until the earlier version runs", "rollback etcd -n operators --wait"),
    ("List what would go", "uninstall etcd -n operators --dry-run"),
    (
        "Remove it with its operands and CRDs",
        "uninstall etcd -n operators --operands delete --delete-crds",
    ),
    ("Find the hop to a guest's catalogs that fails", "check --guest acme"),
    ("List who still runs an old version", "inventory -p etcd -r '<0.9.4'"),
    ("List what blocks an upgrade of OpenShift", "inventory --blocks 4.20"),
    ("Wait until the upgrades under a policy end", "rollout status etcd --wait"),
    ("Wait until every guest runs a new version", "rollout status etcd --wait --for etcd=0.9.4"),
    ("Stop a rollout by hand", "rollout pause etcd"),
    ("Go on after a pause or a halt", "rollout resume etcd"),
    ("Ban the halted version, and take the guests off it", "rollout undo production -p etcd"),
    ("List the reconciles that wait", "gate explain --guest acme"),
    ("Search the cluster's catalogs", "search database"),
    (
        "Search a catalog image, with no cluster",
        "search database --image example.com/catalog:stable",
    ),
    ("Show one channel of a package", "info etcd/stable"),
    ("Print a pool's config from a folder of manifests", "nodepool render -f manifests -o config"),
    (
        "List the machines that an edit would replace",
        "nodepool preview -f configmap.yaml -n clusters",
    ),
    (
        "The same with no cluster, from a copy of its objects",
        "nodepool preview -f configmap.yaml --against manifests",
    ),
    ("Pin every pool before HyperShift is upgraded", "nodepool pin -A"),
    ("See whether unpinning a pool would roll it", "nodepool unpin workers -n clusters --dry-run"),
    (
        "See the next step from an installed version",
        "resolve etcd --catalog catalog --installed etcd.v0.9.2",
    ),
    ("Take the place of catalog-operator", "run --namespace olm"),
    ("Take that of olm-operator too", "run --namespace olm --run-operators"),
    ("List the guests of one wave", "guest list -l towline.dev/wave=1"),
    ("Take the place of all of OLM in a hosted cluster", "guest adopt acme -n clusters --all"),
    ("Give it back to OLM", "guest release acme -n clusters"),
    ("See what would change before OLM returns", "hand-back --dry-run"),
    ("Free a namespace that waits for its CSVs", "finish-deletions -n operators"),
    ("Renew those of the Helm release towline", "renew-certificates towline -n towline"),
    ("Install or update Towline's CRDs", "crds | kubectl apply -f -"),
    ("Make a catalog from bundle folders", "catalog render bundles > catalog/catalog.json"),
    ("Check a catalog before you publish it", "catalog validate catalog"),
    ("Serve it to a CatalogSource with an address", "catalog serve catalog --listen 0.0.0.0:50051"),
    ("Draw one channel's upgrades", "catalog graph catalog etcd/stable"),
    ("Print it for a script", "version -o json"),
    ("Load it into this shell", "completions bash > towline.bash && . ./towline.bash"),
];

/// The commands whose first example the program's own help shows.
const FIRST_STEPS: [&str; 4] = ["search", "install", "status", "explain"];

/// Adds the examples to the program and to all its commands.
pub(crate) fn added_to(program: Command) -> Command {
    let first = FIRST_STEPS.into_iter().filter_map(|name| examples_of(name).next());
    program.after_help(section(first)).mut_subcommands(|command| add(command, ""))
}

fn add(command: Command, parent: &str) -> Command {
    let name = format!("{parent}{}", command.get_name());
    command
        .after_help(section(examples_of(&name)))
        .mut_subcommands(|command| add(command, &format!("{name} ")))
}

fn examples_of(name: &str) -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    EXAMPLES.iter().filter(move |(_, line)| {
        line.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    })
}

fn section<'e>(examples: impl Iterator<Item = &'e (&'e str, &'e str)>) -> String {
    examples.fold("Examples:".to_owned(), |mut text, (purpose, line)| {
        _ = write!(text, "\n  # {purpose}\n  towline {line}\n");
        text
    })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Cli;

    #[test]
    fn every_example_is_a_valid_command() {
        for (_, line) in EXAMPLES {
            let words = line
                .split(' ')
                .take_while(|word| !["|", ">"].contains(word))
                .map(|word| word.trim_matches('\''));
            assert_eq!(
                Cli::try_parse_from(["towline"].into_iter().chain(words))
                    .err()
                    .map(|error| error.to_string()),
                None
            );
        }
    }

    #[test]
    fn every_help_has_an_example_and_fits_its_terminal() {
        fn helps(command: &mut Command, width: usize) -> String {
            let [short, long] =
                [command.render_help(), command.render_long_help()].map(|help| help.to_string());
            for help in [&short, &long] {
                assert!(help.contains("\nExamples:\n  # "), "{help}");
                // The parser never wraps a usage line.
                let is_long =
                    |line: &&str| line.chars().count() > width && !line.starts_with("Usage:");
                assert_eq!(help.lines().find(is_long), None, "{help}");
            }
            let own = format!("=== {}\n{short}\n", command.get_display_name().unwrap_or("towline"));
            let others = command.get_subcommands_mut().filter(|own| own.get_name() != "help");
            others.fold(own, |text, other| text + &helps(other, width))
        }
        for width in [80, 160] {
            let mut program = added_to(Cli::command()).term_width(width);
            program.build();
            expect_test::expect_file![format!("../snapshots/help-{width}.txt")]
                .assert_eq(&helps(&mut program, width));
        }
    }
}
