//! What a pass knows of catalogs and of the bundles that it reads from them.

use std::sync::Arc;

use towline_install_plan::Bundle;
use towline_resolver::{CatalogName, Content};

/// Whether a catalog answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    /// It has not been read yet.
    Loading,
    /// It answers.
    Ready,
    /// It cannot be read.
    Failing,
}

/// One CatalogSource.
#[derive(Debug)]
pub struct Source {
    /// Its namespace and name.
    pub name: CatalogName,
    /// The UID of the CatalogSource.
    pub uid: String,
    /// Its `spec.priority`.
    pub priority: i64,
    /// Whether it answers.
    pub health: Health,
    /// What is wrong with it, if anything.
    pub error: String,
    /// Names `content`. Empty without a snapshot.
    pub digest: String,
    /// Its packages, if they have been read.
    pub content: Content,
    /// Differs whenever work that failed on this catalog is worth trying again.
    pub epoch: (u64, u64),
    /// The trace of its last change.
    pub traceparent: Option<String>,
}

/// Compares everything that a decision may depend on. The digest stands for the content.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (&self.uid, self.priority, self.health, &self.error, &self.digest, self.epoch)
            == (&other.uid, other.priority, other.health, &other.error, &other.digest, other.epoch)
    }
}

/// A bundle, and what pins its content.
#[derive(Debug)]
pub struct Fetched {
    /// The manifests.
    pub bundle: Arc<Bundle>,
    /// The digest of its image, if it came from one.
    pub image_digest: String,
    /// The hash of the manifests.
    pub content_hash: String,
}

/// Why a bundle was not read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    /// The catalog no longer has the bundle, or not with the pinned content.
    #[error("{0}")]
    Gone(String),
    /// The registry refused, or did not answer.
    #[error("{0}")]
    Pull(String),
    /// The content is not a bundle.
    #[error("{0}")]
    Invalid(String),
    /// The catalog, or the catalog service, is not there at present.
    #[error("{0}")]
    Unavailable(String),
}
