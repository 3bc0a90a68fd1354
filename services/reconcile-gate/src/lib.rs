//! Shares the budgets among the fleet's reconciles, steers upgrades, and keeps the status of each Guest.
//!
//! ```text
//! Admit, Report ─▶ scheduler: the budgets, and each object's last outcome ─▶ Explain
//! ReportGuests  ─▶ facts ─▶ Guest status
//! FollowRollouts ─▶ review of each UpgradePolicy, with those that it follows elsewhere ─▶ its status ─▶ clearances
//! FollowFleetSubscriptions ─▶ review of each FleetSubscription ─▶ its status ─▶ the guests that may change
//! HostedCluster ─▶ Guest, NetworkPolicies
//! Guest, the replicas' Leases ─▶ an EndpointSlice of the Service packageserver
//! Guest, NodePool, HostedCluster ─▶ the other services' RoleBindings in their namespaces
//! ```
//!
//! The gate's state is in memory and can be lost, because controllers keep their own history and replicas send their
//! facts again. The gate holds no guest's credentials.

mod budget;
mod explain;
mod facts;
mod fleet_subscriptions;
mod grpc;
mod guest_status;
mod guest_streams;
mod hosted;
mod packageserver;
mod role_bindings;
mod rollouts;
mod scheduler;
mod settings;
mod state;

use std::sync::Arc;

use towline_controller::Watch;
use towline_fleet::Host;
use towline_proto::{internal, v1};

use crate::budget::Limit;
use crate::facts::Facts;
use crate::scheduler::Scheduler;
pub use crate::settings::Settings;

/// Registers this service's routes and work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let Settings {
        guest_concurrency,
        guest_rate,
        fleet_concurrency,
        fleet_rate,
        admission_limit,
        packages_ports,
        release,
        followed_clusters,
    } = settings;
    let scheduler = Scheduler::start(
        Limit { concurrency: guest_concurrency, rate: guest_rate },
        Limit { concurrency: fleet_concurrency, rate: fleet_rate },
        admission_limit,
        &host.tasks,
    );
    let (facts, guests) = (Arc::new(Facts::default()), Arc::default());
    let service = grpc::Service {
        scheduler: scheduler.clone(),
        facts: Arc::clone(&facts),
        guests: Arc::clone(&guests),
    };
    host.serve(internal::v1::gate_server::GateServer::new(service.clone()));
    host.serve(v1::gate_server::GateServer::new(service));
    rollouts::start(host, followed_clusters);
    fleet_subscriptions::start(host);
    if let Some(name) = release {
        let (namespace, fleet) = (host.settings.lease_namespace().to_owned(), host.settings.fleet);
        let release = role_bindings::Release { namespace, name, fleet };
        host.as_leader(move |management| role_bindings::run(management, release.clone()));
    }
    if host.settings.fleet {
        let namespace = host.settings.lease_namespace().to_owned();
        host.as_leader(move |management| hosted::run(management, namespace.clone()));
        let peers = host.peers.clone();
        host.as_leader(move |management| {
            let store = management.watch(Watch::all().metadata_keys(&[]));
            let (facts, listed, ports) =
                (Arc::clone(&facts), Arc::clone(&guests), packages_ports.clone());
            let statuses = guest_status::run(
                Arc::clone(&management),
                store.clone(),
                facts,
                scheduler.clone(),
                listed,
                ports,
            );
            let slices = packageserver::run(management, store, peers.clone());
            async { _ = tokio::join!(statuses, slices) }
        });
    }
    Ok(())
}
