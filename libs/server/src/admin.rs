//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::bail;
use futures::StreamExt;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use crate::listen::{connections, listen};
use crate::settings::Http;
use crate::tls::{Files, Protocol};

const MAX_CONNECTIONS: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// Token reviews are limited, because anyone can send a token and each costs a call to the API server.
const MAX_REVIEWS_A_SECOND: u32 = 20;

/// What the endpoints ask of the process.
pub trait Probe: Send + Sync + 'static {
    /// Why the process is not ready, if it is not.
    fn unready(&self) -> Option<&'static str>;
    /// Whether a bearer token may read the metrics.
    fn may_scrape<'a>(&'a self, token: &'a str) -> BoxFuture<'a, bool>;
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
    /// When this second began, and its reviews so far.
    reviews: Mutex<(Instant, u32)>,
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
            files.server(Protocol::Admin)?;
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
        let reviews = Mutex::new((Instant::now(), 0));
        let endpoints = Endpoints { probe, registry, tls: self.tls, open: self.open, reviews };
        connections(self.listener)
            .for_each_concurrent(MAX_CONNECTIONS, |stream| endpoints.connection(stream))
            .await;
    }
}

impl Endpoints {
    async fn connection(&self, stream: TcpStream) {
        let Some(files) = &self.tls else {
            return self.serve_http(stream, self.open).await;
        };
        if let Ok(stream) = files.accept(Protocol::Admin, stream).await {
            let trusted = stream.get_ref().1.peer_certificates().is_some();
            self.serve_http(stream, trusted).await;
        }
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, trusted: bool) {
        let service = hyper::service::service_fn(|request: Request<_>| async move {
            Ok::<_, Infallible>(self.answer(request.map(drop), trusted).await)
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(%error, "an HTTP connection ended");
        }
    }

    async fn answer(&self, request: Request<()>, trusted: bool) -> Response<String> {
        match request.uri().path() {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/readyz" => match self.probe.unready() {
                None => text(StatusCode::OK, "ok\n"),
                Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
            },
            "/metrics" => {
                let header = request.headers().get(AUTHORIZATION);
                match header.and_then(|header| header.to_str().ok()?.strip_prefix("Bearer ")) {
                    _ if trusted => self.metrics().await,
                    Some(_) if !self.may_review() => too_many_reviews(),
                    Some(token) if self.probe.may_scrape(token).await => self.metrics().await,
                    Some(_) => text(StatusCode::FORBIDDEN, "this token may not get /metrics\n"),
                    None => text(
                        StatusCode::UNAUTHORIZED,
                        "give a bearer token that may get /metrics, or over HTTPS a client certificate\n",
                    ),
                }
            }
            _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"),
        }
    }

    fn may_review(&self) -> bool {
        let (since, count) = &mut *self.reviews.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        *count <= MAX_REVIEWS_A_SECOND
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

fn too_many_reviews() -> Response<String> {
    let why = format!(
        "the limit is {MAX_REVIEWS_A_SECOND} tokens a second; try again, or give a client certificate\n"
    );
    let mut response = text(StatusCode::TOO_MANY_REQUESTS, why);
    response.headers_mut().insert(RETRY_AFTER, 1.into());
    response
}

fn text(status: StatusCode, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Refusing;

    impl Probe for Refusing {
        fn unready(&self) -> Option<&'static str> {
            None
        }

        fn may_scrape<'a>(&'a self, _token: &'a str) -> BoxFuture<'a, bool> {
            Box::pin(async { false })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn tokens_are_reviewed_at_a_limited_rate_and_others_are_served_meanwhile() {
        let endpoints = Endpoints {
            probe: Box::new(Refusing),
            registry: prometheus::Registry::new(),
            tls: None,
            open: false,
            reviews: Mutex::new((Instant::now(), 0)),
        };
        let get = async |path: &str, trusted| {
            let request = Request::get(path).header(AUTHORIZATION, "Bearer a").body(()).unwrap();
            endpoints.answer(request, trusted).await.status()
        };
        for _ in 0..2 {
            for _ in 0..20 {
                assert_eq!(get("/metrics", false).await, StatusCode::FORBIDDEN);
            }
            assert_eq!(get("/metrics", false).await, StatusCode::TOO_MANY_REQUESTS);
            assert_eq!(get("/metrics", true).await, StatusCode::OK);
            assert_eq!(get("/readyz", false).await, StatusCode::OK);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
    }
}
