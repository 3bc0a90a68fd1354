//! Loads, caches and serves the catalogs and bundles of every guest.
//!
//! ```text
//!                  ┌─ address:   state::follower ─────┐              ┌─▶ grpc: the Catalogs and Checks APIs
//! CatalogSource ─▶ ├─ ConfigMap: sources::config_map ─┼─▶ Catalog ─▶ ├─▶ status, Guest facts, gauges
//!                  │                                  │              ├─▶ packages: PackageManifests
//!                  └─ image:     sources::image, pull ┘              └─▶ registry: api.Registry, for packageserver
//! ```
//!
//! - Each CatalogSource has one `Catalog`. The loader for its origin writes that, and everything else reads it.
//! - A catalog keeps its last good snapshot through outages and refused updates.
//! - Equal snapshots are held once for all guests, but are reached only through a guest's own catalogs.
//! - Only the status controller writes CatalogSource status, and only when it would change:
//!   packageserver reloads a catalog on every write.

mod client;
mod gauges;
mod grpc;
mod metrics;
mod packages;
mod pull;
mod registry;
mod replica;
mod settings;
mod snapshots;
mod sources;
mod state;
mod status;
mod undecoded;

use std::sync::Arc;

use towline_fleet::{Host, PerGuest};
use towline_proto::v1::catalogs_server::CatalogsServer;
use towline_proto::v1::checks_server::ChecksServer;
use towline_proxy_dialer::{Dialer, ProxyVars};
use towline_server::Pace;

use self::grpc::catalogs::Api;
use self::grpc::packageserver;
pub use self::packages::PackageSettings;
use self::packages::PortStates;
use self::pull::default_catalogs::Management;
pub use self::pull::{CatalogMode, ImageSettings, RegistrySettings, load_image};
pub use self::registry::serve_snapshot;
use self::replica::{Replica, manage};
pub use self::settings::Settings;
use self::snapshots::Snapshots;

/// Registers the service's API and its work.
pub fn start(host: &mut Host, settings: Settings) -> anyhow::Result<()> {
    let (endpoint, listener) = packageserver::bind(&settings, host.settings.fleet)?.unzip();
    let snapshots = Arc::new(Snapshots::new(&settings.cache_dir));
    let images = pull::Shared::new(
        &settings.cache_dir,
        settings.images,
        &settings.registries,
        host.settings.fleet,
    )?;
    if host.settings.fleet {
        let images = Arc::clone(&images);
        host.each_share(move |management| Arc::clone(&images).follow_node_pools(management));
    }
    let probes = Pace::new(state::PROBE_INTERVAL, settings.health_check_rate.get());
    let replica = Arc::new(Replica {
        snapshots,
        probes,
        images,
        management: Management::new(Arc::clone(&host.informers), Dialer::from_env(ProxyVars::WEB)?),
        endpoint,
        serves_local_packages: settings.packages.listen.is_some(),
        ports: PortStates::default(),
        guests: PerGuest::default(),
    });
    packages::start(host, &replica, settings.packages)?;
    if let Some(listener) = listener {
        host.tasks.spawn_lasting(
            "the server for packageserver",
            packageserver::serve(Arc::clone(&replica), listener),
        );
    }
    gauges::observe(&replica);
    host.serve(ChecksServer::new(Api(Arc::clone(&replica))));
    host.serve(CatalogsServer::new(Api(Arc::clone(&replica))));
    host.each_guest(move |guest| manage(Arc::clone(&replica), guest));
    Ok(())
}
