//! Trust roots and client settings for rustls.

mod verifier;

use std::sync::{Arc, LazyLock};

use rustls::client::WantsClientCert;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use towline_documents::read_text;

use self::verifier::Verifier;
use crate::ConfigError;

const SECTION_START: &[u8] = b"-----BEGIN ";
const MAX_CHAIN_BYTES: usize = 2 << 20;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let loaded = rustls_native_certs::load_native_certs();
    for error in &loaded.errors {
        tracing::warn!(%error, "some of the system's CA certificates cannot be read");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(loaded.certs);
    Arc::new(roots)
});

/// The system's roots, which are read once, plus the certificates in each PEM bundle of `extra`.
pub fn system_roots_with(
    extra: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<Arc<RootCertStore>, ConfigError> {
    let mut roots = Arc::clone(&SYSTEM_ROOTS);
    for pem in extra {
        add_roots(Arc::make_mut(&mut roots), pem.as_ref())?;
    }
    Ok(roots)
}

/// Only the certificates in one PEM bundle.
pub fn roots(pem: &[u8]) -> Result<Arc<RootCertStore>, ConfigError> {
    let mut roots = RootCertStore::empty();
    add_roots(&mut roots, pem)?;
    Ok(Arc::new(roots))
}

/// Settings that trust `roots` and, given an `identity` (a PEM chain and its PEM key), present it.
pub fn client_config(
    roots: Arc<RootCertStore>,
    identity: Option<(&[u8], &[u8])>,
) -> Result<ClientConfig, ConfigError> {
    let builder = builder(Some(roots))?;
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    // The parser's own errors may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| ConfigError::Tls("no PEM private key found".into()))?;
    builder
        .with_client_auth_cert(certificates(chain)?, key)
        .map_err(|error| ConfigError::Tls(error.to_string()))
}

/// Settings that accept any certificate, for the hosts that a cluster lists under `insecureRegistries`.
pub fn unverified_config() -> Result<ClientConfig, ConfigError> {
    Ok(builder(None)?.with_no_client_auth())
}

fn builder(
    roots: Option<Arc<RootCertStore>>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, ConfigError> {
    let provider = default_provider();
    let verifier = Verifier { roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| ConfigError::Tls(error.to_string()))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Adds the valid certificates of a bundle. Each section is parsed alone, so a bad one does not spoil the others.
fn add_roots(roots: &mut RootCertStore, pem: &[u8]) -> Result<(), ConfigError> {
    let starts = (0..pem.len()).filter(|&offset| pem[offset..].starts_with(SECTION_START));
    let bounds: Vec<_> = starts.chain([pem.len()]).collect();
    let sections = bounds.windows(2).map(|bounds| &pem[bounds[0]..bounds[1]]);
    let certificates = sections.filter_map(|section| CertificateDer::from_pem_slice(section).ok());
    match roots.add_parsable_certificates(certificates) {
        (0, _) => Err(ConfigError::Tls("no valid PEM certificate found".into())),
        _ => Ok(()),
    }
}

/// Reads a certificate chain. Unlike a CA bundle, it is refused if any certificate is malformed.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let pem =
        read_text(pem, MAX_CHAIN_BYTES).map_err(|error| ConfigError::Tls(error.to_string()))?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(ConfigError::Tls("no PEM certificate found".into())),
        Err(_) => Err(ConfigError::Tls("a PEM certificate is malformed".into())),
    }
}

#[cfg(test)]
mod tests;
