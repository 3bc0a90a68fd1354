//! Why a pool has no configuration.

use crate::well_known::ROLLOUT_CONFIG;
use crate::{Lookup, Name};

/// Why a pool cannot be resolved. Each message names the object at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages describe the fields")]
pub enum Error {
    /// An image must be looked up first.
    #[error("{0} has not been looked up")]
    Unknown(Lookup),
    /// An image could not be looked up.
    #[error("{lookup}: {cause}")]
    Image { lookup: Lookup, cause: String },
    /// An object is absent, or lacks what is read from it.
    #[error("{kind} {name} {problem}")]
    Missing { kind: &'static str, name: Name, problem: String },
    /// A field holds a value that cannot go into a node's files.
    #[error("{kind} {name}: {problem}")]
    Invalid { kind: &'static str, name: Name, problem: String },
    /// HyperShift would refuse the pool's release.
    #[error("NodePool {pool}: release {version} {problem}")]
    Release { pool: Name, version: String, problem: String },
    /// A ConfigMap holds a document that HyperShift would refuse.
    #[error("ConfigMap {name}, key config: {problem}")]
    Document { name: Name, problem: String },
    /// The Secret that records what the pool runs cannot be read.
    #[error(
        "Secret {name}: key config {problem}; restore the Secret, for it alone records what the machines run"
    )]
    Token { name: Name, problem: String },
    /// The pool is resolved, but what a change would do to it is not known.
    #[error(transparent)]
    Unpredictable(Doubt),
}

impl Error {
    /// The reason of [`Self::Unknown`].
    pub const UNKNOWN: &str = "LookingUpImage";

    /// A stable name for conditions and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unknown(_) => Self::UNKNOWN,
            Self::Image { .. } => "ImageLookupFailed",
            Self::Missing { .. } => "InputMissing",
            Self::Invalid { .. } => "InvalidInput",
            Self::Release { .. } => "InvalidRelease",
            Self::Document { .. } => "InvalidConfig",
            Self::Token { .. } => "UnreadableToken",
            Self::Unpredictable(doubt) => doubt.reason(),
        }
    }

    pub(crate) fn missing(kind: &'static str, name: Name, problem: impl Into<String>) -> Self {
        Self::Missing { kind, name, problem: problem.into() }
    }

    pub(crate) fn invalid(kind: &'static str, name: Name, problem: impl Into<String>) -> Self {
        Self::Invalid { kind, name, problem: problem.into() }
    }
}

/// Why no prediction for a pool can be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    /// The pool has the rollout annotation. That does not show which hash HyperShift uses, because one release removed
    /// the feature and left the annotation on pools.
    #[error(
        "the pool has the annotation {ROLLOUT_CONFIG}, so its HyperShift may roll machines by a hash that Towline \
         does not compute, and no rollout can be predicted"
    )]
    RolloutHash,
    /// HyperShift has finished rolling out the pool, and our formula has never given the hash of this Secret.
    #[error(
        "the hash in the name of Secret {0} cannot be reproduced, although the pool is settled: this HyperShift \
         hashes differently, so predictions for this pool cannot be trusted; upgrade Towline"
    )]
    ForeignHash(Name),
}

impl Doubt {
    /// A stable name for conditions and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::RolloutHash => "UnknownRolloutHash",
            Self::ForeignHash(_) => "UnsupportedOperator",
        }
    }
}
