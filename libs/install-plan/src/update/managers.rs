//! Who owns which fields of a live object, from its `managedFields`.

use serde_json::{Value, json};

use crate::{crd, items, remove, section, text};

/// The field manager of every write that a plan makes.
pub const FIELD_MANAGER: &str = "towline";

/// The field managers of OLM's catalog-operator and olm-operator, which are the names of their binaries.
const CATALOG_OPERATOR: &str = "catalog";
const OLM_OPERATOR: &str = "olm";

/// An object's fields in the format `FieldsV1`: those that plans wrote, and those that anybody else did.
pub(crate) struct FieldSets {
    ours: Value,
    theirs: Value,
}

/// One place in both sets. Each is null if it has nothing at or below that place.
#[derive(Clone, Copy)]
pub(crate) struct Owners<'a> {
    ours: &'a Value,
    theirs: &'a Value,
}

impl FieldSets {
    pub(crate) fn of(live: &Value) -> Self {
        let (mut ours, mut theirs) = (json!({}), json!({}));
        for entry in managers(live) {
            unite(if is_ours(entry) { &mut ours } else { &mut theirs }, &entry["fieldsV1"]);
        }
        // Whoever applies a Secret's `stringData` owns that, although the values end up in `data`.
        if let Some(keys) = remove(&mut theirs, "", "f:stringData") {
            unite(section(&mut theirs, "f:data"), &keys);
        }
        Self { ours, theirs }
    }

    pub(crate) fn root(&self) -> Owners<'_> {
        Owners { ours: &self.ours, theirs: &self.theirs }
    }
}

impl<'a> Owners<'a> {
    pub(crate) fn field(self, name: &str) -> Self {
        self.member(&format!("f:{name}"))
    }

    /// `key` is as `FieldsV1` writes it, such as `f:name` or `k:{"port":80}`.
    pub(super) fn member(self, key: &str) -> Self {
        Self { ours: &self.ours[key], theirs: &self.theirs[key] }
    }

    /// The keys of everything that is owned directly below this place. An atomic value has none.
    pub(super) fn members(self) -> impl Iterator<Item = &'a str> {
        let sets = [self.ours, self.theirs].into_iter().filter_map(Value::as_object);
        sets.flatten().map(|(key, _)| key.as_str()).filter(|&key| key != ".")
    }

    pub(crate) fn is_ours(self) -> bool {
        !self.ours.is_null()
    }

    pub(super) fn is_theirs(self) -> bool {
        !self.theirs.is_null()
    }

    pub(super) fn is_only_ours(self) -> bool {
        self.is_ours() && !self.is_theirs()
    }

    /// Whether another manager put this item into its list, rather than only setting a field of it.
    pub(super) fn is_their_item(self) -> bool {
        self.theirs.as_object().is_some_and(|fields| fields.is_empty() || fields.contains_key("."))
    }
}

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
    if entry["manager"] == OLM_OPERATOR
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
