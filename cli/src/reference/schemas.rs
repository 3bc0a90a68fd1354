//! The references that come from JSON schemas: the settings, and the custom resources.

use std::time::Duration;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use towline_documents::json::{items, text};
use towline_server::ServiceName;

use super::{assert_page_ends_with, code_list, prose, table};
use crate::output::time_span;

/// A field's path and schema, and whether it is required.
type Field<'a> = (String, &'a Value, bool);

/// The fields under `schema`, each before its own. It does not enter those for which `is_whole` holds.
fn fields<'a>(schema: &'a Value, prefix: &str, is_whole: fn(&Value) -> bool) -> Vec<Field<'a>> {
    let mut found = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        assert!(field["description"].is_string(), "{path} has no description");
        found.push((path.clone(), field, items(&schema["required"]).contains(&json!(name))));
        let (inner, step) =
            if field["items"].is_object() { (&field["items"], "[].") } else { (field, ".") };
        if !is_whole(inner) {
            found.extend(fields(inner, &format!("{path}{step}"), is_whole));
        }
    }
    found
}

fn has_fields(schema: &Value, names: [&str; 2]) -> bool {
    names.iter().all(|name| schema["properties"][name].is_object())
}

fn settings_table<T: JsonSchema>(prefix: &str) -> String {
    let is_one_value = |schema: &Value| {
        has_fields(schema, ["secs", "nanos"]) || has_fields(schema, ["start", "end"])
    };
    let generator = SchemaSettings::default()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let schema = generator.into_root_schema_for::<T>().to_value();
    let mut keys = fields(&schema, prefix, is_one_value);
    keys.retain(|(_, field, _)| field["properties"].is_null() || is_one_value(field));
    keys.sort_by_key(|(path, ..)| (path[prefix.len()..].contains('.'), path.clone()));
    let rows = keys.into_iter().map(|(path, field, is_required)| {
        let default = match &field["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null => String::new(),
            Value::Array(list) => code_list(list.iter().map(text)),
            Value::String(word) => code_list(Some(word).filter(|word| !word.is_empty())),
            time if time["secs"].is_u64() => {
                code_list([time_span(Duration::from_secs(time["secs"].as_u64().unwrap()))])
            }
            range @ Value::Object(_) => format!("`{}-{}`", range["start"], range["end"]),
            other => format!("`{other}`"),
        };
        [format!("`{path}`"), default, text(&field["description"]).to_owned()]
    });
    table(["Key", "Default", "Meaning"], rows)
}

#[test]
fn settings() {
    fn of<T: JsonSchema>(service: ServiceName) -> String {
        format!("\n## {service}\n") + &settings_table::<T>(&format!("{}.", service.section()))
    }
    let sections = [
        "\n## All services\n".to_owned() + &settings_table::<towline_server::settings::Common>(""),
        of::<catalog_registry_proxy::Settings>(ServiceName::Catalog),
        of::<install_plan_executor::Settings>(ServiceName::Executor),
        of::<nodepool_config_generator::Settings>(ServiceName::NodePool),
        of::<reconcile_gate::Settings>(ServiceName::Gate),
    ];
    assert_page_ends_with("settings.md", &sections.concat());
}

/// The name of a type that Kubernetes documents, or that the page explains once.
fn known_type(schema: &Value) -> Option<&'static str> {
    let known = [
        ("label selector", ["matchLabels", "matchExpressions"]),
        ("condition", ["lastTransitionTime", "reason"]),
        ("guest list", ["count", "items"]),
    ];
    known.into_iter().find(|(_, names)| has_fields(schema, *names)).map(|(name, _)| name)
}

fn type_of(schema: &Value) -> String {
    match (known_type(schema), text(&schema["type"])) {
        (Some(name), _) => name.to_owned(),
        _ if schema["enum"].is_array() => {
            code_list(items(&schema["enum"]).iter().filter_map(Value::as_str))
        }
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        _ if schema["format"] == "date-time" => "time".to_owned(),
        _ if schema["additionalProperties"].is_object() => "map".to_owned(),
        (_, "array") => format!("list of {}", type_of(&schema["items"])),
        (_, other) => other.to_owned(),
    }
}

#[test]
fn custom_resources() {
    let kinds = towline_kube_types::v1alpha1::crds().into_iter().map(|crd| {
        let schema = &json!(crd.spec.versions[0].schema)["openAPIV3Schema"];
        let scope = if crd.spec.scope == "Cluster" { "cluster-scoped" } else { "namespaced" };
        let rows = ["spec", "status"].into_iter().flat_map(|part| {
            fields(&schema["properties"][part], &format!("{part}."), |schema| {
                known_type(schema).is_some()
            })
        });
        let rows = rows.map(|(path, field, is_required)| {
            let note = match &field["default"] {
                _ if !path.starts_with("spec") => String::new(),
                _ if is_required => ", required".to_owned(),
                Value::String(word) if !word.is_empty() => format!(", by default `{word}`"),
                plain @ (Value::Bool(_) | Value::Number(_)) => format!(", by default `{plain}`"),
                _ => String::new(),
            };
            [format!("`{path}`"), type_of(field) + &note, text(&field["description"]).to_owned()]
        });
        let about = prose(text(&schema["description"]));
        format!("\n## {}\n\n{about} It is {scope}.\n", crd.spec.names.kind)
            + &table(["Field", "Type", "Meaning"], rows)
    });
    assert_page_ends_with("custom-resources.md", &kinds.collect::<String>());
}
