//! Accepts the connections of one guest's port.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::StreamExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use towline_access::{LOCAL, Limit};
use towline_server::https;
use towline_server::listen::connections;
use towline_server::tls::ServerConfig;

use super::dispatch::{Call, Dispatcher};
use super::settings::Certificate;

/// A connection that comes while its port is being given up gets this long, for the request that it was made for.
const LAST_CALL: Duration = Duration::from_secs(1);

/// Each sender has a limit of its own on each port, so that no other client can crowd out an API server.
static CONNECTIONS: LazyLock<Limit> = LazyLock::new(|| Limit::new("connections", 128, 65_536));

pub(super) async fn serve_one_cluster(
    dispatcher: Arc<Dispatcher>,
    listener: TcpListener,
    certificate: Certificate,
) {
    let config = || {
        let refuse =
            |error: &_| tracing::error!(error = format!("{error:#}"), "refusing a connection");
        certificate.config().inspect_err(refuse).ok()
    };
    serve(&dispatcher, LOCAL.into(), listener, config, &dispatcher.stopping).await;
}

/// Serves until it is dropped. Once `leaving` is cancelled, clients are told to connect again, and so go elsewhere.
pub(super) async fn serve(
    dispatcher: &Arc<Dispatcher>,
    guest: Arc<str>,
    listener: TcpListener,
    config: impl Fn() -> Option<Arc<ServerConfig>>,
    leaving: &CancellationToken,
) {
    let mut streams = std::pin::pin!(connections(listener));
    while let Some(stream) = streams.next().await {
        let Ok(address) = stream.peer_addr().map(|peer| peer.ip()) else { continue };
        let Ok(permits) = CONNECTIONS.take(&format!("{guest} {address}")) else { continue };
        let Some(config) = config() else { continue };
        let (open, closing) = (dispatcher.connections.token(), leaving.clone());
        let (dispatcher, guest, leaving) =
            (Arc::clone(dispatcher), Arc::clone(&guest), leaving.clone());
        let answer = move |head, certificates| {
            let (dispatcher, leaving) = (Arc::clone(&dispatcher), leaving.clone());
            let call = Call { guest: Arc::clone(&guest), head, certificates, address };
            async move { dispatcher.answer(&call, &leaving).await }
        };
        tokio::spawn(async move {
            let close = async {
                tokio::join!(closing.cancelled(), tokio::time::sleep(LAST_CALL));
            };
            https::serve(stream, config, close, answer).await;
            drop((permits, open));
        });
    }
}
