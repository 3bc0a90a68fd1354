//! Names that HyperShift and OpenShift define.

pub(crate) const MACHINE_CONFIG_API: &str = "machineconfiguration.openshift.io/v1";

/// The NodePool annotation that names the HAProxy image.
pub const HAPROXY_IMAGE: &str = "hypershift.openshift.io/haproxy-image";
pub(crate) const CANONICAL_IMAGES: &str = "hypershift.openshift.io/canonical-data-plane-images";
pub(crate) const SWIFT: &str = "hypershift.openshift.io/swift-pod-network-instance";
pub(crate) const FINISHED_HASH: &str = "hypershift.openshift.io/nodePoolCurrentConfigVersion";
pub(crate) const ROLLOUT_CONFIG: &str = "hypershift.openshift.io/nodePoolCurrentRolloutConfig";
pub(crate) const CPO_IMAGE: &str = "hypershift.openshift.io/control-plane-operator-image";
pub(crate) const SKIP_VALIDATION: &str = "hypershift.openshift.io/skip-release-image-validation";
pub(crate) const RESTORED: &str = "hypershift.openshift.io/restored-from-backup";
/// The annotations of NodePools and HostedClusters that are inputs.
pub(crate) const ANNOTATIONS: [&str; 8] = [
    HAPROXY_IMAGE,
    CANONICAL_IMAGES,
    FINISHED_HASH,
    ROLLOUT_CONFIG,
    CPO_IMAGE,
    SKIP_VALIDATION,
    RESTORED,
    SWIFT,
];
