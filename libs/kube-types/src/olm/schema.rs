//! OLM's CRDs, generated from our own types. They accept and keep every field that OLM's own do.
//!
//! A path such as `status.plan[].resource` names a field, and `[]` stands for the items of a list.

mod definitions;

use kube::Resource;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::{
    CatalogSource, ClusterServiceVersion, CsvSpec, CsvStatus, InstallPlan, OlmConfig, Operator,
    OperatorCondition, OperatorGroup, Subscription,
};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// What a CRD says beyond our type.
struct Definition {
    is_namespaced: bool,
    short_names: &'static [&'static str],
    /// An older version that is still served, with the same schema.
    older_version: Option<&'static str>,
    /// The name, type and path of each column that `kubectl get` prints.
    columns: &'static [[&'static str; 3]],
    /// Paths of objects, and the fields that each must have, separated by spaces.
    required: &'static [(&'static str, &'static str)],
    /// Paths of Kubernetes' own types. Nothing is pruned within them, since a newer Kubernetes has more fields.
    embedded: &'static [&'static str],
    /// Paths, and more keywords for their schemas.
    keywords: fn() -> Value,
}

/// The schema of a whole CSV, of which [`ClusterServiceVersion`] reads only a part.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct WholeCsv {
    spec: CsvSpec,
    status: CsvStatus,
}

/// The CRDs of all of OLM's kinds.
pub fn crds() -> Vec<Value> {
    vec![
        definitions::CATALOG_SOURCE.crd::<CatalogSource, CatalogSource>(),
        definitions::CSV.crd::<ClusterServiceVersion, WholeCsv>(),
        definitions::INSTALL_PLAN.crd::<InstallPlan, InstallPlan>(),
        definitions::OLM_CONFIG.crd::<OlmConfig, OlmConfig>(),
        definitions::OPERATOR_CONDITION.crd::<OperatorCondition, OperatorCondition>(),
        definitions::OPERATOR_GROUP.crd::<OperatorGroup, OperatorGroup>(),
        definitions::OPERATOR.crd::<Operator, Operator>(),
        definitions::SUBSCRIPTION.crd::<Subscription, Subscription>(),
    ]
}

impl Definition {
    fn crd<K: Resource<DynamicType = ()>, S: JsonSchema>(&self) -> Value {
        let (group, plural, schema) = (K::group(&()), K::plural(&()), self.schema::<S>());
        let column = |[name, type_, path]: &[&str; 3]| json!({"name": name, "type": type_, "jsonPath": path});
        let version = |name: &str| {
            let mut version = json!({
                "name": name, "served": true, "storage": name == K::version(&()),
                "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
            });
            if !self.columns.is_empty() {
                version["additionalPrinterColumns"] = self.columns.iter().map(column).collect();
            }
            version
        };
        let mut versions = vec![version(&K::version(&()))];
        versions.extend(self.older_version.map(version));
        let mut names = json!({"kind": K::kind(&()), "plural": plural, "categories": ["olm"]});
        if !self.short_names.is_empty() {
            names["shortNames"] = json!(self.short_names);
        }
        let scope = if self.is_namespaced { "Namespaced" } else { "Cluster" };
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "names": names, "scope": scope, "versions": versions},
        })
    }

    fn schema<S: JsonSchema>(&self) -> Value {
        // The API server would store serde's defaults and nulls, which it does not with OLM's CRDs.
        let strip = RecursiveTransform(|schema: &mut Schema| {
            for keyword in ["default", "nullable", "description", "title", "writeOnly", "required"]
            {
                schema.remove(keyword);
            }
        });
        let mut settings = SchemaSettings::openapi3().with_transform(strip);
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
        let mut schema = settings.into_generator().into_root_schema_for::<S>().to_value();
        // A CRD may not describe the fields of metadata.
        *field(&mut schema, "metadata") = json!({"type": "object"});
        for (path, names) in self.required {
            field(&mut schema, path)["required"] = names.split(' ').collect();
        }
        for path in self.embedded {
            keep_unknown_fields(field(&mut schema, path));
        }
        for (path, keywords) in (self.keywords)().as_object().into_iter().flatten() {
            for (keyword, value) in keywords.as_object().into_iter().flatten() {
                field(&mut schema, path)[keyword] = value.clone();
            }
        }
        schema
    }
}

fn keep_unknown_fields(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        return keep_unknown_fields(items);
    }
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    for (name, field) in fields {
        if name == "metadata" {
            // Go writes a `creationTimestamp` of null there.
            *field = json!({"type": "object", KEEPS_UNKNOWN: true});
        }
        keep_unknown_fields(field);
    }
    schema[KEEPS_UNKNOWN] = true.into();
}

/// The schema of the field at `path`, which is added if it is missing.
fn field<'a>(root: &'a mut Value, path: &str) -> &'a mut Value {
    path.split_terminator('.').fold(root, |parent, name| match name.strip_suffix("[]") {
        Some(list) => &mut parent["properties"][list]["items"],
        None => &mut parent["properties"][name],
    })
}
