//! Serves `packages.operators.coreos.com`, in place of OLM's packageserver.
//!
//! ```text
//!            every replica                       the replica that holds the guest
//! API server ─▶ port ─▶ dispatch ─▶ forward ─▶ holder: who is it, may it? ─▶ indexes of the guest's catalogs
//!                          └─ no holder answers: discovery from here, 503 for the rest
//! ```
//!
//! - The port alone says which guest a request is for, because all API servers ask for the same TLS name.
//! - Discovery is refused only to a caller who is known to lack the right. It holds nothing of any guest's, and the
//!   deletion of namespaces stops without it.

mod ca_bundle;
mod dispatch;
mod forward;
mod guest_ports;
mod holder;
pub(crate) mod indexes;
mod port;
mod route_check;
mod settings;

use std::sync::Arc;

use anyhow::{Context, ensure};
use towline_fleet::Host;
use towline_proto::internal::v1::packages_server::PackagesServer;
use towline_server::listen::listen;

use self::dispatch::Dispatcher;
pub(crate) use self::guest_ports::PortStates;
pub(crate) use self::holder::Holder;
pub use self::settings::PackageSettings;
use crate::replica::{GuestState, Replica};

/// Starts what every replica does, whichever guests it holds.
pub(crate) fn start(
    host: &mut Host,
    replica: &Arc<Replica>,
    settings: PackageSettings,
) -> anyhow::Result<()> {
    let dispatcher = Arc::new(Dispatcher::new(Arc::clone(replica), host.peers.clone()));
    host.serve(PackagesServer::new(forward::Api(Arc::clone(replica))));
    if host.settings.fleet {
        ensure!(
            settings.listen.is_none(),
            "--packages-listen is for one cluster; in a fleet, set spec.packages of each Guest"
        );
        guest_ports::start(host, dispatcher, &settings);
        return Ok(());
    }
    let Some(address) = settings.listen else { return Ok(()) };
    let (certificate, listener) = (settings.certificate(address.ip())?, listen(address)?);
    let address = listener.local_addr().context("catalog.packages.listen")?.to_string();
    tracing::info!(address, "serving PackageManifests");
    let serving = port::serve_one_cluster(Arc::clone(&dispatcher), listener, certificate);
    host.before_drain(async move { dispatcher.close_connections().await });
    host.tasks.spawn_lasting("the server of PackageManifests", serving);
    if let Some(ca) = settings.api_service_ca {
        let namespace = host.settings.lease_namespace().to_owned();
        let keeping = ca_bundle::keep(Arc::clone(&host.informers), namespace, ca);
        host.tasks.spawn_lasting("the keeper of the APIService's CA", keeping);
    }
    Ok(())
}

/// Does the holder's work for one guest, until this future is dropped.
pub(crate) async fn run(replica: &Replica, guest: &GuestState) {
    if guest.packages.is_some() {
        let catalogs = &guest.catalogs;
        tokio::join!(indexes::run(catalogs), route_check::run(&catalogs.guest, &replica.ports));
    }
}
