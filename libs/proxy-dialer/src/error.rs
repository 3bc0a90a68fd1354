//! What can go wrong, before a dial and during one.

use std::error::Error;
use std::io;

/// A proxy setting that cannot be used. It never quotes a proxy's URL, which may hold a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A proxy's URL is malformed.
    #[error(
        "the proxy URL is invalid ({0}); write it as socks5://HOST:PORT, http://HOST:PORT or https://HOST:PORT, \
         and percent-encode any user name and password"
    )]
    ProxyUrl(String),
    /// A named variable or field holds a bad value.
    #[error("{name}: {cause}")]
    #[expect(missing_docs, reason = "the message describes the fields")]
    Setting { name: String, cause: Box<ConfigError> },
    /// An entry of an [`AllowList`](crate::AllowList) is malformed.
    #[error(
        "{0:?} is not a host pattern; write HOST, HOST:PORT, *.DOMAIN, an IP address or a CIDR block"
    )]
    HostPattern(String),
    /// Certificates or a key cannot be used.
    #[error("unusable TLS material: {0}")]
    Tls(String),
}

/// The part of the path at which a dial failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop {
    /// Nothing was dialled: the address is malformed, or no rule allows it.
    Policy,
    /// The proxy is down, or refuses us. Every other target behind it would fail too.
    Proxy,
    /// The target is down or unknown. The proxy, if there is one, was reached.
    Target,
}

/// A failed dial. Its message is complete, so it has no source.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DialError {
    hop: Hop,
    message: String,
}

impl DialError {
    pub(crate) fn new(hop: Hop, message: String) -> Self {
        Self { hop, message }
    }

    /// Where the dial failed.
    pub fn hop(&self) -> Hop {
        self.hop
    }
}

/// The innermost cause, which is the one that says what happened. After a failed dial it is the [`DialError`].
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // `io::Error::source` skips the error that it wraps.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(inner) => root_cause(inner),
        None => error.source().map_or(error, root_cause),
    }
}
