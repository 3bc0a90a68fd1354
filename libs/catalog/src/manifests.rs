//! A bundle's manifests, and the digests that identify content.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// One Kubernetes object of a bundle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    /// The file's name in the bundle, for messages. Inline manifests are named by position.
    pub file: String,
    /// The object, as JSON.
    pub json: Bytes,
}

/// A SHA-256 digest, written `sha256:<hex>`.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Digest([u8; 32]);

/// Text that is not a digest.
#[derive(Debug, thiserror::Error)]
#[error("a digest is \"sha256:\" and 64 hexadecimal digits")]
pub struct DigestError;

/// Hashes manifests by their file names and content. Plans store it, so it must never change.
pub fn content_hash(manifests: &[Manifest]) -> Digest {
    Digest::of(manifests.iter().flat_map(|manifest| [manifest.file.as_bytes(), &manifest.json]))
}

impl Digest {
    /// Hashes a list. Each part is preceded by its length, so different lists hash different bytes.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut context = Context::new(&SHA256);
        for part in parts {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        let mut bytes = [0; 32];
        bytes.copy_from_slice(context.finish().as_ref());
        Self(bytes)
    }

    /// The 32 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = DigestError;

    fn from_str(text: &str) -> Result<Self, DigestError> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.strip_prefix("sha256:").ok_or(DigestError)?, &mut bytes)
            .map_err(|_| DigestError)?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
