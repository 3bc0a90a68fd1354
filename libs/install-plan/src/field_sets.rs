//! Who owns which fields of a live object, from its `managedFields`.

use serde_json::{Value, json};

use crate::{items, remove, section, text};

/// The field manager of every write that a plan makes.
pub const FIELD_MANAGER: &str = "towline";

/// The field manager of OLM's catalog-operator, which is the name of its binary.
const CATALOG_OPERATOR: &str = "catalog";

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
    pub(crate) fn member(self, key: &str) -> Self {
        Self { ours: &self.ours[key], theirs: &self.theirs[key] }
    }

    /// The keys of everything that is owned directly below this place. An atomic value has none.
    pub(crate) fn members(self) -> impl Iterator<Item = &'a str> {
        let sets = [self.ours, self.theirs].into_iter().filter_map(Value::as_object);
        sets.flatten().map(|(key, _)| key.as_str()).filter(|&key| key != ".")
    }

    pub(crate) fn is_ours(self) -> bool {
        !self.ours.is_null()
    }

    pub(crate) fn is_theirs(self) -> bool {
        !self.theirs.is_null()
    }

    pub(crate) fn is_only_ours(self) -> bool {
        self.is_ours() && !self.is_theirs()
    }

    /// Whether another manager put this item into its list, rather than only setting a field of it.
    pub(crate) fn is_their_item(self) -> bool {
        self.theirs.as_object().is_some_and(|fields| fields.is_empty() || fields.contains_key("."))
    }
}

pub(crate) fn managers(live: &Value) -> &[Value] {
    items(&live["metadata"]["managedFields"])
}

pub(crate) fn is_ours(entry: &Value) -> bool {
    matches!(text(&entry["manager"]), FIELD_MANAGER | CATALOG_OPERATOR)
        && text(&entry["subresource"]).is_empty()
}

pub(crate) fn unite(into: &mut Value, fields: &Value) {
    for (key, children) in fields.as_object().into_iter().flatten() {
        unite(section(into, key), children);
    }
}
