//! Shares the budgets among the fleet's reconciles, steers upgrades, and keeps the status of each Guest.
//!
//! ```text
//! Admit, Report ─▶ ledger: the budgets, and each object's last outcome ─▶ Explain
//! ReportGuests  ─▶ facts ─▶ Guest status
//! FollowRollouts ─▶ review of each UpgradePolicy ─▶ its status ─▶ clearances
//! HostedCluster ─▶ Guest, NetworkPolicies
//! ```
//!
//! Everything here is in memory and can be lost: clients keep their own past, and send their facts
//! again. The gate holds no guest's credentials.

mod budget;
mod facts;
mod grpc;
mod guest_status;
mod hosted;
mod ledger;
mod rollouts;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use towline_fleet::Host;
use towline_proto::{internal, v1};

use crate::budget::Limit;
use crate::facts::Facts;
use crate::ledger::SharedLedger;

/// The settings under `[gate]`.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    guest_concurrency: NonZeroU32,
    guest_rate: NonZeroU32,
    fleet_concurrency: NonZeroU32,
    fleet_rate: NonZeroU32,
    #[serde(deserialize_with = "towline_server::settings::duration")]
    admission_limit: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |count: u32| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            guest_concurrency: count(64),
            guest_rate: count(1000),
            fleet_concurrency: count(1024),
            fleet_rate: count(10_000),
            admission_limit: Duration::from_secs(30),
        }
    }
}

/// Registers this service's routes and work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let Settings { guest_concurrency, guest_rate, fleet_concurrency, fleet_rate, admission_limit } =
        settings;
    let ledger = SharedLedger::start(
        Limit { concurrency: guest_concurrency, rate: guest_rate },
        Limit { concurrency: fleet_concurrency, rate: fleet_rate },
        admission_limit,
    );
    let facts = Arc::new(Facts::default());
    let service = grpc::Service { ledger: ledger.clone(), facts: Arc::clone(&facts) };
    host.serve(internal::v1::gate_server::GateServer::new(service.clone()));
    host.serve(v1::gate_server::GateServer::new(service));
    rollouts::start(host);
    if host.settings.fleet {
        let namespace = host.settings.lease_namespace().to_owned();
        host.as_leader(move |management| hosted::run(management, namespace.clone()));
        host.as_leader(move |management| {
            guest_status::run(management, Arc::clone(&facts), ledger.clone())
        });
    }
    Ok(())
}
