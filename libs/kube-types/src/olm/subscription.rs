use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The prefix of Towline's own labels and annotations.
pub const TOWLINE_PREFIX: &str = "towline.dev/";
/// The annotation with the range that a Subscription's installs and upgrades stay within.
pub const VERSION_ANNOTATION: &str = "towline.dev/version";
/// The annotation that makes a Subscription's plans `separate` or `shared`. On an OperatorGroup it sets the default.
pub const INSTALL_PLANS_ANNOTATION: &str = "towline.dev/install-plans";
/// The annotation that is `true` on a Manual Subscription whose first install needs no approval.
pub const APPROVE_FIRST_INSTALL_ANNOTATION: &str = "towline.dev/approve-first-install";

/// OLM's condition of a Subscription that cannot be resolved.
pub const RESOLUTION_FAILED: &str = "ResolutionFailed";
/// The condition of a Subscription whose operator needs a person.
pub const OPERATOR_FAILED: &str = "OperatorFailed";
/// The condition of a Subscription whose operator is being installed, upgraded or started.
pub const OPERATOR_PROGRESSING: &str = "OperatorProgressing";
/// The condition of a Subscription whose next step is held up or awaits approval.
pub const OPERATOR_WAITING: &str = "OperatorWaiting";
/// The condition of a Subscription whose CSV is gone, or is in any phase but `Succeeded`.
pub const CSV_NOT_READY: &str = "ClusterServiceVersionNotReady";
/// The condition of a Subscription whose installed version an UpgradePolicy bans.
pub const BANNED_VERSION_INSTALLED: &str = "BannedVersionInstalled";
/// The condition of a Subscription whose installed version is below an UpgradePolicy's minimum.
pub const BELOW_MINIMUM_VERSION: &str = "BelowMinimumVersion";
/// The condition of a Subscription that stays although it is not at its channel's head.
pub const UPGRADE_HELD: &str = "UpgradeHeld";

/// The conditions of a Subscription that OLM does not know, and so would never clear.
pub const TOWLINE_CONDITIONS: [&str; 7] = [
    OPERATOR_FAILED,
    OPERATOR_PROGRESSING,
    OPERATOR_WAITING,
    CSV_NOT_READY,
    BANNED_VERSION_INSTALLED,
    BELOW_MINIMUM_VERSION,
    UPGRADE_HELD,
];

/// The package to follow. `config` is left out: olm-operator applies it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// The CatalogSource's name.
    pub source: String,
    /// The CatalogSource's namespace.
    pub source_namespace: String,
    /// The package.
    pub name: String,
    /// Empty means every channel, the default one first.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub channel: String,
    /// The entry to install first. It is not a pin.
    #[serde(rename = "startingCSV", skip_serializing_if = "String::is_empty")]
    pub starting_csv: String,
    /// Anything but `Manual` is automatic.
    #[serde(skip_serializing_if = "Approval::is_unset")]
    pub install_plan_approval: Approval,
}

open_enum! {
    /// Who approves a plan.
    Approval {
        /// Approved when made.
        Automatic,
        /// Waits for `spec.approved`.
        Manual,
    }
}

open_enum! {
    /// How far a Subscription has come.
    SubscriptionState {
        /// A plan is assigned, or the current CSV is absent.
        UpgradePending,
        /// The current CSV exists, in any phase.
        AtLatestKnown,
        /// Under fail-forward: the plan failed and the CSV is absent.
        UpgradeFailed,
        /// Written only by old versions of OLM.
        UpgradeAvailable,
    }
}

/// What a Subscription has installed and is heading for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// The CSV that it is heading for.
    #[serde(rename = "currentCSV", skip_serializing_if = "String::is_empty")]
    pub current_csv: String,
    /// The CSV that exists.
    #[serde(rename = "installedCSV", skip_serializing_if = "String::is_empty")]
    pub installed_csv: String,
    /// How far it has come.
    #[serde(skip_serializing_if = "SubscriptionState::is_unset")]
    pub state: SubscriptionState,
    /// Written only by old versions of OLM.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Its latest plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install_plan_ref: Option<ObjectReference>,
    /// The same plan, for old clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installplan: Option<LegacyPlanReference>,
    /// That plan's `spec.generation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install_plan_generation: Option<i64>,
    /// Every catalog that its namespace can see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub catalog_health: Vec<CatalogHealth>,
    /// What is wrong or pending.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<SubscriptionCondition>,
    /// When the status last changed. OLM's CRD requires it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<Time>,
}

/// The older form of a reference to a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LegacyPlanReference {
    /// The plan's API version.
    pub api_version: String,
    /// `InstallPlan`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uuid: String,
}

/// Whether one catalog answers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogHealth {
    /// The catalog.
    pub catalog_source_ref: ObjectReference,
    /// Whether it answers.
    pub healthy: bool,
    /// When that last changed. OLM's CRD requires it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<Time>,
}

/// One observation about a Subscription.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionCondition {
    /// Such as `ResolutionFailed`.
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
    /// Unused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Time>,
    /// When `status` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}
