//! Choosing a route, and following it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tower::{Service, ServiceExt};

use crate::error::root_cause;
use crate::hosts::Address;
use crate::tunnel::{self, Failure};
use crate::{AllowList, ConfigError, DialError, Hop, Proxy, ProxyRules, ProxyVars, Stream};

/// How long each phase of a dial may take: mapping the name, connecting, the TLS handshake and opening the tunnel.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets the kernel notice a peer that vanished under an idle watch, and keeps NAT entries alive.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// What a probe asks for. Names under `.invalid` never resolve (RFC 6761), so no server is disturbed.
const PROBE_HOST: &str = "towline-probe.invalid";

/// Gives the host to ask a proxy for in place of a name, such as a Service's cluster IP. `None` keeps the name.
pub type NameMapper = Arc<dyn Fn(String) -> BoxFuture<'static, Option<String>> + Send + Sync>;

#[derive(Debug)]
struct Tenant {
    proxy: Option<Proxy>,
    direct: AllowList,
}

/// A connector for tonic, hyper-util and hyper-rustls. Clones are cheap.
#[derive(Clone, Default)]
pub struct Dialer {
    /// The proxies that this process is configured with.
    egress: Arc<ProxyRules>,
    tenant: Option<Arc<Tenant>>,
    /// The proxies that the managed cluster names for itself.
    cluster: Arc<ProxyRules>,
    mapper: Option<NameMapper>,
    aliases: Arc<BTreeMap<String, String>>,
    timeout: Option<Duration>,
}

impl Dialer {
    /// Dials everything directly.
    pub fn direct() -> Self {
        Self::default()
    }

    /// Follows the given variables and `NO_PROXY`, by Go's rules: loopback is always dialled directly.
    pub fn from_env(vars: ProxyVars) -> Result<Self, ConfigError> {
        ProxyRules::from_vars(vars, |name| std::env::var(name).ok()).map(Self::from_rules)
    }

    /// As [`from_env`](Self::from_env), with the settings given.
    pub(crate) fn from_rules(rules: ProxyRules) -> Self {
        Self { egress: Arc::new(rules), ..Self::default() }
    }

    /// For addresses that a guest supplies: directly if `direct` names them, else through `proxy`, else not at all.
    pub fn tenant(proxy: Option<Proxy>, direct: AllowList) -> Self {
        Self::direct().for_tenant(proxy, direct)
    }

    /// As [`tenant`](Self::tenant), but the hosts that `direct` names leave by this dialer's proxies, for a
    /// management cluster that itself sits behind one.
    #[must_use]
    pub fn for_tenant(mut self, proxy: Option<Proxy>, direct: AllowList) -> Self {
        self.tenant = Some(Arc::new(Tenant { proxy, direct }));
        self
    }

    /// Adds the proxies that a cluster names for itself, as in OpenShift's `Proxy`.
    ///
    /// Our own proxies, if there are any, replace them. For a tenant they are addresses like any other that it
    /// supplies, so they are reached by the tenant rule, and serve only hosts that the allow list does not name.
    #[must_use]
    pub fn with_cluster_proxies(mut self, rules: ProxyRules) -> Self {
        self.cluster = Arc::new(rules);
        self
    }

    /// Maps names before they go to the route's first proxy. Direct dials are never mapped.
    #[must_use]
    pub fn with_name_mapper(mut self, mapper: NameMapper) -> Self {
        self.mapper = Some(mapper);
        self
    }

    /// Adds aliases. A name that has one is dialled directly at the alias's host, whatever the other rules say.
    #[must_use]
    pub fn with_aliases(mut self, aliases: BTreeMap<String, String>) -> Self {
        self.aliases = Arc::new(aliases);
        self
    }

    /// Checks that a tenant's proxy, if there is one, would give us a tunnel.
    ///
    /// A proxy answers a greeting even if it refuses our login, or is a konnectivity server with no agent. So it is
    /// asked for a host that does not exist, and passes if it fails for that reason alone.
    pub async fn probe(&self) -> Result<(), DialError> {
        let Some(proxy) = self.tenant.as_ref().and_then(|tenant| tenant.proxy.as_ref()) else {
            return Ok(());
        };
        let silent =
            |why| DialError::new(Hop::Proxy, format!("proxy {proxy} does not answer: {why}"));
        let stream = self.connect(&proxy.address).await.map_err(silent)?;
        match tunnel::request(stream, proxy, &address(PROBE_HOST, 443)?, self.timeout()).await {
            Ok(_) | Err(Failure::Refused(Hop::Target, _)) => Ok(()),
            Err(Failure::Refused(hop, why)) => {
                Err(DialError::new(hop, format!("proxy {proxy} gives no tunnel: {why}")))
            }
            // A working proxy may hang up on an unknown name, or wait for a slow name server.
            Err(Failure::Unanswered(..)) => {
                let stream = self.connect(&proxy.address).await.map_err(silent)?;
                tunnel::greet(stream, proxy, self.timeout()).await.map_err(silent)
            }
        }
    }

    /// Replaces the default of 10 s for each phase.
    #[must_use]
    pub fn with_timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// Connects to `host`, a name or an IP address with or without brackets.
    pub async fn dial(&self, host: &str, port: u16) -> Result<Stream, DialError> {
        self.follow(address(host, port)?, false).await
    }

    /// The proxies that [`dial`](Self::dial) would pass through, nearest first. It dials nothing.
    pub fn route(&self, host: &str, port: u16) -> Result<Vec<&Proxy>, DialError> {
        self.proxies(&address(host, port)?, false)
    }

    /// Whether the route to a host avoids every proxy of the tenant, so that the tenant cannot impersonate the host.
    pub fn is_own_route(&self, host: &str, port: u16) -> bool {
        Address::new(host, port).is_some_and(|address| self.owns(&address))
    }

    fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    fn owns(&self, address: &Address) -> bool {
        self.tenant.as_ref().is_none_or(|tenant| tenant.direct.allows(address))
    }

    pub(crate) fn proxies(
        &self,
        target: &Address,
        plain_http: bool,
    ) -> Result<Vec<&Proxy>, DialError> {
        if self.aliases.contains_key(&target.host) {
            return Ok(Vec::new());
        }
        let egress = |address| self.egress.proxy_for(address, plain_http).map(Vec::from_iter);
        let cluster = self.cluster.proxy_for(target, plain_http);
        let Some(tenant) = &self.tenant else {
            return if self.egress.is_empty() {
                cluster.map(Vec::from_iter)
            } else {
                egress(target)
            };
        };
        if tenant.direct.allows(target) {
            return egress(target);
        }
        let cluster = cluster?;
        let first = cluster.map_or(target, |proxy| &proxy.address);
        let mut route = match &tenant.proxy {
            _ if tenant.direct.allows(first) => egress(first)?,
            Some(proxy) => vec![proxy],
            None => {
                let message = format!(
                    "refusing to dial {first}: the guest supplied this address and has no proxy; set the Guest's \
                     spec.proxy.url, or list the host in its spec.proxy.noProxy or, for a registry, in the \
                     deployment's allowed registries"
                );
                return Err(DialError::new(Hop::Policy, message));
            }
        };
        route.extend(cluster);
        Ok(route)
    }

    async fn follow(&self, target: Address, plain_http: bool) -> Result<Stream, DialError> {
        let route = self.proxies(&target, plain_http)?;
        let Some(first) = route.first() else {
            let alias = self.aliases.get(&target.host).map(|host| address(host, target.port));
            let target = alias.transpose()?.unwrap_or(target);
            let failed =
                |why| DialError::new(Hop::Target, format!("cannot connect to {target}: {why}"));
            return self.connect(&target).await.map_err(failed);
        };
        let mut stops: Vec<Address> =
            route.iter().skip(1).map(|proxy| proxy.address.clone()).collect();
        stops.push(target.clone());
        // A name on the allow list is not mapped, because the mapper's answers come from the guest.
        if self.tenant.is_none() || !self.owns(&stops[0]) {
            stops[0] = self.mapped(&stops[0]).await?;
        }

        let failed = |why| {
            DialError::new(
                Hop::Proxy,
                format!("cannot connect to proxy {first} for {target}: {why}"),
            )
        };
        let mut stream = self.connect(&first.address).await.map_err(failed)?;
        for (index, (proxy, stop)) in route.iter().zip(&stops).enumerate() {
            stream = match tunnel::open(stream, proxy, stop, self.timeout()).await {
                Err(error) if index + 1 < route.len() => {
                    return Err(DialError::new(Hop::Proxy, error.to_string()));
                }
                opened => opened?,
            };
        }
        Ok(stream)
    }

    async fn mapped(&self, target: &Address) -> Result<Address, DialError> {
        let Some(mapper) = &self.mapper else { return Ok(target.clone()) };
        let limit = self.timeout();
        match timeout(limit, mapper(target.host.clone())).await {
            Ok(Some(host)) => address(&host, target.port),
            Ok(None) => Ok(target.clone()),
            Err(_) => Err(DialError::new(
                Hop::Target,
                format!("looking up {target} timed out after {limit:?}"),
            )),
        }
    }

    async fn connect(&self, address: &Address) -> Result<Stream, String> {
        let limit = self.timeout();
        // hyper's connector brings Happy Eyeballs, and shares the time limit between a name's addresses.
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE / 3));
        connector.set_connect_timeout(Some(limit));
        let uri = Uri::try_from(format!("http://{address}")).map_err(|error| error.to_string())?;
        match timeout(limit, connector.oneshot(uri)).await {
            Ok(Ok(io)) => Ok(Stream::new(io.into_inner())),
            Ok(Err(error)) => Err(root_cause(&error).to_string()),
            Err(_) => Err(format!("timed out after {limit:?}")),
        }
    }
}

fn address(host: &str, port: u16) -> Result<Address, DialError> {
    Address::new(host, port).ok_or_else(|| {
        let shown: String = host.chars().take(80).collect();
        DialError::new(
            Hop::Policy,
            format!("{shown:?} is neither a host name of at most 255 bytes nor an IP address"),
        )
    })
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer")
            .field("egress", &self.egress)
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<Stream>;
    type Error = DialError;
    type Future = BoxFuture<'static, Result<Self::Response, DialError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialer = self.clone();
        Box::pin(async move {
            let plain_http = uri.scheme_str() == Some("http");
            let host = uri.host().unwrap_or_default();
            let port = match (uri.port_u16(), uri.authority()) {
                (Some(port), _) => port,
                // `Uri` accepts a port that is out of range, and then reports none.
                (None, Some(authority))
                    if !authority.as_str().trim_end_matches(':').ends_with(host) =>
                {
                    return Err(DialError::new(
                        Hop::Policy,
                        format!("the port of {host} is not from 0 to 65535"),
                    ));
                }
                _ if plain_http => 80,
                _ => 443,
            };
            dialer.follow(address(host, port)?, plain_http).await.map(TokioIo::new)
        })
    }
}
