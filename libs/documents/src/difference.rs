//! Compares what a manifest declares with a live object, which also has the server's defaults and others' fields.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{entries, items};

/// One field that differs. A value is null where the field is absent.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference<'a> {
    /// Where it is, such as `spec.containers[operator].image`.
    pub path: String,
    /// Its value in the live object.
    pub live: &'a Value,
    /// Its value in the manifest.
    pub desired: &'a Value,
}

/// The fields that writing `desired` would change. A field that only `live` has counts if `previous`, the manifest that
/// was written before, had it too. A list is written whole, so any member that only `live` has counts.
pub fn differences<'a>(
    desired: &'a Value,
    live: &'a Value,
    previous: &Value,
) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    compare(String::new(), desired, live, previous, &mut found);
    found
}

fn compare<'a>(
    path: String,
    desired: &'a Value,
    live: &'a Value,
    previous: &Value,
    found: &mut Vec<Difference<'a>>,
) {
    match (desired, live) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            let dropped = entries(previous).filter(|(key, _)| !fields.contains_key(*key));
            for (key, _) in fields.iter().chain(dropped) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(path, &desired[key], &live[key], &previous[key], found);
            }
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            if let Some((ours, theirs)) = by_name(ours).zip(by_name(theirs)) {
                let before = by_name(items(previous)).unwrap_or_default();
                let removed = theirs.keys().filter(|name| !ours.contains_key(*name));
                for name in ours.keys().chain(removed) {
                    let path = format!("{path}[{name}]");
                    match [&ours, &theirs].map(|all| all.get(name).copied()) {
                        [Some(desired), Some(live)] => {
                            let previous = before.get(name).copied().unwrap_or_default();
                            compare(path, desired, live, previous, found);
                        }
                        [desired, live] => found.push(Difference {
                            path,
                            live: live.unwrap_or_default(),
                            desired: desired.unwrap_or_default(),
                        }),
                    }
                }
            } else if ours.len() == theirs.len() {
                for (place, (desired, live)) in ours.iter().zip(theirs).enumerate() {
                    compare(format!("{path}[{place}]"), desired, live, &previous[place], found);
                }
            } else {
                found.push(Difference { path, live, desired });
            }
        }
        (Value::Null, _) if previous.is_null() => {}
        _ if desired == live || (is_zero(desired) && is_zero(live)) => {}
        _ => found.push(Difference { path, live, desired }),
    }
}

/// The members of a list, if each has a name of its own.
fn by_name(members: &[Value]) -> Option<BTreeMap<&str, &Value>> {
    let named = members.iter().map(|member| Some((member["name"].as_str()?, member)));
    named.collect::<Option<BTreeMap<_, _>>>().filter(|named| named.len() == members.len())
}

/// Whether a value is one that the API server leaves out of its own kinds.
fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(members) => members.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_a_write_would_change_differs() {
        let named = |name: &str, value: u8| json!({"name": name, "value": value});
        for (desired, live, previous, expected) in [
            (json!({"a": 1}), json!({"a": 1, "default": 2}), json!(null), ""),
            (json!({"a": {"b": 1}}), json!({"a": {"b": 2}}), json!(null), "a.b"),
            (json!({"a": {"b": 1}}), json!({}), json!(null), "a.b"),
            (json!({"a": false, "b": [], "c": null}), json!({"c": 1}), json!(null), ""),
            (json!({"a": false}), json!({"a": true}), json!(null), "a"),
            (json!({}), json!({"old": 1, "theirs": 1}), json!({"old": 1, "gone": 1}), "old"),
            (json!({"l": [{"a": 1}]}), json!({"l": [{"a": 1, "b": 2}]}), json!(null), ""),
            (json!({"l": [1]}), json!({"l": [1, 2]}), json!(null), "l"),
            (json!({"l": [1, 3]}), json!({"l": [1, 2]}), json!(null), "l[1]"),
            (
                json!({"l": [named("new", 1), named("both", 2)]}),
                json!({"l": [named("both", 1), named("old", 1)]}),
                json!(null),
                "l[both].value l[new] l[old]",
            ),
            (json!({"a": {"b": 1}}), json!({"a": "text"}), json!(7), "a"),
        ] {
            let found = differences(&desired, &live, &previous);
            let paths: Vec<_> = found.iter().map(|found| found.path.as_str()).collect();
            assert_eq!(paths.join(" "), expected, "{desired} over {live}");
        }
    }
}
