//! `UpgradePolicy`: when, in what order and to which versions the operators of a fleet are upgraded.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api_structs::Always;

/// On a policy: the ids of the halts to lift, with commas between them.
pub const RESUME_ANNOTATION: &str = "towline.dev/resume";
/// On a Guest: its wave, a whole number. Lower waves go first.
pub const WAVE_LABEL: &str = "towline.dev/wave";

/// Steers the upgrades of some packages in some guests.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(derive = "PartialEq")]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "UpgradePolicy",
    doc = "Steers the upgrades of some packages in some guests. Policies that overlap combine to the stricter.",
    category = "towline",
    status = "UpgradePolicyStatus",
    printcolumn = r#"{"name":"Guests","type":"integer","jsonPath":".status.guests"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct UpgradePolicySpec {
    /// The Guests, by label. Empty means all. Without a fleet, the one cluster has no labels.
    #[serde(default)]
    pub guest_selector: LabelSelector,
    /// The packages.
    #[schemars(length(min = 1, max = 100))]
    pub packages: Vec<PackageRule>,
    /// Orders upgrades by the Guests' label towline.dev/wave, and halts one that fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waves: Option<WaveSettings>,
    /// Limits how many guests upgrade at once, and how many may fail. It turns waves on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutLimits>,
    /// Lets no further upgrade start. One whose CSV exists goes on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// If there are any, an upgrade starts only inside one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<UpgradeWindow>,
    /// No upgrade starts inside one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub freezes: Vec<UpgradeFreeze>,
    /// Policies in other management clusters. An upgrade starts here only once its version has finished in each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub follow: Vec<FollowedPolicy>,
}

/// A policy in another management cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FollowedPolicy {
    /// The name under which the gate has that cluster's kubeconfig.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9][-a-z0-9.]*$"))]
    pub cluster: String,
    /// The UpgradePolicy there. The default is this one's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub policy: Option<String>,
}

/// One package, and the versions that it may run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackageRule {
    /// The package, as in a Subscription's spec.name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The lowest version that should run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub minimum: Option<String>,
    /// A range of versions that are never installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub banned: Option<String>,
    /// Approves the hops of a Manual Subscription that lead to the minimum, and no more.
    #[serde(default)]
    pub approve_to_minimum: bool,
    /// What of this policy the hops that lead to the minimum need not wait for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub bypass_to_minimum: Vec<Bypass>,
    /// When a guest returns to the version that it had before. A rollback does not undo changes to data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2))]
    pub rollback: Vec<RollbackCause>,
    /// Has an upgrade that gains permissions wait until somebody approves its plan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hold_new_permissions: bool,
    /// What must be true, besides a Succeeded CSV, before an upgrade counts as done. They turn waves on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub health_checks: Vec<HealthCheck>,
}

/// What makes a policy roll a guest back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RollbackCause {
    /// The guest's own upgrade has failed or timed out. It turns waves on.
    Failed,
    /// The guest runs a banned version.
    Banned,
}

/// A condition on the objects of one kind in a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// Such as apps/v1.
    #[schemars(length(max = 317), pattern(r"^([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*$"))]
    pub api_version: String,
    /// Such as Deployment.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Only in this namespace. The default is those of the operator's OperatorGroup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9][-a-z0-9]*$"))]
    pub namespace: Option<String>,
    /// Only the objects of this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^[^,=/\\]+$"))]
    pub name: Option<String>,
    /// A CEL expression that must be true of each object. It sees the object as self, and the operator's version as version.
    #[schemars(length(min = 1, max = 4096))]
    pub expression: String,
    /// Whether the check passes in a guest that has no such object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

/// Something that an upgrade waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Bypass {
    /// The next window.
    Windows,
    /// The end of a freeze.
    Freezes,
    /// The soak of earlier waves. They must still have succeeded.
    Soak,
    /// The next of the Guest's own windows.
    GuestWindows,
}

api_structs! {
    /// The pace of waves. Each field is a duration, such as 90s or 1h30m.
    pub struct WaveSettings {
        /// How long a wave runs a version before the next may. The default is 0s.
        pub soak: Option<String>,
        /// How long an upgrade may take to succeed before it halts the rollout. The default is 15m.
        pub timeout: Option<String>,
        /// How long later waves wait for a guest that cannot be reached. Without it they wait for 5m, and
        /// then until another guest of its wave has succeeded.
        pub skip_unreachable_after: Option<String>,
    }

    /// Each field is a number of guests, or a percentage such as 10%, which is rounded down.
    pub struct RolloutLimits {
        /// How many guests may change at once. A percentage allows at least one.
        #[schemars(extend("minimum" = 1, "maximum" = 100_000, "maxLength" = 16))]
        pub max_concurrent: Option<IntOrString>,
        /// How many guests may fail without halting a version. The default is 0.
        #[schemars(extend("minimum" = 0, "maximum" = 100_000, "maxLength" = 16))]
        pub max_failures: Option<IntOrString>,
    }
}

/// A time of day, by the clocks of a zone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeWindow {
    /// The days on which it opens, such as Mon or Saturday. Empty means every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7))]
    pub days: Vec<String>,
    /// When it opens, as HH:MM.
    pub start: String,
    /// When it closes, as HH:MM. If that is not after the start, it is on the next day.
    pub end: String,
    /// An IANA zone, such as Europe/Berlin. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// One stretch of time without upgrades.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeFreeze {
    /// When it begins, in RFC 3339.
    pub start: String,
    /// When it ends, in RFC 3339.
    pub end: String,
    /// Shown on the Subscriptions that it holds.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub reason: String,
}

api_structs! {
    /// How far the policy has come. This is the only record of that, and only the gate writes it.
    pub struct UpgradePolicyStatus {
        /// The generation that this status is about.
        pub observed_generation: i64,
        /// Ready, Progressing, Overlapping and WindowOpen.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
        pub conditions: Always<Vec<Condition>>,
        /// How many guests it selects.
        pub guests: i64,
        /// Where each package stands.
        pub packages: Always<Vec<PackageStatus>>,
        /// With waves, one for each version that is on its way.
        pub rollouts: Always<Vec<Rollout>>,
        /// With rollout.maxConcurrent, guests take turns in the order of their ids, starting after this one.
        pub last_admitted: String,
        /// What was last read of each policy in spec.follow.
        pub followed: Vec<FollowedStatus>,
    }

    /// What was last read of a policy in another management cluster.
    pub struct FollowedStatus {
        /// The cluster.
        pub cluster: Always<String>,
        /// The UpgradePolicy there.
        pub policy: Always<String>,
        /// Whether it can be read now.
        pub state: FollowedState,
        /// Why it cannot.
        pub message: String,
        /// The packages that both policies cover.
        pub packages: Vec<FollowedPackage>,
    }

    /// One package under a policy that is followed. Its halts and bans include those of the policies that it follows.
    pub struct FollowedPackage {
        /// The package.
        pub name: Always<String>,
        /// The highest version that has finished there.
        pub finished: String,
        /// The versions that are halted.
        pub halted: Vec<String>,
        /// The ranges that are banned.
        pub banned: Vec<String>,
    }

    /// A version that every guest runs.
    pub struct SoakingVersion {
        /// The version.
        pub version: Always<String>,
        /// Since when it has succeeded in all.
        pub since: Option<Time>,
    }

    /// Where one package stands in the selected guests.
    pub struct PackageStatus {
        /// The package.
        pub name: Always<String>,
        /// How many guests run it.
        pub installed: i64,
        /// Guests with an upgrade that is planned or under way.
        pub upgrading: GuestList,
        /// Guests that run less than the minimum.
        pub below_minimum: GuestList,
        /// Guests that run a banned version, or have begun to install one.
        pub banned: GuestList,
        /// Guests that waves do not wait for: NotInstalled, Paused, Observed or Unreachable.
        pub skipped: GuestList,
        /// Guests of which nothing is known, and that waves wait for: NotReported or Unreachable.
        pub unknown: GuestList,
        /// The highest version that every guest has run or passed, for as long as waves.soak.
        pub finished: String,
        /// The version that will have finished once it has soaked.
        pub soaking: Option<SoakingVersion>,
    }

    /// Some guests.
    pub struct GuestList {
        /// How many there are.
        pub count: i64,
        /// The first of them.
        pub items: Vec<ListedGuest>,
    }

    /// A guest, and why it is listed.
    pub struct ListedGuest {
        /// NAMESPACE/NAME, or local.
        pub guest: Always<String>,
        /// In CamelCase.
        pub reason: Always<String>,
        /// The details, where there are any.
        pub message: String,
    }

    /// The way of one version through the waves.
    pub struct Rollout {
        /// The package.
        pub package: Always<String>,
        /// The version.
        pub version: Always<String>,
        /// How far it has come.
        pub state: RolloutState,
        /// In order.
        pub waves: Always<Vec<WaveStatus>>,
        /// What halted it.
        pub halt: Option<Halt>,
        /// The earliest upgrades that have begun and not yet succeeded.
        pub started: Vec<StartedUpgrade>,
        /// Guests whose failure was tolerated, or that had failed when it was resumed. They neither hold nor halt it.
        pub excused: Vec<String>,
        /// The failures that rollout.maxFailures has tolerated since it was last resumed.
        pub tolerated: Vec<ListedGuest>,
        /// The guests that count towards rollout.maxConcurrent. No other may start.
        pub admitted: Vec<AdmittedGuest>,
    }

    /// A guest that may start an upgrade, or has started it.
    pub struct AdmittedGuest {
        /// NAMESPACE/NAME, or local.
        pub guest: Always<String>,
        /// Since when it has been seen not to be upgrading.
        pub idle_since: Option<Time>,
        /// When it was told to give way to a guest that waits. It may no longer start.
        pub withdrawn_at: Option<Time>,
    }
}

/// Whether a policy in another management cluster can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FollowedState {
    /// Its cluster has yet to answer.
    #[default]
    Connecting,
    /// It is being watched.
    Read,
    /// Its cluster does not answer or refuses, or the policy is missing or has a mistake.
    Unreadable,
}

/// How far a rollout has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutState {
    /// A wave has yet to succeed.
    #[default]
    Progressing,
    /// The next wave waits for a soak.
    Soaking,
    /// Nothing more starts until it is resumed.
    Halted,
    /// Every guest runs the version or a later one, or is skipped.
    Complete,
    /// The policy has banned the version, so it goes no further.
    Banned,
}

api_structs! {
    /// One wave of a rollout.
    pub struct WaveStatus {
        /// The value of the label. It is absent for the last wave, of the guests without one.
        pub wave: Option<i64>,
        /// How far it has come.
        pub state: WaveState,
        /// Guests that run the version or a later one.
        pub succeeded: i64,
        /// Guests that it does not wait for.
        pub skipped: i64,
        /// Guests that it waits for.
        pub waiting: GuestList,
        /// Since when it has waited for none.
        pub succeeded_at: Option<Time>,
    }
}

/// How far a wave has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WaveState {
    /// An earlier wave has yet to succeed or soak.
    #[default]
    Waiting,
    /// Its guests may upgrade.
    Open,
    /// It has succeeded, and not yet for long enough.
    Soaking,
    /// It has succeeded and soaked. That is never taken back.
    Passed,
    /// It has no guest to wait for, and none that succeeded.
    Skipped,
}

api_structs! {
    /// The failure that halted a rollout.
    pub struct Halt {
        /// The annotation towline.dev/resume lifts the halt by naming this.
        pub id: Always<String>,
        /// Where it failed.
        pub guest: Always<String>,
        /// CSVFailed or TimedOut.
        pub reason: Always<String>,
        /// The details, in the guest's words.
        pub message: Always<String>,
    }
}

/// An upgrade under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartedUpgrade {
    /// Where.
    pub guest: String,
    /// When the gate first saw it, by the gate's clock.
    pub since: Time,
}

impl GuestList {
    /// At most `limit` of the guests with their reasons, and how many more there are.
    pub fn names(&self, limit: usize) -> String {
        let shown = self.items.iter().take(limit);
        let mut names: Vec<_> =
            shown.map(|item| format!("{} ({})", item.guest, item.reason)).collect();
        let more = usize::try_from(self.count).unwrap_or_default().saturating_sub(names.len());
        names.extend((more > 0).then(|| format!("and {more} more")));
        names.join(", ")
    }
}
