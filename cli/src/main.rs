//! The `towline` command. Most subcommands live in the module of their name.

mod arguments;
mod browse;
mod catalog;
mod certificates;
mod cluster;
mod completion;
mod examples;
mod finish_deletions;
mod guest;
mod hand_back;
mod nodepool;
mod operate;
mod output;
mod progress;
#[cfg(test)]
mod reference;
mod resolve;
mod run;
mod services;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::{Format, eprint_line, print};

/// Delivers operators and node configuration to one Kubernetes cluster, or to a fleet.
#[derive(Parser)]
#[command(name = "towline", version, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operate(operate::Command),
    /// Find packages in a cluster's catalogs, in a catalog folder or in a catalog image
    Search(browse::search::Args),
    /// Show a package's channels, versions, install modes, dependencies and deprecations
    Info(browse::info::Args),
    /// Render NodePool configuration, and see what would replace machines
    #[command(subcommand)]
    Nodepool(nodepool::Command),
    /// Show what Subscriptions would install next from a catalog, without a cluster
    Resolve(resolve::Args),
    /// Run the four services in one process, in place of OLM's catalog-operator
    Run(Box<run::Args>),
    /// List the Guests, and hand a HostedCluster over to Towline or back to OLM
    #[command(subcommand)]
    Guest(guest::Command),
    /// Prepare a cluster for OLM's catalog-operator, by removing the plans that it cannot read
    HandBack(hand_back::Args),
    /// Clean up after deleted CSVs, where neither Towline nor olm-operator runs to do so
    FinishDeletions(finish_deletions::Args),
    /// Make or renew the certificates of a Helm release's services, where they are missing or due
    RenewCertificates(certificates::Args),
    /// Print Towline's CRDs as YAML
    Crds {
        /// Print OLM's instead, for a cluster that has never had OLM
        #[arg(long)]
        olm: bool,
    },
    /// Render, validate, serve and draw operator catalogs
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// Print this program's version
    Version {
        /// The format
        #[arg(short, long, value_enum, default_value = "text")]
        output: Format,
    },
    /// Print a shell's completion script
    #[command(visible_alias = "completion")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    completion::answer_shell();
    let mut command = examples::added_to(Cli::command());
    let arguments = arguments::with_global_flags_last(&command, std::env::args_os());
    if arguments.first().is_some_and(|program| Path::new(program).ends_with("kubectl-towline")) {
        command = command.bin_name("kubectl towline");
    }
    let cli = Cli::from_arg_matches(&command.get_matches_from(arguments))
        .unwrap_or_else(|error| error.exit());
    let outcome: anyhow::Result<ExitCode> = match cli.command {
        Command::Version { output } => version(output),
        Command::Operate(command) => operate::run(command),
        Command::Search(args) => browse::search::run(&args),
        Command::Info(args) => browse::info::run(&args),
        Command::Nodepool(command) => nodepool::run(command),
        Command::Resolve(args) => resolve::run(args),
        Command::Run(args) => run::run(*args),
        Command::Guest(command) => guest::run(command),
        Command::HandBack(args) => hand_back::run(&args),
        Command::FinishDeletions(args) => finish_deletions::run(&args),
        Command::RenewCertificates(args) => certificates::run(&args),
        Command::Crds { olm: false } => print_yaml(&towline_kube_types::v1alpha1::crds()),
        Command::Crds { olm: true } => print_yaml(&towline_kube_types::olm::crds()),
        Command::Catalog(command) => catalog::run(command),
        Command::Completions { shell } => completion::print_script(shell),
    };
    outcome.unwrap_or_else(|error| {
        eprint_line!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn version(format: Format) -> anyhow::Result<ExitCode> {
    let version = env!("CARGO_PKG_VERSION");
    print(
        &format
            .render(&serde_json::json!({"version": version}), || format!("towline {version}\n"))?,
    )?;
    Ok(ExitCode::SUCCESS)
}

fn print_yaml(objects: &[impl serde::Serialize]) -> anyhow::Result<ExitCode> {
    for object in objects {
        print(&format!("---\n{}", serde_saphyr::to_string(object)?))?;
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_timeout_refuses_a_negative_duration() {
        for command in [
            "approve a",
            "guest adopt a",
            "guest release a",
            "install a",
            "rollback a",
            "uninstall a",
            "rollout resume a",
            "rollout status --wait",
        ] {
            let refusal = |flag: &str| {
                let line = format!("towline {command} {flag}");
                Cli::try_parse_from(line.split(' ')).err().map(|error| error.to_string())
            };
            assert_eq!(refusal("--timeout 1h30m"), None, "{command}");
            for flag in ["--timeout -5m", "--timeout=-5m"] {
                let refusal = refusal(flag).unwrap();
                assert!(
                    refusal.contains(r#""-5m" is not a duration of up to a year"#),
                    "{refusal}"
                );
            }
        }
    }
}
