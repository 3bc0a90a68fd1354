use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OperatorGroup;

/// The annotation, with the value `true`, by which a namespace ignores the catalogs of the global namespace.
pub const EXCLUDE_GLOBAL_ANNOTATION: &str =
    "olm.operatorframework.io/exclude-global-namespace-resolution";

/// Whom a namespace's operators serve, and as whom they are installed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorGroupSpec {
    /// The namespaces served; with no selector either, all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub target_namespaces: Vec<String>,
    /// Selects the namespaces served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The account that plans run as.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service_account_name: String,
    /// `Default` or `TechPreviewUnsafeFailForward`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub upgrade_strategy: String,
}

/// What olm-operator made of an OperatorGroup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorGroupStatus {
    /// The namespaces served; one empty name means all. Empty until olm-operator has seen the group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The account, once olm-operator has found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_ref: Option<ObjectReference>,
    /// When the status last changed. OLM's CRD requires it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<Time>,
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
