//! Content digests.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256, SHA512};
use serde::Deserialize;

use crate::error::excerpt;
use crate::{ErrorKind, PullError};

/// `sha256:` or `sha512:`, then the hash in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The SHA-256 digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::sha256();
        hasher.update(bytes);
        hasher.finish()
    }

    /// The digest with its algorithm.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The hash alone.
    pub fn hex(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, hex)| hex)
    }

    /// A hasher of this digest's algorithm.
    pub(crate) fn hasher(&self) -> Hasher {
        if self.0.starts_with("sha512") {
            Hasher("sha512", Context::new(&SHA512))
        } else {
            Hasher::sha256()
        }
    }

    pub(crate) fn verify(&self, bytes: &[u8]) -> Result<(), PullError> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.expect(&hasher.finish())
    }

    pub(crate) fn expect(&self, actual: &Self) -> Result<(), PullError> {
        if actual == self {
            return Ok(());
        }
        let message = format!(
            "wrong digest: the content sent for {self} hashes to {actual}; push the image again"
        );
        Err(PullError::new(ErrorKind::Corrupt, message))
    }
}

impl FromStr for Digest {
    type Err = PullError;

    fn from_str(text: &str) -> Result<Self, PullError> {
        let is_hex = |hex: &str, len| {
            hex.len() == len && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text.split_once(':') {
            Some(("sha256", hex)) if is_hex(hex, 64) => Ok(Self(text.to_owned())),
            Some(("sha512", hex)) if is_hex(hex, 128) => Ok(Self(text.to_owned())),
            _ => Err(PullError::invalid(format!(
                "{:?} is not a digest; write sha256: and 64 lower-case hex digits",
                excerpt(text)
            ))),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = PullError;

    fn try_from(text: String) -> Result<Self, PullError> {
        text.parse()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Hasher(&'static str, Context);

impl Hasher {
    pub(crate) fn sha256() -> Self {
        Self("sha256", Context::new(&SHA256))
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.1.update(bytes);
    }

    pub(crate) fn finish(self) -> Digest {
        Digest(format!("{}:{}", self.0, hex::encode(self.1.finish())))
    }
}
