use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, EnvFromSource, EnvVar, ObjectReference, ResourceRequirements, Toleration, Volume,
    VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::Subscription;
use crate::api_structs::Always;
use crate::unparsed::Unread;

/// The prefix of Towline's own labels and annotations.
pub const TOWLINE_PREFIX: &str = "towline.dev/";
/// The annotation with the range that a Subscription's installs and upgrades stay within.
pub const VERSION_ANNOTATION: &str = "towline.dev/version";
/// The annotation that makes a Subscription's plans `separate` or `shared`. On an OperatorGroup it sets the default.
pub const INSTALL_PLANS_ANNOTATION: &str = "towline.dev/install-plans";
/// The annotation that is `true` on a Manual Subscription whose first install needs no approval.
pub const APPROVE_FIRST_INSTALL_ANNOTATION: &str = "towline.dev/approve-first-install";
/// The annotation that sets the replicas of one of the operator's Deployments, or one container's resources or arguments.
pub const DEPLOYMENTS_ANNOTATION: &str = "towline.dev/deployments";
/// The annotation that is `true` if a Deployment whose selector changes may be deleted and made again.
pub const RECREATE_DEPLOYMENTS_ANNOTATION: &str = "towline.dev/recreate-deployments";
/// The annotation that is `uninstall` if deleting the Subscription removes its operator, and otherwise `keep`.
pub const ON_DELETE_ANNOTATION: &str = "towline.dev/on-delete";
/// The annotation that says what an uninstall does about operands: `refuse`, `keep` or `delete`.
pub const OPERANDS_ANNOTATION: &str = "towline.dev/operands";
/// The annotation that says what an uninstall does about CRDs: `keep` or `delete-unused`.
pub const CRDS_ANNOTATION: &str = "towline.dev/crds";
/// The annotation with the versions to roll back from and never to install again, with `||` between them.
pub const ROLLBACK_FROM_ANNOTATION: &str = "towline.dev/rollback-from";
/// The annotation that makes a Subscription count as Manual while the CSV that it names is installed. The value `none`
/// stands for having no CSV.
pub const MANUAL_WHILE_ANNOTATION: &str = "towline.dev/manual-while";
/// Towline's record of the bundle that the last upgrade replaced.
pub const PREVIOUS_BUNDLE_ANNOTATION: &str = "towline.dev/previous-bundle";
/// Towline's record of what a FleetSubscription last declared for this cluster, as a hash.
pub const FLEET_REVISION_ANNOTATION: &str = "towline.dev/fleet-revision";
/// Towline's record of the operator's pod templates from before the last edit of a FleetSubscription that may restart them.
pub const FLEET_RESTART_ANNOTATION: &str = "towline.dev/fleet-restart";

/// The annotations in which Towline keeps records. Users do not write them.
pub const RECORD_ANNOTATIONS: [&str; 3] =
    [PREVIOUS_BUNDLE_ANNOTATION, FLEET_REVISION_ANNOTATION, FLEET_RESTART_ANNOTATION];

/// The finalizer that holds a Subscription, and at the end its CSVs, until its operator is uninstalled.
pub const UNINSTALL_FINALIZER: &str = "towline.dev/uninstall";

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
/// The condition of a deleted Subscription that is true while its uninstall goes on, and false while that is refused.
pub const UNINSTALLING: &str = "Uninstalling";
/// The condition of a Subscription that gives the outcome of a rollback.
pub const ROLLED_BACK: &str = "RolledBack";

/// The conditions of a Subscription that OLM does not know, and so would never clear.
pub const TOWLINE_CONDITIONS: [&str; 9] = [
    OPERATOR_FAILED,
    OPERATOR_PROGRESSING,
    OPERATOR_WAITING,
    CSV_NOT_READY,
    BANNED_VERSION_INSTALLED,
    BELOW_MINIMUM_VERSION,
    UPGRADE_HELD,
    UNINSTALLING,
    ROLLED_BACK,
];

/// Whether an object has the [`UNINSTALL_FINALIZER`].
pub fn has_uninstall_finalizer(object: &ObjectMeta) -> bool {
    object.finalizers.iter().flatten().any(|finalizer| finalizer == UNINSTALL_FINALIZER)
}

/// The merge patch that adds or removes the [`UNINSTALL_FINALIZER`]. It fails if the object has changed.
pub fn uninstall_finalizer_patch(object: &ObjectMeta, is_wanted: bool) -> Value {
    let all = object.finalizers.iter().flatten().map(String::as_str);
    let others = all.filter(|finalizer| *finalizer != UNINSTALL_FINALIZER);
    let finalizers: Vec<_> = others.chain(is_wanted.then_some(UNINSTALL_FINALIZER)).collect();
    json!({"metadata": {"resourceVersion": object.resource_version, "finalizers": finalizers}})
}

impl Subscription {
    /// Whether it has been deleted, and waits for its operator to be uninstalled.
    pub fn is_uninstalling(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() && has_uninstall_finalizer(&self.metadata)
    }

    /// Whether its [`MANUAL_WHILE_ANNOTATION`] applies while `installed` is its CSV.
    pub fn is_manual_while(&self, installed: Option<&str>) -> bool {
        let named = self.annotations().get(MANUAL_WHILE_ANNOTATION);
        named.is_some_and(|csv| csv.trim() == installed.unwrap_or("none"))
    }
}

api_structs! {
    /// The package to follow.
    pub struct SubscriptionSpec {
        /// The CatalogSource's name.
        pub source: Always<String>,
        /// The CatalogSource's namespace.
        pub source_namespace: Always<String>,
        /// The package.
        pub name: Always<String>,
        /// Empty means every channel, the default one first.
        pub channel: String,
        /// The entry to install first. It is not a pin.
        #[serde(rename = "startingCSV")]
        pub starting_csv: String,
        /// Anything but `Manual` is automatic.
        #[serde(skip_serializing_if = "Approval::is_unset")]
        pub install_plan_approval: Approval,
        /// Changes to the operator's Deployments. They play no part in choosing a version.
        pub config: Unread<SubscriptionConfig>,
    }

    /// Changes to every Deployment of an operator.
    pub struct SubscriptionConfig {
        affinity: Option<Affinity>,
        annotations: BTreeMap<String, String>,
        env: Vec<EnvVar>,
        env_from: Vec<EnvFromSource>,
        node_selector: BTreeMap<String, String>,
        resources: Option<ResourceRequirements>,
        selector: Option<LabelSelector>,
        tolerations: Vec<Toleration>,
        volume_mounts: Vec<VolumeMount>,
        volumes: Vec<Volume>,
    }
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

api_structs! {
    /// What a Subscription has installed and is heading for.
    pub struct SubscriptionStatus {
        /// The CSV that it is heading for.
        #[serde(rename = "currentCSV")]
        pub current_csv: String,
        /// The CSV that exists.
        #[serde(rename = "installedCSV")]
        pub installed_csv: String,
        /// How far it has come.
        #[serde(skip_serializing_if = "SubscriptionState::is_unset")]
        pub state: SubscriptionState,
        /// Written only by old versions of OLM.
        pub reason: String,
        /// Its latest plan.
        pub install_plan_ref: Option<ObjectReference>,
        /// The same plan, for old clients.
        pub installplan: Option<LegacyPlanReference>,
        /// That plan's `spec.generation`.
        pub install_plan_generation: Option<i64>,
        /// Every catalog that its namespace can see.
        pub catalog_health: Vec<CatalogHealth>,
        /// What is wrong or pending.
        pub conditions: Vec<SubscriptionCondition>,
        /// When the status last changed. OLM's CRD requires it.
        pub last_updated: Option<Time>,
    }

    /// The older form of a reference to a plan.
    pub struct LegacyPlanReference {
        /// The plan's API version.
        pub api_version: Always<String>,
        /// `InstallPlan`.
        pub kind: Always<String>,
        /// Its name.
        pub name: Always<String>,
        /// Its UID.
        pub uuid: Always<String>,
    }

    /// Whether one catalog answers.
    pub struct CatalogHealth {
        /// The catalog.
        pub catalog_source_ref: ObjectReference,
        /// Whether it answers.
        pub healthy: bool,
        /// When that last changed. OLM's CRD requires it.
        pub last_updated: Option<Time>,
    }

    /// One observation about a Subscription.
    pub struct SubscriptionCondition {
        /// Such as `ResolutionFailed`.
        #[serde(rename = "type")]
        pub type_: Always<String>,
        /// `True`, `False` or `Unknown`.
        pub status: Always<String>,
        /// The cause, as one word.
        pub reason: String,
        /// The cause, for people.
        pub message: String,
        /// Unused.
        pub last_heartbeat_time: Option<Time>,
        /// When `status` last changed.
        pub last_transition_time: Option<Time>,
    }
}
