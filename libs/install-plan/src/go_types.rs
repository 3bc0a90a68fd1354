//! Reads a manifest as OLM does when it decodes one into Go types.
//!
//! Go matches a key to a struct's field in any case, and takes `null` for a field that is not set. The API server
//! matches keys exactly and drops the others, so a `resourcenames` that OLM honours would be lost on the way.

use std::collections::HashMap;
use std::sync::LazyLock;

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::api::apps::v1::DeploymentSpec;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::schemars::SchemaGenerator;
use serde_json::{Map, Value};

/// OLM's own types. Each field is written `name`, or `name:Type` if it holds a struct or a list of structs.
const OLM_TYPES: [(&str, &str); 23] = [
    ("ClusterServiceVersion", "apiVersion kind metadata:ObjectMeta spec:CsvSpec status"),
    (
        "CsvSpec",
        "annotations apiservicedefinitions:Apis cleanup:Cleanup customresourcedefinitions:Apis description \
         displayName icon:Icon install:Install installModes:InstallMode keywords labels links:Link \
         maintainers:Maintainer maturity minKubeVersion nativeAPIs:Resource provider:Link \
         relatedImages:RelatedImage release replaces selector:LabelSelector skips version \
         webhookdefinitions:Webhook",
    ),
    ("Apis", "owned:Api required:Api"),
    (
        "Api",
        "actionDescriptors:Descriptor containerPort deploymentName description displayName group kind name \
         resources:Resource specDescriptors:Descriptor statusDescriptors:Descriptor version",
    ),
    ("Descriptor", "description displayName path value x-descriptors"),
    ("Resource", "group kind name version"),
    ("Cleanup", "enabled"),
    ("Icon", "base64data mediatype"),
    ("Install", "spec:InstallSpec strategy"),
    (
        "InstallSpec",
        "clusterPermissions:Permission deployments:CsvDeployment permissions:Permission",
    ),
    ("Permission", "rules:PolicyRule serviceAccountName"),
    ("CsvDeployment", "label name spec:DeploymentSpec"),
    ("InstallMode", "supported type"),
    ("Link", "name url"),
    ("Maintainer", "email name"),
    ("RelatedImage", "image name"),
    (
        "Webhook",
        "admissionReviewVersions containerPort conversionCRDs deploymentName failurePolicy generateName \
         matchPolicy objectSelector:LabelSelector reinvocationPolicy rules:RuleWithOperations sideEffects \
         targetPort timeoutSeconds type webhookPath",
    ),
    ("Subscription", "apiVersion kind metadata:ObjectMeta spec:SubscriptionSpec status"),
    (
        "SubscriptionSpec",
        "channel config:SubscriptionConfig installPlanApproval name source sourceNamespace startingCSV",
    ),
    (
        "SubscriptionConfig",
        "affinity:Affinity annotations env:EnvVar envFrom:EnvFromSource nodeSelector \
         resources:ResourceRequirements selector:LabelSelector tolerations:Toleration \
         volumeMounts:VolumeMount volumes:Volume",
    ),
    ("Header", "apiVersion kind metadata:HeaderMeta"),
    ("HeaderMeta", "name ownerReferences:HeaderOwner"),
    ("HeaderOwner", "kind name"),
];

/// What a field holds, as far as keys inside it are concerned.
enum Content {
    /// Text, numbers, or maps whose keys are the author's own.
    Plain,
    /// A struct of this type, or a list of them.
    Struct(String),
    /// A map from the author's own keys to structs of this type.
    MapOf(String),
}

type Fields = HashMap<String, Content>;

/// The fields of each type, by the type's name without its package.
static TYPES: LazyLock<HashMap<String, Fields>> = LazyLock::new(|| {
    let olm = OLM_TYPES.iter().map(|&(name, fields)| {
        let fields = fields.split_whitespace().map(|field| match field.split_once(':') {
            Some((field, type_name)) => (field.to_owned(), Content::Struct(type_name.to_owned())),
            None => (field.to_owned(), Content::Plain),
        });
        (name.to_owned(), fields.collect())
    });
    kubernetes_types().into_iter().chain(olm).collect()
});

fn kubernetes_types() -> HashMap<String, Fields> {
    let mut generator = SchemaGenerator::default();
    for describe in [
        SchemaGenerator::subschema_for::<ClusterRole>,
        SchemaGenerator::subschema_for::<ClusterRoleBinding>,
        SchemaGenerator::subschema_for::<ConfigMap>,
        SchemaGenerator::subschema_for::<CustomResourceDefinition>,
        SchemaGenerator::subschema_for::<DeploymentSpec>,
        SchemaGenerator::subschema_for::<Role>,
        SchemaGenerator::subschema_for::<RoleBinding>,
        SchemaGenerator::subschema_for::<RuleWithOperations>,
        SchemaGenerator::subschema_for::<Secret>,
        SchemaGenerator::subschema_for::<Service>,
        SchemaGenerator::subschema_for::<ServiceAccount>,
    ] {
        describe(&mut generator);
    }
    let schemas: HashMap<&str, &Value> =
        generator.definitions().iter().map(|(name, schema)| (short_name(name), schema)).collect();
    let fields = |schema: &Value| {
        // A CRD's `items` is either a schema or a list of them, and both have a schema's fields.
        let alternative = referenced(&schema["oneOf"][0]).and_then(|name| schemas.get(name));
        let properties = alternative.unwrap_or(&schema)["properties"].as_object();
        let properties = properties.into_iter().flatten();
        properties.map(|(field, schema)| (field.clone(), Content::of(schema))).collect()
    };
    schemas.iter().map(|(&name, schema)| (name.to_owned(), fields(schema))).collect()
}

fn short_name(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn referenced(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str().map(short_name)
}

impl Content {
    fn of(schema: &Value) -> Self {
        let single_or_list = referenced(schema).or_else(|| referenced(&schema["items"]));
        match (single_or_list, referenced(&schema["additionalProperties"])) {
            (Some(name), _) => Self::Struct(name.to_owned()),
            (None, Some(name)) => Self::MapOf(name.to_owned()),
            (None, None) => Self::Plain,
        }
    }
}

/// Gives the keys of `value` the spelling that they have in the Go type `type_name`, and drops fields that are null.
/// A key that matches no field is left for the API server to judge.
pub(crate) fn decode(value: &mut Value, type_name: &str) {
    let Some(fields) = TYPES.get(type_name).filter(|fields| !fields.is_empty()) else { return };
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| decode(item, type_name)),
        Value::Object(object) => {
            object.retain(|_, value| !value.is_null());
            if !object.keys().all(|key| fields.contains_key(key)) {
                *object = respell(std::mem::take(object), fields);
            }
            for (key, value) in object {
                match (fields.get(key), value) {
                    (Some(Content::Struct(name)), value) => decode(value, name),
                    (Some(Content::MapOf(name)), Value::Object(map)) => {
                        map.values_mut().for_each(|value| decode(value, name));
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// OLM sorts the keys before it decodes them. Of two spellings the later one wins, or adds to it if both are objects.
fn respell(object: Map<String, Value>, fields: &Fields) -> Map<String, Value> {
    let mut respelled = Map::new();
    for (key, value) in object {
        let key =
            fields.keys().find(|field| field.eq_ignore_ascii_case(&key)).cloned().unwrap_or(key);
        match (respelled.entry(key).or_insert(Value::Null), value) {
            (Value::Object(earlier), Value::Object(later)) => earlier.extend(later),
            (earlier, later) => *earlier = later,
        }
    }
    respelled
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_type_that_a_field_names_is_known() {
        for (field, content) in TYPES.values().flatten() {
            if let Content::Struct(name) | Content::MapOf(name) = content {
                assert!(TYPES.contains_key(name), "{field} is a {name}");
            }
        }
    }

    #[test]
    fn fields_get_their_spelling_and_the_authors_own_keys_keep_theirs() {
        let schema = |schema: Value| json!({"spec": {"versions": [{"schema": {"openAPIV3Schema": schema}}]}});
        let pod = |pod: Value| json!({"spec": {"install": {"spec": {"deployments": [{"spec": {"template": {"spec": pod}}}]}}}});
        for (type_name, mut manifest, expected) in [
            (
                "ClusterRole",
                json!({"Rules": [{"resourcenames": ["one"], "NONRESOURCEURLS": ["/"], "typo": 1}]}),
                json!({"rules": [{"resourceNames": ["one"], "nonResourceURLs": ["/"], "typo": 1}]}),
            ),
            (
                "Role",
                json!({"rules": [{"resourceNames": ["first"], "resourcenames": ["last"]}]}),
                json!({"rules": [{"resourceNames": ["last"]}]}),
            ),
            (
                "ConfigMap",
                json!({"Data": {"Data": "1"}, "data": {"data": "2"}, "metadata": {"Labels": {"Name": "x"}}}),
                json!({"data": {"Data": "1", "data": "2"}, "metadata": {"labels": {"Name": "x"}}}),
            ),
            (
                "Service",
                json!({"spec": {"ports": [{"targetport": 1, "name": null}], "clusterIp": "None"}}),
                json!({"spec": {"ports": [{"targetPort": 1}], "clusterIP": "None"}}),
            ),
            (
                "CustomResourceDefinition",
                schema(
                    json!({"properties": {"Type": {"Items": {"Type": "object", "default": {"Type": null}}}}}),
                ),
                schema(
                    json!({"properties": {"Type": {"items": {"type": "object", "default": {"Type": null}}}}}),
                ),
            ),
            (
                "ClusterServiceVersion",
                pod(json!({"Containers": [{"securitycontext": {"runasnonroot": true}}]})),
                pod(json!({"containers": [{"securityContext": {"runAsNonRoot": true}}]})),
            ),
        ] {
            decode(&mut manifest, type_name);
            assert_eq!(manifest, expected);
        }
    }
}
