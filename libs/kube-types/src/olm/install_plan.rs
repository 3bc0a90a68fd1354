use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Approval, InstallPlan};
use crate::api_structs::Always;
use crate::reasons::{HoldReason, PlanReason};

/// The annotation of a rollback's plan, which names the CSV that the plan takes away.
pub const ROLLS_BACK_ANNOTATION: &str = "towline.dev/rolls-back";

api_structs! {
    /// What a plan installs, and whether it may.
    pub struct InstallPlanSpec {
        /// The CSVs that it installs.
        pub cluster_service_version_names: Always<Vec<String>>,
        /// Who approves it.
        pub approval: Approval,
        /// Whether it may be carried out.
        pub approved: bool,
        /// Orders the plans of a namespace.
        pub generation: i64,
        /// Unused.
        pub source: String,
        /// Unused.
        pub source_namespace: String,
    }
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

api_structs! {
    /// A plan's steps and their progress.
    pub struct InstallPlanStatus {
        /// How far it has come.
        pub phase: InstallPlanPhase,
        /// The names of the catalogs that its bundles come from.
        pub catalog_sources: Always<Vec<String>>,
        /// The steps, in order.
        pub plan: Vec<Step>,
        /// Bundle images that OLM unpacked for this plan.
        pub bundle_lookups: Vec<BundleLookup>,
        /// Holds `Installed`.
        pub conditions: Vec<InstallPlanCondition>,
        /// What it waits for, or why it failed.
        pub message: String,
        /// When it was first carried out.
        pub start_time: Option<Time>,
        /// The account that its steps run as.
        pub attenuated_service_account_ref: Option<ObjectReference>,
    }

    /// One object to write.
    pub struct Step {
        /// The CSV that the object belongs to.
        pub resolving: Always<String>,
        /// The object.
        pub resource: StepResource,
        /// Unused.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        pub optional: bool,
        /// Its progress.
        pub status: StepStatus,
    }

    /// A step's object, and where it comes from.
    pub struct StepResource {
        /// The CatalogSource's name.
        pub source_name: Always<String>,
        /// The CatalogSource's namespace.
        pub source_namespace: Always<String>,
        /// The API group; empty for the core group.
        pub group: Always<String>,
        /// The API version within the group.
        pub version: Always<String>,
        /// The kind. A bundle's Secret is a `BundleSecret`.
        pub kind: Always<String>,
        /// The object's name.
        pub name: Always<String>,
        /// JSON: the object, or a reference to it.
        pub manifest: String,
    }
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

api_structs! {
    /// A bundle image that OLM unpacked.
    pub struct BundleLookup {
        /// The image.
        pub path: Always<String>,
        /// The CSV's name.
        pub identifier: Always<String>,
        /// The CSV that it replaces.
        pub replaces: Always<String>,
        /// Its catalog.
        pub catalog_source_ref: ObjectReference,
        /// Its properties, as JSON.
        pub properties: String,
        /// Present while the unpacking is unfinished.
        pub conditions: Vec<InstallPlanCondition>,
    }

    /// One observation about a plan.
    pub struct InstallPlanCondition {
        /// Such as `Installed`.
        #[serde(rename = "type")]
        pub type_: Always<String>,
        /// `True`, `False` or `Unknown`.
        pub status: Always<String>,
        /// The cause, as one word.
        pub reason: String,
        /// The cause, for people.
        pub message: String,
        /// When anything in it last changed.
        pub last_update_time: Option<Time>,
        /// When `status` last changed.
        pub last_transition_time: Option<Time>,
    }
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

    /// For a rollback's plan, the CSV that it takes away.
    pub fn rolls_back(&self) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(ROLLS_BACK_ANNOTATION)?)
    }

    /// Why the plan is not installed, if the reason is one that Towline gives.
    pub fn reason(&self) -> Option<PlanReason> {
        let condition = self.installed_condition().filter(|condition| condition.status == "False");
        match condition?.reason.as_str() {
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
