//! Renders node config, and keeps NodeConfigs and their Secrets.
//!
//! ```text
//! watches ─▶ cache ───────────▶ resolve ─▶ publish ─▶ NodeConfig status ─▶ janitor
//!               │                  ▲
//!               └─▶ gRPC ──────────┴── registries (looked up in the background)
//! ```
//!
//! Every decision is `towline_node_config`'s. This crate reads and writes.
//!
//! - Nothing of HyperShift's is ever written.
//! - Every replica caches the inputs of all pools, and writes only for the control planes that it holds.
//! - No reconcile waits for a registry, and the API server is read again before any Secret is written.
//! - Where there is no NodePool API, nothing is watched but its CRD.

mod api;
mod cache;
mod controller;
mod forecast;
mod gauges;
mod registries;
mod rpc;
mod secrets;
mod settings;
mod status;

use std::sync::{Arc, OnceLock};

use towline_fleet::{Host, PerGuest};
use towline_proto::v1::node_pools_server::NodePoolsServer;

pub use crate::api::{ReadError, Reader};
use crate::controller::Shared;
pub use crate::forecast::forecast;
pub use crate::registries::Registries;
pub use crate::settings::Settings;

const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Registers this service's routes and work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let shared = Arc::new(Shared {
        janitor_grace: settings.janitor_grace,
        operator: settings.operator()?,
        registries: OnceLock::new(),
        parser: Arc::default(),
    });
    let running = Arc::new(PerGuest::default());
    gauges::observe(&running);
    let service = rpc::Service { shared: Arc::clone(&shared), running: Arc::clone(&running) };
    host.serve(NodePoolsServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES));
    host.each_share(move |guest| controller::run(Arc::clone(&shared), Arc::clone(&running), guest));
    Ok(())
}
