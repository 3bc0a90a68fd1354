//! Outgoing connections. Kubernetes clients, gRPC channels and image pulls all dial through a [`Dialer`].
//!
//! ```text
//! host:port ─▶ route (environment or tenant rule) ─▶ TCP ─▶ [TLS] ─▶ [SOCKS5 | CONNECT] ─▶ Stream
//! ```
//!
//! - Behind a proxy, the target's name is never looked up here.
//! - A route has no fallback: when its proxy fails, the dial fails.
//! - Every phase has a timeout, and every failure is a [`DialError`] that names its [`Hop`].
//! - No error and no `Debug` output holds a password.

mod dialer;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod hosts;
mod proxy;
mod rules;
mod stream;
pub mod tls;
mod tunnel;

pub use dialer::{Dialer, NameMapper};
pub use error::{ConfigError, DialError, Hop, root_cause};
pub use hosts::AllowList;
pub use proxy::{Proxy, TlsProvider};
pub use rules::{ProxyRules, ProxyVars};
pub use stream::Stream;

#[cfg(test)]
mod tests;
