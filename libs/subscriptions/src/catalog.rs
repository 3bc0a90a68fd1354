//! What a pass knows of catalogs and of the bundles that it reads from them.

use std::sync::Arc;

use towline_install_plan::Bundle;
use towline_resolver::{CatalogName, Content};

/// Whether a catalog can be read at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    /// It has not been read yet.
    Loading,
    /// Its last read succeeded.
    Ready,
    /// Its last read failed. It may still have the content of an earlier one.
    Failing,
    /// The catalog service has been out of reach for some time. The content is what it last gave.
    Unknown,
}

/// One CatalogSource.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its namespace and name.
    pub name: CatalogName,
    /// The UID of the CatalogSource.
    pub uid: String,
    /// Its `spec.priority`.
    pub priority: i64,
    /// Whether it can be read at present.
    pub health: Health,
    /// What is wrong with it, if anything.
    pub error: String,
    /// The digest of `content`, which is empty if nothing is loaded.
    pub digest: String,
    /// Its packages, if they have been read.
    pub content: Content,
    /// It changes whenever work that failed on this catalog is worth trying again.
    pub epoch: (u64, u64),
    /// The trace context of its last change.
    pub traceparent: Option<String>,
}

/// A catalog's digest and epoch. A bundle that was read under another revision has to be read again.
pub type Revision = (String, (u64, u64));

impl Source {
    /// Its current revision.
    pub fn revision(&self) -> Revision {
        (self.digest.clone(), self.epoch)
    }
}

impl Eq for Source {}

/// Compares everything that a decision may depend on. The digest stands for the content.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (&self.uid, self.priority, self.health, &self.error, &self.digest, self.epoch)
            == (&other.uid, other.priority, other.health, &other.error, &other.digest, other.epoch)
    }
}

/// A bundle that has been read, with the hashes by which a plan pins its content.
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
#[error("{0}")]
pub enum FetchError {
    /// The catalog no longer has the bundle, or not with the pinned content.
    Gone(String),
    /// The registry refused, or did not answer.
    Pull(String),
    /// The content is not a bundle.
    Invalid(String),
    /// The catalog, or the catalog service, is unavailable at present.
    Unavailable(String),
}
