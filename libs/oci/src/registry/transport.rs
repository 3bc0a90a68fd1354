//! HTTP as registries speak it: TLS by host, redirects, throttling and stalls.

use std::{
    collections::{HashMap, HashSet},
    error::Error,
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use towline_proxy_dialer::{DialError, Dialer, tls};
use url::{Host, Position, Url};

use super::remember;
use crate::{ErrorKind, Limits, PullError, Trust, error::excerpt, reference::canonical_registry};

mod retry_after;
mod unverified;

const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A longer `Retry-After` fails the pull, and later ones, until it has passed.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(10);
const MAX_ERROR_BYTES: u64 = 64 * 1024;
const MAX_WARNINGS: usize = 32;

type Http = legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Roots {
    Common,
    Host(String),
    Unverified,
}

pub(super) struct Transport {
    dialer: Dialer,
    trust: Trust,
    pub(super) limits: Limits,
    /// Made on first use: most guests never pull.
    clients: Mutex<HashMap<Roots, Http>>,
    /// Whether a registry last answered over plain HTTP.
    plain: Mutex<HashMap<String, bool>>,
    throttled_until: Mutex<HashMap<String, Instant>>,
    /// The registries' warnings that have been logged.
    warned: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub(super) struct Call {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) accept: &'static str,
    pub(super) authorization: Option<SecretString>,
    pub(super) form: Option<SecretString>,
}

struct Failure {
    error: PullError,
    /// The host was reached, and does not speak TLS.
    not_tls: bool,
}

impl From<PullError> for Failure {
    fn from(error: PullError) -> Self {
        Self { error, not_tls: false }
    }
}

fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

fn registry_url(scheme: &str, host: &str, path: &str) -> Result<Url, PullError> {
    let invalid = |why: String| {
        PullError::new(ErrorKind::Invalid, format!("bad registry host {host}: {why}"))
    };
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
    pub(super) fn new(dialer: Dialer, mut trust: Trust, limits: Limits) -> Self {
        trust.host_roots = trust
            .host_roots
            .into_iter()
            .map(|(host, pem)| (canonical_registry(&host), pem))
            .collect();
        let (clients, plain, throttled_until, warned) = Default::default();
        Self { dialer, trust, limits, clients, plain, throttled_until, warned }
    }

    /// Whether `host` means the same server to every tenant: we choose the route, or public roots vouch for it.
    pub(super) fn is_authentic(&self, host: &str) -> bool {
        self.is_own_route(host)
            || registry_url("https", host, "/").is_ok_and(|url| {
                self.trust.roots.is_empty()
                    && self.roots(&url) == Roots::Common
                    && !self.may_be_plain(&url)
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
            method: method.clone(),
            url,
            accept,
            authorization: authorization.cloned(),
            form: None,
        };
        if self.plain.lock().get(host) != Some(&true) {
            let url = registry_url("https", host, path)?;
            let may_be_plain = self.may_be_plain(&url);
            match self.follow(call(url)).await {
                Err(failure) if failure.not_tls && may_be_plain => {}
                outcome => return outcome.map_err(|failure| failure.error),
            }
        }
        let outcome = self.send(call(registry_url("http", host, path)?)).await;
        // 400 is what a server that has since turned to TLS says.
        let plain = outcome.as_ref().is_ok_and(|reply| reply.status() != StatusCode::BAD_REQUEST);
        remember(&mut self.plain.lock(), host.into(), plain);
        outcome
    }

    pub(super) async fn send(&self, call: Call) -> Result<Reply, PullError> {
        self.follow(call).await.map_err(|failure| failure.error)
    }

    async fn follow(&self, mut call: Call) -> Result<Reply, Failure> {
        let mut left_origin = false;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.patiently(&call).await?;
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

    async fn patiently(&self, call: &Call) -> Result<Response<Incoming>, Failure> {
        let host = authority(&call.url);
        let mut attempt = 0;
        loop {
            // Before each try, since another request may have been told to wait meanwhile.
            if !self.throttled_for(host).is_zero() {
                let message =
                    format!("{host} is throttling us, and its Retry-After has not yet passed");
                return Err(PullError::new(ErrorKind::Unavailable, message).into());
            }
            let response = self.once(call).await?;
            if !matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) {
                return Ok(response);
            }
            let asked = retry_after::wait(response.headers()).min(LONGEST_RETRY_AFTER);
            if asked > LONGEST_PAUSE || attempt == RETRIES {
                if asked > self.throttled_for(host) {
                    let until = Instant::now() + asked;
                    remember(&mut self.throttled_until.lock(), host.to_owned(), until);
                }
                return Ok(response);
            }
            sleep(asked.max((FIRST_PAUSE * (1 << attempt)).mul_f64(0.75 + fastrand::f64() / 2.0)))
                .await;
            attempt += 1;
        }
    }

    async fn once(&self, call: &Call) -> Result<Response<Incoming>, Failure> {
        let host = authority(&call.url);
        let invalid =
            |why: &str| PullError::new(ErrorKind::Invalid, format!("cannot call {host}: {why}"));
        if call.url.scheme() != "https"
            && !(call.url.scheme() == "http" && self.may_be_plain(&call.url))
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

        match timeout(self.limits.stall, self.client(&call.url)?.request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(classify(host, &error)),
            Err(_) => Err(stalled(host, self.limits.stall).into()),
        }
    }

    fn may_be_plain(&self, url: &Url) -> bool {
        self.roots(url) == Roots::Unverified
            || match url.host() {
                Some(Host::Domain(name)) => name == "localhost",
                Some(Host::Ipv4(ip)) => ip.is_loopback(),
                Some(Host::Ipv6(ip)) => ip.is_loopback(),
                None => false,
            }
    }

    fn roots(&self, url: &Url) -> Roots {
        let registry = canonical_registry(authority(url));
        let insecure = self.trust.insecure.iter().any(|scope| match scope.strip_prefix('*') {
            Some(domain) => {
                domain.starts_with('.') && url.host_str().is_some_and(|host| host.ends_with(domain))
            }
            None => {
                scope.split('/').next().is_some_and(|host| canonical_registry(host) == registry)
            }
        });
        if insecure {
            Roots::Unverified
        } else if self.trust.host_roots.contains_key(&registry) {
            Roots::Host(registry)
        } else {
            Roots::Common
        }
    }

    fn client(&self, url: &Url) -> Result<Http, PullError> {
        let roots = self.roots(url);
        if let Some(client) = self.clients.lock().get(&roots) {
            return Ok(client.clone());
        }
        let own =
            if let Roots::Host(host) = &roots { self.trust.host_roots.get(host) } else { None };
        let mut config = tls::system_roots_with(self.trust.roots.iter().chain(own))
            .and_then(|roots| tls::client_config(roots, None))
            .map_err(|e| {
                PullError::new(
                    ErrorKind::Invalid,
                    format!("the cluster's CAs for {}: {e}", authority(url)),
                )
            })?;
        if roots == Roots::Unverified {
            config
                .dangerous()
                .set_certificate_verifier(Arc::new(unverified::AnyCertificate::new()));
        }
        // HTTP/1.1 alone: a connection that stalls is dropped with its request, and holds up no other.
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(config).https_or_http().enable_http1();
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(30))
            .pool_max_idle_per_host(4)
            .build(connector.wrap_connector(self.dialer.clone()));
        self.clients.lock().insert(roots, client.clone());
        Ok(client)
    }
}

fn stalled(host: &str, limit: Duration) -> PullError {
    PullError::new(ErrorKind::Unreachable, format!("{host} stalled: it sent nothing for {limit:?}"))
}

fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    loop {
        error = match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(inner) => inner,
            None => match error.source() {
                Some(source) => source,
                None => return error,
            },
        };
    }
}

fn classify(host: &str, error: &legacy::Error) -> Failure {
    let cause = root_cause(error);
    let (message, not_tls) = match cause.downcast_ref::<rustls::Error>() {
        _ if cause.is::<DialError>() => (cause.to_string(), false),
        Some(rustls::Error::InvalidCertificate(_)) => (
            format!("{host}: {cause}; if its CA is private, add that to the cluster's trusted CAs"),
            false,
        ),
        Some(rustls::Error::InvalidMessage(_)) => (format!("{host} does not speak TLS"), true),
        other => (format!("{host}: {cause}"), other.is_none() && error.is_connect()),
    };
    Failure { error: PullError::new(ErrorKind::Unreachable, message), not_tls }
}

/// A response. Messages name only its host, since a redirect's URL may itself be a credential.
pub(super) struct Reply {
    response: Response<Incoming>,
    url: Url,
    left_origin: bool,
    stall: Duration,
}

impl Reply {
    pub(super) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(super) fn left_origin(&self) -> bool {
        self.left_origin
    }

    pub(super) fn headers(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.response.headers().get_all(name).iter().filter_map(|value| value.to_str().ok())
    }

    pub(super) fn header(&self, name: &'static str) -> Option<&str> {
        self.headers(name).next()
    }

    pub(super) fn resolve(&self, link: &str) -> Option<Url> {
        self.url.join(link).ok()
    }

    /// Turns a failure into an error in the registry's own words.
    pub(super) async fn success(self) -> Result<Self, PullError> {
        let status = self.status();
        let kind = match status.as_u16() {
            200 => return Ok(self),
            401 | 403 => ErrorKind::Denied,
            404 => ErrorKind::NotFound,
            408 | 429 | 500.. => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        let mut parts = vec![format!("{} answered {status}", authority(&self.url))];
        let body = self.bytes(MAX_ERROR_BYTES).await.unwrap_or_default();
        // Only the specification's error format is quoted: other pages may echo the request.
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let words = ["/errors/0/code", "/errors/0/message", "/details"];
        parts
            .extend(words.into_iter().filter_map(|path| body.pointer(path)?.as_str()).map(excerpt));
        Err(PullError::new(kind, parts.join(": ")))
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, PullError> {
        let host = authority(&self.url);
        match timeout(self.stall, self.response.body_mut().frame()).await {
            Err(_) => Err(stalled(host, self.stall)),
            Ok(None) => Ok(None),
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(Some(Err(error))) => {
                Err(PullError::new(ErrorKind::Corrupt, format!("{host}: {}", root_cause(&error))))
            }
        }
    }

    pub(super) async fn bytes(mut self, limit: u64) -> Result<Vec<u8>, PullError> {
        let (host, deadline) = (authority(&self.url).to_owned(), self.stall * 2);
        let read = async {
            let mut bytes = Vec::new();
            while let Some(chunk) = self.chunk().await? {
                if (bytes.len() + chunk.len()) as u64 > limit {
                    let message = format!("{host} sent a document of more than {limit} bytes");
                    return Err(PullError::new(ErrorKind::TooLarge, message));
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        };
        timeout(deadline, read).await.unwrap_or_else(|_| {
            Err(PullError::new(
                ErrorKind::Unreachable,
                format!("{host} stalled: one document took over {deadline:?}"),
            ))
        })
    }
}
