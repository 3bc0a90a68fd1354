//! What other controllers have found out about a namespace, by requests that a pass must not wait for.
//!
//! They are kept in memory, and the pass puts them into the Subscriptions' statuses, so that those have one writer.

use std::collections::BTreeMap;

use towline_kube_types::reasons::{RollbackReason, UninstallReason};
use towline_kube_types::v1alpha1::HealthCheck;

/// Why an uninstall waits or is refused, and the message that says so.
pub type UninstallState = (UninstallReason, String);
/// Why a rollback does not begin, and the message that says so.
pub type RollbackRefusal = (RollbackReason, String);

/// The observations of one namespace. One that is absent has not been made yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    /// By Subscription.
    pub uninstalls: BTreeMap<String, UninstallState>,
    /// By Subscription.
    pub rollbacks: BTreeMap<String, RollbackCheck>,
    /// By plan, the permissions that it gains, or why they are not known.
    pub permissions: BTreeMap<String, Result<Vec<String>, String>>,
    /// By Subscription.
    pub health: BTreeMap<String, HealthReport>,
}

/// The outcome of a rollback's checks against the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct RollbackCheck {
    /// The CSV that would go, and the bundle that would return.
    pub hop: [String; 2],
    /// Why it must not begin, if it must not.
    pub refusal: Option<RollbackRefusal>,
}

/// The outcome of a Subscription's health checks.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthReport {
    /// The CSV that had succeeded when they ran.
    pub csv: String,
    /// The checks.
    pub checks: Vec<HealthCheck>,
    /// Why one does not pass, if one does not.
    pub failure: Option<String>,
    /// Whether they have been followed since the CSV was made, and have not passed once.
    pub never_passed: bool,
}
