//! TLS from files that rotate. They are read for each new connection, which is rare enough to need no cache.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use towline_documents::read_text;
use towline_proxy_dialer::tls::{client_config, roots};

const MAX_PEM_BYTES: usize = 2 << 20;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// Makes aws-lc the provider of rustls. Call it first in `main`; calling it again does nothing.
pub fn install_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

fn chain(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain =
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "a certificate is not valid PEM");
    Ok(chain)
}

fn private_key(pem: &[u8]) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's error can quote the key.
    PrivateKeyDer::from_pem_slice(pem).ok().context("the private key is not valid PEM")
}

/// Reads a file of certificates or a key as text, so that it may have a byte-order mark.
pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let text = File::open(path).map_err(Into::into).and_then(|file| read_text(file, MAX_PEM_BYTES));
    Ok(text.with_context(|| format!("cannot read {}", path.display()))?.into())
}

/// A certificate, its key, and the CA of the other side.
#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) ca: Option<PathBuf>,
}

/// What a listener speaks.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    /// HTTP/2, and a client certificate is required.
    Grpc,
    /// HTTP/1.1, and a client certificate is optional, since probes have none.
    Admin,
}

impl Files {
    /// The layout of a mounted `kubernetes.io/tls` Secret.
    pub(crate) fn in_dir(dir: &Path) -> Self {
        Self { cert: dir.join("tls.crt"), key: dir.join("tls.key"), ca: Some(dir.join("ca.crt")) }
    }

    pub(crate) fn client(&self) -> anyhow::Result<ClientConfig> {
        let ca = read(self.ca.as_deref().context("no CA is set")?)?;
        let mut config = client_config(roots(&ca)?, Some((&read(&self.cert)?, &read(&self.key)?)))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    pub(crate) fn server(&self, protocol: Protocol) -> anyhow::Result<ServerConfig> {
        self.build_server(protocol)
            .with_context(|| format!("cannot serve TLS with {}", self.cert.display()))
    }

    fn build_server(&self, protocol: Protocol) -> anyhow::Result<ServerConfig> {
        let clients = self.ca.as_deref().map(|ca| anyhow::Ok(roots(&read(ca)?)?)).transpose()?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = clients
            .map(|roots| WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&provider)));
        let (verifier, alpn) = match (protocol, clients) {
            (Protocol::Grpc, clients) => (clients.context("no CA is set")?.build()?, "h2"),
            (Protocol::Admin, Some(clients)) => {
                (clients.allow_unauthenticated().build()?, "http/1.1")
            }
            (Protocol::Admin, None) => (WebPkiClientVerifier::no_client_auth(), "http/1.1"),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain(&read(&self.cert)?)?, private_key(&read(&self.key)?)?)?;
        config.alpn_protocols = vec![alpn.into()];
        Ok(config)
    }

    pub(crate) async fn accept(
        &self,
        protocol: Protocol,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let config = self.server(protocol).map_err(|error| {
            tracing::error!(error = format!("{error:#}"), "refusing a connection");
            io::Error::other(error)
        })?;
        tokio::time::timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(Arc::new(config)).accept(stream))
            .await?
    }
}

/// Whether a certificate, already verified, carries `name` as a DNS name.
pub(crate) fn names(certificate: &CertificateDer<'_>, name: &'static str) -> bool {
    let both = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(name).ok());
    both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_with_a_byte_order_mark_are_read() {
        let identity = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let (cert, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
        let dir = tempfile::tempdir().unwrap();
        let files = Files::in_dir(dir.path());
        let encodings: [fn(String) -> Vec<u8>; 2] =
            [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
        for encode in encodings {
            for (name, pem) in [("tls.crt", &cert), ("ca.crt", &cert), ("tls.key", &key)] {
                std::fs::write(dir.path().join(name), encode(format!("\u{feff}{pem}"))).unwrap();
            }
            files.server(Protocol::Grpc).unwrap();
            files.client().unwrap();
        }
        std::fs::write(&files.key, [key.as_bytes(), b"\xe9"].concat()).unwrap();
        let message = format!("{:#}", files.server(Protocol::Grpc).unwrap_err());
        assert!(message.contains("tls.key") && message.contains("not UTF-8"), "{message}");
    }
}
