//! Turns bundles into ordered install steps, and judges CRD changes. It does no I/O.
//!
//! ```text
//! manifests ─▶ Bundle ─▶ steps ─▶ InstallPlan ─▶ Source ─▶ Object ─▶ desired ─▶ update ─▶ apply or replacement
//! ```
//!
//! - A step holds a reference, never a manifest. The reference pins the bundle's content, and [`Bundle::objects`] is
//!   deterministic, so the objects that are applied are those that were approved.
//! - Names, labels and annotations are OLM's, byte for byte: olm-operator finds objects by them, and plans that OLM
//!   began are matched on them.
//! - No error quotes a manifest's values, because a manifest may be a Secret.

mod bundle;
pub mod crd;
mod csv;
mod field_sets;
mod go_types;
mod kind;
pub mod managed;
mod object;
mod precedence;
mod rbac;
pub mod rollback;
mod schema;
mod step;
#[cfg(test)]
mod tests;
pub mod update;

pub use bundle::{Bundle, BundleError};
pub use csv::CsvFacts;
pub use kind::{Kind, OWNER_LABEL, OWNER_LABELS, Stage};
pub use object::{Object, Placement, merge_duplicates};
pub use precedence::{Incoming, Installation, Shipped};
pub use rbac::{HASH_LABEL, hash as olm_hash, hash_text as olm_hash_text};
pub use step::{
    Origin, Source, SourceError, Unpacked, order, plan_name, same_content, subscription_step,
};
use towline_documents::json::{items, remove, section, text};
