use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The annotation with a template of `spec.image`, which follows the cluster's Kubernetes version.
pub const IMAGE_TEMPLATE_ANNOTATION: &str = "olm.catalogImageTemplate";

/// The annotation with the priority class of a catalog's pod.
pub const PRIORITY_CLASS_ANNOTATION: &str = "operatorframework.io/priorityclass";

/// Where a catalog is, and how to run it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogSourceSpec {
    /// `grpc`, `configmap` or `internal`.
    pub source_type: String,
    /// `host:port` of a running registry server. It wins over `image`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// A catalog image.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// The ConfigMap of a `configmap` or `internal` source.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub config_map: String,
    /// Higher wins when a dependency has providers in several catalogs.
    pub priority: i64,
    /// Pull secrets in the catalog's namespace, for catalog and bundle images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// How a new image behind the same tag is noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_strategy: Option<UpdateStrategy>,
    /// Settings of the registry pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_pod_config: Option<GrpcPodConfig>,
    /// For consoles.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub display_name: String,
    /// For consoles.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// For consoles.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub publisher: String,
    /// For consoles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon: Option<Icon>,
}

/// An inline image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Icon {
    /// The image.
    pub base64data: String,
    /// Its media type.
    pub mediatype: String,
}

/// How an image catalog is refreshed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// Poll the image registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_poll: Option<RegistryPoll>,
}

/// Polling of an image registry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistryPoll {
    /// A duration in Go's syntax, such as `1h30m`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub interval: String,
}

/// Settings of a registry pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GrpcPodConfig {
    /// Replaces the pod's node selector.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The pod's tolerations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The pod's affinity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// The pod's priority class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// `legacy` or `restricted`; empty follows the namespace's Pod Security label.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub security_context_config: String,
    /// A quantity: the pod's memory request and `GOMEMLIMIT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_target: Option<IntOrString>,
    /// Treat the image as data, instead of running its own server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extract_content: Option<ExtractContent>,
}

/// Where the data lies in a catalog image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtractContent {
    /// The root of the file-based catalog.
    pub catalog_dir: String,
    /// opm's prebuilt cache.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cache_dir: String,
}

/// What is known of a catalog. packageserver reloads the catalog on every write to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogSourceStatus {
    /// Why the catalog is not usable.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// `SpecInvalidError`, `ConfigMapError`, `RegistryServerError` or `InvalidIntervalError`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// When the image was last polled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_image_registry_poll: Option<Time>,
    /// The ConfigMap that was loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_reference: Option<ConfigMapReference>,
    /// Where the catalog is served. packageserver ignores a catalog without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_service: Option<RegistryService>,
    /// The state of our connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_state: Option<ConnectionState>,
    /// Further observations.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The version of a ConfigMap that a catalog was loaded from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMapReference {
    /// Its name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// Its UID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The version loaded.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    /// When it was loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
}

/// The Service in front of a catalog. An address source has only `protocol` and `created_at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistryService {
    /// Always `grpc`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub protocol: String,
    /// Its name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service_name: String,
    /// Its namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service_namespace: String,
    /// Its port, in decimal.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub port: String,
    /// When it was first recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Time>,
}

/// The state of the connection to a catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConnectionState {
    /// What was dialled.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// `IDLE`, `CONNECTING`, `READY`, `TRANSIENT_FAILURE` or `SHUTDOWN`.
    pub last_observed_state: String,
    /// When the state last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_connect: Option<Time>,
}
