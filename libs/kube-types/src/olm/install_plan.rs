use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, InstallPlan};
use crate::reasons::{HoldReason, PlanReason};

/// What a plan installs, and whether it may.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InstallPlanSpec {
    /// The CSVs that it installs.
    pub cluster_service_version_names: Vec<String>,
    /// Who approves it.
    pub approval: Approval,
    /// Whether it may be carried out.
    pub approved: bool,
    /// Orders the plans of a namespace.
    pub generation: i64,
    /// Unused.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// Unused.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source_namespace: String,
}

open_enum! {
    /// How far a plan has come.
    InstallPlanPhase {
        /// Written only by old versions of OLM.
        Planning,
        /// Waits for `spec.approved`.
        RequiresApproval,
        /// Being carried out.
        Installing,
        /// Every object was applied. The operator may not be running yet.
        Complete,
        /// A step or a check failed.
        Failed,
    }
}

/// A plan's steps and their progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InstallPlanStatus {
    /// How far it has come.
    pub phase: InstallPlanPhase,
    /// The names of the catalogs that its bundles come from.
    pub catalog_sources: Vec<String>,
    /// The steps, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plan: Vec<Step>,
    /// Bundle images that OLM unpacked for this plan.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bundle_lookups: Vec<BundleLookup>,
    /// Holds `Installed`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<InstallPlanCondition>,
    /// What it waits for, or why it failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When it was first carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// The account that its steps run as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attenuated_service_account_ref: Option<ObjectReference>,
}

/// One object to write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Step {
    /// The CSV that the object belongs to.
    pub resolving: String,
    /// The object.
    pub resource: StepResource,
    /// Unused.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// Its progress.
    pub status: StepStatus,
}

/// A step's object, and where it comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StepResource {
    /// The CatalogSource's name.
    pub source_name: String,
    /// The CatalogSource's namespace.
    pub source_namespace: String,
    /// The API group; empty for the core group.
    pub group: String,
    /// The API version within the group.
    pub version: String,
    /// The kind. A bundle's Secret is a `BundleSecret`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// JSON: the object, or a reference to it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manifest: String,
}

open_enum! {
    /// A step's progress.
    StepStatus {
        /// Not tried yet.
        Unknown,
        /// Known to be absent.
        NotPresent,
        /// It existed, and is up to date.
        Present,
        /// This plan created it.
        Created,
        /// It was left out, and the plan goes on without it.
        NotCreated,
        /// Waits for something else to appear.
        WaitingForApi,
        /// Its kind cannot be installed.
        UnsupportedResource,
    }
}

/// A bundle image that OLM unpacked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BundleLookup {
    /// The image.
    pub path: String,
    /// The CSV's name.
    pub identifier: String,
    /// The CSV that it replaces.
    pub replaces: String,
    /// Its catalog.
    pub catalog_source_ref: ObjectReference,
    /// Its properties, as JSON.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub properties: String,
    /// Present while the unpacking is unfinished.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<InstallPlanCondition>,
}

/// One observation about a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InstallPlanCondition {
    /// Such as `Installed`.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, as one word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When anything in it last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
    /// When `status` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl InstallPlan {
    /// The plan's phase; `Unset` while it has no status.
    pub fn phase(&self) -> &InstallPlanPhase {
        self.status.as_ref().map_or(&InstallPlanPhase::Unset, |status| &status.phase)
    }

    /// The plan's steps; none while it has no status.
    pub fn steps(&self) -> &[Step] {
        self.status.as_ref().map_or(&[], |status| &status.plan)
    }

    /// The reason of the `Installed` condition, if it is one that Towline gives.
    pub fn reason(&self) -> Option<PlanReason> {
        match self.installed_condition()?.reason.as_str() {
            // Earlier releases stored this for a hold whose reason they did not know.
            "HeldByPolicy" => Some(PlanReason::Held(HoldReason::AwaitingGate)),
            reason => PlanReason::parse(reason),
        }
    }

    /// The `Installed` condition.
    pub fn installed_condition(&self) -> Option<&InstallPlanCondition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == "Installed")
    }
}
