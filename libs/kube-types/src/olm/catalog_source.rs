use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api_structs::Always;

/// The annotation with a template of `spec.image`, which follows the cluster's Kubernetes version.
pub const IMAGE_TEMPLATE_ANNOTATION: &str = "olm.catalogImageTemplate";

/// The annotation with the priority class of a catalog's pod.
pub const PRIORITY_CLASS_ANNOTATION: &str = "operatorframework.io/priorityclass";

api_structs! {
    /// Where a catalog is, and how to run it.
    pub struct CatalogSourceSpec {
        /// `grpc`, `configmap` or `internal`.
        pub source_type: Always<String>,
        /// `host:port` of a running registry server. It wins over `image`.
        pub address: String,
        /// A catalog image.
        pub image: String,
        /// The ConfigMap of a `configmap` or `internal` source.
        pub config_map: String,
        /// Higher wins when a dependency has providers in several catalogs.
        pub priority: i64,
        /// Pull secrets in the catalog's namespace, for catalog and bundle images.
        pub secrets: Vec<String>,
        /// How a new image behind the same tag is noticed.
        pub update_strategy: Option<UpdateStrategy>,
        /// Settings of the registry pod.
        pub grpc_pod_config: Option<GrpcPodConfig>,
        /// For consoles.
        pub display_name: String,
        /// For consoles.
        pub description: String,
        /// For consoles.
        pub publisher: String,
        /// For consoles.
        pub icon: Option<Icon>,
    }

    /// An inline image.
    pub struct Icon {
        /// The image.
        pub base64data: Always<String>,
        /// Its media type.
        pub mediatype: Always<String>,
    }

    /// How an image catalog is refreshed.
    pub struct UpdateStrategy {
        /// Poll the image registry.
        pub registry_poll: Option<RegistryPoll>,
    }

    /// Polling of an image registry.
    pub struct RegistryPoll {
        /// A duration in Go's syntax, such as `1h30m`.
        pub interval: String,
    }

    /// Settings of a registry pod.
    pub struct GrpcPodConfig {
        /// Replaces the pod's node selector.
        pub node_selector: BTreeMap<String, String>,
        /// The pod's tolerations.
        pub tolerations: Vec<Toleration>,
        /// The pod's affinity.
        pub affinity: Option<Affinity>,
        /// The pod's priority class.
        pub priority_class_name: Option<String>,
        /// `legacy` or `restricted`; empty follows the namespace's Pod Security label.
        pub security_context_config: String,
        /// A quantity: the pod's memory request and `GOMEMLIMIT`.
        pub memory_target: Option<IntOrString>,
        /// Treat the image as data, instead of running its own server.
        pub extract_content: Option<ExtractContent>,
    }

    /// Where the data lies in a catalog image.
    pub struct ExtractContent {
        /// The root of the file-based catalog.
        pub catalog_dir: Always<String>,
        /// opm's prebuilt cache.
        pub cache_dir: String,
    }

    /// What is known of a catalog. packageserver reloads the catalog on every write to it.
    pub struct CatalogSourceStatus {
        /// Why the catalog is not usable.
        pub message: String,
        /// `SpecInvalidError`, `ConfigMapError`, `RegistryServerError` or `InvalidIntervalError`.
        pub reason: String,
        /// When the image was last polled.
        pub latest_image_registry_poll: Option<Time>,
        /// The ConfigMap that was loaded.
        pub config_map_reference: Option<ConfigMapReference>,
        /// Where the catalog is served. packageserver ignores a catalog without it.
        pub registry_service: Option<RegistryService>,
        /// The state of our connection.
        pub connection_state: Option<ConnectionState>,
        /// Further observations.
        pub conditions: Vec<Condition>,
    }

    /// The version of a ConfigMap that a catalog was loaded from.
    pub struct ConfigMapReference {
        /// Its name.
        pub name: Always<String>,
        /// Its namespace.
        pub namespace: Always<String>,
        /// Its UID.
        pub uid: String,
        /// The version loaded.
        pub resource_version: String,
        /// When it was loaded.
        pub last_update_time: Option<Time>,
    }

    /// The Service in front of a catalog. An address source has only `protocol` and `created_at`.
    pub struct RegistryService {
        /// Always `grpc`.
        pub protocol: String,
        /// Its name.
        pub service_name: String,
        /// Its namespace.
        pub service_namespace: String,
        /// Its port, in decimal.
        pub port: String,
        /// When it was first recorded.
        pub created_at: Option<Time>,
    }

    /// The state of the connection to a catalog.
    pub struct ConnectionState {
        /// What was dialled.
        pub address: String,
        /// `IDLE`, `CONNECTING`, `READY`, `TRANSIENT_FAILURE` or `SHUTDOWN`.
        pub last_observed_state: Always<String>,
        /// When the state last changed.
        pub last_connect: Option<Time>,
    }
}
