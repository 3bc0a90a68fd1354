//! HTTP as registries speak it: the choice of scheme, redirects, throttling and stalls.

use std::collections::HashSet;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use lru::LruCache;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep, timeout};
use towline_backoff::Backoff;
use towline_proxy_dialer::{DialError, Dialer, root_cause};
use url::{Host, Position, Url};

pub(super) use self::reply::Reply;
use self::trust::Roots;
use crate::error::excerpt;
use crate::{ErrorKind, Limits, PullError, Trust};

mod reply;
mod retry_after;
mod trust;

const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A longer `Retry-After` fails the pull, and later ones, until it has passed.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(10);
const MAX_WARNINGS: usize = 32;
const MAX_TABLE_ENTRIES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

type Http = legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Https,
    Http,
}

pub(super) struct Transport {
    dialer: Dialer,
    trust: Trust,
    pub(super) limits: Limits,
    /// The HTTP clients, which are made on first use because most guests never pull.
    clients: Mutex<LruCache<Roots, Http>>,
    /// How each registry last answered.
    schemes: Mutex<LruCache<String, Scheme>>,
    throttled_until: Mutex<LruCache<String, Instant>>,
    /// The registries' warnings that have been logged.
    warned: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub(super) struct Call<'a> {
    /// The registry for which the call is made. Its trust holds for its token server and its storage too.
    pub(super) registry: &'a str,
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) accept: &'static str,
    pub(super) authorization: Option<SecretString>,
    pub(super) form: Option<SecretString>,
}

struct Failure {
    error: PullError,
    stage: Stage,
}

/// How far a call came before it failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// No connection was made, or the host does not speak TLS.
    Connecting,
    /// The host's certificate was refused, or it gave no response.
    Requesting,
    /// The host has answered, or there was no attempt to reach it.
    Other,
}

impl From<PullError> for Failure {
    fn from(error: PullError) -> Self {
        Self { error, stage: Stage::Other }
    }
}

/// A bounded table that takes no memory while it is empty, since most guests never pull.
pub(super) fn table<K: Hash + Eq, V>() -> LruCache<K, V> {
    LruCache::sparse(MAX_TABLE_ENTRIES)
}

fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

fn registry_url(scheme: &str, host: &str, path: &str) -> Result<Url, PullError> {
    let invalid = |why: String| PullError::invalid(format!("bad registry host {host}: {why}"));
    let url = Url::parse(&format!("{scheme}://{host}{path}"))
        .map_err(|error| invalid(error.to_string()))?;
    // `Url` reads 0x7f.1 as an address, which a policy on the usual spelling would not have covered.
    match url.host() {
        Some(Host::Ipv4(ip)) if host.split(':').next() != Some(&ip.to_string()) => {
            Err(invalid(format!("write {ip}")))
        }
        _ => Ok(url),
    }
}

impl Transport {
    pub(super) fn new(dialer: Dialer, trust: Trust, limits: Limits) -> Self {
        Self {
            dialer,
            trust: trust.canonical(),
            limits,
            clients: Mutex::new(table()),
            schemes: Mutex::new(table()),
            throttled_until: Mutex::new(table()),
            warned: Mutex::default(),
        }
    }

    /// Whether `host` is the same server for every tenant, because we choose the route or only public roots are
    /// trusted.
    pub(super) fn is_authentic(&self, host: &str) -> bool {
        self.is_own_route(host)
            || registry_url("https", host, "/").is_ok_and(|url| {
                self.trust.roots.is_empty()
                    && self.trust.roots_for(host, &url) == Roots::Verified(Vec::new())
                    && !self.trust.allows_plain(host, &url)
            })
    }

    pub(super) fn is_own_route(&self, host: &str) -> bool {
        registry_url("https", host, "/").is_ok_and(|url| {
            self.dialer.is_own_route(
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or(443),
            )
        })
    }

    /// Calls a registry over TLS or, if it does not speak that and need not, over plain HTTP.
    pub(super) async fn registry(
        &self,
        method: Method,
        host: &str,
        path: &str,
        accept: &'static str,
        authorization: Option<&SecretString>,
    ) -> Result<Reply, PullError> {
        let call = |url| Call {
            registry: host,
            method: method.clone(),
            url,
            accept,
            authorization: authorization.cloned(),
            form: None,
        };
        let (https, http) = (registry_url("https", host, path)?, registry_url("http", host, path)?);
        let known = self.schemes.lock().get(host).copied();
        if known == Some(Scheme::Http) {
            return self.send_plain(call(http)).await;
        }
        if !self.trust.allows_plain(host, &https) {
            return self.send(call(https)).await;
        }

        // Where the reference has no port, 443 may belong to another server than the registry on 80.
        let may_be_another_server = self.trust.is_insecure(host)
            && https.port_or_known_default() != http.port_or_known_default();
        match self.follow(call(https)).await {
            Ok(reply) if reply.is_from_a_registry() => {
                self.schemes.lock().put(host.into(), Scheme::Https);
                Ok(reply)
            }
            Ok(reply) if may_be_another_server && known.is_none() => {
                let plain = self.send_plain(call(http)).await;
                Ok(plain.ok().filter(Reply::is_from_a_registry).unwrap_or(reply))
            }
            Err(Failure { error, stage })
                if stage == Stage::Connecting
                    || stage == Stage::Requesting && may_be_another_server =>
            {
                self.send_plain(call(http)).await.map_err(|plain| {
                    if plain.to_string() == error.to_string() {
                        return plain;
                    }
                    plain.context(format_args!("{error}; over plain HTTP"))
                })
            }
            outcome => outcome.map_err(|failure| failure.error),
        }
    }

    /// Calls a registry over plain HTTP, and remembers whether that works.
    async fn send_plain(&self, call: Call<'_>) -> Result<Reply, PullError> {
        let host = call.registry;
        let outcome = self.send(call).await;
        let mut schemes = self.schemes.lock();
        match &outcome {
            Ok(reply) if reply.is_from_a_registry() => {
                schemes.put(host.into(), Scheme::Http);
            }
            // A 400 may mean that the server has switched to TLS, so the scheme is forgotten then.
            Ok(reply) if reply.status() != StatusCode::BAD_REQUEST => {}
            _ => _ = schemes.pop(host),
        }
        outcome
    }

    pub(super) async fn send(&self, call: Call<'_>) -> Result<Reply, PullError> {
        self.follow(call).await.map_err(|failure| failure.error)
    }

    async fn follow(&self, mut call: Call<'_>) -> Result<Reply, Failure> {
        let mut left_origin = false;
        for redirects in 0..=MAX_REDIRECTS {
            let response = match self.send_with_retries(&call).await {
                Err(failure) if redirects > 0 => return Err(failure.error.into()),
                outcome => outcome?,
            };
            let reply =
                Reply { response, url: call.url.clone(), left_origin, stall: self.limits.stall };
            self.log_warnings(&reply);
            let redirected = matches!(reply.status().as_u16(), 301..=303 | 307 | 308);
            let Some(next) =
                reply.header("location").filter(|_| redirected).and_then(|to| reply.resolve(to))
            else {
                return Ok(reply);
            };
            if next.origin() != call.url.origin() {
                (call.authorization, call.form, left_origin) = (None, None, true);
            }
            if reply.status() == StatusCode::SEE_OTHER && call.method == Method::POST {
                (call.method, call.form) = (Method::GET, None);
            }
            let asked = retry_after::wait(reply.response.headers());
            if !asked.is_zero() {
                sleep(asked.min(LONGEST_PAUSE)).await;
            }
            call.url = next;
        }
        let message = format!("{} redirects more than {MAX_REDIRECTS} times", authority(&call.url));
        Err(PullError::new(ErrorKind::Unavailable, message).into())
    }

    fn log_warnings(&self, reply: &Reply) {
        for warning in reply.headers("warning").filter_map(|text| text.strip_prefix("299 - ")) {
            let (registry, warning) = (authority(&reply.url), excerpt(warning.trim_matches('"')));
            let mut warned = self.warned.lock();
            if warned.len() < MAX_WARNINGS && warned.insert(format!("{registry} {warning}")) {
                tracing::warn!(registry, warning, "a registry sent a warning");
            }
        }
    }

    /// What is left of the wait that `host` has asked for.
    fn throttled_for(&self, host: &str) -> Duration {
        let until = self.throttled_until.lock().get(host).copied();
        until.map(|until| until.saturating_duration_since(Instant::now())).unwrap_or_default()
    }

    async fn send_with_retries(&self, call: &Call<'_>) -> Result<Response<Incoming>, Failure> {
        let host = authority(&call.url);
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE).with_jitter(0.25);
        loop {
            // This is checked before each try, since another request may have been told to wait meanwhile.
            if !self.throttled_for(host).is_zero() {
                let message =
                    format!("{host} is throttling us, and its Retry-After has not yet passed");
                return Err(PullError::new(ErrorKind::Unavailable, message).into());
            }
            let response = self.send_once(call).await?;
            if !matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) {
                return Ok(response);
            }
            let asked = retry_after::wait(response.headers()).min(LONGEST_RETRY_AFTER);
            if asked > LONGEST_PAUSE || backoff.failures() == RETRIES {
                if asked > self.throttled_for(host) {
                    let until = Instant::now() + asked;
                    self.throttled_until.lock().put(host.to_owned(), until);
                }
                return Ok(response);
            }
            sleep(asked.max(backoff.fail())).await;
        }
    }

    async fn send_once(&self, call: &Call<'_>) -> Result<Response<Incoming>, Failure> {
        let host = authority(&call.url);
        let invalid = |why: &str| PullError::invalid(format!("cannot call {host}: {why}"));
        if call.url.scheme() != "https"
            && !(call.url.scheme() == "http" && self.trust.allows_plain(call.registry, &call.url))
        {
            return Err(invalid(
                "only loopback and insecureRegistries may be reached without HTTPS",
            )
            .into());
        }
        let uri = format!(
            "{}://{}",
            call.url.scheme(),
            &call.url[Position::BeforeHost..Position::AfterQuery]
        );
        let mut request = Request::builder()
            .method(call.method.clone())
            .uri(uri)
            .header(header::USER_AGENT, concat!("towline/", env!("CARGO_PKG_VERSION")))
            .header(header::ACCEPT, call.accept);
        if let Some(secret) = &call.authorization {
            let mut value = HeaderValue::try_from(secret.expose_secret())
                .map_err(|_| invalid("malformed token"))?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        if call.form.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        let body = call
            .form
            .as_ref()
            .map(|form| Full::from(form.expose_secret().to_owned()))
            .unwrap_or_default();
        let request = request.body(body).map_err(|error| invalid(&error.to_string()))?;

        match timeout(self.limits.stall, self.client(call)?.request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(classify(host, &error)),
            Err(_) => {
                Err(Failure { error: stalled(host, self.limits.stall), stage: Stage::Requesting })
            }
        }
    }

    fn client(&self, call: &Call<'_>) -> Result<Http, PullError> {
        let roots = self.trust.roots_for(call.registry, &call.url);
        if let Some(client) = self.clients.lock().get(&roots) {
            return Ok(client.clone());
        }
        let config = self.trust.config(&roots).map_err(|error| {
            PullError::invalid(format!("cannot call {}: {error}", authority(&call.url)))
        })?;
        // Only HTTP/1.1 is used, so that a stalled connection is dropped with its request and holds up no other.
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1();
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(30))
            .pool_max_idle_per_host(4)
            .build(connector.wrap_connector(self.dialer.clone()));
        self.clients.lock().put(roots, client.clone());
        Ok(client)
    }
}

fn stalled(host: &str, limit: Duration) -> PullError {
    PullError::new(ErrorKind::Unreachable, format!("{host} stalled: it sent nothing for {limit:?}"))
}

fn classify(host: &str, error: &legacy::Error) -> Failure {
    let cause = root_cause(error);
    let (message, stage) = match cause.downcast_ref::<rustls::Error>() {
        _ if cause.is::<DialError>() => (cause.to_string(), Stage::Connecting),
        Some(rustls::Error::InvalidCertificate(_)) => (
            format!(
                "{host}: {cause}; if its CA is private, add that to the trusted CAs in catalog.registries.ca_files, or to the cluster's"
            ),
            Stage::Requesting,
        ),
        Some(rustls::Error::InvalidMessage(_)) => {
            (format!("{host} does not speak TLS"), Stage::Connecting)
        }
        None if error.is_connect() => (format!("{host}: {cause}"), Stage::Connecting),
        _ => (format!("{host}: {cause}"), Stage::Requesting),
    };
    Failure { error: PullError::new(ErrorKind::Unreachable, message), stage }
}
