//! The usual three proxy settings: one proxy for `https`, one for `http`, and `NO_PROXY`.

use crate::hosts::{Address, NoProxy};
use crate::{ConfigError, DialError, Hop, Proxy};

/// The environment variables that name a dialer's proxies. Each is also read in lower case.
#[derive(Clone, Copy, Debug)]
pub struct ProxyVars {
    /// For `https` targets, and for [`Dialer::dial`](crate::Dialer::dial).
    pub https: &'static str,
    /// For `http` targets.
    pub http: &'static str,
}

impl ProxyVars {
    /// For catalogs.
    pub const GRPC: Self = Self { https: "GRPC_PROXY", http: "GRPC_PROXY" };
    /// For image registries and API servers.
    pub const WEB: Self = Self { https: "HTTPS_PROXY", http: "HTTP_PROXY" };
}

/// Which proxy serves which target, by Go's rules.
#[derive(Clone, Debug, Default)]
pub struct ProxyRules {
    https: Option<Result<Proxy, String>>,
    http: Option<Result<Proxy, String>>,
    no_proxy: NoProxy,
}

impl ProxyRules {
    /// `no_proxy` is a comma-separated list, as in `NO_PROXY`.
    pub fn new(https: Option<Proxy>, http: Option<Proxy>, no_proxy: &str) -> Self {
        Self::with_faults(https.map(Ok), http.map(Ok), no_proxy)
    }

    /// Like [`new`](Self::new), but a proxy may be an error that says why it is unusable. Only the dials that would
    /// have gone through that proxy fail.
    pub fn with_faults(
        https: Option<Result<Proxy, String>>,
        http: Option<Result<Proxy, String>>,
        no_proxy: &str,
    ) -> Self {
        Self { https, http, no_proxy: NoProxy::parse(no_proxy) }
    }

    pub(crate) fn from_vars(
        vars: ProxyVars,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let read = |name: &str| {
            [name.to_owned(), name.to_ascii_lowercase()].into_iter().find_map(|name| {
                lookup(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value))
            })
        };
        let proxy = |name| {
            let Some((name, url)) = read(name) else { return Ok(None) };
            let invalid = |error| ConfigError::Setting { name, cause: Box::new(error) };
            Proxy::parse(&url).map(Some).map_err(invalid)
        };
        let no_proxy = read("NO_PROXY").map(|(_, list)| list).unwrap_or_default();
        Ok(Self::new(proxy(vars.https)?, proxy(vars.http)?, &no_proxy))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.https.is_none() && self.http.is_none()
    }

    pub(crate) fn proxy_for(
        &self,
        target: &Address,
        plain_http: bool,
    ) -> Result<Option<&Proxy>, DialError> {
        let proxy = if plain_http { &self.http } else { &self.https };
        let proxy = proxy.as_ref().filter(|_| !self.no_proxy.bypasses(target));
        proxy
            .map(Result::as_ref)
            .transpose()
            .map_err(|why| DialError::new(Hop::Policy, why.clone()))
    }
}
