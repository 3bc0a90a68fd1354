use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};

use super::OperatorGroup;

/// The annotation, with the value `true`, by which a namespace ignores the catalogs of the global namespace.
pub const EXCLUDE_GLOBAL_ANNOTATION: &str =
    "olm.operatorframework.io/exclude-global-namespace-resolution";

api_structs! {
    /// Whom a namespace's operators serve, and as whom they are installed.
    pub struct OperatorGroupSpec {
        /// The namespaces served; with no selector either, all.
        pub target_namespaces: Vec<String>,
        /// Selects the namespaces served.
        pub selector: Option<LabelSelector>,
        /// The account that plans run as.
        pub service_account_name: String,
        /// `Default` or `TechPreviewUnsafeFailForward`.
        pub upgrade_strategy: String,
        /// Whether the group's list of provided APIs is the user's, and is never edited.
        #[serde(rename = "staticProvidedAPIs", skip_serializing_if = "std::ops::Not::not")]
        pub static_provided_apis: bool,
    }

    /// What olm-operator made of an OperatorGroup.
    pub struct OperatorGroupStatus {
        /// The namespaces served; one empty name means all. Empty until olm-operator has seen the group.
        pub namespaces: Vec<String>,
        /// The account, once olm-operator has found it.
        pub service_account_ref: Option<ObjectReference>,
        /// When the status last changed. OLM's CRD requires it.
        pub last_updated: Option<Time>,
        /// What is wrong with it. Each condition is either true or absent.
        pub conditions: Vec<Condition>,
    }
}

impl OperatorGroup {
    /// Whether a failed upgrade may be replaced by a later one.
    pub fn fails_forward(&self) -> bool {
        self.spec.upgrade_strategy == "TechPreviewUnsafeFailForward"
    }

    /// Whether this namespace ignores the catalogs of the global namespace.
    pub fn excludes_global_catalogs(&self) -> bool {
        self.metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(EXCLUDE_GLOBAL_ANNOTATION))
            .is_some_and(|value| value == "true")
    }
}
