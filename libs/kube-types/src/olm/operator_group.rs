use std::collections::BTreeSet;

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

/// The namespaces that an OperatorGroup's operators serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Targets {
    /// Every namespace.
    All,
    /// These.
    Listed(BTreeSet<String>),
    /// Those of a selector that has not been evaluated, which may be any.
    Unknown,
}

impl Targets {
    /// The targets that a list stands for. No name, or an empty one, means all.
    pub fn of(namespaces: &[String]) -> Self {
        if namespaces.is_empty() || namespaces.contains(&String::new()) {
            return Self::All;
        }
        Self::Listed(namespaces.iter().cloned().collect())
    }

    /// Whether a namespace may be among them.
    pub fn may_include(&self, namespace: &str) -> bool {
        !matches!(self, Self::Listed(listed) if !listed.contains(namespace))
    }

    /// Whether both may have a namespace in common.
    pub fn may_overlap(&self, other: &Self) -> bool {
        !matches!((self, other), (Self::Listed(ours), Self::Listed(theirs)) if ours.is_disjoint(theirs))
    }
}

impl OperatorGroup {
    /// The namespaces that it serves. The status is read only for a selector, since it may lag behind the spec.
    pub fn targets(&self) -> Targets {
        let selects = self.spec.selector.as_ref().is_some_and(|selector| {
            selector.match_labels.iter().flatten().next().is_some()
                || selector.match_expressions.iter().flatten().next().is_some()
        });
        match self.status.as_ref().filter(|status| !status.namespaces.is_empty()) {
            _ if !selects || !self.spec.target_namespaces.is_empty() => {
                Targets::of(&self.spec.target_namespaces)
            }
            Some(status) => Targets::of(&status.namespaces),
            None => Targets::Unknown,
        }
    }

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
