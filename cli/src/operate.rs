//! The commands that ask a running Towline.

mod approve;
mod check;
mod contexts;
mod diff;
mod explain;
mod gate;
pub(crate) mod guests;
mod install;
mod inventory;
pub(crate) mod operators;
mod repair;
mod rollback;
mod rollout;
mod status;
mod uninstall;
mod wait;

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use towline_kube_types::v1alpha1::Guest;
use towline_proto::v1::InventoryRequest;
use towline_proto::v1::lifecycle_client::LifecycleClient;
use towline_server::ServiceName;

use crate::cluster::{ClusterFlags, block_on};
use crate::output::{eprint_line, suggestion};
use crate::services::{Channel, ServiceFlags, Services, rpc_error};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List what is broken or waiting, in one cluster or across the fleet
    Status(status::Args),
    /// Say where a Subscription stands, and what it waits for
    Explain(explain::Args),
    /// Install an operator in this cluster, or in the guests that a selector chooses
    Install(Box<install::Args>),
    /// Show what a Subscription's waiting plan would change, or how its objects have drifted
    Diff(diff::Args),
    /// Approve the InstallPlan that a Subscription waits for
    Approve(approve::Args),
    /// Restore the objects of a Subscription's bundle that were deleted
    Repair(repair::Args),
    /// Return a Subscription to the version that it had before
    Rollback(rollback::Args),
    /// Remove a Subscription with its operator
    Uninstall(uninstall::Args),
    /// Test each hop from DNS and proxy to catalog and registry
    Check(check::Args),
    /// List which version of each operator runs where
    Inventory(inventory::Args),
    /// Follow, pause, resume or undo the upgrades under an UpgradePolicy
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
            Command::Install(args) => Box::pin(install::run(*args)).await,
            Command::Diff(args) => Ok(diff::run(args).await),
            Command::Repair(args) => repair::run(args).await,
            Command::Rollback(args) => rollback::run(args).await,
            Command::Uninstall(args) => uninstall::run(args).await,
            Command::Check(args) => check::run(args).await,
            Command::Inventory(args) => Box::pin(inventory::run(args)).await,
            Command::Rollout(command) => rollout::run(command).await,
            Command::Gate(command) => gate::run(command).await,
        }
    })
}

/// The flags that narrow a listing to one guest or namespace.
#[derive(clap::Args, Clone)]
#[command(mut_arg("namespace", |flag| flag.help("Only this namespace [default: all]")))]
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
    fn in_cluster(&self, cluster: ClusterFlags) -> Self {
        let mut scope = self.clone();
        scope.services.cluster = cluster;
        scope
    }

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
            let place =
                in_context(self.services.cluster.contexts().first().map_or("", |context| context));
            eprint_line!(
                "Nothing was found in a namespace {namespace:?} of any guest{place}. Add --guest to check that it exists."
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

/// The flag that narrows a command to some guests.
#[derive(clap::Args)]
struct GuestSelector {
    /// In a fleet, only the Guests with these labels
    #[arg(long, short = 'l', value_parser = parse_selector)]
    selector: Option<LabelSelector>,
}

impl GuestSelector {
    /// The Guests that it selects, or `only` the one of them with that id.
    async fn guests(
        &self,
        services: &Services,
        only: Option<&str>,
    ) -> anyhow::Result<Vec<(String, Guest)>> {
        let Some(selector) = &self.selector else { return services.guests(only).await };
        ensure!(services.installation.fleet, "Towline manages one cluster here; leave out -l");
        let mut guests = services.selected_guests(selector).await?;
        guests.retain(|(id, _)| only.is_none_or(|only| only == id));
        ensure!(
            !guests.is_empty(),
            "the Guest that --guest names lacks the labels that -l asks for"
        );
        Ok(guests)
    }

    /// Whether a guest is in scope, given the result of [`Self::guests`].
    fn covers(&self, guests: &[(String, Guest)], id: &str) -> bool {
        self.selector.is_none() || guests.iter().any(|(own, _)| own == id)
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

impl Target {
    /// Finds the services, the guest's id and the Subscription's namespace.
    async fn open(&self) -> anyhow::Result<(Services, String, String)> {
        let services = Services::find(&self.services).await?;
        let guest = services.guest(self.guest.as_deref()).await?;
        let namespace = services.client.default_namespace().to_owned();
        Ok((services, guest, namespace))
    }

    /// The error of a call about the Subscription. If there is none of that name, it suggests one that is close.
    async fn refusal(&self, status: tonic::Status) -> anyhow::Error {
        let names = async {
            let (_, guest, namespace) = self.open().await.ok()?;
            let operators =
                operators::in_namespace(&self.services, &guest, &namespace).await.ok()?;
            Some(
                operators
                    .into_iter()
                    .map(|operator| operator.subscription)
                    .filter(|name| !name.is_empty()),
            )
        };
        let names = if status.code() == tonic::Code::NotFound { names.await } else { None };
        anyhow!(
            "{}{}",
            rpc_error(status),
            suggestion(&self.subscription, names.into_iter().flatten())
        )
    }

    /// The answer of a call about the Subscription.
    async fn answer<T>(&self, outcome: tonic::Result<tonic::Response<T>>) -> anyhow::Result<T> {
        match outcome {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(Box::pin(self.refusal(status)).await),
        }
    }
}

/// A client of the executor that holds a guest.
async fn lifecycle(services: &Services, guest: &str) -> anyhow::Result<LifecycleClient<Channel>> {
    let channel = services.channel(ServiceName::Executor, Some(guest)).await?;
    Ok(LifecycleClient::new(channel).max_decoding_message_size(operators::MAX_MESSAGE_BYTES))
}

/// Reads the value of `-l`. An empty one is refused, because an unset shell variable would select the whole fleet.
fn parse_selector(text: &str) -> Result<LabelSelector, String> {
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    towline_packages::api::label_selector(text)
}

/// A guest's id for a table. Without a fleet it is empty, which hides the column.
fn guest_cell(guest: &str) -> &str {
    if guest == towline_fleet::LOCAL { "" } else { guest }
}

/// The words that name a kubeconfig context after what is in it. There are none if no context was asked for.
fn in_context(context: &str) -> String {
    if context.is_empty() { String::new() } else { format!(" in {context}") }
}
