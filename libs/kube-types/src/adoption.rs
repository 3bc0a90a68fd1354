//! The label and the annotation by which a HostedCluster hands its operators over to Towline.

/// The label that makes a HostedCluster a Guest. Any value but [`MANAGE`] only observes.
pub const LABEL: &str = "towline.dev/guest";
/// The value of [`LABEL`] for `Manage`.
pub const MANAGE: &str = "manage";
/// The value of [`LABEL`] for `Observe`.
pub const OBSERVE: &str = "observe";
/// The label that is `true` on a HostedCluster whose operators Towline also runs.
pub const RUN_OPERATORS_LABEL: &str = "towline.dev/run-operators";
/// HyperShift scales the Deployments in this comma-separated annotation to zero.
pub const DEBUG_DEPLOYMENTS: &str = "hypershift.openshift.io/debug-deployments";
