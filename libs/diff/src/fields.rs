//! The fields in which one object differs, as they are shown.

use serde_json::{Value, json};
use towline_documents::difference::differences;
use towline_documents::json::{entries, remove};
use towline_proto::v1::FieldDiff;

const MAX_FIELDS: usize = 100;
const MAX_CHARS: usize = 300;
/// The labels and annotations that Towline and OLM write for themselves.
const OWN_KEYS: [&str; 5] = [
    "towline.dev/",
    "olm.owner",
    "olm.managed",
    "olm.permissions.hash",
    "operatorframework.io/properties",
];

/// The first fields that differ, and how many more do.
pub(crate) fn of(desired: &Value, live: &Value, previous: &Value) -> (Vec<FieldDiff>, u64) {
    let is_secret = desired["kind"] == "Secret";
    let [desired, previous] = [desired, previous].map(|manifest| declared(manifest, is_secret));
    let show = |value: &Value| match value {
        Value::Null => String::new(),
        _ if is_secret => "(hidden)".to_owned(),
        _ => shorten(&value.to_string()),
    };
    let found = differences(&desired, live, &previous);
    let shown = found.iter().take(MAX_FIELDS).map(|found| FieldDiff {
        path: shorten(&found.path),
        live: show(found.live),
        bundle: show(found.desired),
    });
    (shown.collect(), found.len().saturating_sub(MAX_FIELDS) as u64)
}

/// The part of a manifest that its author has chosen.
fn declared(manifest: &Value, is_secret: bool) -> Value {
    let chosen = |map: &str| {
        let all = entries(&manifest["metadata"][map]);
        let chosen = all.filter(|(key, _)| !OWN_KEYS.iter().any(|own| key.starts_with(own)));
        Value::Object(chosen.map(|(key, value)| (key.clone(), value.clone())).collect())
    };
    let mut declared = manifest.clone();
    if declared.is_object() {
        let annotations = if is_secret { json!({}) } else { chosen("annotations") };
        declared["metadata"] = json!({"labels": chosen("labels"), "annotations": annotations});
    }
    if manifest["kind"] == "ClusterServiceVersion" {
        remove(&mut declared, "/spec", "replaces");
    }
    declared
}

fn shorten(text: &str) -> String {
    let short = format!("{text:.MAX_CHARS$}");
    if short.len() < text.len() { short + "…" } else { short }
}
