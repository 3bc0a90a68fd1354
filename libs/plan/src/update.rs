//! Updating a live object by server-side apply: what others added stays, and what only the old bundle had goes.

use serde_json::{Value, json};

use crate::kind::CSV;
use crate::{items, remove, section, text};

/// The field manager of every write that a plan makes.
pub const FIELD_MANAGER: &str = "towline";

/// The field managers of OLM's catalog-operator and olm-operator, which are the names of their binaries.
const CATALOG_OPERATOR: &str = "catalog";
const OLM_OPERATOR: &str = "olm";

/// Adds to `desired` what an apply would otherwise take from `live`, and makes the apply conditional on `live`.
///
/// `csv` is the CSV that the step belongs to.
pub fn keep_additions(desired: &mut Value, live: &Value, csv: &str) {
    let metadata = section(desired, "metadata");
    metadata["resourceVersion"] = live["metadata"]["resourceVersion"].clone();

    // All plans share one field manager, so the server would drop the reference that another CSV's plan added.
    let mut owners = items(&metadata["ownerReferences"]).to_vec();
    for owner in
        items(&live["metadata"]["ownerReferences"]).iter().filter(|owner| owner["kind"] == CSV)
    {
        if !owners.iter().any(|ours| ours["kind"] == CSV && ours["name"] == owner["name"]) {
            owners.push(owner.clone());
        }
    }
    if !owners.is_empty() {
        metadata["ownerReferences"] = owners.into();
    }

    match text(&live["kind"]) {
        "ServiceAccount" => keep_pull_secrets(desired, live),
        "Secret" | "ConfigMap" => keep_filled_blanks(desired, live),
        "ClusterRole" | "ClusterRoleBinding" if !csv.is_empty() => {
            section(metadata, "labels")["olm.owner"] = csv.into();
        }
        _ => {}
    }
}

/// The list is atomic to the server, so its entries have no owners to tell apart.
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

/// A blank value in a bundle is a place for the user to fill, not an order to empty it.
fn keep_filled_blanks(desired: &mut Value, live: &Value) {
    let Some(data) = desired.get_mut("data").and_then(Value::as_object_mut) else { return };
    data.retain(|key, value| {
        let blank = value.is_null() || value == "";
        let field = format!("f:{key}");
        let theirs =
            |entry: &Value| !is_ours(entry) && entry["fieldsV1"]["f:data"].get(&field).is_some();
        !(blank && managers(live).iter().any(theirs))
    });
}

/// The `managedFields` under which our next apply replaces what OLM wrote; `None` if that is so already.
///
/// Without this, a field that only the old bundle had would stay for ever under OLM's name.
pub fn take_over(desired: &Value, live: &Value) -> Option<Value> {
    let mut entries = managers(live).to_vec();
    let mut fields = json!({});
    let mut changed = false;
    // The webhook that olm-operator set up for the old CSV goes with that CSV.
    let drops_webhook =
        desired["kind"] == "CustomResourceDefinition" && !crate::crd::has_webhook(desired);
    for entry in &mut entries {
        if is_ours(entry) {
            changed |= entry["operation"] != "Apply";
            unite(&mut fields, &entry["fieldsV1"]);
        } else if drops_webhook
            && entry["manager"] == OLM_OPERATOR
            && let Some(conversion) = remove(entry, "/fieldsV1/f:spec", "f:conversion")
        {
            changed = true;
            unite(&mut fields, &json!({"f:spec": {"f:conversion": conversion}}));
        }
    }
    entries.retain(|entry| !is_ours(entry));
    entries.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": desired["apiVersion"],
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    }));
    changed.then(|| entries.into())
}

/// Drops from `desired` the fields that the server left out of `echo`, its answer to a dry run.
///
/// An apply refuses unknown fields, which published bundles have and which OLM's writes dropped.
pub fn retain_known(desired: &mut Value, echo: &Value) {
    match (desired, echo) {
        (Value::Object(desired), Value::Object(echo)) => desired.retain(|key, value| {
            echo.get(key).inspect(|echoed| retain_known(value, echoed)).is_some()
        }),
        (Value::Array(desired), Value::Array(echo)) if desired.len() == echo.len() => {
            desired.iter_mut().zip(echo).for_each(|(value, echoed)| retain_known(value, echoed));
        }
        _ => {}
    }
}

fn managers(live: &Value) -> &[Value] {
    items(&live["metadata"]["managedFields"])
}

fn is_ours(entry: &Value) -> bool {
    matches!(text(&entry["manager"]), FIELD_MANAGER | CATALOG_OPERATOR)
        && text(&entry["subresource"]).is_empty()
}

fn unite(into: &mut Value, fields: &Value) {
    for (key, children) in fields.as_object().into_iter().flatten() {
        unite(section(into, key), children);
    }
}
