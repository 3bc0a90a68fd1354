//! Resolves Subscriptions, applies InstallPlans and, where it is asked to, runs the operators.
//!
//! ```text
//! Subscriptions, CSVs, OperatorGroups ─┐
//!                                      ├─▶ subscriptions ─▶ InstallPlan ─▶ install_plans ─▶ the operator's objects
//! catalog-registry-proxy ─▶ catalogs ──┘    └─▶ Subscription status, Guest facts, the Installs API
//! ```
//!
//! The Subscription controller takes a whole namespace at a time, in a pass. It writes Subscription statuses, and
//! creates, approves and deletes plans. Once a plan has its steps, only the InstallPlan controller writes its status.
//! Neither remembers anything that it could not rebuild from the cluster.
//!
//! `uninstalls`, `rollbacks` and `policy_checks` make the requests that a pass must not wait for, and leave it
//! their observations. `fleet_subscriptions` writes Subscriptions as a user would.

mod cluster_operator;
mod fleet_subscriptions;
mod gate_stream;
mod grpc;
mod guest;
mod install_plans;
mod operators;
mod policies;
mod policy_checks;
mod reports;
mod rollbacks;
mod subscriptions;
mod uninstalls;

use std::sync::Arc;

use towline_fleet::Host;
use towline_proto::v1::approvals_server::ApprovalsServer;
use towline_proto::v1::handovers_server::HandoversServer;
use towline_proto::v1::installs_server::InstallsServer;
use towline_proto::v1::lifecycle_server::LifecycleServer;

pub use crate::fleet_subscriptions::install;
pub use crate::grpc::approvals::approve;
pub use crate::grpc::handovers::make_manual;
pub use crate::grpc::orders::{order_rollback, order_uninstall};
use crate::grpc::{approvals, handovers, installs, lifecycle};
use crate::guest::catalogs::{Catalogs, SharedContent};
use crate::guest::{Cluster, Clusters};
pub use crate::operators::finish_deletion;
pub use crate::uninstalls::release_finalizer;

/// The settings of this service.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The namespaces that keep their copied CSVs when an OLMConfig disables copies.
    #[serde(deserialize_with = "towline_server::settings::list")]
    protected_copied_csv_namespaces: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        // OpenShift's console looks there.
        Self { protected_copied_csv_namespaces: vec!["openshift".to_owned()] }
    }
}

/// Registers this service's routes and work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let clusters = Arc::new(Clusters::default());
    let shared = Arc::new(SharedContent::default());
    reports::metrics::observe(&clusters, host.settings.fleet);
    host.serve(ApprovalsServer::new(approvals::Service(Arc::clone(&clusters))));
    host.serve(HandoversServer::new(handovers::Service(Arc::clone(&clusters))));
    host.serve(InstallsServer::new(installs::Service(Arc::clone(&clusters))));
    host.serve(LifecycleServer::new(lifecycle::Service(Arc::clone(&clusters))));

    let (policies, fleet) = (Arc::new(policies::Source::default()), host.settings.fleet);
    let source = Arc::clone(&policies);
    host.each_share(move |management| {
        let source = Arc::clone(&source);
        async move { source.run(&management, fleet).await }
    });

    let operators =
        Arc::new(operators::Runner::new(settings.protected_copied_csv_namespaces, fleet));
    let peers = host.peers.clone();
    host.each_guest(move |guest| {
        let catalogs = Catalogs::new(&guest, peers.catalogs(&guest.id), Arc::clone(&shared));
        let cluster = Arc::new(Cluster::new(guest, catalogs));
        let (clusters, policies, gate) =
            (Arc::clone(&clusters), Arc::clone(&policies), peers.gate());
        let operators = Arc::clone(&operators);
        async move {
            let controllers = async {
                cluster.ready().await;
                cluster.policy.ready().await;
                let _registration = clusters.register(&cluster.guest.id, &cluster);
                tokio::join!(
                    subscriptions::run(Arc::clone(&cluster)),
                    install_plans::run(Arc::clone(&cluster)),
                    reports::run(&cluster),
                    Box::pin(uninstalls::run(&cluster)),
                    Box::pin(rollbacks::run(&cluster)),
                    Box::pin(policy_checks::run(&cluster)),
                    Box::pin(fleet_subscriptions::run(&cluster, &policies, gate.clone())),
                    Box::pin(operators.run(&cluster))
                );
            };
            tokio::join!(
                cluster.catalogs.run(),
                cluster_operator::run(&cluster),
                policies::run(&cluster, &policies, gate.clone()),
                controllers
            );
        }
    });
    Ok(())
}
