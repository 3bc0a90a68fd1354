//! gRPC channels from one service to another.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use lru::LruCache;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::runtime::Handle;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::{BoxError, Service, ServiceExt};
use towline_proxy_dialer::Dialer;

use crate::{Identity, ServiceName, tls, trace};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// The interval and the timeout of HTTP/2 pings, so an unresponsive peer is noticed within twice this.
pub(crate) const PING: Duration = Duration::from_secs(5);
/// Past this many connections the least recently used is dropped. Its open calls still finish.
const MAX_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// The guests share a connection, so one whose replies are read slowly must not use up its window.
const CONNECTION_WINDOW: u32 = 1 << 30;
const STREAM_WINDOW: u32 = 1 << 20;

type Locate = dyn Fn() -> Option<String> + Send + Sync;

/// The connections of a process to other services, one for each address.
#[derive(Clone)]
pub struct Connections {
    identity: Identity,
    /// All guests share a connection, so it must not run at the priority of the first to use it.
    runtime: Handle,
    open: Arc<Mutex<LruCache<(ServiceName, String), tonic::transport::Channel>>>,
}

impl Connections {
    /// Connections use mutual TLS, in which this process shows `identity`.
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            runtime: Handle::current(),
            open: Arc::new(Mutex::new(LruCache::new(MAX_CONNECTIONS))),
        }
    }

    /// A channel to `service`, which asks `locate` for its `host:port` on every call.
    pub fn channel(
        &self,
        service: ServiceName,
        locate: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Channel {
        Channel { connections: self.clone(), service, locate: Arc::new(locate) }
    }

    fn to(
        &self,
        service: ServiceName,
        address: String,
    ) -> Result<tonic::transport::Channel, BoxError> {
        let key = (service, address);
        let mut open = self.open.lock();
        if let Some(channel) = open.get(&key) {
            return Ok(channel.clone());
        }
        let endpoint = Endpoint::from_shared(format!("http://{}", key.1))?
            .connect_timeout(CONNECT_LIMIT)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_stream_window_size(STREAM_WINDOW);
        let (identity, _runtime) = (self.identity.clone(), self.runtime.enter());
        let channel =
            endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: http::Uri| {
                let identity = identity.clone();
                async move {
                    let connector =
                        TlsConnector::from(Arc::new(tls::grpc_client(&identity.current()?)?));
                    let stream = TokioIo::new(Dialer::direct().oneshot(uri).await?);
                    let stream =
                        connector.connect(ServerName::try_from(service.as_str())?, stream).await?;
                    Ok::<_, BoxError>(TokioIo::new(stream))
                }
            }));
        open.put(key, channel.clone());
        Ok(channel)
    }
}

/// A gRPC transport to whichever replica does the job now. It carries the current trace.
///
/// While no replica does, calls fail with `UNAVAILABLE`.
#[derive(Clone)]
pub struct Channel {
    connections: Connections,
    service: ServiceName,
    locate: Arc<Locate>,
}

impl Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if let Some(parent) = trace::traceparent().and_then(|parent| parent.try_into().ok()) {
            request.headers_mut().insert(trace::HEADER, parent);
        }
        let service = self.service;
        let channel = (self.locate)().map(|address| self.connections.to(service, address));
        Box::pin(async move {
            let channel = channel.ok_or_else(|| {
                Status::unavailable(format!("no replica of {service} is running"))
            })??;
            channel.oneshot(request).await.map_err(|error| {
                Status::unavailable(format!("cannot reach {service}: {}", crate::describe(&error)))
                    .into()
            })
        })
    }
}
