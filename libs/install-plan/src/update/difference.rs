//! What others have set in a live object, and another version of it lacks or contradicts.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::field_sets::{FieldSets, Owners};
use crate::{crd, items, text};

/// The parts of `metadata` that an update may change.
pub(super) const METADATA: [&str; 4] = ["annotations", "finalizers", "labels", "ownerReferences"];

/// A field or a list's item that the live object has from somebody else, and the other version lacks.
pub(super) struct Addition {
    /// The path to the field, or to the list.
    path: Vec<Segment>,
    is_item: bool,
    value: Value,
}

#[derive(Clone)]
enum Segment {
    Field(String),
    /// The item with this position in the other version's list.
    Item(usize),
}

#[derive(Default)]
pub(super) struct Difference {
    pub(super) additions: Vec<Addition>,
    /// The names of the additions, and of the others' fields that have another value in the other version.
    names: Vec<String>,
}

/// A place in the object, and who owns it.
#[derive(Clone)]
struct Place<'a> {
    path: Vec<Segment>,
    name: String,
    owners: Owners<'a>,
}

/// The fields that others had set in `live`, and that are gone or changed in `written`. No value is quoted, apart
/// from the keys that identify a list's item.
pub fn displaced(live: &Value, written: &Value) -> Vec<String> {
    Difference::between(live, written).names
}

/// Whether an update leaves this top-level field to the server.
pub(super) fn is_servers(field: &str) -> bool {
    matches!(field, "apiVersion" | "kind" | "status")
}

impl Addition {
    pub(super) fn add_to(&self, object: &mut Value) {
        let place = self.path.iter().try_fold(object, |parent, segment| match segment {
            Segment::Field(name) if parent.is_object() || parent.is_null() => {
                Some(&mut parent[name])
            }
            Segment::Field(_) => None,
            Segment::Item(position) => parent.get_mut(position),
        });
        match place {
            Some(Value::Array(list)) if self.is_item => list.push(self.value.clone()),
            Some(place) if self.is_item => *place = json!([self.value]),
            Some(place) => place.clone_from(&self.value),
            None => {}
        }
    }
}

impl Difference {
    pub(super) fn between(live: &Value, other: &Value) -> Self {
        let (sets, mut difference) = (FieldSets::of(live), Self::default());
        let root = Place { path: Vec::new(), name: String::new(), owners: sets.root() };
        difference.compare(&root, live, other);
        difference
    }

    fn compare(&mut self, place: &Place<'_>, live: &Value, other: &Value) {
        match live {
            _ if live == other => {}
            Value::Object(fields)
                if place.is_map() || (other.is_object() && place.has_fields()) =>
            {
                for (name, value) in fields.iter().filter(|(name, _)| place.may_update(name)) {
                    self.compare(&place.field(name), value, &other[name]);
                }
            }
            Value::Array(list) if let Some(keys) = place.list_keys() => {
                self.compare_items(place, &keys, list, items(other));
            }
            _ if other.is_null() => {
                if let Some(value) = without_ours(live, place.owners) {
                    self.additions.push(Addition {
                        path: place.path.clone(),
                        is_item: false,
                        value,
                    });
                    self.names.push(place.name.clone());
                }
            }
            // If the other list only appends items, no live item is lost.
            Value::Array(list) if items(other).starts_with(list) => {}
            _ if place.owners.is_theirs() => self.names.push(place.name.clone()),
            _ => {}
        }
    }

    fn compare_items(
        &mut self,
        place: &Place<'_>,
        keys: &[String],
        live: &[Value],
        other: &[Value],
    ) {
        let positions: HashMap<String, usize> = other
            .iter()
            .enumerate()
            .map(|(position, item)| (member_key(item, keys), position))
            .collect();
        for item in live {
            let key = member_key(item, keys);
            let owners = place.owners.member(&key);
            let name = format!(
                "{}[{}]",
                place.name,
                key[2..].replace(['{', '}', '"'], "").replace(':', "=")
            );
            let mut path = place.path.clone();
            if let Some(&position) = positions.get(&key) {
                path.push(Segment::Item(position));
                self.compare(&Place { path, name, owners }, item, &other[position]);
            } else if owners.is_their_item() || !owners.is_ours() {
                self.additions.push(Addition { path, is_item: true, value: item.clone() });
                self.names.push(name);
            } else if owners.is_theirs() {
                // The item came from the old bundle, so the fields that others set in it are removed with it.
                self.names.push(name);
            }
        }
    }
}

impl Place<'_> {
    fn field(&self, name: &str) -> Self {
        let mut path = self.path.clone();
        path.push(Segment::Field(name.to_owned()));
        let separator = if self.name.is_empty() { "" } else { "." };
        Self {
            path,
            name: format!("{}{separator}{name}", self.name),
            owners: self.owners.field(name),
        }
    }

    /// Whether the fields here are compared one by one, even if nobody owns them or the other version has none.
    fn is_map(&self) -> bool {
        matches!(
            &*self.name,
            "" | "spec"
                | "data"
                | "binaryData"
                | "metadata"
                | "metadata.labels"
                | "metadata.annotations"
        )
    }

    fn has_fields(&self) -> bool {
        self.owners.members().any(|key| key.starts_with("f:"))
    }

    fn may_update(&self, field: &str) -> bool {
        match &*self.name {
            "" => !is_servers(field),
            "metadata" => METADATA.contains(&field),
            "metadata.annotations" => !crd::is_record(field),
            _ => true,
        }
    }

    /// The fields that identify an item of this list. It is empty for a set, and `None` if the list is atomic.
    fn list_keys(&self) -> Option<Vec<String>> {
        match &*self.name {
            "metadata.finalizers" => Some(Vec::new()),
            "metadata.ownerReferences" => Some(vec!["uid".to_owned()]),
            _ => match self.owners.members().next()?.split_once(':')? {
                ("v", _) => Some(Vec::new()),
                ("k", keys) => {
                    let keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
                    Some(keys.into_iter().map(|(key, _)| key).collect())
                }
                _ => None,
            },
        }
    }
}

/// An item's key in `FieldsV1`.
fn member_key(item: &Value, keys: &[String]) -> String {
    if keys.is_empty() {
        return format!("v:{item}");
    }
    let values = keys.iter().map(|key| {
        // A port's protocol is the one key that the server fills in when a manifest leaves it out.
        let is_default = key == "protocol" && text(&item[key]).is_empty();
        (key.clone(), if is_default { "TCP".into() } else { item[key].clone() })
    });
    format!("k:{}", values.collect::<Value>())
}

/// `value` without the fields that only plans own; `None` if that leaves nothing.
fn without_ours(value: &Value, owners: Owners<'_>) -> Option<Value> {
    match value {
        _ if owners.is_only_ours() => None,
        Value::Object(fields) if owners.is_ours() && owners.members().next().is_some() => {
            let kept = fields.iter().filter_map(|(name, value)| {
                Some((name.clone(), without_ours(value, owners.field(name))?))
            });
            Some(kept.collect::<Map<_, _>>()).filter(|kept| !kept.is_empty()).map(Value::Object)
        }
        _ => Some(value.clone()),
    }
}
