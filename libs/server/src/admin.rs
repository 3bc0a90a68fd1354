//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::future::BoxFuture;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tonic::{Code, Status};

use crate::listen::{connections, listen};
use crate::settings::Http;
use crate::tls;

const MAX_CONNECTIONS: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// What the endpoints ask of the process.
pub trait Probe: Send + Sync + 'static {
    /// Why the process should be restarted, if it should.
    fn unhealthy(&self) -> Option<String>;
    /// Why the process is not ready, if it is not.
    fn unready(&self) -> Option<&'static str>;
    /// Checks that the bearer token in the headers of a request from `address` may read the metrics.
    fn may_scrape<'a>(
        &'a self,
        address: IpAddr,
        headers: &'a HeaderMap,
    ) -> BoxFuture<'a, Result<(), Status>>;
}

/// A bound HTTP port.
pub struct Admin {
    listener: TcpListener,
    tls: Option<Files>,
    open: bool,
}

/// Who may read the metrics over plain HTTP on an address other than loopback. Metrics name every guest and operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlainMetrics {
    /// Callers with a bearer token that may get `/metrics`.
    #[default]
    Authorized,
    /// Anyone, as with OLM's catalog-operator.
    Open,
}

struct Endpoints {
    probe: Box<dyn Probe>,
    registry: prometheus::Registry,
    tls: Option<Files>,
    /// Whether a plain HTTP connection needs no credential.
    open: bool,
}

/// The files of HTTPS. They are read for each new connection, so a rotation needs no restart.
struct Files {
    cert: PathBuf,
    key: PathBuf,
    ca: Option<PathBuf>,
}

impl Files {
    fn config(&self) -> anyhow::Result<rustls::ServerConfig> {
        let build = || {
            let ca = self.ca.as_deref().map(tls::read).transpose()?;
            tls::admin_server(&tls::read(&self.cert)?, &tls::read(&self.key)?, ca.as_deref())
        };
        build().with_context(|| format!("cannot serve TLS with {}", self.cert.display()))
    }
}

impl Admin {
    /// Binds `http.listen`.
    pub fn bind(settings: &Http, plain: PlainMetrics) -> anyhow::Result<Self> {
        let tls = match (settings.cert.clone(), settings.key.clone()) {
            (Some(cert), Some(key)) => Some(Files { cert, key, ca: settings.client_ca.clone() }),
            (None, None) => None,
            _ => bail!("bad settings: give both http.cert and http.key, or neither"),
        };
        if let Some(files) = &tls {
            files.config()?;
        }
        let open = settings.listen.ip().is_loopback() || plain == PlainMetrics::Open;
        Ok(Self { listener: listen(settings.listen)?, tls, open })
    }

    /// The address, with the port that was chosen.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until dropped.
    pub async fn serve(self, probe: Box<dyn Probe>, registry: prometheus::Registry) {
        let endpoints = Endpoints { probe, registry, tls: self.tls, open: self.open };
        connections(self.listener)
            .for_each_concurrent(MAX_CONNECTIONS, |stream| endpoints.connection(stream))
            .await;
    }
}

impl Endpoints {
    async fn connection(&self, stream: TcpStream) {
        let Ok(peer) = stream.peer_addr() else { return };
        let Some(files) = &self.tls else {
            return self.serve_http(stream, peer.ip(), self.open).await;
        };
        if let Ok(stream) = tls::accept(files.config(), stream).await {
            let trusted = stream.get_ref().1.peer_certificates().is_some();
            self.serve_http(stream, peer.ip(), trusted).await;
        }
    }

    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: IpAddr,
        trusted: bool,
    ) {
        let service = hyper::service::service_fn(|request: Request<_>| async move {
            Ok::<_, Infallible>(self.answer(request.map(drop), peer, trusted).await)
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(%error, "an HTTP connection ended");
        }
    }

    async fn answer(&self, request: Request<()>, peer: IpAddr, trusted: bool) -> Response<String> {
        let probed = |problem: Option<&str>| match problem {
            None => text(StatusCode::OK, "ok\n"),
            Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        };
        match request.uri().path() {
            "/healthz" => probed(self.probe.unhealthy().as_deref()),
            "/readyz" => probed(self.probe.unready()),
            "/metrics" if trusted => self.metrics().await,
            "/metrics" => match self.probe.may_scrape(peer, request.headers()).await {
                Ok(()) => self.metrics().await,
                Err(status) => refusal(&status),
            },
            _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"),
        }
    }

    async fn metrics(&self) -> Response<String> {
        let registry = self.registry.clone();
        let encode = move || prometheus::TextEncoder::new().encode_to_string(&registry.gather());
        match tokio::task::spawn_blocking(encode).await {
            // The encoder leaves control characters in labels, where a backslash must be doubled.
            Ok(Ok(body)) => text(StatusCode::OK, towline_documents::printable_with(&body, r"\\u")),
            _ => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n"),
        }
    }
}

fn refusal(status: &Status) -> Response<String> {
    let why = format!("{}\n", status.message());
    match status.code() {
        Code::Unauthenticated => text(StatusCode::UNAUTHORIZED, why),
        Code::PermissionDenied => text(StatusCode::FORBIDDEN, why),
        _ => {
            let mut response = text(StatusCode::SERVICE_UNAVAILABLE, why);
            response.headers_mut().insert(RETRY_AFTER, 1.into());
            response
        }
    }
}

fn text(status: StatusCode, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
