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
mod schema;
mod step;
#[cfg(test)]
mod tests;
pub mod update;

pub use bundle::{Bundle, BundleError};
pub use csv::CsvFacts;
pub use kind::{Kind, OWNER_LABEL, Stage};
pub use object::{Object, Placement, merge_duplicates};
pub use precedence::{Incoming, Installation, Shipped};
pub use step::{
    Origin, Source, SourceError, Unpacked, order, plan_name, same_content, subscription_step,
};

/// The members of a JSON array; none for anything else.
fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty for anything else.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The object under `key`, put in the place of whatever else is there. Unlike indexing, this cannot panic.
fn section<'a>(parent: &'a mut serde_json::Value, key: &str) -> &'a mut serde_json::Value {
    if !parent.is_object() {
        *parent = serde_json::json!({});
    }
    let child = &mut parent[key];
    if !child.is_object() {
        *child = serde_json::json!({});
    }
    child
}

/// Removes `key` from the object at `pointer`, if both exist.
fn remove(value: &mut serde_json::Value, pointer: &str, key: &str) -> Option<serde_json::Value> {
    value.pointer_mut(pointer)?.as_object_mut()?.remove(key)
}
