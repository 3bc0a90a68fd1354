//! The commands that ask a running Towline.

mod approve;
mod check;
mod explain;
mod gate;
mod inventory;
mod operators;
mod rollout;
mod status;

use std::process::ExitCode;

use towline_proto::v1::InventoryRequest;

use crate::cluster::block_on;
use crate::services::{ServiceFlags, Services};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List what is broken or waiting, in one cluster or across the fleet
    Status(status::Args),
    /// Say where a Subscription stands, and what it waits for
    Explain(explain::Args),
    /// Approve the InstallPlan that a Subscription waits for
    Approve(approve::Args),
    /// Test each hop from DNS and proxy to catalog and registry
    Check(check::Args),
    /// List which version of each operator runs where
    Inventory(inventory::Args),
    /// Follow, pause or resume the upgrades under an UpgradePolicy
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Ask the gate about reconciles
    #[command(subcommand)]
    Gate(gate::Command),
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    block_on(async {
        match command {
            Command::Status(args) => status::run(args).await,
            Command::Explain(args) => explain::run(args).await,
            Command::Approve(args) => approve::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Inventory(args) => inventory::run(args).await,
            Command::Rollout(command) => rollout::run(command).await,
            Command::Gate(command) => gate::run(command).await,
        }
    })
}

/// The flags that narrow a listing to one guest or namespace.
#[derive(clap::Args)]
struct Scope {
    /// Only this Guest, as NAME or NAMESPACE/NAME. -n then means a namespace inside it
    #[arg(long, short)]
    guest: Option<String>,
    /// Every namespace, whatever -n says. This is the default without -n
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    #[command(flatten)]
    services: ServiceFlags,
}

impl Scope {
    fn namespace(&self) -> Option<&str> {
        self.services.cluster.namespace().filter(|_| !self.all_namespaces)
    }

    fn covers(&self, namespace: &str) -> bool {
        self.namespace().is_none_or(|only| only == namespace)
    }

    /// Asks for the operators in scope. The executor checks the namespace of a guest that is named.
    fn inventory_request(&self, services: &Services, guest: Option<&str>) -> InventoryRequest {
        let only_one = (!services.installation.fleet).then_some(towline_fleet::LOCAL);
        InventoryRequest {
            guest: guest.or(only_one).unwrap_or_default().to_owned(),
            namespace: self.namespace().unwrap_or_default().to_owned(),
            ..InventoryRequest::default()
        }
    }

    /// Warns if `-n` matched nothing in a whole fleet, where the namespace is not checked to exist.
    fn warn_if_unmatched(&self, services: &Services, matched: bool) {
        let whole_fleet = services.installation.fleet && self.guest.is_none();
        if let Some(namespace) = self.namespace().filter(|_| whole_fleet && !matched) {
            eprintln!(
                "Nothing was found in a namespace {namespace:?} of any guest. Add --guest to check that it exists."
            );
        }
    }

    /// Finds the services, and the id of the Guest that `--guest` names.
    async fn open(&self) -> anyhow::Result<(Services, Option<String>)> {
        let services = Services::find(&self.services).await?;
        let guest = match &self.guest {
            Some(named) => Some(services.guest(Some(named)).await?),
            None => None,
        };
        Ok((services, guest))
    }
}

/// One Subscription.
#[derive(clap::Args)]
struct Target {
    /// The Subscription's name
    subscription: String,
    /// In a fleet, its Guest, as NAME or NAMESPACE/NAME. -n then means a namespace inside it
    #[arg(long, short)]
    guest: Option<String>,
    #[command(flatten)]
    services: ServiceFlags,
}

/// A guest's id for a table. Without a fleet it is empty, which hides the column.
fn guest_cell(guest: &str) -> &str {
    if guest == towline_fleet::LOCAL { "" } else { guest }
}
