//! Decides how a ClusterServiceVersion (CSV) is run, which in OLM is the job of olm-operator. It does no I/O.
//!
//! ```text
//! CSV, its chain ─▶ membership ─▶ requirements ─▶ manifests ─▶ health ─▶ status
//!  OperatorGroups ──────┘                            └─ compared with the Components that are cached
//! ```
//!
//! - Every decision follows from the objects as they are now, so work can be cut off after any write.
//! - Names, labels, owners and pod templates are OLM's, so that either program can take over with no pod restarted.
//!   Nothing of Towline's is added to a CSV or to a pod template.
//! - An object that a user or another CSV owns is never changed.

pub mod certificate;
mod chain;
mod component;
pub mod copies;
mod csv;
pub mod deployment;
pub mod groups;
mod kind;
mod manifest;
pub mod membership;
pub mod openshift;
pub mod operator_api;
pub mod operator_condition;
pub mod ownership;
pub mod phase;
pub mod provided_apis;
pub mod requirements;
pub mod roles;
mod rules;
pub mod serving;
#[cfg(test)]
mod tests;
mod validation;

pub use chain::{Chain, Link};
pub use component::{Component, Facts, Subscribed};
pub use csv::Csv;
pub use kind::Kind;
pub use manifest::{Manifest, Verdict};
pub use rules::Coverage;
pub use validation::validate;

/// A hash that is short enough for a label. Objects' keys are sorted, so equal values have equal hashes.
fn digest(value: &impl serde::Serialize) -> String {
    towline_install_plan::olm_hash(value, "")
}
