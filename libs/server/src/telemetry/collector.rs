//! The TLS connection to an OTLP receiver. It is built here because the exporter ignores the `OTEL_*` TLS variables.

use std::time::Duration;

use anyhow::{Context, bail};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Identity};
use towline_proxy_dialer::tls::{roots, system_roots_with};

use crate::tls::read;

const DEFAULT_TIMEOUT_MILLIS: u64 = 10_000;

/// The channel for `TRACES` or `METRICS`. `None` if their endpoint asks for no TLS.
pub(super) fn secure_channel(signal: &str) -> anyhow::Result<Option<Channel>> {
    let setting = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let file = |name| setting(name).map(|path| read(path.as_ref())).transpose();
    let Some(endpoint) = setting("ENDPOINT") else { return Ok(None) };
    let insecure = setting("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let address = match endpoint.split_once("://") {
        Some((scheme, address)) if scheme.eq_ignore_ascii_case("https") => address,
        None if !insecure => &endpoint,
        _ => return Ok(None),
    };

    let trusted = match file("CERTIFICATE")? {
        Some(pem) => roots(pem.as_bytes())?,
        None => system_roots_with(None::<&[u8]>)?,
    };
    let tls = ClientTlsConfig::new().trust_anchors(trusted.roots.iter().cloned());
    let tls = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
        (Some(chain), Some(key)) => tls.identity(Identity::from_pem(chain, key)),
        (None, None) => tls,
        _ => bail!("CLIENT_CERTIFICATE and CLIENT_KEY must be set together"),
    };
    let millis = setting("TIMEOUT").and_then(|millis| millis.parse().ok());
    let timeout = Duration::from_millis(millis.unwrap_or(DEFAULT_TIMEOUT_MILLIS));
    let endpoint = Endpoint::from_shared(format!("https://{address}"))?.timeout(timeout);
    // The parser's error can quote the key.
    let endpoint = endpoint.tls_config(tls.timeout(timeout)).ok().context(
        "the endpoint's host is not a name, or the client's certificate and key are not a PEM pair",
    )?;
    Ok(Some(endpoint.connect_lazy()))
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
