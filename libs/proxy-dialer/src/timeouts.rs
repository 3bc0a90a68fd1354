//! The time limits of a dial.

use std::time::Duration;

/// How long each phase of a dial may take.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The [`NameMapper`](crate::NameMapper).
    pub mapping: Duration,
    /// Name look-up and TCP connect, to the proxy if there is one.
    pub connect: Duration,
    /// The TLS handshake with an `https://` proxy.
    pub tls: Duration,
    /// The SOCKS5 or CONNECT exchange, which includes the proxy's own dial.
    pub tunnel: Duration,
}

impl Timeouts {
    /// The same limit for every phase.
    pub const fn uniform(limit: Duration) -> Self {
        Self { mapping: limit, connect: limit, tls: limit, tunnel: limit }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self::uniform(Duration::from_secs(10))
    }
}
