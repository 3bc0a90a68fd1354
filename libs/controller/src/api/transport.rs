//! A kube client over the dialer: HTTP/2, so that watches share connections, with a limit on
//! the size and time of every answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use towline_proxy_dialer::{AllowList, Dialer, Proxy, ProxyVars};
use towline_server::describe;

use super::fence::{Fence, FencedStream};
use super::first_request::FirstRequest;
use super::health::Health;
use super::token::prepare_token;

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// The default time between pings. A frozen server is noticed within this plus the timeout of a ping.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_LIMIT: Duration = Duration::from_secs(10);
const MAX_TRIES: u32 = 5;
/// An API server allows 100 streams on a connection. The rest are left for other requests, which would otherwise wait
/// for a watch to end.
const WATCHES_PER_CONNECTION: usize = 64;

type Http = BoxCloneService<Request<Body>, Response<Incoming>, BoxError>;
type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;

/// The most bytes that the answer to a request may have, as an extension of that request.
#[derive(Clone, Copy)]
pub(crate) struct ResponseLimit(pub(crate) usize);

impl Default for ResponseLimit {
    fn default() -> Self {
        Self(MAX_RESPONSE_BYTES)
    }
}

#[derive(Debug, thiserror::Error)]
enum Exceeded {
    #[error("the API server did not answer within {REQUEST_LIMIT:?}")]
    Time,
    #[error(
        "the API server asked to wait for longer than the limit of {REQUEST_LIMIT:?}; it is overloaded"
    )]
    RetryAfter,
    #[error("the API server's answer is larger than the limit of {} MiB", MAX_RESPONSE_BYTES >> 20)]
    Size,
}

/// A client for a kubeconfig that the user of this process chose. It follows `HTTPS_PROXY`.
pub fn connect(config: &kube::Config) -> anyhow::Result<kube::Client> {
    Link::new(config.clone(), "cli")?.client()
}

/// Whether an answer was over the limit on size, so that a list should ask for smaller pages.
pub(crate) fn is_too_large(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Service(cause) if matches!(cause.downcast_ref(), Some(Exceeded::Size)))
}

/// How to reach one API server, and what all clients made from it share.
#[derive(Clone)]
pub struct Link {
    config: Arc<kube::Config>,
    dialer: Dialer,
    agent: HeaderValue,
    /// How often an idle connection is pinged.
    pub ping_interval: Duration,
    /// What every write has to pass, if anything.
    pub fence: Option<Fence>,
    /// What the requests so far have shown.
    pub health: Arc<Health>,
    /// The requests that have not been reported to the gate yet.
    pub requests: Arc<AtomicU64>,
}

impl Link {
    /// `who` names the process in the user agent.
    pub fn new(config: kube::Config, who: &str) -> anyhow::Result<Self> {
        // kube copies our own HTTPS_PROXY into `proxy_url` and ignores NO_PROXY, so the dialer reads both itself.
        let inherited = ["HTTPS_PROXY", "https_proxy"]
            .map(|name| std::env::var(name).ok()?.parse::<http::Uri>().ok());
        let dialer =
            match config.proxy_url.as_ref().filter(|_| !inherited.contains(&config.proxy_url)) {
                Some(url) => {
                    let proxy =
                        Proxy::parse(&url.to_string()).context("the kubeconfig's proxy-url")?;
                    Dialer::tenant(Some(proxy), AllowList::default())
                }
                None => Dialer::from_env(ProxyVars::WEB)?,
            };
        Ok(Self {
            config: Arc::new(config),
            dialer,
            agent: format!("towline/{} ({who})", env!("CARGO_PKG_VERSION")).try_into()?,
            ping_interval: PING_INTERVAL,
            fence: None,
            health: Arc::default(),
            requests: Arc::default(),
        })
    }

    /// A link to the same server whose writes must pass `fence`. It has its own health and request count.
    #[must_use]
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            fence: Some(fence),
            health: Arc::default(),
            requests: Arc::default(),
            ..self.clone()
        }
    }

    /// A link with the same server and fence, whose only credential is `token`.
    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        let mut config = kube::Config::clone(&self.config);
        config.auth_info =
            kube::config::AuthInfo { token: Some(token.into()), ..Default::default() };
        Self { config: Arc::new(config), health: Arc::default(), ..self.clone() }
    }

    /// A client with connections of its own.
    pub fn client(&self) -> anyhow::Result<kube::Client> {
        let first = Session::new(self, Some(self.http()?));
        let sessions = parking_lot::Mutex::new(vec![Arc::clone(&first)]);
        let sessions = Arc::new(sessions);
        let service = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap_or_default();
            let (session, watch) = if query.split('&').any(|pair| pair == "watch=true") {
                let (session, stream) = Session::for_watch(&first.link, &mut sessions.lock());
                (session, Some(stream))
            } else {
                (Arc::clone(&first), None)
            };
            async move {
                if let Some(fence) = &session.link.fence {
                    fence.renewed().await?;
                }
                let mut timeout_cause = Exceeded::Time;
                let answer =
                    timeout(REQUEST_LIMIT, session.send(request, watch, &mut timeout_cause)).await;
                answer.unwrap_or_else(|_| Err(timeout_cause.into()))
            }
        });
        Ok(kube::Client::new(service, self.config.default_namespace.clone()))
    }

    /// Reads the credentials, which may block, for a connection that is made on first use.
    fn http(&self) -> anyhow::Result<Http> {
        let mut config = kube::Config::clone(&self.config);
        prepare_token(&mut config)?;
        let mut tls = HttpsConnectorBuilder::new()
            .with_tls_config(config.rustls_client_config()?)
            .https_or_http();
        if let Some(name) = &config.tls_server_name {
            let name = name.clone().try_into().context("the kubeconfig's tls-server-name")?;
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let fence = self.fence.clone();
        let connector = self.dialer.clone().map_response(move |io: TokioIo<_>| {
            TokioIo::new(FencedStream { stream: io.into_inner(), fence })
        });
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(self.ping_interval)
            .http2_keep_alive_timeout(PING_LIMIT)
            .build(tls.enable_all_versions().wrap_connector(connector));
        Ok(ServiceBuilder::new()
            .boxed_clone()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(pool))
    }

    /// Whether the credentials come from a file or a program, and so may have been replaced.
    fn is_renewable(&self) -> bool {
        let user = &self.config.auth_info;
        user.exec.is_some() || user.token_file.is_some() || user.client_certificate.is_some()
    }
}

/// The path at which a token is reviewed.
pub const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
/// The path at which a user's right is reviewed.
pub const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// Whether a request can change the cluster. A review of a token or of a right is a POST that stores nothing.
fn is_write(head: &http::request::Parts) -> bool {
    head.method != Method::GET && ![TOKEN_REVIEWS, ACCESS_REVIEWS].contains(&head.uri.path())
}

/// One connection and its credentials.
struct Session {
    link: Link,
    first_request: FirstRequest,
    /// `None` at first, and once the credentials have been refused. A new certificate needs a new connection too.
    http: Mutex<Option<Http>>,
    watches: Arc<Semaphore>,
}

impl Session {
    fn new(link: &Link, http: Option<Http>) -> Arc<Self> {
        Arc::new(Self {
            link: link.clone(),
            first_request: FirstRequest::default(),
            http: Mutex::new(http),
            watches: Arc::new(Semaphore::new(WATCHES_PER_CONNECTION)),
        })
    }

    /// Takes a stream of the first session that has room for a watch, and adds a session if none has.
    fn for_watch(link: &Link, sessions: &mut Vec<Arc<Self>>) -> (Arc<Self>, OwnedSemaphorePermit) {
        loop {
            for session in &*sessions {
                if let Ok(stream) = Arc::clone(&session.watches).try_acquire_owned() {
                    return (Arc::clone(session), stream);
                }
            }
            sessions.push(Self::new(link, None));
        }
    }

    async fn http(&self) -> Result<Http, BoxError> {
        let mut cached = self.http.lock().await;
        if let Some(http) = cached.clone() {
            return Ok(http);
        }
        let link = self.link.clone();
        Ok(cached.insert(tokio::task::spawn_blocking(move || link.http()).await??).clone())
    }

    /// Sends a request, with retries. `timeout_cause` is kept at the error to report if the caller's timeout ends.
    async fn send(
        &self,
        request: Request<Body>,
        watch: Option<OwnedSemaphorePermit>,
        timeout_cause: &mut Exceeded,
    ) -> Result<Answer, BoxError> {
        let (link, mut http) = (&self.link, self.http().await?);
        let (mut head, body) = request.into_parts();
        head.headers.insert(USER_AGENT, link.agent.clone());
        let body = body.collect().await?.to_bytes();
        let mut tries = 0;
        loop {
            let first = self.first_request.wait().await;
            let write = match &link.fence {
                Some(fence) if is_write(&head) => Some(fence.pass().await?),
                _ => None,
            };
            link.requests.fetch_add(1, Ordering::Relaxed);
            let request = Request::from_parts(head.clone(), Body::from(body.clone()));
            let response = tower::Service::call(http.ready().await?, request).await;
            drop((write, first));
            tries += 1;
            if tries < MAX_TRIES && response.as_ref().is_err_and(|error| unprocessed(&**error)) {
                continue;
            }
            link.health.link(match &response {
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {
                    Err("the API server refuses the kubeconfig's credentials".to_owned())
                }
                Ok(_) => Ok(()),
                Err(error) => Err(describe(&**error)),
            });
            let response = response?;
            if response.status() == StatusCode::UNAUTHORIZED && link.is_renewable() {
                *self.http.lock().await = None;
            }
            match throttled(&head.method, &response) {
                Some(delay) if tries < MAX_TRIES => {
                    *timeout_cause = Exceeded::RetryAfter;
                    sleep(delay).await;
                    *timeout_cause = Exceeded::Time;
                }
                _ if watch.is_some() && response.status().is_success() => {
                    let keeping_stream = move |error: hyper::Error| {
                        let _kept = &watch;
                        error.into()
                    };
                    return Ok(response.map(|body| body.map_err(keeping_stream).boxed_unsync()));
                }
                _ => {
                    return read(response, head.extensions.get().copied().unwrap_or_default())
                        .await;
                }
            }
        }
    }
}

/// Whether HTTP/2 promises that the server did not act on the request. An API server sends GOAWAY
/// when it drains, and at random to rebalance its clients.
fn unprocessed(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        // Only streams past the last one that a GOAWAY names fail with it.
        let is_graceful = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_graceful || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// The delay that the server asks for. A write is sent again only if the server did not act on it.
fn throttled(method: &Method, response: &Response<Incoming>) -> Option<Duration> {
    let asked =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let seconds = match response.status() {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(1),
        StatusCode::SERVICE_UNAVAILABLE => asked?,
        status if status.is_server_error() && method == Method::GET => asked?,
        _ => return None,
    };
    Some(Duration::from_secs(seconds).max(Duration::from_millis(100)))
}

async fn read(response: Response<Incoming>, limit: ResponseLimit) -> Result<Answer, BoxError> {
    let (head, body) = response.into_parts();
    let body = match Limited::new(body, limit.0).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(Exceeded::Size.into()),
        Err(error) => return Err(error),
    };
    Ok(Response::from_parts(head, Full::new(body).map_err(Into::into).boxed_unsync()))
}
