//! Applies a Subscription's `spec.config` to a pod template, exactly as OLM does. Init containers are left alone.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use towline_documents::json::{entries, items, list, remove, section, text};

/// The variables of OpenShift's cluster-wide proxy, each with its field in the Proxy's status.
pub(crate) const PROXY_VARIABLES: [(&str, &str); 3] =
    [("HTTP_PROXY", "httpProxy"), ("HTTPS_PROXY", "httpsProxy"), ("NO_PROXY", "noProxy")];

pub(super) fn apply(template: &mut Value, config: &Value, proxy: &[(&str, String)]) {
    // OLM keeps each entry of a name that is repeated, and gives all of them the last value.
    let written = items(&config["env"]);
    let last: BTreeMap<_, _> =
        written.iter().map(|variable| (text(&variable["name"]), variable)).collect();
    let mut env: Vec<_> =
        written.iter().map(|variable| last[text(&variable["name"])].clone()).collect();
    if !env.iter().any(|variable| PROXY_VARIABLES.iter().any(|(name, _)| variable["name"] == *name))
    {
        env.extend(proxy.iter().map(|(name, value)| json!({"name": name, "value": value})));
    }
    let pod = section(template, "spec");
    for container in list(pod, "containers") {
        set_by_name(container, "env", &env);
        add_missing(container, "envFrom", items(&config["envFrom"]));
        set_by_name(container, "volumeMounts", items(&config["volumeMounts"]));
        if config["resources"].is_object() {
            section(container, "resources").clone_from(&config["resources"]);
        }
    }
    set_by_name(pod, "volumes", items(&config["volumes"]));
    add_missing(pod, "tolerations", items(&config["tolerations"]));
    if config["nodeSelector"].is_object() {
        pod["nodeSelector"] = config["nodeSelector"].clone();
    }
    if let Some(wanted) = config["affinity"].as_object() {
        let affinity = affinity(&remove(pod, "", "affinity").unwrap_or_default(), wanted);
        if !affinity.is_empty() {
            pod["affinity"] = affinity.into();
        }
    }
    for (key, value) in entries(&config["annotations"]) {
        let own = &mut section(section(template, "metadata"), "annotations")[key];
        if own.is_null() {
            own.clone_from(value);
        }
    }
}

/// Puts each of `new` in the place of the first member of a list that has its name, or else at the end.
pub(super) fn set_by_name(parent: &mut Value, key: &str, new: &[Value]) {
    let original = items(&parent[key]).len();
    for item in new {
        let members = list(parent, key);
        match members.iter_mut().take(original).find(|old| old["name"] == item["name"]) {
            Some(old) => old.clone_from(item),
            None => members.push(item.clone()),
        }
    }
}

/// Appends each of `new` that a list does not have. An empty string is the same as none.
fn add_missing(parent: &mut Value, key: &str, new: &[Value]) {
    let set_fields = |item: &Value| {
        entries(item)
            .filter(|(_, value)| **value != "")
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect::<Value>()
    };
    let original: Vec<_> = items(&parent[key]).iter().map(set_fields).collect();
    for item in new.iter().filter(|item| !original.contains(&set_fields(item))) {
        list(parent, key).push(item.clone());
    }
}

fn affinity(own: &Value, wanted: &Map<String, Value>) -> Map<String, Value> {
    let is_empty = |part: &Value| entries(part).next().is_none();
    let mut affinity = own.as_object().cloned().unwrap_or_default();
    if affinity.is_empty() || wanted.is_empty() {
        return wanted.clone();
    }
    for (name, part) in wanted {
        match is_empty(part) {
            // OLM removes all three parts here by mistake, and pods would roll in a swap if Towline did not.
            true if name == "podAntiAffinity" => return Map::new(),
            true => affinity.remove(name),
            false => affinity.insert(name.clone(), part.clone()),
        };
    }
    affinity
}
