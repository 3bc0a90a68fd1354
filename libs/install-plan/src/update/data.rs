//! The keys of a Secret or ConfigMap, which users fill in and change.
//!
//! A value that somebody else set stays, unless the bundle's value for that key differs from the previous bundle's.
//! To know that, an annotation holds a hash of each value as the bundle shipped it.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::field_sets::FieldSets;
use crate::{remove, section, text};

const RECORD: &str = "towline.dev/bundle-data";
/// Kubernetes allows 256 KiB for all of an object's annotations.
const MAX_RECORD_BYTES: usize = 64 << 10;
const MAPS: [&str; 2] = ["data", "binaryData"];

/// The hash of each key's value.
type Hashes = BTreeMap<String, String>;

pub(super) fn holds_data(object: &Value) -> bool {
    object["apiVersion"] == "v1" && matches!(text(&object["kind"]), "Secret" | "ConfigMap")
}

/// Annotates a bundle's Secret or ConfigMap with the hashes of its values.
pub(crate) fn record_bundle_data(manifest: &mut Value) {
    for map in MAPS {
        let values = manifest.get_mut(map).and_then(Value::as_object_mut).into_iter().flatten();
        // YAML's `key:` with nothing after it is an empty string to Go.
        values.filter(|(_, value)| value.is_null()).for_each(|(_, value)| *value = "".into());
    }
    remove(manifest, "/metadata/annotations", RECORD);
    let hashes = hashes(manifest);
    let record = json!(hashes).to_string();
    if !hashes.is_empty() && record.len() <= MAX_RECORD_BYTES {
        section(section(manifest, "metadata"), "annotations")[RECORD] = record.into();
    }
}

/// Whether only the previous bundle's manifest can tell if one of the others' values stays. That is so when the
/// object has no record of the bundle's values, as after OLM wrote it. Without that manifest, the value stays.
pub fn needs_previous_manifest(desired: &Value, live: &Value) -> bool {
    if !holds_data(live) || recorded(live).is_some() {
        return false;
    }
    let sets = FieldSets::of(live);
    entries(live).any(|(map, key, value)| {
        !sets.root().field(map).field(key).is_only_ours()
            && filled(desired, key).is_some_and(|shipped| shipped != value)
    })
}

pub(super) fn keep_edits(desired: &mut Value, live: &Value, previous: Option<&Value>) {
    let before = recorded(live).or_else(|| previous.map(hashes)).unwrap_or_default();
    let sets = FieldSets::of(live);
    for (map, key, value) in entries(live) {
        let stays = match before.get(key) {
            Some(before) => {
                let is_edited = *before != hash(key, value);
                is_edited
                    && filled(desired, key).is_none_or(|shipped| *before == hash(key, shipped))
            }
            None => !sets.root().field(map).field(key).is_only_ours(),
        };
        if stays {
            for map in MAPS {
                remove(desired, &format!("/{map}"), key);
            }
            section(desired, map)[key] = value.clone();
        }
    }
}

/// The bundle's value for `key`, unless it is blank. A blank is a placeholder, and must not erase the user's value.
fn filled<'a>(manifest: &'a Value, key: &str) -> Option<&'a Value> {
    let (map, value) = MAPS.iter().find_map(|&map| Some((map, manifest[map].get(key)?)))?;
    let is_base64 = map == "binaryData" || manifest["kind"] == "Secret";
    let is_blank = if is_base64 {
        STANDARD.decode(text(value)).is_ok_and(|bytes| bytes.trim_ascii().is_empty())
    } else {
        text(value).trim().is_empty()
    };
    (!is_blank).then_some(value)
}

fn entries(object: &Value) -> impl Iterator<Item = (&'static str, &str, &Value)> {
    MAPS.into_iter().flat_map(move |map| {
        let entries = object[map].as_object().into_iter().flatten();
        entries.map(move |(key, value)| (map, key.as_str(), value))
    })
}

fn recorded(live: &Value) -> Option<Hashes> {
    serde_json::from_str(text(&live["metadata"]["annotations"][RECORD])).ok()
}

fn hashes(manifest: &Value) -> Hashes {
    entries(manifest).map(|(_, key, value)| (key.to_owned(), hash(key, value))).collect()
}

fn hash(key: &str, value: &Value) -> String {
    hex::encode(&digest(&SHA256, json!([key, value]).to_string().as_bytes()).as_ref()[..8])
}
