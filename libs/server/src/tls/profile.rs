//! The versions and ciphers that a server allows, in the words of OpenShift's TLS profiles.

use rustls::CipherSuite;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;

/// The ciphers of TLS 1.2 that rustls has, by their names in OpenSSL.
const TLS12_CIPHERS: [(&str, CipherSuite); 6] = [
    ("ECDHE-ECDSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

/// What a server allows of TLS 1.2. As in Go, all of TLS 1.3 is always allowed. Older versions never are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile<'a> {
    /// Whether TLS 1.2 is refused.
    pub only_tls13: bool,
    /// The names in OpenSSL of the allowed ciphers. With none, all are allowed.
    pub ciphers: &'a [String],
}

impl Profile<'_> {
    pub(super) fn provider(self) -> CryptoProvider {
        let allows = |name: &str| {
            !self.only_tls13
                && (self.ciphers.is_empty() || self.ciphers.iter().any(|allowed| allowed == name))
        };
        let mut provider = default_provider();
        provider.cipher_suites.retain(|suite| {
            suite.tls13().is_some()
                || TLS12_CIPHERS.iter().any(|(name, id)| *id == suite.suite() && allows(name))
        });
        provider
    }
}
