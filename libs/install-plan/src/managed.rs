//! The label `olm.managed` on objects that old releases of OLM made without it.
//!
//! olm-operator watches several kinds only through that label, so it does not see such an object until it is labelled.

use serde_json::{Value, json};
use towline_kube_types::olm::{GROUP, MANAGED_LABEL};

use crate::kind::OWNER_LABELS;
use crate::rbac::{HASH_LABEL, content_hash};
use crate::{Installation, Kind, items, text};

/// The kinds that OLM's catalog-operator labels at its start, and that olm-operator reads.
pub fn kinds() -> impl Iterator<Item = (&'static str, Kind)> {
    let names = [
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "Service",
        "ConfigMap",
        "CustomResourceDefinition",
    ];
    names.into_iter().filter_map(|name| {
        let kind = Kind::of("", name)?;
        Some((kind.api_version.unwrap_or(crate::kind::APIEXTENSIONS), kind))
    })
}

/// Whether the metadata of `object` shows that OLM made or adopted it.
pub fn is_olms(kind: &Kind, object: &Value) -> bool {
    if kind.is("CustomResourceDefinition") {
        return !Installation::recorded_on(object).is_empty();
    }
    let in_group = |name: &str| name.split_once('/').is_some_and(|(group, _)| group == GROUP);
    let labels = &object["metadata"]["labels"];
    let mut label_keys = labels.as_object().into_iter().flatten().map(|(key, _)| key);
    items(&object["metadata"]["ownerReferences"])
        .iter()
        .any(|owner| in_group(text(&owner["apiVersion"])))
        || OWNER_LABELS.iter().all(|label| labels.get(label).is_some())
        || (kind.is("ServiceAccount") && label_keys.any(|key| in_group(key)))
}

/// The merge patch that labels `object`. A role or a binding must be given whole, since it also gets the hash by which
/// olm-operator looks it up.
pub fn label_patch(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let mut labels = json!({MANAGED_LABEL: "true"});
    if let Some(hash) =
        content_hash(object).filter(|_| metadata["labels"].get(HASH_LABEL).is_none())
    {
        labels[HASH_LABEL] = hash.into();
    }
    json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "labels": labels}})
}
