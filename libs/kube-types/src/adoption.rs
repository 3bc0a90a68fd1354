//! The labels and the annotation by which a HostedCluster hands its operators over to Towline.

use kube::ResourceExt;

/// The label that makes a HostedCluster a Guest. Any value but [`MANAGE`] only observes.
pub const LABEL: &str = "towline.dev/guest";
/// The value of [`LABEL`] for `Manage`.
pub const MANAGE: &str = "manage";
/// The value of [`LABEL`] for `Observe`.
pub const OBSERVE: &str = "observe";
/// The label that is `true` on a HostedCluster whose operators Towline also runs.
pub const RUN_OPERATORS_LABEL: &str = "towline.dev/run-operators";
/// The label that is `true` on one whose PackageManifests Towline serves.
pub const PACKAGES_LABEL: &str = "towline.dev/packages";
/// The EndpointSlice that then adds Towline to the Service `packageserver`. The chart lets the gate write no other.
pub const PACKAGES_SLICE: &str = "towline-packageserver";
/// The label that is `true` on one whose default catalogs Towline pulls.
pub const CATALOGS_LABEL: &str = "towline.dev/default-catalogs";
/// HyperShift scales the Deployments in this comma-separated annotation to zero.
pub const DEBUG_DEPLOYMENTS: &str = "hypershift.openshift.io/debug-deployments";

/// Whether one of the labels that are `true` or absent is set.
pub fn opts_in(cluster: &impl ResourceExt, label: &str) -> bool {
    cluster.labels().get(label).is_some_and(|value| value == "true")
}
