//! Checks stored objects against a CRD's new schema, without its CEL rules, as OLM does.

mod stored;

use jsonschema::{Draft, PatternOptions, PatternSyntax, Validator};
use serde_json::{Map, Value, json};

pub(crate) use self::stored::prune;
use crate::items;

/// The validation rules of one version of a CRD.
#[derive(Debug)]
pub struct Schema {
    validator: Validator,
    open_api: Value,
}

/// A schema that cannot be compiled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its schema is not valid: {0}")]
pub struct SchemaError(String);

impl Schema {
    /// Compiles an `openAPIV3Schema`.
    pub fn new(open_api: &Value) -> Result<Self, SchemaError> {
        // Kubernetes' patterns are RE2, which the linear-time engine reads but JSON Schema's meta-schema refuses. The
        // rules are put behind a `$ref`, which the meta-schema check does not follow.
        let patterns = PatternOptions::regex().syntax(PatternSyntax::Engine);
        let options =
            jsonschema::options().with_draft(Draft::Draft4).with_pattern_options(patterns);
        let options = options.should_validate_formats(true);
        let mut schema = json!({"$ref": "#/rules", "rules": rules(open_api)});
        // A pattern that only Go can read must not block an upgrade.
        let built = options.build(&schema).or_else(|_| {
            drop_patterns(&mut schema);
            options.build(&schema)
        });
        let validator = built.map_err(|error| SchemaError(error.masked().to_string()))?;
        Ok(Self { validator, open_api: open_api.clone() })
    }

    /// The first field of `object` that breaks a rule, and the rule. The field's value is not quoted.
    ///
    /// OLM accepts an object that fits as it is. The API server accepts one that fits once it is pruned and defaulted.
    pub fn violation(&self, object: &Value) -> Option<String> {
        if self.validator.is_valid(object) {
            return None;
        }
        let mut object = object.clone();
        prune(&mut object, &self.open_api);
        stored::apply_defaults(&mut object, &self.open_api);
        let error = self.validator.validate(&object).err()?;
        let path = error.instance_path().to_string().replace('/', ".");
        let path = if path.is_empty() { "the object" } else { path.trim_start_matches('.') };
        Some(format!("{path}: {}", error.masked()))
    }
}

/// What an OpenAPI schema demands of an object, as JSON Schema. Schemas that differ only in prose give equal rules.
pub(crate) fn rules(open_api: &Value) -> Value {
    let mut rules = Map::new();
    for (key, value) in open_api.as_object().into_iter().flatten() {
        let rule = match (key.as_str(), value) {
            ("properties", Value::Object(properties)) if !properties.is_empty() => properties
                .iter()
                .map(|(name, schema)| (name.clone(), self::rules(schema)))
                .collect(),
            ("items" | "additionalProperties" | "not", Value::Object(_)) => self::rules(value),
            ("allOf" | "anyOf" | "oneOf", Value::Array(all)) if !all.is_empty() => {
                all.iter().map(self::rules).collect()
            }
            ("required" | "enum", Value::Array(all)) if !all.is_empty() => {
                // Kubernetes allows repeats in these lists, and JSON Schema does not.
                let unique: std::collections::BTreeMap<_, _> =
                    all.iter().map(|item| (item.to_string(), item)).collect();
                unique.into_values().cloned().collect()
            }
            ("minimum" | "maximum" | "multipleOf", Value::Number(number)) => number.as_f64().into(),
            ("type" | "pattern", Value::String(word)) if !word.is_empty() => value.clone(),
            // For other formats the two libraries disagree, and a false alarm would block an upgrade.
            ("format", Value::String(format))
                if matches!(format.as_str(), "date-time" | "ipv6") =>
            {
                value.clone()
            }
            ("exclusiveMinimum", Value::Bool(true)) if open_api["minimum"].is_number() => {
                value.clone()
            }
            ("exclusiveMaximum", Value::Bool(true)) if open_api["maximum"].is_number() => {
                value.clone()
            }
            (
                "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties"
                | "maxProperties",
                Value::Number(_),
            ) => value.clone(),
            _ => continue,
        };
        rules.insert(key.clone(), rule);
    }
    if open_api["x-kubernetes-int-or-string"] == true {
        rules.insert("type".into(), json!(["integer", "string"]));
    }
    // The server fills in a default as it reads an object, so no object will be seen to lack that field.
    if let Some(required) = rules.remove("required") {
        let defaulted =
            |name: &&Value| !open_api["properties"][crate::text(name)]["default"].is_null();
        let required: Vec<&Value> =
            items(&required).iter().filter(|name| !defaulted(name)).collect();
        if !required.is_empty() {
            rules.insert("required".into(), json!(required));
        }
    }
    if open_api["nullable"] == true {
        json!({"anyOf": [{"type": "null"}, rules]})
    } else {
        rules.into()
    }
}

fn drop_patterns(rules: &mut Value) {
    match rules {
        Value::Array(all) => all.iter_mut().for_each(drop_patterns),
        Value::Object(rules) => {
            rules.retain(|key, value| key != "pattern" || !value.is_string());
            rules.values_mut().for_each(drop_patterns);
        }
        _ => {}
    }
}
