//! Serves packageserver the catalogs that have no server of their own.
//!
//! Its requests name no catalog, so the Service that it has dialled tells them apart.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use towline_controller::UNTRACKED;
use towline_fleet::LOCAL;

use crate::registry::{self, Content};
use crate::replica::Replica;
use crate::settings::Settings;
use crate::state::Service;
use crate::status::services::service_name;

pub(crate) fn bind(
    settings: &Settings,
    fleet: bool,
) -> anyhow::Result<Option<(SocketAddr, TcpListener)>> {
    let Some(host) = settings.registry_host else { return Ok(None) };
    ensure!(
        !fleet,
        "catalog.registry_host cannot be set with --fleet: a guest's packageserver cannot reach this pod"
    );
    let address = SocketAddr::new(settings.registry_bind.unwrap_or(host), settings.registry_port);
    let listener = std::net::TcpListener::bind(address).with_context(|| {
        format!("cannot listen on {address}: catalog.registry_host must be this pod's IP address")
    })?;
    listener.set_nonblocking(true)?;
    let endpoint = SocketAddr::new(host, listener.local_addr()?.port());
    Ok(Some((endpoint, TcpListener::from_std(listener)?)))
}

pub(crate) async fn serve(replica: Arc<Replica>, listener: TcpListener) {
    let find = move |host: &str| {
        let mut labels = host.split('.');
        let (service, namespace) = (labels.next()?, labels.next()?);
        let catalogs = replica.guests.get(LOCAL)?.catalogs.all();
        let catalog = catalogs.iter().find(|catalog| {
            catalog.key.namespace == namespace && service_name(&catalog.key.name) == service
        });
        let state = catalog?.state(UNTRACKED);
        state
            .snapshot
            .as_deref()
            .filter(|_| state.setup.is_some_and(|setup| setup.service == Service::Here))
            .cloned()
    };
    let served = registry::serve(find, Content::Descriptions, listener, CancellationToken::new());
    if let Err(error) = served.await {
        tracing::error!(error = format!("{error:#}"), "api.Registry is no longer served");
    }
}
