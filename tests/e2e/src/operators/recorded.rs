//! The scenarios in which the real olm-operator was recorded.

use std::collections::BTreeMap;

use super::*;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Where a recorded object and ours differ. Text in angle brackets stands for any, and an empty value for none.
fn differences(theirs: &Value, ours: &Value, path: &str, found: &mut Vec<String>) {
    let is_empty = |value: &Value| value.is_null() || *value == json!({}) || *value == json!([]);
    match (theirs, ours) {
        (Value::Object(fields), Value::Object(own)) => {
            for (key, value) in fields {
                let start = key.split('<').next().unwrap();
                let own = own
                    .iter()
                    .find(|(name, _)| *name == key || key.contains('<') && name.starts_with(start));
                // Towline has a hash of its own, and catalog-operator orders and fills in these two differently.
                if !["olm.deployment-spec-hash", "operatorframework.io/properties"]
                    .contains(&key.as_str())
                    && !path.ends_with("cleanup")
                {
                    differences(
                        value,
                        own.map_or(&Value::Null, |(_, own)| own),
                        &format!("{path}.{key}"),
                        found,
                    );
                }
            }
            if path.ends_with(".labels")
                || path.ends_with(".annotations")
                || path.contains(".template")
            {
                let is_recorded = |name: &str| {
                    fields.keys().any(|key| {
                        key == name
                            || key.contains('<') && name.starts_with(key.split('<').next().unwrap())
                    })
                };
                let is_ours = |name: &str| {
                    name.starts_with("towline.dev/")
                        && !path.contains(".template")
                        && !path.starts_with(CSV)
                };
                found.extend(
                    own.keys()
                        .filter(|name| !is_recorded(name) && !is_ours(name))
                        .map(|name| format!("{path} also has {name}")),
                );
            }
        }
        (Value::Array(members), Value::Array(own)) if members.len() == own.len() => {
            for (index, (theirs, ours)) in members.iter().zip(own).enumerate() {
                differences(theirs, ours, &format!("{path}[{index}]"), found);
            }
        }
        (Value::String(text), Value::String(_))
            if text.contains('<') && text.ends_with('>') || text.contains("server version") => {}
        _ if theirs == ours
            || is_empty(ours) && (is_empty(theirs) || path.ends_with("cleanup")) => {}
        _ => found.push(format!("{path} is {ours}, and not {theirs}")),
    }
}

/// The objects of the recorded kinds, under the keys that the recordings use.
fn objects(api: &Api) -> BTreeMap<String, Value> {
    let kinds = "APIService ClusterRole ClusterRoleBinding ClusterServiceVersion CustomResourceDefinition Deployment \
        MutatingWebhookConfiguration Namespace Operator OperatorCondition OperatorGroup Role RoleBinding Secret Service \
        ServiceAccount Subscription ValidatingWebhookConfiguration";
    let mut all = BTreeMap::new();
    for kind in kinds.split(' ') {
        for mut object in api.list(kind) {
            let metadata = &object["metadata"];
            let name = metadata["generateName"].as_str().map_or_else(
                || text(metadata, "/name").to_owned(),
                |start| format!("{start}<random>"),
            );
            let key = [kind, text(metadata, "/namespace"), &name]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join("/");
            if let Some(Value::Array(requirements)) =
                object.pointer_mut("/status/requirementStatus")
            {
                requirements.sort_by_key(|requirement| requirement["kind"].to_string());
            }
            object["kind"] = kind.into();
            all.insert(key, object);
        }
    }
    all
}

fn replay(scenario: &str) {
    let recorded: Value = serde_json::from_slice(
        &std::fs::read(corpus(&format!("olm-recorded/csv/{scenario}.json"))).unwrap(),
    )
    .unwrap();
    let (inputs, cluster) = (&recorded["inputs"], Cluster::on(plane(), |_| {}));
    let namespaces: Vec<_> = items(&inputs["namespaces"])
        .iter()
        .map(|name| Namespace::empty(&cluster, name.as_str().unwrap()))
        .collect();
    let (ns, mut bundles) = (&namespaces[0], Vec::new());
    for manifests in items(&inputs["bundles"]) {
        let csv = &manifests[0];
        let bundle =
            Bundle::new("demo", text(csv, "/spec/version")).edit_csv(|own| own.clone_from(csv));
        let bundle = if bundles.is_empty() { bundle } else { bundle.replaces("1.0.0") };
        bundles.push(items(manifests)[1..].iter().cloned().fold(bundle, Bundle::object));
    }
    let global = Namespace::empty(&cluster, "olm").behind(&cluster.proxy);
    let (server, before) = (global.serve(&Catalog::of(&bundles[..1])), objects(&cluster));
    ns.apply(inputs["operatorGroup"].clone());
    let mut spec = inputs["subscriptionSpec"].clone();
    spec["sourceNamespace"] = "olm".into();
    ns.subscribe_with("demo", spec);
    let _api = (scenario == "api-service")
        .then(|| serving::serve_api(ns, "demo", 5443, "metrics.example.com/v1", "Reading"));
    ns.wait_installed("demo", &bundles[0].name());
    if let Some(newest) = bundles.get(1) {
        server.publish(&Catalog::of(&bundles));
        ns.wait_installed("demo", &newest.name());
    }
    if inputs["uninstall"] == true {
        cluster.wait("Operator", "demo.operators", |operator| {
            operator.to_string().contains("demos.example.com")
        });
        ns.delete("Subscription", "demo");
        ns.delete(CSV, &bundles[0].name());
    }
    let theirs = recorded["objects"].as_object().unwrap();
    eventually_eq(Vec::<String>::new(), || {
        let (ours, mut found) = (objects(&cluster), Vec::new());
        for (key, object) in theirs {
            let mut object = object.clone();
            object.as_object_mut().unwrap().remove("apiVersion");
            // OLM leaves a group's roles with the rules of APIs that are gone.
            if scenario == "deletion" && key.contains("olm.og.") {
                object["rules"] = Value::Null;
            }
            differences(&object, ours.get(key).unwrap_or(&Value::Null), key, &mut found);
        }
        let is_olms = |object: &Value| object["metadata"]["labels"].to_string().contains("\"olm.");
        let extra = ours.iter().filter(|(key, object)| {
            is_olms(object) && !theirs.contains_key(*key) && !before.contains_key(*key)
        });
        found.extend(extra.map(|(key, _)| format!("{key} was not recorded")));
        found.into_iter().map(|line| format!("{scenario}: {line:.400}")).collect::<Vec<_>>()
    });
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_plain_installs_give_the_objects_that_olm_wrote() {
    ["own-namespace", "all-namespaces", "multi-namespace", "config"].into_iter().for_each(replay);
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_webhooks_and_apis_give_the_objects_that_olm_wrote() {
    ["webhooks", "api-service", "upgrade", "deletion"].into_iter().for_each(replay);
}
