//! Takes over the fields that OLM wrote, so that the next apply replaces them.

use serde_json::{Value, json};

use crate::field_sets::{FIELD_MANAGER, is_ours, managers, unite};
use crate::{crd, remove};

/// The field manager of olm-operator, which is the name of its binary.
const OLM_OPERATOR: &str = "olm";
/// The field manager of the writes that Towline makes in olm-operator's place. Plans leave its fields alone.
pub const OPERATORS_FIELD_MANAGER: &str = "towline-operators";

/// The `managedFields` under which our next apply replaces what OLM wrote; `None` if that is so already.
///
/// Without this, a field that only the old bundle had would stay for ever under OLM's name.
pub fn take_over(desired: &Value, live: &Value) -> Option<Value> {
    let mut entries = managers(live).to_vec();
    let mut fields = json!({});
    let mut changed = false;
    let is_crd = desired["kind"] == "CustomResourceDefinition";
    for entry in &mut entries {
        if is_ours(entry) {
            changed |= entry["operation"] != "Apply";
            unite(&mut fields, &entry["fieldsV1"]);
        } else if is_crd {
            let taken = take_from_crd_manager(entry, desired);
            changed |= !taken.is_null();
            unite(&mut fields, &taken);
        }
    }
    entries.retain(|entry| !is_ours(entry));
    entries.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": desired["apiVersion"],
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    }));
    changed.then(|| entries.into())
}

/// Removes from another manager's entry the fields of a CRD that plans decide, and gives them.
fn take_from_crd_manager(entry: &mut Value, desired: &Value) -> Value {
    let mut taken = Value::Null;
    // The webhook that olm-operator set up for the old CSV goes with that CSV.
    if (entry["manager"] == OLM_OPERATOR || entry["manager"] == OPERATORS_FIELD_MANAGER)
        && !crd::has_webhook(desired)
        && let Some(conversion) = remove(entry, "/fieldsV1/f:spec", "f:conversion")
    {
        taken["f:spec"]["f:conversion"] = conversion;
    }
    // After a restore from a backup, the tool that restored the CRD owns its record of installations.
    if let Some(Value::Object(annotations)) =
        entry.pointer_mut("/fieldsV1/f:metadata/f:annotations")
    {
        annotations.retain(|key, _| {
            let is_record = key.strip_prefix("f:").is_some_and(crd::is_record);
            if is_record {
                taken["f:metadata"]["f:annotations"][key] = json!({});
            }
            !is_record
        });
    }
    taken
}
