//! Reads and edits JSON values of any shape, without a panic.

use serde_json::{Value, json};

/// The members of a JSON array; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The object under `key`, put in the place of whatever else is there. Unlike indexing, this cannot panic.
pub fn section<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = json!({});
    }
    let child = &mut parent[key];
    if !child.is_object() {
        *child = json!({});
    }
    child
}

/// Removes `key` from the object at `pointer`, if both exist.
pub fn remove(value: &mut Value, pointer: &str, key: &str) -> Option<Value> {
    value.pointer_mut(pointer)?.as_object_mut()?.remove(key)
}

/// The array under `key`, put in the place of whatever else is there.
pub fn list<'a>(parent: &'a mut Value, key: &str) -> &'a mut Vec<Value> {
    if !parent[key].is_array() {
        *section(parent, key) = json!([]);
    }
    let Value::Array(members) = &mut parent[key] else {
        unreachable!("it has just been made an array")
    };
    members
}

/// The members of a JSON object; none for anything else.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
