//! Token Secrets, which record the bytes that a pool runs.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use crate::yaml::MAX_CONFIG_BYTES;
use crate::{Error, Name};

pub(crate) const EXPIRY: &str = "hypershift.openshift.io/ignition-token-expiration-timestamp";
pub(crate) const GENERATED: &str = "hypershift.openshift.io/last-token-generation-time";
pub(crate) const PULL_SECRET_HASH: &str = "pull-secret-hash";
pub(crate) const TRUST_BUNDLE_HASH: &str = "additional-trust-bundle-hash";
pub(crate) const SETTINGS_HASH: &str = "hc-configuration-hash";
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// A token Secret without its token.
#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Token {
    pub(crate) name: Name,
    /// The end of its name.
    pub(crate) hash: String,
    /// Whether Towline wrote it.
    pub(crate) ours: bool,
    pub(crate) created: Option<Timestamp>,
    pub(crate) expiring: bool,
    /// The configuration. It stays compressed, because a fleet has thousands of tokens.
    pub(crate) config: Vec<u8>,
    pub(crate) version: String,
    pub(crate) pull_secret_hash: String,
    pub(crate) trust_bundle_hash: String,
    pub(crate) settings_hash: String,
}

impl Token {
    pub(crate) fn config(&self) -> Result<String, Error> {
        let unreadable =
            |problem: &str| Error::Token { name: self.name.clone(), problem: problem.to_owned() };
        let decoded;
        let gzip = if self.config.starts_with(&GZIP) {
            &self.config
        } else {
            decoded = BASE64_STANDARD
                .decode(self.config.trim_ascii())
                .map_err(|_| unreadable("is not base64"))?;
            &decoded
        };
        let mut text = String::new();
        let read = MultiGzDecoder::new(gzip.as_slice())
            .take(MAX_CONFIG_BYTES as u64 + 1)
            .read_to_string(&mut text);
        match read {
            _ if gzip.is_empty() => Err(unreadable("is missing")),
            Ok(size) if size > MAX_CONFIG_BYTES => Err(unreadable("expands to more than 16 MiB")),
            Ok(_) => Ok(text),
            Err(_) => Err(unreadable("is not gzipped text")),
        }
    }
}

/// The value of a token's `config` key. Control planes before 4.12 expect no base64.
pub(crate) fn pack(config: &str, base64: bool) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to a vector cannot fail.
    let gzip =
        encoder.write_all(config.as_bytes()).and_then(|()| encoder.finish()).unwrap_or_default();
    if base64 { BASE64_STANDARD.encode(gzip).into_bytes() } else { gzip }
}

/// Splits `<prefix><pool>-<hash>` into the pool and the hash.
pub(crate) fn parse_name<'a>(name: &'a str, prefix: &str) -> Option<(&'a str, &'a str)> {
    let (pool, hash) = name.strip_prefix(prefix)?.rsplit_once('-')?;
    (hash.len() == 8 && hash.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
        .then_some((pool, hash))
}
