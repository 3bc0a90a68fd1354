//! The gRPC server of a process: its services' routes, health, reflection, and who may call what.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use futures::future::{self, Either};
use futures::{StreamExt, TryFutureExt};
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::RoutesBuilder;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder as Reflection;
use tower::ServiceExt;
use tracing::Span;

use crate::call_limits::CallLimits;
use crate::channel::PING;
use crate::listen::{connections, listen};
use crate::settings::Common;
use crate::tls::{self, Protocol};
use crate::{Conforming, ServiceName, Shutdown, trace};

const MAX_HANDSHAKES: usize = 256;
/// How long open calls get to end at shutdown. It is short, because watch streams never end by themselves.
const CLOSE_LIMIT: Duration = Duration::from_millis(300);

/// The gRPC services of a process.
#[derive(Default)]
pub struct Services {
    routes: RoutesBuilder,
    names: Vec<&'static str>,
}

impl Services {
    /// Adds a generated server.
    pub fn add<S>(&mut self, server: S)
    where
        S: tower::Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        self.names.push(S::NAME);
        self.routes.add_service(server);
    }
}

/// A bound gRPC port.
pub struct Server {
    listener: TcpListener,
    tls: Option<tls::Files>,
}

impl Server {
    /// Binds `listen`, and refuses to serve plaintext off loopback unless told to.
    pub fn bind(settings: &Common) -> anyhow::Result<Self> {
        let address = settings.listen;
        let tls = settings.tls.dir.as_deref().map(tls::Files::in_dir);
        match &tls {
            Some(files) => drop(files.server(Protocol::Grpc)?),
            None => ensure!(
                address.ip().is_loopback() || settings.tls.insecure,
                "listen is {address}, and off loopback services speak mutual TLS; set tls.dir, or tls.insecure=true"
            ),
        }
        Ok(Self { listener: listen(address)?, tls })
    }

    /// The address, with the port that was chosen.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `shutdown` stops. Health turns to `NOT_SERVING` when the drain begins.
    pub async fn serve(self, mut services: Services, shutdown: Shutdown) -> anyhow::Result<()> {
        let (reporter, health) = tonic_health::server::health_reporter();
        services.add(health);
        for name in &services.names {
            reporter.set_service_status(name, ServingStatus::Serving).await;
        }
        let routes = services
            .routes
            .routes()
            .add_service(reflection(&services.names).build_v1()?)
            .add_service(reflection(&services.names).build_v1alpha()?)
            .prepare();
        let call_limits = CallLimits::new();
        let service = Conforming(tower::service_fn(move |request: http::Request<Body>| {
            match authorize(&request).and_then(|()| call_limits.take(request.uri().path())) {
                Ok(permit) => {
                    let answer = routes.clone().oneshot(request);
                    Either::Left(
                        answer.map_ok(|response| response.map(|body| holding_permit(permit, body))),
                    )
                }
                Err(refusal) => Either::Right(future::ok::<_, Infallible>(refusal.into_http())),
            }
        }));
        let server = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING))
            .http2_keepalive_timeout(Some(PING))
            // The watches and admissions of a whole fleet share one connection.
            .max_concurrent_streams(100_000)
            .http2_max_pending_accept_reset_streams(Some(10_000))
            .trace_fn(span);
        let streams = connections(self.listener);
        let stopped = shutdown.stopped();
        let serving = match self.tls {
            None => {
                let incoming = streams.map(Ok::<_, io::Error>);
                Either::Left(server.serve_with_incoming_shutdown(service, incoming, stopped))
            }
            Some(files) => {
                let handshakes = streams.map(move |stream| {
                    let files = files.clone();
                    async move { files.accept(Protocol::Grpc, stream).await }
                });
                let incoming = handshakes
                    .buffer_unordered(MAX_HANDSHAKES)
                    .filter(|done| future::ready(done.is_ok()));
                Either::Right(server.serve_with_incoming_shutdown(service, incoming, stopped))
            }
        };
        let closing = async {
            shutdown.draining().await;
            for name in services.names.iter().chain(&[""]) {
                reporter.set_service_status(name, ServingStatus::NotServing).await;
            }
            shutdown.stopped().await;
            tokio::time::sleep(CLOSE_LIMIT).await;
        };
        tokio::select! {
            outcome = serving => Ok(outcome?),
            () = closing => Ok(()),
        }
    }
}

/// Starts a reflection service that lists the services with these names.
pub fn reflection(names: &[&str]) -> Reflection<'static> {
    let builder = Reflection::configure()
        .register_encoded_file_descriptor_set(towline_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    names.iter().fold(builder, |builder, name| builder.with_service_name(*name))
}

/// A call keeps its permit for as long as its replies last.
fn holding_permit(permit: Option<OwnedSemaphorePermit>, replies: Body) -> Body {
    let Some(permit) = permit else { return replies };
    Body::new(replies.map_err(move |error| {
        let _kept = &permit;
        error
    }))
}

/// A call joins its caller's trace. One without a trace, such as a probe, starts none.
fn span(request: &http::Request<()>) -> Span {
    let Some(parent) = request.headers().get(trace::HEADER).and_then(|parent| parent.to_str().ok())
    else {
        return Span::none();
    };
    let method = request.uri().path().trim_start_matches('/');
    trace::follow(
        tracing::info_span!(parent: None, "rpc", otel.name = method, otel.kind = "server"),
        parent,
    )
}

/// The services that alone may call a route. Other routes are open to any certificate from the CA.
fn callers(path: &str) -> Option<&'static [ServiceName]> {
    match path.strip_prefix("/towline.")? {
        // Only the executor may make these calls. Bundles can hold Secrets and are pulled with a guest's credentials,
        // and a false report of what is installed could start the next wave of an upgrade.
        "v1.Catalogs/GetManifests" | "internal.v1.Rollouts/FollowRollouts" => {
            Some(&[ServiceName::Executor])
        }
        route if route.starts_with("internal.") => Some(&ServiceName::ALL),
        _ => None,
    }
}

fn authorize(request: &http::Request<Body>) -> Result<(), Status> {
    let path = request.uri().path();
    let (Some(connection), Some(allowed)) =
        (request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>(), callers(path))
    else {
        return Ok(());
    };
    let chain = connection.peer_certs().unwrap_or_default();
    if chain
        .first()
        .is_some_and(|leaf| allowed.iter().any(|service| tls::names(leaf, service.as_str())))
    {
        return Ok(());
    }
    let names: Vec<&str> = allowed.iter().map(|service| service.as_str()).collect();
    Err(Status::permission_denied(format!("{path} needs a certificate for {}", names.join(" or "))))
}
