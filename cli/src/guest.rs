//! `towline guest adopt` and `release`: the handover of OLM's parts in a HostedCluster, and the way back.

mod adopt;
mod hosted_cluster;
mod parts;
mod release;

use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use towline_server::settings::parse_duration;

use self::hosted_cluster::HostedCluster;
use self::parts::{Part, Parts};
use crate::cluster::block_on;
use crate::operate::guests;
use crate::services::ServiceFlags;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the Guests of a fleet, and how many of their Subscriptions are healthy
    List(guests::Args),
    /// Check a HostedCluster beside OLM and, if all is well, take OLM's place in it
    Adopt {
        /// The parts of OLM to take over, besides those that Towline has already [default: catalog-operator]
        #[arg(long, value_name = "PART", value_delimiter = ',')]
        only: Vec<Part>,
        /// Take over every part, so that no OLM pod is left
        #[arg(long, conflicts_with = "only")]
        all: bool,
        /// Also run its operators, in place of olm-operator
        #[arg(long, conflicts_with_all = ["only", "all"])]
        run_operators: bool,
        #[command(flatten)]
        args: Args,
    },
    /// Give a HostedCluster back to OLM
    Release {
        /// The parts to give back [default: all]
        #[arg(long, value_name = "PART", value_delimiter = ',')]
        only: Vec<Part>,
        #[command(flatten)]
        args: Args,
    },
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The HostedCluster
    name: String,
    /// Go on although the checks fail
    #[arg(long)]
    force: bool,
    /// How long to wait for each step
    #[arg(long, default_value = "2m", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Duration,
    #[command(flatten)]
    services: ServiceFlags,
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    block_on(async {
        match command {
            Command::List(args) => return guests::run(args).await,
            Command::Adopt { only, all, run_operators, args } => {
                let mut parts =
                    Parts::from_iter(if all { Part::value_variants().into() } else { only });
                parts.extend(parts.is_empty().then_some(Part::CatalogOperator));
                parts.extend(run_operators.then_some(Part::OlmOperator));
                adopt::run(&HostedCluster::of(args).await?, parts, all).await?
            }
            Command::Release { only, args } => {
                release::run(&HostedCluster::of(args).await?, Parts::from_iter(only)).await?
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
