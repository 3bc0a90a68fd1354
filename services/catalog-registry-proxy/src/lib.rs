//! Loads, caches and serves the catalogs and bundles of every guest.
//!
//! ```text
//!                  ┌─ address ────┐                  ┌─▶ Catalogs API
//! CatalogSource ─▶ ├─ ConfigMap ──┼─▶ Slot ─▶ state ─┼─▶ CatalogSource status, Guest facts, metrics
//!                  └─ image ──────┘                  └─▶ api.Registry, for packageserver
//! ```
//!
//! - Each CatalogSource has one slot. Its feed writes the slot, and everything else reads it.
//! - A slot keeps its last good snapshot through outages and refused updates.
//! - Equal snapshots are held once for all guests, but are reached only through a guest's own slots.
//! - Only the status controller writes CatalogSource status, and only when it would change:
//!   packageserver reloads a catalog on every write.

mod address;
mod api;
mod catalogs;
mod checks;
mod config_maps;
mod images;
mod metrics;
mod packageserver;
mod registry;
mod slot;
mod snapshots;
mod status;

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Deserialize;
use towline_fleet::{Host, ManagedCluster};
use towline_proto::v1::catalogs_server::CatalogsServer;
use towline_proto::v1::checks_server::ChecksServer;
use towline_server::Pace;

use self::catalogs::Catalogs;
use self::images::Images;
pub use self::images::{CatalogMode, ImageSettings};
use self::packageserver::Endpoint;
pub use self::registry::serve_snapshot;
use self::snapshots::Snapshots;

/// The settings under `[catalog]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where manifests are kept. It may be emptied at any time.
    pub cache_dir: PathBuf,
    /// This pod's IP address. With it, packageserver is served the catalogs that have no server of their own.
    pub registry_host: Option<IpAddr>,
    /// The plaintext port for that.
    pub registry_port: u16,
    /// Image pulls and image catalogs.
    pub images: ImageSettings,
    /// The address to listen on for that, if traffic to `registry_host` is translated on its way.
    pub registry_bind: Option<IpAddr>,
    /// The most health checks a second, over all catalog servers.
    pub health_check_rate: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cache_dir: std::env::temp_dir(),
            registry_host: None,
            registry_port: 50052,
            images: ImageSettings::default(),
            registry_bind: None,
            health_check_rate: NonZeroU32::new(100).unwrap_or(NonZeroU32::MIN),
        }
    }
}

/// What the guests of this replica share.
struct Replica {
    snapshots: Arc<Snapshots>,
    probes: Pace,
    images: Arc<images::Shared>,
    endpoint: Option<Endpoint>,
    guests: RwLock<HashMap<String, Arc<Held>>>,
}

/// What this replica has of one guest.
struct Held {
    catalogs: Arc<Catalogs>,
    images: Arc<Images>,
}

/// Registers the service's API and its work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let (endpoint, listener) = packageserver::bind(&settings, host.settings.fleet)?.unzip();
    let snapshots = Arc::new(Snapshots::new(&settings.cache_dir));
    let images = images::Shared::new(&settings.cache_dir, settings.images, host.settings.fleet)?;
    if host.settings.fleet {
        let images = Arc::clone(&images);
        host.each_share(move |management| Arc::clone(&images).follow_node_pools(management));
    }
    let probes = Pace::new(address::PROBE_INTERVAL, settings.health_check_rate.get());
    let replica =
        Arc::new(Replica { snapshots, probes, images, endpoint, guests: RwLock::default() });
    if let Some(listener) = listener {
        tokio::spawn(packageserver::serve(Arc::clone(&replica), listener));
    }
    metrics::observe(&replica);
    host.serve(ChecksServer::new(api::Api(Arc::clone(&replica))));
    host.serve(CatalogsServer::new(api::Api(Arc::clone(&replica))));
    host.each_guest(move |guest| manage(Arc::clone(&replica), guest));
    Ok(())
}

async fn manage(replica: Arc<Replica>, guest: Arc<ManagedCluster>) {
    let catalogs = Catalogs::start(guest, Arc::clone(&replica.snapshots), replica.probes.clone());
    let images = Images::new(Arc::clone(&replica.images), Arc::clone(&catalogs));
    let held = Arc::new(Held { catalogs: Arc::clone(&catalogs), images });
    replica.guests.write().insert(catalogs.guest.id.clone(), Arc::clone(&held));
    let _registration = Registration { replica: &replica, held: &held };
    tokio::join!(
        catalogs.run(),
        held.images.run(),
        status::run(&catalogs, replica.endpoint),
        config_maps::run(&catalogs)
    );
}

/// Withdraws a guest when its work is dropped.
struct Registration<'a> {
    replica: &'a Replica,
    held: &'a Arc<Held>,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let id = &self.held.catalogs.guest.id;
        let mut guests = self.replica.guests.write();
        // The guest may already be held again.
        if guests.get(id).is_some_and(|current| Arc::ptr_eq(current, self.held)) {
            guests.remove(id);
        }
        self.held.catalogs.stop();
    }
}
