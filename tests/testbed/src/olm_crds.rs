//! CRDs for OLM's kinds, derived from our own types, for a control plane that has no corpus.
//!
//! They prune unknown fields and require the fields that OLM's CRDs require. They lack OLM's enums
//! and defaults. A path such as `status.plan[].resource` names a field, and `[]` a list's items.

use kube::Resource;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};
use towline_kube_types::olm::{
    CatalogSource, ClusterServiceVersion, InstallPlan, OperatorGroup, Subscription,
};

/// What a CRD says beyond our type.
struct Definition {
    short_name: &'static str,
    /// The names and paths of the columns that `kubectl get` prints.
    columns: &'static [(&'static str, &'static str)],
    /// Paths of objects, and the fields that OLM requires in each, separated by spaces.
    required: &'static [(&'static str, &'static str)],
    /// Paths at which OLM has fields that our types leave out. Nothing is pruned there.
    open: &'static [&'static str],
}

const CATALOG_SOURCE: Definition = Definition {
    short_name: "catsrc",
    columns: &[
        ("Type", ".spec.sourceType"),
        ("State", ".status.connectionState.lastObservedState"),
    ],
    required: &[
        ("", "metadata spec"),
        ("spec", "sourceType"),
        ("spec.grpcPodConfig.extractContent", "catalogDir"),
        ("spec.icon", "base64data mediatype"),
        ("status.configMapReference", "name namespace"),
        ("status.connectionState", "lastObservedState"),
    ],
    open: &[],
};

const SUBSCRIPTION: Definition = Definition {
    short_name: "sub",
    columns: &[("Package", ".spec.name"), ("Installed", ".status.installedCSV")],
    required: &[
        ("", "metadata spec"),
        ("spec", "name source sourceNamespace"),
        ("status", "lastUpdated"),
        ("status.catalogHealth[]", "catalogSourceRef healthy lastUpdated"),
        ("status.conditions[]", "status type"),
        ("status.installplan", "apiVersion kind name uuid"),
    ],
    open: &["spec.config"],
};

const INSTALL_PLAN: Definition = Definition {
    short_name: "ip",
    columns: &[("CSV", ".spec.clusterServiceVersionNames[0]"), ("Phase", ".status.phase")],
    required: &[
        ("", "metadata spec"),
        ("spec", "approval approved clusterServiceVersionNames"),
        ("status", "catalogSources phase"),
        ("status.bundleLookups[]", "catalogSourceRef identifier path replaces"),
        ("status.bundleLookups[].conditions[]", "status type"),
        ("status.plan[]", "resolving resource status"),
        ("status.plan[].resource", "group kind name sourceName sourceNamespace version"),
    ],
    open: &[],
};

const OPERATOR_GROUP: Definition = Definition {
    short_name: "og",
    columns: &[("Account", ".spec.serviceAccountName")],
    required: &[("", "metadata"), ("status", "lastUpdated")],
    open: &["spec.staticProvidedAPIs", "status.conditions"],
};

const CSV: Definition = Definition {
    short_name: "csv",
    columns: &[("Version", ".spec.version"), ("Phase", ".status.phase")],
    required: &[
        ("", "metadata spec"),
        ("spec", "displayName install"),
        ("spec.apiservicedefinitions.owned[]", "group kind name version"),
        ("spec.apiservicedefinitions.required[]", "group kind name version"),
        ("spec.customresourcedefinitions.owned[]", "kind name version"),
        ("spec.customresourcedefinitions.required[]", "kind name version"),
    ],
    open: &[
        "spec",
        "spec.apiservicedefinitions.owned[]",
        "spec.apiservicedefinitions.required[]",
        "spec.customresourcedefinitions.owned[]",
        "spec.customresourcedefinitions.required[]",
        "status",
    ],
};

/// The CRDs of the five kinds of OLM that Towline uses. Never apply them over OLM's own.
pub fn derived_olm_crds() -> Vec<Value> {
    vec![
        CATALOG_SOURCE.crd::<CatalogSource>(),
        SUBSCRIPTION.crd::<Subscription>(),
        INSTALL_PLAN.crd::<InstallPlan>(),
        OPERATOR_GROUP.crd::<OperatorGroup>(),
        CSV.crd::<ClusterServiceVersion>(),
    ]
}

impl Definition {
    fn crd<K: Resource<DynamicType = ()> + JsonSchema>(&self) -> Value {
        let (group, plural) = (K::group(&()), K::plural(&()));
        let columns = (self.columns.iter())
            .map(|(name, path)| json!({"name": name, "jsonPath": path, "type": "string"}));
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "names": {
                    "kind": K::kind(&()),
                    "plural": plural,
                    "shortNames": [self.short_name],
                    "categories": ["olm"],
                },
                "scope": "Namespaced",
                "versions": [{
                    "name": K::version(&()),
                    "served": true,
                    "storage": true,
                    "schema": {"openAPIV3Schema": self.schema::<K>()},
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns.collect::<Value>(),
                }],
            },
        })
    }

    fn schema<K: JsonSchema>(&self) -> Value {
        // The API server would store serde's defaults and nulls, which it does not with OLM's CRDs.
        let strip = RecursiveTransform(|schema: &mut Schema| {
            for keyword in ["default", "nullable", "description"] {
                schema.remove(keyword);
            }
        });
        let mut settings = SchemaSettings::openapi3().with_transform(strip);
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
        let mut schema = settings.into_generator().into_root_schema_for::<K>().to_value();
        // A CRD may not describe the fields of metadata.
        *field(&mut schema, "metadata") = json!({"type": "object"});
        for (path, names) in self.required {
            field(&mut schema, path)["required"] = names.split(' ').collect();
        }
        for path in self.open {
            field(&mut schema, path)["x-kubernetes-preserve-unknown-fields"] = true.into();
        }
        schema
    }
}

/// The schema of the field at `path`, which is added if it is missing.
fn field<'a>(root: &'a mut Value, path: &str) -> &'a mut Value {
    path.split_terminator('.').fold(root, |parent, name| match name.strip_suffix("[]") {
        Some(list) => &mut parent["properties"][list]["items"],
        None => &mut parent["properties"][name],
    })
}
