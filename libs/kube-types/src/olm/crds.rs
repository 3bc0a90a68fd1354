//! The CRDs of OLM that a managed cluster must have.

/// The CRDs of OLM that a cluster needs before Towline can manage it, each with the version that is read.
pub const REQUIRED_CRDS: [(&str, &str); 5] = [
    ("catalogsources.operators.coreos.com", "v1alpha1"),
    ("clusterserviceversions.operators.coreos.com", "v1alpha1"),
    ("installplans.operators.coreos.com", "v1alpha1"),
    ("operatorgroups.operators.coreos.com", "v1"),
    ("subscriptions.operators.coreos.com", "v1alpha1"),
];

/// The reason under which absent [`REQUIRED_CRDS`] are reported.
pub const CRDS_MISSING: &str = "CRDsMissing";

/// The message for a cluster that lacks these CRDs.
pub fn missing_crds_message(names: &[String]) -> String {
    let noun = if names.len() == 1 { "CRD" } else { "CRDs" };
    format!(
        "the cluster lacks OLM's {noun} {}, so no operator can be installed; apply those that `towline crds --olm` prints",
        names.join(", ")
    )
}
