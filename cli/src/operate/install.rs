//! `towline install`.

mod fleet;
mod spec;

use std::process::ExitCode;

use anyhow::ensure;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::json;
use towline_fleet::LOCAL;
use towline_fleet_subscription::Desired;

use super::operators::{State, in_namespace};
use super::parse_selector;
use super::wait::{Seen, WaitFlags};
use crate::output::{FormatFlag, with_progress};
use crate::services::{ServiceFlags, Services};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("The operator's namespace [default: the one that it suggests, or its package's name]")))]
pub(crate) struct Args {
    #[command(flatten)]
    choices: spec::Choices,
    /// Say what would be made, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitFlags,
    /// Install it in the Guests with these labels, now and later, by making a FleetSubscription
    #[arg(long, short = 'l', group = "guests", value_parser = parse_selector, help_heading = "Fleet")]
    selector: Option<LabelSelector>,
    /// Like -l, for every Guest
    #[arg(long, group = "guests", help_heading = "Fleet")]
    all_guests: bool,
    #[command(flatten)]
    fleet: fleet::Flags,
    #[command(flatten)]
    services: ServiceFlags,
    #[command(flatten)]
    format: FormatFlag,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let services = Services::find(&args.services).await?;
    let names_guests = args.selector.is_some() || args.all_guests;
    if services.installation.fleet {
        ensure!(
            names_guests,
            "Towline manages a fleet here; choose the Guests with -l or --all-guests"
        );
        return fleet::install(&services, &args).await;
    }
    ensure!(!names_guests, "Towline manages one cluster here; leave out -l and --all-guests");
    let Args { choices, dry_run, wait, format, .. } = &args;
    let spec = choices.spec(&services, LOCAL, args.services.cluster.namespace());
    let desired = Desired::new(None, &with_progress("Reading the catalogs", spec).await?, None, "");
    let (namespace, package) = (&desired.namespace.name, &desired.package);
    let written = install_plan_executor::install(&services.client, &desired, *dry_run).await?;
    for write in &written {
        format.say_done(write, *dry_run)?;
    }
    if written.is_empty() {
        format.say(&format!("Namespace {namespace} has a Subscription to {package} already."))?;
    }
    let look = async || {
        let operators = in_namespace(&args.services, LOCAL, namespace).await?;
        Ok(
            match operators
                .into_iter()
                .find(|own| own.package == *package && !own.subscription.is_empty())
            {
                None => Seen::Waiting("Towline has not seen the Subscription".to_owned()),
                Some(own) if own.runs() => Seen::Succeeded(own.installed_csv),
                Some(own) if own.state == State::Failed => Seen::Failed(own.standing()),
                Some(own) => Seen::Waiting(own.standing()),
            },
        )
    };
    let ended = wait.until("Waiting for the install", look).await;
    format.conclude(&json!({"package": package, "namespace": namespace, "writes": written, "dryRun": dry_run, "succeeded": ended.as_ref().ok()}))?;
    if let Some(csv) = ended? {
        format.say(&format!("{csv} succeeded in namespace {namespace}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
