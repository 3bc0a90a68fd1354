//! One HTTP/2 connection to a catalog server. A tonic channel would reconnect silently, and so hide a restart.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt};
use http::Uri;
use http::uri::PathAndQuery;
use hyper::client::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::{Code, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tower::util::BoxCloneSyncService;
use towline_proto::api::{GetBundleInChannelRequest, GetPackageRequest};
use towline_proxy_dialer::{DialError, Dialer, Hop};
use towline_server::describe;

use super::reply;
use crate::undecoded::Undecoded;

const CHECK_LIMIT: Duration = Duration::from_secs(4);
const MAX_HEALTH_BYTES: usize = 4 << 10;
/// A message may hold a bundle with all its manifests, including its CSV twice.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A package's reply holds only names and deprecations, and many are awaited at once.
const MAX_PACKAGE_BYTES: usize = 4 << 20;
/// How much a server may send ahead, which is also what is buffered while a load waits for its permit.
const WINDOW_BYTES: u32 = 512 << 10;
/// What gRPC dials when an address has no port.
const DEFAULT_PORT: u16 = 443;

/// A parsed `spec.address`.
#[derive(Debug)]
pub(crate) struct Target {
    origin: Uri,
    host: String,
    port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not host:port, such as catalog.olm.svc:50051")]
pub(crate) struct TargetError(String);

impl Target {
    pub(crate) fn parse(address: &str) -> Result<Self, TargetError> {
        let error = || TargetError(address.chars().take(300).collect());
        // OLM hands the address to gRPC, which also takes these forms.
        let bare = ["dns:///", "passthrough:///"]
            .iter()
            .find_map(|scheme| address.trim().strip_prefix(scheme));
        let authority: http::uri::Authority =
            bare.unwrap_or(address.trim()).parse().map_err(|_| error())?;
        let host = authority.host().to_owned();
        let port = if authority == *host { Some(DEFAULT_PORT) } else { authority.port_u16() };
        let port = port
            .filter(|&port| port != 0 && !host.is_empty() && !address.contains('@'))
            .ok_or_else(error)?;
        let origin = Uri::builder()
            .scheme("http")
            .authority(authority)
            .path_and_query("/")
            .build()
            .map_err(|_| error())?;
        Ok(Self { origin, host, port })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "catalog at {}:{}", self.host, self.port)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the connection broke, or the server does not speak plaintext gRPC: {0}")]
    Broken(String),
    #[error("it did not answer a health check within {CHECK_LIMIT:?}")]
    Silent,
    #[error("its health check says that it is not serving")]
    NotServing,
}

impl ConnectError {
    pub(crate) fn hop(&self) -> Hop {
        match self {
            Self::Dial(error) => error.hop(),
            Self::Broken(_) | Self::Silent | Self::NotServing => Hop::Target,
        }
    }
}

pub(crate) struct Connection {
    /// Lets generated clients use the connection.
    requests: BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>,
    origin: Uri,
    closed: CancellationToken,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Succeeds once the server has answered a health check.
    pub(crate) async fn open(dialer: &Dialer, target: &Target) -> Result<Self, ConnectError> {
        let stream = TokioIo::new(dialer.dial(&target.host, target.port).await?);
        let handshake = Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW_BYTES)
            .handshake(stream);
        let outcome = timeout(CHECK_LIMIT, handshake).await.map_err(|_| ConnectError::Silent)?;
        let (mut sender, driver) =
            outcome.map_err(|error| ConnectError::Broken(describe(&error)))?;
        let requests = BoxCloneSyncService::new(tower::service_fn(move |request| {
            let response = sender.send_request(request).map_ok(|response| response.map(Body::new));
            response.map_ok(reply::checked).map_err(|error| Status::unavailable(describe(&error)))
        }));
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        let driver = AbortOnDropHandle::new(tokio::spawn(driver.map(move |_| drop(guard))));
        let connection = Self { requests, origin: target.origin.clone(), closed, _driver: driver };
        connection.check().await?;
        Ok(connection)
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(crate) async fn check(&self) -> Result<(), ConnectError> {
        let mut client = HealthClient::with_origin(self.requests.clone(), self.origin.clone())
            .max_decoding_message_size(MAX_HEALTH_BYTES);
        match timeout(CHECK_LIMIT, client.check(HealthCheckRequest::default())).await {
            Err(_) => Err(ConnectError::Silent),
            Ok(Ok(reply)) if reply.get_ref().status() == ServingStatus::NotServing => {
                Err(ConnectError::NotServing)
            }
            Ok(Ok(_)) => Ok(()),
            // OLM never calls the health service, so a server may lack one. This error still shows that it answers.
            Ok(Err(status)) if matches!(status.code(), Code::Unimplemented | Code::NotFound) => {
                Ok(())
            }
            Ok(Err(status)) => Err(ConnectError::Broken(status.message().to_owned())),
        }
    }

    /// Each message is an encoded `api.Bundle`.
    pub(crate) async fn list_bundles(&self) -> Result<Streaming<Bytes>, Status> {
        let mut client = Grpc::with_origin(self.requests.clone(), self.origin.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let route = PathAndQuery::from_static("/api.Registry/ListBundles");
        let request = tonic::Request::new(Bytes::new());
        Ok(client.server_streaming(request, route, Undecoded).await?.into_inner())
    }

    /// The reply is an encoded `api.Package`.
    pub(crate) async fn get_package(&self, name: &str) -> Result<Bytes, Status> {
        let request = GetPackageRequest { name: name.to_owned() };
        self.unary("/api.Registry/GetPackage", &request, MAX_PACKAGE_BYTES).await
    }

    /// The reply is the encoded `api.Bundle` at the head of a channel.
    pub(crate) async fn get_head(&self, package: &str, channel: &str) -> Result<Bytes, Status> {
        let request = GetBundleInChannelRequest {
            pkg_name: package.to_owned(),
            channel_name: channel.to_owned(),
        };
        self.unary("/api.Registry/GetBundleForChannel", &request, MAX_MESSAGE_BYTES).await
    }

    async fn unary(
        &self,
        route: &'static str,
        request: &impl Message,
        limit: usize,
    ) -> Result<Bytes, Status> {
        let mut client = Grpc::with_origin(self.requests.clone(), self.origin.clone())
            .max_decoding_message_size(limit);
        let (route, request) =
            (PathAndQuery::from_static(route), tonic::Request::new(request.encode_to_vec().into()));
        Ok(client.unary(request, route, Undecoded).await?.into_inner())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::task::{Context, Poll};

    use super::*;

    type Fields = &'static [(&'static str, &'static str)];

    struct Trailers(Option<http::HeaderMap>);

    impl hyper::body::Body for Trailers {
        type Data = bytes::Bytes;
        type Error = Infallible;

        fn poll_frame(
            mut self: std::pin::Pin<&mut Self>,
            _: &mut Context<'_>,
        ) -> Poll<Option<Result<hyper::body::Frame<Self::Data>, Infallible>>> {
            Poll::Ready(self.0.take().map(|trailers| Ok(hyper::body::Frame::trailers(trailers))))
        }
    }

    /// What `GetPackage` gives when a server without a health service answers it like this.
    async fn code_of(http: u16, headers: Fields, trailers: Option<Fields>) -> Code {
        let map = |fields: Fields| {
            let parse = |&(name, value): &(&str, &str)| {
                (http::HeaderName::try_from(name).unwrap(), value.parse().unwrap())
            };
            fields.iter().map(parse).collect::<http::HeaderMap>()
        };
        let service = hyper::service::service_fn(move |request: http::Request<_>| async move {
            if request.uri().path().ends_with("/Check") {
                return Ok::<_, Infallible>(Status::unimplemented("").into_http::<Body>());
            }
            let mut response = http::Response::new(Body::new(Trailers(trailers.map(map))));
            *response.status_mut() = http.try_into().unwrap();
            *response.headers_mut() = map(headers);
            Ok(response)
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = Target::parse(&listener.local_addr().unwrap().to_string()).unwrap();
        tokio::spawn(async move {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            drop(server.serve_connection(stream, service).await);
        });
        let connection = Connection::open(&Dialer::direct(), &target).await.unwrap();
        connection.get_package("a").await.unwrap_err().code()
    }

    #[tokio::test]
    async fn only_the_servers_own_status_can_say_that_a_package_is_absent() {
        const ABSENT: Fields = &[("grpc-status", "2"), ("grpc-status-details-bin", "not base64!")];
        assert_eq!(code_of(200, ABSENT, None).await, Code::Unknown);
        assert_eq!(code_of(200, &[], Some(ABSENT)).await, Code::Unknown);
        assert_eq!(code_of(200, &[], None).await, Code::Unavailable);
        assert_eq!(code_of(200, &[], Some(&[("other", "a")])).await, Code::Unavailable);
        assert_eq!(code_of(500, &[], None).await, Code::Unavailable);
    }

    #[test]
    fn addresses() {
        let good = [
            ("c.ns.svc:50051", "c.ns.svc", 50051),
            (" dns:///c:1 ", "c", 1),
            ("[::1]:2", "[::1]", 2),
            ("c", "c", 443),
        ];
        for (address, host, port) in good {
            let target = Target::parse(address).unwrap();
            assert_eq!((&*target.host, target.port), (host, port));
        }
        for bad in [
            "http://c:1",
            "c:port",
            "c:0",
            "c:70000",
            ":1",
            "c:",
            "user@c:1",
            "c:1/path",
            "unix:///run/c",
            "a b:1",
        ] {
            assert!(Target::parse(bad).is_err(), "{bad}");
        }
    }
}
