//! The whole status of a ClusterServiceVersion.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::CsvPhase;
use crate::api_structs::Always;
use crate::unparsed::Unread;

api_structs! {
    /// How far an operator has come, and what it lacks.
    pub struct CsvStatus {
        /// Where it is in its life.
        #[serde(skip_serializing_if = "CsvPhase::is_unset")]
        pub phase: CsvPhase,
        /// Why, as one word.
        pub reason: String,
        /// Why, for people.
        pub message: String,
        /// When the phase, reason or message last changed.
        pub last_update_time: Option<Time>,
        /// When the phase last changed.
        pub last_transition_time: Option<Time>,
        /// Its latest phases and reasons, from the oldest.
        pub conditions: Vec<CsvCondition>,
        /// What it needs of the cluster.
        pub requirement_status: Vec<Requirement>,
        /// When its serving certificates were issued.
        pub certs_last_updated: Option<Time>,
        /// When they will be replaced.
        pub certs_rotate_at: Option<Time>,
        /// Unused.
        pub cleanup: CleanupStatus,
    }

    /// One entry in the history of a CSV.
    pub struct CsvCondition {
        /// The phase.
        pub phase: CsvPhase,
        /// Why, as one word.
        pub reason: String,
        /// Why, for people.
        pub message: String,
        /// When the entry was added.
        pub last_update_time: Option<Time>,
        /// When the phase began.
        pub last_transition_time: Option<Time>,
    }

    /// Whether the cluster has one thing that a CSV needs.
    pub struct Requirement {
        /// The thing's API group.
        pub group: Always<String>,
        /// Its API version.
        pub version: Always<String>,
        /// Its kind.
        pub kind: Always<String>,
        /// Its name.
        pub name: Always<String>,
        /// Whether it is there.
        pub status: RequirementState,
        /// What was found, for people.
        pub message: Always<String>,
        /// Its UID.
        pub uuid: String,
        /// The rules that an account needs.
        pub dependents: Vec<RuleStatus>,
    }

    /// Whether an account holds one rule.
    pub struct RuleStatus {
        /// `rbac.authorization.k8s.io`.
        pub group: Always<String>,
        /// `v1`.
        pub version: Always<String>,
        /// `PolicyRule`.
        pub kind: Always<String>,
        /// `Satisfied` or `NotSatisfied`.
        pub status: Always<String>,
        /// The rule.
        pub message: String,
        /// Unused.
        pub uuid: String,
    }

    /// The progress of a clean-up that OLM never implemented.
    pub struct CleanupStatus {
        pending_deletion: Unread<Vec<PendingDeletion>>,
    }

    /// The objects of one kind that such a clean-up would wait for.
    pub struct PendingDeletion {
        group: String,
        kind: String,
        instances: Vec<PendingObject>,
    }

    /// One of those objects.
    pub struct PendingObject {
        name: String,
        namespace: String,
    }
}

open_enum! {
    /// Whether a requirement is met.
    RequirementState {
        /// It is.
        Present,
        /// The thing does not exist.
        NotPresent,
        /// It exists, but not as the CSV needs it.
        PresentNotSatisfied,
        /// It exists, but is not served yet.
        PresentNotAvailable,
        /// The CSV has the Deployment that serves its aggregated API.
        DeploymentFound,
        /// It does not.
        DeploymentNotFound,
    }
}
