//! The gRPC server of a process: its services' routes, health and reflection, behind TLS and a guard.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use http::{Request, Response};
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::{Routes, RoutesBuilder};
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder as Reflection;
use tracing::{Instrument, Span};

use crate::channel::PING;
use crate::http2::{Limits, Pool};
use crate::listen::{connections, listen};
use crate::{Identity, ServiceName, Shutdown, tls, trace};

const MAX_HANDSHAKES: usize = 256;
const USERS: Limits = Limits {
    clients: "users",
    connections: 256,
    streams: 256,
    window: 256 << 10,
    first_call: Duration::from_secs(30),
    idle: Duration::from_mins(5),
    ping: Some(PING),
    // It is short, because watch streams never end by themselves.
    grace: Duration::from_millis(300),
};
/// The watches and admissions of a whole fleet share one connection.
const SERVICES: Limits =
    Limits { clients: "services", connections: 1024, streams: 100_000, window: 1 << 20, ..USERS };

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
        S: tower::Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        self.names.push(S::NAME);
        self.routes.add_service(server);
    }
}

/// The other end of a connection.
pub struct Peer {
    /// Where it connects from.
    pub address: IpAddr,
    /// The services that its certificate names, if Towline's CA signed that.
    pub services: Vec<ServiceName>,
    /// The certificate whose key it holds, and then any intermediate ones. Anybody may have signed them.
    pub certificates: Vec<CertificateDer<'static>>,
}

/// Decides on every call.
pub trait Guard: Send + Sync + 'static {
    /// Passes a call on to `routes`, or refuses it.
    fn answer(
        &self,
        peer: &Peer,
        request: Request<Body>,
        routes: Routes,
    ) -> impl Future<Output = Result<Response<Body>, tonic::Status>> + Send;
}

/// A bound gRPC port.
pub struct Server {
    listener: TcpListener,
    identity: Identity,
}

impl Server {
    /// Binds `address`. It fails if the identity is in files that cannot be used.
    pub fn bind(address: SocketAddr, identity: Identity) -> anyhow::Result<Self> {
        if let Identity::Files(dir) = &identity {
            let config = identity.current().and_then(|pem| tls::grpc_server(&pem));
            config.with_context(|| format!("cannot serve TLS with tls.dir {}", dir.display()))?;
        }
        Ok(Self { listener: listen(address)?, identity })
    }

    /// The address, with the port that was chosen.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `shutdown` stops. Health turns to `NOT_SERVING` when the drain begins.
    pub async fn serve(
        self,
        mut services: Services,
        guard: impl Guard,
        shutdown: &Shutdown,
    ) -> anyhow::Result<()> {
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
        // The services have connections of their own, so that users cannot crowd them out.
        let (guard, of_users, of_services) =
            (Arc::new(guard), Pool::new(USERS), Pool::new(SERVICES));
        let serve = async |stream| {
            let Some((stream, peer)) = handshake(&self.identity, stream).await else { return };
            let pool = if peer.services.is_empty() { &of_users } else { &of_services };
            let (guard, peer, routes) = (Arc::clone(&guard), Arc::new(peer), routes.clone());
            let answer = move |request: Request<Body>| {
                let (guard, peer, routes) = (Arc::clone(&guard), Arc::clone(&peer), routes.clone());
                let span = span(&request);
                let answer = async move {
                    let answer = guard.answer(&peer, request, routes).await;
                    Ok(answer.unwrap_or_else(tonic::Status::into_http))
                };
                answer.instrument(span)
            };
            pool.serve(stream, tower::service_fn(answer));
        };
        let serving = async {
            self.identity.ready().await;
            connections(self.listener).for_each_concurrent(MAX_HANDSHAKES, &serve).await;
        };
        let closing = async {
            shutdown.draining().await;
            for name in services.names.iter().chain(&[""]) {
                reporter.set_service_status(name, ServingStatus::NotServing).await;
            }
            shutdown.stopped().await;
        };
        tokio::select! {
            () = serving => {}
            () = closing => {}
        }
        tokio::join!(of_users.close(), of_services.close());
        Ok(())
    }
}

async fn handshake(identity: &Identity, stream: TcpStream) -> Option<(TlsStream<TcpStream>, Peer)> {
    let (address, pem) = (stream.peer_addr().ok()?.ip(), identity.current());
    let ca = pem.as_ref().map(|pem| pem.ca.clone()).unwrap_or_default();
    let stream = tls::accept(pem.and_then(|pem| tls::grpc_server(&pem)), stream).await.ok()?;
    let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    let ours = certificates.first().filter(|_| tls::verify_client(&certificates, &ca).is_ok());
    let is_named =
        |service: &ServiceName| ours.is_some_and(|leaf| tls::names(leaf, service.as_str()));
    let services = ServiceName::ALL.into_iter().filter(is_named).collect();
    Some((stream, Peer { address, services, certificates }))
}

/// Starts a reflection service that lists the services with these names.
pub fn reflection(names: &[&str]) -> Reflection<'static> {
    let builder = Reflection::configure()
        .register_encoded_file_descriptor_set(towline_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    names.iter().fold(builder, |builder, name| builder.with_service_name(*name))
}

/// A call joins its caller's trace. One without a trace, such as a probe, starts none.
fn span(request: &Request<Body>) -> Span {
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
