//! Updating a live object: what others added stays unless it contradicts the bundle, and what only the old bundle had
//! goes.
//!
//! An update is a server-side apply. Where the server refuses that, it is a [`Replacement`]: the bundle's object with
//! as many of the others' additions as the server accepts.

mod data;
mod difference;
mod replacement;
mod take_over;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::data::needs_previous_manifest;
pub(crate) use self::data::record_bundle_data;
pub use self::difference::displaced;
pub use self::replacement::{Replacement, Search};
pub use self::take_over::{OPERATORS_FIELD_MANAGER, take_over};
pub use crate::field_sets::FIELD_MANAGER;
use crate::field_sets::{FieldSets, Owners};
use crate::kind::{CSV, OWNER_LABEL, RBAC};
use crate::{items, remove, section, text};

/// Adds to `desired` what an update would otherwise take from `live`.
///
/// `csv` is the CSV that the step belongs to. `previous` is the object as the bundle before this one shipped it; see
/// [`needs_previous_manifest`].
pub fn keep_additions(desired: &mut Value, live: &Value, csv: &str, previous: Option<&Value>) {
    let metadata = section(desired, "metadata");
    let mut owners = items(&metadata["ownerReferences"]).to_vec();
    if is_users_own(live, &live["metadata"]) {
        owners.retain(|owner| owner["kind"] != CSV);
    }
    // All plans share one field manager, so the server would drop the reference that another CSV's plan added.
    for owner in csv_owners(&live["metadata"]) {
        if !owners.iter().any(|ours| ours["kind"] == CSV && ours["name"] == owner["name"]) {
            owners.push(owner.clone());
        }
    }
    remove(metadata, "", "ownerReferences");
    if !owners.is_empty() {
        metadata["ownerReferences"] = owners.into();
    }

    match (text(&live["apiVersion"]), text(&live["kind"])) {
        ("v1", "ServiceAccount") => keep_pull_secrets(desired, live),
        ("v1", "Secret" | "ConfigMap") => data::keep_edits(desired, live, previous),
        (RBAC, "ClusterRole" | "ClusterRoleBinding") if !csv.is_empty() => {
            section(metadata, "labels")[OWNER_LABEL] = csv.into();
        }
        _ => {}
    }
}

/// Whether the live object with this `metadata` is a Secret or ConfigMap that no bundle created. It gets no owner,
/// because it would be deleted with that owner. `object` gives its `apiVersion` and `kind`.
pub fn is_users_own(object: &Value, metadata: &Value) -> bool {
    data::holds_data(object) && csv_owners(metadata).next().is_none()
}

/// Takes out of `desired` the values that it only repeats from `live`, where another manager owns them. An apply
/// leaves those in place anyway, and owning them too would make that manager's next apply conflict with ours.
pub fn leave_to_others(desired: &mut Value, live: &Value) {
    let sets = FieldSets::of(live);
    let maps: &[&str] = if data::holds_data(live) { &["/data", "/binaryData"] } else { &[] };
    let mut kept: Vec<(&str, &str)> = vec![(crate::crd::CLIENT_CONFIG, "caBundle")];
    for &map in maps {
        let keys = live.pointer(map).and_then(Value::as_object).into_iter().flatten();
        kept.extend(keys.map(|(key, _)| (map, key.as_str())));
    }
    for (parent, key) in kept {
        let owners = parent.split('/').skip(1).chain([key]).fold(sets.root(), Owners::field);
        let value_in = |object| Value::pointer(object, parent).map(|parent| &parent[key]);
        if owners.is_theirs() && !owners.is_ours() && value_in(desired) == value_in(live) {
            remove(desired, parent, key);
        }
    }
}

fn csv_owners(metadata: &Value) -> impl Iterator<Item = &Value> {
    items(&metadata["ownerReferences"]).iter().filter(|owner| owner["kind"] == CSV)
}

/// Keeps every live pull secret. The server tracks the list as a whole, so it cannot tell who added an entry.
fn keep_pull_secrets(desired: &mut Value, live: &Value) {
    let mut secrets = items(&live["imagePullSecrets"]).to_vec();
    for secret in items(&desired["imagePullSecrets"]) {
        if !secrets.contains(secret) {
            secrets.push(secret.clone());
        }
    }
    if !secrets.is_empty() {
        desired["imagePullSecrets"] = secrets.into();
    }
}
