//! Renders node config, and keeps NodeConfigs and their Secrets.
//!
//! ```text
//! watches ─▶ mirror ──────────▶ resolve ─▶ publish ─▶ NodeConfig status ─▶ janitor
//!               │                  ▲
//!               └─▶ gRPC ──────────┴── registries (looked up in the background)
//! ```
//!
//! Every decision is `towline_node_config`'s. This crate reads and writes.
//!
//! - Nothing of HyperShift's is ever written.
//! - Every replica mirrors the whole management cluster, and writes only for the control planes that it holds.
//! - No reconcile waits for a registry, and none writes a Secret on the word of a cache.
//! - Where there is no NodePool API, nothing is watched but its CRD.

mod api;
mod controller;
mod forecast;
mod metrics;
mod mirror;
mod registries;
mod rpc;
mod secrets;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use towline_fleet::{Host, LOCAL, ManagedCluster, PerGuest};
use towline_node_config::Operator;
use towline_proto::v1::node_pools_server::NodePoolsServer;
use towline_server::settings::duration;

pub use crate::api::{ReadError, Reader};
use crate::controller::Pools;
pub use crate::forecast::forecast;
pub use crate::registries::Registries;

const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The settings of this service. The operator's Deployment, where there is one, overrides the first two.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// HyperShift's `IMAGE_SHARED_INGRESS_HAPROXY`. It defaults to that variable in our own environment.
    shared_ingress_image: Option<String>,
    /// HyperShift's `--registry-overrides`.
    registry_overrides: String,
    /// The HAProxy image compiled into HyperShift's operator.
    built_in_image: Option<String>,
    /// Whether HyperShift's OSStreams feature gate is on.
    os_streams: bool,
    /// How long a Secret must stay unwanted before it is deleted.
    #[serde(deserialize_with = "duration")]
    janitor_grace: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shared_ingress_image: None,
            registry_overrides: String::new(),
            built_in_image: None,
            os_streams: false,
            janitor_grace: Duration::from_mins(10),
        }
    }
}

/// What the process's routes, metrics and work share.
struct Shared {
    operator: Operator,
    janitor_grace: Duration,
    /// Present while this replica is at work.
    pools: PerGuest<Pools>,
    /// Outlives each stretch of work, so that a move of shares asks no registry again.
    registries: std::sync::OnceLock<Arc<Registries>>,
    parser: Arc<towline_node_config::Parser>,
}

/// Registers this service's routes and work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let inherited = Operator::from_env(|name| std::env::var(name).ok());
    let operator = Operator {
        shared_ingress_image: settings
            .shared_ingress_image
            .unwrap_or(inherited.shared_ingress_image),
        built_in_image: settings.built_in_image.unwrap_or(inherited.built_in_image),
        overrides: settings
            .registry_overrides
            .parse()
            .context("bad settings: registry_overrides")?,
        os_streams: settings.os_streams,
        ..inherited
    };
    let shared = Arc::new(Shared {
        operator,
        janitor_grace: settings.janitor_grace,
        pools: PerGuest::default(),
        registries: std::sync::OnceLock::new(),
        parser: Arc::default(),
    });
    metrics::observe(&shared);
    host.serve(
        NodePoolsServer::new(rpc::Service(shared.clone()))
            .max_decoding_message_size(MAX_MESSAGE_BYTES),
    );
    host.each_share(move |guest| work(shared.clone(), guest));
    Ok(())
}

async fn work(shared: Arc<Shared>, guest: Arc<ManagedCluster>) {
    // Another installation keeps this cluster's NodeConfigs.
    if guest.observing() {
        return;
    }
    let pools = Arc::new(Pools::new(&shared, guest));
    let _registration = shared.pools.register(LOCAL, &pools);
    Arc::clone(&pools).run().await;
}
