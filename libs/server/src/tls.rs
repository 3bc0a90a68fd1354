//! TLS settings. Those that come from files are made anew for each connection, which is rare enough to need no cache.

mod any_client;
mod profile;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::ClientConfig;
pub use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs::default_provider;
pub use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{
    ClientCertVerifierBuilder, NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use towline_documents::read_text;
use towline_proxy_dialer::tls::{client_config, roots};

use self::any_client::AnyClient;
pub use self::profile::Profile;
use crate::Pem;

const MAX_PEM_BYTES: usize = 2 << 20;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// Makes aws-lc the provider of rustls. Call it first in `main`; calling it again does nothing.
pub fn install_provider() {
    let _ = default_provider().install_default();
}

/// Reads a file of certificates or a key as text, so that it may have a byte-order mark.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).map_err(Into::into).and_then(text);
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Like [`read`], for what a Secret holds.
pub fn text(pem: impl io::Read) -> anyhow::Result<String> {
    Ok(read_text(pem, MAX_PEM_BYTES)?)
}

pub(crate) fn grpc_client(Pem { cert, key, ca }: &Pem) -> anyhow::Result<ClientConfig> {
    let mut config = client_config(roots(ca.as_bytes())?, Some((cert.as_bytes(), key.as_bytes())))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

/// Settings that let any client connect. Its certificate, if it has one, is checked after the handshake.
pub(crate) fn grpc_server(Pem { cert, key, ca }: &Pem) -> anyhow::Result<ServerConfig> {
    roots(ca.as_bytes()).context("ca.crt")?;
    server(cert, key, Arc::new(AnyClient::new()), Profile::default(), &["h2"])
}

/// Settings for an aggregated API. A client's certificate, if it has one, is checked after the handshake.
pub fn api_server(
    cert: &str,
    key: &str,
    profile: Profile<'_>,
) -> anyhow::Result<Arc<ServerConfig>> {
    server(cert, key, Arc::new(AnyClient::new()), profile, &["h2", "http/1.1"]).map(Arc::new)
}

/// Settings for HTTP/1.1. A client certificate is optional, since probes have none.
pub(crate) fn admin_server(
    cert: &str,
    key: &str,
    ca: Option<&str>,
) -> anyhow::Result<ServerConfig> {
    let verifier = match ca {
        Some(ca) => clients_of(ca)?.allow_unauthenticated().build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    server(cert, key, verifier, Profile::default(), &["http/1.1"])
}

fn server(
    cert: &str,
    key: &str,
    clients: Arc<dyn ClientCertVerifier>,
    profile: Profile<'_>,
    protocols: &[&str],
) -> anyhow::Result<ServerConfig> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(cert.as_bytes()).collect();
    let chain = chain.unwrap_or_default();
    ensure!(!chain.is_empty(), "a certificate is not valid PEM");
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
    let mut config = ServerConfig::builder_with_provider(Arc::new(profile.provider()))
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key.context("the private key is not valid PEM")?)?;
    config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
    // Connections last long, so resuming sessions would not be worth their memory.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn clients_of(ca: &str) -> anyhow::Result<ClientCertVerifierBuilder> {
    let provider = Arc::new(default_provider());
    Ok(WebPkiClientVerifier::builder_with_provider(roots(ca.as_bytes())?, provider))
}

pub(crate) async fn accept(
    config: anyhow::Result<ServerConfig>,
    stream: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    let config = config.map_err(|error| {
        tracing::error!(error = format!("{error:#}"), "refusing a connection");
        io::Error::other(error)
    })?;
    handshake(Arc::new(config), stream).await
}

pub(crate) async fn handshake(
    config: Arc<ServerConfig>,
    stream: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    tokio::time::timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(config).accept(stream)).await?
}

/// Checks that a client's chain of certificates is valid now, and leads to one of the CAs in `ca`.
pub fn verify_client(chain: &[CertificateDer<'_>], ca: &str) -> anyhow::Result<()> {
    let (leaf, intermediates) = chain.split_first().context("there is no certificate")?;
    clients_of(ca)?.build()?.verify_client_cert(leaf, intermediates, UnixTime::now())?;
    Ok(())
}

/// Whether a certificate carries `name` as a DNS name.
pub(crate) fn names(certificate: &CertificateDer<'_>, name: &'static str) -> bool {
    let both = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(name).ok());
    both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}
