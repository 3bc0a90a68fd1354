//! Completion in a shell. Its script runs `towline` for each key press, so that a cluster's names complete too.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Arg, Command, CommandFactory, Parser};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell};
use kube::ResourceExt;

use crate::arguments::{GLOBAL_FLAGS, is_global_with_value};
use crate::browse::package_names;
use crate::cluster::{HOSTED_CLUSTER, block_on, object_names};
use crate::operate::operators::in_namespace;
use crate::output::print;
use crate::services::{ServiceFlags, Services};

/// The script sets this variable when it asks.
const VARIABLE: &str = "_TOWLINE_COMPLETE";
/// A cluster that does not answer must not hang the shell.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// What an argument names.
#[derive(Clone, Copy)]
enum Names {
    Contexts,
    Namespaces,
    Guests,
    Subscriptions,
    Packages,
    Policies,
    HostedClusters,
    NodePools,
}

/// The flags on the line that say where to look.
#[derive(Parser)]
#[command(args_override_self = true, ignore_errors = true)]
struct Typed {
    #[arg(long, short)]
    guest: Option<String>,
    #[arg(long, short)]
    output: Option<String>,
    #[command(flatten)]
    services: ServiceFlags,
}

pub(crate) fn print_script(shell: Shell) -> anyhow::Result<ExitCode> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells.completer(&shell.to_string()).context("that shell is not supported")?;
    completer.write_registration(VARIABLE, "towline", "towline", "towline", &mut script)?;
    print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// If a shell is asking, this prints the candidates and exits.
pub(crate) fn answer_shell() {
    CompleteEnv::with_factory(|| with_names(crate::Cli::command())).var(VARIABLE).complete();
}

fn with_names(command: Command) -> Command {
    if command.has_subcommands() {
        // The global flags may come before a command, and their values must not be taken for its name.
        let flags = Typed::command();
        let flags = flags
            .get_arguments()
            .map(|flag| with_candidates(flag.clone().global(false).hide(true), ""));
        return command.args(flags).mut_subcommands(with_names);
    }
    let name = command.get_name().to_owned();
    command.mut_args(|argument| with_candidates(argument, &name))
}

fn with_candidates(argument: Arg, command: &str) -> Arg {
    let names = match (argument.get_id().as_str(), command) {
        ("context", _) => Names::Contexts,
        ("namespace", _) => Names::Namespaces,
        ("guest", _) => Names::Guests,
        ("subscription", _) | ("names", "approve") => Names::Subscriptions,
        ("package", _) => Names::Packages,
        ("policy", _) => Names::Policies,
        ("name", "adopt" | "release") => Names::HostedClusters,
        ("names", "pin" | "unpin") => Names::NodePools,
        _ => return argument,
    };
    argument.add(ArgValueCandidates::new(move || {
        let look = async {
            tokio::time::timeout(TIME_LIMIT, names.list(typed(std::env::args_os()))).await?
        };
        let mut found = block_on(look).unwrap_or_default();
        // A tenant chooses some of these, and a shell would expand any other character.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._/:@".contains(c);
        found.retain(|name| !name.is_empty() && name.chars().all(is_plain));
        found.sort();
        found.dedup();
        found.into_iter().map(CompletionCandidate::new).collect()
    }))
}

fn typed(line: impl Iterator<Item = OsString>) -> Typed {
    // Bash makes a word of each = and :, which the name of a context may have.
    let (mut words, mut joins) = (Vec::<String>::new(), false);
    for word in line.map(|word| word.to_string_lossy().into_owned()) {
        let is_break = word == "=" || word == ":";
        match words.last_mut().filter(|_| joins || is_break) {
            Some(last) => last.push_str(&word),
            None => words.push(word),
        }
        joins = is_break;
    }
    let (mut words, mut flags) = (words.into_iter(), vec!["towline".to_owned()]);
    while let Some(word) = words.next() {
        if GLOBAL_FLAGS.contains(&&*word) {
            flags.extend(words.next().map(|value| format!("{word}={value}")));
        } else if is_global_with_value(&word) {
            flags.push(word);
        }
    }
    // A shell expands ~ only when it runs the line.
    let home = std::env::home_dir().unwrap_or_default();
    Typed::parse_from(
        flags.iter().map(|flag| flag.replace("=~/", &format!("={}/", home.display()))),
    )
}

impl Names {
    async fn list(
        self,
        Typed { guest, services: flags, .. }: Typed,
    ) -> anyhow::Result<Vec<String>> {
        let of_kind = async |kind, is_namespaced: bool| {
            let client = flags.cluster.client().await?;
            object_names(&client, kind, is_namespaced.then_some(client.default_namespace())).await
        };
        match self {
            Self::Contexts => flags.cluster.known_contexts(),
            // Beside --guest, -n means a namespace inside the guest, and Towline lists none.
            Self::Namespaces if guest.is_some() => Ok(Vec::new()),
            Self::Namespaces => of_kind(("", "v1", "Namespace"), false).await,
            Self::Policies => of_kind(("towline.dev", "v1alpha1", "UpgradePolicy"), false).await,
            Self::HostedClusters => of_kind(HOSTED_CLUSTER, true).await,
            Self::NodePools => {
                of_kind((HOSTED_CLUSTER.0, HOSTED_CLUSTER.1, "NodePool"), true).await
            }
            Self::Guests => {
                let guests = Services::find(&flags).await?.guests(None).await?;
                Ok(guests.into_iter().flat_map(|(id, guest)| [guest.name_any(), id]).collect())
            }
            Self::Subscriptions | Self::Packages => {
                let services = Services::find(&flags).await?;
                // Without --guest, one guest stands for a fleet, whose guests mostly run the same operators.
                let first = if guest.is_none() {
                    services.guests(None).await?.into_iter().next()
                } else {
                    None
                };
                let guest = match first {
                    Some((id, _)) => id,
                    None => services.guest(guest.as_deref()).await?,
                };
                if matches!(self, Self::Packages) {
                    return Ok(package_names(
                        &services,
                        &guest,
                        flags.cluster.namespace().unwrap_or_default(),
                    )
                    .await);
                }
                let operators =
                    in_namespace(&flags, &guest, services.client.default_namespace()).await?;
                Ok(operators.into_iter().map(|operator| operator.subscription).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_on_a_line_are_found_however_the_shell_splits_it() {
        for (line, guest, namespace) in [
            ("explain -n apps --wait -g acme", Some("acme"), Some("apps")),
            ("-napps explain --guest = a : b", Some("a:b"), Some("apps")),
            ("explain --namespace=old -n new -g", None, Some("new")),
        ] {
            let found = typed(line.split(' ').map(OsString::from));
            assert_eq!(
                (found.guest.as_deref(), found.services.cluster.namespace()),
                (guest, namespace),
                "{line}"
            );
        }
    }
}
