//! What the API server does to a stored object as it reads it under a new schema, before any rule is checked.

use serde_json::Value;

/// Drops the fields that `schema` does not declare, and gives the path of the first that held a value.
pub(crate) fn prune(object: &mut Value, schema: &Value) -> Option<String> {
    let path = prune_below(object, schema, true, false)?;
    Some(path.trim_start_matches('.').to_owned())
}

/// `preserved` is inherited by the items of a list that has `x-kubernetes-preserve-unknown-fields`.
fn prune_below(
    value: &mut Value,
    schema: &Value,
    is_root: bool,
    preserved: bool,
) -> Option<String> {
    let preserved = preserved || schema["x-kubernetes-preserve-unknown-fields"] == true;
    let is_resource = is_root || schema["x-kubernetes-embedded-resource"] == true;
    let mut first = None;
    match value {
        Value::Object(fields) => fields.retain(|name, value| {
            if is_resource && matches!(name.as_str(), "apiVersion" | "kind" | "metadata") {
                return true;
            }
            let (stays, lost) = match field_schema(schema, name) {
                Some(schema) => (true, prune_below(value, schema, false, false)),
                None => (preserved, (!preserved && !value.is_null()).then(String::new)),
            };
            first = first.take().or_else(|| lost.map(|below| format!(".{name}{below}")));
            stays
        }),
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                let lost = prune_below(item, &schema["items"], false, preserved);
                first = first.or_else(|| lost.map(|below| format!("[{position}]{below}")));
            }
        }
        _ => {}
    }
    first
}

/// Fills in defaults. A null that is not allowed takes its field's default, or else the field is dropped.
pub(crate) fn apply_defaults(value: &mut Value, schema: &Value) {
    if value.is_null() && schema["nullable"] != true {
        value.clone_from(&schema["default"]);
    }
    match value {
        Value::Object(fields) => {
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                if !property["default"].is_null() {
                    fields.entry(name).or_insert_with(|| property["default"].clone());
                }
            }
            fields.retain(|name, value| {
                let Some(schema) = field_schema(schema, name).filter(|schema| schema.is_object())
                else {
                    return true;
                };
                apply_defaults(value, schema);
                !value.is_null() || schema["nullable"] == true
            });
        }
        Value::Array(list) => {
            for item in list {
                apply_defaults(item, &schema["items"]);
            }
        }
        _ => {}
    }
}

fn field_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or_else(|| schema.get("additionalProperties"))
}
